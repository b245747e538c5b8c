import { lockTimeoutOf, LONGEST_TIMER_MS, UsageError } from "../internal.js";
import type { Log } from "./log.js";
import type { Hook, Place } from "./place.js";

interface Hold {
  /** Whose record it waits for. */
  place: Place;
  hook: Hook;
  timer: ReturnType<typeof setTimeout>;
}

/**
 * Holds up the log while it has writes of an unfinished `prep` that cannot be kept apart from others'. That lasts
 * until the hook is sure not to run again: it is recorded, or something round it has dealt with its failure.
 */
export class Holds {
  private readonly all = new Set<Hold>();

  constructor(
    private readonly log: Log,
    private readonly refuse: (place: Place, error: UsageError) => void,
  ) {}

  add(hook: Hook): void {
    const { place } = hook;
    if (this.has(hook) || (place.frame ?? place.outer?.frame)?.isClosed) return;
    const timeoutMs = lockTimeoutOf(place.execution);
    const giveUp = (): void =>
      this.refuseFor(
        hook,
        `the rest of the run has waited for it for longer than lockTimeoutMs (${timeoutMs})`,
      );
    this.log.hold();
    this.all.add({ place, hook, timer: setTimeout(giveUp, Math.min(timeoutMs, LONGEST_TIMER_MS)) });
    this.log.excuse();
  }

  has(hook: Hook): boolean {
    return [...this.all].some((hold) => hold.hook === hook);
  }

  /** Whether a hold waits for `place`, which therefore cannot wait for the log. */
  needs(place: Place): boolean {
    for (const hold of this.all) if (place.isWithin(hold.place) || hold.place.isWithin(place)) return true;
    return false;
  }

  /** Call with the record of a hook, step or item. */
  release(place: Place): void {
    for (const hold of this.within(place)) {
      clearTimeout(hold.timer);
      this.all.delete(hold);
      this.log.release();
    }
  }

  /** `isKept` is for a failure that the run keeps for a later start, while it goes on. */
  fail(place: Place, isKept: boolean): void {
    for (const hold of this.within(place)) {
      hold.place = place.outer ?? place;
      if (isKept) this.refuseFor(hold.hook, "its failure cannot be taken back while other items go on");
      else this.log.excuse();
    }
  }

  end(): void {
    for (const { timer } of this.all) clearTimeout(timer);
  }

  private within(place: Place): Hold[] {
    return this.all.size === 0 ? [] : [...this.all].filter((hold) => hold.place.isWithin(place));
  }

  private refuseFor({ place }: Hook, outcome: string): void {
    const message = `it has written before its first await, and so ${outcome}. Make the write in ctx.lock, or move the awaited work to exec.`;
    this.refuse(place, new UsageError(message));
  }
}
