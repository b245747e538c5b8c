import {
  explainPrivateAccess,
  timestamp,
  UsageError,
  type Context,
  type Execution,
  type Watch,
} from "../internal.js";
import { isTopOfRun } from "../support/front-end.js";
import { summarize, type Stats, type Tally } from "../support/stats.js";
import type { Fields, Stateful } from "./fields.js";
import { callFrom, type Origin } from "./late-work.js";
import { standIn, type Slots } from "./stand-in.js";

export type Methods = Record<string, (input: unknown, ctx: Context<unknown>) => unknown>;

/** An attempt takes its start off `durationMs` and adds its end, both since the pass began. `open` ones have not ended. */
type MethodTally = Tally & { readonly name: string; open: number };

/**
 * One execution of a workflow from start to end, in this process. It holds the `this` of its methods, and their
 * timings.
 */
export class Pass {
  readonly self: Stateful;
  /** Has the same members as `self`, and is faster to read where `self` is the workflow's proxy. */
  readonly members: Stateful;
  /** The workflow object exposes this pass's fields. */
  readonly isOnWorkflow: boolean;
  // V8 would allocate an arrow function here in the old generation, where it keeps the finished run alive.
  readonly end = this.close.bind(this);
  /** The instance of the workflow's flow, which has the run's fields. */
  private readonly slots: Slots;
  /** By the method's position, with holes for those that have not run. */
  private readonly tallies: MethodTally[];
  private readonly startedAt = timestamp();
  private endedAt: number | undefined = undefined;
  private finalState: object | undefined = undefined;
  private methodsRunning = 0;
  private readonly watch: Watch | undefined;
  /** Set while the methods can reach this pass's fields through the workflow object. */
  private origin: Origin | undefined = undefined;

  /** `flow` is cleared when the pass ends. `isAlone` means that it cannot overlap another, be stored or time out. */
  constructor(
    private readonly passes: Passes,
    public flow: Execution | undefined,
    private readonly scope: Execution["scope"],
    isAlone: boolean,
  ) {
    const { fields } = passes;
    const isOnWorkflow = (this.isOnWorkflow = isAlone && fields.isFree);
    const slots = (this.slots = flow?.instance as unknown as Slots);
    this.tallies = new Array<MethodTally>(passes.methodCount);
    this.self = this.members = isOnWorkflow ? fields.lend(slots) : this.selfFor();
    if (!isOnWorkflow) this.watch = fields.guardFor(slots);
    // Only the workflow object has the `#private` members. They cannot be reset, so only its first run gets it.
    else if (passes.latest === undefined) this.self = fields.workflow;
    if (isAlone && (this.self !== this.members || fields.holdsLive))
      this.origin = fields.origins.add(this.members as Stateful & Slots);
  }

  call(name: string, self: object, ctx: Context<unknown>): unknown {
    const method = (this.members as unknown as Methods)[name] as Methods[string];
    if (this.origin === undefined) return method.call(self, ctx.input, ctx);
    return callFrom(this.origin, method.bind(self, ctx.input, ctx));
  }

  /** A stand-in for `this`. An attempt with a `timeoutMs` gets its own, which throws once it has timed out. */
  selfFor(attempt?: Execution): Stateful {
    return standIn(this.passes.fields, this.slots, () => this.stats(), attempt?.scope);
  }

  enter(position: number, name: string, isFirstAttempt: boolean): MethodTally {
    const tally = (this.tallies[position] ??= { name, runs: 0, durationMs: 0, open: 0 });
    if (isFirstAttempt) tally.runs++;
    tally.open++;
    tally.durationMs -= this.elapsedMs;
    this.methodsRunning++;
    return tally;
  }

  /** Call once for an attempt: when it has timed out or, failing that, when its method has ended. */
  stopClock(tally: MethodTally): void {
    tally.open--;
    tally.durationMs += this.elapsedMs;
  }

  leave(): void {
    this.methodsRunning--;
    if (this.endedAt !== undefined) this.settle();
  }

  private get elapsedMs(): number {
    return (this.endedAt ?? timestamp()) - this.startedAt;
  }

  private close(): void {
    if (this.endedAt !== undefined) return;
    this.endedAt = timestamp();
    this.scope.unwatch(this.end);
    this.flow = undefined;
    this.watch?.guard.unwatch(this.watch);
    if (this.origin && this.methodsRunning > 0) this.passes.fields.origins.stop(this.origin);
    this.settle();
  }

  /** Restores the workflow's own fields, but not while a method of a cancelled pass is still running and may use them. */
  private settle(): void {
    const { origin, passes } = this;
    if (origin !== undefined) {
      origin.hasEnded = this.methodsRunning === 0;
      if (origin.hasEnded) this.origin = undefined;
      if (this.isOnWorkflow && (passes.fields.isOutlived = !origin.hasEnded)) return;
    }
    this.finalState ??= this.state;
    if (this.isOnWorkflow) passes.fields.takeBack(this.members);
    passes.showLatest();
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
    const { elapsedMs } = this;
    const named = this.tallies.flatMap(({ name, runs, durationMs, open }) => [
      [name, { runs, durationMs: durationMs + open * elapsedMs }] as const,
    ]);
    return summarize(named, elapsedMs);
  }
}

/** The passes of one workflow. */
export class Passes {
  latest: Pass | undefined = undefined;
  /** The `run()` call in progress. It never settles if its `parent` has paused, so the parent is kept to check that. */
  running: { parent: Execution | undefined } | undefined = undefined;
  /** Passes that were still running when a later one began, by the execution of their flow. */
  private readonly earlier = new WeakMap<Execution, Pass>();

  constructor(
    readonly fields: Fields,
    readonly methodCount: number,
    private readonly isTimed: boolean,
  ) {}

  find(flow: Execution): Pass | undefined {
    return this.latest?.flow === flow ? this.latest : this.earlier.get(flow);
  }

  /** Finds or creates the pass. It is not created in `prep`, because a resumed run does not call that again. */
  of(flow: Execution, scope: Execution["scope"]): Pass {
    const { latest } = this;
    let pass = this.find(flow);
    if (pass !== undefined) return pass;
    const isAlone = isTopOfRun(flow) && flow.run.journal === undefined && !this.isTimed;
    pass = new Pass(this, flow, scope, isAlone);
    if (latest?.flow) this.earlier.set(latest.flow, latest);
    this.latest = pass;
    if (!pass.isOnWorkflow) this.showLatest();
    scope.watch(pass.end);
    return pass;
  }

  showLatest(): void {
    const { state, flow } = this.latest as Pass;
    this.fields.show(state, flow === undefined);
  }
}
