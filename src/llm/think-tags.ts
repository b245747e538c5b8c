// Open models write their reasoning before the answer, between these tags. Where the chat template holds the
// opening tag, the reply has only the closing one.
const OPEN = "<think>";
const CLOSE = "</think>";

/**
 * Where the answer starts, or 0 if there is no reasoning. An answer may mention the closing tag. So without an opening
 * tag or `startsWithReasoning`, it counts only at the end of a line or, in JSON, outside quotes.
 */
export function endOfReasoning(text: string, { isJson = false, startsWithReasoning = false, isCut = false }) {
  const at = text.indexOf(CLOSE);
  // A complete reply with neither tag is an answer. In JSON mode, for example, a server allows nothing else.
  const isOpened = text.trimStart().startsWith(OPEN) || (startsWithReasoning && (at >= 0 || isCut));
  if (at < 0) return isOpened ? text.length : 0;
  const [before, after] = [text.slice(0, at), text.slice(at + CLOSE.length)];
  const quotes = before.slice(before.lastIndexOf("\n") + 1).replace(/\\.|[^"]/g, "");
  const endsLine = /^[ \t\r]*(\n|$)/.test(after);
  const closes = isJson ? endsLine || quotes.length % 2 === 0 : endsLine && !before.includes(OPEN);
  return isOpened || closes ? text.length - after.trimStart().length : 0;
}

/** Holds back the reasoning at the start of a stream. */
export class ReasoningFilter {
  private state: "start" | "thinking" | "gap" | "answer";
  private held = "";

  constructor(startsWithReasoning = false) {
    this.state = startsWithReasoning ? "thinking" : "start";
  }

  /** Takes the next chunk, and returns the text that can now be shown. */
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

  /** At the end of the stream: the whole answer if it was held back for a tag that never came. */
  rest(answer: string): string {
    return this.state === "answer" ? "" : answer;
  }
}
