import type { AnyParams } from "../graph/context.js";
import { definitionOf } from "../graph/definition.js";
import { runAsync, type RunOptions } from "../runtime/run.js";
import { streamRun, type RunStream } from "../runtime/stream.js";
import { BaseNode, preset } from "./base-node.js";
import type { Sound, StateProblem } from "./checks.js";
import type { GivenParams, GivenShared, ResultOf } from "./types.js";

/**
 * A synchronous node: `prep` reads, `exec` works and is retried, `post` writes and chooses an action.
 *
 * @example
 * class Validate extends Node<Shared> {
 *   prep(shared: Shared) { return shared.email; }
 *   exec(email: string) { return email.includes("@"); }
 *   post(shared: Shared, email: string, ok: boolean) { return ok ? "valid" : "invalid"; }
 * }
 */
export class Node<Shared = unknown, Params = AnyParams> extends BaseNode<Shared, Params> {
  static {
    preset(this, "Node");
  }
}

/** A node whose hooks may return promises. `run` returns one. */
export class AsyncNode<Shared = unknown, Params = AnyParams> extends BaseNode<Shared, Params> {
  static {
    preset(this, "AsyncNode", { isAsync: true });
  }

  /** @hidden */
  declare readonly isAsync: true;

  /**
   * Starts a run, and gives its events as they happen.
   *
   * @example
   * for await (const event of flow.stream(shared)) if (event.type === "emit") console.log(event.data);
   */
  stream<Self, Given = undefined>(
    this: Sound<Self, StateProblem<Self, Given>>,
    shared?: GivenShared<Self, Shared, Given>,
    options?: RunOptions<GivenParams<Params>>,
  ): RunStream<ResultOf<Self>>;
  stream(shared?: unknown, options?: RunOptions<unknown>): RunStream<unknown> {
    return streamRun((given) => runAsync(definitionOf(this), shared, given), options as RunOptions);
  }
}
