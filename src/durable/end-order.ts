import type { Frame } from "./image.js";
import { afterMicrotasks, type Log } from "./log.js";

/** Whether the end of a run is recorded. */
export function hasOutcome(frame: Frame): boolean {
  return frame.has("output") || frame.has("failure");
}

/** Call inside the record of an inner run's outcome. */
export function noteEnd(log: Log, frame: Frame | undefined): void {
  if (frame?.has("lap") !== true) return;
  const turn = (frame.parent?.number("turns") ?? 0) + 1;
  log.put(frame.parent, "turns", turn);
  log.put(frame, "turn", turn);
}

/** Ends a hook's recorded runs in the order in which they did, so that a race between them has the same winner. */
export class EndOrder {
  private readonly due: [turn: number, end: () => void][] = [];
  private isSorted = false;

  add(frame: Frame, end: () => void): void {
    this.isSorted = false;
    if (this.due.push([frame.number("turn") ?? 0, end]) === 1) afterMicrotasks(this.endNext);
  }

  private readonly endNext = (): void => {
    const { due } = this;
    if (!this.isSorted) due.sort(([one], [other]) => other - one);
    this.isSorted = true;
    const next = due.pop();
    next?.[1]();
    if (due.length > 0) afterMicrotasks(this.endNext);
  };
}
