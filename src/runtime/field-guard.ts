import { UsageError } from "../common/errors.js";
import { DEFINITION } from "../graph/definition.js";

let isGuarding = true;

/** Lets the library itself read nodes that are running. */
export function withoutGuards<Result>(read: () => Result): Result {
  const wasGuarding = isGuarding;
  isGuarding = false;
  try {
    return read();
  } finally {
    isGuarding = wasGuarding;
  }
}

let mistakes: WeakMap<object, UsageError> | undefined;

/** A refusal fails the step even if something has caught it, as a circuit breaker would. */
export function throwIfMisused(instance: object): void {
  const mistake = mistakes?.get(instance);
  if (mistake !== undefined) throw mistake;
}

/** Stands for the value of a field that is being assigned. */
const WRITE = Symbol();

/** An instance at work, in a ring with the others of its node. A `Set` would cost a sixth of a step. */
export class Watch {
  next: Watch = this;
  private previous: Watch = this;

  constructor(
    readonly instance: object,
    after?: Watch,
  ) {
    if (after === undefined) return;
    this.previous = after;
    this.next = after.next;
    after.next = after.next.previous = this;
  }

  end(): void {
    this.previous.next = this.next;
    this.next.previous = this.previous;
    this.next = this.previous = this;
  }
}

/**
 * Finds code that is tied to the node itself, such as an arrow or bound function, by what it does. While the
 * node has instances at work, a field of the node may be read only if all of them have the same value in it.
 */
export class FieldGuard {
  private readonly ring = new Watch(this);
  /** The node's own fields, for which it now has accessors. */
  readonly fields = new Map<PropertyKey, PropertyDescriptor>();

  private uses = 0;

  constructor(
    readonly node: object,
    private readonly name: string,
  ) {}

  get isIdle(): boolean {
    return this.ring.next === this.ring;
  }

  watch(instance: object): Watch {
    // Accessors make the node a hash table, which is slow to copy from. V8 mends that in a prototype.
    if (++this.uses === 3) for (const _ in Object.create(this.node));
    return new Watch(instance, this.ring);
  }

  install(traps = new Traps(Object.getPrototypeOf(this.node) as object, () => this)): this {
    const { node, name } = this;
    if (!Reflect.setPrototypeOf(node, traps.prototype))
      throw new UsageError(`"${name}" is frozen or sealed, so its fields cannot be kept apart between runs.`);
    for (const key of Reflect.ownKeys(node)) if (key !== DEFINITION) traps.guardField(this, key);
    return this;
  }

  check(key: PropertyKey, value: unknown): unknown {
    if (!isGuarding) return value;
    for (let watch = this.ring.next; watch !== this.ring; watch = watch.next) {
      const { instance } = watch;
      const own = Object.getOwnPropertyDescriptor(instance, key);
      if (value !== WRITE && (own === undefined || Object.is(own.value, value))) continue;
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
}

/** The prototype and accessors that lead each use of a node to its guard. The nodes of a class can share them. */
export class Traps {
  /** Fields that only hooks assign are missing from the node, so its prototype has to notice them. */
  readonly prototype: object;
  private readonly accessors = new Map<PropertyKey, PropertyDescriptor>();

  constructor(
    base: object,
    private readonly guardOf: (node: object) => FieldGuard | undefined,
  ) {
    const ownGuardOf = (receiver: object): FieldGuard | undefined => {
      const guard = guardOf(receiver);
      return guard?.node === receiver ? guard : undefined;
    };
    this.prototype = new Proxy(Object.create(base) as object, {
      get: (target, key, receiver: object): unknown => {
        const value: unknown = Reflect.get(target, key, receiver);
        const guard = key === DEFINITION ? undefined : ownGuardOf(receiver);
        return guard ? guard.check(key, value) : value;
      },
      set: (target, key, value: unknown, receiver: object) => {
        const guard = ownGuardOf(receiver);
        guard?.check(key, WRITE);
        const isSet = Reflect.set(target, key, value, receiver);
        if (guard) this.guardField(guard, key);
        return isSet;
      },
    });
  }

  guardField({ node, fields }: FieldGuard, key: PropertyKey): void {
    const field = Object.getOwnPropertyDescriptor(node, key);
    if (field === undefined || !("value" in field)) return;
    fields.set(key, field);
    if (!this.accessors.has(key)) this.accessors.set(key, this.accessorFor(key));
    Reflect.defineProperty(node, key, this.accessors.get(key) as PropertyDescriptor);
  }

  private accessorFor(key: PropertyKey): PropertyDescriptor & ThisType<object> {
    const guardOf = this.guardOf as (node: object) => FieldGuard;
    return {
      get() {
        const guard = guardOf(this);
        return guard.check(key, guard.fields.get(key)?.value);
      },
      set(value: unknown) {
        const guard = guardOf(this);
        guard.check(key, WRITE);
        (guard.fields.get(key) as PropertyDescriptor).value = value;
      },
    };
  }
}
