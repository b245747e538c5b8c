import { isOwner, type Access } from "./access.js";
import { encodeEntry } from "./format.js";
import { loadRun } from "./load.js";
import { RunBusyError, type RunQuery, type RunRow } from "./store.js";

const PRUNED_AT_ONCE = 200;

/** Deletes the ended runs that match, and gives their number. */
export async function pruneRuns(access: Access, query: RunQuery): Promise<number> {
  let count = 0;
  for (let after: string | undefined; ;) {
    const rows = await access.store.list({ ...query, after, limit: PRUNED_AT_ONCE });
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
  // A run of release 0.1 has no flow's name, so its stored graph says whose it is.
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
