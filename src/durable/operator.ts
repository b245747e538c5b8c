import { checkOptions, is, UsageError, type Rule } from "../internal.js";
import { checkId, checkOwner, existingRow, type Access } from "./access.js";
import { followRun, historyOf, type FollowOptions, type HistoryEntry, type StoredEvent } from "./history.js";
import { pruneRuns } from "./prune.js";
import { isOver, type RunStatus } from "./store.js";
import { watcherOf } from "./watcher.js";

/** One run, as `list` returns it. */
export interface RunSummary {
  id: string;
  status: RunStatus;
  /** The flow's name. A run that release 0.1 stored has none until it is resumed. */
  flow: string | undefined;
  createdAt: Date;
  updatedAt: Date;
  /** When a paused run's earliest sleep or timeout ends. */
  wakeAt: Date | undefined;
}

/** Options of `list`. */
export interface ListOptions {
  status?: RunStatus | readonly RunStatus[] | undefined;
  /** A flow's name. Default: the runs of every flow in the store. */
  flow?: string | undefined;
  /** Default: no limit. */
  limit?: number | undefined;
  /** The last id of the page before. */
  after?: string | undefined;
}

/** The status of a run that `prune` may delete. */
export type EndedStatus = "completed" | "failed" | "cancelled";

/** Options of `prune`. */
export interface PruneOptions {
  before: Date;
  /** Default: all three. */
  status?: EndedStatus | readonly EndedStatus[] | undefined;
}

const ENDED: RunStatus[] = ["completed", "failed", "cancelled"];

const among = (statuses: unknown[]): Rule => [
  (value) => [value].flat().every((status) => statuses.includes(status)),
  `${statuses.map((status) => JSON.stringify(status)).join(", ")} or a list of these`,
];

/** The calls that inspect and end runs, shared by `DurableRuns` and `Cluster`. */
export abstract class Operator {
  /** @hidden */
  constructor(private readonly access: Access) {}

  /** The runs in the store, oldest first. */
  list(options?: ListOptions): Promise<RunSummary[]> {
    return this.make(async () => {
      const statuses = among(["queued", "running", "paused", ...ENDED]);
      checkOptions("list()", options, { status: statuses, flow: is.name, limit: is.count, after: is.name });
      const query = { ...options, status: options?.status && [options.status].flat() };
      return (await this.access.store.list(query)).map(
        ({ id, status, flow, createdAt, updatedAt, wakeAt }) => ({
          id,
          status,
          flow,
          createdAt: new Date(createdAt),
          updatedAt: new Date(updatedAt),
          wakeAt: wakeAt === undefined ? undefined : new Date(wakeAt),
        }),
      );
    });
  }

  /** The run's finished and failed steps, in order. */
  history(id: string): Promise<HistoryEntry[]> {
    return this.make(() => historyOf(this.access, id));
  }

  /** The run's events, stored and new, until it pauses or ends. */
  async *follow(id: string, options?: FollowOptions): AsyncGenerator<StoredEvent, void> {
    const events = followRun(this.access, id, options);
    for (let next; !(next = await this.make(() => events.next())).done;) yield next.value;
  }

  /** Ends a run permanently, in whichever process it runs. Returns `false` if it was already completed or cancelled. */
  cancel(id: string): Promise<boolean> {
    const { store, name } = this.access;
    return this.make(async () => {
      await existingRow(store, id, name);
      const status = await store.cancel(id);
      await watcherOf(store).notify(id);
      return status !== undefined && !isOver({ status });
    });
  }

  /** Removes a run, and returns whether there was one. Rejects with a `RunBusyError` while it is being worked on. */
  delete(id: string): Promise<boolean> {
    const { store, name } = this.access;
    return this.make(async () => {
      checkId(id);
      for (const row of await store.list({ ids: [id] })) checkOwner(row, name);
      return store.delete(id);
    });
  }

  /** Deletes the ended runs that last changed before a time, and returns their number. It skips other flows' runs. */
  async prune(options: PruneOptions): Promise<number> {
    checkOptions("prune()", options, { before: is.anything, status: among(ENDED) });
    const { before, status = ENDED } = { ...options } as Partial<PruneOptions>;
    const updatedBefore = (before as Partial<Date> | undefined)?.getTime?.() ?? NaN;
    if (Number.isNaN(updatedBefore))
      throw new UsageError(
        "prune() needs a valid Date: prune({ before: new Date(Date.now() - 86_400_000) }).",
      );
    return this.make(() => pruneRuns(this.access, { status: [status].flat(), updatedBefore }));
  }

  /** @hidden Wraps each call that uses the store, so that a cluster can connect first. */
  protected make<Result>(call: () => Promise<Result>): Promise<Result> {
    return call();
  }
}
