import { isRecord } from "../internal.js";
import { parsedIfJson, plainType, type MessageFile } from "../llm/messages.js";

/** What is read of a tool's result. */
interface CallResult {
  content?: readonly Block[];
  structuredContent?: unknown;
}

interface Block {
  type: string;
  text?: string;
  uri?: string;
  mimeType?: string;
  description?: string;
  data?: unknown;
  blob?: unknown;
  resource?: Omit<Block, "type">;
}

/** Base64 of fewer characters may occur in a text by chance. */
const SHORTEST_COPY = 16;

/** Converts a tool's result for a model. Binary data becomes files, and the text only names them. */
export function readResult(result: CallResult): { content: string; files: MessageFile[] } {
  const { content = [], structuredContent } = result;
  const binaries = new Map<string, Block>();
  const files: MessageFile[] = [];
  const take = (block: Block | null): void => {
    const base64 = base64Of(block);
    if (block === null || base64 === undefined) return;
    binaries.set(base64, block);
    const mediaType = plainType((block.resource ?? block).mimeType) ?? "application/octet-stream";
    files.push({ mediaType, data: new Uint8Array(Buffer.from(base64, "base64")) });
  };
  content.forEach(take);

  const lines = content.map((block) => (block.resource ?? block).text ?? nameOf(block));
  if (structuredContent !== undefined) {
    // Servers also put content blocks inside structured content.
    const json = JSON.stringify(structuredContent, (_key, value: Block | null) => {
      if (!binaries.has(base64Of(value) ?? "")) take(value);
      return value;
    });
    if (!repeats(structuredContent, content)) lines.push(json);
  }
  const named = (run: string): string => {
    const block = run.length >= SHORTEST_COPY && binaries.get(run);
    return block ? nameOf(block) : run;
  };
  const shown = files.length > 0 ? lines.map((line) => named(line).replace(/[a-z\d+/]+=*/gi, named)) : lines;
  return { content: shown.join("\n"), files };
}

function base64Of(block: Block | null | undefined): string | undefined {
  const isMedia = (block?.type === "image" || block?.type === "audio") && typeof block.mimeType === "string";
  const base64 = isMedia ? block.data : block?.type === "resource" && block.resource?.blob;
  return typeof base64 === "string" && base64 !== "" && !/[^a-z\d+/=\s]/i.test(base64) ? base64 : undefined;
}

function nameOf(block: Block): string {
  const { uri, mimeType } = block.resource ?? block;
  const about = block.description ? ` ${block.description}` : "";
  return `[${[block.type, uri, mimeType].filter(Boolean).join(" ")}]${about}`;
}

/** Whether the blocks already show the value or its only field. Servers wrap a non-object result in one field. */
function repeats(value: unknown, blocks: readonly Block[]): boolean {
  const fields = isRecord(value) ? Object.values(value) : [];
  const forms = (fields.length === 1 ? [value, ...fields] : [value]).map(sortedJson);
  const texts = blocks.flatMap(({ text }) => (text === undefined ? [] : [text, parsedIfJson(text)]));
  return blocks.length > 0 && [blocks, ...texts].some((shown) => forms.includes(sortedJson(shown)));
}

function sortedJson(value: unknown): string {
  return JSON.stringify(value, (_key, each: unknown) =>
    isRecord(each) ? Object.fromEntries(Object.entries(each).sort(([a], [b]) => (a < b ? -1 : 1))) : each,
  );
}
