import { isRecord } from "../../internal.js";
import { loadPeer } from "../../support/peer.js";
import type { LanguageModel } from "../from-model.js";
import type { JsonSchema } from "../schema.js";
import type { Params, Protocol, Provider, Send } from "./provider.js";

interface CallOptions {
  tools?: { name: string; inputSchema: JsonSchema }[];
}

/** Whether the subset of OpenAPI that the package sends would lose recursion, free keys, a tuple or an enum. */
function needsJsonSchema(value: unknown): boolean {
  if (Array.isArray(value)) return value.some(needsJsonSchema);
  if (!isRecord(value)) return false;
  const { $ref, additionalProperties: others, items, prefixItems, enum: values } = value;
  const isMixed = Array.isArray(values) && values.some((each) => typeof each !== typeof values[0]);
  const isBeyond =
    $ref ?? prefixItems ?? (isRecord(others) || others === true || Array.isArray(items) || isMixed);
  return Boolean(isBeyond) || Object.values(value).some(needsJsonSchema);
}

/** Sends such schemas in `parametersJsonSchema`, which the API accepts but the package never fills. */
function withWholeSchemas(modelOver: (send: Send) => LanguageModel, send: Send): LanguageModel {
  const model = modelOver(send);
  const call = (method: "doGenerate" | "doStream") => (options: CallOptions) => {
    const whole = options.tools?.filter(({ inputSchema }) => needsJsonSchema(inputSchema)) ?? [];
    if (whole.length === 0) return model[method](options as never);
    const tools = options.tools?.map((tool) =>
      whole.includes(tool) ? { ...tool, inputSchema: { type: "object" } } : tool,
    );
    const sendWhole: Send = (address, init) => {
      const body = JSON.parse(init.body) as { tools: { functionDeclarations?: Params[] }[] };
      for (const declared of body.tools.flatMap(({ functionDeclarations = [] }) => functionDeclarations)) {
        const schema = whole.find(({ name }) => name === declared.name)?.inputSchema;
        if (schema) Object.assign(declared, { parameters: undefined, parametersJsonSchema: schema });
      }
      return send(address, { ...init, body: JSON.stringify(body) });
    };
    return modelOver(sendWhole)[method]({ ...options, tools } as never);
  };
  return Object.assign(modelOver(send), { doGenerate: call("doGenerate"), doStream: call("doStream") });
}

/** The URL's parameters for embeddings belong in each request of a batch. */
function intercept(send: Send): Send {
  return (address, init) => {
    if (!address.endsWith(":batchEmbedContents")) return send(address, init);
    const { requests, ...params } = JSON.parse(init.body) as { requests: Params[] };
    const body = JSON.stringify({ requests: requests.map((each) => ({ ...each, ...params })) });
    return send(address, { ...init, body });
  };
}

const generation = (field: string) => (value: unknown) => ({ generationConfig: { [field]: value } });

const protocol: Protocol = {
  async open(model, connection) {
    const sdk = await loadPeer(() => import("@ai-sdk/google"), "@ai-sdk/google@3");
    const over = (send: Send) => sdk.createGoogleGenerativeAI({ ...connection, fetch: send as typeof fetch });
    const language = withWholeSchemas((send) => over(send)(model), connection.fetch);
    return { language, embedding: over(connection.fetch).embedding(model) };
  },
  name: "gcp.gemini",
  jsonMode: (schema) => (needsJsonSchema(schema) ? "plain" : "schema"),
  toolFiles:
    /^(image\/(png|jpeg|webp|hei[cf])|audio\/(wav|mp3|mpeg|aac|ogg|flac)|video\/(mp4|mpeg|webm)|application\/pdf)$/,
  hasFilesInResults: true,
  place: {
    temperature: generation("temperature"),
    seed: generation("seed"),
    top_p: generation("topP"),
    top_k: generation("topK"),
    max_tokens: generation("maxOutputTokens"),
    dimensions: (outputDimensionality) => ({ outputDimensionality }),
  },
  intercept,
};

export const gemini: Provider = {
  base: "https://generativelanguage.googleapis.com/v1beta",
  keyVariable: "GEMINI_API_KEY",
  protocol,
  classify({ message, error }) {
    if (/input token count.* exceeds the maximum/i.test(message)) return { kind: "context-overflow" };
    const details = Array.isArray(error.details) ? error.details.filter(isRecord) : [];
    // A day's quota comes with a delay of seconds too, and with the same message as a minute's.
    if (/"quotaId":"[^"]*PerDay/.test(JSON.stringify(details))) return { kind: "quota" };
    const seconds = Number.parseFloat(String(details.find(({ retryDelay }) => retryDelay)?.retryDelay));
    return seconds >= 0 ? { retryAfterMs: seconds * 1000 } : undefined;
  },
};
