import { UsageError, type FlowEvent } from "../internal.js";
import { formatPayload } from "./payload.js";
import { errorInfoOf } from "./errors.js";
import type { Recorder, RunRecord, Stored } from "./recorder.js";
import { followSpans, type EventOf } from "./spans.js";

/** What a trace takes from the result of a durable run's `get`. */
export interface RunState {
  id?: string;
  status: string;
  wakeAt?: Date;
  /** A question's id is the path of its step. */
  questions?: readonly { id: string; question: unknown }[];
}

/**
 * Records a durable run's calls (each `start`, `answer` or worker's turn) as one run. The time between them is cut out,
 * or a wait of days would hide all the work. A step that is open at the end of one call continues in the next.
 */
export async function recordStored(
  recorder: Recorder,
  events: Iterable<FlowEvent> | AsyncIterable<FlowEvent>,
  state: RunState | undefined,
): Promise<void> {
  const listener = followSpans(recorder);
  const { id, wakeAt, questions = [] } = state ?? {};
  const stored: Stored = { id, wakeAt, gaps: [], upcoming: new Map(), unfinished: new Map() };
  let run: RunRecord | undefined;
  /** The end of the latest call. It is held back, since another call may follow. */
  let lastEnd: EventOf<"run:end"> | undefined;

  for await (const event of events) {
    if (run === undefined) {
      if ((event as Partial<FlowEvent> | null)?.type !== "run:start") break;
      listener(event);
      [run] = recorder.running;
      (run as RunRecord).stored = stored;
    } else if (event.type === "run:start") {
      const ms = event.time - run.idleMs - run.now;
      const reason = lastEnd?.status ?? "interrupted";
      const error = reason === "failed" ? errorInfoOf(lastEnd?.error) : undefined;
      stored.gaps.push({ time: run.now, ms, reason, error });
      run.idleMs += ms;
      lastEnd = undefined;
      for (const span of run.root.openInside()) {
        span.isSuspended = true;
        span.queue(false, run.now);
        span.data.wasCutOff ||= reason !== "paused";
        // A resumed step does not sit out the rest of a retry's wait.
        const last = span.data.events?.lastAttempt;
        if (last) last.due = Math.min(last.due, run.now);
      }
    } else {
      const ms = Math.max(0, event.time - run.idleMs - run.now);
      // A fork or a cancellation adds a zero-length end. No work is known to have led up to it.
      const isAdded = event.type === "run:end" && event.durationMs === 0;
      if (isAdded || lastEnd !== undefined) run.idleMs += ms;
      else run.now += ms;
      if (isAdded && !lastEnd) for (const { data } of run.root.openInside()) data.wasCutOff = true;
      const shifted = { ...event, runId: run.id, time: run.now };
      if (shifted.type === "run:end") lastEnd = shifted;
      else listener(shifted);
    }
  }
  if (run === undefined)
    throw new UsageError(
      `loadTrace() takes a run's events from its first, a "run:start", as runs.follow(id) gives them. A run that has never started has no events to show.`,
    );

  if (recorder.limits.payloads) {
    const open = new Map(run.root.openInside().map((span) => [span.path, span.data]));
    for (const { id, question } of questions) {
      const data = open.get(id);
      if (data !== undefined) data.payloads = { Question: formatPayload(question) };
    }
  }
  const isCancelled =
    state?.status === "cancelled" || (lastEnd?.error as Error | undefined)?.name === "CancelledError";
  const status = isCancelled ? "cancelled" : lastEnd?.status;
  const { name: node, path } = run.root;
  if (status !== undefined)
    listener({ ...lastEnd, type: "run:end", node, path, runId: run.id, time: run.now, status } as FlowEvent);
}
