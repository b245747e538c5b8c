import { DEFAULT_ACTION, Definition, definitionOf, ON_ERROR, planOf } from "../internal.js";
import type { Vertex, Wirable } from "../internal.js";
import type { NodeTotals } from "./node-totals.js";

/** A node or flow as it is drawn. */
export interface Outline {
  name: string;
  isBatch?: boolean;
  isWait?: boolean;
  /** A flow that contains itself, and is already drawn at an outer level. */
  isRecursive?: boolean;
  /** A flow's nodes, its start first. */
  nodes: Outline[];
  links: Link[];
  /** In a report: this node's totals, if the run reached it. */
  totals?: NodeTotals;
}

/** An edge between positions in `nodes`. It may also end its branch, or lead to a node that is chosen at run time. */
export interface Link {
  from: number;
  to: number | "end" | "anywhere";
  label?: string;
  kind: "plain" | "fan-out" | "loop" | "error";
  isTaken?: boolean;
}

export function outlineOf(flow: Wirable): Outline {
  const definition = definitionOf(flow);
  if (definition.start !== undefined && definition.routes.length === 0)
    return expand(definition, definition.name, []);
  // Anything else is drawn with its successors, as the flow that it would start.
  const flowOfIt = new Definition(definition.node, definition.name, { isAsync: true, batch: undefined }, {});
  flowOfIt.start = definition;
  return expand(flowOfIt, definition.name, []);
}

export function leaf(name: string): Outline {
  return { name, nodes: [], links: [] };
}

function expand(definition: Definition, name: string, around: readonly Definition[]): Outline {
  const outline = { ...leaf(name), isBatch: definition.batch !== undefined, isWait: definition.isWait };
  if (definition.start === undefined) return outline;
  if (around.includes(definition)) return { ...outline, isRecursive: true };
  const { vertices } = planOf(definition);
  const nodes = vertices.map((vertex) => expand(vertex.definition, vertex.name, [...around, definition]));
  return { ...outline, nodes, links: vertices.flatMap(linksFrom) };
}

export function labelOfAction(action: string | typeof ON_ERROR): string | undefined {
  return action === ON_ERROR ? "error" : action === DEFAULT_ACTION ? undefined : action;
}

function linksFrom({ index: from, rank, definition: { routes }, next, labelled, onError }: Vertex): Link[] {
  const links = routes.flatMap(({ action, isGuess }): Link[] => {
    if (isGuess) return [];
    const isError = action === ON_ERROR;
    const edges = isError ? onError : action === DEFAULT_ACTION ? next : labelled?.get(action);
    const label = labelOfAction(action);
    if (!edges?.length) return [{ from, to: "end", label, kind: isError ? "error" : "plain" }];
    return edges.map(({ target }) => ({
      from,
      to: target.index,
      label: !isError && label === target.name ? undefined : label,
      kind: isError ? "error" : target.rank <= rank ? "loop" : edges.length > 1 ? "fan-out" : "plain",
    }));
  });
  return routes.some(({ isGuess }) => isGuess) ? [...links, { from, to: "anywhere", kind: "loop" }] : links;
}
