// Computes format 1's fingerprints. Old logs hold them, so the output must never change.
import { hash } from "node:crypto";
import { stringify } from "devalue";
import { builtInName, isPlainObject, type Execution } from "../../internal.js";
import { storableByPrototype } from "../../support/storable.js";
import { isError } from "../codec/instances.js";
import { fieldsOf, isObject } from "../codec/shapes.js";

type Namer = (object: object) => string | undefined;
type Parts = [shape: string, members: readonly unknown[]];

/** `content` covers a value's data. `identity` has the ids of stored objects in place of their contents. */
export interface Print {
  content: string;
  identity: string | undefined;
}

const DIGEST_LENGTH = 22;
const MOST_MEMBERS_APART = 32;

/** An object's shape and members in format 1. `undefined` for an object that is not data, such as a client. */
export function partsOf(object: object): Parts | undefined {
  const name = builtInName(object);
  if (name === "Object") return [Object.getPrototypeOf(object) ? "object" : "dictionary", fieldsOf(object)];
  if (name === "Array") {
    const { length } = object as unknown[];
    const isDense = Object.keys(object).length === length;
    return isDense ? ["array", object as unknown[]] : ["odd array", ["length", length, ...fieldsOf(object)]];
  }
  if (name === "Map") return ["map", [...(object as Map<unknown, unknown>)].flat()];
  if (name === "Set") return ["set", [...(object as Set<unknown>)]];
  if (name === "Date") return ["date", [(object as Date).getTime()]];
  if (Buffer.isBuffer(object)) return ["buffer", [object.toString("base64")]];
  if (ArrayBuffer.isView(object)) {
    const { buffer, byteOffset, byteLength, constructor } = object;
    const View = constructor as typeof DataView;
    return ["bytes", [stringify(new View(buffer.slice(byteOffset, byteOffset + byteLength)))]];
  }
  if (name === "ArrayBuffer") return ["bytes", [stringify(object)]];
  if (/^(RegExp|URL|URLSearchParams)$/.test(name ?? "")) return ["value", [stringify(object)]];
  if (isError(object)) return ["error", [(object as Error).name, (object as Error).message]];
  const ours = storableByPrototype.get(Object.getPrototypeOf(object));
  return ours && [ours.name, fieldsOf(object)];
}

export function isData(value: unknown): boolean {
  const values = new Set([value]);
  for (const each of values) {
    const members = isObject(each) ? partsOf(each)?.[1] : typeof each === "function" ? undefined : [];
    if (members === undefined) return false;
    for (const member of members) values.add(member);
  }
  return true;
}

export function digest(text: string): string {
  return hash("sha256", Buffer.from(text, "utf16le"), "base64url").slice(0, DIGEST_LENGTH);
}

/** Spells a value out breadth first, and hashes it unless it is short. `nameOf` may replace an object by a name. */
export function fingerprint(root: unknown, nameOf: Namer): string {
  const numbers = new Map<object, number>();
  const values = [root];
  let text = "";
  for (const value of values) {
    if (typeof value === "string") text += `${value.length}"${value}`;
    else if (typeof value === "function") text += "f;";
    else if (!isObject(value)) text += `${(typeof value).charAt(0)}${String(value)};`;
    else if (numbers.has(value)) text += `#${numbers.get(value) ?? 0};`;
    else {
      numbers.set(value, numbers.size);
      const name = nameOf(value);
      const [kind, members] =
        name === undefined ? (partsOf(value) ?? partsOfInstance(value)) : [`=${name}`, []];
      text += `${kind}(${members.length})`;
      for (const member of members) values.push(member);
    }
  }
  return text.length < DIGEST_LENGTH ? text : digest(text);
}

/** Recovers a string or number from a fingerprint that was too short to be hashed. */
export function valueIn(print: string): string | number | undefined {
  const [, text, number] = /^\d+"(.*)$|^n(.*);$/s.exec(print) ?? [];
  return text ?? (number === undefined ? undefined : Number(number));
}

function partsOfInstance(object: object): Parts {
  const { constructor, toJSON } = object as { constructor?: { name: string }; toJSON?: unknown };
  return [
    `instance ${constructor?.name ?? ""}`,
    typeof toJSON === "function" ? [toJSON.call(object)] : fieldsOf(object),
  ];
}

/** Fingerprints the values of one hook: its prepared value, its items, its question or its inner runs. */
export class Printer {
  /** The key path of each object in the hook's params or node. Clients and the like are fingerprinted by that path. */
  private readonly supplied: Map<object, string>;
  /** A cache, since items often share a large object. */
  private readonly known = new Map<object, Print>();

  /** `idOf` gives the id that an object has in the old log. */
  constructor(
    { params, definition }: Execution,
    private readonly shared: unknown,
    private readonly idOf: Namer,
  ) {
    const names = (this.supplied = new Map([
      [params, "params"],
      [definition.node, "this"],
    ]));
    for (const [holder, name] of names) {
      if (holder !== definition.node && !isPlainObject(holder)) continue;
      for (const [key, value] of Object.entries(holder === definition.node ? definition.target : holder))
        if (isObject(value) && !names.has(value)) names.set(value, `${name}.${key}`);
    }
  }

  of(value: unknown): Print {
    if (!isObject(value)) return { content: fingerprint(value, this.idOf), identity: undefined };
    const members = value !== this.shared && isPlainObject(value) ? fieldsOf(value) : [];
    const parts = members.length <= MOST_MEMBERS_APART ? members.filter(isObject) : [];
    if (parts.length === 0) return this.ofWhole(value);
    const combine = (kind: keyof Print): string =>
      fingerprint(members, (part) =>
        part === members ? undefined : (this.ofWhole(part)[kind] ?? this.ofWhole(part).content),
      );
    const holdsStored = parts.some((part) => this.ofWhole(part).identity);
    return {
      content: combine("content"),
      identity: this.idOf(value)
        ? fingerprint(value, this.idOf)
        : holdsStored
          ? combine("identity")
          : undefined,
    };
  }

  /** What follows the `#` in a question's id. */
  ofQuestion(question: unknown): string {
    return digest(fingerprint(question, this.nameOfLive)).slice(0, 12);
  }

  private readonly nameOfLive: Namer = (object) =>
    this.supplied.has(object) && !partsOf(object) ? this.supplied.get(object) : undefined;

  private ofWhole(value: object): Print {
    let print = this.known.get(value);
    if (print !== undefined) return print;
    const nameOf: Namer = (object) => (object === this.shared ? "shared" : this.nameOfLive(object));
    const content = fingerprint(value, nameOf);
    const identity = fingerprint(value, (object) => nameOf(object) ?? this.idOf(object));
    this.known.set(value, (print = { content, identity: identity === content ? undefined : identity }));
    return print;
  }
}
