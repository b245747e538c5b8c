import { DEFAULT_ACTION, ON_ERROR, type NodeError } from "../internal.js";
import { addUsage } from "../support/usage.js";
import { capture, formatPayload, type Payloads } from "./payload.js";
import { errorInfoOf, type ErrorInfo } from "./errors.js";
import { SpanEvents } from "./span-events.js";
import { NodeTotals } from "./node-totals.js";
import type { EndEvent, SpanEvent, Observer, StartEvent, Span, Status } from "./spans.js";

/** A period in which no process ran a durable run, and how the run had stopped. It is cut out of the timeline. */
export type Gap = { time: number; ms: number; reason: Status | "interrupted"; error: ErrorInfo | undefined };

/** What is known of a run that was read from a store. */
export interface Stored {
  id?: string;
  wakeAt?: Date;
  gaps: Gap[];
  /** For each unfinished flow or pass: the nodes that an edge has led to, and that have not started. */
  upcoming: Map<Span<SpanRecord> | undefined, Set<string>>;
  /** Steps and items that failed or were cancelled, by path, until a resume starts them again. */
  unfinished: Map<string, Span<SpanRecord>>;
}

/** What a trace adds to a span. */
export class SpanRecord {
  events: SpanEvents | undefined = undefined;
  payloads: Payloads | undefined = undefined;
  error: ErrorInfo | undefined = undefined;
  /** The hook that has thrown, if it was this span's own. */
  failedIn: NodeError["phase"] | undefined = undefined;
  /** A resume of its durable run, or a retry of a node round it, has taken its place. */
  isSuperseded = false;
  /** It was open when its durable run failed or lost its process. */
  wasCutOff = false;
  /** For a batch: its part of `totals.itemsLeft`. */
  itemsLeft = 0;
  /** The total length of the run's gaps before its start, and before its end. */
  readonly idleAtStart: number;
  idleAtEnd: number | undefined = undefined;

  constructor(
    readonly run: RunRecord,
    readonly totals: NodeTotals,
  ) {
    this.idleAtStart = run.idleMs;
  }

  get idleMs(): number {
    return (this.idleAtEnd ?? this.run.idleMs) - this.idleAtStart;
  }
}

/** All that is known of one run. */
export class RunRecord {
  readonly totals: NodeTotals;
  /** The spans that have ended and were kept. */
  spans: Span<SpanRecord>[] = [];
  /** Their cost against `maxSpans`: one for each span, event and 1,000 characters of payload. */
  size = 0;
  /** How many spans have ended, whether they were kept or not. */
  endedSpans = 0;
  /** The time of the latest event or, for a live run, when the trace was last read. */
  now: number;
  /** These are kept even when the trace is full. */
  slowestNode: Span<SpanRecord> | undefined = undefined;
  slowestItem: Span<SpanRecord> | undefined = undefined;
  stored: Stored | undefined = undefined;
  /** The length of all its gaps. */
  idleMs = 0;

  constructor(
    readonly id: number,
    readonly root: Span<SpanRecord>,
    /** It is a durable run whose earlier calls this trace has not seen. */
    readonly isResumed: boolean,
  ) {
    this.totals = new NodeTotals(root.name);
    this.now = root.start;
  }

  /** Adds its counts to `total`, with the time that it and its open nodes have taken so far. */
  addTo(total: NodeTotals): NodeTotals {
    total.merge(this.totals);
    const copyOf = ({ parent, name }: NodeTotals): NodeTotals =>
      parent ? copyOf(parent).child(name) : total;
    for (const span of [this.root, ...this.root.openInside()]) {
      if (span.kind === "item" || span.end !== undefined) continue;
      const copy = copyOf(span.data.totals);
      copy.durationMs += this.now - span.start;
      copy.queuedMs += span.queuedBy(this.now);
    }
    return total;
  }
}

// A full trace still keeps this many spans of each node, so that a huge batch cannot crowd out what follows.
const EXTRA_SPANS = { failed: 100, fellBack: 100, other: 10 };
const CHARACTERS_PER_SPAN = 1000;

/** Counts everything, and keeps as many spans and runs as its limits allow. */
export class Recorder implements Observer<SpanRecord> {
  readonly running = new Set<RunRecord>();
  /** The latest runs to have ended, the oldest first. */
  readonly ended: RunRecord[] = [];
  /** The counts of all runs that have ended. */
  readonly past = new NodeTotals("");
  /** How many of `ended` have had their spans dropped. */
  private emptied = 0;
  private size = 0;
  readonly limits: { maxSpans: number; maxRuns: number; payloads: boolean };
  readonly around: Observer<SpanRecord>["around"];

  constructor({ maxSpans = 20_000, maxRuns = 100, payloads = false } = {}) {
    this.limits = { maxSpans, maxRuns, payloads };
    if (!payloads) return;
    this.around = (span, call, execution) => {
      // A batch flow's pass has no hook of its own that would show its item.
      const { parent } = span;
      if (parent?.kind === "item" && parent.path === execution.enclosing?.path)
        (parent.data.payloads ??= {}).Item ??= formatPayload(execution.enclosing.prepared);
      return capture((span.data.payloads ??= {}), call, execution);
    };
  }

  open(span: Span<SpanRecord>, event: StartEvent): SpanRecord {
    if (span.parent === undefined) {
      const run = new RunRecord(event.runId, span, "isResumed" in event);
      this.running.add(run);
      run.totals.running++;
      return new SpanRecord(run, run.totals);
    }
    const { run, totals: outer } = span.parent.data;
    run.now = Math.max(run.now, event.time);
    const totals = span.kind === "item" ? outer : outer.child(span.name);
    if (span.kind === "item" || span.kind === "batch") totals.isBatch = true;
    if (span.kind !== "item") totals.running++;
    if (span.kind !== "item" && event.type === "node:start") totals.runs++;
    const earlier = run.stored?.unfinished.get(span.path);
    if (earlier !== undefined) supersede(earlier);
    run.stored?.upcoming.get(span.parent)?.delete(span.name);
    return new SpanRecord(run, totals);
  }

  note(span: Span<SpanRecord>, event: SpanEvent): void {
    const { data } = span;
    data.run.now = event.time;
    // A call can outlast its node, as a stream does that the next node reads.
    const totals = span.name === event.node ? data.totals : data.totals.child(event.node);
    if (event.type === "node:retry") totals.retries++;
    else if (event.type === "node:fallback") totals.fallbacks++;
    else if (event.type === "tool:call") totals.toolCalls++;
    else if (event.type === "model:call") {
      totals.modelCalls++;
      if (event.usage !== undefined) totals.usage = addUsage(totals.usage, event.usage);
    } else if (!this.limits.payloads) return;
    (data.events ??= new SpanEvents()).add(event, this.limits.payloads, span.queuedBy(event.time));
  }

  close(span: Span<SpanRecord>, event: EndEvent | undefined): void {
    const { data, status, kind } = span;
    const { run, totals } = data;
    run.now = span.end as number;
    data.idleAtEnd = run.idleMs;
    if (span.isRootCause) totals.failures++;
    if (status === "failed") {
      data.error = errorInfoOf(span.error);
      const { path, phase } = Object(span.error) as NodeError;
      if (path === span.path && span.isRootCause) data.failedIn = phase;
    }
    span.error = undefined;
    if (kind === "item") {
      if (event !== undefined) countItem(span);
    } else {
      totals.running--;
      totals.durationMs += span.durationMs;
      totals.queuedMs += span.queuedBy(run.now);
      totals.idleMs += data.idleMs;
      if (span.isCaught) totals.caught++;
      else if (status !== "succeeded") totals[status]++;
    }
    if (span.next) totals.addRoute(span.isCaught ? ON_ERROR : (span.action ?? DEFAULT_ACTION), span.next);
    if (kind === "run") {
      this.endRun(run);
      return;
    }

    if (run.stored) {
      const { unfinished, upcoming } = run.stored;
      if (status !== "succeeded" && !span.isCaught) unfinished.set(span.path, span);
      if (status !== "paused") upcoming.delete(span);
      for (const name of span.next ?? [])
        upcoming.set(span.parent, (upcoming.get(span.parent) ?? new Set<string>()).add(name));
    }
    const rank = kind === "item" ? "slowestItem" : "slowestNode";
    if (kind !== "flow" && span.workMs > (run[rank]?.workMs ?? -1)) run[rank] = span;
    this.keep(span);
  }

  forgive(span: Span<SpanRecord>): void {
    if (span.isRootCause) span.data.totals.failures--;
    if (span.kind === "item" && span.status === "failed") span.data.totals.itemsFailed--;
    supersede(span);
  }

  private keep(span: Span<SpanRecord>): void {
    const { run, totals, events, payloads } = span.data;
    run.endedSpans++;
    while (this.size >= this.limits.maxSpans && this.emptied < this.ended.length) this.emptyOldest();
    if (this.size >= this.limits.maxSpans) {
      const how = span.status === "failed" ? "failed" : span.hasFallenBack ? "fellBack" : "other";
      const overflow = (totals.overflow ??= { failed: 0, fellBack: 0, other: 0 });
      if (overflow[how]++ >= EXTRA_SPANS[how]) return;
    }
    let size = 1;
    if (events) size += events.attempts.length + events.calls.length + events.emits.length;
    if (this.limits.payloads) {
      const { calls = [], emits = [] } = events ?? {};
      const texts = [{ payloads }, ...calls].flatMap((each) => Object.values(each.payloads ?? {}));
      for (const text of [...texts, ...emits.map(({ text }) => text)])
        size += Math.floor((text?.length ?? 0) / CHARACTERS_PER_SPAN);
    }
    run.spans.push(span);
    run.size += size;
    this.size += size;
  }

  private emptyOldest(): void {
    const run = this.ended[this.emptied++] as RunRecord;
    this.size -= run.size;
    run.spans = [];
    run.size = 0;
  }

  private endRun(run: RunRecord): void {
    this.running.delete(run);
    this.past.merge(run.totals);
    if (this.ended.push(run) <= this.limits.maxRuns) return;
    if (this.emptied === 0) this.emptyOldest();
    this.ended.shift();
    this.emptied--;
  }
}

function countItem({ parent, status, hasFallenBack, data: { totals } }: Span<SpanRecord>): void {
  const { progress, data: batch } = parent as Span<SpanRecord>;
  const left = progress?.total === undefined ? 0 : progress.total - progress.done - progress.failed;
  totals.items++;
  if (status === "failed" || hasFallenBack) totals.itemsFailed++;
  totals.itemsLeft += left - batch.itemsLeft;
  batch.itemsLeft = left;
}

/** Once a step or item is started again, its earlier end no longer decides its node's status. */
function supersede({ kind, path, status, data }: Span<SpanRecord>): void {
  if (data.isSuperseded) return;
  data.isSuperseded = true;
  data.run.stored?.unfinished.delete(path);
  data.totals.itemsLeft -= data.itemsLeft;
  if (kind !== "item") data.totals[status as "failed" | "cancelled"]--;
  else if (status === "failed") data.totals.items--;
}
