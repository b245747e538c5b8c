// Makes assignments to live objects for a while, and takes them back.
import { types } from "node:util";
import { builtInName, setOwn } from "../internal.js";
import { ABSENT, builtInShapes, isSameList, WHOLE, type Assignment } from "./codec/index.js";

/** Gives a function that puts back what was there, with the keys in their order. */
export function lend(assignments: readonly Assignment[]): () => void {
  const present = assignments.map(([holder, key]): Assignment => {
    const whole = Array.isArray(holder) ? WHOLE : key;
    return [holder, whole, read(holder, whole)];
  });
  const orders = new Map<object, unknown[]>();
  for (const [holder, , value] of assignments)
    if (value === ABSENT && !orders.has(holder)) orders.set(holder, keysOf(holder));
  assignments.forEach(assign);
  return () => {
    present.splice(0).forEach(assign);
    for (const [holder, keys] of orders) {
      for (const key of new Set([...keys, ...keysOf(holder)])) {
        const value = read(holder, key);
        assign([holder, key, ABSENT]);
        assign([holder, key, value]);
      }
    }
    orders.clear();
  };
}

export function holds([holder, key, value]: Assignment): boolean {
  const now = read(holder, key);
  return key === WHOLE ? isSameList(now as unknown[], value as unknown[]) : Object.is(now, value);
}

/** Whether it can be made, and then taken back. */
export function canLend([holder, key, value]: Assignment): boolean {
  if (Object.isExtensible(holder) || types.isSet(holder) || types.isMap(holder)) return true;
  return (
    !Array.isArray(holder) && !Object.isFrozen(holder) && value !== ABSENT && read(holder, key) !== ABSENT
  );
}

const shapeOf = (collection: object) => builtInShapes.get(builtInName(collection) as string);

function read(holder: object, key: unknown): unknown {
  if (key === WHOLE) return shapeOf(holder)?.membersOf(holder).slice();
  if (types.isSet(holder)) return holder.has(key) || ABSENT;
  if (types.isMap(holder)) return holder.has(key) ? holder.get(key) : ABSENT;
  return Object.hasOwn(holder, key as string) ? Reflect.get(holder, key as string) : ABSENT;
}

function assign([holder, key, value]: Assignment): void {
  if (key === WHOLE) shapeOf(holder)?.fill(holder, value as unknown[]);
  else if (value !== ABSENT) {
    if (types.isSet(holder)) holder.add(key);
    else if (types.isMap(holder)) holder.set(key, value);
    else setOwn(holder, key as string, value);
  } else if (types.isSet(holder) || types.isMap(holder)) holder.delete(key);
  else Reflect.deleteProperty(holder, key as string);
}

function keysOf(holder: object): unknown[] {
  return types.isSet(holder) || types.isMap(holder) ? [...holder.keys()] : Object.keys(holder);
}
