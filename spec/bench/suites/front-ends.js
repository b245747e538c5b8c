// What a step costs in each of the three front ends.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";

const library = (entry) => import(`../../../dist/esm/${entry}/index.js`);

const CHAIN = 10;
const RUNS = 500;

/** Each step of a layer depends on up to three of the layer before. */
function layered(size, width) {
  return Array.from({ length: size }, (_, index) => {
    const above = index - (index % width) - width;
    const columns = above < 0 ? [] : new Set([0, 1, 2].map((shift) => (index + shift) % width));
    return { id: `s${index}`, dependsOn: Array.from(columns, (column) => `s${above + column}`) };
  });
}

/** One step, all the others side by side, and one that waits for them all. */
function wide(size) {
  const middle = Array.from({ length: size - 2 }, (_, index) => ({ id: `s${index}`, dependsOn: ["first"] }));
  return [{ id: "first", dependsOn: [] }, ...middle, { id: "last", dependsOn: middle.map(({ id }) => id) }];
}

function dagRow(work, makeShape, times) {
  const contender = (load) => async () => {
    const shape = makeShape();
    const runGraph = await load(shape);
    return {
      units: shape.length,
      async run() {
        let count = 0;
        await runGraph(async () => ++count);
        assert.equal(count, shape.length);
      },
    };
  };
  return {
    work,
    per: "step",
    goal: times && { times, than: ["p-graph"] },
    contenders: {
      "flow-nodes": contender(async (shape) => {
        const { orchestrate } = await library("dag");
        return (run) => orchestrate(shape.map(({ id, dependsOn }) => ({ id, dependsOn, run })));
      }),
      "p-graph": contender(async (shape) => {
        const { PGraph } = await import("p-graph");
        const edges = shape.flatMap(({ id, dependsOn }) => dependsOn.map((dependency) => [dependency, id]));
        return (run) => new PGraph(new Map(shape.map(({ id }) => [id, { run }])), edges).run();
      }),
    },
  };
}

/** `runChain` resolves to the number of steps that it counted. */
const chain = (runChain) => ({
  units: CHAIN * RUNS,
  async run() {
    for (let turn = 0; turn < RUNS; turn++) assert.equal(await runChain(), CHAIN);
  },
});

async function pocketflow() {
  const { Flow, Node } = await import("pocketflow");
  class Count extends Node {
    async prep(shared) {
      return shared.count;
    }
    async exec(count) {
      return count + 1;
    }
    async post(shared, _count, next) {
      shared.count = next;
    }
  }
  const nodes = Array.from({ length: CHAIN }, () => new Count());
  nodes.reduce((previous, node) => previous.next(node));
  const flow = new Flow(nodes[0]);
  return chain(async () => {
    const shared = { count: 0 };
    await flow.run(shared);
    return shared.count;
  });
}

/** An instance's first run turns async contexts on, until a full garbage collection finds nothing left of that run. */
const workflow = (isCollected) => async () => {
  const { node, Workflow } = await library("workflow");
  class Chain extends Workflow {}
  // Node cannot parse decorators, so they are applied as a compiler would.
  for (let index = 0; index < CHAIN; index++) {
    const name = `step${index}`;
    Chain.prototype[name] = async function (count) {
      return (this.state.count = count + 1);
    };
    const options = { start: index === 0, goto: index < CHAIN - 1 ? `step${index + 1}` : undefined };
    node(options)(Chain.prototype, name, Object.getOwnPropertyDescriptor(Chain.prototype, name));
  }
  const counter = new Chain({ state: { count: 0 } });
  await counter.run(0);
  if (isCollected) await setTimeout().then(globalThis.gc);
  return chain(async () => (await counter.run(0)).count);
};

const pipeline = (messages, work) => async () => {
  const { createState, pipe, step } = await library("pipeline");
  const memory = Array.from({ length: messages }, (_, index) => ({ role: "user", content: `${index}` }));
  const start = createState({ memory });
  const counter = pipe(...Array.from({ length: CHAIN }, () => step(work)));
  return chain(async () => (await counter.run(start)).output.length);
};
const append = async (state) => state.update({ output: `${state.output}.` });
const remember = async (state) => state.update({ output: `${state.output}.` }).addMemory("user", "Hello");

/** Half of the steps lead to one barrier, and each of the rest reads one of their outputs across it. */
const barrier = (size) => async () => {
  const { orchestrate } = await library("dag");
  const ids = Array.from({ length: size / 2 }, (_, index) => `s${index}`);
  const steps = [
    ...ids.map((id) => ({ id, run: () => id })),
    { id: "all", dependsOn: ids, run() {} },
    ...ids.map((id) => ({
      id: `${id}+`,
      dependsOn: ["all"],
      input: ({ outputs }) => outputs[id],
      run: String,
    })),
  ];
  return { units: size, run: async () => assert.equal((await orchestrate(steps)).outputs["s0+"], "s0") };
};

export const rows = [
  dagRow("DAG of 5,000 steps in 100 layers, built and run", () => layered(5000, 50), 3),
  dagRow("DAG of 50,000 steps in 100 layers, built and run", () => layered(50_000, 500)),
  dagRow("DAG of 50,000 steps side by side, built and run", () => wide(50_000)),
  dagRow("DAG of 50,000 steps in a chain, built and run", () => layered(50_000, 1)),
  {
    work: "DAG of 50,000 steps that reads outputs across a barrier",
    per: "step",
    contenders: { "flow-nodes": barrier(50_000), "5,000 steps": barrier(5000) },
  },
  {
    work: "Workflow of 10 async methods",
    per: "step",
    goal: { times: 1, than: ["pocketflow"] },
    contenders: { "flow-nodes": workflow(false), "with async contexts off": workflow(true), pocketflow },
  },
  {
    work: "Pipeline of 10 async steps",
    per: "step",
    goal: { times: 1, than: ["pocketflow"] },
    contenders: { "flow-nodes": pipeline(0, append), pocketflow },
  },
  {
    work: "Pipeline that adds to a memory of 10,000 messages",
    per: "step",
    goal: { times: 0.9, than: ["empty memory"] },
    contenders: { "flow-nodes": pipeline(10_000, remember), "empty memory": pipeline(0, remember) },
  },
];
