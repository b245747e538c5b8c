import { planOf, Queue, type Definition } from "../internal.js";

/** A step in a spanning tree of the DAG, where each step's parent is its deepest dependency. */
class Point {
  readonly dependencies: Point[] = [];
  readonly dependents: Point[] = [];
  parent: Point | undefined = undefined;
  depth = 0;
  /** Preorder numbering: the subtree has the numbers from `first` to `first + size - 1`. */
  first = 0;
  size = 1;
  /** Cached search results: whether the step in the key depends on this one. */
  answers: Map<Point, boolean> | undefined = undefined;

  isAbove({ first }: Point): boolean {
    return this.first <= first && first < this.first + this.size;
  }
}

/** One half of a bidirectional search. Steps take turns at one edge each, so one with many edges cannot stall it. */
class Search {
  readonly met = new Set<Point>();
  private readonly turns = new Queue<Iterator<Point, undefined>>();

  constructor(
    start: Point,
    private readonly direction: "dependencies" | "dependents",
  ) {
    this.enter(start);
  }

  enter(point: Point): void {
    if (!this.met.has(point)) this.turns.add(point[this.direction].values());
    this.met.add(point);
  }

  next(): Point | undefined {
    for (let edges = this.turns.take(); edges !== undefined; edges = this.turns.take()) {
      const { value } = edges.next();
      if (value === undefined) continue;
      this.turns.add(edges);
      return value;
    }
    return undefined;
  }
}

const pointsByDag = new WeakMap<Definition, Map<string, Point>>();

/**
 * Whether step `id` depends on `otherId`, directly or not. It searches from both ends, until the searches meet or the
 * spanning tree connects them. The tree lets it skip over chains, and over steps that all paths go through.
 */
export function dependsOn(dag: Definition, id: string, otherId: string): boolean {
  const points = pointsByDag.get(dag) ?? pointsOf(dag);
  const [lower, upper] = [points.get(id) as Point, points.get(otherId) as Point];
  if (upper.depth >= lower.depth) return false;
  if (upper.isAbove(lower)) return true;
  const answers = (upper.answers ??= new Map<Point, boolean>());
  if (!answers.has(lower)) answers.set(lower, isConnected(upper, lower, answers));
  return answers.get(lower) as boolean;
}

function isConnected(upper: Point, lower: Point, answers: Map<Point, boolean>): boolean {
  const [down, up] = [new Search(upper, "dependents"), new Search(lower, "dependencies")];
  for (;;) {
    const [below, above] = [down.next(), up.next()];
    if (below === undefined || above === undefined) return false;
    if (below.isAbove(lower) || up.met.has(below)) return true;
    if (upper.isAbove(above) || down.met.has(above) || answers.get(above)) return true;
    if (below.depth < lower.depth) down.enter(below);
    if (above.depth > upper.depth && !answers.has(above)) up.enter(above);
  }
}

function pointsOf(dag: Definition): Map<string, Point> {
  const points = new Map<string, Point>();
  for (const { name, incoming } of planOf(dag).vertices.toSorted((a, b) => a.rank - b.rank)) {
    const point = new Point();
    points.set(name, point);
    for (const { source } of incoming) {
      const dependency = points.get(source.name) as Point;
      point.dependencies.push(dependency);
      dependency.dependents.push(point);
      if (dependency.depth >= point.depth) [point.parent, point.depth] = [dependency, dependency.depth + 1];
    }
  }
  // Each subtree is placed within its parent's first, and the offsets are then added up from the top.
  for (const point of [...points.values()].reverse()) {
    if (point.parent === undefined) continue;
    point.first = point.parent.size;
    point.parent.size += point.size;
  }
  for (const point of points.values()) point.first += point.parent?.first ?? 0;
  pointsByDag.set(dag, points);
  return points;
}
