import { UsageError } from "../common/errors.js";
import { checkOptions, is, type Limiter, type RateLimitOptions } from "../common/options.js";
import { Queue } from "../common/queue.js";
import { sleep } from "../common/time.js";

/**
 * A limiter that starts at most `limit` attempts in any `intervalMs`, first come first served.
 *
 * @example
 * new Fetch({ limiter: rateLimit({ limit: 10, intervalMs: 1000 }) });
 */
export function rateLimit(options: RateLimitOptions): Limiter {
  checkOptions("rateLimit", options, { limit: is.count, intervalMs: is.wait, name: is.name });
  const { limit, intervalMs, name } = { ...options } as Partial<RateLimitOptions>;
  if (limit === undefined || !intervalMs)
    throw new UsageError(
      "rateLimit needs a limit and an intervalMs, such as { limit: 10, intervalMs: 1000 }.",
    );
  const grantedAt = new Queue<number>();
  // Each waiter sleeps on a timer of its own: on Cloudflare Workers, one request cannot wake another.
  const waiting = new Set<{ dueAt: number }>();
  let pausedUntil = 0;
  let hasGaps = false;

  /** When a caller with this many others ahead of it gets its slot. */
  const turnOf = (ahead: number, now: number): number => {
    while ((grantedAt.peek() ?? Infinity) + intervalMs <= now) grantedAt.take();
    const position = grantedAt.size + ahead;
    const start = Math.max(now, pausedUntil);
    if (position < limit) return start;
    const granted = grantedAt.peek(position % limit);
    const first = granted === undefined ? start + intervalMs : Math.max(granted + intervalMs, start);
    return first + (Math.floor(position / limit) - 1) * intervalMs;
  };

  return {
    rate: { limit, intervalMs, ...(name && { name }) },
    pause(ms) {
      pausedUntil = Math.max(pausedUntil, performance.now() + ms);
      hasGaps = true;
    },
    async acquire(signal) {
      signal?.throwIfAborted();
      let now = performance.now();
      // A waiter whose request has been ended never wakes, and must not keep its place.
      for (const other of waiting) {
        if (other.dueAt + intervalMs > now) break;
        waiting.delete(other);
      }
      const waiter = { dueAt: turnOf(waiting.size, now) };
      try {
        while (waiter.dueAt > now) {
          waiting.add(waiter);
          // It looks up once an interval, since those ahead of it may have left.
          await sleep(Math.ceil((waiter.dueAt - now) % intervalMs || intervalMs), signal);
          now = performance.now();
          if (hasGaps) [...waiting].forEach((other, ahead) => (other.dueAt = turnOf(ahead, now)));
          hasGaps = false;
          if (waiter.dueAt <= now) waiter.dueAt = turnOf(0, now);
        }
      } catch (error) {
        hasGaps = true;
        throw error;
      } finally {
        waiting.delete(waiter);
      }
      grantedAt.add(now);
    },
  };
}
