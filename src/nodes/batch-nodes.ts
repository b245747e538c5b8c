import {
  is,
  NODE_RULES,
  type BatchOptions,
  type NodeOptions,
  type ParallelNodeOptions,
} from "../common/options.js";
import type { AnyParams } from "../graph/context.js";
import { startPool } from "../runtime/pool.js";
import { preset } from "./base-node.js";
import { AsyncNode, Node } from "./nodes.js";

/** `prep` returns items, `exec` runs for each in turn, and `post` gets the results in order. */
export class BatchNode<Shared = unknown, Params = AnyParams> extends Node<Shared, Params> {
  static {
    preset(this, "BatchNode", {
      batch: "sequential",
      startPool,
      rules: { ...NODE_RULES, failFast: is.boolean },
    });
  }

  /** @hidden */
  declare readonly isBatch: true;

  // eslint-disable-next-line @typescript-eslint/no-useless-constructor -- it widens the options' type
  constructor(options?: NodeOptions & BatchOptions) {
    super(options);
  }
}

/** Works through its items one at a time. `prep` may return an async iterable. */
export class AsyncBatchNode<Shared = unknown, Params = AnyParams> extends AsyncNode<Shared, Params> {
  static {
    preset(this, "AsyncBatchNode", {
      batch: "sequential",
      startPool,
      rules: { ...NODE_RULES, failFast: is.boolean },
    });
  }

  /** @hidden */
  declare readonly isBatch: true;

  // eslint-disable-next-line @typescript-eslint/no-useless-constructor -- it widens the options' type
  constructor(options?: NodeOptions & BatchOptions) {
    super(options);
  }
}

/** Keeps up to `concurrency` items in flight. `post` still gets the results in input order. */
export class AsyncParallelBatchNode<Shared = unknown, Params = AnyParams> extends AsyncBatchNode<
  Shared,
  Params
> {
  static {
    preset(this, "AsyncParallelBatchNode", {
      batch: "parallel",
      rules: { ...NODE_RULES, failFast: is.boolean, concurrency: is.count, distribute: is.boolean },
    });
  }

  // eslint-disable-next-line @typescript-eslint/no-useless-constructor -- it widens the options' type
  constructor(options?: ParallelNodeOptions) {
    super(options);
  }
}
