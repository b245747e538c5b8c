import { setImmediate } from "node:timers";
import { isThenable, Item, messageOf, UsageError, type Execution } from "../internal.js";
import { rejections } from "../support/rejections.js";
import { after } from "./after.js";
import { runAs } from "./async-context.js";
import { Calls } from "./calls.js";
import { HandingOn } from "./handing-on.js";
import type { Frame } from "./image.js";
import type { Loaded } from "./load.js";
import { afterMicrotasks, type Log } from "./log.js";
import { storeOutput } from "./outputs.js";
import { Hook, type Place } from "./place.js";
import { PreparedValues } from "./prepared.js";
import type { Transaction } from "./transaction.js";
import { noteWork } from "./unclaimed.js";
import { canRecord, checkSamePrep } from "./unrecordable.js";
import type { Writes } from "./writes.js";

/** What the parts of the recorder have in common. */
export interface Parts {
  run: Loaded;
  log: Log;
  writes: Writes;
  transaction: Transaction;
}

/** Calls a hook unless its value is recorded, and records that value together with the hook's writes. */
export class Hooks {
  readonly handingOn: HandingOn;
  /** Hooks that have returned beside other work. They are compared and recorded together, once a turn. */
  private readonly returned: Hook[] = [];
  private recorded: Promise<void> | undefined;
  private onRecorded: (() => void) | undefined;
  /** Nodes whose `prep` has returned plain data without waiting. Their later calls may share a transaction. */
  private readonly quick = new Set<unknown>();
  private readonly prepared: PreparedValues;

  constructor(private readonly parts: Parts) {
    this.handingOn = new HandingOn(parts);
    this.prepared = new PreparedValues(parts);
    // An entry takes along the hooks that have returned by then, so a quick prep is stored with the post before it.
    // On a large state the others wait for their turn's end, since they would not share their comparisons.
    const isDue = ({ isPrep }: Hook): boolean => isPrep || !parts.transaction.isStateLarge;
    parts.log.beforeFlush = () => parts.transaction.isOpen || (this.returned.some(isDue) && this.flush());
  }

  prep(place: Place, call: () => unknown): unknown {
    const { execution, frame } = place;
    const { transaction, run } = this.parts;
    if (frame?.has("prepared")) return run.heap.revive(frame.stored("prepared"));
    this.enter(place, this.quick.has(execution.definition));
    execution.throwIfStopped();
    const hook = (place.hook = new Hook(place, true));
    const value = this.handingOn.whileLent(place, () => runAs(hook.id, call));
    if (place.isInSection && !isThenable(value)) {
      execution.prepared = value;
      this.checkCalls(place);
      transaction.attempt(place, () => this.preparedAtOnce(hook));
      return value;
    }
    this.endFirstPart(place);
    let isQuick = true;
    if (!place.isAlone) afterMicrotasks(() => (isQuick = false));
    return Promise.resolve(value).then(
      (prepared) => {
        const wasQuick = isQuick && !place.isAlone;
        execution.prepared = prepared;
        return after(this.finish(hook), () => {
          if (wasQuick && !place.isWhole) this.quick.add(execution.definition);
          return prepared;
        });
      },
      (error: unknown) => this.rethrow(place, error),
    );
  }

  /** Ends a `prep`'s section, at its first `await`, locked call or inner run. From here on it is a hook in flight. */
  endFirstPart(place: Place): void {
    const { transaction, writes } = this.parts;
    const { hook } = place;
    if (!place.isInSection || !hook?.isPrep) return;
    place.endLending?.();
    place.isInSection = false;
    // In an inner run it is never alone, since the outer hook may start another run.
    const isAlone = place.isAlone && writes.hookCount === 0;
    this.handingOn.keep(place);
    if (!transaction.withdraw(() => isAlone || writes.keepOwn(hook))) {
      transaction.awaitPrep(hook);
      transaction.leave();
    }
    writes.start(hook);
    if (!transaction.isOpen) transaction.switchTo(hook);
  }

  async work(place: Place, call: () => unknown): Promise<unknown> {
    const { execution, frame } = place;
    const { transaction, writes, run, log } = this.parts;
    if (frame?.has("result")) {
      execution.attempt = frame.number("attempts") ?? 1;
      return run.heap.revive(frame.stored("result"));
    }
    checkSamePrep(this.parts, place);
    if (!execution.definition.isWait) await transaction.stored(place);
    transaction.commit();
    // Attributes the outer hook's changes first, so that they are not taken for this one's.
    // Beside several items, a change to what they all reach is refused whenever it is found.
    if (writes.suspended.size > 0 && !writes.hasItemsBeside(place)) {
      transaction.switchTo(undefined);
      transaction.attempt(place, () => writes.check({ places: [place] }));
    }
    execution.throwIfStopped();
    const hook = (place.hook ??= new Hook(place, false));
    writes.start(hook);
    // A resumed attempt keeps its number, or a node that pauses in each would never run out of attempts.
    execution.attempt = frame?.number("attempt") ?? execution.attempt;
    try {
      execution.result = await transaction.asHook(
        hook,
        frame?.has("error") && !execution.definition.start ? () => this.fallBackAgain(place) : call,
      );
    } catch (error) {
      return this.rethrow(place, error);
    }
    if (execution.run.parent && !execution.definition.isWait && place.returnedFailure === undefined)
      transaction.record(place, () => noteWork(log, place));
    const recording = this.finish(hook);
    if (recording !== undefined) await recording;
    return execution.result;
  }

  /** Before a retry or fallback, stores what the failed attempt has written. Calls `end` if it wrote or made calls. */
  keepAttempt(place: Place, end: (hasWritten: boolean) => void): Promise<void> | undefined {
    const { transaction, writes, run } = this.parts;
    const { hook, fields } = place;
    if (hook === undefined || transaction.isOver) return undefined;
    transaction.commit();
    if (transaction.isOpen) return transaction.closed().then(() => this.keepAttempt(place, end));
    transaction.attempt(place, () => {
      writes.check({ places: [place] }, hook);
      // A node with a client or function in a changed field cannot be stored, and is repeated whole.
      const isWhole =
        place.isWhole || (fields?.stored && run.heap.check({ ...fields.stored }, "this")?.problem);
      const isRetry = place.execution.phase === "exec";
      // A retry starts its inner runs anew, so what their failed hooks have written is final.
      const endsHolds = isRetry && transaction.holds.within(place).length > 0;
      if ((hook.held.size > 0 || endsHolds) && !isWhole) {
        if (!isRetry) hook.undoAttempt = writes.undoerOf(hook);
        writes.releaseChanges(hook);
        transaction.write({ places: [place] }, () => end(true));
        if (endsHolds) transaction.holds.release(place);
      } else if (place.calls ?? place.frame?.has("firstId")) end(false);
    });
    return undefined;
  }

  /** Begins a `post`, or the first part of a `prep`. */
  enter(place: Place, mayShare: boolean): void {
    const { transaction, writes } = this.parts;
    transaction.enter(place, mayShare && !place.isWhole && place.offer === undefined);
    place.isInSection = true;
    if (place.hook !== undefined) writes.release(place.hook);
    place.hook = undefined;
  }

  /** Call when a hook or a pass has succeeded. One that has started no run this time may have left one unfinished. */
  checkCalls(place: Place): void {
    if (place.frame?.has("innerRuns") && place.returnedFailure === undefined)
      place.calls ??= new Calls(this.parts, place, this);
    place.calls?.finish();
  }

  /** Records the hooks that have returned. */
  flush(): void {
    const returned = this.returned.splice(0);
    this.parts.transaction.isNewTurn = true;
    this.onRecorded?.();
    if (returned.length > 0) this.record(returned);
  }

  /** Undoes a failed hook's writes. If it cannot, it throws, which ends the run; the next start reloads the state. */
  undo(hook: Hook, error: unknown): void {
    const { execution, survivesFailure, keepsFailure } = hook.place;
    if (this.parts.writes.undo(hook)) return hook.undoAttempt?.();
    const problem = `it has frozen or sealed a stored object and then failed, which cannot be taken back. Freeze a copy, or do it in post. It failed with: ${messageOf(error)}`;
    throw execution.failure(
      survivesFailure || keepsFailure ? new UsageError(problem, { cause: error }) : error,
    );
  }

  private fallBackAgain({ execution, frame }: Place): unknown {
    execution.phase = "fallback";
    const error = (execution.extras.error = this.parts.run.heap.revive((frame as Frame).stored("error")));
    return execution.instance.execFallback(execution.prepared, error, execution);
  }

  private rethrow(place: Place, error: unknown): unknown {
    return after(place.idleTracker?.end(), () => {
      throw error;
    });
  }

  /** Records a hook that has returned. Gives a promise if that has to wait. */
  private finish(hook: Hook): PromiseLike<void> | undefined {
    const { transaction, writes } = this.parts;
    const { place } = hook;
    this.checkCalls(place);
    return after(place.idleTracker?.end(), () => {
      // Its value is dropped, and the step fails with the reason of the cancellation.
      place.execution.throwIfStopped();
      if (place.isWhole) {
        this.claimWrites(hook);
        return undefined;
      }
      transaction.commit();
      if (writes.isAlone(hook) && !transaction.isOpen) {
        this.record([hook]);
        return undefined;
      }
      if (this.returned.push(hook) === 1) {
        this.recorded = new Promise((resolve) => (this.onRecorded = resolve));
        setImmediate(() => transaction.whenClosed(() => this.flush()));
      }
      return this.recorded;
    });
  }

  /** Attributes the writes of a node that is repeated whole. After a cancellation they would pass for an outer hook's. */
  private claimWrites(hook: Hook): void {
    const { transaction, writes } = this.parts;
    if (writes.suspended.size > 0 && writes.active.has(hook) && !transaction.isOpen)
      transaction.attempt(hook.place, () => writes.check({ places: [hook.place] }, hook));
  }

  private record(hooks: readonly Hook[]): void {
    const { transaction, writes } = this.parts;
    const [first] = hooks as [Hook];
    for (const hook of hooks)
      if (hook.ownSnapshot) transaction.attempt(hook.place, () => writes.checkUntouched(hook));
    if (!writes.isAlone(first) || writes.resumed)
      transaction.attempt(first.place, () => writes.check({ places: hooks.map(({ place }) => place) }));
    const places: Place[] = [];
    transaction.attempt(first.place, () => {
      for (const hook of hooks) {
        const failure = hook.place.returnedFailure;
        if (failure !== undefined) this.undo(hook, failure);
        if (!blaming(hook.place, () => canRecord(this.parts, hook))) continue;
        writes.release(hook);
        places.push(hook.place);
      }
      transaction.write({ places }, () => {
        for (const place of places) blaming(place, () => this.storeValue(place));
      });
      for (const place of places) {
        if (place.returnedFailure === undefined) transaction.holds.release(place);
        place.hook = undefined;
      }
    });
  }

  private preparedAtOnce(hook: Hook): void {
    const { transaction, writes, run } = this.parts;
    const { place } = hook;
    if (!canRecord(this.parts, hook)) {
      place.isInSection = false;
      if (!transaction.withdraw()) transaction.leave();
      this.handingOn.keep(place);
      if (place.isWhole) writes.start(hook);
      return;
    }
    const { definition, prepared } = place.execution;
    this.quick.add(definition);
    place.isInSection = false;
    place.hook = undefined;
    place.mayPrepAgain = place.isAlone;
    if (place.mayPrepAgain && place.keepsFailure) this.handingOn.keep(place);
    transaction.record(place, () => {
      place.mayPrepAgain &&= run.heap.changes(prepared).length === 0;
      this.storeValue(place, true);
    });
    transaction.leave();
  }

  private storeValue(place: Place, isPrep = place.hook?.isPrep): void {
    const { transaction, log } = this.parts;
    const { execution, frame, outer } = place;
    const { prepared, result } = execution;
    if (isPrep) this.prepared.store(place);
    else if (execution instanceof Item) {
      log.put(outer?.frame, execution.position, transaction.store(place, result, "the result", prepared));
      if (execution.phase === "fallback")
        log.put(outer?.frame, "fallbacks", (outer?.frame?.number("fallbacks") ?? 0) + 1);
      log.close(frame);
      place.isWhole = true;
    } else {
      log.put(frame, "result", storeOutput(transaction, place, result));
      if (execution.attempt > 1) log.put(frame, "attempts", execution.attempt);
    }
    const failure = place.returnedFailure;
    if (failure === undefined || rejections.has(failure as object)) place.calls?.clear();
  }
}

/** Runs `record`, and makes what it throws a failure of this step or item. */
function blaming<Result>({ execution }: { execution: Execution }, record: () => Result): Result {
  try {
    return record();
  } catch (error) {
    throw execution.failure(error);
  }
}
