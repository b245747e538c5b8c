import { describe, expect, it } from "@jest/globals";
import { AsyncFlow, TimeoutError, type AsyncNode, type FlowEvent } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { AgentNode, defineAgent, defineTool, fromModel, runAgent } from "flow-nodes/llm";
import { forever } from "../support/async.js";
import { startProgram } from "../support/process.js";
import { calling, nodeThat, scripted } from "./scripted.js";

const prompt = "Go";
const model = fromModel(forever);

it("a cancelled call that nobody awaits is no unhandled rejection, but a failed one is", async () => {
  const { stdout } = await startProgram("spec/llm/unawaited.ts").exit;
  expect(JSON.parse(stdout)).toEqual(["a real failure"]);
});

describe.each(["plain", "durable"])("a call that a timeout cuts in a %s run", (kind) => {
  const timeoutMs = 50;
  async function eventsOf(node: AsyncNode): Promise<string[]> {
    const seen: string[] = [];
    const onEvent = (event: FlowEvent) => {
      const isCall = event.type === "model:call" || event.type === "tool:call";
      if ((isCall && event.error instanceof TimeoutError) || event.type === "node:retry")
        seen.push(`${event.type} ${event.node}`);
    };
    const [flow, options] = [new AsyncFlow(node), { onEvent, input: prompt }];
    const run =
      kind === "plain"
        ? flow.run({}, options)
        : durable(flow, { store: memoryStore() }).start("r", {}, options);
    await run.catch(() => undefined);
    return seen;
  }

  it("has one event for each attempt, before the retry", async () => {
    const node = nodeThat((parent) => model.chat({ prompt, parent }), { timeoutMs, maxAttempts: 2 });
    expect(await eventsOf(node)).toEqual(["model:call Outer", "node:retry Outer", "model:call Outer"]);
  });

  it("has one in a tool too, and so has the tool", async () => {
    const ask = defineTool({ name: "ask", execute: (_input, { signal }) => model.chat({ prompt, signal }) });
    const node = new AgentNode({
      name: "Agent",
      model: scripted(calling(["ask"])).model,
      tools: [ask],
      timeoutMs,
    });
    expect((await eventsOf(node)).sort()).toEqual(["model:call Agent", "tool:call Agent"]);
  });

  it("has one in the node that runs the agent", async () => {
    const agent = defineAgent({ name: "clerk", model, execute: ({ ai }) => ai.run({ prompt }) });
    const node = nodeThat((parent) => runAgent(agent, "", { parent, timeoutMs }));
    expect(await eventsOf(node)).toEqual(["model:call Outer"]);
  });
});
