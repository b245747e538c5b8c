import type { StandardSchemaV1 } from "@standard-schema/spec";
import { UsageError } from "../internal.js";
import type { Conversation } from "./conversation.js";
import { InvalidOutputError } from "./errors.js";
import { faultInJson, type FinishReason, type Message } from "./messages.js";
import type { ObjectOptions } from "./options.js";
import { isSchema, jsonSchemaOf, validate, type JsonSchema } from "./schema.js";
import { endOfReasoning } from "./think-tags.js";

export const OUTPUT_ATTEMPTS = 3;
const INSTRUCTION = "Reply with one JSON value and nothing else.";

export async function askForObject<Output>(
  conversation: Conversation,
  { schema, jsonSchema, maxAttempts = OUTPUT_ATTEMPTS }: ObjectOptions<Output>,
): Promise<Output> {
  if (!isSchema(schema)) throw new UsageError("object() needs a schema, such as z.object({ ... }).");
  const json = jsonSchema ?? jsonSchemaOf(schema);
  conversation.system = askingForJson(conversation.system, json);

  for (let attempt = 1; ; attempt++) {
    const reply = await conversation.ask({ json });
    const { message, finishReason } = reply;
    // A shorter reply may fit a token limit, but asking again helps with no other cut.
    if (finishReason !== "length" || reply.isContextFull) conversation.requireWhole(reply);
    const checked = await readOutput(message.content, schema, finishReason);
    if ("value" in checked) return checked.value;
    if (attempt >= maxAttempts) {
      throw new InvalidOutputError(attempt, checked.problem, message.content, conversation.usage);
    }
    conversation.messages.push(correction(checked.problem));
  }
}

/** The prompt has the schema too: some JSON modes take none, and others drop its constraints. */
export function askingForJson(system: string | undefined, json: JsonSchema | undefined, hasTools = false) {
  const instruction = hasTools ? `Call the tools that you need. Then: ${INSTRUCTION}` : INSTRUCTION;
  const shape = json && `It must fit this JSON Schema: ${JSON.stringify(json)}`;
  return [system, instruction, shape].filter(Boolean).join("\n\n");
}

export function correction(problem: string): Message {
  return { role: "user", content: `That reply ${problem}\n\n${INSTRUCTION}` };
}

export async function readOutput<Output>(
  text: string,
  schema: StandardSchemaV1<unknown, Output>,
  finishReason: FinishReason,
) {
  if (finishReason === "length") return { problem: "ran out of tokens before its end." };
  if (finishReason === "content-filter") return { problem: "was stopped by a content filter." };
  let parsed: unknown;
  try {
    parsed = JSON.parse(jsonIn(text));
  } catch (error) {
    return { problem: `is not JSON: ${faultInJson(error)}` };
  }
  const checked = await validate(schema, parsed);
  return "value" in checked ? checked : { problem: `does not fit the schema: ${checked.problem}` };
}

/** A fence closes only at the end of a line, where no JSON string can be open, or with the reply. */
const FENCED = /```(?:json\w?)?([^]*?)(?:```[ \t]*$|(?![^]))/gim;
const LIKE_JSON = /^(?:[[{"]|(?:-?\d[\d.eE+-]*|true|false|null)$)/;

/**
 * Finds the JSON in a reply: all of it, its last fenced block, or the object that ends it. Other brackets in prose are
 * ignored, since they may be a citation or a draft.
 */
function jsonIn(reply: string): string {
  const text = reply.slice(endOfReasoning(reply, { isJson: true })).trim();
  if (/^[[{"]/.test(text) && /[\]}"]$/.test(text)) return text;
  const blocks = Array.from(text.matchAll(FENCED), ([, code = ""]) => code.trim());
  // An earlier block may be an example, even if it fits the schema.
  const block = blocks.findLast((code) => LIKE_JSON.test(code));
  return block ?? /^[^{]*(\{\s*"[^]*\})\.?$/.exec(text)?.[1] ?? text;
}
