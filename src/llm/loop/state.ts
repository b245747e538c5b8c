import type { StandardSchemaV1 } from "@standard-schema/spec";
import { executionOf, type Context, type Usage } from "../../internal.js";
import type { ModelRequest } from "../backend.js";
import { SETUP, type Caller } from "../caller.js";
import type { Client } from "../client.js";
import type { FinishReason, Message, ToolCall, ToolMessage } from "../messages.js";
import type { DefinedTool } from "../tool.js";
import type { LoopListener } from "./listeners.js";

/** A call of the last reply, on its way to a result. */
export interface PendingCall {
  call: ToolCall;
  /** Random, and recorded with the reply, so that a repeat of the call has the same. */
  idempotencyKey: string;
  /** The reply ran out of tokens in this call. */
  isCut: boolean;
  answer?: { approved: boolean; reason?: string };
  result?: ToolMessage;
}

/** The shared state of the loop's run. It is all that the loop needs to go on, and a durable run stores it. */
export interface LoopState {
  /** Random. It tells a state that came from a store from the new one that it replaced. */
  id: string;
  messages: Message[];
  usage: Usage;
  steps: number;
  /** How many replies did not fit `output`. */
  invalidReplies: number;
  pending: PendingCall[];
  text: string;
  finishReason: FinishReason;
  output?: unknown;
  handoff?: string;
}

/** The live things that a loop works with. None is stored: the code that starts the loop gives them again. */
export interface LoopSetup {
  clients: readonly Client[];
  caller: Caller;
  system: string | undefined;
  tools: ReadonlyMap<string, DefinedTool>;
  /** The names of the tools that end the loop. */
  handoffs?: readonly string[];
  request: Pick<ModelRequest, "tools" | "json">;
  maxSteps: number;
  allowPartial?: boolean;
  output?: StandardSchemaV1;
  listener?: LoopListener;
}

export function loopOf(ctx: Context<unknown>): { state: LoopState; setup: LoopSetup } {
  const { shared, options } = executionOf(ctx).run;
  return { state: shared as LoopState, setup: (options as Record<typeof SETUP, LoopSetup>)[SETUP] };
}

/** `call` is the position among a reply's several calls. A single call runs without a batch, at half the cost. */
export type CallContext = Context<{ call?: number }>;

export function pendingIn({ pending }: LoopState, { params }: Pick<CallContext, "params">): PendingCall {
  return pending[params.call ?? 0] as PendingCall;
}
