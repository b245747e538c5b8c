import { cloneData, DEFINITION, isDense, setOwn } from "../internal.js";
import type { Heap, Pristine } from "./codec/index.js";

type Key = string | symbol;
export type Dictionary = Record<Key, unknown>;

/** In the stored object, the list of keys that have been deleted. */
const DELETED = "\0deleted";
/** In the stored object, the target itself, once something else that is stored holds that. */
export const SELF = "\0self";
/** Stands for a value that was not copied: a primitive, or something live. */
const SAME = "same";

/**
 * What differs between an instance's fields, or a run's params, and the originals that they were copied from.
 * Only that is stored, so a setting that no hook touches stays out of the store and can be changed on resuming.
 */
export class Overrides {
  /** What is stored. There is none until something differs. */
  stored: Dictionary | undefined;
  /** The number of the latest `visit`, so that one visit sees this only once. */
  visitedIn = 0;
  /** The keys of `originals`. */
  private readonly keys: Key[];
  /** For each of `keys`: what tells whether its value is still as it was copied. */
  private readonly pristine: (Pristine | typeof SAME | undefined)[];

  /** `onFirst` gets `stored` when it is created, still empty. */
  constructor(
    readonly target: Dictionary,
    readonly originals: Dictionary,
    readonly label: string,
    private readonly heap: Heap,
    private readonly onFirst: (stored: Dictionary) => void,
  ) {
    this.keys = keysOf(originals);
    this.pristine = this.keys.map((key) => this.pristineOf(key));
  }

  /**
   * Brings `stored` up to date. Data that is unchanged, but that the run holds elsewhere too, has to be stored
   * for its identity. That is no write, so it is added only `withAliases`. Tells whether a key was added.
   */
  update(withAliases: boolean): boolean {
    const { target, keys, originals } = this;
    if (this.isSameList()) return false;
    const size = withAliases ? this.size : Infinity;
    let deleted: Key[] | undefined;
    for (let position = 0; position < keys.length; position++) {
      const key = keys[position] as Key;
      if (!Object.hasOwn(target, key)) (deleted ??= []).push(key);
      else if (this.isDue(position, withAliases)) setOwn(this.open(), key, target[key]);
    }
    for (const key of keysOf(target))
      if (!Object.hasOwn(originals, key)) setOwn(this.open(), key, target[key]);
    if (deleted !== undefined) this.open()[DELETED] = JSON.stringify(deleted);
    if (withAliases && this.heap.idOf(target) !== undefined) this.open()[SELF] = target;
    for (const key in this.stored)
      if (key === DELETED ? deleted === undefined : key !== SELF && !Object.hasOwn(target, key))
        Reflect.deleteProperty(this.stored, key);
    return withAliases && this.size > size;
  }

  /** Makes the target what `stored` says. */
  restore(): void {
    const { target } = this;
    const { [DELETED]: deleted = "[]", [SELF]: _self, ...values } = this.stored ?? {};
    const wanted: Dictionary = { ...this.originals, ...values };
    for (const key of JSON.parse(deleted as string) as string[]) Reflect.deleteProperty(wanted, key);
    for (const key of [...keysOf(target), ...this.keys])
      if (!Object.hasOwn(wanted, key)) Reflect.deleteProperty(target, key);
    this.keys.forEach((key, position) => {
      if (Object.hasOwn(values, key)) setOwn(target, key, wanted[key]);
      else if (Object.hasOwn(wanted, key) && !(Object.hasOwn(target, key) && this.isUntouched(position))) {
        setOwn(target, key, cloneData(wanted[key]));
        this.pristine[position] = this.pristineOf(key);
      }
    });
    for (const key of keysOf(values)) setOwn(target, key, wanted[key]);
    if (Array.isArray(target)) target.length = Object.keys(wanted).length;
  }

  /** Params that are a long list of texts or numbers are compared for each item of their batch. */
  private isSameList(): boolean {
    const { target, originals } = this;
    if (!Array.isArray(target) || !Array.isArray(originals) || this.stored !== undefined) return false;
    const isSame = target.length === originals.length && target.every((item, at) => item === originals[at]);
    return isSame && isDense(target) && this.heap.idOf(target) === undefined;
  }

  private get size(): number {
    return this.stored ? Object.keys(this.stored).length : 0;
  }

  private pristineOf(key: Key): Pristine | typeof SAME | undefined {
    const value = this.target[key];
    return Object.is(value, this.originals[key]) ? SAME : this.heap.pristine(value, this.originals[key]);
  }

  private isUntouched(position: number): boolean {
    const key = this.keys[position] as Key;
    const value = this.target[key];
    const pristine = this.pristine[position];
    return pristine === SAME ? Object.is(value, this.originals[key]) : pristine?.matches(value) === true;
  }

  private open(): Dictionary {
    if (this.stored === undefined) this.onFirst((this.stored = {}));
    return this.stored;
  }

  /** Whether a key of the originals has to be in `stored`. */
  private isDue(position: number, withAliases: boolean): boolean {
    const { heap, stored } = this;
    const key = this.keys[position] as Key;
    const value = this.target[key];
    const pristine = this.pristine[position];
    if (stored !== undefined && Object.hasOwn(stored, key)) return true;
    if (pristine === SAME) return !this.isUntouched(position);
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
