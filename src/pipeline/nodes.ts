import {
  DEFAULT_ACTION,
  DEFAULT_MAX_LOOP,
  DefaultHooks,
  describe,
  executionOf,
  goto,
  isThenable,
  Step,
  UsageError,
  type Arrival,
  type Context,
  type Execution,
  type Vertex,
} from "../internal.js";
import { handOn } from "../support/front-end.js";
import type { Reducer } from "./merge.js";
import type { RepeatOptions, StepFunction } from "./parts.js";
import { isState, startState, stateFrom, type State } from "./state.js";

export const LEAVE_LOOP = "exit";

function stateOf(returned: unknown): State | Promise<State> {
  if (isState(returned)) return returned;
  if (isThenable(returned)) return Promise.resolve(returned).then(stateOf);
  throw new UsageError(
    `it must return a state, and returned ${describe(returned)}. Return state.update({ ... }), or the state itself.`,
  );
}

/** Skips a node if the state is `done`. At a merge, the first arrival is the state at the fork. */
export function skipIfDone(ctx: Context<unknown>): State | undefined {
  const step = executionOf(ctx);
  const { data } = Array.isArray(step.arrivals) ? (step.arrivals[0] as Arrival) : step.arrivals;
  return isState(data) && data.done && !beginsAnew(step) ? data : undefined;
}

/** Whether `done` is to be cleared: this is a pipeline's first node, not reached by another pipeline's `next`. */
function beginsAnew(step: Execution): boolean {
  if (step.vertex.index > 0) return false;
  const flow = step.enclosing as Execution;
  if (!isPipeline(flow.vertex)) return beginsAnew(flow);
  const { arrivals, vertex } = flow;
  if (Array.isArray(arrivals)) return true;
  // A flow's start node gets its first input from outside the flow, even if a node inside has the sender's name.
  if (vertex.index === 0 && flow instanceof Step && flow.lap === 1) return true;
  const sender = vertex.incoming.find(({ source }) => source.name === arrivals.from)?.source;
  return sender === undefined || !isPipeline(sender) || sender.labelled?.has("done") === true;
}

const isPipeline = ({ definition }: Vertex): boolean => definition.target instanceof PipelineFlow;

/** A node whose `exec` calls a function. */
class FunctionNode extends DefaultHooks {
  constructor(private readonly call: (ctx: Context) => unknown) {
    super();
  }

  override exec(_params: unknown, ctx: Context): unknown {
    return this.call(ctx);
  }
}

const statesOfBatches = new WeakMap<Execution, State>();

/** A parallel batch flow's input is often its whole list, so its passes start from one copy of it. */
function arrivedAt(step: Execution): State {
  for (let outer = step.enclosing; outer?.arrivals === step.arrivals; outer = outer.enclosing) {
    if (!(outer instanceof Step) || outer.definition.batch !== "parallel") continue;
    if (!statesOfBatches.has(outer)) statesOfBatches.set(outer, arrivedAt(outer));
    return statesOfBatches.get(outer) as State;
  }
  return startState(step.input);
}

export const workNode = (work: StepFunction): DefaultHooks =>
  new FunctionNode((ctx) => stateOf(work(arrivedAt(executionOf(ctx)), ctx)));

export const mergeNode = (reducer: Reducer): DefaultHooks =>
  new FunctionNode((ctx) => {
    const { arrivals, vertex } = executionOf(ctx);
    const [main, ...branches] = [arrivals].flat().map(({ data }) => stateFrom(data));
    // A reducer knows the branches by position.
    if (branches.length + 1 < vertex.incoming.length)
      throw new UsageError(
        "a branch has been added to a fork that this run had passed. Finish the run with the branches that it had, or start a new one.",
      );
    return stateOf(reducer(branches, main as State));
  });

/** Ends a lap. Its default edge leads back to the loop's first step. */
export const untilNode = (until: RepeatOptions["until"]): DefaultHooks =>
  new FunctionNode((ctx) => {
    const state = stateFrom(ctx.input);
    const choose = (isOver: unknown): unknown => {
      if (isOver) return goto(LEAVE_LOOP, until ? state : startState(state));
      const { origin, options } = executionOf(ctx);
      const { maxLoop = DEFAULT_MAX_LOOP } = options;
      // The engine would refuse the next lap too, but its advice is for flows.
      if (!(origin instanceof Step) || origin.lap < maxLoop) return state;
      throw new UsageError(
        `the loop has run ${maxLoop} times. Give repeat() a higher maxLoop, or fix its exit.`,
      );
    };
    const isOver = state.done || until?.(state);
    return isThenable(isOver) ? Promise.resolve(isOver).then(choose) : choose(isOver);
  });

export class PipelineFlow extends DefaultHooks {
  override post(_shared: unknown, _params: unknown, last: unknown, ctx: Context): unknown {
    const state = stateFrom(last);
    return handOn(ctx, state, state.done ? "done" : DEFAULT_ACTION);
  }
}
