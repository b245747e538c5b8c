import type { Context } from "../../internal.js";
import type { Reader } from "../client.js";
import { ShownText } from "./shown-text.js";
import type { LoopState } from "./state.js";

/** What an `AgentNode` emits. After `"retry"`, the text of the reply in progress starts again. */
export type AgentEvent =
  | { type: "text"; text: string }
  | { type: "retry" }
  | { type: "tool-call"; id: string; tool: string; input: unknown }
  | { type: "tool-result"; id: string; tool: string; output: unknown; isError?: true };

/** Observes a tool loop. */
export interface LoopListener extends Reader {
  /** Called before the loop starts. A durable run may then replace this state with a stored one. */
  onStart?(state: LoopState): void;
  /** Called before each request and at the end. The state may come from a store or an earlier attempt. */
  catchUp(state: LoopState, hasEnded: boolean): unknown;
  /** Called once the reply is in the state. `isInvalid` means that it failed `output`, and the next reply replaces it. */
  onReply(state: LoopState, isInvalid: boolean): void;
  emit?(event: AgentEvent): void;
}

/** Gives `onChunk` the text of every reply, including those from an earlier attempt or process. */
export class ChunkListener implements LoopListener {
  /** Until its first request, a reply can only come from a store, and has not been streamed. */
  private hasAsked = false;

  constructor(
    readonly onChunk: (text: string) => unknown,
    /** How many messages it has already handled. */
    private seen: number,
  ) {}

  async catchUp({ messages }: LoopState): Promise<void> {
    for (const { role, content } of messages.slice(this.seen))
      if (role === "assistant" && content !== "") await this.onChunk(content);
    this.seen = messages.length;
    this.hasAsked = true;
  }

  onReply({ messages }: LoopState): void {
    if (this.hasAsked) this.seen = messages.length;
  }
}

/** Emits a loop's text and tool calls as a node's events. All attempts of the node share one instance. */
export class EmittingListener implements LoopListener {
  private readonly shown = new ShownText(
    (text) => this.emit({ type: "text", text }),
    () => this.emit({ type: "retry" }),
  );
  /** The state's id when last seen, to detect a resume from a store. Unset while no reply can be half emitted. */
  private stateId: string | undefined;

  constructor(private readonly ctx: Context<unknown>) {}

  onStart({ id }: LoopState): void {
    this.stateId = id;
  }

  catchUp({ id }: LoopState, hasEnded: boolean): void {
    if (hasEnded) return;
    // The state is a stored one, and the process that stored it may have emitted a part of this reply.
    if (this.stateId !== undefined && this.stateId !== id) this.emit({ type: "retry" });
    this.stateId = id;
    this.shown.position = 0;
  }

  mark(): () => void {
    const { position } = this.shown;
    return () => (this.shown.position = position);
  }

  onChunk(text: string): void {
    this.shown.add(text);
  }

  onReply(_state: LoopState, isInvalid: boolean): void {
    if (!isInvalid) this.shown.next();
  }

  emit(event: AgentEvent): void {
    if (event.type === "tool-result") this.stateId = undefined;
    this.ctx.emit(event);
  }
}
