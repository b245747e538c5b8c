import {
  decodeValue,
  encodeValue,
  lossyErrorIn,
  type HeapOptions,
  type LiveValues,
} from "../../durable/internal.js";
import { builtInName, Copier, isShared, messageOf, UsageError } from "../../internal.js";

/** `Object.freeze` does not protect these types, so their copies get a prototype whose mutators throw. */
const FROZEN = new Map<unknown, object>(
  [Map, Set, Date].map((type) => {
    const changes = Object.getOwnPropertyNames(type.prototype).filter((key) =>
      /^(set|add|delete|clear|getOrInsert)/.test(key),
    );
    const refuse = (key: string) => (): never => {
      throw frozen(`it called ${key}() on a ${type.name}`);
    };
    const own = [["constructor", type], ...changes.map((key) => [key, refuse(key)])] as [string, unknown][];
    const properties = Object.fromEntries(own.map(([key, value]) => [key, { value }]));
    return [type.name, Object.create(type.prototype as object, properties) as object];
  }),
);

const FROZEN_COPIES = "With distribute: true, exec gets frozen copies of its item, params and fields";

/** How V8 and JavaScriptCore word a write to a frozen object. */
const FROZEN_WRITE =
  /read.?only property|not extensible|^Cannot (delete|redefine) property|^Unable to delete/;

/** Replaces an object that an item shares with the batch's params or fields, so that it arrives as one object. */
class Reference {
  constructor(readonly name: string) {}
}

class ItemCopier extends Copier {
  constructor(private readonly references: ReadonlyMap<object, Reference>) {
    super();
  }

  override known(original: object): unknown {
    return this.references.get(original) ?? super.known(original);
  }
}

/** Encodes values for other workers. Data is copied. A client or function goes by name, and each worker uses its own. */
export class Copies {
  readonly options: HeapOptions;
  private objects: object[] = [];
  private references = new Map<object, Reference>();
  private readonly live = new Set<unknown>();

  constructor(liveValues: LiveValues, classes: HeapOptions["classes"]) {
    const nameOf = (value: unknown): string | undefined => {
      if (value instanceof Reference) return value.name;
      const name = liveValues.nameOf(value);
      const isOwn =
        typeof value !== "object" || isShared(value as object) || /(^|:)params\b/.test(name ?? "");
      if (name === undefined || !isOwn) return undefined;
      this.live.add(value);
      return name;
    };
    const find = (name: string): unknown => {
      const value = name.startsWith("#") ? this.objects[Number(name.slice(1))] : liveValues.find(name);
      if (value === undefined)
        throw new UsageError(
          `A worker lacks the live object ${name}. Give all workers the same params and fields.`,
        );
      this.live.add(value);
      return value;
    };
    this.options = { classes, names: { nameOf, find } };
  }

  /** Encodes what all the items of a batch get. The keys of `parts` name them in error messages. */
  packBatch(parts: Record<string, unknown>): string {
    let text: string;
    try {
      text = encodeValue(parts, "", this.options);
    } catch (error) {
      for (const [label, part] of Object.entries(parts)) this.pack(part, label);
      throw error;
    }
    this.references = new Map(this.objectsIn(parts).map((object, at) => [object, new Reference(`#${at}`)]));
    return text;
  }

  unpackBatch(text: string): Frozen {
    const value = this.unpack(text);
    return freeze(value, (this.objects = this.objectsIn(value)));
  }

  /** Encodes one item, or a list of them. */
  packItems(items: unknown): string {
    return this.pack(new ItemCopier(this.references).copy(items), "item");
  }

  unpackItems(text: string): Frozen {
    const value = this.unpack(text);
    return freeze(value, this.objectsIn(value));
  }

  /** Refuses a result that holds an error which cannot be copied exactly, since `post` could then behave differently. */
  packResult(value: unknown): string {
    const lossy = lossyErrorIn(value, "The result of exec", this.options);
    if (lossy === undefined) return this.pack(value, "The result of exec");
    throw new UsageError(
      `${lossy} is an error that distribute: true cannot copy as it is. List its class in the option classes of connect(), or keep only its message.`,
    );
  }

  pack(value: unknown, label: string): string {
    try {
      return encodeValue(value, label, this.options);
    } catch (error) {
      const fix =
        label === "this" || label === "params"
          ? "Mark it with share() where the node is made, and each worker uses its own, or keep plain data there."
          : "Use plain data, or list its class in the option classes of connect().";
      const [problem] = messageOf(error).split(", which cannot be stored");
      throw new UsageError(
        `${problem ?? ""}, and distribute: true cannot copy that to another worker. ${fix}`,
      );
    }
  }

  /** What comes back may hold parts of an item, which only the worker had frozen. */
  unpackResults(text: string): unknown[] {
    return decodeValue(text, { ...this.options, thaws: true }) as unknown[];
  }

  /** How well a thrown value can be copied. */
  fidelityOf(thrown: unknown): "exact" | "lossy" | "none" {
    try {
      this.pack(thrown, "error");
    } catch {
      return "none";
    }
    return lossyErrorIn(thrown, "error", this.options) === undefined ? "exact" : "lossy";
  }

  unpack(text: string): unknown {
    return decodeValue(text, this.options);
  }

  /** The data objects that `root` leads to, in an order that is the same for a value and its copy. */
  private objectsIn(root: unknown): object[] {
    const found = new Set<object>();
    const meet = (value: unknown): void => {
      if (typeof value === "object" && value !== null && !this.live.has(value)) found.add(value);
    };
    meet(root);
    for (const object of found) {
      const kind = Array.isArray(object) ? "Array" : Object.prototype.toString.call(object).slice(8, -1);
      if (kind === "Map") for (const entry of object as Map<unknown, unknown>) entry.forEach(meet);
      else if (kind === "Set" || kind === "Array") (object as unknown[]).forEach(meet);
      else if (kind === "Object" || isTagged(object)) Object.values(object).forEach(meet);
    }
    return [...found];
  }
}

/** An instance of a class that has a `Symbol.toStringTag` of its own. */
function isTagged(object: object): boolean {
  return Symbol.toStringTag in object && builtInName(object) === undefined && !ArrayBuffer.isView(object);
}

export interface Frozen {
  value: unknown;
  /** Bytes and URLs cannot be frozen, so this gives an error if one has been changed. */
  findChange: () => UsageError | undefined;
}

function freeze(value: unknown, objects: object[]): Frozen {
  const watched: [object, Buffer][] = [];
  for (const object of objects) {
    const kind = builtInName(object);
    if (ArrayBuffer.isView(object) || /^(ArrayBuffer|URL)/.test(kind ?? ""))
      watched.push([object, Buffer.from(bytesOf(object))]);
    // A regular expression stays writable, since matching sets its `lastIndex`.
    else if (kind !== "RegExp") {
      if (FROZEN.has(kind)) Reflect.setPrototypeOf(object, FROZEN.get(kind) as object);
      Object.freeze(object);
    }
  }
  const findChange = (): UsageError | undefined => {
    const [changed] = watched.find(([object, before]) => !before.equals(bytesOf(object))) ?? [];
    return changed && frozen(`it changed a ${changed.constructor.name}`);
  };
  return { value, findChange };
}

function bytesOf(object: object): Buffer {
  if (ArrayBuffer.isView(object)) return Buffer.from(object.buffer, object.byteOffset, object.byteLength);
  return "byteLength" in object
    ? Buffer.from(object as ArrayBuffer)
    : Buffer.from((object as URL).toString());
}

/** Turns the TypeError of a write to a frozen object into a `UsageError`, which retries and fallbacks do not hide. */
export function explainFrozen(error: unknown): unknown {
  const chain = new Set([Object(error) as AggregateError]);
  for (const link of chain) {
    const { name, message, cause, errors } = link;
    if (link instanceof UsageError && message.startsWith(FROZEN_COPIES)) return link;
    if (name === "TypeError" && FROZEN_WRITE.test(message)) return frozen(message);
    for (const inner of [cause].concat(errors)) if (inner) chain.add(Object(inner) as AggregateError);
  }
  return error;
}

function frozen(what: string): UsageError {
  return new UsageError(
    `${FROZEN_COPIES} (${what}). Return the ` +
      "value and write it in post, or mark a cache with share(), which makes it each worker's own. The same " +
      "holds for execFallback, if the error's class is not in classes.",
  );
}
