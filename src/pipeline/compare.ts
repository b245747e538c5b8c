import { isDense } from "../internal.js";
import { kindOf } from "./seal.js";

/** The enumerable fields of an object or array, those under symbols too. */
export function fieldsOf(object: object): Map<string | symbol, unknown> {
  const fields = new Map<string | symbol, unknown>(Object.entries(object));
  for (const key of Object.getOwnPropertySymbols(object))
    if (Object.prototype.propertyIsEnumerable.call(object, key)) fields.set(key, Reflect.get(object, key));
  return fields;
}

/** A container's entries. Returns `undefined` for any other value, which is compared by identity. */
function entriesOf(value: unknown): Map<unknown, unknown> | undefined {
  const kind = kindOf(value);
  if (kind === "Object" || kind === "Array") return fieldsOf(value as object);
  if (kind === "Map") return value as Map<unknown, unknown>;
  if (kind === "Set") return new Map((value as Set<unknown>).entries());
  return kind === "Date" ? new Map([["time", Number(value)]]) : undefined;
}

function isSameBytes(one: unknown, other: unknown): boolean {
  if (!ArrayBuffer.isView(one) || !ArrayBuffer.isView(other)) return false;
  const bytesOf = (view: ArrayBufferView): Uint8Array =>
    new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
  const [ours, theirs] = [bytesOf(one), bytesOf(other)];
  return ours.length === theirs.length && ours.every((byte, position) => byte === theirs[position]);
}

/** Deep equality. The order of an object's, Map's or Set's keys matters only with `isOrdered`. */
export function isSameData(one: unknown, other: unknown, isOrdered = false): boolean {
  if (Object.is(one, other)) return true;
  const compared = new Map<unknown, Set<unknown>>();
  const pairs = [[one, other]];
  const compare = (left: unknown, right: unknown): unknown =>
    Object.is(left, right) || pairs.push([left, right]);
  for (const [left, right] of pairs) {
    const partners = compared.get(left) ?? new Set();
    if (partners.has(right)) continue;
    compared.set(left, partners.add(right));
    const kind = kindOf(left);
    if (kind !== kindOf(right)) return false;
    if (kind === "Array") {
      const [ours, theirs] = [left, right] as [unknown[], unknown[]];
      if (ours.length !== theirs.length) return false;
      if (isDense(ours) && isDense(theirs)) {
        ours.forEach((member, position) => compare(member, theirs[position]));
        continue;
      }
    }
    if (isSameBytes(left, right)) continue;
    const [ours, theirs] = [entriesOf(left), entriesOf(right)];
    if (ours === undefined || ours.size !== theirs?.size) return false;
    // Keys that are objects may be copies of each other, so keys without a match are paired by position.
    const unpaired = [...theirs.keys()].filter((key) => isOrdered || !ours.has(key)).values();
    for (const [key, member] of ours) {
      const partner = isOrdered || !theirs.has(key) ? unpaired.next().value : key;
      compare(key, partner);
      compare(member, theirs.get(partner));
    }
  }
  return true;
}

/** The items that `list` appends to `start`, or `undefined` if `start` is not a prefix of it. */
export function addedTo<Member>(start: readonly unknown[], list: readonly Member[]): Member[] | undefined {
  const isKept = start.length <= list.length && start.every((each, at) => isSameData(each, list[at]));
  return isKept ? list.slice(start.length) : undefined;
}

/** Whether a value is or contains something that can be incremented: a number, a date or binary data. */
export function holdsNumber(root: unknown): boolean {
  const values = new Set([root]);
  for (const value of values) {
    if (typeof value === "number" || typeof value === "bigint" || ArrayBuffer.isView(value)) return true;
    for (const member of entriesOf(value)?.values() ?? []) values.add(member);
  }
  return false;
}
