import { describe, isRecord, isThenable, messageOf, UsageError, type Usage } from "../internal.js";

/** A model's request to run a tool. */
export interface ToolCall {
  id: string;
  name: string;
  /** JSON text, as the model wrote it. */
  arguments: string;
}

/** An image, a PDF or another file in a message. */
export interface MessageFile {
  /** Such as `"image/png"` or `"application/pdf"`. */
  mediaType: string;
  /** The bytes, or a URL that the provider fetches. */
  data: Uint8Array | URL;
}

/** Data that a provider attaches to a reply and needs back unchanged, keyed by the provider's name. */
export type Metadata = Record<string, Record<string, unknown> | undefined>;

/**
 * One piece of a reply, in the provider's own order. A `thought` is reasoning that came as text, in its tags.
 * A `server` block is a call or result of a tool that the provider ran itself.
 */
export type Part = { metadata?: Metadata } & (
  | { type: "text" | "reasoning" | "thought"; text: string }
  | { type: "tool-call"; call: ToolCall }
  | { type: "server"; block: Record<string, unknown> }
);

/** What the user said. */
export interface UserMessage {
  role: "user";
  content: string;
  files?: MessageFile[] | undefined;
}

/** What a model said. */
export interface AssistantMessage {
  role: "assistant";
  content: string;
  toolCalls?: ToolCall[] | undefined;
  /** Reasoning, signatures and server tools' blocks. They go back to the same provider, unless the message is edited. */
  original?: { provider: string; parts: Part[]; metadata?: Metadata } | undefined;
}

/** The answer to one {@link ToolCall}. */
export interface ToolMessage {
  role: "tool";
  toolCallId: string;
  name: string;
  content: string;
  files?: MessageFile[] | undefined;
  isError?: boolean | undefined;
}

/** One turn of a conversation. It is plain data, so it can be stored and checkpointed. */
export type Message =
  | { role: "system" | "user"; content: string; files?: undefined }
  | UserMessage
  | AssistantMessage
  | ToolMessage;

/** Why a reply ended. `"length"` and `"content-filter"` mean that its text is cut short. */
export type FinishReason = "stop" | "length" | "content-filter" | "tool-calls" | "other";

/** What `chat` returns. */
export interface ChatResult {
  /** The text of the last reply. */
  text: string;
  /** The whole conversation, including the reply. Add a message and pass it back to continue. */
  messages: Message[];
  /** Summed over all replies. A count that the provider does not give is 0. */
  usage: Usage;
  finishReason: FinishReason;
}

/** What `chat` returns when it is given tools. */
export interface ToolChatResult extends ChatResult {
  /** None has been run or checked. `input` is the parsed `arguments`, or their text if that is broken or cut. */
  toolCalls: (ToolCall & { input: unknown })[];
}

/** What `run` returns. */
export interface RunResult<Output = undefined> extends ChatResult {
  /** How many replies the model gave. */
  steps: number;
  /** The last reply, parsed and checked by the `output` schema. */
  output: Output;
}

/** What an `AgentNode`'s `post` gets. After a hand-off there is no `output`. */
export interface AgentResult<Output = unknown> extends RunResult<Output | undefined> {
  /** The name of the hand-off that ended the loop, if one did. */
  handoff: string | undefined;
}

const ROLES: readonly unknown[] = ["system", "user", "assistant", "tool"];

/** A checked list of `messages`, with `prompt` after them. */
export function messagesOf(owner: string, given: readonly Message[] = [], prompt?: string): Message[] {
  given.forEach((message: unknown, index) => {
    const {
      role,
      content,
      toolCallId,
      name,
      files,
      toolCalls = [],
    } = (message ?? {}) as Record<string, unknown>;
    const refuse = (fault: string): never => {
      throw new UsageError(`${owner}: messages[${index}] needs ${fault}.`);
    };
    if (!ROLES.includes(role)) refuse(`a role (${ROLES.join(", ")}), not ${describe(role)}`);
    if (typeof content !== "string" && "parts" in Object(message))
      refuse("a content. Pass what useChat sends through fromChatMessages()");
    if (typeof content !== "string") refuse(`a string as its content, not ${describe(content)}`);
    if (role === "tool" && (typeof toolCallId !== "string" || typeof name !== "string")) {
      refuse("the toolCallId and name of the call that it answers");
    }
    if (toolCalls !== null && !(Array.isArray(toolCalls) && toolCalls.every(isToolCall)))
      refuse("as its toolCalls an array of { id, name, arguments }, with the arguments as JSON text");
    if (files === undefined) return;
    if (role !== "user" && role !== "tool") refuse('the role "user" or "tool" to have files');
    if (!areFiles(files)) refuse(`as its files ${FILES}`);
  });
  const messages = prompt === undefined ? [...given] : [...given, { role: "user", content: prompt } as const];
  if (messages.length === 0) throw new UsageError(`${owner} needs a prompt or at least one message.`);
  return messages;
}

function isToolCall(call: Partial<ToolCall> | null): boolean {
  return [call?.id, call?.name, call?.arguments].every((field) => typeof field === "string");
}

export const FILES =
  'an array of { mediaType, data }, with a type such as "image/png", and a Uint8Array or a URL object that is not local';

/** A media type in lower case and without parameters, such as the charset in a Content-Type header. */
export function plainType(mediaType: unknown): string | undefined {
  return /^[\w.+-]+\/[\w.+-]+(?=\s*;|$)/.exec(String(mediaType))?.[0].toLowerCase();
}

export function areFiles(files: unknown): boolean {
  const isFile = (file: Partial<MessageFile> | null): boolean =>
    plainType(file?.mediaType) !== undefined &&
    (file?.data instanceof URL
      ? !["file:", "blob:"].includes(file.data.protocol)
      : Object.prototype.toString.call(file?.data) === "[object Uint8Array]");
  return Array.isArray(files) && files.every(isFile);
}

/** Nine letters and digits: the one form of id that every provider takes. */
export function newCallId(): string {
  return crypto.randomUUID().replace("-", "").slice(0, 9);
}

export function textOf(parts: readonly Part[]): string {
  return parts.reduce((text, part) => (part.type === "text" ? text + part.text : text), "");
}

export function callsOf(parts: readonly Part[]): ToolCall[] {
  return parts.filter((part) => part.type === "tool-call").map(({ call }) => ({ ...call }));
}

/** The parsed arguments, or their text if it is not JSON. Empty arguments mean `{}`. */
export function inputOrText(call: ToolCall): unknown {
  return call.arguments.trim() === "" ? {} : (parsedIfJson(call.arguments) ?? {});
}

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return Symbol.asyncIterator in Object(value);
}

export function parsedIfJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

/** What `JSON.parse` has said, without the text that it quotes, since errors go into traces and logs. */
export function faultInJson(error: unknown): string {
  return messageOf(error).replace(/(^|, (\.\.\.)?)".*/s, "");
}

/** JSON with a bigint as its digits, and a `Map` or `Set` as a list. Plain JSON refuses the one and empties the others. */
export function asJson(value: unknown, replace = (each: unknown): unknown => each): string {
  return JSON.stringify(value ?? null, (_key, each: unknown) => {
    if (typeof each === "bigint") return String(each);
    const isCollection = isRecord(each) && Symbol.iterator in each;
    return isCollection ? Array.from(each as Iterable<unknown>) : replace(each);
  });
}

/** Refuses values that JSON turns into `{}`, which the model would take for the answer. `subject` names the value. */
export function jsonForModel(subject: string, root: unknown): string {
  return asJson(root, (value) => {
    const isBody = value instanceof Response || value instanceof Blob || value instanceof ArrayBuffer;
    const isUnread = isBody || isThenable(value) || isAsyncIterable(value);
    if (isUnread || typeof root === "function")
      throw new UsageError(
        `${subject} is a function, or holds a promise, a Response, a Blob, an ArrayBuffer or a stream. Await or read it, and return data.`,
      );
    return value instanceof Error ? Object.assign({ message: value.message }, value) : value;
  });
}
