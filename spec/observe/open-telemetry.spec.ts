import { afterAll, beforeAll, describe, expect, it } from "@jest/globals";
import { context, propagation, SpanKind, SpanStatusCode, trace, type HrTime } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
  type ReadableSpan,
} from "@opentelemetry/sdk-trace-base";
import { AsyncFlow, AsyncParallelBatchFlow, AsyncParallelBatchNode } from "flow-nodes";
import { dag } from "flow-nodes/dag";
import { defineTool, fromModel } from "flow-nodes/llm";
import { combine, log, openTelemetry, type OpenTelemetryOptions } from "flow-nodes/observe";
import { carrierOf, withCarrier } from "../../src/support/carrier.js";
import { failureOf, forever, raise, spin } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { caughtFlow, failingBatch, meteredModel } from "./support.js";

const msOf = ([seconds, nanos]: HrTime): number => seconds * 1000 + nanos / 1e6;

async function setUp(options?: OpenTelemetryOptions) {
  const exporter = new InMemorySpanExporter();
  const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
  const tracer = provider.getTracer("spec");
  const spans = (): ReadableSpan[] => exporter.getFinishedSpans();
  const parentOf = (span: ReadableSpan) =>
    spans().find((each) => each.spanContext().spanId === span.parentSpanContext?.spanId);
  const lineage = (span: ReadableSpan | undefined): string[] =>
    span ? [...lineage(parentOf(span)), span.name] : [];
  return {
    provider,
    tracer,
    spans,
    parentOf,
    onEvent: await openTelemetry({ tracer, ...options }),
    tree: () =>
      spans()
        .map((span) => lineage(span).join(" > "))
        .sort(),
    named: (name: string) => spans().find((span) => span.name === name) as ReadableSpan,
  };
}

function passesOfCalls(): AsyncFlow {
  const exec = (_: unknown, { attempt, signal }: { attempt: number; signal: AbortSignal }) =>
    attempt === 1 ? raise(spin(5)) : meteredModel().chat({ prompt: "SECRET", signal });
  const each = make(AsyncParallelBatchNode, "Each", { prep: () => [1], exec }, { maxAttempts: 2 });
  return makeFlow(AsyncParallelBatchFlow, each, { prep: () => [{}, {}] });
}

describe("openTelemetry", () => {
  beforeAll(() => void context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable()));
  afterAll(() => context.disable());

  it("names no next node for a DAG's failed step", async () => {
    const { onEvent, named } = await setUp();
    const steps = dag([
      { id: "a", run: () => raise(new Error("red")) },
      { id: "b", dependsOn: ["a"], run: () => 1 },
    ]);
    await steps.run({}, { onEvent });
    expect(named("a").attributes["flow_nodes.next"]).toBeUndefined();
  });

  it("nests passes, nodes, items and calls, each within its parent's time", async () => {
    const { onEvent, tree, spans, parentOf, named } = await setUp();
    await passesOfCalls().run({}, { onEvent });
    const levels = ["Main", "Main item", "Each", "Each item", "chat small-1"];
    const paths = levels.map((_, depth) => levels.slice(0, depth + 1).join(" > "));
    expect(tree()).toEqual([...paths, ...paths.slice(1)].sort());
    for (const span of spans()) {
      const parent = parentOf(span) ?? span;
      expect(msOf(span.startTime)).toBeGreaterThanOrEqual(msOf(parent.startTime));
      expect(msOf(span.endTime)).toBeLessThanOrEqual(msOf(parent.endTime));
    }
    const item = named("Each item");
    expect(item.events).toMatchObject([{ name: "retry", attributes: { "flow_nodes.attempt": 1 } }]);
    // The item's span includes the first attempt, which came before any event of the item.
    expect(msOf(item.events[0]?.time as HrTime) - msOf(item.startTime)).toBeGreaterThan(4.9);
  });

  it("can leave items out", async () => {
    const { onEvent, tree } = await setUp({ items: false });
    await passesOfCalls().run({}, { onEvent });
    expect([...new Set(tree())]).toEqual(["Main", "Main > Each", "Main > Each > chat small-1"]);
  });

  it("gives model and tool calls the GenAI attributes, and no span any content", async () => {
    const { onEvent, named, spans } = await setUp();
    const tools = [defineTool({ name: "look", execute: () => "SECRET" })];
    const exec = (_: unknown, { signal }: { signal: AbortSignal }) =>
      meteredModel("google.generative-ai").run({ prompt: "SECRET", tools, signal });
    await makeFlow(AsyncFlow, asyncNode("Ask", { exec, post: () => "SECRET" })).run({}, { onEvent });
    expect(named("chat small-1").kind).toBe(SpanKind.CLIENT);
    expect(named("chat small-1").attributes).toEqual({
      "gen_ai.operation.name": "chat",
      "gen_ai.provider.name": "gcp.gemini",
      "gen_ai.request.model": "small-1",
      "gen_ai.usage.input_tokens": 7,
      "gen_ai.usage.output_tokens": 3,
    });
    expect(named("execute_tool look").attributes).toEqual({
      "gen_ai.operation.name": "execute_tool",
      "gen_ai.tool.name": "look",
    });
    expect(JSON.stringify(spans().map(({ attributes, events }) => [attributes, events]))).not.toContain(
      "SECRET",
    );
  });

  it("marks failures, records the exception once, and ends the spans that were cut short", async () => {
    const { onEvent, named } = await setUp();
    const model = fromModel(function broken() {
      throw new RangeError("boom");
    });
    const start = asyncNode("Start");
    const bad = asyncNode("Bad", { exec: (_, parent) => model.chat({ prompt: "hi", parent }) });
    start.next([asyncNode("Slow", { exec: forever }), bad]);
    await failureOf(makeFlow(AsyncFlow, start).run({}, { onEvent }));
    for (const name of ["chat broken", "Bad", "Main"]) {
      expect(named(name).status).toEqual({ code: SpanStatusCode.ERROR, message: "boom" });
      expect(named(name).attributes["error.type"]).toBe("RangeError");
    }
    expect(["Bad", "Main"].map((name) => named(name).events.map((event) => event.name))).toEqual([
      ["exception"],
      [],
    ]);
    expect(named("Slow").attributes["flow_nodes.status"]).toBe("cancelled");
    expect(named("Start").attributes["flow_nodes.next"]).toEqual(["Slow", "Bad"]);
  });

  it("puts each of several overlapping runs under the span that was active when it started", async () => {
    const { onEvent, tracer, tree } = await setUp();
    const flow = makeFlow(AsyncFlow, asyncNode("Work", { exec: async () => 1 }));
    const handle = (name: string) =>
      tracer.startActiveSpan(name, (span) => flow.run({}, { onEvent }).finally(() => span.end()));
    await Promise.all([handle("A"), handle("B")]);
    expect(tree()).toEqual(["A", "A > Main", "A > Main > Work", "B", "B > Main", "B > Main > Work"]);
  });

  it.each([true, false])(
    "makes a span that a hook starts a child of its node's or item's (items: %s)",
    async (items) => {
      const { onEvent, tracer, tree } = await setUp({ items });
      const mark = async (name: string) => {
        await new Promise(setImmediate);
        tracer.startSpan(name).end();
      };
      const hooks = {
        prep: () => mark("prep").then(() => [1, 2]),
        exec: (item: number) => mark(`exec ${item}`).then(() => item === 1 || raise("no")),
        execFallback: () => mark("fallback"),
        post: () => mark("post"),
      };
      const each = make(AsyncParallelBatchNode, "Each", hooks, { timeoutMs: 60_000 });
      each.next(asyncNode("After", { exec: () => mark("after") }));
      await makeFlow(AsyncFlow, each).run({}, { onEvent: combine(log({ logger: () => 0 }), onEvent) });
      const item = items ? "Main > Each > Each item" : "Main > Each";
      expect(tree().filter((line) => /> [a-z][^>]*$/.test(line))).toEqual(
        [
          "Main > After > after",
          "Main > Each > prep",
          "Main > Each > post",
          `${item} > exec 1`,
          `${item} > exec 2`,
          `${item} > fallback`,
        ].sort(),
      );
    },
  );

  it("marks the failed items of a batch that goes on", async () => {
    const { onEvent, spans, named } = await setUp();
    await failingBatch().run({}, { onEvent });
    const items = spans().filter(({ name }) => name === "Each item");
    expect(items.map(({ status }) => status.message)).toEqual([
      undefined,
      "no 1",
      undefined,
      "no 3",
      undefined,
    ]);
    expect(named("Each").attributes).toMatchObject({
      "flow_nodes.items.done": 3,
      "flow_nodes.items.failed": 2,
    });
    expect(named("Each").events).toEqual([]);
  });

  it("records failed items on their batch when items have no spans", async () => {
    const { onEvent, named } = await setUp({ items: false });
    await failingBatch().run({}, { onEvent });
    expect(named("Each").events.map(({ attributes }) => attributes?.["exception.message"])).toEqual([
      "no 1",
      "no 3",
    ]);
  });

  it("shows what an error edge caught and cancelled, in a run that succeeds", async () => {
    const { onEvent, named } = await setUp();
    await caughtFlow().run({}, { onEvent });
    const statuses = ["Bad", "Slow", "Try", "Main"].map(
      (name) => named(name).attributes["flow_nodes.status"],
    );
    expect(statuses).toEqual(["failed", "cancelled", "failed", "succeeded"]);
    expect(named("Try").attributes["flow_nodes.next"]).toEqual(["Mend"]);
  });

  it("takes a trace across a queue, and gives a job without a carrier a trace of its own", async () => {
    const { tracer, tree, ...traced } = await setUp();
    const onEvent = combine(traced.onEvent, () => undefined);
    propagation.setGlobalPropagator(new W3CTraceContextPropagator());
    const job = tracer.startActiveSpan("Request", (span) => (span.end(), JSON.stringify(carrierOf(onEvent))));
    await tracer.startActiveSpan("Worker", async (span) => {
      await withCarrier(onEvent, JSON.parse(job), () =>
        makeFlow(AsyncFlow, asyncNode("Sent")).run({}, { onEvent }),
      );
      await withCarrier(onEvent, undefined, () =>
        makeFlow(AsyncFlow, asyncNode("Timed")).run({}, { onEvent }),
      );
      span.end();
    });
    expect(carrierOf(onEvent)).toBeUndefined();
    propagation.disable();
    expect(tree()).toEqual([
      "Main",
      "Main > Timed",
      "Request",
      "Request > Main",
      "Request > Main > Sent",
      "Worker",
    ]);
  });

  it("uses the global provider by default", async () => {
    const { provider, named } = await setUp();
    trace.setGlobalTracerProvider(provider);
    await makeFlow(AsyncFlow, asyncNode("Work")).run({}, { onEvent: await openTelemetry() });
    trace.disable();
    expect(named("Work").instrumentationScope.name).toBe("flow-nodes");
  });
});
