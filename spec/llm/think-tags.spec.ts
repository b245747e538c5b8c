import { describe, expect, it } from "@jest/globals";
import { AgentNode, fromModel, fromUrl } from "flow-nodes/llm";
import { z } from "zod";
import { emitsOf } from "./scripted.js";
import { collect, delta, says, serve, streams, streamsText } from "./support.js";

const prompt = "Go";

describe("reasoning in think tags", () => {
  it.each([
    ["<think>\nHm.\n</think>\n\nYes", "Yes"],
    [" <think></think>Yes </think>", "Yes </think>"],
    ["<thi", "<thi"],
    ["<b>Yes</b>", "<b>Yes</b>"],
    ["Close it with </think>, like so.", "Close it with </think>, like so."],
    ["Like so:\n<think>\nHm.\n</think>\n", "Like so:\n<think>\nHm.\n</think>\n"],
  ])("leaves of %j the text %j, however it is split, and all goes back", async (reply, text) => {
    for (const pieces of [[reply], Array.from(reply)]) {
      const { modelAt, seen } = await serve(streamsText(...pieces), says(reply));
      let streamed = "";
      const first = await modelAt("minimax").chat({ prompt, onChunk: (chunk) => (streamed += chunk) });
      const second = await modelAt("minimax").chat({ messages: first.messages, prompt });
      expect([streamed, first.text, second.text]).toEqual([text, text, text]);
      expect(seen[1]?.body.messages[1].content).toBe(reply);
    }
  });

  it("is no part of the text when only its end is marked, or when it was cut", async () => {
    const { model } = await serve(says("Hm.\n</think>\n\nYes"), says("<think>Hm, no", "length"));
    expect((await model.chat({ prompt })).text).toBe("Yes");
    await expect(model.chat({ prompt })).rejects.toThrow(/gave no answer/);
  });

  it("that has no opening tag fails each call that has streamed it, and the error gives the fix", async () => {
    const { model } = await serve(streamsText("Hm.\n", "</think>\n\n", "Yes"));
    await expect(collect(model.stream({ prompt }))).rejects.toThrow(/reasoning parser/);
    await expect(model.chat({ prompt, onChunk: () => undefined })).rejects.toThrow(/reasoning parser/);
    await expect(model.run({ prompt, onChunk: () => undefined })).rejects.toThrow(/reasoning parser/);
    const events = new AgentNode({ model }).stream({}, { input: prompt });
    await expect(emitsOf(events)).rejects.toThrow("Add start_with_reasoning=1 to its URL");
  });

  describe("with start_with_reasoning", () => {
    const declared = (host: string) => fromUrl(`llm+openai://${host}/m?start_with_reasoning=1`);

    it.each([
      ["Hm.\n</think>\n\nYes", "Yes"],
      ["Hm.</think>Yes </think>", "Yes </think>"],
      ["<think>Hm.</think> Yes", "Yes"],
      ["Yes, at once.", "Yes, at once."],
    ])("shows of %j only %j, however it is split, and all goes back", async (reply, text) => {
      for (const pieces of [[reply], Array.from(reply)]) {
        const { host, seen } = await serve(streamsText(...pieces), streamsText(...pieces), says(reply));
        const model = declared(host);
        const emits = await emitsOf(new AgentNode({ model }).stream({}, { input: prompt }));
        const emitted = emits.map((each) => (each.type === "text" ? each.text : each.type)).join("");
        let streamed = "";
        const first = await model.chat({ prompt, onChunk: (chunk) => (streamed += chunk) });
        const second = await model.chat({ messages: first.messages, prompt });
        expect([emitted, streamed, first.text, second.text]).toEqual([text, text, text, text]);
        expect(seen[2]?.body.messages[1].content).toBe(reply);
        expect(seen[2]?.body).not.toHaveProperty("start_with_reasoning");
      }
    });

    it("streams the answer before the reply has ended", async () => {
      const { host } = await serve(streams([delta({ content: "Hm.</think>Ye" })], "stall"));
      const stream = declared(host).stream({ prompt });
      expect((await stream.next()).value).toBe("Ye");
      await stream.return();
    });

    it("shows nothing of a reply that is cut before the closing tag", async () => {
      const cut = { choices: [{ delta: {}, finish_reason: "length" }] };
      const { host } = await serve(streams([delta({ content: "Hm, no" }), cut]), says("Hm, no", "length"));
      const chunks: string[] = [];
      await expect(collect(declared(host).stream({ prompt }), chunks)).rejects.toThrow(/gave no answer/);
      await expect(declared(host).chat({ prompt })).rejects.toThrow(/gave no answer/);
      expect(chunks).toEqual([]);
    });
  });

  it.each([
    ['A draft:\n```json\n{"a": "6"}\n```\nNo.\n</think>\n\n{"a": "7"}', "7"],
    ['{"a": "6"} is wrong.</think>{"a": "7"}', "7"],
    ['{"a": "say \\" </think> ends it"}', 'say " </think> ends it'],
  ])("gives no draft to object, in %j", async (reply, a) => {
    expect(await fromModel(() => reply).object({ prompt, schema: z.object({ a: z.string() }) })).toEqual({
      a,
    });
  });
});
