import type { Usage } from "../internal.js";
import { addUsage } from "../support/usage.js";
import type { RequestContext, Reply } from "./backend.js";
import { ModelError, PermanentModelError } from "./errors.js";
import { callsOf, inputOrText, newCallId, textOf } from "./messages.js";
import type { AssistantMessage, FinishReason, Metadata, Part } from "./messages.js";
import { USUAL_CALL_ID, type Target } from "./sdk-prompt.js";
import { endOfReasoning, ReasoningFilter } from "./think-tags.js";

// The fields that are read from the AI SDK's results. Version 2 has the plain forms, and versions 3 and 4 the objects.
type Tokens = number | { total?: number; cacheRead?: number; reasoning?: number } | undefined;
interface Finish {
  finishReason: string | { unified: string; raw?: string };
  usage?: {
    inputTokens?: Tokens;
    outputTokens?: Tokens;
    cachedInputTokens?: number;
    reasoningTokens?: number;
  };
  providerMetadata?: Metadata;
}
type Content = { providerMetadata?: Metadata } & (
  | { type: "text" | "reasoning"; text: string }
  | { type: "tool-call"; toolCallId: string; toolName: string; input: string; providerExecuted?: boolean }
  | { type: "tool-result"; toolCallId: string; toolName: string; result: unknown; isError?: boolean }
);
export type Generated = Finish & { content: Content[]; response?: { body?: unknown } };
export type Streamed = Record<"stream", ReadableStream<StreamPart>>;
type StreamPart =
  | Exclude<Content, Block>
  | ({ type: "finish" } & Finish)
  | { type: "error"; error: unknown }
  | { type: "raw"; rawValue: unknown }
  | BlockPart;
interface BlockPart {
  type: `${Block["type"]}-${"start" | "delta" | "end"}`;
  id: string;
  delta?: string;
  providerMetadata?: Metadata;
}
type Block = Extract<Content, { text: string }>;
type OpenBlocks = Record<Block["type"], Map<string, Block>>;

const USUAL_REASONS: readonly string[] = ["stop", "length", "content-filter", "tool-calls"];
/** Finish reasons that the packages do not know, or map wrongly. Gateways forward them, so all apply to every host. */
const FINISH_REASONS = Object.entries({
  stop: ["stop"],
  paused: ["pause_turn"],
  length: ["length", "max_messages", "max_tokens", "MAX_TOKENS"],
  "context-full": ["model_length", "model_context_window_exceeded"],
  "content-filter": [
    ...["content_filter", "sensitive", "refusal"],
    ...["SAFETY", "RECITATION", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII", "LANGUAGE"],
    ...["IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"],
  ],
  error: [
    ...["error", "abort", "network_error", "insufficient_system_resource", "steered"],
    ...["schema_enforcement_failed", "OTHER", "MALFORMED_RESPONSE", "MISSING_THOUGHT_SIGNATURE"],
    ...["UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS", "MALFORMED_FUNCTION_CALL", "function_call_filter"],
  ],
});
const BLOCK_TYPE = /^(text|reasoning)-(start|delta|end)$/;

export function readWhole(generated: Generated, target: Target): Reply {
  const refusal = target.dialect.refusalIn?.(generated.response?.body ?? {});
  return toReply(generated.content, generated, refusal, target);
}

export async function readStream(
  stream: ReadableStream<StreamPart>,
  context: RequestContext,
  target: Target,
): Promise<Reply> {
  const { dialect } = target;
  const reader = stream.getReader();
  const content: Content[] = [];
  const open: OpenBlocks = { text: new Map(), reasoning: new Map() };
  const filter = dialect.hasThinkTags ? new ReasoningFilter(dialect.startsWithReasoning) : undefined;
  let finish: Finish | undefined;
  let refusal = "";
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) {
      const part = next.value;
      if (part.type === "error") throw part.error;
      if (part.type === "finish") finish = part;
      else if (part.type === "raw") refusal += dialect.refusalIn?.(part.rawValue ?? {}) ?? "";
      else if (part.type === "tool-call" || part.type === "tool-result") content.push(part);
      else if (BLOCK_TYPE.test(part.type)) addToBlock(part, open, content);
      const text = part.type === "text-delta" && refusal === "" ? part.delta : undefined;
      const reading = context.received(text && filter ? filter.pass(text) : text);
      if (reading !== undefined) await reading;
    }
  } catch (error) {
    reader.cancel().catch(() => undefined);
    throw error;
  }
  const reply = toReply(content, finish, refusal, target, true);
  await context.received(filter?.rest(reply.message.content));
  return reply;
}

function toReply(
  content: Content[],
  finish: Finish | undefined,
  refused: string | undefined,
  target: Target,
  isStreamed = false,
): Reply {
  const { dialect, label, author } = target;
  const raw = finish && dialect.rawReply?.(finish.providerMetadata);
  const given = finish?.finishReason ?? "unknown";
  const reason =
    typeof given === "string" ? { unified: given, raw: given === "unknown" ? undefined : given } : given;
  const word = raw ? raw.finishReason : reason.raw;
  // Gemini's compatible API adds a detail, as in "content_filter: RECITATION".
  const [head = ""] = word?.split(":") ?? [];
  const kind = FINISH_REASONS.find(([, words]) => words.includes(head))?.[0] ?? reason.unified;
  // Some packages send a finish part after a cut stream all the same, but with no reason.
  if (isStreamed && !word && !USUAL_REASONS.includes(kind))
    throw new ModelError(`${label} failed: its stream ended before the reply did.`);
  const code = word ?? kind;
  if (kind === "error")
    throw new ModelError(`${label} failed while it replied: ${code}.`, undefined, undefined, code);
  const { metadata, refusal = refused } = raw ?? {};
  if (refusal) throw new PermanentModelError(`${label} refused: ${refusal}`, undefined, "refusal", "refusal");

  let parts = content.flatMap(toPart);
  if (raw) parts = [...parts.filter(({ type }) => type === "text"), ...raw.calls];
  const isCut = ["length", "context-full", "content-filter"].includes(kind);
  if (dialect.hasThinkTags) parts = withReasoningApart(parts, target, isCut);
  // What a filtered reply had begun to call must never run.
  if (kind === "content-filter") parts = parts.filter(({ type }) => type !== "tool-call");
  giveUniqueIds(parts);

  const message: AssistantMessage = { role: "assistant", content: textOf(parts) };
  const toolCalls = callsOf(parts);
  if (toolCalls.length > 0) message.toolCalls = toolCalls;
  if (metadata || !parts.every(isPlain))
    message.original = { provider: author, parts, ...(metadata && { metadata }) };
  const reply = { message, usage: toUsage(finish?.usage, raw?.totalTokens) };
  if (kind === "context-full") return { ...reply, finishReason: "length", isContextFull: true };
  if (kind === "paused") return { ...reply, finishReason: "stop", isPaused: true };
  return { ...reply, finishReason: USUAL_REASONS.includes(kind) ? (kind as FinishReason) : "other" };
}

/** Whether `content` and `toolCalls` fully represent a part, so that `original` is not needed for it. */
function isPlain(part: Part): boolean {
  if (part.metadata) return false;
  return part.type === "text" || (part.type === "tool-call" && USUAL_CALL_ID.test(part.call.id));
}

function withReasoningApart(parts: Part[], { dialect }: Target, isCut: boolean): Part[] {
  const text = textOf(parts);
  const end = endOfReasoning(text, { startsWithReasoning: dialect.startsWithReasoning, isCut });
  if (end === 0) return parts;
  const others = parts.filter(({ type }) => type !== "text");
  return [{ type: "thought", text: text.slice(0, end) }, { type: "text", text: text.slice(end) }, ...others];
}

function addToBlock(part: BlockPart, open: OpenBlocks, content: Content[]): void {
  const type = part.type.startsWith("text") ? "text" : "reasoning";
  let block = part.type.endsWith("start") ? undefined : open[type].get(part.id);
  if (block === undefined) {
    open[type].set(part.id, (block = { type, text: "" }));
    content.push(block);
  }
  block.text += part.delta ?? "";
  block.providerMetadata = part.providerMetadata ?? block.providerMetadata;
}

function toPart(content: Content): Part[] {
  const metadata = content.providerMetadata && { metadata: content.providerMetadata };
  if (content.type === "tool-result") {
    const { type, toolCallId, toolName, isError, result: value } = content;
    const output = { type: isError ? "error-json" : "json", value };
    return [{ type: "server", block: { type, toolCallId, toolName, output }, ...metadata }];
  }
  if (content.type === "tool-call") {
    const { type, toolCallId, toolName, providerExecuted } = content;
    const call = { id: toolCallId, name: toolName, arguments: content.input };
    if (!providerExecuted) return [{ type, call, ...metadata }];
    const block = { type, toolCallId, toolName, input: inputOrText(call), providerExecuted };
    return [{ type: "server", block, ...metadata }];
  }
  const { type, text } = content;
  return ["text", "reasoning"].includes(type) ? [{ type, text, ...metadata }] : [];
}

/** Some servers leave ids out or repeat them, and then no result could be matched to its call. */
function giveUniqueIds(parts: Part[]): void {
  const taken = new Set([""]);
  for (const part of parts) {
    if (part.type !== "tool-call") continue;
    if (taken.has(part.call.id)) part.call.id = newCallId();
    taken.add(part.call.id);
  }
}

function toUsage({ inputTokens, outputTokens, ...flat }: Finish["usage"] = {}, total = 0): Usage | undefined {
  const [input, output] = [inputTokens, outputTokens].map((each) =>
    typeof each === "object" ? each : { total: each },
  );
  if (input?.total === undefined && output?.total === undefined) return undefined;
  return addUsage({
    inputTokens: input?.total,
    outputTokens: Math.max(output?.total ?? 0, input?.total ? total - input.total : 0),
    cachedInputTokens: input?.cacheRead ?? flat.cachedInputTokens,
    reasoningTokens: output?.reasoning ?? flat.reasoningTokens,
  });
}
