import { describe, expect, it } from "@jest/globals";
import { AsyncFlow, UsageError } from "flow-nodes";
import { dag } from "flow-nodes/dag";
import { createTrace, toMermaid } from "flow-nodes/observe";
import { fork, merge, pipe, repeat, step } from "flow-nodes/pipeline";
import { DYNAMIC, goto, node, Workflow } from "flow-nodes/workflow";
import { raise } from "../support/async.js";

/** A diagram's edges, with names in place of ids. */
function edgesOf(diagram: string): string[] {
  const names = new Map(Array.from(diagram.matchAll(/(n\d+) ?\["(.*)"\]/g), ([, id, name]) => [id, name]));
  const edges = diagram.split("\n").filter((line) => line.includes(">"));
  return edges.map((line) =>
    line
      .trim()
      .replace(/\bm\d+/, "")
      .replace(/\bn\d+/g, (id) => names.get(id) as string),
  );
}

function countsOf(html: string, ...classes: string[]): number[] {
  return classes.map((name) => html.match(new RegExp(`<g class="[^"]*\\b${name}"`, "g"))?.length ?? 0);
}

/** What a report shows as the inputs and outputs of each row, by its label. */
function payloadsIn(html: string): Record<string, unknown> {
  const rows = JSON.parse(/json">(.*)<.script>/.exec(html)?.[1] ?? "") as Record<string, unknown>[];
  return Object.fromEntries(rows.map(({ label, payloads }) => [label, payloads]));
}

describe("a workflow", () => {
  class Triage extends Workflow {
    @node({ start: true, goto: DYNAMIC }) decide() {
      return goto("answer");
    }
    @node({ goto: "close" }) answer() {}
    @node({ goto: "close" }) escalate() {}
    @node() close() {}
  }

  it("is drawn with one edge for a choice that may go anywhere", () => {
    expect(edgesOf(toMermaid(new Triage())).sort()).toEqual([
      "answer --> close",
      'decide -.-> {{"any node"}}',
      "escalate --> close",
    ]);
  });

  it("has a trace whose stats hold its own, and whose report shows the choice", async () => {
    const [flow, trace] = [new Triage(), createTrace()];
    await flow.run(undefined, { onEvent: trace.record });
    const own = Object.entries(flow.stats().nodes).filter(([, { runs }]) => runs > 0);
    const shape = { runs: 1, durationMs: expect.any(Number), percentage: expect.any(Number) };
    expect(Object.fromEntries(own)).toEqual({ decide: shape, answer: shape, close: shape });
    expect(trace.stats().nodes).toMatchObject({ decide: shape, answer: shape, close: shape });
    expect(countsOf(trace.report({ flow }), "taken", "untaken", "unvisited")).toEqual([2, 1, 1]);
  });

  it("shows what each method got and returned", async () => {
    class Greet extends Workflow {
      @node({ start: true, goto: DYNAMIC }) decide(name: string) {
        return goto("greet", { name });
      }
      @node() greet({ name }: { name: string }) {
        return `Hello, ${name}`;
      }
    }
    const trace = createTrace({ payloads: true });
    await new Greet().run("Ada", { onEvent: trace.record });
    const { decide, greet } = payloadsIn(trace.report());
    expect(decide).toEqual({ Input: "Ada", Result: "{ goto: [ 'greet' ], data: { name: 'Ada' } }" });
    expect(greet).toEqual({ Input: "{ name: 'Ada' }", Result: "Hello, Ada" });
  });
});

describe("a DAG", () => {
  const flow = dag([
    { id: "load", run: () => 1 },
    { id: "check", run: () => raise(new Error("invalid")), dependsOn: ["load"], maxAttempts: 2 },
    { id: "count", run: () => 2, dependsOn: ["load"] },
    { id: "save", run: () => 3, dependsOn: ["check", "count"] },
  ]);

  it("is drawn by its dependencies", () => {
    expect(edgesOf(toMermaid(flow))).toEqual([
      "load ==> check",
      "load ==> count",
      "check --> save",
      "count --> save",
    ]);
  });

  it("shows its failed step as a failure, and its skipped step as not run", async () => {
    const trace = createTrace();
    await flow.run(undefined, { onEvent: trace.record });
    expect(trace.stats()).toMatchObject({ failures: 1, nodes: { check: { retries: 1, failures: 1 } } });
    expect(trace.stats().nodes).not.toHaveProperty("save");
    expect(trace.runs()).toMatchObject([{ status: "failed" }]);
    const html = trace.report({ flow });
    expect(html).not.toContain('class="badge succeeded"');
    expect(countsOf(html, "failed", "recovered", "unvisited")).toEqual([1, 0, 1]);
    expect(countsOf(html, "taken", "untaken")).toEqual([2, 2]);
    expect(trace.diagram({ flow })).toContain("check #40;failed#41;");
  });

  it("shows what each step got and returned", async () => {
    const trace = createTrace({ payloads: true });
    await dag([
      { id: "a", run: () => "one" },
      { id: "b", run: () => [2] },
      { id: "c", run: () => 3, dependsOn: ["a", "b"] },
      { id: "d", run: () => raise(new Error("no")) },
    ]).run("go", { onEvent: trace.record });
    const { a, c, d } = payloadsIn(trace.report());
    expect(a).toEqual({ Input: "go", Result: "one" });
    expect(c).toEqual({ Input: "{ a: 'one', b: [ 2 ] }", Result: "3" });
    expect(d).toEqual({ Input: "go", Result: "(failed)" });
  });

  it("counts a failed step once when it fails the flow round the DAG", async () => {
    const trace = createTrace();
    const fails = (id: string) => ({ id, run: () => raise(new Error(id)) });
    const outer = new AsyncFlow(dag([fails("a"), fails("b")]));
    await expect(outer.run({}, { onEvent: trace.record })).rejects.toThrow('Step "a" failed');
    expect(trace.stats().failures).toBe(2);
  });

  it("shows a step that throws a UsageError as a failure too", async () => {
    const trace = createTrace();
    await dag([{ id: "misuse", run: () => raise(new UsageError("no key")) }]).run(undefined, {
      onEvent: trace.record,
    });
    expect(trace.stats()).toMatchObject({ failures: 1, nodes: { misuse: { failures: 1 } } });
    expect(trace.report()).toContain("UsageError: no key");
  });
});

describe("a pipeline", () => {
  const named = (name: string) =>
    step((state) => state.update({ output: `${state.output ?? ""}x` }), { name });
  const flow = pipe(
    fork(named("a"), named("b")),
    merge({ mode: "first" }),
    repeat(named("grow"), { until: ({ output }) => output === "xxx" }),
  );

  it("is drawn with its fork and its loop", () => {
    expect(edgesOf(toMermaid(flow))).toEqual(
      expect.arrayContaining([
        "fork ==> a",
        "fork ==> b",
        "a --> merge",
        "b --> merge",
        "merge --> repeat",
        "until -.-> grow",
      ]),
    );
  });

  it("is traced by its steps' names, and its report shows every edge as taken", async () => {
    const trace = createTrace();
    await flow.run("SECRET", { onEvent: trace.record });
    expect(trace.stats().nodes).toMatchObject({ a: { runs: 1 }, b: { runs: 1 }, grow: { runs: 2 } });
    const html = trace.report({ flow });
    expect(countsOf(html, "untaken", "unvisited")).toEqual([0, 0]);
    expect(html).not.toContain("SECRET");
  });
});

it("keeps an output that a DAG's isValid has refused out of the report", async () => {
  const trace = createTrace();
  const checked = dag([{ id: "a", run: () => "SECRET", isValid: () => false }]);
  const { steps } = await checked.run(undefined, { onEvent: trace.record });
  expect(steps[0]?.error).toMatchObject({ output: "SECRET" });
  expect(trace.report()).not.toContain("SECRET");
});
