import { clip, counted, formatCount, formatDuration, formatTime } from "../format.js";
import { formatPayload, type Payloads } from "../payload.js";
import type { ErrorInfo } from "../errors.js";
import type { Gap, SpanRecord, RunRecord } from "../recorder.js";
import { MOST_EVENTS, type Call, type Due, type Emit } from "../span-events.js";
import type { Span, SpanKind, Status } from "../spans.js";

/** One line of the timeline, as the page's script reads it. Times are milliseconds into the run. */
export interface Row {
  label: string;
  kind: SpanKind | "attempt" | "model" | "tool" | "emit" | "gap";
  status: Status | "recovered";
  start: number;
  ms: number;
  /** The part of `ms` that was spent waiting for limiters. */
  queuedMs?: number;
  /** The position of the row that it is inside, or -1. */
  parent: number;
  /** The id of its node in the graph. */
  graphNode?: number;
  /** A few words after its label. */
  note?: string;
  /** Whether an error began here. */
  isRootCause?: boolean;
  facts?: Record<string, string | undefined>;
  error?: ErrorInfo;
  payloads?: Payloads;
}

const LONGEST_FACT = 500;
const round = (ms: number): number => Math.round(ms * 1000) / 1000;

type Unplaced = Omit<Row, "parent">;
type Entry = Span<SpanRecord> | Unplaced;

/** The rows of a run, each followed by those inside it. Also says how many spans have no row. */
export function rowsOf(run: RunRecord): { rows: Row[]; leftOut: number } {
  const children = childrenIn(run);
  const rows: Row[] = [];
  let leftOut = run.endedSpans;
  // An explicit stack, since flows can nest deeper than the call stack allows.
  const pending: [Entry, number][] = [[run.root, -1]];
  for (let next = pending.pop(); next !== undefined; next = pending.pop()) {
    const [entry, parent] = next;
    const row = "data" in entry ? spanRow(entry, run, children.has(entry)) : entry;
    const position =
      rows.push({ ...row, start: round(row.start - run.root.start), ms: round(row.ms), parent }) - 1;
    if (!("data" in entry)) continue;
    if (entry !== run.root && entry.end !== undefined) leftOut--;
    const { calls = [], emits = [] } = entry.data.events ?? {};
    const inside: Entry[] = [
      ...(entry === run.root ? (run.stored?.gaps ?? []) : []).map(gapRow),
      ...attemptRows(entry, entry.end ?? run.now),
      ...calls.map(callRow),
      ...emits.map(emitRow),
      ...(children.get(entry) ?? []),
    ];
    for (const child of inside.sort((a, b) => a.start - b.start).reverse()) pending.push([child, position]);
  }
  return { rows, leftOut };
}

/** Groups the kept and open spans by parent. A dropped span is restored if it encloses one of them. */
function childrenIn({ root, spans, slowestNode, slowestItem }: RunRecord): Map<Entry, Entry[]> {
  const all = new Set([...spans, ...root.openInside(), slowestNode, slowestItem].filter((span) => !!span));
  const children = new Map<Entry, Entry[]>();
  for (const span of all) {
    const parent = span.parent as Span<SpanRecord>;
    if (parent !== root) all.add(parent);
    if (!children.has(parent)) children.set(parent, []);
    children.get(parent)?.push(span);
  }
  return children;
}

function spanRow(span: Span<SpanRecord>, run: RunRecord, hasChildren: boolean): Unplaced {
  const { kind, name, path, status, start, progress, data } = span;
  const suffix = (kind === "item" ? /\[\d+\]$/ : /@\d+$/).exec(path)?.[0] ?? "";
  const end = span.end ?? run.now;
  const last = data.events?.lastAttempt;
  const leftOut = Object.entries(data.events?.leftOut ?? {})
    .filter(([, count]) => count > 0)
    .map(([list, count]) => `${formatCount(count)} ${list}`);
  const idle = data.idleMs > 0 ? formatDuration(data.idleMs) : undefined;
  const waited = `waited ${formatDuration(end - start + data.idleMs)}`;
  const pause = idle && (data.wasCutOff || hasChildren ? `${idle} between calls` : waited);
  const earlier = (run.isResumed && progress?.resumed) || 0;
  const items = progress && progress.done + progress.failed - earlier;
  const left = data.itemsLeft > 0 ? `, ${formatCount(data.itemsLeft)} not ended` : "";
  const attempts = (last?.attempt ?? 0) + Number(hasTriedAgain(span, end));
  const isHandled =
    span.isCaught || (status === "succeeded" ? span.hasFallenBack : status === "failed" && data.isSuperseded);
  return {
    label: name + suffix,
    kind,
    status: isHandled ? "recovered" : status,
    start,
    ms: end - start,
    queuedMs: round(span.queuedBy(end)) || undefined,
    graphNode: data.totals.id,
    note: items ? counted(items, "item") : kind === "node" ? pause : undefined,
    isRootCause: (span.isRootCause && status === "failed") || undefined,
    facts: {
      Began: run.stored && formatTime(start + data.idleAtStart),
      "Run wakes": status === "paused" && run.stored?.wakeAt ? formatTime(run.stored.wakeAt) : undefined,
      "Between calls": idle,
      "Failed in": data.failedIn,
      Attempts: span.isWork ? formatCount(attempts) : undefined,
      Items: progress && `${formatCount(progress.done)} done, ${formatCount(progress.failed)} failed${left}`,
      "Earlier calls": earlier > 0 ? `ended ${formatCount(earlier)} of those` : undefined,
      Action: span.action,
      Next: clip(span.next?.join(", ") ?? "", LONGEST_FACT) || undefined,
      Later: data.isSuperseded ? "started again" : undefined,
      "Left out": leftOut.length > 0 ? `${leftOut.join(", ")}: ${MOST_EVENTS} of each are kept` : undefined,
    },
    error: data.error ?? (span.hasFallenBack ? last?.error : undefined),
    payloads: data.payloads,
  };
}

/** Whether an attempt began after the last failed one. It has no event of its own, and timers can fire a little early. */
function hasTriedAgain({ status, data }: Span<SpanRecord>, end: number): boolean {
  const { due = -Infinity, waitMs } = data.events?.lastAttempt ?? { waitMs: 0 };
  return waitMs !== undefined && (due < end || status === "succeeded" || status === "failed");
}

function attemptRows(span: Span<SpanRecord>, end: number): Unplaced[] {
  const { attempts = [], lastAttempt: last } = span.data.events ?? {};
  if (last === undefined) return [];
  // The span's own row has the error of a lone attempt, unless something has failed after it.
  const { error: final = last.error, failedIn } = span.data;
  if (attempts.length === 1 && last.waitMs === undefined && final.summary === last.error.summary) return [];
  const rowOf = (number: number, from: Due, to: number, queuedBy: number) => {
    const [start, queuedMs] = [Math.min(from.due, to), queuedBy - from.queuedMs];
    return { label: `attempt ${number}`, kind: "attempt", start, ms: to - start, queuedMs } as const;
  };
  const rows = attempts.map(({ time, attempt, waitMs, queuedMs, error }, position): Unplaced => {
    const from = attempts[position - 1] ?? { due: span.start, queuedMs: 0 };
    const facts = { Then: waitMs === undefined ? "fallback" : `retry after ${formatDuration(waitMs)}` };
    return { ...rowOf(attempt, from, time, queuedMs), status: "failed", facts, error };
  });
  if (!hasTriedAgain(span, end)) return rows;
  const row = rowOf(last.attempt + 1, last, end, span.queuedBy(end));
  if (failedIn === "post" || failedIn === "route") return [...rows, { ...row, status: "succeeded" }];
  return [...rows, { ...row, status: span.status, error: span.data.error }];
}

function callRow(call: Call): Unplaced {
  const { time, durationMs: ms, error, payloads } = call;
  const row = { status: error ? "failed" : "succeeded", start: time - ms, ms, error, payloads } as const;
  if (call.type === "tool:call") return { ...row, label: call.tool, kind: "tool", note: "tool" };
  const { provider, model, usage } = call;
  const facts = {
    Provider: provider,
    Model: model,
    "Tokens in": usage && formatCount(usage.inputTokens),
    "Tokens out": usage && formatCount(usage.outputTokens),
  };
  return { ...row, label: model, kind: "model", note: "model", facts };
}

function emitRow({ label, start, time, text, pieces }: Emit): Unplaced {
  const note = pieces > 1 ? counted(pieces, "piece") : undefined;
  const payloads = { Emitted: formatPayload(text) };
  return { label, kind: "emit", status: "succeeded", start, ms: time - start, note, payloads };
}

function gapRow({ time, ms, reason, error }: Gap): Unplaced {
  // The clocks of two machines can differ by more than the gap.
  const length = formatDuration(Math.max(0, ms));
  const facts = {
    "The call before": reason === "interrupted" ? "has no end: its process died" : reason,
    "Resumed after": length,
  };
  const note = `${reason}, ${length} earlier`;
  return { label: "resumed", kind: "gap", status: "succeeded", start: time, ms: 0, note, facts, error };
}
