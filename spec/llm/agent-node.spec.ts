import { inspect } from "node:util";
import { describe, expect, it } from "@jest/globals";
import { AsyncFlow, defineNode, UsageError, type Context, type FlowEvent } from "flow-nodes";
import { orchestrate } from "flow-nodes/dag";
import { AgentNode, CutReplyError, defineAgent, defineTool, fallback, fromModel } from "flow-nodes/llm";
import { InvalidOutputError, runAgent, type AgentResult, type Message } from "flow-nodes/llm";
import { createTrace } from "flow-nodes/observe";
import { z } from "zod";
import { forever } from "../support/async.js";
import { calling, emitsOf, failing, nodeThat, resultsIn, scripted, till } from "./scripted.js";
import {
  call,
  calls,
  collect,
  delta,
  fails,
  failureOf,
  says,
  serve,
  streams,
  streamsText,
} from "./support.js";

const input = "Go";
const prompt = input;
const refunds = (...amounts: unknown[]) =>
  calling(...amounts.map((amount): [string, unknown] => ["refund", { amount }]));
const run = (node: AgentNode, options = {}) => node.run({}, { input, ...options }) as Promise<AgentResult>;

describe("AgentNode", () => {
  interface Thread {
    messages: Message[];
  }
  class Support extends AgentNode<Thread> {
    override prep(thread: Thread) {
      return thread.messages;
    }
    override post(thread: Thread, _sent: Message[], result: AgentResult) {
      thread.messages = result.messages;
      return result.handoff;
    }
  }

  it("answers what prep returns, and keeps overlapping runs apart", async () => {
    const { refund, paid } = till();
    const { model, requests } = scripted((_n, messages) => refunds(messages[1]?.content), "Paid.");
    const flow = new AsyncFlow(new Support({ model, system: "Be kind.", tools: [refund] }));
    const threads = ["1", "2", "2"].map((content): Thread => ({ messages: [{ role: "user", content }] }));
    await Promise.all(threads.map((thread) => flow.run(thread)));
    expect(threads.map(({ messages }) => [messages.length, ...resultsIn(messages)])).toEqual(
      [1, 2, 2].map((amount) => [4, `{"paid":${amount}}`]),
    );
    expect(requests[0]?.[0]).toEqual({ role: "system", content: "Be kind." });
    expect(new Set(paid.map(({ key }) => key)).size).toBe(3);
  });

  it("emits text and calls as itself, shows its steps, and has them in no other event", async () => {
    const first = { text: "Wait.", toolCalls: [{ id: "a", name: "refund", input: { amount: 77 } }] };
    const { model } = scripted(first, { toolCalls: [{ id: "b", name: "nope" }] }, "Secret.");
    const events: FlowEvent[] = [];
    const node = new AgentNode({ name: "A", model, tools: [till().refund] });
    expect(await emitsOf(node.stream({}, { input, onEvent: (event) => events.push(event) }))).toEqual([
      { type: "text", text: "Wait." },
      { type: "tool-call", id: "a", tool: "refund", input: { amount: 77 } },
      { type: "tool-result", id: "a", tool: "refund", output: { paid: 77 } },
      { type: "tool-call", id: "b", tool: "nope", input: {} },
      { type: "tool-result", id: "b", tool: "nope", output: expect.stringMatching(/Unknown/), isError: true },
      { type: "text", text: "Secret." },
    ]);
    const paths = (type: string) => events.filter((event) => event.type === type).map(({ path }) => path);
    expect(new Set(paths("emit"))).toEqual(new Set(["A"]));
    expect(paths("node:end").slice(0, 4)).toEqual([
      "A/loop/reply",
      "A/loop/call",
      "A/loop/reply@2",
      "A/loop/call@2",
    ]);
    const others = events.filter(({ type }) => type !== "emit");
    expect(inspect(others, { depth: Infinity })).not.toMatch(/Secret|amount|paid/);
  });

  it("hands off by name, after the reply's other calls, to an agent that goes on with the messages", async () => {
    const { refund, amounts } = till();
    const { model, requests } = scripted(
      calling(["billing"], ["refund", { amount: 5 }], ["sales"]),
      "Hello.",
    );
    const support = new AgentNode({
      model,
      tools: [refund],
      handoffs: { billing: "Invoices", sales: "Plans" },
    });
    support.on("billing").to(new AgentNode({ name: "billing", model }));
    const result = (await new AsyncFlow(support).run({}, { input })) as AgentResult;
    expect([result.text, requests.length, amounts()]).toEqual(["Hello.", 2, [5]]);
    expect(resultsIn(result.messages)).toEqual([
      "Handed over to billing.",
      '{"paid":5}',
      "Handed over to sales.",
    ]);
  });

  it("refuses to answer another agent's finished reply", async () => {
    const writer = new AgentNode({ model: () => "A draft." });
    writer.next(new AgentNode({ model: () => "" }));
    await expect(new AsyncFlow(writer).run({}, { input })).rejects.toThrow(/ends with a reply.*a prep/);
  });

  it("lets a reviewer add its question to the default prep's messages", async () => {
    class Review extends AgentNode {
      override prep(shared: unknown, ctx: Context) {
        return [...(super.prep(shared, ctx) as Message[]), { role: "user", content: "Is it good?" }];
      }
    }
    const writer = new AgentNode({ model: () => "A draft." });
    writer.next(new Review({ model: () => "Yes." }));
    expect(await new AsyncFlow(writer).run({}, { input })).toMatchObject({ text: "Yes." });
  });

  it("shows a call whose arguments fail the check for approval, and counts its own failure once", async () => {
    const parameters = z.object({ amount: z.number() });
    const tools = [defineTool({ name: "refund", needsApproval: true, parameters, execute: () => "ok" })];
    const model = () => ({ toolCalls: [{ name: "refund", input: { amount: "5" } }] });
    const trace = createTrace();
    const agent = new AgentNode({ model, tools, maxSteps: 2 });
    await expect(agent.run({}, { input, onEvent: trace.record })).rejects.toThrow("maxSteps");
    expect(trace.stats()).toMatchObject({ toolCalls: 2, failures: 1 });
    expect(trace.report()).toContain("Invalid arguments");
  });

  it("takes the default edge when it hands nothing off", async () => {
    const agent = new AgentNode({ model: () => "billing", handoffs: { billing: "Invoices" } });
    agent.on("billing").end();
    agent.next(defineNode({ exec: (_prepared, ctx) => ({ got: (ctx.input as AgentResult).text }) }));
    expect(await new AsyncFlow(agent).run({}, { input })).toEqual({ got: "billing" });
  });

  it("fails on a cut reply, unless allowPartial is set", async () => {
    const { model } = await serve(says("Half", "length"));
    expect((await failureOf(run(new AgentNode({ model })))).cause).toBeInstanceOf(CutReplyError);
    expect(await run(new AgentNode({ model, allowPartial: true }))).toMatchObject({ text: "Half" });
  });

  it("refuses wrong options and a wrong prep", async () => {
    const { refund } = till();
    expect(() => new AgentNode({ max_steps: 1 } as never)).toThrow(/Use "maxSteps"/);
    expect(() => new AgentNode({ handoffs: ["a"] as never })).toThrow(
      /names of 1 to 64 .* with descriptions/,
    );
    expect(() => new AgentNode({ tools: [refund], handoffs: { refund: "" } })).toThrow(/Two tools/);
    await expect(new AgentNode({ model: () => "" }).run()).rejects.toThrow(
      /must return messages or a prompt/,
    );
  });
});

describe("an approval", () => {
  it("is asked for each gated call, and a refusal goes to the model while the others run", async () => {
    const { refund, amounts } = till();
    const { model } = scripted(refunds(200, 5, "300", 400, "many"));
    const answers: Record<string, unknown> = {
      200: false,
      300: true,
      400: { approved: false, reason: "Too much." },
    };
    const asked: unknown[] = [];
    const onAsk = (question: { input: { amount: string } }) => (
      asked.push(question),
      answers[question.input.amount]
    );
    const { messages } = await run(new AgentNode({ model, tools: [refund] }), { onAsk });
    expect(asked).toEqual([200, "300", 400].map((amount) => ({ tool: "refund", input: { amount } })));
    expect(amounts()).toEqual([5, 300]);
    expect(resultsIn(messages)).toEqual([
      "The call was not approved, and has not run.",
      '{"paid":5}',
      '{"paid":300}',
      "The call was not approved, and has not run. Too much.",
      expect.stringContaining("Invalid arguments"),
    ]);
  });

  it.each([undefined, "no", { approved: "false" }, { approved: true, input: {} }])(
    "is not given by %j",
    async (answer) => {
      const { refund, paid } = till();
      const asking = scripted(refunds(200)).model.run({ prompt, tools: [refund], onAsk: () => answer });
      await expect(asking).rejects.toThrow(/An approval is true, false or/);
      expect(paid).toEqual([]);
    },
  );

  it.each([undefined, null, 0, "no"])("is not skipped when needsApproval gives %j", async (given) => {
    const { refund, paid } = till();
    const tools = [{ ...refund, needsApproval: async () => given as never }];
    await expect(scripted(refunds(200)).model.run({ prompt, tools, onAsk: () => true })).rejects.toThrow(
      /needsApproval of "refund" must return true or false/,
    );
    expect(paid).toEqual([]);
  });

  it("fails the run when nobody can be asked, also from inside a tool", async () => {
    const { refund, paid } = till();
    const { model } = scripted(refunds(200));
    await expect(model.run({ prompt, tools: [refund] })).rejects.toThrow(UsageError);
    const clerk = defineTool({
      name: "clerk",
      execute: (_input, { signal }) => model.run({ prompt, tools: [refund], signal }),
    });
    const chief = new AgentNode({
      model: scripted(calling(["clerk"])).model,
      tools: [clerk],
      maxAttempts: 2,
    });
    await expect(run(chief)).rejects.toThrow(/"refund" needs approval: nobody can answer/);
    expect(paid).toEqual([]);
    await run(chief, { onAsk: () => true });
    expect(paid).toHaveLength(1);
  });

  it("stays on a renamed tool, and can be added to any", async () => {
    const { refund, paid } = till();
    const tools = [
      { ...refund, name: "pay" },
      { ...refund, needsApproval: true },
    ];
    const { model } = scripted(calling(["pay", { amount: 200 }], ["refund", { amount: 1 }]));
    await model.run({ prompt, tools, onAsk: () => false });
    expect(paid).toEqual([]);
  });
});

describe("a retry", () => {
  it("of the node goes on from the request that failed", async () => {
    const { refund, amounts } = till();
    const { model, requests } = scripted((n) => refunds(200 + n), failing(2));
    let asked = 0;
    const result = await run(new AgentNode({ model, tools: [refund], maxAttempts: 3 }), {
      onAsk: () => ++asked > 0,
    });
    expect([result.steps, requests.length, amounts(), asked]).toEqual([2, 4, [201], 1]);
  });

  it("after a timeout repeats only the call in flight, under its key", async () => {
    const { refund, amounts } = till();
    const keys: string[] = [];
    const slow = defineTool({
      name: "slow",
      execute: (_input, { idempotencyKey }) => (keys.push(idempotencyKey) === 1 ? forever() : "At last."),
    });
    const { model, requests } = scripted(calling(["slow"], ["refund", { amount: 1 }]));
    const { messages } = await run(
      new AgentNode({ model, tools: [refund, slow], maxAttempts: 3, timeoutMs: 500 }),
    );
    expect([resultsIn(messages), amounts(), requests.length]).toEqual([["At last.", '{"paid":1}'], [1], 2]);
    expect(keys).toEqual([keys[0], keys[0]]);
  });

  it("of any node goes on with its loop, and a stream gives all text again", async () => {
    const { refund, amounts } = till();
    const { model } = scripted({ text: "One.", ...refunds(1) }, failing(1, "Two."));
    const node = nodeThat((parent) => collect(model.stream({ prompt, tools: [refund], parent })), {
      maxAttempts: 2,
    });
    expect([await node.run(), amounts()]).toEqual([["One.", "Two."], [1]]);
  });

  it("of a DAG's step, or of a hook round runAgent, goes on with the agent's loop", async () => {
    const { refund, amounts } = till();
    const clerk = (amount: number) =>
      defineAgent({
        name: "clerk",
        model: scripted(refunds(amount), failing(1)).model,
        tools: [refund],
        execute: ({ ai }) => ai.run({ prompt }),
      });
    const { outputs } = await orchestrate([{ id: "a", run: clerk(1), maxAttempts: 2 }]);
    const second = clerk(2);
    const work = async (parent: Context) =>
      (await runAgent(second, "", { parent })).output ?? Promise.reject(new Error());
    const result = await nodeThat(work, { maxAttempts: 2 }).run();
    expect([outputs.a, result, amounts()]).toMatchObject([{ text: "Done." }, { text: "Done." }, [1, 2]]);
  });

  it.each(["model.run", "runAgent", "AgentNode"])(
    "goes on with the loop that a tool has started by %s",
    async (how) => {
      const { refund, amounts } = till();
      const timeOut = new AbortController();
      const { model } = scripted(refunds(1), (n) => (n === 2 ? (timeOut.abort(), forever()) : "Paid."));
      const tools = [refund];
      const clerk = defineAgent({ name: "clerk", model, tools, execute: ({ ai }) => ai.run({ prompt }) });
      const delegate = defineTool({
        name: "delegate",
        async execute(_input, { parent }) {
          if (how === "model.run") await model.run({ prompt, tools, parent });
          else if (how === "runAgent") await runAgent(clerk, "", { parent });
          else await run(new AgentNode({ model, tools, maxAttempts: 2 }), { parent });
        },
      });
      const boss = scripted(calling(["delegate"])).model;
      const work = (parent: Context) =>
        boss.run({
          prompt,
          tools: [delegate],
          parent,
          signal: parent.attempt === 1 ? timeOut.signal : undefined,
        });
      expect([await nodeThat(work, { maxAttempts: 2 }).run(), amounts()]).toMatchObject([
        { text: "Done." },
        [1],
      ]);
    },
  );

  it("of a hook that gives an agent another prompt gets the answer to that one", async () => {
    const { model } = scripted((_n, [first]) =>
      first?.content === "1" ? Promise.reject(new Error()) : "Two",
    );
    const keyed = defineAgent({
      name: "keyed",
      model,
      execute: ({ ai, input }) => ai.run({ prompt: input, key: "only" }),
    });
    const works = [
      (parent: Context) => run(new AgentNode({ model }), { parent, input: String(parent.attempt) }),
      async (parent: Context) =>
        (await runAgent(keyed, String(parent.attempt), { parent })).output ?? Promise.reject(new Error()),
    ];
    for (const work of works)
      expect(await nodeThat<unknown>(work, { maxAttempts: 2 }).run()).toMatchObject({ text: "Two" });
  });

  it("of the node keeps its loop when the list that it was given has grown", async () => {
    const { refund, amounts } = till();
    const messages: Message[] = [{ role: "user", content: prompt }];
    const { model } = scripted(
      () => (messages.push({ role: "user", content: "And?" }), refunds(1)),
      failing(1),
    );
    await run(new AgentNode({ model, tools: [refund], maxAttempts: 2 }), { input: messages });
    expect(amounts()).toEqual([1]);
  });

  it("asks anew where the loop had ended, or the prompt is another", async () => {
    const { model, requests } = scripted((n) => (n === 2 ? Promise.reject(new Error()) : `Reply ${n}`));
    const node = nodeThat(
      async (parent) => {
        const { messages } = await model.run({ prompt: parent.attempt < 3 ? "A" : "B", parent });
        if (parent.attempt === 1) throw new Error("Not good enough.");
        return messages.map(({ content }) => content);
      },
      { maxAttempts: 3 },
    );
    expect([await node.run(), requests.length]).toEqual([["B", "Reply 3"], 3]);
  });

  it.each<[string, string[], object[]]>([
    ["the same", ["Hel", "lo there"], [{ text: " there" }]],
    ["other", ["Hel", "p"], [{ type: "retry" }, { text: "Hel" }, { text: "p" }]],
    ["shorter", ["Hel"], [{ type: "retry" }, { text: "Hel" }]],
  ])("of a broken stream emits no text twice, when it gives %s words", async (_name, again, expected) => {
    const { model } = await serve(streams([delta({ content: "Hello" })], "drop"), streamsText(...again));
    const emits = await emitsOf(new AgentNode({ model }).stream({}, { input }));
    expect(emits).toMatchObject([{ text: "Hello" }, ...expected]);
  });
});

describe("fallback", () => {
  it("gives the request that failed to the next model", async () => {
    const { refund, amounts } = till();
    const primary = await serve(calls(call("refund", '{"amount":1}')), fails(500));
    const backup = scripted("", "Done by the backup.");
    const { text } = await fallback(primary.model, backup.model).run({ prompt, tools: [refund] });
    expect([text, amounts(), primary.seen.length]).toEqual(["Done by the backup.", [1], 4]);
    expect(backup.requests.map(resultsIn)).toEqual([['{"paid":1}']]);
  });

  it("rejects with the last model's error", async () => {
    const model = fallback(failing(1), (await serve(fails(401))).model);
    await expect(model.chat({ prompt })).rejects.toMatchObject({ status: 401 });
  });

  it("is not tried after a cancellation, a mistake, or text that a stream has yielded", async () => {
    const backup = scripted();
    const signal = AbortSignal.timeout(10);
    await expect(fallback(forever, backup.model).chat({ prompt, signal })).rejects.toThrow(/timeout/);
    await expect(fallback(() => 1 as never, backup.model).chat({ prompt })).rejects.toThrow(UsageError);
    const { model } = await serve(streams([delta({ content: "Hello" })], "drop"));
    await expect(collect(fallback(model, backup.model).stream({ prompt }))).rejects.toThrow();
    expect(backup.requests).toEqual([]);
  });

  it("refuses no models, and embeddings", async () => {
    expect(() => fallback()).toThrow(/at least one/);
    await expect(fallback(forever, forever).embed(["a"])).rejects.toThrow(/cannot be compared/);
  });
});

describe("output", () => {
  const output = z.object({ total: z.coerce.number() });

  it("checks the last reply after tools, and shows the model its mistake", async () => {
    const { refund, amounts } = till();
    const { model, requests } = scripted(refunds(1), "One.", '```json\n{"total":"1"}\n```');
    const result = await model.run({ prompt, tools: [refund], output });
    expect([result.output.total, result.steps, amounts()]).toEqual([1, 3, [1]]);
    expect(requests[0]?.[0]?.content).toContain('"total"');
    expect(requests[2]?.at(-1)?.content).toMatch(/is not JSON/);
  });

  it("fails after three replies that do not fit, and uses a JSON mode only without tools", async () => {
    const { model, seen } = await serve(says("{}"));
    await expect(model.run({ prompt, output })).rejects.toThrow(InvalidOutputError);
    await expect(model.run({ prompt, output, tools: [till().refund], maxSteps: 1 })).rejects.toThrow(/total/);
    expect(seen.map(({ body }) => "response_format" in body)).toEqual([true, true, true, false]);
  });
});

describe("usage", () => {
  it("includes the reply that has failed an attempt", async () => {
    const { model } = await serve(says("No"), says("1"));
    const result = await run(new AgentNode({ model, output: z.number(), maxSteps: 1, maxAttempts: 2 }));
    expect(result).toMatchObject({ output: 1, usage: { inputTokens: 20 } });
  });

  it("includes what the tools' models used, at any depth, once", async () => {
    const { model: leaf } = await serve(says("Leaf"));
    const deep = defineTool({ name: "deep", execute: (_input, { parent }) => leaf.chat({ prompt, parent }) });
    const { model } = await serve(calls(call("deep", "")), says("Middle"));
    const agent = defineAgent({
      name: "middle",
      model,
      tools: [deep],
      execute: ({ ai }) => ai.run({ prompt }),
    });
    const ask = defineTool({
      name: "ask",
      async execute(_input, { signal }) {
        await runAgent(agent, "", { signal });
        await leaf.run({ prompt, signal });
        throw new Error("The tokens are spent all the same.");
      },
    });
    const top = fromModel(({ messages }) => (messages.length === 1 ? calling(["ask"]) : "Top"));
    const { usage } = await top.run({ prompt, tools: [ask] });
    expect(usage).toEqual({ inputTokens: 40, outputTokens: 8, totalTokens: 48 });
  });
});
