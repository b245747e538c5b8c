import { addNew } from "./add-new.js";
import type { Heap } from "./codec/index.js";
import type { Hook } from "./place.js";
import { givenTo, itemsOf, statesOf, visit } from "./reach.js";

/** The hooks that have started and are not recorded yet. */
export interface InFlight {
  readonly active: ReadonlySet<Hook>;
  /** Those that wait for runs that they have started. */
  readonly suspended: ReadonlySet<Hook>;
  /** The hook whose code has run last, unless a section's has since. */
  readonly running: Hook | undefined;
  /** `running`, if that hook also has inner runs going. */
  readonly resumed: Hook | undefined;
  /** Who has changed each object that is held back. */
  readonly holders: ReadonlyMap<object, Hook>;
}

const MANY = Symbol("many");

export type OwnerOf = (object: object) => Hook | undefined;

/**
 * A hook owns its batch item, and whatever else it alone can reach. The shared state is its own only if it runs alone.
 * A cancelled hook keeps its item, and what no other reaches.
 */
export function findOwners(heap: Heap, flight: InFlight): OwnerOf {
  const { active, suspended, running, resumed } = flight;
  const suspects = [...(resumed ? [resumed] : []), ...active].filter((hook) => !hook.isCancelled);
  // A hook that waits for its inner runs is a suspect only if none of their hooks is in flight.
  for (const hook of [...suspended].reverse())
    if (!suspects.some(({ place }) => place.isWithin(hook.place))) suspects.push(hook);

  const inItems = new Map<object, Hook>();
  const inSeveral = new Set<object>();
  for (const hook of new Set([...suspects, ...active])) {
    const [item] = itemsOf(hook.place);
    if (typeof item !== "object") continue;
    // An item may refer to the whole state, which does not make the state part of the item.
    const states = statesOf(hook.place);
    heap.walk(item, (object) => {
      if (states.includes(object) || inSeveral.has(object) || inItems.get(object) === hook) return false;
      return Boolean(inItems.has(object) ? inSeveral.add(object) : inItems.set(object, hook));
    });
  }
  let byReach: OwnerOf | undefined;
  return (object) => {
    const ofItem = inItems.get(object);
    // If another hook has made this change, the item's hook notices when it resumes. A cancelled one may never resume.
    const isSole = ofItem !== undefined && active.has(ofItem) && !inSeveral.has(object);
    if (isSole && (!ofItem.isCancelled || ofItem === running || ofItem.ownSnapshot?.holds(object)))
      return ofItem;
    return (byReach ??= ownersByReach(heap, flight, suspects, inItems))(object);
  };
}

function ownersByReach(
  heap: Heap,
  { active, suspended, resumed, holders }: InFlight,
  suspects: Hook[],
  inItems: ReadonlyMap<object, Hook>,
): OwnerOf {
  const owners = new Map<object, Hook | typeof MANY>();
  /** What hooks have given to inner runs, and may still reach. */
  const given = new Set<object>();
  // A hook that runs alone keeps the state while its inner runs only wait, as for a model's reply.
  const isHarmless = (hook: Hook): boolean =>
    hook.place.execution.definition.adapter?.writesNothing === true ||
    resumed?.place.isWithin(hook.place) === true;
  const keeper = resumed?.place.isAlone && [...active, ...suspended].every(isHarmless) ? resumed : undefined;
  for (const hook of new Set([...suspects, ...active])) {
    const { place, isCancelled } = hook;
    const { run } = place.execution;
    const { shared, parent } = run;
    // The only work in an inner run owns that run's state, unless an outer run has the same one.
    const hasOwn =
      place.hasInnerRunAlone && !heap.isState(shared) && statesOf(place).lastIndexOf(shared) === 0;
    const states = statesOf(place).slice(hasOwn ? 1 : 0);
    const hasRivals =
      hook !== keeper && (suspects.length > 1 || (isCancelled && suspects.length + active.size > 1));
    const claim = (object: object): boolean => {
      const owner = owners.get(object);
      if (owner === hook || owner === MANY || (hasRivals && states.includes(object))) return false;
      if (owner && (isCancelled || (owner === resumed && place.isWithin(owner.place)))) return false;
      const isFirst = !owner || (hook === resumed && owner.place.isWithin(place));
      owners.set(object, isFirst ? hook : MANY);
      return true;
    };
    visit(heap, { places: [place] }, (value) => heap.walk(value, claim));
    if (parent === undefined) continue;
    for (const root of hasOwn ? [] : place.hasInnerRunAlone ? [shared] : givenTo(run))
      if (!heap.isState(root)) heap.walk(root, (object) => addNew(given, object));
  }
  return (object) => {
    const owner = owners.get(object);
    if (owner === undefined || owner === MANY) return undefined;
    const ofItem = inItems.get(object);
    if (ofItem === owner) return owner;
    // It does not matter who has changed an item that will never run again.
    if (ofItem) return ofItem.place.outer?.frame?.isClosed ? (holders.get(object) ?? owner) : undefined;
    const isCommon = (owner !== keeper && heap.isState(object)) || given.has(object);
    return isCommon && (owner.hasOverlapped || suspects.length > 1) ? undefined : owner;
  };
}
