// Format 1 knew a batch's items by their fingerprints, and gave each a place: the number in its path.
import { isCollection, quoted, type Execution, type Item, type Pool } from "../../internal.js";
import type { Frame } from "../image.js";
import { listingOf, type Listing } from "./listing.js";
import type { OldRun } from "./old-run.js";
import { Places } from "./places.js";
import { valueIn } from "./prints.js";

/** How the list that `prep` returns now maps to the recorded places. */
interface Layout {
  /** Each item's place, by its position in the list. */
  places: number[];
  /** The positions of items that were worked on, but that `prep` no longer returns unchanged. */
  lost: number[];
  /** The only keys of the lost items that may differ, such as a random id, if the rest could be matched. */
  freshKeys?: string[];
}

const layouts = new WeakMap<Frame, Layout | undefined>();

/** Records each item's place, and returns the list, with any finished items that `prep` has dropped put back. */
export function placeItems(old: OldRun, batch: Execution, prepared: unknown, listing?: Listing): unknown {
  const { facts } = old;
  const { path, definition, run } = batch;
  const recorded = facts.places.get(path) ?? [];
  const list = isCollection(prepared) ? [...prepared] : [];
  // The list itself was stored.
  if (facts.get("prep", path) && list.length === recorded.length) return prepared;
  const { prints, freshKeys } = listing ?? listingOf(old, batch, list, run.shared, old.heap);
  const all = new Places(recorded);
  let places = all.take(prints);
  const added = list.length - all.taken.size;
  // If release 0.1 resumed and recognised none of the items, it started over in new places.
  const first = added === list.length && facts.lastAdded.get(path) === added ? recorded.length - added : 0;
  let missing = all.left(first);
  // Whether a pass has ended shows when it is replayed.
  const isDone = (place: number): boolean =>
    definition.start
      ? facts.hasBegun(`${path}[${place}]`)
      : facts.get("work", `${path}[${place}]`) !== undefined;
  const valueAt = (place: number): unknown => valueIn(recorded[place]?.[0] ?? "");
  const isSame = (): boolean =>
    old.isSame(batch, `its prep no longer gives ${missing.length} of its items, and gives ${added} others`, {
      same: "if they are the missing ones, in their order",
      new: "to keep the finished results and work on all that it gives now",
    });

  const layout: Layout = { places: [], lost: [] };
  if (freshKeys && missing.length === list.length) {
    places = missing.splice(0);
    layout.lost = [...list.keys()].filter((position) => isDone(first + position));
    layout.freshKeys = freshKeys;
  } else if (missing.length > 0 && missing.every(isDone) && (added === 0 || added < list.length)) {
    // Every recorded item is accounted for, so items added since are left out.
  } else if (missing.length > 0 && isSame()) {
    const isKnown = (place: number): boolean => isDone(place) || valueAt(place) !== undefined;
    if (added < missing.length && (added > 0 || !missing.every(isKnown)))
      throw old.refusal(
        batch,
        `its prep has to give an item for each of the ${missing.length} missing ones.`,
      );
    const left = missing.values();
    places = places.map((place) => place ?? left.next().value ?? all.reserve());
    missing = [...left];
  } else {
    places = places.map((place) => place ?? all.reserve());
    missing = missing.filter(isDone);
  }

  layout.places = [...places.filter((place) => place !== undefined), ...missing];
  if (missing.length > 0) {
    const items = new Map(places.map((place, position) => [place, list[position]]));
    prepared = layout.places
      .sort((a, b) => a - b)
      .map((place, position) =>
        items.has(place) ? items.get(place) : (valueAt(place) ?? (layout.lost.push(position), {})),
      );
  }
  const part = old.partOf(batch) as Frame;
  layouts.delete(part);
  if (layout.lost.length > 0 || layout.places.some((place, position) => place !== position))
    old.parts.log.put(part, "layout", JSON.stringify(layout));
  else old.parts.log.remove(part, "layout");
  return prepared;
}

function layoutOf(old: OldRun, execution: Execution): Layout | undefined {
  const part = old.partOf(execution);
  const text = part?.text("layout");
  if (part && text && !layouts.has(part)) layouts.set(part, JSON.parse(text) as Layout);
  return part && layouts.get(part);
}

/** Gives an item the path that it had, which its work may have used as an idempotency key. */
export function keepPath(old: OldRun, item: Item): void {
  const batch = item.enclosing as Execution;
  const place = layoutOf(old, batch)?.places[item.position];
  if (place !== undefined) item.extras.path = `${batch.path}[${place}]`;
}

/** Refuses to use a lost item, unless only its `freshKeys` are in doubt and `unmatched` says "same". */
function useLost(old: OldRun, batch: Execution, need: string, fix: string): void {
  const { freshKeys } = layoutOf(old, batch) as Layout;
  if (freshKeys === undefined) throw old.refusal(batch, `${need}, which prep no longer gave. ${fix}`);
  const doubt = `${need}, whose ${quoted(freshKeys)} may have been different, and was not stored`;
  old.isSame(batch, doubt, { same: "to go on with what prep has given now" });
}

/** Refuses to resume an unfinished pass whose item is lost. */
export function checkNotLost(old: OldRun, { enclosing, position, path }: Item): void {
  const batch = enclosing as Execution;
  if (layoutOf(old, batch)?.lost.includes(position))
    useLost(old, batch, `${path} is half done with an item`, "Have it give that item again.");
}

/** Calls a batch's `post` with every result. Reading a lost item, or a lost key of one, refuses the run. */
export function postWithoutLost(old: OldRun, batch: Execution, call: () => unknown): unknown {
  const prepared = batch.prepared as object[];
  const { lost = [], freshKeys } = layoutOf(old, batch) ?? {};
  if (lost.length === 0 || (freshKeys && old.wordOn(batch) === "same")) return call();
  const guard = (holder: object, keys: unknown[]): object => {
    const hidden = new Set(keys.map(String));
    const read = (key: string | symbol): typeof Reflect => {
      if (hidden.has(String(key)))
        useLost(
          old,
          batch,
          "its post reads a finished item",
          "Have it go by the results alone for this run.",
        );
      return Reflect;
    };
    return new Proxy(holder, {
      get: (target, key): unknown => read(key).get(target, key),
      getOwnPropertyDescriptor: (target, key) => read(key).getOwnPropertyDescriptor(target, key),
    });
  };
  const isLost = new Set(lost);
  batch.prepared = freshKeys
    ? prepared.map((item, position) => (isLost.has(position) ? guard(item, freshKeys) : item))
    : guard(prepared, lost);
  try {
    return call();
  } finally {
    batch.prepared = prepared;
  }
}

/** A lazy source has to give the recorded items again, in their order. Each is checked once. */
export function checkPull(old: OldRun, pool: Pool, pulled: unknown): unknown {
  const { parent: batch, started: position } = pool;
  const { done, value } = pulled as IteratorResult<unknown, unknown>;
  const [part, known] = [old.partOf(batch), old.facts.places.get(batch.path)?.[position]];
  if (known === undefined || position < (part?.number("pulled") ?? 0)) return pulled;
  if (done || new Places([known]).take([old.printer(batch).of(value)])[0] !== 0)
    throw old.refusal(
      batch,
      `its lazy source does not give the item again that it gave at position ${position}. Have it start from its first item, or return an array for this run.`,
    );
  old.parts.log.put(part, "pulled", position + 1);
  return pulled;
}
