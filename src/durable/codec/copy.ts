import type { Classes } from "./classes.js";
import type { Closure } from "./objects.js";
import { ARRAY, FIELDS, isObject, OBJECT, type Shape } from "./shapes.js";

/** A deep copy of data. Live values, errors and what never changes stay as they are. */
export function copy<Value>(root: Value, classes: Classes): Value {
  if (!isObject(root)) return root;
  const copies = new Map<object, object>();
  const unfilled: [Shape, original: object, copy: object][] = [];
  function copyOf(value: unknown): unknown {
    if (!isObject(value)) return value;
    let made = copies.get(value);
    if (made !== undefined) return made;
    const shape = classes.shapeOf(value);
    if (shape === undefined || shape.layout === "error" || shape.isImmutable) return value;
    made = shape === OBJECT ? { ...value } : shape.create(shape.fixed > 0 ? shape.membersOf(value) : []);
    copies.set(value, made);
    unfilled.push([shape, value, made]);
    return made;
  }

  const result = copyOf(root) as Value;
  for (let next = unfilled.pop(); next !== undefined; next = unfilled.pop()) {
    const [shape, original, made] = next;
    if (shape === OBJECT) {
      const fields = made as Record<string, unknown>;
      for (const key in fields) if (typeof fields[key] === "object") fields[key] = copyOf(fields[key]);
    } else {
      const members = shape.membersOf(original);
      if (shape !== ARRAY || members[0] === FIELDS) shape.fill(made, members.map(copyOf));
      else for (const member of members) (made as unknown[]).push(copyOf(member));
    }
    if (!Object.isExtensible(original)) close(made, closureOf(original, shape));
  }
  return result;
}

/** How far an object is closed. A closed typed array counts as frozen if it is empty, but bytes cannot be frozen. */
export function closureOf(object: object, shape: Shape): Closure | undefined {
  if (Object.isExtensible(object) || shape.layout === "bytes") return undefined;
  return Object.isFrozen(object) ? "freeze" : Object.isSealed(object) ? "seal" : "preventExtensions";
}

export function close(object: object, closure: Closure | undefined): void {
  if (closure !== undefined) (Object[closure] as (target: object) => object)(object);
}
