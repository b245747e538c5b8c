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

/** A step's key in the option `unmatched`. One key covers the step in all of a batch's items. */
const stepOf = ({ path }: Execution): string => path.replace(/\[\d+]/g, "[]");

/** A format-1 log while its run is resumed: revives the facts' values, and tracks which facts are still needed. */
export class OldRun {
  readonly heap: Heap;
  private readonly converted = new Set<number>();
  /** By path: the keys of the child frames at or inside that path. */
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

  /** The frame that marks a step's old facts as still needed. An item uses its batch's. */
  partOf({ path }: Execution): Frame | undefined {
    return this.frame.isClosed ? undefined : this.frame.child(withoutPlace(path));
  }

  /** Records that a step's old facts are used up. After the last step, the run is purely format 2. */
  close(key: string): void {
    const { log, transaction, run } = this.parts;
    transaction.record(undefined, () => {
      log.close(this.frame.child(key));
      if (this.frame.isClosed || this.frame.children?.size) return;
      log.close(this.frame);
      // The checkpoint still holds the old log, so make a new checkpoint due.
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

  /** Makes changes outside any hook, and stores them as if a `post` had made them. */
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

  /** `heap` may hold a past copy of the state. The hook's input is never part of that. */
  printer(owner: Execution, shared = owner.run.shared, heap = this.heap): Printer {
    return new Printer(owner, shared, (object) => this.idOf(object, heap) ?? this.idOf(object));
  }

  /** This step's value in the option `unmatched`. It is stored, so later resumes need not repeat it. */
  wordOn(execution: Execution): string | undefined {
    const [part, step] = [this.partOf(execution), stepOf(execution)];
    if (!Object.hasOwn(this.unmatched, step)) return part?.text(`unmatched ${step}`);
    this.parts.log.put(part, `unmatched ${step}`, this.unmatched[step] as string);
    return this.unmatched[step];
  }

  /** Whether `unmatched` calls ambiguous work "same". Refuses the run unless it gives one of the keys of `uses`. */
  isSame(execution: Execution, doubt: string, uses: { same?: string; new?: string }): boolean {
    const word = this.wordOn(execution);
    if (word !== undefined && word in uses) return word === "same";
    const options = Object.entries(uses).map(
      ([each, use]) => `unmatched: { ${JSON.stringify(stepOf(execution))}: "${each}" } ${use}`,
    );
    throw this.refusal(execution, `${doubt}. Give durable() ${options.join(", or ")}.`);
  }

  /** Stops the run, and returns an error that says why it cannot resume where release 0.1 left it. */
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

  /** Replaces objects throughout `root`, except inside the shared state. Returns `false` if a frozen one prevents it. */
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
