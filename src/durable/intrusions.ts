import { Item } from "../internal.js";
import { addNew } from "./add-new.js";
import type { Heap, Snapshot } from "./codec/index.js";
import type { InFlight } from "./owners.js";
import type { Hook, Place } from "./place.js";
import { givenTo, itemsOf, statesOf, visit } from "./reach.js";

/**
 * A hook owns its batch item, and the state and input of its inner run, although others may reach them. They are
 * snapshotted whenever its code stops. A difference when it resumes is another hook's write: an intrusion.
 */
export class Intrusions {
  /** Some hook in flight may reach other hooks' items. Until one does, items need no snapshots. */
  private isExposed = false;
  private readonly reachesFar = new WeakMap<Place, boolean>();
  /** By batch: the objects that have been found not to lead to a state. Many items may hold one large object. */
  private readonly apart = new WeakMap<Place, WeakSet<object>>();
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
    for (const other of active) other.ownSnapshot = this.snapshot(other);
  }

  /** Call when other code takes over from a hook. */
  note(hook: Hook): void {
    if (hook.ownSnapshot === undefined || hook.ownSnapshot.changed().length > 0)
      hook.ownSnapshot = this.snapshot(hook);
    if (hook.ownSnapshot !== undefined) hook.outerTurns = outerTurnsOf(hook);
  }

  /** An object of this hook's that another has changed. `isAccounted` excludes changes whose writer is known. */
  find(hook: Hook, isAccounted: (object: object) => boolean): object | undefined {
    const changed = hook.ownSnapshot?.changed().filter((object) => !isAccounted(object));
    if (changed === undefined || changed.length === 0) return undefined;
    const { owner } = hook.place.execution;
    if (hook.outerTurns !== outerTurnsOf(hook) || ("source" in owner && owner.source)) return changed[0];
    // If no other hook can reach the object, a queue or callback has changed it on this hook's behalf.
    const reached = this.reachOfOthers(hook);
    return changed.find((object) => reached.has(object));
  }

  private mayReachItems({ place, isPull }: Hook): boolean {
    const { execution, outer } = place;
    if (isPull || !(execution instanceof Item))
      return isPull || this.flight.active.size > 0 || !place.isAlone;
    if (place.isAlone && this.flight.active.size === 0) return false;
    // Cached by batch, since its items reach the same values apart from the item itself.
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
    const seen = new Set<object>();
    const states = statesOf(place);
    const apart = this.apart.get(place.outer as Place) ?? new WeakSet();
    this.heap.walk(item, (object) => !apart.has(object) && addNew(seen, object) && !states.includes(object));
    if (states.some((state) => seen.has(state as object))) return true;
    for (const object of seen) apart.add(object);
    if (place.outer) this.apart.set(place.outer, apart);
    return false;
  }

  /** What other hooks can reach. This hook's own reach, without its item, stands for siblings that have ended. */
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
      // An object in two items belongs to neither, so any change to it is refused anyway.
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

/** How often the outer hooks that started this hook's run have resumed beside it. */
function outerTurnsOf({ place }: Hook): number {
  let turns = 0;
  for (let outer = place.outer; outer; outer = outer.outer) turns += outer.hook?.turns ?? 0;
  return turns;
}
