import { explainPrivateAccess, timestamp, UsageError, type Execution, type Watch } from "../internal.js";
import { isTopOfRun } from "../support/front-end.js";
import { summarize, type Stats, type Tally } from "../support/stats.js";
import type { Fields, Stateful } from "./fields.js";
import { standIn, type Slots } from "./stand-in.js";

type NamedTally = Tally & { readonly name: string };

/** One pass of a workflow, in this process: what its methods get as `this`, and how long they take. */
export class Pass {
  readonly self: Stateful;
  /** Has the same members as `self`, and is quicker to read. */
  readonly members: Stateful;
  // V8 would allocate an arrow function here in the old generation, where it keeps the finished run alive.
  readonly end = this.close.bind(this);
  /** The instance of the workflow's flow, which has the run's fields. */
  private readonly slots: Slots;
  /** By the method's position, with holes for those that have not run. */
  private readonly tallies: NamedTally[];
  private readonly startedAt = timestamp();
  private endedAt: number | undefined = undefined;
  private finalState: object | undefined = undefined;
  private methodsRunning = 0;
  private readonly watch: Watch | undefined;

  /** `flow` is its flow's step, until it has ended. `scope` stops if it fails. */
  constructor(
    private readonly passes: Passes,
    public flow: Execution | undefined,
    private readonly scope: Execution["scope"],
    readonly isOnWorkflow: boolean,
  ) {
    const { fields } = passes;
    const slots = (this.slots = flow?.instance as unknown as Slots);
    this.tallies = new Array<NamedTally>(passes.methodCount);
    this.self = this.members = isOnWorkflow ? fields.lend(slots) : this.selfFor();
    if (!isOnWorkflow) this.watch = fields.guardFor(slots);
    // Only the workflow itself has the `#private` members, which later runs would find as the first has left them.
    else if (passes.latest === undefined) this.self = fields.workflow;
  }

  /** The `this` of an attempt that has a `timeoutMs`. */
  selfFor(attempt?: Execution): Stateful {
    return standIn(this.passes.fields, this.slots, () => this.stats(), attempt?.scope);
  }

  enter(position: number, name: string, isFirstAttempt: boolean): Tally {
    const tally = (this.tallies[position] ??= { name, runs: 0, durationMs: 0 });
    if (isFirstAttempt) tally.runs++;
    this.methodsRunning++;
    return tally;
  }

  leave(tally: Tally, startedAt: number): void {
    this.methodsRunning--;
    if (this.endedAt === undefined) tally.durationMs += timestamp() - startedAt;
    else this.settle();
  }

  private close(): void {
    if (this.endedAt !== undefined) return;
    this.endedAt = timestamp();
    this.scope.unwatch(this.end);
    this.flow = undefined;
    this.watch?.guard.unwatch(this.watch);
    this.settle();
  }

  /** A method of a cancelled pass may still use the workflow itself, which nobody else can have until it ends. */
  private settle(): void {
    if (this.isOnWorkflow && (this.passes.fields.isOutlived = this.methodsRunning > 0)) return;
    this.finalState ??= this.state;
    if (this.isOnWorkflow) this.passes.fields.takeBack();
    this.passes.showLatest();
  }

  get state(): object {
    return this.finalState ?? this.members.state;
  }

  explain(error: unknown): unknown {
    if (explainPrivateAccess(error, this.self === this.members) === error) return error;
    return new UsageError(
      "#private members cannot be copied for each run, so only an instance's first run() reaches them, and not if a " +
        "method has a timeoutMs. Use TypeScript's `private`, or make an instance for each run.",
      { cause: error },
    );
  }

  stats(): Stats {
    const named = this.tallies.flatMap(({ name, ...tally }) => [[name, tally] as const]);
    return summarize(named, (this.endedAt ?? timestamp()) - this.startedAt);
  }
}

/** The passes of one workflow. */
export class Passes {
  latest: Pass | undefined = undefined;
  /** The call of the workflow's `run` that is going. One whose `parent` has paused never ends. */
  running: { parent: Execution | undefined } | undefined = undefined;
  /** Those that a later one has overlapped, by their flow's step. */
  private readonly earlier = new WeakMap<Execution, Pass>();

  constructor(
    readonly fields: Fields,
    readonly methodCount: number,
    private readonly isTimed: boolean,
  ) {}

  find(flow: Execution): Pass | undefined {
    return this.latest?.flow === flow ? this.latest : this.earlier.get(flow);
  }

  /** A pass begins when it is first needed, since a resumed run does not call its flow's `prep` again. */
  of(flow: Execution, scope: Execution["scope"]): Pass {
    const { latest } = this;
    let pass = this.find(flow);
    if (pass !== undefined) return pass;
    // The workflow itself can be `this` only where nothing overlaps it, is stored, or outlives its time.
    const isAlone = isTopOfRun(flow) && flow.run.journal === undefined && !this.isTimed;
    pass = new Pass(this, flow, scope, isAlone && this.fields.isFree);
    if (latest?.flow) this.earlier.set(latest.flow, latest);
    this.latest = pass;
    if (!pass.isOnWorkflow) this.showLatest();
    scope.watch(pass.end);
    return pass;
  }

  showLatest(): void {
    this.fields.show((this.latest as Pass).state);
  }
}
