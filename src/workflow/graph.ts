import { DEFAULT_ACTION, orderGraph, quoted, UsageError, type Definition } from "../internal.js";
import { DYNAMIC, KEEP_NODE, type MethodOptions } from "./decorator.js";
import { generate } from "../support/front-end.js";
import { METHOD, MethodNode } from "./method-node.js";

type Nodes = ReadonlyMap<string, MethodOptions>;

/** The connected nodes of one workflow class, shared by all of its instances. */
export interface Graph {
  start: Definition;
  /** Error messages for `validate: true`: nodes that nothing leads to, and a cycle with no exit. */
  unreachable: string[];
  endless: string[];
}

const graphs = new WeakMap<Nodes, Graph>();

export function graphOf(className: string, nodes: Nodes): Graph {
  let graph = graphs.get(nodes);
  if (graph === undefined) graphs.set(nodes, (graph = buildGraph(className, nodes)));
  return graph;
}

function buildGraph(className: string, nodes: Nodes): Graph {
  const start = findStart(className, nodes);
  const definitions = new Map<string, Definition>();
  for (const [name, { start: _start, goto, targets: _targets, ...options }] of nodes) {
    const choices = goto === DYNAMIC ? successorsOf(name, nodes) : undefined;
    const hooks = new MethodNode(name, definitions.size, choices);
    const definition = generate(hooks, name, Object.keys(options).length > 0 ? options : undefined);
    definition.adapter = METHOD;
    definitions.set(name, definition);
  }
  for (const [name, source] of definitions) {
    const successors = successorsOf(name, nodes).map((target) => {
      const definition = definitions.get(target);
      if (definition !== undefined) return definition;
      throw new UsageError(
        `${className}: "${name}" goes to "${target}", which is no node. The nodes are ${quoted(nodes.keys())}. ${KEEP_NODE}`,
      );
    });
    const { goto, targets } = nodes.get(name) as MethodOptions;
    if (goto === DYNAMIC) for (const to of successors) source.wire(to.name, [to], targets === undefined);
    else if (successors.length > 0) source.wire(DEFAULT_ACTION, successors);
  }
  return {
    start: definitions.get(start) as Definition,
    unreachable: findUnreachable(start, nodes),
    endless: findEndless(nodes),
  };
}

function findStart(className: string, nodes: Nodes): string {
  const starts = [...nodes.keys()].filter((name) => nodes.get(name)?.start);
  if (starts.length === 1) return starts[0] as string;
  throw new UsageError(
    starts.length === 0
      ? `${className} has no start node. Give one method @node({ start: true }). ${KEEP_NODE}`
      : `${className} has more than one start node: ${quoted(starts)}. Keep one, and let it go to a list.`,
  );
}

function successorsOf(name: string, nodes: Nodes): string[] {
  const { goto = [], targets = nodes.keys() } = nodes.get(name) as MethodOptions;
  return [...new Set(goto === DYNAMIC ? targets : [goto].flat())];
}

function findUnreachable(start: string, nodes: Nodes): string[] {
  const reached = new Set(orderGraph([start], (name) => successorsOf(name, nodes)).order);
  return [...nodes.keys()]
    .filter((name) => !reached.has(name))
    .map((name) => `"${name}" is unreachable from the start node. Name it in a goto, or remove its @node.`);
}

function findEndless(nodes: Nodes): string[] {
  const { cycle } = orderGraph(nodes.keys(), (name) => {
    const { goto, maxLoop } = nodes.get(name) as MethodOptions;
    return goto === DYNAMIC || maxLoop !== undefined ? [] : successorsOf(name, nodes);
  });
  if (cycle === undefined) return [];
  return [
    `the cycle ${cycle.join(" -> ")} has no way out. Make one of its nodes DYNAMIC, or give one a maxLoop.`,
  ];
}
