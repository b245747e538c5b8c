export { combine } from "./combine.js";
export { log, type Logger, type LogOptions } from "./log.js";
export { toMermaid, type MermaidOptions } from "./mermaid.js";
export { openTelemetry, type OpenTelemetryOptions } from "./open-telemetry.js";
export { progress, type ProgressOptions } from "./progress.js";
export { createTrace, loadTrace } from "./trace.js";

export type { ReportOptions } from "./report/page.js";
export type { Counts } from "./node-totals.js";
export type { Status } from "./spans.js";
export type { TraceStats } from "./stats.js";
export type { RunState } from "./stored.js";
export type { DiagramOptions, LoadTraceOptions, Trace, TracedRun, TraceOptions } from "./trace.js";
