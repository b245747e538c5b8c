import { inspect } from "node:util";
import { describe, expect, it } from "@jest/globals";
import { UsageError } from "flow-nodes";
import { fromModel, fromUrl, register, type ModelUrl } from "flow-nodes/llm";
import { add, failureOf, KEY, says, serve, setEnv, type Wire } from "./support.js";

/** What a URL's first request would be. Nothing is sent anywhere. */
async function requestOf(url: string, options = {}) {
  let seen: { url: string; headers: Record<string, string>; body: Wire } | undefined;
  const fetch: typeof globalThis.fetch = async (address, init) => {
    const headers = Object.fromEntries(new Headers(init?.headers));
    seen = { url: String(address), headers, body: JSON.parse(init?.body as string) };
    return new Response("{}", { status: 418 });
  };
  const error = await failureOf(fromUrl(url, { fetch }).run({ prompt: "Hi", ...options }));
  if (seen === undefined) throw error;
  return seen;
}

describe("a model URL", () => {
  it.each([
    ["openai:///gpt-4.1-mini?api=chat", "https://api.openai.com/v1", "gpt-4.1-mini"],
    ["minimax:///MiniMax-Text-01", "https://api.minimaxi.com/v1", "MiniMax-Text-01"],
    ["minimax://api.minimax.io/MiniMax-M2", "https://api.minimax.io/v1", "MiniMax-M2"],
    [
      "openai://ark.cn-beijing.volces.com/doubao-seed",
      "https://ark.cn-beijing.volces.com/api/v3",
      "doubao-seed",
    ],
    ["openai://127.0.0.1:8000/Qwen2.5", "http://127.0.0.1:8000/v1", "Qwen2.5"],
    ["openai://[::1]:8000/Qwen/Qwen3-8B", "http://[::1]:8000/v1", "Qwen/Qwen3-8B"],
    ["openai://127.0.0.1.example.com/m", "https://127.0.0.1.example.com/v1", "m"],
    ["openai://openrouter.ai/meta/llama:free", "https://openrouter.ai/api/v1", "meta/llama:free"],
    ["groq:///openai/gpt-oss-20b", "https://api.groq.com/openai/v1", "openai/gpt-oss-20b"],
    ["ollama:///llama3.2:3b", "http://localhost:11434/v1", "llama3.2:3b"],
    ["ollama://gpu.example/my%20model", "https://gpu.example/v1", "my model"],
    ["openai://example.com/m?base_path=api/v2/", "https://example.com/api/v2", "m"],
    ["openai://example.com/m?base_path=", "https://example.com", "m"],
    ["openai:///m?base_url=https://example.com", "https://example.com/v1", "m"],
    ["openai:///m?base_url=https://example.com/v1/", "https://example.com/v1", "m"],
    ["openai:///m?base_url=https://example.com/team&base_path=/v2", "https://example.com/team/v2", "m"],
  ])("llm+%s goes to %s", async (rest, base, model) => {
    setEnv("SOME_KEY", KEY);
    const seen = await requestOf(`llm+${rest}${rest.includes("?") ? "&" : "?"}api_key_env=SOME_KEY`);
    expect(seen).toMatchObject({
      url: `${base}/chat/completions`,
      headers: { authorization: `Bearer ${KEY}` },
    });
    expect(seen.body).toEqual({ model, messages: [{ role: "user", content: "Hi" }] });
  });

  it("reaches Anthropic and Gemini at their own endpoints", async () => {
    expect((await requestOf("llm+anthropic:///claude-haiku-4-5?api_key=k")).url).toBe(
      "https://api.anthropic.com/v1/messages",
    );
    expect((await requestOf("llm+gemini:///gemini-2.5-flash?api_key=k")).url).toBe(
      "https://generativelanguage.googleapis.com/v1beta/models/gemini-2.5-flash:generateContent",
    );
  });

  it("puts other parameters into the body as JSON, but never as model, messages or stream", async () => {
    const query = 'thinking={"type":"enabled"}&reasoning_effort=medium&n=1&stop=["#","a+b"]&user=null';
    const { body } = await requestOf(
      `llm+openai:///m?api_key=k&timeout=5&${query}&model=x&messages=[]&stream=true`,
    );
    expect(body).toEqual({
      model: "m",
      messages: [{ role: "user", content: "Hi" }],
      thinking: { type: "enabled" },
      reasoning_effort: "medium",
      n: 1,
      stop: ["#", "a+b"],
      user: null,
    });
  });

  it("merges parameters with what the request already has", async () => {
    const query = 'temperature=0&max_tokens=9&generationConfig={"topK":3}&tools=[{"googleSearch":{}}]';
    const { body } = await requestOf(`llm+gemini:///m?api_key=k&${query}`, { tools: [add] });
    expect(body.generationConfig).toEqual({ temperature: 0, maxOutputTokens: 9, topK: 3 });
    expect(body).not.toHaveProperty("temperature");
    expect(body.tools).toEqual([{ functionDeclarations: [expect.anything()] }, { googleSearch: {} }]);
    expect((await requestOf("llm+anthropic:///m?api_key=k&max_tokens=9")).body.max_tokens).toBe(9);
  });

  it.each([
    [`openai:///m?api_key=${KEY}`, /has the form llm\+<provider>/],
    [`llm+openai://bad host/m?api_key=${KEY}`, /has the form/],
    [`llm+openai://gpt-4.1?api_key=${KEY}`, /names no model.*three slashes/],
    [`llm+opnai:///m?api_key=${KEY}`, /Unknown provider "opnai".*"openai"/],
    [`llm+openai:///m?apiKey=${KEY}`, /Use api_key/],
    [`llm+openai:///m?api_key_env=${KEY}`, /name of an environment variable/],
    [`llm+openai:///m&api_key=${KEY}`, /api_key must follow/],
    [`llm+openai:///m?temperature=0?api_key=${KEY}`, /api_key must follow/],
    [`llm+openai:///m?seed=1& api_key=${KEY}`, /api_key must follow/],
    [`llm+openai:///m?base_url=&api_key=${KEY}`, /base_url is empty/],
    ["llm+openai:///m?seed=1?base_url=http://localhost", /base_url must follow/],
    ["llm+openai:///m?baseURL=http://localhost", /Use base_url/],
    ["llm+openai://me:Secret@example.com/m", /no user or password/],
    ["llm+openai:///100%", /stray "%"/],
    ["llm+openai:///m?timeout=soon", /number of seconds/],
    ["llm+openai:///m?timeout=0", /number of seconds/],
    ["llm+openai:///m?verify=maybe", /verify must be/],
    ["llm+openai:///m?base_url=example.com", /plain address/],
  ])("refuses %s at once, without showing a key", (url, message) => {
    expect(() => fromUrl(url)).toThrow(UsageError);
    expect(() => fromUrl(url)).toThrow(message);
    expect(() => fromUrl(url)).not.toThrow(/Secret/);
  });
});

describe("a key", () => {
  describe.each([
    ["openai", "OPENAI_API_KEY", "authorization"],
    ["groq", "GROQ_API_KEY", "authorization"],
    ["minimax", "MINIMAX_API_KEY", "authorization"],
    ["anthropic", "ANTHROPIC_API_KEY", "x-api-key"],
    ["gemini", "GEMINI_API_KEY", "x-goog-api-key"],
  ])("for %s", (provider, variable, header) => {
    it(`comes from ${variable}, for the default host only`, async () => {
      setEnv(variable, `${KEY}\n`);
      setEnv("GOOGLE_GENERATIVE_AI_API_KEY", KEY);
      expect((await requestOf(`llm+${provider}:///m`)).headers[header]).toContain(KEY);
      for (const elsewhere of ["example.com/m", "/m?base_url=https://example.com", "/m?api_key=none"]) {
        expect(JSON.stringify(await requestOf(`llm+${provider}://${elsewhere}`))).not.toContain(KEY);
      }
    });

    it("is asked for by name when it is missing", async () => {
      setEnv(variable, undefined);
      await expect(requestOf(`llm+${provider}:///m`)).rejects.toThrow(variable);
    });
  });

  it("is not sent by default to the default host over plain HTTP", async () => {
    setEnv("OPENAI_API_KEY", KEY);
    expect(
      (await requestOf("llm+openai:///m?base_url=http://api.openai.com")).headers.authorization,
    ).toBeUndefined();
  });

  it("may be set after the model is made", async () => {
    const { host, seen } = await serve(says("Hello"));
    setEnv("LATE_KEY", undefined);
    const model = fromUrl(`llm+openai://${host}/m?api_key_env=LATE_KEY`);
    await expect(model.chat({ prompt: "Hi" })).rejects.toThrow(/set the environment variable LATE_KEY/);
    setEnv("LATE_KEY", KEY);
    await model.chat({ prompt: "Hi" });
    expect(seen.map(({ headers }) => headers.authorization)).toEqual([`Bearer ${KEY}`]);
  });

  it("cannot be printed from a model", async () => {
    const { model } = await serve(says("Hello"));
    await model.chat({ prompt: "Hi" });
    expect(inspect(model, { depth: Infinity, showHidden: true, getters: true })).not.toContain("Secret");
    expect(JSON.stringify(model)).toBe('{"provider":"openai","name":"m"}');
  });
});

describe("register", () => {
  it("gives its factory the parsed URL, and wraps what it returns", async () => {
    let given: ModelUrl | undefined;
    register("myllm", (url) => {
      given = url;
      return ({ messages }) => `${url.model}: ${messages[0]?.content}`;
    });
    const model = fromUrl(`llm+myllm://host:9/org/model?level=2&api_key=${KEY}`);
    expect((await model.chat({ prompt: "Hi" })).text).toBe("org/model: Hi");
    expect([given?.host, given?.params, given?.searchParams.get("api_key")]).toEqual([
      "host:9",
      { level: 2 },
      KEY,
    ]);
    expect(model).toMatchObject({ provider: "myllm", name: "org/model" });
  });

  it("takes a finished model too, and refuses what is none", () => {
    const model = fromModel(() => "");
    register("alias", () => model);
    register("broken", () => ({}) as never);
    expect(fromUrl("llm+alias:///")).toBe(model);
    expect(() => fromUrl("llm+broken:///m")).toThrow(/Expected a function or a language model/);
    expect(() => register("my llm", () => model)).toThrow(UsageError);
  });
});
