import { describe, expect, it } from "@jest/globals";
import fc from "fast-check";
import { AsyncFlow, Flow, goto, type Context, type Node } from "flow-nodes";
import { raise, settle } from "../support/async.js";
import { asyncNode, makeFlow, syncNode } from "../support/nodes.js";
import {
  blocks,
  choices,
  predict,
  tailOf,
  targetsTaken,
  type Block,
  type History,
  type Inputs,
  type Part,
} from "./graph-model.js";

const SETTINGS = { seed: 20_240_611, numRuns: Number(process.env.PROPERTY_RUNS ?? 300) };

/** One run of a random graph on the real classes, on a clock of its own. */
class Trial {
  readonly history: History = {};
  onStart: (name: string, run: number) => void = () => undefined;
  private now = 0;
  private calls = 0;
  private sleepers: { until: number; wake: () => void }[] = [];

  constructor(private readonly isAsync: boolean) {}

  /** A node that takes the edges that `choose` names, each labelled with its target's name. */
  node(name: string, { delay = 0, failures = 0 }, choose: (run: number) => string[]): Node {
    const isSlow = this.isAsync && delay > 0;
    const work = (run: number): unknown => {
      const data = `${name}#${run}`;
      return isSlow
        ? new Promise<void>((wake) => this.sleepers.push({ until: this.now + delay, wake })).then(() => data)
        : data;
    };
    const hooks = {
      ...this.hooks(name, choose),
      exec: (run: number, ctx: Context) => (
        this.calls++,
        ctx.attempt > failures ? work(run) : raise("flaky")
      ),
      execFallback: work,
    };
    return (isSlow ? asyncNode : syncNode)(name, hooks, { maxAttempts: 2 }) as Node;
  }

  flow(start: Node, name: string, choose?: (run: number) => string[]): Node {
    const hooks = choose ? this.hooks(name, choose) : {};
    return makeFlow<Flow>((this.isAsync ? AsyncFlow : Flow) as never, start, hooks, { name });
  }

  async run(first: Node, signal?: AbortSignal): Promise<PromiseSettledResult<unknown>> {
    const start = syncNode("start", { exec: () => "go" });
    start.next(first);
    const outcome = Promise.allSettled([(async () => this.flow(start, "Main").run({}, { signal }))()]);
    for (await this.quiet(); this.sleepers.length > 0; await this.quiet()) {
      this.sleepers.sort((a, b) => a.until - b.until);
      const [next] = this.sleepers.splice(0, 1);
      this.now = next.until;
      next.wake();
    }
    const hung = settle(1).then(() => raise(new Error("Nothing is left to wait for, but the run goes on.")));
    return (await Promise.race([outcome, hung]))[0];
  }

  /** The engine pauses for a turn now and then, so time moves on only after several with no hook called. */
  private async quiet(): Promise<void> {
    for (let before = -1; before !== this.calls; await settle(5)) before = this.calls;
  }

  private hooks(name: string, choose: (run: number) => string[]) {
    return {
      prep: (_: unknown, ctx: Context) => {
        this.calls++;
        const inputs = Object.entries(ctx.inputs);
        if (ctx.input !== (inputs.length === 1 ? inputs[0]?.[1] : ctx.inputs)) raise("ctx.input is wrong");
        const run = (this.history[name] ??= []).push({ inputs, startedAt: this.now }) - 1;
        this.onStart(name, run);
        return run;
      },
      post: (_: unknown, run: number) => (choose(run).length > 0 ? goto(choose(run)) : undefined),
    };
  }
}

/** Wires a block, and returns its first node. */
function build(trial: Trial, block: Block, tail?: Node): Node {
  const leadsToTail = (part: Part) => tail !== undefined && part.targets.length === 0;
  const built = block.map((part) => {
    const { name, nested, loop } = part;
    const choose = (run: number) =>
      leadsToTail(part) ? [(tail as Node).name] : targetsTaken(part, run).map((target) => block[target].name);
    if (loop === undefined) {
      const node = nested ? trial.flow(build(trial, nested), name, choose) : trial.node(name, part, choose);
      return { entry: node, exit: node };
    }
    const entry = trial.node(name, part, () => [loop.body[0].name]);
    const exit = trial.node(tailOf(part), {}, (run) => ((run + 1) % loop.laps === 0 ? choose(run) : [name]));
    link(entry, build(trial, loop.body, exit));
    link(exit, entry);
    return { entry, exit };
  });
  const reached = reachedIn(block);
  block.forEach((part, position) => {
    if (!reached.has(position)) return;
    const targets = leadsToTail(part) ? [tail as Node] : part.targets.map((target) => built[target].entry);
    for (const target of targets) link(built[position].exit, target);
  });
  return built[0].entry;
}

/** A wired node that nothing leads to is refused, so only these get their edges. */
function reachedIn(parts: Pick<Part, "targets">[]): Set<number> {
  const reached = new Set([0]);
  for (const position of reached) for (const target of parts[position].targets) reached.add(target);
  return reached;
}

const link = (source: Node, target: Node) => source.on(target.name).to(target);

const inputsIn = (history: History): Record<string, Inputs[]> =>
  Object.fromEntries(Object.entries(history).map(([name, runs]) => [name, runs.map(({ inputs }) => inputs)]));

describe("on random graphs with conditions, uneven branches and nested flows", () => {
  it("starts each node at the very moment when no further branch can reach it", () =>
    fc.assert(
      fc.asyncProperty(blocks(false), async (block) => {
        const [trial, { history, result }] = [new Trial(true), predict(block)];
        expect(await trial.run(build(trial, block))).toEqual({ status: "fulfilled", value: result });
        expect(trial.history).toEqual(history);
      }),
      SETTINGS,
    ));

  it("and loops, both columns run the model's nodes with the model's inputs and result", () =>
    fc.assert(
      fc.asyncProperty(blocks(true), async (block) => {
        const { history, result } = predict(block);
        const texts: string[] = [];
        for (const trial of [new Trial(false), new Trial(true)]) {
          const outcome = await trial.run(build(trial, block));
          expect(inputsIn(trial.history)).toEqual(inputsIn(history));
          expect(outcome).toEqual({ status: "fulfilled", value: result });
          texts.push(JSON.stringify(outcome));
        }
        expect(texts[0]).toBe(texts[1]);
      }),
      SETTINGS,
    ));

  it.each(["a failure", "an abort"])(
    "and loops, nothing starts after %s, and nothing wrong before it",
    (stop) =>
      fc.assert(
        fc.asyncProperty(blocks(true), fc.nat(), fc.boolean(), async (block, pick, isAsync) => {
          const expected = inputsIn(predict(block).history);
          const all = Object.entries(expected).flatMap(([name, runs]) =>
            runs.map((_, run) => `${name}#${run}`),
          );
          const last = all[pick % all.length] as string;
          const [trial, controller] = [new Trial(isAsync), new AbortController()];
          const started: string[] = [];
          trial.onStart = (name, run) => {
            started.push(`${name}#${run}`);
            if (started.at(-1) !== last) return;
            if (stop === "a failure") throw last;
            controller.abort(last);
          };
          const reason = stop === "a failure" ? { node: last.split("#")[0], cause: last } : last;
          const outcome = await trial.run(build(trial, block), controller.signal);
          expect(outcome).toMatchObject({ status: "rejected", reason });
          expect(started.at(-1)).toBe(last);
          for (const [name, runs] of Object.entries(inputsIn(trial.history))) {
            expect(runs).toEqual(expected[name]?.slice(0, runs.length));
          }
        }),
        SETTINGS,
      ),
  );
});

it("ends on any tangle of cycles, with everything that was sent delivered once", () => {
  const vertex = fc.record({
    targets: fc.uniqueArray(fc.nat(6), { maxLength: 3 }),
    choices,
    delay: fc.nat(4),
  });
  const tangles = fc.array(vertex, { minLength: 7, maxLength: 7 });
  return fc.assert(
    fc.asyncProperty(tangles, fc.boolean(), async (vertices, isAsync) => {
      const trial = new Trial(isAsync);
      // Edges lead back only on a node's first three runs, so every walk is finite.
      const choose = (from: number, run: number) =>
        targetsTaken(vertices[from], run)
          .filter((to) => to > from || run < 3)
          .map((to) => `n${to}`);
      const nodes = vertices.map((each, from) => trial.node(`n${from}`, each, (run) => choose(from, run)));
      for (const from of reachedIn(vertices))
        for (const to of vertices[from].targets) link(nodes[from], nodes[to]);
      expect((await trial.run(nodes[0])).status).toBe("fulfilled");

      const sent: Record<string, unknown[]> = { "start>n0": ["go"] };
      const received: typeof sent = {};
      for (const [name, runs] of Object.entries(trial.history)) {
        runs.forEach(({ inputs }, run) => {
          for (const to of choose(Number(name.slice(1)), run))
            (sent[`${name}>${to}`] ??= []).push(`${name}#${run}`);
          for (const [from, data] of inputs) (received[`${from}>${name}`] ??= []).push(data);
        });
      }
      // An earlier lap goes first, so the order along an edge may change.
      for (const list of [...Object.values(received), ...Object.values(sent)]) list.sort();
      expect(received).toEqual(sent);
    }),
    SETTINGS,
  );
});
