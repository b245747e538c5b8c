import type { Hooks } from "../graph/context.js";
import { DEFINITION, type Definition, type Wirable } from "../graph/definition.js";
import { DEFAULT_HOOKS } from "../graph/hooks.js";
import { FieldGuard, fieldOf, guardedPrototype, withoutGuards } from "./field-guard.js";
import type { Fields, Locals } from "./locals.js";

/** The `recipe` of a generated node whose instances hold the user's data, such as a workflow's fields. */
export interface InstanceMaker {
  /** What its instances have copies of. */
  fields(): Record<string, unknown>;
  make(locals: Locals): Hooks;
}

/** How one node's instances are made. */
interface Recipe {
  prototype: object;
  /** The prototype that the node itself gets with a guard. */
  guarded: object;
  /** Fields that are symbols, accessors or not enumerable, which assignment would not copy. */
  oddKeys: PropertyKey[] | undefined;
  searches: number;
  guard: FieldGuard | undefined;
  /** By the position of its field, each object that has been found to be live, which is slow to find out. */
  live: unknown[] | undefined;
}

/**
 * Searching a node for odd keys costs as much as a step, so it ends after this many instances without any. They come
 * later than the constructor mostly as a test's stubs.
 */
const SEARCHES = 20;

const byClass = new WeakMap<object, Pick<Recipe, "prototype" | "guarded">>();

const guardOf = (node: Partial<Wirable>): FieldGuard | undefined =>
  (node[DEFINITION]?.recipe as Recipe | undefined)?.guard;

function recipeOf(definition: Definition): Recipe {
  const { node } = definition;
  const base = Object.getPrototypeOf(node) as object;
  let common = byClass.get(base);
  if (common === undefined) {
    // It hides the node's `params` accessor, since a plain field is faster.
    const prototype = Object.create(base, { params: { writable: true } }) as object;
    byClass.set(base, (common = { prototype, guarded: guardedPrototype(base, guardOf) }));
  }
  return (definition.recipe = {
    prototype: common.prototype,
    guarded: common.guarded,
    oddKeys: undefined,
    searches: SEARCHES,
    guard: undefined,
    live: undefined,
  });
}

function oddKeysOf({ node }: Definition, guard: FieldGuard | undefined): PropertyKey[] | undefined {
  let oddKeys: PropertyKey[] | undefined;
  for (const key of Reflect.ownKeys(node)) {
    if (key === DEFINITION) continue;
    const field = fieldOf(node, key, guard);
    if (typeof key === "symbol" || !field.enumerable || !("value" in field)) (oddKeys ??= []).push(key);
  }
  return oddKeys;
}

/** The object that hooks run on: it has the node's class, the run's params, and a copy of the node's data. */
export function instanceFor(definition: Definition, params: object, locals: Locals): Hooks {
  const { node, adapter, options } = definition;
  if (adapter !== undefined && options.isolate !== true)
    return (definition.recipe as InstanceMaker | undefined)?.make(locals) ?? node;
  // A flow with no hook of its own calls none of its code.
  const { prep, post, execFallback } = DEFAULT_HOOKS;
  if (definition.start && node.prep === prep && node.post === post && node.execFallback === execFallback)
    return node;
  const recipe = (definition.recipe as Recipe | undefined) ?? recipeOf(definition);
  if (options.isolate === false) {
    locals.watch((recipe.guard ??= new FieldGuard(node, definition.name)), { params });
    return node;
  }

  const instance = Object.create(recipe.prototype) as Hooks & Fields;
  instance.params = params;
  instance[DEFINITION] = definition;
  const { guard } = recipe;
  if (guard !== undefined) withoutGuards(() => copyFields(instance, definition, recipe, locals));
  // Code can be tied to a node only through an object or a function that the node holds.
  else if (!copyFields(instance, definition, recipe, locals) && !options.retryIf) return instance;
  locals.watch(
    guard ?? (recipe.guard = new FieldGuard(node, definition.name).install(recipe.guarded)),
    instance,
  );
  return instance;
}

/** Tells whether any field holds more than a primitive. */
function copyFields(instance: Fields, definition: Definition, recipe: Recipe, locals: Locals): boolean {
  const { node, name } = definition;
  const keys = Object.keys(node);
  if (recipe.searches > 0 || recipe.oddKeys !== undefined) {
    recipe.searches--;
    recipe.oddKeys = oddKeysOf(definition, recipe.guard);
  }
  const { oddKeys } = recipe;
  let hasObjects = oddKeys !== undefined;
  locals.beginNode();
  for (let position = 0; position < keys.length; position++) {
    const key = keys[position] as string;
    if (oddKeys?.includes(key)) continue;
    const value = (node as Hooks & Fields)[key];
    const isObject = typeof value === "object" && value !== null;
    const copy = isObject && value !== recipe.live?.[position] ? locals.copy(value, name, key) : value;
    if (isObject && copy === value) (recipe.live ??= [])[position] = value;
    instance[key] = copy;
    hasObjects ||= isObject || typeof value === "function";
  }
  if (oddKeys !== undefined) {
    for (const key of oddKeys) {
      const field = fieldOf(node, key, recipe.guard);
      const copy = "value" in field ? { value: locals.copy(field.value, name, key) } : {};
      Object.defineProperty(instance, key, { ...field, ...copy });
    }
  }
  return hasObjects;
}

/** The ordinary fields of a node itself, also while it is running. */
export function fieldsOf({ node, recipe }: Definition): Record<string, unknown> {
  if (recipe !== undefined && "make" in (recipe as object)) return (recipe as InstanceMaker).fields();
  const fields: Fields = {};
  withoutGuards(() => {
    for (const key of Object.keys(node))
      if (!(recipe as Recipe | undefined)?.oddKeys?.includes(key)) fields[key] = Reflect.get(node, key);
  });
  return fields;
}

/** `params` of the node itself. Code that reads them there during a run would not get the run's. */
export function ownParams(definition: Definition): object {
  (definition.recipe as Recipe | undefined)?.guard?.check("params", undefined);
  return (definition.params ??= {});
}
