import {
  checkOptions,
  DEFAULT_ACTION,
  DefaultHooks,
  DEFINITION,
  executionOf,
  FLOW_RULES,
  FlowError,
  is,
  isMistake,
  keepName,
  messageOf,
  NodeError,
  originalOf,
  runAsync,
  UsageError,
  type Context,
  type Definition,
  type FlowOptions,
  type Rules,
} from "../internal.js";
import {
  FrontEnd,
  generate,
  handOn,
  INPUT_RUN_RULES,
  isTopOfRun,
  without,
  type InputRunOptions,
} from "../support/front-end.js";
import { aroundRun } from "../support/cancelled-calls.js";
import { ignoresSuccess, takesFailedEdge } from "./failed-edge.js";
import { buildGraph, type Graph } from "./graph.js";
import { collect, StepRecord } from "./record.js";
import type { DagResult, DagStep, OutputsOf } from "./types.js";

/** Options of {@link dag}. */
export interface DagOptions extends Omit<FlowOptions, "isolate" | "maxSteps"> {
  /** The most steps that run at once. Default: no limit. */
  concurrency?: number | undefined;
}

/** Options of {@link orchestrate}: those of the DAG, and those of its run. */
export interface OrchestrateOptions extends Omit<DagOptions, "maxLoop">, InputRunOptions {
  /** The input of the whole DAG. */
  input?: unknown;
}

const DAG_RULES: Rules = { concurrency: is.count, ...without(FLOW_RULES, "isolate", "maxSteps") };
const ORCHESTRATE_RULES: Rules = { ...without(DAG_RULES, "maxLoop"), ...INPUT_RUN_RULES, input: is.anything };

class DagFlow extends DefaultHooks {
  constructor(private readonly positions: Graph["positions"]) {
    super();
  }

  override post(_shared: unknown, _params: unknown, ends: unknown, ctx: Context<unknown>): unknown {
    const { positions } = this;
    const last =
      ends instanceof StepRecord ? [ends] : positions.size > 0 ? Object.values(ends as object) : [];
    const result = collect(last as StepRecord[], positions);
    if (result.status !== "failed")
      return handOn(ctx, result, ignoresSuccess(ctx) ? DEFAULT_ACTION : "succeeded");
    if (isTopOfRun(ctx) || takesFailedEdge(ctx)) return handOn(ctx, result, "failed");
    // As for any node, the cause is what was thrown, so that a retry round the flow can read it.
    const { message: summary, cause } = failureIn(result) as FlowError;
    const { vertex, path } = executionOf(ctx);
    throw new NodeError({
      node: vertex.name,
      path,
      phase: "post",
      attempts: 1,
      cause: originalOf(cause),
      summary,
    });
  }
}

/** The error for a failed result. A `UsageError` is preferred and keeps its class, so no error edge catches it. */
function failureIn(result: unknown): FlowError | undefined {
  // In a nested DAG this is also called on the raw input of `post`, which has no `steps`.
  const { steps } = Object(result) as Partial<DagResult>;
  const failed = Array.isArray(steps) ? steps.filter(({ status }) => status === "failed") : [];
  const mistake = failed.find(({ error }) => isMistake(error));
  const step = mistake ?? failed[0];
  if (step === undefined) return undefined;
  const Failure = mistake ? UsageError : FlowError;
  return new Failure(`Step "${step.id}" failed: ${messageOf(step.error)}`, { cause: step.error });
}

/** Steps and their dependencies, as a flow. Any number of runs may overlap. Made by {@link dag}. */
export class Dag<Outputs = Record<string, unknown>> extends FrontEnd {
  static {
    keepName(this, "Dag");
  }

  readonly #definition: Definition;

  /** @hidden */
  constructor(steps: readonly DagStep[], options?: DagOptions) {
    super();
    checkOptions("dag()", options, DAG_RULES);
    const { concurrency: maxParallel, ...flowOptions } = options ?? {};
    const { start, positions } = buildGraph(steps);
    this.#definition = generate(new DagFlow(positions), options?.name ?? "dag", {
      ...flowOptions,
      maxParallel,
    });
    this.#definition.startAt(start);
    this.#definition.adapter = {
      isSealed: true,
      isStateless: true,
      firstName: steps.find(({ dependsOn }) => !dependsOn?.length)?.id,
      failureIn,
      open: (input) => ({ shared: {}, input }),
    };
  }

  /** @hidden */
  get [DEFINITION](): Definition {
    return this.#definition;
  }

  /** Runs the steps. A step's failure is part of the result; only an abort or the run's timeout rejects. */
  run(input?: unknown, options?: InputRunOptions): Promise<DagResult<Outputs>> {
    return aroundRun(options, async () => {
      checkOptions("run()", options, INPUT_RUN_RULES);
      return (await runAsync(this.#definition, {}, { input, ...options })) as DagResult<Outputs>;
    });
  }
}

/** `NoInfer`, for TypeScript before 5.4. */
type ValidSteps<Id extends string> = [readonly DagStep<Id>[]][Id extends unknown ? 0 : never];

/**
 * A step after a spread may not match the `Steps` inferred from it, so any valid list passes too. The second half infers
 * the ids before the `input` functions need them, and refuses unknown keys. Its empty tuple allows a leading spread.
 */
type WithIds<Id extends string, Steps> = (Steps | ValidSteps<Id>) &
  // eslint-disable-next-line @typescript-eslint/no-redundant-type-constituents -- it steers inference
  (readonly ({ id: Id } & Partial<Record<keyof DagStep, unknown>>)[] | readonly []);

/**
 * Builds a DAG without running it, so that it can be reused, drawn, nested or checkpointed. Throws on duplicate ids,
 * unknown dependencies and cycles. As a node, it takes `on("failed")` if a step has failed, or fails if that is not
 * wired.
 */
export function dag<const Id extends string, const Steps extends readonly DagStep<Id>[]>(
  steps: WithIds<Id, Steps>,
  options?: DagOptions,
): Dag<OutputsOf<Steps>> {
  return new Dag(steps, options);
}

/**
 * Runs each step the moment that its dependencies have succeeded. A failure skips what depends on it, and
 * the rest goes on, so check the result's `status`.
 *
 * @example
 * const { status, outputs } = await orchestrate([
 *   { id: "user", run: () => fetchUser(7), maxAttempts: 3 },
 *   { id: "mail", run: sendMail, dependsOn: ["user"], input: ({ outputs }) => outputs.user },
 * ]);
 */
export function orchestrate<const Id extends string, const Steps extends readonly DagStep<Id>[]>(
  steps: WithIds<Id, Steps>,
  options?: OrchestrateOptions,
): Promise<DagResult<OutputsOf<Steps>>> {
  return aroundRun(options, async () => {
    checkOptions("orchestrate()", options, ORCHESTRATE_RULES);
    const { concurrency, name, lockTimeoutMs, defaults, input, ...runOptions } = options ?? {};
    return dag<Id, Steps>(steps, { concurrency, name, lockTimeoutMs, defaults }).run(input, runOptions);
  });
}
