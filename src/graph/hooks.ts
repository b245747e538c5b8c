import type { Context, Hooks } from "./context.js";

/** Accepts any value, like `unknown`. Its last member lets the type checks tell that a hook is not overridden. */
// eslint-disable-next-line @typescript-eslint/no-empty-object-type, @typescript-eslint/no-invalid-void-type -- all values
export type Inherited = {} | null | undefined | void | { isInherited: true };

/** Nodes whose `post` has called the default one without `ctx`, as JavaScript that is ported from PocketFlow does. */
export const usedDefaultPost = new WeakSet<object>();

/** The hooks that a node has until it overrides them. */
export class DefaultHooks<Shared = unknown> implements Hooks {
  /** Reads shared state, and returns what `exec` needs. Default: the params. */
  prep(_shared: Shared, ctx: Context<unknown>): Inherited {
    return ctx.params;
  }

  /** Does the work. The only hook that is retried, so it should leave shared state alone. */
  exec(_prepared: unknown, _ctx: Context<unknown>): Inherited {
    return undefined;
  }

  /** Stands in for `exec`'s result after its last attempt has failed. Default: rethrows. */
  execFallback(_prepared: unknown, error: unknown, _ctx: Context<unknown>): Inherited {
    throw error;
  }

  /** Writes shared state under its mutex, and returns the action. Default: `exec`'s result. */
  post(_shared: Shared, _prepared: unknown, result: unknown, ctx: Context<unknown>): Inherited {
    // A wrapper that passes this on has chosen no action either. A test may give any ctx.
    if ("isChoosing" in Object(ctx)) Reflect.set(ctx, "isChoosing", false);
    else usedDefaultPost.add(Object(this) as object);
    return result;
  }
}

export const HOOK_NAMES = ["prep", "exec", "execFallback", "post"] as const;
export const DEFAULT_HOOKS: Readonly<Record<keyof Hooks, unknown>> = DefaultHooks.prototype;

/** It calls no getter: one that binds a hook on first use, as `@autobind` does, would tie that to the node. */
export function overrides(node: Hooks, hook: keyof Hooks): boolean {
  let holder: object = node;
  while (!Object.hasOwn(holder, hook)) holder = Object.getPrototypeOf(holder) as object;
  return Object.getOwnPropertyDescriptor(holder, hook)?.value !== DEFAULT_HOOKS[hook];
}
