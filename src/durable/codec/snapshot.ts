import { isSameList, type Members } from "./edits.js";
import type { Shape } from "./shapes.js";

/** How some objects stood at one moment, whether or not they are stored. */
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

  /** Those that have changed since. */
  changed(): object[] {
    const changed = [];
    for (const [object, [shape, members]] of this.objects) {
      const now = shape.membersOf(object);
      if (now !== members && !isSameList(now, members)) changed.push(object);
    }
    return changed;
  }
}
