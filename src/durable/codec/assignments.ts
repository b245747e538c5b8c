import { firstDifference, type Members } from "./edits.js";
import type { Link } from "./links.js";
import { entriesOf } from "./pairing.js";
import { ARRAY, FIELDS } from "./shapes.js";

/**
 * In a list, the key is a position and the value lists the members from there on. In a Set, the key is a member.
 * A key that has been deleted has the value {@link ABSENT}.
 */
export type Assignment = [holder: object, key: unknown, value: unknown];

/** One of the codec's own marks, so it can be stored and is no user's value. */
export const ABSENT = FIELDS;

/** Keeping the rest of a long queue each time that it is shortened would take the square of its length. */
const LONGEST_REST = 100;

/** What has been set, added or deleted since `clear`. */
export class Assignments {
  /** The members of each before that, and how many those were: a list of members may be added to. */
  private readonly changed = new Map<Link, [before: Members, length: number]>();

  /** Call before a link's members are replaced. */
  note(link: Link, before: Members): void {
    const { shape } = link;
    const hasKeys =
      shape === ARRAY || shape.name === "Set" || shape.layout === "fields" || shape.layout === "map";
    if (hasKeys && !this.changed.has(link)) this.changed.set(link, [before, before.length]);
  }

  clear(): void {
    if (this.changed.size > 0) this.changed.clear();
  }

  /** Those made to the links that `isIncluded`. */
  *list(isIncluded: (link: Link) => boolean): Generator<Assignment> {
    for (const [link, [before, length]] of this.changed) {
      const { object, members = [], shape } = link;
      if (!isIncluded(link) || members[0] === FIELDS) continue;
      const start = Math.min(firstDifference(before, members), length) & (shape.layout === "list" ? -1 : ~1);
      const [old, now] = [before.slice(start, length), members.slice(start)];
      if (shape === ARRAY) {
        if (old.length === 0 ? now.length > 0 : now.length <= LONGEST_REST) yield [object, start, now];
        continue;
      }
      const entries =
        shape.layout === "list" ? (set: Members) => new Map(set.map((member) => [member, true])) : entriesOf;
      const earlier: Map<unknown, unknown> = entries(old);
      for (const [key, value] of entries(now)) {
        if (!earlier.has(key) || !Object.is(earlier.get(key), value)) yield [object, key, value];
        earlier.delete(key);
      }
      for (const key of earlier.keys()) yield [object, key, ABSENT];
    }
  }
}
