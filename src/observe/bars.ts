type Stream = NodeJS.WriteStream;

/** What a bar shows: its name, the share that is done if that is known, and the figures. */
export type Reading = { name: string; share: number | undefined; figures: string };

export const REDRAW_MS = 100;
const MOST_BARS = 8;
const WIDEST_BAR = 24;
const NARROWEST_BAR = 6;

/** The bars at the foot of one terminal. All listeners share them, or they would draw over each other. */
export class Bars {
  private static readonly byStream = new WeakMap<Stream, Bars>();
  private readonly shown = new Map<object, () => Reading>();
  private rowsDrawn = 0;
  /** The program's last output did not end its line, so drawing now would overwrite it. */
  private isMidLine = false;
  /** The stream's original `write`, which bypasses the wrapper that `printAbove` installs. */
  private readonly write: (text: string) => unknown;
  private cleanUps: (() => void)[] = [];

  private constructor(private readonly stream: Stream) {
    this.write = stream.write.bind(stream);
  }

  static on(stream: Stream): Bars {
    const bars = Bars.byStream.get(stream) ?? new Bars(stream);
    Bars.byStream.set(stream, bars);
    return bars;
  }

  /** Draws now, since a synchronous batch never lets the timer fire. */
  show(key: object, read: () => Reading): void {
    if (this.shown.size === 0) this.start();
    if (this.shown.size < MOST_BARS) this.shown.set(key, read);
    this.draw();
  }

  hide(key: object): void {
    if (!this.shown.delete(key)) return;
    this.draw();
    if (this.shown.size === 0) for (const cleanUp of this.cleanUps) cleanUp();
  }

  private start(): void {
    const { stream } = this;
    const timer = setInterval(() => this.draw(), REDRAW_MS).unref();
    const others = [process.stdout, process.stderr].filter(({ isTTY }) => isTTY);
    const streams = others.some((each) => each === stream) ? others : [stream];
    this.isMidLine = false;
    this.cleanUps = [() => clearInterval(timer), ...streams.map((each) => this.printAbove(each))];
  }

  /** Wraps `write` so that the program's output goes above the bars. Returns a function that unwraps it. */
  private printAbove(stream: Stream): () => void {
    const original = Reflect.get(stream, "write");
    const write = (stream.write = (...args: unknown[]): boolean => {
      this.draw([]);
      const isReady = Reflect.apply(original, stream, args) as boolean;
      const text = String(args[0]);
      if (text !== "") this.isMidLine = !text.endsWith("\n");
      this.draw();
      return isReady;
    });
    return () => {
      if (stream.write === write) stream.write = original;
    };
  }

  private draw(bars = this.isMidLine ? [] : [...this.shown.values()]): void {
    if (this.rowsDrawn + bars.length === 0) return;
    const erase = this.rowsDrawn > 0 ? `\u001b[${this.rowsDrawn}A\r\u001b[J` : "";
    const rows = bars.map((read) => `${format(read(), this.stream.columns || 80)}\n`);
    // Wrapping is off within this one write, so that each bar takes one row.
    this.write(`${erase}\u001b[?7l${rows.join("")}\u001b[?7h`);
    this.rowsDrawn = rows.length;
  }
}

function format({ name, share, figures }: Reading, columns: number): string {
  const width = Math.min(WIDEST_BAR, columns - name.length - figures.length - 3);
  if (share === undefined || width < NARROWEST_BAR) return `${name} ${figures}`;
  const full = Math.floor(share * width);
  return `${name} ${"█".repeat(full)}${"░".repeat(width - full)} ${figures}`;
}
