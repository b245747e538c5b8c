import { isThenable, messageOf } from "../internal.js";

/**
 * Calls the user's code for each item, even if one call throws, and then throws on. A listener returns what
 * this returns, so that the run hears of a promise that rejects.
 */
export function callEach<Item>(items: Item[], call: (item: Item) => unknown): Promise<unknown> | undefined {
  let errors: unknown[] | undefined;
  let pending: PromiseLike<unknown>[] | undefined;
  for (const item of items) {
    try {
      const returned = call(item);
      if (isThenable(returned)) (pending ??= []).push(returned);
    } catch (error) {
      (errors ??= []).push(error);
    }
  }
  const settled = pending && Promise.all(pending);
  if (errors === undefined) return settled;
  // A run reports only its listener's first failure, which is the one thrown here.
  settled?.catch(() => undefined);
  throw errors.length === 1 ? errors[0] : new AggregateError(errors, errors.map(messageOf).join("; "));
}
