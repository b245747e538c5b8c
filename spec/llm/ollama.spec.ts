import { describe, expect, it } from "@jest/globals";
import { fromUrl } from "flow-nodes/llm";
import { fails, failureOf, says, sends, sentBy, serve } from "./support.js";

const prompt = "é".repeat(1500);

describe("a long prompt for Ollama", () => {
  it("is refused when a trial shows that it would be cut", async () => {
    const { modelAt, seen } = await serve(
      sends(400, { error: "the input length exceeds the context length" }),
    );
    expect((await failureOf(modelAt("ollama").chat({ prompt }))).reason).toBe("context-overflow");
    expect(seen).toMatchObject([
      { url: "/api/chat", body: { truncate: false, messages: [{ content: prompt }] } },
    ]);
  });

  it("is sent once a trial has shown that it fits, also after a busy server", async () => {
    const { modelAt, seen } = await serve(fails(503), sends(200, { done: true }), says("Fits"));
    expect((await modelAt("ollama").chat({ prompt })).text).toBe("Fits");
    expect(seen.map(({ url }) => url)).toEqual(["/api/chat", "/api/chat", "/v1/chat/completions"]);
  });

  it.each([fails(404), fails(403), sends(200, "<h1>Welcome</h1>")])(
    "is not sent through a proxy that hides the trial's path (%#)",
    async (trial) => {
      const { modelAt, seen } = await serve(trial, says("Cut"));
      await expect(modelAt("ollama").chat({ prompt })).rejects.toThrow(/proxy hides that path/);
      expect(seen).toHaveLength(1);
    },
  );

  it("gets a trial under any base path", async () => {
    const { host, seen } = await serve(sends(200, { done: true }), says("Fits"));
    await fromUrl(`llm+ollama://${host}/m?base_path=/gpu`).chat({ prompt });
    expect(seen.map(({ url }) => url)).toEqual(["/gpu/api/chat", "/gpu/chat/completions"]);
  });

  it("gets no trial from a cloud model", async () => {
    const { host, seen } = await serve(says("Fits"));
    await fromUrl(`llm+ollama://${host}/gpt-oss:120b-cloud`).chat({ prompt });
    expect(seen.map(({ url }) => url)).toEqual(["/v1/chat/completions"]);
  });
});

describe("a key for Ollama", () => {
  it.each([
    ["ollama.com/m", "https://ollama.com"],
    ["ollama.com:443/m", "https://ollama.com"],
    ["gpu.example:8443/m", "https://gpu.example:8443"],
    ["localhost/m", "http://localhost:11434"],
    ["/m?base_url=http://gpu.example:11434", "http://gpu.example:11434"],
  ])("at %s goes to %s", async (rest, origin) => {
    const { url } = await sentBy(`llm+ollama://${rest}`, (model) => model.chat({ prompt: "Go" }));
    expect(url).toBe(`${origin}/v1/chat/completions`);
  });

  it("is not needed for plain HTTP to another machine", async () => {
    const { url } = await sentBy("llm+ollama://gpu.example/m?api_key=none", (model) =>
      model.chat({ prompt: "Go" }),
    );
    expect(url).toBe("http://gpu.example:11434/v1/chat/completions");
  });

  it("fails with the fix when the server has no HTTPS", async () => {
    const { host } = await serve(says("Plain"));
    await expect(fromUrl(`llm+ollama:///m?base_url=https://${host}`).chat({ prompt: "Go" })).rejects.toThrow(
      /base_url=http:/,
    );
  });
});
