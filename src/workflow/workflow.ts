import type { StandardSchemaV1 } from "@standard-schema/spec";
import {
  checkOptions,
  DEFAULT_ACTION,
  DEFINITION,
  executionOf,
  FLOW_RULES,
  is,
  keepName,
  runAsync,
  UsageError,
  type Definition,
  type FlowOptions,
  type Rules,
} from "../internal.js";
import { summarize, type Stats } from "../support/stats.js";
import { nodesOf } from "./decorator.js";
import {
  FrontEnd,
  generate,
  INPUT_RUN_RULES,
  NO_DEFAULTS,
  without,
  type InputRunOptions,
} from "../support/front-end.js";
import { aroundRun } from "../support/cancelled-calls.js";
import { Fields } from "./fields.js";
import { graphOf } from "./graph.js";
import { Passes } from "./pass.js";
import { hooksOf, SchemaNode, WorkflowFlow } from "./workflow-flow.js";

/** Options of {@link Workflow}. */
export interface WorkflowOptions<State> extends Omit<FlowOptions, "isolate"> {
  /** Each run starts from a deep copy of this, or from what this function makes. Default `{}`. */
  state?: State | (() => State) | undefined;
  /** Any Standard Schema. It checks the state as a run starts, filling in defaults, and as it ends. */
  schema?: StandardSchemaV1 | undefined;
  /** `false` allows unreachable nodes and static cycles without a `maxLoop`. Default true. */
  validate?: boolean | undefined;
}

const RULES: Rules = {
  state: [(value) => Object(value) === value, "an object, or a function that makes one"],
  schema: is.schema,
  validate: is.boolean,
  ...without(FLOW_RULES, "isolate"),
};

/**
 * A flow written as a class, whose `@node` methods are its nodes.
 *
 * @example
 * class Greet extends Workflow<{ text?: string }> {
 *   \@node({ start: true, goto: "save" }) write(name: string) { return `Hello, ${name}!`; }
 *   \@node() save(text: string) { this.state.text = text; }
 * }
 * await new Greet().run("Ada"); // { text: "Hello, Ada!" }
 */
export abstract class Workflow<State extends object = Record<string, unknown>> extends FrontEnd {
  static {
    keepName(this, "Workflow");
  }

  /** In a method, the state of its run. Guard a change that spans an `await` with `ctx.lock`. */
  declare state: State;
  /** @hidden */
  declare readonly [DEFINITION]: Definition;

  constructor(options?: WorkflowOptions<State>) {
    super();
    const className = new.target.name || "Workflow";
    checkOptions(className, options, RULES);
    const { state = {}, schema, validate = true, ...flowOptions } = options ?? {};
    const nodes = nodesOf(new.target.prototype as object);
    const { start, unreachable, endless } = graphOf(className, nodes);
    const problems = flowOptions.defaults?.maxLoop ? unreachable : [...unreachable, ...endless];
    if (validate && problems.length > 0)
      throw new UsageError(problems.map((problem) => `${className}: ${problem}`).join("\n"));

    const name = flowOptions.name ?? className;
    const fields = new Fields(this, name, state);
    const isTimed = [flowOptions.defaults, ...nodes.values()].some(
      (each) => (each?.timeoutMs ?? Infinity) < Infinity,
    );
    const hooks = new WorkflowFlow(new Passes(fields, nodes.size, isTimed), schema);
    const definition = (fields.definition = generate(hooks, name, flowOptions));
    definition.maker = fields;
    definition.adapter = { open: (input) => ({ shared: fields.freshState(), input }) };
    definition.start = start;
    if (schema) {
      const check = (definition.start = generate(new SchemaNode(schema), "(schema)", NO_DEFAULTS));
      check.adapter = { isUncounted: true };
      check.wire(DEFAULT_ACTION, [start]);
    }
    if (nodes.has("next")) keepWiringBesideNodeNamedNext(this);
    // Subclasses then get the proxy as `this`, and so do their arrow functions.
    // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- it is a proxy of this
    return fields.workflow as this;
  }

  /** Gives `input` to the start node, and resolves to the final state. One run at a time on an instance. */
  run(input?: unknown, options?: InputRunOptions): Promise<State> {
    return aroundRun(options, async () => {
      checkOptions("run()", options, INPUT_RUN_RULES);
      const definition = this[DEFINITION];
      const { passes } = hooksOf(definition);
      if (passes.running && !passes.running.parent?.scope.isStopped) {
        throw new UsageError(
          `"${definition.name}" is already running. For runs that overlap, make an instance for each.`,
        );
      }
      passes.fields.origins.leave();
      const running = (passes.running = { parent: options?.parent && executionOf(options.parent) });
      try {
        const state = (await runAsync(definition, passes.fields.freshState(), {
          input,
          ...options,
        })) as State;
        // A replayed inner run returns its recorded state without starting a pass.
        passes.fields.show(state, true);
        return state;
      } finally {
        if (passes.running === running) passes.running = undefined;
      }
    });
  }

  /** Where the time of the latest run went, for each node that it ran. */
  stats(): Stats {
    return hooksOf(this[DEFINITION]).passes.latest?.stats() ?? summarize([], 0);
  }
}

/** A `@node` method named `next` hides the inherited `next()`. Calls whose argument is a node go to the inherited one. */
function keepWiringBesideNodeNamedNext(workflow: FrontEnd): void {
  const method = Reflect.get(workflow, "next") as (...args: unknown[]) => unknown;
  const wire = Reflect.get(FrontEnd.prototype, "next") as typeof method;
  function next(this: unknown, ...args: unknown[]): unknown {
    const isWiring = args.length === 1 && DEFINITION in Object(args.flat()[0]);
    return (isWiring ? wire : method).apply(this, args);
  }
  Object.defineProperty(workflow, "next", { value: next, writable: true, configurable: true });
}
