import {
  checkOptions,
  DEFAULT_ACTION,
  DefaultHooks,
  describe,
  is,
  NODE_RULES,
  orderGraph,
  UsageError,
  type Definition,
  type NodeOptions,
  type Rules,
} from "../internal.js";
import { generate, NO_DEFAULTS, without } from "../support/front-end.js";
import { DEPENDENT, ROOT, StepNode } from "./step-node.js";
import { AGENT, type DagStep } from "./types.js";

const OPTION_RULES = without(NODE_RULES, "name", "isolate", "maxLoop");
const STEP_RULES: Rules = {
  id: is.name,
  run: [(value) => typeof value === "function" || AGENT in Object(value), "a function or an agent"],
  dependsOn: [Array.isArray, "a list of ids"],
  input: is.anything,
  isValid: is.function,
  ...OPTION_RULES,
};

/** A DAG's steps as connected nodes. */
export interface Graph {
  start: Definition;
  /** Each step's place in the given order, by id. */
  positions: ReadonlyMap<string, number>;
}

export function buildGraph(steps: readonly DagStep[]): Graph {
  const given: unknown = steps;
  if (!Array.isArray(given)) throw new UsageError(`A DAG takes a list of steps, not ${describe(steps)}.`);
  const positions = new Map<string, number>();
  const roots: Definition[] = [];
  const nodes = [...steps].map((step, position) => {
    const options = checkStep(step, position);
    if (positions.set(step.id, position).size === position) {
      throw new UsageError(`Duplicate step id "${step.id}". Give each step its own.`);
    }
    const isRoot = !step.dependsOn?.length;
    const hooks = new StepNode(step, position, isRoot, positions);
    const node = generate(hooks, step.id, options);
    node.adapter = isRoot ? ROOT : DEPENDENT;
    node.maker = hooks.instances();
    if (isRoot) roots.push(node);
    return node;
  });
  // The start is wired first: edges wired in topological order save the engine a sort.
  const start = roots.length === 1 ? (roots[0] as Definition) : fanOutTo(roots, positions);
  wireDependents(steps, nodes, positions);
  return { start, positions };
}

/** Validates a step, and returns its node options if it has any. */
function checkStep(step: DagStep, position: number): NodeOptions | undefined {
  const { id, run } = Object(step) as Partial<DagStep>;
  const owner = typeof id === "string" ? `Step "${id}"` : `The step at index ${position}`;
  checkOptions(owner, step, STEP_RULES);
  if (id === undefined || run === undefined) throw new UsageError(`${owner} needs both an id and a run.`);
  let options: Record<string, unknown> | undefined;
  for (const key in step) if (key in OPTION_RULES) (options ??= {})[key] = Reflect.get(step, key);
  return options;
}

function wireDependents(steps: readonly DagStep[], nodes: Definition[], positions: Graph["positions"]): void {
  // Unlike a literal, `new Array` has room for four, and V8 never allocates it in the old generation.
  const dependents = nodes.map(() => new Array<Definition>());
  let hasForwardLink = false as boolean;
  steps.forEach(({ id, dependsOn = [] }, position) => {
    for (const dependencyId of dependsOn) {
      const dependency = positions.get(dependencyId);
      if (dependency === undefined) {
        throw new UsageError(`Step "${id}" depends on the unknown step ${JSON.stringify(dependencyId)}.`);
      }
      const [targets, node] = [dependents[dependency] as Definition[], nodes[position] as Definition];
      if (targets.at(-1) !== node) targets.push(node);
      hasForwardLink ||= dependency >= position;
    }
  });
  dependents.forEach((targets, position) => {
    if (targets.length > 0) nodes[position]?.wire(DEFAULT_ACTION, targets);
  });
  // Steps that depend only on earlier ones can form no cycle.
  const cycle = hasForwardLink && orderGraph(nodes, ({ routes }) => routes[0]?.targets ?? []).cycle;
  if (!cycle) return;
  const path = cycle.reverse().map(({ name }) => name);
  throw new UsageError(
    `The steps depend on each other in a cycle: ${path.join(" -> ")}. Remove one dependency.`,
  );
}

/** A flow needs a single start node. This one passes the DAG's input to the steps that have no dependencies. */
class Start extends DefaultHooks {
  override exec(_params: unknown, ctx: { input: unknown }): unknown {
    return ctx.input;
  }
}

function fanOutTo(roots: Definition[], positions: Graph["positions"]): Definition {
  let name = "start";
  while (positions.has(name)) name = `(${name})`;
  const start = generate(new Start(), name, NO_DEFAULTS);
  if (roots.length > 0) start.wire(DEFAULT_ACTION, roots);
  return start;
}
