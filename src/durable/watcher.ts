import { clearTimeout, setTimeout } from "node:timers";
import { follow, timestamp, TimeoutError } from "../internal.js";
import type { RunRow, Store } from "./store.js";

export const POLL_MS = 50;
/** How many polls a call waits for a worker in another process, which is invisible until its first write. */
export const MOST_LOOKS = 2000 / POLL_MS;

/** A subscription to one run's row. */
interface Watch {
  /** Called at each poll with the run's row, or with `undefined` if there is no such run. */
  onRow(row: RunRow | undefined): void;
  /** `wake` and `fail` end the wait of a call that is waiting for the run. */
  wake?(): void;
  fail?(reason: unknown): void;
}

/** Resolves with the next polled row that passes `test`, or with `undefined` if `wake` reports a change first. */
export type Look = (test?: (row: RunRow | undefined) => boolean) => Promise<RunRow | undefined>;

/** Options of a call that waits for a run. They end the wait, and leave the run alone. */
export interface WaitOptions {
  signal?: AbortSignal | undefined;
  timeoutMs?: number | undefined;
}

/**
 * Polls the rows of all watched runs with one query, for as long as any is watched.
 * It uses a real timer, even if a test has faked the clock.
 */
class Watcher {
  /** By run: how many calls in this process are working on it, or are about to. */
  readonly calls = new Map<string, number>();
  /** This process's workers: a function that makes one poll at once, mapped to its flow's name. */
  readonly workers = new Map<() => void, string | undefined>();
  /** Called when a poll fails. If unset, the failure is ignored and the next poll tries again. */
  onFailure: ((error: unknown) => void) | undefined;
  private readonly watches = new Map<string, Set<Watch>>();
  private timer: NodeJS.Timeout | undefined;
  private isLooking = false;
  private closedBy: Error | undefined;

  constructor(private readonly store: Store) {}

  /** Polls the run's row until the returned function is called. */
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

  /** Wakes the calls that wait for a run, when another process reports a change to it. */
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

  /** Polls at once for a run that this process has just changed. */
  async notify(id: string): Promise<void> {
    if (this.watches.has(id)) await this.look([id]);
  }

  /** Counts a call as working on a run, until the returned function is called. */
  enter(id: string): (hasWorked: boolean) => void {
    this.calls.set(id, (this.calls.get(id) ?? 0) + 1);
    return (hasWorked) => {
      const left = (this.calls.get(id) as number) - 1;
      if (left > 0) this.calls.set(id, left);
      else this.calls.delete(id);
      // Calls that find the run busy, or cannot go on with it, would otherwise wake each other without end.
      if (hasWorked) void this.notify(id);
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
