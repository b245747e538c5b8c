import { checkOptions, is, UsageError, type Rule } from "../internal.js";
import { checkId, checkOwner, existingRow, isDue, isOwner, readRun, type Access } from "./access.js";
import { encodeEntry } from "./format.js";
import { loadRun } from "./load.js";
import { RunBusyError, type RunRow, type RunStatus } from "./store.js";
import { viewOf, type StoredRun } from "./view.js";
import { looksAt, watcherOf, type WaitOptions } from "./watcher.js";

/** One line of `list`. */
export interface RunSummary {
  id: string;
  status: RunStatus;
  /** The flow's name. A run that release 0.1 stored has none until it is resumed. */
  flow: string | undefined;
  createdAt: Date;
  updatedAt: Date;
  /** When time alone will move a paused run. */
  wakeAt: Date | undefined;
}

/** Options of `list`. */
export interface ListOptions {
  status?: RunStatus | readonly RunStatus[];
  /** A flow's name. Default: the runs of every flow in the store. */
  flow?: string;
  /** Default: no limit. */
  limit?: number;
  /** The last id of the page before. */
  after?: string;
}

/** The status of a run that `prune` may delete. */
export type EndedStatus = "completed" | "failed" | "cancelled";

/** Options of `prune`. */
export interface PruneOptions {
  before: Date;
  /** Default: all three. */
  status?: EndedStatus | readonly EndedStatus[];
}

const ENDED: RunStatus[] = ["completed", "failed", "cancelled"];
const PRUNED_AT_ONCE = 200;

const among = (statuses: unknown[]): Rule => [
  (value) => [value].flat().every((status) => statuses.includes(status)),
  `${statuses.map((status) => JSON.stringify(status)).join(", ")} or a list of these`,
];

export async function getRun(access: Access, id: string): Promise<StoredRun | undefined> {
  checkId(id);
  const found = await readRun(access, id);
  return found && viewOf(found.run, found.row.status, found.row.wakeAt);
}

/** `meanwhile` is called after each look in vain. */
export async function waitForRun(
  access: Access,
  id: string,
  options?: WaitOptions,
  meanwhile?: () => Promise<void>,
): Promise<StoredRun> {
  checkOptions("wait()", options, { signal: is.signal, timeoutMs: is.timeout });
  options?.signal?.throwIfAborted();
  const { store } = access;
  const { calls } = watcherOf(store);
  const isSettled = (row: RunRow): boolean => row.status === "cancelled" || !(isDue(row) || calls.has(id));
  for (const look = looksAt(store, id, options); ;) {
    const found = isSettled(await existingRow(store, id)) ? await readRun(access, id) : undefined;
    if (found && isSettled(found.row)) return viewOf(found.run, found.row.status, found.row.wakeAt);
    await meanwhile?.();
    await look((row) => meanwhile !== undefined || row === undefined || isSettled(row));
  }
}

export async function listRuns({ store }: Access, options?: ListOptions): Promise<RunSummary[]> {
  const statuses = among(["queued", "running", "paused", ...ENDED]);
  checkOptions("list()", options, { status: statuses, flow: is.name, limit: is.count, after: is.name });
  const rows = await store.list({ ...options, status: options?.status && [options.status].flat() });
  return rows.map(({ id, status, flow, createdAt, updatedAt, wakeAt }) => ({
    id,
    status,
    flow,
    createdAt: new Date(createdAt),
    updatedAt: new Date(updatedAt),
    wakeAt: wakeAt === undefined ? undefined : new Date(wakeAt),
  }));
}

export async function cancelRun({ store, name }: Access, id: string): Promise<boolean> {
  await existingRow(store, id, name);
  const status = await store.cancel(id);
  await watcherOf(store).notify(id);
  return status !== undefined && status !== "completed" && status !== "cancelled";
}

export async function deleteRun({ store, name }: Access, id: string): Promise<boolean> {
  checkId(id);
  for (const row of await store.list({ ids: [id] })) checkOwner(row, name);
  return store.delete(id);
}

export async function pruneRuns(access: Access, options: PruneOptions): Promise<number> {
  checkOptions("prune()", options, { before: is.anything, status: among(ENDED) });
  const { before, status = ENDED } = { ...options } as Partial<PruneOptions>;
  const updatedBefore = (before as Partial<Date> | undefined)?.getTime?.() ?? NaN;
  if (Number.isNaN(updatedBefore))
    throw new UsageError("prune() needs a valid Date: prune({ before: new Date(Date.now() - 86_400_000) }).");
  const query = { status: [status].flat(), updatedBefore, limit: PRUNED_AT_ONCE };
  let count = 0;
  for (let after: string | undefined; ;) {
    const rows = await access.store.list({ ...query, after });
    const deleted = await Promise.all(rows.map((row) => pruneRun(access, row)));
    for (const [index, { id }] of rows.entries()) {
      if (deleted[index] === true) count++;
      else if (deleted[index] === false) after = id;
    }
    if (rows.length < PRUNED_AT_ONCE) return count;
  }
}

/** Tells whether the run was deleted or stays. `undefined` if someone else has deleted it. */
async function pruneRun(access: Access, row: RunRow): Promise<boolean | undefined> {
  const { store, name, flow } = access;
  const { id, status, entries } = row;
  if (!isOwner(row, name)) return false;
  // A run without a flow's name is another flow's if its graph is.
  const tail = row.flow === undefined && flow ? await store.read(id) : undefined;
  if (tail && !(await loadRun(id, access.classes, tail, flow).catch(() => undefined))) return false;
  try {
    // A failed run can be started again at any moment, so it is first ended for good, under a claim.
    if (status === "failed") {
      const claim = await store.claim(id);
      try {
        if (claim.run?.entries !== entries) return claim.run && false;
        const state = { ...claim.run, status: "cancelled" as const };
        if (claim.run.status === "failed")
          await claim.append(encodeEntry([], entries, id), { state, release: true });
      } finally {
        await claim.release();
      }
    }
    return (await store.delete(id)) || undefined;
  } catch (error) {
    if (error instanceof RunBusyError) return false;
    throw error;
  }
}
