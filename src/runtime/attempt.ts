import { isMistake, TimeoutError } from "../common/errors.js";
import { block, isThenable, sleep } from "../common/time.js";
import { DEFAULT_HOOKS } from "../graph/hooks.js";
import { Execution } from "./execution.js";
import type { Call } from "./journal.js";
import { whenFree } from "./locked-call.js";
import { retryAfterOf, retryAsync, retrySync, waitAfter } from "./retry.js";
import { Scope } from "./scope.js";

/** Makes the first attempt of a node or item. If that fails, go on with {@link retry}. */
export function startWork(execution: Execution): unknown {
  const { run, options } = execution;
  execution.throwIfStopped();
  if (run.journal !== undefined) return recordWork(execution);
  const isGuarded = (options.limiter ?? options.timeoutMs ?? options.distribute) !== undefined;
  const { isAsync } = execution.vertex.definition;
  if (isGuarded || run.isWrapped || (!isAsync && run.lock.holder !== undefined)) return attempt(execution);
  const value = execution.instance.exec(execution.prepared, execution);
  return isAsync || typeof value !== "object" ? value : execution.checked(value);
}

/** Runs the retries and the fallback after a failed first attempt. With a journal, `recordWork` has done so already. */
export function retry(execution: Execution, error: unknown): unknown {
  if (execution.run.journal !== undefined) throw error;
  return retryOrFallBack(execution, error);
}

function recordWork(execution: Execution): unknown {
  if (execution.instance.exec === DEFAULT_HOOKS.exec) return undefined;
  return journaled(execution, "work", () => {
    const recover = (error: unknown): unknown => retryOrFallBack(execution, error);
    try {
      const value = attempt(execution);
      return isThenable(value) ? Promise.resolve(value).then(undefined, recover) : value;
    } catch (error) {
      return recover(error);
    }
  });
}

function retryOrFallBack(execution: Execution, firstError: unknown): unknown {
  const { run, options } = execution;
  const work = {
    failedAttempt: execution.attempt,
    waitAfter: (error: unknown) => waitAfterFailure(execution, error),
    attempt(number: number): unknown {
      execution.attempt = number;
      return journaled(execution, "retry", () => attempt(execution));
    },
    wait(waitMs: number, error: unknown, attempt: number): Promise<unknown> | undefined {
      execution.announce("node:retry", { attempt, waitMs, error, index: execution.index });
      if (!run.isSync) return backOff(execution, waitMs) as Promise<unknown> | undefined;
      if (run.isDraining && !outlastsDrain(execution)) run.goIdle();
      execution.throwIfStopped();
      if (waitMs > 0) block(Math.min(waitMs, run.remainingMs));
      return undefined;
    },
  };
  if (!run.isSync && ((options.maxAttempts ?? 1) > 1 || isRemote(execution)))
    return retryAsync(firstError, work).catch((error: unknown) => fallBack(execution, error));
  try {
    return retrySync(firstError, work);
  } catch (error) {
    return fallBack(execution, error);
  }
}

function backOff(execution: Execution, waitMs: number): unknown {
  return journaled(execution, "backoff", () =>
    unlessDrained(execution, waitMs > 0 ? sleep(waitMs, execution.signal) : execution.run.timeSlice.due()),
  );
}

/** A plain run would lose an item that it has pulled from a lazy source, so a drain lets that run to its end. */
function outlastsDrain({ owner, run }: Execution): boolean | undefined {
  return owner.isLazy && !run.journal;
}

function unlessDrained<Waiting>(execution: Execution, waiting: Waiting): Waiting | Promise<Awaited<Waiting>> {
  return outlastsDrain(execution) ? waiting : execution.run.unlessDrained(execution, waiting);
}

/** The wait before the next attempt, or `undefined` if there is to be none. */
export function waitAfterFailure(execution: Execution, error: unknown): number | undefined {
  const { run, scope, attempt, options } = execution;
  pauseLimiter(execution, error);
  if (scope.isStopped || isMistake(execution.explain(error))) return undefined;
  return isRemote(execution) ? run.remote?.waitAfter(execution) : waitAfter(error, attempt, options);
}

/** Holds back all who share the node's limiter, if the error asks for a wait. */
export function pauseLimiter(execution: Execution, error: unknown): void {
  const askedMs = retryAfterOf(error, execution.options);
  if (askedMs !== undefined) limiterOf(execution)?.pause?.(askedMs);
}

/** Gives what `execFallback` makes of an error, or throws it. */
export function fallBack(execution: Execution, error: unknown, prepared = execution.prepared): unknown {
  const { instance } = execution;
  // Checked before cancellation, so that a durable run that is pausing still fails with a UsageError.
  if (isMistake(execution.explain(error))) throw error;
  execution.throwIfStopped();
  // A remote worker may have called the fallback already.
  if (instance.execFallback === DEFAULT_HOOKS.execFallback || execution.phase === "fallback") throw error;
  execution.announce("node:fallback", { attempts: execution.attempt, error, index: execution.index });
  execution.phase = "fallback";
  execution.extras.error = error;
  const call = (): unknown => callHook(execution, () => instance.execFallback(prepared, error, execution));
  return journaled(execution, "retry", () => whenCallable(execution, call));
}

export function journaled(execution: Execution, kind: Call, call: () => unknown): unknown {
  const { journal } = execution.run;
  return journal ? journal.call(execution, kind, call) : call();
}

/** Calls a hook through the listeners' `aroundHook`. */
export function callHook(execution: Execution, hook: () => unknown): unknown {
  const { emitter } = execution.run;
  return execution.checked(emitter?.wrapsHooks ? emitter.around(hook, execution, execution.phase) : hook());
}

export function limiterOf(execution: Execution): Execution["options"]["limiter"] {
  const { options, definition, instance, run } = execution;
  // A limiter from a flow's defaults spends no slot on a node that does no work.
  if (
    !options.limiter ||
    definition.isWait ||
    (instance.exec === DEFAULT_HOOKS.exec && !definition.options.limiter)
  )
    return undefined;
  return run.remote?.limiter(options.limiter, execution) ?? options.limiter;
}

function attempt(execution: Execution): unknown {
  const go = (): unknown => {
    execution.throwIfStopped();
    return whenCallable(execution, () => timed(execution));
  };
  const slot = limiterOf(execution)?.acquire(execution.signal);
  return slot ? unlessDrained(execution, queued(execution, slot)).then(go) : go();
}

/** Tells listeners of a wait for a limiter, so that they do not take it for work. */
export function queued(execution: Execution, slot: PromiseLike<unknown>): Promise<unknown> {
  execution.announce("node:queue", { isWaiting: true });
  return Promise.resolve(slot).finally(() => execution.announce("node:queue", { isWaiting: false }));
}

/** A synchronous hook cannot wait in `ctx.lock`, so an asynchronous run waits before it calls one. */
function whenCallable(execution: Execution, call: () => unknown): unknown {
  const { definition, run } = execution;
  if (definition.isAsync || run.isSync || run.lock.holder === undefined) return call();
  return whenFree(execution, () => (execution.throwIfStopped(), call()), true);
}

function isRemote({ options, run }: Execution): boolean {
  return options.distribute === true && run.remote !== undefined && run.parent === undefined;
}

function callExec(execution: Execution): unknown {
  return callHook(execution, () => execution.instance.exec(execution.prepared, execution));
}

/** One call of `exec`, within its `timeoutMs`. For a distributed item the remote worker times it, so queueing is not counted. */
function timed(execution: Execution): unknown {
  const { options, run, definition } = execution;
  const { timeoutMs = Infinity } = options;
  if (isRemote(execution)) return callHook(execution, () => run.remote?.exec(execution));
  if (timeoutMs === Infinity || definition.isWait) return callExec(execution);

  const ctx = new TimedAttempt(execution);
  const { scope } = ctx;
  ctx.deadline = performance.now() + timeoutMs;
  let outcome: unknown;
  try {
    outcome = callExec(ctx);
  } finally {
    if (!isThenable(outcome)) scope.leaveParent();
  }
  if (!isThenable(outcome)) {
    if (performance.now() > ctx.deadline) ctx.timeOut();
    ctx.throwIfStopped();
    return outcome;
  }
  ctx.setDeadline(ctx.deadline);
  return new Promise((resolve, reject) => {
    scope.watch(reject);
    Promise.resolve(outcome).then(resolve, reject);
  }).finally(() => {
    ctx.setDeadline(Infinity);
    scope.leaveParent();
  });
}

/** An attempt with a `ctx` of its own, so that its timeout cancels nothing else. */
export class TimedAttempt extends Execution {
  override readonly scope: Scope;
  /** On the clock of `performance.now()`. */
  deadline = Infinity;
  private timer: ReturnType<typeof setTimeout> | undefined = undefined;

  constructor(private readonly of: Execution) {
    super();
    Object.assign(this, of, { madeExtras: undefined });
    this.scope = new Scope().within(of.scope);
  }

  setDeadline(deadline: number): void {
    clearTimeout(this.timer);
    this.deadline = deadline;
    if (deadline < Infinity) this.timer = setTimeout(() => this.timeOut(), deadline - performance.now());
  }

  timeOut(): void {
    this.scope.stop(new TimeoutError(`The attempt timed out: timeoutMs is ${this.options.timeoutMs ?? ""}.`));
  }

  override get origin(): Execution {
    return this.of;
  }

  override get index(): number | undefined {
    return this.of.index;
  }

  get segment(): string {
    return this.of.segment;
  }
}
