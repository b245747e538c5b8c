import { DEFAULT_HOOKS, Item, Pass, Pool, type Execution } from "../internal.js";
import { newActorId } from "./async-context.js";
import type { Calls } from "./calls.js";
import type { Snapshot } from "./codec/index.js";
import type { Frame } from "./image.js";
import type { LiveValues } from "./names.js";
import type { Overrides } from "./overrides.js";
import type { IdleTracker } from "./idle-tracker.js";
import type { Offer } from "./waits.js";

/** The recorder's state for one step or batch item. */
export class Place {
  /** Where it is stored. A batch node's item has no frame until it uses `ctx.lock` or an inner run. */
  frame: Frame | undefined;
  /** The top step of its run, or its batch-flow pass: where `ctx.local` and the nodes' fields are recorded. */
  home: Place;
  /** Its path from `home`, without laps. The node's fields are stored under this name. */
  route = "";
  fields: Overrides | undefined;
  params: Overrides | undefined;
  /** `ctx.local`. Set only on a `home`. */
  local: object | undefined;
  liveValues: LiveValues;
  /** Its `prep` or `exec` that has started and is not recorded yet. */
  hook: Hook | undefined;
  calls: Calls | undefined;
  idleTracker: IdleTracker | undefined;
  /** Its `post` is running, or its `prep` is and has not awaited yet. See `Transaction`. */
  isInSection = false;
  /** Set while a repeated `prep` sees the values that were handed on to it. Restores the current state. */
  endLending: (() => void) | undefined;
  /** The answer or message that its `post` is about to get. */
  offer: Offer | undefined;
  /** Its hooks are not recorded one by one, but all together after `post`. */
  isWhole = false;
  /** If its `prep` could not be recorded: why, and a fingerprint of the data that it has given. */
  unrecorded: { obstacle: Error; print: string } | undefined;
  /** Its `prep` did nothing but read, so that a failure may give it another call. */
  mayPrepAgain = false;
  /** The run may go on after a failure here. Its writes must be undoable, so it shares no transaction. */
  readonly survivesFailure: boolean;
  /** An error edge of this run takes a failure here. */
  readonly isCaught: boolean;
  /** The pass whose fallback takes a failure here. */
  readonly fallback: Place | undefined;
  /** A failure here ends an item of a batch with `failFast: false`, which keeps it for a later start. */
  readonly keepsFailure: boolean;

  constructor(
    readonly execution: Execution,
    readonly outer: Place | undefined,
    liveValues?: LiveValues,
  ) {
    this.liveValues = liveValues ?? (outer as Place).liveValues;
    this.home = this.isTop || outer === undefined ? this : outer.home;
    const isInner = this.isTop && outer !== undefined;
    this.survivesFailure = isInner || outer?.survivesFailure === true || isRecoverablePass(execution);
    // A failure goes to the step's error edge, or else to its pass's fallback, or else where the outer step's would.
    const hasEdge = !(execution instanceof Item) && execution.vertex.onError !== undefined;
    const next = this.isTop || hasEdge ? undefined : outer;
    const hasFallback = fallsBack(next?.execution);
    const further = hasFallback ? undefined : next;
    this.isCaught = hasEdge || further?.isCaught === true;
    const isKept = stopsNoOther(execution) && !this.isCaught;
    this.keepsFailure = isKept || further?.keepsFailure === true;
    this.fallback = hasFallback ? next : isKept ? undefined : further?.fallback;
    execution.extras.record = this;
  }

  /** Whether it is the top step of a run. */
  get isTop(): boolean {
    return this.execution === this.execution.run.root;
  }

  /** Whether nothing else in the run is at work, or can start before it has ended. */
  get isAlone(): boolean {
    return isAloneIn(this.execution, undefined);
  }

  /** Whether it is the only work in an inner run, and so may change that run's input and state. */
  get hasInnerRunAlone(): boolean {
    const { root, parent } = this.execution.run;
    return parent !== undefined && (this.isTop || isAloneIn(this.execution, placeOf(root)));
  }

  /** Whether the next start runs it again if it returns a failure, as a DAG's step does. */
  get repeatsOnFailure(): boolean {
    return !this.isCaught && this.execution.definition.adapter?.wouldRepeat?.(this.execution) === true;
  }

  /** The error in a DAG step's result, if the next start runs that step again. */
  get returnedFailure(): unknown {
    const { definition, result } = this.execution;
    return result !== undefined && this.repeatsOnFailure
      ? definition.adapter?.failureIn?.(result)
      : undefined;
  }

  /** Whether this is `other`, or is inside it. */
  isWithin(other: Place): boolean {
    let place = this as Place | undefined;
    while (place !== undefined && place !== other) place = place.outer;
    return place !== undefined;
  }
}

/** A hook in flight, until it is recorded: a `prep` after its first `await`, or `exec` with its retries and fallback. */
export class Hook {
  readonly id = newActorId();
  /** The objects that it has changed, which nobody else may store. */
  readonly held = new Set<object>();
  /** Other work has been in flight beside it since the state was last seen unchanged. */
  hasOverlapped = false;
  /** It has several inner runs going. */
  hasRunsAtOnce = false;
  /** Its item, or its inner run's state and input, as they were when its code last stopped. See `Intrusions`. */
  ownSnapshot: Snapshot | undefined;
  /** How often its code has resumed while its inner runs were going. */
  turns = 0;
  /** The sum of the outer hooks' `turns` when `ownSnapshot` was taken. */
  outerTurns = 0;
  /** The new objects inside its held changes. Nobody else may change them, since a repeat would make them anew. */
  madeSnapshot: Snapshot | undefined;
  /** Once its fallback has begun: undoes the last attempt's stored writes, in case the fallback throws. */
  undoAttempt: (() => void) | undefined;
  /** It may reach the shared state through a closure, so the state is compared for it too. */
  hasState = false;
  /** It asks a lazy source for an item. */
  isPull = false;

  constructor(
    readonly place: Place,
    /** A `prep` is given the state itself. */
    public isPrep: boolean,
  ) {}

  /** Its code may still be running, but its value will be dropped. */
  get isCancelled(): boolean {
    return this.place.execution.scope.isStopped;
  }
}

export function placeOf(execution: Execution): Place {
  return execution.origin.extras.record as Place;
}

/** Whether nothing else is at work within `limit`, or in the whole run, or can start before this has ended. */
export function isAloneIn(execution: Execution, limit: Place | undefined): boolean {
  for (let { owner } = execution; ; { owner } = owner.parent) {
    // Even with one slot, an item that waits lets the next one start.
    if (owner instanceof Pool && owner.parent.definition.batch === "parallel") return false;
    if (owner instanceof Pass && (owner.busy + owner.idle > 1 || owner.hasWork)) return false;
    if (owner.parent === undefined || owner.parent === limit?.execution) return true;
    if (owner.parent.run !== owner.run && placeOf(owner.parent).hook?.hasRunsAtOnce) return false;
  }
}

/** Whether the other branches of this flow's pass finish after one has failed, since a later start takes the pass up again. */
export function outlastsFailure(flow: Execution): boolean {
  const { vertex, owner } = flow;
  if (vertex.definition.batch) return stopsNoOther(flow) && !fallsBack(flow) && !placeOf(flow).isCaught;
  return vertex.onError === undefined && owner instanceof Pass && owner.outlastsFailure === true;
}

function isRecoverablePass(execution: Execution): boolean {
  const isPass = execution instanceof Item && execution.definition.start !== undefined;
  return isPass && (stopsNoOther(execution) || fallsBack(execution));
}

/** Whether it is an item of a batch with `failFast: false`. */
export function stopsNoOther(execution: Execution): boolean {
  return execution instanceof Item && execution.options.failFast === false;
}

function fallsBack(execution: Execution | undefined): boolean {
  return execution instanceof Item && execution.instance.execFallback !== DEFAULT_HOOKS.execFallback;
}
