import { describe, expect, it } from "@jest/globals";
import { CutReplyError, defineTool, ModelError } from "flow-nodes/llm";
import { z } from "zod";
import { call, claude, collect, completion, delta, failureOf, FINISH, gemini, KEY, says } from "./support.js";
import { sends, serve, streams, type Responder } from "./support.js";

const prompt = "Go";
const chunk = (content: string, finish_reason: string) => ({
  choices: [{ delta: { content }, finish_reason }],
});

describe("a server's own finish reason", () => {
  it.each([
    "error",
    "abort",
    "network_error",
    "insufficient_system_resource",
    "function_call_filter: MALFORMED_FUNCTION_CALL",
  ])("is a failure, not half an answer, when it is %s", async (reason) => {
    const whole = await serve(says("Half", reason), says("Whole"));
    expect((await whole.model.chat({ prompt })).text).toBe("Whole");
    const streamed = await serve(streams([chunk("Half", reason)]));
    await expect(collect(streamed.model.stream({ prompt }))).rejects.toThrow(`replied: ${reason}`);
  });

  it.each([
    ["model_length", "length"],
    ["max_tokens", "length"],
    ["sensitive", "content-filter"],
    ["content_filter: RECITATION", "content-filter"],
    ["SAFETY", "content-filter"],
    ["eos", "other"],
  ])("is reported, when it is %s, as %s", async (reason, finishReason) => {
    const { model } = await serve(says("Text", reason));
    expect(await model.chat({ prompt })).toMatchObject({ text: "Text", finishReason });
  });

  it("does not end a stream when it is empty, nor undo one that did", async () => {
    const cut = await serve(streams([chunk("Half", "")]));
    await expect(collect(cut.model.stream({ prompt }))).rejects.toThrow("ended before the reply did");
    const { model } = await serve(streams([chunk("A", ""), chunk("B", "stop"), chunk("", "")]));
    const result = await model.chat({ prompt, onChunk: () => undefined });
    expect(result).toMatchObject({ text: "AB", finishReason: "stop" });
  });

  it.each([
    ["gemini", sends(200, { candidates: [{ content: {}, finishReason: "OTHER" }] })],
    ["openai", says("", "tool_calls")],
  ])("is a failure when it is no plain stop and %s sent nothing", async (provider, answer) => {
    const { modelAt } = await serve(answer);
    await expect(modelAt(provider).run({ prompt })).rejects.toThrow(ModelError);
  });
});

describe("a chunk that cannot be read", () => {
  it("is shown in the error, without the key", async () => {
    const { modelAt } = await serve(streams([{ error: { code: 503, message: `Overloaded for ${KEY}` } }]));
    const { message } = await failureOf(collect(modelAt("gemini").stream({ prompt })));
    expect(message).toContain("Overloaded for [key]");
  });
});

describe("a reply that is cut short", () => {
  it.each(["length", "content_filter"])("by %s fails a stream after its text, and a run", async (reason) => {
    const { model } = await serve(streams([chunk("Transfer 10", reason)]));
    const chunks: string[] = [];
    const error = await failureOf(collect(model.stream({ prompt }), chunks));
    expect(error).toBeInstanceOf(CutReplyError);
    expect([chunks, error.messages[1].content]).toEqual([["Transfer 10"], "Transfer 10"]);
    await expect(model.run({ prompt, onChunk: () => undefined })).rejects.toThrow(/allowPartial/);
    expect(await collect(model.stream({ prompt, allowPartial: true }))).toEqual(["Transfer 10"]);
  });

  it.each(["", "Half"])("by a full context says so, and not to raise max_tokens (%p)", async (text) => {
    const { modelAt } = await serve(claude(text, "model_context_window_exceeded"));
    const { reason, message } = await failureOf(modelAt("anthropic").run({ prompt }));
    expect([reason, message.includes("max_tokens")]).toEqual(["context-overflow", false]);
  });

  it("by a filter is no object, however well it fits", async () => {
    const { model } = await serve(says("10", "content_filter"));
    await expect(model.object({ prompt, schema: z.number() })).rejects.toThrow(CutReplyError);
  });
});

describe("no tool runs", () => {
  const used = [
    { type: "text", text: "Paying." },
    { type: "tool_use", id: "a", name: "pay", input: {} },
  ];
  const tool_calls = [call("pay", "{}")];
  it.each<[string, string, Responder]>([
    ["anthropic", "a refusal", claude(used, "refusal")],
    ["anthropic", "its last token, before the arguments", claude(used, "max_tokens")],
    ["anthropic", "a failed schema", claude(used, "schema_enforcement_failed")],
    ["openai", "a filter", sends(200, completion({ content: "Paying.", tool_calls }, "content_filter"))],
    ["openai", "a refusal", sends(200, completion({ refusal: "No.", tool_calls }, "tool_calls"))],
    ["gemini", "a filter", gemini([{ functionCall: { name: "pay", args: {} } }], "SAFETY")],
    [
      "gemini",
      "a call that was not allowed",
      gemini([{ functionCall: { name: "pay", args: {} } }], "UNEXPECTED_TOOL_CALL"),
    ],
  ])("when %s ends a reply with %s", async (provider, _name, answer) => {
    let runs = 0;
    const tools = [defineTool({ name: "pay", execute: () => runs++ })];
    const model = (await serve(answer)).modelAt(provider);
    expect((await failureOf(model.run({ prompt, tools }))).name).toMatch(/ModelError|CutReplyError/);
    await model.run({ prompt, tools, allowPartial: true }).catch(() => undefined);
    expect(runs).toBe(0);
  });
});

describe("a compatible server's refusal", () => {
  it("is an error with its words, also in a stream", async () => {
    const { model } = await serve(streams([delta({ refusal: "I can" }), delta({ refusal: "not." }), FINISH]));
    const error = await failureOf(collect(model.stream({ prompt })));
    expect([error.reason, error.message]).toEqual(["refusal", expect.stringContaining("refused: I cannot.")]);
  });
});

describe("Anthropic's own tools", () => {
  const found = {
    type: "web_search_result",
    url: "https://example.com",
    title: "T",
    encrypted_content: "x",
    page_age: null,
  };
  const search = [
    { type: "server_tool_use", id: "srvtoolu_1", name: "web_search", input: { query: "q" } },
    { type: "web_search_tool_result", tool_use_id: "srvtoolu_1", content: [found] },
  ];

  it("go on after a pause, and their blocks stay in a stored history", async () => {
    const { modelAt, seen } = await serve(claude(search, "pause_turn"), claude("Found."));
    const { text, messages, usage } = await modelAt("anthropic").chat({ prompt });
    expect([text, usage.totalTokens]).toEqual(["Found.", 4]);
    await modelAt("anthropic").chat({ messages: JSON.parse(JSON.stringify(messages)), prompt });
    expect(seen[1]?.body.messages[1].content).toEqual(search);
    expect(seen[2]?.body.messages[1].content).toEqual([...search, { type: "text", text: "Found." }]);
  });

  it("go on after a pause in a stream", async () => {
    const usage = { input_tokens: 1, output_tokens: 1 };
    const streamOf = (stop_reason: string, ...blocks: object[]) =>
      streams([
        { type: "message_start", message: { usage } },
        ...blocks.flatMap((content_block, index) => [
          { type: "content_block_start", index, content_block },
          { type: "content_block_stop", index },
        ]),
        { type: "message_delta", delta: { stop_reason }, usage },
        { type: "message_stop" },
      ]);
    const { modelAt, seen } = await serve(streamOf("pause_turn", ...search), streamOf("end_turn"));
    await collect(modelAt("anthropic").stream({ prompt }));
    expect(seen[1]?.body.messages[1].content).toEqual(search);
  });

  it("do not pause for ever", async () => {
    const { modelAt } = await serve(claude(search, "pause_turn"));
    await expect(modelAt("anthropic").chat({ prompt })).rejects.toThrow(/after 20 pauses/);
  });
});
