import { clearTimeout, setTimeout } from "node:timers";
import { follow, timestamp, TimeoutError } from "../internal.js";
import type { RunRow, Store } from "./store.js";

export const POLL_MS = 50;
/** Only a claim's first write shows that a worker elsewhere has a run. A call polls this many times for that write. */
export const MOST_LOOKS = 2000 / POLL_MS;

/** Someone's interest in a run. */
interface Watch {
  /** Is told of the run's row, or of `undefined` if there is no such run, at each look. */
  onRow(row: RunRow | undefined): void;
  /** Only a call that waits has these, which end its wait. */
  wake?(): void;
  fail?(reason: unknown): void;
}

/** Resolves with the run's row at the next poll that passes `test`, or with none when a notice says that it has changed. */
export type Look = (test?: (row: RunRow | undefined) => boolean) => Promise<RunRow | undefined>;

/** Options of a call that waits for a run. They end the wait, and leave the run alone. */
export interface WaitOptions {
  signal?: AbortSignal;
  timeoutMs?: number;
}

/**
 * Looks at the rows of all the runs that this process is interested in with one query, until there are none.
 * Its timer is a real one, also where a test has faked the clock.
 */
class Watcher {
  /** By run: how many calls of this process are at work on it, or about to be. */
  readonly calls = new Map<string, number>();
  /** Calling one of these makes a worker of this process look for work at once. Each has its flow's name. */
  readonly workers = new Map<() => void, string | undefined>();
  /** Is told when a poll has failed. Without it the failure is ignored, and the next poll tries again. */
  onFailure: ((error: unknown) => void) | undefined;
  private readonly watches = new Map<string, Set<Watch>>();
  private timer: NodeJS.Timeout | undefined;
  private isLooking = false;
  private closedBy: Error | undefined;

  constructor(private readonly store: Store) {}

  /** Looks at the run's row every few milliseconds. Returns the way to stop. */
  watch(id: string, watch: Watch): () => void {
    if (this.closedBy) watch.fail?.(this.closedBy);
    const watches = this.watches.get(id) ?? new Set();
    this.watches.set(id, watches.add(watch));
    this.schedule();
    return () => {
      if (watches.delete(watch) && watches.size === 0) this.watches.delete(id);
      this.schedule();
    };
  }

  /** Wakes the calls that wait for a run which another process is said to have changed. */
  wake(id: string): void {
    for (const watch of this.watches.get(id) ?? []) watch.wake?.();
  }

  /** Fails the calls that wait for a run, or for any. */
  fail(reason: unknown, id?: string): void {
    for (const of of id === undefined ? this.watches.keys() : [id])
      for (const watch of this.watches.get(of) ?? []) watch.fail?.(reason);
  }

  /** Fails all calls that wait, now and later. */
  close(reason: Error): void {
    this.fail((this.closedBy = reason));
  }

  /** Looks at a run that this process has just changed, without waiting for the timer. */
  async notify(id: string): Promise<void> {
    if (this.watches.has(id)) await this.look([id]);
  }

  /** Counts a call as at work on a run. Returns the way to end that. */
  enter(id: string): () => void {
    this.calls.set(id, (this.calls.get(id) ?? 0) + 1);
    return () => {
      const left = (this.calls.get(id) as number) - 1;
      if (left > 0) this.calls.set(id, left);
      else this.calls.delete(id);
      void this.notify(id);
    };
  }

  private schedule(): void {
    if (this.watches.size > 0 && !this.isLooking) this.timer ??= setTimeout(() => void this.poll(), POLL_MS);
    else {
      clearTimeout(this.timer);
      this.timer = undefined;
    }
  }

  private async poll(): Promise<void> {
    this.timer = undefined;
    this.isLooking = true;
    await this.look([...this.watches.keys()]);
    this.isLooking = false;
    this.schedule();
  }

  private async look(ids: string[]): Promise<void> {
    const rows = await this.store.list({ ids }).catch((error: unknown) => this.onFailure?.(error));
    if (rows === undefined) return;
    const byId = new Map(rows.map((row) => [row.id, row]));
    for (const id of ids) for (const watch of [...(this.watches.get(id) ?? [])]) watch.onRow(byId.get(id));
  }
}

const watchers = new WeakMap<Store, Watcher>();

export function watcherOf(store: Store): Watcher {
  if (!watchers.has(store)) watchers.set(store, new Watcher(store));
  return watchers.get(store) as Watcher;
}

/** Makes the function with which one call polls a run. `timeoutMs` covers all of its polls together. */
export function looksAt(store: Store, id: string, { signal, timeoutMs = Infinity }: WaitOptions = {}): Look {
  const deadline = timestamp() + timeoutMs;
  return (test = () => true) => {
    let unwatch: () => void, unfollow: (() => void) | undefined, timer: NodeJS.Timeout | undefined;
    return new Promise<RunRow | undefined>((resolve, fail) => {
      const timeOut = (): void =>
        fail(new TimeoutError(`The wait for run "${id}" timed out: timeoutMs is ${timeoutMs}.`));
      const onRow = (row: RunRow | undefined): unknown => test(row) && resolve(row);
      unwatch = watcherOf(store).watch(id, { onRow, wake: () => resolve(undefined), fail });
      unfollow = signal && follow(signal, fail);
      if (deadline < Infinity) timer = setTimeout(timeOut, Math.max(0, deadline - timestamp()));
    }).finally(() => {
      unwatch();
      unfollow?.();
      clearTimeout(timer);
    });
  };
}
