import { checkOptions, is, NODE_RULES, UsageError, type NodeOptions, type Rules } from "../internal.js";
import { without } from "../support/front-end.js";

/** As a node's `goto`: the method chooses its successors, by returning `goto(target, data)`. */
export const DYNAMIC: unique symbol = Symbol.for("flow-nodes.dynamic");

/** Options of {@link node}. */
export interface MethodOptions extends Omit<NodeOptions, "name" | "isolate"> {
  /** Marks the one node that gets `run`'s input. */
  start?: boolean | undefined;
  /** The next node, several that run in parallel, or `DYNAMIC`. Default: the branch ends here. */
  goto?: string | readonly string[] | typeof DYNAMIC | undefined;
  /** All the nodes that a `DYNAMIC` node may choose. Default: any. */
  targets?: readonly string[] | undefined;
}

type NodeMethod<This> = (this: This, input: never, ctx: never) => unknown;

/** A method decorator, of the standard kind and of the `experimentalDecorators` kind. */
export interface NodeDecorator {
  <This>(method: NodeMethod<This>, context: ClassMethodDecoratorContext<This>): void;
  (prototype: object, name: string, descriptor: PropertyDescriptor): void;
}

const isNames = (value: unknown): boolean => Array.isArray(value) && value.every(is.name[0]);
const RULES: Rules = {
  start: is.boolean,
  goto: [
    (value) => value === DYNAMIC || is.name[0](value) || isNames(value),
    "a node's name, a list of names or DYNAMIC",
  ],
  targets: [isNames, "a list of nodes' names"],
  ...without(NODE_RULES, "name", "isolate"),
};
/** A standard decorator marks the function, so whatever replaces that before the class's first use hides the node. */
export const KEEP_NODE =
  "If a decorator or a spy wraps the method, write @node above it, or spy on an instance and not on the prototype.";
const RESERVED = ["run", "stats", "state", "on"];

/**
 * Each `@node`'s options. The key is the method for a standard decorator, which gets no class, and else the prototype.
 */
const declarations = new WeakMap<object, Map<string, MethodOptions>>();

/**
 * Makes a method of a `Workflow` one of its nodes. The method gets `(input, ctx)`, and what it returns is
 * its successors' input.
 *
 * @example
 * \@node({ goto: "report", maxAttempts: 3 }) async search(topic: string) { return find(topic); }
 */
export function node(options?: MethodOptions): NodeDecorator {
  if (typeof options === "function") throw new UsageError("Write @node(), with the parentheses.");
  checkOptions("@node", options, RULES);
  if (options?.targets !== undefined && options.goto !== DYNAMIC) {
    throw new UsageError("@node: targets needs goto: DYNAMIC. For fixed successors, list them in goto.");
  }
  const declared = { ...options };
  return (target: unknown, context: unknown, descriptor?: PropertyDescriptor): void => {
    const standard = typeof context === "object" ? (context as ClassMemberDecoratorContext) : undefined;
    const name = standard ? standard.name : context;
    const isPublicMethod = standard
      ? standard.kind === "method" && !standard.static && !standard.private
      : typeof descriptor?.value === "function" && typeof target === "object";
    if (!isPublicMethod || typeof name !== "string") {
      throw new UsageError(
        `@node cannot go on ${String(name)}. It takes a method that is neither static nor #private, and no field.`,
      );
    }
    if (RESERVED.includes(name)) {
      throw new UsageError(`A node cannot be named "${name}", which Workflow itself has. Rename the method.`);
    }
    const filed = declarations.get(target as object) ?? new Map<string, MethodOptions>();
    if (filed.has(name)) throw new UsageError(`"${name}" has @node twice. Put all of its options in one.`);
    declarations.set(target as object, filed.set(name, declared));
    standard?.addInitializer(function (this: unknown) {
      if (nodesOf(Object.getPrototypeOf(this) as object).has(name)) return;
      throw new UsageError(`The node "${name}" has been replaced. ${KEEP_NODE}`);
    });
  };
}

const found = new WeakMap<object, ReadonlyMap<string, MethodOptions>>();

/** A class's nodes, inherited ones first. An override without `@node` keeps the options that it inherits. */
export function nodesOf(prototype: object): ReadonlyMap<string, MethodOptions> {
  const known = found.get(prototype);
  if (known !== undefined) return known;
  const base = Object.getPrototypeOf(prototype) as object | null;
  const nodes = new Map(base === null ? [] : nodesOf(base));
  for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    const options = declarations.get(value as object)?.get(name) ?? declarations.get(prototype)?.get(name);
    if (options !== undefined) nodes.set(name, options);
  }
  found.set(prototype, nodes);
  return nodes;
}
