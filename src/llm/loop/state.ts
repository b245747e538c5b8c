import type { StandardSchemaV1 } from "@standard-schema/spec";
import { executionOf, type Context, type Execution, type Usage } from "../../internal.js";
import type { ModelRequest } from "../backend.js";
import { SETUP, type Caller } from "../caller.js";
import type { Client } from "../client.js";
import type { FinishReason, Message, ToolCall, ToolMessage } from "../messages.js";
import type { DefinedTool } from "../tool.js";
import type { LoopListener } from "./listeners.js";
import type { Pacing } from "./pacing.js";

/** A tool call from the latest reply, with its approval and result once it has them. */
export interface PendingCall {
  call: ToolCall;
  /** Random, and recorded with the reply, so that a repeated call gets the same key. */
  idempotencyKey: string;
  /** The reply ran out of tokens in this call. */
  isCut: boolean;
  /** It has been found to need approval. */
  isAsked?: true;
  answer?: { approved: boolean; reason?: string };
  result?: ToolMessage;
}

/** The shared state of the loop's run: everything needed to resume it. A durable run stores it. */
export interface LoopState {
  /** Random. It changes when a stored state replaces a fresh one, which is how a listener detects a resume. */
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

/** A loop's models, tools and settings. They are never stored: the code that starts the loop supplies them again. */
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
  pacing?: Pacing;
}

export function loopOf(ctx: Context<unknown>): { state: LoopState; setup: LoopSetup } {
  const { shared, options } = executionOf(ctx).run;
  return { state: shared as LoopState, setup: (options as Record<typeof SETUP, LoopSetup>)[SETUP] };
}

/** `call` is the index among a reply's calls. A single call has none: it skips the batch, which halves its cost. */
export type CallContext = Context<{ call?: number }>;

export function pendingIn({ pending }: LoopState, { params }: Pick<CallContext, "params">): PendingCall {
  return pending[params.call ?? 0] as PendingCall;
}

/** The tool calls that `hook` is inside. Any enclosing step of a loop is one, since no other step runs user code. */
export function toolStepsAround(hook: Execution | undefined): Execution[] {
  const steps: Execution[] = [];
  for (let step = hook; step !== undefined; step = step.run.parent)
    if (SETUP in step.run.options) steps.push(step);
  return steps;
}
