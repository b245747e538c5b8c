export { llm } from "./llm.js";
export { createState } from "./state.js";
export { fork, merge, pipe, repeat, step, tool } from "./steps.js";

export type { LlmOptions } from "./llm.js";
export type { Message } from "./memory.js";
export type { MergeOptions } from "./merge.js";
export type { RepeatOptions, StepFunction, StepOptions } from "./parts.js";
export type { PipelineRunOptions, Step } from "./step.js";
export type { State, StateChanges, StateFields } from "./state.js";
