import { checkOptions, is, objectWith, timestamp, type Listener, type Rules } from "../internal.js";
import { Bars, REDRAW_MS, type Reading } from "./bars.js";
import { clipName, counted, formatCount, formatDuration } from "./format.js";
import { followSpans, type Progress, type Span } from "./spans.js";

/** Options of {@link progress}. */
export interface ProgressOptions {
  /** Where to write. Default: `process.stderr`. */
  stream?: { write(text: string): unknown; isTTY?: boolean } | undefined;
  /** The time between lines when the stream is not a terminal. Default 5,000. */
  intervalMs?: number | undefined;
}

interface Counts {
  /** The nearest batch item or pass: this span itself, or one around it. */
  item: Span<Counts> | undefined;
  /** For a batch: how many of its items have had a fallback, at any depth. For an item: 1 if it has had one. */
  fallbacks: number;
  retries: number;
  /** When it is next shown. */
  dueAt: number;
}

const RULES: Rules = { stream: objectWith("write", "a writable stream"), intervalMs: is.wait };
/** A nested batch gets a bar only if it lasts this long. */
const INNER_BAR_DELAY_MS = 1000;
const LONGEST_NAME = 24;

/**
 * A listener that shows a bar for each batch, with its count, rate, failures and time left. When the stream
 * is not a terminal it prints a plain line now and then. Either way a batch leaves one line when it ends.
 *
 * @example
 * await flow.run(shared, { onEvent: progress() });
 */
export function progress(options?: ProgressOptions): Listener {
  checkOptions("progress()", options, RULES);
  const { stream = process.stderr, intervalMs = 5000 } = options ?? {};
  const bars = stream.isTTY ? Bars.on(stream as NodeJS.WriteStream) : undefined;

  function print(batch: Span<Counts>, time: number): void {
    const { name, figures } = read(batch, time);
    stream.write(`${name}: ${figures}\n`);
  }

  function showIfDue(batch: Span<Counts>, time: number): void {
    if (time < batch.data.dueAt) return;
    batch.data.dueAt = time + (bars === undefined ? intervalMs : REDRAW_MS);
    if (bars === undefined) print(batch, time);
    else bars.show(batch, () => read(batch, timestamp()));
  }

  return followSpans<Counts>({
    open(span) {
      const item = span.kind === "item" ? span : span.parent?.data.item;
      const delayMs = bars === undefined ? intervalMs : item === undefined ? 0 : INNER_BAR_DELAY_MS;
      span.data = { item, fallbacks: 0, retries: 0, dueAt: span.start + delayMs };
      if (span.kind === "batch" && bars !== undefined) showIfDue(span, span.start);
      return span.data;
    },
    note(span, { type, time }) {
      if (type !== "node:retry" && type !== "node:fallback") return;
      for (let { item } = span.data; item?.parent !== undefined; item = item.parent.data.item) {
        if (type === "node:retry") item.parent.data.retries++;
        else if (item.data.fallbacks === 0) item.parent.data.fallbacks += ++item.data.fallbacks;
        showIfDue(item.parent, time);
      }
    },
    close(span, event) {
      const { parent, data, end = span.start } = span;
      if (span.kind !== "item" || parent === undefined) {
        bars?.hide(span);
        if (data.item === undefined && (span.kind === "batch" || span.progress !== undefined))
          print(span, end);
      } else if (event !== undefined) {
        // The event counts this item as failed, so its fallback must not count too.
        if (span.status === "failed") parent.data.fallbacks -= data.fallbacks;
        const { done, failed, total } = parent.progress as Progress;
        if (done + failed !== total) showIfDue(parent, end);
      }
    },
  });
}

function read({ name, start, status, progress, data }: Span<Counts>, time: number): Reading {
  const { done = 0, failed = 0, resumed = 0, resumedFallbacks = 0, total } = progress ?? {};
  const elapsedMs = time - start;
  const ended = done + failed;
  // Items from before a resume count as done, but not toward the rate.
  const perMs = ended > resumed && elapsedMs > 0 ? (ended - resumed) / elapsedMs : undefined;
  const figures = [];
  if (total !== undefined)
    figures.push(`${formatCount(ended)}/${formatCount(total)} (${Math.floor((100 * ended) / total)}%)`);
  else if (progress !== undefined) figures.push(`${formatCount(done)} done`);
  if (perMs !== undefined) figures.push(formatRate(1000 * perMs));
  const failures = failed + resumedFallbacks + data.fallbacks;
  if (failures > 0) figures.push(`${formatCount(failures)} failed`);
  if (data.retries > 0) figures.push(counted(data.retries, "retry", "retries"));
  if (resumed > 0) figures.push(`resumed at ${formatCount(resumed)}`);
  if (status === "succeeded" || (status === "failed" && ended === total))
    figures.push(`took ${formatDuration(elapsedMs)}`);
  else if (status !== "running")
    figures.push(`${status === "failed" ? "stopped" : status} after ${formatDuration(elapsedMs)}`);
  else if (total === undefined || perMs === undefined) figures.push(`${formatSeconds(elapsedMs)} so far`);
  else figures.push(`${formatSeconds((total - ended) / perMs)} left`);
  return { name: clipName(name, LONGEST_NAME), share: total && ended / total, figures: figures.join(", ") };
}

function formatRate(perSecond: number): string {
  const [rate, unit] = perSecond < 1 ? [60 * perSecond, "min"] : [perSecond, "s"];
  return `${formatCount(Number(rate.toFixed(rate < 10 ? 1 : 0)))}/${unit}`;
}

function formatSeconds(ms: number): string {
  return formatDuration(Math.max(1, Math.round(ms / 1000)) * 1000);
}
