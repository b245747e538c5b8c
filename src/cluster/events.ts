import { encodeValue, type HeapOptions } from "../durable/internal.js";
import { describe, messageOf, type FlowEvent } from "../internal.js";

/** Encodes an event for another process. Data that cannot be copied is replaced by a message, so that no run fails. */
export function packEvent(event: FlowEvent, options: HeapOptions): string {
  try {
    return encodeValue(event, "event", options);
  } catch (problem) {
    const note = "error" in event ? { error: describe(event.error) } : { data: `[${messageOf(problem)}]` };
    return encodeValue({ ...event, ...note }, "event", options);
  }
}
