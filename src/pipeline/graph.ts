import {
  DEFAULT_ACTION,
  DefaultHooks,
  UsageError,
  type Definition,
  type Hooks,
  type NodeOptions,
} from "../internal.js";
import { generate, NO_DEFAULTS } from "../support/front-end.js";
import { LEAVE_LOOP, mergeNode, PipelineFlow, skipIfDone, untilNode, workNode } from "./nodes.js";
import type { Part, RepeatOptions } from "./parts.js";
import { startState } from "./state.js";
import type { Step } from "./step.js";

/** The first and last node of a connected sequence. */
interface Span {
  first: Definition;
  last: Definition;
}

type Unpiped = Exclude<Part, { kind: "pipe" }>;

/** Builds a flow. A part that is used in several places gets a separate node in each. */
export function buildFlow(part: Part): Definition {
  const flow = generate(new PipelineFlow(), "pipeline");
  flow.startAt(buildSequence(part, undefined).first);
  const open = (input: unknown) => ({ shared: {}, input: startState(input) });
  // Checked at the first run, since a flow that follows a step's edges may be made after this pipeline.
  const bypass = (): undefined => {
    const steps = new Set(stepsIn(part));
    for (const step of steps) {
      step.checkEdges();
      for (const inner of stepsIn(step.part)) steps.add(inner);
    }
    flow.adapter = { open, isStateless: true };
  };
  flow.adapter = { open, isStateless: true, bypass };
  return flow;
}

function stepsIn(part: Part): readonly Step[] {
  if (part.kind === "repeat") return [part.body];
  return part.kind === "pipe" ? part.steps : part.kind === "fork" ? part.branches : [];
}

/** `maxLoop` is the limit of the enclosing `repeat`, if any. */
function buildSequence(nested: Part, maxLoop: number | undefined): Span {
  const parts = unpiped(nested);
  let sequence: Span | undefined;
  for (let position = 0; position < parts.length; position++) {
    const part = parts[position] as Unpiped;
    const { first, last } = buildPart(part, part.kind === "fork" ? parts[++position] : undefined, maxLoop);
    sequence?.last.wire(DEFAULT_ACTION, [first]);
    sequence = { first: sequence?.first ?? first, last };
  }
  return sequence as Span;
}

/** Flattens nested pipes without recursion, since a pipeline built in a loop may nest one `pipe` for each step. */
function unpiped(nested: Part): Unpiped[] {
  const parts: Unpiped[] = [];
  const pending = [nested];
  for (let part = pending.pop(); part !== undefined; part = pending.pop()) {
    if (part.kind === "pipe") for (const step of part.steps) pending.push(step.part);
    else parts.push(part);
  }
  return parts.reverse();
}

function buildPart(part: Unpiped, following: Part | undefined, maxLoop: number | undefined): Span {
  const skippable = (hooks: Hooks, name: string, options?: NodeOptions): Definition => {
    const node = generate(hooks, name, maxLoop === undefined ? options : { ...options, maxLoop });
    node.adapter = { bypass: skipIfDone };
    return node;
  };
  switch (part.kind) {
    case "work": {
      const node = skippable(workNode(part.work), part.name, part.options);
      return { first: node, last: node };
    }
    case "repeat": {
      const { name } = part.options;
      // A nested flow, so that the lap count restarts each time the loop is entered.
      const loop = skippable(new DefaultHooks(), name ?? "repeat", { name });
      loop.startAt(buildLoop(part.body.part, part.options));
      return { first: loop, last: loop };
    }
    case "fork": {
      if (following?.kind !== "merge") {
        throw new UsageError("A fork has no merge. Put one right after it: pipe(fork(a, b), merge()).");
      }
      const first = skippable(
        workNode((state) => state),
        "fork",
        NO_DEFAULTS,
      );
      const { reducer, name } = following;
      const last = skippable(mergeNode(reducer), name ?? "merge", { ...NO_DEFAULTS, name });
      const branches = part.branches.map((branch) => buildSequence(branch.part, maxLoop));
      // The merge gets its arrivals in wiring order: the state at the fork, and then each branch's.
      first.wire(DEFAULT_ACTION, [...branches.map((branch) => branch.first), last]);
      for (const branch of branches) branch.last.wire(DEFAULT_ACTION, [last]);
      return { first, last };
    }
    case "merge":
      throw new UsageError("A merge has no fork. Put one right before it: pipe(fork(a, b), merge()).");
  }
}

function buildLoop(body: Part, { until, maxLoop }: RepeatOptions): Definition {
  const { first, last } = buildSequence(body, maxLoop);
  const check = generate(untilNode(until), "until", { ...NO_DEFAULTS, maxLoop });
  last.wire(DEFAULT_ACTION, [check]);
  check.wire(DEFAULT_ACTION, [first]);
  check.wire(LEAVE_LOOP, []);
  return first;
}
