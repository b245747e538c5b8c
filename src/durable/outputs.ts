import { isGoto, isPlainObject, type Arrival } from "../internal.js";
import type { Stored } from "./codec/index.js";
import type { Place } from "./place.js";
import type { Transaction } from "./transaction.js";

/** Two texts are alike if this many characters at their start are the same. */
const START = 16;

/**
 * Stores what a step gives as a change to what it was given. Otherwise a text or list that grows from edge to edge
 * would be stored whole at each step. A poor choice of source costs only space. Call inside a record.
 */
export function storeOutput(transaction: Transaction, place: Place, output: unknown): Stored {
  const { prepared, params, arrivals } = place.execution;
  const data = isGoto(output) ? output.data : output;
  const { data: input } = Array.isArray(arrivals) ? (arrivals[0] as Arrival) : arrivals;
  const given = prepared === params ? [input] : [prepared, input];
  const source = given.find((each) => resembles(data, each)) ?? given[0] ?? prepared;
  // A `goto` then refers to its data as it has been stored here.
  if (data !== output) transaction.store(place, data, "the result", source);
  return transaction.store(place, output, "the result", source);
}

/** Whether `value` may have been made from `other`, or in the same way. */
export function resembles(value: unknown, other: unknown): boolean {
  if (typeof value === "string")
    return typeof other === "string" && value.slice(0, START) === other.slice(0, START);
  if (Array.isArray(value)) return Array.isArray(other);
  return isPlainObject(value) && isPlainObject(other) && Object.hasOwn(value, Object.keys(other)[0] ?? "");
}
