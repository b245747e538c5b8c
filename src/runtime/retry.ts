import pRetry from "p-retry";
import { isMistake, messageOf, originalOf, PermanentError, UsageError } from "../common/errors.js";
import type { RetryOptions } from "../common/options.js";
import { isThenable, LONGEST_TIMER_MS, sleep } from "../common/time.js";

/** Work that has failed once. */
export interface Retried<Result, Waited> {
  /** The number of the attempt that has failed. Default 1. */
  failedAttempt?: number;
  /** Sees every failure, and gives the wait before the next attempt, or `undefined` to give up. */
  waitAfter(error: unknown, attempt: number): number | undefined;
  attempt(attempt: number): Result;
  /** Called between attempts. Throwing ends the retries. */
  wait(ms: number, error: unknown, failedAttempt: number): Waited;
}

/** The wait that an error asks for, as far as `maxWaitMs` allows. */
export function retryAfterOf(error: unknown, { maxWaitMs = Infinity }: RetryOptions): number | undefined {
  const asked = (originalOf(error) as { retryAfterMs?: unknown } | null | undefined)?.retryAfterMs;
  return typeof asked === "number" && asked >= 0 ? Math.min(asked, maxWaitMs, LONGEST_TIMER_MS) : undefined;
}

/** How long to wait after a failed attempt, or `undefined` to give up. */
export function waitAfter(error: unknown, attempt: number, policy: RetryOptions): number | undefined {
  const { maxAttempts = 1, waitMs = 0, backoff = 1, maxWaitMs = Infinity, jitter = 0 } = policy;
  if (attempt >= maxAttempts || originalOf(error) instanceof PermanentError || isMistake(error)) return;
  let isWanted: unknown;
  try {
    isWanted = policy.retryIf ? policy.retryIf(error) : true;
  } catch (thrown) {
    throw new UsageError(`retryIf threw "${messageOf(thrown)}" when given "${messageOf(error)}".`, {
      cause: error,
    });
  }
  if (isThenable(isWanted)) throw new UsageError("retryIf must return true or false, not a promise.");
  if (!isWanted) return;

  const planned = waitMs && Math.min(waitMs * backoff ** (attempt - 1), maxWaitMs, LONGEST_TIMER_MS);
  const cut = Math.random() * (jitter === true ? 0.5 : Number(jitter));
  return retryAfterOf(error, policy) ?? planned * (1 - cut);
}

// p-retry gives up on a TypeError and replaces non-errors, so it only ever sees this stand-in.
const FAILED = new Error("The attempt failed.");
const always = (): boolean => true;

/** Goes on after a first failure. Rejects with the last error, as it was thrown. */
export function retryAsync<Result>(
  firstError: unknown,
  work: Retried<Result | PromiseLike<Result>, PromiseLike<unknown> | undefined>,
): Promise<Result> {
  let error = firstError;
  const earlier = (work.failedAttempt ?? 1) - 1;
  const attempt = async (attemptNumber: number): Promise<Result> => {
    try {
      if (attemptNumber > 1) return await work.attempt(earlier + attemptNumber);
    } catch (thrown) {
      error = thrown;
    }
    throw FAILED;
  };
  return pRetry(attempt, {
    retries: Infinity,
    minTimeout: 0,
    // Its own defaults, spelt out: it is three times slower when it has to add them.
    maxTimeout: Infinity,
    maxRetryTime: Infinity,
    factor: 2,
    randomize: false,
    shouldRetry: always,
    shouldConsumeRetry: always,
    onFailedAttempt({ attemptNumber }) {
      const ms = work.waitAfter(error, earlier + attemptNumber);
      if (ms === undefined) throw error;
      return work.wait(ms, error, earlier + attemptNumber) as Promise<void> | undefined;
    },
  });
}

/** {@link retryAsync} for runs that never yield. */
export function retrySync<Result>(firstError: unknown, work: Retried<Result, unknown>): Result {
  for (let error = firstError, attempt = work.failedAttempt ?? 1; ;) {
    const ms = work.waitAfter(error, attempt);
    if (ms === undefined) throw error;
    work.wait(ms, error, attempt);
    try {
      return work.attempt(++attempt);
    } catch (thrown) {
      error = thrown;
    }
  }
}

/** The same policy for work outside a node, such as a model call. */
export async function retry<Result>(
  attempt: (attempt: number) => Result | PromiseLike<Result>,
  policy: RetryOptions,
  signal?: AbortSignal,
): Promise<Result> {
  try {
    return await attempt(1);
  } catch (error) {
    return retryAsync(error, {
      attempt,
      waitAfter: (failure, number) => waitAfter(failure, number, policy),
      wait: (ms) => sleep(ms, signal),
    });
  }
}
