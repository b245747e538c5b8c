import { FlowError, type Execution, type Run } from "../internal.js";

/** The reason with which the signals of hooks in flight fire when a durable run pauses. Nothing has failed. */
export class Paused extends FlowError {
  override name = "Paused";
}

/** Marks a hook as idle while all of its inner runs are, so that the outer run can pause. */
export class IdleTracker {
  private settling: Promise<void> | undefined;
  private readonly open = new Set<Run>();
  /** The open runs that the hook waits for, which a failed attempt's are not. */
  private readonly awaited = new Set<Run>();
  private readonly idle = new Set<Run>();
  private isIdle = false;

  constructor(private readonly execution: Execution) {}

  add(run: Run): void {
    const { idling } = run;
    this.open.add(run);
    this.awaited.add(run);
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
      this.awaited.delete(run);
      this.idle.delete(run);
      if (!isCancelled(run, error)) void this.settle();
    });
    void this.settle();
  }

  /** Call when the hook has ended. Resolves when it has its concurrency slot back. */
  end(): Promise<void> | undefined {
    this.open.clear();
    this.idle.clear();
    return this.stopAwaiting();
  }

  /** The runs so far no longer make the hook idle, though it is not idle while one of them works. */
  stopAwaiting(): Promise<void> | undefined {
    this.awaited.clear();
    return this.execution.scope.isStopped ? undefined : this.settle();
  }

  private settle(): Promise<void> | undefined {
    if (this.idle.size === 0 && this.settling === undefined) return undefined;
    const { owner } = this.execution;
    return (this.settling = Promise.resolve(this.settling).then(() => {
      const isIdle = this.awaited.size > 0 && this.idle.size === this.open.size;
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
