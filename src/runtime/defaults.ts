// A flow's `defaults` give node options to the nodes inside that do not set them.
import type { Options } from "../common/options.js";
import type { Vertex } from "../graph/plan.js";

/** An option that is `undefined` is not set. */
export function overlay(lower: Options, higher: Options): Options {
  return {
    ...lower,
    ...Object.fromEntries(Object.entries<unknown>(higher).filter(([, value]) => value !== undefined)),
  };
}

export function optionsOf(vertex: Vertex, defaults: Options): Options {
  const { options, isWait } = vertex.definition;
  // A timeout that suits an attempt would cut a wait for a person short.
  if (vertex.merged?.defaults !== defaults)
    vertex.merged = {
      defaults,
      options: overlay(isWait ? { maxLoop: defaults.maxLoop } : defaults, options),
    };
  return vertex.merged.options;
}
