/** Tracks the text of a reply that a reader has seen, so that a retried request does not show it twice. */
export class ShownText {
  private text = "";
  /** How much of that text the current request has reproduced. */
  position = 0;

  /** `show` gets new text. If a retry differs, `retract` is called and the reply is shown again from its start. */
  constructor(
    private readonly show: (text: string) => void,
    private readonly retract: () => void,
  ) {}

  add(chunk: string): void {
    const seen = this.text.slice(this.position, this.position + chunk.length);
    if (!chunk.startsWith(seen)) this.end();
    const fresh = chunk.slice(this.text.length - this.position);
    this.position += chunk.length;
    this.text += fresh;
    if (fresh !== "") this.show(fresh);
  }

  /** Retracts any text that the current request has not reproduced. */
  end(): void {
    if (this.position === this.text.length) return;
    this.text = this.text.slice(0, this.position);
    this.retract();
    if (this.text !== "") this.show(this.text);
  }

  /** Ends the reply, and starts the next one. */
  next(): void {
    this.end();
    this.text = "";
    this.position = 0;
  }
}
