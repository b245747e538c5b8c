import { accessSync, constants } from "node:fs";
import { delimiter, join } from "node:path";
import { afterAll, beforeAll, describe, it } from "@jest/globals";
import { AsyncBatchNode, AsyncFlow } from "flow-nodes";
import { fromModel } from "flow-nodes/llm";
import type { Browser } from "playwright-core";
import { forever, raise, range } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { ROOT } from "../support/process.js";

/** Names that break diagrams and pages that do not escape them. */
export const AWKWARD_NAMES = [
  ...["end", "subgraph", "graph", "click", "style", "class", "default", "o", "x", "n0", "a[0]", "a|b", "a;b"],
  ...['say "hi"', "it's", "a --> b", "a\\nb", "#35;", "&amp;", "50%", "a/b@2", "__proto__", "constructor"],
  ...["<b>bold</b>", "<img src=x onerror=alert(1)>", "</script><script>alert(1)</script>", "<!--<script>"],
  ...["`code`", "**bold**", "_slanted_", "snake_case", "- item", "1. first", "# title", "$$x^2$$", "$&"],
  ...["fa:fa-car", "direction LR", "%%{init: {}}%%", "%% note", "style a fill:#f00;", "https://example.com"],
  ...["検索", "поиск", "بحث", "खोज", "🐝"],
];

/** A model of the AI SDK's shape that uses 7 + 3 tokens a call. It calls the first tool once if it has one. */
export function meteredModel(provider = "openai.chat") {
  return fromModel({
    specificationVersion: "v2",
    provider,
    modelId: "small-1",
    async doGenerate({ tools, prompt }: { tools?: { name: string }[]; prompt: { role: string }[] }) {
      const usage = { inputTokens: 7, outputTokens: 3 };
      if (tools === undefined || prompt.at(-1)?.role === "tool") {
        return { content: [{ type: "text", text: "SECRET reply" }], finishReason: "stop", usage };
      }
      const call = { type: "tool-call", toolCallId: "1", toolName: tools[0]?.name, input: "{}" };
      return { content: [call], finishReason: "tool-calls", usage };
    },
    doStream: () => Promise.reject(new Error("This model does not stream.")),
  });
}

/** Items 1 and 3 of five fail, the others go on, and the batch's error edge leads to Mend. */
export function failingBatch(): AsyncFlow {
  const exec = (item: number) => item % 2 === 0 || raise(new Error(`no ${item}`));
  const each = make(AsyncBatchNode, "Each", { prep: () => range(5), exec }, { failFast: false });
  each.onError().to(asyncNode("Mend"));
  return makeFlow(AsyncFlow, each);
}

/** In the flow Try, Bad fails while Slow is at work. The flow's error edge leads to Mend. */
export function caughtFlow(): AsyncFlow {
  const start = asyncNode("Start");
  start.next([
    asyncNode("Slow", { exec: forever }),
    asyncNode("Bad", { exec: () => raise(new Error("boom")) }),
  ]);
  const attempt = new AsyncFlow(start, { name: "Try" });
  attempt.next(asyncNode("Save"));
  attempt.onError().to(asyncNode("Mend"));
  return makeFlow(AsyncFlow, attempt);
}

/** A diagram's labels, such as `Approve paused`. */
export function labelsOf(diagram: string): string[] {
  return Array.from(diagram.matchAll(/\["(.*)"\]/g), ([, label = ""]) => label.replace(/#4[01];/g, ""));
}

/** The rows of a report's timeline, as its script gets them. */
export function rowsIn(html: string): { label: string; note?: string }[] {
  return JSON.parse(/<script id="data"[^>]*>(.*?)<\/script>/s.exec(html)?.[1] ?? "") as never;
}

function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/** Specs that need Chromium. Without it they are skipped, except in CI, where they fail. */
export function describeInChromium(title: string, specs: (browser: () => Browser) => void): void {
  const executablePath = (process.env.PATH ?? "")
    .split(delimiter)
    .flatMap((folder) => ["chromium", "chromium-browser"].map((name) => join(folder, name)))
    .find(isExecutable);
  if (executablePath === undefined) {
    const advice = `${title}: needs Chromium on PATH. Install it with: apt-get install chromium`;
    if (process.env.CI) return it(title, () => Promise.reject(new Error(advice)));
    process.stderr.write(`Skipped. ${advice}\n`);
  }
  (executablePath === undefined ? describe.skip : describe)(title, () => {
    let browser: Browser;
    beforeAll(async () => {
      // It is slow to load, and most specs that import this file need no browser.
      const { chromium } = await import("playwright-core");
      browser = await chromium.launch({
        executablePath: join(ROOT, "spec/support/chromium.sh"),
        env: { ...process.env, CHROMIUM: executablePath },
      });
    }, 120_000);
    afterAll(() => browser.close(), 120_000);
    specs(() => browser);
  });
}
