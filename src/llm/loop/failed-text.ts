// A repeated hook gets a failed loop's error from the store. Without the text that came first, it would go on with none.
import type { Execution, FlowEvent } from "../../internal.js";
import type { LoopState } from "./state.js";

/** Stores the text that a loop has streamed to its hook together with the loop's failure, and gives it again. */
export class FailedText {
  private readonly pieces: string[] = [];
  /** A loop whose failure is recorded does not start. */
  private hasStarted = false;

  constructor(
    private readonly hook: Execution,
    private readonly read: (text: string) => unknown,
  ) {}

  readonly onChunk = (text: string): unknown => {
    this.pieces.push(text);
    return this.read(text);
  };

  /** Takes the events of the loop's run. Its end is recorded in the same tick, and so in the same write. */
  onEvent(event: FlowEvent, { id }: LoopState): void {
    const { hook } = this;
    if (event.type === "run:start") this.hasStarted = true;
    if (event.type === "run:end" && event.status === "failed" && this.hasStarted)
      hook.run.journal?.note(hook, `text ${id}`, JSON.stringify(this.pieces));
  }

  async replay({ id }: LoopState, signals: readonly AbortSignal[]): Promise<void> {
    const { hook } = this;
    const stored = this.hasStarted ? undefined : hook.run.journal?.note(hook, `text ${id}`);
    for (const piece of JSON.parse(stored ?? "[]") as string[]) {
      if (!signals.some(({ aborted }) => aborted)) await this.read(piece);
    }
  }
}
