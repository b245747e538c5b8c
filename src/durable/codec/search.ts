import type { Classes } from "./classes.js";
import type { Members } from "./edits.js";
import { FIELDS, isKeyed, isObject, keyAt, OWN_CLASS, type Shape } from "./shapes.js";

export type Path = (string | number)[];

/** Where a value lies: at `position` among the members of the value `within`. */
export interface Place {
  value: unknown;
  position: number;
  within: Opened | undefined;
}

interface Opened {
  place: Place;
  shape: Shape;
  members: Members;
}

/** An object, a function, or a symbol that is not one of the codec's marks. */
export function hasIdentity(value: unknown): boolean {
  if (typeof value === "symbol") return value !== FIELDS && value !== OWN_CLASS;
  return isObject(value) || typeof value === "function";
}

/** Visits each value with an identity once, nearest first. `visit` gives a shape to go into the value. */
export function search(root: unknown, visit: (place: Place) => Shape | undefined): void {
  if (!hasIdentity(root)) return;
  let seen: Set<unknown> | undefined;
  const places: Place[] = [{ value: root, position: 0, within: undefined }];
  for (const place of places) {
    const shape = visit(place);
    if (shape === undefined || shape.layout === "bytes") continue;
    const members = shape.membersOf(place.value as object);
    const within = { place, shape, members };
    for (let position = 0; position < members.length; position++) {
      const value = members[position];
      if (!hasIdentity(value) || (seen ??= new Set([root])).has(value)) continue;
      seen.add(value);
      places.push({ value, position, within });
    }
  }
}

export function keysOf(place: Place): Path {
  const keys = [];
  for (; place.within !== undefined; place = place.within.place)
    keys.push(keyAt(place.within.shape, place.within.members, place.position));
  return keys.reverse();
}

/** Gives a function that finds the value at a path which `keysOf` has made. It lists each object's members only once. */
export function pathsIn(root: unknown, classes: Classes): (path: Path) => unknown {
  const opened = new Map<unknown, Map<unknown, unknown>>();
  const memberAt = (within: unknown, key: string | number): unknown => {
    const shape = opened.has(within) ? undefined : classes.shapeOf(within);
    if (shape !== undefined) {
      const members = shape.membersOf(within as object);
      opened.set(
        within,
        new Map(members.map((member, position) => [keyAt(shape, members, position), member])),
      );
    }
    return opened.get(within)?.get(key);
  };
  return (path) => path.reduce(memberAt, root);
}

export function pathOf(place: Place, label: string): string {
  let path = "";
  for (; place.within !== undefined; place = place.within.place)
    path = stepAt(place.within.shape, place.within.members, place.position) + path;
  return label + path;
}

export function stepAt(shape: Shape, members: Members, position: number): string {
  return stepTo(isKeyed(shape, members) ? members[position & ~1] : position);
}

export function stepTo(key: unknown): string {
  if (typeof key !== "string") return `[${typeof key === "number" ? key : "…"}]`;
  return /^[A-Za-z_$][\w$]*$/.test(key) ? `.${key}` : `[${/^\d+$/.test(key) ? key : JSON.stringify(key)}]`;
}
