import { createHash } from "node:crypto";
import { LONGEST_TOOL_NAME } from "../llm/tool.js";

/**
 * Gives each name a form that every provider accepts, and that no other has. A legal name is left as it is. The
 * order of `names` plays no part, or a call that was approved before a restart could go to another tool.
 */
export function legalNames(names: readonly string[]): string[] {
  const reserved = new Set(names);
  const taken = new Set<string>();
  const lastNumbers = new Map<string, number>();
  const sorted = [...names.entries()].sort(([, a], [, b]) => (a < b ? -1 : Number(a > b)));
  const legals: string[] = [];
  for (const [position, name] of sorted) {
    const stem = stemOf(name);
    let legal = stem;
    while (taken.has(legal) || (legal !== name && reserved.has(legal))) {
      const number = (lastNumbers.get(stem) ?? 1) + 1;
      lastNumbers.set(stem, number);
      legal = withSuffix(stem, `_${number}`);
    }
    taken.add((legals[position] = legal));
  }
  return legals;
}

function stemOf(name: string): string {
  const stem = name.replace(/[^\w-]/g, "_").replace(/^(?![a-z_])/i, "_");
  // Names in other scripts would differ only in their number of underscores.
  const hash = /[^ -~]/.test(name) && createHash("sha256").update(name).digest("hex").slice(0, 8);
  return withSuffix(stem, hash ? `_${hash}` : "");
}

function withSuffix(stem: string, suffix: string): string {
  return stem.slice(0, LONGEST_TOOL_NAME - suffix.length) + suffix;
}
