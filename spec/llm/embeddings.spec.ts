import { createOpenAI } from "@ai-sdk/openai";
import { describe, expect, it } from "@jest/globals";
import { fromModel, fromUrl } from "flow-nodes/llm";
import { nodeThat } from "./scripted.js";
import { fails, KEY, sends, sentBy, serve, type Wire } from "./support.js";

const texts = Array.from({ length: 101 }, (_, n) => String(n));
const vectorsOf = (given: string[]) => given.map((text) => [Number(text)]);
const asData = ({ input }: Wire) => ({ data: vectorsOf(input).map((embedding) => ({ embedding })) });
const fromContent = ({ content }: Wire) => ({ values: [Number(content.parts[0].text)] });

describe("embed", () => {
  it("shows in the run's events as embeddings", async () => {
    const { model } = await serve(sends(200, asData({ input: ["1"] })));
    const events: Wire[] = [];
    await nodeThat((parent) => model.embed(["1"], { parent })).run({}, { onEvent: (e) => events.push(e) });
    expect(events.find(({ type }) => type === "model:call").operation).toBe("embeddings");
  });

  it.each<[string, (body: Wire) => object]>([
    ["openai://", asData],
    ["openai://gateway.example", asData],
    ["ollama://", ({ input, truncate }) => (truncate === false ? { embeddings: vectorsOf(input) } : {})],
    [
      "gemini://",
      (body) =>
        body.requests ? { embeddings: body.requests.map(fromContent) } : { embedding: fromContent(body) },
    ],
  ])("gives the vectors of %s in order, over several requests", async (host, answer) => {
    let requests = 0;
    const fetch = async (_: unknown, init?: RequestInit) => {
      requests++;
      return Response.json(answer(JSON.parse(init?.body as string)));
    };
    const model = fromUrl(`llm+${host}/m?api_key=${KEY}`, { fetch });
    expect([await model.embed(texts), await model.embed([]), requests]).toEqual([vectorsOf(texts), [], 2]);
  });

  it.each(["", "gateway.example"])("orders the vectors of openai://%s by their index", async (host) => {
    const data = texts.slice(0, 12).map((text, index) => ({ index, embedding: [Number(text)] }));
    const fetch = async () => Response.json({ data: data.toReversed() });
    const model = fromUrl(`llm+openai://${host}/m?api_key=${KEY}`, { fetch });
    expect(await model.embed(texts.slice(0, 12))).toEqual(vectorsOf(texts.slice(0, 12)));
  });

  it("passes dimensions on", async () => {
    const bodyOf = async (provider: string) =>
      (await sentBy(`llm+${provider}:///m?dimensions=8`, (model) => model.embed(["a", "b"]))).body;
    expect((await bodyOf("openai")).dimensions).toBe(8);
    expect((await bodyOf("gemini")).requests[1].outputDimensionality).toBe(8);
  });

  it("is retried, also when vectors are missing", async () => {
    const answers = [["1"], ["1", "2"]].map((input) => sends(200, asData({ input })));
    const { model } = await serve(fails(503), ...answers);
    expect(await model.embed(["1", "2"])).toEqual([[1], [2]]);
  });

  it("takes an embedding model of the AI SDK", async () => {
    const { host } = await serve(sends(200, asData({ input: ["1"] })));
    const model = fromModel(createOpenAI({ baseURL: `http://${host}`, apiKey: KEY }).embedding("m"));
    expect(await model.embed(["1"])).toEqual([[1]]);
    await expect(model.chat({ prompt: "Go" })).rejects.toThrow(/only embed/);
  });

  it("says which models have none, and what it takes", async () => {
    const { modelAt, model, seen } = await serve(fails(500));
    for (const each of [modelAt("anthropic"), modelAt("groq"), modelAt("minimax"), fromModel(() => "")]) {
      await expect(each.embed(["a"])).rejects.toThrow(/gives no embeddings/);
    }
    await expect(model.embed("a" as never)).rejects.toThrow(/array of strings/);
    expect(seen).toEqual([]);
  });
});
