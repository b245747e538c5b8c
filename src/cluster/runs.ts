import { Semaphore } from "async-mutex";
import {
  decodeValue,
  Driver,
  fits,
  isDue,
  reporting,
  type Finding,
  type Setup,
  type WorkerCall,
} from "../durable/internal.js";
import { FlowError, sleep, type Listener } from "../internal.js";
import { withCarrier } from "../support/carrier.js";
import { packEvent } from "./events.js";
import { PATIENCE_MS } from "./items/chunk.js";
import type { Dispatcher } from "./items/dispatcher.js";
import { BEATS_A_LEASE } from "./link.js";
import { ALL_WORKERS } from "./notices.js";
import type { WorkSite } from "./site.js";
import type { Note, Ticket } from "./tickets.js";

const SWEPT_AT_ONCE = 256;
/** How many heartbeats pass before a run that does not fit this worker's graph is offered to the others again. */
const OFFER_BEATS = 2;

/** A job is held only until its runs have started, so one job at a time can feed 16 slots. */
export const jobsAtOnce = (concurrency: number): number => Math.ceil(concurrency / 16);

/** Takes runs from the queue and works on them. */
export class Runs {
  private readonly flows = new Map<string, { setup: Setup; driver: Driver }>();
  private readonly slots: Semaphore;
  private readonly tasks = new Set<Promise<void>>();
  /** The subscribers to each run's events, with the heartbeats since each last renewed its subscription. */
  private readonly followers = new Map<string, Map<string, number>>();
  /** Runs that do not fit here, and are offered to other workers. `end` is aborted when one accepts. */
  private readonly offers = new Map<string, { end: AbortController; callers: Set<string | undefined> }>();
  /** Runs that this worker has accepted from others. */
  private readonly adopted = new Set<string>();
  private readonly draining = new AbortController();
  private readonly handing = new AbortController();
  private wasDue = new Set<string>();
  /** How many more jobs BullMQ may fetch now. Each needs a free slot, or its runs would only be put back. */
  private fetchers: number;

  constructor(
    private readonly site: WorkSite,
    concurrency: number,
    private readonly dispatcher: Dispatcher,
  ) {
    const { notices, catalog, store, classes, keepEmits } = site;
    this.slots = new Semaphore(concurrency);
    this.fetchers = jobsAtOnce(concurrency);
    for (const [name, flow] of catalog.flows) {
      const setup = { store, classes, keepEmits, name, flow };
      this.flows.set(name, { setup, driver: new Driver(setup) });
    }
    notices.on("following", (ids, from) => ids.forEach((id) => this.addFollower(id, from)));
    notices.on("fits", (id) => this.offers.get(id)?.end.abort());
    notices.on("misfit", (ticket, from) => this.track(this.consider(ticket, from)));
    notices.on("abort", ([id, reason]) => {
      for (const { driver } of this.flows.values()) driver.stop(id, decodeValue(reason, site));
    });
  }

  /** Starts a job's runs, and puts back those that get no slot soon. Resolves when a slot is free for the next job. */
  readonly handle = async (tickets: Ticket[]): Promise<void> => {
    const { slots, draining } = this;
    const end = performance.now() + PATIENCE_MS;
    this.fetchers--;
    while (tickets.length > 0 && !draining.signal.aborted) {
      if (!slots.isLocked()) this.track(this.run(tickets.shift() as Ticket, true));
      else if (performance.now() >= end) break;
      else await Promise.race([slots.waitForUnlock(), sleep(Math.max(0, end - performance.now()))]);
    }
    if (tickets.length > 0) await this.site.tickets.putBack(tickets).catch(this.site.onError);
    while (slots.getValue() <= this.fetchers && !draining.signal.aborted)
      await slots.waitForUnlock(this.fetchers + 1);
    this.fetchers++;
  };

  async beat(): Promise<void> {
    for (const [id, addresses] of this.followers) {
      for (const [address, beats] of addresses)
        if (beats < BEATS_A_LEASE) addresses.set(address, beats + 1);
        else if (addresses.delete(address) && addresses.size === 0) this.followers.delete(id);
    }
    if (this.draining.signal.aborted) return;
    const due = await Promise.all(Array.from(this.flows.keys(), (flow) => this.sweep(flow)));
    this.wasDue = new Set(due.flat());
  }

  async drain(): Promise<void> {
    this.draining.abort();
    for (const { end } of this.offers.values()) end.abort();
    while (this.tasks.size > 0) await Promise.all(this.tasks);
  }

  handOver(): void {
    this.handing.abort(new FlowError("This worker is closing, and another will go on with its work."));
  }

  /** Requeues the runs that stay due for a whole heartbeat: their worker has died, or their ticket was lost. */
  private async sweep(flow: string): Promise<string[]> {
    const { store, tickets } = this.site;
    const overdue = (ids: string[]): Ticket[] =>
      ids.filter((id) => this.wasDue.has(id) && !this.offers.has(id)).map((id) => ({ id, flow }));
    const due = await store.due(flow, Date.now(), SWEPT_AT_ONCE);
    if (due.length === 0) return due;
    // A backlog has been due for longer than a dead worker's runs, and would hide them.
    const abandoned = await store.abandoned(flow, SWEPT_AT_ONCE);
    await tickets.putBack(overdue(abandoned), true);
    await tickets.issueOnce(overdue(due.filter((id) => !abandoned.includes(id))));
    return [...due, ...abandoned];
  }

  private track(task: Promise<void>): void {
    const tracked: Promise<void> = task.catch(this.site.onError).finally(() => this.tasks.delete(tracked));
    this.tasks.add(tracked);
  }

  private async run(ticket: Ticket, passesOver: boolean): Promise<void> {
    const finding = await this.slots.runExclusive(() => this.work(ticket, passesOver));
    if (finding === "busy") return;
    if (finding === "foreign") return passesOver ? this.offer(ticket) : undefined;
    if (ticket.from !== undefined) void this.site.notices.send(ticket.from, "changed", ticket.id);
    if (finding !== "completed") await this.passOn(ticket);
  }

  private async work({ id, flow }: Ticket, passesOver: boolean): Promise<Finding> {
    const { params, onEvent } = this.site;
    const driver = this.flows.get(flow)?.driver;
    if (this.draining.signal.aborted) return "idle";
    if (driver === undefined) return "foreign";
    const call: WorkerCall = {
      ownParams: params,
      passesOver: () => passesOver,
      remote: this.dispatcher.remoteFor(flow),
      onEvent: this.listenerFor(id),
      signal: this.handing.signal,
      drain: this.handing.signal,
      around: (texts, go) => {
        const notes = texts.map((text) => JSON.parse(text) as Note);
        for (const { follower } of notes) if (follower) this.addFollower(id, follower);
        return withCarrier(onEvent, notes.findLast(({ carrier }) => carrier)?.carrier, go);
      },
    };
    return driver.work(id, call);
  }

  /** Queues the run again if it is due or has a timer. Tickets that came while it was claimed have been dropped. */
  private async passOn({ id, from }: Ticket): Promise<void> {
    const { store, tickets } = this.site;
    const [row] = await store.list({ ids: [id] });
    if (row?.flow === undefined) return;
    const ticket = { id, flow: row.flow, from };
    if (isDue(row)) await (this.draining.signal.aborted ? tickets.putBack([ticket]) : tickets.issue(ticket));
    else if (row.status === "paused" && row.wakeAt !== undefined)
      await tickets.issueOnce([{ id, flow: row.flow }], row.wakeAt);
  }

  /** Offers a run to the other workers, since old and new code share the queue in a rollout. It fails only if none fits. */
  private async offer(ticket: Ticket): Promise<void> {
    const { notices, link, catalog } = this.site;
    const { id, flow, from } = ticket;
    this.offers.get(id)?.callers.add(from);
    if (this.offers.has(id) || this.draining.signal.aborted) return;
    const [end, callers] = [new AbortController(), new Set([from])];
    this.offers.set(id, { end, callers });
    // A worker that fits may be blocked or restarting, and counts as gone only after a whole lease.
    for (let beats = 0; beats < BEATS_A_LEASE && !end.signal.aborted; beats += OFFER_BEATS) {
      await notices.send(ALL_WORKERS, "misfit", ticket);
      await sleep(OFFER_BEATS * link.beatMs, end.signal).catch(() => undefined);
    }
    this.offers.delete(id);
    if (end.signal.aborted) return;
    if (this.flows.has(flow)) return this.run(ticket, false);
    const message = catalog.unknown(flow, `the worker that took run "${id}"`);
    for (const to of callers) if (to !== undefined) await notices.send(to, "unknown", [id, message]);
  }

  private async consider(ticket: Ticket, from: string): Promise<void> {
    const setup = this.flows.get(ticket.flow)?.setup;
    if (setup === undefined || this.draining.signal.aborted || !(await fits(setup, ticket.id))) return;
    void this.site.notices.send(from, "fits", ticket.id);
    if (this.adopted.has(ticket.id)) return;
    this.adopted.add(ticket.id);
    await this.run(ticket, false).finally(() => this.adopted.delete(ticket.id));
  }

  private addFollower(id: string, address: string): void {
    this.followers.set(id, (this.followers.get(id) ?? new Map<string, number>()).set(address, 0));
  }

  private listenerFor(id: string): Listener {
    const { notices, onEvent, onError } = this.site;
    const own = onEvent && reporting(onEvent, onError);
    let count = 0;
    const listener: Listener = (event) => {
      const index = count++;
      const followers = this.followers.get(id);
      // A run that is handed over has not failed.
      if (followers !== undefined && !this.handing.signal.aborted) {
        const text = packEvent(event, this.site);
        for (const address of followers.keys()) void notices.send(address, "event", [id, text, index]);
      }
      void own?.(event);
    };
    listener.aroundHook = onEvent?.aroundHook;
    return listener;
  }
}
