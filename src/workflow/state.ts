import { builtInName, cloneData, Copier, isPlainObject, isShared, setOwn, UsageError } from "../internal.js";

/** Deep-copies an initial state. A state that is itself a class instance keeps its prototype. */
export function copyState(state: object, owner: string, copier = new Copier(true)): object {
  if (isShared(state)) return state;
  // Built key by key, since an object made by spreading is slow to add to.
  const prototype = Object.getPrototypeOf(state) as object;
  const isLiteral = prototype === Object.prototype;
  const isBuiltIn = !isLiteral && !isPlainObject(state) && builtInName(state) !== undefined;
  const copy = (isBuiltIn ? copier.copy(state) : isLiteral ? {} : Object.create(prototype)) as object;
  if (!isBuiltIn) {
    copier.remember(state, copy);
    for (const key of Object.keys(state)) {
      const field = fieldAt(state, key);
      copier.hasMetLive ||= field.get !== undefined;
      setOwn(copy, key, copier.copy(field.value));
    }
  }
  const path = copier.hasMetLive ? findUncopied(state, copier) : undefined;
  if (path === undefined) return copy;
  throw new UsageError(
    `${owner}: ${path} is part of the initial state but cannot be copied for each run. ` +
      "Give a function that makes the state, as in { state: () => ({ cart: new Cart() }) }, or mark it with share().",
  );
}

/** The path of the first thing that cannot be copied: a getter, a class instance, or a function if `state` is one. */
function findUncopied(state: object, copier: Copier): string | undefined {
  const paths = new Map<object, string>([[state, "state"]]);
  const isInstance = !isPlainObject(state) && builtInName(state) === undefined;
  for (const [holder, path] of paths) {
    if (ArrayBuffer.isView(holder)) continue;
    const members = membersOf(holder);
    for (const [key, value] of dataIn(members)) {
      if (value === undefined && fieldAt(members, key).get) return `the getter ${path}.${key}`;
      if (Object(value) !== value || paths.has(value as object) || isShared(value as object)) continue;
      const place = members === holder ? `${path}.${key}` : `an entry of ${path}`;
      if (copier.known(value as object) !== undefined) paths.set(value as object, place);
      else if (typeof value !== "function" || isInstance) return place;
    }
  }
  return undefined;
}

function isPart(value: unknown): value is object {
  return typeof value === "object" && value !== null && !isShared(value);
}

/** Maps each object in `original` to the value at the same path in `copy`. */
export function pairUp(original: unknown, copy: unknown = original): Map<object, unknown> {
  const pairs = new Map<object, unknown>();
  const add = (part: unknown, counterpart: unknown): void => {
    if (isPart(part) && !pairs.has(part)) pairs.set(part, counterpart);
  };
  add(original, copy);
  for (const [part, counterpart] of pairs) {
    if (ArrayBuffer.isView(part) || builtInName(part) === undefined) continue;
    const copies = membersOf(Object(counterpart) as object);
    for (const [key, member] of dataIn(membersOf(part))) if (member) add(member, copies[key]);
  }
  return pairs;
}

/** Each object in `state`, under the first path that leads to it. */
export function partsByPath(state: object): Map<string, object> {
  const parts = new Map([["", state]]);
  const seen = new Set([state]);
  for (const [path, part] of parts) {
    if (ArrayBuffer.isView(part) || builtInName(part) === undefined) continue;
    for (const [key, member] of dataIn(membersOf(part))) {
      if (!isPart(member) || seen.has(member)) continue;
      seen.add(member);
      parts.set(path + JSON.stringify(key), member);
    }
  }
  return parts;
}

/** Replaces objects inside `root` in place, at any depth, and returns `root` or its replacement. */
export function replaceIn(root: unknown, replacementOf: (part: object) => unknown): unknown {
  const holders = new Set<unknown>();
  const swap = (member: unknown): unknown =>
    (Object(member) === member ? replacementOf(member as object) : undefined) ??
    (holders.add(member), member);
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

/** Like `Object.entries`, but calls no getter, since one may have side effects or work only during a run. */
export function dataIn(holder: object): [key: string, member: unknown][] {
  return Object.keys(holder).map((key) => [key, fieldAt(holder, key).value]);
}

function fieldAt(holder: object, key: string): { value?: unknown; get?: unknown } {
  return Object.getOwnPropertyDescriptor(holder, key) ?? {};
}

function membersOf(holder: object): Record<string, unknown> {
  const members = holder instanceof Map ? [...holder].flat() : holder instanceof Set ? [...holder] : holder;
  return members as Record<string, unknown>;
}

/** Copies only the defaults from a schema's output, since the schema may have dropped keys or transformed values. */
export function fillIn(state: object, made: unknown): void {
  for (const [key, value] of Object.entries(Object(made) as object)) {
    const own: unknown = Reflect.get(state, key);
    if (own === undefined) setOwn(state, key, cloneData(value));
    else if (own !== value && typeof value === "object" && (isPlainObject(own) || Array.isArray(own)))
      fillIn(own, value);
  }
}
