import { builtInName, cloneData, Copier, isPlainObject, isShared, setOwn, UsageError } from "../internal.js";

/** A deep copy of a literal state. One that is itself an instance of a class keeps its methods. */
export function copyState(state: object, owner: string, copier = new Copier()): object {
  if (isShared(state)) return state;
  // Built key by key, since an object made by spreading is slow to add to.
  const prototype = Object.getPrototypeOf(state) as object;
  const isLiteral = prototype === Object.prototype;
  const isBuiltIn = !isLiteral && !isPlainObject(state) && builtInName(state) !== undefined;
  const copy = (isBuiltIn ? copier.copy(state) : isLiteral ? {} : Object.create(prototype)) as object;
  if (!isBuiltIn) {
    copier.remember(state, copy);
    for (const key of Object.keys(state))
      setOwn(copy, key, copier.copy((state as Record<string, unknown>)[key]));
  }
  const path = copier.hasMetLive ? findUncopied(state, copier) : undefined;
  if (path === undefined) return copy;
  throw new UsageError(
    `${owner}: ${path} is part of the initial state but cannot be copied, so all runs would change the same one. ` +
      "Give a function that makes the state, as in { state: () => ({ cart: new Cart() }) }, or mark it with share().",
  );
}

/** The path of an instance of a class that is not shared or, in a state that is one, of a function tied to it. */
function findUncopied(state: object, copier: Copier): string | undefined {
  const paths = new Map<object, string>([[state, "state"]]);
  const isInstance = !isPlainObject(state) && builtInName(state) === undefined;
  for (const [holder, path] of paths) {
    if (ArrayBuffer.isView(holder)) continue;
    const members = membersOf(holder);
    for (const [key, value] of Object.entries(members)) {
      if (Object(value) !== value || paths.has(value as object) || isShared(value as object)) continue;
      const place = members === holder ? `${path}.${key}` : `an entry of ${path}`;
      if (copier.known(value as object) !== undefined) paths.set(value as object, place);
      else if (typeof value !== "function" || isInstance) return place;
    }
  }
  return undefined;
}

/** The objects in some data, each with what stands at its place in a copy of that. */
export function pairUp(original: unknown, copy: unknown = original): Map<object, unknown> {
  const pairs = new Map<object, unknown>();
  const add = (part: unknown, counterpart: unknown): void => {
    if (typeof part !== "object" || part === null || isShared(part) || pairs.has(part)) return;
    pairs.set(part, counterpart);
  };
  add(original, copy);
  for (const [part, counterpart] of pairs) {
    if (ArrayBuffer.isView(part) || builtInName(part) === undefined) continue;
    const copies = membersOf(Object(counterpart) as object);
    for (const [key, member] of dataIn(membersOf(part))) if (member) add(member, copies[key]);
  }
  return pairs;
}

/** Replaces objects in some data in place, at any depth. */
export function replaceIn(root: unknown, replacementOf: (part: object) => unknown): unknown {
  const holders = new Set<unknown>();
  const swap = (member: unknown): unknown => replacementOf(member as object) ?? (holders.add(member), member);
  const replaced = swap(root);
  for (const holder of holders as Set<object>) {
    if (Object(holder) !== holder || isShared(holder)) continue;
    if (holder instanceof Map || holder instanceof Set) {
      const entries = [...(holder as Map<unknown, unknown>).entries()];
      holder.clear();
      for (const [key, value] of entries)
        if (holder instanceof Set) holder.add(swap(key));
        else holder.set(swap(key), swap(value));
    } else if (isPlainObject(holder) || Array.isArray(holder))
      for (const [key, member] of dataIn(holder)) {
        const swapped = swap(member);
        if (swapped !== member) setOwn(holder, key, swapped);
      }
  }
  return replaced;
}

/** Calls no getter, which may be lazy or need a run. */
function dataIn(holder: object): [key: string, member: unknown][] {
  return Object.keys(holder).map((key) => [key, Object.getOwnPropertyDescriptor(holder, key)?.value]);
}

function membersOf(holder: object): Record<string, unknown> {
  const members = holder instanceof Map ? [...holder].flat() : holder instanceof Set ? [...holder] : holder;
  return members as Record<string, unknown>;
}

/** Takes only the defaults from what a schema has made: it may have dropped keys, or made what it would refuse. */
export function fillIn(state: object, made: unknown): void {
  for (const [key, value] of Object.entries(Object(made) as object)) {
    const own: unknown = Reflect.get(state, key);
    if (own === undefined) setOwn(state, key, cloneData(value));
    else if (own !== value && typeof value === "object" && (isPlainObject(own) || Array.isArray(own)))
      fillIn(own, value);
  }
}
