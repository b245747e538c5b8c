import { isThenable } from "../internal.js";

/** Calls `next` with a value at once, or when it has settled if it is a promise. */
export function after<Result>(
  value: unknown,
  next: (settled: unknown) => Result,
): Result | Promise<Awaited<Result>> {
  return isThenable(value) ? (Promise.resolve(value).then(next) as Promise<Awaited<Result>>) : next(value);
}
