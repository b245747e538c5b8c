import { reporterOf, LiveValues, WORK_RULES } from "../durable/internal.js";
import { checkOptions, UsageError, type Rule } from "../internal.js";
import { atMost } from "../support/at-most.js";
import { asClusterError } from "./errors.js";
import { Dispatcher } from "./items/dispatcher.js";
import { Guests } from "./items/guests.js";
import { ALL_WORKERS } from "./notices.js";
import { JobQueue } from "./queue.js";
import { Rates } from "./rates.js";
import { jobsAtOnce, Runs } from "./runs.js";
import type { Site, WorkSite } from "./site.js";
import type { WorkOptions } from "./types.js";

const DEFAULT_CONCURRENCY = 16;
/** How long closing waits for the last writes, since the server may be down. */
const FLUSH_MS = 1000;

const slots: Rule = [(value) => Number.isSafeInteger(value) && Number(value) >= 1, "a whole number from 1"];

/** A worker. Runs and items have separate queues and slots, so runs that wait for their items cannot starve them. */
export class Worker {
  readonly started: Promise<void>;
  private readonly site: WorkSite;
  private readonly guests: Guests;
  private readonly runs: Runs;
  private timer: NodeJS.Timeout | undefined;

  constructor(site: Site, options: WorkOptions = {}) {
    checkOptions("work()", options, { ...WORK_RULES, concurrency: slots, itemConcurrency: slots });
    const { link, catalog } = site;
    if (catalog.flows.size === 0)
      throw new UsageError("A worker needs flows: connect({ connection, flows }).");
    const { concurrency = DEFAULT_CONCURRENCY, itemConcurrency = concurrency, params, onEvent } = options;
    const report = reporterOf("flow-nodes worker", options.onError);
    const onError = (error: unknown): void => (link.isClosed ? undefined : report(asClusterError(error)));
    this.site = {
      ...site,
      items: new JobQueue(link, "items"),
      itemSlots: itemConcurrency,
      rates: new Rates(link, catalog.limiters, onError),
      liveValues: new Map(
        Array.from(catalog.flows, ([name, flow]) => [name, new LiveValues(flow, { params })]),
      ),
      params,
      onEvent,
      onError,
    };
    this.guests = new Guests(this.site);
    const dispatcher = new Dispatcher(this.site, this.guests);
    this.runs = new Runs(this.site, concurrency, dispatcher);
    this.started = this.start(dispatcher, concurrency).catch(async (error: unknown) => {
      await this.windDown();
      throw error;
    });
  }

  stop(): Promise<void> {
    return this.started.then(
      () => this.windDown(),
      () => undefined,
    );
  }

  /** Stops what is in progress, and leaves it to other workers. */
  handOver(): void {
    this.runs.handOver();
    this.guests.handOver();
  }

  private async start(dispatcher: Dispatcher, concurrency: number): Promise<void> {
    const { link, store, notices, catalog, items, tickets, itemSlots, onError } = this.site;
    const { guests, runs } = this;
    await link.opened.get();
    // Reading opens the store, so that a worker which cannot use it says so now.
    await Promise.all([store.list({ limit: 1 }), notices.open(), notices.listen(ALL_WORKERS)]);
    if (catalog.hasDistributed) await items.consume(itemSlots, guests.handle, onError);
    await tickets.consume(jobsAtOnce(concurrency), runs.handle, onError);
    // Heartbeats are skipped while one waits for the server, so that they do not pile up in an outage.
    let isBeating = false;
    this.timer = setInterval(() => {
      guests.beat();
      if (isBeating) return;
      isBeating = true;
      void Promise.all([dispatcher.beat(), runs.beat()])
        .catch(onError)
        .then(() => (isBeating = false));
    }, link.beatMs);
  }

  /** Stops taking runs before items, since the last runs may still need this worker for their items. */
  private async windDown(): Promise<void> {
    const { tickets, items, rates, notices } = this.site;
    await Promise.all([this.runs.drain(), tickets.drain()]);
    await items.drain();
    clearInterval(this.timer);
    this.guests.handOver();
    await atMost(FLUSH_MS, Promise.all([rates.close(), notices.sent, items.close()]));
  }
}
