import { planOf, type Definition, type Plan, type Vertex } from "../internal.js";
import type { Stored } from "./codec/index.js";
import type { Key } from "./format.js";
import type { Frame } from "./image.js";
import { StoreError } from "./store.js";

const MOST_DIFFERENCES = 5;

export function kindOf({ batch, start }: Definition): string {
  return (batch ? "batch " : "") + (start ? "flow" : "node");
}

/** A flow's default name in the store. It includes the start node, since most flows are unnamed. */
export function flowNameOf({ name, start, adapter }: Definition): string {
  return start ? `${name}/${adapter?.firstName ?? start.name}` : name;
}

/** What is recorded of a node when a run reaches it, so that `checkGraph` can tell whether a later graph still fits. */
export function describeNode(plan: Plan, vertex: Vertex): (Key | Stored)[] {
  const values: (Key | Stored)[] = ["node", vertex.name];
  const { length } = namesakesOf(plan, vertex);
  if (length > 1) values.push("namesakes", length);
  if (vertex.isJoin) values.push("join", true);
  return values;
}

/** Refuses a graph that could not have brought the run to where it stands. */
export function checkGraph(runId: string, root: Definition, top: Frame | undefined): void {
  const differences = new Set<string>();
  const pending: [Definition, Frame, path: string][] = top ? [[root, top, root.name]] : [];
  for (const [definition, frame, path] of pending) {
    const [was, is] = [frame.text("kind") ?? "node", kindOf(definition)];
    if (was !== is) differences.add(`changed: ${path} was a ${was}, and is a ${is}`);
    if (was !== is || definition.start === undefined) continue;
    const plan = planOf(definition);
    const vertices = new Map(plan.vertices.map((vertex) => [vertex.name, vertex]));
    for (const pass of definition.batch ? frame.list.filter(isPass) : [frame]) {
      const branches = new Map<Frame, Vertex>();
      for (const child of pass.list.filter((each) => typeof each.key === "number" && !each.has("into"))) {
        const name = child.text("node") as string;
        const vertex = vertices.get(name);
        if (vertex === undefined) differences.add(`removed: node ${path}/${name}`);
        else branches.set(child, vertex);
        if (vertex && child.has("lap")) pending.push([vertex.definition, child, `${path}/${name}`]);
      }
      const ahead = new Set([...branches.values()].flatMap(targetsOf));
      for (const vertex of ahead) for (const target of targetsOf(vertex)) ahead.add(target);
      for (const [child, vertex] of branches) {
        const difference = differenceAt(plan, vertex, child, ahead.has(vertex), `${path}/${vertex.name}`);
        if (difference !== undefined) differences.add(difference);
      }
    }
  }
  if (differences.size === 0) return;
  const lines = [...differences].slice(0, MOST_DIFFERENCES);
  if (differences.size > lines.length) lines.push(`and ${differences.size - lines.length} more`);
  throw new StoreError(
    `Run "${runId}" stands at a place that this graph does not have. Finish it with the graph that it had, or delete it.\n  ${lines.join("\n  ")}`,
  );
}

/** A batch flow's frame also holds the calls of its `prep`. */
const isPass = ({ key }: Frame): boolean => String(key).startsWith("[");

/** Why the run cannot resume at this node, if it cannot. `isAhead`: an unfinished branch leads to the node. */
function differenceAt(
  plan: Plan,
  vertex: Vertex,
  frame: Frame,
  isAhead: boolean,
  place: string,
): string | undefined {
  const namesakes = namesakesOf(plan, vertex);
  const hasOwnName = namesakes.every(
    (other) => (other === vertex) === (other.definition.options.name !== undefined),
  );
  if (!hasOwnName && namesakes.length !== (frame.number("namesakes") ?? 1))
    return `changed: the number of nodes that are called ${vertex.definition.name}, so ${place} may be another one. Give the one that it was { name: "${vertex.name}" }`;
  const from = frame.text("from");
  const isWaiting = !frame.has("lap");
  if (isWaiting && vertex.isJoin)
    return predecessorsOf(vertex).has(from)
      ? undefined
      : `removed: the edge from ${from ?? ""} into the join ${place}`;
  if (isWaiting && frame.has("join")) return `removed: the join ${place}, which holds an arrival`;
  // The other branch would run the node a second time.
  if (isAhead && !vertex.canRepeat)
    return `added: a way into ${place}, which the run has reached, from an unfinished branch`;
  return undefined;
}

const namesakes = new WeakMap<Plan, Map<string, Vertex[]>>();

/** The nodes that share this node's name. They are numbered in wiring order, so adding one can renumber others. */
function namesakesOf(plan: Plan, { definition }: Vertex): Vertex[] {
  let byName = namesakes.get(plan);
  if (byName === undefined) {
    namesakes.set(plan, (byName = new Map<string, Vertex[]>()));
    for (const vertex of plan.vertices) {
      const { name } = vertex.definition;
      if (!byName.get(name)?.push(vertex)) byName.set(name, [vertex]);
    }
  }
  return byName.get(definition.name) as Vertex[];
}

const targetsOf = ({ edges }: Vertex): Vertex[] => edges.map(({ target }) => target);

const predecessors = new WeakMap<Vertex, Set<string | undefined>>();

function predecessorsOf(vertex: Vertex): Set<string | undefined> {
  if (!predecessors.has(vertex))
    predecessors.set(vertex, new Set(vertex.incoming.map(({ source }) => source.name)));
  return predecessors.get(vertex) as Set<string | undefined>;
}
