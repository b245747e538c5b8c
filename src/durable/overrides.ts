import { cloneData, DEFINITION, setOwn } from "../internal.js";
import type { Heap, Pristine } from "./codec/index.js";

type Key = string | symbol;
export type Dictionary = Record<Key, unknown>;

/** In the stored object, the list of keys that have been deleted. */
const DELETED = "\0deleted";
/** Stands for a value that was not copied: a primitive, or something live. */
const SAME = "same";

/**
 * What differs between an instance's fields, or a run's params, and the originals that they were copied from.
 * Only that is stored, so a setting that no hook touches stays out of the store and can be changed on resuming.
 */
export class Overrides {
  /** What is stored. There is none until something differs. */
  stored: Dictionary | undefined;
  /** Told of `stored` while that is still empty. */
  onFirst: (stored: Dictionary) => void = () => undefined;
  /** Has each key of the originals. */
  private readonly pristine = new Map<Key, Pristine | typeof SAME | undefined>();

  constructor(
    readonly target: Dictionary,
    readonly originals: Dictionary,
    readonly label: string,
    private readonly heap: Heap,
  ) {
    for (const key of keysOf(originals)) this.note(key);
  }

  /**
   * Brings `stored` up to date. Data that is unchanged, but that the run holds elsewhere too, has to be stored
   * for its identity. That is no write, so it is added only `withAliases`. Tells whether a key was added.
   */
  update(withAliases: boolean): boolean {
    const { target, pristine } = this;
    const sizeOf = (): number => (this.stored ? Object.keys(this.stored).length : 0);
    const size = withAliases ? sizeOf() : Infinity;
    const deleted: Key[] = [];
    for (const key of pristine.keys()) {
      if (!Object.hasOwn(target, key)) deleted.push(key);
      else if (this.isDue(key, withAliases)) setOwn(this.open(), key, target[key]);
    }
    for (const key of keysOf(target)) if (!pristine.has(key)) setOwn(this.open(), key, target[key]);
    if (deleted.length > 0) this.open()[DELETED] = JSON.stringify(deleted);
    for (const key in this.stored)
      if (key === DELETED ? deleted.length === 0 : !Object.hasOwn(target, key))
        Reflect.deleteProperty(this.stored, key);
    return withAliases && sizeOf() > size;
  }

  /** Makes the target what `stored` says. */
  restore(): void {
    const { target } = this;
    const { [DELETED]: deleted = "[]", ...values } = this.stored ?? {};
    const wanted: Dictionary = { ...this.originals, ...values };
    for (const key of JSON.parse(deleted as string) as string[]) Reflect.deleteProperty(wanted, key);
    for (const key of [...keysOf(target), ...this.pristine.keys()])
      if (!Object.hasOwn(wanted, key)) Reflect.deleteProperty(target, key);
    for (const key of keysOf(wanted)) {
      if (Object.hasOwn(values, key)) setOwn(target, key, wanted[key]);
      else if (!Object.hasOwn(target, key) || !this.isUntouched(key)) {
        setOwn(target, key, cloneData(wanted[key]));
        this.note(key);
      }
    }
    if (Array.isArray(target)) target.length = Object.keys(wanted).length;
  }

  private note(key: Key): void {
    const [value, original] = [this.target[key], this.originals[key]];
    this.pristine.set(key, Object.is(value, original) ? SAME : this.heap.pristine(value, original));
  }

  private isUntouched(key: Key): boolean {
    const [value, pristine] = [this.target[key], this.pristine.get(key)];
    return pristine === SAME ? Object.is(value, this.originals[key]) : pristine?.matches(value) === true;
  }

  private open(): Dictionary {
    if (this.stored === undefined) this.onFirst((this.stored = {}));
    return this.stored;
  }

  /** Whether a key of the originals has to be in `stored`. */
  private isDue(key: Key, withAliases: boolean): boolean {
    const { heap, stored } = this;
    const [value, pristine] = [this.target[key], this.pristine.get(key)];
    if (stored !== undefined && Object.hasOwn(stored, key)) return true;
    if (pristine === SAME) return !this.isUntouched(key);
    // The heap itself compares an object that it knows.
    if (!withAliases && value === pristine?.value && heap.idOf(value) !== undefined) return false;
    if (!pristine?.matches(value)) return true;
    return withAliases && pristine.objects.some((object) => heap.idOf(object) !== undefined);
  }
}

/** A changed field under a symbol is put in `stored` like any other, and storing that is then refused by its path. */
function keysOf(object: object): Key[] {
  const keys: Key[] = Object.keys(object);
  for (const key of Object.getOwnPropertySymbols(object))
    if (key !== DEFINITION && Object.prototype.propertyIsEnumerable.call(object, key)) keys.push(key);
  return keys;
}
