import { builtInName, Existing, isDense, setOwn, UsageError } from "../internal.js";

type Dictionary = Record<string, unknown>;

/** Marks what is frozen all the way down, and so can be shared between states without another look. */
class Sealed extends Existing {
  readonly #isSealed = true;

  static has(value: object): boolean {
    return #isSealed in value && value.#isSealed;
  }
}

/** The methods that change an object even when it is frozen. */
const MUTATORS: Record<string, readonly string[] | undefined> = {
  Map: ["set", "delete", "clear"],
  Set: ["add", "delete", "clear"],
  Date: Object.getOwnPropertyNames(Date.prototype).filter((name) => name.startsWith("set")),
};

function refuseChange(): never {
  throw new UsageError("A pipeline's state is immutable. Change a copy, and pass that to state.update().");
}

function kindOf(value: object): string | undefined {
  return Object.getPrototypeOf(value) === Object.prototype ? "Object" : builtInName(value);
}

/**
 * A deeply frozen copy of data, which leaves the caller's own objects as they were. Functions, binary data
 * and instances of other classes stay as they are.
 */
export function seal<Value>(root: Value): Value {
  if (!isOpen(root)) return root;
  const rootCopy = emptyLike(root);
  if (rootCopy === undefined) return root;
  let copies: Map<object, object> | undefined;
  const copyOf = (member: unknown): unknown => {
    if (!isOpen(member)) return member;
    const copy = (copies ??= new Map<object, object>().set(root, rootCopy)).get(member) ?? emptyLike(member);
    if (copy !== undefined) copies.set(member, copy);
    return copy ?? member;
  };
  fill(rootCopy, root, copyOf);
  // The loop reaches what is added meanwhile, so depth costs no stack.
  for (const [original, copy] of copies ?? []) if (copy !== rootCopy) fill(copy, original, copyOf);
  return rootCopy as Value;
}

export const isSealed = (value: object): boolean => Sealed.has(value);

function isOpen(value: unknown): value is object {
  return typeof value === "object" && value !== null && !Sealed.has(value);
}

function fill(copy: object, value: object, copyOf: (member: unknown) => unknown): void {
  if (Array.isArray(value) && isDense(value))
    for (const member of value) (copy as unknown[]).push(copyOf(member));
  else if (copy instanceof Set) for (const member of value as Set<unknown>) copy.add(copyOf(member));
  else if (copy instanceof Map) {
    for (const [key, member] of value as Map<unknown, unknown>) copy.set(key, copyOf(member));
  } else {
    for (const key of Object.keys(value)) setOwn(copy, key, copyOf((value as Dictionary)[key]));
    for (const key of Object.getOwnPropertySymbols(value))
      Reflect.set(copy, key, copyOf(Reflect.get(value, key)));
    if (Array.isArray(value)) (copy as unknown[]).length = value.length;
  }
  for (const name of MUTATORS[kindOf(copy) ?? ""] ?? [])
    Object.defineProperty(copy, name, { value: refuseChange });
  Object.freeze(new Sealed(copy));
}

function emptyLike(value: object): object | undefined {
  const kind = kindOf(value);
  if (kind === "Object") return {};
  if (kind === "Array") return [];
  if (kind === "Map") return new Map();
  if (kind === "Set") return new Set();
  return kind === "Date" ? new Date(value as Date) : undefined;
}

/** Equality of data by content, since a resumed run's states no longer share the objects that they did. */
export function isSameData(one: unknown, other: unknown): boolean {
  const compared = new Map<object, Set<object>>();
  const pairs = [[one, other]];
  for (const [left, right] of pairs) {
    if (Object.is(left, right)) continue;
    if (typeof left !== "object" || typeof right !== "object" || left === null || right === null)
      return false;
    const partners = compared.get(left) ?? new Set();
    if (partners.has(right)) continue;
    compared.set(left, partners.add(right));
    const [ours, theirs] = [contentOf(left), contentOf(right)];
    if (ours === undefined || ours.length !== theirs?.length || kindOf(left) !== kindOf(right)) return false;
    ours.forEach((member, position) => member === theirs[position] || pairs.push([member, theirs[position]]));
  }
  return true;
}

function contentOf(value: object): unknown[] | undefined {
  const kind = kindOf(value);
  if (kind === "Object") return Object.entries(value as Dictionary).flat();
  if (kind === "Date") return [Number(value)];
  const isList = kind === "Array" || kind === "Map" || kind === "Set" || ArrayBuffer.isView(value);
  return isList && Symbol.iterator in value ? [...(value as Iterable<unknown>)] : undefined;
}
