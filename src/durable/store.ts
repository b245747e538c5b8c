import { brand, FlowError, UsageError } from "../internal.js";

/** `"running"` also stands for a run whose process has died. Only a cluster has `"queued"` runs. */
export type RunStatus = "queued" | "running" | "paused" | "completed" | "failed" | "cancelled";

/** What a store knows of a run without reading its log. Times are milliseconds since 1970. */
export interface RunRow {
  id: string;
  status: RunStatus;
  /** The flow's name. A run that release 0.1 stored has none until it is resumed. */
  flow: string | undefined;
  createdAt: number;
  updatedAt: number;
  /** When a paused run's earliest sleep or timeout ends. */
  wakeAt: number | undefined;
  /** The number of entries in its log. */
  entries: number;
  /** The number of messages sent to the run. */
  messages: number;
  /** How many of those messages have been copied into the log. */
  messagesSeen: number;
}

/** A run's log from some position on. */
export interface LogTail {
  run: RunRow;
  /** A snapshot that replaces all entries before those in `entries`. */
  checkpoint: string | undefined;
  /** The last entries of the log, up to its end. */
  entries: string[];
}

/** What is written together with an entry. */
export interface Update {
  /** Replaces these parts of the run's row. The first entry always has it. */
  state?: Pick<RunRow, "status" | "flow" | "wakeAt" | "messagesSeen">;
  /** Replaces the run's checkpoint. It covers the whole log, including this entry. */
  checkpoint?: string;
  /** Ends the claim in the same write. */
  release?: boolean;
}

/** An exclusive lock or lease on one run's log. */
export interface Claim {
  /** The run as it was when the claim was made. `undefined` for a new one. */
  readonly run: RunRow | undefined;
  /**
   * Adds one entry and applies `update`, all or nothing, and sets `updatedAt`. Calls never overlap. It must
   * fail if the claim has been released or has passed to another, or the run has been cancelled.
   */
  append(entry: string, update: Update): Promise<void>;
  /** Does nothing if the claim has ended. */
  release(): Promise<void>;
}

/** Which runs to list. All conditions must hold. */
export interface RunQuery {
  ids?: readonly string[];
  status?: readonly RunStatus[];
  flow?: string;
  /** Only runs that were made after the one with this id. An unknown id is an error. */
  after?: string;
  updatedBefore?: number;
  limit?: number;
}

/** Keeps a row, an append-only log and an inbox for each run. A run exists from its first entry. */
export interface Store {
  /** Rejects with a {@link RunBusyError} while a live process has a claim on this run. */
  claim(id: string): Promise<Claim>;
  /** The entries from position `from` on. Without `from`: the checkpoint, and the entries after it. */
  read(id: string, from?: number): Promise<LogTail | undefined>;
  /** Oldest first. */
  list(query?: RunQuery): Promise<RunRow[]>;
  /**
   * The ids of this flow's unclaimed runs that are due: queued or running ones, and paused ones that have
   * unseen messages or whose `wakeAt` is at most `now`. The longest due comes first. A run is due since its
   * `wakeAt` if that is the only reason, and otherwise since its last change of state.
   */
  due(flow: string | undefined, now: number, limit: number): Promise<string[]>;
  /**
   * Adds a message to the inbox, unless the run has seen this `key` or is completed or cancelled. It needs no
   * claim. Returns the run's status, or `undefined` if there is no such run. For a completed or cancelled run
   * that has seen the key, it returns `"known"`.
   */
  send(id: string, message: string, key?: string): Promise<RunStatus | "known" | undefined>;
  /** The messages from position `from` on, in the order in which they were stored. */
  inbox(id: string, from: number): Promise<string[]>;
  /**
   * Marks the run cancelled, clears `wakeAt`, sets `updatedAt` and ends its claim, unless it is already
   * completed or cancelled. Returns its previous status.
   */
  cancel(id: string): Promise<RunStatus | undefined>;
  /**
   * Removes all of a run, and tells whether it has. Rejects with a {@link RunBusyError} while it is claimed. With
   * `listed`, it removes only a run that still has that row's `createdAt`, `entries` and `status`.
   */
  delete(id: string, listed?: RunRow): Promise<boolean>;
  close(): Promise<void>;
}

/** Another call, in this process or another, is working on the run. */
export class RunBusyError extends FlowError {
  override name = "RunBusyError";
  static {
    brand(this, "RunBusyError");
  }

  constructor(readonly runId: string) {
    super(`Run "${runId}" is being worked on by another call or process. Try again when that has ended.`);
  }
}

/** The store is unreachable, or its data is damaged, is from a newer release or does not fit the graph. */
export class StoreError extends FlowError {
  override name = "StoreError";
  static {
    brand(this, "StoreError");
  }
}

/** The run has been ended permanently by `cancel`. */
export class CancelledError extends FlowError {
  override name = "CancelledError";
  static {
    brand(this, "CancelledError");
  }

  constructor(readonly runId: string) {
    super(`Run "${runId}" has been cancelled. For new work, use a new id.`);
  }
}

export function isOver({ status }: { status: string }): boolean {
  return status === "completed" || status === "cancelled";
}

export function claimLost(id: string): StoreError {
  return new StoreError(`The claim on run "${id}" has ended, so nothing more is recorded under it.`);
}

export function unknownAfter(id: string): UsageError {
  return new UsageError(`There is no run "${id}" to list after. If it was deleted, use an earlier run's id.`);
}
