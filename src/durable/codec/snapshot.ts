import { isSameList, type Members } from "./edits.js";
import type { Shape } from "./shapes.js";

/** The members of some objects at one moment, whether or not they are stored. */
export class Snapshot {
  private readonly objects = new Map<object, [Shape, Members]>();

  add(object: object, shape: Shape): void {
    const members = shape.membersOf(object);
    this.objects.set(object, [shape, members === object ? members.slice() : members]);
  }

  has(object: object): boolean {
    return this.objects.has(object);
  }

  membersOf(object: object): Members | undefined {
    return this.objects.get(object)?.[1];
  }

  /** Whether it has the object, and that is still the same. */
  holds(object: object): boolean {
    const [shape, members] = this.objects.get(object) ?? [];
    const now = shape?.membersOf(object);
    return now !== undefined && (now === members || isSameList(now, members as Members));
  }

  /** Those that have changed since. */
  changed(): object[] {
    const changed = [];
    for (const object of this.objects.keys()) if (!this.holds(object)) changed.push(object);
    return changed;
  }
}
