import { executionOf, follow, is, ownerOfSignal } from "../internal.js";
import type { Context, Execution, Rules } from "../internal.js";

/** The run option that holds a tool loop's models and tools. As params they would be copied and stored. */
export const SETUP = Symbol("setup");

/** Links a call to the run that makes it. */
export interface CallerOptions {
  /** Cancels the call, which then rejects with the signal's reason. A tool's signal also serves as `parent`. */
  signal?: AbortSignal;
  /** A hook's `ctx`. The call is cancelled with that run, and shows in its events. */
  parent?: Context<unknown>;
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
  constructor(
    /** The execution that emits the call's events. A hook's signal is enough to find it. */
    readonly reporter?: Execution,
    /** Any one of these cancels the call. */
    readonly signals: readonly AbortSignal[] = [],
    /** The execution that the call belongs to. A durable run records the call under it. */
    readonly parent?: Execution,
  ) {}

  with({ signal, parent: ctx }: CallerOptions): Caller {
    const parent = ctx ? executionOf(ctx) : signal && toolSteps.get(signal);
    const reporter = parent ?? ownerOfSignal(signal) ?? (signal && reporters.get(signal));
    const signals = [...this.signals, signal, ctx?.signal].filter((each) => each !== undefined);
    return new Caller(reporter ?? this.reporter, signals, parent ?? this.parent);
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
