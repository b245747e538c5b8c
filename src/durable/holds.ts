import { lockTimeoutOf, LONGEST_TIMER_MS, messageOf, originalOf, UsageError } from "../internal.js";
import type { Log } from "./log.js";
import type { Place } from "./place.js";

/** For the error message: what the hook has done, and the fix. */
const CAUSES = {
  awaits: ["written before its first await", "Make the write in ctx.lock, or move the awaited work to exec"],
  throws: [
    "changed shared data or taken a message, and then thrown to its pass's fallback",
    "Give the node an error edge, which makes its failure final",
  ],
};

interface Hold {
  /** The hold ends when this is recorded. It starts as `writer`, and moves outward with a failure. */
  place: Place;
  writer: Place;
  cause: keyof typeof CAUSES;
  timer: ReturnType<typeof setTimeout>;
}

/**
 * Some hooks write shared data and may still be called again. Later writes build on theirs, so nothing is stored
 * until such a hook is recorded, or its failure has been handled.
 */
export class Holds {
  private readonly all = new Set<Hold>();

  constructor(
    private readonly log: Log,
    private readonly refuse: (place: Place, error: UsageError) => void,
  ) {}

  add(place: Place, cause: Hold["cause"]): void {
    if (this.has(place) || (place.frame ?? place.outer?.frame)?.isClosed) return;
    const timeoutMs = place.isAlone ? Infinity : lockTimeoutOf(place.execution);
    const giveUp = (): void =>
      this.refuseFor(
        hold,
        `the rest of the run has waited for it for longer than lockTimeoutMs (${timeoutMs})`,
      );
    const timer = setTimeout(giveUp, Math.min(timeoutMs, LONGEST_TIMER_MS));
    const hold = { place, writer: place, cause, timer };
    this.log.hold();
    this.all.add(hold);
    this.log.excuse();
  }

  has(writer: Place): boolean {
    return [...this.all].some((hold) => hold.writer === writer);
  }

  /** Whether a hold waits for `place`, which therefore cannot wait for the log. */
  needs(place: Place): boolean {
    for (const hold of this.all) if (place.isWithin(hold.place) || hold.place.isWithin(place)) return true;
    return false;
  }

  /** A question inside held work could never be stored, and so never be answered. */
  refuseQuestion(place: Place): void {
    for (const hold of this.all)
      if (place.isWithin(hold.place)) this.refuseFor(hold, "the run cannot ask a question there");
  }

  /** Call when a hook, step or item is recorded. Ends the holds inside it. */
  release(place: Place): void {
    for (const hold of this.within(place)) {
      clearTimeout(hold.timer);
      this.all.delete(hold);
      this.log.release();
    }
  }

  /** Moves the holds of a failed place outward. `isKept` is for `failFast: false` and DAGs, where no handler would end them. */
  fail(place: Place, isKept: boolean, error: unknown): void {
    for (const hold of this.within(place)) {
      hold.place = place.outer ?? place;
      if (isKept)
        this.refuseFor(hold, `other work cannot go on after its failure (${messageOf(originalOf(error))})`);
      else this.log.excuse();
    }
  }

  end(): void {
    for (const { timer } of this.all) clearTimeout(timer);
  }

  within(place: Place): Hold[] {
    return this.all.size === 0 ? [] : [...this.all].filter((hold) => hold.place.isWithin(place));
  }

  private refuseFor({ writer, cause }: Hold, outcome: string): void {
    const [deed, fix] = CAUSES[cause];
    // The message has the path, since an error in a cancelled pass is not wrapped in a `NodeError`.
    this.refuse(writer, new UsageError(`${writer.execution.path} has ${deed}, and so ${outcome}. ${fix}.`));
  }
}
