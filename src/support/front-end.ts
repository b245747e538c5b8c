import {
  DEFAULT_ACTION,
  DEFINITION,
  Definition,
  edgeOf,
  executionOf,
  goto,
  ON_ERROR,
  RUN_RULES,
  wireNext,
  wireOn,
  type AsyncFlowOptions,
  type Chained,
  type Checked,
  type Context,
  type EdgeProblem,
  type Execution,
  type Hooks,
  type Labelled,
  type NodeError,
  type NodeOptions,
  type OutputOf,
  type Origin,
  type Rules,
  type RunOptions,
  type Target,
  type Wirable,
} from "../internal.js";

/** Options of `run` for a workflow, DAG or pipeline, which takes its input as an argument. */
export type InputRunOptions = Omit<RunOptions, "input">;

export const without = (rules: Rules, ...names: string[]): Rules =>
  Object.fromEntries(Object.entries(rules).filter(([name]) => !names.includes(name)));

export const INPUT_RUN_RULES = without(RUN_RULES, "input");

const ASYNC = { isAsync: true };
const GENERATED = {};

/** What a workflow, a DAG and a pipeline step have in common: each is a node of an `AsyncFlow` too. */
export abstract class FrontEnd implements Wirable {
  /** @hidden */
  abstract readonly [DEFINITION]: Definition;
  /** @hidden */
  declare readonly isAsync: true;

  /** As a node of a flow: wires the default edge, and returns `target`. A list runs in parallel. */
  next<Self, const To extends Target, Call>(
    this: Self,
    target: Checked<Call, EdgeProblem<Origin<unknown, OutputOf<Self>, true>, To>, To>,
  ): Chained<To>;
  next(target: Target, extra?: unknown): unknown {
    return wireNext([this], target, extra);
  }

  /** As a node of a flow: starts a labelled edge. */
  on<Self>(this: Self, action: string): Labelled<Origin<unknown, OutputOf<Self>, false>>;
  on(action: string, extra?: unknown): Labelled {
    return wireOn([this], action, extra);
  }

  /** As a node of a flow: starts the edge that is taken when it fails. The `NodeError` is `ctx.input` there. */
  onError(): Labelled<Origin<unknown, NodeError, true>>;
  onError(extra?: unknown): Labelled {
    return edgeOf([this], ON_ERROR, extra);
  }
}

/** Options for a generated connector node, so that a flow's `defaults` never retry, time out or rate-limit it. */
export const NO_DEFAULTS: NodeOptions = { maxAttempts: 1, timeoutMs: Infinity, limiter: null as never };

/** A node or flow generated for a workflow, DAG or pipeline. Its hooks keep nothing on `this`. */
export function generate(hooks: Hooks, name: string, options?: NodeOptions & AsyncFlowOptions): Definition {
  const definition = new Definition(hooks, name, ASYNC, options);
  definition.adapter = GENERATED;
  return definition;
}

/** Whether this is the flow that was run, and not a node of another. */
export function isTopOfRun(ctx: Context<unknown>): boolean {
  const { enclosing, run } = executionOf(ctx);
  return enclosing === run.parent;
}

/**
 * What a generated `post` returns to make `value` the run's result or the next node's input. It takes the
 * edge for `action` if one is wired, and otherwise the default edge.
 */
export function handOn(ctx: Context<unknown>, value: unknown, action: string): unknown {
  if (isTopOfRun(ctx)) return value;
  const { labelled, next } = routerOf(ctx).vertex;
  const isChoice = labelled !== undefined && (labelled.has(action) || next === undefined);
  return goto(isChoice ? action : DEFAULT_ACTION, value);
}

/** The step whose edges route this step's action. A node without edges defers to its flow, unless that is a batch. */
export function routerOf(ctx: Context<unknown>, stopsAt?: (step: Execution) => boolean): Execution {
  let step = executionOf(ctx);
  while (!step.vertex.next && !step.vertex.labelled && !isTopOfRun(step) && !stopsAt?.(step)) {
    const flow = step.enclosing as Execution;
    if (flow.definition.batch !== undefined) break;
    step = flow;
  }
  return step;
}
