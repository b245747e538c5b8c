export type Text = string | EditedText;

/** A text that keeps the start and the end of another. Spelling out every version would take quadratic memory. */
export class EditedText {
  readonly length: number;

  /** `head` and `tail` are how many characters of `base` come before and after `middle`. */
  constructor(
    private base: Text,
    private middle: string,
    private head = base.length,
    private tail = 0,
  ) {
    this.length = head + middle.length + tail;
  }

  toString(): string {
    const pieces: string[] = [];
    // A stack, since a text may have been edited more often than calls can nest.
    const pending: [Text, from: number, to: number][] = [[this, 0, this.length]];
    for (let next = pending.pop(); next !== undefined; next = pending.pop()) {
      const [text, from, to] = next;
      if (from >= to) continue;
      if (typeof text === "string") {
        pieces.push(text.slice(from, to));
        continue;
      }
      const { base, middle, head, tail, length } = text;
      const shift = base.length - length;
      pending.push(
        [base, Math.max(from, length - tail) + shift, to + shift],
        [middle, Math.max(from - head, 0), Math.min(to - head, middle.length)],
        [base, from, Math.min(to, head)],
      );
    }
    // Later edits of this text then need go back no further.
    [this.middle, this.head, this.tail] = ["", this.length, 0];
    return (this.base = pieces.join(""));
  }
}
