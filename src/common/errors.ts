import { brand } from "./brand.js";

/** The base of every error that this library makes. */
export class FlowError extends Error {
  override name = "FlowError";
  static {
    brand(this, "FlowError");
  }
}

/** Throw this from `exec` when trying again cannot help. It goes straight to `execFallback`. */
export class PermanentError extends FlowError {
  override name = "PermanentError";
  static {
    brand(this, "PermanentError");
  }
}

/** A mistake in the program, such as a bad option or an unknown action. It skips retry and fallback. */
export class UsageError extends FlowError {
  override name = "UsageError";
  static {
    brand(this, "UsageError");
  }
}

/** A run, an attempt or a wait took longer than its `timeoutMs`. */
export class TimeoutError extends FlowError {
  override name = "TimeoutError";
  static {
    brand(this, "TimeoutError");
  }
}

/** `onEvent` threw. The run went on to its end, and `result` is what it would have returned. */
export class ListenerError extends FlowError {
  override name = "ListenerError";
  static {
    brand(this, "ListenerError");
  }

  constructor(
    cause: unknown,
    readonly result: unknown,
  ) {
    super(`The run finished, but its onEvent listener threw: ${messageOf(cause)}`, { cause });
  }
}

/** Where in a node's life a failure happened. `"route"` is the way into or out of the node. */
export type Phase = "prep" | "exec" | "fallback" | "post" | "route";

/** What a {@link NodeError} says about its failure. */
export interface Failure {
  node: string;
  path: string;
  phase: Phase;
  attempts: number;
  cause: unknown;
  /** Stands in the message for the cause's own text. */
  summary?: string;
}

/** A node failed and nothing recovered. `cause` is what was thrown. */
export class NodeError extends FlowError {
  override name = "NodeError";
  static {
    brand(this, "NodeError");
  }
  readonly node: string;
  readonly path: string;
  readonly phase: Phase;
  readonly attempts: number;
  /** In a batch: the position of the item that failed. */
  index: number | undefined;
  /** In a batch: the results that were finished, by position. */
  declare completed: Map<number, unknown> | undefined;
  /** In a batch with `failFast: false`: the error of each item that failed, by position. */
  declare failed: Map<number, NodeError> | undefined;

  constructor({ node, path, phase, attempts, cause, summary = messageOf(cause) }: Failure) {
    const place = path === node ? "" : ` (${path})`;
    const tries = attempts > 1 && phase !== "post" ? ` after ${attempts} attempts` : "";
    super(`Node "${node}"${place} failed in ${phase}${tries}: ${summary}`, { cause });
    this.node = node;
    this.path = path;
    this.phase = phase;
    this.attempts = attempts;
  }
}

/** Sets a field that loggers and JSON leave out, such as a batch's results or what a user or a model has written. */
export function hide<Thrown extends object>(error: Thrown, field: string, value: unknown): Thrown {
  return Object.defineProperty(error, field, {
    value,
    enumerable: false,
    writable: true,
    configurable: true,
  });
}

/** An error that says the same, and then `more`. */
export function copyOf(error: NodeError, more = ""): NodeError {
  const copy = Object.defineProperties(
    new NodeError(error as Failure),
    Object.getOwnPropertyDescriptors(error),
  );
  copy.message += more;
  copy.stack = error.stack?.replace(error.message, () => copy.message);
  return copy;
}

/** A failure as one of a batch's `failed`. A copy, since the error of an inner run that several runs await reaches them all. */
export function failureAt(error: NodeError, index: number | undefined): NodeError {
  return Object.assign(copyOf(error), { index: error.index ?? index });
}

/** The original behind a failure that may have come out of an inner run. */
export function originalOf(error: unknown): unknown {
  return error instanceof NodeError ? error.cause : error;
}

/** Whether this is a mistake in the program, which no retry, fallback or error edge may hide. */
export function isMistake(error: unknown): boolean {
  return originalOf(error) instanceof UsageError;
}

/** Readable text for anything that can be thrown. */
export function messageOf(thrown: unknown): string {
  if (typeof thrown !== "object" || thrown === null) return String(thrown);
  const { message, errors } = thrown as Partial<AggregateError>;
  // Node reports a refused connection so, with an error for each address.
  if (message === "" && Array.isArray(errors)) return errors.slice(0, 3).map(messageOf).join("; ");
  if (typeof message === "string") return message;
  try {
    return JSON.stringify(thrown);
  } catch {
    return describe(thrown);
  }
}

/** Names a wrong value in a message, without printing data that may be large or secret. */
export function describe(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value.length > 40 ? `${value.slice(0, 40)}…` : value);
  if (typeof value === "function") return "a function";
  if (typeof value !== "object" || value === null) return String(value);
  return Array.isArray(value) ? "an array" : "an object";
}

/** Lists names in a message. */
export function quoted(names: Iterable<string>): string {
  return Array.from(names, (name) => `"${name}"`).join(", ");
}
