// Streams a run to a browser as lines of JSON, and cancels it when the browser goes away. It listens on
// loopback only.
//
//   npx tsx examples/cookbook/server.ts [port]
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { AsyncFlow, AsyncNode, type Context } from "flow-nodes";
import { optionalModel } from "./support/model.js";
import { fail, messageOf } from "./support/terminal.js";

interface Params {
  question: string;
}

const model = optionalModel("the answer is the question, a word at a time");

class Plan extends AsyncNode<unknown, Params> {
  async exec({ question }: Params, ctx: Context<Params>): Promise<string> {
    if (!model) return "";
    const system = "List the points that an answer should make, briefly.";
    return (await model.chat({ system, prompt: question, parent: ctx })).text;
  }
}

class Answer extends AsyncNode<unknown, Params> {
  async exec({ question }: Params, ctx: Context<Params, string>): Promise<void> {
    if (model) {
      // `parent` ties the call to the run, so cancelling the run also hangs up on the model.
      const system = `Answer with these points:\n${ctx.input}`;
      // Unlike `chat`, `run` rejects when the reply was cut short.
      const { text } = await model.run({ system, prompt: question, onChunk: ctx.emit, parent: ctx });
      if (text.trim() === "") throw new Error("The model gave an empty answer.");
      return;
    }
    for (const word of `No model is set, so this only repeats you: ${question}`.split(/(?<= )/)) {
      ctx.emit(await sleep(100, word, { signal: ctx.signal }));
    }
  }
}

// One flow serves every request: each run has its own params.
const plan = new Plan();
plan.next(new Answer());
const flow = new AsyncFlow<unknown, Params>(plan);

async function streamAnswer(question: string, response: ServerResponse): Promise<void> {
  // A signal stops the run at once. Leaving the loop would too, but only when the next event came.
  const gone = new AbortController();
  response.on("close", () => gone.abort());
  response.writeHead(200, { "content-type": "application/x-ndjson", "cache-control": "no-store" });
  const send = (message: object): boolean => response.write(`${JSON.stringify(message)}\n`);
  try {
    const options = { params: { question }, signal: gone.signal, timeoutMs: 300_000 };
    for await (const event of flow.stream({}, options)) {
      // A model's loop has steps too, further down.
      if (event.type === "node:start" && event.path.split("/").length === 2) send({ step: event.node });
      if (event.type === "emit") send({ text: event.data });
    }
    send({ done: true });
    console.log("Run finished.");
  } catch (error) {
    // The status went out with the first line, so a failure has to be a line too.
    if (!gone.signal.aborted) send({ error: messageOf(error) });
    console.log(gone.signal.aborted ? "Run cancelled: the client left." : `Run failed: ${messageOf(error)}`);
  }
  response.end();
}

function handle({ method, url = "", headers }: IncomingMessage, response: ServerResponse): unknown {
  const [path, query] = url.split(/\?(.*)/);
  const question = new URLSearchParams(query).get("question")?.trim();
  if (method === "GET" && path === "/") return response.setHeader("content-type", "text/html").end(page);
  if (method !== "POST" || path !== "/ask") return response.writeHead(404).end("Try GET / or POST /ask.");
  // Any site that is open in the browser can post to loopback, and would run up the model's bill.
  if (headers.origin !== undefined && !origins.includes(headers.origin)) {
    return response.writeHead(403).end("Only this server's own page may ask.");
  }
  if (!question) return response.writeHead(400).end("The question is empty.");
  return streamAnswer(question, response);
}

const page = await readFile(new URL("server.html", import.meta.url));
const server = createServer(handle);
try {
  await once(server.listen(Number(process.argv[2] ?? 3000), "127.0.0.1"), "listening");
} catch (error) {
  fail(error);
}
const { port } = server.address() as AddressInfo;
const origins = ["127.0.0.1", "localhost"].map((host) => new URL(`http://${host}:${port}`).origin);
console.log(`Open http://127.0.0.1:${port}/`);
