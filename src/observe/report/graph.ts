import { clipName, counted, formatCount, formatDuration } from "../format.js";
import type { NodeTotals } from "../node-totals.js";
import type { Link, Outline } from "../outline.js";
import { layOut, type Point, type Size } from "./layout.js";
import { markup, type Markup } from "./markup.js";
import { MOST_PARTS } from "./overlay.js";

type Drawing = Size & { content: Markup };

const LONGEST_LABEL = 32;
const NODE_HEIGHT = 46;
const PADDING = 14;
const TITLE_HEIGHT = 26;
const END_SIZE = 12;
const labelOf = (text: string): string => clipName(text, LONGEST_LABEL);

/** The graph as SVG, or nothing if it is too large. A nested flow that does not fit is drawn closed. */
export function drawGraph(outline: Outline, unvisited: string): Markup | undefined {
  let room = MOST_PARTS;
  const reserve = ({ nodes, links }: Outline): boolean => {
    if (nodes.length + links.length > room) return false;
    room -= nodes.length + links.length;
    return true;
  };

  function drawNode(node: Outline): Drawing {
    const { totals, isBatch, isWait = false } = node;
    const inside = node.nodes.length > 0 && reserve(node) ? drawInside(node) : undefined;
    const name = labelOf(node.name);
    const caption = totals ? captionOf(totals, isWait) : unvisited;
    const titleWidth = widthOf(name, 8) + (inside ? widthOf(caption, 6.4) + 8 : 0);
    const width = Math.ceil(2 * PADDING + Math.max(titleWidth, inside?.width ?? widthOf(caption, 6.2)));
    const height = inside ? inside.height + TITLE_HEIGHT + PADDING + 4 : NODE_HEIGHT;
    const box = (offset: number): Markup =>
      markup`<rect x="${offset}" y="${-offset}" width="${width}" height="${height}" rx="${isWait ? NODE_HEIGHT / 2 : 8}"/>`;
    const text = inside
      ? markup`<text x="${PADDING}" y="19">${name}<tspan class="caption" dx="8">${caption}</tspan></text>`
      : markup`<g text-anchor="middle"><text x="${width / 2}" y="20">${name}</text><text class="caption" x="${width / 2}" y="36">${caption}</text></g>`;
    const button = totals && markup`data-node="${totals.id}" tabindex="0" role="button"`;
    const content = markup`<g class="node ${inside && "frame"} ${totals?.state ?? "unvisited"}" ${button}><title>${node.name}</title>${isBatch && box(4)}${box(0)}${text}</g>${inside && moved(inside.content, (width - inside.width) / 2, TITLE_HEIGHT + 4)}`;
    return { width, height, content };
  }

  // Each flow is laid out alone and then placed as one box, since dagre cannot end an edge at a cluster.
  function drawInside({ nodes, links }: Outline): Drawing {
    const drawings = nodes.map(drawNode);
    const connections = links.map(({ from, to, label, isTaken }) => {
      // An edge from a node to itself is drawn down to its label, so it needs one.
      const text = label ?? (from === to ? " " : undefined);
      const size = text === undefined ? undefined : { width: widthOf(labelOf(text), 6.2), height: 14 };
      return { from, to: typeof to === "number" ? to : drawings.push(drawEnd(isTaken)) - 1, label: size };
    });
    const { width, height, top, boxes, curves } = layOut(drawings, connections);
    const edges = curves.map((curve, id) => drawLink(links[id] as Link, curve));
    const placed = boxes.map((box, id) =>
      moved((drawings[id] as Drawing).content, box.x - box.width / 2, box.y - box.height / 2),
    );
    return { width, height, content: moved(markup`${edges}${placed}`, 0, -top) };
  }

  if (!reserve(outline)) return undefined;
  const { width, height, content } = drawInside(outline);
  const [across, down] = [width + 2 * PADDING, height + 2 * PADDING];
  const arrows = ["taken", "untaken"].map(
    (id) =>
      markup`<marker id="${id}" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8" markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z"/></marker>`,
  );
  return markup`<svg viewBox="${-PADDING} ${-PADDING} ${across} ${down}" style="max-width:${across}px;min-width:${across * 0.7}px"><defs>${arrows}</defs>${content}</svg>`;
}

function drawEnd(isTaken = false): Drawing {
  const radius = END_SIZE / 2;
  const content = markup`<circle class="end ${isTaken && "taken"}" cx="${radius}" cy="${radius}" r="${radius}"/>`;
  return { width: END_SIZE, height: END_SIZE, content };
}

function drawLink({ label, kind, isTaken }: Link, { x, y, path }: Point & { path: string }): Markup {
  const text =
    label !== undefined && markup`<text x="${x}" y="${y + 4}" text-anchor="middle">${labelOf(label)}</text>`;
  return markup`<g class="link ${kind === "error" && "on-error"} ${isTaken ? "taken" : "untaken"}"><path d="${path}"/>${text}</g>`;
}

function moved(content: Markup, x: number, y: number): Markup {
  return markup`<g transform="translate(${x} ${y})">${content}</g>`;
}

/** Estimated, since there is no font to measure. Capitals are wider, and East Asian characters and emoji double. */
function widthOf(text: string, perCharacter: number): number {
  const count = (pattern: RegExp): number => text.match(pattern)?.length ?? 0;
  const extra = 0.3 * count(/\p{Lu}/gu) + 0.5 * count(/[MWmw]/g) + count(/[\u2e80-\ud7ff]/g);
  return perCharacter * (text.length + extra);
}

function captionOf(totals: NodeTotals, isWait: boolean): string {
  const { runs, items, itemsLeft, state, durationMs, queuedMs, idleMs } = totals;
  const failures = items > 0 ? totals.itemsFailed : Math.max(totals.failures, totals.failed + totals.caught);
  const isCounted = failures > 0 && (runs > 1 || items > 0);
  const isOpen = state === "running" || state === "paused";
  const word = state === "recovered" ? "failed, handled" : isOpen && isWait ? "waiting" : state;
  // A bare word after "30×" would be read as true of all 30.
  const count = (isOpen || state === "cancelled") && runs > 1 ? `${formatCount(totals[state])} ` : "";
  const waited = isWait && idleMs > 0 && `waited ${formatDuration(durationMs + idleMs)}`;
  const parts = [
    runs > 1 && `${formatCount(runs)}×`,
    items > 0 && (itemsLeft > 0 ? `${formatCount(items)} of ` : "") + counted(items + itemsLeft, "item"),
    isCounted && `${formatCount(failures)} failed`,
    (isOpen || state === "cancelled" || (state !== "succeeded" && !isCounted)) && count + word,
    !isOpen && (waited || formatDuration(durationMs - queuedMs)),
  ];
  return parts.filter(Boolean).join(" · ");
}
