import { builtInName, Copier, Existing, isShared, UsageError } from "../internal.js";

/** Sealed objects that cannot take the private field, because a durable run restored them already frozen. */
const sealedLate = new WeakSet<object>();

/** Marks an object as deeply frozen ("sealed"), so that states can share it without copying or checking it again. */
class Sealed extends Existing {
  readonly #isSealed = true;

  static has(value: object): boolean {
    return #isSealed in value ? value.#isSealed : sealedLate.has(value);
  }
}

/** The methods that change an object even when it is frozen. */
const MUTATORS: Record<string, readonly string[] | undefined> = {
  Map: ["set", "delete", "clear"],
  Set: ["add", "delete", "clear"],
  Date: Object.getOwnPropertyNames(Date.prototype).filter((name) => name.startsWith("set")),
};
const FREEZABLE = new Set<unknown>(["Object", "Array", ...Object.keys(MUTATORS)]);

function refuseChange(): never {
  throw new UsageError("A pipeline's state is immutable. Change a copy, and pass that to state.update().");
}

/** The name of a value's built-in class. A shared object has none, since it is not data. */
export function kindOf(value: unknown): string | undefined {
  if (typeof value !== "object" || value === null || isShared(value)) return undefined;
  const prototype: unknown = Object.getPrototypeOf(value);
  if (prototype === Object.prototype) return "Object";
  return prototype === Array.prototype ? "Array" : builtInName(value);
}

/** Copies the data that is not sealed yet and can be frozen, and lists it. */
class OpenData extends Copier {
  readonly originals: object[] = [];
  readonly copies: object[] = [];

  override known(value: object): unknown {
    return Sealed.has(value) || !FREEZABLE.has(kindOf(value)) ? value : super.known(value);
  }

  /** V8 takes several times as long to mark and freeze an object that a spread has made. */
  protected override copyOfPlain(source: object): object {
    return Object.hasOwn(source, "__proto__") ? { ...source } : Object.assign({}, source);
  }

  override remember(original: object, copy: unknown): void {
    super.remember(original, copy);
    this.originals.push(original);
    this.copies.push(copy as object);
  }
}

/**
 * A deeply frozen copy of data, which leaves the caller's own objects as they were. Functions, binary data,
 * shared objects and instances of other classes stay as they are.
 */
export function seal<Value>(root: Value): Value {
  if (typeof root !== "object" || root === null) return root;
  const open = new OpenData();
  const copy = open.copy(root) as Value;
  open.copies.forEach(freeze);
  return copy;
}

/** Seals data that a durable run has restored. Copying it would break `===` between the states that share it. */
export function sealInPlace(root: unknown): void {
  const open = new OpenData();
  open.copy(root);
  for (const object of open.originals) {
    if (Object.isExtensible(object)) freeze(object);
    else sealedLate.add(object);
  }
}

function freeze(object: object): void {
  for (const name of MUTATORS[kindOf(object) ?? ""] ?? [])
    Object.defineProperty(object, name, { value: refuseChange });
  sealFlat(object);
}

/** Seals one object, and not what it contains. */
export function sealFlat<Value extends object>(object: Value): Value {
  return Object.freeze(new Sealed(object)) as unknown as Value;
}
