import type { Phase } from "../common/errors.js";
import type { Context } from "../graph/context.js";

/** What every event has. */
export interface EventBase {
  /** The node's name. */
  node: string;
  /** The address of the execution, as in `ctx.path`. */
  path: string;
  /** The path of the flow, batch or node that this execution is inside. */
  parent: string | undefined;
  /** Tells overlapping runs in one process apart. */
  runId: number;
  /** Milliseconds since 1970, with a fraction. */
  time: number;
}

/** Tokens that a model call used. */
export interface Usage {
  inputTokens: number;
  outputTokens: number;
  totalTokens: number;
  /** The input tokens that were read from the provider's cache, if there were any. */
  cachedInputTokens?: number;
  /** The output tokens that were spent on reasoning, if there were any. */
  reasoningTokens?: number;
}

/** How one item or pass has ended, and how far its batch has come. */
export interface ItemDetails {
  index: number;
  /** The items that have succeeded and those that have failed, with those of a durable run's earlier calls. */
  done: number;
  failed: number;
  /** How many of those had ended before this call. */
  resumed: number;
  /** How many of those had their result from `execFallback`. */
  resumedFallbacks: number;
  total: number | undefined;
  attempts: number;
  durationMs: number;
}

/** What each type of event adds. */
export interface EventDetails {
  /** `isResumed` marks a call of a durable run that earlier calls have begun. */
  "run:start": { isResumed?: true };
  /** `isReturned` marks a failure that the run gives in its result instead of throwing, as a DAG does. */
  "run:end": {
    status: "succeeded" | "failed" | "paused";
    durationMs: number;
    error?: unknown;
    isReturned?: true;
    /** Only in `follow`: the run has emitted events that were not stored, for lack of `keepEmits`. */
    lacksEmits?: true;
  };
  "node:start": { kind: "node" | "batch" | "flow"; lap: number };
  /** `next` names the nodes that it leads to. `isEnd` marks an action that is wired with `end()`. A DAG's failed step has `error`. */
  "node:end": {
    error?: unknown;
    action: string | undefined;
    next: string[];
    isEnd?: true;
    attempts: number;
    durationMs: number;
  };
  /** A node or item has asked its limiter for a slot (`isWaiting`), or has stopped waiting for one. */
  "node:queue": { isWaiting: boolean };
  "node:retry": { attempt: number; waitMs: number; error: unknown; index: number | undefined };
  "node:fallback": { attempts: number; error: unknown; index: number | undefined };
  /** `next` names the nodes that its error edge leads to. `isEnd` marks `onError().end()`. */
  "node:error": { error: unknown; next: string[]; isEnd?: true; durationMs: number };
  "item:end": ItemDetails;
  "item:error": ItemDetails & { error: unknown };
  emit: { data: unknown };
  /** One request to a model has ended. */
  "model:call": {
    operation?: "chat" | "embeddings";
    provider: string;
    model: string;
    usage: Usage | undefined;
    durationMs: number;
    error?: unknown;
  };
  /** One call of a tool has ended. */
  "tool:call": { tool: string; durationMs: number; error?: unknown };
}

/** Something that happened in a run. Switch on `type`. */
export type FlowEvent = {
  [Type in keyof EventDetails]: { type: Type } & EventBase & EventDetails[Type];
}[keyof EventDetails];

/** The `onEvent` run option. */
export interface Listener {
  (event: FlowEvent): unknown;
  /** Makes each call of a hook, for a tracer that sets the hook's context or looks at its value. */
  aroundHook?: (call: () => unknown, ctx: Context<unknown>, phase: Phase) => unknown;
}
