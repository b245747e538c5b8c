import { inspect } from "node:util";
import { summarize, type NodeStats, type Stats } from "../support/stats.js";
import { formatCount, formatDuration, oneLine } from "./format.js";
import { NodeTotals, type Counts } from "./node-totals.js";

/** A workflow's stats with further counts, in all and for each node. It prints as a table. */
export interface TraceStats extends Stats, Counts {
  /** The part of `totalMs` in which all that was running waited for a limiter. */
  queuedMs: number;
  /** A node's `queuedMs` is its wait for limiters, which its `durationMs` leaves out. */
  nodes: Record<string, NodeStats & Counts & { queuedMs: number }>;
  /** The table, as `console.log` shows it too. */
  toString(): string;
}

const QUEUED = "limiter wait";
const COLUMNS: Record<string, (counts: Counts & { queuedMs: number }) => number> = {
  [QUEUED]: ({ queuedMs }) => Math.round(queuedMs),
  items: ({ items }) => items,
  retries: ({ retries }) => retries,
  failures: ({ failures }) => failures,
  fallbacks: ({ fallbacks }) => fallbacks,
  "model calls": ({ modelCalls }) => modelCalls,
  "tool calls": ({ toolCalls }) => toolCalls,
  "tokens in": ({ usage }) => usage.inputTokens,
  "tokens out": ({ usage }) => usage.outputTokens,
};
const ALWAYS_SHOWN = ["retries", "failures"];

export function statsOf(root: NodeTotals): TraceStats {
  const total = new NodeTotals("");
  for (const totals of [root, ...root.descendants()]) total.addCounts(totals);
  const tallies = keyed(root).map(([key, totals]) => {
    const { runs, durationMs, queuedMs } = totals;
    return [key, { runs, durationMs: durationMs - queuedMs, queuedMs, ...totals.counts() }] as const;
  });
  const times = { ...summarize(tallies, root.durationMs), queuedMs: root.queuedMs };
  const toString = (): string => [formatTable(tableOf(stats)), ...footnotesOf(stats)].join("\n");
  const stats: TraceStats = { ...times, ...total.counts(), toString };
  return Object.defineProperties(stats, {
    toString: { enumerable: false },
    [inspect.custom]: { value: toString },
  });
}

/** Keys each node by its name, or by `Flow/name` if another flow has a node of that name. */
function keyed(root: NodeTotals): [key: string, totals: NodeTotals][] {
  const all = [...root.descendants()];
  const uses = new Map<string, number>();
  for (const { name } of all) uses.set(name, (uses.get(name) ?? 0) + 1);
  const placeOf = ({ name, parent }: NodeTotals): string =>
    parent === root || !parent ? name : `${placeOf(parent)}/${name}`;
  const taken = new Set<string>();
  return all.map((totals) => {
    let key = uses.get(totals.name) === 1 ? totals.name : placeOf(totals);
    // A name may hold a slash itself.
    while (taken.has(key)) key += "'";
    taken.add(key);
    return [key, totals];
  });
}

/** A table's cell, with the number that it sorts by. */
export type Cell = readonly [text: string, value?: number];

/** The heading, a row for each node, and the total. Columns that hold only zeros are left out. */
export function tableOf(stats: Omit<TraceStats, "toString">): Cell[][] {
  const all = [stats, ...Object.values(stats.nodes)];
  const columns = Object.entries(COLUMNS).filter(
    ([title, read]) => ALWAYS_SHOWN.includes(title) || all.some(read),
  );
  const cell = (value: number, format = formatCount): Cell => [format(value), value];
  const cells = (counts: (typeof all)[number]): Cell[] =>
    columns.map(([title, read]) => cell(read(counts), title === QUEUED ? formatDuration : formatCount));
  return [
    ["node", "runs", "time", "share", ...columns.map(([title]) => title)].map((title) => [title]),
    ...Object.entries(stats.nodes).map(([name, node]): Cell[] => [
      [name],
      cell(node.runs),
      cell(node.durationMs, formatDuration),
      [`${node.percentage.toFixed(0)}%`, node.percentage],
      ...cells(node),
    ]),
    [["total"], [""], [formatDuration(stats.totalMs)], [""], ...cells(stats)],
  ];
}

export function footnotesOf({ nodes }: Pick<TraceStats, "nodes">): string[] {
  const notes = [];
  if (Object.values(nodes).some(({ percentage }) => percentage >= 100.5))
    notes.push(
      "A share is over 100% where a node ran several times at once: its time is the sum of its runs.",
    );
  if (Object.values(nodes).some(({ queuedMs }) => queuedMs >= 0.5))
    notes.push("A node's time leaves out its limiter wait. The total time includes it.");
  return notes;
}

function formatTable(table: Cell[][]): string {
  const rows = table.map((row) => row.map(([text]) => oneLine(text)));
  const widths: number[] = [];
  for (const row of rows)
    row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, cell.length)));
  const lines = rows.map((row) =>
    widths.map((width, column) => row[column]?.[column === 0 ? "padEnd" : "padStart"](width)).join("  "),
  );
  const rule = widths.map((width) => "─".repeat(width)).join("  ");
  return lines.toSpliced(-1, 0, rule).toSpliced(1, 0, rule).join("\n");
}
