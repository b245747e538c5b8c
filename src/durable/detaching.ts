import type { Run } from "../internal.js";
import { addNew } from "./add-new.js";
import type { Heap } from "./codec/index.js";
import type { Place } from "./place.js";
import { givenTo, valuesIn } from "./reach.js";

/** Unlinks what a finished call has returned from the store, so that the hook's changes do not alter the call's record. */
export class Detacher {
  /** Earlier calls' objects that each running inner run uses, and how many runs use each. They stay linked. */
  private readonly borrowed = new Map<Run, object[]>();
  private readonly borrowers = new Map<object, number>();

  /** `firstId` is that of the first object that the hook's calls have stored. */
  constructor(
    private readonly heap: Heap,
    private readonly place: Place,
    private readonly firstId: number,
  ) {}

  /** Call as a run starts. Its own objects have the ids from `from` on. */
  borrow(run: Run, from: number): void {
    // The hook's first call has no earlier one to borrow from.
    if (from <= this.firstId) return;
    const { heap, borrowers } = this;
    const [seen, borrowed] = [new Set<object>(), [] as object[]];
    heap.walk(givenTo(run), (object) => {
      const id = heap.idOf(object) ?? from;
      if (!addNew(seen, object)) return false;
      if (id >= this.firstId && id < from) borrowed.push(object);
      return id >= from;
    });
    for (const object of borrowed) borrowers.set(object, (borrowers.get(object) ?? 0) + 1);
    if (borrowed.length > 0) this.borrowed.set(run, borrowed);
  }

  giveBack(run: Run): void {
    for (const object of this.borrowed.get(run) ?? []) {
      const others = (this.borrowers.get(object) as number) - 1;
      if (others > 0) this.borrowers.set(object, others);
      else this.borrowers.delete(object);
    }
    this.borrowed.delete(run);
  }

  /** Leaves out the objects before `from`, and those that `keep`, the hook's step or a run that is going leads to. */
  detach(value: unknown, from: number, keep: unknown[]): void {
    const { heap, place } = this;
    heap.forget(value, [keep, valuesIn(heap, { places: [place] }), [...this.borrowers.keys()]], from);
    if (place.hook) place.hook.madeSnapshot = undefined;
  }
}
