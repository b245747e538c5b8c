import { Mutex } from "async-mutex";
import type { Execution } from "./execution.js";
import type { SharedLock } from "./lock.js";

const DEFAULT_TIMEOUT_MS = 30_000;
const TICK_MS = 20;
/** async-mutex queues groups of waiters, since its cost grows with the square of its queue's length. */
const GROUP_SIZE = 1024;

interface Waiter {
  execution: Execution;
  /** A `prep`, for example: it only waits for the lock to be free, and never takes or releases it. */
  isReader: boolean;
  sinceTick: number;
  resolve: () => void;
  reject: (reason: unknown) => void;
}

/** The queue of those who wait for one lock. Each is resumed by a promise of its own, and so keeps its async context. */
export class WaitQueue {
  size = 0;
  tick = 0;
  heldSinceTick = 0;
  /** A waiter's promise is resolved, and it has not run yet. */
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
      const group: WaitQueue["groups"][number] = { waiters: [waiter], served: 0 };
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
    // A waiter that was cancelled just after its promise resolved never takes the lock, and would stall the queue.
    this.goOn();
  }
}

export function timeoutOf(execution: Execution | undefined): number {
  while (execution !== undefined && execution.options.lockTimeoutMs === undefined)
    execution = execution.enclosing;
  return execution?.options.lockTimeoutMs ?? DEFAULT_TIMEOUT_MS;
}
