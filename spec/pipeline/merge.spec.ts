import { describe, expect, it } from "@jest/globals";
import { createState, fork, merge, pipe, step, tool, type MergeOptions } from "flow-nodes/pipeline";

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

describe("merge()", () => {
  it.each([
    [[{}, {}], "draft"],
    [[{}, { output: "new" }], "new"],
    [[{ output: "" }, {}], ""],
    [[{ output: "a" }, {}, { output: "" }, { output: "b" }], "a\nb"],
  ])("takes only the outputs that changed: %j", async (after, output) => {
    expect((await merged({ output: "draft" }, after)).output).toBe(output);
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
    ["the same change twice", { a: 1 }, [{ a: { b: 2 } }, { a: { b: 2 } }], { a: { b: 2 } }],
    ["a list that one branch rewrote", { l: [1, 2] }, [{ l: [2] }, { l: [1, 2] }], { l: [2] }],
  ])("keeps %s", async (_what, before, after, expected) => {
    expect(await mergedData(before, after)).toStrictEqual(expected);
  });

  it.each([
    ["data.a", {}, [{ a: 1 }, { a: 2 }]],
    ["data.a", { a: 1 }, [{}, { a: 2 }]],
    ["data.count", { count: 0 }, [{ count: 1 }, { count: 1 }]],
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

  it("comes to an end on data that holds itself", async () => {
    const ring = (fields: object) => {
      const o: Record<string, unknown> = { ...fields };
      return { o: Object.assign(o, { self: o }) };
    };
    await expect(mergedData(ring({}), [ring({ a: 1 }), ring({ b: 1 })])).rejects.toThrow("data.o.self");
  });
});
