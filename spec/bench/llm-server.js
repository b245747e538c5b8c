// An OpenAI-compatible server on loopback, in a process of its own so that its work is not timed.
import { fork } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

export const CHUNKS = 2000;
export const STEPS = 5;
export const WORD = "word ";

const file = fileURLToPath(import.meta.url);

export async function startServer() {
  const child = fork(file, { execArgv: [] });
  const [port] = await once(child, "message");
  return { host: `127.0.0.1:${port}`, close: () => child.disconnect() };
}

function serve() {
  const head = { id: "chatcmpl-1", created: 1, model: "bench" };
  const usage = { prompt_tokens: 20, completion_tokens: 10, total_tokens: 30 };
  const event = (choice, more) =>
    `data: ${JSON.stringify({ ...head, choices: [{ index: 0, ...choice }], ...more })}\n\n`;
  const text = event({ delta: { content: WORD } }).repeat(CHUNKS);
  const stream = `${text}${event({ delta: {}, finish_reason: "stop" }, { usage })}data: [DONE]\n\n`;

  function choose(messages) {
    const results = messages.filter(({ role }) => role === "tool");
    const sum = Number(results.at(-1)?.content ?? 0);
    if (results.length === STEPS - 1)
      return { message: { content: `The sum is ${sum}.` }, finish_reason: "stop" };
    const call = { name: "add", arguments: JSON.stringify({ a: sum, b: 1 }) };
    const calls = [{ id: `call_${results.length}`, type: "function", function: call }];
    return { message: { role: "assistant", content: null, tool_calls: calls }, finish_reason: "tool_calls" };
  }

  const server = createServer(async (request, response) => {
    const body = await json(request);
    response.setHeader("content-type", body.stream ? "text/event-stream" : "application/json");
    response.end(body.stream ? stream : JSON.stringify({ ...head, choices: [choose(body.messages)], usage }));
  });
  // A contender idles while the others warm up. If its connection closed then, V8 would throw away the optimised
  // code of Node's streams, and that contender alone would be timed cold.
  server.keepAliveTimeout = 300_000;
  server.listen(0, "127.0.0.1", () => process.send(server.address().port));
  process.on("disconnect", () => process.exit());
}

if (process.argv[1] === file) serve();
