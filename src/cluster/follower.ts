import { decodeEvent, REPLY } from "../durable/events.js";
import { ENTRY, eventsFrom } from "../durable/history.js";
import { sleep, UsageError, type FlowEvent, type Listener } from "../internal.js";
import { atMost } from "../support/at-most.js";
import { unpackEvent } from "./events.js";
import type { Site } from "./site.js";

/** Gives one call its run's events: as the worker sends them, and from the store where some have been lost. */
export class Follower {
  /** The first thing that the listener threw. */
  failure: { error: unknown } | undefined;
  /** Set once events are expected, and aborted when `run:end` has come. */
  private ending: AbortController | undefined;
  private isSettled = false;
  private queue: Promise<unknown> = Promise.resolve();
  /** The last event from a worker, with its number in that worker's turn at the run. */
  private last: { event: FlowEvent; index: number } | undefined;
  private isBehind = false;
  /** How far the log has been read. */
  private position: number;
  /** An event may come both ways, and is known by its time. By time: how many more have come live than from the store. */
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
      const event = unpackEvent(text, this.site);
      if (event.type === "run:end") this.ending?.abort();
      else if (this.ending?.signal.aborted !== false) this.ending = new AbortController();
      this.queue = this.queue.then(() => this.take(event, index));
    } catch (error) {
      this.failure ??= { error };
    }
  }

  /** The store shows the run at rest. `expectsEnd` says that a worker has sent a `run:end`. */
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
    // What was lost may not be stored yet. Emits are too many to look again at each.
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

  /** Gives the lost events that are stored before `next`, or all. Tells whether it has come upon `next` itself. */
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
