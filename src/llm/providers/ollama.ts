// Ollama's compatible API silently drops what does not fit a model's context. Only its own API can be told not to.
import { isRecord } from "../../internal.js";
import { parsedIfJson } from "../messages.js";
import { compatible } from "./compatible.js";
import type { Params, Provider, Send } from "./provider.js";

interface WireMessage {
  content?: string | { text?: string; image_url?: { url: string } }[] | null;
  tool_calls?: { function: { arguments: string } }[];
}

const PORT = "11434";
const CLOUD = /(^|\.)ollama\.com$/i;
const OVERFLOW = /exceeds (the (available )?|maximum )context|prompt too long/i;
/** A token is at least a byte, and no default context is smaller than this. */
const SURE_TO_FIT = 2048;
const UNCHECKED =
  "Ollama would silently cut a prompt that does not fit, and /api/chat did not confirm that this one does. If a proxy hides that path, open it, or go unchecked with llm+openai://.";

function intercept(send: Send): Send {
  return async (address, init) => {
    const [, root = "", path] = /^(.*?)(?:\/v1)?\/(embeddings|chat\/completions)$/.exec(address) ?? [];
    const sendUncut = (api: string, body: Params): Promise<Response> =>
      send(`${root}/api/${api}`, { ...init, body: JSON.stringify({ ...body, truncate: false }) });

    if (path === "embeddings") {
      const response = await sendUncut("embed", JSON.parse(init.body) as Params);
      if (!response.ok) return response;
      const { embeddings = [], prompt_eval_count: prompt_tokens = 0 } = (await response.json()) as Params;
      const data = (embeddings as unknown[]).map((embedding) => ({ embedding }));
      return Response.json({ data, usage: { prompt_tokens } });
    }
    if (new TextEncoder().encode(init.body.slice(0, SURE_TO_FIT)).length < SURE_TO_FIT)
      return send(address, init);
    const { model, messages, tools } = JSON.parse(init.body) as Params & { messages: WireMessage[] };
    // Cloud models refuse a long prompt by themselves, and would charge for the trial.
    if (CLOUD.test(new URL(address).hostname) || /[:-]cloud$/.test(String(model))) return send(address, init);
    // Ask for one token, to see if the prompt fits. The server caches the prompt for the real request.
    const body = {
      model,
      messages: messages.map(toNative),
      tools,
      options: { num_predict: 1 },
      stream: false,
    };
    const trial = await sendUncut("chat", body);
    const text = await trial.text();
    // A proxy may answer a path that it does not know with a page of its own.
    if (trial.ok && isRecord(parsedIfJson(text))) return send(address, init);
    const failure = OVERFLOW.test(text) ? text : `${text.slice(0, 300)} (${UNCHECKED})`;
    return new Response(failure, { status: trial.ok ? 404 : trial.status, headers: trial.headers });
  };
}

function toNative({ content, tool_calls, ...rest }: WireMessage): object {
  const parts = Array.isArray(content) ? content : [{ text: content ?? "" }];
  return {
    ...rest,
    content: parts.map(({ text }) => text).join(""),
    images: parts.flatMap(({ image_url }) => image_url?.url.replace(/^[^,]*,/, "") ?? []),
    tool_calls: tool_calls?.map(({ function: call }) => ({
      function: { ...call, arguments: parsedIfJson(call.arguments) },
    })),
  };
}

export const ollama: Provider = {
  base: `http://localhost:${PORT}/v1`,
  protocol: {
    ...compatible,
    jsonMode: () => "schema",
    takesFile: (mediaType, isUrl) => !isUrl && /^(image|text|audio)\//.test(mediaType),
    intercept,
  },
  plainPort: ({ hostname, port }) => (CLOUD.test(hostname) || port === "443" ? undefined : PORT),
  classify: ({ message }) => (OVERFLOW.test(message) ? { kind: "context-overflow" } : undefined),
};
