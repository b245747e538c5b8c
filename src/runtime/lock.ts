import { UsageError } from "../common/errors.js";
import type { Execution } from "./execution.js";
import type { Run } from "./run.js";
import { WaitQueue } from "./wait-queue.js";

/** The mutex of one shared object. Taking it when it is free is one assignment. */
export class SharedLock {
  holder: Execution | undefined = undefined;
  /** How far the function given to `ctx.lock` has come, if that is what holds it. */
  call: "on the stack" | "before its first await" | undefined = undefined;
  private queue: WaitQueue | undefined = undefined;
  private inner: SharedLock | undefined = undefined;
  declare private onFree: (() => void) | undefined;

  /** `nesting` is set on the inner lock that `within` makes. Its runs move to the outer lock when the hold ends. */
  constructor(readonly nesting?: { outer: SharedLock; runs: Set<Run>; isLeftOver: boolean }) {}

  /** Whether a new caller has to queue. */
  get isBusy(): boolean {
    return (
      this.holder !== undefined || (this.queue !== undefined && (this.queue.size > 0 || this.queue.isCalling))
    );
  }

  take(holder: Execution): void {
    this.holder = holder;
    if (this.queue === undefined) return;
    this.queue.heldSinceTick = this.queue.tick;
    this.queue.isCalling = false;
  }

  release(): void {
    const nesting = this.inner?.nesting;
    if (nesting !== undefined) {
      // A hold lasts until the runs that it started, awaited or not, are between posts.
      nesting.isLeftOver = true;
      if (this.inner?.isBusy) return;
      for (const run of nesting.runs) (run.lock = this).nesting?.runs.add(run);
      nesting.isLeftOver = false;
      this.inner = undefined;
    }
    this.holder = this.call = undefined;
    this.queue?.callNext();
    if (this.nesting !== undefined) this.endIfLeftOver();
  }

  endIfLeftOver(): void {
    if (this.isBusy) return;
    this.onFree?.();
    if (this.nesting?.isLeftOver) this.nesting.outer.release();
  }

  /** Resolves when the runs that the holder has started are between posts, unless they are already. */
  innerPosts(): Promise<void> | undefined {
    const { inner } = this;
    return inner?.isBusy ? new Promise((resolve) => (inner.onFree = resolve)) : undefined;
  }

  /** Resolves when it is this execution's turn. Check `holder` again then, since some callers skip the queue. */
  wait(execution: Execution, isReader = false): Promise<void> {
    if (execution.run.isSync) throw this.refusal("and a synchronous run cannot wait");
    const queue = (this.queue ??= new WaitQueue(this));
    // If inner runs keep a finished `post`'s hold alive, its successor's `prep` still goes first.
    const isFirst = isReader && this.holder?.phase === "route";
    return new Promise((resolve, reject) =>
      queue.add({ execution, isReader, sinceTick: queue.tick, resolve, reject }, isFirst),
    );
  }

  /** Whether a run that `parent` starts now is inside its hold. */
  isHeldFor(parent: Execution): boolean {
    return this.holder === parent && this.call !== "before its first await";
  }

  /** The lock for a run that `parent` starts on the same object. */
  forRunOf(parent: Execution): SharedLock {
    return this.isHeldFor(parent) ? this.within().forRunOf(parent) : this;
  }

  /** An inner lock, so that the holder's own inner runs and locked calls take turns without deadlock. */
  within(): SharedLock {
    return (this.inner ??= new SharedLock({ outer: this, runs: new Set(), isLeftOver: false }));
  }

  refusal(how: string): UsageError {
    return new UsageError(
      `"${this.holder?.vertex.name ?? ""}" (${this.holder?.path ?? ""}) holds the shared state's lock ${how}. ` +
        "Move slow work from post and ctx.lock to exec, nest no ctx.lock after an await, and give a run that starts inside them { parent: ctx }.",
    );
  }
}
