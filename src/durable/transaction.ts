import { isThenable, nextTurn } from "../internal.js";
import { actors, newActorId, runAs, track, watchers, type Actor, type Watcher } from "./async-context.js";
import type { Stored } from "./codec/index.js";
import { Holds } from "./holds.js";
import type { Loaded } from "./load.js";
import { afterMicrotasks, type Log } from "./log.js";
import type { Hook, Place } from "./place.js";
import type { Reach } from "./reach.js";
import type { Writes } from "./writes.js";

/** From this many values in the state on, parallel writers that are ready together share their comparisons. */
const LARGE_STATE = 10_000;

/**
 * A section is code that may write anything: a `post`, a locked function, or a `prep` until its first `await`.
 * A transaction stores a section's writes and its records atomically. The state is compared before the section, to
 * find stray writes, and after it. If other code runs while the section awaits, it is compared round that code too.
 */
export class Transaction implements Watcher {
  /** After a refusal or the run's end, nothing more is recorded. */
  isOver = false;
  /** The event loop has turned since the last transaction. */
  isNewTurn = false;
  readonly holds: Holds;
  /** The async context that all sections run in. */
  readonly id = newActorId();
  private untrack: (() => void) | undefined;
  private openSections = 0;
  /** The places whose sections are in the transaction. */
  private readonly writers = new Set<Place>();
  /** The places whose hooks have thrown, and whose changes are stored with it. See `keep`. */
  private readonly failed = new Set<Place>();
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

  /** Delays a section's rejection until its inner runs' `post` hooks have ended: a cancelled run rejects before that. */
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
    // A callback with no async context is taken for the running hook's, if that is the only one in flight.
    if (running === undefined || active.size > 1 || !active.has(running)) this.switchTo(undefined);
  }

  /** Call before a hook's code runs. `undefined` stands for a callback that could be any hook's. */
  switchTo(hook: Hook | undefined): void {
    const { writes } = this;
    if ((hook && hook === writes.running) || this.isOver) return;
    // A commit for each pull of a lazy source would end shared transactions. A write by it is caught on resuming.
    if (!hook?.isPull) this.commit();
    if (this.isOpen && this.openSections === 0) return;
    this.attempt(hook?.place, () => {
      if (this.isOpen && writes.hookCount > 0) writes.sectionSnapshot ??= writes.snapshotChanges(this.reach);
      writes.switchTo(hook);
    });
    if (hook && this.untrack) watchers.add(this);
  }

  /** Checks what other code has changed. Call before a section resumes, and before its changes are stored or undone. */
  private reenter(): void {
    const { writes } = this;
    if (writes.hookCount > 0 && this.untrack) watchers.add(this);
    if (writes.running === undefined && writes.sectionSnapshot === undefined) return;
    this.attempt(writes.running?.place ?? [...this.writers][0], () => {
      writes.switchTo(undefined);
      if (writes.sectionSnapshot) writes.check(this.reach);
    });
    writes.sectionSnapshot = undefined;
  }

  private get reach(): Reach {
    return { places: [...this.writers, ...this.failed], states: [...this.writers] };
  }

  get isOpen(): boolean {
    return this.writers.size > 0 || this.failed.size > 0;
  }

  get isStateLarge(): boolean {
    return this.run.heap.stateSize > LARGE_STATE;
  }

  /** Whether several writers are in the transaction, so that their changes cannot be told apart. */
  get isMixed(): boolean {
    return this.writers.size > 1;
  }

  /** Runs `record` atomically. If it throws, the run fails at `place`. */
  attempt(place: Place | undefined, record: () => void): void {
    if (this.isOver) return;
    this.log.hold();
    try {
      if (place) this.run.names.liveValues = place.liveValues;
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

  /** Runs `record` now or, if a transaction is open, at its commit. */
  record(place: Place | undefined, record: () => void): void {
    if (this.isOpen) this.queue.push({ place, record });
    else this.attempt(place, record);
  }

  /**
   * Stores a value without the changes that hooks in flight have made to it. Call inside a record. `isFresh` says
   * that the recorder has just filled this object itself, so that only its members are checked.
   */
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
    names.liveValues = place.liveValues;
    return heap.store(value, label, replaced);
  }

  /** Call before a section. With `mayShare` and a large state, sections that are ready together share one transaction. */
  enter(place: Place, mayShare: boolean, caller?: Hook): void {
    const isShared = mayShare && this.isStateLarge && !place.survivesFailure && !place.isAlone;
    this.reenter();
    if (!isShared) this.commit();
    if (!this.isOpen) {
      const { active, suspended } = this.writes;
      const isOwn = caller === undefined && place.hook !== undefined && this.writes.isAlone(place.hook);
      if ((active.size > 0 && !isOwn) || suspended.size > 0 || this.writes.isUnchecked(place))
        this.attempt(place, () => this.writes.check({ places: [place], states: [place] }, caller));
      this.isShared = isShared;
      if (isShared) afterMicrotasks(() => this.commit());
      // A long comparison would use up the time slice, and so split up the steps that could share the next one.
      if (isShared && this.isNewTurn) place.execution.run.timeSlice.restart();
      this.isNewTurn = false;
    }
    this.isShared &&= isShared;
    this.openSections++;
    this.writers.add(place);
    this.log.isMidway = true;
  }

  /** Call after a section. `isPending` delays the commit for records that the caller is about to make. */
  leave(isPending = false): void {
    this.openSections--;
    if (isPending || this.isShared) afterMicrotasks(() => this.commit());
    else this.commit();
  }

  /** Closes an unshared transaction without storing its changes, which then count as the hook's. Returns whether it could. */
  withdraw(isApart = () => true): boolean {
    if (this.isMixed || this.failed.size > 0 || !isApart()) return false;
    this.openSections--;
    this.writers.clear();
    this.log.isMidway = false;
    for (const { place, record } of this.queue.splice(0)) this.attempt(place, record);
    for (const callback of this.waiting.splice(0)) callback();
    return true;
  }

  /** Undoes the changes of a section that has thrown. Returns `false` if it cannot, as when they are mixed with others'. */
  undo(place: Place): boolean {
    this.reenter();
    const changed = this.writes.changes({ places: [place], states: [place] });
    return (changed.length === 0 || !this.isMixed) && this.writes.takeBack(changed, place);
  }

  /** Adds the changes of a hook or section that has thrown to the next commit. Returns `false` if the hook made none. */
  keep(place: Place): boolean {
    const { writes } = this;
    const { hook } = place;
    if (hook === undefined || place.isInSection) {
      this.reenter();
      return true;
    }
    this.switchTo(undefined);
    this.attempt(place, () => writes.check({ places: [place] }, hook));
    const hasWritten = hook.held.size > 0;
    if (hasWritten) this.attempt(place, () => writes.check({ places: [place], states: [place] }, hook));
    this.reenter();
    writes.release(hook);
    if (!hasWritten) return false;
    this.failed.add(place);
    this.log.isMidway = true;
    afterMicrotasks(() => this.commit());
    return true;
  }

  /** A `prep` has reached its first `await`. If it has written, nothing is stored until it has returned. */
  awaitPrep(hook: Hook): void {
    this.unfinished.add(hook);
  }

  /** Resolves when all that has been recorded is stored, so that `place` may go on to its work. */
  stored(place: Place): Promise<void> | undefined {
    if (this.isOpen && !this.isOver)
      return new Promise<void>((resolve) => this.waiting.push(resolve)).then(() => this.stored(place));
    // An inner run that has failed does not wait, since its hook may be about to fail too.
    if (place.execution.run.isStopped) return undefined;
    const isNeeded = (): boolean => this.holds.needs(place);
    // Work that a hold is waiting for cannot wait for the log. It yields once, so that a pending failure can stop it.
    return isNeeded() ? nextTurn() : this.log.stored(isNeeded);
  }

  /** Calls `callback` as soon as no transaction is open. */
  whenClosed(callback: () => void): void {
    this.commit();
    if (this.isOpen) this.waiting.push(() => this.whenClosed(callback));
    else callback();
  }

  /** `whenClosed` as a promise. */
  closed(): Promise<void> {
    return new Promise((resolve) => this.whenClosed(resolve));
  }

  /** Runs `record`, and then stores the changes in `reach`. The caller has checked whose they are. */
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
    if (this.failed.size > 0) {
      places.push(...this.failed);
      this.failed.clear();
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
          run.names.liveValues = top.liveValues;
          if (places.some(({ execution }) => execution.run.shared === top.execution.run.shared))
            run.heap.storeState(top.execution.run.shared);
          // Another step's record may refer to objects that a hook in flight has changed, so `store` checks those.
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
