import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  defineNode,
  NodeError,
  ReceiveNode,
  type Context,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { raise, settle } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { expectAsPlain } from "./interrupt.js";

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

describe("a hook that writes and then throws", () => {
  type Log = { rejected: number[] };
  const HOOKS = ["prep", "exec", "post"] as const;
  /** Fails for the id 0, while `isBroken` says so. Its `exec` may write the state only if it runs alone. */
  function check(hook: string, isAlone: boolean, isBroken = () => true) {
    const act = (at: string, log: Log, { params, local }: Context): Log => {
      if (at !== hook || params.id !== 0) return log;
      if (at !== "exec" || isAlone) log.rejected.push(params.id);
      local.stage = at;
      return isBroken() ? raise("invalid") : log;
    };
    return asyncNode("Check", {
      prep: (log: Log, ctx) => act("prep", log, ctx),
      exec: (log: Log, ctx) => void act("exec", log, ctx),
      post: (log: Log, _p, _r, ctx) => void act("post", log, ctx),
    });
  }
  const prep = () => [{ id: 0 }, { id: 1 }];
  const cases = HOOKS.flatMap((hook) => [[hook, true] as const, [hook, false] as const]);
  const classOf = (isAlone: boolean) => (isAlone ? AsyncBatchFlow : AsyncParallelBatchFlow);

  it.each(cases)("in %s leaves its writes to the pass's fallback (alone: %s)", async (hook, isAlone) => {
    const execFallback = (_params: unknown, _error: unknown, ctx: Context) =>
      settle(2).then(() => ctx.lock(() => ctx.local.stage));
    await expectAsPlain(
      () => makeFlow(classOf(isAlone), check(hook, isAlone), { prep, execFallback }),
      () => ({ rejected: [] }),
    );
  });

  it.each(cases)("in %s leaves its writes to the batch's error edge (alone: %s)", async (hook, isAlone) => {
    const build = () => {
      const batch = makeFlow<AsyncFlow>(
        classOf(isAlone),
        check(hook, isAlone),
        { prep },
        { failFast: false },
      );
      batch.onError().to(asyncNode("Report", { prep: (log: Log) => [...log.rejected], exec: (ids) => ids }));
      return new AsyncFlow(batch);
    };
    await expectAsPlain(build, () => ({ rejected: [] }));
  });

  it.each(HOOKS)("in %s does not write the state twice if the fallback throws too", async (hook) => {
    let isBroken = true;
    const execFallback = (_params: unknown, error: unknown) => settle(2).then(() => raise(error));
    const node = check(hook, true, () => isBroken);
    const runs = durable<Log>(makeFlow(AsyncBatchFlow, node, { prep, execFallback }), {
      store: memoryStore(),
    });
    await expect(runs.start("job", { rejected: [] })).rejects.toThrow("invalid");
    isBroken = false;
    expect((await runs.start("job")).shared).toEqual({ rejected: [0] });
  });

  it.each(["ctx.local", "its params", "its input", "a field"])(
    "does not change %s twice if the fallback throws too",
    async (where) => {
      let isBroken = true;
      const load = asyncNode("Load", { exec: () => ({}) });
      const add = asyncNode("Add", {
        post(this: object, sum: { total?: number }, _p, _r, { local, params, input }) {
          const boxes = { "ctx.local": local, "its params": params.row, "its input": input, "a field": this };
          const box = boxes[where as keyof typeof boxes] as typeof sum;
          box.total = (box.total ?? 0) + 10;
          sum.total = isBroken ? raise("down") : box.total;
        },
      });
      load.next(add);
      const hooks = {
        prep: () => [{ row: {} }],
        execFallback: (_p: unknown, error: unknown) => raise(error),
      };
      const runs = durable(makeFlow(AsyncBatchFlow, load, hooks), { store: memoryStore() });
      await expect(runs.start("job", {})).rejects.toThrow("down");
      isBroken = false;
      expect((await runs.start("job")).shared).toEqual({ total: 10 });
    },
  );

  it("may leave a client in a field", async () => {
    class Client {
      readonly get = (): never => raise("missing");
    }
    const fetch = asyncNode("Fetch", {
      exec(this: { client?: Client }) {
        return (this.client = new Client()).get();
      },
    });
    const flow = makeFlow(AsyncBatchFlow, fetch, { prep, execFallback: () => "skipped" });
    const { output } = await durable(flow, { store: memoryStore() }).start("job", {});
    expect(output).toEqual(["skipped", "skipped"]);
  });

  it("keeps its change to an object that something outside the pass holds too", async () => {
    type Jobs = { queue: { status: string }[]; report?: string[] };
    const build = () => {
      const load = asyncNode("Load", {
        exec: () => [{ status: "new" }, { status: "new" }],
        post: (jobs: Jobs, _p, list) => void (jobs.queue = [...list]),
      });
      const work = asyncNode("Work", {
        prep: (jobs: Jobs) => jobs.queue.shift(),
        exec: (job) => raise((job.status = "failed")),
      });
      const post = (jobs: Jobs, _p: unknown, _r: unknown, { input }: Context) =>
        void (jobs.report = (input as Jobs["queue"]).map(({ status }) => status));
      load.next(makeFlow<AsyncFlow>(AsyncBatchFlow, work, { prep, execFallback: () => settle(1), post }));
      return new AsyncFlow(load);
    };
    await expectAsPlain(build, () => ({}));
  });

  it("to the state is named at once if its fallback asks a question", async () => {
    const execFallback = (_params: unknown, _error: unknown, ctx: Context) =>
      new AskNode().run({}, { parent: ctx });
    const flow = makeFlow(AsyncParallelBatchFlow, check("post", false), { prep, execFallback });
    await expect(durable(flow, { store: memoryStore() }).start("job", { rejected: [] })).rejects.toThrow(
      /\[0\]\/Check has changed shared data.*cannot ask a question.*error edge/,
    );
  });

  it("is not given more attempts once its locked writes are stored and the fallback has begun", async () => {
    const call = () =>
      asyncNode(
        "Call",
        {
          prep: (log: Log) => log,
          exec: (log: Log, ctx) => ctx.lock(() => log.rejected.push(ctx.attempt)).then(() => raise("down")),
        },
        { maxAttempts: 2 },
      );
    await expectAsPlain(
      () => makeFlow(AsyncBatchFlow, call(), { prep, execFallback: () => settle(2) }),
      () => ({ rejected: [] }),
    );
  });

  it("stops a batch with failFast: false if the fallback throws too, and says why", async () => {
    let isBroken = true;
    const hooks = { prep, execFallback: (_params: unknown, error: unknown) => raise(error) };
    const node = check("post", false, () => isBroken);
    const flow = makeFlow(AsyncParallelBatchFlow, node, hooks, { failFast: false });
    const runs = durable<Log>(flow, { store: memoryStore() });
    await expect(runs.start("job", { rejected: [] })).rejects.toThrow(/then thrown.*an error edge/);
    isBroken = false;
    expect((await runs.start("job")).shared).toEqual({ rejected: [0] });
  });
});

it("a message on which post throws is used up only if the pass's fallback returns", async () => {
  let isDown = true;
  class Take extends ReceiveNode<string[]> {
    override post(got: string[], _prepared: unknown, message: unknown) {
      if (message === "bad" || isDown) raise(isDown ? "down" : "invalid");
      got.push(message as string);
    }
  }
  const flow = makeFlow(AsyncBatchFlow, new Take({ topic: "mail" }), {
    prep: () => [{}, {}, {}],
    execFallback: (_params: unknown, error: unknown) => (isDown ? raise(error) : "skipped"),
  });
  const runs = durable<string[]>(flow, { store: memoryStore() });
  await runs.start("job", []);
  for (const message of ["first", "bad", "last"]) await runs.send("job", "mail", message);
  await expect(runs.start("job")).rejects.toThrow("down");
  isDown = false;
  const { shared, output } = await runs.start("job");
  expect([shared, output]).toEqual([
    ["first", "last"],
    ["first", "skipped", "last"],
  ]);
});
