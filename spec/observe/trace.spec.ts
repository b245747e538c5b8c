import { inspect } from "node:util";
import { describe, expect, it } from "@jest/globals";
import {
  AsyncBatchFlow,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  UsageError,
  type Context,
  type FlowEvent,
} from "flow-nodes";
import { AgentNode, defineTool } from "flow-nodes/llm";
import { combine, createTrace, log } from "flow-nodes/observe";
import { failureOf, forever, gate, raise, range, settle, spin } from "../support/async.js";
import { asyncNode, COLUMNS, make, makeFlow } from "../support/nodes.js";
import { runProgram } from "../support/process.js";
import { caughtFlow, failingBatch, meteredModel } from "./support.js";

/** Two items of a batch fail, which cancels the branch beside it. */
function failingFlow(): AsyncFlow {
  const hooks = { prep: () => range(3), exec: (item: number) => item === 0 || raise(new Error("no")) };
  const fork = asyncNode("Fork");
  fork.next([
    asyncNode("Hang", { exec: forever }),
    make(AsyncParallelBatchNode, "Rows", hooks, { failFast: false }),
  ]);
  return makeFlow(AsyncFlow, fork);
}

/** The nodes that a report's graph does not draw green. */
function troubledIn(html: string): string[] {
  const nodes = html.matchAll(/(?:failed|recovered|cancelled)" data-node[^>]*><title>(\w+)/g);
  return Array.from(nodes, ([, name = ""]) => name);
}

describe("a trace's stats", () => {
  it.each(COLUMNS)("add up the laps and times of a $column run", async ({ node, flow }) => {
    const trace = createTrace();
    const events: FlowEvent[] = [];
    const loop = node("Loop", {
      exec: () => spin(2),
      post: (shared: { laps: number }) => (++shared.laps < 3 ? "again" : undefined),
    });
    loop.on("again").to(loop);
    await flow(loop).run({ laps: 0 }, { onEvent: combine(trace.record, (event) => events.push(event)) });
    const sum = (type: string) =>
      events.reduce(
        (ms, event) =>
          ms +
          (event.type === type ? event.time : 0) -
          (event.type === type ? (events[0] as FlowEvent).time : 0),
        0,
      );
    const { totalMs, nodes } = trace.stats();
    const durationMs = sum("node:end") - sum("node:start");
    expect(Object.keys(nodes)).toEqual(["Loop"]);
    expect(nodes.Loop?.runs).toBe(3);
    expect(nodes.Loop?.durationMs).toBeCloseTo(durationMs);
    expect(totalMs).toBeCloseTo(sum("run:end"));
    expect(nodes.Loop?.percentage).toBeCloseTo((100 * durationMs) / totalMs, 0);
  });

  it("count items, retries, fallbacks, calls and tokens", async () => {
    const trace = createTrace();
    const tools = [defineTool({ name: "look", execute: () => 1 })];
    const exec = (item: number, { signal }: { signal: AbortSignal }) =>
      item === 0 ? raise("no") : meteredModel().run({ prompt: "hi", tools, signal });
    const each = make(
      AsyncParallelBatchNode,
      "Each",
      { prep: () => range(3), exec, execFallback: () => 0 },
      { maxAttempts: 3 },
    );
    await makeFlow(AsyncFlow, each).run({}, { onEvent: trace.record });
    const usage = { inputTokens: 28, outputTokens: 12, totalTokens: 40 };
    const counts = { items: 3, retries: 2, failures: 1, fallbacks: 1, modelCalls: 4, toolCalls: 2, usage };
    expect(trace.stats()).toMatchObject({ ...counts, nodes: { Each: { runs: 1, ...counts } } });
  });

  it("count a failure once, where it began, even if its fallback fails too", async () => {
    const trace = createTrace();
    const bad = asyncNode("Bad", { exec: () => raise("no"), execFallback: () => raise("nor this") });
    const passes = makeFlow(AsyncBatchFlow, bad, { prep: () => [{}] }, { name: "Passes" });
    await failureOf(makeFlow(AsyncFlow, passes).run({}, { onEvent: trace.record }));
    expect(trace.stats()).toMatchObject({
      failures: 1,
      nodes: { Bad: { failures: 1 }, Passes: { failures: 0 } },
    });
  });

  it.each([
    [2, 0, "✔ Agent", []],
    [3, 1, "✖ Agent", ["Agent", "loop", "reply"]],
  ])("count an agent that fails %i of 3 attempts as any retried node", async (bad, failures, last, red) => {
    const [trace, lines] = [createTrace(), [] as string[]];
    const model = () => (bad-- > 0 ? raise(new Error("busy")) : "Hello");
    const onEvent = combine(trace.record, log({ logger: (line) => lines.push(line) }));
    await new AgentNode({ name: "Agent", model, maxAttempts: 3 })
      .run({}, { input: "Hi", onEvent })
      .catch(() => undefined);
    expect(trace.stats()).toMatchObject({ retries: 2, failures, nodes: { reply: { runs: 3, failures } } });
    expect(lines.at(-1)).toContain(last);
    expect(troubledIn(trace.report())).toEqual(red);
  });

  it("count no failure that ends in a retry, whichever node or item is retried", async () => {
    const trace = createTrace();
    const exec = (item: number, parent: Context) =>
      (parent.attempt === 1 ? failingFlow() : makeFlow(AsyncFlow, asyncNode("Good"))).run({}, { parent });
    const each = make(AsyncParallelBatchNode, "Each", { prep: () => range(2), exec }, { maxAttempts: 2 });
    await each.run({}, { onEvent: trace.record });
    expect(trace.stats()).toMatchObject({ retries: 2, failures: 0 });
    expect(troubledIn(trace.report())).toEqual([]);
  });

  it("count no failure of a run that a retried attempt left behind", async () => {
    const [trace, retried] = [createTrace(), gate()];
    const late = asyncNode("Late", { exec: () => retried.opened.then(() => raise("too")) });
    const exec = (_: unknown, parent: Context) =>
      parent.attempt === 1
        ? Promise.all([late.run({}, { parent }), Promise.reject(new Error("no"))])
        : (retried.open(), settle());
    await asyncNode("Outer", { exec }, { maxAttempts: 2 }).run({}, { onEvent: trace.record });
    expect(trace.stats()).toMatchObject({ retries: 1, failures: 0, nodes: { Late: { runs: 1 } } });
    expect(troubledIn(trace.report())).toEqual([]);
  });

  it("count what a retried attempt had handled, and a last attempt that fails by itself", async () => {
    const trace = createTrace();
    async function exec(_: unknown, parent: Context) {
      if (parent.attempt === 2) throw new Error("no");
      await caughtFlow().run({}, { parent });
      await failingFlow().run({}, { parent });
    }
    await failureOf(asyncNode("Outer", { exec }, { maxAttempts: 2 }).run({}, { onEvent: trace.record }));
    expect(trace.stats()).toMatchObject({
      failures: 2,
      nodes: { Outer: { failures: 1 }, Bad: { failures: 1 }, Rows: { failures: 0 } },
    });
  });

  it("count each failed item of a batch that goes on, and not the batch's own error", async () => {
    const trace = createTrace();
    await failingBatch().run({}, { onEvent: trace.record });
    expect(trace.stats()).toMatchObject({ items: 5, failures: 2, nodes: { Each: { failures: 2 } } });
  });

  it("count no failure for what an error edge catches or cancels", async () => {
    const trace = createTrace();
    await caughtFlow().run({}, { onEvent: trace.record });
    expect(trace.stats()).toMatchObject({ failures: 1, nodes: { Bad: { failures: 1 }, Slow: { runs: 1 } } });
    expect(trace.runs()).toMatchObject([{ status: "succeeded" }]);
  });

  it("count a pass's fallback, but its failure only where that began", async () => {
    const trace = createTrace();
    const hooks = { prep: () => [{}, {}], execFallback: () => 0 };
    await makeFlow(AsyncBatchFlow, asyncNode("Bad", { exec: () => raise("no") }), hooks).run(
      {},
      { onEvent: trace.record },
    );
    expect(trace.stats()).toMatchObject({
      items: 2,
      failures: 2,
      fallbacks: 2,
      nodes: { Bad: { failures: 2 } },
    });
  });

  it("explain a share of more than 100%", async () => {
    const trace = createTrace();
    const { opened, open } = gate();
    const flow = makeFlow(AsyncParallelBatchFlow, asyncNode("Wait", { exec: () => opened }), {
      prep: () => range(50).map(() => ({})),
    });
    setTimeout(open, 20);
    await flow.run({}, { onEvent: trace.record });
    expect(String(trace.stats())).toContain("A share is over 100% where");
  });

  it("count a lap that was refused as a failure but not as a run", async () => {
    const trace = createTrace();
    const loop = asyncNode("Loop", {}, { maxLoop: 2 });
    loop.next(loop);
    await failureOf(makeFlow(AsyncFlow, loop).run({}, { onEvent: trace.record }));
    expect(trace.stats()).toMatchObject({ failures: 1, nodes: { Loop: { runs: 2, failures: 1 } } });
  });

  it("include the time of a node that was cancelled", async () => {
    const trace = createTrace();
    const start = asyncNode("Start");
    start.next([asyncNode("Slow", { exec: forever }), asyncNode("Bad", { exec: () => raise(spin(5)) })]);
    await failureOf(makeFlow(AsyncFlow, start).run({}, { onEvent: trace.record }));
    const { Slow } = trace.stats().nodes;
    expect(Slow).toMatchObject({ runs: 1, failures: 0 });
    expect(Slow?.durationMs).toBeGreaterThan(4.9);
  });

  it("give a call that outlasts its node to that node", async () => {
    const trace = createTrace();
    const { opened, open } = gate();
    const begin = asyncNode("Begin", {
      exec: (_, parent) => [opened.then(() => meteredModel().chat({ prompt: "hi", parent }))],
    });
    begin.next(asyncNode("Finish", { prep: () => open(), exec: (_, ctx) => (ctx.input as unknown[])[0] }));
    await makeFlow(AsyncFlow, begin).run({}, { onEvent: trace.record });
    expect(trace.stats().nodes).toMatchObject({ Begin: { modelCalls: 1 }, Finish: { modelCalls: 0 } });
  });

  it("keep apart the nodes of different flows that share a name, whatever it is", async () => {
    const trace = createTrace();
    const first = asyncNode("Load");
    first
      .next(new AsyncFlow(asyncNode("Load"), { name: "Inner" }))
      .next(asyncNode("__proto__"))
      .next(asyncNode("a[0]"));
    await makeFlow(AsyncFlow, first).run({}, { onEvent: trace.record });
    expect(Object.keys(trace.stats().nodes)).toEqual(["Load", "Inner", "Inner/Load", "__proto__", "a[0]"]);
  });

  it("stay exact through a recursion that is deeper than the call stack", async () => {
    const trace = createTrace();
    const dig = asyncNode("Dig", {
      post: (shared: { depth: number }) => (++shared.depth < 3000 ? "deeper" : raise("rock")),
    });
    const flow = new AsyncFlow(dig, { name: "F" });
    dig.on("deeper").to(flow);
    await failureOf(makeFlow(AsyncFlow, flow).run({ depth: 0 }, { onEvent: trace.record }));
    const digs = Object.entries(trace.stats().nodes).filter(([name]) => name.endsWith("Dig"));
    expect(digs.reduce((sum, [, { runs }]) => sum + runs, 0)).toBe(3000);
    expect(trace.report({ flow })).toContain("rock");
  });

  it("print as a table, and are plain data otherwise", () => {
    const trace = createTrace();
    const send = (time: number, type: string, path: string, more = {}) =>
      trace.record({ type, time, path, node: path.slice(2), parent: "M", runId: 1, ...more } as FlowEvent);
    send(0, "run:start", "M");
    send(0, "node:start", "M/Summarize", { kind: "node" });
    send(9, "model:call", "M/Summarize", {
      usage: { inputTokens: 1200, outputTokens: 30, totalTokens: 1230 },
    });
    send(1500, "node:end", "M/Summarize", { next: [] });
    send(2000, "run:end", "M", { status: "succeeded" });
    const stats = trace.stats();
    expect(String(stats).split("\n")).toEqual([
      "node       runs   time  share  retries  failures  model calls  tokens in  tokens out",
      "─────────  ────  ─────  ─────  ───────  ────────  ───────────  ─────────  ──────────",
      "Summarize     1  1.5 s    75%        0         0            1      1,200          30",
      "─────────  ────  ─────  ─────  ───────  ────────  ───────────  ─────────  ──────────",
      "total              2 s               0         0            1      1,200          30",
    ]);
    expect(inspect(stats)).toBe(String(stats));
    expect(JSON.parse(JSON.stringify(stats))).toEqual(stats);
  });
});

describe("a trace of several runs", () => {
  const batch = make(AsyncParallelBatchNode, "Each", {
    prep: ({ count }: { count: number }) => range(count),
    exec: async () => 1,
  });

  it("counts the time so far of a run and of its open nodes", async () => {
    const [trace, hold] = [createTrace(), gate()];
    const inner = new AsyncFlow(asyncNode("Hang", { exec: () => hold.opened }), { name: "Inner" });
    const running = makeFlow(AsyncFlow, inner).run({}, { onEvent: trace.record });
    await settle();
    spin(30);
    const { totalMs, nodes } = trace.stats();
    for (const ms of [totalMs, nodes.Inner?.durationMs, nodes.Hang?.durationMs, trace.runs()[0]?.durationMs])
      expect(ms).toBeGreaterThan(29);
    const [, shown] = /<td>Hang<.td><td[^>]*>1<.td><td data-value="([\d.]+)"/.exec(trace.report()) ?? [];
    expect(Number(shown)).toBeGreaterThan(29);
    hold.open();
    await running;
    expect(trace.stats().nodes.Hang?.percentage).toBeLessThanOrEqual(100);
  });

  it("tells overlapping runs apart, while they run and after", async () => {
    const trace = createTrace();
    const runs = [2, 5].map((count) => batch.run({ count }, { onEvent: trace.record }));
    expect(trace.runs().map(({ status }) => status)).toEqual(["running", "running"]);
    await Promise.all(runs);
    expect(trace.runs().map(({ runId, name, status }) => [name, status, trace.stats(runId).items])).toEqual([
      ["Each", "succeeded", 2],
      ["Each", "succeeded", 5],
    ]);
    expect(trace.stats()).toMatchObject({ items: 7, nodes: { Each: { runs: 2 } } });
  });

  it("lets old runs go, and keeps them in the totals", async () => {
    const trace = createTrace({ maxRuns: 2, maxSpans: 3 });
    await batch.run({ count: 1 }, { onEvent: trace.record });
    const oldest = trace.runs()[0]?.runId;
    for (const count of [20, 30, 40]) await batch.run({ count }, { onEvent: trace.record });
    expect(trace.runs().map(({ runId }) => trace.stats(runId).items)).toEqual([30, 40]);
    expect(trace.stats().items).toBe(91);
    expect(() => trace.stats(oldest)).toThrow("it keeps the last 2 (maxRuns)");
  });

  it("holds little after a million items or 100,000 runs, and its totals are exact", async () => {
    const { stdout, stderr } = await runProgram("spec/observe/programs/million.ts");
    expect(stderr).toBe("");
    const { afterItemsMb, afterRunsMb, ...counts } = JSON.parse(stdout);
    expect(counts).toEqual({ items: 1_000_000, retries: 1000, runs: 100_000 });
    expect(Math.max(afterItemsMb, afterRunsMb)).toBeLessThan(16);
  }, 120_000);

  it("refuses wrong options, and a report before any run", () => {
    expect(() => createTrace({ maxSpans: 0 })).toThrow(UsageError);
    expect(() => createTrace().report()).toThrow("Pass trace.record as onEvent");
    expect(() => createTrace().report({ flow: {} as never })).toThrow("flow must be a flow");
  });
});
