// Open models write their reasoning before the answer, between these tags. Where the chat template holds the
// opening tag, the reply has only the closing one.
const OPEN = "<think>";
const CLOSE = "</think>";

/**
 * Where the answer starts, or 0 if there is no reasoning. An answer may mention the closing tag, so one with no
 * opening tag counts only at the end of a line or, if the answer is JSON, outside quotes.
 */
export function endOfReasoning(text: string, isJson = false): number {
  const isOpened = text.trimStart().startsWith(OPEN);
  const at = text.indexOf(CLOSE);
  if (at < 0) return isOpened ? text.length : 0;
  const [before, after] = [text.slice(0, at), text.slice(at + CLOSE.length)];
  const quotes = before.slice(before.lastIndexOf("\n") + 1).replace(/\\.|[^"]/g, "");
  const endsLine = /^[ \t\r]*(\n|$)/.test(after);
  const closes = isJson ? endsLine || quotes.length % 2 === 0 : endsLine && !before.includes(OPEN);
  return isOpened || closes ? text.length - after.trimStart().length : 0;
}

/** Holds back the reasoning at the start of a stream. */
export class ReasoningFilter {
  private state: "start" | "thinking" | "gap" | "answer" = "start";
  private held = "";

  /** What can be shown, now that `chunk` has come. */
  pass(chunk: string): string {
    if (this.state === "answer") return chunk;
    this.held += chunk;
    if (this.state === "start") {
      const start = this.held.trimStart();
      if (start.startsWith(OPEN)) this.state = "thinking";
      else if (!OPEN.startsWith(start)) this.state = "answer";
    }
    if (this.state === "thinking") {
      const at = this.held.indexOf(CLOSE);
      this.held = this.held.slice(at < 0 ? -CLOSE.length : at + CLOSE.length);
      if (at >= 0) this.state = "gap";
    }
    if (this.state === "gap" && (this.held = this.held.trimStart()) !== "") this.state = "answer";
    return this.state === "answer" ? this.held : "";
  }

  /** At the stream's end, text that only looked like the start of a tag. */
  rest(): string {
    return this.state === "start" ? this.held : "";
  }
}
