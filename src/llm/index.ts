export { fromModel } from "./from-model.js";
export { fallback, fromUrl, register } from "./from-url.js";
export { defineTool, toolResult } from "./tool.js";
export { defineAgent, runAgent } from "./agent.js";
export { AgentNode } from "./agent-node.js";
export { fromChatMessages } from "./chat/messages.js";
export { toChatResponse } from "./chat/response.js";
export { conversationOf } from "./loop/failure.js";
export {
  CutReplyError,
  InvalidOutputError,
  MaxStepsError,
  ModelError,
  PermanentModelError,
} from "./errors.js";

export type { Usage } from "../internal.js";
export type { Agent, AgentContext, AgentOptions, RunAgentOptions, RunAgentResult } from "./agent.js";
export type { AgentNodeOptions } from "./agent-node.js";
export type { AgentEvent } from "./loop/listeners.js";
export type { ApprovalAnswer, ApprovalQuestion } from "./loop/steps.js";
export type { ChatResponseOptions } from "./chat/response.js";
export type { CallerOptions } from "./caller.js";
export type {
  EmbeddingModel,
  FromModelOptions,
  FunctionReply,
  LanguageModel,
  ModelFunction,
  ModelSource,
} from "./from-model.js";
export type { FromUrlOptions } from "./from-url.js";
export type {
  AgentResult,
  AssistantMessage,
  ChatResult,
  FinishReason,
  Message,
  MessageFile,
  RunResult,
  ToolCall,
  ToolChatResult,
  ToolMessage,
  UserMessage,
} from "./messages.js";
export type { Model } from "./model.js";
export type {
  ChatOptions,
  LoopOptions,
  ModelOptions,
  ObjectOptions,
  PromptOptions,
  ToolLoopOptions,
} from "./options.js";
export type { JsonSchema } from "./schema.js";
export type { Tool, ToolContext, ToolOptions, ToolResult } from "./tool.js";
export type { ModelUrl } from "./url.js";
