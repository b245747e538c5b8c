import { ListenerError, type Listener } from "../internal.js";
import { Follower } from "./follower.js";
import { ALL_WORKERS } from "./notices.js";
import type { Site } from "./site.js";

/** This process's calls that have an `onEvent`. It renews their subscriptions with the workers at each heartbeat. */
export class Followers {
  private readonly byRun = new Map<string, Set<Follower>>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly site: Site) {
    site.notices.on("event", ([id, text, index]) => {
      for (const follower of this.byRun.get(id) ?? []) follower.receive(text, index);
    });
  }

  /** Gives `onEvent` the run's events while `wait` runs. */
  async during<Result>(
    id: string,
    onEvent: Listener | undefined,
    wait: (follower?: Follower) => Promise<Result>,
  ): Promise<Result> {
    if (onEvent === undefined) return wait();
    const { notices, link, store } = this.site;
    const [row] = await store.list({ ids: [id] });
    const follower = new Follower(this.site, id, row?.entries ?? 0, onEvent);
    const all = this.byRun.get(id) ?? new Set();
    this.byRun.set(id, all.add(follower));
    if (this.byRun.size === 1 && all.size === 1)
      this.timer = setInterval(
        () => void notices.send(ALL_WORKERS, "following", [...this.byRun.keys()]),
        link.beatMs,
      );
    let result: Result;
    try {
      await notices.send(ALL_WORKERS, "following", [id]);
      result = await wait(follower);
    } finally {
      await follower.close().finally(() => {
        if (all.delete(follower) && all.size === 0) this.byRun.delete(id);
        if (this.byRun.size === 0) clearInterval(this.timer);
      });
    }
    if (follower.failure) throw new ListenerError(follower.failure.error, result);
    return result;
  }
}
