import type { Job, JobsOptions, Queue, Worker } from "bullmq";
import { Lazy } from "../stores/internal.js";
import { atMost } from "../support/at-most.js";
import type { Link } from "./link.js";

const RETRY_MS = 200;
const IDLE_MS = 500;
/** On PostgreSQL, `addBulk` creates temporary tables, which costs as much as adding this many jobs singly. */
const FEWEST_IN_BULK = 10;

/** A job's data is JSON inside a string, since PostgreSQL's own JSON type cannot hold every text. */
interface Payload {
  json: string;
}

/** A job whose `jobId` is in the queue already is not added again. */
export type NewJob<Data> = { data: Data } & Pick<JobsOptions, "jobId" | "delay" | "lifo">;

/** One BullMQ queue. BullMQ never retries a job: heartbeats find lost work and queue it again. */
export class JobQueue<Data> {
  private readonly queue: Lazy<Queue<Payload>>;
  private worker: Worker | undefined;
  private readonly active = new Set<Promise<void>>();

  constructor(
    private readonly link: Link,
    private readonly name: "runs" | "items",
  ) {
    // Nothing reads BullMQ's event stream. Its "error" events are ignored, since each call rejects by itself.
    const own = {
      defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
      streams: { events: { maxLen: 10 } },
    };
    this.queue = new Lazy(() =>
      link.call(async ({ bullmq, queueOptions }) => {
        const [options, backend] = await queueOptions();
        const queue = new bullmq.Queue<Payload>(name, { ...options, ...own }, backend as never);
        return whenReady(queue.on("error", () => undefined));
      }),
    );
  }

  async add(jobs: NewJob<Data>[]): Promise<void> {
    if (jobs.length === 0) return;
    const queue = await this.queue.get();
    const bulk = jobs.map(({ data, ...opts }) => ({
      name: this.name,
      data: { json: JSON.stringify(data) },
      opts,
    }));
    const oneByOne = () => Promise.all(bulk.map(({ name, data, opts }) => queue.add(name, data, opts)));
    await this.link.call(bulk.length < FEWEST_IN_BULK ? oneByOne : () => queue.addBulk(bulk));
  }

  /** Whether the job is waiting or being worked on. */
  async has(id: string): Promise<boolean> {
    const queue = await this.queue.get();
    return /^(waiting|active)$/.test(await this.link.call(() => queue.getJobState(id)));
  }

  async consume(
    concurrency: number,
    handle: (data: Data) => Promise<void>,
    onError: (error: unknown) => void,
  ): Promise<void> {
    const { active, link } = this;
    const process = (job: Job<Payload>): Promise<void> => {
      const handling = handle(JSON.parse(job.data.json) as Data)
        .catch(onError)
        .finally(() => active.delete(handling));
      active.add(handling);
      return handling;
    };
    const own = {
      concurrency,
      lockDuration: link.settings.leaseMs,
      stalledInterval: link.beatMs,
      maxStalledCount: 0,
      runRetryDelay: RETRY_MS,
      // In seconds. Short, since a timer of about this length keeps the process alive if it closes during an outage.
      drainDelay: 1,
    };
    await this.queue.get();
    this.worker = await link.call(async ({ bullmq, queueOptions }) => {
      const [options, backend] = await queueOptions();
      class QueueWorker extends bullmq.Worker {
        // BullMQ mistakes `pause` for a lost connection, and would wait 100 ms before it stops.
        override async delay(...args: Parameters<Worker["delay"]>): Promise<void> {
          if (args.length > 0 || !this.paused) await super.delay(...args);
        }
        // BullMQ backs off only after a lost connection, and would retry a refused command at once.
        protected override moveToActive(token: string, name?: string): Promise<Job> {
          return super.moveToActive(token, name).catch(async (error: unknown) => {
            await this.delay(RETRY_MS);
            throw error;
          });
        }
      }
      const worker: Worker = new QueueWorker(this.name, process, { ...options, ...own }, backend as never);
      return whenReady(worker.on("error", onError));
    });
  }

  /** Takes no more jobs, and resolves when those in progress have ended. */
  async drain(): Promise<void> {
    const { worker, active } = this;
    if (worker === undefined) return;
    // BullMQ's own graceful close never returns while the server is down.
    const paused = worker.pause().catch(() => undefined);
    do {
      await Promise.all(active);
      await atMost(IDLE_MS, paused);
    } while (active.size > 0);
    await worker.close(true);
  }

  async close(): Promise<void> {
    await (await this.queue.take())?.close();
  }
}

/** A queue or worker that has failed to connect never recovers, so it is closed and the caller makes a new one. */
async function whenReady<Made extends Pick<Worker, "close"> & { waitUntilReady(): Promise<unknown> }>(
  made: Made,
): Promise<Made> {
  try {
    await made.waitUntilReady();
    return made;
  } catch (error) {
    await made.close(true).catch(() => undefined);
    throw error;
  }
}
