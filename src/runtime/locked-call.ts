import { checkOptions, is } from "../common/options.js";
import { isThenable } from "../common/time.js";
import type { Execution } from "./execution.js";
import type { SharedLock } from "./lock.js";

/** Calls `fn` as soon as nobody holds the lock, after those who are queued. */
export async function whenFree(execution: Execution, fn: () => unknown, isReader = false): Promise<unknown> {
  if (execution.run.lock.isBusy) {
    do await execution.run.lock.wait(execution, isReader);
    while (execution.run.lock.holder !== undefined);
  }
  return fn();
}

/** `ctx.lock`. */
export function callLocked(
  execution: Execution,
  fn: () => unknown,
  options?: { key?: string | number },
): unknown {
  checkOptions("ctx.lock()", options, { key: is.key });
  const { run } = execution;
  if (run.lock.holder === execution && execution.phase === "post")
    return execution.checked(callInPost(execution, fn));
  if (run.lock.call === "on the stack" && run.lock.holder?.run === run) return fn();
  const { journal } = run;
  const call = (): unknown => {
    execution.throwIfStopped();
    return hold(run.lock, execution, () =>
      journal ? journal.call(execution, "lock", fn, options?.key) : fn(),
    );
  };
  // A synchronous hook cannot wait its turn, so it goes ahead of the queue.
  const isAtOnce = !execution.definition.isAsync && run.lock.holder === undefined;
  if (run.isSync && !isAtOnce) throw run.lock.refusal("and a synchronous run cannot wait");
  if (isAtOnce) return call();
  const value = whenFree(execution, call);
  if (journal === undefined) return value;
  return value
    .finally(() => journal.stored(execution))
    .finally(() => run.unlessSuspended() ?? execution.throwIfStopped());
}

/** A `post` holds the mutex already, so its calls take turns within that hold, as its inner runs do. */
function callInPost(execution: Execution, fn: () => unknown): unknown {
  const lock = execution.run.lock.within();
  if (lock.call === "on the stack") return fn();
  const call = (): unknown => (lock.holder ? lock.wait(execution).then(call) : hold(lock, execution, fn));
  return lock.isBusy ? lock.wait(execution).then(call) : call();
}

function hold(lock: SharedLock, execution: Execution, fn: () => unknown): unknown {
  lock.take(execution);
  lock.call = "on the stack";
  let isPending = true;
  let returned: unknown;
  void Promise.resolve().then(() => isPending && (lock.call = undefined));
  const release = (): void => {
    isPending = false;
    lock.release();
  };
  try {
    returned = fn();
  } finally {
    lock.call = execution.definition.isAsync ? "before its first await" : undefined;
    if (!isThenable(returned)) release();
  }
  return isThenable(returned) ? Promise.resolve(returned).finally(release) : returned;
}
