import { UsageError } from "../common/errors.js";
import type { Hooks } from "../graph/context.js";
import { DEFINITION, type Definition } from "../graph/definition.js";
import { DEFAULT_HOOKS, HOOK_NAMES, overrides } from "../graph/hooks.js";
import { FieldGuard, fieldOf, listFields, type Field, type Fields } from "./field-guard.js";
import type { Locals } from "./locals.js";

/** The `maker` of a definition whose hooks run on an object of each run's own. */
export interface InstanceMaker {
  /** What its instances have copies of. */
  fields(): Record<string, unknown>;
  make(definition: Definition, params: object, locals: Locals): Hooks;
}

/** The object that a node's hooks run on in one run or pass. */
export function instanceFor(definition: Definition, params: object, locals: Locals): Hooks {
  return (
    (definition.maker as InstanceMaker | undefined)?.make(definition, params, locals) ?? definition.target
  );
}

export function fieldsOf({ maker }: Definition): Record<string, unknown> {
  return (maker as InstanceMaker | undefined)?.fields() ?? {};
}

/** Gives a user's node its instances, and returns what its constructor is to return. */
export function guard(definition: Definition): object {
  const { target, name, options } = definition;
  const maker = new (options.isolate === false ? OwnInstance : NodeInstances)(target as Hooks & Fields, name);
  definition.maker = maker;
  maker.definition = definition;
  if (maker instanceof OwnInstance) Object.defineProperty(target, DEFINITION, { value: definition });
  return (definition.node = maker.node as Hooks & Fields);
}

const prototypes = new WeakMap<object, object>();

/** It hides the node's `params` accessor, since a plain field is faster. */
function prototypeOfInstances(node: object): object {
  const base = Object.getPrototypeOf(node) as object;
  let prototype = prototypes.get(base);
  if (prototype === undefined)
    prototypes.set(base, (prototype = Object.create(base, { params: { writable: true } }) as object));
  return prototype;
}

const PARAMS = Symbol("params");

/** A flow's nodes get the params that it began with, so new ones would be dropped. One accessor for all is fastest. */
const FIXED_PARAMS: PropertyDescriptor & ThisType<Fields> = {
  enumerable: true,
  configurable: true,
  get() {
    return this[PARAMS];
  },
  set() {
    throw new UsageError(
      "a flow's nodes would not get these params. Use ctx.local, or return them from a batch flow's prep.",
    );
  },
};

/** Makes a node's instances. Each has the node's class, the run's params, and a copy of the node's data. */
class NodeInstances extends FieldGuard implements InstanceMaker {
  readonly node: Fields = new Proxy(this.target, this);
  protected override listed: Field[] | undefined = [];
  private prototype: object | undefined = undefined;
  private hasHooks: boolean | undefined = undefined;
  /** The keys that have been assigned through a setter. */
  private setters: (string | symbol)[] | undefined = undefined;

  fields(): Record<string, unknown> {
    const values = this.list.filter(({ descriptor }) => descriptor === undefined || "value" in descriptor);
    return Object.fromEntries(values.map(({ key, value }) => [key, value]));
  }

  make(definition: Definition, params: object, locals: Locals): Hooks {
    if (definition.start !== undefined && !this.callsOwnCode()) return definition.target;
    const instance = Object.create((this.prototype ??= prototypeOfInstances(this.target))) as Hooks & Fields;
    if (definition.start === undefined) instance.params = params;
    else
      Object.defineProperty(
        Object.defineProperty(instance, PARAMS, { value: params }),
        "params",
        FIXED_PARAMS,
      );
    instance[DEFINITION] = definition;
    locals.copyFields(instance, this.list, this.name);
    if (this.setters !== undefined) this.checkSetters(instance, this.setters);
    locals.watch(this, instance);
    return instance;
  }

  /** Whether a flow has a hook of its own. One that had none may have been given one since, as by a spy. */
  private callsOwnCode(): boolean {
    const { target } = this;
    this.hasHooks ??= HOOK_NAMES.some((hook) => overrides(target as Hooks & Fields, hook));
    return (
      this.hasHooks ||
      target.prep !== DEFAULT_HOOKS.prep ||
      target.post !== DEFAULT_HOOKS.post ||
      target.execFallback !== DEFAULT_HOOKS.execFallback
    );
  }

  private checkSetters(instance: Fields, keys: (string | symbol)[]): void {
    const lost = keys.find((key) => {
      try {
        return instance[key] === undefined && this.node[key] !== undefined;
      } catch {
        // A getter may need what only a hook gives it.
        return false;
      }
    });
    if (lost === undefined) return void (this.setters = undefined);
    throw new UsageError(
      `this.${String(lost)} of "${this.name}" is kept outside the node, as in a WeakMap, where the instance that ` +
        "each run gets cannot find it. Keep it in a field, or pass { isolate: false }.",
    );
  }

  // Constructors mostly add and assign ordinary fields. These traps do that at a fifth of the general cost.

  override defineProperty(target: Fields, key: string | symbol, field: PropertyDescriptor): boolean {
    const isOrdinary = field.writable && field.enumerable && field.configurable;
    return (isOrdinary && this.assign(key, field.value)) || super.defineProperty(target, key, field);
  }

  set(target: Fields, key: string | symbol, value: unknown, receiver: object): boolean {
    if (receiver === this.node && this.assign(key, value)) return true;
    if (key !== "params" && key in target && !Object.hasOwn(target, key) && !this.setters?.includes(key))
      (this.setters ??= []).push(key);
    return Reflect.set(target, key, value, receiver);
  }

  private assign(key: string | symbol, value: unknown): boolean {
    const { target, listed } = this;
    if (listed === undefined || !this.isIdle) return false;
    const position =
      key in target ? listed.findLastIndex((field) => field.key === key && !field.descriptor) : listed.length;
    if (position < 0) return false;
    listed[position] = fieldOf(key, (target[key] = value));
    return true;
  }
}

/** With `isolate: false` the node has no proxy, and is its own instance. Only its `params` are guarded. */
class OwnInstance extends NodeInstances {
  override readonly node = this.target;

  override get list(): Field[] {
    return listFields(this.target);
  }

  override refusal(): UsageError {
    return new UsageError(
      `"${this.name}" has isolate: false, so this.params are not the run's. Read ctx.params.`,
    );
  }

  override make({ target }: Definition, params: object, locals: Locals): Hooks {
    locals.watch(this, { params });
    return target;
  }
}
