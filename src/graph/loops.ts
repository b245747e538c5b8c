import { DEFAULT_ACTION, type Definition } from "./definition.js";
import { orderGraph } from "./order.js";
import type { Vertex } from "./plan.js";

/** Each level of nested loops costs a pass over its nodes. Deeper ones get a plain depth-first order. */
const DEEPEST = 16;

/**
 * Orders nodes so that only the edges that close a loop point back. Where parallel branches enter a loop at
 * several nodes, a depth-first order alone would take the edge from a branch to its join for such an edge.
 */
export function upstreamFirst(vertices: readonly Vertex[], heads = new Set<Vertex>(), depth = 0): Vertex[] {
  const sources = new Map(vertices.map((vertex) => [vertex, [] as Vertex[]]));
  const successorsOf = (vertex: Vertex): Vertex[] =>
    vertex.edges
      .filter(({ target, isGuess }) => !isGuess && sources.has(target) && !heads.has(target))
      .map(({ target }) => target);
  const { order, cycle } = orderGraph([...heads, ...vertices], successorsOf);
  if (cycle === undefined || depth === DEEPEST) return order;

  for (const vertex of order) for (const target of successorsOf(vertex)) sources.get(target)?.push(vertex);
  return order.flatMap((first) => {
    if (!sources.has(first)) return [];
    // Taken in this order, the nodes that reach `first` and are still left are those in a loop with it.
    const loop = new Set([first]);
    for (const vertex of loop) {
      for (const source of sources.get(vertex) ?? []) if (sources.has(source)) loop.add(source);
      sources.delete(vertex);
    }
    return loop.size === 1 ? first : upstreamFirst([...loop], headsOf(loop), depth + 1);
  });
}

/**
 * The nodes at which a loop begins. A back edge is mostly labelled and wired last, so of the loop's entry nodes this
 * prefers the one with such edges. Entry nodes that the same back edges lead to begin the loop with it.
 */
function headsOf(loop: Set<Vertex>): Set<Vertex> {
  const members = [...loop];
  const ledTo = new Set<Definition>();
  const lastWired = new Map<Definition, number>();
  for (const { definition } of members) {
    for (const { action, targets, wiredAt, isGuess } of definition.routes) {
      for (const target of targets) {
        if (isGuess || target === definition) continue;
        if (action === DEFAULT_ACTION) ledTo.add(target);
        lastWired.set(target, Math.max(wiredAt, lastWired.get(target) ?? 0));
      }
    }
  }
  const waysIn = members
    .filter(({ index, incoming }) => index === 0 || incoming.some(({ source }) => !loop.has(source)))
    .sort(
      ({ definition: a }, { definition: b }) =>
        Number(ledTo.has(a)) - Number(ledTo.has(b)) || (lastWired.get(b) ?? 0) - (lastWired.get(a) ?? 0),
    );
  const first = (waysIn[0] ?? members[0]) as Vertex;
  const goingBack = new Set(first.incoming.map(({ source }) => source));
  const isBeside = (vertex: Vertex): boolean =>
    !goingBack.has(vertex) &&
    vertex.definition.routes.some(({ wiredAt }) => wiredAt < (lastWired.get(vertex.definition) ?? 0)) &&
    !ledTo.has(vertex.definition) &&
    vertex.incoming.every(({ source }) => source === vertex || !loop.has(source) || goingBack.has(source));
  return new Set([first, ...waysIn.filter(isBeside)]);
}
