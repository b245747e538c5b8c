import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import { afterEach } from "@jest/globals";
import { defineTool, fromUrl, type FromUrlOptions, type Model } from "flow-nodes/llm";
import { z } from "zod";
import { failureOf as thrownBy } from "../support/async.js";

export const KEY = "sk-Secret+key/123=";

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- specs read any field of a wire format
export type Wire = any;
export interface Seen {
  url: string;
  headers: IncomingHttpHeaders;
  body: Wire;
}
export type Responder = (response: ServerResponse) => unknown;

const cleanUps: (() => unknown)[] = [];
afterEach(async () => {
  for (const cleanUp of cleanUps.splice(0).reverse()) await cleanUp();
});

export function afterThisTest(cleanUp: () => unknown): void {
  cleanUps.push(cleanUp);
}

export function setEnv(name: string, value: string | undefined): void {
  const set = (to: string | undefined): unknown =>
    to === undefined ? Reflect.deleteProperty(process.env, name) : (process.env[name] = to);
  const before = process.env[name];
  afterThisTest(() => set(before));
  set(value);
}

/** A loopback server that gives each answer in turn, and the last one from then on. */
export async function serve(...script: Responder[]) {
  const seen: Seen[] = [];
  const server = createServer(async (request, response) => {
    const count = seen.push({ url: request.url ?? "", headers: request.headers, body: await json(request) });
    (script[count - 1] ?? script.at(-1))?.(response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  afterThisTest(() => server.close().closeAllConnections());
  const host = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const modelAt = (provider: string, options?: FromUrlOptions) =>
    fromUrl(`llm+${provider}://${host}/m?api_key=${KEY}`, { waitMs: 0, ...options });
  return { seen, host, modelAt, model: modelAt("openai") };
}

export const sends =
  (status: number, body: unknown, headers = {}): Responder =>
  (response) =>
    response.writeHead(status, { "content-type": "application/json", ...headers }).end(JSON.stringify(body));

export const completion = (message: object, finish_reason = "stop") => ({
  choices: [{ index: 0, message: { role: "assistant", ...message }, finish_reason }],
  usage: { prompt_tokens: 10, completion_tokens: 2 },
});
export const says = (content: string, finish?: string) => sends(200, completion({ content }, finish));
export const fails = (status: number, message = "No.", headers = {}) =>
  sends(status, { error: { message } }, headers);

export const call = (name: string, args: string, id = `id-${name}`) => ({
  id,
  function: { name, arguments: args },
});
export const calls = (...tool_calls: object[]) => sends(200, completion({ tool_calls }, "tool_calls"));

export const delta = (fields: object) => ({ choices: [{ delta: fields }] });
export const FINISH = { choices: [{ delta: {}, finish_reason: "stop" }] };

/** Sends events, and then ends the response, drops the connection or says no more. */
export const streams =
  (events: object[], then: "end" | "drop" | "stall" = "end"): Responder =>
  (response) => {
    response.writeHead(200, { "content-type": "text/event-stream" });
    const text = events.map((event) => `data: ${JSON.stringify(event)}\n\n`).join("");
    response.write(
      text || ":\n\n",
      () => then !== "stall" && (then === "end" ? response.end() : response.socket?.end()),
    );
  };
export const streamsText = (...chunks: string[]) =>
  streams([...chunks.map((content) => delta({ content })), FINISH]);

export async function collect(stream: AsyncIterable<string>, chunks: string[] = []): Promise<string[]> {
  for await (const chunk of stream) chunks.push(chunk);
  return chunks;
}

export const failureOf = thrownBy<Wire>;

export const add = defineTool({
  name: "add",
  description: "Adds two numbers.",
  parameters: z.object({ a: z.number(), b: z.number() }),
  execute: ({ a, b }) => a + b,
});

export const claude = (content: object[] | string, stop_reason = "end_turn") =>
  sends(200, {
    type: "message",
    content: typeof content === "string" ? [{ type: "text", text: content }] : content,
    stop_reason,
    usage: { input_tokens: 1, output_tokens: 1 },
  });

export const gemini = (parts: object[], finishReason = "STOP") =>
  sends(200, { candidates: [{ content: { parts }, finishReason }] });

/** The body that a URL's model sends for a call, which reaches no server. */
export async function sentBy(url: string, ask: (model: Model) => Promise<unknown>): Promise<Seen> {
  const seen: Seen[] = [];
  const fetch = async (address: unknown, init?: RequestInit): Promise<Response> => {
    const headers = Object.fromEntries(new Headers(init?.headers));
    seen.push({ url: String(address), headers, body: JSON.parse(init?.body as string) });
    // Ollama's trial passes, so that the request itself is sent.
    if (String(address).endsWith("/api/chat")) return Response.json({ done: true });
    return Response.json({ error: { message: "Seen." } }, { status: 400 });
  };
  const error = await failureOf(
    ask(fromUrl(`${url}${url.includes("?") ? "&" : "?"}api_key=${KEY}`, { fetch })),
  );
  if (seen.length === 0) throw error;
  return seen.at(-1) as Seen;
}
