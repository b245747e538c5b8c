// The core away from its straight path.
import { strictEqual } from "node:assert";
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { asyncClasses, chainOf, counting, ours, range, sum } from "../nodes.js";

/** Our classes or pocketflow's, under the same names. */
async function library(name) {
  if (name === "pocketflow") {
    const { Flow, Node, ParallelBatchNode } = await import("pocketflow");
    return {
      Flow,
      Node,
      Batch: ParallelBatchNode,
      paramsKey: "_params",
      classes: asyncClasses(Node, "_params"),
    };
  }
  const { AsyncFlow, AsyncNode, AsyncParallelBatchNode } = await ours();
  return {
    Flow: AsyncFlow,
    Node: AsyncNode,
    Batch: AsyncParallelBatchNode,
    paramsKey: "params",
    classes: asyncClasses(AsyncNode, "params"),
  };
}

const both = (setUp) =>
  Object.fromEntries(
    ["flow-nodes", "pocketflow"].map((name) => [name, async () => setUp(await library(name))]),
  );

const chainWith = (options) => async () => {
  const { Flow, classes } = await library("flow-nodes");
  return counting(new Flow(chainOf(classes, 10)), 10, 1000, options);
};

const megabyte = () => ({
  rows: range(10_000).map((id) => ({
    id,
    title: `The title of row ${id}`,
    tags: ["a", "b"],
    owner: { name: "ada", since: 2020 },
  })),
});

function failing(share) {
  const items = range(10_000);
  const busy = new Error("busy");
  const work = (item, attempt) => {
    if (attempt === 1 && item % share === 0) throw busy;
    return item;
  };
  const checked = (run) => ({
    units: items.length,
    run: async () => strictEqual(sum(await run()), sum(items)),
  });
  return {
    async "flow-nodes"() {
      const { Batch } = await library("flow-nodes");
      class Flaky extends Batch {
        prep() {
          return items;
        }
        async exec(item, ctx) {
          return work(item, ctx.attempt);
        }
      }
      const node = new Flaky({ maxAttempts: 3 });
      return checked(() => node.run());
    },
    async "p-map with p-retry"() {
      const [{ default: pMap }, { default: pRetry }] = await Promise.all([
        import("p-map"),
        import("p-retry"),
      ]);
      const retried = (item) => pRetry(async (attempt) => work(item, attempt), { retries: 2, minTimeout: 0 });
      return checked(() => pMap(items, retried, { concurrency: 64 }));
    },
  };
}

function contending(runs) {
  const add = async (shared) => {
    const { count } = shared;
    await undefined;
    shared.count = count + 1;
  };
  const overlapping = (start) => ({
    units: runs,
    async run() {
      const shared = { count: 0 };
      await Promise.all(range(runs).map(() => start(shared)));
      strictEqual(shared.count, runs);
    },
  });
  return {
    async "flow-nodes"() {
      const { Node } = await library("flow-nodes");
      const node = new (class extends Node {
        post(shared) {
          return add(shared);
        }
      })();
      return overlapping((shared) => node.run(shared));
    },
    async "async-mutex alone"() {
      const mutex = new (await import("async-mutex")).Mutex();
      return overlapping((shared) => mutex.runExclusive(() => add(shared)));
    },
  };
}

const importing = (specifier) => () => ({
  units: 1,
  run: () =>
    execFileSync(
      process.execPath,
      ["--input-type=module", "-e", specifier ? `import ${JSON.stringify(specifier)}` : ""],
      { cwd: fileURLToPath(new URL(".", import.meta.url)) },
    ),
});
const entry = (name) => importing(new URL(`../../../dist/esm/${name}/index.js`, import.meta.url).href);

export const rows = [
  {
    work: "10-node chain with a run option",
    per: "step",
    contenders: {
      none: chainWith(undefined),
      signal: chainWith({ signal: new AbortController().signal }),
      timeoutMs: chainWith({ timeoutMs: 60_000 }),
      onEvent: chainWith({ onEvent: () => undefined }),
    },
  },
  ...[
    ["a client", "new (class { size = 1; })()"],
    ["data, which we copy and pocketflow shares", "{ size: 1 }"],
  ].map(([what, holder]) => ({
    work: `10-node chain whose fields hold ${what}`,
    per: "step",
    contenders: both(({ Flow, Node, paramsKey }) =>
      counting(new Flow(chainOf(asyncClasses(Node, paramsKey, holder), 10)), 10, 1000),
    ),
  })),
  {
    work: "10-node chain, built anew for each run",
    per: "step",
    goal: { times: 1, than: ["pocketflow"] },
    contenders: both(({ Flow, classes }) => ({
      units: 10,
      run: () => counting(new Flow(chainOf(classes, 10)), 10, 1).run(),
    })),
  },
  {
    work: "10-node chain whose fields hold a client, built anew for each run",
    per: "step",
    contenders: both(({ Flow, Node, paramsKey }) => {
      const classes = asyncClasses(Node, paramsKey, "Base.client");
      Node.client = new (class Client {
        size = 1;
      })();
      return { units: 10, run: () => counting(new Flow(chainOf(classes, 10)), 10, 1).run() };
    }),
  },
  {
    work: "one node inside 1,000 nested flows",
    per: "level",
    contenders: both(({ Flow, classes }) => ({
      ...counting(
        range(1000).reduce((inner) => new Flow(inner), new classes[2]()),
        1,
        10,
      ),
      units: 10_000,
    })),
  },
  {
    work: "nested params of 1 MB",
    per: "run",
    contenders: {
      async "flow-nodes"() {
        const { Node } = await library("flow-nodes");
        const node = new (class extends Node {
          exec({ rows }) {
            return rows.length;
          }
        })().setParams(megabyte());
        return { units: 1, run: async () => strictEqual(await node.run(), 10_000) };
      },
      "structuredClone alone"() {
        const params = megabyte();
        return { units: 1, run: () => strictEqual(structuredClone(params).rows.length, 10_000) };
      },
    },
  },
  { work: "parallel batch, one item in ten fails once", per: "item", contenders: failing(10) },
  { work: "parallel batch, every item fails once", per: "item", contenders: failing(1) },
  { work: "2 runs contend for one lock", per: "run", contenders: contending(2) },
  { work: "10,000 runs contend for one lock", per: "run", contenders: contending(10_000) },
  {
    work: "start Node and import",
    per: "process",
    contenders: {
      nothing: importing(""),
      "flow-nodes": entry("."),
      ...Object.fromEntries(
        ["workflow", "llm", "observe", "durable"].map((name) => [`/${name}`, entry(name)]),
      ),
      pocketflow: importing("pocketflow"),
      LangGraph: importing("@langchain/langgraph"),
    },
  },
];
