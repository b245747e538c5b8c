import type { Execution, RunOptions } from "../internal.js";

/** The reasons with which a durable run cancels the inner runs that a failed attempt has left going. */
export const leftOverErrors = new WeakSet<object>();

/**
 * Calls a function that runs a flow. A cancelled hook may never await its inner runs, so their rejection
 * then counts as handled. The engine does that only for the promise that it has made itself.
 */
export function handledIfCancelled<Value>(
  options: Pick<RunOptions, "parent"> | undefined,
  run: () => Promise<Value>,
): Promise<Value> {
  const parent = options?.parent as Partial<Execution> | undefined;
  if (!parent) return run();
  const promise = run().catch((error: unknown) => {
    if (parent.scope?.isStopped || leftOverErrors.has(error as object)) promise.catch(() => undefined);
    throw error;
  });
  return promise;
}
