import { isRecord, UsageError } from "../../internal.js";
import { loadPeer } from "../../support/peer.js";
import type { ModelUrl } from "../url.js";
import { compatible, mistral, OVERFLOW } from "./compatible.js";
import { groq } from "./groq.js";
import { minimax } from "./minimax.js";
import { refusesRarePatterns, type Protocol, type Provider } from "./provider.js";

interface Refusing {
  refusal?: string | null;
}

/** A body or an event of either API. */
interface Sent {
  choices?: { message?: Refusing; delta?: Refusing }[];
  output?: { content?: Refusing[] }[];
  type?: string;
  delta?: string;
}

const OWN_HOST = /(^|\.)api\.openai\.com$/;
/** Parameters that the Responses API has no counterpart for. */
const CHAT_ONLY = [
  ...["seed", "stop", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs"],
  ...["prediction", "modalities", "audio", "web_search_options", "stream_options"],
];

const opener =
  (api: "chat" | "responses"): Protocol["open"] =>
  async (model, connection) => {
    const sdk = await loadPeer(() => import("@ai-sdk/openai"), "@ai-sdk/openai@3");
    // With no key the package would still send "Bearer".
    const headers = (connection.apiKey === "" ? { Authorization: undefined } : {}) as Record<string, string>;
    const provider = sdk.createOpenAI({ ...connection, headers });
    return { language: provider[api](model), embedding: provider.embedding(model) };
  };

function refusalIn({ choices, output = [], type, delta }: Sent): string | undefined {
  if (type === "response.refusal.delta") return delta;
  const [choice] = choices ?? [];
  const holders = choice ? [choice.message ?? choice.delta] : output.flatMap(({ content }) => content);
  return holders.map((holder) => holder?.refusal ?? "").join("");
}

/** Chat Completions nests the fields of a tool or format under its type, and the Responses API does not. */
function flattened(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(flattened);
  if (!isRecord(value)) return value;
  const { [String(value.type)]: nested, ...rest } = value;
  return { ...rest, ...(nested as object) };
}

export const chat: Protocol = {
  open: opener("chat"),
  callId: /^.{1,40}$/,
  refuses: refusesRarePatterns,
  refusalIn,
  place: { max_tokens: (max_completion_tokens) => ({ max_completion_tokens }) },
};

const responses: Protocol = {
  open: opener("responses"),
  author: "openai.responses",
  // OpenAI then keeps nothing, and reasoning comes back encrypted, so a stored conversation never expires.
  settings: { providerOptions: { openai: { store: false } } },
  // Unless told otherwise, this API makes every optional parameter required.
  toolSettings: { strict: false },
  callId: /^[\w-]{1,64}$/,
  refuses: refusesRarePatterns,
  hasFilesInResults: true,
  refusalIn,
  place: {
    max_tokens: (max_output_tokens) => ({ max_output_tokens }),
    max_completion_tokens: (max_output_tokens) => ({ max_output_tokens }),
    reasoning_effort: (effort) => ({ reasoning: { effort } }),
    verbosity: (verbosity) => ({ text: { verbosity } }),
    response_format: (format) => ({ text: { format: flattened(format) } }),
    tool_choice: (choice) => ({ tool_choice: flattened(choice) }),
    tools: (tools) => ({ tools: flattened(tools) }),
  },
};

const HOSTS: [hostname: RegExp, protocol: Protocol][] = [
  [/\.(volces|volcengineapi|bytepluses)\.com$/, { ...compatible, path: "/api/v3" }],
  [/^openrouter\.ai$/, { ...compatible, path: "/api/v1" }],
  [/^generativelanguage\.googleapis\.com$/, { ...compatible, name: "gcp.gemini", path: "/v1beta/openai" }],
  [/^api\.groq\.com$/, { ...groq.protocol, name: "groq", author: "groq", path: "/openai/v1" }],
  [/^api\.minimaxi?\.(io|com)$/, { ...minimax.protocol, name: "minimax" }],
  [/^(api|codestral)\.mistral\.ai$/, mistral],
  [/^api\.deepseek\.com$/, { ...compatible, name: "deepseek" }],
  [/^api\.x\.ai$/, { ...compatible, name: "x_ai" }],
  [/^api\.perplexity\.ai$/, { ...compatible, name: "perplexity" }],
  [/\.openai\.azure\.com$/, { ...compatible, name: "azure.ai.openai", callId: chat.callId }],
];

function protocolAt(hostname: string, { searchParams }: ModelUrl): Protocol {
  const api = searchParams.get("api");
  if (api !== null && api !== "chat" && api !== "responses") {
    throw new UsageError("In a model URL, api must be chat or responses.");
  }
  if (OWN_HOST.test(hostname)) {
    const needsChat = api === null && CHAT_ONLY.some((name) => searchParams.has(name));
    return api === "chat" || needsChat ? chat : responses;
  }
  const known = HOSTS.find(([pattern]) => pattern.test(hostname))?.[1] ?? compatible;
  return api === "responses" ? { ...responses, name: known.name, path: known.path } : known;
}

export const openai: Provider = {
  base: "https://api.openai.com/v1",
  keyVariable: "OPENAI_API_KEY",
  protocol: responses,
  protocolAt,
  classify({ code = "", message, error }) {
    if (code === "context_length_exceeded" || OVERFLOW.test(message)) return { kind: "context-overflow" };
    if ([code, error.type].includes("insufficient_quota") || code.startsWith("billing_"))
      return { kind: "quota" };
    // The package reports every failed response as a 400, whatever its code.
    const isFailedResponse =
      error.type === undefined && ["server_error", "rate_limit_exceeded"].includes(String(error.code));
    return isFailedResponse ? { kind: "transient" } : undefined;
  },
};
