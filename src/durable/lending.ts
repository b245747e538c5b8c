// Makes assignments to live objects for a while, and takes them back.
import { types } from "node:util";
import { setOwn } from "../internal.js";
import { ABSENT, isSameList, type Assignment } from "./codec/index.js";

/** Gives a function that puts back what was there, with the keys in their order. */
export function lend(assignments: readonly Assignment[]): () => void {
  const present = assignments.map(([holder, key]): Assignment => [holder, key, read(holder, key)]);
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

/** The value that an assignment would have if it were made now. */
function read(holder: object, key: unknown): unknown {
  if (Array.isArray(holder)) return holder.slice(key as number);
  if (types.isSet(holder)) return holder.has(key) || ABSENT;
  if (types.isMap(holder)) return holder.has(key) ? holder.get(key) : ABSENT;
  return Object.hasOwn(holder, key as string) ? Reflect.get(holder, key as string) : ABSENT;
}

export function holds([holder, key, value]: Assignment): boolean {
  const now = read(holder, key);
  return Array.isArray(holder) ? isSameList(now as unknown[], value as unknown[]) : Object.is(now, value);
}

function assign([holder, key, value]: Assignment): void {
  if (Array.isArray(holder)) {
    holder.length = key as number;
    for (const member of value as unknown[]) holder.push(member);
  } else if (value !== ABSENT) {
    if (types.isSet(holder)) holder.add(key);
    else if (types.isMap(holder)) holder.set(key, value);
    else setOwn(holder, key as string, value);
  } else if (types.isSet(holder) || types.isMap(holder)) holder.delete(key);
  else Reflect.deleteProperty(holder, key as string);
}

/** Whether it can be made, and then taken back. */
export function canLend([holder, key, value]: Assignment): boolean {
  if (Object.isExtensible(holder) || types.isSet(holder) || types.isMap(holder)) return true;
  return (
    !Array.isArray(holder) && !Object.isFrozen(holder) && value !== ABSENT && read(holder, key) !== ABSENT
  );
}

function keysOf(holder: object): unknown[] {
  return types.isSet(holder) || types.isMap(holder) ? [...holder.keys()] : Object.keys(holder);
}
