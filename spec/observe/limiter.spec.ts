import { afterEach, beforeEach, describe, expect, it, jest } from "@jest/globals";
import { AsyncBatchNode, AsyncFlow, AsyncParallelBatchNode, type Context } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { AgentNode, defineTool } from "flow-nodes/llm";
import { createTrace, loadTrace, log } from "flow-nodes/observe";
import { failureOf, forever, raise, range } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { rowsIn } from "./support.js";

const sleep = (ms: number) => new Promise<void>((resolve) => setTimeout(resolve, ms));
const limiter = { acquire: () => sleep(1000) };
const exec = () => sleep(100);

async function traceOf(flow: AsyncFlow) {
  const trace = createTrace();
  await Promise.all([flow.run({}, { onEvent: trace.record }), jest.advanceTimersByTimeAsync(5000)]);
  return trace;
}

describe("a wait for a limiter", () => {
  beforeEach(() => {
    jest.useFakeTimers({ now: 0, doNotFake: ["nextTick", "setImmediate", "queueMicrotask", "performance"] });
    jest.spyOn(performance, "now").mockImplementation(() => Date.now());
  });
  afterEach(() => void jest.useRealTimers().restoreAllMocks());

  it("is no work of a node, its attempts or its flow", async () => {
    const flaky = async (_: unknown, { attempt }: Context) => (await exec(), attempt > 1 || raise("busy"));
    const inner = new AsyncFlow(asyncNode("Ask", { exec: flaky }, { limiter, maxAttempts: 2 }), {
      name: "Inner",
    });
    inner.next(asyncNode("Save", { exec: () => sleep(300) }));
    const trace = await traceOf(makeFlow(AsyncFlow, inner));
    const times = { durationMs: 200, queuedMs: 2000 };
    expect(trace.stats()).toMatchObject({
      totalMs: 2500,
      queuedMs: 2000,
      nodes: { Ask: times, Inner: times },
    });
    expect(String(trace.stats())).toMatch(/limiter wait.*Ask +1 +200 ms +8% +2 s/s);
    const attempts = rowsIn(trace.report()).filter(({ label }) => label.startsWith("attempt"));
    expect(attempts).toMatchObject(range(2).map(() => ({ ms: 1100, queuedMs: 1000 })));
    expect(trace.report()).toContain("Slowest node</span> Save");
  });

  it("holds up a batch only while all of its running items wait", async () => {
    let slots = 0;
    const staggered = { acquire: () => sleep([0, 50, 1000][slots++] as number) };
    const each = make(AsyncParallelBatchNode, "Each", { prep: () => range(3), exec }, { limiter: staggered });
    const { nodes } = (await traceOf(makeFlow(AsyncFlow, each))).stats();
    expect(nodes.Each).toMatchObject({ durationMs: 250, queuedMs: 850 });
  });

  it("is no work of an agent, before any of its requests", async () => {
    let requests = 0;
    const model = () => (requests++ > 0 ? "Dry." : { toolCalls: [{ name: "look", input: {} }] });
    const tools = [defineTool({ name: "look", execute: exec })];
    const agent = Object.assign(new AgentNode({ name: "Agent", model, tools, limiter }), {
      prep: () => "Dry?",
    });
    const { nodes } = (await traceOf(makeFlow(AsyncFlow, agent))).stats();
    expect(nodes).toMatchObject({ Agent: { durationMs: 100, queuedMs: 2000 }, reply: { durationMs: 0 } });
  });

  it("is no work while it lasts, nor once it is cancelled", async () => {
    const [trace, controller] = [createTrace(), new AbortController()];
    const flow = makeFlow(AsyncFlow, asyncNode("Ask", { exec }, { limiter: { acquire: forever } }));
    const run = flow.run({}, { onEvent: trace.record, signal: controller.signal });
    await jest.advanceTimersByTimeAsync(700);
    const expected = { totalMs: 700, queuedMs: 700, nodes: { Ask: { durationMs: 0, queuedMs: 700 } } };
    expect(trace.stats()).toMatchObject(expected);
    controller.abort();
    await failureOf(run);
    expect(trace.stats()).toMatchObject(expected);
  });

  it("costs a durable run no write of its own", async () => {
    const writes = async (options: object) => {
      const store = memoryStore();
      const each = make(AsyncBatchNode, "Each", { prep: () => range(3), exec }, options);
      await Promise.all([durable(each, { store }).start("job", {}), jest.advanceTimersByTimeAsync(5000)]);
      return (await store.read("job", 0))?.entries.length;
    };
    expect(await writes({ limiter })).toBe(await writes({}));
  });

  it("is logged, and stored with a durable run", async () => {
    const lines: string[] = [];
    const runs = durable(makeFlow(AsyncFlow, asyncNode("Ask", { exec }, { limiter })), {
      store: memoryStore(),
    });
    const onEvent = log({ logger: (line) => lines.push(line) });
    await Promise.all([runs.start("job", {}, { onEvent }), jest.advanceTimersByTimeAsync(5000)]);
    expect(lines).toContain("  ✔ Ask 1.1 s (1 s limiter wait)");
    const { nodes } = (await loadTrace(runs.follow("job"))).stats();
    expect(nodes.Ask).toMatchObject({ durationMs: 100, queuedMs: 1000 });
  });
});
