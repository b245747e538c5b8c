import { decodeEvent, REPLY } from "../durable/events.js";
import { ENTRY, eventsFrom } from "../durable/history.js";
import { decodeValue } from "../durable/internal.js";
import { sleep, UsageError, type FlowEvent, type Listener } from "../internal.js";
import { atMost } from "../support/at-most.js";
import type { Site } from "./site.js";

/** Passes a run's events to one call's `onEvent`: live from the worker, and from the store if some were lost. */
export class Follower {
  /** The first thing that the listener threw. */
  failure: { error: unknown } | undefined;
  /** Set once events are expected, and aborted when `run:end` has come. */
  private ending: AbortController | undefined;
  private isSettled = false;
  private queue: Promise<unknown> = Promise.resolve();
  /** The last live event, and its sequence number. */
  private last: { event: FlowEvent; index: number } | undefined;
  private isBehind = false;
  /** How far the log has been read. */
  private position: number;
  /** Removes duplicates, since an event may come both live and from the store. By time: live count minus stored count. */
  private readonly surplus = new Map<number, number>();

  /** `entries` is the length of the run's log when the call begins. */
  constructor(
    private readonly site: Site,
    private readonly id: string,
    entries: number,
    private onEvent: Listener | undefined,
  ) {
    this.position = entries * ENTRY;
  }

  receive(text: string, index: number): void {
    try {
      const event = decodeValue(text, this.site) as FlowEvent;
      if (event.type === "run:end") this.ending?.abort();
      else if (this.ending?.signal.aborted !== false) this.ending = new AbortController();
      this.queue = this.queue.then(() => this.take(event, index));
    } catch (error) {
      this.failure ??= { error };
    }
  }

  /** Call it when the store shows the run paused or ended. `expectsEnd` says that a `run:end` is on its way. */
  settle(expectsEnd: boolean): void {
    this.isSettled = true;
    if (expectsEnd) this.ending ??= new AbortController();
  }

  async close(): Promise<void> {
    const { beatMs } = this.site.link;
    try {
      // The store can show a run's end before its last events have come.
      if (this.ending) await sleep(beatMs, this.ending.signal).catch(() => undefined);
      // A call that has given up does not wait for a server that is away.
      if (!this.isSettled) await atMost(beatMs, this.queue);
      else await (this.queue = this.queue.then(() => this.finish()));
    } finally {
      this.onEvent = undefined;
    }
  }

  private async take(event: FlowEvent, index: number): Promise<void> {
    const isGap = this.last?.index !== index - 1;
    // A lost event may not be stored yet, so later events check again. Emits do not, since they are too frequent.
    if (isGap || (this.isBehind && event.type !== "emit"))
      this.isBehind = !(await this.catchUp(event).catch(() => false));
    this.last = { event, index };
    if (this.isNew(event.time, 1)) this.give(event);
  }

  private async finish(): Promise<void> {
    const { event } = this.last ?? {};
    if (!this.isBehind && event?.type === "run:end" && event.status === "succeeded") return;
    await this.catchUp(undefined).catch((error: unknown) => {
      // The run has been deleted.
      if (!(error instanceof UsageError)) throw error;
    });
  }

  /** Delivers the stored events before `next` that were missed. Returns whether the store has `next` itself yet. */
  private async catchUp(next: FlowEvent | undefined): Promise<boolean> {
    const { site, id } = this;
    let runId = (this.last?.event ?? next)?.runId ?? 0;
    const { events } = await eventsFrom(site.store, id, Math.floor(this.position / ENTRY));
    for (const [position, record] of events) {
      const [, type, , , time] = record;
      if (position <= this.position || type === REPLY) continue;
      if (next !== undefined && time >= next.time) return time === next.time;
      this.position = position;
      if (!this.isNew(time, -1)) continue;
      // Listeners tell runs apart by this id, which is not stored.
      if (type === "run:start") runId = next?.runId ?? runId;
      this.give({ ...decodeEvent(record, site), runId });
    }
    return false;
  }

  private isNew(time: number, way: 1 | -1): boolean {
    const surplus = (this.surplus.get(time) ?? 0) + way;
    if (surplus === 0) this.surplus.delete(time);
    else this.surplus.set(time, surplus);
    return surplus * way > 0;
  }

  private give(event: FlowEvent): void {
    new Promise((resolve) => resolve(this.onEvent?.(event))).catch(
      (error: unknown) => (this.failure ??= { error }),
    );
  }
}
