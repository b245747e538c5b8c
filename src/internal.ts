// The one seam between the core and its optional parts, which import nothing else of it. Users never see it.

// Helpers.
export { brand, keepName } from "./common/brand.js";
export {
  builtInName,
  cloneData,
  Copier,
  isDense,
  isPlainObject,
  isRecord,
  isShared,
  setOwn,
  share,
  supplyStructuredClone,
} from "./common/clone.js";
export * from "./common/errors.js";
export * from "./common/options.js";
export { Queue } from "./common/queue.js";
export { checkSchema, describeIssues } from "./common/schema.js";
export { isThenable, LONGEST_TIMER_MS, nextTurn, sleep, timestamp } from "./common/time.js";
export { Existing, unwrap, viewed } from "./runtime/lock-of.js";
export { mergeParams } from "./runtime/params.js";
export { retry } from "./runtime/retry.js";
export { follow } from "./runtime/scope.js";

// Building and reading graphs. A front end makes `Definition`s, and puts its special cases in their `Adapter`.
export type { AnyParams, Context, Hooks } from "./graph/context.js";
export {
  DEFAULT_ACTION,
  DEFINITION,
  Definition,
  definitionOf,
  INSPECT,
  ON_ERROR,
  OTHER_COPY,
  type Adapter,
  type Wirable,
} from "./graph/definition.js";
export { addFiring, mergeFirings, type Firing } from "./graph/firing.js";
export { Disagreement, goto, isGoto, Goto } from "./graph/goto.js";
export { DEFAULT_HOOKS, DefaultHooks } from "./graph/hooks.js";
export type { Arrival, Branch } from "./graph/joins.js";
export { orderGraph } from "./graph/order.js";
export { closesLoop, escapeName, planOf, type Edge, type Plan, type Vertex } from "./graph/plan.js";
export { dataOf, edgesTaken } from "./graph/route.js";
export { checkedRoot } from "./graph/validate.js";
export { AsyncParallelBatchFlow } from "./flows/batch-flows.js";
export { AsyncFlow } from "./flows/flows.js";
export { AsyncNode } from "./nodes/nodes.js";
export { AskNode } from "./nodes/wait-nodes.js";
export type { ReceiveOptions } from "./nodes/wait-nodes.js";
export type * from "./nodes/types.js";
export { edgeOf, wireNext, wireOn, type Chained, type Labelled, type Target } from "./nodes/wiring.js";

// Starting runs, and looking into one from a hook's `ctx`.
export type { FlowEvent, Listener, Usage } from "./runtime/events.js";
export { executionOf, ownerOfSignal, Step, type Execution } from "./runtime/execution.js";
export { FieldGuard, listFields, type Field, type Watch } from "./runtime/field-guard.js";
export { fieldsOf, type InstanceMaker } from "./runtime/instances.js";
export type { Locals } from "./runtime/locals.js";
export { explainPrivateAccess } from "./runtime/private-members.js";
export { limiterOf, pauseLimiter, queued, TimedAttempt } from "./runtime/attempt.js";
export { RUN_RULES, runAsync, type Run, type RunOptions } from "./runtime/run.js";

// Recording and distributing runs: a `Journal` and a `Remote` are given to `runAsync`.
export { fallBack, startWork, waitAfterFailure } from "./runtime/attempt.js";
export { endOf } from "./runtime/emitter.js";
export { guestOf, type Guest, type Setting } from "./runtime/guest.js";
export { TIMED_OUT, type Call, type Journal, type Remote, type Wait } from "./runtime/journal.js";
export { timeoutOf as lockTimeoutOf } from "./runtime/wait-queue.js";
export { Item } from "./runtime/item.js";
export { DEFAULT_MAX_LOOP, Pass } from "./runtime/pass.js";
export { isCollection, Pool } from "./runtime/pool.js";
