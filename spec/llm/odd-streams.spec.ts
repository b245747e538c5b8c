import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "@jest/globals";
import { fromUrl, ModelError } from "flow-nodes/llm";
import {
  add,
  calls,
  claude,
  collect,
  delta,
  failureOf,
  FINISH,
  gemini,
  KEY,
  says,
  sends,
  serve,
  streams,
} from "./support.js";
import type { Responder } from "./support.js";

const prompt = "Go";
const answers =
  (type: string, ...pieces: (string | Buffer)[]): Responder =>
  async (response) => {
    response.writeHead(200, { "content-type": type });
    for (const piece of pieces) await (response.write(piece), sleep(2));
    response.end();
  };

describe("a chunk with no choices", () => {
  const usage = { prompt_tokens: 3, completion_tokens: 4 };

  it.each([{ choices: null, usage }, { usage }])("gives its usage: %j", async (last) => {
    const { model } = await serve(streams([{ choices: null }, delta({ content: "Hi" }), FINISH, last]));
    const reply = await model.chat({ prompt, onChunk: () => undefined });
    expect(reply).toMatchObject({ text: "Hi", finishReason: "stop", usage: { totalTokens: 7 } });
  });

  it("is read by OpenAI's own package too", async () => {
    const choices = [{ index: 0, delta: { content: "Hi" }, finish_reason: "stop" }];
    const body = [{ choices }, { choices: null, usage }].map((each) => `data: ${JSON.stringify(each)}\n\n`);
    const fetch = () => Promise.resolve(new Response(body.join("")));
    const model = fromUrl(`llm+openai:///m?api=chat&api_key=${KEY}`, { fetch });
    expect((await model.chat({ prompt, onChunk: () => undefined })).usage.totalTokens).toBe(7);
  });

  it("fails the call for OpenAI's own package if it holds an error, whatever follows", async () => {
    const choices = [{ index: 0, delta: { content: "Hi" }, finish_reason: "stop" }];
    const chunks = [{ choices: null, error: { message: "Overloaded." } }, { choices }];
    const fetch = async () =>
      new Response(chunks.map((each) => `data: ${JSON.stringify(each)}\n\n`).join(""));
    const model = fromUrl(`llm+openai:///m?api=chat&api_key=${KEY}`, { fetch, maxAttempts: 1 });
    await expect(collect(model.stream({ prompt }))).rejects.toThrow("Overloaded.");
  });

  it("still fails the call if it holds an error", async () => {
    const { model } = await serve(streams([{ choices: null, error: { message: "Overloaded." } }]));
    await expect(collect(model.stream({ prompt }))).rejects.toThrow("Overloaded.");
  });

  it("is found however the bytes are split and the lines end, under any content type", async () => {
    const text = 'é "choices":null';
    const events = [delta({ content: text }), { choices: null }, FINISH];
    const bytes = Buffer.from(events.map((each) => `data:${JSON.stringify(each)}\r\n\r\n`).join(""));
    const cuts = [0, 3, bytes.indexOf("é") + 1, bytes.lastIndexOf("null") + 2];
    const pieces = cuts.map((at, index) => bytes.subarray(at, cuts[index + 1]));
    const { model } = await serve(answers("application/json", ...pieces));
    expect(await collect(model.stream({ prompt }))).toEqual([text]);
  });
});

describe("an answer that is no stream", () => {
  it.each([
    ["openai", says("<think>Hm.</think>Whole")],
    ["minimax", says("Whole")],
    ["anthropic", claude("Whole")],
    ["gemini", gemini([{ text: "Whole" }])],
  ])("is one chunk if it is a whole reply (%s)", async (provider, answer) => {
    const { modelAt, seen } = await serve(answer);
    expect([await collect(modelAt(provider).stream({ prompt })), seen.length]).toEqual([["Whole"], 1]);
  });

  it("is read if the whole reply comes as one event", async () => {
    const message = { role: "assistant", content: "Whole" };
    const { model } = await serve(streams([{ choices: [{ index: 0, message, finish_reason: "stop" }] }]));
    expect(await collect(model.stream({ prompt }))).toEqual(["Whole"]);
  });

  it("has its tool calls run and its tokens counted", async () => {
    const { model } = await serve(
      calls({ function: { name: "add", arguments: { a: 1, b: 2 } } }),
      says("Three"),
    );
    const { messages, usage } = await model.run({ prompt, tools: [add], onChunk: () => undefined });
    expect([messages[2]?.content, usage.totalTokens]).toEqual(["3", 24]);
  });

  it.each([[null], [[]]])("gives MiniMax's failure (choices: %j)", async (choices) => {
    const { modelAt } = await serve(
      sends(200, { choices, base_resp: { status_code: 1008, status_msg: "Spent" } }),
    );
    const model = modelAt("minimax");
    for (const asking of [() => model.chat({ prompt }), () => collect(model.stream({ prompt }))])
      await expect(asking()).rejects.toMatchObject({ reason: "quota", code: "1008" });
  });

  it("gives the server's words if it is an error", async () => {
    const { model } = await serve(sends(200, { error: { message: "No such model.", code: 404 } }));
    await expect(collect(model.stream({ prompt }))).rejects.toThrow(/404.*No such model/);
  });

  it.each(["openai", "anthropic", "gemini"])(
    "is quoted with the address and the fix if it is a page (%s)",
    async (provider) => {
      const { modelAt, host } = await serve(answers("text/html", `<html>\n:root ${KEY}</html>`));
      const model = modelAt(provider, { maxAttempts: 1 });
      for (const error of [
        await failureOf(collect(model.stream({ prompt }))),
        await failureOf(model.chat({ prompt })),
      ]) {
        expect(error).toBeInstanceOf(ModelError);
        expect(error.message).toMatch(new RegExp(`${host}/v1.*<html>\n:root \\[key].*base path.*proxy`));
      }
    },
  );
});
