import { describe, expect, it } from "@jest/globals";
import { AgentNode, fromModel } from "flow-nodes/llm";
import { z } from "zod";
import { emitsOf } from "./scripted.js";
import { collect, says, serve, streamsText } from "./support.js";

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

  it("that has no opening tag fails each call that has streamed it, and is taken back by an agent", async () => {
    const { model } = await serve(streamsText("Hm.\n", "</think>\n\n", "Yes"));
    await expect(collect(model.stream({ prompt }))).rejects.toThrow(/reasoning parser/);
    await expect(model.chat({ prompt, onChunk: () => undefined })).rejects.toThrow(/reasoning parser/);
    await expect(model.run({ prompt, onChunk: () => undefined })).rejects.toThrow(/reasoning parser/);
    const emits = await emitsOf(new AgentNode({ model }).stream({}, { input: prompt }));
    expect(emits.slice(-2)).toEqual([{ type: "retry" }, { type: "text", text: "Yes" }]);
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
