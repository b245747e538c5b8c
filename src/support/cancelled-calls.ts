// A hook that is cancelled, or whose attempt has failed, may never await its calls. That must not end the process.
import type { Execution, RunOptions } from "../internal.js";

/** The reasons with which a durable run cancels the inner runs that a failed attempt has left going. */
export const leftOverErrors = new WeakSet<object>();

/** Gives a promise that settles like `call`, and whose rejection counts as handled if it is a cancellation. */
export function handledIfCancelled<Value>(
  call: Promise<Value>,
  isCancelled: (error: unknown) => boolean | undefined,
): Promise<Value> {
  const promise = call.catch((error: unknown) => {
    if (isCancelled(error)) promise.catch(() => undefined);
    throw error;
  });
  return promise;
}

/** Calls a function that awaits a run. The engine marks only the promise that it has made itself as handled. */
export function aroundRun<Value>(
  options: Pick<RunOptions, "parent"> | undefined,
  run: () => Promise<Value>,
): Promise<Value> {
  const parent = options?.parent as Partial<Execution> | undefined;
  if (!parent) return run();
  return handledIfCancelled(run(), (error) => leftOverErrors.has(error as object) || parent.scope?.isStopped);
}
