import { describe, messageOf } from "../internal.js";
import { clip } from "./format.js";

/** An error as text. The error itself is not held, since it can lead to a whole request or batch. */
export interface ErrorInfo {
  summary: string;
  causes: string[];
  stack: string | undefined;
}

type Thrown =
  Partial<Record<"name" | "message" | "stack" | "cause" | "code" | "errors", unknown>> | null | undefined;

const LONGEST_MESSAGE = 2000;
const MOST_CAUSES = 10;

/** By name, since the error of a stored event may be plain data. */
export function isNodeError(error: unknown): boolean {
  return (error as Thrown)?.name === "NodeError";
}

function originalOf(error: unknown): Thrown {
  return (isNodeError(error) ? (error as Thrown)?.cause : error) as Thrown;
}

/** All that may be shown of something thrown. Its other fields often hold a whole request. */
export function nameAndMessage(error: unknown): { name: string; message: string } {
  const thrown = originalOf(error);
  const isData = typeof thrown === "object" && typeof thrown?.message !== "string";
  return {
    name: !isData && typeof thrown?.name === "string" ? thrown.name : "Error",
    message: isData ? `${describe(thrown)} was thrown` : clip(messageOf(thrown), LONGEST_MESSAGE),
  };
}

/** Its name and message, and its `code` where the message does not give that. */
export function formatError(error: unknown): string {
  const { name, message } = nameAndMessage(error);
  const code = originalOf(error)?.code;
  return `${name}: ${message}${typeof code === "string" && !message.includes(code) ? ` (${clip(code, 100)})` : ""}`;
}

export function stackOf(error: unknown): string | undefined {
  const stack = originalOf(error)?.stack;
  return typeof stack === "string" ? clip(stack, 2 * LONGEST_MESSAGE) : undefined;
}

/** Its `cause`, that one's `cause` and so on, with the members of an `AggregateError` whose message does not list them. */
function causesOf(error: unknown): Thrown[] {
  // A set's loop reaches what is added during it, and never an error twice.
  const chain = new Set([originalOf(error)]);
  for (const link of chain) {
    const members = link?.name === "AggregateError" && link.message ? link.errors : undefined;
    for (const cause of [link?.cause].concat(members))
      if (cause !== undefined && chain.size <= MOST_CAUSES) chain.add(originalOf(cause));
  }
  return [...chain].slice(1);
}

/** For one line: an error, and its last cause unless it quotes that. */
export function formatWithCause(error: unknown): string {
  const [text, cause] = [formatError(error), causesOf(error).at(-1)];
  const isNews = typeof cause?.message === "string" && !text.includes(messageOf(cause));
  return isNews ? `${text}, caused by ${formatError(cause)}` : text;
}

export function errorInfoOf(error: unknown): ErrorInfo {
  return { summary: formatError(error), causes: causesOf(error).map(formatError), stack: stackOf(error) };
}
