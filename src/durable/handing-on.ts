import { UsageError, type Arrival, type Execution, type Step } from "../internal.js";
import { addNew } from "./add-new.js";
import { ABSENT, WHOLE, type Assignment, type Heap, type Stored } from "./codec/index.js";
import type { LogRecord } from "./format.js";
import type { Parts } from "./hooks.js";
import type { Frame } from "./image.js";
import { canLend, holds, lend } from "./lending.js";
import { placeOf, type Place } from "./place.js";
import { statesOf } from "./reach.js";
import { UsualKeys } from "./usual-keys.js";

/**
 * The key of the frame that lists the assignments handed to a node, as object, key and value. It is a child of the
 * flow's frame. With no name, they are for the node after the flow.
 */
const handedTo = (name = ""): string => `handed to ${name}`;

/** A `prep` that may be called again. `flow` and `key` locate its frame, and `giver` is the node before it. */
interface Taker {
  flow: Frame;
  key: string;
  giver: unknown;
  shared: object;
}

/**
 * A `post` may hand a value to its successor's `prep` through the state, since no other `post` comes between them.
 * A `prep` that awaits may be repeated after other `post` hooks have run. So the assignments of the `post` before it
 * are stored, and lent to the repeated `prep` until its first `await`.
 */
export class HandingOn {
  /** The latest step to end, until another hook is called. */
  private last: Step | undefined;
  /** What `last` has sent, if it has one successor. */
  private sent: Arrival | undefined;
  /** Assignments that an earlier session stored for the step after the flow that has just ended. */
  private carried: Stored[] | undefined;
  /** The node of the latest `post`. */
  private giver: unknown;
  private readonly usualKeys = new Map<unknown, UsualKeys>();
  private readonly takers = new Map<string, Taker>();

  constructor(private readonly parts: Parts) {}

  begin(place: Place): void {
    if (this.carried && this.follows(place.execution)) this.keep(place);
  }

  /** Call before a `post`, or in place of one. A flow's `post` adds to what its last node has handed on. */
  beginPost({ definition }: Execution): void {
    if (definition.start !== undefined) return;
    this.parts.run.heap.forgetAssignments();
    this.last = this.carried = undefined;
    this.giver = definition;
  }

  end(place: Place, step: Step): void {
    const { log, transaction } = this.parts;
    const kept = place.frame?.child(handedTo());
    if (kept !== undefined) this.carried = [...kept.values.values()];
    this.last = step;
    this.sent = step.edges.length === 1 ? step.sent : undefined;
    if (this.takers.size > 0)
      this.takers.delete(`${place.outer?.frame?.id ?? ""} ${handedTo(step.vertex.name)}`);
    const own = frameFor(place);
    if (own !== undefined) transaction.record(place, () => log.close(own));
    if (step.isChoosing) this.learn(place);
    // The run stopped during this `post`, so its successor starts only in the next session.
    if (step.scope.isStopped && step.edges.length <= 1 && !place.isTop)
      transaction.record(place, () => this.store(place, place.outer?.frame, step.edges[0]?.target.name));
  }

  follows({ arrivals }: Execution): boolean {
    return Array.isArray(arrivals) ? arrivals.includes(this.sent as Arrival) : arrivals === this.sent;
  }

  /** Stores what a `prep` was handed, except keys that it has changed itself. Call when it may have to be repeated. */
  keep(place: Place): void {
    const { execution, outer } = place;
    if (this.follows(execution) && !findFrame(place)) this.store(place, outer?.frame, execution.vertex.name);
  }

  /** Call for each step that fails because the run has stopped, which may have come between a `post` and a `prep`. */
  stop(step: Step): void {
    const { last } = this;
    const { enclosing, phase, vertex } = step;
    if (last === undefined) return;
    if (enclosing && this.follows(step) && (phase === "route" || phase === "prep"))
      this.store(placeOf(last), placeOf(enclosing).frame, vertex.name);
    else if (step === last.enclosing && phase === "post") this.store(placeOf(last), placeOf(step).frame);
    else return;
    this.last = undefined;
  }

  /** Calls the first part of a `prep` with what it was handed in the state. */
  whileLent(place: Place, call: () => unknown): unknown {
    place.endLending = this.lendTo(place);
    try {
      const value = call();
      // If ending the loan throws, nobody awaits this promise.
      if (place.endLending && value instanceof Promise) value.catch(() => undefined);
      return value;
    } finally {
      place.endLending?.();
    }
  }

  /** Applies the stored assignments, and returns a function that restores the current state. */
  private lendTo(place: Place): (() => void) | undefined {
    const { run, log, transaction, writes } = this.parts;
    const { heap } = run;
    const frame = findFrame(place);
    this.last = undefined;
    if (frame === undefined) return undefined;
    const refuse = (what: string, [holder, key]: Assignment): never => {
      transaction.record(place, () => log.removeForGood(frame, ...frame.values.keys()));
      throw new UsageError(
        `on resuming, ${what} ${key === WHOLE || Array.isArray(holder) ? "a collection" : `"${String(key)}"`}, which the node before it had set and other work ` +
          "has set since. Hand values on in ctx.local. The next start gives the prep the state as it is now.",
      );
    };
    const lent: Assignment[] = [];
    for (let position = 0; position < frame.values.size; position += 3) {
      const [holder, key, value] = [0, 1, 2].map((at) =>
        heap.revive(frame.stored(position + at)),
      ) as Assignment;
      // What a fork has edited is not lent, and a long list is only ever cut.
      const isShorter = key === "length" && Array.isArray(holder) && holder.length < (value as number);
      if (key !== ABSENT && !isShorter && !holds([holder, key, value])) lent.push([holder, key, value]);
    }
    const closed = lent.find((assignment) => !canLend(assignment));
    if (closed !== undefined) refuse("a frozen or sealed object keeps its prep from being shown", closed);
    const putBack = lend(lent);
    return () => {
      const taken = lent.splice(0);
      let changed = taken.find((assignment) => !holds(assignment));
      putBack();
      // A copy that has taken the place of a lent object lacks what other work has done to that.
      if (taken.length > 0 && writes.changes({ places: [], states: [place] }).length > 0)
        changed ??= taken.find(
          ([holder]) => heap.isState(holder) && heap.pathTo(holder, statesOf(place), "") === undefined,
        );
      if (changed !== undefined) refuse("its prep has changed", changed);
    };
  }

  /** Writes the assignments at once, so that they are stored with their `post` even if the log is then held. */
  private store(place: Place, flow: Frame | undefined, name?: string): void {
    const { run, log, transaction } = this.parts;
    if (flow === undefined || (place.isAlone && !place.survivesFailure)) return;
    const { giver, carried } = this;
    const taker = { flow, key: handedTo(name), giver, shared: place.execution.run.shared as object };
    transaction.attempt(place, () => {
      if (carried !== undefined) return void log.open(flow, taker.key, ...[...carried.entries()].flat());
      const usual = this.usualKeys.get(giver) ?? new UsualKeys(run.heap);
      if (!this.usualKeys.has(giver)) usual.learn(taker.shared);
      this.usualKeys.set(giver, usual);
      this.takers.set(`${flow.id} ${taker.key}`, taker);
      log.close(flow.child(taker.key));
      this.add(taker, [...run.heap.assignments(taker.shared), ...usual.list(taker.shared)].filter(holds));
    });
  }

  /** A key that a node changes for the first time may have been assigned its old value in the passes before. */
  private learn(place: Place): void {
    const { giver } = this;
    const { shared } = place.execution.run;
    const usual = this.usualKeys.get(giver);
    if (usual === undefined) return;
    this.parts.transaction.record(place, () => {
      const learnt = usual.learn(shared);
      if (learnt.length === 0) return;
      for (const taker of this.takers.values())
        if (taker.giver === giver && taker.shared === shared) this.add(taker, learnt);
    });
  }

  /** Stores the assignments to keys that a `prep` has none for yet. */
  private add({ flow, key }: Taker, assignments: readonly Assignment[]): void {
    const { run, log } = this.parts;
    if (flow.isClosed) return;
    const frame = flow.child(key);
    const stored = [...(frame?.values.values() ?? [])];
    const known = new Set(stored.map((_, at) => (at % 3 ? "" : JSON.stringify(stored.slice(at, at + 2)))));
    const before = stored.length;
    for (const each of assignments) {
      const target = [run.heap.refer(each[0]), run.heap.refer(each[1])];
      if (addNew(known, JSON.stringify(target))) stored.push(...target, run.heap.referToValue(each));
    }
    if (stored.length > before) log.open(flow, key, ...[...stored.entries()].flat());
  }
}

/** The records by which an edit of a fork's state holds for the preps that are repeated too. */
export function* editsOfHanded(root: Frame, heap: Heap): Generator<LogRecord> {
  const edited = new Set<string>();
  for (const [holder, key] of heap.assignments())
    for (const each of [key, WHOLE]) edited.add(JSON.stringify([heap.refer(holder), heap.refer(each)]));
  const frames = [root];
  for (const frame of frames) {
    for (const child of frame.list) frames.push(child);
    for (let at = 0; String(frame.key).startsWith(handedTo()) && at < frame.values.size; at += 3) {
      if (edited.has(JSON.stringify([frame.stored(at), frame.stored(at + 1)])))
        yield ["put", frame.id, at + 1, heap.refer(ABSENT)];
    }
  }
}

function frameFor({ execution, outer, isTop }: Place): Frame | undefined {
  return isTop ? undefined : outer?.frame?.child(handedTo(execution.vertex.name));
}

/** A flow's first node is handed what the flow was. */
function findFrame(first: Place): Frame | undefined {
  const { arrivals } = first.execution;
  for (let place: Place | undefined = first; place?.execution.arrivals === arrivals; place = place.outer) {
    const frame = frameFor(place);
    if (frame !== undefined || place.outer?.execution.definition.batch) return frame;
  }
  return undefined;
}
