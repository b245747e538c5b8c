import { checkOptions, type Rules, type Wirable } from "../internal.js";
import { outlineOf, type Link, type Outline } from "./outline.js";
import type { NodeTotals } from "./node-totals.js";

/** Options of {@link toMermaid}. */
export interface MermaidOptions {
  /** Top-down or left to right. Default `"TD"`. */
  direction?: "TD" | "LR" | undefined;
}

export const MERMAID_RULES: Rules = {
  direction: [(value) => value === "TD" || value === "LR", '"TD" or "LR"'],
};
const ARROWS: Record<Link["kind"], string> = { plain: "-->", "fan-out": "==>", loop: "-.->", error: "-.-x" };
const MARKS = { end: '((("end")))', anywhere: '{{"any node"}}' };
/** Fills that dark text can be read on, in Mermaid's light and dark themes alike. */
const FILLS: Record<NodeTotals["state"], string> = {
  succeeded: "#d3f0e0",
  recovered: "#fde8c0",
  failed: "#fbd5d8",
  running: "#d6e4ff",
  paused: "#d6e4ff",
  cancelled: "#e3e6eb",
};

/**
 * Draws a flow, workflow, DAG or pipeline as a Mermaid flowchart. Fan-outs are thick arrows, loops are
 * dotted, error edges end in a cross, batches have double sides, waits are rounded and nested flows are
 * subgraphs. Names stay text, whatever they hold.
 *
 * @example
 * console.log(toMermaid(flow, { direction: "LR" }));
 */
export function toMermaid(flow: Wirable, options?: MermaidOptions): string {
  checkOptions("toMermaid()", options, MERMAID_RULES);
  return drawMermaid(flow, options?.direction, undefined);
}

/** With the totals of a run, each node that ran gets a colour and, unless it succeeded, a word. */
export function drawMermaid(flow: Wirable, direction = "TD", run: NodeTotals | undefined): string {
  const lines = [`flowchart ${direction}`];
  const styles: string[] = [];
  // Ids are generated, since a name can be a keyword or occur in several flows.
  let [count, marks] = [0, 0];

  function drawNode(node: Outline, totals: NodeTotals | undefined, indent: string): string {
    const id = `n${count++}`;
    const state = totals?.state;
    const notes = [
      node.isRecursive && "recursive",
      node.isBatch && node.nodes.length > 0 && "each item",
      state === "recovered" ? "failure handled" : state !== "succeeded" && state,
    ];
    const text = quote(node.name + notes.map((note) => (note ? ` (${note})` : "")).join(""));
    if (state !== undefined) styles.push(`  style ${id} fill:${FILLS[state]},color:#1c2330`);
    if (node.nodes.length === 0)
      lines.push(`${indent}${id}${node.isWait ? `([${text}])` : node.isBatch ? `[[${text}]]` : `[${text}]`}`);
    else {
      lines.push(`${indent}subgraph ${id} [${text}]`);
      drawInside(node, totals, `${indent}  `);
      lines.push(`${indent}end`);
    }
    return id;
  }

  function drawInside({ nodes, links }: Outline, totals: NodeTotals | undefined, indent: string): void {
    const ids = nodes.map((node) => drawNode(node, totals?.children?.get(node.name), indent));
    // Where an edge leads back to the start, nothing else shows which node that is.
    if (links.some(({ to }) => to === 0)) lines.push(`${indent}m${marks++}(("start")) --> ${ids[0]}`);
    for (const { from, to, label, kind } of links) {
      const target = typeof to === "number" ? ids[to] : `m${marks++}${MARKS[to]}`;
      lines.push(`${indent}${ids[from]} ${ARROWS[kind]}${label ? `|${quote(label)}|` : ""} ${target}`);
    }
  }

  const outline = outlineOf(flow);
  if (outline.isBatch) drawNode(outline, run, "  ");
  else drawInside(outline, run, "  ");
  return `${[...lines, ...styles].join("\n")}\n`;
}

/**
 * Even within quotes Mermaid reads HTML, Markdown, maths, icons, directives and `direction TB`. So only letters,
 * digits, and a space, `_` or `-` between two of those stay as they are. The rest become entity codes.
 */
const UNSAFE = /(?<=direction) |(?<![\p{L}\p{N}])[_-]|[_-](?![\p{L}\p{N}])|^ | $|[^\p{L}\p{M}\p{N} _-]/giu;

function quote(text: string): string {
  return `"${text.replace(UNSAFE, (character) => `#${character.codePointAt(0) as number};`)}"`;
}
