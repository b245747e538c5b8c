import { isCollection, type Execution } from "../../internal.js";
import type { Heap } from "../codec/index.js";
import { isObject } from "../codec/shapes.js";
import type { OldRun } from "./old-run.js";
import { Places } from "./places.js";
import { fingerprint, type Print } from "./prints.js";

/** The fingerprints of a batch's list, taken while its items still refer to the state that `prep` was given. */
export interface Listing {
  prints: Print[];
  freshKeys: string[] | undefined;
}

export function listingOf(
  old: OldRun,
  batch: Execution,
  list: unknown[],
  shared: unknown,
  heap: Heap,
): Listing {
  const printer = old.printer(batch, shared, heap);
  const prints = list.map((item) => printer.of(item));
  const isKnown = new Places(old.facts.places.get(batch.path) ?? [])
    .take(prints)
    .some((place) => place !== undefined);
  const sources = [shared, batch.params, batch.input, { ...batch.definition.target }];
  return { prints, freshKeys: isKnown ? undefined : freshKeysOf(list, sources, heap) };
}

/**
 * Matches items by position to a list in `sources`: some key of theirs must hold that list's elements, or one
 * key of those, in order. Returns the items' other keys, whose values may be new in each call of `prep`.
 */
function freshKeysOf(items: unknown[], sources: unknown[], heap: Heap): string[] | undefined {
  const columnsOf = (list: unknown[]): [string, unknown[]][] =>
    Object.keys(isObject(list[0]) ? list[0] : {}).map((key) => [
      key,
      list.map((each) => (each as Record<string, unknown> | undefined)?.[key]),
    ]);
  const printOf = (column: unknown[]): string => fingerprint(column, () => undefined);
  const [seen, stored] = [new Set<object>(), new Set<string>()];
  heap.walk(sources, (object) => {
    if (seen.has(object)) return false;
    const list = object !== sources && isCollection(object) ? [...object] : [];
    if (list.length === items.length)
      for (const column of [list, ...columnsOf(list).map(([, values]) => values)])
        stored.add(printOf(column));
    return seen.add(object).size > 0;
  });
  const own = columnsOf(items);
  const known = own.filter(([, column]) => stored.has(printOf(column)));
  // A member that is the same in all items says nothing of their order.
  const isTied = known.some(([, column]) => new Set(column).size >= Math.min(2, items.length));
  return isTied ? own.filter((column) => !known.includes(column)).map(([key]) => key) : undefined;
}
