import { Item } from "../internal.js";
import type { Heap } from "./codec/index.js";
import type { Hook } from "./place.js";
import { statesOf, visit } from "./reach.js";

/** The hooks that have started and are not recorded yet. */
export interface InFlight {
  readonly active: ReadonlySet<Hook>;
  /** Those that wait for runs that they have started. */
  readonly suspended: ReadonlySet<Hook>;
  /** The one whose code has run last, unless a section's has since. */
  readonly running: Hook | undefined;
  /** Who has changed each object that is held back. */
  readonly holders: ReadonlyMap<object, Hook>;
}

const MANY = Symbol("many");

/**
 * A hook owns what it alone can reach. Of the shared state, that is only its own batch item, unless it runs alone.
 * A cancelled hook keeps its item, and what no other reaches.
 */
export function findOwners(heap: Heap, flight: InFlight): (object: object) => Hook | undefined {
  const { active, suspended, running, holders } = flight;
  const woken = running && suspended.has(running) ? running : undefined;
  const suspects = [...(woken ? [woken] : []), ...active].filter((hook) => !hook.isCancelled);
  // A hook that waits for its inner runs leaves a change to their work, if they have any in flight.
  for (const hook of [...suspended].reverse())
    if (!suspects.some(({ place }) => place.isWithin(hook.place))) suspects.push(hook);
  const owners = new Map<object, Hook | typeof MANY>();
  const inItems = new Map<object, Hook>();
  const inOwnStates = new Set<object>();
  for (const hook of new Set([...suspects, ...active])) {
    const { place, isCancelled } = hook;
    const { shared, parent } = place.execution.run;
    const states = statesOf(place);
    const hasRivals = suspects.length > 1 || (isCancelled && suspects.length + active.size > 1);
    const claim = (object: object): boolean => {
      const owner = owners.get(object);
      if (owner === hook || owner === MANY || (hasRivals && states.includes(object))) return false;
      if (owner && (isCancelled || (owner === woken && place.isWithin(owner.place)))) return false;
      const isFirst = !owner || (hook === woken && owner.place.isWithin(place));
      owners.set(object, isFirst ? hook : MANY);
      return true;
    };
    visit(heap, { places: [place] }, (value) => heap.walk(value, claim));
    if (parent !== undefined && !heap.isState(shared))
      heap.walk(shared, (object) => !inOwnStates.has(object) && Boolean(inOwnStates.add(object)));
    // An item that holds the state itself does not make all of that its own.
    if (place.execution instanceof Item) {
      heap.walk(
        place.execution.prepared,
        (object) => !states.includes(object) && !inItems.has(object) && Boolean(inItems.set(object, hook)),
      );
    }
  }
  return (object) => {
    const owner = owners.get(object);
    if (owner === undefined || owner === MANY) return undefined;
    const ofItem = inItems.get(object);
    if (ofItem === owner) return owner;
    // It does not matter who has changed an item that will never run again.
    if (ofItem) return ofItem.place.outer?.frame?.isClosed ? (holders.get(object) ?? owner) : undefined;
    const isCommon = heap.isState(object) || inOwnStates.has(object);
    return isCommon && (owner.isCrowded || suspects.length > 1) ? undefined : owner;
  };
}
