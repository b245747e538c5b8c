import { UsageError } from "../common/errors.js";
import { DEFINITION, type Definition } from "../graph/definition.js";

let mistakes: WeakMap<object, UsageError> | undefined;

/** A refusal fails the step even if something has caught it, as a circuit breaker would. */
export function throwIfMisused(instance: object): void {
  const mistake = mistakes?.get(instance);
  if (mistake !== undefined) throw mistake;
}

export type Fields = Record<string | symbol, unknown>;

/** One of a node's own properties. */
export interface Field {
  readonly key: string | symbol;
  readonly value: unknown;
  /** Only for what assignment would not copy: an accessor, a field that hides one, or one that is not enumerable. */
  readonly descriptor: PropertyDescriptor | undefined;
  /** Cleared once the value has been found to be live, which is slow to find out. */
  mayBeData: boolean;
}

/** A node's instance in a live run. `previous` and `next` link its node's instances, and `earlier` those of its run or pass. */
export interface Watch {
  readonly instance: Fields;
  readonly guard: FieldGuard;
  previous: Watch | undefined;
  next: Watch | undefined;
  readonly earlier: Watch | undefined;
}

// Stand for the value of a field that is being changed, and of one that the node lacks.
const WRITE = Symbol();
const MISSING = Symbol();

/**
 * Finds code that is tied to the node itself, such as an arrow or bound function, by what it does. It is the handler
 * of the proxy that a node's constructor gives. While the node has instances at work, none of its fields may be
 * changed, and one may be read only if all of them have the same value in it.
 */
export class FieldGuard implements ProxyHandler<Fields> {
  /** Served by the proxy, since a real property would show in logs and comparisons. */
  definition: Definition | undefined = undefined;
  protected listed: Field[] | undefined = undefined;
  private latest: Watch | undefined = undefined;
  /** What the proxy shows: the node, unless a subclass puts another object in its place. */
  protected shown: Fields;

  /** `target` is the node behind its proxy. */
  constructor(
    readonly target: Fields,
    readonly name: string,
  ) {
    this.shown = target;
  }

  get isIdle(): boolean {
    return this.latest === undefined;
  }

  /** The node's own properties. They are listed again only after a change. */
  get list(): Field[] {
    return (this.listed ??= listFields(this.target));
  }

  watch(instance: object, earlier?: Watch): Watch {
    const next = this.latest;
    const watch = { instance: instance as Fields, guard: this, previous: undefined, next, earlier };
    if (next !== undefined) next.previous = watch;
    return (this.latest = watch);
  }

  unwatch({ previous, next }: Watch): void {
    if (next !== undefined) next.previous = previous;
    if (previous === undefined) this.latest = next;
    else previous.next = next;
  }

  /** Passes on the value of a field of the node, if that is every run's. */
  check(key: string | symbol, value: unknown): unknown {
    if (this.agrees(key, value)) return value;
    const mistake = this.refusal(key);
    // There is no telling which run's code this is, so all of them fail.
    for (let watch = this.latest; watch !== undefined; watch = watch.next)
      (mistakes ??= new WeakMap()).set(watch.instance, mistake);
    throw mistake;
  }

  protected agrees(key: string | symbol, value: unknown): boolean {
    for (let watch = this.latest; watch !== undefined; watch = watch.next) {
      const { instance } = watch;
      if (value === WRITE || (Object.hasOwn(instance, key) && !Object.is(instance[key], value))) return false;
    }
    return true;
  }

  refusal(key: string | symbol): UsageError {
    return new UsageError(
      `this.${String(key)} of "${this.name}" was used on the node itself during a run, as an arrow ` +
        "or bound function does, so it is not the run's own. Use a plain method, read ctx.params, or keep what " +
        "all runs have in common in an object marked with share().",
    );
  }

  // The proxy's traps. An assignment reaches `defineProperty` too.

  get(target: Fields, key: string | symbol, receiver: object): unknown {
    if (key === DEFINITION) return this.definition;
    // Checking the library's own members would make each of many overlapping runs look at all the others.
    if (key === "run" || key === "stream" || key === "setParams") return target[key];
    return this.check(key, Reflect.get(this.shown, key, receiver));
  }

  has(_target: Fields, key: string | symbol): boolean {
    if (key === DEFINITION || key in this.shown) return true;
    this.check(key, MISSING);
    return false;
  }

  getOwnPropertyDescriptor(_target: Fields, key: string | symbol): PropertyDescriptor | undefined {
    const field = Reflect.getOwnPropertyDescriptor(this.shown, key);
    if (key !== "params" && key !== DEFINITION && !field?.get) this.check(key, field ? field.value : MISSING);
    return field;
  }

  /** Loggers and test tools list fields, and catch what that throws. So this refusal fails no run. */
  ownKeys(): (string | symbol)[] {
    for (const key of Object.keys(this.latest?.instance ?? {}))
      if (key !== "params" && !this.agrees(key, key in this.shown ? this.shown[key] : MISSING))
        throw this.refusal(key);
    return Reflect.ownKeys(this.shown);
  }

  defineProperty(_target: Fields, key: string | symbol, field: PropertyDescriptor): boolean {
    this.change(key);
    return Reflect.defineProperty(this.shown, key, field);
  }

  deleteProperty(_target: Fields, key: string | symbol): boolean {
    this.change(key);
    return Reflect.deleteProperty(this.shown, key);
  }

  protected change(key: string | symbol): void {
    this.check(key, WRITE);
    if (this.shown === this.target) this.listed = undefined;
  }
}

export function fieldOf(key: string | symbol, value: unknown, descriptor?: PropertyDescriptor): Field {
  return { key, value, descriptor, mayBeData: typeof value === "object" && value !== null };
}

export function listFields(target: Fields): Field[] {
  const fields: Field[] = [];
  for (const key of Reflect.ownKeys(target)) {
    if (key === DEFINITION) continue;
    const field = Object.getOwnPropertyDescriptor(target, key) as PropertyDescriptor;
    const isOrdinary = field.enumerable && "value" in field && !hidesAccessor(target, key);
    fields.push(fieldOf(key, field.value, isOrdinary ? undefined : field));
  }
  return fields;
}

function hidesAccessor(object: object, key: string | symbol): boolean {
  const prototype = Object.getPrototypeOf(object) as object | null;
  if (prototype === null || !(key in prototype)) return false;
  const inherited = Object.getOwnPropertyDescriptor(prototype, key);
  return inherited ? !("value" in inherited) : hidesAccessor(prototype, key);
}
