// Work that outlasts its run, as the rest of a failed `Promise.all` does, may have the workflow object as `this`.
// Only its async context tells it from the next run's code, and from the user's own.
import type { Stateful } from "./fields.js";

/** The async context of the methods of one run. */
export interface Origin {
  readonly workflow: Stateful;
  /** The run's own fields and state. */
  readonly members: Stateful;
  /** That of the workflow from whose method this one was started. */
  readonly outer: Origin | undefined;
  hasEnded: boolean;
}

// Not imported, so that workflows bundle for a browser, which has no async context.
const hooks = (globalThis.process as Partial<NodeJS.Process> | undefined)?.getBuiltinModule?.(
  "node:async_hooks",
);
const storage = hooks && new hooks.AsyncLocalStorage<Origin>();
export const hasAsyncContext = storage !== undefined;

// Before Node 24 an enabled storage slows every promise, so it is turned off when no work has an origin.
let origins = 0;
const collected = new FinalizationRegistry(() => --origins === 0 && storage?.disable());

export function newOrigin(workflow: Stateful, members: Stateful): Origin {
  let outer = storage?.getStore();
  // Runs that schedule each other would make an endless chain.
  while (outer?.hasEnded) outer = outer.outer;
  const origin = { workflow, members, outer, hasEnded: false };
  origins++;
  collected.register(origin, undefined);
  return origin;
}

export function callFrom(origin: Origin, call: () => unknown): unknown {
  return storage ? storage.run(origin, call) : call();
}

/** The fields and state of the ended run of `workflow` that has left the current code going, if one has. */
export function outlasted(workflow: Stateful): Stateful | undefined {
  let origin = storage?.getStore();
  while (origin !== undefined && origin.workflow !== workflow) origin = origin.outer;
  return origin?.hasEnded ? origin.members : undefined;
}
