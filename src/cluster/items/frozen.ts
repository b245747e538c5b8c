import { isSameList, type Members, type Shape } from "../../durable/internal.js";
import { UsageError } from "../../internal.js";

const FROZEN_COPIES = "With distribute: true, exec gets frozen copies of its item, params and fields";

/** `Object.freeze` does not protect these types, so their copies get a prototype whose mutators throw. */
const PROTOTYPES = new Map<string, object>(
  [Map, Set, Date].map((type) => {
    const changes = Object.getOwnPropertyNames(type.prototype).filter((key) =>
      /^(set|add|delete|clear|getOrInsert)/.test(key),
    );
    const refuse = (key: string) => (): never => {
      throw refusal(`it called ${key}() on a ${type.name}`);
    };
    const own = [["constructor", type], ...changes.map((key) => [key, refuse(key)])] as [string, unknown][];
    const properties = Object.fromEntries(own.map(([key, value]) => [key, { value }]));
    return [type.name, Object.create(type.prototype as object, properties) as object];
  }),
);

/** How V8 and JavaScriptCore word a write to a frozen object. */
const FROZEN_WRITE =
  /read.?only property|not extensible|^Cannot (delete|redefine) property|^Unable to delete/;

export interface Frozen {
  value: unknown;
  /** Bytes and URLs cannot be frozen, so this gives an error if one has been changed. */
  findChange: () => UsageError | undefined;
}

/** Whether its members may be any values. An error's are left out, since a copy may list others than its original. */
export function holdsValues({ layout, name }: Shape): boolean {
  return layout === "fields" || layout === "map" || name === "Array" || name === "Set";
}

/** `objects` are all that `value` leads to. */
export function freeze(value: unknown, objects: Map<object, Shape>): Frozen {
  const watched: [object, Shape, Members][] = [];
  for (const [object, shape] of objects) {
    // A regular expression stays writable, since matching sets its `lastIndex`.
    if (shape.name === "RegExp") continue;
    if (shape.layout === "bytes" || shape.name.startsWith("URL"))
      watched.push([object, shape, shape.membersOf(object)]);
    else {
      if (PROTOTYPES.has(shape.name)) Reflect.setPrototypeOf(object, PROTOTYPES.get(shape.name) as object);
      Object.freeze(object);
    }
  }
  const findChange = (): UsageError | undefined => {
    const [changed] = watched.find(([object, shape, was]) => !isSameList(was, shape.membersOf(object))) ?? [];
    return changed && refusal(`it changed a ${changed.constructor.name}`);
  };
  return { value, findChange };
}

/** Turns the TypeError of a write to a frozen object into a `UsageError`, which retries and fallbacks do not hide. */
export function explainFrozen(error: unknown): unknown {
  for (const link of withCauses(error) as Set<Error | undefined>) {
    if (link instanceof UsageError && link.message.startsWith(FROZEN_COPIES)) return link;
    if (link?.name === "TypeError" && FROZEN_WRITE.test(link.message)) return refusal(link.message);
  }
  return error;
}

/** What was thrown, and all that its `cause` and `errors` lead to. */
export function withCauses(thrown: unknown): Set<unknown> {
  const chain = new Set([thrown]);
  for (const link of chain) {
    const { cause, errors } = Object(link) as AggregateError;
    for (const inner of [cause].concat(errors)) if (inner) chain.add(inner);
  }
  return chain;
}

function refusal(what: string): UsageError {
  return new UsageError(
    `${FROZEN_COPIES} (${what}). Return the ` +
      "value and write it in post, or mark a cache with share(), which makes it each worker's own. The same " +
      "holds for execFallback, if the error's class is not in classes.",
  );
}
