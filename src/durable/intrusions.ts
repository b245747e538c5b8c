import { Item } from "../internal.js";
import { addNew } from "./add-new.js";
import type { Heap, Snapshot } from "./codec/index.js";
import type { InFlight } from "./owners.js";
import type { Hook, Place } from "./place.js";
import { givenTo, itemsOf, statesOf, visit } from "./reach.js";

/**
 * Some things are a hook's own although others can reach them: its batch item, and the state and input of an inner
 * run. They are noted when its code stops, so that what has changed by the time it goes on is known to be another's.
 */
export class Intrusions {
  /** A hook in flight may reach other hooks' items. Until then, nobody has to watch theirs. */
  private isExposed = false;
  private readonly reachesFar = new WeakMap<Place, boolean>();
  private readonly watchers = new WeakMap<object, Hook>();

  constructor(
    private readonly heap: Heap,
    private readonly flight: InFlight,
  ) {}

  /** Call before a hook is in flight. */
  admit(hook: Hook): void {
    const { active, suspended } = this.flight;
    if (active.size + suspended.size === 0) this.isExposed = false;
    if (this.isExposed || !this.mayReachItems(hook)) return;
    this.isExposed = true;
    for (const other of active) other.left = this.snapshot(other);
  }

  /** Call when other code takes over from a hook. */
  note(hook: Hook): void {
    if (hook.left === undefined || hook.left.changed().length > 0) hook.left = this.snapshot(hook);
    if (hook.left !== undefined) hook.outerTurns = outerTurnsOf(hook);
  }

  /** An object of the hook's own that another hook has changed since. `isAccounted` is for changes of known makers. */
  find(hook: Hook, isAccounted: (object: object) => boolean): object | undefined {
    const changed = hook.left?.changed().filter((object) => !isAccounted(object));
    if (changed === undefined || changed.length === 0) return undefined;
    const { owner } = hook.place.execution;
    if (hook.outerTurns !== outerTurnsOf(hook) || ("source" in owner && owner.source)) return changed[0];
    // What nobody else can reach, the hook has handed to a queue or a callback, and that works on its behalf.
    const reached = this.reachOfOthers(hook);
    return changed.find((object) => reached.has(object));
  }

  private mayReachItems({ place, isPull }: Hook): boolean {
    const { execution, outer } = place;
    if (isPull || !(execution instanceof Item))
      return isPull || this.flight.active.size > 0 || !place.isAlone;
    if (place.isAlone && this.flight.active.size === 0) return false;
    // The items of a batch have all else in common.
    let isFar = this.reachesFar.get(outer as Place);
    if (isFar === undefined) {
      isFar = false;
      visit(this.heap, { places: [place], withInput: true }, (value) => {
        if (value !== execution.prepared) this.heap.walk(value, (object) => !(isFar ||= object !== value));
      });
      this.reachesFar.set(outer as Place, isFar);
    }
    return isFar || this.holdsState(place, execution.prepared);
  }

  private holdsState(place: Place, item: unknown): boolean {
    if (typeof item !== "object") return false;
    const seen = new Set<unknown>();
    const states = statesOf(place);
    this.heap.walk(item, (object) => addNew(seen, object) && !states.includes(object));
    return states.some((state) => seen.has(state));
  }

  /** Siblings that have ended could reach what the hook does, apart from its item. */
  private reachOfOthers(hook: Hook): Set<object> {
    const { heap, flight } = this;
    const { place } = hook;
    const items = itemsOf(place);
    const reached = new Set<object>();
    for (const other of [...flight.active, ...flight.suspended]) {
      if (other === hook ? items.length === 0 : place.isWithin(other.place)) continue;
      visit(heap, { places: [other.place] }, (value) => {
        if (other === hook && items.includes(value) && !this.holdsState(place, value)) return;
        heap.walk(value, (object) => addNew(reached, object));
      });
    }
    return reached;
  }

  private snapshot(hook: Hook): Snapshot | undefined {
    const { heap, watchers, flight } = this;
    const { place } = hook;
    const { run } = place.execution;
    // An item of a lazy source is not stored, but what it holds may be.
    const items = this.isExposed ? itemsOf(place).flatMap((item) => heap.knownIn(item)) : [];
    const given = place.hasInnerRunAlone ? givenTo(run) : [];
    if (items.length + given.length === 0) return undefined;
    const states = statesOf(place);
    const snapshot = heap.snapshot(items, (object) => {
      // What two items hold is neither's own, and any change to it is refused as it is.
      const other = watchers.get(object) ?? hook;
      if (states.includes(object) || (other !== hook && flight.active.has(other))) return false;
      return Boolean(watchers.set(object, hook));
    });
    return heap.snapshot(
      given,
      (object) => !heap.isState(object) && states.lastIndexOf(object) <= 0,
      snapshot,
    );
  }
}

/** How often the hooks that have started its run have gone on beside it. */
function outerTurnsOf({ place }: Hook): number {
  let turns = 0;
  for (let outer = place.outer; outer; outer = outer.outer) turns += outer.hook?.turns ?? 0;
  return turns;
}
