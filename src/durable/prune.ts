import { UsageError } from "../internal.js";
import { isOwner, type Access } from "./access.js";
import { loadRun } from "./load.js";
import { RunBusyError, type RunQuery, type RunRow } from "./store.js";

const PRUNED_AT_ONCE = 200;

/** Deletes the ended runs that match, and gives their number. */
export async function pruneRuns(access: Access, query: RunQuery): Promise<number> {
  let count = 0;
  for (let after: string | undefined; ;) {
    let rows: RunRow[];
    try {
      rows = await access.store.list({ ...query, after, limit: PRUNED_AT_ONCE });
    } catch (error) {
      if (after === undefined || !(error instanceof UsageError)) throw error;
      // A concurrent prune has deleted the run that was the cursor, so start over.
      after = undefined;
      continue;
    }
    const deleted = await Promise.all(rows.map((row) => pruneRun(access, row)));
    for (const [index, { id }] of rows.entries()) {
      if (deleted[index] === true) count++;
      else if (deleted[index] === false) after = id;
    }
    if (rows.length < PRUNED_AT_ONCE) return count;
  }
}

/** Whether the run was deleted, or `undefined` if another caller has deleted or changed it. */
async function pruneRun(access: Access, row: RunRow): Promise<boolean | undefined> {
  const { store, name, flow } = access;
  const { id } = row;
  if (!isOwner(row, name)) return false;
  // A run from release 0.1 has no flow name, so its stored graph decides which flow owns it.
  const tail = row.flow === undefined && flow ? await store.read(id) : undefined;
  if (tail && !(await loadRun(id, access.classes, tail, flow).catch(() => undefined))) return false;
  // The run may have been restarted, or replaced by a new one, since it was listed.
  return store.delete(id, row).then((wasThere) => wasThere || undefined, unlessBusy);
}

function unlessBusy(error: unknown): false {
  if (error instanceof RunBusyError) return false;
  throw error;
}
