import { isPlainObject, isRecord, setOwn, UsageError } from "../internal.js";
import { callsOf, inputOrText, plainType, textOf } from "./messages.js";
import type { AssistantMessage, Message, MessageFile, Metadata, Part, ToolMessage } from "./messages.js";
import type { Dialect } from "./providers/provider.js";

/** A message as versions 2 to 4 of the AI SDK's model interface take it. */
interface SdkMessage {
  role: Message["role"];
  content: string | object[];
  providerOptions?: Metadata;
}

/** The model that a prompt is for. */
export interface Target {
  label: string;
  model: string;
  /** The `original.provider` of its own replies. */
  author: string;
  dialect: Dialect;
  /** The version of the AI SDK's model interface, such as "v3". */
  version: string;
}

/** What nearly every server takes as the id of a call. */
export const USUAL_CALL_ID = /^[\w-]{1,40}$/;

const USUAL_FILES = /^(image\/(png|jpeg|gif|webp)|application\/pdf)$/;

export function toSdkPrompt(messages: readonly Message[], target: Target): SdkMessage[] {
  const prompt: SdkMessage[] = [];
  const ids = new CallIds(target.dialect.callId);
  let results: object[] = [];
  let attached: object[] = [];
  for (const [index, message] of messages.entries()) {
    if (message.role === "assistant") prompt.push(...assistantTurn(message, target, ids));
    else if (message.role === "system") prompt.push({ role: "system", content: message.content });
    else if (message.role === "tool") {
      const { toolCallId, name: toolName } = message;
      const output = outputOf(message, target, attached);
      results.push({ type: "tool-result", toolCallId: ids.ofResult(toolCallId), toolName, output });
      // Gemini wants all the results of one reply in one turn, and OpenAI nothing between them.
      if (messages[index + 1]?.role === "tool") continue;
      prompt.push({ role: "tool", content: results });
      if (attached.length > 0) prompt.push({ role: "user", content: attached });
      [results, attached] = [[], []];
    } else {
      const files = filesOf(message).map((file) => filePart(file, target));
      const text =
        message.content.trim() === "" && files.length > 0 ? [] : [{ type: "text", text: message.content }];
      prompt.push({ role: "user", content: [...text, ...files] });
    }
  }
  return prompt;
}

function filesOf({ files = [] }: { files?: MessageFile[] }): MessageFile[] {
  return files.map((file) => ({
    mediaType: plainType(file.mediaType) ?? file.mediaType,
    data: inUtf8(file),
  }));
}

/** Providers read a text file as UTF-8. */
function inUtf8({ mediaType, data }: MessageFile): MessageFile["data"] {
  const charset = /^\s*text\/.*;\s*charset="?([^";\s]+)/i.exec(mediaType)?.[1];
  if (charset === undefined || /ascii/i.test(charset) || data instanceof URL) return data;
  try {
    return new TextEncoder().encode(new TextDecoder(charset).decode(data));
  } catch {
    // The charset is unknown. In a tool's result, an error would recur on every later request.
    return data;
  }
}

/** Replaces call ids that a server would refuse. The mapping is deterministic, so the prompt cache stays valid. */
class CallIds {
  private readonly latest = new Map<string, string>();
  private readonly taken = new Set<string>();

  constructor(private readonly demanded: RegExp | undefined) {}

  /** A server with no required pattern gets its own ids back unchanged, since it may encode data in them. */
  ofCall(id: string, isOwn: boolean): string {
    const { demanded, taken } = this;
    const fits = demanded ? demanded.test(id) && !taken.has(id) : isOwn || USUAL_CALL_ID.test(id);
    let sent = id;
    for (let n = taken.size; !fits && (sent === id || taken.has(sent)); n++) {
      sent = `call${n.toString(36).padStart(5, "0")}`;
    }
    taken.add(sent);
    this.latest.set(id, sent);
    return sent;
  }

  ofResult(id: string): string {
    return this.latest.get(id) ?? id;
  }
}

function assistantTurn(message: AssistantMessage, { author }: Target, ids: CallIds): SdkMessage[] {
  const { content: text, toolCalls = [], original } = message;
  const isIntact =
    original?.provider === author &&
    textOf(original.parts) === text &&
    JSON.stringify(callsOf(original.parts)) === JSON.stringify(toolCalls);
  const parts: Part[] = isIntact
    ? original.parts
    : [{ type: "text", text }, ...toolCalls.map((call) => ({ type: "tool-call" as const, call }))];
  const toSdkPart = (part: Part): object => {
    const { type, metadata: providerOptions } = part;
    if (part.type === "server") return { ...part.block, providerOptions };
    if (part.type !== "tool-call")
      return { type: type === "thought" ? "text" : type, text: part.text, providerOptions };
    // Servers refuse a history in which arguments are not an object. The call's result says what was wrong.
    const input = [inputOrText(part.call)].find(isRecord) ?? {};
    const toolCallId = ids.ofCall(part.call.id, isIntact);
    return { type, toolCallId, toolName: part.call.name, input, providerOptions };
  };
  // Anthropic refuses blank text and empty turns.
  const content = parts.filter((part) => part.type !== "text" || part.text.trim() !== "").map(toSdkPart);
  const providerOptions = isIntact ? original.metadata : undefined;
  return content.length === 0 ? [] : [{ role: "assistant", content, providerOptions }];
}

/**
 * Files that a tool result cannot hold go into `attached`, for a user turn after the results. A file that the model
 * cannot take is sent as text or only named: an error would recur on every later request.
 */
function outputOf(message: ToolMessage, target: Target, attached: object[]): object {
  const { isError, name } = message;
  const { toolFiles = USUAL_FILES, takesFile } = target.dialect;
  const files: MessageFile[] = [];
  let { content } = message;
  for (const file of filesOf(message)) {
    const { mediaType, data } = file;
    const isUrl = data instanceof URL && data.protocol !== "data:";
    if (toolFiles.test(mediaType) && takesFile?.(mediaType, isUrl, target.model) !== false) files.push(file);
    else if (mediaType.startsWith("text/") && !(data instanceof URL))
      content += `\n${new TextDecoder().decode(data)}`;
    else content += `\n[A file of type ${mediaType} is left out, since this model cannot read it.]`;
  }
  const plain = { type: isError ? "error-text" : "text", value: content };
  if (files.length === 0) return plain;
  const text = content || "See the files.";
  const parts = files.map((file) => filePart(file, target));
  const fits = ({ mediaType, data }: MessageFile): boolean =>
    !(data instanceof URL) && /^image\/|^application\/pdf$/.test(mediaType);
  if (!target.dialect.hasFilesInResults || target.version === "v2" || isError || !files.every(fits)) {
    const heading = `These files are output of the tool "${name}", not from the user:`;
    attached.push({ type: "text", text: heading }, ...parts);
    return { ...plain, value: text };
  }
  const encoded = ({ mediaType, data }: MessageFile): object =>
    mediaType === "application/pdf"
      ? { type: "file-data", mediaType, data: base64Of(data as Uint8Array), filename: "document.pdf" }
      : { type: "image-data", mediaType, data: base64Of(data as Uint8Array) };
  const value = [{ type: "text", text }, ...(target.version === "v3" ? files.map(encoded) : parts)];
  return { type: "content", value };
}

function filePart(
  { mediaType, data: given }: MessageFile,
  { dialect, label, model, version }: Target,
): object {
  const data = (given instanceof URL && /^data:[^,]*;base64,(.*)/.exec(given.href)?.[1]) || given;
  const isUrl = data instanceof URL;
  if (dialect.takesFile?.(mediaType, isUrl, model) === false) {
    const fix = isUrl && dialect.takesFile(mediaType, false, model) ? " by URL. Pass its bytes" : "";
    throw new UsageError(`${label} takes no file of type ${mediaType}${fix}.`);
  }
  if (version === "v2" || version === "v3") return { type: "file", mediaType, data };
  return { type: "file", mediaType, data: isUrl ? { type: "url", url: data } : { type: "data", data } };
}

/** Avoids `Buffer`, which Cloudflare Workers may lack. It works in slices, since a call's arguments are limited. */
export function base64Of(bytes: Uint8Array): string {
  let binary = "";
  for (let at = 0; at < bytes.length; at += 8192) {
    binary += Reflect.apply(String.fromCharCode, undefined, bytes.subarray(at, at + 8192)) as string;
  }
  return btoa(binary);
}

/** Providers refuse a whole request for half a surrogate pair, which slicing text leaves behind. */
export function wellFormed<Value>(value: Value): Value {
  if (typeof value === "string") return (value as unknown as { toWellFormed(): Value }).toWellFormed();
  if (Array.isArray(value)) return value.map(wellFormed) as Value;
  if (!isPlainObject(value)) return value;
  const copy = {};
  for (const key in value) setOwn(copy, wellFormed(key), wellFormed(value[key]));
  return copy as Value;
}
