import { describe, messageOf } from "../internal.js";
import { clip } from "./format.js";

/** An error as text. The error object is not kept, since it can hold a whole request or batch in memory. */
export interface ErrorInfo {
  summary: string;
  causes: string[];
  stack: string | undefined;
}

type Thrown =
  Partial<Record<"name" | "message" | "stack" | "cause" | "code" | "errors", unknown>> | null | undefined;

const LONGEST_MESSAGE = 2000;
const MOST_CAUSES = 10;

/** Checks the name, since the error of a stored event may be plain data. */
export function isNodeError(error: unknown): boolean {
  return (error as Thrown)?.name === "NodeError";
}

export function originalOf(error: unknown): Thrown {
  return (isNodeError(error) ? (error as Thrown)?.cause : error) as Thrown;
}

/** The only parts of an error that are safe to show. Its other fields often hold a whole request. */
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

/** The chain of causes. It includes the members of an `AggregateError`, unless `messageOf` already lists them. */
function causesOf(error: unknown): Thrown[] {
  // Iterating a `Set` visits entries added on the way, and never one twice, so a cycle of causes ends.
  const chain = new Set([originalOf(error)]);
  for (const link of chain) {
    const members = link?.name === "AggregateError" && link.message ? link.errors : undefined;
    for (const cause of [link?.cause].concat(members))
      if (cause !== undefined && chain.size <= MOST_CAUSES) chain.add(originalOf(cause));
  }
  return [...chain].slice(1);
}

/** An error on one line, with its last cause unless the message already quotes that. */
export function formatWithCause(error: unknown): string {
  const [text, cause] = [formatError(error), causesOf(error).at(-1)];
  const isNews = typeof cause?.message === "string" && !text.includes(messageOf(cause));
  return isNews ? `${text}, caused by ${formatError(cause)}` : text;
}

export function errorInfoOf(error: unknown): ErrorInfo {
  return { summary: formatError(error), causes: causesOf(error).map(formatError), stack: stackOf(error) };
}
