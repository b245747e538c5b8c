import { FlowError } from "../common/errors.js";
import type { Options } from "../common/options.js";
import { Queue } from "../common/queue.js";
import { DEFAULT_HOOKS } from "../graph/hooks.js";
import type { Execution, Owner } from "./execution.js";
import type { Locals } from "./locals.js";
import type { Run } from "./run.js";
import { Scope } from "./scope.js";

/** Groups that have asked for another task, which starts when the running one awaits. A stack, so branches run depth first. */
export const taskRequests: Group[] = [];

/** Runs tasks concurrently, up to a limit. A `Pass` uses it for branches, and a `Pool` for a batch's items. */
export abstract class Group implements Owner {
  // Each subclass assigns these itself: a constructor that several classes share is slower.
  declare readonly run: Run;
  declare readonly parent: Execution;
  declare readonly scope: Scope;
  declare readonly locals: Locals;
  declare readonly defaults: Options | undefined;
  declare readonly depth: number;
  declare limit: number;
  /** Busy tasks count toward `limit`. Idle ones wait for an answer, a message or a time, and do not. */
  declare busy: number;
  declare idle: number;
  /** It is in `taskRequests`. One request at a time is enough, since each new task makes the next. */
  declare hasTaskRequest: boolean;
  declare hasFailed: boolean | undefined;
  declare private startTask: (() => void) | undefined;
  /** All of its tasks are idle, and so its flow or batch is too. */
  declare private isIdle: boolean | undefined;
  declare private waking: Promise<void> | undefined;
  declare protected woken: Queue<() => void> | undefined;

  /** Whether a further task would find something to do. */
  abstract get hasWork(): boolean;

  /** Asks for a further task, if there is something for it to do and room for it. */
  fill(): void {
    if (this.hasTaskRequest || this.busy >= this.limit || !this.hasWork) return;
    this.hasTaskRequest = true;
    this.busy++;
    taskRequests.push(this);
  }

  /** Ends a task that has found nothing to do. Returns whether it was the last. */
  retire(): boolean {
    this.freeSlot();
    if (this.busy + this.idle === 0) return true;
    this.propagateIdle();
    return false;
  }

  /** Call when all its work has ended. After a failure, it cancels the work that is left. */
  close(): void {
    const { scope, parent } = this;
    if (scope === parent.scope) return;
    if (this.hasFailed)
      scope.stop(new FlowError(`Cancelled, since other work in ${parent.path} has failed.`));
    scope.leaveParent();
  }

  /** The first failure in a group goes up to its flow or batch. The other tasks end when they notice. */
  giveUp(error: unknown): undefined {
    if (this.hasFailed) return;
    this.hasFailed = true;
    this.close();
    throw error;
  }

  /** Captures the async context for the task that replaces an idle one, which may be deep inside an inner run. */
  prepareForIdle(): void {
    if (this.run.journal === undefined && this.run.options.drain === undefined) return;
    void new Promise<void>((resolve) => (this.startTask = resolve)).then(() => {
      this.prepareForIdle();
      this.run.addTask(this);
    });
  }

  goIdle(): void {
    this.idle++;
    this.freeSlot();
    if (!this.hasWork || this.hasTaskRequest || this.busy >= this.limit) return this.propagateIdle();
    this.hasTaskRequest = true;
    this.busy++;
    this.startTask?.();
  }

  async wake(): Promise<void> {
    while (this.isIdle) {
      await (this.waking ??= this.parent.owner.wake().then(() => {
        this.isIdle = this.waking = undefined;
      }));
    }
    if (this.busy >= this.limit) return new Promise((resolve) => (this.woken ??= new Queue()).add(resolve));
    this.busy++;
    this.idle--;
  }

  private freeSlot(): void {
    const next = this.woken?.take();
    if (next === undefined) this.busy--;
    else {
      this.idle--;
      next();
    }
  }

  private propagateIdle(): void {
    if (this.busy > 0 || this.isIdle || this.hasFailed) return;
    this.isIdle = true;
    this.parent.owner.goIdle();
  }
}

/** Gives work a scope of its own where the run goes on after its failure, so that the rest of it can be cancelled. */
export function scopeWithin({ vertex, options, instance, scope }: Execution): Scope {
  const isCaught =
    vertex.onError !== undefined ||
    (vertex.definition.batch &&
      (options.failFast === false || instance.execFallback !== DEFAULT_HOOKS.execFallback));
  return isCaught ? new Scope().within(scope) : scope;
}
