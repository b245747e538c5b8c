import {
  dataOf,
  DEFAULT_HOOKS,
  edgesTaken,
  Goto,
  Item,
  messageOf,
  Pass,
  planOf,
  quoted,
  type Journal,
  type Step,
  type Vertex,
} from "../../internal.js";
import { placeOf } from "../place.js";
import { checkGraph, kindOf } from "../graph-changes.js";
import type { FactOf } from "./facts.js";
import type { OldGraph } from "./graph.js";
import { OldJoins } from "./joins.js";
import type { OldRun } from "./old-run.js";

/** Replays a pass's format-1 steps, and has the recorder store its position. Returns whether the pass had begun. */
export function replayPass(old: OldRun, graph: OldGraph, recorder: Journal, pass: Pass): boolean {
  const { parent } = pass;
  const { definition } = parent;
  const { transaction, run } = old.parts;
  const asItWas = graph.asItWas(definition);
  const plan = planOf(asItWas);
  const hasRuns = old.facts.places.has(`${parent.path}/`);
  // A run that the flow's own prep has started has a path like those of its nodes.
  const isNode = (path: string): boolean =>
    !hasRuns ||
    plan.vertices.some(
      ({ name }) => decodeURIComponent(path.slice(parent.path.length + 1).replace(/@\d+$/, "")) === name,
    );
  const steps = old.facts.steps.get(parent.path)?.filter(([, path]) => isNode(path)) ?? [];
  if (steps.length === 0 && asItWas === definition) return false;

  // If the graph has changed, replay on the old one, and then resume on the new one like any other run.
  const walked =
    asItWas === definition
      ? pass
      : Object.assign(new Pass(parent), { plan, scope: pass.scope, locals: pass.locals });
  const { next, pending, ends } = replay(old, recorder, walked, steps);
  if (walked === pass) {
    const branches = pass.branchOut([
      ...next.map(({ vertex }) => vertex),
      ...pending.map(([target]) => target),
    ]);
    for (const { vertex, branch } of next) branches.joins.occupy(vertex, branch);
    for (const step of next) branches.startable.push(step);
    branches.joins.redeliver(pending);
    branches.startable.reverse();
    for (const step of ends) branches.ends.set(step.vertex, step);
  }
  const present = new Map(pass.plan.vertices.map(({ name, definition }) => [name, kindOf(definition)]));
  for (const { path, vertex } of next) {
    const [was, is] = [graph.kindOf(definition, vertex.name), present.get(vertex.name) ?? "gone"];
    if (was !== undefined && was !== is && (is === "gone" || old.facts.hasBegun(path)))
      throw old.refusal(
        parent,
        `it stands at the ${was} ${path}, which is ${is === "gone" ? is : `a ${is}`} now. Finish it with the graph that it had, or delete it.`,
      );
  }
  if (walked === pass) return true;

  for (const step of next) if (old.facts.hasBegun(step.path)) recorder.begin(step);
  transaction.commit();
  if (transaction.isOpen)
    throw old.refusal(parent, "its graph has changed, and a post was midway. Start it again.");
  try {
    checkGraph(
      run.id,
      definition,
      placeOf(parent instanceof Item ? (parent.enclosing as Step) : parent).frame,
    );
  } catch (error) {
    throw old.refuse(error);
  }
  return recorder.resume(pass);
}

/** Ends the recorded steps in order, without calling hooks, and returns the pass's position after them. */
function replay(old: OldRun, recorder: Journal, pass: Pass, steps: FactOf<"step">[]) {
  const { parent } = pass;
  const left = new Map(steps.map((fact) => [fact[1], fact]));
  const ready = new Map<string, Step>();
  const ends: Step[] = [];
  // Each step's fact holds all changes to the params so far, so most can be passed over.
  let params: FactOf<"step">[4] = [];
  const applyParams = (): void => {
    if (params.length > 0) old.write(parent, () => old.assign(parent.params, params));
    params = [];
  };
  const start = (...where: Parameters<Pass["stepAt"]>): void => {
    // A node with params of its own gets a copy of the flow's.
    if (where[0].definition.params !== undefined) applyParams();
    const step = pass.stepAt(...where);
    ready.set(step.path, step);
  };
  const joins = new OldJoins(pass.plan.vertices, start);
  const end = (step: Step, result: unknown, returned: unknown, isChoice: boolean): void => {
    ready.delete(step.path);
    left.delete(step.path);
    recorder.begin(step);
    try {
      Object.assign(step, { result, returned, edges: edgesTaken(step.vertex, returned, isChoice) });
    } catch (error) {
      throw old.refusal(step, messageOf(error));
    }
    step.sent = joins.leave(step, dataOf(result, returned));
    if (step.edges.length === 0) ends.push(step);
    recorder.end(step);
  };
  const endRecorded = (): boolean => {
    for (const [path, fact] of left) {
      const step = ready.get(path);
      if (step === undefined) continue;
      const returned = old.revive(fact[3]);
      const isChoice =
        step.instance.post !== DEFAULT_HOOKS.post || (returned instanceof Goto && !step.definition.start);
      if (step.params === parent.params) params = fact[4];
      end(step, old.revive(fact[2]), returned, isChoice);
      return true;
    }
    return false;
  };
  // A bypassed step left no record.
  const endBypassed = (): boolean =>
    [...ready.values()].some((step) => {
      const standIn = step.definition.adapter?.bypass?.(step);
      if (standIn !== undefined) end(step, standIn, standIn, false);
      return standIn !== undefined;
    });

  start(pass.plan.vertices[0] as Vertex, parent.arrivals, undefined);
  while (left.size > 0) {
    if (endRecorded() || endBypassed() || joins.breakTie()) continue;
    throw old.refusal(
      parent,
      `its graph does not lead to steps that have finished (${quoted([...left.keys()].slice(0, 5))}). Finish it with the graph that it had, or delete it.`,
    );
  }
  applyParams();
  return { next: [...ready.values()], pending: joins.pending, ends };
}
