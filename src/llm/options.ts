import type { StandardSchemaV1 } from "@standard-schema/spec";
import { checkOptions, is, RETRY_RULES, UsageError } from "../internal.js";
import type { RetryOptions, Rule, Rules, RunOptions } from "../internal.js";
import { CALLER_RULES, type CallerOptions } from "./caller.js";
import type { Message } from "./messages.js";
import type { JsonSchema } from "./schema.js";
import type { Tool } from "./tool.js";

/**
 * How a model's requests are retried and timed. The defaults here are `maxAttempts: 3`, `waitMs: 500`,
 * `backoff: 2`, `jitter: 0.25` and `maxWaitMs: 60_000`.
 */
export interface ModelOptions extends RetryOptions {
  /** The longest wait for a reply or, in a stream, for its next piece. Default 300,000. */
  timeoutMs?: number | undefined;
}

const DEFAULTS = {
  maxAttempts: 3,
  waitMs: 500,
  backoff: 2,
  jitter: 0.25,
  maxWaitMs: 60_000,
  timeoutMs: 300_000,
};

export type ModelSettings<Options = ModelOptions> = Options & { maxWaitMs: number; timeoutMs: number };

export function withDefaults<Options extends ModelOptions>(options: Options): ModelSettings<Options> {
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  return { ...DEFAULTS, ...(Object.fromEntries(given) as Options) };
}

/** What every method of a model takes. */
export interface PromptOptions extends CallerOptions {
  /** A user message. With `messages`, it goes after them. */
  prompt?: string | undefined;
  messages?: readonly Message[] | undefined;
  /** Instructions that go first in each request. They do not become part of the result's `messages`. */
  system?: string | undefined;
}

/** Options of `chat`. */
export interface ChatOptions extends PromptOptions {
  /** Streams the text. A promise that it returns is awaited before the next chunk. */
  onChunk?: ((text: string) => unknown) | undefined;
  /** What the model may call. `chat` gives the calls, and runs none. */
  tools?: readonly Tool[] | undefined;
}

/** Options of a tool loop. */
export interface LoopOptions<Output = unknown> {
  /** What the model may call. Each call is run, and its result sent back. */
  tools?: readonly Tool[] | undefined;
  /** The most replies to ask for. Default 8. */
  maxSteps?: number | undefined;
  /** Accepts a reply that was cut short. By default that is a `CutReplyError`. */
  allowPartial?: boolean | undefined;
  /** Any Standard Schema. The last reply must be JSON that fits it, and the model is shown its mistakes. */
  output?: StandardSchemaV1<unknown, Output> | undefined;
  /** The JSON Schema that the model is shown, if the library of `output` cannot supply one. */
  jsonSchema?: JsonSchema | undefined;
}

/** Options of `run`. `stream` takes them too, except `onChunk`, `output` and `jsonSchema`. */
export interface ToolLoopOptions<Output = unknown>
  extends Omit<ChatOptions, "tools">, LoopOptions<Output>, Pick<RunOptions, "onAsk"> {
  /** Identifies this loop among those that one hook starts, for retries and resuming. Default: its first messages. */
  key?: string | number | undefined;
  /** Gets the conversation so far if the loop is cancelled, with a result for each call. The loop rejects after it. */
  onAbort?: ((messages: Message[]) => unknown) | undefined;
}

/** Options of `object`. */
export interface ObjectOptions<Output> extends PromptOptions {
  /** Any Standard Schema, such as one from zod, ArkType or Valibot. */
  schema: StandardSchemaV1<unknown, Output>;
  /** The JSON Schema that the model is shown, if the library of `schema` cannot supply one. */
  jsonSchema?: JsonSchema | undefined;
  /** The most replies to ask for. Default 3. */
  maxAttempts?: number | undefined;
}

export const isText: Rule = [(value) => typeof value === "string", "a string"];
export const isToolList: Rule = [Array.isArray, "an array of tools"];

export const MODEL_RULES: Rules = { ...RETRY_RULES, timeoutMs: is.timeout };
const isMessages: Rule = [Array.isArray, "an array of { role, content }"];
const PROMPT_RULES: Rules = { prompt: isText, messages: isMessages, system: isText, ...CALLER_RULES };
export const CHAT_RULES: Rules = { ...PROMPT_RULES, tools: isToolList, onChunk: is.function };
const STEP_RULES: Rules = { tools: isToolList, maxSteps: is.count, allowPartial: is.boolean };
export const LOOP_RULES: Rules = { ...STEP_RULES, output: is.schema, jsonSchema: is.object };
const CALL_RULES: Rules = { onAsk: is.function, onAbort: is.function, key: is.key };
export const STREAM_RULES: Rules = { ...PROMPT_RULES, ...STEP_RULES, ...CALL_RULES };
export const RUN_RULES: Rules = { ...STREAM_RULES, ...LOOP_RULES, ...CHAT_RULES };
export const OBJECT_RULES: Rules = {
  ...PROMPT_RULES,
  schema: is.schema,
  jsonSchema: is.object,
  maxAttempts: is.count,
};

/** Checks the options of a tool or an agent, which has to have a name and an `execute`. */
export function checkRequired(
  owner: string,
  options: { name?: unknown; execute?: unknown } | undefined,
  rules: Rules,
): void {
  checkOptions(owner, options, rules);
  if (options?.name === undefined || options.execute === undefined)
    throw new UsageError(`${owner} needs a name and an execute function.`);
}
