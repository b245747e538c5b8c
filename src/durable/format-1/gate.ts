import { nextTurn } from "../../internal.js";
import type { Claim, Update } from "../store.js";

/**
 * Buffers writes until a format-1 run is known to fit its flow, so that a refused run stays unchanged.
 * No `exec` starts meanwhile, since each waits for the writes before it.
 */
export class Gate {
  private state: "before the run" | "checking" | "open" | "refused" = "before the run";
  private checks = 0;
  private onChecked: (() => void) | undefined;

  /** `held` has the entries to write before any new ones. */
  constructor(private readonly held: [entry: string, update: Update][]) {}

  guard(claim: Claim): Claim {
    const append = async (entry: string, update: Update): Promise<void> => {
      this.held.push([entry, update]);
      if (this.state === "before the run" && !update.release) return;
      if (this.state === "checking" && !update.release) await this.checked();
      if (this.state === "refused") return;
      this.state = "open";
      for (const write of this.held.splice(0)) await claim.append(...write);
    };
    return { run: claim.run, append, release: () => claim.release() };
  }

  start(): void {
    if (this.state === "before the run") this.state = "checking";
  }

  /** Delays writes until a hook's promise has settled, since its value may yet be refused. */
  waitFor<Value>(value: Value): Value {
    if (this.state !== "checking" || !(value instanceof Promise)) return value;
    const end = (): unknown => --this.checks === 0 && this.onChecked?.();
    this.checks++;
    value.then(end, end);
    return value;
  }

  /** Lets writes through. Call it when the run ends, or when a hook waits for a write and would deadlock. */
  open(): void {
    if (this.state === "checking") this.state = "open";
    this.onChecked?.();
  }

  refuse(): void {
    if (this.state !== "open") this.state = "refused";
    this.onChecked?.();
  }

  private async checked(): Promise<void> {
    await nextTurn();
    while (this.state === "checking" && this.checks > 0) {
      await new Promise<void>((resolve) => (this.onChecked = resolve));
      await nextTurn();
    }
  }
}
