import { readFileSync } from "node:fs";
import { expect, it } from "@jest/globals";
import { checkAgainstPlainRun } from "./oracle.js";
import type { Block } from "./random-flows.js";

const found = JSON.parse(readFileSync(new URL("found-flows.json", import.meta.url), "utf8")) as Record<
  string,
  [block: Block, seed: number, isCareless?: boolean]
>;

it.each(Object.entries(found))(
  "a flow from a longer search ends as a plain run does, where %s",
  async (_, [block, seed, isCareless]) => {
    await expect(checkAgainstPlainRun(block, seed, isCareless)).resolves.toEqual(expect.any(Number));
  },
  120_000,
);
