import { checkOptions, executionOf, follow, is, ownerOfSignal, timestamp } from "../internal.js";
import type { Context, Execution, Rules, Usage } from "../internal.js";
import { handledIfCancelled } from "../support/cancelled-calls.js";
import { endedCall } from "../support/ended-call.js";

/** The run option that holds a tool loop's models and tools. As params they would be copied and stored. */
export const SETUP = Symbol("setup");

/** Links a call to the run that makes it. */
export interface CallerOptions {
  /** Cancels the call, which then rejects with the signal's reason. A tool's signal also serves as `parent`. */
  signal?: AbortSignal | undefined;
  /** A hook's `ctx`. The call is cancelled with that run, and shows in its events. */
  parent?: Context<unknown> | undefined;
}

interface Outcome {
  usage?: Usage;
  error?: unknown;
}

export const CALLER_RULES: Rules = { signal: is.signal, parent: is.context };

/** For each signal that `guard` makes, the execution that reports the calls made with it. */
const reporters = new WeakMap<AbortSignal, Execution>();
const toolSteps = new WeakMap<AbortSignal, Execution>();

/** The `ctx` of a tool in the loop. Making a signal is slow, so only a tool that reads its own gets one. */
export class StepToolContext {
  declare readonly signal: AbortSignal;

  constructor(
    readonly parent: Execution,
    readonly toolCallId: string,
    readonly idempotencyKey: string,
  ) {
    // An own property, so that `{ ...ctx }` has it.
    Object.defineProperty(this, "signal", { enumerable: true, get: toolSignal });
  }
}

/** Also remembers the signal's step, so that a call made with only this signal gets that step as its parent. */
function toolSignal(this: StepToolContext): AbortSignal {
  toolSteps.set(this.parent.signal, this.parent);
  return this.parent.signal;
}

/** The origin of a model or tool call: what cancels it, who reports it, and which hook it belongs to. */
export class Caller {
  /** The engine has cancelled this call's loop, which fires none of `signals`. */
  isDropped = false;

  constructor(
    /** The execution that emits the call's events. A hook's signal is enough to find it. */
    readonly reporter?: Execution,
    /** Any one of these cancels the call. */
    readonly signals: readonly AbortSignal[] = [],
    /** The execution that the call belongs to. A durable run records the call under it. */
    readonly parent?: Execution,
  ) {}

  get isCancelled(): boolean {
    return this.isDropped || this.signals.some(({ aborted }) => aborted);
  }

  with({ signal, parent: ctx }: CallerOptions): Caller {
    const parent = ctx ? executionOf(ctx) : signal && toolSteps.get(signal);
    const reporter = parent ?? ownerOfSignal(signal) ?? (signal && reporters.get(signal));
    const signals = [...this.signals, signal, ctx?.signal].filter((each) => each !== undefined);
    return new Caller(reporter ?? this.reporter, signals, parent ?? this.parent);
  }

  /** Makes a call for the user. Wrong options reject, like any other failure. */
  start<Result>(
    owner: string,
    options: CallerOptions | undefined,
    rules: Rules,
    work: (caller: Caller) => Promise<Result>,
  ): Promise<Result> {
    let caller: Caller | undefined;
    const call = async (): Promise<Result> => {
      checkOptions(owner, options, rules);
      return work((caller = this.with(options ?? {})));
    };
    return handledIfCancelled(call(), () => caller?.isCancelled);
  }

  /** Times a request or a tool call, and returns the function that emits its event. */
  report(
    type: "model:call" | "tool:call",
    details: object,
    values?: typeof endedCall.values,
  ): (outcome?: Outcome) => void {
    const { reporter } = this;
    if (!reporter?.run.emitter || reporter.scope.isStopped) return () => undefined;
    const startedAt = timestamp();
    let hasEnded = false;
    const end = (outcome?: Outcome): void => {
      if (hasEnded) return;
      hasEnded = true;
      reporter.scope.unwatch(cut);
      // What has been stopped emits nothing, so the nearest node that goes on takes the event.
      let node: Execution | undefined = reporter;
      while (node?.origin.scope.isStopped) node = node.enclosing;
      const outer = endedCall.values;
      endedCall.values = values;
      node?.origin.announce(type, { ...details, durationMs: timestamp() - startedAt, ...outcome } as never);
      endedCall.values = outer;
    };
    // At once, since the run may have ended by the time that the call rejects.
    const cut = (error: unknown): void => end({ error });
    reporter.scope.watch(cut);
    return end;
  }

  /**
   * Runs `work` with its own controller, linked to the caller's signals, so that parallel calls do not pile listeners
   * on one signal. Rejects as soon as the caller aborts, even if `work` ignores the abort.
   */
  guard<Result>(work: (controller: AbortController) => Promise<Result>): Promise<Result> {
    return new Promise<Result>((resolve, reject) => {
      for (const signal of this.signals) signal.throwIfAborted();
      const controller = new AbortController();
      const release = (): void => unfollows.forEach((unfollow) => unfollow());
      const abort = (reason: unknown): void => {
        release();
        reject(reason);
        controller.abort(reason);
      };
      const unfollows = this.signals.map((signal) => follow(signal, abort));
      if (this.reporter?.run.emitter) reporters.set(controller.signal, this.reporter);
      work(controller).finally(release).then(resolve, reject);
    }).catch(
      (error: unknown) =>
        (this.parent ?? this.reporter)?.run.unlessSuspended() ?? Promise.reject(error as Error),
    );
  }
}
