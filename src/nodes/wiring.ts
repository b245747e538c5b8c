import {
  DEFAULT_ACTION,
  definitionOf,
  ON_ERROR,
  type Definition,
  type Route,
  type Wirable,
} from "../graph/definition.js";
import { describe, UsageError, type NodeError } from "../common/errors.js";
import type { FieldGuard } from "../runtime/field-guard.js";
import type { Checked } from "./checks.js";
import type { EdgeProblem, Origin } from "./edge-checks.js";
import type { DataOf, SharedOf } from "./types.js";

/** In `route`, ends the branch on an action. */
export const END = Symbol.for("flow-nodes.END");

/** One node, or a list of nodes that run in parallel. */
export type Target = Wirable | readonly Wirable[];

/** The argument of `route`. */
export type Edges = Readonly<Record<string, Target | typeof END>>;

/**
 * What wiring returns, so that calls chain: the node, or the list with ways to wire all of it. Where the nodes
 * before it need more of the state than it does, its type keeps that for the nodes after it.
 */
export type Chained<To, Earlier = unknown> = To extends readonly Wirable[]
  ? To & Branches<To[number], Earlier>
  : { needs: SharedOf<To> } extends { needs: Earlier }
    ? To
    : To & { readonly earlierType?: [Earlier] };

type AfterAll<Node, Earlier, Data> = Origin<Earlier & SharedOfAll<Node>, Data>;
type DataOfAny<Node, Action extends string> = Node extends unknown ? DataOf<Node, Action> : never;
type SharedOfAll<Node> = (Node extends unknown ? (shared: SharedOf<Node>) => void : never) extends (
  shared: infer All,
) => void
  ? All
  : unknown;

/** Parallel nodes, to be wired together. */
export interface Branches<Node, Earlier> {
  next: Labelled<AfterAll<Node, Earlier, DataOfAny<Node, "default">>>["to"];
  on<Action extends string>(action: Action): Labelled<AfterAll<Node, Earlier, DataOfAny<Node, Action>>>;
  onError(): Labelled<AfterAll<Node, Earlier, NodeError>>;
}

/** An action that is about to get its edge. */
export interface Labelled<From extends Origin = Origin> {
  /** Leads the action to `target`, and returns that. */
  to<const To extends Target, Call>(
    target: Checked<Call, EdgeProblem<From, To>, To>,
  ): Chained<To, From["shared"]>;
  /** Ends the branch on this action. */
  end(): void;
}

export function wireNext(sources: readonly Wirable[], target: Target, extra?: unknown): Target {
  return wire(sources, DEFAULT_ACTION, target, extra);
}

export function wireOn(sources: readonly Wirable[], action: unknown, extra?: unknown): Labelled {
  if (typeof action !== "string") throw new UsageError(`An action is a string, not ${describe(action)}.`);
  return edgeOf(sources, action, extra);
}

export function edgeOf(sources: readonly Wirable[], action: Route["action"], extra?: unknown): Labelled {
  if (extra !== undefined) {
    const call = action === ON_ERROR ? "onError()" : `on("${action}")`;
    throw new UsageError(
      `${action === ON_ERROR ? "onError() takes nothing" : "on() takes only the action"}. Write ${call}.to(node).`,
    );
  }
  return {
    to: (target: unknown, second?: unknown) => wire(sources, action, target as Target, second) as never,
    end() {
      for (const source of sources) idleDefinitionOf(source).wire(action, []);
    },
  };
}

function wire(sources: readonly Wirable[], action: Route["action"], target: Target, extra: unknown): Target {
  if (extra !== undefined) {
    const method = action === DEFAULT_ACTION ? "next" : "to";
    throw new UsageError(`${method}() takes one argument. For parallel nodes, pass a list.`);
  }
  const nodes = Array.isArray(target) ? [...(target as Wirable[])] : undefined;
  if (nodes !== undefined && (nodes.length === 0 || new Set(nodes).size < nodes.length))
    throw new UsageError("A list of parallel nodes needs at least one, and each only once.");
  const targets = nodes?.map(definitionOf) ?? [definitionOf(target)];
  for (const source of sources) {
    const node = idleDefinitionOf(source);
    node.wire(action, targets);
    for (const to of targets) to.noteSource(node);
  }
  return nodes === undefined ? target : withWiring(nodes);
}

/** A run keeps the graph that it began with, so an edge from one of its hooks would be followed only by later runs. */
function idleDefinitionOf(source: Wirable): Definition {
  const definition = definitionOf(source);
  if ((definition.maker as FieldGuard | undefined)?.isIdle !== false) return definition;
  throw new UsageError(`Node "${definition.name}" is running. Wire it before the run.`);
}

function withWiring(nodes: Wirable[]): Wirable[] {
  return Object.defineProperties(nodes, {
    next: { value: (next: Target, extra?: unknown) => wireNext(nodes, next, extra) },
    on: { value: (label: unknown, extra?: unknown) => wireOn(nodes, label, extra) },
    onError: { value: (extra?: unknown) => edgeOf(nodes, ON_ERROR, extra) },
  });
}
