import { describe, UsageError, type Definition } from "../internal.js";
import type { HeapOptions } from "./codec/index.js";
import { loadRun, type Loaded } from "./load.js";
import { RunBusyError, type Claim, type RunRow, type Store } from "./store.js";
import { looksAt, watcherOf } from "./watcher.js";

export const LONGEST_ID = 512;

/** What is needed to read and manage runs. Without `name`, it covers the runs of every flow. */
export interface Access {
  store: Store;
  classes: HeapOptions["classes"];
  name?: string;
  flow?: Definition;
}

/** What is needed to execute the runs of one flow. */
export interface Setup extends Access {
  flow: Definition;
  name: string;
  keepEmits: boolean;
  unmatched?: Record<string, "same" | "new">;
}

export function checkId(id: unknown): void {
  if (typeof id === "string" && id !== "" && id.length <= LONGEST_ID && !/[\p{Cc}\p{Surrogate}]/u.test(id))
    return;
  throw new UsageError(
    `A run's id is 1 to ${LONGEST_ID} characters of text without control codes, not ${describe(id)}.`,
  );
}

export function isOwner({ flow }: RunRow, name: string | undefined): boolean {
  return flow === undefined || name === undefined || flow === name;
}

export function checkOwner(row: RunRow, name: string | undefined): void {
  if (isOwner(row, name)) return;
  throw new UsageError(
    `Run "${row.id}" belongs to the flow "${row.flow ?? ""}", and this one is "${name ?? ""}". Use another id or, if this is that flow, pass durable(flow, { name: ${JSON.stringify(row.flow)} }).`,
  );
}

export function noSuchRun(id: string): UsageError {
  return new UsageError(`There is no run "${id}". Start it first.`);
}

/** A consistent read of a run's row and its loaded log. Pass `flow` if the run is to be resumed. */
export async function readRun(
  { store, classes }: Access,
  id: string,
  flow?: Definition,
): Promise<{ row: RunRow; run: Loaded } | undefined> {
  const tail = await store.read(id);
  return tail && { row: tail.run, run: await loadRun(id, classes, tail, flow) };
}

/**
 * A run's row. Throws if there is no such run or, given a flow's `name`, if the run is another flow's. It waits for
 * a run that this process has started and not stored yet.
 */
export async function existingRow(store: Store, id: string, name?: string): Promise<RunRow> {
  checkId(id);
  for (; ; await looksAt(store, id)()) {
    const isAtWork = watcherOf(store).calls.has(id);
    const [row] = await store.list({ ids: [id] });
    if (row === undefined && !isAtWork) throw noSuchRun(id);
    if (row === undefined) continue;
    checkOwner(row, name);
    return row;
  }
}

/** Calls `use` under a claim on the run, or `ifBusy` if another has one. */
export async function withClaim<Result>(
  store: Store,
  id: string,
  use: (claim: Claim) => Promise<Result>,
  ifBusy: () => Result | Promise<Result>,
): Promise<Result> {
  const claim = await store.claim(id).catch((error: unknown) => {
    if (!(error instanceof RunBusyError)) throw error;
  });
  return claim ? use(claim).finally(() => claim.release()) : ifBusy();
}

export function isUnderWay({ status }: RunRow): boolean {
  return status === "queued" || status === "running";
}

/** Whether a worker would resume the run if it were unclaimed. */
export function isDue(row: RunRow): boolean {
  const { status, wakeAt = Infinity, messages, messagesSeen } = row;
  return isUnderWay(row) || (status === "paused" && (messages > messagesSeen || wakeAt <= Date.now()));
}
