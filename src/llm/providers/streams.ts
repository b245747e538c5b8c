// Mends the answers to streamed requests, where the provider packages would fail or find nothing.
import { isRecord } from "../../internal.js";
import { parsedIfJson } from "../messages.js";
import type { Send } from "./provider.js";

/** Server-sent events have a line of data, or begin with a comment. */
const EVENTS = /(^|[\r\n])data:|^\s*:/;
const LINE_WITHOUT_CHOICES = /^data:(?!.*"choices":\s*\[)(.*)/gm;

/** The server has answered a streamed request with a whole body, such as a JSON reply or a proxy's page. */
export class NoStream extends Error {
  constructor(readonly response: Response) {
    super("The answer is no stream.");
  }
}

/** Judges by the body, since some servers stream under another content type. */
export function expectingStreams(send: Send): Send {
  return async (address, init) => {
    const response = await send(address, init);
    if (!response.ok || response.body === null) return response;
    const isChat = address.endsWith("/chat/completions");
    const [decoder, encoder] = [new TextDecoder(), new TextEncoder()];
    let held = "";
    let isStream = false;
    const lines = new TransformStream<Uint8Array, Uint8Array>({
      transform(bytes, controller) {
        const piece = decoder.decode(bytes, { stream: true });
        held += piece;
        // A long line is searched only once it has ended.
        if (isStream && !/[\r\n]/.test(piece)) return;
        isStream ||= EVENTS.test(held);
        const end = isStream ? Math.max(held.lastIndexOf("\n"), held.lastIndexOf("\r")) + 1 : 0;
        const text = held.slice(0, end);
        held = held.slice(end);
        controller.enqueue(encoder.encode(isChat ? text.replace(LINE_WITHOUT_CHOICES, withChoices) : text));
      },
      flush() {
        if (!isStream) throw new NoStream(new Response(held, response));
      },
    });
    return new Response(response.body.pipeThrough(lines), response);
  };
}

/** Some servers write `choices: null` for an empty list, or leave it out of the chunk that has the usage. */
function withChoices(line: string, data: string): string {
  const chunk = parsedIfJson(data);
  // With choices, the packages would no longer take it for an error.
  if (!isRecord(chunk) || chunk.error) return line;
  const isEmpty = chunk.choices === null || (!("choices" in chunk) && "usage" in chunk);
  return isEmpty ? `data: ${JSON.stringify({ ...chunk, choices: [] })}` : line;
}
