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
  readonly fields = new Map<PropertyKey, { field: PropertyDescriptor; getter: () => unknown }>();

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
    // eslint-disable-next-line @typescript-eslint/no-unused-vars -- listing the keys is what does it
    if (++this.uses === 3) for (const _ in Object.create(this.node));
    return new Watch(instance, this.ring);
  }

  /** `prototype` is from {@link guardedPrototype}, which the nodes of a class can share. */
  install(prototype = guardedPrototype(Object.getPrototypeOf(this.node) as object, () => this)): this {
    const { node, name } = this;
    if (!Reflect.setPrototypeOf(node, prototype))
      throw new UsageError(`"${name}" is frozen or sealed, so its fields cannot be kept apart between runs.`);
    for (const key of Reflect.ownKeys(node)) if (key !== DEFINITION) this.guardField(key);
    return this;
  }

  guardField(key: PropertyKey): void {
    const field = Object.getOwnPropertyDescriptor(this.node, key);
    if (field === undefined || !("value" in field)) return;
    const getter = (): unknown => this.check(key, field.value);
    this.fields.set(key, { field, getter });
    Reflect.defineProperty(this.node, key, {
      get: getter,
      set: (value: unknown) => {
        this.check(key, WRITE);
        field.value = value;
      },
    });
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

/** A node's own field as it would be without its guard. */
export function fieldOf(node: object, key: PropertyKey, guard: FieldGuard | undefined): PropertyDescriptor {
  const field = Object.getOwnPropertyDescriptor(node, key) ?? {};
  const guarded = guard?.fields.get(key);
  return guarded && guarded.getter === field.get ? guarded.field : field;
}

/** Fields that only hooks assign are missing from the node, so its prototype has to notice them. */
export function guardedPrototype(base: object, guardOf: (node: object) => FieldGuard | undefined): object {
  const ownGuardOf = (receiver: object): FieldGuard | undefined => {
    const guard = guardOf(receiver);
    return guard?.node === receiver ? guard : undefined;
  };
  return new Proxy(Object.create(base) as object, {
    get(target, key, receiver: object): unknown {
      const value: unknown = Reflect.get(target, key, receiver);
      const guard = key === DEFINITION ? undefined : ownGuardOf(receiver);
      return guard ? guard.check(key, value) : value;
    },
    set(target, key, value: unknown, receiver: object) {
      const guard = ownGuardOf(receiver);
      guard?.check(key, WRITE);
      const isSet = Reflect.set(target, key, value, receiver);
      guard?.guardField(key);
      return isSet;
    },
  });
}
