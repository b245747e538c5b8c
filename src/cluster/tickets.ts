import { Batcher } from "../stores/internal.js";
import type { Carrier } from "../support/carrier.js";
import type { Link } from "./link.js";
import { JobQueue, type NewJob } from "./queue.js";
import { digest } from "./servers/server.js";

const DAY_MS = 86_400_000;

/** Asks a worker to look at a run. The work itself is in the store, so a lost or repeated ticket does no harm. */
export interface Ticket {
  id: string;
  flow: string;
  /** The address of a process that waits for the run. */
  from?: string;
}

/** Stored with a start or an answer, for the worker that carries it out. */
export interface Note {
  /** The address of a process that wants the run's events. */
  follower?: string;
  carrier?: Carrier;
}

/** The queue of runs. */
export class Tickets extends JobQueue<Ticket[]> {
  /** A job costs more than a short run, so n tickets go in about √n / 2 jobs: few, but enough to reach many workers. */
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

  /** Never rejects, since the workers' heartbeats find the run without a ticket too. */
  issue(ticket: Ticket): Promise<unknown> {
    return this.burst.add(ticket).catch(() => undefined);
  }

  /** Adds tickets at the front, since their runs have had their wait. With `isOnce`, a run gets at most one such job. */
  putBack(tickets: Ticket[], isOnce = false): Promise<void> {
    const idOf = ({ id }: Ticket) => (isOnce ? `${digest(id)}-first` : undefined);
    return this.add(tickets.map((ticket) => ({ data: [ticket], jobId: idOf(ticket), lifo: true })).reverse());
  }

  /** Adds one job per run and wake time. A delay is at most two days, so that a deleted run's job does not linger. */
  issueOnce(tickets: Ticket[], wakeAt = 0): Promise<void> {
    const now = Date.now();
    const at = Math.min(Math.ceil(wakeAt), now - (now % DAY_MS) + 2 * DAY_MS);
    const delay = Math.max(0, at - now);
    return this.add(
      tickets.map((ticket) => ({ data: [ticket], jobId: `${digest(ticket.id)}-${at}`, delay })),
    );
  }
}
