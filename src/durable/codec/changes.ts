import type { Classes } from "./classes.js";
import type { Members } from "./edits.js";
import type { Link, Links } from "./links.js";
import { isObject } from "./shapes.js";

/** The linked objects in `value`, now or before, that differ from how they were stored or last held. It writes nothing. */
export function findChanges(value: object, scan: number, { byObject }: Links, classes: Classes): object[] {
  const changed: object[] = [];
  const pending: Link[] = [];
  const unknown = new Set<object>();
  const meet = (members: Members): void => {
    for (const member of members) {
      if (!isObject(member)) continue;
      const link = byObject.get(member);
      if (link === undefined) unknown.add(member);
      else pending.push(link);
    }
  };
  const drain = (): void => {
    for (let link = pending.pop(); link !== undefined; link = pending.pop()) {
      const { object, shape, held, children } = link;
      if (link.isCut) meet([object]);
      if (link.isCut || shape.isImmutable || link.storedIn === scan || Math.abs(link.comparedIn) === scan)
        continue;
      const isSame = shape.holds(object, held ?? (link.members as Members));
      link.comparedIn = isSame && held === undefined ? scan : -scan;
      if (!isSame) changed.push(object);
      if (link.comparedIn < 0) meet(shape.membersOf(object));
      if (!isSame && held !== undefined) meet(held);
      if (children !== undefined) for (const child of children) pending.push(child);
    }
  };
  meet([value]);
  drain();
  for (const object of unknown) {
    meet(classes.shapeOf(object)?.membersOf(object) ?? []);
    drain();
  }
  return changed;
}
