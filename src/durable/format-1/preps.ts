import { AskNode, isCollection, setOwn, type Execution } from "../../internal.js";
import { after } from "../after.js";
import { isObject } from "../codec/shapes.js";
import { placeOf } from "../place.js";
import type { FactOf } from "./facts.js";
import { placeItems } from "./items.js";
import { listingOf, type Listing } from "./listing.js";
import type { OldRun } from "./old-run.js";
import { fingerprint, valueIn } from "./prints.js";

/** Gives an unfinished step the prepared value that it had. Format 1 stored that only if `prep` wrote to the state. */
export function prepAgain(old: OldRun, step: Execution, call: () => unknown): unknown {
  const { facts } = old;
  const { path, instance, definition } = step;
  const finish = (value: unknown, listing?: Listing): unknown => {
    restoreFields(old, step);
    old.assign(step.params, facts.get("note", path)?.[2] ?? []);
    return definition.batch && !isLazy(step, value) ? placeItems(old, step, value, listing) : value;
  };
  const [recorded, began] = [facts.get("prep", path), facts.get("began", path)];
  if (recorded) {
    old.assign(instance, recorded[3], definition.target);
    return finish(old.revive(recorded[2]));
  }
  if (began === undefined) return after(call(), (value) => finish(asItWas(old, step, value)));

  // Inner runs, locked calls and lazy sources need the current state, not a copy of the old one.
  const onPresent = (): unknown => after(withoutWrites(old, step, call), finish);
  if (facts.places.has(`${path}/`) || facts.locks.has(path)) return onPresent();
  return onPast(old, step, began, finish, onPresent);
}

/** Calls a flow's or batch's `prep` on a copy of the state that it first saw. Nested work has changed it since. */
function onPast(
  old: OldRun,
  step: Execution,
  began: FactOf<"began">,
  finish: (value: unknown, listing?: Listing) => unknown,
  onPresent: () => unknown,
): unknown {
  const { facts, parts } = old;
  const { instance, params, input } = step;
  const past = facts.objects.copyOf(facts.run[2], { classes: parts.run.classes }, began[2]);
  const presentOf = (member: unknown): unknown => {
    const id = past.heap.idOf(member);
    return id === undefined ? undefined : old.revive([id]);
  };
  return after(step.checked(instance.prep(past.value, step)), (value) => {
    // Copy the list: it may belong to the old state, and be swapped below for the current one, which has changed.
    const list = step.definition.batch && isCollection(value) ? [...value] : undefined;
    const made = { value: list ?? value, fields: { ...instance } };
    const listing = list && listingOf(old, step, list, past.value, past.heap);
    if (!old.replaceIn([made, params, input], presentOf))
      throw old.refusal(
        step,
        "its prep freezes an object that holds a part of the state. Leave that unfrozen for this run.",
      );
    for (const [key, field] of Object.entries(made.fields))
      if (past.heap.idOf(Reflect.get(instance, key)) !== undefined) setOwn(instance, key, field);
    if (isLazy(step, value)) return onPresent();
    const items = finish(made.value, listing);
    const isAsListed = list && items === list && !(listing?.freshKeys && facts.places.has(step.path));
    // The items are those of that time, but `post` gets the collection itself, which it may change.
    const whole = { value };
    if (!isAsListed || !old.replaceIn(whole, presentOf)) return items;
    const { log, transaction } = parts;
    const place = placeOf(step);
    transaction.record(place, () => log.put(place.frame, "list", transaction.store(place, list, "items")));
    return whole.value;
  });
}

/** Undoes what `prep` writes before its first `await`: the state has those writes already, or later ones. */
function withoutWrites({ heap, parts }: OldRun, step: Execution, call: () => unknown): unknown {
  const value = call();
  heap.scan();
  if (placeOf(step).isInSection && !parts.transaction.isMixed)
    for (const object of heap.changes(step.run.shared)) heap.undo(object);
  return value;
}

/** Restores the fields that nested work changed. The others stay as `prep` has just set them. */
function restoreFields(old: OldRun, { path, instance, definition }: Execution): void {
  const [, , stored, prints = []] = old.facts.get("fields", path) ?? [];
  const latest = (old.revive(stored) ?? {}) as Record<string, unknown>;
  const first = new Map(prints);
  const nameOf = (object: object): string | undefined => old.idInState(object);
  old.assign(
    instance,
    prints.flatMap(([key]) => (Object.hasOwn(latest, key) ? [] : [[key] as [string]])),
    definition.node,
  );
  for (const [key, value] of Object.entries(latest)) {
    const print = fingerprint(value, nameOf);
    const isAsMade = first.get(key) === print && fingerprint(Reflect.get(instance, key), nameOf) === print;
    // A workflow stored `undefined` for its state field when it used the run's state.
    if (!isAsMade && !(definition.adapter && value === undefined)) setOwn(instance, key, value);
  }
}

/** Prefers the recorded question, or a short value that `exec` was given, to what `prep` returns now. */
function asItWas(old: OldRun, step: Execution, value: unknown): unknown {
  const asked = old.facts.questions.get(step.path);
  if (asked === undefined) return valueIn(old.facts.get("work", step.path)?.[2] ?? "") ?? value;
  if (step.instance.exec !== AskNode.prototype.exec) return value;
  return asked.id.endsWith(`#${old.printer(step).ofQuestion(value)}`) ? value : old.revive(asked.question);
}

function isLazy({ definition }: Execution, value: unknown): boolean {
  return definition.batch !== undefined && isObject(value) && !isCollection(value);
}
