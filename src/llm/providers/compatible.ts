// Servers that copy OpenAI's Chat Completions API, such as llama-server, vLLM and gateways.
import { loadPeer } from "../../support/peer.js";
import { metadataExtractor, rawReply, repairedReply } from "./compatible-replies.js";
import type { Protocol } from "./provider.js";

/** llama.cpp turns a bound into that many rules of a grammar, and gives up when they are too many. */
const LARGEST_BOUND = 200;

export const compatible: Protocol = {
  async open(model, connection) {
    const sdk = await loadPeer(() => import("@ai-sdk/openai-compatible"), "@ai-sdk/openai-compatible@2");
    const features = { includeUsage: true, supportsStructuredOutputs: true, metadataExtractor };
    const provider = sdk.createOpenAICompatible({ name: "compatible", ...connection, ...features });
    return { language: provider(model), embedding: provider.embeddingModel(model) };
  },
  // Many compatible servers refuse a schema, while nearly all take the plain mode.
  jsonMode: () => "plain",
  // Local servers make a grammar of a schema, and fail or crash on many ordinary patterns.
  refuses: (keyword, value) =>
    keyword === "pattern" || (/^(min|max)(Length|Items)$/.test(keyword) && Number(value) > LARGEST_BOUND),
  // Only an image can go by URL. For a text file, the package would send the address as the text.
  takesFile: (mediaType, isUrl) => !isUrl || mediaType.startsWith("image/"),
  hasThinkTags: true,
  rawReply,
  repairedReply,
};

/** For a server that takes images in either form, and text files as bytes. */
export const takesImagesAndText = (mediaType: string, isUrl: boolean): boolean =>
  mediaType.startsWith("image/") || (!isUrl && mediaType.startsWith("text/"));

/** Its own `author` keeps other hosts' reasoning fields from it, which it refuses. */
export const mistral: Protocol = {
  ...compatible,
  name: "mistral_ai",
  author: "mistral",
  callId: /^[a-z\d]{9}$/i,
};

/** How OpenAI, vLLM, llama-server, Mistral and xAI word a prompt that is too long. */
export const OVERFLOW =
  /maximum (context|prompt|model) length|exceeds the (available )?context|too large to process\. increase the physical batch/i;
