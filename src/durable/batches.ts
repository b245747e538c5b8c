import {
  DEFAULT_HOOKS,
  failureAt,
  isThenable,
  NodeError,
  UsageError,
  type Item,
  type Pool,
} from "../internal.js";
import type { Parts } from "./hooks.js";
import { Hook, type Place } from "./place.js";
import { pathTo, Restored } from "./reach.js";
import { losesClass, sourceWrote } from "./unrecordable.js";

/** Enough of a fingerprint to notice that a source gives another item. */
const PRINT_LENGTH = 8;

/** Records a batch's list, and the result or failure of each item by its position. */
export class Batches {
  private readonly restored = new WeakMap<Place, Restored>();

  /** With `repeatsFailed`, items that failed in an earlier session run again. */
  constructor(
    private readonly parts: Parts,
    private readonly repeatsFailed: boolean,
  ) {}

  resume(place: Place, pool: Pool): void {
    const { run, log, transaction } = this.parts;
    const { frame } = place;
    const { list, counts } = pool;
    const pulled = frame?.child("prints")?.values.size ?? 0;
    if (list !== undefined && list.length < pulled) throw endedEarly(list.length, pulled);
    if (frame?.has("list")) {
      pool.list = run.heap.revive(frame.stored("list")) as unknown[];
      pool.results.length = pool.list.length;
    } else if (list !== undefined && !frame?.child("prints"))
      transaction.record(place, () =>
        log.put(place.frame, "list", transaction.store(place, list, "items", pool.parent.prepared)),
      );

    for (const [position, stored] of frame?.values ?? []) {
      if (typeof position !== "number") continue;
      pool.results[position] = run.heap.revive(stored);
      counts.done++;
    }
    for (const item of frame?.list ?? []) {
      const position = Number(String(item.key).slice(1, -1));
      if (position >= pool.begunBefore) pool.begunBefore = position + 1;
      if (!item.has("failure")) continue;
      // A failure that an error edge will take is final, since its writes have been kept.
      if (this.repeatsFailed && !place.isCaught) log.remove(item, "failure");
      else pool.failed.set(position, run.heap.revive(item.stored("failure")) as NodeError);
    }
    counts.failed = pool.failed.size;
    counts.resumed = counts.done + counts.failed;
    counts.resumedFallbacks = frame?.number("fallbacks") ?? 0;
  }

  /** Tells whether the item has ended already. */
  begin(batch: Place, item: Item): boolean {
    const pool = item.owner;
    if (pool.list === undefined || batch.frame?.child("prints")) this.checkOrder(batch, item);
    return item.position in pool.results || pool.failed.has(item.position);
  }

  /** Records a batch-flow pass's result. `Hooks` records that of a batch node's item. */
  finishPass(place: Place): void {
    const { run, log, transaction } = this.parts;
    const { result, index, instance } = place.execution;
    transaction.record(place, () => {
      const lossy = instance.post !== DEFAULT_HOOKS.post && run.heap.check(result, "the result")?.lossy;
      if (lossy) throw losesClass(lossy);
      log.put(place.outer?.frame, index as number, transaction.store(place, result, "the result"));
      log.close(place.frame);
      transaction.holds.release(place);
    });
  }

  /** Records the failure of an item of a batch with `failFast: false`. */
  fail(place: Place, error: unknown): void {
    const { log, transaction } = this.parts;
    const { index, segment } = place.execution;
    if (!(error instanceof NodeError) || error.cause instanceof UsageError) return;
    const failure = failureAt(error, index);
    transaction.record(place, () => {
      place.frame ??= log.open(place.outer?.frame, segment);
      log.put(place.frame, "failure", transaction.store(place, failure, "error"));
      if (place.isCaught) transaction.holds.release(place);
    });
  }

  /** Asks a lazy source for an item. It may change nothing, and may not end before the items that are recorded. */
  pull(place: Place, pool: Pool, call: () => unknown): unknown {
    const { transaction } = this.parts;
    // The item before may have writes that are yet to be taken back.
    if (pool.limit === 1) transaction.commit();
    if (pool.limit > 1 || !transaction.isOpen) return this.pullNow(place, pool, call);
    return transaction.closed().then(() => this.pullNow(place, pool, call));
  }

  private pullNow(place: Place, pool: Pool, call: () => unknown): unknown {
    const { transaction, writes } = this.parts;
    const isFirst = pool.started === 0;
    const recorded = place.frame?.child("prints")?.values.size ?? 0;
    // A shared transaction can hide a source's write. Committing here exposes it when the source is replayed.
    if (pool.started <= recorded && (isFirst || pool.counts.resumed > 0)) transaction.commit();
    const wasQuiet = writes.hookCount === 0 && !transaction.isOpen;
    const hook = new Hook(place, false);
    hook.isPull = true;
    writes.start(hook);
    const check = (pulled: unknown): unknown => {
      const { done, value } = pulled as IteratorResult<unknown, unknown>;
      const isQuiet = wasQuiet && writes.isAlone(hook) && !transaction.isOpen;
      writes.stop(hook);
      if (hook.held.size > 0) transaction.refuse(place, sourceWrote());
      transaction.attempt(place, () => {
        if (done && pool.started < recorded && !pool.run.isDraining) throw endedEarly(pool.started, recorded);
        // The state and the input often hold the whole list, so they are compared only once.
        const states = isFirst ? [place] : [];
        const reach = { places: [place], values: [value], by: place, states, withInput: isFirst };
        const [changed] = isQuiet ? writes.changes(reach) : [];
        if (changed !== undefined) throw sourceWrote(pathTo(this.parts.run.heap, changed, reach));
      });
      writes.markUnchecked();
      return pulled;
    };
    const fail = (error: unknown): never => {
      writes.stop(hook);
      throw error;
    };
    try {
      const pulled = transaction.asHook(hook, call);
      return isThenable(pulled) ? Promise.resolve(pulled).then(check, fail) : check(pulled);
    } catch (error) {
      return fail(error);
    }
  }

  private checkOrder(batch: Place, { position, prepared }: Item): void {
    const { run, log, transaction } = this.parts;
    const { heap } = run;
    const restored = this.restored.get(batch) ?? new Restored(heap, batch);
    this.restored.set(batch, restored);
    const printWith = (isById: (object: object) => boolean): string =>
      heap
        .fingerprint(prepared, (object) => (isById(object) ? heap.idOf(object) : undefined))
        .slice(0, PRINT_LENGTH);
    // An item that is part of the state or the input may have been changed by its own work, and is then known by its id.
    const byContent = printWith((object) => object === batch.execution.run.shared);
    const byIdentity = typeof prepared === "object" ? printWith((object) => restored.has(object)) : byContent;
    const recorded = batch.frame?.child("prints")?.text(position);
    if (recorded === undefined) {
      const print = byContent === byIdentity ? byContent : byContent + byIdentity;
      transaction.record(batch, () =>
        log.put(batch.frame?.child("prints") ?? log.open(batch.frame, "prints"), position, print),
      );
    } else if (!recorded.startsWith(byContent) && !recorded.endsWith(byIdentity))
      throw otherItems(`has given another item at position ${position} than before`);
  }
}

function endedEarly(count: number, before: number): UsageError {
  return otherItems(`has ended after ${count} items, and gave ${before} before`);
}

function otherItems(how: string): UsageError {
  return new UsageError(
    `on resuming, its lazy source ${how}. A source starts again, and must give the same items in the same order. ` +
      "If it cannot, return an array from prep, which is recorded, and use a new id or fork this run before the batch.",
  );
}
