// A support chat in which each thread is one durable run. Stop it at any point, and start it again.
//
//   npx tsx examples/support/server.ts [port [file.db]]
import { readFileSync } from "node:fs";
import { serve } from "@hono/node-server";
import { durable } from "flow-nodes/durable";
import { fromChatMessages, toChatResponse } from "flow-nodes/llm";
import { sqliteStore } from "flow-nodes/sqlite";
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { chat } from "./flow.js";

const [port = "3000", file = "support.db"] = process.argv.slice(2);
const notice = process.env.LLM_URL ? "" : "LLM_URL is not set, so a scripted model answers.";
const runs = durable(chat, { store: sqliteStore(file), keepEmits: true });
runs.work();

/** The events of one turn, from its start, whenever the page asks. */
async function* eventsOf({ thread, id }: { thread: string; id: string }, signal: AbortSignal) {
  let hasBegun = false;
  for await (const event of runs.follow(thread, { signal })) {
    if (hasBegun && event.type === "node:start" && event.node === "Listen") return;
    hasBegun ||= event.type === "emit" && event.data === id;
    if (hasBegun) yield event;
  }
}

const app = new Hono().onError((error, c) => c.text(String(error), 400));
app.use(bodyLimit({ maxSize: 8e6, onError: (c) => c.text("A message may have 8 MB at most.", 413) }));
// Any site that is open in the browser can send requests to loopback.
app.use(async (c, next) => {
  const { hostname, origin } = new URL(c.req.url);
  const isOwn = /^(127\.0\.0\.1|localhost)$/.test(hostname) && (c.req.header("origin") ?? origin) === origin;
  return isOwn ? next() : c.text("Only this server's own page may ask.", 403);
});
app.get("/", (c) => c.html(readFileSync(new URL("page.html", import.meta.url), "utf8")));
app.get("/:thread/state", async (c) => {
  const { shared, questions = [] } = (await runs.get(c.req.param("thread"))) ?? {};
  const { messages = [], turns = [], isOpen } = shared ?? {};
  // The turn in progress is left to its stream. Files and a model's reasoning stay on the server.
  const shown = messages.slice(
    0,
    isOpen ? messages.findLastIndex(({ role }) => role === "user") + 1 : Infinity,
  );
  const said = shown.map((message) => ({ ...message, original: undefined, files: "files" in message }));
  return c.json({ notice, said, turns, isOpen, questions });
});
app.get("/:thread/turns/:id", (c) => toChatResponse(eventsOf(c.req.param(), c.req.raw.signal)));
app.post("/:thread/turns/:id", async (c) => {
  const { thread, id } = c.req.param();
  // The history stays on the server, so only one user message is read.
  const [message] = fromChatMessages([{ role: "user", parts: await c.req.json<unknown>() }]);
  if (message?.role !== "user") throw new Error("The message is empty.");
  if (message.files?.some(({ mediaType }) => !/^image\/(png|jpeg)$/.test(mediaType)))
    throw new Error("Attach a PNG or JPEG image.");
  if (!(await runs.get(thread))) await runs.start(thread, { messages: [], turns: [] });
  await runs.send(thread, "message", { id, message }, { key: id });
  return c.body(null);
});
app.post("/:thread/questions/:id", async (c) => {
  await runs.answer(c.req.param("thread"), c.req.param("id"), await c.req.json());
  return c.body(null);
});
serve({ fetch: app.fetch, port: Number(port), hostname: "127.0.0.1" }, ({ port }) => {
  console.log(`${notice} Open http://127.0.0.1:${port}/`.trim());
});
