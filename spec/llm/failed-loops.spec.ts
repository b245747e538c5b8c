import { inspect } from "node:util";
import { describe, expect, it, jest } from "@jest/globals";
import { AskNode, AsyncFlow, defineNode, TimeoutError, type Context, type FlowEvent } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { AgentNode, conversationOf, defineAgent, defineTool, runAgent } from "flow-nodes/llm";
import type { AgentNodeOptions, Message } from "flow-nodes/llm";
import { z } from "zod";
import { forever, settle } from "../support/async.js";
import { calling, failing, nodeThat, scripted, till } from "./scripted.js";
import { call, calls, collect, fails, failureOf, says, serve } from "./support.js";

const prompt = "My secret";
const pays = calling(["refund", { amount: 5 }]);
const PAID = [prompt, "", '{"paid":5}'];
const textsOf = (error: unknown) => conversationOf(error)?.map(({ content }) => content);

describe("the error of a failed loop", () => {
  it.each([
    ["a refused request", fails(400), {}],
    ["a cut reply", says("Half", "length"), {}],
    ["an invalid output", says("My secret"), { output: z.object({}), maxSteps: 2 }],
    ["maxSteps", says("Never asked"), { maxSteps: 1 }],
  ])("has the conversation after %s, and prints none of it", async (_name, ending, options) => {
    const { model } = await serve(calls(call("refund", '{"amount":5}')), ending);
    const error = await failureOf(model.run({ prompt, tools: [till().refund], ...options }));
    expect(textsOf(error)).toEqual(PAID);
    expect(inspect(error, { depth: Infinity }) + JSON.stringify(error)).not.toMatch(/paid|'My secret'/);
  });

  it("says that a call which was never approved has not run, and how to have it asked", async () => {
    const { model } = scripted(calling(["refund", { amount: 500 }]));
    const error = await failureOf(model.run({ prompt, tools: [till().refund] }));
    expect(textsOf(error)?.at(-1)).toBe("The call was not approved, and has not run.");
    expect(error.message).toContain("Give the loop onAsk or, in a node, parent: ctx.");
  });

  it.each(["My secret", '{"a": My secret}', "undefined"])("does not quote the reply %p", async (reply) => {
    const error = await failureOf(scripted(reply).model.run({ prompt, output: z.object({}), maxSteps: 1 }));
    expect(error.message).toMatch(/is not JSON(: [^"]+|: )$/);
  });

  it("is stored with the conversation once, however many events it has", async () => {
    const store = memoryStore();
    const agent = new AgentNode({ model: failing(Infinity), maxAttempts: 3 });
    const runs = durable(new AsyncFlow(agent), { store });
    const input = Array.from({ length: 100 }, (_, n) => ({ role: "user", content: `${n}.`.repeat(500) }));
    await runs.start("r", {}, { input }).catch(() => undefined);
    expect(conversationOf((await runs.get("r"))?.error)).toEqual(input);
    expect((await runs.history("r")).flatMap(({ error }) => conversationOf(error) ?? [])).toEqual([]);
    const stored = (await store.read("r", 0))?.entries.join("") ?? "";
    expect(stored.length).toBeLessThan(2.5 * JSON.stringify(input).length);
  });

  it("has it from stream and runAgent, and under an error of the user's", async () => {
    const { model } = scripted(pays, failing(Infinity));
    const tools = [till().refund];
    const agent = defineAgent({ name: "clerk", model, tools, execute: ({ ai }) => ai.run({ prompt }) });
    const cause = await failureOf(collect(model.stream({ prompt, tools })));
    expect([(await runAgent(agent)).error, new Error("Mine.", { cause })].map(textsOf)).toEqual([PAID, PAID]);
  });

  it("is the outer loop's when a mistake in a tool's loop ends both", async () => {
    const inner = () => scripted(calling(["refund", { amount: 500 }])).model.run({ prompt: "Inner", tools });
    const tools = [till().refund];
    const { model } = scripted(calling(["clerk"]));
    const error = await failureOf(
      model.run({ prompt, tools: [defineTool({ name: "clerk", execute: inner })] }),
    );
    expect(textsOf(error)?.[0]).toBe(prompt);
  });

  it("never has another loop's conversation", async () => {
    const down = new Error("Down.");
    const { model } = scripted(() => Promise.reject(down));
    const errors = await Promise.all(["Ann", "Bob"].map((prompt) => failureOf(model.run({ prompt }))));
    const stop = new AbortController();
    const { model: stopping } = scripted(() => (stop.abort(new Error("Shutting down.")), forever()));
    errors.push(await failureOf(stopping.run({ prompt, signal: stop.signal })));
    expect(errors).toEqual([down, down, stop.signal.reason]);
    expect([...errors, "text", undefined].map(textsOf)).toEqual(Array(5).fill(undefined));
  });

  it("has it after the timeoutMs of the whole run", async () => {
    const agent = new AgentNode({ model: scripted(pays, forever).model, tools: [till().refund] });
    expect(textsOf(await failureOf(agent.run({}, { input: prompt, timeoutMs: 80 })))).toEqual(PAID);
  });
});

describe.each(["plain", "durable"])("an agent that fails for good in a %s run", (kind) => {
  type Thread = { messages?: Message[]; isTimeout?: boolean };

  /** A durable run pauses between the failure and its handler, and goes on from the store alone. */
  async function handled(options: AgentNodeOptions): Promise<Thread> {
    const agent = Object.assign(new AgentNode(options), { prep: () => prompt });
    const keep = defineNode({
      exec: (_, parent) => new AskNode().run({}, { parent }),
      post(thread: Thread, _prepared, _answer, { input }) {
        thread.messages = conversationOf(input);
        thread.isTimeout = (input as Error).cause instanceof TimeoutError;
      },
    });
    agent.onError().to(keep);
    const [flow, store, thread] = [new AsyncFlow<Thread>(agent), memoryStore(), {}];
    if (kind === "plain") return flow.run(thread, { onAsk: () => true }).then(() => thread);
    let run = await durable(flow, { store }).start("r", thread);
    while (run.status === "paused")
      run = await durable(flow, { store }).answer("r", run.questions[0]?.id ?? "", true);
    return run.shared;
  }

  it("gives its error edge the calls from before an approval and a retry", async () => {
    const { model } = scripted(pays, calling(["refund", { amount: 200 }]), failing(Infinity));
    const { messages } = await handled({ model, tools: [till().refund], maxAttempts: 2 });
    expect(messages?.map(({ content }) => content)).toEqual([...PAID, "", '{"paid":200}']);
  });

  it("gives each call a result after a timeout, and nothing of a tool's own loop", async () => {
    const slow = defineTool({
      name: "slow",
      execute: (_input, { signal }) => scripted(forever).model.run({ prompt: "Inner", signal }),
    });
    const { model } = scripted(calling(["refund", { amount: 5 }], ["slow"]));
    expect(await handled({ model, tools: [till().refund, slow], timeoutMs: 100 })).toMatchObject({
      isTimeout: true,
      messages: [
        ...PAID.map((content) => ({ content })),
        { role: "tool", name: "slow", isError: true, content: expect.stringContaining("may have run") },
      ],
    });
  });
});

describe("a cancelled loop", () => {
  const asks = calling(["refund", { amount: 5 }], ["slow"]);
  const slow = defineTool({ name: "slow", execute: forever });
  const CUT = expect.stringContaining("may have run");

  it("gives onAbort its own conversation before it rejects, however many share the signal", async () => {
    const stop = new AbortController();
    const saved: Record<string, string[]> = {};
    const errors = ["Ann", "Bob"].map((prompt) => {
      const onAbort = async (messages: Message[]) => {
        await settle();
        saved[prompt] = messages.map(({ content }) => content);
      };
      const tools = [till().refund, slow];
      return failureOf(scripted(asks).model.run({ prompt, tools, signal: stop.signal, onAbort }));
    });
    await settle();
    stop.abort(new Error("Shutting down."));
    for (const error of await Promise.all(errors)) expect(error).toBe(stop.signal.reason);
    expect(saved).toEqual({ Ann: ["Ann", "", PAID[2], CUT], Bob: ["Bob", "", PAID[2], CUT] });
    expect(conversationOf(stop.signal.reason)).toBeUndefined();
  });

  it("has called onAbort once its stream has been left early", async () => {
    let saved: Message[] = [];
    const onAbort = (messages: Message[]) => settle().then(() => (saved = messages));
    for await (const chunk of scripted(pays).model.stream({ prompt, tools: [till().refund], onAbort }))
      if (chunk !== "") break;
    expect(saved.map(({ content }) => content)).toEqual(PAID);
  });

  it("can be left while its stream replays a loop that has ended", async () => {
    const { model } = scripted({ text: "One.", ...pays }, "Two.");
    const node = nodeThat(async (parent) => {
      const stream = model.stream({ prompt, tools: [till().refund], parent });
      const chunks: string[] = [];
      for await (const chunk of stream) if (chunks.push(chunk) === most) break;
      await new AskNode().run({}, { parent });
      return chunks;
    });
    const store = memoryStore();
    let most = Infinity;
    const { questions } = await durable(node, { store }).start("r");
    most = 1;
    const { output } = await durable(node, { store }).answer("r", questions[0]?.id ?? "", true);
    expect(output).toEqual(["One."]);
  });

  it("is the only one that calls onAbort", async () => {
    const onAbort = jest.fn();
    const { signal } = new AbortController();
    await collect(scripted("Hi").model.stream({ prompt, signal, onAbort }));
    await failureOf(scripted(failing(Infinity)).model.run({ prompt, signal, onAbort }));
    expect(onAbort).not.toHaveBeenCalled();
  });

  it("has emitted its calls and their results, if it is an AgentNode's", async () => {
    const stop = new AbortController();
    const agent = new AgentNode({ model: scripted(asks).model, tools: [till().refund, slow] });
    const emitted: unknown[] = [];
    const onEvent = (event: FlowEvent) => void (event.type === "emit" && emitted.push(event.data));
    const error = failureOf(agent.run({}, { input: prompt, signal: stop.signal, onEvent }));
    await settle();
    stop.abort();
    await error;
    expect(emitted).toMatchObject([
      { type: "tool-call", tool: "refund" },
      { type: "tool-call", tool: "slow" },
      { type: "tool-result", tool: "refund" },
    ]);
  });
});

describe.each(["plain", "durable"])("a hook's retry in a %s run", (kind) => {
  it.each(["result", "error"])("sees none of the hook's edits to the loop's %s", async (source) => {
    const { refund, amounts } = till();
    const { model, requests } = scripted(pays, failing(source === "error" ? 1 : 0));
    const node = nodeThat(
      async (parent) => {
        const messages = await model.run({ prompt, tools: [refund], parent }).then(
          (result) => result.messages,
          (error: unknown) => conversationOf(error) ?? [],
        );
        if (parent.attempt > 1) return messages.map(({ content }) => content);
        for (const message of messages) {
          message.content = "Edited";
          if (message.role === "assistant") message.toolCalls?.pop();
        }
        throw new Error("Not good enough.");
      },
      { maxAttempts: 2 },
    );
    const texts =
      kind === "plain" ? await node.run() : (await durable(node, { store: memoryStore() }).start("r")).output;
    expect([texts, amounts()]).toEqual([[...PAID, "Done."], [5]]);
    expect(requests.at(-1)?.[1]).toMatchObject({ toolCalls: [{ name: "refund" }] });
  });
});

it("counts the tokens of a call that a timeout has cut, after the node's retry", async () => {
  const { model } = await serve(says("Leaf"));
  let count = 0;
  const ask = defineTool({
    name: "ask",
    execute: (_input, { parent }) => (count++ > 0 ? "Known." : model.chat({ prompt, parent }).then(forever)),
  });
  const options = { tools: [ask], maxAttempts: 2, timeoutMs: 1000 };
  const agent = new AgentNode({ model: scripted(calling(["ask"])).model, ...options });
  expect(await agent.run({}, { input: prompt })).toMatchObject({ usage: { inputTokens: 10 } });
});

describe("a durable run", () => {
  it("keeps the conversation in its stored error, and in that of its next start", async () => {
    const { refund, amounts } = till();
    const node = new AgentNode({ model: scripted(pays, failing(Infinity)).model, tools: [refund] });
    const store = memoryStore();
    const first = await failureOf(durable(node, { store }).start("r", {}, { input: prompt }));
    const stored = (await durable(node, { store }).get("r"))?.error;
    const second = await failureOf(durable(node, { store }).start("r"));
    expect([[first, stored, second].map(textsOf), amounts()]).toEqual([[PAID, PAID, PAID], [5]]);
    expect(inspect(stored, { depth: Infinity })).not.toContain(prompt);
  });

  it("gives it again to a hook that caught the failure before a pause", async () => {
    const { model, requests } = scripted(pays, failing(Infinity));
    const node = nodeThat(async (parent: Context) => {
      const error = await failureOf(model.run({ prompt, tools: [till().refund], parent }));
      await new AskNode().run({}, { parent });
      return textsOf(error);
    });
    const store = memoryStore();
    const { questions } = await durable(node, { store }).start("r");
    const { output } = await durable(node, { store }).answer("r", questions[0]?.id ?? "", true);
    expect([output, requests.length]).toEqual([PAID, 2]);
  });
});
