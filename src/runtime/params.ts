import { cloneData, Copier, isPlainObject } from "../common/clone.js";
import { describe, UsageError } from "../common/errors.js";

/** Lays `higher` over `lower`: objects merge shallowly, and an array replaces or is replaced. */
export function mergeParams(lower: object | undefined, higher: object | undefined): object {
  if (higher === undefined || lower === undefined) return higher ?? lower ?? {};
  if (isPlainObject(lower) && isPlainObject(higher)) {
    // Assigning is several times faster than spreading, but would take this one key for the prototype.
    const hasOddKey = Object.hasOwn(lower, "__proto__") || Object.hasOwn(higher, "__proto__");
    return hasOddKey ? { ...lower, ...higher } : Object.assign({}, lower, higher);
  }
  if (isEmpty(higher)) return lower;
  if (isEmpty(lower) || Array.isArray(higher) || Array.isArray(lower)) return higher;
  throw new UsageError(
    "Params that are an instance of a class cannot be merged. Put it under a key: { value }.",
  );
}

/** The same, as a deep copy. */
export function mergeCopies(lower: object, higher: object): object {
  const merged = mergeParams(lower, higher);
  return merged === lower || merged === higher ? cloneData(merged) : new Copier().copyMembers(merged);
}

/** Whether these are the params of a run that was given none. */
export function isEmpty(params: unknown): boolean {
  return isPlainObject(params) && Object.keys(params).length === 0;
}

export function checkParams(params: unknown, source: string): object {
  if (typeof params === "object" && params !== null) return params;
  throw new UsageError(`${source} must be an object or an array, not ${describe(params)}.`);
}
