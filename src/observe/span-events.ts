import { endedCall } from "../support/ended-call.js";
import { errorInfoOf, type ErrorInfo } from "./errors.js";
import { clip } from "./format.js";
import { formatPayload, LONGEST_PAYLOAD, type Payloads } from "./payload.js";
import type { EventOf, SpanEvent } from "./spans.js";

/** When an attempt may begin, and how long its span has waited for limiters by then. */
export type Due = { due: number; queuedMs: number };
/** An attempt that failed, and when the next was due. Without `waitMs`, the fallback came next. */
type Attempt = Due & { time: number; attempt: number; waitMs?: number; error: ErrorInfo };
export type Call = EventOf<"model:call" | "tool:call"> & { error?: ErrorInfo; payloads: Payloads };
/** One emitted value (`pieces` is 0), or consecutive pieces of text joined together. */
export type Emit = { label: string; start: number; time: number; text: string; pieces: number };

/** Attempts, calls and emits each have this limit, so that none can crowd out another. */
export const MOST_EVENTS = 200;

/** What a trace keeps of the events within one span. */
export class SpanEvents {
  readonly attempts: Attempt[] = [];
  readonly calls: Call[] = [];
  readonly emits: Emit[] = [];
  readonly leftOut = { attempts: 0, calls: 0, emits: 0 };
  /** Kept apart from the list, which may be full. */
  lastAttempt: Attempt | undefined = undefined;

  add(event: SpanEvent, keepsPayloads: boolean, queuedMs: number): void {
    if (event.type === "emit") this.addEmit(event);
    else if (event.type === "node:retry" || event.type === "node:fallback") {
      const { time, error } = event;
      const [attempt, waitMs] = "waitMs" in event ? [event.attempt, event.waitMs] : [event.attempts];
      const due = time + (waitMs ?? 0);
      this.lastAttempt = { time, due, attempt, waitMs, queuedMs, error: errorInfoOf(error) };
      if (this.hasRoom("attempts")) this.attempts.push(this.lastAttempt);
    } else if (this.hasRoom("calls")) {
      const payloads: Payloads = {};
      for (const [title, value] of Object.entries((keepsPayloads && endedCall.values?.()) || {}))
        if (value !== undefined) payloads[title] = formatPayload(value);
      const error = event.error === undefined ? undefined : errorInfoOf(event.error);
      this.calls.push({ ...event, error, payloads });
    }
  }

  private addEmit({ time, data }: EventOf<"emit">): void {
    const { type, text: part, tool } = Object(data) as Record<string, unknown>;
    const piece = type === "text" ? part : data;
    const last = this.emits.at(-1);
    const isText = typeof piece === "string";
    // A new attempt starts plain strings again. An agent goes on with its text, or else emits "retry".
    const since = type === "text" ? 0 : (this.lastAttempt?.time ?? 0);
    if (isText && last?.pieces && last.time > since && this.leftOut.emits === 0) {
      if (last.text.length <= LONGEST_PAYLOAD) last.text += clip(piece, LONGEST_PAYLOAD);
      last.time = time;
      last.pieces++;
    } else if (this.hasRoom("emits")) {
      const text = formatPayload(isText ? piece : data);
      const name = [type, tool].filter((word) => typeof word === "string").join(" ");
      const label = isText ? "text" : clip(name, 100) || "emit";
      this.emits.push({ label, start: time, time, text, pieces: Number(isText) });
    }
  }

  private hasRoom(list: keyof SpanEvents["leftOut"]): boolean {
    if (this[list].length === MOST_EVENTS) this.leftOut[list]++;
    return this.leftOut[list] === 0;
  }
}
