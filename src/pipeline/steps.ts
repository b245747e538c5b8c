import { checkOptions, describe, is, NODE_RULES, UsageError, type Context, type Rules } from "../internal.js";
import { without } from "../support/front-end.js";
import { combine, REDUCERS, type MergeOptions } from "./merge.js";
import type { RepeatOptions, StepFunction, StepOptions } from "./parts.js";
import { Step } from "./step.js";

export const STEP_RULES = without(NODE_RULES, "isolate", "maxLoop");
const MERGE_RULES: Rules = {
  mode: [(value) => Object.hasOwn(REDUCERS, value as string), '"concat", "first" or "last"'],
  reducer: is.function,
  name: is.name,
};

/** A step named `name`, unless its options give another. */
export function workStep(name: string, work: StepFunction, options: StepOptions | undefined): Step {
  return new Step({ kind: "work", name: options?.name ?? name, work, options: options && { ...options } });
}

/**
 * Makes a step of a function from state to state. It is named after the function, or by the `name` option.
 *
 * @example
 * const tidy = step((s) => s.update({ input: s.input.trim() }), { name: "tidy" });
 */
export function step(work: StepFunction, options?: StepOptions): Step {
  if (typeof work !== "function") throw new UsageError(`step() takes a function, not ${describe(work)}.`);
  checkOptions("step()", options, STEP_RULES);
  return workStep(work.name || "step", work, options);
}

/** Runs the steps one after another, until the last has run or one sets `done`. */
export function pipe(...steps: (Step | StepFunction)[]): Step {
  return new Step({ kind: "pipe", steps: asSteps("pipe()", steps) });
}

/**
 * Runs `body`, and again until `until` holds or the state is `done`.
 *
 * @example
 * repeat(pipe(draft, review), { until: (s) => s.data.score === 10, maxLoop: 5 });
 */
export function repeat(body: Step | StepFunction, options?: RepeatOptions): Step {
  return asStep("repeat()", body).repeat(options);
}

/** Runs the branches in parallel, each from the same state. A `merge` must come next. */
export function fork(...branches: (Step | StepFunction)[]): Step {
  return new Step({ kind: "fork", branches: asSteps("fork()", branches) });
}

/**
 * Makes one state of the fork before it. By default the outputs that the branches gave are joined by
 * newlines, additions to a list are all kept, and other changes that conflict are an error.
 */
export function merge(options?: MergeOptions): Step {
  checkOptions("merge()", options, MERGE_RULES);
  const { mode, reducer, name } = options ?? {};
  if (mode && reducer) throw new UsageError("merge() takes a mode or a reducer, not both.");
  return new Step({ kind: "merge", reducer: reducer ?? (mode ? REDUCERS[mode] : combine), name });
}

/** Calls `fn` with the state's input, and stores what it gives in `state.tools[name]`. */
export function tool(
  name: string,
  fn: { run(input: string, ctx: Context): unknown }["run"],
  options?: StepOptions,
): Step {
  if (!is.name[0](name) || typeof fn !== "function") {
    throw new UsageError(`tool() takes a name and a function, not ${describe(name)} and ${describe(fn)}.`);
  }
  checkOptions("tool()", options, STEP_RULES);
  return workStep(
    name,
    async (state, ctx) => state.update({ tools: { ...state.tools, [name]: await fn(state.input, ctx) } }),
    options,
  );
}

function asSteps(owner: string, given: unknown[]): Step[] {
  if (given.length === 0) throw new UsageError(`${owner} needs at least one step.`);
  return given.map((each) => asStep(owner, each));
}

function asStep(owner: string, given: unknown): Step {
  if (given instanceof Step) return given;
  if (typeof given === "function") return step(given as StepFunction);
  const hint = Array.isArray(given) ? " Spread the list: (...steps)." : "";
  throw new UsageError(`${owner} takes steps or functions, not ${describe(given)}.${hint}`);
}
