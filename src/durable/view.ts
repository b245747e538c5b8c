import { checkId, existingRow, isDue, noSuchRun, readRun, type Access } from "./access.js";
import { decodeValue, Heap } from "./codec/index.js";
import type { Loaded } from "./load.js";
import { requestIn } from "./queue.js";
import { sharingReads } from "./shared-reads.js";
import { CancelledError, type RunRow, type RunStatus } from "./store.js";
import { waitsIn } from "./waits.js";
import { watcherOf, type Look } from "./watcher.js";

const LAST_DATE = 8.64e15;

const readToView = sharingReads((access, id: string) => readRun(access, id));

/** An `AskNode`'s open question. Pass `id` to `answer`. */
export interface Question {
  id: string;
  question: unknown;
}

/** A run as it is stored. */
export interface StoredRun<Shared = unknown, Output = unknown> {
  id: string;
  status: RunStatus;
  shared: Shared;
  /** What `run` would have returned, once the run is completed, or a DAG has ended with failed steps. */
  output: Output | undefined;
  questions: Question[];
  /** When a paused run's earliest sleep or timeout ends. */
  wakeAt?: Date;
  /** Why a failed run failed. */
  error?: unknown;
}

/** The result of `start` or `answer`. A failure rejects instead. */
export interface RunOutcome<Shared = unknown, Output = unknown> extends StoredRun<Shared, Output> {
  status: "completed" | "paused";
}

/** The earliest of some times, in whole milliseconds. Gives `undefined` if it is later than any `Date` can be. */
export function earliestOf(times: Iterable<number | undefined>): number | undefined {
  let first = Infinity;
  for (const time of times) first = Math.min(first, time ?? Infinity);
  return first <= LAST_DATE ? Math.ceil(first) : undefined;
}

/** A copy of the run that the caller may keep and change. Pass `known` if the state has been copied already. */
export function viewOf(
  run: Loaded,
  status: RunStatus,
  wakeAt: number | undefined,
  known?: { shared: unknown },
): StoredRun {
  const { id, classes, image } = run;
  const { root } = image;
  const heap = new Heap(image.objects, () => undefined, {
    classes,
    names: {
      nameOf: () => undefined,
      find: (name) => run.names.used.get(name) ?? run.names.liveValues?.find(name),
    },
  });
  const error = status === "failed" ? root.text("error") : undefined;
  const waits = status === "cancelled" ? [] : waitsIn(root).filter((wait) => wait.has("question"));
  return {
    id,
    status,
    shared: known
      ? known.shared
      : root.has("shared")
        ? heap.revive(root.stored("shared"))
        : (requestIn(root.text("request"), run).shared ?? {}),
    output: heap.revive(root.stored("output")),
    questions: waits.map((wait) => ({
      id: wait.text("id") as string,
      question: heap.revive(wait.stored("question")),
    })),
    ...(status === "paused" && wakeAt !== undefined && { wakeAt: new Date(wakeAt) }),
    ...(error !== undefined && { error: decodeValue(error, { classes }) }),
  };
}

/** The run as `get` shows it. `more` adds fields from its row. */
export async function getRun<More = unknown>(
  access: Access,
  id: string,
  more?: (row: RunRow) => More,
): Promise<(StoredRun & More) | undefined> {
  checkId(id);
  const found = await readToView(access, id);
  return (
    found && { ...viewOf(found.run, found.row.status, found.row.wakeAt), ...(more?.(found.row) as More) }
  );
}

/** Waits until the run has ended, or is paused and not due. `isQueued` skips the first read for a run just queued. */
export async function waitForRun(
  access: Access,
  id: string,
  look: Look,
  isQueued = false,
): Promise<StoredRun> {
  const { calls } = watcherOf(access.store);
  const maySettle = (row: RunRow | undefined): boolean =>
    row === undefined || row.status === "cancelled" || !(isDue(row) || calls.has(id));
  for (
    let row = await (isQueued ? look(maySettle) : existingRow(access.store, id));
    ;
    row = await look(maySettle)
  ) {
    if (!maySettle(row)) continue;
    const found = await readToView(access, id);
    if (found === undefined) throw noSuchRun(id);
    if (maySettle(found.row)) return viewOf(found.run, found.row.status, found.row.wakeAt);
  }
}

/** What `start` or `answer` would have given for a run that another process has worked on. */
export function outcomeOf(run: StoredRun): RunOutcome {
  if (run.status === "cancelled") throw new CancelledError(run.id);
  if (run.status !== "failed") return run as RunOutcome;
  // A DAG reports its failure in its output.
  if (run.output === undefined) throw run.error;
  return { id: run.id, status: "completed", shared: run.shared, output: run.output, questions: [] };
}
