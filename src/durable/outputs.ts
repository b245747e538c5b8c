import { isGoto, type Arrival } from "../internal.js";
import type { Stored } from "./codec/index.js";
import type { Place } from "./place.js";
import type { Transaction } from "./transaction.js";

/**
 * Stores what a step gives as a change to what it was given. Otherwise a text or list that grows from edge to edge
 * would be stored whole at each step. Call inside a record.
 */
export function storeOutput(transaction: Transaction, place: Place, output: unknown): Stored {
  const { prepared, params, arrivals } = place.execution;
  const data = isGoto(output) ? output.data : output;
  const { data: input } = Array.isArray(arrivals) ? (arrivals[0] as Arrival) : arrivals;
  const source = prepared !== params && typeof prepared === typeof data ? prepared : (input ?? prepared);
  if (data !== output) transaction.store(place, data, "the result", source);
  return transaction.store(place, output, "the result", source);
}
