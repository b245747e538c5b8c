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

/** Is told what a tool loop does. */
export interface LoopListener extends Reader {
  /** Before the loop's run starts. A durable run may then put a stored state in the place of this one. */
  onStart?(state: LoopState): void;
  /** Before each request, and at the end. The state may have come from a store or an earlier attempt. */
  catchUp(state: LoopState, hasEnded: boolean): unknown;
  /** The reply is now part of the state. If it is invalid as `output`, the next reply replaces it. */
  onReply(state: LoopState, isInvalid: boolean): void;
  emit?(event: AgentEvent): void;
}

/** Gives `onChunk` the text of every reply, also of those that an earlier attempt or process got. */
export class ChunkListener implements LoopListener {
  constructor(
    readonly onChunk: (text: string) => unknown,
    /** How many of the messages it has dealt with. */
    private seen: number,
  ) {}

  async catchUp({ messages }: LoopState): Promise<void> {
    for (const { role, content } of messages.slice(this.seen))
      if (role === "assistant" && content !== "") await this.onChunk(content);
    this.seen = messages.length;
  }

  onReply({ messages }: LoopState): void {
    this.seen = messages.length;
  }
}

/** Emits a loop's text and tool calls from a node. One serves all attempts of that node. */
export class EmittingListener implements LoopListener {
  private readonly shown = new ShownText(
    (text) => this.emit({ type: "text", text }),
    () => this.emit({ type: "retry" }),
  );
  /** The id of the state that this process last saw, to notice one from a store. Unset while no reply can be half shown. */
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
