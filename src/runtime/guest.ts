import type { Options } from "../common/options.js";
import type { Definition } from "../graph/definition.js";
import type { Vertex } from "../graph/plan.js";
import { overlay } from "./defaults.js";
import type { Listener } from "./events.js";
import { Step } from "./execution.js";
import { instanceFor } from "./instances.js";
import { Item } from "./item.js";
import type { Remote } from "./journal.js";
import { Pool } from "./pool.js";
import { Run } from "./run.js";

/** What a batch's items see of their step. */
export interface Setting {
  path: string;
  params: object;
  fields: Record<string, unknown>;
  local: Record<string, unknown>;
  inputs: { from: string | undefined; data: unknown }[];
}

/** A batch of a run in another process. Its `run` here never starts, and stopping it cancels the items. */
export interface Guest {
  run: Run;
  itemAt(index: number, value: unknown, attempt: number): Item;
}

/** `vertices` lead from the top of a flow down to the batch node. `host` is any asynchronous node without fields. */
export function guestOf(
  host: Definition,
  vertices: readonly Vertex[],
  { path, params, fields, local, inputs }: Setting,
  onEvent: Listener,
  remote: Remote,
): Guest {
  const vertex = vertices.at(-1) as Vertex;
  const run = new Run(host, undefined, { onEvent }, { remote });
  const instance = instanceFor(vertex.definition, params, run.locals);
  Object.freeze(Object.assign(instance, fields));
  run.locals.local = local;
  const layers = vertices.map(({ definition: { start, options } }) => (start ? options.defaults : options));
  const merged = layers.reduce<Options>((lower, higher) => overlay(lower, higher ?? {}), {});
  const options = { ...merged, distribute: false };
  const all = inputs.map((input) => ({ ...input, branch: undefined }));
  const arrivals = all.length > 1 ? all : (all[0] as Step["arrivals"]);
  const step = new Step(run, run, run, vertex, options, params, instance, arrivals, 1, undefined);
  step.extras.path = path;
  const pool = new Pool(step);
  return {
    run,
    itemAt: (index, value, attempt) => Object.assign(new Item(pool, step, params, index, value), { attempt }),
  };
}
