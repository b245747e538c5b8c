import { checkOptions, DEFAULT_ACTION, is, type FlowEvent, type Listener, type Rules } from "../internal.js";
import { callEach } from "./call-each.js";
import { clip, counted, formatCount, formatDuration, oneLine } from "./format.js";
import { formatWithCause } from "./errors.js";
import { followSpans, type EndEvent, type SpanEvent, type Span } from "./spans.js";

/** A logger with levels, such as `console`, pino or winston. */
export interface Logger {
  info(line: string): unknown;
  warn(line: string): unknown;
  error(line: string): unknown;
}

/** Options of {@link log}. */
export interface LogOptions {
  /** Takes each line, without a line break. Default: stderr. */
  logger?: Logger | ((line: string) => unknown) | undefined;
  /** Also prints a line for each batch item that ends. Default false. */
  items?: boolean | undefined;
}

type Level = keyof Logger;
type Line = [level: Level, mark: string, text: string];

/** What the spans of one run share. */
type Logged = { id: number; path: string; hasOverlapped: boolean; failures: number };

const LEVELS = ["info", "warn", "error"] as const;
const RULES: Rules = {
  logger: [
    (value) =>
      typeof value === "function" ||
      LEVELS.every((level) => typeof (value as Partial<Logger> | null)?.[level] === "function"),
    "a function, or an object with info, warn and error methods",
  ],
  items: is.boolean,
};
const DEEPEST_INDENT = 16;
const LONGEST_LABEL = 100;

/**
 * A listener that prints runs as an indented trace, with actions, retries, model calls and durations.
 * It prints no state, params or emitted data.
 *
 * @example
 * await flow.run(shared, { onEvent: log() });
 */
export function log(options?: LogOptions): Listener {
  checkOptions("log()", options, RULES);
  const { logger = (line: string) => console.error(line), items = false } = options ?? {};
  let openRuns = 0;

  function print(run: Logged, depth: number, [level, mark, text]: Line): unknown {
    run.hasOverlapped ||= openRuns > 1;
    const indent = "  ".repeat(Math.min(depth, DEEPEST_INDENT));
    const line = oneLine(`${run.hasOverlapped ? `#${run.id} ` : ""}${indent}${mark} ${text}`);
    return typeof logger === "function" ? logger(line) : logger[level](line);
  }

  // Lines are printed after the event is processed, so a logger that throws loses a line and corrupts no state.
  const due: Parameters<typeof print>[] = [];
  // A failed DAG step also emits `node:fallback`. The line waits for the node's next event, which shows which it was.
  const held = new WeakMap<Span<Logged>, Line>();
  const release = (span: Span<Logged>): void => {
    const line = held.get(span);
    if (line && held.delete(span)) due.push([span.data, span.depth + 1, line]);
  };
  const follow = followSpans<Logged>({
    open(span, event) {
      if (span.parent) release(span.parent);
      const { path } = span;
      const run = span.parent?.data ?? { id: event.runId, path, hasOverlapped: false, failures: 0 };
      if (span.kind === "run") {
        openRuns++;
        due.push([
          run,
          0,
          ["info", "▶", `${span.name} (run ${run.id}${"isResumed" in event ? ", resumed" : ""})`],
        ]);
      } else if (event.type === "node:start" && span.kind !== "item")
        due.push([run, span.depth, ["info", "▶", labelOf(span, run)]]);
      return run;
    },
    note(span, event) {
      release(span);
      if (event.type === "emit") return;
      const line = noteLine(labelOf(event, span.data), event);
      if (event.type === "node:fallback" && span.kind === "node") held.set(span, line);
      else due.push([span.data, span.depth + (span.kind === "item" ? 0 : 1), line]);
    },
    forgive: (span) => (span.data.failures -= Number(span.isRootCause)),
    close(span, event) {
      if (event?.type !== "node:end" || span.status !== "failed") release(span);
      if (span.isRootCause) span.data.failures++;
      if (span.kind === "run" && openRuns-- > 1) span.data.hasOverlapped = true;
      if (span.kind !== "item" || items || span.status === "failed")
        due.push([span.data, span.depth, endLine(span, event)]);
    },
  });
  return (event: FlowEvent) => {
    follow(event);
    return due.length > 0 ? callEach(due.splice(0), (line) => print(...line)) : undefined;
  };
}

/** The path below the run, which stays clear when the lines of parallel branches interleave. */
function labelOf({ path }: { path: string }, run: Logged): string {
  const label = path.charAt(run.path.length) === "/" ? path.slice(run.path.length + 1) : path;
  const shown = label.length > LONGEST_LABEL ? `…${label.slice(-LONGEST_LABEL)}` : label;
  return shown.replace(/%(2F|40|5B|25)/g, decodeURIComponent);
}

function noteLine(label: string, event: Exclude<SpanEvent, { type: "emit" }>): Line {
  if (event.type === "node:retry") {
    const when = event.waitMs > 0 ? ` in ${formatDuration(event.waitMs)}` : "";
    const text = `${label} attempt ${event.attempt} failed, retry${when}: ${formatWithCause(event.error)}`;
    return ["warn", "↻", text];
  }
  if (event.type === "node:fallback") {
    const tries = counted(event.attempts, "attempt");
    return ["warn", "↯", `${label} failed after ${tries}, falls back: ${formatWithCause(event.error)}`];
  }
  const called = event.type === "tool:call" ? `tool ${event.tool}` : `model ${event.provider}/${event.model}`;
  const call = `${label} ${called} ${formatDuration(event.durationMs)}`;
  if (event.error !== undefined) return ["warn", "·", `${call}, failed: ${formatWithCause(event.error)}`];
  const usage = event.type === "model:call" ? event.usage : undefined;
  const tokens =
    usage && `, ${formatCount(usage.inputTokens)} tokens in, ${formatCount(usage.outputTokens)} out`;
  return ["info", "·", call + (tokens ?? "")];
}

function endLine(span: Span<Logged>, event: EndEvent | undefined): Line {
  const label = span.kind === "run" ? span.name : labelOf(span, span.data);
  const { durationMs, workMs } = span;
  const wait = durationMs - workMs >= 1 ? ` (${formatDuration(durationMs - workMs)} limiter wait)` : "";
  const took = formatDuration(durationMs) + wait;
  const { done = 0, failed = 0 } = span.progress ?? {};
  if (span.status === "failed") {
    const count = failed > 0 ? `, ${counted(failed, "item")} failed and ${formatCount(done)} done` : "";
    const reason = span.isRootCause || span.kind === "run" ? `: ${formatWithCause(span.error)}` : "";
    const text = `${label} failed after ${took}${count}${reason}`;
    return span.isCaught ? ["warn", "↯", text + routeOf(span)] : ["error", "✖", text];
  }
  if (span.status !== "succeeded") return ["info", "■", `${label} ${span.status} after ${took}`];
  const facts = [`${label} ${took}`];
  if (span.kind === "batch" || done > 0) facts.push(counted(done, "item"));
  if (event !== undefined && "attempts" in event && event.attempts > 1)
    facts.push(`${event.attempts} attempts`);
  const { failures } = span.data;
  if (span.kind === "run" && failures > 0)
    return ["warn", "↯", [...facts, counted(failures, "handled failure")].join(", ")];
  return ["info", span.hasFallenBack ? "↯" : "✔", facts.join(", ") + routeOf(span)];
}

function routeOf({ action = DEFAULT_ACTION, next = [] }: Span<Logged>): string {
  const names = next.join(", ");
  const chosen = action === DEFAULT_ACTION || action === names ? "" : ` "${action}"`;
  return next.length > 0 ? `${chosen} → ${clip(names, LONGEST_LABEL)}` : chosen;
}
