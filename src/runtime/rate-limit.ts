import { UsageError } from "../common/errors.js";
import { checkOptions, is, type Limiter, type RateLimitOptions } from "../common/options.js";
import { Queue } from "../common/queue.js";
import { LONGEST_TIMER_MS } from "../common/time.js";

/** On Cloudflare Workers, a waiter whose request has been ended never wakes. It loses its place after this long. */
const OVERDUE_MS = 1000;

interface Waiter {
  /** How many have joined the queue before it. */
  readonly ticket: number;
  /** When it expects its slot. That is too late only if some ahead of it have left. */
  dueAt: number;
  hasLeft: boolean;
  wake?: () => void;
}

/** Sleeps on a timer of the waiter's own, which on Cloudflare Workers is what keeps its request alive. */
async function doze(waiter: Waiter, ms: number, signal: AbortSignal | undefined): Promise<void> {
  let wake!: () => void;
  const woken = new Promise<void>((resolve) => (waiter.wake = wake = () => resolve()));
  const timer = setTimeout(wake, Math.min(Math.ceil(ms), LONGEST_TIMER_MS));
  signal?.addEventListener("abort", wake);
  await woken;
  clearTimeout(timer);
  signal?.removeEventListener("abort", wake);
  signal?.throwIfAborted();
}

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
  const waiting = new Queue<Waiter>();
  let tickets = 0;
  let pausedUntil = 0;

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

  /** Drops those who have left from the front, and wakes the next if that has brought its turn forward. */
  const moveUp = (now: number): void => {
    let first = waiting.peek();
    for (; first && (first.hasLeft || first.dueAt + OVERDUE_MS <= now); first = waiting.peek())
      waiting.take();
    const turn = turnOf(0, now);
    if (first === undefined || first.dueAt <= turn + 1) return;
    first.dueAt = turn;
    first.wake?.();
  };

  return {
    rate: { limit, intervalMs, ...(name && { name }) },
    pause(ms) {
      pausedUntil = Math.max(pausedUntil, performance.now() + ms);
    },
    async acquire(signal) {
      signal?.throwIfAborted();
      let now = performance.now();
      moveUp(now);
      const waiter: Waiter = { ticket: tickets++, dueAt: now, hasLeft: false };
      waiting.add(waiter);
      try {
        for (;;) {
          const ahead = waiter.ticket - (waiting.peek()?.ticket ?? tickets);
          waiter.dueAt = turnOf(Math.max(ahead, 0), now);
          if (waiter.dueAt <= now) return grantedAt.add(now);
          await doze(waiter, waiter.dueAt - now, signal);
          moveUp((now = performance.now()));
        }
      } finally {
        waiter.hasLeft = true;
        moveUp(performance.now());
      }
    },
  };
}
