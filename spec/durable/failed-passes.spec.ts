import { setTimeout as sleep } from "node:timers/promises";
import { expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncBatchNode,
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  defineNode,
  NodeError,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { raise } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";

class Each extends AsyncParallelBatchFlow {
  prep() {
    return [{ id: 0 }, { id: 1 }];
  }
}

it.each([
  ["at once", {}, false],
  ["inside a nested flow", {}, true],
  ["under maxParallel", { maxParallel: 1 }, false],
])(
  "a pass whose branch fails %s lets the others finish, and repeats only that node",
  async (_, options, isNested) => {
    const calls: string[] = [];
    let isBroken = true;
    const call = (name: string, ms: number) =>
      defineNode({
        name,
        async exec({ id }, { signal }) {
          calls.push(`${name}${id}`);
          if (name === "bad" && id === 1 && isBroken) throw new Error("400");
          await sleep(ms, undefined, { signal });
        },
      });
    const start = new AsyncNode();
    start
      .next([isNested ? new AsyncFlow(call("bad", 0)) : call("bad", 0), call("slow", 20)])
      .next(call("join", 0));
    const runs = durable(new Each(start, { failFast: false, ...options }), { store: memoryStore() });

    const error = await runs.start("job", {}).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(NodeError);
    expect([[...error.completed.keys()], [...error.failed.keys()]]).toEqual([[0], [1]]);
    expect(calls.splice(0).sort()).toEqual(["bad0", "bad1", "join0", "slow0", "slow1"]);
    isBroken = false;
    expect((await runs.start("job")).status).toBe("completed");
    expect(calls).toEqual(["bad1", "join1"]);
  },
);

it.each([0, 20])("a failed pass does not wait for a question that comes after %i ms", async (ms) => {
  const start = new AsyncNode();
  const before = defineNode({ exec: () => sleep(ms) });
  before.next(new AskNode());
  start.next([defineNode({ exec: () => sleep(10).then(() => Promise.reject(new Error("400"))) }), before]);
  const runs = durable(new Each(start, { failFast: false }), { store: memoryStore() });
  await expect(runs.start("job", {})).rejects.toThrow("2 of 2 items failed");
});

it("an item that freezes itself and fails stops its batch, and says why", async () => {
  const hooks = {
    prep: (orders: object[]) => orders,
    exec: (order: object) => (Object.freeze(Object.assign(order, { total: 5 })), raise("declined")),
  };
  const runs = durable(make(AsyncBatchNode, "Submit", hooks, { failFast: false }), { store: memoryStore() });
  await expect(runs.start("job", [{}, {}])).rejects.toThrow(/frozen or sealed.*declined/);
});

it("a pass whose fallback has used ctx.lock goes on in the fallback, with its ctx.local", async () => {
  type Tally = { failed: unknown[]; done: number[] };
  const state: Tally = { failed: [], done: [] };
  let isUp = false;
  const stop = new AbortController();
  const build = () => {
    const open = asyncNode("Open", { post: (_s, _p, _r, { local }) => void (local.file = "tmp") });
    open.next(
      asyncNode("Work", { exec: () => isUp || raise("down"), post: ({ done }: Tally) => void done.push(0) }),
    );
    return makeFlow(AsyncParallelBatchFlow, open, {
      prep: () => [{}],
      async execFallback(_params, error, ctx) {
        await ctx.lock(() => state.failed.push(ctx.local.file));
        if (!isUp) stop.abort("stopped");
        return [ctx.local.file, (error as NodeError).cause];
      },
    });
  };
  const store = memoryStore();
  await expect(durable(build(), { store }).start("job", state, { signal: stop.signal })).rejects.toBe(
    "stopped",
  );
  isUp = true;
  const { shared, output } = await durable(build(), { store }).start("job");
  expect([shared, output]).toEqual([{ failed: ["tmp"], done: [] }, [["tmp", "down"]]]);
});
