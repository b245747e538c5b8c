import { builtInName, DEFAULT_HOOKS, setOwn, type Execution } from "../../internal.js";
import { isObject } from "../codec/shapes.js";
import type { FactOf } from "./facts.js";
import { refillCollection, type OldRun } from "./old-run.js";
import { fingerprint, isData, partsOf } from "./prints.js";

const membersOf = (value: unknown): readonly unknown[] => (isObject(value) && partsOf(value)?.[1]) || [];

/** Whether a recorded result belongs to the value that `prep` returns now, ignoring the node's own changes to it. */
export function fits(
  old: OldRun,
  step: Execution,
  [, path, content, , identity, , changed]: FactOf<"work">,
): boolean {
  const print = old.printer(step).of(step.prepared);
  const hasWritten = changed !== undefined || old.facts.locks.has(path);
  return (
    print.content === content ||
    (hasWritten && identity !== undefined && identity === print.identity) ||
    step.instance.post === DEFAULT_HOOKS.post ||
    old.isSame(step, "its exec has finished, and its prep now gives another value, which post would get", {
      same: "to keep the result",
      new: "to run exec again",
    })
  );
}

/** Gives the result of a finished `exec`, and makes its changes to the prepared value and the fields again. */
export function redo(
  old: OldRun,
  { prepared, instance, definition }: Execution,
  fact: FactOf<"work">,
): unknown {
  const [, , , stored, , fields = [], changed, borrowed = []] = fact;
  const after = old.revive(changed);
  if (isObject(after) && isObject(prepared) && after !== prepared) refill(prepared, after);
  old.assign(instance, fields, definition.target);

  // Where the result held objects that `prep` had made, it has to hold those that `prep` has made this time.
  const made = new Map<unknown, unknown>(isObject(after) ? [[after, prepared]] : []);
  const printOf = (value: unknown): string => fingerprint(value, (object) => old.idInState(object));
  for (const [object, route] of isObject(after) ? [] : borrowed) {
    const [then, now] = [
      old.revive(object),
      route.reduce((holder, position) => membersOf(holder)[position], prepared),
    ];
    if (printOf(then) === printOf(now)) made.set(then, now);
  }
  for (const [object, now] of made) {
    const members = membersOf(now);
    if (object === now || !isObject(now) || old.heap.isState(object)) made.delete(object);
    else
      for (const [position, member] of membersOf(object).entries())
        if (isObject(member) && !made.has(member)) made.set(member, members[position]);
  }
  const holder = [old.revive(stored)];
  if (made.size > 0) old.replaceIn(holder, (member) => made.get(member));
  return holder[0];
}

/** Overwrites `target` in place. Members that are not data, such as clients, were never stored and are kept. */
function refill(target: object, source: object): void {
  const kind = builtInName(target);
  if (kind === "Date") (target as Date).setTime((source as Date).getTime());
  else if (ArrayBuffer.isView(target)) (target as Uint8Array).set(source as Uint8Array);
  else if (target instanceof Map || target instanceof Set)
    refillCollection(target, (source as Map<unknown, unknown>).entries());
  else {
    for (const [key, value] of Object.entries(target))
      if (!Object.hasOwn(source, key) && isData(value)) Reflect.deleteProperty(target, key);
    for (const [key, value] of Object.entries(source)) setOwn(target, key, value);
    if (Array.isArray(target) && Array.isArray(source)) target.length = source.length;
  }
}
