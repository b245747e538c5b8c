import { FlowError, isRecord } from "../../internal.js";
import { areFiles, type Message, type MessageFile, type ToolCall, type ToolMessage } from "../messages.js";

type Part = Record<string, unknown>;
type Refuse = (needed: string) => never;

/**
 * Converts the untrusted messages that the AI SDK's `useChat` sends. System messages, approvals and tool calls without
 * a result are left out. A wrong shape is a `FlowError`.
 *
 * @example
 * const messages = fromChatMessages((await request.json()).messages);
 */
export function fromChatMessages(uiMessages: unknown): Message[] {
  if (!Array.isArray(uiMessages)) throw new FlowError("The chat messages must be an array.");
  const inputs = new Map<unknown, unknown>();
  return uiMessages.flatMap((message: unknown, index): Message[] => {
    const refuse: Refuse = (needed) => {
      throw new FlowError(`Chat message ${index} needs ${needed}.`);
    };
    const { role, parts } = isRecord(message) ? message : {};
    if (role === "system") return [];
    if (role !== "user" && role !== "assistant") refuse('the role "user" or "assistant"');
    if (!Array.isArray(parts) || !parts.every(isRecord)) refuse("an array of parts");
    if (role === "assistant") return stepsOf(parts).flatMap((step) => fromStep(step, inputs, refuse));
    const content = textOf(parts, refuse);
    const files = parts.filter(({ type }) => type === "file").map((part) => fileOf(part, refuse));
    return files.length > 0 ? [{ role, content, files }] : content === "" ? [] : [{ role, content }];
  });
}

function stepsOf(parts: Part[]): Part[][] {
  const steps: Part[][] = [[]];
  for (const part of parts) {
    if (part.type === "step-start") steps.push([]);
    else steps.at(-1)?.push(part);
  }
  return steps;
}

/** `inputs` are those of the calls so far, by the model's id. A result that came in a later response than its call has none. */
function fromStep(parts: Part[], inputs: Map<unknown, unknown>, refuse: Refuse): Message[] {
  const toolCalls: ToolCall[] = [];
  const results: ToolMessage[] = [];
  for (const part of parts) {
    const { type, toolName, toolCallId, state, output = null, errorText } = part;
    const { id = toolCallId, lacksInput } = marksIn(part.callProviderMetadata) ?? {};
    if (id !== undefined && !lacksInput) inputs.set(id, part.input);
    const isError = state === "output-error";
    if (!isError && state !== "output-available") continue;
    const name = type === "dynamic-tool" ? toolName : /^tool-(.+)/.exec(String(type))?.[1];
    if (typeof name !== "string" || typeof toolCallId !== "string") refuse("a name and id in each tool call");
    const given = isError ? (errorText ?? "") : output;
    const content = typeof given === "string" ? given : JSON.stringify(given);
    toolCalls.push({ id: toolCallId, name, arguments: JSON.stringify(inputs.get(id) ?? {}) });
    results.push({ role: "tool", toolCallId, name, content, ...(isError && { isError }) });
  }
  const content = textOf(parts, refuse);
  if (toolCalls.length > 0) return [{ role: "assistant", content, toolCalls }, ...results];
  return content === "" ? [] : [{ role: "assistant", content }];
}

/** What `toChatResponse` has noted in a part's metadata. */
function marksIn(metadata: unknown): Part | undefined {
  return (metadata as { flowNodes?: Part } | null | undefined)?.flowNodes;
}

function textOf(parts: Part[], refuse: Refuse): string {
  return parts
    .filter((part) => part.type === "text" && !marksIn(part.providerMetadata)?.discarded)
    .map(({ text }) => (typeof text === "string" ? text : refuse("a string in each text part")))
    .join("\n\n");
}

/** Links are refused: the model's server would fetch an address that the client chose. */
function fileOf({ mediaType, url }: Part, refuse: Refuse): MessageFile {
  const needed = "a media type and a base64 data URL in each file part";
  const start = typeof url === "string" && /^data:[^,]*;base64,/.exec(url)?.[0];
  try {
    const binary = atob(start ? url.slice(start.length) : refuse(needed));
    const data = new Uint8Array(binary.length).map((_zero, at) => binary.charCodeAt(at));
    return typeof mediaType === "string" && areFiles([{ mediaType, data }])
      ? { mediaType, data }
      : refuse(needed);
  } catch {
    refuse(needed);
  }
}
