import { checkOptions, describe, FlowError, is, UsageError, type FlowEvent } from "../../internal.js";
import type { AgentEvent } from "../loop/listeners.js";
import { ShownText } from "../loop/shown-text.js";
import { isAsyncIterable } from "../messages.js";

/** Options of `toChatResponse`. */
export interface ChatResponseOptions {
  /** Gives the browser's text for a failed run or tool. By default the cause is hidden, and a run's is logged. */
  onError?: ((error: unknown) => string) | undefined;
  /** The message's id on the page. A page that reconnects replaces the message with this id, and does not add another. */
  messageId?: string | undefined;
  /** Removes text that a retry replaces. The client must accept `reset-step` chunks, as a recent `ai` 7 does. */
  resetStep?: boolean | undefined;
}

const WITHDRAWN = "\n\n[This text is withdrawn.]\n\n";
const NO_EMITS =
  "The run's text was not stored, so follow() lacks it. Pass durable(flow, { keepEmits: true }).";
const NO_EVENTS =
  "toChatResponse() takes a run's events, but was given text. Pass an AgentNode's stream(), not a model's.";
const HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-cache",
  "x-accel-buffering": "no",
  "x-vercel-ai-ui-message-stream": "v1",
};

/**
 * Turns the events of `stream()` or `follow()` into a response that the AI SDK's `useChat` reads: the text and
 * tool calls of all agents, as one message. A client that disconnects ends the loop over `events`.
 *
 * @example
 * return toChatResponse(flow.stream({ messages: fromChatMessages(body.messages) }));
 */
export function toChatResponse(
  events: AsyncIterable<FlowEvent>,
  options: ChatResponseOptions = {},
): Response {
  checkOptions("toChatResponse()", options, {
    onError: is.function,
    messageId: is.name,
    resetStep: is.boolean,
  });
  if (!isAsyncIterable(events))
    throw new UsageError(`toChatResponse() takes what stream() or follow() gives, not ${describe(events)}.`);
  const source = events[Symbol.asyncIterator]();
  const writer = new ChatWriter(options);
  let failure: { error: unknown } | undefined;
  let hasClientLeft = false;
  // Not awaited: a generator that is waiting for an event cannot return until that event comes.
  const leaveSource = (): void => void source.return?.().catch(() => undefined);

  /** Handles the next event. Returns false when there are no more. */
  async function advance(): Promise<boolean> {
    try {
      const next = await source.next();
      if (next.done) return false;
      const event = next.value;
      if (typeof event !== "object") throw new UsageError(NO_EVENTS);
      if (event.type === "run:end" && event.lacksEmits) throw new UsageError(NO_EMITS);
      if (event.type === "run:end") failure = event.status === "failed" ? { error: event.error } : undefined;
      else if (event.type === "emit") writer.add(event.path, event.data);
      else if (event.type === "node:end") writer.endStep(event.path);
      else if (event.type === "node:fallback") writer.failStep(event.path);
      else if (event.type === "node:error") {
        writer.failStep(event.path);
        // Without an error edge the reply stays open, since a later `start` may resume it.
        if (event.isEnd || event.next.length > 0) writer.endStep(event.path);
      }
      return true;
    } catch (error) {
      failure = { error };
      leaveSource();
      return false;
    }
  }

  const body = new ReadableStream<Uint8Array>({
    async pull(controller) {
      let isOpen = true;
      while (isOpen && writer.unsent === "") isOpen = await advance();
      if (hasClientLeft) return;
      if (!isOpen) writer.finish(failure);
      controller.enqueue(new TextEncoder().encode(writer.unsent));
      writer.unsent = "";
      if (!isOpen) controller.close();
    },
    cancel() {
      hasClientLeft = true;
      leaveSource();
    },
  });
  return new Response(body, { headers: HEADERS });
}

type Chunk = Record<string, unknown>;

/** One agent's reply in progress. */
interface Reply {
  shown: ShownText;
  /** The id of its open text part. */
  id: string | undefined;
}

function isWithin(path: string, outer: string): boolean {
  return path.startsWith(outer) && "/[".includes(path.charAt(outer.length));
}

/** Writes agents' events as the chunks of the AI SDK's UI message stream. */
class ChatWriter {
  unsent = "";
  /** By the agent's path, since several may answer at once. */
  private readonly replies = new Map<string, Reply>();
  /** The page's id for each call that has no result yet, by the agent's path and the model's id. */
  private readonly openCalls = new Map<string, string>();
  private readonly callIds = new Set<string>();
  private parts = 0;
  private step: "none" | "open" | "answered" = "none";
  /** With `resetStep`: the chunks since the step began. A reset removes them all, so most are sent again. */
  private stepChunks: Chunk[] = [];

  constructor(private readonly options: ChatResponseOptions) {
    this.send({ type: "start", messageId: options.messageId });
  }

  add(path: string, data: unknown): void {
    const event = Object(data) as AgentEvent;
    if (event.type === "text" && typeof event.text === "string") this.replyAt(path).shown.add(event.text);
    else if (event.type === "retry") this.replyAt(path).shown.position = 0;
    else if ((event.type === "tool-call" || event.type === "tool-result") && typeof event.id === "string") {
      this.endReply(path);
      const call = `${path}/${event.id}`;
      // A client refuses a result whose call it has not seen, as when it follows from the middle of a turn.
      if (!this.openCalls.has(call)) {
        // Some servers give every call the same id.
        const toolCallId = this.callIds.has(event.id) ? `${event.id}-${++this.parts}` : event.id;
        const lacksInput = event.type === "tool-result";
        const marks = (lacksInput || toolCallId !== event.id) && { flowNodes: { id: event.id, lacksInput } };
        this.startStep();
        this.send({
          type: "tool-input-available",
          toolCallId,
          toolName: event.tool,
          input: lacksInput ? {} : event.input,
          ...(marks && { providerMetadata: marks }),
          providerExecuted: true,
        });
        this.openCalls.set(call, toolCallId);
        this.callIds.add(toolCallId);
      }
      if (event.type === "tool-result") this.endCall(call, event);
    }
  }

  /** Rewinds the replies at or inside `path`. Their text is withdrawn unless a retry repeats it. */
  failStep(path: string): void {
    for (const [at, { shown }] of this.replies) if (isWithin(at, path)) shown.position = 0;
  }

  endStep(path: string): void {
    for (const at of this.replies.keys()) if (isWithin(at, path)) this.endReply(at);
    for (const call of this.openCalls.keys())
      if (isWithin(call, path)) this.endCall(call, { isError: true, output: "The call was given up." });
  }

  private endCall(call: string, { isError, output }: { isError?: true; output: unknown }): void {
    const toolCallId = this.openCalls.get(call);
    this.openCalls.delete(call);
    if (isError) {
      const errorText =
        this.options.onError?.(new FlowError(String(output))) ?? "The call has failed or was refused.";
      this.send({ type: "tool-output-error", toolCallId, errorText });
    } else this.send({ type: "tool-output-available", toolCallId, output });
    if (this.openCalls.size === 0) this.step = "answered";
  }

  private endReply(path: string): void {
    const reply = this.replies.get(path);
    if (reply === undefined) return;
    reply.shown.end();
    this.endText(reply);
    this.replies.delete(path);
  }

  finish(failure: { error: unknown } | undefined): void {
    // Nobody awaits the run, so its error would otherwise show nowhere.
    if (failure && !this.options.onError) console.error("A chat's answer has failed:", failure.error);
    const errorText = failure && (this.options.onError?.(failure.error) ?? "The answer has failed.");
    for (const reply of this.replies.values()) {
      if (!failure) reply.shown.end();
      this.endText(reply);
    }
    if (this.step !== "none") this.send({ type: "finish-step" });
    this.send(errorText === undefined ? { type: "finish" } : { type: "error", errorText });
    this.unsent += "data: [DONE]\n\n";
  }

  private replyAt(path: string): Reply {
    const show = (delta: string): void => {
      if (reply.id === undefined) {
        this.startStep();
        this.send({ type: "text-start", id: (reply.id = `text-${++this.parts}`) });
      }
      this.send({ type: "text-delta", id: reply.id, delta });
    };
    const retract = (): void => this.retract(reply);
    const reply: Reply = this.replies.get(path) ?? { shown: new ShownText(show, retract), id: undefined };
    this.replies.set(path, reply);
    return reply;
  }

  /** The client of `ai` 6 cannot take text back, so there the text says that it is withdrawn. */
  private retract(reply: Reply): void {
    if (!this.options.resetStep) {
      this.send({ type: "text-delta", id: reply.id, delta: WITHDRAWN });
      this.endText(reply, { flowNodes: { discarded: true } });
      return;
    }
    const others = this.stepChunks.filter(({ id }) => id !== reply.id);
    reply.id = undefined;
    this.send({ type: "reset-step" });
    for (const chunk of others) this.send(chunk);
  }

  private endText(reply: Reply, providerMetadata?: object): void {
    if (reply.id !== undefined) this.send({ type: "text-end", id: reply.id, providerMetadata });
    reply.id = undefined;
  }

  /** A step is a reply and its tool results. It cannot end while text is open, or the client would lose that text. */
  private startStep(): void {
    if (this.step === "open" || [...this.replies.values()].some(({ id }) => id !== undefined)) return;
    if (this.step === "answered") this.send({ type: "finish-step" });
    this.send({ type: "start-step" });
    this.step = "open";
  }

  private send(chunk: Chunk): void {
    if (chunk.type === "start-step" || chunk.type === "reset-step") this.stepChunks = [];
    else if (this.options.resetStep) this.stepChunks.push(chunk);
    this.unsent += `data: ${JSON.stringify(chunk)}\n\n`;
  }
}
