import type { Usage } from "../internal.js";

/** Adds up counts of tokens. The optional counts appear only if they are above 0. */
export function addUsage(...all: (Partial<Usage> | undefined)[]): Usage {
  const sum = (count: keyof Usage): number => all.reduce((total, each) => total + (each?.[count] ?? 0), 0);
  const [inputTokens, outputTokens] = [sum("inputTokens"), sum("outputTokens")];
  const usage: Usage = { inputTokens, outputTokens, totalTokens: inputTokens + outputTokens };
  for (const count of ["cachedInputTokens", "reasoningTokens"] as const)
    if (sum(count) > 0) usage[count] = sum(count);
  return usage;
}
