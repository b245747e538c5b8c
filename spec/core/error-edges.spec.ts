import { describe, expect, it } from "@jest/globals";
import {
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  NodeError,
  TimeoutError,
  UsageError,
  type FlowEvent,
} from "flow-nodes";
import { failureOf, forever, gate, raise, range, settle } from "../support/async.js";
import { asyncNode, COLUMNS, make, makeFlow, syncNode } from "../support/nodes.js";

/** Gives its input as the flow's result. */
const handler = (name = "handler") => syncNode(name, { exec: (_, ctx) => ctx.input });
const collector = () => syncNode("join", { exec: (_, ctx) => ctx.inputs });

describe.each(COLUMNS)("the error edge of a $column node", ({ node, flow }) => {
  const failing = (name = "a") => node(name, { exec: () => raise("no") });

  it.each(["prep", "exec", "post"])("is taken, with the NodeError, when %s fails", async (phase) => {
    const a = node("a", { [phase]: () => raise("no") });
    a.next(node("next", { exec: () => "went on" }));
    a.onError().to(handler());
    const error = await flow(a).run();
    expect(error).toBeInstanceOf(NodeError);
    expect(error).toMatchObject({ node: "a", path: "Main/a", phase, cause: "no" });
  });

  it("comes after the retries and the fallback", async () => {
    const outcome = (execFallback: () => unknown) => {
      const a = node("a", { exec: () => raise("no"), execFallback }, { maxAttempts: 3 });
      a.onError().to(handler());
      return flow(a).run();
    };
    expect(await outcome(() => "rescued")).toBe("rescued");
    expect(await outcome(() => raise("worse"))).toMatchObject({ phase: "fallback", attempts: 3 });
  });

  it("does not make a string from exec an action, and is not the action 'error'", async () => {
    const a = node("a", { exec: () => "error" });
    a.next(node("next", { exec: (_, ctx) => `got ${ctx.input as string}` }));
    a.onError().to(handler());
    expect(await flow(a).run()).toBe("got error");
  });

  it("frees the lock that a failed post held", async () => {
    const a = node("a", { post: () => raise("no") });
    a.onError().to(node("handler", { post: () => 1 }));
    expect(await flow(a).run()).toBe(1);
  });

  it.each([
    ["a UsageError", { exec: () => raise(new UsageError("wrong")) }],
    ["an action with no edge", { post: () => "lost" }],
  ])("lets %s through, on a node and on its flow", async (_, hooks) => {
    const a = node("a", hooks);
    a.next(node("next"));
    a.onError().to(handler());
    const inner = flow(a);
    inner.onError().to(handler());
    expect((await failureOf(() => flow(inner).run())).cause).toBeInstanceOf(UsageError);
  });

  it("lets a cancellation through", async () => {
    const controller = new AbortController();
    const handled: unknown[] = [];
    const a = node("a", { exec: () => (controller.abort("stop"), raise("no")) });
    a.onError().to(node("handler", { prep: () => handled.push(1) }));
    expect(await failureOf(() => flow(a).run({}, { signal: controller.signal }))).toBe("stop");
    await settle();
    expect(handled).toEqual([]);
  });

  it("may lead back, within maxLoop", async () => {
    const run = (failures: number) => {
      const a = node("a", { exec: () => (failures-- > 0 ? raise("no") : "done") }, { maxLoop: 3 });
      a.onError().to(a);
      return flow(a).run();
    };
    expect(await run(2)).toBe("done");
    expect((await failureOf(() => run(3))).message).toContain("maxLoop");
  });

  it("may end the branch, or fan out", async () => {
    const [ending, fanning] = [failing(), failing()];
    ending.onError().end();
    fanning
      .onError()
      .to([handler("log"), handler("page")])
      .next(collector());
    expect(await flow(ending).run()).toBeInstanceOf(NodeError);
    expect(await flow(fanning).run()).toMatchObject({ log: { cause: "no" }, page: { cause: "no" } });
  });

  it("is wired once, with no argument", () => {
    const a = failing();
    a.onError().to(handler());
    expect(() => a.onError().to(handler())).toThrow("already has an edge for errors");
    expect(() => (a.onError as (node: unknown) => unknown)(handler())).toThrow("onError().to(node)");
  });

  it("of a flow catches from any depth, the nearest first, and a handler's own failure goes on up", async () => {
    const inner = flow(flow(failing(), {}, { name: "deep" }), {}, { name: "inner" });
    inner.onError().to(node("first", { exec: (_, ctx) => raise((ctx.input as NodeError).path) }));
    const outer = flow(inner, {}, { name: "outer" });
    outer.onError().to(handler());
    expect(await flow(outer).run()).toMatchObject({ node: "first", cause: "Main/outer/inner/deep/a" });
  });

  it("of a flow skips its post, and starts it afresh on the next lap", async () => {
    let failures = 2;
    const start = node("start");
    start
      .next([node("ok", { exec: () => failures }), node("flaky", { exec: () => failures-- > 0 && raise(1) })])
      .next(collector());
    const inner = flow(start, { post: (shared: unknown[], _, result) => void shared.push(result) });
    inner.onError().to(inner);
    const shared: unknown[] = [];
    await flow(inner).run(shared);
    expect(shared).toEqual([{ ok: expect.any(Number), flaky: false }]);
  });

  it("leaves a join to the branches that are left, and to the handler", async () => {
    const [start, join, a, b] = [node("start"), collector(), failing("a"), failing("b")];
    start.next([a, b, node("c", { exec: () => 3 })]).next(join);
    a.onError().end();
    b.onError()
      .to(node("standIn", { exec: () => 2 }))
      .next(join);
    expect(await flow(start).run()).toEqual({ a: expect.any(NodeError), join: { c: 3, standIn: 2 } });
  });

  it("of a list runs one handler once, with every error by name", async () => {
    const start = node("start");
    start
      .next([failing("a"), failing("b")])
      .onError()
      .to(collector());
    expect(await flow(start).run()).toMatchObject({ a: { node: "a" }, b: { node: "b" } });
  });

  it.each([handler, () => flow(handler())])(
    "gives the handler of several failures one NodeError that tells of all",
    async (make) => {
      const start = node("start");
      start
        .next([failing("a"), failing("b")])
        .onError()
        .to(make());
      const error = await flow(start).run();
      expect(error).toBeInstanceOf(NodeError);
      expect(error).toMatchObject({
        node: "a",
        cause: "no",
        message: expect.stringMatching(/"a".*no\n.*"b".*no/),
      });
    },
  );

  it("keeps the first batch's progress in the error for several failures", async () => {
    const hooks = { prep: () => [0, 1], exec: (n: number) => (n === 1 ? raise("no") : n) };
    const start = asyncNode("start");
    const batches = ["a", "b"].map((name) => make(AsyncParallelBatchNode, name, hooks, { failFast: false }));
    start.next(batches).onError().to(handler());
    const { index, completed, failed, stack } = (await new AsyncFlow(start).run()) as NodeError;
    expect([index, completed, failed?.size]).toEqual([1, new Map([[0, 0]]), 1]);
    expect(stack).toMatch(/"a".*no\n.*"b".*no/);
  });

  it("shows in events as a node:error that names the handler", async () => {
    const a = failing();
    a.onError().to(handler());
    const events: FlowEvent[] = [];
    await flow(a).run({}, { onEvent: (event) => events.push(event) });
    expect(events.filter(({ node }) => node === "a")).toMatchObject([
      { type: "node:start" },
      { type: "node:error", next: ["handler"] },
    ]);
    expect(events.at(-1)).toMatchObject({ type: "run:end", status: "succeeded" });
  });
});

describe("an error edge", () => {
  it("of a flow cancels the rest of that flow first, and nothing outside it", async () => {
    const late = gate();
    const signals: Record<string, AbortSignal> = {};
    const waiting = (name: string) =>
      asyncNode(name, {
        exec: (_, ctx) => ((signals[name] = ctx.signal), late.opened),
        post: (shared: string[]) => void shared.push(name),
      });
    const fork = syncNode("fork");
    fork.next([
      new AsyncFlow(waiting("inside")),
      asyncNode("a", { exec: () => settle(1).then(() => raise(1)) }),
    ]);
    const inner = new AsyncFlow(fork);
    const exec = () => (late.open(), [signals.inside?.aborted, signals.outside?.aborted]);
    inner.onError().to(syncNode("handler", { exec }));
    const start = syncNode("start");
    start.next([inner, waiting("outside")]);
    const shared: string[] = [];
    expect(await new AsyncFlow(start).run(shared)).toMatchObject({ handler: [true, false] });
    await settle();
    expect(shared).toEqual(["outside"]);
  });

  it("inside a flow that is being cancelled is not taken", async () => {
    const handled: string[] = [];
    const victim = asyncNode("victim", {
      exec: (_, { signal }) => new Promise((_, reject) => signal.addEventListener("abort", reject)),
    });
    victim.onError().to(syncNode("wrong", { prep: () => handled.push("wrong") }));
    const fork = syncNode("fork");
    fork.next([victim, asyncNode("a", { exec: () => raise("no") })]);
    const inner = new AsyncFlow(fork);
    inner.onError().to(handler());
    expect(await new AsyncFlow(inner).run()).toMatchObject({ node: "a" });
    await settle();
    expect(handled).toEqual([]);
  });

  it("waits for a cancelled post to finish its write", async () => {
    const fork = syncNode("fork");
    const midway = gate();
    const post = async (shared: string[]) => {
      shared.push("half");
      midway.open();
      await settle();
      shared.push("whole");
    };
    fork.next([asyncNode("a", { exec: () => midway.opened.then(() => raise(1)) }), asyncNode("b", { post })]);
    const inner = new AsyncFlow(fork);
    inner.onError().to(syncNode("handler", { prep: (shared: string[]) => shared.push("handler") }));
    const shared: string[] = [];
    await new AsyncFlow(inner).run(shared);
    expect(shared).toEqual(["half", "whole", "handler"]);
  });

  it("catches an attempt's timeout, and not the run's", async () => {
    const run = (attemptMs: number, runMs: number) => {
      const slow = asyncNode("slow", { exec: forever }, { timeoutMs: attemptMs });
      slow.onError().to(handler());
      return new AsyncFlow(slow).run({}, { timeoutMs: runMs });
    };
    expect(await run(1, Infinity)).toMatchObject({ cause: expect.any(TimeoutError) });
    expect(await failureOf(run(Infinity, 1))).toBeInstanceOf(TimeoutError);
  });

  it("of a batch cancels its items, closes its source, and gets its progress", async () => {
    const signals: AbortSignal[] = [];
    let isClosed = false;
    function* prep() {
      try {
        for (let n = 0; ; n++) yield n;
      } finally {
        isClosed = true;
      }
    }
    const batch = make(
      AsyncParallelBatchNode,
      "batch",
      {
        prep,
        exec: async (n: number, ctx) =>
          n === 1 ? (signals.push(ctx.signal), forever()) : n === 2 ? raise(1) : n,
      },
      { concurrency: 2 },
    );
    batch.onError().to(handler());
    const error = (await new AsyncFlow(batch).run()) as NodeError;
    expect([error.index, error.completed, signals[0]?.aborted, isClosed]).toEqual([
      2,
      new Map([[0, 0]]),
      true,
      true,
    ]);
  });

  it("inside a batch flow rescues only its own pass", async () => {
    const a = asyncNode("a", { exec: ({ n }: { n: number }) => (n % 2 ? raise(n) : n) });
    a.onError().to(syncNode("handler", { exec: (_, ctx) => (ctx.input as NodeError).path }));
    const flow = makeFlow(AsyncParallelBatchFlow, a, { prep: () => range(3).map((n) => ({ n })) });
    expect(await flow.run()).toEqual([0, "Main[1]/a", 2]);
  });

  it("catches the failure of an inner run, but not a mistake in it", async () => {
    const run = (thrown: unknown) => {
      const inner = asyncNode("inner", { exec: () => raise(thrown) });
      const a = asyncNode("a", { exec: (_, ctx) => inner.run({}, { parent: ctx }) });
      a.onError().to(handler());
      return new AsyncFlow(a).run();
    };
    expect(await run("no")).toMatchObject({ path: "AsyncFlow/a/inner", cause: "no" });
    expect((await failureOf(run(new UsageError("wrong")))).cause).toBeInstanceOf(UsageError);
  });
});

it("cancels what a node has begun when its error edge is taken", async () => {
  const [slow, shared, signals] = [gate(), { posts: 0 }, [] as AbortSignal[]];
  const late = asyncNode("late", { exec: () => slow.opened, post: () => void shared.posts++ });
  const node = asyncNode("node", {
    exec: (_, parent) => (
      signals.push(parent.signal),
      void late.run(shared, { parent }),
      settle().then(() => raise("no"))
    ),
  });
  node
    .onError()
    .to(
      asyncNode("handler", { exec: (_, { signal }) => (slow.open(), settle().then(() => signal.aborted)) }),
    );
  expect([await new AsyncFlow(node).run(shared), signals[0].aborted, shared.posts]).toEqual([false, true, 0]);
});
