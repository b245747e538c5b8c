import { checkOptions, describe, is, objectWith, timestamp, UsageError } from "../internal.js";
import type { FlowEvent, Listener, Rules, Wirable } from "../internal.js";
import { drawMermaid, MERMAID_RULES, type MermaidOptions } from "./mermaid.js";
import { Recorder, type RunRecord } from "./recorder.js";
import { renderReport, REPORT_RULES, type ReportOptions } from "./report/page.js";
import { NodeTotals } from "./node-totals.js";
import { followSpans, type Status } from "./spans.js";
import { statsOf, type TraceStats } from "./stats.js";
import { recordStored, type RunState } from "./stored.js";

/** Options of {@link createTrace}. Neither limit changes any total. */
export interface TraceOptions {
  /** About how many nodes, items, attempts and calls are kept for reports. Default 20,000. */
  maxSpans?: number | undefined;
  /** How many finished runs can still be looked up by id. Default 100. */
  maxRuns?: number | undefined;
  /** Keeps hooks' inputs, outputs and emitted values, for reports. Default false. */
  payloads?: boolean | undefined;
}

/** Options of {@link loadTrace}. */
export interface LoadTraceOptions extends Omit<TraceOptions, "maxRuns"> {
  /** What the run's `get` gives. It adds the id, the time to wake and, with `payloads`, the open questions. */
  run?: RunState | undefined;
}

/** Options of a trace's `diagram`. */
export interface DiagramOptions extends MermaidOptions {
  /** The flow that ran. */
  flow: Wirable;
  /** Default: the run that started last. */
  runId?: number | undefined;
}

/** One run that a trace has seen. */
export interface TracedRun {
  /** The `runId` of its events. */
  runId: number;
  name: string;
  status: Status;
  /** Milliseconds since 1970. */
  startedAt: number;
  durationMs: number;
}

/** A record of any number of runs, which may overlap. */
export interface Trace {
  /** The listener: pass it as `onEvent`. */
  readonly record: Listener;
  /** The runs in progress and the latest finished ones, in the order in which they started. */
  runs(): TracedRun[];
  /** Exact counts and times: of all runs added up, or of one. */
  stats(runId?: number): TraceStats;
  /** One run as an HTML page that needs no network: its graph, timeline, errors and model calls. */
  report(options?: ReportOptions): string;
  /** The flow as a Mermaid flowchart, with each node coloured by its status in one run. */
  diagram(options: DiagramOptions): string;
}

const RULES: Rules = { maxSpans: is.count, payloads: is.boolean };
const LOAD_RULES: Rules = { ...RULES, run: objectWith("status", "what runs.get(id) resolves to") };
const DIAGRAM_RULES: Rules = { ...MERMAID_RULES, flow: REPORT_RULES.flow, runId: is.count };

/**
 * Records what runs do, in bounded memory.
 *
 * @example
 * const trace = createTrace();
 * await flow.run(shared, { onEvent: trace.record });
 * console.log(trace.stats());
 * await writeFile("report.html", trace.report({ flow }));
 */
export function createTrace(options?: TraceOptions): Trace {
  checkOptions("createTrace()", options, { ...RULES, maxRuns: is.count });
  return traceOf(new Recorder(options));
}

/**
 * Makes a trace of a durable run from its stored events, in any process. It is one run however often it resumed.
 *
 * @example
 * const trace = await loadTrace(runs.follow(id, { wait: false }), { run: await runs.get(id) });
 * await writeFile("report.html", trace.report({ flow }));
 */
export async function loadTrace(
  events: Iterable<FlowEvent> | AsyncIterable<FlowEvent>,
  options?: LoadTraceOptions,
): Promise<Omit<Trace, "record">> {
  checkOptions("loadTrace()", options, LOAD_RULES);
  const isIterable = Symbol.asyncIterator in Object(events) || Symbol.iterator in Object(events);
  if (typeof events !== "object" || !isIterable)
    throw new UsageError(
      `loadTrace() takes a run's events, such as runs.follow(id), not ${describe(events)}.`,
    );
  const recorder = new Recorder(options);
  await recordStored(recorder, events, options?.run);
  return traceOf(recorder);
}

function traceOf(recorder: Recorder): Trace {
  function find(runId: number | undefined): RunRecord[] {
    // A node that hangs sends no event, so a live run's clock is advanced here.
    for (const run of recorder.running) if (run.stored === undefined) run.now = timestamp();
    const runs = [...recorder.ended, ...recorder.running]
      .filter(({ id }) => runId === undefined || id === runId)
      .sort((a, b) => a.id - b.id);
    if (runs.length > 0 || runId === undefined) return runs;
    throw new UsageError(
      `This trace has no run with the id ${describe(runId)}. See runs(): it keeps the last ${recorder.limits.maxRuns} (maxRuns).`,
    );
  }

  function latest(runId: number | undefined): RunRecord {
    const run = find(runId).at(-1);
    if (run === undefined)
      throw new UsageError(
        "This trace has seen no run. Pass trace.record as onEvent. A run that is refused, or is already completed, sends no events.",
      );
    return run;
  }

  return {
    record: followSpans(recorder),
    runs: () =>
      find(undefined).map(({ id: runId, root: { name, status, start }, now }) => {
        return { runId, name, status, startedAt: start, durationMs: now - start };
      }),
    stats(runId) {
      const total = new NodeTotals("");
      if (runId === undefined) total.merge(recorder.past);
      for (const run of find(runId)) if (runId !== undefined || recorder.running.has(run)) run.addTo(total);
      return statsOf(total);
    },
    report(options) {
      checkOptions("report()", options, REPORT_RULES);
      return renderReport(latest(options?.runId), options);
    },
    diagram(options) {
      checkOptions("diagram()", options, DIAGRAM_RULES);
      const { flow, direction, runId } = (options as Partial<DiagramOptions> | undefined) ?? {};
      if (flow === undefined) throw new UsageError("diagram() needs the flow that ran: diagram({ flow }).");
      return drawMermaid(flow, direction, latest(runId).totals);
    },
  };
}
