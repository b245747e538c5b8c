import { checkOptions, describe, is, OTHER_COPY, UsageError } from "../internal.js";
import { Client } from "./client.js";
import { functionBackend } from "./function-backend.js";
import type { Message } from "./messages.js";
import { Model } from "./model.js";
import { MODEL_RULES, withDefaults, type ModelOptions } from "./options.js";
import { dialectOfPackage } from "./providers/built-in.js";
import { sdkBackend } from "./sdk-backend.js";
import type { Tool } from "./tool.js";
import type { ModelUrl } from "./url.js";

/** A language model of the AI SDK: version 2, 3 or 4 of its interface. */
export interface LanguageModel {
  readonly specificationVersion: string;
  readonly provider: string;
  readonly modelId: string;
  doGenerate(options: never): PromiseLike<unknown>;
  doStream(options: never): PromiseLike<unknown>;
}

/** An embedding model of the AI SDK. */
export interface EmbeddingModel {
  readonly specificationVersion: string;
  readonly provider: string;
  readonly modelId: string;
  doEmbed(options: never): PromiseLike<unknown>;
}

/** What a {@link ModelFunction} gives: the reply's text, whole or in chunks, or text and tool calls. A generator may return `{ toolCalls }`. */
export type FunctionReply =
  | string
  | AsyncIterable<string>
  | {
      text?: string | undefined;
      toolCalls?: readonly { name: string; input?: unknown; id?: string }[] | undefined;
    };

/** A model of your own. */
export type ModelFunction = (request: {
  messages: Message[];
  /** The tools that it may call. */
  tools: Pick<Tool, "name" | "description" | "parameters">[];
  signal: AbortSignal;
}) => FunctionReply | PromiseLike<FunctionReply>;

/** What can be made into a {@link Model}. */
export type ModelSource = LanguageModel | EmbeddingModel | ModelFunction;

/** Options of `fromModel`. */
export interface FromModelOptions extends ModelOptions {
  /** For an AI SDK model: call options for every request, such as `temperature` or `providerOptions`. */
  settings?: Record<string, unknown> | undefined;
}

/**
 * Wraps any AI SDK language or embedding model, or a function.
 *
 * @example
 * const echo = fromModel(({ messages }) => `You said: ${messages.at(-1)?.content}`);
 */
export function fromModel(source: ModelSource, options: FromModelOptions = {}): Model {
  checkOptions("fromModel()", options, { ...MODEL_RULES, settings: is.object });
  return new Model([clientOf(source, options)]);
}

/** `url` is given when a registered provider made `source` from it. */
export function clientOf(source: ModelSource, given: FromModelOptions, url?: ModelUrl): Client {
  const options = withDefaults(given);
  if (typeof source === "function" && "languageModel" in source) {
    throw new UsageError('Expected a model, but got an AI SDK provider. Call it: provider("model-name").');
  }
  if (typeof source === "function") {
    const { provider = "function", model = source.name || "model" } = url ?? {};
    return new Client(functionBackend(provider, model, source), options);
  }
  const sdk = source as Partial<LanguageModel & EmbeddingModel> | null | undefined;
  if (typeof (sdk?.doGenerate ?? sdk?.doEmbed) !== "function" || sdk?.specificationVersion === "v1") {
    // A string is not shown: it may be a URL that holds a key.
    const got = typeof sdk === "string" ? "a string. For a URL, use fromUrl()" : describe(sdk);
    throw new UsageError(
      `Expected a function or a language model of AI SDK 5 or later, but got ${got}.${"chat" in Object(sdk) ? OTHER_COPY : ""}`,
    );
  }
  const { provider = source.provider, model = source.modelId, apiKey: value } = url ?? {};
  const dialect = dialectOfPackage(source.provider);
  const load = () => ("doGenerate" in source ? { language: source } : { embedding: source });
  return new Client(sdkBackend({ ...options, provider, model, dialect, load, key: { value } }), options);
}
