import type { FlowEvent } from "../../internal.js";
import { withCarrier, type Carrier } from "../../support/carrier.js";
import { packEvent } from "../events.js";
import type { WorkSite } from "../site.js";
import type { Frozen } from "./frozen.js";
import type { GuestBatch, Mishap } from "./guest-batch.js";

/** After this long, finished work is reported and work that has not begun is handed back. */
export const PATIENCE_MS = 20;

/** One job of the items' queue: attempts that one worker makes in sequence. */
export interface Chunk {
  /** The address of the run's worker. */
  owner: string;
  batch: string;
  number: number;
  items: string;
  indexes: number[];
  attempts: number[];
  carriers: (Carrier | null | undefined)[] | undefined;
}

/** A chunk's progress since its last report. */
export interface Report {
  batch: string;
  chunk: number;
  events?: string[];
  /** The results and errors of the attempts from position `from` on. */
  ended?: { from: number; values: string; mishaps: Record<number, Mishap | undefined>; busyMs: number };
  /** The attempts from this position on are to be sent again. */
  returnedFrom?: number;
}

/** Makes the attempts of a chunk, and reports on them. */
export class ChunkRun {
  private readonly items: Frozen;
  private events: string[] = [];
  private values: unknown[] = [];
  private mishaps: Record<number, Mishap | undefined> = {};
  private busyMs = 0;
  private reported = 0;
  private begun = 0;
  private end: number;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly site: WorkSite,
    private readonly batch: GuestBatch,
    private readonly chunk: Chunk,
  ) {
    this.items = batch.copies.unpackItems(chunk.items);
    this.end = chunk.indexes.length;
  }

  async run(): Promise<unknown> {
    const { batch, chunk, site } = this;
    const items = this.items.value as unknown[];
    const startedAt = performance.now();
    if (this.end > 1) this.reportSoon();
    for (
      let now = startedAt;
      this.begun < this.end && now - startedAt < PATIENCE_MS && !batch.guest.run.isStopped;
    ) {
      const at = this.begun++;
      const attempt = () =>
        batch.attempt(items[at], chunk.indexes[at] as number, chunk.attempts[at] as number, this.hear);
      try {
        const [value, mishap] = await withCarrier(site.onEvent, chunk.carriers?.[at] ?? undefined, attempt);
        this.values.push(batch.copies.copyResult(value));
        if (mishap) this.mishaps[at] = mishap;
      } catch (refusal) {
        this.values.push(refusal);
        this.mishaps[at] = { isError: true };
      }
      this.busyMs -= now - (now = performance.now());
    }
    return this.report();
  }

  private readonly hear = (event: FlowEvent): void => {
    this.events.push(packEvent(event, this.site));
    this.reportSoon();
  };

  private reportSoon(): void {
    this.timer ??= setTimeout(() => void this.report(), PATIENCE_MS);
  }

  private report(): Promise<unknown> | undefined {
    const { chunk, batch, events, reported: from, busyMs } = this;
    clearTimeout(this.timer);
    this.timer = undefined;
    // A result that comes after a cancellation may be incomplete.
    if (batch.guest.run.isStopped) return undefined;
    const report: Report = { batch: chunk.batch, chunk: chunk.number, events };
    if (this.begun < this.end) report.returnedFrom = this.end = this.begun;
    if (this.values.length > 0)
      report.ended = { from, values: this.packValues(), mishaps: this.mishaps, busyMs };
    this.reported += this.values.length;
    [this.events, this.values, this.mishaps, this.busyMs] = [[], [], {}, 0];
    return this.site.notices.send(chunk.owner, "report", report);
  }

  private packValues(): string {
    const { batch, values, mishaps, reported } = this;
    const change = batch.findChange() ?? this.items.findChange();
    try {
      if (change === undefined) return batch.copies.packResult(values);
    } catch {
      // The values are packed one by one below, so that only the item at fault fails.
    }
    const checked = values.map((value, offset) => {
      try {
        if (change !== undefined) throw change;
        batch.copies.packResult(value);
        return value;
      } catch (refusal) {
        mishaps[reported + offset] = { isError: true };
        return refusal;
      }
    });
    return batch.copies.pack(checked, "results");
  }
}
