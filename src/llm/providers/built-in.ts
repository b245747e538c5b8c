import { anthropic } from "./anthropic.js";
import { compatible, mistral } from "./compatible.js";
import { gemini } from "./gemini.js";
import { groq } from "./groq.js";
import { minimax } from "./minimax.js";
import { ollama } from "./ollama.js";
import { chat as openaiChat, openai } from "./openai.js";
import type { Dialect, Provider } from "./provider.js";

export const PROVIDERS = new Map<string, Provider>(
  Object.entries({ openai, groq, ollama, minimax, anthropic, gemini }),
);

/** Maps an AI SDK model's `provider`, such as "openai.chat", to its OpenTelemetry name and its dialect. */
const PACKAGES: [provider: RegExp, name: string, rules?: Dialect][] = [
  [/^openai\.responses/, "openai", openai.protocol],
  [/^openai\./, "openai", openaiChat],
  [/^azure\.responses/, "azure.ai.openai", openai.protocol],
  [/^azure\./, "azure.ai.openai", openaiChat],
  [/^anthropic\b/, "anthropic", anthropic.protocol],
  [/vertex\.anthropic/i, "gcp.vertex_ai", anthropic.protocol],
  [/vertex/i, "gcp.vertex_ai", gemini.protocol],
  [/^google\b/, "gcp.gemini", gemini.protocol],
  [/bedrock/, "aws.bedrock", { callId: /^[\w-]{1,64}$/ }],
  [/^mistral\b/, "mistral_ai", { callId: mistral.callId }],
  [/^xai\b/, "x_ai"],
];

/** The dialect for a user's AI SDK model. It has only the rules that hold however the package is configured. */
export function dialectOfPackage(provider: string): Dialect {
  const [, name = provider.replace(/\..*/, ""), rules] =
    PACKAGES.find(([pattern]) => pattern.test(provider)) ?? [];
  if (rules === undefined) return { name, refuses: compatible.refuses, hasThinkTags: true };
  const { callId, refuses, jsonMode, toolSettings, hasFilesInResults, refusalIn } = rules;
  return { name, callId, refuses, jsonMode, toolSettings, hasFilesInResults, refusalIn };
}
