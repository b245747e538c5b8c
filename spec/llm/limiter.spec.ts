import { expect, it, jest } from "@jest/globals";
import { defineNode } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { AgentNode, fromUrl } from "flow-nodes/llm";
import { forever } from "../support/async.js";
import { calling, scripted, till } from "./scripted.js";

it.each(["parent", "signal"])(
  "a model that is given the %s pauses the node's limiter when it retries",
  async (how) => {
    const replies = [
      Response.json({ error: { message: "slow down" } }, { status: 429, headers: { "retry-after-ms": "7" } }),
      Response.json({
        choices: [{ index: 0, message: { role: "assistant", content: "hi" }, finish_reason: "stop" }],
      }),
    ];
    const model = fromUrl("llm+openai://127.0.0.1:1/m", { fetch: async () => replies.shift() });
    const pauses: number[] = [];
    const limiter = { acquire: async () => undefined, pause: (ms: number) => void pauses.push(ms) };
    const node = defineNode({
      limiter,
      exec: (_params, ctx) =>
        model.chat({ prompt: "hello", ...(how === "parent" ? { parent: ctx } : { signal: ctx.signal }) }),
    });
    expect([(await node.run()).text, pauses]).toEqual(["hi", [7]]);
  },
);

const pays = calling(["refund", { amount: 5 }]);

it("an agent takes a slot of its limiter before each request", async () => {
  const { model, requests } = scripted(pays, pays);
  const sentBefore: number[] = [];
  const limiter = { acquire: async () => void sentBefore.push(requests.length) };
  await new AgentNode({ model, tools: [till().refund], limiter }).run({}, { input: "Go" });
  expect(sentBefore).toEqual([0, 1, 2]);
});

it("a drain ends a durable agent's wait for a slot, and lets a plain agent finish", async () => {
  const agent = (wait: () => Promise<unknown>) => {
    const { model, requests } = scripted(pays);
    const stop = new AbortController();
    const acquire = async () => void (requests.length > 0 && (stop.abort("drained"), await wait()));
    const node = new AgentNode({ model, tools: [till().refund], limiter: { acquire } });
    return { node, options: { input: "Go", drain: stop.signal } };
  };
  const [stored, plain] = [agent(forever), agent(async () => undefined)];
  await expect(durable(stored.node, { store: memoryStore() }).start("r", {}, stored.options)).rejects.toBe(
    "drained",
  );
  expect(await plain.node.run({}, plain.options)).toMatchObject({ text: "Done." });
});

it("an agent's timeoutMs leaves out its waits for a slot, and holds again after them", async () => {
  jest.useFakeTimers();
  const limiter = { acquire: () => new Promise<void>((resolve) => setTimeout(resolve, 5000)) };
  const { model, requests } = scripted(pays, forever);
  const agent = new AgentNode({ model, tools: [till().refund], limiter, timeoutMs: 1000 });
  let outcome: unknown;
  agent.run({}, { input: "Go" }).catch((error: unknown) => (outcome = error));
  await jest.advanceTimersByTimeAsync(10_900);
  expect([requests.length, outcome]).toEqual([2, undefined]);
  await jest.advanceTimersByTimeAsync(200);
  expect(String(outcome)).toContain("timed out: timeoutMs is 1000");
  jest.useRealTimers();
});
