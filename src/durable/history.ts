import { checkOptions, escapeName, is, NodeError, type FlowEvent } from "../internal.js";
import { existingRow, isDue, isUnderWay, noSuchRun, type Access } from "./access.js";
import { decodeEvent, failedCall, REPLY } from "./events.js";
import type { EventRecord, LogRecord } from "./format.js";
import { mailFrom } from "./inbox.js";
import { readLog } from "./load.js";
import { CancelledError, type RunRow, type Store } from "./store.js";
import { looksAt, MOST_LOOKS, watcherOf } from "./watcher.js";

/** An event's position is `entry index * ENTRY + n`, where `n` counts that entry's events from 1. */
export const ENTRY = 2 ** 24;

/** An event with its place in the run's log. Positions grow, with gaps. */
export type StoredEvent = FlowEvent & { position: number };

/** Options of `follow`. */
export interface FollowOptions {
  /** The `position` of the last event that the caller has. Default: from the first. */
  after?: number | undefined;
  /** Ends the iteration, which then throws the signal's reason. */
  signal?: AbortSignal | undefined;
  /** `false` stops at the end of what is stored now. */
  wait?: boolean | undefined;
}

/** A step that has finished or failed. */
export interface HistoryEntry {
  path: string;
  node: string;
  /** When it ended. */
  time: Date;
  action?: string;
  error?: unknown;
}

export function* eventsIn(records: readonly LogRecord[]): Generator<EventRecord> {
  for (const record of records) {
    if (record[0] === "event") yield record;
    else if (record[0] === "all") yield* eventsIn(record[1]);
  }
}

/** A run's row, and its events from entry `from` on. */
export async function eventsFrom(
  store: Store,
  id: string,
  from: number,
): Promise<{ run: RunRow; events: Iterable<[position: number, EventRecord]> }> {
  const tail = await store.read(id, from);
  if (tail === undefined) throw noSuchRun(id);
  const [entries, first] = [await readLog(tail), tail.run.entries - tail.entries.length];
  function* events(): Generator<[number, EventRecord]> {
    for (const [index, records] of entries.entries()) {
      let position = (first + index) * ENTRY;
      for (const event of eventsIn(records)) yield [++position, event];
    }
  }
  return { run: tail.run, events: events() };
}

export async function historyOf(access: Access, id: string): Promise<HistoryEntry[]> {
  await existingRow(access.store, id);
  const steps: HistoryEntry[] = [];
  let hasFailed = false;
  for (const [, record] of (await eventsFrom(access.store, id, 0)).events) {
    if (record[1] === "run:start") hasFailed = false;
    if (record[1] !== "node:end" && record[1] !== "node:error" && record[1] !== "run:end") continue;
    const event = decodeEvent(record, access);
    const step = { path: event.path, node: event.node, time: new Date(event.time) };
    if (event.type === "node:end") {
      const { action, error } = event;
      steps.push({ ...step, ...(action !== undefined && { action }), ...(error !== undefined && { error }) });
    } else if (event.type === "node:error") {
      steps.push({ ...step, error: event.error });
      hasFailed = event.next.length === 0;
    } else if (event.type === "run:end" && event.error instanceof NodeError && !hasFailed) {
      // A step that could not be recorded has ended the run without an event of its own.
      const { error } = event;
      steps.push({ ...step, path: error.path, node: error.node, error });
    }
  }
  return steps;
}

export async function* followRun(
  access: Access,
  id: string,
  options: FollowOptions | undefined,
): AsyncGenerator<StoredEvent, void> {
  checkOptions("follow()", options, {
    after: [(value) => Number.isSafeInteger(value) && (value as number) >= 0, "the position of an event"],
    signal: is.signal,
    wait: is.boolean,
  });
  const { store } = access;
  const { after = 0, signal, wait = true } = options ?? {};
  const { calls, workers } = watcherOf(store);
  const { createdAt } = await existingRow(store, id);
  let lastPath: string | undefined;
  for (let from = Math.floor(after / ENTRY); ;) {
    signal?.throwIfAborted();
    const isAtWork = calls.has(id);
    const { run, events } = await eventsFrom(store, id, from);
    if (run.createdAt !== createdAt) throw noSuchRun(id);
    for (const [position, record] of events) {
      if (record[1] === REPLY) continue;
      lastPath = record[2];
      if (position <= after) continue;
      yield { ...decodeEvent(record, access), position };
      signal?.throwIfAborted();
    }
    // A run that was cancelled in the queue has no events.
    if (after === 0 && run.status === "cancelled") lastPath ??= escapeName(run.flow ?? id);
    if (run.status === "cancelled" && lastPath !== undefined) yield endOfCancelled(run, lastPath);
    if (!wait || run.status === "cancelled") return;
    const isResting = !isAtWork && !isUnderWay(run) && !(await hasAnswerWaiting(store, run));
    if (isResting && !isDue(run)) return;
    from = run.entries;
    // A due run needs a worker. One in another process is invisible until it takes the run, so wait only briefly.
    let looks = 0;
    const isLeft = (): boolean =>
      isResting && ++looks > MOST_LOOKS && ![...workers.values()].includes(run.flow);
    const hasMoved = (row: RunRow | undefined): boolean =>
      row?.entries !== from || row.status !== run.status || calls.has(id) !== isAtWork;
    const row = await looksAt(store, id, { signal })((each) => hasMoved(each) || isLeft());
    if (row !== undefined && !hasMoved(row) && looks > MOST_LOOKS) return;
  }
}

/** Makes up a `run:end`. Nothing is stored after a cancellation, and without one the run would look finished. */
function endOfCancelled({ id, entries, updatedAt }: RunRow, anyPath: string): StoredEvent {
  const name = decodeURIComponent(anyPath.replace(/[/[].*/s, ""));
  const [, end] = failedCall(name, new CancelledError(id), updatedAt);
  return { ...end, position: entries * ENTRY };
}

async function hasAnswerWaiting(store: Store, row: RunRow): Promise<boolean> {
  if (row.status !== "paused" || row.messages === row.messagesSeen) return false;
  return (await mailFrom(store, row.id, row.messagesSeen)).some(({ questionId }) => questionId !== undefined);
}
