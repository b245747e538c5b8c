// Leaves calls unawaited while they are cancelled, and prints the cases in which a rejection went unhandled.
import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { defineNode, type Context } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { defineAgent, defineTool, fromModel, runAgent } from "flow-nodes/llm";
import { connectMcp } from "flow-nodes/mcp";
import { z } from "zod";
import { forever } from "../support/async.js";

const prompt = "Go";
const model = fromModel(forever);
const doEmbed = forever;
const embedder = fromModel({ specificationVersion: "v3", provider: "p", modelId: "m", doEmbed });
const tools = [defineTool({ name: "slow", execute: forever })];
const direct = defineAgent({ name: "a", tools, execute: (ctx) => (void ctx.tools.slow?.(), forever()) });

const CALLS: Record<string, (parent: Context) => Promise<unknown>> = {
  run: (parent) => model.run({ prompt, parent }),
  stream: (parent) => model.stream({ prompt, parent }).next(),
  chat: (parent) => model.chat({ prompt, parent }),
  object: (parent) => model.object({ prompt, schema: z.object({}), parent }),
  embed: (parent) => embedder.embed([prompt], { parent }),
  runAgent: (parent) => runAgent(direct, prompt, { parent }),
};
const unhandled = new Set<string>();
let current = "";
process.on("unhandledRejection", () => unhandled.add(current));

async function check(name: string, work: () => Promise<unknown>): Promise<void> {
  current = name;
  await work().catch(() => undefined);
  await sleep(2);
}

for (const kind of ["plain", "durable"]) {
  const run = (
    node: Parameters<typeof durable>[0] & { run(shared: object, options: object): unknown },
    options = {},
  ) =>
    kind === "plain"
      ? (node.run({}, options) as Promise<unknown>)
      : durable(node, { store: memoryStore() }).start("r", {}, options);

  for (const [name, start] of Object.entries(CALLS)) {
    const stop = new AbortController();
    const hangs = (ctx: Context) => (void start(ctx), forever());
    const aborts = (ctx: Context) => (setTimeout(() => stop.abort(), 2), hangs(ctx));
    await check(`${kind} ${name} abort`, () =>
      run(defineNode({ exec: (_, ctx) => aborts(ctx) }), { signal: stop.signal }),
    );
    await check(`${kind} ${name} timeout`, () =>
      run(defineNode({ exec: (_, ctx) => hangs(ctx), timeoutMs: 2 })),
    );
    const fails = (ctx: Context) => (void start(ctx), sleep(2).then(() => Promise.reject(new Error("No."))));
    await check(`${kind} ${name} retry`, () =>
      run(defineNode({ exec: (_, ctx) => fails(ctx), maxAttempts: 2 })),
    );
    await check(`${kind} ${name} fallback`, () =>
      run(defineNode({ exec: (_, ctx) => fails(ctx), execFallback: () => undefined })),
    );
  }
}

const command = process.execPath;
const args = ["-e", "process.stdin.resume()"];
await check("connectMcp", async () => {
  let connecting: Promise<unknown> | undefined;
  const exec = (_: unknown, parent: Context) => (
    (connecting = connectMcp({ command, args, parent })),
    forever()
  );
  await defineNode({ exec, timeoutMs: 2 })
    .run()
    .catch(() => undefined);
  // Awaiting it would handle its rejection.
  while (inspect(connecting).includes("<pending>")) await sleep(5);
});

const broken = fromModel(() => Promise.reject(new Error("Down.")));
await check("a real failure", () =>
  defineNode({ exec: (_, parent) => (void broken.run({ prompt, parent }), sleep(10)) }).run(),
);
console.log(JSON.stringify([...unhandled]));
process.exit();
