import type { Callback, Context, NodeOptions } from "../internal.js";

/** The key of an agent's function. It lets a DAG call an agent without importing `flow-nodes/llm`. */
export const AGENT = Symbol.for("flow-nodes.agent");

/** What a step runs: a function of its input, or an agent. */
export type Runnable =
  | { run(input: unknown, ctx: Context): unknown }["run"]
  | { readonly name: string; readonly description: string | undefined };

/** What a step's `input` function gets. */
export interface InputSources<Id extends string = string> {
  /** The outputs of the steps that this one depends on, directly or not, and of no other. */
  readonly outputs: Readonly<Record<Id, unknown>>;
  /** The input of the whole DAG. */
  readonly input: unknown;
}

/** One step of a DAG. The node options, such as `maxAttempts` and `timeoutMs`, apply to it. */
export interface DagStep<Id extends string = string> extends Omit<
  NodeOptions,
  "name" | "isolate" | "maxLoop"
> {
  id: Id;
  run: Runnable;
  /** The steps that must have succeeded first. */
  dependsOn?: readonly string[] | undefined;
  /** What `run` gets: a value, or a function that makes one for each attempt. Default: the DAG's input. */
  input?:
    ((sources: InputSources<Id>) => unknown) | object | string | number | bigint | boolean | null | undefined;
  /** Returning `false` makes the attempt fail. */
  isValid?: Callback<(output: unknown) => boolean | PromiseLike<boolean>> | undefined;
}

/** One step's outcome. */
export interface StepResult<Id extends string = string> {
  id: Id;
  status: "succeeded" | "failed" | "skipped";
  /** 0 if it was skipped. */
  attempts: number;
  /** From its start to its end, waits between attempts included. */
  durationMs: number;
  /** What its last attempt threw, if it failed. */
  error?: unknown;
  /** The failure that kept it from running, if it was skipped. */
  skippedReason?: string;
}

type OutputOf<Run> = Run extends (...args: never[]) => infer Output
  ? Awaited<Output>
  : Run[keyof Run & symbol] extends (...args: never[]) => infer Output
    ? Awaited<Output>
    : unknown;

/** The outputs of these steps, by id. */
export type OutputsOf<Steps extends readonly { id: string; run: unknown }[]> = {
  [Step in Steps[number] as Step["id"]]: OutputOf<Step["run"]>;
};

/** A DAG's outcome. `outputs` has the steps that succeeded, and `steps` has all, in the given order. */
export type DagResult<Outputs = Record<string, unknown>> = { steps: StepResult<keyof Outputs & string>[] } & (
  { status: "succeeded"; outputs: Outputs } | { status: "failed"; outputs: Partial<Outputs> }
);
