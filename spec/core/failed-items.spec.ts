import { describe, expect, it } from "@jest/globals";
import {
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  BatchFlow,
  BatchNode,
  NodeError,
  UsageError,
  type FlowEvent,
} from "flow-nodes";
import fc from "fast-check";
import { failureOf, forever, gate, raise, range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow, syncNode, type Hooks } from "../support/nodes.js";

type Item = { n: number };
const items = (count: number): Item[] => range(count).map((n) => ({ n }));
const oddFail = ({ n }: Item) => (n % 2 ? raise(`odd ${n}`) : n);
const causesOf = ({ failed = new Map() }: NodeError) =>
  [...failed].map(([index, { cause }]) => [index, cause]);

const NODES = [BatchNode, AsyncBatchNode, AsyncParallelBatchNode] as (typeof BatchNode)[];
const FLOWS = [BatchFlow, AsyncBatchFlow, AsyncParallelBatchFlow] as (typeof BatchFlow)[];
const BATCHES = [
  ...NODES.map((Base) => ({
    name: Base.name,
    batch: (hooks: Hooks) => make(Base, "Main", { ...hooks }, { failFast: false }),
  })),
  ...FLOWS.map((Base) => ({
    name: Base.name,
    batch: ({ exec, ...hooks }: Hooks) => makeFlow(Base, syncNode("a", { exec }), hooks, { failFast: false }),
  })),
];

describe.each(BATCHES)("$name with failFast: false", ({ batch }) => {
  it("runs every item, and then fails once, without post", async () => {
    const shared: unknown[] = [];
    const post = () => shared.push("post");
    const error = await failureOf(() => batch({ prep: () => items(5), exec: oddFail, post }).run(shared));
    expect(error).toBeInstanceOf(NodeError);
    expect(error.message).toMatch(/2 of 5 items failed.*odd 1/);
    expect([...(error.completed ?? [])]).toEqual([0, 2, 4].map((n) => [n, n]));
    expect(causesOf(error)).toEqual([1, 3].map((n) => [n, `odd ${n}`]));
    expect(shared).toEqual([]);
  });

  it("gives each item's error its index", async () => {
    const { failed } = await failureOf(() => batch({ prep: () => items(4), exec: oddFail }).run());
    expect([failed?.get(1)?.index, failed?.get(3)?.index]).toEqual([1, 3]);
  });

  it("gives the results as usual when nothing fails", async () => {
    expect(await batch({ prep: () => items(2), exec: ({ n }: Item) => n }).run()).toEqual([0, 1]);
  });

  it("reads a lazy source to its end", async () => {
    const error = await failureOf(() => batch({ prep: () => items(5).values(), exec: oddFail }).run());
    expect([error.completed?.size, error.failed?.size]).toEqual([3, 2]);
  });

  it("keeps what it has when the source fails, and reports that failure too", async () => {
    function* prep() {
      yield* items(3);
      raise("source");
    }
    const error = await failureOf(() => batch({ prep, exec: oddFail }).run());
    expect([...(error.completed?.keys() ?? [])]).toEqual([0, 2]);
    expect(causesOf(error)).toEqual([
      [1, "odd 1"],
      [3, "source"],
    ]);
  });

  it("stops at a mistake in the program", async () => {
    let calls = 0;
    const exec = () => (calls++, raise(new UsageError("wrong")));
    const error = await failureOf(() => batch({ prep: () => items(1000), exec }).run());
    expect(error.cause).toBeInstanceOf(UsageError);
    expect(calls).toBeLessThanOrEqual(64);
  });

  it("counts failed items apart in its events", async () => {
    const events: FlowEvent[] = [];
    const onEvent = (event: FlowEvent) => event.type.startsWith("item:") && events.push(event);
    await failureOf(() => batch({ prep: () => items(3), exec: oddFail }).run({}, { onEvent }));
    expect(events.filter(({ type }) => type === "item:error")).toMatchObject([{ index: 1, failed: 1 }]);
    expect(events.at(-1)).toMatchObject({ done: 2, failed: 1, total: 3 });
  });
});

describe.each(FLOWS)("the execFallback of %p", (Base) => {
  const run = (execFallback: Hooks["execFallback"], exec: Hooks["exec"] = oddFail, failFast = true) =>
    makeFlow(Base, syncNode("a", { exec }), { prep: () => items(3), execFallback }, { failFast }).run(
      {},
      { params: { all: true } },
    );

  it("gives the result of a failed pass, from its params, error and ctx", async () => {
    const results = await run((params, error, ctx) => [params, (error as NodeError).path, ctx.index]);
    expect(results).toEqual([0, [{ all: true, n: 1 }, "Main[1]/a", 1], 2]);
  });

  it("fails the pass when it throws", async () => {
    const worse = () => raise("worse");
    expect(await failureOf(() => run(worse))).toMatchObject({ phase: "fallback", index: 1, cause: "worse" });
    expect(causesOf(await failureOf(() => run(worse, oddFail, false)))).toEqual([[1, "worse"]]);
  });

  it("does not hide a mistake", async () => {
    const error = await failureOf(() =>
      run(
        () => "hidden",
        () => raise(new UsageError("wrong")),
      ),
    );
    expect(error.cause).toBeInstanceOf(UsageError);
  });
});

describe("an inner run's failure that two runs await", () => {
  it.each([true, false])("gives each its own progress, with failFast %p", async (failFast) => {
    const refresh = asyncNode("refresh", { exec: () => settle().then(() => raise("down")) }).run();
    const hooks: Hooks = { prep: (docs) => docs, exec: (doc) => (doc === "locked" ? refresh : doc) };
    const batch = make<AsyncBatchNode>(AsyncBatchNode, "Fetch", hooks, { failFast });
    const errors: NodeError[] = await Promise.all(
      [["a"], ["b", "c"]].map((docs) => failureOf(batch.run([...docs, "locked"]))),
    );
    expect(errors.map(({ index, completed = [] }) => [index, ...completed.values()])).toEqual([
      [1, "a"],
      [2, "b", "c"],
    ]);
    expect(errors.map(({ failed, index = 0 }) => failed?.get(index)?.index ?? index)).toEqual([1, 2]);
  });
});

describe("a failed pass", () => {
  it("gives the fallback its ctx.local", async () => {
    const work = asyncNode("work", { exec: ({ n }: Item, ctx) => raise((ctx.local.file = `${n}.tmp`)) });
    const hooks: Hooks = { prep: () => items(2), execFallback: (_params, _error, ctx) => ctx.local.file };
    const each = makeFlow<AsyncParallelBatchFlow>(AsyncParallelBatchFlow, work, hooks);
    expect(await each.run()).toEqual(["0.tmp", "1.tmp"]);
  });

  it("cancels its own branches, and no other pass's", async () => {
    const signals: AbortSignal[] = [];
    const rest = gate();
    const start = syncNode("start");
    start.next([
      asyncNode("slow", { exec: (_, ctx) => (signals.push(ctx.signal), rest.opened) }),
      asyncNode("a", { exec: async (item: Item) => (await settle(1), oddFail(item)) }),
    ]);
    const hooks = { prep: () => items(3), execFallback: () => rest.open() };
    await makeFlow(AsyncParallelBatchFlow, start, hooks).run();
    expect(signals.map(({ aborted }) => aborted)).toEqual([false, true, false]);
  });

  it("keeps an inner batch's own progress", async () => {
    const inner = make(
      AsyncBatchNode,
      "inner",
      { prep: (_, ctx) => items(ctx.params.n as number), exec: oddFail },
      { failFast: false },
    );
    const outer = makeFlow(AsyncBatchFlow, inner, { prep: () => items(3) }, { failFast: false });
    const error = await failureOf(outer.run());
    expect([...(error.completed ?? [])]).toEqual([
      [0, []],
      [1, [0]],
    ]);
    expect(causesOf(error.failed?.get(2) as NodeError)).toEqual([[1, "odd 1"]]);
    const first = await failureOf(makeFlow(AsyncBatchFlow, inner, { prep: () => items(3) }).run());
    expect([first.path, first.index, first.completed]).toEqual(["Main[2]/inner", 1, new Map([[0, 0]])]);
  });
});

describe("failFast: false", () => {
  it("hands completed and failed to an error edge", async () => {
    const batch = make(
      AsyncParallelBatchNode,
      "batch",
      { prep: () => items(2), exec: oddFail },
      { failFast: false },
    );
    batch.onError().to(syncNode("handler", { exec: (_, ctx) => causesOf(ctx.input as NodeError) }));
    expect(await new AsyncFlow(batch).run()).toEqual([[1, "odd 1"]]);
  });

  it("does not outlast a cancellation", async () => {
    const controller = new AbortController();
    let calls = 0;
    const exec = () => (++calls === 2 ? (controller.abort("stop"), forever()) : raise("no"));
    const batch = make(AsyncBatchNode, "batch", { prep: () => items(9), exec }, { failFast: false });
    expect([await failureOf(batch.run({}, { signal: controller.signal })), calls]).toEqual(["stop", 2]);
  });

  it("puts each item in completed or failed, in order, whatever the timing", async () => {
    const plans = fc.array(fc.record({ turns: fc.nat(2), fails: fc.boolean() }), { maxLength: 12 });
    const property = fc.asyncProperty(
      plans,
      fc.integer({ min: 1, max: 5 }),
      fc.boolean(),
      async (rest, concurrency, isLazy) => {
        const plan = [...rest, { turns: 0, fails: true }];
        async function* source() {
          for (const entry of plan) yield (await settle(entry.turns % 2), entry);
        }
        const hooks: Hooks = {
          prep: () => (isLazy ? source() : plan),
          exec: async ({ turns, fails }: (typeof plan)[0], { index }) => (
            await settle(turns),
            fails ? raise(index) : index
          ),
        };
        const error = await failureOf(
          make(AsyncParallelBatchNode, "batch", { ...hooks }, { concurrency, failFast: false }).run(),
        );
        const where = (fails: boolean) => plan.flatMap((entry, n) => (entry.fails === fails ? [[n, n]] : []));
        expect([[...(error.completed ?? [])], causesOf(error)]).toEqual([where(false), where(true)]);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 100 });
  });
});
