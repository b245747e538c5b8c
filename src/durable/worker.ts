import { clearTimeout, setTimeout } from "node:timers";
import {
  checkOptions,
  FlowError,
  is,
  keepName,
  messageOf,
  nextTurn,
  timestamp,
  type Listener,
  type Rules,
} from "../internal.js";
import type { Driver, WorkerCall } from "./driver.js";
import type { RunRow, Store } from "./store.js";
import { POLL_MS, watcherOf } from "./watcher.js";

/** Options of `work`. */
export interface WorkOptions {
  /** The most runs that the worker works on at once. Default 16. */
  concurrency?: number | undefined;
  /** Merged over every run's params. Put clients here. Outside a cluster, plain data is stored with the run. */
  params?: object | undefined;
  /** Gets the events of this worker's runs. */
  onEvent?: Listener | undefined;
  /** Gets errors that fail no run, such as a store outage. Default: a line on standard error. */
  onError?: ((error: unknown) => void) | undefined;
}

export const WORK_RULES: Rules = {
  concurrency: is.count,
  params: is.object,
  onEvent: is.function,
  onError: is.function,
};

const QUIET_MS = 10_000;
const FETCHED_AT_ONCE = 256;
/** Runs stored by release 0.1 have no flow name and no timers, so they are polled less often. */
const NAMELESS_MS = 2000;
/** The backoff after an error doubles from `first`, up to `ofStore` for a poll or `ofRun` for one run. */
const REST_MS = { first: 500, ofStore: 5000, ofRun: 600_000 };
/** How long other workers get to take a run that does not fit this one's graph, as happens in a rollout. */
const GRACE_MS = 2000;

/** A run that is backed off. `misfitAt` is the length that its log had when it did not fit the graph. */
interface Trouble {
  restMs: number;
  until: number;
  misfitAt: number | undefined;
}

/** Resumes the runs of one flow as they fall due. Made by `work`. */
export class Worker {
  static {
    keepName(this, "Worker");
  }

  private readonly active = new Map<string, Promise<void>>();
  /** The runs that are backed off after an error, and when to retry each. */
  private readonly troubled = new Map<string, Trouble>();
  private readonly drain = new AbortController();
  private readonly abort = new AbortController();
  private readonly call: Omit<WorkerCall, "passesOver">;
  private readonly report: (error: unknown) => void;
  private readonly polling: Promise<void>;
  private namelessAt = 0;
  private isWoken = false;
  private endRest: (() => void) | undefined;

  /** @hidden */
  constructor(
    private readonly store: Store,
    private readonly name: string,
    private readonly driver: Pick<Driver, "work">,
    private readonly options: WorkOptions,
  ) {
    const { params, onEvent, onError } = options;
    this.report = reporterOf(`The worker of "${name}"`, onError);
    const listener = onEvent && reporting(onEvent, this.report);
    this.call = { params, onEvent: listener, drain: this.drain.signal, signal: this.abort.signal };
    watcherOf(store).workers.set(this.wake, name);
    this.polling = this.poll();
  }

  /**
   * Takes no more runs, lets the steps in flight finish, and leaves their runs to the next worker. After
   * `timeoutMs` those steps are cancelled instead, and will be repeated.
   */
  async close(options?: { timeoutMs?: number }): Promise<void> {
    checkOptions("close()", options, { timeoutMs: is.wait });
    this.drain.abort(new FlowError("The worker is closing."));
    watcherOf(this.store).workers.delete(this.wake);
    this.wake();
    const abort = (): void => this.abort.abort(this.drain.signal.reason);
    const timer = options?.timeoutMs === undefined ? undefined : setTimeout(abort, options.timeoutMs);
    await this.polling;
    await Promise.all(this.active.values());
    clearTimeout(timer);
  }

  private readonly wake = (): void => {
    this.isWoken = true;
    this.endRest?.();
  };

  private async poll(): Promise<void> {
    const { concurrency = 16 } = this.options;
    const isOpen = (): boolean => !this.drain.signal.aborted;
    for (let restMs = POLL_MS; isOpen();) {
      this.isWoken = false;
      try {
        for (const id of await this.due()) {
          while (this.active.size >= concurrency && isOpen()) await this.rest();
          if (isOpen()) this.active.set(id, this.work(id));
        }
        restMs = POLL_MS;
      } catch (error) {
        restMs = Math.min(Math.max(restMs * 2, REST_MS.first), REST_MS.ofStore);
        this.report(error);
      }
      await this.rest(restMs);
    }
  }

  private async due(): Promise<string[]> {
    const { store, active, troubled } = this;
    const now = timestamp();
    const limit = FETCHED_AT_ONCE + troubled.size;
    const ids = await store.due(this.name, Date.now(), limit);
    if (now >= this.namelessAt) {
      const nameless = await store.due(undefined, Date.now(), limit);
      if (nameless.length < limit) this.namelessAt = now + NAMELESS_MS;
      ids.push(...nameless);
    }
    for (const [id, { until }] of troubled) if (until + REST_MS.ofRun < now) troubled.delete(id);
    return ids.filter((id) => !active.has(id) && (troubled.get(id)?.until ?? 0) <= now);
  }

  private async work(id: string): Promise<void> {
    const earlier = this.troubled.get(id);
    let misfitAt: number | undefined;
    const passesOver = ({ entries }: RunRow): boolean => {
      misfitAt = entries;
      return misfitAt !== earlier?.misfitAt;
    };
    const setAside = (restMs: number): void =>
      void this.troubled.set(id, { restMs, until: timestamp() + restMs, misfitAt });
    try {
      const result = await this.driver.work(id, { ...this.call, passesOver });
      if (result === "worked" || result === "completed") this.troubled.delete(id);
      else if (result === "foreign") setAside(misfitAt === undefined ? REST_MS.ofRun : GRACE_MS);
    } catch (error) {
      setAside(Math.min(Math.max((earlier?.restMs ?? 0) * 2, REST_MS.first), REST_MS.ofRun));
      this.report(error);
    }
    this.active.delete(id);
    this.wake();
  }

  /** Sleeps until `ms` have passed or `wake` is called, as it is when a run ends. */
  private rest(ms?: number): Promise<void> {
    if (ms !== undefined && this.isWoken) return nextTurn();
    return new Promise((resolve) => {
      const timer = ms === undefined ? undefined : setTimeout(resolve, ms);
      this.endRest = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}

/** Sends what a listener throws to `report`, since a worker's runs have no caller to reject. */
export function reporting(onEvent: Listener, report: (error: unknown) => void): Listener {
  const listener: Listener = (event) => void new Promise((resolve) => resolve(onEvent(event))).catch(report);
  listener.aroundHook = onEvent.aroundHook;
  return listener;
}

/** Passes errors to `onError`, or prints them without repeats: an outage gives the same few many times a second. */
export function reporterOf(label: string, onError: WorkOptions["onError"]): (error: unknown) => void {
  const recent = new Set<string>();
  const print = (error: unknown): void => {
    const message = messageOf(error);
    if (recent.has(message)) return;
    recent.add(message);
    setTimeout(() => recent.delete(message), QUIET_MS).unref();
    console.error(`${label}: ${message}`);
  };
  return (error) =>
    void Promise.resolve(error)
      .then(onError ?? print)
      .catch(print);
}
