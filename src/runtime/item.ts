import type { Options } from "../common/options.js";
import { isThenable } from "../common/time.js";
import type { Hooks } from "../graph/context.js";
import { DEFAULT_HOOKS } from "../graph/hooks.js";
import type { Arrival } from "../graph/joins.js";
import type { Vertex } from "../graph/plan.js";
import { fallBack, retry, startWork } from "./attempt.js";
import { Execution, type Step } from "./execution.js";
import { startPass, type Next } from "./lifecycle.js";
import type { Pool } from "./pool.js";
import type { Run } from "./run.js";
import type { Scope } from "./scope.js";
import type { Task } from "./task.js";

/** Where an item goes on when its task comes back to it. */
const enum Stage {
  Start,
  Work,
  FirstAttempt,
  Retries,
  Pass,
  End,
}

/** One item of a batch node, or one pass of a batch flow. */
export class Item extends Execution {
  private stage = Stage.Start;
  override readonly run: Run;
  override readonly scope: Scope;
  override readonly vertex: Vertex;
  override readonly options: Options;
  override readonly instance: Hooks;
  override readonly arrivals: Arrival | Arrival[];

  constructor(
    override readonly owner: Pool,
    batch: Step,
    override readonly params: object,
    readonly position: number,
    value: unknown,
  ) {
    super();
    this.run = batch.run;
    this.scope = owner.scope;
    this.vertex = batch.vertex;
    this.options = batch.options;
    this.instance = batch.instance;
    this.arrivals = batch.arrivals;
    this.attempt = 1;
    this.phase = "exec";
    this.prepared = value;
    this.result = this.returned = this.madeExtras = undefined;
  }

  get kind(): "item" {
    return "item";
  }

  override get index(): number {
    return this.position;
  }

  get segment(): string {
    return `[${this.position}]`;
  }

  /* eslint-disable no-fallthrough -- each stage leads into the next */
  resume(value: unknown, task: Task): Next {
    const { run, owner: pool } = this;
    switch (this.stage) {
      case Stage.Start: {
        if (run.journal?.begin(this)) return pool;
        this.stage = Stage.Work;
        const turn = run.isSync ? undefined : run.timeSlice.due();
        if (turn !== undefined) return task.waitFor(turn);
      }

      case Stage.Work:
        if (run.isDraining && !pool.isLazy) return task.waitFor(run.drain(pool));
        this.stage = pool.isOfPasses ? Stage.Pass : Stage.FirstAttempt;
        if (pool.isOfPasses) return startPass(this);
        value = startWork(this);
        if (isThenable(value)) return task.waitFor(value);

      case Stage.FirstAttempt:
      case Stage.Retries:
        this.result = value;

      default:
        this.stage = Stage.End;
        run.journal?.end(this);
        pool.succeed(this);
        return pool;
    }
  }
  /* eslint-enable no-fallthrough */

  fail(thrown: unknown, task: Task): Next {
    const { run, owner: pool, instance, stage } = this;
    const fallsBack = stage === Stage.Pass && instance.execFallback !== DEFAULT_HOOKS.execFallback;
    if (stage === Stage.FirstAttempt || fallsBack) {
      this.stage = Stage.Retries;
      const first = thrown;
      const recover = (): unknown => (fallsBack ? fallBack(this, first, this.params) : retry(this, first));
      try {
        const value = run.journal && fallsBack ? run.journal.call(this, "work", recover) : recover();
        if (isThenable(value)) return task.waitFor(value);
        this.result = value;
        this.stage = Stage.End;
        return this;
      } catch (error) {
        thrown = error;
      }
    }
    const error = this.failure(thrown);
    run.journal?.end(this, { error });
    this.retireSignal();
    pool.noteFailure(error, this);
    return pool;
  }
}
