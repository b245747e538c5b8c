import { escapeName, timestamp, type FlowEvent } from "../internal.js";
import { CONVERSATION } from "../support/storable.js";
import { decodeValue, encodeValue, type HeapOptions } from "./codec/index.js";
import type { EventRecord } from "./format.js";

/** A record that tells a caller in another process whether its answer was accepted. `follow` skips it. */
export const REPLY = "reply";

/** Every `Error` is storable. Any other thrown value that is not storable is stored as a string. */
export function encodeError(error: unknown, options: HeapOptions): string {
  try {
    return encodeValue(error, "error", options);
  } catch {
    return encodeValue(String(error), "error");
  }
}

/** A batch stores an `item:end` for every item, so to save space its details are a list in this order. */
const OF_ITEM = [
  "index",
  "done",
  "failed",
  "resumed",
  "resumedFallbacks",
  "total",
  "attempts",
  "durationMs",
] as const;

export function encodeEvent(event: FlowEvent, options: HeapOptions): EventRecord {
  if (event.type === "item:end")
    return ["event", event.type, event.path, event.node, event.time, OF_ITEM.map((key) => event[key])];
  const { type, path, node, time, parent, runId, ...rest } = event;
  const details: Record<string, unknown> = rest;
  // Each attempt and each level has an event, and each would store an agent's whole conversation again.
  if (details.error !== undefined)
    details.error = encodeError(details.error, { ...options, omits: CONVERSATION });
  if (type === "emit") details.data = encodeValue(details.data, "the emitted data", options);
  return ["event", type, path, node, time, details];
}

/** The events of a call that fails before its flow has run. */
export function failedCall(
  name: string,
  error: unknown,
  time = timestamp(),
): [start: FlowEvent, end: FlowEvent] {
  const base = { node: name, path: escapeName(name), parent: undefined, runId: 0, time };
  return [
    { ...base, type: "run:start" },
    { ...base, type: "run:end", status: "failed", error, durationMs: 0 },
  ];
}

export function decodeEvent(
  [, type, path, node, time, stored]: EventRecord,
  options: HeapOptions,
): FlowEvent {
  const details: Record<string, unknown> = Array.isArray(stored)
    ? Object.fromEntries(OF_ITEM.map((key, at) => [key, stored[at] ?? undefined]))
    : { ...stored };
  for (const key of ["error", "data"])
    if (key in details) details[key] = decodeValue(details[key] as string, options);
  const parent = /^(.*)(?:\[\d+]|\/[^/[]*)$/s.exec(path)?.[1];
  return { type, node, path, parent, runId: 0, time, ...details } as FlowEvent;
}
