import { follow, sleep, UsageError, type Limiter, type RateLimitOptions } from "../internal.js";
import type { Link } from "./link.js";
import { digest, type Window } from "./servers/server.js";

const MOST_AT_ONCE = 1000;

const isSameRate = (one: RateLimitOptions | undefined, other: RateLimitOptions): boolean =>
  one?.limit === other.limit && one.intervalMs === other.intervalMs;

/** Enforces each `rateLimit` across all workers, with a sliding window on the server. */
export class Rates {
  private readonly limiters = new Map<string | Limiter, Limiter>();
  private readonly closing = new AbortController();
  private pausing: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly link: Link,
    private readonly places: ReadonlyMap<Limiter, ReadonlyMap<string, string>>,
    private readonly onError: (error: unknown) => void,
  ) {
    for (const limiter of places.keys()) this.of(limiter);
  }

  /** The cluster-wide limiter for a `rateLimit`. `undefined` for a custom limiter, which stays local. */
  of(limiter: Limiter): Limiter | undefined {
    const { rate } = limiter;
    if (rate === undefined) return undefined;
    const shared =
      this.limiters.get(rate.name ?? limiter) ?? this.limiterOn(this.windowOf(limiter, rate), rate);
    if (!isSameRate(shared.rate, rate))
      throw new UsageError(
        `Two rateLimits are named "${rate.name ?? ""}", and differ in their rates. Rename one.`,
      );
    this.limiters.set(rate.name ?? limiter, shared);
    return shared;
  }

  /** Resolves once the last pause has reached the server. */
  close(): Promise<unknown> {
    this.closing.abort();
    return this.pausing;
  }

  /**
   * Processes cannot compare objects, so unnamed limiters of one rate share a window, which errs on the safe side. A
   * worker with several such limiters tags each slot with the nodes that use this one ("+") and those that use
   * another ("-"). A limiter ignores the slots whose tags contradict its own.
   */
  private windowOf(limiter: Limiter, rate: RateLimitOptions): Window {
    const { name, intervalMs } = rate;
    const limit = Math.min(rate.limit, Number.MAX_SAFE_INTEGER);
    const key = digest(JSON.stringify(name ?? [limit, intervalMs]));
    const window: Window = { key, limit, intervalMs, marks: [], foreign: [] };
    if (name !== undefined) return window;
    if (!this.places.has(limiter))
      throw new UsageError(
        'Workers cannot tell which rateLimit this is, since only an inner run has it. Give it a name, as in rateLimit({ name: "search", limit, intervalMs }).',
      );
    for (const [other, places] of this.places) {
      if (other.rate?.name !== undefined || !isSameRate(other.rate, rate)) continue;
      for (const place of Array.from(places.values(), digest)) {
        window.marks.push((other === limiter ? "+" : "-") + place);
        window.foreign.push((other === limiter ? "-" : "+") + place);
      }
    }
    return window;
  }

  /** Requests slots for all local waiters in one call. While the server is down, nobody gets one. */
  private limiterOn(window: Window, rate: RateLimitOptions): Limiter {
    const { link, closing, onError } = this;
    const waiting = new Set<() => void>();
    let pausedUntil = 0;
    let isServing = false;
    const take = (wanted: number, pauseMs: number): Promise<[number, number]> =>
      link
        .call((connection) => connection.takeSlots(window, wanted, pauseMs))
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
