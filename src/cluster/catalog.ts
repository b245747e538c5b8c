import {
  checkedRoot,
  definitionOf,
  describe,
  planOf,
  quoted,
  UsageError,
  type Definition,
  type Limiter,
  type Vertex,
} from "../internal.js";

/** The flows that `connect` was given. */
export class Catalog {
  readonly flows = new Map<string, Definition>();
  /** For each limiter and flow: the path of the first node that uses it. See `Rates.windowOf`. */
  readonly limiters = new Map<Limiter, Map<string, string>>();
  hasDistributed = false;

  constructor(flows: object = {}) {
    for (const [name, flow] of Object.entries(flows)) {
      const definition = definitionOf(flow);
      if (!definition.isAsync)
        throw new UsageError(
          `Flow "${name}" is synchronous, and cannot wait for a server. Use an AsyncFlow.`,
        );
      checkedRoot(definition);
      this.flows.set(name, definition);
      const paths = new Map([[definition, [name]]]);
      for (const [node, path] of paths) {
        for (const inner of node.start ? planOf(node).vertices : [])
          if (!paths.has(inner.definition)) paths.set(inner.definition, [...path, inner.name]);
        this.survey(node, name, path);
      }
    }
  }

  /** The error message for an unknown flow. `holder` is what it calls this process. */
  unknown(name: unknown, holder: string): string {
    return `There is no flow ${describe(name)}: ${holder} has ${quoted(this.flows.keys())}. Add it to the flows of connect().`;
  }

  /** The nodes along a path of names, from the top of a flow down. Empty if any is missing here. */
  find(flow: string, names: readonly string[]): Vertex[] {
    const top = this.flows.get(flow);
    const found: Vertex[] = [];
    let inner = top ? [checkedRoot(top)] : ([] as readonly Vertex[]);
    for (const name of names) {
      const vertex = inner.find((each) => each.name === name);
      if (vertex === undefined) return [];
      found.push(vertex);
      inner = vertex.definition.start ? planOf(vertex.definition).vertices : [];
    }
    return found;
  }

  private survey({ name, options }: Definition, flow: string, path: string[]): void {
    const limiter = options.limiter ?? options.defaults?.limiter;
    const places = limiter && (this.limiters.get(limiter) ?? new Map<string, string>());
    if (limiter && places?.has(flow) === false)
      this.limiters.set(limiter, places.set(flow, JSON.stringify(path)));
    if (!options.distribute) return;
    this.hasDistributed = true;
    if (options.isolate !== false) return;
    throw new UsageError(
      `Node "${name}" has distribute: true and isolate: false, so exec cannot be given copies of its fields. Leave out isolate.`,
    );
  }
}
