import { inspect } from "node:util";
import { afterEach, describe, expect, it } from "@jest/globals";
import { AsyncFlow, type FlowEvent } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { fromModel, register, type ModelFunction } from "flow-nodes/llm";
import { createState, llm, pipe, tool } from "flow-nodes/pipeline";
import { forever, gate, settle } from "../support/async.js";

const model: ModelFunction = ({ messages }) => messages.map(({ content }) => content).join("|");
async function* spell() {
  yield* ["a", "b", "c"];
}
register("named", (url) => () => url.model);

const { LLM_URL } = process.env;
afterEach(() => {
  if (LLM_URL === undefined) delete process.env.LLM_URL;
  else process.env.LLM_URL = LLM_URL;
});

describe("an llm step", () => {
  it("makes the reply the output and an assistant message, and shows its call in the events", async () => {
    const events: FlowEvent[] = [];
    const state = await llm("Q: {input}", { model, system: "On {input}" }).run("bees", {
      onEvent: (e) => events.push(e),
    });
    expect(state.output).toBe("On bees|Q: bees");
    expect(state.memory).toEqual([{ role: "assistant", content: state.output }]);
    expect(events).toContainEqual(expect.objectContaining({ type: "model:call", node: "llm" }));
  });

  it("fills a template once, and leaves other braces as text", async () => {
    const data = { n: 0, user: { tags: ["x"] }, "a.b": "{input}", seen: new Set([1]) };
    const state = createState({ input: "{output} $&", output: "out", data })
      .addMemory("user", "Hi")
      .addMemory("assistant", "Yo");
    const template =
      '{input} {output} {memory} {data.n} {data.user.tags} {data.a.b} {data.seen} {"k": {other}} {data}';
    expect(await llm(template, { model }).getOutput(state)).toBe(
      '{output} $& out user: Hi\nassistant: Yo 0 ["x"] {input} [1] {"k": {other}} {data}',
    );
  });

  it("fills in the result of a tool, and fails on one that has not run", async () => {
    const search = tool("search", () => ({ hits: ["bee"] }));
    expect(await pipe(search, llm("{tools.search.hits}", { model })).getOutput()).toBe('["bee"]');
    await expect(pipe(search, llm("{tools.find}", { model })).run()).rejects.toThrow(
      '{tools.find}, which is not set. tools has "search"',
    );
  });

  it("fills in a tool whose name has a space, and says when one has given nothing", async () => {
    const tools = pipe(
      tool("web search", () => "bee"),
      tool("none", () => undefined),
    );
    const fill = (template: string) => pipe(tools, llm(template, { model })).getOutput();
    expect(await fill("{tools.web search} {data.a + 1}")).toBe("bee {data.a + 1}");
    await expect(fill("{tools.none}")).rejects.toThrow("which is undefined");
  });

  it("shows an error's message, and refuses what JSON would show as empty", async () => {
    const fill = (value: unknown) =>
      llm("{data.value}", { model }).getOutput(createState({ data: { value } }));
    expect(await fill(new Error("Down"))).toBe('{"message":"Down"}');
    for (const value of [Promise.resolve(1), [new Response("")], new Blob([]), new ArrayBuffer(1), () => 1])
      await expect(fill(value)).rejects.toThrow(/{data.value} is a function, or holds a promise/);
  });

  it.each(["city", "constructor", "n.deep"])("fails on {data.%s}, which is not set", async (key) => {
    const running = llm(`{data.${key}}`, { model }).run(createState({ data: { n: 1 } }));
    await expect(running).rejects.toThrow(`{data.${key}}, which is not set. data has "n"`);
  });

  it("takes a model, a URL or LLM_URL as it is when the step runs, and never shows the URL", async () => {
    const byUrl = llm("{input}", { model: "llm+named:///given?api_key=secret" });
    expect(await byUrl.getOutput("x")).toBe("given");
    expect(inspect(byUrl, { depth: null })).not.toContain("secret");
    expect(await llm("{input}", { model: fromModel(model) }).getOutput("x")).toBe("x");
    const byDefault = llm();
    delete process.env.LLM_URL;
    await expect(byDefault.run("x")).rejects.toThrow("set LLM_URL");
    for (const name of ["one", "two"]) {
      process.env.LLM_URL = `llm+named:///${name}`;
      expect(await byDefault.getOutput("x")).toBe(name);
    }
  });

  it("streams to onChunk and waits for it: on its own, in a flow and in a durable run", async () => {
    const chunks: string[] = [];
    const onChunk = async (text: string) => chunks.push(await settle(1).then(() => text));
    const ask = llm("{input}", { model: spell });
    expect(await ask.getOutput("x", { onChunk })).toBe("abc");
    await new AsyncFlow(ask).run({}, { input: "x", params: { onChunk } });
    await durable(ask, { store: memoryStore() }).start("id", "x", { params: { onChunk } });
    expect(chunks).toEqual([..."abcabcabc"]);
  });

  it.each([
    ["is cut", () => Promise.reject(new Error("cut")), /broke off.*cut/],
    ["stalls", forever, /broke off.*timed out/],
  ])("never delivers text twice when a reply %s, whatever its maxAttempts", async (_how, end, message) => {
    const chunks: string[] = [];
    async function* breaking() {
      yield "half";
      await end();
    }
    await llm("{input}", { model }).run("Loads the model's code, which is not to count toward the timeout.");
    const ask = llm("{input}", { model: breaking, maxAttempts: 3, timeoutMs: 500 });
    await expect(ask.run("x", { onChunk: (text) => chunks.push(text) })).rejects.toThrow(message);
    expect(chunks).toEqual(["half"]);
  });

  it("drops the late text of an attempt that timed out before its first chunk", async () => {
    const chunks: string[] = [];
    const secondAttempt = gate();
    let attempts = 0;
    async function* slowAtFirst() {
      if (++attempts === 1) await secondAttempt.opened;
      else secondAttempt.open();
      yield "a";
      await settle();
      yield "b";
    }
    await llm("{input}", { model }).run("Loads the model's code, which is not to count toward the timeout.");
    const ask = llm("{input}", { model: slowAtFirst, maxAttempts: 2, timeoutMs: 500 });
    expect(await ask.getOutput("x", { onChunk: (text) => chunks.push(text) })).toBe("ab");
    await settle();
    expect(chunks).toEqual(["a", "b"]);
  });
});
