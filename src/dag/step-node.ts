import {
  DefaultHooks,
  executionOf,
  FlowError,
  isMistake,
  isThenable,
  listFields,
  messageOf,
  timestamp,
  type Adapter,
  type Context,
  type Execution,
  type Hooks,
  type InstanceMaker,
} from "../internal.js";
import { rejections } from "../support/rejections.js";
import { takesFailedEdge } from "./failed-edge.js";
import { Ancestors, guardedInputs } from "./outputs.js";
import { leftOut, recordsIn, StepRecord } from "./record.js";
import { AGENT, type DagStep, type InputSources, type StepResult } from "./types.js";

type Work = (input: unknown, ctx: Context<unknown>) => unknown;
type Status = StepResult["status"];
type MakeInput = (sources: InputSources) => unknown;
type Records = readonly StepRecord[];

const NONE: Records = [];

/** In a durable run, what each step's `input` function has read. */
const valuesRead = new WeakMap<Context<unknown>, Set<unknown>>();

/** The node for one step. It returns a `StepRecord` even when the step fails, so that other steps keep running. */
export class StepNode extends DefaultHooks {
  private readonly id: string;
  private readonly work: DagStep["run"];
  readonly input: DagStep["input"];
  private readonly isValid: DagStep["isValid"];

  constructor(
    step: DagStep,
    readonly position: number,
    private readonly isRoot: boolean,
    readonly steps: ReadonlyMap<string, number>,
  ) {
    super();
    this.id = step.id;
    this.work = step.run;
    this.input = step.input;
    // eslint-disable-next-line @typescript-eslint/unbound-method -- a method only to accept typed outputs
    this.isValid = step.isValid;
  }

  /** If `input` is an object, each run gets its own instance of the step, with a copy of it. */
  instances(): InstanceMaker | undefined {
    const { input, id } = this;
    if (typeof input !== "object" || input === null) return undefined;
    const fields = listFields({ input });
    return {
      fields: () => ({ input }),
      make: (_definition, _params, locals) => {
        const instance = Object.create(this) as Hooks & Record<string | symbol, unknown>;
        locals.copyFields(instance, fields, id);
        return instance;
      },
    };
  }

  override exec(params: unknown, ctx: Context<unknown>): unknown {
    const { origin } = executionOf(ctx);
    const startedAt = origin.madeExtras?.startedAt || timestamp();
    // The duration covers all attempts. The start is saved only on a timed or failed one, since `extras` allocates.
    if (origin !== ctx) origin.extras.startedAt = startedAt;
    const succeed = (output: unknown): StepRecord => {
      // `ctx.inputs` is a proxy, which structuredClone would refuse in the result.
      const isInputs = output !== undefined && output === executionOf(ctx).madeExtras?.inputs;
      return this.record("succeeded", isInputs ? { ...output } : output, startedAt, ctx);
    };
    const fail = (error: unknown): StepRecord => {
      origin.extras.startedAt = startedAt;
      // A `UsageError` skips retries and the fallback, but here it should fail only this step.
      if (!isMistake(error)) throw error;
      executionOf(ctx).announce("node:fallback", { attempts: ctx.attempt, error, index: ctx.index });
      return this.execFallback(params, error, ctx);
    };
    try {
      const output = this.isValid ? this.checked(ctx, this.isValid) : this.attempt(ctx);
      return isThenable(output) ? Promise.resolve(output).then(succeed, fail) : succeed(output);
    } catch (error) {
      return fail(error);
    }
  }

  override execFallback(_params: unknown, error: unknown, ctx: Context<unknown>): StepRecord {
    // A limiter that throws ends a step before it has started.
    const startedAt = executionOf(ctx).origin.extras.startedAt || timestamp();
    return this.record("failed", error, startedAt, ctx);
  }

  private attempt(ctx: Context<unknown>): unknown {
    const { input: given } = this;
    if (typeof given === "function") return this.callWithMadeInput(given as MakeInput, ctx);
    return this.call(given === undefined ? executionOf(ctx).enclosing?.input : given, ctx);
  }

  private callWithMadeInput(makeInput: MakeInput, ctx: Context<unknown>): unknown {
    const { origin, run, enclosing } = executionOf(ctx);
    if (run.journal && !valuesRead.has(origin)) valuesRead.set(origin, new Set());
    const read = valuesRead.get(origin);
    const direct = this.dependencies(ctx);
    const ancestors = new Ancestors(this.id, direct, this.steps, enclosing as Execution, read);
    const outputs = ancestors.outputs();
    const sources = read
      ? {
          outputs,
          get input() {
            read.add(enclosing?.input);
            return enclosing?.input;
          },
        }
      : { outputs, input: enclosing?.input };
    const call = (made: unknown): unknown => {
      ancestors.isHandedOn = true;
      return this.call(made === outputs || made === sources ? { ...made } : made, ctx);
    };
    const input = makeInput(sources);
    if (input === outputs || !isThenable(input)) return call(input);
    return input.then((settled) => (executionOf(ctx).throwIfStopped(), call(settled)));
  }

  private call(input: unknown, ctx: Context<unknown>): unknown {
    const { work } = this;
    return typeof work === "function"
      ? (work as Work)(input, ctx)
      : (Reflect.get(work, AGENT) as Work).call(work, input, ctx);
  }

  private async checked(ctx: Context<unknown>, isValid: (output: unknown) => unknown): Promise<unknown> {
    const output = await this.attempt(ctx);
    executionOf(ctx).throwIfStopped();
    let error: unknown;
    try {
      if (await isValid(output)) return output;
    } catch (thrown) {
      error = thrown;
    }
    // `rejections` holds only objects. The output is not made the `cause`, since logs and reports would print it.
    if (Object(error) !== error) {
      const why = error === undefined ? "isValid refused it." : messageOf(error);
      error = Object.assign(new FlowError(`The output of step "${this.id}" is invalid: ${why}`), { output });
    }
    rejections.add(error as object);
    throw error;
  }

  private record(status: Status, value: unknown, startedAt: number, ctx: Context<unknown>): StepRecord {
    const ms = timestamp() - startedAt;
    return new StepRecord(this.id, this.position, status, value, ctx.attempt, ms, this.dependencies(ctx));
  }

  private dependencies(ctx: Context<unknown>): Records {
    return this.isRoot ? NONE : recordsIn(executionOf(ctx).arrivals);
  }
}

const stepOf = (ctx: Context<unknown>) => executionOf(ctx).definition.node as unknown as StepNode;
const isUnmet = ({ data }: { data: unknown }): boolean => (data as StepRecord).status !== "succeeded";

/** Arrivals are in edge order, so the search is needed only when a run resumes with changed steps. */
function hasArrived(id: string, slot: number, arrivals: Execution["arrivals"]): boolean {
  if (!Array.isArray(arrivals)) return arrivals.from === id;
  return arrivals[slot]?.from === id || arrivals.some(({ from }) => from === id);
}

/** The record of a step that may not run, because one that it depends on did not succeed. */
function skipIfUnmet(ctx: Context<unknown>): StepRecord | undefined {
  const { arrivals, definition, vertex, run } = executionOf(ctx);
  if (run.journal !== undefined) {
    const added = vertex.incoming.find(({ source }, slot) => !hasArrived(source.name, slot, arrivals));
    if (added !== undefined) throw leftOut(added.source.name, `"${vertex.name}"`);
  }
  if (!(Array.isArray(arrivals) ? arrivals.some(isUnmet) : isUnmet(arrivals))) return undefined;
  const dependencies = recordsIn(arrivals);
  const { id, status, value } = dependencies.find((record) => record.status !== "succeeded") as StepRecord;
  const failed = status === "failed" ? id : value;
  return new StepRecord(definition.name, stepOf(ctx).position, "skipped", failed, 0, 0, dependencies);
}

function failureIn(result: unknown): unknown {
  const { id, status, value } = result as StepRecord;
  return status === "failed" ? (value ?? new FlowError(`Step "${id}" failed.`)) : undefined;
}

/**
 * The values that a step may mutate, which a durable run must compare since it treats records as immutable. The DAG's
 * input is listed only for a step that gets it, because in a batch flow it may be the whole list.
 */
function reach(ctx: Context<unknown>): unknown[] {
  const { origin, enclosing, definition } = executionOf(ctx);
  const direct = definition.adapter === ROOT ? [] : Object.values(ctx.inputs);
  const isGivenInput = stepOf(ctx).input === undefined;
  return [isGivenInput && enclosing?.input, ...direct, ...(valuesRead.get(origin) ?? [])];
}

const guardInputs = (inputs: object, ctx: Context<unknown>): Record<string, unknown> =>
  guardedInputs(inputs, executionOf(ctx), stepOf(ctx).steps);

const wouldRepeat = (ctx: Context<unknown>): boolean =>
  !takesFailedEdge(executionOf(ctx).enclosing as Execution);

export const ROOT: Adapter = { failureIn, wouldRepeat, reach, guardInputs };
export const DEPENDENT: Adapter = {
  ...ROOT,
  bypass: skipIfUnmet,
  reveal: (record) => (record as StepRecord).value,
};
