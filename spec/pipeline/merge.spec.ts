import { describe, expect, it } from "@jest/globals";
import { share } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { createState, fork, llm, merge, pipe, step, tool } from "flow-nodes/pipeline";
import type { MergeOptions, State, Step } from "flow-nodes/pipeline";
import { raise, settle } from "../support/async.js";

const merged = (before: object, after: object[], options?: MergeOptions) =>
  pipe(fork(...after.map((changes) => step((s) => s.update(changes)))), merge(options)).run(
    createState(before),
  );

const mergedData = async (before: object, after: object[], options?: MergeOptions) =>
  (
    await merged(
      { data: before },
      after.map((data) => ({ data })),
      options,
    )
  ).data;

const TAG = Symbol("tag");
const map = (values: object) => new Map(Object.entries(values));
const twice = (data: object) => [data, data];
const said = (...texts: string[]) => ({ memory: texts.map((content) => ({ role: "user", content })) });

describe("merge()", () => {
  it.each([
    [[{}, {}], "draft"],
    [[{}, { output: "new" }], "new"],
    [[{ output: "" }, {}], ""],
    [[{ output: "a" }, {}, { output: "" }, { output: "b" }], "a\nb"],
    [[{ output: "draft" }, {}, { output: "new" }], "draft\nnew"],
  ])("takes the outputs that its branches gave: %j", async (after, output) => {
    expect((await merged({ output: "draft" }, after)).output).toBe(output);
  });

  describe.each(["plain", "resumed"])("in a %s run", (kind) => {
    const yes = step((s) => s.update({ output: "yes" }));
    const idle = step((s) => s.addMemory("user", "Hi").update({ data: { seen: true } }));

    it.each<[string, Step, number]>([
      ["gives the fork's output again", yes, 3],
      ["gets it from a model", llm("Well?", { model: () => "yes" }), 3],
      ["gives it in a new state", step(() => createState({ output: "yes" })), 3],
      ["gives it before a fork of its own", pipe(yes, fork(idle, idle), merge()), 3],
      ["gives it inside a fork of its own", pipe(fork(yes, idle), merge()), 3],
      ["gives it in an inner run", step((s, parent) => yes.run(s, { parent })), 3],
      ["gives none", idle, 1],
      ["gives none in a fork of its own", pipe(fork(idle, idle), merge()), 1],
      ["gives none in an inner run", step((s, parent) => idle.run(s, { parent })), 1],
      ["spreads its state", step((s) => s.update({ ...s, data: {} })), 1],
      ["copies its state", step((s) => createState(s)), 1],
    ])("counts the votes if a branch %s", async (_what, branch, count) => {
      let failures = kind === "plain" ? 0 : 1;
      const late = step(async (s) => (await settle(), failures-- > 0 ? raise(new Error("down")) : s));
      const votes = pipe(yes, fork(branch, yes, pipe(late, branch)), merge());
      const store = memoryStore();
      const start = () => durable(votes, { store }).start("r");
      if (kind === "resumed") await expect(start()).rejects.toThrow("down");
      const state = kind === "plain" ? await votes.run() : ((await start()).output as State);
      expect(state.output.split("\n")).toEqual(Array(count).fill("yes"));
    });
  });

  it("takes a changed input, and a memory that one branch replaced", async () => {
    const memory = [{ role: "user", content: "summary" }];
    const before = { input: "old", memory: [{ role: "user", content: "long" }] };
    expect((await merged(before, [{ input: "new" }, { memory }])).toJSON()).toMatchObject({
      input: "new",
      memory,
    });
  });

  it.each([
    [
      "additions to a list",
      { l: [1] },
      [{ l: [1, 2] }, { l: [1] }, { l: [1, 2, [3]] }],
      { l: [1, 2, 2, [3]] },
    ],
    ["additions to a new list", {}, [{ l: [1] }, {}, { l: [2] }], { l: [1, 2] }],
    [
      "changes within an object",
      { o: { l: [] } },
      [{ o: { l: [1], a: 1 } }, { o: { l: [2] } }],
      { o: { l: [1, 2], a: 1 } },
    ],
    ["a removal", { a: 1, b: 1 }, [{ b: 1 }, { a: 1, b: 2 }], { b: 2 }],
    ["the same change twice", { a: 1 }, twice({ a: { b: "y" } }), { a: { b: "y" } }],
    ["the same list twice, if it has no numbers", { l: ["a"] }, twice({ l: ["b"] }), { l: ["b"] }],
    [
      "one object in two orders",
      {},
      [{ o: { a: "x", b: "y" } }, { o: { b: "y", a: "x" } }],
      { o: { a: "x", b: "y" } },
    ],
    [
      "one Map in two orders",
      {},
      [{ m: map({ a: "x", b: "y" }) }, { m: map({ b: "y", a: "x" }) }],
      { m: map({ a: "x", b: "y" }) },
    ],
    [
      "one Set of objects twice",
      {},
      twice({ s: new Set([{ a: "x" }, "y"]) }),
      { s: new Set([{ a: "x" }, "y"]) },
    ],
    [
      "additions after a reordered member",
      { l: [{ a: 1, b: 2 }] },
      [{ l: [{ b: 2, a: 1 }, 1] }, { l: [{ a: 1, b: 2 }, 2] }],
      { l: [{ a: 1, b: 2 }, 1, 2] },
    ],
    [
      "a change under a symbol",
      { o: { [TAG]: 1 } },
      [{ o: { [TAG]: 2 } }, { o: { [TAG]: 1, a: 1 } }],
      { o: { [TAG]: 2, a: 1 } },
    ],
    [
      "a list's named field",
      { l: [1] },
      [{ l: [1] }, { l: Object.assign([1], { a: 1 }) }],
      { l: Object.assign([1], { a: 1 }) },
    ],
    ["a list that one branch rewrote", { l: [1, 2] }, [{ l: [2] }, { l: [1, 2] }], { l: [2] }],
  ])("keeps %s", async (_what, before, after, expected) => {
    expect(await mergedData(before, after)).toStrictEqual(expected);
  });

  it.each([
    ["data.a", {}, [{ a: 1 }, { a: 2 }]],
    ["data.a", { a: 1 }, [{}, { a: 2 }]],
    ["data.count", { count: 0 }, [{ count: 1 }, { count: 1 }]],
    ["data.count", {}, twice({ count: 1 })],
    ["data.usage", {}, twice({ usage: { calls: 1 } })],
    ["data.cart", { cart: [{ qty: 1 }] }, twice({ cart: [{ qty: 2 }] })],
    ["data.m", { m: map({ n: 1 }) }, twice({ m: map({ n: 2 }) })],
    ["data.at", { at: new Date(0) }, twice({ at: new Date(1) })],
    ["data.bins", { bins: Uint8Array.of(0) }, twice({ bins: Uint8Array.of(1) })],
    ["data.live", { live: share([]) }, [{ live: share([1]) }, { live: share([2]) }]],
    ["data.l", { l: [1] }, [{ l: [1, 2] }, { l: [] }]],
    ["data.o.a", { o: {} }, [{ o: { a: 1 } }, { o: { a: 2 } }]],
    ["data.o", {}, [{ o: { a: 1 } }, { o: { b: 2 } }]],
  ])("refuses a conflict in %s, unless it has a mode", async (path, before, after) => {
    await expect(mergedData(before, after)).rejects.toThrow(`changed ${path} in different ways`);
    expect(await mergedData(before, after, { mode: "concat" })).toEqual(after[1]);
  });

  it("refuses two inputs, and two results of one tool even if they are lists", async () => {
    await expect(merged({}, [{ input: "a" }, { input: "b" }])).rejects.toThrow("changed input");
    const twice = pipe(
      fork(
        tool("find", () => [1]),
        tool("find", () => [2]),
      ),
      merge(),
    );
    await expect(twice.run()).rejects.toThrow("changed tools.find");
  });

  it("keeps a new order of keys that is one branch's only change", async () => {
    const { o } = await mergedData({ o: { a: 1, b: 2 } }, [{ o: { a: 1, b: 2 } }, { o: { b: 2, a: 1 } }]);
    expect(Object.keys(o as object)).toEqual(["b", "a"]);
  });

  it.each([{}, { output: "b" }])("refuses two outputs that are not text, after %j", async (before) => {
    await expect(merged(before, [{ output: { a: 1 } }, { output: "b" }])).rejects.toThrow("changed output");
  });

  it.each([
    [[said("a", "pin", "x"), said("a", "pin", "y")], said("a", "pin", "x", "y")],
    [[said("pin"), said("a", "pin"), said("pin")], said("pin")],
  ])("keeps messages that were added by update, and the same trim twice: %#", async (after, { memory }) => {
    expect((await merged(said("a", "pin"), after)).memory).toEqual(memory);
  });

  it.each([
    [[said("a", "***"), said("a", "pin", "x")], said("a", "***", "x")],
    [[said("a", "pin", "x"), said("pin")], said("pin", "x")],
    [[said("a"), said("pin")], said("pin")],
  ])(
    "refuses a rewritten memory beside another change, which concat keeps: %#",
    async (after, { memory }) => {
      await expect(merged(said("a", "pin"), after)).rejects.toThrow("Trim or rewrite it after the merge");
      expect((await merged(said("a", "pin"), after, { mode: "concat" })).memory).toEqual(memory);
    },
  );

  it("comes to an end on data that holds itself", async () => {
    const ring = (fields: object) => {
      const o: Record<string, unknown> = { ...fields };
      return { o: Object.assign(o, { self: o }) };
    };
    await expect(mergedData(ring({}), [ring({ a: 1 }), ring({ b: 1 })])).rejects.toThrow("data.o.self");
  });
});
