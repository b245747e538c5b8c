import type { Classes } from "./classes.js";
import type { Members } from "./edits.js";
import { OBJECT, shape, type Shape } from "./shapes.js";

/** For data that can be copied but not stored, such as an object with a getter or a symbol key. */
const DESCRIBED = shape({
  ...OBJECT,
  holds: undefined,
  flawOf: () => undefined,
  membersOf: (object) =>
    Reflect.ownKeys(object).flatMap((key) => {
      const field: { value?: unknown; get?: unknown } = Object.getOwnPropertyDescriptor(object, key) ?? {};
      return [key, field.get ?? field.value];
    }),
});

/** A snapshot of a run's copy of a field or param, to tell later whether a hook has touched it. It compares by identity. */
export class Pristine {
  readonly objects: object[] = [];
  private readonly shapes: Shape[] = [];
  private readonly members: Members[] = [];

  private constructor(readonly value: unknown) {}

  /** `undefined` if `copy` differs from `original` already. An object that both hold is live, and is skipped. */
  static of(copy: unknown, original: unknown, classes: Classes): Pristine | undefined {
    const pristine = new Pristine(copy);
    const seen = new Set<unknown>();
    for (const pairs = [copy, original]; pairs.length > 0;) {
      const [other, one] = [pairs.pop() as object, pairs.pop() as object];
      if (Object.is(one, other) || seen.has(one)) continue;
      const own = classes.shapeOf(one);
      if (!own?.isPlain || own !== classes.shapeOf(other)) return undefined;
      const shape = own.flawOf(one, true) ? DESCRIBED : own;
      const members = shape.membersOf(one).slice();
      const others = shape.membersOf(other);
      if (members.length !== others.length) return undefined;
      seen.add(one);
      pristine.objects.push(one);
      pristine.shapes.push(shape);
      pristine.members.push(members);
      members.forEach(
        (member, position) => Object.is(member, others[position]) || pairs.push(member, others[position]),
      );
    }
    return pristine;
  }

  matches(value: unknown): boolean {
    const { objects, members } = this;
    return (
      Object.is(value, this.value) &&
      this.shapes.every(({ holds }, position) =>
        holds(objects[position] as object, members[position] as Members),
      )
    );
  }
}
