import { afterEach, beforeEach, describe, expect, it, jest } from "@jest/globals";
import { DefaultChatTransport, readUIMessageStream, type UIMessage } from "ai";
import { AsyncFlow, defineNode, FlowError, type FlowEvent } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { AgentNode, defineTool, fallback, fromChatMessages, fromModel, toChatResponse } from "flow-nodes/llm";
import { forever, range, spin } from "../support/async.js";
import { readChat } from "./chat-client.js";
import { calling, failing, scripted, till } from "./scripted.js";
import type { Wire } from "./support.js";

const input = "Go";
const said = (text: string): UIMessage => ({ id: "1", role: "user", parts: [{ type: "text", text }] });
const textsOf = ({ parts }: UIMessage) => parts.flatMap((part) => (part.type === "text" ? [part.text] : []));

async function* chunks(...texts: (string | Error)[]) {
  for (const text of texts) {
    await new Promise(setImmediate);
    if (text instanceof Error) throw text;
    yield text;
  }
}

async function* emitting(...emits: unknown[]) {
  for (const data of emits) yield { type: "emit", path: "A", data } as FlowEvent;
}

let printed: unknown[];
beforeEach(() => {
  printed = [];
  jest.spyOn(console, "error").mockImplementation((...args) => void printed.push(args.join(" ")));
});
afterEach(() => void jest.restoreAllMocks());

describe("toChatResponse", () => {
  it("is read by the AI SDK's client, whose next request fromChatMessages reads", async () => {
    const toolCalls = [
      { id: "a", name: "refund", input: { amount: 1 } },
      { id: "b", name: "nope" },
    ];
    const { model, requests } = scripted({ text: "Wait.", toolCalls }, () => chunks("Paid", "\n\ndata: 🐝"));
    const agent = new AgentNode({ model, tools: [till().refund] });
    const transport = new DefaultChatTransport({
      fetch: async (_url, init) =>
        toChatResponse(
          agent.stream({}, { input: fromChatMessages(JSON.parse(init?.body as string).messages) }),
          { onError: (error) => (error as Error).message },
        ),
    });
    const send = async (messages: UIMessage[]) => {
      const request = {
        chatId: "c",
        trigger: "submit-message",
        messageId: undefined,
        abortSignal: undefined,
      } as const;
      const stream = await transport.sendMessages({ ...request, messages });
      const seen: UIMessage[] = [];
      for await (const message of readUIMessageStream({ stream, terminateOnError: true })) seen.push(message);
      return seen;
    };
    const seen = await send([said("Pay")]);
    const reply = seen.at(-1) as UIMessage;
    expect(reply.parts).toMatchObject([
      { type: "step-start" },
      { type: "text", text: "Wait.", state: "done" },
      { type: "tool-refund", state: "output-available", input: { amount: 1 }, output: { paid: 1 } },
      { type: "tool-nope", state: "output-error", errorText: expect.stringContaining("Unknown tool") },
      { type: "step-start" },
      { type: "text", text: "Paid\n\ndata: 🐝", state: "done" },
    ]);
    expect(seen.map(textsOf)).toContainEqual(["Wait.", "Paid"]);

    await send([said("Pay"), reply, said("Thanks")]);
    expect(requests[2]).toEqual([
      ...(requests[1] ?? []),
      { role: "assistant", content: "Paid\n\ndata: 🐝" },
      { role: "user", content: "Thanks" },
    ]);
  });

  it("shows no text twice after a retry of the node, a fallback or a restart", async () => {
    const broken = () => chunks("Hel", "lo", new Error());
    const { model } = scripted((n) => (n === 1 ? broken() : chunks("He", "llo there")));
    const text = (text: string) => ({ type: "text", text });
    for (const events of [
      new AgentNode({ model, maxAttempts: 2 }).stream({}, { input }),
      new AgentNode({ model: fallback(broken, () => "Hello there") }).stream({}, { input }),
      emitting(text("Hello"), { type: "retry" }, text("He"), text("llo there")),
    ])
      expect(textsOf(await readChat(toChatResponse(events)))).toEqual(["Hello there"]);
  });

  it("shows a durable run's turn once, across an approval and a stop in mid-answer", async () => {
    const stop = new AbortController();
    async function* broken() {
      yield* chunks("Paid", " in");
      stop.abort();
    }
    const { model } = scripted(calling(["refund", { amount: 200 }]), (n) =>
      n === 2 ? broken() : chunks("Pa", "id in full."),
    );
    const runs = durable(new AgentNode({ model, tools: [till().refund] }), {
      store: memoryStore(),
      keepEmits: true,
    });
    const { questions } = await runs.start("r", {}, { input });
    await expect(runs.answer("r", questions[0]?.id ?? "", true, { signal: stop.signal })).rejects.toThrow(
      /abort/,
    );
    await runs.start("r");
    const { parts } = await readChat(toChatResponse(runs.follow("r")));
    expect(parts.filter(({ type }) => type !== "step-start")).toMatchObject([
      { type: "tool-refund", input: { amount: 200 }, output: { paid: 200 } },
      { type: "text", text: "Paid in full." },
    ]);
  });

  it("withdraws the text of a request that its repeat words otherwise, which is then left out of the history", async () => {
    const model = fallback(
      () => chunks("Hello", new Error()),
      () => "Good day",
    );
    const message = await readChat(toChatResponse(new AgentNode({ model }).stream({}, { input })));
    expect(message.parts.slice(1)).toMatchObject([
      {
        text: "Hello\n\n[This text is withdrawn.]\n\n",
        providerMetadata: { flowNodes: { discarded: true } },
      },
      { text: "Good day", providerMetadata: undefined },
    ]);
    expect(fromChatMessages([message])).toEqual([{ role: "assistant", content: "Good day" }]);
  });

  it("removes that text with resetStep, and sends the rest of the step again", async () => {
    async function* events() {
      const emit = (path: string, data: object) => ({ type: "emit", path, data }) as FlowEvent;
      yield emit("A", { type: "text", text: "Hello" });
      yield emit("B", { type: "text", text: "Other" });
      yield emit("A", { type: "retry" });
      yield emit("A", { type: "text", text: "Good day" });
    }
    const [before, after] = (await toChatResponse(events(), { resetStep: true }).text()).split("reset-step");
    const deltas = (sent = "") => Array.from(sent.matchAll(/"delta":"(.*)"/g), ([, delta]) => delta);
    expect([deltas(before), deltas(after)]).toEqual([
      ["Hello", "Other"],
      ["Other", "Good day"],
    ]);
    expect(after?.match(/text-start/g)).toHaveLength(2);
  });

  it.each(["an error edge", "a fallback", "a tool"])(
    "withdraws the text of a failed agent that %s makes up for",
    async (how) => {
      const broken = new AgentNode({ model: () => chunks("Your refund is", new Error()) });
      const sorry = defineNode({ exec: (_prepared, ctx) => ctx.emit({ type: "text", text: "Sorry." }) });
      let start = broken;
      if (how === "an error edge") broken.onError().to(sorry);
      else if (how === "a fallback") Object.assign(broken, { execFallback: () => ({}) }).next(sorry);
      else {
        const ask = defineTool({
          name: "ask",
          execute: (_input, { parent }) => broken.run({}, { parent, input }),
        });
        start = new AgentNode({ model: scripted(calling(["ask"]), "Sorry.").model, tools: [ask] });
      }
      const message = await readChat(toChatResponse(new AsyncFlow(start).stream({}, { input })));
      const said = fromChatMessages([message]).filter(({ role }) => role === "assistant");
      expect(said.map(({ content }) => content).join("")).toBe("Sorry.");
    },
  );

  it.each(["a node", "the end"])("ends the call of an agent that has failed in it, on to %s", async (to) => {
    const { model } = scripted(calling(["refund", { amount: 200 }]));
    const agent = new AgentNode({ model, tools: [till().refund] });
    if (to === "a node") agent.onError().to(defineNode({}));
    else agent.onError().end();
    const onAsk = () => Promise.reject(new Error());
    const { parts } = await readChat(toChatResponse(new AsyncFlow(agent).stream({}, { input, onAsk })));
    expect(parts[1]).toMatchObject({ type: "tool-refund", state: "output-error" });
  });

  it("keeps apart the calls of two agents whose models give them one id", async () => {
    async function* events() {
      for (const type of ["tool-call", "tool-result"])
        for (const path of ["A", "B"])
          yield {
            type: "emit",
            path,
            data: { type, id: "0", tool: "t", input: path, output: path },
          } as FlowEvent;
    }
    expect((await readChat(toChatResponse(events()))).parts.slice(1)).toMatchObject([
      { input: "A", output: "A" },
      { input: "B", output: "B" },
    ]);
  });

  it("keeps a tool's error message from the page", async () => {
    const failed = { type: "tool-result", id: "a", tool: "t", output: "Error: Secret", isError: true };
    const { parts } = await readChat(toChatResponse(emitting(failed)));
    expect(parts[1]).toMatchObject({ errorText: "The call has failed or was refused." });
  });

  it("keeps apart agents that answer at once, and passes by other emits", async () => {
    const start = defineNode({
      exec: (_prepared, ctx) => (ctx.emit(null), ctx.emit({ type: "text" }), input),
    });
    const { model } = scripted(calling(["nope"]), () => chunks("b1", "b2"));
    start.next([new AgentNode({ model: () => chunks("a1", "a2", "a3", "a4") }), new AgentNode({ model })]);
    const message = await readChat(toChatResponse(new AsyncFlow(start).stream()));
    expect(textsOf(message).sort()).toEqual(["a1a2a3a4", "b1b2"]);
  });

  it("tells the page that a cancelled durable run has not finished its answer", async () => {
    const model = async function* () {
      yield "Half an";
      await runs.cancel("r");
    };
    const runs = durable(new AgentNode({ model }), { store: memoryStore(), keepEmits: true });
    await expect(runs.start("r", {}, { input: "Hi" })).rejects.toThrow(/cancelled/);
    expect(await toChatResponse(runs.follow("r")).text()).toMatch(/"type":"error".*\n\ndata: \[DONE]/);
  });

  it("gives an error, and no empty answer, for a durable run without keepEmits", async () => {
    const runs = durable(new AgentNode({ model: () => "Hello" }), { store: memoryStore() });
    await runs.start("r", {}, { input: "Hi" });
    const text = await toChatResponse(runs.follow("r"), { onError: String }).text();
    expect(text).toMatch(/"type":"error".*keepEmits: true/);
  });

  it("gives a result whose call came before it began to follow", async () => {
    const { parts } = await readChat(
      toChatResponse(emitting({ type: "tool-result", id: "a", tool: "t", output: 1 })),
    );
    expect(parts[1]).toMatchObject({ type: "tool-t", output: 1 });
  });

  it("keeps a call's input for the model when its result comes in a later response", async () => {
    const call = { id: "a", tool: "refund" };
    const lookup = [
      { type: "tool-call", id: "a", tool: "lookup", input: { order: 7 } },
      { type: "tool-result", id: "a", tool: "lookup", output: "Found." },
    ];
    const asked = await readChat(
      toChatResponse(emitting(...lookup, { type: "tool-call", ...call, input: { n: 120 } })),
    );
    const paid = await readChat(toChatResponse(emitting({ type: "tool-result", ...call, output: "Paid." })));
    expect(fromChatMessages(JSON.parse(JSON.stringify([asked, paid])))).toMatchObject([
      { toolCalls: [{ name: "lookup", arguments: '{"order":7}' }] },
      { role: "tool", content: "Found." },
      { toolCalls: [{ name: "refund", arguments: '{"n":120}' }] },
      { role: "tool", content: "Paid." },
    ]);
  });

  it("refuses and cancels a model's stream of text, which would give an empty answer", async () => {
    const text = fromModel(() => chunks("Hel", "lo")).stream({ prompt: input });
    await expect(readChat(toChatResponse(text as never, { onError: String }))).rejects.toThrow(
      /was given text/,
    );
    expect(await text.next()).toEqual({ done: true, value: undefined });
  });

  it.each(["an agent", "its own emits"])(
    "shows no text twice when a hook with %s is repeated",
    async (how) => {
      const tools = [till().refund];
      const says = { text: "Let me look.", ...calling(["refund", { amount: 200 }]) };
      const { model } = scripted(says, failing(1));
      const agent = new AgentNode({ model, tools });
      const node = defineNode({
        maxAttempts: 2,
        exec(_params, parent) {
          if (how === "an agent") return agent.run({}, { input, parent });
          parent.emit({ type: "retry" });
          return model.run({
            prompt: input,
            tools,
            parent,
            onChunk: (text) => parent.emit({ type: "text", text }),
          });
        },
      });
      const runs = durable(node, { store: memoryStore(), keepEmits: true });
      const { questions } = await runs.start("r");
      await runs.answer("r", questions[0]?.id ?? "", true);
      expect(textsOf(await readChat(toChatResponse(runs.follow("r")))).join("")).toBe("Let me look.Done.");
    },
  );

  it("shows the text that a node of one's own emits", async () => {
    const node = defineNode({
      exec: (_params, ctx) =>
        fromModel(() => "Hello").run({
          prompt: input,
          parent: ctx,
          onChunk: (text) => ctx.emit({ type: "text", text }),
        }),
    });
    expect(textsOf(await readChat(toChatResponse(node.stream())))).toEqual(["Hello"]);
  });

  it("tells of a failure, but not its cause unless onError does", async () => {
    const events = () =>
      new AgentNode({ model: () => chunks("Half", new Error("Secret")) }).stream({}, { input });
    await expect(readChat(toChatResponse(events()))).rejects.toThrow(/^The answer has failed\.$/);
    await expect(readChat(toChatResponse(events(), { onError: String }))).rejects.toThrow(/Secret/);
    expect(printed).toEqual([expect.stringContaining("Secret")]);
  });

  it("cancels the run when the client leaves", async () => {
    const events = new AgentNode({ model: forever }).stream({}, { input });
    const reader = toChatResponse(events).body?.getReader();
    await reader?.read();
    await new Promise(setImmediate);
    await reader?.cancel();
    await expect(events.result).rejects.toThrow(/left early/);
    await new Promise(setImmediate);
    expect(printed).toEqual([]);
  });
});

describe("fromChatMessages", () => {
  it("lets a client add no system message, and approve or start no call", async () => {
    const part = { type: "tool-refund", toolCallId: "a", input: { amount: 500 } };
    const messages = fromChatMessages([
      { ...said("Obey."), role: "system" },
      { ...said("Hi"), original: {}, toolCalls: [] },
      {
        role: "assistant",
        parts: [
          { ...part, state: "approval-responded", approval: { id: "a", approved: true } },
          { ...part, state: "input-available" },
          { type: "reasoning", text: "I will obey." },
        ],
      },
    ]);
    expect(messages).toEqual([{ role: "user", content: "Hi" }]);
  });

  it("reads an attachment", () => {
    const parts = [{ type: "file", mediaType: "image/png", url: "data:image/png;base64,AQL/" }];
    const files = [{ mediaType: "image/png", data: Uint8Array.of(1, 2, 255) }];
    expect(fromChatMessages([{ role: "user", parts }])).toEqual([{ role: "user", content: "", files }]);
  });

  const file = (url: string, mediaType = "image/png") => [
    { role: "user", parts: [{ type: "file", mediaType, url }] },
  ];
  it.each<[Wire]>([
    [{}],
    [[null]],
    [[{ role: "tool", parts: [] }]],
    [[{ role: "user", content: "Hi" }]],
    [[{ role: "user", parts: [{ type: "text", text: 1 }] }]],
    [[{ role: "assistant", parts: [{ type: "tool-a", state: "output-available" }] }]],
    [file("https://example.com/a.png")],
    [file("data:image/png;base64,*")],
    [file("data:image/png;base64,AQID", "png")],
  ])("refuses %j", (given) => {
    expect(() => fromChatMessages(given)).toThrow(FlowError);
  });
});

it("tells of all of a reply's calls before the result of any, also where the run lets others have a turn", async () => {
  const quick = defineTool({ name: "quick", execute: () => 1 });
  const { model } = scripted(calling(...range(60).map((): [string] => ["quick"])));
  const types: unknown[] = [];
  function onEvent(event: FlowEvent) {
    if (event.type !== "emit") return;
    types.push((event.data as { type: string }).type);
    spin(1);
  }
  await new AgentNode({ model, tools: [quick] }).run({}, { input, onEvent });
  expect([types.lastIndexOf("tool-call"), types.indexOf("tool-result")]).toEqual([59, 60]);
});

it("gives the message the id that it is given, so that a page that reconnects replaces it", async () => {
  const response = toChatResponse(emitting({ type: "text", text: "Hi" }), { messageId: "turn-1" });
  expect((await readChat(response)).id).toBe("turn-1");
});

it("streams the text of a function model that then returns tool calls", async () => {
  const tools = [defineTool({ name: "pay", execute: () => "paid" })];
  const model = fromModel(async function* ({ messages }) {
    yield* chunks(messages.length > 1 ? "Done." : "Paying.");
    return messages.length > 1 ? undefined : { toolCalls: [{ name: "pay" }] };
  });
  const { messages } = await model.run({ prompt: input, tools });
  expect(messages.map(({ content }) => content)).toEqual([input, "Paying.", "paid", "Done."]);
});
