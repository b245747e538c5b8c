import { describe, expect, it } from "@jest/globals";
import fc from "fast-check";
import { checkAgainstPlainRun } from "./oracle.js";
import { blocks, GRAPHS, SEED } from "./random-flows.js";

describe("a random flow that is interrupted at each of its writes", () => {
  it.each([
    ["ends as a plain run does, and repeats nothing that was stored", false],
    ["does so too, or is refused, if it writes where it may not", true],
  ])(
    "%s",
    async (_, isCareless) => {
      let interruptions = 0;
      const property = fc.asyncProperty(blocks, fc.nat(), async (block, seed) => {
        interruptions += await checkAgainstPlainRun(block, seed, isCareless);
      });
      await fc.assert(property, { seed: SEED, numRuns: GRAPHS, unbiased: true, endOnFailure: true });
      expect(interruptions).toBeGreaterThan(GRAPHS * 15);
    },
    3_600_000,
  );
});
