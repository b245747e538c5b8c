import { cloneData } from "../common/clone.js";
import { ListenerError, TimeoutError, UsageError } from "../common/errors.js";
import { checkOptions, is, type Callback, type Rules } from "../common/options.js";
import { timestamp } from "../common/time.js";
import type { Context } from "../graph/context.js";
import type { Definition } from "../graph/definition.js";
import { checkedRoot } from "../graph/validate.js";
import { elapsedMs, Emitter } from "./emitter.js";
import type { EventDetails, Listener } from "./events.js";
import { executionOf, Step, type Execution, type Owner, type StepOwner } from "./execution.js";
import { instanceFor } from "./instances.js";
import { Locals } from "./locals.js";
import type { Journal, Remote } from "./journal.js";
import type { Group } from "./group.js";
import { lockOf, unwrap } from "./lock-of.js";
import type { SharedLock } from "./lock.js";
import { mergeParams } from "./params.js";
import { follow, Scope } from "./scope.js";
import { Task, tasks } from "./task.js";
import { TimeSlice } from "./time-slice.js";

/** Options of `run` and `stream`. */
export interface RunOptions<Params = object> {
  /** Laid over the params of every node, for this run alone. */
  params?: Params | undefined;
  /** What the first node sees as `ctx.input`. */
  input?: unknown;
  /** Cancels the run, which then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Stops the run gently: nothing new starts, work in flight finishes, and the run rejects with the signal's reason. */
  drain?: AbortSignal | undefined;
  /** The time that the whole run may take. */
  timeoutMs?: number | undefined;
  onEvent?: Listener | undefined;
  /** Answers an `AskNode`'s question. */
  onAsk?: Callback<(question: unknown, ctx: Context) => unknown> | undefined;
  /** Gives a `ReceiveNode` its message. */
  onReceive?: Callback<(topic: string, ctx: Context) => unknown> | undefined;
  /** Makes a run that starts inside a hook part of the outer run. */
  parent?: Context<unknown> | undefined;
  /** Tells a durable run which of a hook's inner runs this is, where flow, params and input do not. */
  key?: string | number | undefined;
}

/** What durable and distributed runs add. */
export interface Services {
  journal?: Journal;
  remote?: Remote;
}

export const RUN_RULES: Rules = {
  params: is.object,
  input: is.anything,
  signal: is.signal,
  drain: is.signal,
  timeoutMs: is.timeout,
  onEvent: is.function,
  onAsk: is.function,
  onReceive: is.function,
  parent: is.context,
  key: is.key,
};

type Ending = Omit<EventDetails["run:end"], "durationMs">;

const NONE: RunOptions & Services = {};
const MAX_NESTING = 1000;
const MAX_ON_STACK = 200;
let runsStarted = 0;

export function runSync(definition: Definition, shared: unknown, options?: RunOptions): unknown {
  const run = new Run(definition, shared, options, NONE);
  run.start();
  if (run.isStopped) throw run.reason;
  return run.value;
}

export function runAsync(
  definition: Definition,
  shared: unknown,
  options?: RunOptions,
  services: Services = NONE,
): Promise<unknown> {
  let run: Run | undefined;
  const promise = new Promise((resolve, reject) =>
    (run = new Run(definition, shared, options, services)).start(resolve, reject),
  );
  if (run?.parent !== undefined) run.promise = promise;
  if (run?.parent?.scope.isStopped) promise.catch(() => undefined);
  return promise;
}

/** One call of `run`: what all of its steps have in common, and the one place where it ends. */
export class Run extends Scope implements StepOwner {
  readonly id: number;
  readonly run: Run = this;
  readonly scope: Scope = this;
  readonly locals = new Locals(this, this);
  readonly defaults = undefined;
  readonly depth = 0;
  readonly isSync: boolean;
  readonly shared: unknown;
  readonly options: RunOptions;
  readonly parent: Execution | undefined;
  readonly journal: Journal | undefined;
  readonly remote: Remote | undefined;
  readonly timeSlice: TimeSlice;
  readonly emitter: Emitter | undefined;
  /** Whether its hooks are called through a journal or a listener's `aroundHook`. */
  readonly isWrapped: boolean;
  readonly root: Step;
  lock: SharedLock;
  deadline: number | undefined;
  isDraining = false;
  /** It has paused or been drained, or is recorded inside a run that has. A later call takes it up again. */
  isSuspended = false;
  hasEnded = false;
  /** Until a pass has fanned out, no laps can overlap. */
  hasBranched = false;
  value: unknown = undefined;
  /** Set by the journal, which pauses a run that has gone idle. */
  declare idling: Pick<Owner, "goIdle" | "wake"> | undefined;
  /** What `run` has returned. Kept only for an inner run. */
  declare promise: Promise<unknown> | undefined;
  private readonly nesting: number;
  private cleanUps: ((ending: Ending) => void)[] | undefined = undefined;
  private resolve: ((value: unknown) => void) | undefined = undefined;
  private reject: ((reason: unknown) => void) | undefined = undefined;

  constructor(definition: Definition, shared: unknown, options: RunOptions | undefined, services: Services) {
    super();
    checkOptions("run()", options, RUN_RULES);
    const vertex = checkedRoot(definition);
    const { params, input, signal, drain, timeoutMs, onEvent } = (this.options = options ?? NONE);
    const parent = (this.parent = this.options.parent && executionOf(this.options.parent));
    const outer = parent?.run;
    this.id = outer?.id ?? ++runsStarted;
    this.isSync = !definition.isAsync;
    this.nesting = outer === undefined ? 0 : outer.nesting + 1;
    if (this.nesting > MAX_NESTING || (this.isSync && tasks.onStack > MAX_ON_STACK)) {
      const limit = this.nesting > MAX_NESTING ? MAX_NESTING : MAX_ON_STACK;
      throw new UsageError(
        `Runs are started inside each other more than ${limit} deep. Does one start itself?`,
      );
    }
    this.shared = shared === undefined ? {} : unwrap(shared);
    this.remote = services.remote ?? outer?.remote;
    this.timeSlice = outer?.timeSlice ?? new TimeSlice((signal ?? drain ?? timeoutMs) !== undefined);
    this.emitter = (onEvent ?? outer?.emitter) && new Emitter(onEvent, outer?.emitter);
    this.lock = this.findLock();
    this.lock.nesting?.runs.add(this);
    // A run that is synchronous, or starts inside `post` or `ctx.lock`, is recorded as part of its hook.
    const isApart = parent !== undefined && !this.isSync && !outer?.lock.isHeldFor(parent);
    this.journal = services.journal ?? (isApart ? outer?.journal : undefined);
    this.isWrapped = this.journal !== undefined || this.emitter?.wrapsHooks === true;
    this.deadline = outer?.deadline;
    const runParams = mergeParams(cloneData(definition.params), cloneData(params));
    const instance = instanceFor(definition, runParams, this.locals);
    const lap = parent === undefined || this.journal ? 1 : ++parent.origin.extras.innerRuns;
    const arrival = { from: undefined, data: input, branch: undefined };
    this.root = new Step(
      this,
      this,
      this,
      vertex,
      definition.options,
      runParams,
      instance,
      arrival,
      lap,
      undefined,
    );
  }

  get remainingMs(): number {
    return (this.deadline ?? Infinity) - timestamp() + 1;
  }

  start(resolve?: (value: unknown) => void, reject?: (reason: unknown) => void): void {
    this.resolve = resolve;
    this.reject = reject;
    if (this.journal === undefined) this.begin();
    else this.journal.call(this.root, "run", () => this.begin());
  }

  private begin(): void {
    // A cancelled hook may go on, as from a `catch`. What it starts then is stopped at once, and must leave no record.
    if (!this.parent?.scope.isStopped && this.journal?.begin(this.root)) return;
    this.emitter?.emit(this.root, "run:start", {});
    if (this.options !== NONE) this.arm();
    const task = new Task(this.root);
    if (this.isSync || tasks.onStack < MAX_ON_STACK / 2) task.run();
    else void Promise.resolve().then(() => task.run());
  }

  advance({ definition, isChoosing, result, returned }: Step): undefined {
    this.value = definition.start !== undefined && !isChoosing ? result : returned;
  }

  finish(): void {
    if (this.hasEnded) return;
    const error = this.emitter && this.root.definition.adapter?.failureIn?.(this.value);
    this.end(error === undefined ? { status: "succeeded" } : { status: "failed", error, isReturned: true });
    const failure = this.emitter?.failure;
    if (failure === undefined) this.resolve?.(this.value);
    else {
      super.stop(new ListenerError(failure.error, this.value));
      this.reject?.(this.reason);
    }
  }

  addTask(group: Group): void {
    Task.for(group).run();
  }

  override stop(reason: unknown, isPause = false): void {
    if (this.hasEnded) return;
    const { journal, parent, root, options } = this;
    const isInside = journal !== undefined && parent?.run.journal === journal && parent.run.isSuspended;
    this.isSuspended = isInside || isPause || (this.isDraining && reason === options.drain?.reason);
    this.end(isPause ? { status: "paused" } : { status: "failed", error: reason });
    super.stop(reason);
    this.emitter?.printFailure();
    // A paused inner run never settles: a rejection would make its hook's `catch` undo work that is to resume.
    if (isInside) return;
    // Avoids an unhandled rejection, since a hook that has failed may never await its cancelled runs.
    if (parent?.scope.isStopped) this.promise?.catch(() => undefined);
    // The hook that waits for a recorded run may act on its failure only once that is recorded.
    if (journal === undefined || parent === undefined || parent.scope.isStopped) this.reject?.(reason);
    else void journal.stored(root).then(() => this.reject?.(reason));
  }

  onEnd(cleanUp: (ending: Ending) => void): void {
    (this.cleanUps ??= []).push(cleanUp);
  }

  /** Timers cannot fire while hooks keep the thread busy, so the deadline is read from the clock too. */
  checkDeadline(): void {
    if (timestamp() < (this.deadline ?? Infinity)) return;
    this.parent?.run.checkDeadline();
    this.timeOut();
  }

  goIdle(): void {
    if (this.isDraining) this.stop(this.options.drain?.reason);
    else this.idling?.goIdle();
  }

  async wake(): Promise<void> {
    await this.idling?.wake();
  }

  /** Blocks work that may not start because the run is draining. The run stops once all of its work is idle. */
  drain(owner: Owner): Promise<never> {
    (this.isSync ? this : owner).goIdle();
    return new Promise(() => undefined);
  }

  /** Once the run is suspended, a promise that never settles, so that a hook stops where it is and no `catch` fires. */
  unlessSuspended(): Promise<never> | undefined {
    return this.isSuspended && this.journal ? new Promise(() => undefined) : undefined;
  }

  /** Lets a drain end the run during this wait. With `isKept`, a value that arrives in the drain is still used. */
  unlessDrained<Waiting>(
    { owner, scope }: Execution,
    waiting: Waiting,
    isKept = false,
  ): Waiting | Promise<Awaited<Waiting>> {
    const { drain } = this.options;
    if (drain === undefined) return waiting;
    const unfollow = follow(drain, () => {
      if (!scope.isStopped) void this.drain(owner);
    });
    return Promise.resolve(waiting).finally(() => {
      unfollow();
      return drain.aborted && (isKept ? owner.wake() : new Promise(() => undefined));
    });
  }

  private end(how: Ending): void {
    this.hasEnded = true;
    this.lock.nesting?.runs.delete(this);
    this.locals.release();
    if (this.cleanUps !== undefined) for (const cleanUp of this.cleanUps) cleanUp(how);
    this.emitter?.emit(this.root, "run:end", { ...how, durationMs: elapsedMs(this.root) });
  }

  private arm(): void {
    const { signal, drain, timeoutMs = Infinity } = this.options;
    const stop = (reason: unknown): void => this.stop(reason);
    const outer = this.parent?.scope;
    if (signal?.aborted || outer?.isStopped) return stop(signal?.aborted ? signal.reason : outer?.reason);
    if (signal !== undefined) this.onEnd(follow(signal, stop));
    if (drain !== undefined) this.onEnd(follow(drain, () => (this.isDraining = true)));
    if (outer !== undefined) {
      outer.watch(stop);
      this.onEnd(() => outer.unwatch(stop));
    }
    if (timeoutMs === Infinity) return;
    this.deadline = Math.min(this.deadline ?? Infinity, timestamp() + timeoutMs);
    if (this.isSync) return;
    const timer = setTimeout(() => this.timeOut(), timeoutMs);
    this.onEnd(() => clearTimeout(timer));
  }

  private timeOut(): void {
    const { timeoutMs = Infinity } = this.options;
    this.stop(
      new TimeoutError(`The run of "${this.root.vertex.name}" timed out: timeoutMs is ${timeoutMs}.`),
    );
  }

  private findLock(): SharedLock {
    for (let outer = this.parent; outer !== undefined; outer = outer.run.parent) {
      const { lock, shared } = outer.run;
      if (shared === this.shared || outer.definition.adapter?.stateOf?.(outer) === this.shared)
        return lock.forRunOf(outer);
    }
    return lockOf(this.shared);
  }
}
