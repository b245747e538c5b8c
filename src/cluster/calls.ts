import * as durable from "../durable/internal.js";
import { TimeoutError } from "../internal.js";
import { asClusterError, closed, ClusterError } from "./errors.js";
import type { Follower } from "./follower.js";
import { Followers } from "./followers.js";
import { ALL_WORKERS } from "./notices.js";
import type { Site } from "./site.js";
import type { WaitOptions } from "./types.js";

/** Stores a start, an answer or a message. It returns the run's `flow` if a worker now has something to do. */
export type Submission = () => Promise<{ flow: string | undefined; receipt?: durable.Receipt }>;

/** This process's client calls in flight. */
export class Calls {
  private readonly pending = new Set<Promise<unknown>>();
  /** By run: resolves when this process's starts, answers and messages for it so far are stored, or have failed. */
  readonly storing = new Map<string, Promise<unknown>>();
  private readonly followers: Followers;
  private isClosed = false;

  constructor(private readonly site: Site) {
    const watcher = durable.watcherOf(site.store);
    this.followers = new Followers(site);
    watcher.onFailure = (error) => watcher.fail(error);
    site.notices.on("changed", (id) => watcher.wake(id));
    site.notices.on("unknown", ([id, message]) => watcher.fail(new ClusterError(message), id));
  }

  /** `earlier` is what the call has to wait for. */
  async make<Result>(call: () => Promise<Result>, earlier?: Promise<unknown>): Promise<Result> {
    if (this.isClosed) throw closed();
    const made = Promise.all([this.site.link.opened.get(), earlier]).then(call);
    this.pending.add(made);
    try {
      return await made;
    } catch (error) {
      throw asClusterError(error);
    } finally {
      this.pending.delete(made);
    }
  }

  async submit(id: string, submission: Submission, earlier?: Promise<unknown>): Promise<void> {
    durable.checkId(id);
    const onStored = this.beginStoring(id);
    await this.make(async () => {
      const { flow } = await submission();
      onStored();
      if (flow !== undefined) await this.site.tickets.issue({ id, flow });
    }, earlier).finally(onStored);
  }

  /** Waits for a run. With a `submission`, an abort or a timeout also fails the run. */
  async wait<Run>(id: string, options: WaitOptions = {}, submission?: Submission): Promise<Run> {
    durable.checkId(id);
    options.signal?.throwIfAborted();
    const { site } = this;
    const looks = durable.looksAt(site.store, id, options);
    const look: durable.Look = (test) =>
      looks(test).catch(async (error: unknown) => {
        if (options.signal?.aborted || error instanceof TimeoutError) await this.fail(id, error);
        throw error;
      });
    const onStored = submission && this.beginStoring(id);
    const wait = async (follower?: Follower): Promise<Run> => {
      if (submission === undefined) await this.storing.get(id);
      const { flow, receipt } = (await submission?.()) ?? {};
      onStored?.();
      if (flow !== undefined) void site.tickets.issue({ id, flow, from: site.notices.address });
      if (receipt) await durable.replyTo(site, receipt, look);
      const isQueued = flow !== undefined && !receipt;
      const run = await durable.waitForRun(site, id, submission ? look : looks, isQueued);
      follower?.settle(flow !== undefined && run.status !== "cancelled");
      return (submission ? durable.outcomeOf(run) : run) as Run;
    };
    return this.make(() =>
      site.notices.open().then(() => this.followers.during(id, options.onEvent, wait)),
    ).finally(onStored);
  }

  async close(): Promise<void> {
    // The calls that wait for these were made before closing.
    await Promise.all(this.storing.values());
    this.isClosed = true;
    durable.watcherOf(this.site.store).close(closed());
    await Promise.allSettled(this.pending);
  }

  /** Returns the function to call when the submission is stored. */
  private beginStoring(id: string): () => void {
    const { storing } = this;
    let end!: () => void;
    const both = Promise.all([storing.get(id), new Promise<void>((resolve) => (end = resolve))]);
    const all: Promise<unknown> = both.then(() => storing.get(id) === all && storing.delete(id));
    storing.set(id, all);
    return end;
  }

  /** Fails a queued run, or asks the worker that has it to do so. */
  private async fail(id: string, reason: unknown): Promise<void> {
    const { site } = this;
    const end = Date.now() + 2 * site.link.settings.leaseMs;
    while (!(await durable.withdraw(site, id, reason)) && Date.now() < end) {
      await site.notices.send(ALL_WORKERS, "abort", [id, durable.encodeError(reason, site)]);
      await durable.looksAt(site.store, id)();
    }
  }
}
