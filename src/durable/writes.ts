import { Item, UsageError } from "../internal.js";
import { addNew } from "./add-new.js";
import { actors, type Actor } from "./async-context.js";
import type { Heap, Members, Snapshot } from "./codec/index.js";
import { Intrusions } from "./intrusions.js";
import type { Loaded } from "./load.js";
import type { Overrides } from "./overrides.js";
import { findOwners, type InFlight, type OwnerOf } from "./owners.js";
import { isAloneIn, type Hook, type Place } from "./place.js";
import { overridesAround, pathTo, visit, type Reach } from "./reach.js";

/**
 * Enforces the rule for writes outside `post` and `ctx.lock`: a hook may change only what no other work in flight
 * can reach. Such a change is "held": left out of the store until that hook is recorded. Any other is refused.
 */
export class Writes implements InFlight {
  readonly active = new Set<Hook>();
  readonly suspended = new Set<Hook>();
  running: Hook | undefined;
  readonly holders = new Map<object, Hook>();
  /** What the open sections had changed when they awaited, and other code began to run. */
  sectionSnapshot: Snapshot | undefined;
  /** Set by the transaction, which has to hear when a hook's code resumes. */
  declare actorFor: (hook: Hook) => Actor;
  /** The states that have been compared since `markUnchecked`. Before its first call, all count as compared. */
  private checked: Set<unknown> | undefined;
  private readonly holdingHooks = new Set<Hook>();
  private readonly intrusions: Intrusions;
  private readonly heap: Heap;

  constructor(private readonly run: Loaded) {
    this.heap = run.heap;
    this.heap.conflictAt = this.conflict.bind(this);
    this.intrusions = new Intrusions(run.heap, this);
  }

  start(hook: Hook): void {
    if (this.active.has(hook)) return;
    this.intrusions.admit(hook);
    if (!this.suspended.delete(hook)) actors.set(hook.id, this.actorFor(hook));
    // One is enough: if several are active, they are marked already.
    for (const other of this.active) {
      // The hook of an inner run that has just been stopped is about to be cancelled.
      if (other.isCancelled || other.place.isWithin(hook.place)) continue;
      hook.hasOverlapped = other.hasOverlapped = true;
      break;
    }
    this.active.add(hook);
  }

  stop(hook: Hook): void {
    if (hook.hasOverlapped) this.markUnchecked();
    this.active.delete(hook);
    this.suspended.delete(hook);
    actors.delete(hook.id);
    if (this.running === hook) this.running = undefined;
  }

  suspend(hook: Hook): void {
    if (hook.hasOverlapped) this.markUnchecked();
    this.active.delete(hook);
    this.suspended.add(hook);
    hook.ownSnapshot = undefined;
  }

  get resumed(): Hook | undefined {
    return this.running && this.suspended.has(this.running) ? this.running : undefined;
  }

  get hookCount(): number {
    return this.active.size + this.suspended.size;
  }

  /** Whether this is an item, and several others of its batch are in flight. */
  hasItemsBeside({ execution, outer }: Place): boolean {
    if (!(execution instanceof Item)) return false;
    let others = 0;
    for (const { place } of this.active) if (place.outer === outer && ++others > 1) return true;
    return false;
  }

  /** Call before the code of `next` runs, or code that is no hook's. Attributes the changes so far. */
  switchTo(next: Hook | undefined): void {
    const { running, resumed } = this;
    // A hook shares all that it can reach with its inner runs, so that is compared before and after its code.
    if (resumed) this.check({ places: [resumed.place] });
    else if (running) this.intrusions.note(running);
    this.running = undefined;
    if (next && !this.suspended.has(next)) this.checkUntouched(next);
    else if (next && this.hookCount > 1) {
      this.check({ places: [next.place] });
      next.turns++;
      if (this.active.size === 1)
        for (const hook of this.active) hook.hasOverlapped ||= !hook.place.hasInnerRunAlone;
    }
    this.running = next;
  }

  /** Refuses a change that another hook has made to this one's item, or to its inner run's state or input. */
  checkUntouched(hook: Hook): void {
    if (hook.ownSnapshot === undefined || hook === this.running || hook.isCancelled) return;
    let ownerOf: OwnerOf | undefined;
    const isAccounted = (object: object): boolean => {
      if (this.sectionSnapshot?.has(object) || this.heap.isAsStored(object)) return true;
      const owner = this.holders.get(object) ?? (ownerOf ??= findOwners(this.heap, this))(object);
      return owner !== undefined && owner !== hook;
    };
    const object = this.intrusions.find(hook, isAccounted);
    if (object) throw this.refusal(object, { places: [hook.place], since: hook.ownSnapshot });
  }

  /** Refuses others' changes to new objects that an unfinished hook holds: it would make those anew, without them. */
  checkMade(hooks: Iterable<Hook> = this.holdingHooks): void {
    for (const { madeSnapshot, place } of hooks) {
      const object = madeSnapshot?.changed().find((each) => this.heap.idOf(each) === undefined);
      if (object === undefined || place.hook === this.running) continue;
      throw new UsageError(
        `${pathTo(this.heap, object, { places: [place], states: [place] })} was made by ${place.execution.path}, and ` +
          "changed by other work before that hook had returned. A durable run would lose the change. Make the object " +
          "in prep or in ctx.lock, or return the change to the hook.",
      );
    }
  }

  /** Notes what sections have changed so far, with the objects that they have added. */
  snapshotChanges(reach: Reach): Snapshot {
    this.checkMade();
    const changed = new Set(this.changes(reach));
    return this.heap.snapshot(
      [...changed],
      (each) => changed.has(each) || this.heap.idOf(each) === undefined,
    );
  }

  /** Whether every change can only be this hook's. */
  isAlone(hook: Hook): boolean {
    return !hook.hasOverlapped && this.active.size === 1 && this.active.has(hook);
  }

  /** A stray write may have gone unseen, so each state is compared before its next section. */
  markUnchecked(): void {
    (this.checked ??= new Set()).clear();
  }

  isUnchecked({ execution }: Place): boolean {
    return this.checked?.has(execution.run.shared) === false;
  }

  /** Takes a hook out of flight, and lets its changes be stored. */
  release(hook: Hook): void {
    this.stop(hook);
    this.releaseChanges(hook);
  }

  releaseChanges(hook: Hook): void {
    if (!this.holdingHooks.delete(hook)) return;
    for (const object of hook.held) {
      this.heap.release(object);
      this.holders.delete(object);
    }
    hook.held.clear();
  }

  /** Undoes a failed hook's changes. Returns `false` if it has frozen an object, which cannot be undone. */
  undo(hook: Hook): boolean {
    if (this.active.has(hook)) this.check({ places: [hook.place] }, hook);
    return this.discard(hook);
  }

  /** Like `undo`, without looking for further changes. */
  discard(hook: Hook): boolean {
    const changed = [...hook.held];
    this.release(hook);
    return this.takeBack(changed, hook.place);
  }

  takeBack(changed: Iterable<object>, first: Place, to?: Map<object, Members | undefined>): boolean {
    const objects = new Set(changed);
    const kept = [...objects].filter((object) => !this.heap.revert(object, to?.get(object)));
    for (const [overrides] of overridesAround(first))
      if (objects.has(overrides.stored as object)) overrides.restore();
    return kept.length === 0;
  }

  /** Call before a hook's held changes are stored. The returned function undoes them, unless others build on them. */
  undoerOf({ held, place }: Hook): () => void {
    const { heap } = this;
    const before = new Map([...held].map((object) => [object, heap.storedMembersOf(object)]));
    const after = heap.snapshot([...held], (object) => held.has(object));
    return () => {
      if (after.changed().length > 0) return;
      this.takeBack(before.keys(), place, before);
      for (const object of before.keys()) heap.store(object, "A changed object");
    };
  }

  /** The objects that differ from what is stored or held. */
  changes(reach: Reach): object[] {
    const changed: object[] = [];
    const compare = (value: unknown): void => {
      if (typeof value === "object") for (const object of this.heap.changes(value)) changed.push(object);
    };
    this.heap.scan();
    visit(this.heap, reach, compare);
    return changed;
  }

  /** Holds each change in `reach` for the hook that has made it, or throws. If `caller` runs alone, all are its own. */
  check(reach: Reach, caller?: Hook): void {
    const { sectionSnapshot } = this;
    const [mixed] = sectionSnapshot?.changed() ?? [];
    if (mixed !== undefined) throw this.refusal(mixed, { ...reach, since: sectionSnapshot });
    const changed = this.changes(reach).filter((object) => !sectionSnapshot?.has(object));
    if (changed.length > 0) {
      // An outer hook that has run since `caller` is a suspect too.
      const isOnlySuspect = caller && this.isAlone(caller) && !this.resumed;
      const ownerOf = isOnlySuspect ? () => caller : findOwners(this.heap, this);
      const owners = new Set<Hook>();
      for (const object of changed) {
        const owner = ownerOf(object);
        if (owner === undefined) throw this.refusal(object, reach);
        if ((this.holders.get(object) ?? owner) !== owner) throw this.conflict(object);
        this.hold(object, owner);
        owners.add(owner);
      }
      // Checked now, since an intruding hook may end before the item's own hook resumes.
      for (const owner of owners) this.checkUntouched(owner);
    }
    for (const hook of this.holdingHooks) {
      if (hook.madeSnapshot && this.suspended.has(hook) && hook !== this.running) this.checkMade([hook]);
      else this.noteMade(hook);
    }
    for (const { execution } of reach.states ?? []) {
      this.checked?.add(execution.run.shared);
      if (this.active.size === 1)
        for (const hook of this.active)
          hook.hasOverlapped &&= hook.place.execution.run.shared !== execution.run.shared;
    }
  }

  /** Stores what has changed in the objects that are stored already. */
  store(reach: Reach): void {
    const { heap, names, image } = this.run;
    const store = (value: unknown, label: string, place: Place): void => {
      if (typeof value !== "object") return;
      names.liveValues = place.liveValues;
      if (heap.idOf(value) !== undefined) heap.store(value, label);
      else for (const object of heap.changes(value)) heap.store(object, `${label}…`);
    };
    const isStoring = ({ stored }: Overrides): boolean => !this.holders.has(stored as object);
    const { nextId } = image.objects;
    visit(heap, reach, store, isStoring);
    if (image.objects.nextId === nextId) return;
    // A newly stored object may also be in a field or param that was skipped as unchanged. That alias is stored too.
    const all = reach.places.flatMap((place) => [...overridesAround(place)]);
    if (!all.some(([overrides]) => isStoring(overrides) && overrides.update(true))) return;
    heap.scan();
    this.store(reach);
  }

  /** If a `prep` has changed only its own fields, params and `ctx.local` before its first `await`, holds those changes. */
  keepOwn(hook: Hook): boolean {
    const { heap } = this;
    const { place } = hook;
    const { home } = place;
    const changed = this.changes({ places: [place], states: [place] });
    if (changed.length === 0) return true;
    const own = new Set<object>();
    const roots = [
      place.fields?.stored,
      isAloneIn(place.execution, home) && [home.local, home.params?.stored],
    ];
    heap.walk(roots, (object) => !heap.isState(object) && addNew(own, object));
    if (!changed.every((object) => own.has(object) && !this.holders.has(object))) return false;
    for (const object of changed) this.hold(object, hook);
    return true;
  }

  private hold(object: object, hook: Hook): void {
    this.heap.hold(object);
    hook.held.add(object);
    this.holdingHooks.add(hook);
    this.holders.set(object, hook);
  }

  private noteMade(hook: Hook): void {
    const { heap } = this;
    hook.madeSnapshot = heap.snapshot(
      [...hook.held],
      (object) => hook.held.has(object) || heap.idOf(object) === undefined,
    );
  }

  private conflict(object: object): UsageError {
    const { place } = this.holders.get(object) as Hook;
    return new UsageError(
      `${pathTo(this.heap, object, { places: [place], states: [place] })} was changed outside post and ctx.lock by ` +
        `${place.execution.path}, and again by a locked call or other work before that hook had returned. A durable ` +
        "run could store neither change alone. Make the first in prep or ctx.lock, or both in the hook.",
    );
  }

  private refusal(object: object, reach: Reach): UsageError {
    const suspects = [...this.active]
      .slice(0, 3)
      .map(({ place }) => place.execution.path)
      .join(", ");
    return new UsageError(
      `${pathTo(this.heap, object, reach)} was changed outside post and ctx.lock, while other work could reach it` +
        `${suspects && ` (in flight: ${suspects})`}. A durable run could repeat or lose such a change. Make it in post, ` +
        "in ctx.lock, or in prep before its first await; a lazy source may make none.",
    );
  }
}
