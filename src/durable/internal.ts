// What a cluster builds on. Users never see it.

export { checkId, existingRow, isDue, type Access, type Setup } from "./access.js";
export { Classes, decodeValue, encodeValue, isKeyed, isSameList } from "./codec/index.js";
export type { HeapOptions, Members, Shape } from "./codec/index.js";
export { Driver, fits, type Finding, type WorkerCall } from "./driver.js";
export { encodeError } from "./events.js";
export { forkRun, type ForkOptions } from "./fork.js";
export type { FollowOptions, HistoryEntry, StoredEvent } from "./history.js";
export { replyTo, sendAnswer, sendMessage, type Receipt, type SendOptions } from "./messages.js";
export { LiveValues } from "./names.js";
export { Operator, type RunSummary } from "./operator.js";
export { enqueue, withdraw, type Request } from "./queue.js";
export type { DurableOptions } from "./runs.js";
export * from "./store.js";
export { getRun, outcomeOf, waitForRun, type RunOutcome, type StoredRun } from "./view.js";
export { looksAt, watcherOf, type Look } from "./watcher.js";
export { reporterOf, reporting, WORK_RULES, type WorkOptions } from "./worker.js";

/** Opens what a cluster of release 0.1 left in its queue. */
export async function decodeParcel(text: string): Promise<unknown> {
  return (await import("./format-1/index.js")).decodeParcel(text);
}
