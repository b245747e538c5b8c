import { nextTurn, timestamp } from "../common/time.js";

const SLICE_MS = 8;
const LONGEST_STRIDE = 64;

/** Keeps a long run of instant hooks from starving timers and I/O, and seldom reads the clock to do so. */
export class TimeSlice {
  private stride: number;
  private untilCheck: number;
  private checkedAt = 0;
  private sliceStart = 0;
  private turn: Promise<unknown> | undefined = undefined;

  /** A run that can be cancelled starts out watching closely, in case its hooks are slow. */
  constructor(isCancellable: boolean) {
    this.untilCheck = this.stride = isCancellable ? 1 : 16;
  }

  /** Counts one piece of work, and gives a promise to wait for first if others are due a turn. */
  due(): Promise<unknown> | undefined {
    return --this.untilCheck > 0 ? undefined : (this.turn ?? this.check());
  }

  /** Call when others have just had a turn. */
  restart(): void {
    this.sliceStart = this.checkedAt = timestamp();
    this.untilCheck = this.stride;
  }

  private check(): Promise<unknown> | undefined {
    const now = timestamp();
    if (this.sliceStart === 0) this.sliceStart = now;
    else this.stride = now - this.checkedAt < 1 ? Math.min(this.stride * 2, LONGEST_STRIDE) : 1;
    this.checkedAt = now;
    if (now - this.sliceStart < SLICE_MS) {
      this.untilCheck = this.stride;
      return undefined;
    }
    return (this.turn = nextTurn().then(() => {
      this.turn = undefined;
      this.restart();
    }));
  }
}
