import { UsageError } from "../common/errors.js";
import { DEFINITION } from "../graph/definition.js";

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
  /** Only for an accessor or a hidden field, which assignment would not copy. */
  readonly descriptor: PropertyDescriptor | undefined;
  /** Cleared once the value has been found to be live, which is slow to find out. */
  mayBeData: boolean;
}

/** An instance at work. It is in a list with the others of its node, and in one with those of its run or pass. */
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

  check(key: string | symbol, value: unknown): unknown {
    for (let watch = this.latest; watch !== undefined; watch = watch.next) {
      const { instance } = watch;
      if (value !== WRITE && (!Object.hasOwn(instance, key) || Object.is(instance[key], value))) continue;
      const mistake = new UsageError(
        `this.${String(key)} of "${this.name}" was used on the node itself during a run, as an arrow ` +
          "or bound function does, so it is not the run's own. Use a plain method, read ctx.params, or keep what " +
          "all runs have in common in an object marked with share().",
      );
      (mistakes ??= new WeakMap()).set(instance, mistake);
      throw mistake;
    }
    return value;
  }

  // The proxy's traps. An assignment reaches `defineProperty` too.

  get(target: Fields, key: string | symbol, receiver: object): unknown {
    // Checking the library's own members would make each of many overlapping runs look at all the others.
    if (key === DEFINITION || key === "run" || key === "stream" || key === "setParams") return target[key];
    return this.check(key, Reflect.get(this.shown, key, receiver));
  }

  has(_target: Fields, key: string | symbol): boolean {
    if (!(key in this.shown)) this.check(key, MISSING);
    return key in this.shown;
  }

  ownKeys(target: Fields): (string | symbol)[] {
    for (const key of Object.keys(this.latest?.instance ?? {})) this.has(target, key);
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

  private change(key: string | symbol): void {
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
    fields.push(fieldOf(key, field.value, field.enumerable && "value" in field ? undefined : field));
  }
  return fields;
}
