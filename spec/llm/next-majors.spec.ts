// The provider specs once more, against the next major of each provider package.
import { expect, it, jest } from "@jest/globals";

for (const name of ["openai", "openai-compatible", "anthropic", "google"]) {
  jest.unstable_mockModule(`@ai-sdk/${name}`, () => import(`${name}-next`));
}

it("runs on version 4 of the model interface", async () => {
  const { createAnthropic } = await import("@ai-sdk/anthropic");
  expect(createAnthropic()("m").specificationVersion).toBe("v4");
});

await import("./providers.spec.js");
await import("./tools.spec.js");
await import("./failures.spec.js");
await import("./files.spec.js");
await import("./embeddings.spec.js");
await import("./requests.spec.js");
await import("./endings.spec.js");
await import("./verdicts.spec.js");
await import("./openai.spec.js");
await import("./odd-streams.spec.js");
