import { describe, expect, it } from "@jest/globals";
import { dag, orchestrate, type DagStep } from "flow-nodes/dag";
import { defineAgent } from "flow-nodes/llm";

// spec/twins/types.spec.ts has the compiler check the annotations here, and each `@ts-expect-error`.
describe("a DAG's types", () => {
  it("has the literal ids as the keys of outputs, with each step's output", async () => {
    const agent = defineAgent({ name: "yes", execute: () => true });
    const result = await orchestrate([
      { id: "count", run: async () => 2 },
      { id: "agreed", run: agent },
      {
        id: "text",
        dependsOn: ["count"],
        input: ({ outputs }) => {
          // @ts-expect-error -- no step has this id
          expect(() => outputs.cuont).toThrow("no step");
          return outputs.count;
        },
        run: (input, ctx) => `${String(input)} at attempt ${ctx.attempt}`,
        isValid: (output) => output !== "",
      },
    ]);
    // @ts-expect-error -- a step may have failed
    const unchecked: number = result.outputs.count;
    if (result.status === "failed") throw new Error("It failed.");
    const typed: [number, boolean, string] = [
      result.outputs.count,
      result.outputs.agreed,
      result.outputs.text,
    ];
    // @ts-expect-error -- no step has this id
    expect(result.outputs.other).toBeUndefined();
    expect([unchecked, typed]).toEqual([2, [2, true, "2 at attempt 1"]]);
  });

  it("takes steps whose ids are only known at run time", async () => {
    const steps: DagStep[] = [1, 2].map((number) => ({ id: `s${number}`, run: () => number }));
    const { outputs } = await dag(steps).run();
    expect(outputs["s2"]).toBe(2);
  });

  it("takes functions whose input and output are annotated", async () => {
    const { outputs } = await orchestrate([
      { id: "a", input: "x", run: (text: string) => text.length, isValid: (length: number) => length > 0 },
    ]);
    expect(outputs.a).toBe(1);
  });
});

it("takes generated steps before a written one", async () => {
  const tables = ["users", "orders"];
  const { status } = await dag([
    ...tables.map((id) => ({ id, run: () => 1 })),
    { id: "merge", dependsOn: tables, run: () => 2 },
  ]).run();
  expect(status).toBe("succeeded");
});

describe("a step after a spread of steps that are declared elsewhere", () => {
  const loading = [
    { id: "user", input: 7, run: (id: number) => `user ${id}` },
    { id: "orders", dependsOn: ["user"], run: async () => [1, 2] },
  ] as const;

  it("keeps the ids and outputs of both", async () => {
    const result = await orchestrate([
      ...loading,
      { id: "count", dependsOn: ["user", "orders"], run: () => 2 },
      { id: "mail", dependsOn: ["count"], input: ({ outputs }) => outputs.user, run: (to) => String(to) },
    ]);
    if (result.status === "failed") throw new Error("It failed.");
    const { user, orders, count, mail } = result.outputs;
    const typed: [string, number[], number, string] = [user, orders, count, mail];
    // @ts-expect-error -- no step has this id
    expect(result.outputs.other).toBeUndefined();
    expect(typed).toEqual(["user 7", [1, 2], 2, "user 7"]);
  });

  it("is still checked", async () => {
    const run = () => 1;
    // @ts-expect-error -- a misspelt key
    expect(() => dag([...loading, { id: "x", dependOn: ["user", "orders"], run }])).toThrow("dependOn");
    // @ts-expect-error -- it has no run
    expect(() => dag([...loading, { id: "x", dependsOn: ["user", "orders"] }])).toThrow("a run");
    // @ts-expect-error -- no step has this id
    const misread = dag([...loading, { id: "x", input: ({ outputs }) => outputs.usr, run }]);
    expect((await misread.run()).status).toBe("failed");
  });
});
