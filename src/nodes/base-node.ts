import { keepName } from "../common/brand.js";
import { cloneData } from "../common/clone.js";
import { describe, UsageError, type NodeError } from "../common/errors.js";
import { checkOptions, NODE_RULES, type NodeOptions, type Rules } from "../common/options.js";
import type { AnyParams } from "../graph/context.js";
import {
  DEFINITION,
  Definition,
  definitionOf,
  ON_ERROR,
  type Mode,
  type Wirable,
} from "../graph/definition.js";
import { DefaultHooks } from "../graph/hooks.js";
import type { FieldGuard } from "../runtime/field-guard.js";
import { guard } from "../runtime/instances.js";
import { checkParams } from "../runtime/params.js";
import { runAsync, runSync, type RunOptions } from "../runtime/run.js";
import type { Checked, Sound, StateProblem } from "./checks.js";
import type { EdgeProblem, Origin, OriginOf, RouteProblem, SharedUpTo } from "./edge-checks.js";
import type { ActionOf, GivenParams, GivenShared, Needs, Part, RunResult, Takes } from "./types.js";
import {
  edgeOf,
  END,
  wireNext,
  wireOn,
  type Chained,
  type Edges,
  type Labelled,
  type Target,
} from "./wiring.js";

/** All that tells one of the library's classes from another. */
export interface Preset extends Mode {
  rules: Rules;
}

const PRESET = Symbol("preset");

/** Gives one of the library's classes its name, and what it changes about its base class. */
export function preset(
  target: abstract new (...args: never[]) => unknown,
  name: string,
  changes?: Partial<Preset>,
): void {
  const inherited = Reflect.get(target, PRESET) as Preset | undefined;
  keepName(target, name);
  Reflect.set(target, PRESET, {
    isAsync: false,
    batch: undefined,
    startPool: undefined,
    isWait: false,
    ...inherited,
    ...changes,
  });
}

/** Not a field, which each run would have to copy. A subclass may still have a field of that name. */
const NAME: PropertyDescriptor & ThisType<Partial<Wirable>> = {
  get() {
    return this[DEFINITION]?.name;
  },
  set(value: unknown) {
    Object.defineProperty(this, "name", { value, writable: true, enumerable: true, configurable: true });
  },
};

/**
 * What every node and flow extends: the hooks, params, wiring and `run`.
 *
 * @example
 * class Upcase extends BaseNode {
 *   exec({ text }: { text: string }) { return text.toUpperCase(); }
 * }
 * new Upcase().setParams({ text: "hi" }).run(); // "HI"
 */
export class BaseNode<Shared = unknown, Params = AnyParams> extends DefaultHooks<Shared> {
  static {
    preset(this, "BaseNode", { rules: NODE_RULES });
    Object.defineProperty(this.prototype, "name", NAME);
  }

  /** @hidden */
  declare readonly [DEFINITION]: Definition;
  /** @hidden */
  declare readonly sharedType: Needs<Shared>;
  /** @hidden */
  declare readonly paramsType: Takes<Part<Params>>;
  /** @hidden */
  declare readonly openParamsType?: Params extends readonly unknown[] ? AnyParams : Params & AnyParams;
  /** The `name` option, or the class name. */
  declare readonly name: string;

  constructor(options?: NodeOptions) {
    super();
    const className = new.target.name || "Node";
    const mode = (new.target as unknown as Record<typeof PRESET, Preset>)[PRESET];
    checkOptions(className, options, mode.rules);
    // Subclasses then get the proxy as `this`, and so do their arrow functions.
    return guard(new Definition(this, options?.name ?? className, mode, options)) as this;
  }

  /** In a hook, this run's own copy of the params. */
  get params(): Params {
    const definition = this[DEFINITION];
    // Code that reads them on the node itself during a run would not get the run's.
    return (definition.maker as FieldGuard).check("params", (definition.params ??= {})) as Params;
  }

  set params(params: Params) {
    this.setParams(params as GivenParams<Params>);
  }

  /** Replaces this node's params with a deep copy of `params`. */
  setParams(params: GivenParams<Params>): this {
    const copy = cloneData(checkParams(params, "params"));
    const definition = this[DEFINITION];
    if (definition.node === this) definition.params = copy;
    else this.params = copy as Params;
    return this;
  }

  /** Wires the default edge, and returns `target`. A list runs in parallel. */
  next<Self, const To extends Target>(
    this: Sound<Self>,
    target: Checked<Self, EdgeProblem<OriginOf<Self, "default">, To>, To>,
  ): Chained<To, SharedUpTo<Self>>;
  next(target: Target, extra?: unknown): unknown {
    return wireNext([this], target, extra);
  }

  /** Starts a labelled edge: `node.on("valid").to(next)`. */
  on<Self, Action extends ActionOf<Self>>(
    this: Sound<Self>,
    action: Action,
  ): Labelled<OriginOf<Self, Action>>;
  on(action: string, extra?: unknown): Labelled {
    return wireOn([this], action, extra);
  }

  /** Starts the edge that is taken when this node or flow fails for good. The `NodeError` is `ctx.input` there. */
  onError<Self>(this: Sound<Self>): Labelled<Origin<SharedUpTo<Self>, NodeError, true>>;
  onError(extra?: unknown): Labelled {
    return edgeOf([this], ON_ERROR, extra);
  }

  /** Wires all actions at once: `node.route({ valid: accept, invalid: END })`. */
  route<Self, const To extends Edges>(
    this: Sound<Self>,
    edges: Checked<Self, RouteProblem<Self, To>, To>,
  ): this;
  route(edges: Edges): this {
    if (Object(edges) !== edges || Array.isArray(edges) || DEFINITION in Object(edges))
      throw new UsageError(`route() takes an object of actions and their nodes, not ${describe(edges)}.`);
    for (const [action, target] of Object.entries(edges)) {
      if (target === END) wireOn([this], action).end();
      else wireOn([this], action).to(target);
    }
    return this;
  }

  /** Runs this node or flow, and returns what its `post` returned: a promise of it in the async classes. */
  run<Self, Given = undefined>(
    this: Sound<Self, StateProblem<Self, Given>>,
    shared?: GivenShared<Self, Shared, Given>,
    options?: RunOptions<GivenParams<Params>>,
  ): RunResult<Self>;
  run(shared?: unknown, options?: RunOptions<unknown>): unknown {
    const definition = definitionOf(this);
    return (definition.isAsync ? runAsync : runSync)(definition, shared, options as RunOptions);
  }
}
