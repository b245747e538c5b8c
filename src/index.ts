export { BaseNode } from "./nodes/base-node.js";
export { AsyncNode, Node } from "./nodes/nodes.js";
export { AsyncBatchNode, AsyncParallelBatchNode, BatchNode } from "./nodes/batch-nodes.js";
export { AskNode, ReceiveNode, SleepNode } from "./nodes/wait-nodes.js";
export { defineNode } from "./nodes/define-node.js";
export { END } from "./nodes/wiring.js";
export { AsyncFlow, Flow } from "./flows/flows.js";
export { AsyncBatchFlow, AsyncParallelBatchFlow, BatchFlow } from "./flows/batch-flows.js";
export { share } from "./common/clone.js";
export { goto } from "./graph/goto.js";
export { rateLimit } from "./runtime/rate-limit.js";
export {
  FlowError,
  ListenerError,
  NodeError,
  PermanentError,
  TimeoutError,
  UsageError,
} from "./common/errors.js";

export type { Phase } from "./common/errors.js";
export type {
  AsyncFlowOptions,
  BatchOptions,
  Callback,
  FlowOptions,
  Limiter,
  NodeOptions,
  ParallelNodeOptions,
  ParallelOptions,
  RateLimitOptions,
  RetryOptions,
} from "./common/options.js";
export type { AnyParams, Context } from "./graph/context.js";
export type { Inherited } from "./graph/hooks.js";
export type { Origin, OutputOf } from "./nodes/types.js";
export type { Branches, Labelled } from "./nodes/wiring.js";
export type { Wirable } from "./graph/definition.js";
export type { Goto } from "./graph/goto.js";
export type { AskOptions, ReceiveOptions } from "./nodes/wait-nodes.js";
export type { FlowEvent, Listener, Usage } from "./runtime/events.js";
export type { RunOptions } from "./runtime/run.js";
export type { RunStream } from "./runtime/stream.js";
