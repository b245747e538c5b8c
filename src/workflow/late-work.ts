// Work that outlasts its run, as the rest of a failed `Promise.all` does, may have the workflow object as `this`.
// Only its async context tells it from the next run's code, and from the user's own.

/** The async context of one run's methods. It holds nothing of the run, since timers and sockets keep it alive. */
export interface Origin {
  /** That of the workflow from whose method this one was started. */
  outer: Origin | undefined;
  /** The run has ended, and so have all of its methods. */
  hasEnded: boolean;
}

// Not imported, so that workflows bundle for a browser, which has no async context.
const hooks = (globalThis.process as Partial<NodeJS.Process> | undefined)?.getBuiltinModule?.(
  "node:async_hooks",
);
const storage = hooks && new hooks.AsyncLocalStorage<Origin | undefined>();

// Before Node 24 a storage that is `enabled` slows every promise, so it is turned off when no work has an origin.
let alive = 0;
const collected =
  storage && "enabled" in storage
    ? new FinalizationRegistry(() => --alive === 0 && storage.disable())
    : undefined;

/** Tells which of one workflow's runs the current code comes from. `Run` is what is kept for each. */
export class Origins<Run> {
  private stopping: Origin | undefined = undefined;
  private readonly runs = new WeakMap<Origin, Run>();

  add(run: Run): Origin {
    const origin = { outer: storage?.getStore(), hasEnded: false };
    // Runs that start each other would make an endless chain.
    for (let link: Origin | undefined = origin; link; link = link.outer)
      while (link.outer?.hasEnded) link.outer = link.outer.outer;
    alive++;
    collected?.register(origin, undefined);
    this.runs.set(origin, run);
    return origin;
  }

  current(): [run: Run, origin: Origin] | undefined {
    let origin = storage?.getStore();
    while (origin !== undefined && !this.runs.has(origin)) origin = origin.outer;
    origin ??= this.stopping;
    return origin && [this.runs.get(origin) as Run, origin];
  }

  /** Call when a run is cancelled. Its signals' listeners are called next, in the context of whoever has done that. */
  stop(origin: Origin): void {
    this.stopping = origin;
    void Promise.resolve().then(() => (this.stopping = undefined));
  }

  /** From here on, code that an ended run has left going counts as the user's. */
  leave(): void {
    const [, origin] = this.current() ?? [];
    if (origin?.hasEnded) storage?.enterWith(origin.outer);
  }
}

export function callFrom(origin: Origin, call: () => unknown): unknown {
  return storage ? storage.run(origin, call) : call();
}
