// What the code of a step or item can get hold of, and so may have changed.
import { Item, type Arrival, type Execution, type Run } from "../internal.js";
import { addNew } from "./add-new.js";
import type { Heap, Snapshot } from "./codec/index.js";
import type { Overrides } from "./overrides.js";
import type { Place } from "./place.js";

/** Gets each root value that a hook can change. `label` names it in error messages. */
type Visitor = (value: unknown, label: string, place: Place) => void;

/** What to look at: all that these steps and items can reach, and the shared state of these runs. */
export interface Reach {
  places: readonly Place[];
  states?: readonly Place[];
  /** Further values, which belong to the place `by`. */
  values?: readonly unknown[];
  by?: Place;
  /** Whether to include `ctx.input`. Default: see `hasInput`. */
  withInput?: boolean;
  /** For a message: what the change is measured from, if not from what is stored. */
  since?: Snapshot;
}

const NONE: readonly never[] = [];
let visits = 0;

/** The shared state of a place's run, and of the runs round that. */
export function statesOf({ execution }: Place): unknown[] {
  const states = [];
  for (let run: Run | undefined = execution.run; run; run = run.parent?.run) states.push(run.shared);
  return states;
}

/** The state and the input that a run works on. A resumed inner run's input may be a copy of what it was given. */
export function givenTo({ shared, root }: Run): [shared: unknown, input: unknown] {
  return [shared, (root.arrivals as Arrival).data];
}

/** The batch item of a place or, inside an inner run, of the nearest hook round it that has one. */
export function itemsOf({ execution }: Place): unknown[] {
  for (let hook: Execution | undefined = execution; hook; hook = hook.run.parent?.origin)
    if (hook instanceof Item) return [hook.prepared];
  return [];
}

/** The fields and params of a place and of those round it. */
export function* overridesAround(first: Place): Generator<[Overrides, Place]> {
  for (let place: Place | undefined = first; place; place = place.outer)
    for (const overrides of [place.fields, place.params]) if (overrides) yield [overrides, place];
}

/** Visits all roots in reach. In an inner run these include the outer hooks' roots, which closures may pass in. */
export function visit(
  heap: Heap,
  { places, states = NONE, values = NONE, by, withInput }: Reach,
  visitor: Visitor,
  isStoring?: (overrides: Overrides) => boolean,
): void {
  const stamp = ++visits;
  const visitOverrides = (overrides: Overrides | undefined, place: Place): void => {
    if (overrides === undefined || overrides.visitedIn === stamp) return;
    overrides.visitedIn = stamp;
    overrides.update(isStoring?.(overrides) === true);
    visitor(overrides.stored, overrides.label, place);
    if (heap.idOf(overrides.target) !== undefined) visitor(overrides.target, overrides.label, place);
  };
  for (const place of states) visitor(place.execution.run.shared, "shared", place);
  for (const value of values) visitor(value, "the value", by as Place);
  for (const first of places) {
    for (
      let place: Place | undefined = first, isHook = true;
      place;
      isHook = place.isTop, place = place.outer
    ) {
      const { execution } = place;
      if (isHook) {
        const { prepared, params, arrivals, definition } = execution;
        if (place.hook?.isPrep || place.hook?.hasState) visitor(execution.run.shared, "shared", place);
        if (prepared !== params)
          visitor(prepared, execution instanceof Item ? "the item" : "the prepared value", place);
        visitor(execution.result, "the result", place);
        if (withInput ?? hasInput(execution)) {
          if (!Array.isArray(arrivals)) visitor(arrivals.data, "ctx.input", place);
          else for (const { data } of arrivals) visitor(data, "ctx.input", place);
        }
        for (const value of definition.adapter?.reach?.(execution) ?? NONE)
          visitor(value, "an earlier output", place);
        visitor(place.home.local, "ctx.local", place);
      }
      visitOverrides(place.fields, place);
      visitOverrides(place.params, place);
    }
  }
}

export function valuesIn(heap: Heap, reach: Reach): unknown[] {
  const values: unknown[] = [];
  visit(heap, reach, (value) => values.push(value));
  return values;
}

/** A batch's input is often its whole list, so it is compared for each item only once one of them has read it. */
function hasInput({ arrivals, enclosing }: Execution): boolean {
  for (let outer = enclosing; outer?.arrivals === arrivals; outer = outer.enclosing)
    if (outer.definition.batch && !(outer instanceof Item)) return outer.extras.isInputReadInside;
  return true;
}

/** The objects that a repeated step or item would get from the store. They are listed lazily. */
export class Restored {
  private readonly found = new Set<object>();
  private readonly roots: unknown[] = [];
  private hasVisited = false;

  constructor(
    private readonly heap: Heap,
    private readonly place: Place,
  ) {}

  add(value: unknown): void {
    this.roots.push(value);
  }

  has(object: object): boolean {
    const { heap, place, found } = this;
    if (heap.isState(object)) return true;
    if (heap.idOf(object) === undefined) return false;
    if (!this.hasVisited) {
      this.hasVisited = true;
      this.add([statesOf(place), valuesIn(heap, { places: [place] })]);
    }
    heap.walk(this.roots.splice(0), (each) => !heap.isState(each) && addNew(found, each));
    return found.has(object);
  }
}

/** For error messages: the first path that leads to a changed object, such as `shared.rows[2].total`. */
export function pathTo(heap: Heap, object: object, reach: Reach): string {
  let path: string | undefined;
  const states: Place[] = [];
  for (let place = reach.by ?? reach.places[0]; place; place = place.outer)
    if (place.isTop) states.unshift(place);
  visit(heap, { ...reach, states }, (value, label) => {
    path ??= heap.pathTo(object, value, label, reach.since);
  });
  return path ?? "A stored object";
}
