import { setOwn, UsageError, type Arrival, type Execution, type Step } from "../internal.js";
import type { Parts } from "./hooks.js";
import type { Place } from "./place.js";

/** The key of the frame that has an object, a key and a value for each assignment, by number. */
const HANDED = "handed";
const ABSENT = Symbol("absent");

type Assignment = [holder: object, key: unknown, value: unknown];

/**
 * A `post` may hand a value to its successor's `prep` through the state, since no other `post` comes between them.
 * A `prep` that is not recorded at once may be called again after others have, so it keeps what was assigned.
 */
export class HandingOn {
  /** What the latest step has sent, if it has one successor. */
  private sent: Arrival | undefined;

  constructor(private readonly parts: Parts) {}

  /** Before a `post`, or in place of one. A flow's adds to what its last node has handed on. */
  begin({ definition }: Execution): void {
    if (definition.start === undefined) this.parts.run.heap.forgetAssignments();
  }

  end(step: Step): void {
    this.sent = step.edges.length === 1 ? step.sent : undefined;
  }

  /** Whether this step follows the latest `post`, and other work could overwrite what that has left for it. */
  isDue(place: Place): boolean {
    const { arrivals } = place.execution;
    return [arrivals].flat().includes(this.sent as Arrival) && !place.isAlone;
  }

  /** Call when the first part of a `prep` has ended unrecorded, and has left the state alone. */
  keep(place: Place): void {
    const { run, log, transaction } = this.parts;
    if (!this.isDue(place)) return;
    const values = run.heap.assignments().flatMap((stored, position) => [position, stored]);
    if (values.length > 0) transaction.record(place, () => log.open(place.frame, HANDED, ...values));
  }

  /** Puts what a `prep` was handed back in the state, and gives a function that takes it out again. */
  lend(place: Place): (() => void) | undefined {
    const { run, log, transaction } = this.parts;
    const frame = place.frame?.child(HANDED);
    if (frame === undefined) return undefined;
    const lent: [...Assignment, present: unknown][] = [];
    for (let position = 0; position < frame.values.size; position += 3) {
      const [holder, key, value] = [0, 1, 2].map((at) =>
        run.heap.revive(frame.stored(position + at)),
      ) as Assignment;
      const present = read(holder, key);
      if (Object.is(present, value)) continue;
      lent.push([holder, key, value, present]);
      write(holder, key, value);
    }
    return () => {
      const taken = lent.splice(0);
      const changed = taken.find(([holder, key, value]) => !Object.is(read(holder, key), value));
      for (const [holder, key, , present] of taken) write(holder, key, present);
      if (changed === undefined) return;
      transaction.record(place, () => log.close(frame));
      throw new UsageError(
        `on resuming, its prep has changed "${String(changed[1])}", which the node before it had set and other work ` +
          "has set since. Hand values on in ctx.local. The next start gives the prep the state as it is now.",
      );
    };
  }
}

function read(holder: object, key: unknown): unknown {
  if (holder instanceof Map) return holder.has(key) ? holder.get(key) : ABSENT;
  return Object.hasOwn(holder, key as string) ? Reflect.get(holder, key as string) : ABSENT;
}

function write(holder: object, key: unknown, value: unknown): void {
  if (holder instanceof Map && value === ABSENT) holder.delete(key);
  else if (holder instanceof Map) holder.set(key, value);
  else if (value === ABSENT) Reflect.deleteProperty(holder, key as string);
  else setOwn(holder, key as string, value);
}
