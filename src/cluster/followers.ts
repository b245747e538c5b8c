import { ListenerError, sleep, type Listener } from "../internal.js";
import { unpackEvent } from "./events.js";
import { ALL_WORKERS } from "./notices.js";
import type { Site } from "./site.js";

interface Follower {
  onEvent: Listener;
  failure?: { error: unknown };
  /** Set once events are expected, and aborted when `run:end` has come. */
  ending: AbortController | undefined;
}

/** The calls of this process that want their runs' events as they happen. */
export class Followers {
  private readonly byRun = new Map<string, Set<Follower>>();
  private timer: NodeJS.Timeout | undefined;

  constructor(private readonly site: Site) {
    site.notices.on("event", ([id, text]) => {
      for (const follower of this.byRun.get(id) ?? []) {
        const fail = (error: unknown): void => void (follower.failure ??= { error });
        try {
          const event = unpackEvent(text, site);
          if (event.type === "run:end") follower.ending?.abort();
          else if (follower.ending?.signal.aborted !== false) follower.ending = new AbortController();
          Promise.resolve(follower.onEvent(event)).catch(fail);
        } catch (error) {
          fail(error);
        }
      }
    });
  }

  /** Gives `onEvent` the run's events while `wait` runs. `wait` calls `expect` if there will be a `run:end`. */
  async during<Result>(
    id: string,
    onEvent: Listener | undefined,
    wait: (expect: () => void) => Promise<Result>,
  ): Promise<Result> {
    if (onEvent === undefined) return wait(() => undefined);
    const { notices, link } = this.site;
    const follower: Follower = { onEvent, ending: undefined };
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
      result = await wait(() => (follower.ending ??= new AbortController()));
    } finally {
      // The store can show a run's end before its last events have come.
      if (follower.ending) await sleep(link.beatMs, follower.ending.signal).catch(() => undefined);
      if (all.delete(follower) && all.size === 0) this.byRun.delete(id);
      if (this.byRun.size === 0) clearInterval(this.timer);
    }
    if (follower.failure) throw new ListenerError(follower.failure.error, result);
    return result;
  }
}
