export { goto } from "../internal.js";
export { DYNAMIC, node } from "./decorator.js";
export { Workflow } from "./workflow.js";

export type { Context, Goto } from "../internal.js";
export type { NodeStats, Stats } from "../support/stats.js";
export type { MethodOptions, NodeDecorator } from "./decorator.js";
export type { InputRunOptions } from "../support/front-end.js";
export type { WorkflowOptions } from "./workflow.js";
