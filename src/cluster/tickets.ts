import { Batcher } from "../stores/internal.js";
import type { Carrier } from "../support/carrier.js";
import type { Link } from "./link.js";
import { JobQueue, type NewJob } from "./queue.js";
import { digest } from "./servers/server.js";

const DAY_MS = 86_400_000;

/** Asks a worker to look at a run. What is to be done is in the store, so a ticket may come twice or get lost. */
export interface Ticket {
  id: string;
  flow: string;
  /** The address of a process that waits for the run. */
  from?: string;
}

/** What a call stores with its request, for the worker that takes that up. */
export interface Note {
  /** The address of a process that wants the run's events. */
  follower?: string;
  carrier?: Carrier;
}

/** The queue of runs. */
export class Tickets extends JobQueue<Ticket[]> {
  /** A job costs more than a short run, so a burst of n tickets goes in about √n / 2 jobs: few, but enough to spread. */
  private readonly burst = new Batcher<Ticket>(async (tickets) => {
    const size = Math.floor(2 * Math.sqrt(tickets.length - 1)) || 1;
    const jobs: NewJob<Ticket[]>[] = [];
    while (tickets.length > 0) jobs.push({ data: tickets.splice(0, size) });
    await this.add(jobs);
    return [];
  });

  constructor(link: Link) {
    super(link, "runs");
  }

  /** It never fails: the work is stored, and workers find it without a ticket too. */
  issue(ticket: Ticket): Promise<unknown> {
    return this.burst.add(ticket).catch(() => undefined);
  }

  /** Adds one job for each run and time, however many ask. None waits over two days, so a deleted run leaves none for long. */
  issueOnce(tickets: Ticket[], wakeAt = 0): Promise<void> {
    const now = Date.now();
    const at = Math.min(Math.ceil(wakeAt), now - (now % DAY_MS) + 2 * DAY_MS);
    const idOf = ({ id }: Ticket): string => `${digest(id)}-${at}`;
    return this.add(
      tickets.map((ticket) => ({ data: [ticket], id: idOf(ticket), delayMs: Math.max(0, at - now) })),
    );
  }
}
