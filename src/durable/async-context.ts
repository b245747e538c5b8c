// Node's async hooks say whose code is about to run, which comparing the state cannot.
import { createHook, executionAsyncResource, type HookCallbacks } from "node:async_hooks";
import { unrecorded } from "../support/unrecorded.js";

/** Is told when code that is not its own is about to run. */
export interface Watcher {
  onOutsider(): void;
}

/** A hook in flight, or a transaction's sections. Each has an async context of its own. */
export interface Actor {
  readonly watcher: Watcher;
  onResume(): void;
  /** How many tool loops it has going that are not recorded. */
  loops?: number;
}

/** The id of the library's own code. */
export const NOBODY = 0;

// A resource holds only a number, so that a socket that outlives its hook keeps no run in memory.
const ACTOR = Symbol("actor");
type Resource = Partial<Record<typeof ACTOR, number>>;

export const actors = new Map<number, Actor>();
/** Each is notified once, before the next timer or I/O callback that belongs to none of its actors. */
export const watchers = new Set<Watcher>();
/** Bun and Deno have only part of the async hooks, and say so in no other way. */
export const isTracking = !("Bun" in globalThis || "Deno" in globalThis);
let lastId = NOBODY;
let users = 0;

/** The actor whose code runs now, and those whose code has called it. */
let current = NOBODY;
const callers: number[] = [];

const callbacks: HookCallbacks = {
  init(_id, _type, _trigger, resource: Resource) {
    if (current !== NOBODY) resource[ACTOR] = current;
  },
  before() {
    const resource = executionAsyncResource() as Resource;
    const id = resource[ACTOR] ?? NOBODY;
    callers.push(current);
    current = NOBODY;
    // A promise always keeps its maker's context. A callback may be run by a connection that someone else opened.
    if (watchers.size > 0 && !("then" in resource)) {
      const own = actors.get(id)?.watcher;
      for (const watcher of watchers) if (watcher !== own && watchers.delete(watcher)) watcher.onOutsider();
    }
    resume(id);
  },
  after() {
    resume(callers.pop() ?? NOBODY);
  },
};
const hook = isTracking ? createHook(callbacks) : undefined;

function resume(id: number): void {
  current = NOBODY;
  if (id !== NOBODY) actors.get(id)?.onResume();
  current = id;
}

/** Follows async contexts until the returned function is called. That slows all promises a little. */
export function track(): () => void {
  if (users++ === 0) {
    unrecorded.onLoop = countLoop;
    // The hooks were turned off between a `before` and its `after`.
    callers.length = 0;
    current = NOBODY;
    hook?.enable();
  }
  return () => {
    if (--users === 0) hook?.disable();
  };
}

function countLoop(): (() => void) | undefined {
  const actor = actors.get(current);
  if (actor === undefined) return undefined;
  actor.loops = (actor.loops ?? 0) + 1;
  return () => {
    (actor.loops as number)--;
  };
}

export function newActorId(): number {
  return ++lastId;
}

/** Calls `call`, and makes all that it awaits or schedules this actor's. The caller resumes afterwards. */
export function runAs<Result>(id: number, call: () => Result): Result {
  const caller = current;
  current = id;
  try {
    return call();
  } finally {
    resume(caller);
  }
}
