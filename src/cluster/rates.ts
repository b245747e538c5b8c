import { follow, sleep, UsageError, type Limiter, type RateLimitOptions } from "../internal.js";
import type { Link } from "./link.js";
import { digest } from "./servers/server.js";

const MOST_AT_ONCE = 1000;

/** Makes each `rateLimit` one window on the server, which all workers take their slots from. */
export class Rates {
  private readonly limiters = new Map<string, Limiter>();
  private readonly closing = new AbortController();
  private pausing: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly link: Link,
    private readonly places: ReadonlyMap<Limiter, ReadonlyMap<string, string>>,
    private readonly onError: (error: unknown) => void,
  ) {
    for (const limiter of places.keys()) this.of(limiter);
  }

  /**
   * The limiter that stands for a `rateLimit`. Workers know it by its name, or else by its place in each flow that has
   * it. A slot then counts at all of those places, since another worker may have only one of the flows.
   */
  of(limiter: Limiter): Limiter | undefined {
    const { rate } = limiter;
    if (rate === undefined) return undefined;
    const names = rate.name ? [`name:${rate.name}`] : [...(this.places.get(limiter)?.values() ?? [])];
    const [key] = names;
    if (key === undefined)
      throw new UsageError(
        'Workers cannot tell which rateLimit this is, since only an inner run has it. Give it a name, as in rateLimit({ name: "search", limit, intervalMs }).',
      );
    const shared = this.limiters.get(key) ?? this.limiterOn(names, rate);
    if (shared.rate?.limit !== rate.limit || shared.rate.intervalMs !== rate.intervalMs)
      throw new UsageError(
        `Two rateLimits are named "${rate.name ?? ""}", and differ in their rates. Rename one.`,
      );
    this.limiters.set(key, shared);
    return shared;
  }

  /** Resolves when the server has the last pause. */
  close(): Promise<unknown> {
    this.closing.abort();
    return this.pausing;
  }

  /** Asks for the slots of all who wait here in one call. While the server is away, nobody gets one. */
  private limiterOn(names: string[], rate: RateLimitOptions): Limiter {
    const { link, closing, onError } = this;
    const [keys, limit] = [names.map(digest), Math.min(rate.limit, Number.MAX_SAFE_INTEGER)];
    const waiting = new Set<() => void>();
    let pausedUntil = 0;
    let isServing = false;
    const take = (wanted: number, pauseMs: number): Promise<[number, number]> =>
      link
        .call((connection) => connection.takeSlots(keys, limit, rate.intervalMs, wanted, pauseMs))
        .catch((error: unknown) => (onError(error), [0, link.beatMs]));

    async function serve(): Promise<void> {
      isServing = true;
      while (waiting.size > 0 && !closing.signal.aborted) {
        let [taken, waitMs] = await take(Math.min(waiting.size, MOST_AT_ONCE), 0);
        if (performance.now() < pausedUntil) [taken, waitMs] = [0, pausedUntil - performance.now()];
        for (const grant of waiting) {
          if (taken-- === 0) break;
          grant();
        }
        if (waitMs > 0) await sleep(Math.ceil(waitMs), closing.signal).catch(() => undefined);
      }
      isServing = false;
    }

    return {
      rate,
      pause: (ms) => {
        pausedUntil = Math.max(pausedUntil, performance.now() + ms);
        this.pausing = take(0, ms);
      },
      acquire: (signal) =>
        new Promise((resolve, reject) => {
          signal?.throwIfAborted();
          const unfollow =
            signal &&
            follow(signal, (reason) => {
              waiting.delete(grant);
              reject(reason);
            });
          const grant = (): void => {
            waiting.delete(grant);
            unfollow?.();
            resolve();
          };
          waiting.add(grant);
          if (!isServing) void serve();
        }),
    };
  }
}
