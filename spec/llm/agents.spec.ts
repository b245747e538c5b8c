import { inspect } from "node:util";
import { describe, expect, it } from "@jest/globals";
import { TimeoutError, type Context, type FlowEvent } from "flow-nodes";
import { orchestrate } from "flow-nodes/dag";
import { defineAgent, defineTool, fromModel, runAgent, type AgentContext } from "flow-nodes/llm";
import { forever } from "../support/async.js";
import { nodeThat } from "./scripted.js";
import { add, call, calls, collect, fails, KEY, says, serve, setEnv } from "./support.js";

const prompt = "A private prompt";
const addition = calls(call("add", '{"a":1,"b":2}'));

function recorder() {
  const events: FlowEvent[] = [];
  const callEvents = () => events.filter(({ type }) => type.endsWith(":call"));
  const outline = () => callEvents().map(({ type, path }) => `${type} ${path}`);
  return { events, callEvents, outline, onEvent: (event: FlowEvent) => events.push(event) };
}

describe("runAgent", () => {
  it("gives ctx.ai the agent's tools and instructions", async () => {
    const { host, seen } = await serve(addition, says("3"));
    const agent = defineAgent({
      name: "adder",
      model: `llm+openai://${host}/m?api_key=${KEY}`,
      system: "Use the tool.",
      tools: [add],
      execute: async (ctx) => [(await ctx.ai.run({ prompt: ctx.input })).text, ctx.runId],
    });
    const result = await runAgent(agent, prompt);
    const { runId } = result;
    expect(result).toEqual({
      runId,
      status: "succeeded",
      output: ["3", runId],
      durationMs: expect.any(Number),
    });
    expect(seen[0]?.body.messages[0]).toEqual({ role: "system", content: "Use the tool." });
    expect((await runAgent(agent, prompt)).runId).not.toBe(runId);
    expect(inspect(agent, { depth: Infinity, showHidden: true })).not.toContain("Secret");
  });

  it("lets an agent call its tools itself, with checked input and no model", async () => {
    const execute = (ctx: AgentContext<unknown, "add">) => ctx.tools.add(ctx.input);
    const agent = defineAgent({ name: "direct", tools: [add], execute });
    const { onEvent, outline } = recorder();
    expect((await runAgent(agent, { a: 1, b: 2 }, { onEvent })).output).toBe(3);
    expect(outline()).toEqual(["tool:call direct"]);
    expect(String((await runAgent(agent, { a: 1 })).error)).toMatch(/Invalid arguments for "add": b: /);
  });

  it("uses LLM_URL when the agent has no model", async () => {
    const agent = defineAgent({ name: "plain", execute: async ({ ai }) => (await ai.chat({ prompt })).text });
    setEnv("LLM_URL", undefined);
    expect(String((await runAgent(agent)).error)).toMatch(/"plain" has no model.*LLM_URL/);
    setEnv("LLM_URL", `llm+openai://${(await serve(says("Hello"))).host}/m`);
    expect((await runAgent(agent)).output).toBe("Hello");
  });

  it("reports a failure or a timeout as a result, and rejects when it is cancelled", async () => {
    const error = new RangeError("No.");
    const failing = defineAgent({ name: "failing", execute: () => Promise.reject(error) });
    expect(await runAgent(failing)).toMatchObject({ status: "failed", error });

    const signals: AbortSignal[] = [];
    const model = fromModel(({ signal }) => (signals.push(signal), forever()));
    const slow = defineAgent({ name: "slow", model, execute: ({ ai }) => ai.chat({ prompt }) });
    expect((await runAgent(slow, "", { timeoutMs: 100 })).error).toBeInstanceOf(TimeoutError);
    const signal = AbortSignal.timeout(100);
    expect(await runAgent(slow, "", { signal }).catch((reason: unknown) => reason)).toBe(signal.reason);
    expect(signals.filter(({ aborted }) => !aborted)).toEqual([]);
  });

  it("refuses wrong definitions and options", async () => {
    expect(() => defineAgent({ name: "a" } as never)).toThrow(/needs a name and an execute/);
    expect(() => defineAgent({ name: "a", model: "gpt-4.1", execute: forever })).toThrow(/llm\+<provider>/);
    await expect(runAgent(forever as never)).rejects.toThrow(/an agent from defineAgent/);
    const agent = defineAgent({ name: "a", execute: forever });
    await expect(runAgent(agent, "", { timeout: 1 } as never)).rejects.toThrow(/Use "timeoutMs"/);
  });
});

describe("an agent as a DAG step", () => {
  it("gives the step its output or failure, and its calls to the events", async () => {
    let tries = 0;
    const model = fromModel(({ messages }) =>
      ++tries === 1 ? Promise.reject(new Error()) : `${messages[0]?.content}!`,
    );
    const loud = defineAgent({
      name: "loud",
      model,
      execute: async ({ ai, input }) => (await ai.chat({ prompt: input })).text,
    });
    const broken = defineAgent({ name: "broken", execute: () => Promise.reject(new Error("No.")) });
    const { onEvent, callEvents } = recorder();
    const { outputs, steps } = await orchestrate(
      [
        { id: "first", run: loud, input: "Hi", maxAttempts: 2 },
        { id: "second", run: broken, dependsOn: ["first"] },
        { id: "third", run: loud, dependsOn: ["second"] },
      ],
      { onEvent },
    );
    expect(outputs).toEqual({ first: "Hi!" });
    expect(steps.map(({ status }) => status)).toEqual(["succeeded", "failed", "skipped"]);
    expect(callEvents().map(({ node }) => node)).toEqual(["first", "first"]);
  });
});

describe("a run's events", () => {
  it.each(["parent", "signal"])(
    "show each request and tool call made with %s, and no secret",
    async (how) => {
      const { model } = await serve(fails(500, KEY), addition, says("3"));
      const tie = (ctx: Context) => (how === "parent" ? { parent: ctx } : { signal: ctx.signal });
      const { onEvent, events, callEvents } = recorder();
      await nodeThat((ctx) => model.run({ prompt, tools: [add], ...tie(ctx) })).run({}, { onEvent });
      const common = { node: "Outer", durationMs: expect.any(Number) };
      const request = { ...common, type: "model:call", provider: "openai", model: "m" };
      const answered = { ...request, usage: { inputTokens: 10, outputTokens: 2, totalTokens: 12 } };
      expect(callEvents()).toMatchObject([
        { ...request, error: { status: 500 } },
        answered,
        { ...common, type: "tool:call", tool: "add" },
        answered,
      ]);
      expect(inspect(events, { depth: Infinity })).not.toMatch(/Secret|private prompt/);
    },
  );

  it("show a stream, and a request that timed out", async () => {
    const { onEvent, callEvents } = recorder();
    const node = nodeThat(async (parent) => {
      await collect(fromModel(() => "Hello").stream({ prompt, parent }));
      await fromModel(forever, { timeoutMs: 1 }).chat({ prompt, parent });
    });
    await expect(node.run({}, { onEvent })).rejects.toThrow(/timed out/);
    expect(callEvents().map((event) => "error" in event)).toEqual([false, true]);
  });

  it("show an agent inside a node, and an agent inside a tool", async () => {
    const inner = defineAgent({
      name: "inner",
      model: () => "Hello",
      execute: ({ ai }) => ai.chat({ prompt }),
    });
    const ask = defineTool({
      name: "ask",
      execute: async (_input, { signal }) => (await runAgent(inner, "", { signal })).status,
    });
    const { model } = await serve(calls(call("ask", "")), says("Done."));
    const chief = defineAgent({
      name: "chief",
      model,
      tools: [ask],
      execute: ({ ai }) => ai.run({ prompt }),
    });
    const { onEvent, outline } = recorder();
    await nodeThat((parent) => runAgent(chief, "", { parent })).run({}, { onEvent });
    expect(outline()).toEqual([
      "model:call Outer/chief",
      "model:call Outer/chief/loop/call/inner",
      "tool:call Outer/chief",
      "model:call Outer/chief",
    ]);
  });
});

describe("a retry of a hook that reuses one object", () => {
  it("gives each direct call the key that it had", async () => {
    const paid: string[] = [];
    const pay = defineTool({
      name: "pay",
      execute: ({ id }, ctx) => paid.push(`${id} ${ctx.idempotencyKey}`),
    });
    const run = defineAgent({
      name: "payer",
      tools: [pay],
      async execute({ tools }) {
        for (const order = { id: 0 }; order.id < 3; order.id++) await tools.pay(order);
        if (paid.length === 3) throw new Error("Again.");
      },
    });
    await orchestrate([{ id: "a", run, maxAttempts: 2 }]);
    expect(paid.slice(3)).toEqual(paid.slice(0, 3));
  });

  it.each(["content", "files"])("goes on with the loop whose message had that %s", async (field) => {
    let [ran, replies] = [0, 0];
    const tools = [defineTool({ name: "work", execute: () => ++ran })];
    const model = fromModel(({ messages }) => {
      if (messages.length === 1) return { toolCalls: [{ name: "work" }] };
      if (++replies === 2) throw new Error("Down.");
      return "Done.";
    });
    const work = async (parent: Context) => {
      const message = { role: "user" as const, content: "" };
      for (const n of [1, 2]) {
        const files = [{ mediaType: "image/png", data: Uint8Array.of(n) }];
        Object.assign(message, field === "files" ? { files } : { content: `${n}` });
        await model.run({ messages: [message], tools, parent });
      }
    };
    await nodeThat(work, { maxAttempts: 2 }).run();
    // Each loop goes on after its own tool.
    expect(ran).toBe(2);
  });
});
