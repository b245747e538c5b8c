// Finds the one lock that belongs to a state object.
import { SharedLock } from "./lock.js";

// A constructor that returns its argument lets a subclass put a private field on any object. That is as
// hidden and as collectable as a WeakMap entry, at a thirtieth of the cost.
// eslint-disable-next-line @typescript-eslint/no-extraneous-class
export class Existing {
  constructor(target: object) {
    return target;
  }
}

class Guarded extends Existing {
  readonly #lock = new SharedLock();

  static lockOf(shared: object): SharedLock {
    if (#lock in shared) return shared.#lock;
    try {
      return new Guarded(shared).#lock;
    } catch {
      // Some runtimes add no private field to a sealed object. Asking first would cost more than trying.
      if (!locksOfSealed.has(shared)) locksOfSealed.set(shared, new SharedLock());
      return locksOfSealed.get(shared) as SharedLock;
    }
  }
}

const locksOfSealed = new WeakMap<object, SharedLock>();

// All copies of the package use the first one's locks. A change to what they call on a lock needs a new number.
const LOCKS = Symbol.for("flow-nodes.locks.1");
Reflect.defineProperty(globalThis, LOCKS, { value: Guarded });
const locks = (Reflect.get(globalThis, LOCKS) ?? Guarded) as typeof Guarded;

/** The lock that all runs on `shared` have in common. */
export function lockOf(shared: unknown): SharedLock {
  return typeof shared === "object" && shared !== null ? locks.lockOf(shared) : new SharedLock();
}

/** The state behind each proxy that a front end has made of one. A run works on the state itself, and takes its lock. */
export const viewed = new WeakMap<object, object>();

export function unwrap(value: unknown): unknown {
  return (typeof value === "object" && value !== null && viewed.get(value)) || value;
}
