import { loadPeer } from "../../support/peer.js";
import { refusesRarePatterns, type Provider } from "./provider.js";

export const anthropic: Provider = {
  base: "https://api.anthropic.com/v1",
  keyVariable: "ANTHROPIC_API_KEY",
  protocol: {
    async open(model, connection) {
      const sdk = await loadPeer(() => import("@ai-sdk/anthropic"), "@ai-sdk/anthropic@3");
      return { language: sdk.createAnthropic(connection)(model) };
    },
    lacksEmbeddings: true,
    callId: /^[\w-]+$/,
    refuses: refusesRarePatterns,
    // For older models the package forces a tool call, which the API refuses while thinking is on.
    jsonMode: (_schema, params) => ("thinking" in params ? "off" : "schema"),
    hasFilesInResults: true,
  },
  classify({ code, message }) {
    if (/prompt is too long|exceed context limit/i.test(message)) return { kind: "context-overflow" };
    const isSpent =
      code === "billing_error" ||
      /credit balance is too low|reached your specified .*usage limits/i.test(message);
    return isSpent ? { kind: "quota" } : undefined;
  },
};
