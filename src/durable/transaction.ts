import { isThenable, nextTurn } from "../internal.js";
import { actors, newActorId, runAs, track, watchers, type Actor, type Watcher } from "./async-context.js";
import type { Stored } from "./codec/index.js";
import { Holds } from "./holds.js";
import type { Loaded } from "./load.js";
import { afterMicrotasks, type Log } from "./log.js";
import type { Hook, Place } from "./place.js";
import { statesOf, valuesIn, type Reach } from "./reach.js";
import type { Writes } from "./writes.js";

/** From this many values in the state on, parallel writers that are ready together share their comparisons. */
const LARGE_STATE = 10_000;

/**
 * Stores the writes of a `post`, a `prep` or a locked call together with the records that account for them.
 * The state is compared before such a section, to find stray writes, and after it. Records made meanwhile wait.
 * If other code runs while a section awaits, the state is compared before and after that code too.
 */
export class Transaction implements Watcher {
  /** After a refusal or the run's end, nothing more is recorded. */
  isOver = false;
  /** Timers and I/O have had a turn since the last transaction. */
  isNewTurn = false;
  readonly holds: Holds;
  /** The actor that all sections run as. */
  readonly id = newActorId();
  private untrack: (() => void) | undefined;
  private openSections = 0;
  /** Whose sections are in the transaction, and who has changed what is to be stored with it. */
  private readonly writers = new Set<Place>();
  private readonly touched = new Set<Place>();
  private queue: { place: Place | undefined; record: () => void }[] = [];
  private waiting: (() => void)[] = [];
  private isShared = false;
  private isCommitting = false;
  /** Preps that have reached their first `await` in this transaction. */
  private readonly unfinished = new Set<Hook>();

  constructor(
    private readonly run: Loaded,
    private readonly log: Log,
    private readonly writes: Writes,
    private readonly top: () => Place,
    private readonly onRefusal: (error: unknown) => void,
  ) {
    this.holds = new Holds(log, (place, error) => this.refuse(place, error));
    writes.actorFor = this.actorFor.bind(this);
  }

  private actorFor(hook: Hook): Actor {
    return { watcher: this, onResume: () => this.switchTo(hook) };
  }

  begin(): void {
    this.untrack = track();
    actors.set(this.id, { watcher: this, onResume: () => this.reenter() });
  }

  /** Calls a `post` or a locked function. */
  asSection<Result>(call: () => Result): Result {
    return runAs(this.id, call);
  }

  /** Passes on what a section has returned. A run inside it that is cancelled fails at once, but its writes go on. */
  untilQuiet({ execution }: Place, value: unknown): unknown {
    if (!isThenable(value)) return value;
    return Promise.resolve(value).catch(async (error: unknown) => {
      await execution.run.lock.innerPosts();
      throw error;
    });
  }

  /** Calls the code of a hook that is in flight. */
  asHook<Result>(hook: Hook, call: () => Result): Result {
    this.switchTo(hook);
    return runAs(hook.id, call);
  }

  onOutsider(): void {
    const { active, running } = this.writes;
    // With one hook in flight, there is nobody else whose callback it could be.
    if (running === undefined || active.size > 1 || !active.has(running)) this.switchTo(undefined);
  }

  /** Before the code of a hook runs, or a callback that may be any hook's. */
  switchTo(hook: Hook | undefined): void {
    const { writes } = this;
    if ((hook && hook === writes.running) || this.isOver) return;
    // A lazy source shares the comparison of the steps round it. What it writes there is refused on resuming.
    if (!hook?.isPull) this.commit();
    if (this.isOpen && this.openSections === 0) return;
    this.attempt(hook?.place, () => {
      if (this.isOpen && writes.hookCount > 0) writes.midway ??= writes.snapshotChanges(this.reach);
      writes.switchTo(hook);
    });
    if (hook && this.untrack) watchers.add(this);
  }

  /** Before the code of a section runs, and before its changes are stored or taken back. */
  private reenter(): void {
    const { writes } = this;
    if (writes.hookCount > 0 && this.untrack) watchers.add(this);
    if (writes.running === undefined && writes.midway === undefined) return;
    this.attempt(writes.running?.place ?? [...this.writers][0], () => {
      writes.switchTo(undefined);
      if (writes.midway) writes.check(this.reach);
    });
    writes.midway = undefined;
  }

  private get reach(): Reach {
    return { places: [...this.writers, ...this.touched], states: [...this.writers] };
  }

  get isOpen(): boolean {
    return this.writers.size > 0 || this.touched.size > 0;
  }

  /** Whether several writers are in the transaction, so that their changes cannot be told apart. */
  get isMixed(): boolean {
    return this.writers.size > 1;
  }

  /** Runs `record` all or nothing. If it throws, that is a refusal of `place`, which ends the run. */
  attempt(place: Place | undefined, record: () => void): void {
    if (this.isOver) return;
    this.log.hold();
    try {
      if (place) this.run.names.supplies = place.supplies;
      record();
      this.log.release();
    } catch (error) {
      this.refuse(place, error);
    }
  }

  refuse(place: Place | undefined, error: unknown): void {
    if (this.isOver) return;
    this.isOver = true;
    this.log.spoil();
    this.onRefusal(place ? place.execution.failure(error) : error);
  }

  /** Makes records now or, while a section may be midway, when the transaction is stored. */
  record(place: Place | undefined, record: () => void): void {
    if (this.isOpen) this.queue.push({ place, record });
    else this.attempt(place, record);
  }

  /** Stores a value from inside `record`, without the changes that hooks in flight have made to it. `isFresh` is for a holder that the recorder has just filled itself. */
  store(place: Place, value: unknown, label: string, replaced?: unknown, isFresh = false): Stored {
    const { heap, names } = this.run;
    if (typeof value === "object" && !this.isCommitting) {
      if (this.writes.hookCount > 0)
        this.writes.check({
          places: [],
          values: isFresh ? Object.values(value as object) : [value],
          by: place,
        });
      heap.scan();
    }
    names.supplies = place.supplies;
    return heap.store(value, label, replaced);
  }

  /** Before a section. One that `mayShare` leaves the transaction open for others that are ready too. */
  enter(place: Place, mayShare: boolean, caller?: Hook): void {
    const isShared =
      mayShare && this.run.heap.stateSize > LARGE_STATE && !place.survivesFailure && !place.isAlone;
    this.reenter();
    if (!isShared) this.commit();
    if (!this.isOpen) {
      const { active, suspended } = this.writes;
      const isOwn = caller === undefined && place.hook !== undefined && this.writes.isAlone(place.hook);
      if ((active.size > 0 && !isOwn) || suspended.size > 0 || this.writes.isUnchecked(place))
        this.attempt(place, () => this.writes.check({ places: [place], states: [place] }, caller));
      this.isShared = isShared;
      if (isShared) afterMicrotasks(() => this.commit());
      // A long comparison would use up the run's turn, and so part the steps that are to share the next one.
      if (isShared && this.isNewTurn) place.execution.run.timeSlice.restart();
      this.isNewTurn = false;
    }
    this.isShared &&= isShared;
    this.openSections++;
    this.writers.add(place);
    this.log.isMidway = true;
  }

  /** After a section. With `isPending`, the record that accounts for it has yet to be made, in this stretch of code. */
  leave(isPending = false): void {
    this.openSections--;
    if (isPending || this.isShared) afterMicrotasks(() => this.commit());
    else this.commit();
  }

  /** Ends a section that has stored nothing and shared nothing, and leaves its changes to be found later. */
  withdraw(isApart = () => true): boolean {
    if (this.isMixed || this.touched.size > 0 || !isApart()) return false;
    this.openSections--;
    this.writers.clear();
    this.log.isMidway = false;
    for (const { place, record } of this.queue.splice(0)) this.attempt(place, record);
    for (const callback of this.waiting.splice(0)) callback();
    return true;
  }

  /** Ends a section that has thrown, and takes its changes back. Tells whether it could: they may be mixed with others. */
  undo(place: Place): boolean {
    this.reenter();
    const changed = this.writes.changes({ places: [place], states: [place] });
    return (changed.length === 0 || !this.isMixed) && this.writes.takeBack(changed, place);
  }

  /** Has the next commit store what a hook or section that has thrown has changed. Tells whether there is any. */
  keep(place: Place): boolean {
    const { writes } = this;
    const { hook, isInSection, fallback } = place;
    const reach = { places: [place], states: [place] };
    if (hook && !isInSection) {
      this.switchTo(undefined);
      this.attempt(place, () => writes.check({ places: [place] }, hook));
      const hasWritten = hook.held.size > 0;
      if (hasWritten) this.attempt(place, () => writes.check(reach, hook));
      this.reenter();
      writes.release(hook);
      if (!hasWritten) return false;
      this.touched.add(place);
      this.log.isMidway = true;
      afterMicrotasks(() => this.commit());
    } else this.reenter();
    if (fallback === undefined) return true;
    if (writes.changes(reach).length === 0) return false;
    // If the fallback throws too, the next start repeats the hook, which must not find its own writes.
    this.forkPass(place, fallback);
    if (writes.changes(reach).length === 0) return false;
    if (!fallback.isCaught) this.holds.add(place, "throws");
    return true;
  }

  /** Unlinks the objects that only a failed pass has, so they stay stored as they were. Its fallback gets a new `ctx.local`. */
  private forkPass(failed: Place, pass: Place): void {
    const { heap } = this.run;
    const { local, frame } = pass;
    const outside = valuesIn(heap, { places: [pass] }).filter((value) => value !== local);
    heap.forget([local, valuesIn(heap, { places: [failed] })], [outside, statesOf(pass)], 0);
    this.record(pass, () => {
      if (heap.check(local, "ctx.local")?.problem) return;
      this.log.put(frame, "fallbackLocal", this.store(pass, local, "ctx.local"));
    });
  }

  /** A `prep` has reached its first `await`. If it has written, nothing is stored until it has returned. */
  awaitPrep(hook: Hook): void {
    this.unfinished.add(hook);
  }

  /** Resolves when all that has been recorded is stored, so that `place` may go on to its work. */
  stored(place: Place): Promise<void> | undefined {
    if (this.isOpen && !this.isOver)
      return new Promise<void>((resolve) => this.waiting.push(resolve)).then(() => this.stored(place));
    // The hook round a run that has failed may be about to fail too, which nothing should delay.
    if (place.execution.run.isStopped) return undefined;
    const isNeeded = (): boolean => this.holds.needs(place);
    // Work that cannot wait for the log gives such a failure a turn to stop it.
    return isNeeded() ? nextTurn() : this.log.stored(isNeeded);
  }

  /** Calls `callback` as soon as no section is midway, with all that sections have written stored. */
  whenClosed(callback: () => void): void {
    this.commit();
    if (this.isOpen) this.waiting.push(() => this.whenClosed(callback));
    else callback();
  }

  /** `whenClosed` as a promise. */
  closed(): Promise<void> {
    return new Promise((resolve) => this.whenClosed(resolve));
  }

  /** Runs `record`, and stores with it what it has made of `reach`, which has been checked. */
  write(reach: Reach, record: () => void): void {
    this.writes.checkMade();
    this.isCommitting = true;
    this.run.heap.scan();
    record();
    this.writes.store(reach);
    this.isCommitting = false;
  }

  commit(): void {
    if (this.openSections > 0 || !this.isOpen) return;
    this.reenter();
    const { log, run, queue, waiting } = this;
    const places = [...this.writers];
    this.writers.clear();
    if (this.touched.size > 0) {
      places.push(...this.touched);
      this.touched.clear();
    }
    log.isMidway = false;
    this.queue = [];
    this.waiting = [];
    let blamed = places[0];
    this.attempt(undefined, () => {
      const changesBefore = log.changes;
      let changesInRecords = 0;
      try {
        this.write({ places }, () => {
          const top = this.top();
          run.names.supplies = top.supplies;
          if (places.some(({ execution }) => execution.run.shared === top.execution.run.shared))
            run.heap.storeState(top.execution.run.shared);
          // Another step's record may lead to changes of hooks in flight that no comparison has seen yet.
          const own = this.writes.hookCount > 0 ? new Set([undefined, ...places]) : undefined;
          const hasOthers = own !== undefined && queue.some(({ place }) => !own.has(place));
          this.writes.store({ places: hasOthers ? places : [], states: places });
          changesInRecords -= log.changes;
          for (const { place, record } of queue) {
            blamed = place ?? blamed;
            this.isCommitting = !hasOthers || own.has(place);
            record();
          }
          changesInRecords += log.changes;
        });
      } catch (error) {
        throw blamed ? blamed.execution.failure(error) : error;
      }
      const hasWritten = log.changes - changesInRecords > changesBefore;
      for (const place of places) place.mayPrepAgain &&= !hasWritten;
      if (this.unfinished.size === 0) return;
      if (hasWritten) for (const hook of this.unfinished) this.holds.add(hook.place, "awaits");
      this.unfinished.clear();
    });
    for (const callback of waiting) callback();
  }

  end(): void {
    this.isOver = true;
    this.holds.end();
    this.untrack?.();
    this.untrack = undefined;
    watchers.delete(this);
    for (const { id } of [this, ...this.writes.active, ...this.writes.suspended]) actors.delete(id);
  }
}
