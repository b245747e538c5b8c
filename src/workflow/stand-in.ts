import { isPlainObject, unwrap, viewed, type Execution } from "../internal.js";
import type { Fields, Stateful } from "./fields.js";

type Key = string | symbol;

/** A workflow's fields, by {@link slotOf}. */
export type Slots = Record<Key, unknown>;

/** The slot that holds the objects with which this lap's state began. It is no field's, and a durable run stores it. */
export const STATE_PARTS = "$parts of the state";

const ENGINE_KEYS = new Set(["prep", "exec", "execFallback", "post", "params", "name"]);

/** A field's key on the instance of the workflow's flow. Names that the engine uses there get a `$` prefix. */
export function slotOf(key: Key): Key {
  return typeof key === "string" && (ENGINE_KEYS.has(key) || key.startsWith("$")) ? `$${key}` : key;
}

function keyOf(slot: Key): Key {
  return typeof slot === "string" && slot.startsWith("$") ? slot.slice(1) : slot;
}

/**
 * A proxy that methods get as `this`: an object of the workflow's class whose fields are kept in `slots`. Once
 * `attempt` has timed out or been cancelled, using the state or a per-run field throws.
 */
export function standIn(
  fields: Fields,
  slots: Slots,
  stats: () => unknown,
  attempt?: Execution["scope"],
): Stateful {
  const check = (): void => {
    if (attempt?.isStopped) throw attempt.reason;
  };
  let view: object | undefined;
  const read = (slot: Key): unknown => {
    const value = slots[slot];
    if (attempt === undefined) return value;
    if (attempt.isStopped && (slot === "state" || value !== fields.fields()[slot])) check();
    if (slot !== "state" || typeof value !== "object" || value === null) return value;
    return unwrap(view) === value ? view : (view = viewOf(value, check));
  };
  const has = (key: Key): boolean => Object.hasOwn(slots, slotOf(key));
  const write = (key: Key, value: unknown) => (check(), Reflect.set(slots, slotOf(key), unwrap(value)));

  return new Proxy(fields.blank(), {
    get: (target, key, self): unknown =>
      has(key) ? read(slotOf(key)) : key === "stats" ? stats : Reflect.get(target, key, self),
    set: (target, key, value, self) => (has(key) ? write(key, value) : Reflect.set(target, key, value, self)),
    defineProperty: (target, key, field) =>
      "value" in field ? write(key, field.value) : Reflect.defineProperty(target, key, field),
    deleteProperty: (_target, key) => (check(), Reflect.deleteProperty(slots, slotOf(key))),
    has: (target, key) => has(key) || key in target,
    ownKeys: () => Reflect.ownKeys(slots).flatMap((slot) => (slot === STATE_PARTS ? [] : keyOf(slot))),
    getOwnPropertyDescriptor: (_target, key) =>
      has(key)
        ? { value: read(slotOf(key)), writable: true, enumerable: true, configurable: true }
        : undefined,
  });
}

/** A proxy of the state that calls `check` on each use: `this.state.x = await f()` reads `this.state` before it waits. */
function viewOf(state: object, check: () => void): object {
  // A method gets the state itself as `this`, since a proxy has neither its `#private` members nor a Map's entries.
  const method: ProxyHandler<() => unknown> = {
    apply: (target, self, args): unknown => (check(), Reflect.apply(target, unwrap(self), args)),
  };
  const view = new Proxy(state, {
    get(target, key): unknown {
      check();
      const value: unknown = Reflect.get(target, key);
      const isMethod = typeof value === "function" && key !== "constructor" && !Object.hasOwn(target, key);
      return isMethod && !isPlainObject(target) ? new Proxy(value as () => unknown, method) : value;
    },
    set: (target, key, value) => (check(), Reflect.set(target, key, unwrap(value))),
    deleteProperty: (target, key) => (check(), Reflect.deleteProperty(target, key)),
  });
  viewed.set(view, state);
  return view;
}
