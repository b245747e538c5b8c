import { firstDifference, type Members } from "./edits.js";
import type { Link } from "./links.js";
import { entriesOf } from "./pairing.js";
import { ARRAY, FIELDS, OWN_CLASS } from "./shapes.js";

/**
 * A short list, Set or Map has the key {@link WHOLE}, and its members as the value. A long list that has grown has the
 * key `length`, and a long Set has its members as keys. A key that has been deleted has the value {@link ABSENT}.
 */
export type Assignment = [holder: object, key: unknown, value: unknown, earlier?: unknown];

// Reuses the codec's own symbols, which can be stored and cannot clash with a user's value.
export const ABSENT = FIELDS;
export const WHOLE = OWN_CLASS;

/** Storing a long queue whole at each `shift` would take quadratic space. */
const MOST_IN_WHOLE = 32;

/** What has been set, added or deleted since `clear`. */
export class Assignments {
  /** Each changed object's earlier members. Their count is kept too, since the writer appends to that list in place. */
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
      const width = shape.layout === "list" ? 1 : 2;
      if (shape.layout !== "fields" && members.length <= MOST_IN_WHOLE * width)
        yield [object, WHOLE, members];
      else if (shape !== ARRAY) yield* byKey(object, before.slice(0, length), members, width);
      else if (members.length > length) yield [object, "length", members.length];
    }
  }
}

/** `width` is 2 where members come as key and value. */
function* byKey(object: object, before: Members, after: Members, width: number): Generator<Assignment> {
  const start = firstDifference(before, after) & -width;
  const [earlier, now] = [before, after].map((members) =>
    width === 2
      ? entriesOf(members.slice(start))
      : new Map(members.slice(start).map((member) => [member, true])),
  ) as [Map<unknown, unknown>, Map<unknown, unknown>];
  for (const [key, value] of now) {
    const old = earlier.has(key) ? earlier.get(key) : ABSENT;
    if (!Object.is(old, value)) yield [object, key, value, old];
  }
  for (const [key, old] of earlier) if (!now.has(key)) yield [object, key, ABSENT, old];
}
