import { describe, expect, it, jest } from "@jest/globals";
import { AsyncFlow, END, Flow, goto, Node, UsageError, type Context } from "flow-nodes";
import { failureOf } from "../support/async.js";
import { asyncNode, COLUMNS, makeFlow, syncNode } from "../support/nodes.js";

describe("wiring", () => {
  it("returns the target, so that calls chain", () => {
    const [a, b, c] = [new Node(), new Node(), new Node()];
    expect(a.next(b)).toBe(b);
    expect(a.on("x").to(c)).toBe(c);
    expect([...b.next([a, c])]).toEqual([a, c]);
  });

  it("refuses a second target, which would never run", () => {
    const targets = [new Node(), new Node()] as unknown as [Node];
    expect(() => new Node().next(...targets)).toThrow(/next\(\) takes one argument.*list/);
    expect(() => new Node().on("x").to(...targets)).toThrow(/to\(\) takes one argument.*list/);
  });

  it.each<[string, (node: Node) => unknown, (node: Node) => unknown]>([
    ["next twice", (a) => a.next(new Node()), (a) => a.next(new Node())],
    ["next and its label", (a) => a.next(new Node()), (a) => a.on("default").to(new Node())],
    ["a label twice", (a) => a.on("x").to(new Node()), (a) => a.on("x").to(new Node())],
    ["an end and an edge", (a) => a.on("x").end(), (a) => a.on("x").to(new Node())],
  ])("refuses %s", (_, first, second) => {
    const node = syncNode("a");
    first(node);
    expect(() => second(node)).toThrow(/"a" already has an edge/);
  });

  it.each<[unknown[], string, string]>([
    [[undefined], "next", "Expected a node"],
    [[[new Node(), {}]], "next", "Expected a node"],
    [[() => 1], "next", "Pass an instance"],
    [[[]], "next", "at least one"],
    [[Array(2).fill(new Node())], "next", "only once"],
    [[new Node(), new Node()], "next", "pass a list"],
    [["x", new Node()], "on", 'on("x").to(node)'],
    [[true], "on", "An action is a string"],
  ])("refuses wrong arguments (%#)", (args, method, message) => {
    const node = new Node();
    expect(() => Reflect.apply(Reflect.get(node, method), node, args)).toThrow(message);
  });

  it("takes effect in the next run, also inside a nested flow", () => {
    const first = syncNode("first", { exec: () => 1 });
    const flow = new Flow(new Flow(first));
    expect(flow.run()).toBe(1);
    first.next(syncNode("second", { exec: () => 2 }));
    expect(flow.run()).toBe(2);
  });

  it("makes names unique within a flow, leaving chosen names alone", () => {
    class Step extends Node<string[]> {
      post(paths: string[], _prepared: unknown, _result: unknown, ctx: Context) {
        paths.push(ctx.path);
      }
    }
    const first = new Step();
    first
      .next(new Step())
      .next(new Step({ name: "Step2" }))
      .next(new Step());
    const paths: string[] = [];
    new Flow(first).run(paths);
    expect(paths).toEqual(["Flow/Step", "Flow/Step3", "Flow/Step2", "Flow/Step4"]);
  });
});

describe.each(COLUMNS)("routing in a $column flow", ({ node, flow }) => {
  const named = (name: string) => node(name, { exec: () => name });
  const echo = (name: string) => node(name, { exec: (_, ctx) => ctx.input });
  const choosing = (returned: unknown, name = "choose") =>
    node(name, { exec: () => "result", post: () => returned });

  it.each(["x", "", "constructor", "__proto__"])("takes the edge labelled %p", async (action) => {
    const start = choosing(action);
    start.on(action).to(named("labelled"));
    start.next(named("default"));
    expect(await flow(start).run()).toBe("labelled");
  });

  it.each([undefined, null, "default", true, 0, { a: 1 }])(
    "takes the default edge on %p",
    async (returned) => {
      const start = choosing(returned);
      start.on("x").to(named("labelled"));
      start.next(named("default"));
      expect(await flow(start).run()).toBe("default");
    },
  );

  it.each([undefined, null, "default"])(
    "ends the branch on %p if there is no default edge",
    async (returned) => {
      const start = choosing(returned);
      start.on("x").to(named("labelled"));
      expect(await flow(start).run()).toBe("result");
    },
  );

  it.each([true, false, 0, {}])("refuses %p where there are only labelled edges", async (returned) => {
    const start = choosing(returned);
    start.on("true").to(named("labelled"));
    expect((await failureOf(() => flow(start).run())).message).toMatch(/"choose".*is no action.*"true"/);
  });

  it.each(["vaild", "toString", goto(["valid", "vaild"])])(
    "lists the known actions on %j",
    async (returned) => {
      const start = choosing(returned);
      const exec = jest.fn();
      start.on("valid").to(node("accept", { exec }));
      start.on("invalid").end();
      start.next(named("default"));
      const error = await failureOf(() => flow(start).run());
      expect(error).toMatchObject({ node: "choose", phase: "route", cause: expect.any(UsageError) });
      expect(error.message).toContain('"valid", "invalid", "default"');
      expect(exec).not.toHaveBeenCalled();
    },
  );

  it("refuses an action from post where there is only a default edge", async () => {
    const start = choosing("done");
    start.next(named("next"));
    await expect(async () => flow(start).run()).rejects.toThrow('no edge for the action "done"');
  });

  it("takes a string result as data without a post or a label, and as the action with a label", async () => {
    for (const wrap of [(inner: Node) => inner, (inner: Node) => flow(inner)]) {
      const data = wrap(named("text"));
      data.next(echo("echo"));
      expect(await flow(data).run()).toBe("text");
      const action = wrap(named("left"));
      action.on("left").to(named("went left"));
      expect(await flow(action).run()).toBe("went left");
    }
  });

  it("hands a last node's action out through every enclosing flow, after end() too", async () => {
    const ended = choosing("x");
    ended.on("x").end();
    for (const last of [choosing("x"), ended, choosing(goto("x"))]) {
      const inner = flow(flow(last));
      inner.on("x").to(echo("taken"));
      inner.next(named("not taken"));
      expect(await flow(inner).run()).toBe("result");
    }
  });

  it.each([
    [{ exec: () => 1 }, 1],
    [{ exec: () => 1, post: () => undefined }, 1],
    [{ exec: () => 1, post: () => "done" }, 1],
    [{ post: () => "done" }, "done"],
    [{ post: () => "default" }, undefined],
    [{ exec: () => 1, post: () => ({ total: 2 }) }, { total: 2 }],
    [{ exec: () => 1, post: () => goto("done", 3) }, 3],
  ])("has its last node's result (%#)", async (hooks, result) => {
    expect(await flow(node("last", hooks)).run()).toEqual(result);
  });

  it("has a prep and a post of its own, which may choose another action", async () => {
    const inner = flow(choosing("x"), {
      prep: (log: unknown[]) => log.push("prep"),
      post: (log: unknown[], prepared, result) => (log.push(prepared, result), "y"),
    });
    const log: unknown[] = [];
    expect(await inner.run(log)).toBe("y");
    expect(log).toEqual(["prep", 1, "result"]);
    inner.on("y").to(named("after y"));
    expect(await flow(inner).run([])).toBe("after y");
  });

  it.each([
    ["x", "result"],
    [goto("x"), "result"],
    [goto("x", "chosen"), "chosen"],
    [goto("x", undefined), undefined],
  ])("sends data along the edge on %j, into a nested flow too", async (returned, input) => {
    const start = choosing(returned);
    start.on("x").to(flow(node("probe", { exec: (_, ctx) => [ctx.input, ctx.inputs] })));
    expect(await flow(start).run()).toEqual([input, { choose: input }]);
  });

  it("takes several edges at once on goto with a list, each successor once", async () => {
    const start = choosing(goto(["c", "a", "also a"], 7));
    const exec = jest.fn((_: unknown, ctx: Context) => ctx.input);
    const a = start.on("a").to(node("a", { exec }));
    start.on("also a").to(a);
    start.on("b").to(echo("b"));
    start.on("c").to(echo("c"));
    expect(JSON.stringify(await flow(start).run())).toBe('{"a":7,"c":7}');
    expect(exec).toHaveBeenCalledTimes(1);
  });

  it("follows a goto from exec where post is not overridden", async () => {
    const start = node("start", { exec: () => goto("x", 7) });
    start.on("x").to(echo("echo"));
    expect(await flow(start).run()).toBe(7);
  });

  describe("when several branches end", () => {
    function ending(left: unknown, right: unknown) {
      const start = node("start");
      start.next([choosing(left, "left"), choosing(right, "right")]);
      return flow(start, {}, { name: "Inner" });
    }

    it.each(["x", goto("x")])("hands on the action that they agree on", async (action) => {
      const inner = ending(action, "x");
      inner.on("x").to(echo("echo"));
      expect(await flow(inner).run()).toEqual({ left: "result", right: "result" });
    });

    it("lets them differ if the flow has no labelled edge", async () => {
      const inner = ending("x", "y");
      inner.next(echo("echo"));
      expect(await flow(inner).run()).toEqual({ left: "result", right: "result" });
    });

    it.each(["y", undefined])(
      "refuses x beside %p if a flow round them has labelled edges",
      async (other) => {
        const start = node("start");
        start.next([ending("x", other), choosing("x")]);
        for (const inner of [ending("x", other), flow(ending("x", other)), flow(start)]) {
          inner.on("x").end();
          inner.next(echo("echo"));
          await expect(async () => flow(inner).run()).rejects.toThrow("ended on different actions");
        }
      },
    );
  });

  function loop(laps: number, options?: { maxLoop: number }) {
    const count = node("count", { post: (s: { n: number }) => (++s.n % laps ? "again" : "done") }, options);
    count.on("again").to(count);
    count.on("done").end();
    return count;
  }

  it.each([
    [1000, undefined],
    [3, { maxLoop: 3 }],
  ])("runs a node %p times and no more under %j", async (limit, options) => {
    expect(await flow(loop(limit, options)).run({ n: 0 })).toBe("done");
    const shared = { n: 0 };
    const error = await failureOf(() => flow(loop(limit + 1, options)).run(shared));
    expect(error.message).toMatch(/"count".*maxLoop/);
    expect(shared.n).toBe(limit);
  });

  it("counts maxLoop and maxSteps afresh in each pass", async () => {
    const inner = flow(
      loop(2, { maxLoop: 2 }),
      { post: (s: { n: number }) => (s.n < 6 ? "again" : null) },
      { maxSteps: 2 },
    );
    inner.on("again").to(inner);
    const shared = { n: 0 };
    await flow(inner).run(shared);
    expect(shared.n).toBe(6);
  });

  it("bounds a pass by maxSteps, branches included", async () => {
    const shared = { n: 0 };
    const error = await failureOf(() => flow(loop(9), {}, { maxSteps: 4 }).run(shared));
    expect(error.message).toMatch(/"count".*maxSteps/);
    expect(shared.n).toBe(4);
    const start = node("start");
    start.next([node("a"), node("b")]);
    await flow(start, {}, { maxSteps: 3 }).run();
    await expect(async () => flow(start, {}, { maxSteps: 2 }).run()).rejects.toThrow(/"b".*maxSteps/);
  });

  it("lets a flow contain itself, and refuses one that never stops doing so", async () => {
    const descend = node("descend", { post: (s: { left: number }) => (s.left-- > 0 ? "deeper" : "done") });
    const recursive = flow(descend);
    descend.on("deeper").to(recursive);
    descend.on("done").end();
    expect(await recursive.run({ left: 5 })).toBe("done");
    await expect(async () => recursive.run({ left: Infinity })).rejects.toThrow("Does one contain itself?");
  });
});

describe("validate", () => {
  it("finds nothing wrong with a sound flow", () => {
    const start = syncNode("start");
    start.on("again").to(start);
    expect([new Flow(start).validate(), new AsyncFlow(start).validate()]).toEqual([[], []]);
  });

  it("lists every problem, in nested flows too, and run refuses the same", () => {
    class Ported extends Node {
      execAsync() {
        return 1;
      }
    }
    const start = new Ported();
    start.next(makeFlow(Flow, asyncNode("late"), { exec: () => 1 }, { name: "Inner" }));
    const problems = new Flow(start).validate();
    expect(problems).toEqual([
      expect.stringMatching(/"Ported".*execAsync.*Name it exec/),
      expect.stringMatching(/"Inner".*never called/),
      expect.stringMatching(/"late" is asynchronous/),
    ]);
    expect(() => new Flow(start).run()).toThrow(problems.join("\n"));
  });
});

describe("a post that passes on what the inherited one gives", () => {
  const spied = <Made extends Node | AsyncFlow>(node: Made): Made => (jest.spyOn(node as Node, "post"), node);
  const named = (name: string) => syncNode(name, { exec: () => name });

  it("leaves a flow its last node's action and result", async () => {
    const review = () => spied(new AsyncFlow(asyncNode("check", { exec: () => 1, post: () => "reject" })));
    const wired = review().route({ reject: named("rejected"), default: named("published") });
    expect([await new AsyncFlow(wired).run(), await review().run()]).toEqual(["rejected", 1]);
  });

  it("hands a flow's action on without ctx too", async () => {
    class Review extends AsyncFlow {
      override async post(shared: unknown, prepared: unknown, result: unknown) {
        return super.post(shared, prepared, result, undefined as never);
      }
    }
    const review = new Review(syncNode("judge", { exec: () => 1, post: () => "reject" }));
    review.route({ reject: named("rejected"), default: named("published") });
    expect(await new AsyncFlow(review).run()).toBe("rejected");
  });

  it("does not make a node's text an action", () => {
    const draft = spied(syncNode("draft", { exec: () => "some text" }));
    draft.next(named("saved"));
    expect(new Flow(draft).run()).toBe("saved");
  });

  it("may still choose another action", () => {
    class Choose extends Node {
      override post(...args: Parameters<Node["post"]>) {
        return super.post(...args) ?? "unknown";
      }
    }
    const choose = new Choose();
    choose.next(named("saved"));
    expect(() => new Flow(choose).run()).toThrow('no edge for the action "unknown"');
  });
});

it.each([END, 1, true])(
  "refuses %p from post, which would pass for data and take the default edge",
  (value) => {
    const check = syncNode("Check", { post: () => value });
    check.route({ default: syncNode("Charge"), 1: END, true: END } as never);
    expect(() => new Flow(check).run()).toThrow(
      /is no action. Return one of "1", "true", "default".*end\(\)/,
    );
  },
);

it("refuses an edge that a hook wires, which only a later run would follow", () => {
  const plan = syncNode("Plan", {
    post(this: Node) {
      this.next(new Node());
    },
  });
  const flow = new Flow(plan);
  expect(() => flow.run()).toThrow('Node "Plan" is running');
  expect(() => flow.run()).toThrow('Node "Plan" is running');
});

it("refuses setParams in a flow's prep, which its nodes would not see", () => {
  class ForUser extends Flow {
    override prep() {
      this.setParams({ user: "ann" });
    }
  }
  expect(() => new ForUser(new Node()).run()).toThrow("Use ctx.local");
});

it("refuses params that a flow's prep assigns, which its nodes would not see either", () => {
  class ForUser extends Flow {
    override prep() {
      this.params = { user: "ann" };
    }
  }
  expect(() => new ForUser(new Node()).run()).toThrow("Use ctx.local");
});
