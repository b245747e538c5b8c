import { setImmediate } from "node:timers";

const MOST_JOBS = 500;
const MOST_CHARACTERS = 4_000_000;

/** An `Error` in place of a result fails that job alone. */
type Write<Job> = (jobs: Job[]) => unknown[] | Promise<unknown[]>;

interface Waiting<Job> {
  job: Job;
  size: number;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** Groups jobs into one write: those of one turn of the event loop, and those that arrive during the previous write. */
export class Batcher<Job> {
  private readonly waiting: Waiting<Job>[] = [];
  private isBusy = false;

  constructor(private readonly write: Write<Job>) {}

  /** `size` is about the number of characters that the job writes. */
  add<Result>(job: Job, size = 0): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.waiting.push({ job, size, resolve, reject });
      this.schedule();
    });
  }

  private schedule(): void {
    if (this.isBusy || this.waiting.length === 0) return;
    this.isBusy = true;
    setImmediate(() => void this.flush());
  }

  private async flush(): Promise<void> {
    let total = 0;
    const end = this.waiting.findIndex(
      ({ size }, index) => ((total += size) > MOST_CHARACTERS && index > 0) || index === MOST_JOBS,
    );
    const batch = this.waiting.splice(0, end < 0 ? Infinity : end);
    try {
      const results = await this.write(batch.map(({ job }) => job));
      batch.forEach((waiting, index) => {
        const result = results[index];
        if (result instanceof Error) waiting.reject(result);
        else waiting.resolve(result);
      });
    } catch (error) {
      for (const waiting of batch) waiting.reject(error);
    }
    this.isBusy = false;
    this.schedule();
  }
}
