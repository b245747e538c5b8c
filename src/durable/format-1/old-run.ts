import { cloneData, setOwn, type Execution } from "../../internal.js";
import type { Heap } from "../codec/index.js";
import type { Parts } from "../hooks.js";
import type { Frame } from "../image.js";
import { placeOf } from "../place.js";
import { StoreError } from "../store.js";
import { append, lineageOf, withoutPlace, type Assignments, type Facts } from "./facts.js";
import type { Gate } from "./gate.js";
import { toStored, type OldValue } from "./objects.js";
import { Printer } from "./prints.js";
import { keeping, KEPT } from "./records.js";

export function refillCollection(
  target: Map<unknown, unknown> | Set<unknown>,
  entries: Iterable<unknown[]>,
): void {
  target.clear();
  for (const [key, value] of entries) {
    if (target instanceof Map) target.set(key, value);
    else target.add(key);
  }
}

/** A step's name in the option `unmatched`, which stands for it in all of a batch's items. */
const stepOf = ({ path }: Execution): string => path.replace(/\[\d+]/g, "[]");

/** The old log during one session: its facts as live values, and which of them still count. */
export class OldRun {
  readonly heap: Heap;
  private readonly converted = new Set<number>();
  /** The keys of the frame's children, by each path that they are at or inside. */
  private readonly inside = new Map<string, string[]>();

  constructor(
    readonly facts: Facts,
    readonly frame: Frame,
    readonly parts: Parts,
    readonly gate: Gate,
    private readonly unmatched: Record<string, "same" | "new">,
  ) {
    this.heap = parts.run.heap;
    for (const key of frame.values.keys())
      if (typeof key === "number")
        for (const kept of parts.run.image.objects.objectOf(key).members)
          this.converted.add((kept as [number])[0]);
    for (const { key } of frame.list)
      for (const path of lineageOf((key as string).replace(KEPT, "")))
        append(this.inside, path, key as string);
  }

  /** The frame of an unfinished step, or of an item's batch, while its facts count. */
  partOf({ path }: Execution): Frame | undefined {
    return this.frame.isClosed ? undefined : this.frame.child(withoutPlace(path));
  }

  /** Records that a part is used up. With the last one, the run is an ordinary one. */
  close(key: string): void {
    const { log, transaction, run } = this.parts;
    transaction.record(undefined, () => {
      log.close(this.frame.child(key));
      if (this.frame.isClosed || this.frame.children?.size) return;
      log.close(this.frame);
      // The checkpoint still holds the old log, so it is due.
      run.sizeSinceCheckpoint += run.checkpointSize;
    });
  }

  keysInside(path: string): readonly string[] {
    return this.inside.get(path) ?? [];
  }

  revive(value: OldValue): unknown {
    const { log, run } = this.parts;
    const changes = this.facts.objects.convert(value, this.converted);
    if (changes.length > 0) {
      const kept = keeping(
        changes.map(([, id]) => id),
        this.frame.id,
        run.image.objects.nextId,
      );
      for (const record of [...changes, ...(this.frame.isClosed ? [] : kept)]) log.add(record);
    }
    return this.heap.revive(toStored(value));
  }

  /** `defaults` has what a key goes back to when it is no longer assigned. */
  assign(target: object, assignments: Assignments, defaults: object = {}): void {
    for (const [key, ...value] of assignments) {
      if (value.length > 0) setOwn(target, key, this.revive(value[0]));
      else if (Object.hasOwn(defaults, key)) setOwn(target, key, cloneData(Reflect.get(defaults, key)));
      else Reflect.deleteProperty(target, key);
    }
  }

  /** Makes changes outside any hook, and has them stored as those of a `post` are. */
  write(execution: Execution, change: () => void): void {
    const { transaction } = this.parts;
    transaction.enter(placeOf(execution), false);
    change();
    transaction.leave();
  }

  /** The id that an object has in the old log, as fingerprints spell it. */
  idOf(object: object, heap = this.heap): string | undefined {
    const id = heap.idOf(object) ?? Infinity;
    return id < this.facts.objects.nextId ? String(id) : undefined;
  }

  idInState(object: object): string | undefined {
    return this.heap.isState(object) ? this.idOf(object) : undefined;
  }

  printer(owner: Execution, shared = owner.run.shared, heap = this.heap): Printer {
    return new Printer(owner, shared, (object) => this.idOf(object, heap));
  }

  /** What the user has said of this step's unmatched work. It is kept for later sessions. */
  wordOn(execution: Execution): string | undefined {
    const [part, step] = [this.partOf(execution), stepOf(execution)];
    if (!Object.hasOwn(this.unmatched, step)) return part?.text(`unmatched ${step}`);
    this.parts.log.put(part, `unmatched ${step}`, this.unmatched[step] as string);
    return this.unmatched[step];
  }

  /** For where the log cannot tell whether work is what it was. Refuses the run unless the user has said one of `uses`. */
  isSame(execution: Execution, doubt: string, uses: { same?: string; new?: string }): boolean {
    const word = this.wordOn(execution);
    if (word !== undefined && word in uses) return word === "same";
    const options = Object.entries(uses).map(
      ([each, use]) => `unmatched: { ${JSON.stringify(stepOf(execution))}: "${each}" } ${use}`,
    );
    throw this.refusal(execution, `${doubt}. Give durable() ${options.join(", or ")}.`);
  }

  /** Stops the run. The error to throw says why it cannot go on exactly where release 0.1 left it. */
  refusal({ path }: Execution, why: string): StoreError {
    const error = new StoreError(
      `Run "${this.parts.run.id}" was stored by release 0.1, and cannot go on at ${path}: ${why}`,
    );
    return this.refuse(error);
  }

  refuse<Reason>(error: Reason): Reason {
    this.gate.refuse();
    this.parts.transaction.refuse(undefined, error);
    return error;
  }

  /** Puts substitutes in the place of objects, all through `root` short of the state. Tells whether it could. */
  replaceIn(root: object, substitute: (member: unknown) => unknown): boolean {
    const seen = new Set<unknown>();
    let isDone = true;
    this.heap.walk(root, (object) => {
      if (seen.has(object) || this.heap.isState(object) || ArrayBuffer.isView(object)) return false;
      seen.add(object);
      const swap = (member: unknown): unknown => {
        const other = substitute(member);
        if (other !== undefined) seen.add(other);
        return other ?? member;
      };
      if (object instanceof Map || object instanceof Set) {
        const entries = [...object.entries()];
        if (entries.flat().some((member) => !Object.is(swap(member), member)))
          refillCollection(
            object,
            entries.map((entry) => entry.map(swap)),
          );
      } else
        for (const [key, member] of Object.entries(object))
          if (!Object.is(swap(member), member)) isDone &&= Reflect.set(object, key, swap(member));
      return true;
    });
    return isDone;
  }
}
