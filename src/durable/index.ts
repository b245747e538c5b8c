export { memoryStore } from "../stores/memory.js";
export { durable } from "./runs.js";
export { CancelledError, RunBusyError, StoreError } from "./store.js";

export type { DurableOptions, DurableRuns } from "./runs.js";
export type { Claim, LogTail, RunQuery, RunRow, RunStatus, Store, Update } from "./store.js";
export type { Question, RunOutcome, StoredRun } from "./view.js";
export type { ForkOptions } from "./fork.js";
export type { FollowOptions, HistoryEntry, StoredEvent } from "./history.js";
export type { SendOptions } from "./messages.js";
export type { EndedStatus, ListOptions, PruneOptions, RunSummary } from "./operator.js";
export type { WaitOptions } from "./watcher.js";
export type { Worker, WorkOptions } from "./worker.js";
