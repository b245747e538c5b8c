import { brand, FlowError, hide, isRecord, PermanentError, type Usage } from "../internal.js";
import { storable } from "../support/storable.js";
import type { Message } from "./messages.js";

/** A request failed in a way that a retry may fix: 429, 5xx, a lost connection or a broken reply. */
export class ModelError extends FlowError {
  override name = "ModelError";

  constructor(
    message: string,
    /** The HTTP status, if the server refused the request. */
    readonly status?: number,
    /** The wait that the server asked for. */
    readonly retryAfterMs?: number,
    /** The provider's own code for the failure. */
    readonly code?: string,
  ) {
    super(message);
  }
}

/** A request failed in a way that trying again cannot fix, such as a wrong key or an untrusted certificate. */
export class PermanentModelError extends PermanentError {
  override name = "PermanentModelError";

  constructor(
    message: string,
    /** The HTTP status, if the server refused the request. */
    readonly status?: number,
    /** The provider's own code for the failure. */
    readonly code?: string,
    /** The kind of failure, named the same for every provider. */
    readonly reason?: "context-overflow" | "quota" | "refusal" | "length" | "content-filter",
  ) {
    super(message);
  }
}

/** A token limit, a full context or a content filter cut a reply short. */
export class CutReplyError extends PermanentModelError {
  override name = "CutReplyError";

  constructor(
    message: string,
    reason: PermanentModelError["reason"],
    /** The conversation so far. The cut reply is last, and none of its calls has run. */
    readonly messages: Message[],
    readonly usage: Usage,
  ) {
    super(message, undefined, undefined, reason);
    hide(this, "messages", messages);
  }
}

/** The model still called tools in its last allowed reply. Pass `messages` to `run` to continue. */
export class MaxStepsError extends FlowError {
  override name = "MaxStepsError";

  constructor(
    readonly steps: number,
    /** The conversation so far, with a result for every call. */
    readonly messages: Message[],
    readonly usage: Usage,
  ) {
    super(
      `The model was still calling tools when it reached maxSteps (${steps}). Raise maxSteps, or go on from conversationOf(error).`,
    );
    hide(this, "messages", messages);
  }
}

/** No reply fitted the schema of `object`, or `output`. */
export class InvalidOutputError extends FlowError {
  override name = "InvalidOutputError";

  constructor(
    readonly attempts: number,
    problem: string,
    /** The last reply, as the model wrote it. */
    readonly text: string,
    readonly usage: Usage,
  ) {
    const count = attempts === 1 ? "1 attempt" : `${attempts} attempts`;
    super(`The model gave no valid object in ${count}. Its last reply ${problem}`);
    hide(this, "text", text);
  }
}

// These names are part of the stored format.
const CLASSES = { ModelError, PermanentModelError, CutReplyError, MaxStepsError, InvalidOutputError };
for (const [name, type] of Object.entries(CLASSES)) {
  brand(type, name);
  storable<object>(name, type);
}

/** An error and its causes, outermost first. `room` ends a cycle. */
export function causesOf(error: unknown, room = 8): Record<string, unknown>[] {
  return isRecord(error) && room > 0 ? [error, ...causesOf(error.cause, room - 1)] : [];
}
