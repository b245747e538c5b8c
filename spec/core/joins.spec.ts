import { describe, expect, it, jest } from "@jest/globals";
import { AsyncFlow, Flow, goto, type Context } from "flow-nodes";
import { failureOf, forever, gate, raise, range, settle } from "../support/async.js";
import { asyncNode, COLUMNS, syncNode } from "../support/nodes.js";

describe.each(COLUMNS)("a join in a $column flow", ({ node, flow }) => {
  type Log = unknown[];
  const lapOf = (ctx: Context) => Number(/@(\d+)$/.exec(ctx.path)?.[1] ?? 1);
  /** Sends its name and lap, and takes the actions in turn. */
  const step = (name: string, ...actions: unknown[]) =>
    node(name, {
      exec: (_, ctx) => `${name}${lapOf(ctx)}`,
      post: (_log, _prepared, _result, ctx) => actions[lapOf(ctx) - 1],
    });
  const recorder = (...actions: unknown[]) =>
    node("join", { post: (log: Log, _p, _r, ctx) => actions[log.push(ctx.input) - 1] });
  async function inputsFrom(start: ReturnType<typeof node>) {
    const log: Log = [];
    await flow(start).run(log);
    return log;
  }

  it("runs once where branches of two and three nodes meet", async () => {
    const [start, a, x, join] = [step("start"), step("a"), step("x"), recorder()];
    start.next([a, x]);
    a.next(step("b")).next(join);
    x.next(step("y")).next(step("z")).next(join);
    expect(await inputsFrom(start)).toEqual([{ b: "b1", z: "z1" }]);
  });

  it("still runs, with the bare value, when a branch is not taken", async () => {
    const [start, a, b, join] = [step("start"), step("a", "skip"), step("b"), recorder()];
    start.next([a, b]);
    a.on("skip").end();
    a.on("go").to(step("far")).next(join);
    b.next(join);
    expect(await inputsFrom(start)).toEqual(["b1"]);
  });

  it("does not run when no branch comes", async () => {
    const start = step("start");
    const branches = start.next([step("a", "skip"), step("b", "skip")]);
    branches.on("skip").end();
    branches.on("go").to(recorder());
    expect(await inputsFrom(start)).toEqual([]);
  });

  it("runs once a lap, with that lap's values, whichever branches the lap took", async () => {
    const start = step("start", goto(["a", "x"]), "a", goto(["x", "a"]), "x");
    const join = recorder("again", "again", "again");
    start.on("a").to(step("a")).next(join);
    start.on("x").to(step("x")).next(step("y")).next(join);
    join.on("again").to(start);
    expect(await inputsFrom(start)).toEqual([{ a: "a1", y: "y1" }, "a2", { a: "a3", y: "y2" }, "y3"]);
  });

  it("keeps laps apart where the loop's first fan-out comes in a later lap", async () => {
    const take = step("take", "meta", "meta", goto(["meta", "scan"]), goto([]));
    const [meta, join] = [step("meta"), recorder()];
    take.on("meta").to(meta).next([join, take]);
    take.on("scan").to(step("scan")).next(join);
    expect(await inputsFrom(take)).toEqual(["meta1", "meta2", { meta: "meta3", scan: "scan1" }]);
  });

  it("waits for a branch that loops on its way", async () => {
    const [start, slow, join] = [step("start"), step("slow", "again", "again"), recorder()];
    start.next([step("quick"), slow]).next(join);
    slow.on("again").to(slow);
    expect(await inputsFrom(start)).toEqual([{ quick: "quick1", slow: "slow3" }]);
  });

  it("queues a predecessor's second arrival for the next firing", async () => {
    const [start, join] = [step("start"), recorder()];
    const often = step("often", goto(["again", "out"]), goto(["again", "out"]), "out");
    const once = step("once");
    start.next([often, once]);
    often.on("again").to(often);
    often.on("out").to(join);
    once.next(join);
    expect(await inputsFrom(start)).toEqual([{ often: "often1", once: "once1" }, "often2", "often3"]);
  });

  it("lets the upstream one go first when joins wait on each other", async () => {
    const [start, a, b, up, down] = [step("start"), step("a"), step("b"), step("up"), recorder()];
    start.next([b, a]);
    b.next(down);
    a.next(up).next(down);
    down.on("back").to(up);
    expect(await inputsFrom(start)).toEqual([{ b: "b1", up: "up1" }]);
  });

  it.each([[[0]], [[1]], [[0, 1]]])(
    "waits for both branches though it can send work back to %j",
    async (back) => {
      const [start, join] = [step("start"), recorder()];
      const branches = [step("left"), step("right")];
      start.next(branches).next(join);
      join.on("again").to(branches.filter((_, position) => back.includes(position)));
      expect(await inputsFrom(start)).toEqual([{ left: "left1", right: "right1" }]);
    },
  );

  it("waits for a nested flow, and keeps any name as a key", async () => {
    const start = step("start");
    start.next([flow(step("inner"), {}, { name: "Nested" }), step("__proto__")]).next(recorder());
    expect(JSON.stringify(await inputsFrom(start))).toBe('[{"Nested":"inner1","__proto__":"__proto__1"}]');
  });

  it("keeps apart predecessors that were given one name", async () => {
    const start = step("start");
    start.next([step("same"), step("same")]).next(recorder());
    expect(await inputsFrom(start)).toEqual([{ same: "same1", same2: "same1" }]);
  });
});

describe("branches", () => {
  it("run one after another in a Flow", () => {
    const order: string[] = [];
    const [start, a, b, x, y] = ["start", "a", "b", "x", "y"].map((name) =>
      syncNode(name, { exec: () => order.push(name) }),
    );
    start.next([a, x]);
    a.next(b);
    x.next(y);
    new Flow(start).run();
    expect(order).toEqual(["start", "a", "b", "x", "y"]);
  });

  it("advance independently, and a join does not wait for unrelated work", async () => {
    const joined = gate();
    const [start, a, b] = [syncNode("start"), asyncNode("a"), asyncNode("b")];
    const join = asyncNode("join", { exec: () => joined.open() });
    start.next([asyncNode("unrelated", { exec: () => joined.opened }), a, b]);
    a.next(asyncNode("a2")).next(join);
    b.next(join);
    expect(Object.keys((await new AsyncFlow(start).run()) as object)).toEqual(["unrelated", "join"]);
  });

  it("do not hold a join by a path back through their fan-out", async () => {
    const joined = gate();
    const [start, a, b] = [syncNode("start"), asyncNode("a"), asyncNode("b", { post: () => "skip" })];
    const side = asyncNode("side", { exec: () => joined.opened });
    const join = asyncNode("join", { exec: () => (joined.open(), "joined") });
    start.next([a, b, side]);
    a.next(join);
    b.on("go").to(join);
    b.on("skip").end();
    side.on("again").to(start);
    expect(await new AsyncFlow(start).run({}, { timeoutMs: 10_000 })).toMatchObject({ join: "joined" });
  });

  it("give inputs and results in wiring order, not in the order of arrival", async () => {
    const branches = () =>
      [3, 2, 1].map((turns) => asyncNode(`after${turns}`, { exec: () => settle(turns) }));
    const [ending, joining] = [syncNode("start"), syncNode("start")];
    ending.next(branches());
    joining.next(branches()).next(syncNode("join", { exec: (_, ctx) => ctx.inputs }));
    for (const start of [ending, joining]) {
      expect(Object.keys((await new AsyncFlow(start).run()) as object)).toEqual([
        "after3",
        "after2",
        "after1",
      ]);
    }
  });

  it("of a run inside a hook are kept apart from the outer run's", async () => {
    const fanOut = (exec: (prepared: unknown, ctx: Context) => unknown) => {
      const start = syncNode("start");
      start.next([asyncNode("left", { exec }), asyncNode("right", { exec })]);
      return new AsyncFlow(start, { name: "F" });
    };
    const inner = fanOut((_, ctx) => ctx.path);
    expect(await fanOut((_, parent) => inner.run({}, { parent })).run()).toEqual({
      left: { left: "F/left/F/left", right: "F/left/F/right" },
      right: { left: "F/right/F/left", right: "F/right/F/right" },
    });
  });

  it("are cancelled when a sibling fails, in nested flows too", async () => {
    const [late, after] = [gate(), jest.fn()];
    let signal: AbortSignal | undefined;
    const sibling = asyncNode("sibling", {
      exec: (_, ctx) => ((signal = ctx.signal), late.opened),
      post: after,
    });
    const start = syncNode("start");
    const failing = asyncNode("failing", { exec: async () => raise(await settle()) });
    start
      .next([new AsyncFlow(sibling), asyncNode("deaf", { exec: forever }), failing])
      .next(syncNode("join", { exec: after }));
    expect((await failureOf(new AsyncFlow(start).run())).node).toBe("failing");
    expect(signal?.aborted).toBe(true);
    late.open();
    await settle();
    expect(after).not.toHaveBeenCalled();
  });

  it.each([
    [undefined, 100],
    [3, 3],
  ])("all run, and with maxParallel: %p at most %p at once", async (maxParallel, most) => {
    let [running, peak] = [0, 0];
    const exec = async () => {
      peak = Math.max(peak, ++running);
      await settle();
      running--;
    };
    const start = syncNode("start");
    start.next(range(100).map((index) => asyncNode(`n${index}`, { exec })));
    expect(Object.keys((await new AsyncFlow(start, { maxParallel }).run()) as object)).toHaveLength(100);
    expect(peak).toBe(most);
  });
});
