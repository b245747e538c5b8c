import { cloneData, setOwn } from "../common/clone.js";
import { UsageError } from "../common/errors.js";
import type { Options } from "../common/options.js";
import type { Hooks } from "../graph/context.js";
import type { Definition } from "../graph/definition.js";
import { Disagreement } from "../graph/goto.js";
import { overrides } from "../graph/hooks.js";
import { Joins, type Arrival, type Branch } from "../graph/joins.js";
import { planOf, type Edge, type Plan, type Vertex } from "../graph/plan.js";
import { actionOf, choiceIn, dataOf, NO_EDGES, resultOf } from "../graph/route.js";
import { optionsOf, overlay } from "./defaults.js";
import { Step, type Execution, type StepOwner } from "./execution.js";
import { Group, scopeWithin } from "./group.js";
import { instanceFor } from "./instances.js";
import { Locals } from "./locals.js";
import { mergeParams } from "./params.js";
import type { Run } from "./run.js";
import { Scope } from "./scope.js";

const MAX_DEPTH = 10_000;
export const DEFAULT_MAX_LOOP = 1000;

/** What a node keeps from lap to lap, also when an outer loop starts its flow again. */
export interface LoopState {
  /** Laps are counted anew in each pass. */
  pass: Pass;
  lap: number;
  params?: object;
  instance?: Hooks;
  /** For a nested flow: what its own nodes keep. */
  inner?: Map<Definition, LoopState>;
}

/** How a branch has ended. */
export type End = Pick<Step, "vertex" | "result" | "returned">;

interface Branches {
  joins: Joins;
  /** Steps that are ready, as a stack. */
  startable: Step[];
  ends: Map<Vertex, End>;
  /** Steps whose `post` waits for their successor to end an earlier lap, by that successor. */
  parked?: Map<Vertex, Step>;
}

/** Walks a flow's graph once, from its start until every branch has ended. */
export class Pass extends Group implements StepOwner {
  override readonly run: Run;
  override readonly scope: Scope;
  override readonly locals: Locals;
  override readonly defaults: Options | undefined;
  override readonly depth: number;
  readonly plan: Plan;
  steps = 0;
  /** Set by a journal that will resume this pass if it fails. Its other branches then finish, so that they are not repeated. */
  declare outlastsFailure: true | undefined;
  /** A branch's failure that is held back until the others have ended or are idle. */
  declare failure: { error: unknown } | undefined;
  kept: Map<Definition, LoopState> | undefined;
  /** Made at the first fan-out, so that a plain chain pays nothing for it. */
  branches: Branches | undefined = undefined;

  /** `parent` is the flow's step or, in a batch flow, one of its items. */
  constructor(override readonly parent: Execution) {
    super();
    const { owner, vertex } = parent;
    const { defaults } = vertex.definition.options;
    this.run = parent.run;
    this.scope = scopeWithin(parent);
    this.locals = vertex.definition.batch ? new Locals(this.run, this.scope) : owner.locals;
    this.defaults =
      defaults && owner.defaults ? overlay(owner.defaults, defaults) : (defaults ?? owner.defaults);
    this.depth = owner.depth + 1;
    this.plan = planOf(vertex.definition);
    this.kept = parent.madeExtras?.kept;
    this.busy = this.limit = 1;
    this.idle = 0;
    this.hasTaskRequest = this.hasFailed = false;
    if (this.depth > MAX_DEPTH)
      throw new UsageError(`flows are nested more than ${MAX_DEPTH} deep. Does one contain itself?`);
  }

  get kind(): "pass" {
    return "pass";
  }

  get hasWork(): boolean {
    if (this.failure !== undefined && this.busy === 0) return true;
    return this.branches !== undefined && this.branches.startable.length > 0;
  }

  stepAt(vertex: Vertex, arrivals: Arrival | Arrival[], branch: Branch | undefined): Step {
    const { definition } = vertex;
    const { parent, defaults } = this;
    const kept = this.kept?.get(definition);
    const own = definition.params;
    const params =
      kept?.params ?? (own === undefined ? parent.params : mergeParams(cloneData(own), parent.params));
    const instance = kept?.instance ?? instanceFor(definition, params, this.locals);
    const options = defaults === undefined ? definition.options : optionsOf(vertex, defaults);
    const lap = kept?.pass === this ? kept.lap + 1 : 1;
    const step = new Step(
      this,
      this.run,
      // What a node has begun is cancelled if its error edge is taken.
      vertex.onError === undefined ? this.scope : new Scope().within(this.scope),
      vertex,
      options,
      params,
      instance,
      arrivals,
      lap,
      branch,
    );
    if (kept?.instance !== undefined && kept.pass === this && definition.start === undefined) kept.lap = lap;
    else if (vertex.canRepeat || parent.madeExtras?.kept !== undefined) this.keep(step, kept?.inner);
    if (!definition.adapter?.isUncounted) this.steps++;
    if (lap > 1 || parent.options.maxSteps !== undefined) this.checkLimits(step);
    return step;
  }

  advance(step: Step): Step | this {
    const { vertex, edges, result, returned } = step;
    const arrival = (step.sent = { from: vertex.name, data: dataOf(result, returned), branch: step.branch });
    if (this.branches !== undefined || edges.length > 1) return this.advanceBranch(step, arrival);
    if (edges.length === 1) return this.stepAt((edges[0] as Edge).target, arrival, undefined);
    this.finish(resultOf(result, returned), returned);
    return this;
  }

  override goIdle(): void {
    // A drain may block the successors that parked steps wait for, so they are released.
    const { parked, startable } = this.branches ?? {};
    if (this.run.isDraining && parked !== undefined) {
      startable?.push(...parked.values());
      parked.clear();
    }
    super.goIdle();
  }

  override close(): void {
    super.close();
    const { locals, parent } = this;
    if (locals === parent.owner.locals) return;
    locals.release();
    if (this.hasFailed) parent.extras.locals = locals;
  }

  private advanceBranch(step: Step, arrival: Arrival): this {
    const { vertex, edges } = step;
    const isFirstFanOut = this.branches === undefined;
    const { joins, startable, ends, parked } = this.branches ?? this.branchOut([vertex]);
    if (isFirstFanOut) joins.occupy(vertex, undefined);
    if (edges.length === 0) ends.set(vertex, step);
    const before = parked?.get(vertex);
    if (before !== undefined && parked?.delete(vertex)) startable.push(before);
    const waiting = startable.length;
    joins.leave(vertex, step.lap, edges, arrival);
    if (startable.length > waiting + 1) {
      const ready = startable.splice(waiting).reverse();
      // This step may also have made a join ready. Its own successor goes first, so that handing on holds.
      if (edges.length === 1) {
        const own = ready.findLastIndex((next) => next.vertex === edges[0]?.target);
        ready.push(...ready.splice(own, 1));
      }
      for (const next of ready) startable.push(next);
    }
    return this;
  }

  branchOut(occupied: readonly Vertex[]): Branches {
    const { definition, options } = this.parent;
    const startable: Step[] = [];
    const joins = new Joins(this.plan, occupied, (vertex, arrivals, branch) =>
      startable.push(this.stepAt(vertex, arrivals, branch)),
    );
    this.prepareForIdle();
    this.run.hasBranched = true;
    this.limit = definition.isAsync ? (options.maxParallel ?? Infinity) : 1;
    return (this.branches = { joins, startable, ends: new Map() });
  }

  /** Gives the flow the result of its branches. */
  finishBranches(ends: End[]): void {
    const first = ends.sort((a, b) => a.vertex.index - b.vertex.index)[0] as End;
    if (ends.length === 1) return this.finish(resultOf(first.result, first.returned), first.returned);
    const results = {};
    const actions = new Set<string>();
    for (const { vertex, result, returned } of ends) {
      setOwn(results, vertex.name, resultOf(result, returned));
      actions.add(actionOf(returned));
    }
    this.finish(results, actions.size > 1 ? new Disagreement([...actions]) : choiceIn(first.returned));
  }

  private finish(result: unknown, returned: unknown): void {
    this.parent.result = result;
    this.parent.returned = returned;
  }

  private keep(step: Step, inner: LoopState["inner"]): void {
    const { definition, lap, params, instance } = step;
    if (definition.start !== undefined) step.extras.kept = inner ??= new Map();
    (this.kept ??= new Map()).set(definition, { pass: this, lap, params, instance, inner });
  }

  private checkLimits(step: Step): void {
    const { maxLoop = DEFAULT_MAX_LOOP } = step.options;
    const { maxSteps = Infinity } = this.parent.options;
    if (step.lap <= maxLoop && this.steps <= maxSteps) return;
    step.extras.refusal = new UsageError(
      step.lap > maxLoop
        ? `it has run ${maxLoop} times, which is its maxLoop. Raise that on it or in its flow's defaults, or fix the loop's exit.`
        : `its flow has run ${maxSteps} steps, which is its maxSteps. Raise that if more are due.`,
    );
  }
}

/**
 * Delays a `post` while a successor is still busy with an earlier lap, since that one's `prep` must follow it at once.
 * Returns the pass that the task goes on with meanwhile. A flow's last node has that flow's successors too.
 */
export function park(step: Step): Pass | undefined {
  if (!step.run.hasBranched || step.run.isDraining) return undefined;
  for (let { owner, vertex }: Execution = step; owner instanceof Pass; { owner, vertex } = owner.parent) {
    const { branches } = owner;
    const choices = [vertex.next ?? NO_EDGES, ...(vertex.labelled?.values() ?? [])];
    for (const [edge, other] of choices) {
      if (edge === undefined || other !== undefined || !branches?.joins.isBusy(edge.target)) continue;
      const { isJoin, rank, definition } = edge.target;
      if (isJoin || rank <= vertex.rank || !(definition.start ?? overrides(definition.target, "prep")))
        continue;
      (branches.parked ??= new Map()).set(edge.target, step);
      return owner;
    }
    if ((branches?.joins.live ?? 1) > 1 || choices.every((edges) => edges.length > 0)) return undefined;
  }
  return undefined;
}
