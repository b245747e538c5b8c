// Format 1 stores a line of text for each node and edge of the run's flow.
import { DEFAULT_ACTION, DefaultHooks, Definition, planOf, UsageError, type Vertex } from "../../internal.js";
import { kindOf } from "../graph-changes.js";
import { append } from "./facts.js";

type Routes = [action: string, targets: string][];

/** The graph that a run was started on, for comparison with the current one. */
export class OldGraph {
  /** These three maps are keyed by a path of node names. */
  private readonly starts = new Map<string, string>();
  private readonly kinds = new Map<string, string>();
  private readonly routes = new Map<string, Routes>();
  private readonly places: Map<Definition, string>;
  private readonly flows = new Map<Definition, Definition>();

  /** Refuses a flow that is not the run's. */
  constructor(runId: string, lines: readonly string[], root: Definition) {
    for (const line of lines) {
      const edge = /^edge (.*?) on "(.*)" (?:ends|to (.*))$/s.exec(line);
      const start = /^(.*) starts at (.*)$/s.exec(line);
      const node = /^((?:batch )?(?:flow|node)) (.*)$/s.exec(line);
      if (edge) append(this.routes, edge[1] as string, [edge[2] as string, edge[3] ?? ""]);
      else if (start) this.starts.set(start[1] as string, start[2] as string);
      else if (node) this.kinds.set(node[2] as string, node[1] as string);
    }
    // A flow that is used in several places is described at the first.
    this.places = new Map([[root, root.name]]);
    for (const [flow, place] of this.places)
      for (const { definition, name } of flow.start ? planOf(flow).vertices : [])
        if (definition.start && !this.places.has(definition)) this.places.set(definition, `${place}/${name}`);

    const isKnown = ({ name }: Vertex): boolean => this.kinds.has(`${root.name}/${name}`);
    if (lines[0] === `${kindOf(root)} ${root.name}` && (!root.start || planOf(root).vertices.some(isKnown)))
      return;
    throw new UsageError(
      `Run "${runId}" belongs to another flow (${lines.slice(0, 2).join("; ")}), and this one is "${root.name}". Use another id, or that flow.`,
    );
  }

  /** The kind that a node had in the old graph, if it was there. */
  kindOf(flow: Definition, name: string): string | undefined {
    return this.kinds.get(`${this.places.get(flow) ?? ""}/${name}`);
  }

  /** The flow with its old wiring, or the flow itself if that is unchanged or, as for inner runs, was not stored. */
  asItWas(flow: Definition): Definition {
    if (!this.flows.has(flow)) this.flows.set(flow, this.rebuild(flow));
    return this.flows.get(flow) as Definition;
  }

  private rebuild(flow: Definition): Definition {
    const place = this.places.get(flow) ?? "";
    const start = this.starts.get(place);
    const { vertices } = planOf(flow);
    const routesAt = (name: string): Routes => this.routes.get(`${place}/${name}`) ?? [];
    const isSame = (vertex: Vertex): boolean => String(routesOf(vertex)) === String(routesAt(vertex.name));
    if (start === undefined || (start === vertices[0]?.name && vertices.every(isSame))) return flow;

    const present = new Map(vertices.map(({ name, definition }) => [name, definition]));
    const nodes = new Map<string, Definition>();
    const nodeNamed = (name: string): Definition => {
      const { node = new DefaultHooks(), adapter, params, start, batch } = present.get(name) ?? {};
      if (!nodes.has(name)) {
        const made = new Definition(node, name, { isAsync: true, batch });
        nodes.set(name, Object.assign(made, { adapter: { ...adapter }, params, start }));
      }
      return nodes.get(name) as Definition;
    };
    const old = new Definition(flow.node, flow.name, flow);
    old.start = nodeNamed(start);
    for (const [name, node] of nodes) {
      const isGuess = present.get(name)?.routes.some((route) => route.isGuess);
      for (const [action, targets] of routesAt(name))
        node.wire(action, targets === "" ? [] : targets.split(", ").map(nodeNamed), isGuess);
    }
    return old;
  }
}

function routesOf({ next, labelled }: Vertex): Routes {
  return [...(next ? [[DEFAULT_ACTION, next] as const] : []), ...(labelled ?? [])].map(([action, edges]) => [
    action,
    edges.map(({ target }) => target.name).join(", "),
  ]);
}
