import { setTimeout as sleep } from "node:timers/promises";

/** Waits until `work` has settled, `ms` have passed or `signal` has fired. It never rejects, and leaves no timer. */
export async function atMost(ms: number, work: Promise<unknown>, signal?: AbortSignal): Promise<void> {
  const timer = new AbortController();
  const either = signal ? AbortSignal.any([signal, timer.signal]) : timer.signal;
  await Promise.race([work, sleep(ms, undefined, { signal: either })]).catch(() => undefined);
  timer.abort();
}
