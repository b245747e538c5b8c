import { Copier } from "../common/clone.js";
import { messageOf, UsageError } from "../common/errors.js";
import type { Hooks } from "../graph/context.js";
import { DEFINITION, type Definition, type Wirable } from "../graph/definition.js";
import { DEFAULT_HOOKS } from "../graph/hooks.js";
import { FieldGuard, Traps, withoutGuards, type Watch } from "./field-guard.js";
import type { Scope } from "./scope.js";

const MOST_VALUES = 1_000_000;

type Fields = Record<PropertyKey, unknown>;

/** What belongs to one run or, in a batch flow, to one pass. */
export class Locals {
  /** `ctx.local`. */
  local: Record<string, unknown> | undefined = undefined;
  /** One for the fields of all nodes, so that data that two of them hold stays one object. */
  copier: Copier | undefined = undefined;
  private watches: Watch[] | undefined = undefined;
  private onStop: (() => void) | undefined = undefined;

  constructor(private readonly scope: Scope) {}

  /** Has `guard` compare with this instance until the run or pass has ended. */
  watch(guard: FieldGuard, instance: object): void {
    (this.watches ??= []).push(guard.watch(instance));
    // Work that is cancelled may never come to its end.
    if (this.onStop === undefined || this.scope.isStopped)
      this.scope.watch((this.onStop ??= () => this.release()));
  }

  release(): void {
    if (this.watches === undefined) return;
    this.scope.unwatch(this.onStop as () => void);
    for (const watch of this.watches) watch.end();
    this.watches = undefined;
  }

  /** Copies a field of a node. */
  copy(value: unknown, owner: string, key: PropertyKey): unknown {
    const copier = (this.copier ??= new Copier(true, MOST_VALUES));
    const copy = copier.copy(value);
    if (copier.allowance >= 0) return copy;
    throw new UsageError(
      `The field ${String(key)} of "${owner}" would take the values that are copied for each run past ` +
        `${MOST_VALUES}. Mark it with share(), and it is passed by reference.`,
    );
  }

  /** Gives `instance` a copy of each field, and tells whether any may hold something live. */
  copyAll(instance: object, fields: Fields, owner: string): boolean {
    const copier = (this.copier ??= new Copier(true));
    copier.allowance = MOST_VALUES;
    for (const key of Reflect.ownKeys(fields)) (instance as Fields)[key] = this.copy(fields[key], owner, key);
    return copier.hasMetLive;
  }
}

/** The `recipe` of a generated node whose instances hold the user's data, such as a workflow's fields. */
export interface InstanceMaker {
  /** What its instances have copies of. */
  fields(): Record<string, unknown>;
  make(locals: Locals): Hooks;
}

/** How one node's instances are made. */
interface Recipe {
  prototype: object;
  traps: Traps;
  /** Fields that are symbols, accessors or not enumerable, which assignment would not copy. */
  oddKeys: PropertyKey[] | undefined;
  guard: FieldGuard | undefined;
}

const NAME: PropertyDescriptor & ThisType<Wirable> = {
  get() {
    return this[DEFINITION].name;
  },
  set(value: unknown) {
    Object.defineProperty(this, "name", { value, writable: true, enumerable: true, configurable: true });
  },
};

const byClass = new WeakMap<object, Pick<Recipe, "prototype" | "traps">>();

const guardOf = (node: Partial<Wirable>): FieldGuard | undefined =>
  (node[DEFINITION]?.recipe as Recipe | undefined)?.guard;

function recipeOf(definition: Definition): Recipe {
  const { node } = definition;
  const base = Object.getPrototypeOf(node) as object;
  let common = byClass.get(base);
  if (common === undefined) {
    // It hides the node's `params` accessor, since a plain field is faster, and spares each instance a `name`.
    const prototype = Object.create(base, {
      params: { writable: true },
      ...(!("name" in base) && { name: NAME }),
    }) as object;
    byClass.set(base, (common = { prototype, traps: new Traps(base, guardOf) }));
  }
  let oddKeys: PropertyKey[] | undefined;
  for (const key of Object.getOwnPropertyNames(node)) {
    const field = Object.getOwnPropertyDescriptor(node, key) as PropertyDescriptor;
    if (!field.enumerable || !("value" in field)) (oddKeys ??= []).push(key);
  }
  for (const key of Object.getOwnPropertySymbols(node)) if (key !== DEFINITION) (oddKeys ??= []).push(key);
  return (definition.recipe = {
    prototype: common.prototype,
    traps: common.traps,
    oddKeys,
    guard: undefined,
  });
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
    guard ?? (recipe.guard = new FieldGuard(node, definition.name).install(recipe.traps)),
    instance,
  );
  return instance;
}

/** Tells whether any field holds more than a primitive. */
function copyFields(instance: Fields, definition: Definition, recipe: Recipe, locals: Locals): boolean {
  const { node, name } = definition;
  const { oddKeys } = recipe;
  let hasObjects = oddKeys !== undefined;
  if (locals.copier !== undefined) locals.copier.allowance = MOST_VALUES;
  for (const key of Object.keys(node)) {
    if (oddKeys?.includes(key)) continue;
    const value = (node as Hooks & Fields)[key];
    if (key === "name" && value === name) continue;
    const isObject = typeof value === "object" && value !== null;
    instance[key] = isObject ? locals.copy(value, name, key) : value;
    hasObjects ||= isObject || typeof value === "function";
  }
  if (oddKeys !== undefined) {
    for (const key of oddKeys) {
      const field = recipe.guard?.fields.get(key) ?? Object.getOwnPropertyDescriptor(node, key) ?? {};
      const copy = "value" in field ? { value: locals.copy(field.value, name, key) } : {};
      Object.defineProperty(instance, key, { ...field, ...copy });
    }
  }
  return hasObjects;
}

/** The ordinary fields of a node itself, also while it is running. */
export function fieldsOf({ node, name, recipe }: Definition): Record<string, unknown> {
  if (recipe !== undefined && "make" in (recipe as object)) return (recipe as InstanceMaker).fields();
  const fields: Fields = {};
  withoutGuards(() => {
    for (const key of Object.keys(node))
      if (!(recipe as Recipe | undefined)?.oddKeys?.includes(key)) fields[key] = Reflect.get(node, key);
  });
  if (fields.name === name) delete fields.name;
  return fields;
}

/** `params` of the node itself. Code that reads them there during a run would not get the run's. */
export function ownParams(definition: Definition): object {
  (definition.recipe as Recipe | undefined)?.guard?.check("params", undefined);
  return (definition.params ??= {});
}

/** As V8, JavaScriptCore, SpiderMonkey and the compilers' stand-ins for `#private` put it. */
const PRIVATE_ACCESS =
  /whose class did not declare it|^Receiver must be an instance of class|^Cannot (read from|write to) private field$|^Cannot access (invalid private field|private method)|^can't (access|set) private field|^Private element is not present|private field on non-instance/;

/** Turns the runtime's complaint about `#private` members of a per-run instance into one that names the fix. */
export function explainPrivateAccess(error: unknown, isOnInstance: boolean): unknown {
  const isTypeError = (error as { name?: unknown } | null | undefined)?.name === "TypeError";
  if (!isOnInstance || !isTypeError || !PRIVATE_ACCESS.test(messageOf(error))) return error;
  return new UsageError(
    "#private members are out of reach of the instance that each run gets. Use TypeScript's `private`, " +
      "or pass { isolate: false } and read ctx.params.",
    { cause: error },
  );
}
