import { Semaphore } from "async-mutex";
import { encodeValue } from "../../durable/internal.js";
import { FlowError, sleep } from "../../internal.js";
import { ClusterError } from "../errors.js";
import { BEATS_A_LEASE } from "../link.js";
import type { WorkSite } from "../site.js";
import { ChunkRun, type Chunk, type Report } from "./chunk.js";
import { GuestBatch } from "./guest-batch.js";

/** A worker that lacks the node holds a chunk this long before giving it back, so that most go to other workers. */
const MISFIT_MS = 100;

/** How many heartbeats a chunk waits for its params and fields. It is then dropped, and resent if its sender is alive. */
const WAITED_BEATS = 2;
const REMEMBERED_BEATS = 8 * BEATS_A_LEASE;

/** This worker's state for one batch whose chunks it has received. */
interface Visit {
  owner: string;
  batch?: GuestBatch | Error;
  isOver?: true;
  /** Wakes the chunks in progress when any of this changes. */
  waiting: Set<() => void>;
}

/** Works on the items of any worker's runs. */
export class Guests {
  private readonly visits = new Map<string, Visit>();
  /** By address: for how many heartbeats a run's worker has not answered. After a whole lease it counts as dead. */
  private readonly silences = new Map<string, number>();
  private readonly slots: Semaphore;
  private isHandingOver = false;

  constructor(private readonly site: WorkSite) {
    this.slots = new Semaphore(site.itemSlots);
    site.notices.on("batch", ({ batch: key, copies, isOver }, from) => {
      const visit = this.visits.get(key);
      this.silences.delete(from);
      if (visit === undefined) return;
      if (isOver) this.end(key, visit);
      else if (copies !== undefined) visit.batch ??= open(site, copies);
      for (const wake of visit.waiting) wake();
    });
  }

  get hasFreeSlot(): boolean {
    return !this.slots.isLocked();
  }

  readonly handle = (chunk: Chunk): Promise<void> => this.slots.runExclusive(() => this.work(chunk));

  /** Asks each batch's sender whether the batch is still running. */
  beat(): void {
    const { silences } = this;
    for (const [owner, beats] of silences)
      if (beats < REMEMBERED_BEATS) silences.set(owner, beats + 1);
      else silences.delete(owner);
    for (const [key, visit] of this.visits) {
      if ((silences.get(visit.owner) ?? 0) > BEATS_A_LEASE) this.end(key, visit);
      else this.ask(key, visit);
      for (const wake of visit.waiting) wake();
    }
  }

  /** Stops the items in progress, and gives them back. */
  handOver(): void {
    this.isHandingOver = true;
    for (const [key, visit] of this.visits) this.end(key, visit);
  }

  private async work(chunk: Chunk): Promise<void> {
    const { site, visits, silences } = this;
    const { batch: key, owner } = chunk;
    const reply = (report: Partial<Report>): Promise<unknown> =>
      site.notices.send(owner, "report", { batch: key, chunk: chunk.number, ...report });
    const visit: Visit = visits.get(key) ?? { owner, waiting: new Set() };
    if (this.isHandingOver) visit.isOver = true;
    else if (!visits.has(key)) this.ask(key, visit);
    await until(visit, () => visit.batch !== undefined || (silences.get(owner) ?? 0) >= WAITED_BEATS);
    try {
      if (visit.batch instanceof Error) throw visit.batch;
      // An `exec` may never return, so the end of the batch frees the slot too.
      if (visit.batch && !visit.isOver)
        await until(visit, () => false, new ChunkRun(site, visit.batch, chunk).run());
    } catch (error) {
      const mishaps = chunk.indexes.map(() => ({ isError: true }));
      const values = encodeValue(Array<unknown>(mishaps.length).fill(error), "error");
      if (error instanceof ClusterError) await sleep(MISFIT_MS).then(() => reply({ returnedFrom: 0 }));
      else await reply({ ended: { from: 0, values, mishaps, busyMs: 0 } });
    }
    if (this.isHandingOver) await reply({ returnedFrom: 0 });
  }

  private ask(key: string, visit: Visit): void {
    const { notices, itemSlots: slots } = this.site;
    this.visits.set(key, visit);
    if (!this.silences.has(visit.owner)) this.silences.set(visit.owner, 0);
    void notices.send(visit.owner, "joined", { batch: key, slots, hasCopies: visit.batch !== undefined });
  }

  private end(key: string, visit: Visit): void {
    this.visits.delete(key);
    visit.isOver = true;
    if (visit.batch instanceof GuestBatch)
      visit.batch.guest.run.stop(
        new FlowError("The item's run has failed, been cancelled or moved to another worker."),
      );
    for (const wake of visit.waiting) wake();
  }
}

/** Waits until the batch is over, `isSo` holds or `work` has ended. */
function until(visit: Visit, isSo: () => boolean, work?: Promise<unknown>): Promise<unknown> {
  let wake!: () => void;
  return new Promise((resolve, reject) => {
    visit.waiting.add((wake = () => (visit.isOver || isSo() ? resolve(undefined) : undefined)));
    work?.then(resolve, reject);
    wake();
  }).finally(() => visit.waiting.delete(wake));
}

function open(site: WorkSite, copies: string): GuestBatch | Error {
  try {
    return new GuestBatch(site, copies);
  } catch (error) {
    if (error instanceof ClusterError) site.onError(error);
    return error as Error;
  }
}
