import { ASYNC_FLOW_RULES, FLOW_RULES, is } from "../common/options.js";
import type { AsyncFlowOptions, BatchOptions, FlowOptions, ParallelOptions } from "../common/options.js";
import type { AnyParams } from "../graph/context.js";
import { preset } from "../nodes/base-node.js";
import type { AsyncProblem, StartNode } from "../nodes/checks.js";
import type { NodeFor, SynchronousNodeFor } from "../nodes/types.js";
import { startPool } from "../runtime/pool.js";
import { AsyncFlow, Flow } from "./flows.js";

/** Makes one pass for each params object that `prep` returns. `post` gets each pass's result. */
export class BatchFlow<Shared = unknown, Params = AnyParams, Start = unknown> extends Flow<
  Shared,
  Params,
  Start
> {
  static {
    preset(this, "BatchFlow", {
      batch: "sequential",
      startPool,
      rules: { ...FLOW_RULES, failFast: is.boolean },
    });
  }

  /** @hidden */
  declare readonly isBatch: true;

  // eslint-disable-next-line @typescript-eslint/no-useless-constructor -- it widens the options' type
  constructor(
    start: StartNode<Start, Params, SynchronousNodeFor<Shared, Params>, AsyncProblem<Start>>,
    options?: FlowOptions & BatchOptions,
  ) {
    super(start, options);
  }
}

/** Makes one pass at a time for each params object that `prep` returns. */
export class AsyncBatchFlow<Shared = unknown, Params = AnyParams, Start = unknown> extends AsyncFlow<
  Shared,
  Params,
  Start
> {
  static {
    preset(this, "AsyncBatchFlow", {
      batch: "sequential",
      startPool,
      rules: { ...ASYNC_FLOW_RULES, failFast: is.boolean },
    });
  }

  /** @hidden */
  declare readonly isBatch: true;

  // eslint-disable-next-line @typescript-eslint/no-useless-constructor -- it widens the options' type
  constructor(
    start: StartNode<Start, Params, NodeFor<Shared, Params>>,
    options?: AsyncFlowOptions & BatchOptions,
  ) {
    super(start, options);
  }
}

/** Keeps up to `concurrency` passes in flight. `post` still gets their results in input order. */
export class AsyncParallelBatchFlow<
  Shared = unknown,
  Params = AnyParams,
  Start = unknown,
> extends AsyncBatchFlow<Shared, Params, Start> {
  static {
    preset(this, "AsyncParallelBatchFlow", {
      batch: "parallel",
      rules: { ...ASYNC_FLOW_RULES, failFast: is.boolean, concurrency: is.count },
    });
  }

  // eslint-disable-next-line @typescript-eslint/no-useless-constructor -- it widens the options' type
  constructor(
    start: StartNode<Start, Params, NodeFor<Shared, Params>>,
    options?: AsyncFlowOptions & ParallelOptions,
  ) {
    super(start, options);
  }
}
