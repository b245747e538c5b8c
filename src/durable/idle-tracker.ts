import { FlowError, type Execution, type Run } from "../internal.js";

/** The reason with which the signals of hooks in flight fire when a durable run pauses. Nothing has failed. */
export class Paused extends FlowError {
  override name = "Paused";
}

/** Marks a hook as idle while all of its inner runs are, so that the outer run can pause. */
export class IdleTracker {
  private settling: Promise<void> | undefined;
  private readonly open = new Set<Run>();
  private readonly idle = new Set<Run>();
  private isIdle = false;

  constructor(private readonly execution: Execution) {}

  add(run: Run): void {
    const { idling } = run;
    this.open.add(run);
    run.idling = {
      goIdle: () => {
        idling?.goIdle();
        if (this.open.has(run)) this.idle.add(run);
        void this.settle();
      },
      wake: async () => {
        this.idle.delete(run);
        await Promise.all([idling?.wake(), this.settle()]);
      },
    };
    run.onEnd(({ error }) => {
      this.open.delete(run);
      this.idle.delete(run);
      if (!isCancelled(run, error)) void this.settle();
    });
    void this.settle();
  }

  /** Call when the hook, or an attempt of it, has ended. Resolves when it has its concurrency slot back. */
  end(): Promise<void> | undefined {
    this.open.clear();
    this.idle.clear();
    return this.execution.scope.isStopped ? undefined : this.settle();
  }

  private settle(): Promise<void> | undefined {
    if (this.idle.size === 0 && this.settling === undefined) return undefined;
    const { owner } = this.execution;
    return (this.settling = Promise.resolve(this.settling).then(() => {
      const isIdle = this.open.size > 0 && this.idle.size === this.open.size;
      if (isIdle === this.isIdle) return undefined;
      this.isIdle = isIdle;
      if (!isIdle) return owner.wake();
      owner.goIdle();
      return undefined;
    }));
  }
}

/** Whether an inner run has ended only because the run round it has stopped. */
export function isCancelled({ parent }: Run, error: unknown): boolean {
  return error instanceof Paused || parent?.origin.scope.isStopped === true;
}
