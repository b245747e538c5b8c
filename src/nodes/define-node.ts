import { isPlainObject } from "../common/clone.js";
import { describe, UsageError } from "../common/errors.js";
import { checkOptions, is, NODE_RULES, type NodeOptions } from "../common/options.js";
import type { AnyParams, Context } from "../graph/context.js";
import type { Inherited } from "../graph/hooks.js";
import { AsyncNode } from "./nodes.js";
import type { IsInherited } from "./types.js";

/** `Awaited`, through which an annotated parameter says nothing about the hook before it. */
type Settled<Returned> = Awaited<Returned> extends infer Value extends Awaited<Returned> ? Value : never;

/** `Type`, in a form that tells generic code that it is what the hook returns, whichever way a condition goes. */
type Within<Type, Returned> = [Type] extends [infer Value extends Awaited<Returned>] ? Type & Value : never;

/** What `exec` gets. Where `prep` does not say, that is `Taken`: what the hooks' own annotations say. */
type Prepared<Prep, Taken> = unknown extends Awaited<Prep> ? Within<Taken, Prep> : Settled<Prep>;
type Or<Returned, Otherwise> =
  IsInherited<Returned> extends true ? Within<Otherwise, Returned> : Settled<Returned>;
type Result<Exec, Fallback> = Or<Exec, undefined> | Or<Fallback, never>;

/** Keeps a lone literal, such as `"done"`, from widening to `string`. */
type Chosen = string | Inherited;

interface NodeDefinition<
  Shared,
  Params,
  Input,
  Local,
  Prep,
  Taken,
  Exec,
  Fallback,
  Post,
> extends NodeOptions {
  prep?: (this: AsyncNode<Shared, Params>, shared: Shared, ctx: Context<Params, Input, Local>) => Prep;
  exec?: (
    this: AsyncNode<Shared, Params>,
    prepared: Prepared<Prep, Taken>,
    ctx: Context<Params, Input, Local>,
  ) => Exec;
  execFallback?: (
    this: AsyncNode<Shared, Params>,
    prepared: Prepared<Prep, Taken>,
    error: unknown,
    ctx: Context<Params, Input, Local>,
  ) => Fallback;
  post?: (
    this: AsyncNode<Shared, Params>,
    shared: Shared,
    prepared: Prepared<Prep, Taken>,
    result: Result<Exec, Fallback>,
    ctx: Context<Params, Input, Local>,
  ) => Post;
}

type DefinedNode<Shared, Params, Input, Prep, Taken, Exec, Fallback, Post> = AsyncNode<Shared, Params> & {
  prep(shared: Shared, ctx: Context<Params, Input>): Prep;
  exec(prepared: Prepared<Prep, Taken>, ctx: Context<unknown>): Exec;
  execFallback(prepared: unknown, error: unknown, ctx: Context<unknown>): Fallback;
  post(shared: Shared, prepared: unknown, result: unknown, ctx: Context<unknown>): Post;
};

/**
 * Makes an `AsyncNode` from its hooks and options.
 *
 * @example
 * const count = defineNode({ prep: (shared: Shared) => shared.text, exec: (text) => text.length });
 */
export function defineNode<
  Shared = unknown,
  Params = AnyParams,
  Input = unknown,
  Local = Record<string, unknown>,
  Prep = Inherited,
  Taken = IsInherited<Prep> extends true ? Params : Awaited<Prep>,
  Exec = Inherited,
  // A fallback that is written after `post` is seen too late to be inferred, and must then give what `exec` does.
  Fallback = Exec | Awaited<Exec>,
  Post extends Chosen = Inherited,
>(
  definition: NodeDefinition<Shared, Params, Input, Local, Prep, Taken, Exec, Fallback, Post>,
): DefinedNode<Shared, Params, Input, Prep, Taken, Exec, Fallback, Post>;
export function defineNode(definition: object): unknown {
  if (!isPlainObject(definition))
    throw new UsageError(`defineNode() takes a plain object, not ${describe(definition)}.`);
  const hookRules = { prep: is.function, exec: is.function, execFallback: is.function, post: is.function };
  checkOptions("defineNode()", definition, { ...hookRules, ...NODE_RULES });
  const entries = Object.entries(definition).filter(([, value]) => value !== undefined);
  class Defined extends AsyncNode {}
  for (const [key, value] of entries)
    if (key in hookRules)
      Object.defineProperty(Defined.prototype, key, { value, writable: true, configurable: true });
  return new Defined({ name: "Node", ...Object.fromEntries(entries.filter(([key]) => !(key in hookRules))) });
}
