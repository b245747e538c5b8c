import { randomUUID } from "node:crypto";
import { decodeValue, type LiveValues } from "../../durable/internal.js";
import { Queue, type Execution, type FlowEvent, type Step } from "../../internal.js";
import { carrierOf, type Carrier } from "../../support/carrier.js";
import type { NewJob } from "../queue.js";
import type { WorkSite } from "../site.js";
import { PATIENCE_MS, type Chunk, type Report } from "./chunk.js";
import { Copies } from "./copies.js";
import { packBatch, type Mishap } from "./guest-batch.js";
import type { Guests } from "./guests.js";

/** A chunk is sized to keep one slot busy for this long. Slower items go one to a job, and so spread evenly. */
const CHUNK_MS = 5;
/** About the overhead of one job. Less work than this is done on the run's own worker. */
const TRIP_MS = 1;
const LARGEST_CHUNK = 500;
/** Enough to keep every slot fed, and few enough that one batch does not fill the queue ahead of others. */
const CHUNKS_A_SLOT = 2;

/** By node: how long an item of its last batch took. Without that, a batch begins with one item in each job. */
const lastItemMs = new WeakMap<object, number>();

/** By item: the delay before its retry, as computed by the worker where it failed. */
export const retryWaits = new WeakMap<Execution, number>();
const REFUSED: Mishap = { isError: true };

interface Attempt {
  item: Execution;
  carrier: Carrier | undefined;
  isSettled: boolean;
  resolve: (result: unknown) => void;
  reject: (error: unknown) => void;
}

/** A chunk that has been sent. */
interface Sent {
  attempts: Attempt[];
  /** The attempts from this position on have been given back. */
  end: number;
  /** Detects a lost job: "added" becomes "quiet" after a heartbeat, and then "missing" if the queue lacks it. */
  state: "local" | "adding" | "added" | "quiet" | "missing";
}

/** Sends one batch's attempts to the workers and collects the results. An outage delays items, and fails none. */
export class Lane {
  readonly key = randomUUID();
  readonly copiesText: string;
  /** By address: the item slots of the workers that have had chunks. */
  private readonly workers = new Map<string, number>();
  private readonly copies: Copies;
  private readonly waiting = new Queue<Attempt>();
  private readonly out = new Map<number, Sent>();
  /** Chunks that were sent again. Their late reports still count, or an item that outlasts every lease would never end. */
  private readonly lost = new Map<number, Sent>();
  private chunks = 0;
  private unsettled = 0;
  /** The most attempts in flight so far. No chunk is larger than one worker's share of it, so every worker gets work. */
  private mostUnsettled = 0;
  private itemMs: number | undefined;
  private linger: NodeJS.Timeout | undefined;
  private isScheduled = false;
  private wasIdle = false;
  private isClosed = false;

  constructor(
    private readonly site: WorkSite,
    private readonly guests: Guests,
    flow: string,
    private readonly pool: Execution["owner"],
    private readonly onClose: () => void,
  ) {
    this.copies = new Copies(site.liveValues.get(flow) as LiveValues, site.classes);
    this.copiesText = packBatch(flow, pool.parent as Step, this.copies);
    this.itemMs = lastItemMs.get((pool.parent as Step).definition);
    this.workers.set(site.notices.address, site.itemSlots);
    pool.scope.watch(this.close);
  }

  add(item: Execution): Promise<unknown> {
    return new Promise((resolve, reject) => {
      this.mostUnsettled = Math.max(this.mostUnsettled, ++this.unsettled);
      this.wasIdle = false;
      retryWaits.delete(item);
      this.waiting.add({ item, carrier: carrierOf(this.site.onEvent), isSettled: false, resolve, reject });
      this.schedule();
    });
  }

  join(worker: string, slots: number): void {
    this.workers.set(worker, slots);
    this.schedule();
  }

  read({ chunk, events = [], ended, returnedFrom }: Report): void {
    const sent = this.out.get(chunk) ?? this.lost.get(chunk);
    if (sent === undefined) return;
    const { emitter, id } = this.pool.run;
    for (const text of events)
      emitter?.deliver({ ...(decodeValue(text, this.site) as FlowEvent), runId: id });
    if (ended !== undefined) this.settleAll(sent.attempts, ended);
    if (returnedFrom !== undefined) this.takeBack(sent, returnedFrom);
    // A slow item has turned up among fast ones, and there may be more.
    if (returnedFrom) this.itemMs = Math.max(this.itemMs ?? 0, PATIENCE_MS / returnedFrom);
    if (sent.attempts.every(({ isSettled }, at) => isSettled || at >= sent.end)) this.out.delete(chunk);
    this.schedule();
  }

  /** Resends chunks whose job has been missing for a heartbeat: the worker has died, or the job or report was lost. */
  async beat(): Promise<void> {
    // The engine does not signal the end of a batch, so an idle lane closes. Later items open a new one.
    if (this.wasIdle) this.close(undefined);
    this.wasIdle = this.unsettled === 0;
    const check = async ([number, sent]: [number, Sent]): Promise<void> => {
      if (sent.state === "added") sent.state = "quiet";
      else if (sent.state === "quiet") {
        if (!(await this.site.items.has(this.jobId(number)))) sent.state = "missing";
      } else if (sent.state === "missing") {
        this.out.delete(number);
        this.lost.set(number, sent);
        this.takeBack(sent, 0);
        this.schedule();
      }
    };
    await Promise.all(Array.from(this.out, check));
  }

  private readonly close = (reason: unknown): void => {
    this.isClosed = true;
    clearTimeout(this.linger);
    this.pool.scope.unwatch(this.close);
    this.onClose();
    for (const to of this.workers.keys())
      void this.site.notices.send(to, "batch", { batch: this.key, isOver: true });
    for (const { attempts } of this.out.values()) for (const { reject } of attempts) reject(reason);
    while (this.waiting.size > 0) this.waiting.take()?.reject(reason);
  };

  private jobId(number: number): string {
    return `${this.key}-${number}`;
  }

  private takeBack(sent: Sent, from: number): void {
    for (const attempt of sent.attempts.slice(from, sent.end))
      if (!attempt.isSettled) this.waiting.add(attempt);
    sent.end = Math.min(sent.end, from);
  }

  private schedule(): void {
    if (this.isScheduled || this.waiting.size === 0) return;
    this.isScheduled = true;
    setImmediate(() => this.send(false));
  }

  private send(hasLingered: boolean): void {
    const { waiting, out, workers, site, itemMs = Infinity } = this;
    this.isScheduled &&= hasLingered;
    if (hasLingered) this.linger = undefined;
    const isBrief = this.unsettled * itemMs < TRIP_MS && this.guests.hasFreeSlot;
    const share = isBrief ? waiting.size : Math.ceil(this.mostUnsettled / workers.size);
    const size = Math.max(1, Math.min(Math.floor(CHUNK_MS / itemMs), LARGEST_CHUNK, share));
    const most = CHUNKS_A_SLOT * [...workers.values()].reduce((sum, slots) => sum + slots);
    const jobs = new Map<Sent, NewJob<Chunk>>();
    while (waiting.size > 0 && out.size < most && !this.isClosed) {
      // Waits briefly for a full chunk. Otherwise each small chunk would make room for just another small one.
      if (waiting.size < size && out.size > 0 && !hasLingered) {
        this.linger ??= setTimeout(() => this.send(true), CHUNK_MS);
        break;
      }
      clearTimeout(this.linger);
      this.linger = undefined;
      const [attempts, items] = this.pack(
        Array.from({ length: Math.min(size, waiting.size) }, () => waiting.take() as Attempt),
      );
      if (attempts.length === 0) continue;
      const sent: Sent = { attempts, end: attempts.length, state: isBrief ? "local" : "adding" };
      const data: Chunk = {
        owner: site.notices.address,
        batch: this.key,
        number: ++this.chunks,
        items,
        indexes: attempts.map(({ item }) => item.index as number),
        attempts: attempts.map(({ item }) => item.attempt),
        carriers: site.onEvent && attempts.map(({ carrier }) => carrier),
      };
      out.set(data.number, sent);
      if (isBrief) this.guests.handle(data).catch(site.onError);
      else jobs.set(sent, { data, jobId: this.jobId(data.number) });
    }
    if (jobs.size === 0) return;
    void site.items
      .add([...jobs.values()])
      .catch(site.onError)
      .then(() => jobs.forEach((_job, sent) => (sent.state = "added")));
  }

  /** Encodes the items, and fails those that cannot be copied. */
  private pack(taken: Attempt[]): [Attempt[], string] {
    const attempts = taken.filter(({ isSettled }) => !isSettled);
    try {
      return [attempts, this.copies.packItems(attempts.map(({ item }) => item.prepared))];
    } catch (error) {
      for (const attempt of attempts) {
        try {
          this.copies.packItems(attempt.item.prepared);
        } catch (refusal) {
          this.settle(attempt, refusal, REFUSED);
        }
      }
      if (!attempts.some(({ isSettled }) => isSettled))
        for (const one of attempts) this.settle(one, error, REFUSED);
      return this.pack(attempts);
    }
  }

  private settleAll(
    attempts: Attempt[],
    { from, values: text, mishaps, busyMs }: NonNullable<Report["ended"]>,
  ): void {
    let values: unknown[];
    try {
      values = (this.copies.unpack(text) as unknown[]).map((value, at) => {
        const thrown = mishaps[from + at]?.thrown;
        return thrown === undefined ? value : this.copies.unpack(thrown);
      });
    } catch (error) {
      for (const attempt of attempts.slice(from)) this.settle(attempt, error, REFUSED);
      return;
    }
    values.forEach((value, at) => this.settle(attempts[from + at] as Attempt, value, mishaps[from + at]));
    const latestMs = busyMs / values.length;
    this.itemMs = ((this.itemMs ?? latestMs) + latestMs) / 2;
    lastItemMs.set((this.pool.parent as Step).definition, this.itemMs);
  }

  private settle(attempt: Attempt, value: unknown, mishap: Mishap | undefined): void {
    if (attempt.isSettled) return;
    attempt.isSettled = true;
    this.unsettled--;
    if (mishap?.isFallback) attempt.item.phase = "fallback";
    if (mishap?.waitMs !== undefined) retryWaits.set(attempt.item, mishap.waitMs);
    (mishap?.isError ? attempt.reject : attempt.resolve)(value);
  }
}
