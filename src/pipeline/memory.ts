import { brand, describe, UsageError } from "../internal.js";
import { storable } from "../support/storable.js";
import { addedTo } from "./compare.js";
import { seal, sealFlat, sealInPlace } from "./seal.js";

/** One entry of a state's memory. */
export interface Message {
  readonly role: string;
  readonly content: string;
}

/**
 * Caches `list()`. The entry moves to the latest memory that is read, or each one would keep a full copy. `growing` has
 * the same messages unfrozen, which makes it many times faster to copy.
 */
const lists = new WeakMap<Memory, { list: readonly Message[]; growing: Message[] }>();

/** A persistent linked list of messages, so that adding one takes constant time. */
export class Memory {
  constructor(
    readonly earlier: Memory | undefined,
    readonly added: readonly Message[],
  ) {}

  static of(messages: unknown): Memory {
    if (!Array.isArray(messages)) {
      throw new UsageError(`memory must be a list of { role, content }, not ${describe(messages)}.`);
    }
    for (const message of messages) checkMessage(Object(message) as Partial<Message>);
    return new Memory(undefined, seal([...(messages as Message[])]));
  }

  with(role: string, content: string): Memory {
    const message = { role, content };
    checkMessage(message);
    return new Memory(this, [sealFlat(message)]);
  }

  list(): readonly Message[] {
    const known = lists.get(this);
    if (known !== undefined) return known.list;
    const { added, reached } = this.addedBackTo((memory) => lists.has(memory));
    const growing = (reached && lists.get(reached)?.growing) ?? [];
    for (const message of added) growing.push(message);
    const list = Object.freeze(growing.slice());
    if (reached) lists.delete(reached);
    lists.set(this, { list, growing });
    return list;
  }

  /** The messages added since `base`, or `undefined` if any of its messages were changed or removed. */
  addedSince(base: Memory): Message[] | undefined {
    const { added, reached } = this.addedBackTo((memory) => memory === base);
    return reached ? added : addedTo(base.list(), added);
  }

  private addedBackTo(isFarEnough: (memory: Memory) => boolean): { added: Message[]; reached?: Memory } {
    const added: Message[] = [];
    // eslint-disable-next-line @typescript-eslint/no-this-alias -- the start of a walk
    let memory: Memory | undefined = this;
    for (; memory !== undefined && !isFarEnough(memory); memory = memory.earlier) {
      for (let position = memory.added.length; position-- > 0;) added.push(memory.added[position] as Message);
    }
    return { added: added.reverse(), reached: memory };
  }
}

brand(Memory, "Memory");
storable("PipelineMemory", Memory, { isImmutable: true, onRevived: ({ added }) => sealInPlace(added) });

function checkMessage({ role, content }: Partial<Message>): void {
  if (typeof role === "string" && typeof content === "string") return;
  throw new UsageError(
    `A message's role and content are strings, not ${describe(role)} and ${describe(content)}.`,
  );
}
