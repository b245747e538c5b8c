import { FlowError } from "../common/errors.js";
import type { Options } from "../common/options.js";
import { Queue } from "../common/queue.js";
import { DEFAULT_HOOKS } from "../graph/hooks.js";
import type { Execution, Owner } from "./execution.js";
import type { Locals } from "./locals.js";
import type { Run } from "./run.js";
import { Scope } from "./scope.js";

/** Groups that get a further task once the running one has to wait. A stack, so that branches run depth first. */
export const wanting: Group[] = [];

/** Has tasks work side by side, up to a limit: on the branches of a pass, or the items of a batch. */
export abstract class Group implements Owner {
  // Each subclass assigns these itself: a constructor that several classes share is slower.
  declare readonly run: Run;
  declare readonly parent: Execution;
  declare readonly scope: Scope;
  declare readonly locals: Locals;
  declare readonly defaults: Options | undefined;
  declare readonly depth: number;
  declare limit: number;
  /** Tasks at work, and tasks that rest, which take no slot. */
  declare busy: number;
  declare idle: number;
  /** A further task has been asked for, and has not started yet. Instant work never needs more than one. */
  declare hasSpare: boolean;
  declare hasFailed: boolean | undefined;
  declare private nudge: (() => void) | undefined;
  /** While all of its tasks rest, so does the execution that it belongs to. */
  declare private isResting: boolean | undefined;
  declare private rousing: Promise<void> | undefined;
  declare protected roused: Queue<() => void> | undefined;

  /** Whether a further task would find something to do. */
  abstract get hasWork(): boolean;

  /** Asks for a further task, if there is something for it to do and room for it. */
  fill(): void {
    if (this.hasSpare || this.busy >= this.limit || !this.hasWork) return;
    this.hasSpare = true;
    this.busy++;
    wanting.push(this);
  }

  /** A task has found nothing to do. Tells whether it was the last. */
  retire(): boolean {
    this.freeSlot();
    if (this.busy + this.idle === 0) return true;
    this.restIfIdle();
    return false;
  }

  /** When all its work has ended, or some has failed and the rest is to be cancelled. */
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

  /** A task may come to rest inside an inner run. The one that takes its slot gets this async context instead. */
  prepareForRest(): void {
    if (this.run.journal === undefined && this.run.options.drain === undefined) return;
    void new Promise<void>((resolve) => (this.nudge = resolve)).then(() => {
      this.prepareForRest();
      this.run.addTask(this);
    });
  }

  rest(): void {
    this.idle++;
    this.freeSlot();
    if (!this.hasWork || this.hasSpare || this.busy >= this.limit) return this.restIfIdle();
    this.hasSpare = true;
    this.busy++;
    this.nudge?.();
  }

  async rouse(): Promise<void> {
    while (this.isResting) {
      await (this.rousing ??= this.parent.owner.rouse().then(() => {
        this.isResting = this.rousing = undefined;
      }));
    }
    if (this.busy >= this.limit) return new Promise((resolve) => (this.roused ??= new Queue()).add(resolve));
    this.busy++;
    this.idle--;
  }

  private freeSlot(): void {
    const next = this.roused?.take();
    if (next === undefined) this.busy--;
    else {
      this.idle--;
      next();
    }
  }

  private restIfIdle(): void {
    if (this.busy > 0 || this.isResting || this.hasFailed) return;
    this.isResting = true;
    this.parent.owner.rest();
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
