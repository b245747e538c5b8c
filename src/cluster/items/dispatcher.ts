// How a distributed batch works. On the worker that has the run, a `Lane` sends the batch's attempts through the
// queue in chunks. On any worker, `Guests` takes a chunk, asks the run's worker for the params and fields, makes the
// attempts (`ChunkRun`), and reports back by notice.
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
      // A distributed item takes its slot of the shared window just before `exec`, on whichever worker. This
      // process's own limiter only keeps items from filling the workers while they wait for that.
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
