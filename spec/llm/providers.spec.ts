import { LLMock } from "@copilotkit/aimock";
import { afterAll, beforeAll, beforeEach, describe, expect, it } from "@jest/globals";
import { PermanentError } from "flow-nodes";
import { fromUrl, ModelError } from "flow-nodes/llm";
import { z } from "zod";
import { add, collect, completion, failureOf, sends, sentBy, serve, streams, type Wire } from "./support.js";

const mock = new LLMock({ port: 0, host: "127.0.0.1", chunkSize: 4 });
beforeAll(() => mock.start());
beforeEach(() => void mock.reset());
afterAll(() => mock.stop());

describe.each([
  ["openai", "gpt-4.1-mini"],
  ["groq", "openai/gpt-oss-20b"],
  ["ollama", "llama3.2:3b"],
  ["minimax", "MiniMax-M2"],
  ["anthropic", "claude-haiku-4-5"],
  ["anthropic", "claude-3-haiku-20240307"],
  ["gemini", "gemini-2.5-flash"],
])("%s (%s) against aimock", (provider, name) => {
  const model = () =>
    fromUrl(`llm+${provider}://127.0.0.1:${mock.port}/${name}?api_key=test-key`, { waitMs: 0 });
  const prompt = "Go";

  it("chats, and counts tokens", async () => {
    const usage = {
      ...{ prompt_tokens: 7, input_tokens: 7, promptTokenCount: 7 },
      ...{ completion_tokens: 3, output_tokens: 3, candidatesTokenCount: 3 },
    };
    mock.on({ userMessage: prompt, systemMessage: "Be brief." }, { content: "Grüße 🐝", usage });
    expect(await model().chat({ prompt, system: "Be brief." })).toEqual({
      text: "Grüße 🐝",
      finishReason: "stop",
      usage: { inputTokens: 7, outputTokens: 3, totalTokens: 10 },
      messages: [
        { role: "user", content: prompt },
        { role: "assistant", content: "Grüße 🐝" },
      ],
    });
  });

  it("streams", async () => {
    mock.onMessage(prompt, { content: "one two three" });
    expect(await collect(model().stream({ prompt }))).toEqual(["one ", "two ", "thre", "e"]);
  });

  it.each([undefined, () => undefined])("runs tools (onChunk: %p)", async (onChunk) => {
    mock.on({ hasToolResult: true }, { content: "3 and 7." });
    const toolCalls = ['{"a":1,"b":2}', '{"a":3,"b":4}'].map((text) => ({ name: "add", arguments: text }));
    mock.onMessage(prompt, { toolCalls });
    const { text, steps, messages } = await model().run({ prompt, tools: [add], onChunk });
    expect({ text, steps }).toEqual({ text: "3 and 7.", steps: 2 });
    expect(messages.filter(({ role }) => role === "tool").map(({ content }) => content)).toEqual(["3", "7"]);
    const sent: Wire[] = (mock.getLastRequest()?.body as Wire).messages;
    expect(sent.filter(({ role }) => role === "tool")).toHaveLength(2);
  });

  it("gives an object with an optional field, after a correction", async () => {
    mock.onMessage("does not fit", { content: '{"age":36}' });
    mock.onMessage(prompt, { content: '{"age":-1}' });
    const schema = z.object({ age: z.number().min(0), nickname: z.string().optional() });
    expect(await model().object({ prompt, schema })).toEqual({ age: 36 });
  });

  it("retries a 503, but not a 401", async () => {
    mock.onMessage(prompt, { content: "Back." });
    mock.nextRequestError(503);
    expect((await model().chat({ prompt })).text).toBe("Back.");
    mock.nextRequestError(401, { message: "Wrong key" });
    const error = await failureOf(model().chat({ prompt }));
    expect(error).toBeInstanceOf(PermanentError);
    expect(error).toMatchObject({ status: 401, message: expect.stringContaining("Wrong key") });
  });

  it("rejects a stream that is cut, and repeats none of it", async () => {
    const content = "abcdefghijklmnopqrstuvwxyz0123456789";
    mock.onMessage(prompt, { content }, { truncateAfterChunks: 6, latency: 20 });
    const chunks: string[] = [];
    expect(await failureOf(collect(model().stream({ prompt }), chunks))).toBeInstanceOf(ModelError);
    expect(chunks.join("")).toBe(content.slice(0, chunks.length * 4));
  });
});

const usage = { input_tokens: 1, output_tokens: 1 };
const START = { type: "message_start", message: { id: "1", model: "m", role: "assistant", usage } };
const block = (index: number, content_block: object, ...deltas: object[]) => [
  { type: "content_block_start", index, content_block },
  ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
  { type: "content_block_stop", index },
];
const STOP = [{ type: "message_delta", delta: { stop_reason: "end_turn" }, usage }, { type: "message_stop" }];
const TEXT = block(0, { type: "text", text: "" }, { type: "text_delta", text: "Half" });

describe("Anthropic", () => {
  const content = [
    { type: "thinking", thinking: "Hm.", signature: "sig-1" },
    { type: "text", text: "Adding." },
    { type: "redacted_thinking", data: "opaque" },
    { type: "tool_use", id: "t1", name: "add", input: { a: 1, b: 2 } },
  ];
  const whole = (blocks: object[]) =>
    sends(200, { type: "message", content: blocks, stop_reason: "end_turn", usage });

  it("gets its thinking blocks back unchanged and in order, also after storage as JSON", async () => {
    const { modelAt, seen } = await serve(whole(content), whole([{ type: "text", text: "3" }]));
    const { messages } = await modelAt("anthropic").run({ prompt: "Go", tools: [add] });
    await modelAt("anthropic").chat({ messages: JSON.parse(JSON.stringify(messages)), prompt: "More" });
    expect(seen.slice(1).map(({ body }) => body.messages[1].content)).toEqual([content, content]);
  });

  it("gets streamed thinking blocks back too", async () => {
    const thought = [
      { type: "thinking_delta", thinking: "Hm." },
      { type: "signature_delta", signature: "sig-1" },
    ];
    const events = [
      ...block(0, { type: "thinking", thinking: "" }, ...thought),
      ...block(1, { type: "text", text: "" }, { type: "text_delta", text: "Adding." }),
      ...block(2, { type: "redacted_thinking", data: "opaque" }),
      ...block(3, { ...content[3], input: {} }, { type: "input_json_delta", partial_json: '{"a":1,"b":2}' }),
    ];
    const { modelAt, seen } = await serve(
      streams([START, ...events, ...STOP]),
      streams([START, ...TEXT, ...STOP]),
    );
    expect(await collect(modelAt("anthropic").stream({ prompt: "Go", tools: [add] }))).toEqual([
      "Adding.",
      "Half",
    ]);
    expect(seen[1]?.body.messages[1].content).toEqual(content);
  });

  it("has a stream that ends cleanly but early rejected", async () => {
    const { modelAt } = await serve(streams([START, ...TEXT]));
    await expect(collect(modelAt("anthropic").stream({ prompt: "Go" }))).rejects.toThrow(ModelError);
  });

  it("has an overload inside a stream retried", async () => {
    const overloaded = { type: "error", error: { type: "overloaded_error", message: "Overloaded" } };
    const { modelAt } = await serve(streams([START, overloaded]), streams([START, ...TEXT, ...STOP]));
    expect(await collect(modelAt("anthropic").stream({ prompt: "Go" }))).toEqual(["Half"]);
  });
});

describe("Gemini", () => {
  const reply = (parts: object[], finishReason?: string) => ({
    candidates: [{ content: { parts }, finishReason }],
  });
  const called = { functionCall: { name: "add", args: { a: 1, b: 2 } }, thoughtSignature: "sig-1" };

  it.each([false, true])(
    "gets its signatures back, and all results in one turn (streamed: %p)",
    async (isStreamed) => {
      const replies = [
        reply([called, { functionCall: called.functionCall }], "STOP"),
        reply([{ text: "3" }], "STOP"),
      ];
      const { modelAt, seen } = await serve(
        ...replies.map((each) => (isStreamed ? streams([each]) : sends(200, each))),
      );
      await modelAt("gemini").run({
        prompt: "Go",
        tools: [add],
        onChunk: isStreamed ? () => undefined : undefined,
      });
      const [, turn, results, ...rest] = seen[1]?.body.contents as Wire[];
      expect(turn.parts[0]).toMatchObject(called);
      expect([results.parts.length, rest]).toEqual([2, []]);
    },
  );

  it("has a stream that ends cleanly but early rejected", async () => {
    const { modelAt } = await serve(streams([reply([{ text: "Half" }])]));
    await expect(collect(modelAt("gemini").stream({ prompt: "Go" }))).rejects.toThrow(ModelError);
  });

  it("has a blocked prompt reported, not answered with nothing", async () => {
    const { modelAt } = await serve(
      sends(200, { candidates: [], promptFeedback: { blockReason: "SAFETY" } }),
    );
    await expect(modelAt("gemini").chat({ prompt: "Go" })).rejects.toThrow(/content filter/);
  });

  it("gives an object for a recursive schema", async () => {
    const tree: z.ZodType = z.object({ children: z.array(z.lazy(() => tree)) });
    const { modelAt, seen } = await serve(sends(200, reply([{ text: '{"children":[]}' }], "STOP")));
    expect(await modelAt("gemini").object({ prompt: "Go", schema: tree })).toEqual({ children: [] });
    expect(seen[0]?.body.generationConfig.responseMimeType).toBe("application/json");
  });
});

describe("an OpenAI-compatible host", () => {
  it("has the reasoning that it counts only in the total added to the output", async () => {
    const usage = { prompt_tokens: 10, completion_tokens: 5, total_tokens: 115 };
    const { model } = await serve(sends(200, { ...completion({ content: "Hi" }), usage }));
    expect((await model.chat({ prompt: "Go" })).usage).toMatchObject({ outputTokens: 105, totalTokens: 115 });
  });

  it.each(["api.mistral.ai", "api.groq.com"])("at %s gets no other host's reasoning", async (host) => {
    const { model } = await serve(sends(200, completion({ content: "Hi", reasoning_content: "hm" })));
    const { messages } = await model.chat({ prompt: "Go" });
    const { body } = await sentBy(`llm+openai://${host}/m`, (other) =>
      other.chat({ messages, prompt: "On" }),
    );
    expect(body.messages[1]).toEqual({ role: "assistant", content: "Hi" });
  });

  it.each([
    ["utf-16le", "utf16le"],
    ["us-ascii", "utf8"],
    ["binary", "utf8"],
  ] as const)("gets a text file in UTF-8 when its charset is %s", async (charset, encoding) => {
    const files = [{ mediaType: `text/csv; charset=${charset}`, data: Buffer.from("café", encoding) }];
    const messages = [{ role: "user" as const, content: "Read", files }];
    const { body } = await sentBy("llm+openai://example.com/m", (model) => model.chat({ messages }));
    expect(body.messages[0].content[1].text).toBe("café");
  });

  it("is named with the path that it does not have", async () => {
    const { model, host } = await serve(sends(404, {}));
    await expect(model.chat({ prompt: "Go" })).rejects.toThrow(`404 at ${host}/v1/chat/completions`);
  });

  it("is told of the first 20 mistakes in a reply", async () => {
    const { model } = await serve(sends(200, completion({ content: JSON.stringify(Array(300).fill("1")) })));
    await expect(model.object({ prompt: "Go", schema: z.number().array() })).rejects.toThrow(
      /19: [^;]+; and 280 more/,
    );
  });
});
