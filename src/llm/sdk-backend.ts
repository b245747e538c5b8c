import { UsageError } from "../internal.js";
import { addUsage } from "../support/usage.js";
import { labelOf, type Backend, type ModelRequest, type Reply, type RequestContext } from "./backend.js";
import { causesOf, ModelError } from "./errors.js";
import { explainFailure, type FailureContext } from "./failures.js";
import type { Metadata } from "./messages.js";
import { portableSchema, portableTool } from "./portable-schema.js";
import type { Dialect, Models, Params } from "./providers/provider.js";
import { NoStream } from "./providers/streams.js";
import { toSdkPrompt, wellFormed, type Target } from "./sdk-prompt.js";
import { readStream, readWhole, type Generated, type Streamed } from "./sdk-reply.js";

/** Models of the AI SDK, and how to talk to them. */
interface SdkSetup extends Omit<FailureContext, "label"> {
  provider: string;
  model: string;
  dialect: Dialect;
  load: () => Models | Promise<Models>;
  /** Call options that go with every request. */
  settings?: Params;
  /** What the model's URL adds to each body. */
  params?: Params;
}

interface Embedded {
  embeddings: number[][];
  usage?: { tokens: number };
  response?: { body?: { data?: { index?: number }[] } };
}

/** The packages that turn strict JSON mode on, which refuses every schema with an optional field. */
const STRICT_BY_DEFAULT = ["openai", "openaiCompatible", "azure", "groq"];

export function sdkBackend(setup: SdkSetup): Backend {
  const { provider, model, dialect, settings = dialect.settings, params = {} } = setup;
  const label = labelOf(setup);
  const portableTools = new WeakMap<object, object>();
  // The models are kept, and not their promise: in Cloudflare Workers one request cannot await another's.
  let models: Models | undefined;

  function callOptions(
    { messages, tools = [], json }: ModelRequest,
    target: Target,
    abortSignal: AbortSignal,
  ) {
    const options: Params = { ...settings, prompt: wellFormed(toSdkPrompt(messages, target)), abortSignal };
    if (dialect.refusalIn) options.includeRawChunks = true;
    for (const tool of tools.filter((each) => !portableTools.has(each))) {
      const portable = wellFormed(portableTool(tool.description, tool.parameters, dialect.refuses));
      portableTools.set(tool, { type: "function", name: tool.name, ...portable, ...dialect.toolSettings });
    }
    if (tools.length > 0) options.tools = tools.map((tool) => portableTools.get(tool));
    // JSON modes allow only an object at the top.
    const schema = json?.type === "object" ? wellFormed(portableSchema(json, dialect.refuses)) : undefined;
    const mode = schema ? (dialect.jsonMode?.(schema, params) ?? "schema") : "off";
    if (mode === "off") return options;
    const providerOptions = { ...(settings?.providerOptions as Metadata | undefined) };
    for (const name of STRICT_BY_DEFAULT)
      providerOptions[name] = { strictJsonSchema: false, ...providerOptions[name] };
    const responseFormat = { type: "json", schema: mode === "schema" ? schema : undefined };
    return { ...options, responseFormat, providerOptions };
  }

  async function answer(request: ModelRequest, context: RequestContext, replaying?: Models): Promise<Reply> {
    const { language, streaming, open } = replaying ?? (models ??= await setup.load());
    if (language === undefined) throw new UsageError(`${label} is an embedding model. It has only embed().`);
    const { author = provider } = dialect;
    const target = { label, model, author, dialect, version: language.specificationVersion };
    const options = callOptions(request, target, context.signal) as never;
    try {
      if (request.isStreamed && !replaying) {
        const { stream } = (await (streaming ?? language).doStream(options)) as Streamed;
        return await readStream(stream, context, target);
      }
      const reply = readWhole((await language.doGenerate(options)) as Generated, target);
      await context.received(reply.message.content);
      return reply;
    } catch (error) {
      const whole = causesOf(error).find((each) => each instanceof NoStream)?.response;
      const response = whole ?? dialect.repairedReply?.(error);
      if (!response || !open) throw error;
      // The package reads this body as a whole reply. Nothing is sent again.
      return answer(request, context, { ...(await open(() => Promise.resolve(response))), open });
    }
  }

  const embed: Backend["embed"] = async (texts, abortSignal) => {
    const embedder = dialect.lacksEmbeddings ? undefined : (models ??= await setup.load()).embedding;
    if (embedder === undefined) {
      const fix =
        "Use an embedding model of openai, gemini or ollama, or give fromModel() one of the AI SDK.";
      throw new UsageError(`${label} gives no embeddings. ${fix}`);
    }
    const most = await (embedder as { maxEmbeddingsPerCall?: PromiseLike<number> }).maxEmbeddingsPerCall;
    const values = wellFormed(texts.slice(0, most ?? texts.length));
    const result = await embedder.doEmbed({ ...setup.settings, values, abortSignal } as never);
    const { embeddings, usage, response } = result as Embedded;
    if (embeddings.length !== values.length)
      throw new ModelError(`${label} gave ${embeddings.length} vectors for ${values.length} texts.`);
    // OpenAI's API numbers its vectors, but the packages take them as they come.
    const indexAt = (at: number): number => response?.body?.data?.[at]?.index ?? 0;
    const order = [...embeddings.keys()].sort((a, b) => indexAt(a) - indexAt(b));
    const vectors = order.map((at) => embeddings[at] as number[]);
    return { vectors, usage: usage && addUsage({ inputTokens: usage.tokens }) };
  };

  const explain = (error: unknown): unknown => explainFailure(error, { ...setup, label });
  return { provider, model, reportedAs: dialect.name, answer, embed, explain };
}
