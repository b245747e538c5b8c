// The inner runs that a hook had begun before it was interrupted, and has not started again.
import { UsageError } from "../internal.js";
import { callsIn, isCallOf } from "./call-names.js";
import type { Heap } from "./codec/index.js";
import { hasOutcome } from "./end-order.js";
import type { Frame } from "./image.js";
import type { Log } from "./log.js";
import type { Place } from "./place.js";

export const SAME_RUNS =
  "Start the same runs each time, with a key where their input varies; to go through a list that they shorten, use a batch flow";

const HALF_DONE = `had begun before the run was interrupted, and was not started again. ${SAME_RUNS}. To do without it, fork the run before this step`;

export function startedInstead(flow: string): UsageError {
  return new UsageError(`it starts a new inner run "${flow}", but another ${HALF_DONE}.`);
}

/** Inner runs that make the hook's return an error, and the reason for the message. */
export interface Unclaimed {
  runs: Frame[];
  why: string;
  /** They have ended, so nothing is lost by forgetting them. */
  haveEnded: boolean;
}

/** The recorded calls that a hook has made again, or should have by the time that it returns. */
export function owedCalls(
  { frame, hook, execution }: Place,
  heap: Heap,
  claimed: ReadonlySet<unknown>,
): Frame[] {
  // The work and its fallback stand in for each other.
  const replaced = execution.phase === "fallback" ? "exec" : "fallback";
  const mayBeLeftOut = (call: Frame): boolean =>
    isCallOf(call.key, replaced) ||
    ((call.number("ofAttempt") ?? 1) > execution.attempt && !call.has("worked")) ||
    isLoneSleep(call, heap);
  // A repeated `prep` is not expected to have claimed the runs of its `exec`.
  const calls = callsIn(frame, hook?.isPrep ? "prep" : undefined);
  return calls.filter((call) => claimed.has(call.key) || !mayBeLeftOut(call));
}

/** On a state of its own, it leaves nothing half done. */
function isLoneSleep(call: Frame, heap: Heap): boolean {
  const wait = call.child("wait");
  const isSleep = wait !== undefined && !wait.has("question") && !wait.has("topic");
  return isSleep && !hasOutcome(call) && !heap.isState(heap.revive(call.stored("shared")));
}

/**
 * `calls` are the frames of a hook's early records, oldest first, and `claimed` the keys that it has used.
 * `firsts` has, by flow, the record that its first run of that flow has found, if any.
 */
export function findUnclaimed(
  calls: readonly Frame[],
  claimed: ReadonlySet<unknown>,
  firsts: ReadonlyMap<string | undefined, Frame | undefined>,
): Unclaimed | undefined {
  const all = calls.filter((frame) => frame.has("lap"));
  const left = all.filter(({ key }) => !claimed.has(key));
  const unfinished = left.filter((frame) => !hasOutcome(frame));
  if (unfinished.length > 0) return { runs: unfinished, why: HALF_DONE, haveEnded: false };
  // A later run of the same flow may be the same work under another name, unless the hook went straight to a recorded one.
  const latest = new Map(all.filter(isUnkeyed).map((frame) => [frame.text("node"), frame.key]));
  const isSkipped = (frame: Frame): boolean => frame.id < (firsts.get(frame.text("node"))?.id ?? 0);
  const runs = left.filter(
    (frame) => isUnkeyed(frame) && !isSkipped(frame) && claimed.has(latest.get(frame.text("node"))),
  );
  const why = `had ended before the run was interrupted, and has now run with other params or input, so its work may have been done twice. ${SAME_RUNS}`;
  return runs.length > 0 ? { runs, why, haveEnded: true } : undefined;
}

/** Call inside a record, when an `exec` has returned. Marks the runs round it that could otherwise be left out. */
export function noteWork(log: Log, first: Place): void {
  for (let place = first; place.outer; place = place.outer) {
    const { frame } = place;
    if (frame && (frame.has("ofAttempt") || isCallOf(frame.key, "fallback"))) log.put(frame, "worked", true);
  }
}

function isUnkeyed(frame: Frame): boolean {
  return (frame.key as string).includes(` run ${frame.text("node") ?? ""} `);
}
