import { isDeepStrictEqual } from "node:util";
import { isDense, setOwn } from "../../internal.js";
import { isSameList, type Members } from "./edits.js";

type Fields = Record<string, unknown>;

/** Why an object cannot be stored. In the error message it follows the path of the object, or of its member `key`. */
export type Flaw = [words: string, key?: string];

/** How one kind of object is taken apart into a flat list of members, and put together again. */
export interface Shape {
  /** Part of the stored format. */
  readonly name: string;
  /** Members of `fields`, `error` and `map` come as key, value, key, value. Those of `bytes` are never shared texts. */
  readonly layout: "list" | "fields" | "error" | "map" | "bytes";
  /** Built-in data, which never has a name. */
  readonly isPlain: boolean;
  /** Nothing that it leads to changes once it has been stored. */
  readonly isImmutable: boolean;
  /** The number of leading members, all primitives, that `create` reads and `fill` cannot change. */
  readonly fixed: number;
  /** The result may be the object itself or a cached list, so copy it to keep it. */
  readonly membersOf: (object: object) => Members;
  /** Whether its members are still these. Every step asks this of all of the state. */
  readonly holds: (object: object, members: Members) => boolean;
  readonly flawOf: (object: object, isNew: boolean) => Flaw | undefined;
  /** Makes the object before its members exist, so that cycles close. */
  readonly create: (members: Members) => object;
  /** Gives a new or a used object exactly these members. */
  readonly fill: (object: object, members: Members) => void;
}

/** A marker among members. Keys and values follow it: those of an array with holes or named fields, or an error's hidden ones. */
export const FIELDS = Symbol("fields");
/** The value of an instance's own `constructor` field, if that is its class. */
export const OWN_CLASS = Symbol("class");

/** All shapes have the same fields in the same order, which keeps a scan fast. */
export function shape({
  name,
  layout = "list",
  isPlain = true,
  isImmutable = false,
  fixed = 0,
  membersOf,
  flawOf = extraProperty,
  holds = (object, members) => isSameList(membersOf(object), members) && flawOf(object, false) === undefined,
  create,
  fill,
}: Partial<Shape> & Pick<Shape, "name" | "membersOf" | "create" | "fill">): Shape {
  return { name, layout, isPlain, isImmutable, fixed, membersOf, holds, flawOf, create, fill };
}

export function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

export function isKeyed({ layout }: Shape, members: Members): boolean {
  return layout === "list" ? members[0] === FIELDS : layout !== "bytes";
}

/** The key of the member at `position`, if it is a value under a string. Otherwise the position. */
export function keyAt(shape: Shape, members: Members, position: number): string | number {
  const key = position % 2 === 1 && isKeyed(shape, members) ? members[position - 1] : position;
  return typeof key === "string" ? key : position;
}

export function fieldsOf(object: object): unknown[] {
  const keys = Object.keys(object);
  const members = new Array<unknown>(keys.length * 2);
  for (let index = 0; index < keys.length; index++)
    members[index * 2 + 1] = (object as Fields)[(members[index * 2] = keys[index] as string)];
  return members;
}

/** Makes room for `members`. An object that takes no new keys keeps those of theirs that it has. */
export function clearFields(
  object: object,
  members: Members,
  keys: PropertyKey[] = Object.keys(object),
): void {
  const kept = Object.isExtensible(object)
    ? undefined
    : new Set(members.filter((_, position) => position % 2 === 0));
  for (const key of keys) if (!kept?.has(key)) Reflect.deleteProperty(object, key);
}

/** Unlike assigning, this passes by setters and read-only fields of the prototype. */
export function defineField(object: object, key: unknown, value: unknown, enumerable = true): void {
  const field = Object.isExtensible(object)
    ? { value, enumerable, writable: true, configurable: true }
    : { value };
  Object.defineProperty(object, key as string, field);
}

function fillFields(object: object, members: Members, start = 0): void {
  clearFields(object, members);
  for (let index = start; index < members.length; index += 2)
    setOwn(object, members[index] as string, members[index + 1]);
}

function holdsFields(object: object, members: Members): boolean {
  let position = 0;
  for (const key in object) {
    if (key !== members[position++] || !Object.is((object as Fields)[key], members[position++])) return false;
  }
  // Looking for a hidden field is cheap only in a small object.
  const hidesNone = position > 128 || Object.getOwnPropertyNames(object).length * 2 === position;
  return position === members.length && hidesNone && symbolKey(object) === undefined;
}

export function symbolKey(object: object): Flaw | undefined {
  return Object.getOwnPropertySymbols(object).length > 0 ? ["has a symbol key"] : undefined;
}

export function flawInFields(object: object): Flaw | undefined {
  for (const key of Object.getOwnPropertyNames(object)) {
    const field = Object.getOwnPropertyDescriptor(object, key) as PropertyDescriptor;
    if (!("value" in field)) return [field.get ? "is a getter" : "is a setter", key];
    if (!field.enumerable && !(key === "length" && Array.isArray(object)))
      return ["is a non-enumerable property", key];
  }
  return symbolKey(object);
}

function extraProperty(object: object): Flaw | undefined {
  const isBuiltIn = "subarray" in object ? /^\d+$/ : /^(lastIndex|constructor)$/;
  // A pipeline's state hides the methods that would change a frozen Map, Set or Date. They hold no data.
  const hidesMethod = (key: string): boolean =>
    Object.isFrozen(object) &&
    typeof Reflect.get(Object.getPrototypeOf(object) as object, key, object) === "function";
  const key = Object.getOwnPropertyNames(object).find((key) => !isBuiltIn.test(key) && !hidesMethod(key));
  return key === undefined ? symbolKey(object) : ["is an extra property of a built-in object", key];
}

function record(name: string, create: () => object): Shape {
  const [membersOf, holds, flawOf, fill] = [fieldsOf, holdsFields, flawInFields, fillFields];
  return shape({ name, layout: "fields", membersOf, holds, flawOf, create, fill });
}

export const OBJECT = record("Object", () => ({}));
export const DICTIONARY = record("Dictionary", () => Object.create(null) as object);

function elementsOf(object: object): Members {
  const array = object as unknown[];
  return isDense(array) ? array : [FIELDS, array.length, ...fieldsOf(array)];
}

export const ARRAY = shape({
  name: "Array",
  membersOf: elementsOf,
  holds: (array, members) => isSameList(elementsOf(array), members) && symbolKey(array) === undefined,
  // A push to a long list must not cost a look at the descriptor of every element.
  flawOf: (array, isNew) =>
    isNew || (array as unknown[]).length < 64 ? flawInFields(array) : symbolKey(array),
  create: () => [],
  fill(object, members) {
    const array = object as unknown[];
    const isOpen = Object.isExtensible(array);
    if (isOpen) array.length = 0;
    if (members[0] === FIELDS) {
      array.length = members[1] as number;
      fillFields(array, members, 2);
      return;
    }
    if (isOpen) clearFields(array, members);
    else array.length = members.length;
    for (let index = 0; index < members.length; index++) array[index] = members[index];
  },
});

const MAP = shape({
  name: "Map",
  layout: "map",
  membersOf(map) {
    const members: unknown[] = [];
    (map as Map<unknown, unknown>).forEach((value, key) => members.push(key, value));
    return members;
  },
  create: () => new Map(),
  fill(object, members) {
    const map = object as Map<unknown, unknown>;
    map.clear();
    for (let index = 0; index < members.length; index += 2) map.set(members[index], members[index + 1]);
  },
});
const SET = shape({
  name: "Set",
  membersOf: (set) => [...(set as Set<unknown>)],
  create: () => new Set(),
  fill(set, members) {
    (set as Set<unknown>).clear();
    for (const member of members) (set as Set<unknown>).add(member);
  },
});
const DATE = shape({
  name: "Date",
  membersOf: (date) => [(date as Date).getTime()],
  create: () => new Date(0),
  fill: (date, [time]) => void (date as Date).setTime(time as number),
});
const REG_EXP = shape({
  name: "RegExp",
  fixed: 2,
  membersOf: (pattern) => [
    (pattern as RegExp).source,
    (pattern as RegExp).flags,
    (pattern as RegExp).lastIndex,
  ],
  create: ([source, flags]) => new RegExp(source as string, flags as string),
  fill: (pattern, members) => void ((pattern as RegExp).lastIndex = members[2] as number),
});
const ADDRESS = shape({
  name: "URL",
  membersOf: (url) => [(url as URL).href],
  create: () => new URL("about:blank"),
  fill: (url, [href]) => void ((url as URL).href = href as string),
});
const QUERY = shape({
  name: "URLSearchParams",
  membersOf: (query) => [(query as URLSearchParams).toString()],
  create: () => new URLSearchParams(),
  fill(object, [text]) {
    const query = object as URLSearchParams;
    for (const key of new Set(query.keys())) query.delete(key);
    for (const [key, value] of new URLSearchParams(text as string)) query.append(key, value);
  },
});

const CHUNK = 192;
const encodedBytes = new WeakMap<object, { bytes: Buffer; members: Members }>();

function bytesOf(object: object): Buffer {
  return ArrayBuffer.isView(object)
    ? Buffer.from(object.buffer, object.byteOffset, object.byteLength)
    : Buffer.from(object as ArrayBuffer);
}

/** The length, then the bytes in chunks, so that a small change is a small edit. Comparing is cheaper than encoding. */
function chunksOf(object: object): Members {
  const now = bytesOf(object);
  const known = encodedBytes.get(object);
  if (known?.bytes.equals(now)) return known.members;
  const members: unknown[] = [now.length];
  for (let start = 0; start < now.length; start += CHUNK) {
    const end = Math.min(start + CHUNK, now.length);
    const isSame =
      known?.bytes.length === now.length && now.compare(known.bytes, start, end, start, end) === 0;
    members.push(isSame ? known.members[members.length] : now.toString("base64", start, end));
  }
  encodedBytes.set(object, { bytes: Buffer.from(now), members });
  return members;
}

/** Listing a typed array's keys makes a string for each element. Node's comparison skips those. */
function flawInBytes(object: object): Flaw | undefined {
  const isBare = "subarray" in object && isDeepStrictEqual(object, (object as Uint8Array).subarray());
  return isBare ? undefined : extraProperty(object);
}

function bytes(name: string, view: (buffer: ArrayBuffer) => object): Shape {
  return shape({
    name,
    layout: "bytes",
    fixed: 1,
    membersOf: chunksOf,
    flawOf: flawInBytes,
    create: ([length]) => view(new ArrayBuffer(length as number)),
    fill(object, members) {
      const target = bytesOf(object);
      for (let index = 1; index < members.length; index++)
        target.write(members[index] as string, (index - 1) * CHUNK, "base64");
    },
  });
}

export const BUFFER = bytes("Buffer", (buffer) => Buffer.from(buffer));
const VIEWS = "Int8 Uint8 Uint8Clamped Int16 Uint16 Int32 Uint32 Float16 Float32 Float64 BigInt64 BigUint64"
  .split(" ")
  .map((element) => `${element}Array`)
  .concat("DataView")
  .map((name) => bytes(name, (buffer) => new (Reflect.get(globalThis, name) as typeof DataView)(buffer)));

export const builtInShapes = new Map(
  [OBJECT, DICTIONARY, ARRAY, MAP, SET, DATE, REG_EXP, ADDRESS, QUERY, BUFFER, ...VIEWS]
    .concat(bytes("ArrayBuffer", (buffer) => buffer))
    .map((shape) => [shape.name, shape]),
);
