import type { Usage } from "../internal.js";
import type { AssistantMessage, FinishReason, Message } from "./messages.js";
import type { JsonSchema } from "./schema.js";

/** One request for one reply. */
export interface ModelRequest {
  messages: readonly Message[];
  tools?: readonly { name: string; description: string; parameters: JsonSchema }[];
  /** Asks for the provider's JSON mode. */
  json?: JsonSchema;
  isStreamed?: boolean;
}

export interface Reply {
  message: AssistantMessage;
  usage?: Usage;
  finishReason: FinishReason;
  /** The reply is cut because the context is full, so a higher token limit would not help. */
  isContextFull?: boolean;
  /** The provider paused while running its server-side tools. Sending this reply back makes it continue. */
  isPaused?: boolean;
}

/** What a backend is given for one attempt. */
export interface RequestContext {
  readonly signal: AbortSignal;
  /** Call this for every chunk, with or without text, to reset the timeout. Await it before reading more. */
  received(text?: string): Promise<void> | undefined;
}

/** The adapter for one kind of model. Retries, timeouts, events and tools are built on top of it. */
export interface Backend {
  readonly provider: string;
  /** The provider's name in events, where OpenTelemetry's GenAI conventions differ from `provider`. */
  readonly reportedAs?: string;
  readonly model: string;
  answer(request: ModelRequest, context: RequestContext): Promise<Reply>;
  /** Makes one request, for as many of `texts` as the model takes at once. */
  embed(texts: string[], signal: AbortSignal): Promise<{ vectors: number[][]; usage?: Usage }>;
  /** Turns what a request threw into the error that the caller gets. */
  explain(error: unknown): unknown;
}

export function labelOf({ provider, model }: Pick<Backend, "provider" | "model">): string {
  return `The model "${model}" (${provider})`;
}

const CUTS = {
  "context-overflow": "its context is full. Shorten the input, or use a larger context.",
  length:
    "it ran out of tokens. Raise max_tokens, the token limit, or shorten the input if the context is full.",
  "content-filter": "its content filter stopped it.",
};

/** What cut a reply short, if anything did. */
export function cutOf({ finishReason, isContextFull }: Pick<Reply, "finishReason" | "isContextFull">) {
  if (finishReason !== "length" && finishReason !== "content-filter") return undefined;
  const reason: keyof typeof CUTS = isContextFull ? "context-overflow" : finishReason;
  return { reason, why: CUTS[reason] };
}
