// How a distributed batch works. On the run's worker, a `Lane` queues the batch's attempts in chunks. On any worker,
// `Guests` takes a chunk and fetches the params and fields from the run's worker. A `ChunkRun` then calls `exec` for
// each item, and publishes the results.
import type { Execution, Remote } from "../../internal.js";
import type { WorkSite } from "../site.js";
import type { Guests } from "./guests.js";
import { Lane, retryWaits } from "./lane.js";

/** Sends the distributed items of this worker's runs to all workers. */
export class Dispatcher {
  private readonly byKey = new Map<string, Lane>();
  private readonly byPool = new Map<Execution["owner"], Lane>();

  constructor(
    private readonly site: WorkSite,
    private readonly guests: Guests,
  ) {
    const { notices } = site;
    notices.on("report", (report) => this.byKey.get(report.batch)?.read(report));
    notices.on("joined", ({ batch, slots, hasCopies }, from) => {
      const lane = this.byKey.get(batch);
      lane?.join(from, slots);
      const copies = hasCopies ? undefined : lane?.copiesText;
      void notices.send(from, "batch", lane ? { batch, copies } : { batch, isOver: true });
    });
  }

  remoteFor(flow: string): Remote {
    return {
      exec: (item) => this.laneOf(flow, item.owner).add(item),
      waitAfter: (item) => retryWaits.get(item),
      // A distributed item takes its cluster-wide slot just before `exec`, on the worker that runs it. The local limiter
      // only keeps items that would have to wait from filling the workers.
      limiter: (own, { options, run }) =>
        options.distribute && !run.parent ? own : (this.site.rates.of(own) ?? own),
    };
  }

  async beat(): Promise<void> {
    await Promise.all(Array.from(this.byKey.values(), (lane) => lane.beat()));
  }

  private laneOf(flow: string, pool: Execution["owner"]): Lane {
    const { byKey, byPool } = this;
    const known = byPool.get(pool);
    if (known !== undefined) return known;
    const forget = (): boolean => byKey.delete(lane.key) && byPool.delete(pool);
    const lane: Lane = new Lane(this.site, this.guests, flow, pool, forget);
    byKey.set(lane.key, lane);
    byPool.set(pool, lane);
    return lane;
  }
}
