import { firstDifference, type Members } from "./edits.js";
import type { Link } from "./links.js";
import { entriesOf } from "./pairing.js";
import { ARRAY, FIELDS } from "./shapes.js";

/** A list that has grown has the key `length`, and a key that has been deleted the value {@link ABSENT}. */
export type Assignment = [holder: object, key: unknown, value: unknown];

/** One of the codec's own marks, so it can be stored and is no user's value. */
export const ABSENT = FIELDS;

/** Which keys of objects and maps have been set or deleted, and which lists have grown, since `clear`. */
export class Assignments {
  /** The members of each before that, and how many those were: a list of members may be added to. */
  private readonly changed = new Map<Link, [before: Members, length: number]>();

  /** Call before a link's members are replaced. */
  note(link: Link, before: Members): void {
    const { shape } = link;
    const hasKeys = shape === ARRAY || shape.layout === "fields" || shape.layout === "map";
    if (hasKeys && !this.changed.has(link)) this.changed.set(link, [before, before.length]);
  }

  clear(): void {
    if (this.changed.size > 0) this.changed.clear();
  }

  /** Those made to the links that `isIncluded`. */
  *list(isIncluded: (link: Link) => boolean): Generator<Assignment> {
    for (const [link, [before, length]] of this.changed) {
      const { object, members = [], shape } = link;
      if (!isIncluded(link)) continue;
      if (shape === ARRAY) {
        if (members.length > length) yield [object, "length", members.length];
        continue;
      }
      const start = Math.min(firstDifference(before, members), length) & ~1;
      const earlier = entriesOf(before.slice(start, length));
      for (const [key, value] of entriesOf(members.slice(start))) {
        if (!earlier.has(key) || !Object.is(earlier.get(key), value)) yield [object, key, value];
        earlier.delete(key);
      }
      for (const key of earlier.keys()) yield [object, key, ABSENT];
    }
  }
}
