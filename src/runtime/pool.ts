import { builtInName } from "../common/clone.js";
import {
  copyOf,
  describe,
  failureAt,
  hide,
  isMistake,
  messageOf,
  NodeError,
  UsageError,
} from "../common/errors.js";
import type { Options } from "../common/options.js";
import { isThenable, timestamp } from "../common/time.js";
import type { Step } from "./execution.js";
import { Group, scopeWithin } from "./group.js";
import { Item } from "./item.js";
import type { Next } from "./lifecycle.js";
import type { Locals } from "./locals.js";
import { checkParams, isEmpty, mergeCopies } from "./params.js";
import type { Run } from "./run.js";
import type { Scope } from "./scope.js";
import type { Task } from "./task.js";

const DEFAULT_CONCURRENCY = 64;

/** What `post` gets in place of a generator, which would seem to have had no items. */
class SpentItems {
  next(): never {
    throw new UsageError("post reads the items, but prep's generator is used up. Return an array from prep.");
  }

  [Symbol.iterator](): this {
    return this;
  }
}

/** Hands out a batch's items, and keeps their results in order. */
export class Pool extends Group {
  override readonly run: Run;
  override readonly scope: Scope;
  override readonly locals: Locals;
  override readonly defaults: Options | undefined;
  override readonly depth: number;
  /** What `prep` returned: a list, or a source that is pulled as items are needed. */
  list: readonly unknown[] | undefined = undefined;
  source: Iterator<unknown> | AsyncIterator<unknown> | undefined = undefined;
  /** Has a hole for each item that has not succeeded. */
  readonly results: unknown[];
  readonly failed = new Map<number, NodeError>();
  started = 0;
  /** How many items a resumed run had started. Even a sequential batch resumes them all, since any may have an open question. */
  begunBefore = 0;
  readonly counts = { done: 0, failed: 0, resumed: 0, resumedFallbacks: 0 };
  readonly isOfPasses: boolean;
  private isPulling = false;
  private canPull = true;

  constructor(override readonly parent: Step) {
    super();
    const { owner, definition, options } = parent;
    this.run = parent.run;
    this.scope = scopeWithin(parent);
    this.isOfPasses = definition.start !== undefined;
    this.locals = owner.locals;
    this.defaults = owner.defaults;
    this.depth = owner.depth;
    this.limit = definition.batch === "parallel" ? (options.concurrency ?? DEFAULT_CONCURRENCY) : 1;
    this.busy = 1;
    this.idle = 0;
    this.hasTaskRequest = this.hasFailed = false;
    this.prepareForIdle();
    this.open(parent);
    this.results = new Array<unknown>(this.list?.length ?? 0);
  }

  get kind(): "pool" {
    return "pool";
  }

  get isLazy(): boolean {
    return this.list === undefined;
  }

  get hasWork(): boolean {
    if (this.list === undefined ? !this.canPull : this.started === this.list.length) return false;
    if (this.idle === 0) return true;
    // An idle item frees its slot in a parallel batch. Once woken, it gets a slot before any new item.
    const mayOverlap = this.parent.definition.batch === "parallel" || this.started < this.begunBefore;
    return mayOverlap && !this.woken?.size && !this.run.isDraining;
  }

  /** Gives a task the next item. `pulled` is the source's answer, if the task has waited for one. */
  resume(pulled: unknown, task: Task): Next {
    const { run, scope, list } = this;
    if (scope.isStopped) throw scope.reason;
    if (pulled === undefined && this.hasWork) {
      if (run.isDraining) return task.waitFor(run.drain(this));
      if (list !== undefined) return this.take(list[this.started]);
      pulled = this.pull();
      if (isThenable(pulled)) return task.waitFor(pulled);
    }
    const answer = pulled as IteratorResult<unknown, unknown> | undefined;
    if (answer !== undefined && !answer.done) return this.take(answer.value);
    // A source that has the drain's signal may end or throw because of it, with items left.
    if (answer !== undefined && run.isDraining) return task.waitFor(run.drain(this));
    if (!this.retire()) return undefined;
    this.finish();
    this.close();
    return this.parent;
  }

  fail(error: unknown, task: Task): Next {
    if (this.hasFailed || !this.isPulling) return this.giveUp(error);
    this.isPulling = false;
    if (this.run.isDraining && !isMistake(error)) return this.resume({ done: true }, task);
    try {
      this.noteFailure(this.parent.failure(error), undefined);
      return this;
    } catch (failure) {
      return this.giveUp(failure);
    }
  }

  /** Asks the source for an item. No other pull starts until `take` has got one. */
  private pull(): unknown {
    const { source, parent, run } = this;
    this.canPull = false;
    this.isPulling = true;
    const pulled = run.journal ? run.journal.call(parent, "pull", () => source?.next()) : source?.next();
    const note = (answer: unknown): unknown => {
      if ((answer as IteratorResult<unknown>).done) this.scope.unwatch(this.closeSource);
      this.isPulling = false;
      return answer;
    };
    return isThenable(pulled) ? pulled.then(note) : note(pulled);
  }

  private take(value: unknown): Item {
    const { parent } = this;
    const params = this.isOfPasses
      ? mergeCopies(parent.params, checkParams(value, "Each item that a batch flow's prep returns"))
      : parent.params;
    const item = new Item(this, parent, params, this.started++, value);
    if (this.run.emitter !== undefined) item.extras.startedAt = timestamp();
    this.canPull = true;
    this.fill();
    return item;
  }

  succeed(item: Item): void {
    this.results[item.position] = item.result;
    this.counts.done++;
    this.run.emitter?.itemEnded(item, this.counts, this.list?.length);
    item.retireSignal();
  }

  /** Notes an item's failure, or the source's, and throws it if it ends the batch. */
  noteFailure(error: unknown, item: Item | undefined): void {
    const index = item?.position ?? this.started;
    if (item !== undefined) {
      this.counts.failed++;
      this.run.emitter?.itemEnded(item, this.counts, this.list?.length, { error });
    }
    if (this.scope.isStopped || !(error instanceof NodeError)) throw error;
    if (this.parent.options.failFast === false && !isMistake(error))
      return void this.failed.set(index, failureAt(error, index));
    // An error from an inner batch keeps that batch's `completed`.
    throw error.completed === undefined ? this.withProgress(copyOf(error), index) : error;
  }

  /** Gives the batch its results, or throws the one error that stands for all that failed. */
  private finish(): void {
    const { parent, started } = this;
    const failed = [...this.failed].sort(([a], [b]) => a - b);
    if (this.source === parent.prepared && isGenerator(this.source)) parent.prepared = new SpentItems();
    if (failed[0] === undefined) return void (parent.result = this.results);
    const [index, { phase, attempts, cause, path }] = failed[0];
    const summary = `${failed.length} of ${started} items failed. The first is ${path}: ${messageOf(cause)}`;
    const error = new NodeError({
      node: parent.vertex.name,
      path: parent.path,
      phase,
      attempts,
      cause,
      summary,
    });
    throw hide(this.withProgress(error, index), "failed", new Map(failed));
  }

  /** Tells a source that no more will be pulled. The run has failed, and that reason is the one to report. */
  private readonly closeSource = (): void => {
    this.scope.unwatch(this.closeSource);
    new Promise((resolve) => resolve(this.source?.return?.())).catch(() => undefined);
  };

  private withProgress(error: NodeError, index: number): NodeError {
    const completed = new Map<number, unknown>();
    this.results.forEach((result, position) => completed.set(position, result));
    error.index = index;
    return hide(error, "completed", completed);
  }

  private open({ prepared, params, definition }: Step): void {
    if (prepared === undefined || prepared === null || (prepared === params && isEmpty(params)))
      this.list = [];
    // Copied, so that a post that changes the collection cannot make the batch skip an item.
    else if (isCollection(prepared)) this.list = Array.isArray(prepared) ? prepared.slice() : [...prepared];
    else {
      const source = (typeof prepared === "object" ? prepared : {}) as Partial<
        Iterable<unknown> & AsyncIterable<unknown>
      >;
      this.source =
        source[Symbol.iterator]?.() ?? (definition.isAsync ? source[Symbol.asyncIterator]?.() : undefined);
      if (this.source !== undefined) return this.scope.watch(this.closeSource);
      throw new UsageError(
        Symbol.asyncIterator in source
          ? `prep returned an async iterable. Extend AsyncBatch${definition.start ? "Flow" : "Node"} instead.`
          : `a batch's prep must return a list or other iterable, not ${describe(prepared)}. For one item, return [item].`,
      );
    }
  }
}

export function startPool(step: unknown): Pool {
  const pool = new Pool(step as Step);
  pool.run.journal?.resume(pool);
  return pool;
}

/** Whether all of a batch's items are there at once. */
export function isCollection(value: unknown): value is Iterable<unknown> {
  return Array.isArray(value) || ["Set", "Map"].includes(builtInName(Object(value) as object) ?? "");
}

/** Whether it is a generator, however that was compiled, or a built-in iterator. */
function isGenerator(source: unknown): boolean {
  return "throw" in Object(source) || Object.prototype.toString.call(source).includes("Iterator");
}
