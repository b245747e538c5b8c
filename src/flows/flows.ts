import { ASYNC_FLOW_RULES, FLOW_RULES, type AsyncFlowOptions, type FlowOptions } from "../common/options.js";
import type { AnyParams } from "../graph/context.js";
import { DEFINITION, definitionOf } from "../graph/definition.js";
import { findProblems } from "../graph/validate.js";
import { BaseNode, preset } from "../nodes/base-node.js";
import type { AsyncProblem, StartNode } from "../nodes/checks.js";
import { AsyncNode } from "../nodes/nodes.js";
import type { NodeFor, SynchronousNodeFor } from "../nodes/types.js";

/**
 * Runs synchronous nodes along their edges, from `start`. A flow is a node, so flows nest.
 *
 * @example
 * validate.on("valid").to(accept);
 * new Flow(validate).run(shared);
 */
export class Flow<Shared = unknown, Params = AnyParams, Start = unknown> extends BaseNode<Shared, Params> {
  static {
    preset(this, "Flow", { rules: FLOW_RULES });
  }

  /** @hidden */
  declare readonly isFlow: true;

  constructor(
    start: StartNode<Start, Params, SynchronousNodeFor<Shared, Params>, AsyncProblem<Start>>,
    options?: FlowOptions,
  ) {
    super(options);
    this[DEFINITION].startAt(definitionOf(start));
  }

  /** What would keep this flow from running. Empty if nothing would. */
  validate(): string[] {
    return findProblems(this[DEFINITION]);
  }
}

/**
 * Runs nodes of both kinds along their edges, from `start`. Branches advance independently.
 *
 * @example
 * plan.next([search, ask]).next(write);
 * await new AsyncFlow(plan).run(shared, { timeoutMs: 60_000 });
 */
export class AsyncFlow<Shared = unknown, Params = AnyParams, Start = unknown> extends AsyncNode<
  Shared,
  Params
> {
  static {
    preset(this, "AsyncFlow", { rules: ASYNC_FLOW_RULES });
  }

  /** @hidden */
  declare readonly isFlow: true;

  constructor(start: StartNode<Start, Params, NodeFor<Shared, Params>>, options?: AsyncFlowOptions) {
    super(options);
    this[DEFINITION].startAt(definitionOf(start));
  }

  /** What would keep this flow from running. Empty if nothing would. */
  validate(): string[] {
    return findProblems(this[DEFINITION]);
  }
}
