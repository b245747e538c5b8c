import { DEFINITION, is, type Rules, type Wirable } from "../../internal.js";
import { clip, clipName, counted, formatCount, formatDuration, formatTime } from "../format.js";
import { leaf, outlineOf } from "../outline.js";
import { formatState, LONGEST_PAYLOAD } from "../payload.js";
import type { RunRecord } from "../recorder.js";
import { NodeTotals } from "../node-totals.js";
import type { Status } from "../spans.js";
import { footnotesOf, statsOf, tableOf, type Cell, type TraceStats } from "../stats.js";
import { overlay, MOST_PARTS } from "./overlay.js";
import { drawGraph } from "./graph.js";
import { Markup, markup, scriptData } from "./markup.js";
import { rowsOf, type Row } from "./rows.js";
import { SCRIPT } from "./script.js";
import { STYLE } from "./style.js";

/** Options of a trace's `report`. */
export interface ReportOptions {
  /** The flow that ran. With it, the graph also shows the nodes and edges that were not taken. */
  flow?: Wirable | undefined;
  /** Default: the run that started last. */
  runId?: number | undefined;
  /** Default: the flow's name. */
  title?: string | undefined;
  /** Any value to show in the page, such as the shared state. */
  state?: unknown;
}

export const REPORT_RULES = {
  flow: [(value) => DEFINITION in Object(value), "a flow, workflow, DAG or pipeline"],
  runId: is.count,
  title: is.name,
  state: is.anything,
} satisfies Rules;

const MOST_TABLE_ROWS = 200;
const LONGEST_NEXT = 200;

export function renderReport(
  run: RunRecord,
  { flow, title = run.root.name, state }: ReportOptions = {},
): string {
  const { rows, leftOut } = rowsOf(run);
  const stats = statsOf(run.addTo(new NodeTotals("")));
  const outline = overlay(flow === undefined ? leaf(title) : outlineOf(flow), run.totals);
  const graph = drawGraph(outline, run.isResumed ? "not in this call" : "not run");

  return markup`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>${title} · run report</title>
<style>${new Markup(STYLE)}</style>
<header>
  <div><h1>${title}</h1> ${badgeOf(run.root.status, stats)}<p>${subtitleOf(run)}</p></div>
  <dl>${figuresOf(stats, run)}</dl>
  ${run.isResumed && markup`<p class="part"><b>Part of a resumed run.</b> Earlier calls' steps, times and counts are left out. loadTrace shows the whole run.</p>`}
</header>
<main>
<nav aria-label="Go to">${shortcutsOf(rows)}</nav>
<section id="graph" aria-label="Graph" tabindex="0">
  ${graph ?? markup`<p class="notice">The graph is not drawn: it has more than ${MOST_PARTS} nodes and edges.</p>`}
</section>
<div id="panes">
  <section aria-label="Timeline">
    <div class="tools">
      <h2>Timeline</h2>
      <input id="search" type="search" placeholder="Find a name or error" aria-label="Find a name or error">
      <select id="filter" aria-label="Show">
        <option value="all">Everything</option>
        <option value="errors">Errors</option>
        <option value="open">Running or paused</option>
        <option value="calls">Model and tool calls</option>
      </select>
      <button id="zoom">Zoom to selection</button>
    </div>
    ${leftOut > 0 && markup`<p class="notice">${counted(leftOut, "span is", "spans are")} left out (see maxSpans). The totals are exact.</p>`}
    <div id="axis"></div>
    <div id="timeline" tabindex="0" role="tree" aria-label="Spans"><div id="rows"></div></div>
  </section>
  <section id="details" aria-label="Details" aria-live="polite" tabindex="0" data-cut="Values are cut at ${formatCount(LONGEST_PAYLOAD)} characters."></section>
</div>
<section id="stats" aria-label="Stats" tabindex="0">${statsTable(stats)}</section>
${state !== undefined && markup`<section id="state"><h2>State</h2><pre>${formatState(state)}</pre></section>`}
</main>
<script id="data" type="application/json">${scriptData(rows)}</script>
<script type="module">${new Markup(SCRIPT)}</script>
</html>
`.source;
}

/** A run can succeed despite handled failures, and the badge says so. */
function badgeOf(status: Status, { failures }: TraceStats): Markup {
  return status === "succeeded" && failures > 0
    ? markup`<span class="badge recovered">succeeded after ${counted(failures, "failure")}</span>`
    : markup`<span class="badge ${status}">${status}</span>`;
}

function subtitleOf({ id, root, stored, now, idleMs }: RunRecord): string {
  const { wakeAt, upcoming } = (root.status === "paused" && stored) || {};
  const next = new Set([...(upcoming?.values() ?? [])].flatMap((names) => [...names]));
  const parts = [`Run ${stored?.id ?? id}`, formatTime(root.start)];
  if (stored) parts.push(`last event ${formatTime(now + idleMs)}`);
  if (wakeAt) parts.push(`wakes ${formatTime(wakeAt)}`);
  if (next.size > 0) parts.push(`next: ${clip([...next].join(", "), LONGEST_NEXT)}`);
  return parts.join(", ");
}

function figuresOf(stats: TraceStats, { stored, idleMs }: RunRecord): Markup[] {
  const { totalMs, nodes, items, retries, failures, modelCalls, usage } = stats;
  const steps = Object.values(nodes).reduce((sum, { runs }) => sum + runs, 0);
  const resumes = stored?.gaps.length ?? 0;
  const counts = {
    resumes,
    steps,
    items,
    retries,
    failures,
    "model calls": modelCalls,
    tokens: usage.totalTokens,
  };
  const shown = Object.entries(counts).filter(([name, count]) => count > 0 || name === "failures");
  const times: Record<string, number> =
    resumes > 0 ? { "in calls": totalMs, "between calls": Math.max(0, idleMs) } : { time: totalMs };
  if (stats.queuedMs >= 0.5) times["limiter wait"] = stats.queuedMs;
  const figures = Object.entries(times).map(([name, ms]) => [name, formatDuration(ms)]);
  for (const [name, count] of shown) figures.push([name, formatCount(count)]);
  return figures.map(([name, value]) => markup`<div><dt>${name}</dt><dd>${value}</dd></div>`);
}

/** Buttons for where the run stands, and for its slowest node and item. More would fill a phone's screen. */
function shortcutsOf(rows: Row[]): Markup {
  const open = rows.filter(
    ({ kind, status }) => kind !== "attempt" && ["paused", "running"].includes(status),
  );
  const around = new Set(open.map(({ parent }) => rows[parent]));
  const places = open.filter((row) => row.kind !== "run" && !around.has(row));
  const button = (row: Row, title: string, after: string): Markup => {
    const outer = rows[row.parent];
    const label = row.kind !== "item" && outer?.kind === "item" ? `${outer.label} / ${row.label}` : row.label;
    return markup`<button data-row="${rows.indexOf(row)}"><span>${title}</span> ${clipName(label, 40)}${after}</button>`;
  };
  const workOf = ({ ms, queuedMs = 0 }: Row): number => ms - queuedMs;
  const slowest = (title: string, ...kinds: Row["kind"][]): Markup | undefined => {
    const [row] = rows.filter(({ kind }) => kinds.includes(kind)).sort((a, b) => workOf(b) - workOf(a));
    return row && button(row, title, `, ${formatDuration(workOf(row))}`);
  };
  const place = places.pop();
  const more = places.length > 0 ? ` and ${formatCount(places.length)} more` : "";
  const here = place && button(place, place.status === "paused" ? "Paused at" : "Running", more);
  return markup`${here}${slowest("Slowest node", "node", "batch")}${slowest("Slowest item", "item")}`;
}

function statsTable(stats: TraceStats): Markup {
  const nodes = Object.entries(stats.nodes);
  const notes = footnotesOf(stats);
  if (nodes.length > MOST_TABLE_ROWS) {
    const count = `${MOST_TABLE_ROWS} of ${formatCount(nodes.length)}`;
    notes.push(`${count} nodes: those that failed, then the slowest.`);
    nodes.sort(([, a], [, b]) => b.failures - a.failures || b.durationMs - a.durationMs);
  }
  const listed = Object.fromEntries(nodes.slice(0, MOST_TABLE_ROWS));
  const [heading = [], ...rows] = tableOf({ ...stats, nodes: listed });
  const titles = heading.map(([title]) => markup`<th><button>${title}</button></th>`);
  const cellOf = ([text, value]: Cell): Markup =>
    markup`<td${value !== undefined && markup` data-value="${value}"`}>${text}</td>`;
  const lines = rows.map((row) => markup`<tr>${row.map(cellOf)}</tr>`);
  return markup`${notes.map((note) => markup`<p class="notice">${note}</p>`)}<table><thead><tr>${titles}</tr></thead><tbody>${lines.slice(0, -1)}</tbody><tfoot>${lines.at(-1)}</tfoot></table>`;
}
