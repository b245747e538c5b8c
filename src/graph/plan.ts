import type { Options } from "../common/options.js";
import { DEFAULT_ACTION, ON_ERROR, planVersion, type Definition, type Route } from "./definition.js";
import { upstreamFirst } from "./loops.js";

/**
 * The way from one node to another, whichever actions take it. A class, since V8 would put literals that outlive a
 * collection straight into the old generation, where they keep a finished graph alive.
 */
export class Edge {
  /** Its position among the edges into the target. */
  slot = 0;

  constructor(
    readonly source: Vertex,
    readonly target: Vertex,
    readonly wiredAt: number,
    public isGuess: boolean,
  ) {}
}

const NONE: never[] = [];

/** A node's place in one flow. */
export class Vertex {
  name: string;
  /** Position in wiring order. */
  index = 0;
  /** Position from upstream to downstream. Only an edge that closes a loop leads to a lower one. */
  rank = 0;
  next: readonly Edge[] | undefined = undefined;
  labelled: Map<string, readonly Edge[]> | undefined = undefined;
  onError: readonly Edge[] | undefined = undefined;
  edges: Edge[] = NONE;
  /** In wiring order. */
  incoming: Edge[] = NONE;
  isJoin = false;
  /** In or after a loop, so that it can run more than once in a pass. */
  canRepeat = false;
  /** The node's options, laid over the `defaults` under which it last ran. */
  merged: { defaults: Options; options: Options } | undefined = undefined;

  constructor(readonly definition: Definition) {
    this.name = definition.name;
  }
}

/** A flow's graph, laid out once so that runs only follow pointers. */
export interface Plan {
  /** In wiring order, and the start first. */
  readonly vertices: readonly Vertex[];
  readonly version: number;
}

export function planOf(flow: Definition): Plan {
  if (flow.plan?.version !== planVersion) flow.plan = buildPlan(flow);
  return flow.plan;
}

function buildPlan(flow: Definition): Plan {
  // A plan is built in one go, so each node can hold its own place meanwhile: a map would cost more than the rest.
  const first = flow.start as Definition;
  const vertices = [(first.place = new Vertex(first))];
  first.place.index = -1;
  for (const source of vertices) {
    const { routes } = source.definition;
    // Only a node with several routes can reach one successor in several ways.
    const known = routes.length > 1 ? new Map<Vertex, Edge>() : undefined;
    for (const route of routes) connect(source, route, vertices, known);
    if (known !== undefined) source.edges = [...known.values()];
  }

  // Until here, `index` has held the first mention of each node, and `rank` the number of edges into it.
  sortBy(vertices, byIndex);
  for (const vertex of vertices) vertex.incoming = new Array<Edge>(vertex.rank);
  for (const { edges } of vertices)
    for (const edge of edges) edge.target.incoming[edge.target.incoming.length - edge.target.rank--] = edge;
  let isInOrder = true;
  for (let index = 0; index < vertices.length; index++) {
    const vertex = vertices[index] as Vertex;
    const { definition, incoming } = vertex;
    vertex.index = vertex.rank = index;
    definition.isPlanned = definition.isInFlow = true;
    definition.place = undefined;
    let certain = 0;
    sortBy(incoming, byWiring);
    for (let slot = 0; slot < incoming.length; slot++) {
      const edge = incoming[slot] as Edge;
      edge.slot = slot;
      if (!edge.isGuess) certain++;
      isInOrder &&= !edge.isGuess && edge.source.definition.place === undefined && edge.source !== vertex;
    }
    vertex.isJoin = certain > 1;
  }
  if (!flow.adapter?.isSealed) nameUniquely(vertices);
  if (!isInOrder && !rankWithoutLoops(vertices)) rankWithLoops(vertices);
  return { vertices, version: planVersion };
}

function connect(source: Vertex, route: Route, found: Vertex[], known: Map<Vertex, Edge> | undefined): void {
  const { action, targets, wiredAt, isGuess } = route;
  const edges = new Array<Edge>(targets.length);
  source.index = Math.min(source.index, wiredAt);
  for (let position = 0; position < targets.length; position++) {
    const node = targets[position] as Definition;
    const mention = wiredAt + 1 + position;
    let target = node.place;
    if (target === undefined) {
      found.push((target = node.place = new Vertex(node)));
      target.index = mention;
    } else target.index = Math.min(target.index, mention);

    let edge = known?.get(target);
    if (edge === undefined) {
      edge = new Edge(source, target, wiredAt, isGuess);
      target.rank++;
      known?.set(target, edge);
    } else edge.isGuess &&= isGuess;
    edges[position] = edge;
  }
  source.edges = edges;
  if (action === DEFAULT_ACTION) source.next = edges;
  else if (action === ON_ERROR) source.onError = edges;
  else (source.labelled ??= new Map()).set(action, edges);
}

const byIndex = (a: Vertex, b: Vertex): number => a.index - b.index;
const byWiring = (a: Edge, b: Edge): number => a.wiredAt - b.wiredAt;

/** Most lists are in order already, and finding that out costs far less than `sort`. */
function sortBy<Entry>(list: Entry[], compare: (a: Entry, b: Entry) => number): void {
  for (let position = 1; position < list.length; position++)
    if (compare(list[position - 1] as Entry, list[position] as Entry) > 0) return void list.sort(compare);
}

/** Explicit names are kept. Repeated class names become `Name2`, `Name3`. */
function nameUniquely(vertices: readonly Vertex[]): void {
  const owners = new Map<string, Vertex>();
  for (const vertex of vertices) {
    const owner = owners.get(vertex.name);
    if (owner === undefined || (!owner.definition.options.name && vertex.definition.options.name))
      owners.set(vertex.name, vertex);
  }
  if (owners.size === vertices.length) return;
  const lastNumbers = new Map<string, number>();
  for (const vertex of vertices) {
    const { name } = vertex;
    if (owners.get(name) === vertex) continue;
    let number = (lastNumbers.get(name) ?? 1) + 1;
    while (owners.has(`${name}${number}`)) number++;
    lastNumbers.set(name, number);
    owners.set((vertex.name = `${name}${number}`), vertex);
  }
}

/** A topological sort from the start. It reaches every node only if the graph has no loop. */
function rankWithoutLoops(vertices: readonly Vertex[]): boolean {
  const left = vertices.map(({ incoming }) => incoming.length);
  const reached = vertices.slice(0, left[0] === 0 ? 1 : 0);
  for (const { edges } of reached) {
    for (const { target, isGuess } of edges)
      if (!isGuess && --(left[target.index] as number) === 0) target.rank = reached.push(target) - 1;
  }
  return reached.length === vertices.length;
}

function rankWithLoops(vertices: readonly Vertex[]): void {
  upstreamFirst(vertices).forEach((vertex, rank) => (vertex.rank = rank));
  const repeating = new Set(
    vertices.filter(({ incoming }) => incoming.some((edge) => edge.isGuess || closesLoop(edge))),
  );
  for (const vertex of repeating) {
    vertex.canRepeat = true;
    for (const { target } of vertex.edges) repeating.add(target);
  }
}

export function closesLoop({ source, target, isGuess }: Edge): boolean {
  return !isGuess && target.rank <= source.rank;
}

/** Escapes the characters that have a meaning in paths. */
export function escapeName(name: string): string {
  return name.replace(/[/@[%]/g, encodeURIComponent);
}
