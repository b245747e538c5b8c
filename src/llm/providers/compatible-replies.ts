// The OpenAI-compatible package renames or drops reasoning fields, and merges or drops streamed calls whose
// index is missing or repeated. So both are taken from the JSON that it has parsed.
import { isRecord } from "../../internal.js";
import { causesOf } from "../errors.js";
import { parsedIfJson, type Metadata, type Part } from "../messages.js";
import type { RawReply } from "./provider.js";
import { NoStream } from "./streams.js";

interface RawCall {
  index?: number | null;
  id?: string | null;
  function: { name?: string | null; arguments?: string | null };
  extra_content?: unknown;
}

interface Detail {
  type?: string;
  index?: number;
  text?: string;
}

interface RawMessage {
  refusal?: string | null;
  reasoning?: string | null;
  reasoning_content?: string | null;
  reasoning_details?: Detail[] | null;
  tool_calls?: RawCall[] | null;
}

interface RawBody {
  choices?: { message?: RawMessage; delta?: RawMessage | null; finish_reason?: string | null }[];
  usage?: { total_tokens?: number | null } | null;
  base_resp?: { status_code?: number } | null;
}

interface Call {
  index: number | undefined;
  id: string;
  name: string;
  arguments: string;
  extra: unknown;
  /** The call whose arguments it may only be sending again, since nothing else marks it as a new one. */
  restates: Call | undefined;
}

/** The fields of one reply, put together from its deltas. */
class RawFields {
  readonly reasoning: Omit<RawMessage, "tool_calls" | "refusal"> = {};
  readonly calls: Call[] = [];
  finishReason: string | undefined = undefined;
  totalTokens: number | undefined = undefined;
  refusal = "";
  private hasMessage = false;

  add(body: unknown, isWhole: boolean): void {
    const { choices, usage, base_resp } = body as RawBody;
    // MiniMax reports a failure with the status 200, in a body or chunk that the package reads as empty.
    if (base_resp?.status_code) throw Object.assign(new Error(JSON.stringify(body)), { data: body });
    const choice = choices?.[0];
    this.totalTokens = usage?.total_tokens ?? this.totalTokens;
    // Some servers write "" for no reason, which the package lets replace a real one.
    if (choice?.finish_reason) this.finishReason = choice.finish_reason;
    const message = isWhole ? choice?.message : choice?.delta;
    // A whole reply in one event, of which the package would read nothing.
    if (!message && choice?.message && choice.finish_reason && !this.hasMessage)
      throw new NoStream(Response.json(body));
    if (!message) return;
    this.hasMessage = true;
    this.refusal += message.refusal ?? "";
    for (const field of ["reasoning", "reasoning_content"] as const) {
      const text = message[field];
      if (typeof text === "string") this.reasoning[field] = (this.reasoning[field] ?? "") + text;
    }
    if (Array.isArray(message.reasoning_details)) {
      for (const detail of message.reasoning_details) this.addDetail(detail, isWhole);
    }
    for (const delta of message.tool_calls ?? []) {
      const call = isWhole ? this.newCall(delta) : this.callFor(delta);
      call.id ||= delta.id ?? "";
      call.name ||= delta.function.name ?? "";
      call.arguments += delta.function.arguments ?? "";
      call.extra ??= delta.extra_content;
    }
  }

  private addDetail(detail: Detail, isWhole: boolean): void {
    const details = (this.reasoning.reasoning_details ??= []);
    const last = isWhole ? undefined : details.at(-1);
    if (last?.type === "reasoning.text" && detail.type === last.type && detail.index === last.index) {
      Object.assign(last, detail, { text: (last.text ?? "") + (detail.text ?? "") });
    } else details.push({ ...detail });
  }

  private newCall({ index }: RawCall, restates?: Call): Call {
    const call = { index: index ?? undefined, id: "", name: "", arguments: "", extra: undefined, restates };
    this.calls.push(call);
    return call;
  }

  /** The call that a delta adds to, or starts. */
  private callFor(delta: RawCall): Call {
    const { index, id } = delta;
    const { name, arguments: more } = delta.function;
    const placed = this.calls.filter((call) => typeof index !== "number" || call.index === index);
    const call = placed.findLast((each) => each.id === id) ?? placed.at(-1);
    if (call === undefined || (name && call.name && name !== call.name)) return this.newCall(delta);
    // Neither a name nor a new id alone starts a call: some servers put one in every delta.
    const hasNewId = Boolean(id && call.id && id !== call.id);
    if (hasNewId && name && call.arguments === "") return this.newCall(delta);
    if (!(hasNewId || more?.trimStart().startsWith("{")) || !isComplete(call.arguments)) return call;
    return this.newCall(delta, (id ? id === call.id : !name) ? call : undefined);
  }

  /** Some servers send a call's arguments a second time, or "{}" before the real ones. That is still one call. */
  distinctCalls(): Call[] {
    const kept = new Map<Call, Call>();
    for (const call of this.calls) {
      const first = call.restates && kept.get(call.restates);
      kept.set(call, first && absorbs(first, call) ? first : call);
    }
    return [...new Set(kept.values())];
  }
}

/** If `later` only says `first` again, adds what is new in it to `first`. */
function absorbs(first: Call, later: Call): boolean {
  const [before, now] = [first, later].map((call) => JSON.stringify(parsedIfJson(call.arguments)));
  // With a name of its own, it may be a second call of a server that gives them all one id.
  if (before !== now && (later.name !== "" || (before !== "{}" && now !== "{}"))) return false;
  if (before === "{}") first.arguments = later.arguments;
  first.extra ??= later.extra;
  return true;
}

/** Whether arguments are a whole object. The first test saves parsing them anew for each delta. */
function isComplete(text: string): boolean {
  return text.trimEnd().endsWith("}") && isRecord(parsedIfJson(text));
}

/** The package calls this with each parsed response, and returns what it builds as the reply's metadata. */
export const metadataExtractor = {
  extractMetadata({ parsedBody }: { parsedBody: unknown }) {
    const fields = new RawFields();
    fields.add(parsedBody, true);
    return Promise.resolve({ raw: { fields } } as never);
  },
  createStreamExtractor() {
    const fields = new RawFields();
    const buildMetadata = () => ({ raw: { fields } }) as never;
    return { processChunk: (chunk: unknown) => fields.add(chunk, false), buildMetadata };
  },
};

export function rawReply(given: Metadata | undefined): RawReply {
  const fields = given?.raw?.fields as RawFields;
  const { reasoning, refusal, finishReason, totalTokens } = fields;
  const calls: Part[] = [];
  let name = "";
  for (const { id, arguments: text, extra, ...named } of fields.distinctCalls()) {
    if (named.name === "" && text === "") continue;
    name = named.name || name;
    // The package copies `openaiCompatible` metadata onto the call or message as it sends it back.
    const extras = extra ? { metadata: { openaiCompatible: { extra_content: extra } } } : undefined;
    calls.push({ type: "tool-call", call: { id, name, arguments: text }, ...extras });
  }
  const metadata = Object.keys(reasoning).length > 0 ? { openaiCompatible: reasoning } : undefined;
  return { calls, refusal, metadata, finishReason, totalTokens };
}

/** The package rejects a reply whose call arguments are missing, null or an object. This gives them as text. */
export function repairedReply(error: unknown): Response | undefined {
  const body = causesOf(error)[1]?.value as RawBody | null | undefined;
  const calls = body?.choices?.[0]?.message?.tool_calls;
  const broken = (Array.isArray(calls) ? calls : [])
    .map((call) => call.function as unknown)
    .filter(isRecord)
    .filter((called) => typeof called.arguments !== "string");
  for (const called of broken) called.arguments = JSON.stringify(called.arguments ?? {});
  return broken.length > 0 ? Response.json(body) : undefined;
}
