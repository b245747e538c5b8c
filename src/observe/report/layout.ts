import * as untyped from "@dagrejs/dagre";

export type Size = Record<"width" | "height", number>;
export type Point = Record<"x" | "y", number>;
/** A node or an edge's label, placed by its centre. */
type Box = Point & Size;
type Line = Partial<Box> & { labelpos: "c"; points: Point[] };

// Dagre's own declarations do not resolve under Node's module resolution.
type Graph = Record<"setGraph" | "setNode" | "setEdge", (...args: unknown[]) => void>;
const dagre = untyped as unknown as { Graph: new (options: object) => Graph; layout(graph: Graph): void };

/** Keeps the ends of edges off a box's round corners. */
const CORNER = 10;

/**
 * Places nodes from left to right, and gives each edge an SVG path and the centre of its label. `top` is negative if an
 * edge passes above all nodes.
 */
export function layOut(nodes: Size[], edges: { from: number; to: number; label: Size | undefined }[]) {
  // Dagre writes its results into the objects that it is given.
  const whole = { rankdir: "LR", nodesep: 20, ranksep: 44, edgesep: 16, width: 0, height: 0 };
  const boxes = nodes.map(({ width, height }): Box => ({ x: 0, y: 0, width, height }));
  const lines = edges.map(({ label }): Line => ({ ...label, labelpos: "c", points: [] }));
  const graph = new dagre.Graph({ multigraph: true });
  graph.setGraph(whole);
  boxes.forEach((box, id) => graph.setNode(`n${id}`, box));
  edges.forEach(({ from, to }, id) => graph.setEdge(`n${from}`, `n${to}`, lines[id], `e${id}`));
  dagre.layout(graph);

  const columns = new Map<number, number>();
  for (const { x, width = 0 } of [...boxes, ...lines])
    if (x !== undefined) columns.set(x, Math.max(width, columns.get(x) ?? 0));
  const curves = lines.map(({ x = 0, y = 0, points }, id) => {
    const [from, to] = [edges[id]?.from, edges[id]?.to].map((end) => boxes[end as number]) as [Box, Box];
    return { x, y, path: from === to ? loopOf(from, y) : pathOf(from, to, points, columns) };
  });
  const levels = lines.flatMap(({ points }) => points.map(({ y }) => y));
  const top = levels.reduce((least, y) => Math.min(least, y), 0);
  const bottom = levels.reduce((most, y) => Math.max(most, y), whole.height);
  return { width: whole.width, height: bottom - top, top, boxes, curves };
}

/**
 * Dagre's own points cut across neighbouring nodes, so this path runs level through each column and bends only
 * between them. `columns` has each one's width, by its x.
 */
function pathOf(from: Box, to: Box, points: Point[], columns: ReadonlyMap<number, number>): string {
  const heading = Math.sign(to.x - from.x);
  const portOf = ({ x, y, height }: Box, near: Point | undefined): Point => {
    const reach = Math.max(0, height / 2 - CORNER);
    return { x, y: Math.min(y + reach, Math.max(y - reach, near?.y ?? y)) };
  };
  const [first, last] = [portOf(from, points[0]), portOf(to, points.at(-1))];
  const sideOf = ({ x }: Point, side: number): number => x + (side * heading * (columns.get(x) ?? 0)) / 2;

  let path = `M${at(from.x + (heading * from.width) / 2, first.y)}`;
  let previous = first;
  for (const point of [...points.slice(1, -1).filter(({ x }) => columns.has(x)), last]) {
    const left = sideOf(previous, 1);
    const reached = sideOf(point, -1) - (point === last ? heading * CORNER : 0);
    const middle = (left + reached) / 2;
    path += `L${at(left, previous.y)}C${at(middle, previous.y)} ${at(middle, point.y)} ${at(reached, point.y)}`;
    previous = point;
  }
  return `${path}L${at(to.x - (heading * to.width) / 2, last.y)}`;
}

/** An arc below a node, down to its label. */
function loopOf({ x, y, height }: Box, labelY: number): string {
  const bottom = y + height / 2;
  const pull = bottom + (4 / 3) * (labelY - bottom);
  return `M${at(x + 16, bottom)}C${at(x + 36, pull)} ${at(x - 36, pull)} ${at(x - 16, bottom)}`;
}

function at(x: number, y: number): string {
  return `${x.toFixed(1)} ${y.toFixed(1)}`;
}
