import { DEFAULT_ACTION } from "./definition.js";
import { describe, quoted, UsageError } from "../common/errors.js";
import { Disagreement, Goto, isGoto } from "./goto.js";
import type { Edge, Vertex } from "./plan.js";

export const NO_EDGES: readonly Edge[] = [];

/** The edges that `returned` takes. Without `isChoice` or any labelled edge, it is data and takes the default edge. */
export function edgesTaken(vertex: Vertex, returned: unknown, isChoice: boolean): readonly Edge[] {
  const { next, labelled } = vertex;
  if (returned === undefined || returned === null) return next ?? NO_EDGES;
  if (labelled === undefined && (next === undefined || !isChoice)) return next ?? NO_EDGES;
  if (typeof returned === "string") return edgesOf(vertex, returned);
  if (isGoto(returned)) {
    return [...new Set(returned.targets.flatMap((action) => edgesOf(vertex, action)))];
  }
  if (returned instanceof Disagreement) {
    throw new UsageError(
      `its branches ended on different actions (${quoted(returned.actions)}). Join them, or choose in the flow's post.`,
    );
  }
  // `END`, and a number or boolean that spells a label, are meant as a choice. They must not pass for data.
  const isLabel =
    (typeof returned === "number" || typeof returned === "boolean") && labelled?.has(String(returned));
  if (next !== undefined && typeof returned !== "symbol" && !isLabel) return next;
  throw new UsageError(
    `${describe(returned)} is no action. Return one of ${knownActions(vertex)}, or wire one with end().`,
  );
}

function edgesOf(vertex: Vertex, action: unknown): readonly Edge[] {
  const edges =
    action === DEFAULT_ACTION ? (vertex.next ?? NO_EDGES) : vertex.labelled?.get(action as string);
  if (edges !== undefined) return edges;
  throw new UsageError(
    `no edge for the action ${describe(action)}. Known actions: ${knownActions(vertex)}. ` +
      `To end the branch on it, wire on(${describe(action)}).end().`,
  );
}

function knownActions({ next, labelled }: Vertex): string {
  return quoted([...(labelled?.keys() ?? []), ...(next ? [DEFAULT_ACTION] : [])]);
}

/** The action or actions in what a `post` returned, as text. */
export function actionOf(returned: unknown): string {
  if (isGoto(returned)) return returned.targets.join(", ");
  if (returned instanceof Disagreement) return returned.actions.join(" or ");
  return typeof returned === "string" ? returned : DEFAULT_ACTION;
}

/** What a node sends along its edges. */
export function dataOf(result: unknown, returned: unknown): unknown {
  if (!isGoto(returned)) return result;
  return returned.hasData || result === returned ? returned.data : result;
}

/** What a node that ends a branch gives its flow: `post`'s value, unless that is only an action. */
export function resultOf(result: unknown, returned: unknown): unknown {
  if (returned === undefined || returned === null || returned instanceof Disagreement) return result;
  if (isGoto(returned)) return dataOf(result, returned);
  if (typeof returned !== "string") return returned;
  return result === undefined && returned !== DEFAULT_ACTION ? returned : result;
}

/** The choice in what a `post` returned, without its data. */
export function choiceIn(returned: unknown): unknown {
  if (isGoto(returned)) return new Goto(returned.targets, undefined, false);
  return typeof returned === "string" || returned instanceof Disagreement ? returned : undefined;
}
