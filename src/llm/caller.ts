import { executionOf, follow, is, ownerOfSignal } from "../internal.js";
import type { Context, Execution, Rules } from "../internal.js";

/** The run option that holds a tool loop's models and tools. As params they would be copied and stored. */
export const SETUP = Symbol("setup");

/** Ties a call to the work that makes it. */
export interface CallerOptions {
  /** Cancels the call, which then rejects with the signal's reason. A tool's signal also serves as `parent`. */
  signal?: AbortSignal;
  /** A hook's `ctx`. The call is cancelled with that run, and shows in its events. */
  parent?: Context<unknown>;
}

export const CALLER_RULES: Rules = { signal: is.signal, parent: is.context };

/** For the signals that `guard` makes: the execution in whose events a call with that signal shows. */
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

/** Gives a tool its signal, and notes that a call which is given that signal has the tool's step as its parent. */
function toolSignal(this: StepToolContext): AbortSignal {
  toolSteps.set(this.parent.signal, this.parent);
  return this.parent.signal;
}

/** Where a call to a model or tool comes from: what cancels it, whose events show it, and which hook it is part of. */
export class Caller {
  constructor(
    /** The execution in whose events the call shows. A hook's signal is enough for that. */
    readonly reporter?: Execution,
    /** Any one of these cancels the call. */
    readonly signals: readonly AbortSignal[] = [],
    /** The execution that the call is a part of, and is recorded with. */
    readonly parent?: Execution,
  ) {}

  with({ signal, parent: ctx }: CallerOptions): Caller {
    const parent = ctx ? executionOf(ctx) : signal && toolSteps.get(signal);
    const reporter = parent ?? ownerOfSignal(signal) ?? (signal && reporters.get(signal));
    const signals = [...this.signals, signal, ctx?.signal].filter((each) => each !== undefined);
    return new Caller(reporter ?? this.reporter, signals, parent ?? this.parent);
  }

  /**
   * Runs `work` with a controller of its own that follows the caller's signals, so that parallel work never
   * crowds one signal. Rejects as soon as the caller aborts, even if `work` ignores that.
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
