import type { Classes } from "./classes.js";
import { closureOf } from "./copy.js";
import type { Members } from "./edits.js";
import type { Link, Links } from "./links.js";
import { mayOverlap } from "./overlaps.js";
import { fieldsOf, isKeyed, isObject, OBJECT, type Shape } from "./shapes.js";
import { SHORTEST_SHARED } from "./texts.js";

const FEWEST_MEMBERS_COPIED = 16;
/** What a character of a long text counts for, so that one such text is always worth a copy. */
const TEXT_WEIGHT = FEWEST_MEMBERS_COPIED / SHORTEST_SHARED;
const MEMBERS_SAMPLED = 64;
const LEVELS_SAMPLED = 3;

/**
 * Pairs the new objects in `root` with the stored ones in `replaced` that they seem to be copies of. It gives no
 * pairs where writing anew is as cheap. A poor pair costs space only: each is compared afterwards, and edited.
 */
export function pairCopies(
  root: object,
  replaced: unknown,
  links: Links,
  classes: Classes,
): Map<Link, object> {
  const pairs = new Map<Link, object>();
  const paired = new Set<object>();
  const unopened: [Link, Members][] = [];
  let saved = 0;
  let generation = 0;

  function pair(value: unknown, old: unknown): void {
    if (!isObject(value) || value === old) return;
    const model = links.byObject.get(old);
    if (model?.members === undefined || pairs.has(model) || paired.has(value) || links.byObject.has(value))
      return;
    const { shape } = model;
    if (classes.shapeOf(value) !== shape || (!shape.isPlain && classes.shapeOf(old) !== shape)) return;
    if (model.closure && model.closure !== closureOf(value, shape) && !mayOverlap(shape)) return;
    const members = shape.membersOf(value);
    if (model.members.length > 4 * members.length + FEWEST_MEMBERS_COPIED) return;
    if (model.children?.some((child) => child.isCut)) return;
    pairs.set(model, value);
    paired.add(value);
    if (model.children !== undefined) unopened.push([model, members]);
    saved += model.members.length;
    for (const member of model.members) if (isLongText(member)) saved += member.length * TEXT_WEIGHT;
    generation = Math.max(generation, model.generation);
  }

  /** Compares a sample of two values. */
  function isAlike(value: unknown, old: unknown, levels = LEVELS_SAMPLED): boolean {
    if (Object.is(value, old)) return true;
    const model = isObject(value) && isObject(old) ? links.byObject.get(old) : undefined;
    if (model?.members === undefined || classes.shapeOf(value) !== model.shape) return false;
    if (levels === 0) return true;
    const members = model.shape.membersOf(value as object);
    if (members.length !== model.members.length) return false;
    for (let position = Math.min(members.length, MEMBERS_SAMPLED) - 1; position >= 0; position--)
      if (!isAlike(members[position], model.members[position], levels - 1)) return false;
    return true;
  }

  function pairElements(after: Members, before: Members): void {
    // Looking ahead for where a list goes on is limited, which keeps the work linear.
    let looksLeft = 2 * before.length;
    for (let position = 0, old = 0; position < after.length && old < before.length; position++) {
      const value = after[position];
      if (!isAlike(value, before[old])) {
        if (isAlike(after[position + 1], before[old])) continue;
        if (!isAlike(after[position + 1], before[old + 1]) || position + 1 === after.length) {
          let next = old + 1;
          while (next < before.length && looksLeft-- > 0 && !isAlike(value, before[next])) next++;
          if (next < before.length && looksLeft >= 0) old = next;
        }
      }
      pair(value, before[old++]);
    }
  }

  function pairFields(after: Members, before: Members): void {
    let byKey: Map<unknown, unknown> | undefined;
    for (let position = 0; position < after.length; position += 2) {
      const [key, value] = [after[position], after[position + 1]];
      if (isObject(key)) pair(key, before[position]);
      if (key === before[position] || isObject(key)) pair(value, before[position + 1]);
      else if (isObject(value)) pair(value, (byKey ??= entriesOf(before)).get(key));
    }
  }

  pair(root, replaced);
  if (pairs.size === 0 && isObject(replaced)) {
    // A hook may wrap its copy in a few fields, or copy one of the few fields that it was given.
    for (const value of fewFields(classes.shapeOf(root), () => fieldsOf(root))) pair(value, replaced);
    const model = links.byObject.get(replaced);
    for (const old of fewFields(model?.shape, () => model?.members ?? [])) pair(root, old);
  }
  for (const [{ shape, members: before = [] }, after] of unopened)
    (isKeyed(shape, after) ? pairFields : pairElements)(after, before);
  // Writing anew now and then keeps the line of copies no longer than the value is large.
  if (saved < Math.max(FEWEST_MEMBERS_COPIED, generation)) pairs.clear();
  return pairs;
}

function fewFields(shape: Shape | undefined, membersOf: () => Members): Members {
  const members = shape === OBJECT ? membersOf() : [];
  return members.length <= MEMBERS_SAMPLED ? members : [];
}

export function entriesOf(members: Members): Map<unknown, unknown> {
  const entries = new Map<unknown, unknown>();
  for (let index = 0; index < members.length; index += 2) entries.set(members[index], members[index + 1]);
  return entries;
}

function isLongText(value: unknown): value is string {
  return typeof value === "string" && value.length >= SHORTEST_SHARED;
}
