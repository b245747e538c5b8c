import { isThenable, messageOf } from "../internal.js";

/**
 * Calls `call` for every item, and throws only when all have been called. Listeners return the result, so that the run
 * sees a rejected promise.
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
