import { Mutex } from "async-mutex";
import { UsageError } from "../common/errors.js";
import { checkOptions, is } from "../common/options.js";
import { isThenable } from "../common/time.js";
import type { Execution } from "./execution.js";
import type { Run } from "./run.js";

const DEFAULT_TIMEOUT_MS = 30_000;
const TICK_MS = 20;
/** async-mutex queues groups of waiters, since its cost grows with the square of its queue's length. */
const GROUP_SIZE = 1024;

interface Waiter {
  execution: Execution;
  /** It will not take the lock, and so not pass it on either. */
  isReader: boolean;
  sinceTick: number;
  resolve: () => void;
  reject: (reason: unknown) => void;
}

/** The line of those who wait for one lock. Each is resumed by a promise of its own, and so keeps its async context. */
class Line {
  size = 0;
  tick = 0;
  heldSinceTick = 0;
  /** A waiter has been called, and has not had its turn yet. */
  isCalling = false;
  private readonly mutex = new Mutex();
  private readonly groups: { waiters: (Waiter | undefined)[]; served: number; leaveMutex?: () => void }[] =
    [];
  private watchdog: ReturnType<typeof setInterval> | undefined = undefined;

  constructor(private readonly lock: SharedLock) {}

  add(waiter: Waiter, isFirst: boolean): void {
    const [first, last] = [this.groups[0], this.groups.at(-1)];
    if (isFirst && first !== undefined) first.waiters.splice(first.served, 0, waiter);
    else if (last !== undefined && last.waiters.length < GROUP_SIZE) last.waiters.push(waiter);
    else {
      const group: Line["groups"][number] = { waiters: [waiter], served: 0 };
      this.groups.push(group);
      void this.mutex.acquire().then((leaveMutex) => {
        group.leaveMutex = leaveMutex;
        this.callNext();
      });
    }
    this.size++;
    this.watchdog ??= setInterval(() => this.sweep(), TICK_MS);
  }

  callNext(): void {
    const [group] = this.groups;
    while (group?.leaveMutex !== undefined && this.lock.holder === undefined && !this.isCalling) {
      if (group.served === group.waiters.length) {
        this.groups.shift();
        group.leaveMutex();
        break;
      }
      const waiter = group.waiters[group.served];
      group.waiters[group.served++] = undefined;
      if (waiter === undefined) continue;
      this.size--;
      this.isCalling = true;
      waiter.resolve();
      if (waiter.isReader || waiter.execution.scope.isStopped) void Promise.resolve().then(this.goOn);
    }
    if (this.size > 0 || this.isCalling) return;
    clearInterval(this.watchdog);
    this.watchdog = undefined;
    this.lock.endIfLeftOver();
  }

  private readonly goOn = (): void => {
    this.isCalling = false;
    this.callNext();
  };

  /** Turns away waiters that were cancelled, or that one holder has kept waiting too long. */
  private sweep(): void {
    this.tick++;
    for (const { waiters } of this.groups) {
      waiters.forEach((waiter, position) => {
        if (waiter === undefined) return;
        const { scope } = waiter.execution;
        const timeoutMs = timeoutOf(waiter.execution);
        const waitedMs = (this.tick - Math.max(waiter.sinceTick, this.heldSinceTick) - 1) * TICK_MS;
        if (!scope.isStopped && (this.lock.holder === undefined || waitedMs < timeoutMs)) return;
        waiter.reject(
          scope.isStopped ? scope.reason : this.lock.refusal(`for longer than lockTimeoutMs (${timeoutMs})`),
        );
        waiters[position] = undefined;
        this.size--;
      });
    }
    // One that was cancelled just after it had been called has left without a word.
    this.goOn();
  }
}

export function timeoutOf(execution: Execution | undefined): number {
  while (execution !== undefined && execution.options.lockTimeoutMs === undefined)
    execution = execution.enclosing;
  return execution?.options.lockTimeoutMs ?? DEFAULT_TIMEOUT_MS;
}

/** The mutex of one shared object. Taking it when it is free is one assignment. */
export class SharedLock {
  holder: Execution | undefined = undefined;
  /** How far the function given to `ctx.lock` has come, if that is what holds it. */
  call: "on the stack" | "before its first await" | undefined = undefined;
  private line: Line | undefined = undefined;
  private inner: SharedLock | undefined = undefined;
  declare private onFree: (() => void) | undefined;

  /** `nesting` is for such an inner lock. Its runs go back to the outer one when the hold ends. */
  constructor(readonly nesting?: { outer: SharedLock; runs: Set<Run>; isLeftOver: boolean }) {}

  /** Whether a newcomer has to line up. */
  get isBusy(): boolean {
    return (
      this.holder !== undefined || (this.line !== undefined && (this.line.size > 0 || this.line.isCalling))
    );
  }

  take(holder: Execution): void {
    this.holder = holder;
    if (this.line === undefined) return;
    this.line.heldSinceTick = this.line.tick;
    this.line.isCalling = false;
  }

  release(): void {
    const nesting = this.inner?.nesting;
    if (nesting !== undefined) {
      // A hold lasts until the runs that it started, awaited or not, are between posts.
      nesting.isLeftOver = true;
      if (this.inner?.isBusy) return;
      for (const run of nesting.runs) (run.lock = this).nesting?.runs.add(run);
      nesting.isLeftOver = false;
      this.inner = undefined;
    }
    this.holder = this.call = undefined;
    this.line?.callNext();
    if (this.nesting !== undefined) this.endIfLeftOver();
  }

  endIfLeftOver(): void {
    if (this.isBusy) return;
    this.onFree?.();
    if (this.nesting?.isLeftOver) this.nesting.outer.release();
  }

  /** Resolves when the runs that the holder has started are between posts, unless they are already. */
  innerPosts(): Promise<void> | undefined {
    const { inner } = this;
    return inner?.isBusy ? new Promise((resolve) => (inner.onFree = resolve)) : undefined;
  }

  /** Resolves when it is this execution's turn. Someone who need not line up may have come first: check again. */
  wait(execution: Execution, isReader = false): Promise<void> {
    if (execution.run.isSync) throw this.refusal("and a synchronous run cannot wait");
    const line = (this.line ??= new Line(this));
    // A hold may outlast its `post`, whose successor's `prep` is then still the next.
    const isFirst = isReader && this.holder?.phase === "route";
    return new Promise((resolve, reject) =>
      line.add({ execution, isReader, sinceTick: line.tick, resolve, reject }, isFirst),
    );
  }

  /** Whether a run that `parent` starts now is inside its hold. */
  isHeldFor(parent: Execution): boolean {
    return this.holder === parent && this.call !== "before its first await";
  }

  /** The lock for a run that `parent` starts on the same object. */
  forRunOf(parent: Execution): SharedLock {
    return this.isHeldFor(parent) ? this.within().forRunOf(parent) : this;
  }

  /** The lock by which what the holder starts takes turns. */
  within(): SharedLock {
    return (this.inner ??= new SharedLock({ outer: this, runs: new Set(), isLeftOver: false }));
  }

  refusal(how: string): UsageError {
    return new UsageError(
      `"${this.holder?.vertex.name ?? ""}" (${this.holder?.path ?? ""}) holds the shared state's lock ${how}. ` +
        "Move slow work from post and ctx.lock to exec, nest no ctx.lock after an await, and give a run that starts inside them { parent: ctx }.",
    );
  }
}

/** Calls `fn` as soon as nobody holds the lock, after those who are in line. */
export async function whenFree(execution: Execution, fn: () => unknown, isReader = false): Promise<unknown> {
  if (execution.run.lock.isBusy) {
    do await execution.run.lock.wait(execution, isReader);
    while (execution.run.lock.holder !== undefined);
  }
  return fn();
}

/** `ctx.lock`. */
export function callLocked(execution: Execution, fn: () => unknown, options?: { key?: string }): unknown {
  checkOptions("ctx.lock()", options, { key: is.name });
  const { run } = execution;
  if (run.lock.holder === execution && execution.phase === "post")
    return execution.checked(callInPost(execution, fn));
  if (run.lock.call === "on the stack" && run.lock.holder?.run === run) return fn();
  const { journal } = run;
  const call = (): unknown => {
    execution.throwIfStopped();
    return hold(run.lock, execution, () =>
      journal ? journal.call(execution, "lock", fn, options?.key) : fn(),
    );
  };
  // A synchronous hook cannot wait its turn, so it goes ahead of the line.
  const isAtOnce = !execution.definition.isAsync && run.lock.holder === undefined;
  if (run.isSync && !isAtOnce) throw run.lock.refusal("and a synchronous run cannot wait");
  if (isAtOnce) return call();
  const value = whenFree(execution, call);
  if (journal === undefined) return value;
  return value
    .finally(() => journal.stored(execution))
    .finally(() => run.unlessSuspended() ?? execution.throwIfStopped());
}

/** A `post` holds the mutex already, so its calls take turns within that hold, as its inner runs do. */
function callInPost(execution: Execution, fn: () => unknown): unknown {
  const lock = execution.run.lock.within();
  if (lock.call === "on the stack") return fn();
  const call = (): unknown => (lock.holder ? lock.wait(execution).then(call) : hold(lock, execution, fn));
  return lock.isBusy ? lock.wait(execution).then(call) : call();
}

function hold(lock: SharedLock, execution: Execution, fn: () => unknown): unknown {
  lock.take(execution);
  lock.call = "on the stack";
  let isPending = true;
  let returned: unknown;
  void Promise.resolve().then(() => isPending && (lock.call = undefined));
  const release = (): void => {
    isPending = false;
    lock.release();
  };
  try {
    returned = fn();
  } finally {
    lock.call = execution.definition.isAsync ? "before its first await" : undefined;
    if (!isThenable(returned)) release();
  }
  return isThenable(returned) ? Promise.resolve(returned).finally(release) : returned;
}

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
