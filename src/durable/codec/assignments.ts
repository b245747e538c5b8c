import { firstDifference, type Members } from "./edits.js";
import type { Link } from "./links.js";
import { entriesOf } from "./pairing.js";
import { ARRAY } from "./shapes.js";

/** A list that has grown has the key `length`. */
export type Assignment = [holder: object, key: unknown, value: unknown];

const FEW_KEYS = 64;

/** Which keys of objects and maps have been set, and which lists have grown, since `clear`. */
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

  /** Those made to the links that `isIncluded`. All keys of `whole` count as assigned, if it has few. */
  *list(isIncluded: (link: Link) => boolean, whole: Link | undefined): Generator<Assignment> {
    const changed = new Map([...this.changed].filter(([link]) => isIncluded(link)));
    if (whole?.shape.layout === "fields" && (whole.members as Members).length <= 2 * FEW_KEYS)
      changed.set(whole, [[], 0]);
    for (const [{ object, members = [], shape }, [before, length]] of changed) {
      if (shape === ARRAY) {
        if (members.length > length) yield [object, "length", members.length];
        continue;
      }
      const start = Math.min(firstDifference(before, members), length) & ~1;
      const earlier = entriesOf(before.slice(start, length));
      for (const [key, value] of entriesOf(members.slice(start)))
        if (!earlier.has(key) || !Object.is(earlier.get(key), value)) yield [object, key, value];
    }
  }
}
