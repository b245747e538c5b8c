import {
  FlowError,
  isThenable,
  Item,
  UsageError,
  type Arrival,
  type Execution,
  type Run,
  type Step,
} from "../internal.js";
import { leftOverErrors } from "../support/cancelled-calls.js";
import { addNew } from "./add-new.js";
import {
  callsIn,
  forgetCalls,
  isCallOf,
  lockedTwice,
  nameOfCall,
  startedTwice,
  storedWithoutKey,
} from "./call-names.js";
import { Detacher } from "./detaching.js";
import { EndOrder, hasOutcome, noteEnd } from "./end-order.js";
import type { Hooks, Parts } from "./hooks.js";
import type { Frame } from "./image.js";
import { INNER, liveIn, LiveValues } from "./names.js";
import { Place, type Hook } from "./place.js";
import { givenTo, statesOf } from "./reach.js";
import { isCancelled, IdleTracker } from "./idle-tracker.js";
import { RunNames } from "./run-names.js";
import { findUnclaimed, owedCalls, startedInstead } from "./unclaimed.js";

/** Records an unfinished hook's locked calls and inner runs by name, so that a repeat of the hook does not redo them. */
export class Calls {
  readonly endOrder = new EndOrder();
  /** It has made a locked call, or started a run on the state. */
  hasWritten = false;
  /** The names used in this attempt. */
  private readonly claimed = new Set<string>();
  /** The records of earlier attempts, which no longer count. */
  private readonly spent = new Set<Frame>();
  /** The records that a failed attempt has left to its retry, which may also do without them. */
  private optional: Frame[] = [];
  private readonly firsts = new Map<string | undefined, Frame | undefined>();
  private readonly open = new Set<Run>();
  /** The runs that were still going when an attempt failed, as the others in a `Promise.all` are. */
  private leftOver: Run[] = [];
  /** A resumed run may work on a stored copy of its input. These copy its changes back to the hook's objects. */
  private readonly passingOn = new Set<() => boolean>();
  /** Failures whose errors would come back as another class. They are recorded only once a later call may depend on them. */
  private readonly lossyFailures: (() => void)[] = [];
  /** See `claim`. */
  private readonly ambiguous: Frame[];
  /** The unfinished runs for which the hook has been refused before, since it had not started them again. */
  private readonly missed: Frame[];
  private lastLap: number;
  private readonly names: RunNames;
  private readonly detacher: Detacher;

  constructor(
    private readonly parts: Parts,
    private readonly place: Place,
    private readonly hooks: Hooks,
  ) {
    this.lastLap = place.frame?.number("innerRuns") ?? 0;
    const recorded = callsIn(place.frame);
    this.ambiguous = recorded.filter((frame) => frame.has("ambiguous"));
    this.missed = recorded.filter((frame) => frame.has("missed"));
    this.names = new RunNames(parts.run, place, recorded);
    this.detacher = new Detacher(parts.run.heap, place, this.names.firstId);
  }

  lock(caller: Execution, fn: () => unknown, key: string | undefined): unknown {
    const { place } = this;
    const { run, transaction, writes, log } = this.parts;
    const name = nameOfCall(caller, `lock ${key ?? ""}`);
    const recorded = this.recorded(name);
    if (!this.claim(name, key) || recorded?.has("ambiguous")) throw lockedTwice(key, caller);
    this.hasWritten = true;
    if (recorded !== undefined)
      return this.detach(run.heap.revive(recorded.stored("value")), recorded, statesOf(place));

    this.dropOptional();
    const hook = place.hook as Hook;
    transaction.enter(place, false, hook);
    // Storing this call early would also store the hook's own earlier writes. If it is alone, all can wait for its end.
    const isAlone = place.isAlone && this.open.size === 0 && !(hook.isPrep && writes.suspended.size > 0);
    if ((hook.held.size > 0 || place.isWhole) && isAlone && transaction.withdraw()) {
      hook.hasState = true;
      return fn();
    }
    const from = run.image.objects.nextId;
    const succeed = (value: unknown): unknown => {
      let frame: Frame | undefined;
      transaction.record(place, () => {
        const stored = transaction.store(place, value, "the value of ctx.lock's function");
        frame = log.open(this.frameFor(caller), name, "value", stored, "from", from);
      });
      transaction.leave();
      return frame ? this.detach(value, frame, statesOf(place)) : value;
    };
    const fail = (error: unknown): never => {
      if (!transaction.undo(place)) transaction.refuse(place, error);
      transaction.leave();
      throw error;
    };
    let value: unknown;
    try {
      caller.throwIfStopped();
      this.refuseIfPrepRepeats();
      value = transaction.untilQuiet(place, fn());
    } catch (error) {
      fail(error);
    }
    return isThenable(value) ? Promise.resolve(value).then(succeed, fail) : succeed(value);
  }

  /** Records the start of an inner run, or restores it if it had begun. Returns the place of its top step. */
  startRun(root: Step): Place {
    const { run: inner, vertex } = root;
    const { run, transaction, writes, log } = this.parts;
    const { heap } = run;
    const { params, input } = inner.options;
    const key = inner.options.key?.toString();
    const caller = inner.parent as Execution;
    // The attempt's number would be recorded without the writes of the attempts before it.
    const losesWrites =
      (caller.attempt > 1 || caller.phase === "fallback") && this.place.hook?.held.size !== 0;
    this.hasWritten ||= heap.isState(inner.shared);
    if (heap.isState(inner.shared) || losesWrites) this.refuseIfPrepRepeats();
    run.names.liveValues = this.place.liveValues;
    const isRecorded = (identity: string): boolean => {
      const name = nameOfCall(caller, `run ${identity}`);
      return this.recorded(name) !== undefined && !this.claimed.has(name);
    };
    const [identity, ids] = key === undefined ? this.names.nameOf(root, isRecorded) : [key, []];
    const name = nameOfCall(caller, `run ${identity}`);
    if (key === undefined && !this.recorded(name) && this.isOwing(this.missed, vertex.name))
      throw startedInstead(vertex.name);
    if (!this.claim(name, key, vertex.name)) throw startedTwice(vertex.name, key, caller);
    const hook = this.place.hook as Hook;
    const starter = writes.running?.place.isWithin(this.place) ? writes.running : undefined;
    transaction.commit();
    // An open section's changes would pass for this hook's, unless a snapshot has set them apart.
    if (!transaction.isOpen || writes.sectionSnapshot)
      writes.check(
        { places: [this.place], states: inner.shared === caller.run.shared ? [this.place] : [] },
        hook,
      );
    hook.hasRunsAtOnce = this.open.size > 0;
    writes.suspend(hook);
    // Sections have to take turns also where their states differ, or their changes could not be told apart.
    inner.lock = caller.run.lock;

    let depth = 0;
    for (let outer = inner.parent; outer; outer = outer.run.parent) depth++;
    const given = { params, ...liveIn({ input, shared: inner.shared }, (object) => heap.isState(object)) };
    const place = new Place(
      root,
      this.place,
      new LiveValues(root.definition, given, this.place.liveValues, INNER.repeat(depth)),
    );
    const own = [inner.shared, input];
    const recorded = (place.frame = this.recorded(name));
    if (recorded === undefined) this.dropOptional();
    if (!this.firsts.has(vertex.name)) this.firsts.set(vertex.name, recorded);
    const lap = (root.lap = recorded?.number("lap") ?? ++this.lastLap);
    run.names.liveValues = place.liveValues;
    if (recorded !== undefined) {
      const objects = [...(recorded.child("objects")?.values ?? [])];
      const passOn = heap.adopt(
        own,
        objects.map(([path, stored]) => [JSON.parse(path as string) as string[], stored]),
        // An input often holds a module's constants, which all runs use.
        ([index]) => index === 1,
      );
      (root.arrivals as Arrival).data = heap.revive(recorded.stored("input"));
      if (passOn()) this.passingOn.add(passOn);
      this.detacher.borrow(inner, recorded.number("from") as number);
      if (caller.phase === "fallback") transaction.record(place, () => this.frameFor(caller));
    } else {
      transaction.record(place, () => {
        const from = run.image.objects.nextId;
        if (!inner.hasEnded) this.detacher.borrow(inner, from);
        const objects = heap.unknownIn(own).filter(([path]) => path.length > 0);
        const shared = transaction.store(place, inner.shared, "shared", caller.prepared);
        const stored = transaction.store(place, input, "input", caller.prepared);
        const frame = this.frameFor(caller);
        log.put(frame, "innerRuns", this.lastLap);
        place.frame = log.open(
          frame,
          name,
          "node",
          vertex.name,
          "lap",
          lap,
          "from",
          from,
          "shared",
          shared,
          "input",
          stored,
        );
        if (ids.length > 0) log.put(place.frame, "ids", JSON.stringify(ids));
        if (caller.phase === "exec" && caller.attempt > 1) log.put(place.frame, "ofAttempt", caller.attempt);
        const list = log.open(place.frame, "objects");
        for (const [path, object] of objects)
          log.put(list, JSON.stringify(path), heap.store(object, "shared"));
      });
    }
    this.open.add(inner);
    // A hook of an inner run may have used this hook's ctx as the parent. Both then wait for the run.
    for (const { place: waiter } of new Set([hook, starter ?? hook]))
      (waiter.idleTracker ??= new IdleTracker(waiter.execution)).add(inner);
    return place;
  }

  /** Records an inner run's failure, and detaches its objects, so that the hook's later changes leave its record alone. */
  endRun(place: Place, failure: { error: unknown } | undefined): void {
    const { run, transaction, writes, log } = this.parts;
    const inner = place.execution.run;
    this.open.delete(inner);
    this.detacher.giveBack(inner);
    if (isCancelled(inner, failure?.error)) return;
    transaction.record(place, () => {
      const { frame } = place;
      if (!failure || (frame && hasOutcome(frame))) return;
      const { problem, lossy } = run.heap.check(failure.error, "error") ?? {};
      const record = (): void => {
        log.put(frame, "failure", transaction.store(place, failure.error, "error"));
        noteEnd(log, frame);
      };
      if (problem !== undefined) return;
      if (lossy === undefined || this.open.size > 0) record();
      else this.lossyFailures.push(record);
    });
    const detach = (): void => {
      if (place.frame) this.detach([...givenTo(inner), inner.value, failure?.error], place.frame);
      for (const passOn of this.passingOn) if (!passOn()) this.passingOn.delete(passOn);
    };
    // A run that has succeeded is stored already, and its hook goes on at once. A failure reaches it later.
    if (failure === undefined) detach();
    else {
      transaction.whenClosed(() => {
        this.hooks.flush();
        detach();
      });
    }
    const { hook } = this.place;
    if (hook && this.open.size === 0) writes.start(hook);
  }

  /** Call when the hook has returned. Refuses an inner run that is unfinished, or was repeated under another name. */
  finish(): void {
    const { place } = this;
    const { run, transaction, log } = this.parts;
    if (place.execution.scope.isStopped) return;
    for (const inner of this.leftOver) {
      // The attempt may have failed before it awaited the run.
      inner.promise?.catch(() => undefined);
      const error = new FlowError(`Cancelled, since the attempt of ${place.execution.path} has failed.`);
      leftOverErrors.add(error);
      inner.stop(error);
    }
    const [running] = this.open;
    this.dropOptional();
    const owed = owedCalls(place, run.heap, this.claimed).filter((frame) => !this.spent.has(frame));
    const unclaimed = findUnclaimed(owed, this.claimed, this.firsts);
    const name = running?.root.vertex.name ?? unclaimed?.runs[0]?.text("node");
    if (name === undefined) return;
    const why =
      running || !unclaimed
        ? "is still going. Await it, and await several with Promise.allSettled if you catch their failure"
        : unclaimed.why;
    // What has been done twice cannot be undone, so the next start goes on. What is half done stops it before more is.
    if (!running && unclaimed) {
      const { runs, haveEnded } = unclaimed;
      const settle = (frame: Frame): void => (haveEnded ? log.close(frame) : log.put(frame, "missed", true));
      transaction.attempt(place, () => runs.forEach(settle));
    }
    transaction.refuse(place, new UsageError(`its hook has returned, but its inner run "${name}" ${why}.`));
  }

  /** Call after a failed attempt. Its runs may go on until the hook returns. Resolves when the hook has its slot back. */
  leaveRuns(): Promise<void> | undefined {
    this.leftOver = [...this.open];
    return this.place.idleTracker?.stopAwaiting();
  }

  /**
   * Call when an attempt has failed, inside a record if it `hasWritten`. A retry makes all calls anew. The old records
   * stay until the retry records something, since an agent's retry goes on from its failed loop.
   */
  endAttempt(execution: Execution, hasWritten: boolean): void {
    if (execution.phase === "exec") {
      const calls = callsIn(this.place.frame, "exec");
      const hasCalled = [...this.claimed].some((name) => isCallOf(name, "exec"));
      // A resumed attempt that fails before its first call has done nothing, so its retry resumes too.
      this.optional = hasCalled ? [] : calls;
      if (hasCalled) for (const frame of calls) this.spent.add(frame);
      for (const name of this.claimed) if (isCallOf(name, "exec")) this.claimed.delete(name);
    }
    if (hasWritten) this.frameFor(execution);
  }

  /** Call when the hook is recorded. */
  clear(): void {
    forgetCalls(this.parts.log, this.place.frame);
    this.place.calls = undefined;
  }

  /**
   * Returns whether this is the name's first use. If a call without a key is made twice, the first one's record is
   * marked. Once keys are added, nothing tells which keyed call it was, and that one would be made again.
   */
  private claim(name: string, key: string | undefined, flow?: string): boolean {
    const { log, transaction } = this.parts;
    if (key !== undefined && !this.recorded(name) && this.isOwing(this.ambiguous, flow))
      throw storedWithoutKey();
    if (addNew(this.claimed, name)) return true;
    if (key === undefined)
      transaction.record(this.place, () => log.put(this.recorded(name), "ambiguous", true));
    return false;
  }

  /** Whether the hook has yet to make one of these calls again: a run of `flow` or, with none, a locked call. */
  private isOwing(calls: readonly Frame[], flow: string | undefined): boolean {
    return calls.some(
      (frame) =>
        frame.text("node") === flow &&
        this.recorded(frame.key as string) === frame &&
        !this.claimed.has(frame.key as string),
    );
  }

  /** Call when the retry has gone its own way. */
  private dropOptional(): void {
    for (const frame of this.optional.splice(0))
      if (!this.claimed.has(frame.key as string)) this.spent.add(frame);
  }

  private recorded(name: string): Frame | undefined {
    const frame = this.place.frame?.child(name);
    return frame && this.spent.has(frame) ? undefined : frame;
  }

  /** An unrecorded `prep` is called again on resuming. It would see this call's write, and could give another value. */
  private refuseIfPrepRepeats(): void {
    const { obstacle } = this.place.unrecorded ?? {};
    if (obstacle === undefined) return;
    throw new UsageError(
      `${obstacle.message} The node cannot be repeated whole instead, since it writes in ctx.lock or around an inner run.`,
    );
  }

  /** The hook's frame, after recording the attempt and phase that a resumed hook needs to find its calls. */
  private frameFor(caller: Execution): Frame | undefined {
    const { place } = this;
    const { log, transaction } = this.parts;
    const { execution } = place;
    if (execution instanceof Item) place.frame ??= log.open(place.outer?.frame, execution.segment);
    for (const record of this.lossyFailures.splice(0)) record();
    for (const frame of this.spent) log.close(frame);
    this.spent.clear();
    log.put(place.frame, "firstId", this.names.firstId);
    if (place.unrecorded) log.put(place.frame, "print", place.unrecorded.print);
    if (caller.attempt > 1) log.put(place.frame, "attempt", caller.attempt);
    // The attempts must not run again once the fallback has had an effect.
    if (caller.phase === "fallback" && !place.frame?.has("error"))
      log.put(place.frame, "error", transaction.store(place, caller.extras.error, "error"));
    return place.frame;
  }

  private detach<Value>(value: Value, frame: Frame, keep: unknown[] = []): Value {
    if (typeof value !== "object") return value;
    this.names.note(value);
    this.detacher.detach(value, frame.number("from") as number, keep);
    return value;
  }
}
