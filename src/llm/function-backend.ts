import { describe, isRecord, UsageError } from "../internal.js";
import { labelOf, type Backend } from "./backend.js";
import type { ModelFunction } from "./from-model.js";
import { isAsyncIterable, newCallId, type ToolCall } from "./messages.js";

const REPLIES =
  "A model function must give a string or { text, toolCalls: [{ name, input }] }, or yield strings and return any { toolCalls }";

/** A model that is a function of the user's. What it throws is passed on unchanged. */
export function functionBackend(provider: string, model: string, respond: ModelFunction): Backend {
  const answer: Backend["answer"] = async ({ messages, tools: offered = [] }, context) => {
    const tools = offered.map(({ name, description, parameters }) => ({ name, description, parameters }));
    const given: unknown = await respond({ messages: [...messages], tools, signal: context.signal });
    const isWhole = isRecord(given) && !isAsyncIterable(given) && ("text" in given || "toolCalls" in given);
    const { text = "" } = isWhole ? given : { text: given ?? null };
    let last = isWhole ? given : undefined;
    async function* stream(chunks: AsyncIterable<unknown, unknown>): AsyncIterable<unknown> {
      const returned = yield* chunks;
      if (isRecord(returned)) last = { ...returned, ...last };
    }
    let content = "";
    for await (const chunk of isAsyncIterable(text) ? stream(text) : [text]) {
      if (typeof chunk !== "string") throw new UsageError(`${REPLIES}, not ${describe(chunk)}.`);
      content += chunk;
      await context.received(chunk);
    }
    const { toolCalls: calls = [] } = last ?? {};
    if (!Array.isArray(calls)) throw new UsageError(`${REPLIES}. Its toolCalls are ${describe(calls)}.`);
    const toolCalls = calls.map(toCall);
    if (toolCalls.length === 0) return { message: { role: "assistant", content }, finishReason: "stop" };
    return { message: { role: "assistant", content, toolCalls }, finishReason: "tool-calls" };
  };
  const embed = (): never => {
    throw new UsageError(`${labelOf({ provider, model })} is a function, and gives no embeddings.`);
  };
  return { provider, model, answer, embed, explain: (error) => error };
}

function toCall(call: unknown): ToolCall {
  const { name, input = {}, id = newCallId(), ...others } = isRecord(call) ? call : {};
  if (typeof name !== "string" || typeof id !== "string" || Object.keys(others).length > 0) {
    throw new UsageError(`${REPLIES}. A call has a name, and may have an input and an id, but nothing else.`);
  }
  return { id, name, arguments: JSON.stringify(input) };
}
