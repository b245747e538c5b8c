import { describe, UsageError } from "./errors.js";

type Clone = <Value>(value: Value) => Value;
type Dictionary = Record<string | symbol, unknown>;

let suppliedClone: Clone | undefined;

/** Gives the core a `structuredClone` for runtimes that have none. */
export function supplyStructuredClone(clone: Clone): void {
  suppliedClone = clone;
}

// A mark on the object itself is seen by every copy of this package. A frozen object can take none.
const SHARED = Symbol.for("flow-nodes.shared");
const sharedButFrozen = new WeakSet<object>();
let hasSharedFrozen = false;

/**
 * Marks an object as live, and returns it. It then passes by reference wherever data would be copied, and a
 * durable run never stores it.
 *
 * @example
 * class Lookup extends Node { private cache = share(new Map<string, number>()); }
 */
export function share<Value extends object>(value: Value): Value {
  if (Object(value) !== value) throw new UsageError(`share() takes an object, not ${describe(value)}.`);
  if (!Reflect.defineProperty(value, SHARED, { value: true })) {
    sharedButFrozen.add(value);
    hasSharedFrozen = true;
  }
  return value;
}

export function isShared(value: object): boolean {
  return SHARED in value || (hasSharedFrozen && sharedButFrozen.has(value));
}

/** An object of any class that is not an array. */
export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** True for object literals of any realm: Jest runs code in another one than Node's own modules. */
export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === Object.prototype || prototype === null || builtInName(value) === "Object";
}

/** The name of the built-in class that made `value` in any realm. A subclass has none. */
export function builtInName(value: object): string | undefined {
  const prototype = Object.getPrototypeOf(value) as { constructor?: { name?: unknown } } | null;
  const tag = Object.prototype.toString.call(value);
  // Most instances of other classes are told by this alone, which is several times faster.
  if (tag === "[object Object]" && prototype && Object.getPrototypeOf(prototype)) return undefined;
  const name = tag.slice(8, -1);
  if (prototype === null) return name;
  // A test's fake timers make dates of a subclass, and give each the real class as its own constructor.
  const owner: { constructor?: { name?: unknown } } =
    name === "Date" && Object.hasOwn(value, "constructor") ? value : prototype;
  return Object.hasOwn(owner, "constructor") && owner.constructor?.name === name ? name : undefined;
}

/** Sets a key that came from a user, which may be `__proto__`. */
export function setOwn(target: object, key: string | symbol, value: unknown): void {
  if (key !== "__proto__") (target as Dictionary)[key] = value;
  else Object.defineProperty(target, key, { value, writable: true, enumerable: true, configurable: true });
}

/** Copies data at any depth, cycles included. Functions, shared objects and instances of other classes stay as they are. */
export function cloneData<Value>(root: Value): Value {
  return typeof root === "object" && root !== null ? (new Copier().copy(root) as Value) : root;
}

const MAX_RECURSION = 200;
/** Up to this many copied objects are looked up in a list. Most params are smaller, and so need no map. */
const MOST_LISTED = 32;

/** Copies data. An object that several of the values given to it hold is copied once. */
export class Copier {
  /** Whether it has met a function, an accessor, or an object that it passed on by reference. */
  hasMetLive = false;
  /** The first originals, each followed by its copy. */
  private listed: unknown[] | undefined = undefined;
  private others: Map<object, unknown> | undefined = undefined;
  /** Shallow copies that lay too deep to finish by recursion. */
  private postponed: [object, Container][] | undefined = undefined;

  /**
   * Params are read once, so there a getter becomes its value. A node's fields are used for a whole run.
   * `allowance` is how many more values it may copy. Once that is negative, it has given up.
   */
  constructor(
    private readonly keepsAccessors = false,
    public allowance = Infinity,
  ) {}

  copy(root: unknown): unknown {
    const rootCopy = this.of(root, 0);
    while (this.postponed?.length) this.fill(...(this.postponed.pop() as [object, Container]), 0);
    return rootCopy;
  }

  /** Replaces the members of a fresh shallow copy by their deep copies. */
  copyMembers<Holder extends object>(holder: Holder): Holder {
    this.fill(holder, "Object", 0);
    this.copy(undefined);
    return holder;
  }

  /** The copy that has been made of an object, if any. */
  known(original: object): unknown {
    const { listed } = this;
    if (listed === undefined) return undefined;
    for (let index = 0; index < listed.length; index += 2)
      if (listed[index] === original) return listed[index + 1];
    return this.others?.get(original);
  }

  remember(original: object, copy: unknown): void {
    if (this.listed === undefined) this.listed = [original, copy];
    else if (this.listed.length < MOST_LISTED) this.listed.push(original, copy);
    else (this.others ??= new Map()).set(original, copy);
  }

  protected copyOfPlain(source: object): object {
    return { ...source };
  }

  private of(value: unknown, depth: number): unknown {
    if (typeof value === "function") this.hasMetLive = true;
    if (--this.allowance < 0 || typeof value !== "object" || value === null) return value;
    const known = this.known(value);
    if (known !== undefined) return known;
    const kind = isShared(value) ? undefined : kindOf(value);
    if (kind === undefined) {
      this.hasMetLive = true;
      return value;
    }
    if (kind === "Bytes")
      this.allowance -= (value as { length?: number }).length ?? (value as ArrayBuffer).byteLength;
    if (this.allowance < 0) return value;
    if (kind === "Bytes" || kind === "Leaf") {
      const leaf = copyLeaf(value);
      this.remember(value, leaf);
      return leaf;
    }
    const container =
      this.keepsAccessors && (kind === "Object" || kind === "Dictionary") && !isOrdinary(value)
        ? "Described"
        : kind;
    const copy = container === "Object" ? this.copyOfPlain(value) : shallowCopy(value, container);
    this.remember(value, copy);
    if (depth < MAX_RECURSION) this.fill(copy, container, depth + 1);
    else (this.postponed ??= []).push([copy, container]);
    return copy;
  }

  private fill(copy: object, kind: Container, depth: number): void {
    if (kind === "List") {
      const list = copy as unknown[];
      for (let index = 0; index < list.length; index++) {
        const member = this.of(list[index], depth);
        if (typeof member === "object") list[index] = member;
      }
    } else if (kind === "Map" || kind === "Set") {
      const collection = copy as Map<unknown, unknown> | Set<unknown>;
      const entries = [...collection.entries()];
      collection.clear();
      for (const [key, value] of entries) {
        if (collection instanceof Set) collection.add(this.of(value, depth));
        else collection.set(this.of(key, depth), this.of(value, depth));
      }
    } else if (kind === "Described") {
      for (const key of Reflect.ownKeys(copy)) {
        const field = Object.getOwnPropertyDescriptor(copy, key) as PropertyDescriptor;
        if ("value" in field) Object.defineProperty(copy, key, { value: this.of(field.value, depth) });
        else this.hasMetLive = true;
      }
    } else {
      const fields = copy as Record<PropertyKey, unknown>;
      for (const key in fields) {
        const member = this.of(fields[key], depth);
        if (typeof member === "object") fields[key] = member;
      }
      for (const key of Object.getOwnPropertySymbols(fields)) fields[key] = this.of(fields[key], depth);
    }
  }
}

/** Whether an array has neither holes nor named fields. Counting its values is far cheaper than listing its keys. */
export function isDense(array: readonly unknown[]): boolean {
  if (Object.values(array).length !== array.length) return false;
  return !array.includes(undefined) || Object.keys(array).at(-1) === String(array.length - 1);
}

/** Whether assigning would copy all of an object's fields. */
function isOrdinary(object: object): boolean {
  for (const key of Object.getOwnPropertyNames(object)) {
    const field = Object.getOwnPropertyDescriptor(object, key) as PropertyDescriptor;
    if (!field.enumerable || !("value" in field)) return false;
  }
  return true;
}

/** A proxy that makes its members up, as a mock or the client of a remote service does, has nothing to copy. */
function makesMembersUp(object: object): boolean {
  try {
    return (object as Dictionary).flowNodesProbe !== undefined;
  } catch {
    return true;
  }
}

/** A `"List"` is a dense array, and `"Described"` an object whose getters and hidden fields are kept. */
type Container = "Object" | "Described" | "Dictionary" | "List" | "Array" | "Map" | "Set";

/** How an object is copied, if it is data. */
function kindOf(value: object): Container | "Bytes" | "Leaf" | undefined {
  const prototype: unknown = Object.getPrototypeOf(value);
  if (prototype === Object.prototype) return makesMembersUp(value) ? undefined : "Object";
  const name = prototype === Array.prototype ? "Array" : builtInName(value);
  if (name === "Array") return isDense(value as unknown[]) ? "List" : name;
  if (name === "Object") return makesMembersUp(value) ? undefined : prototype ? name : "Dictionary";
  if (name === "Map" || name === "Set") return name;
  if (name === "Date" || name === "RegExp") return "Leaf";
  return name === "ArrayBuffer" || ArrayBuffer.isView(value) ? "Bytes" : undefined;
}

function shallowCopy(source: object, kind: Container): object {
  if (kind === "Dictionary") return Object.assign(Object.create(null) as object, source);
  if (kind === "Described") {
    const fields = Object.getOwnPropertyDescriptors(source) as Record<PropertyKey, PropertyDescriptor>;
    for (const key of Reflect.ownKeys(fields)) {
      const field = fields[key] as PropertyDescriptor;
      Object.assign(field, { configurable: true }, "value" in field && { writable: true });
    }
    return Object.create(Object.getPrototypeOf(source) as object | null, fields) as object;
  }
  if (kind === "Map") return new Map(source as Map<unknown, unknown>);
  if (kind === "Set") return new Set(source as Set<unknown>);
  const list = Array.prototype.slice.call(source) as unknown[];
  return kind === "List" ? list : Object.assign(list, source);
}

function copyLeaf(source: object): object {
  const clone = typeof structuredClone === "function" ? structuredClone : suppliedClone;
  if (clone === undefined) {
    throw new UsageError(
      'This runtime has no structuredClone. Add `import "flow-nodes/polyfill"` at start-up.',
    );
  }
  // A view may be a small window on a large buffer, as Node's pooled Buffers are.
  const isWindow =
    ArrayBuffer.isView(source) && "length" in source && source.byteLength < source.buffer.byteLength;
  const copy = clone(isWindow ? Uint8Array.prototype.slice.call(source) : source);
  // Keeps a Buffer a Buffer, and the copy in its original's realm. A date of fake timers stays data: see `builtInName`.
  const prototype: unknown = Object.hasOwn(source, "constructor")
    ? source.constructor.prototype
    : Object.getPrototypeOf(source);
  return Object.setPrototypeOf(copy, prototype as object) as object;
}
