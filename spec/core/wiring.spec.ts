import { describe, expect, it } from "@jest/globals";
import {
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  defineNode,
  END,
  Flow,
  Node,
  rateLimit,
  UsageError,
  type Context,
} from "flow-nodes";
import { failureOf, raise, range, settle } from "../support/async.js";
import { asyncNode, COLUMNS, makeFlow, syncNode } from "../support/nodes.js";

const named = (names: string) => names.split(" ").map((name) => syncNode(name, { exec: () => name }));

describe("a node that would be left out", () => {
  it("is named when a chain stands for its first node", () => {
    const [load, check, save] = named("load check save");
    const flow = new Flow(load.next(check).next(save));
    expect(flow.validate()).toEqual([expect.stringContaining('"load" leads to "save"')]);
    expect(() => new Flow(flow).run()).toThrow(UsageError);
  });

  it("is named when a chain stands in a list", () => {
    const [a, b, c, d] = named("a b c d");
    a.next([b.next(c), d]);
    expect(() => new Flow(a).run()).toThrow('"b" leads to "c"');
  });

  it("is named when it lies in a loop that nothing leads to", () => {
    const [a, b, end] = named("a b end");
    a.next(b).next(a);
    expect(() => new Flow(b.on("done").to(end)).run()).toThrow('"b" leads to "end"');
  });

  it("is named when it is wired after a first run", () => {
    const [load, save] = named("load save");
    const flow = new Flow(save);
    flow.run();
    load.next(save);
    expect(() => flow.run()).toThrow('"load" leads to "save"');
  });

  it("is named when run is called on the end of a chain", () => {
    const [load, check, save] = named("load check save");
    expect(() => load.next(check).next(save).run()).toThrow('"load" leads to "save"');
  });

  it("is none that starts another flow, or that one reaches", () => {
    const [load, check, save] = named("load check save");
    load.next(check).next(save);
    const [whole, tail] = [new Flow(load), new Flow(save)];
    expect([tail.run(), save.run(), whole.run()]).toEqual(["save", "save", "save"]);
  });
});

describe("a misspelt hook", () => {
  it.each([
    ["prep_async", "prep"],
    ["exec_async", "exec"],
    ["execAsync", "exec"],
    ["post_async", "post"],
    ["exec_fallback", "execFallback"],
    ["execFallBack", "execFallback"],
    ["exec_fallback_async", "execFallback"],
  ])("%s is refused, as a method or a field, with the name %s", async (wrong, right) => {
    const hooks = { [wrong]: () => 1 };
    for (const node of [asyncNode("a", hooks), Object.assign(new AsyncNode(), hooks)])
      expect((await failureOf(new AsyncFlow(node).run())).message).toContain(`Name it ${right}.`);
    expect(() => defineNode(hooks)).toThrow(`Use "${right}".`);
  });

  it("post_async is refused where only a base class has post", async () => {
    const based = Object.assign(asyncNode("a", { post: () => 1 }), { post_async: () => 2 });
    await expect(based.run()).rejects.toThrow("Name it post.");
    expect(await asyncNode("a", { post: () => 1, post_async: () => 2 } as never).run()).toBe(1);
  });

  it("is refused in a subclass of a class that has the real one", () => {
    class Base extends Node {
      execFallback() {
        return "base";
      }
    }
    class Own extends Base {
      execFallBack() {
        return "own";
      }
    }
    expect(() => new Own().run()).toThrow("Name it execFallback.");
  });

  it("may be a helper of the real hook", () => {
    class Helped extends Node {
      exec() {
        return this.execAsync();
      }
      execAsync() {
        return 1;
      }
    }
    expect(new Helped().run()).toBe(1);
  });
});

describe("route", () => {
  it("wires each action to a node, a list or the end, and returns its node", () => {
    const [one, left, right, other] = named("one left right other");
    const choose = syncNode("choose", { post: (_s, _p, _r, ctx) => ctx.input as string });
    const flow = new Flow(choose.route({ one, both: [left, right], stop: END, default: other }));
    expect(["one", "both", "stop", undefined].map((input) => flow.run({}, { input }))).toEqual([
      "one",
      { left: "left", right: "right" },
      "stop",
      "other",
    ]);
  });

  it.each([null, undefined, [], new Node(), { a: undefined }, { a: Node }])("refuses %p", (edges) => {
    expect(() => new Node().route(edges as never)).toThrow(UsageError);
  });
});

describe.each(COLUMNS)("the defaults of a $column flow", ({ node, flow }) => {
  const attempts = (options = {}) =>
    node("a", { exec: () => raise("no"), execFallback: (_p, _e, ctx) => ctx.attempt }, options);
  const looping = (laps: number) => {
    const loop = node("loop", {
      post: (_s, _p, _r, ctx) => (ctx.path.endsWith(`@${laps}`) ? laps : "again"),
    });
    loop.on("again").to(loop);
    loop.on("default").end();
    return loop;
  };

  it("reach nodes at any depth, below nearer defaults and a node's own options", async () => {
    const run = (own?: number, near?: number) =>
      flow(
        flow(flow(attempts({ maxAttempts: own })), {}, { defaults: { maxAttempts: near, waitMs: 0 } }),
        {},
        { defaults: { maxAttempts: 4 } },
      ).run();
    expect([await run(), await run(undefined, 3), await run(1, 3)]).toEqual([4, 3, 1]);
  });

  it("do not stay with a node that another flow runs too", async () => {
    const inner = flow(attempts());
    const [two, three] = [2, 3].map((maxAttempts) => flow(inner, {}, { defaults: { maxAttempts } }));
    expect([await two.run(), await three.run(), await inner.run(), await two.run()]).toEqual([2, 3, 1, 2]);
  });

  it("lift maxLoop, which the flow's own maxLoop does not", async () => {
    expect(await flow(looping(1500), {}, { defaults: { maxLoop: Infinity } }).run()).toBe(1500);
    expect((await failureOf(() => flow(looping(1500), {}, { maxLoop: Infinity }).run())).message).toContain(
      "defaults",
    );
  });

  it.each([{ name: "x" }, { maxAttempts: 0 }, { retries: 1 }, 5])("may not be %p", (defaults) => {
    expect(() => flow(node("a"), {}, { defaults: defaults as never })).toThrow(UsageError);
  });
});

describe("defaults", () => {
  it("retry a node in a batch flow, and not its pass", async () => {
    let calls = 0;
    const batch = makeFlow(AsyncParallelBatchFlow, asyncNode("a", { exec: () => raise(++calls) }), {
      prep: () => [{}],
    });
    await failureOf(new AsyncFlow(batch, { defaults: { maxAttempts: 3 } }).run());
    expect(calls).toBe(3);
  });

  it("spend a limiter's slots only on nodes that have an exec", async () => {
    let slots = 0;
    const start = syncNode("start");
    start.next(new AsyncFlow(asyncNode("a", { exec: () => 1 })));
    await new AsyncFlow(start, { defaults: { limiter: { acquire: async () => void slots++ } } }).run();
    expect(slots).toBe(1);
  });

  it("may not hold a limiter in a synchronous run", () => {
    const defaults = { limiter: rateLimit({ limit: 1, intervalMs: 1 }) };
    expect(() => new Flow(new Node(), { defaults }).run()).toThrow("cannot wait");
  });
});

describe("defineNode", () => {
  it("makes an AsyncNode with these hooks and options, for overlapping runs", async () => {
    const node = defineNode({
      name: "double",
      maxAttempts: 2,
      prep: (shared: { n: number }) => shared.n,
      exec: (): Promise<number> => settle(1).then(raise),
      execFallback: (n: number, _error: unknown, ctx: Context<unknown>) => n * ctx.attempt,
      post: (_shared: unknown, n: number, doubled: number, ctx: Context<unknown>) => [ctx.path, n, doubled],
    });
    expect(node).toBeInstanceOf(AsyncNode);
    expect(await Promise.all(range(2).map((n) => node.run({ n })))).toEqual([
      ["double", 0, 0],
      ["double", 1, 2],
    ]);
  });

  it("keeps the default of a hook that is left out or undefined", async () => {
    expect(await defineNode({ exec: () => 1, post: undefined }).run()).toBe(1);
  });

  it.each([
    undefined,
    { exec: 1 },
    { retries: 3 },
    new (class {
      exec() {}
    })(),
  ])("refuses %p", (definition) => {
    expect(() => defineNode(definition as never)).toThrow(UsageError);
  });
});

describe("an object that stands for a node", () => {
  const guarded = (node: AsyncNode) =>
    new Proxy(node, {
      get: (target, key): unknown => (key === "exec" ? () => "denied" : Reflect.get(target, key)),
    });
  const heir = (node: AsyncNode) => Object.assign(Object.create(node) as AsyncNode, { exec: () => "denied" });

  it.each([guarded, heir])("is refused if it has hooks of its own, which runs would pass by", (wrap) => {
    for (const isolate of [true, false]) {
      const wrapped = wrap(asyncNode("Pay", { exec: () => "paid" }, { isolate }));
      const refusal = '"Pay" is wrapped in an object whose exec would never be called. Use a subclass.';
      expect(() => new AsyncFlow(wrapped)).toThrow(refusal);
      expect(() => new AsyncNode().next(wrapped)).toThrow(refusal);
      expect(() => wrapped.run()).toThrow(refusal);
    }
  });

  it("runs if it only passes the node's hooks on", async () => {
    const wrapped = new Proxy(asyncNode("Pay", { exec: () => "paid" }), {});
    expect([await wrapped.run(), await new AsyncFlow(wrapped).run()]).toEqual(["paid", "paid"]);
  });
});
