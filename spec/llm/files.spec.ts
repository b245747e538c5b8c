import { describe, expect, it } from "@jest/globals";
import { UsageError } from "flow-nodes";
import { defineTool, toolResult, type Message, type MessageFile } from "flow-nodes/llm";
import { calling, scripted } from "./scripted.js";
import { call, calls, says, sentBy, serve, type Wire } from "./support.js";

const bytes = Uint8Array.from({ length: 20_000 }, (_, at) => at);
const base64 = Buffer.from(bytes).toString("base64");
const image = { mediaType: "image/png", data: bytes };
const pdf = { mediaType: "application/pdf", data: bytes };
const linked = { mediaType: "image/png", data: new URL("https://example.com/a.png") };
const dataUrl = `data:image/png;base64,${base64}`;

const fromUser = (...files: MessageFile[]): Message[] => [{ role: "user", content: "", files }];
const fromTool = (...files: MessageFile[]): Message[] => [
  { role: "assistant", content: "", toolCalls: [{ id: "c", name: "look", arguments: "{}" }] },
  { role: "tool", toolCallId: "c", name: "look", content: "Seen", files },
];
const bodyOf = async (url: string, messages: Message[]): Promise<Wire> =>
  (await sentBy(`llm+${url}`, (model) => model.chat({ messages }))).body;

it("sends no blank text beside a file or a tool call, since Anthropic refuses it", async () => {
  const messages = [...fromUser(image), ...fromTool()].map((each) => ({ ...each, content: "\n\n" }));
  expect(JSON.stringify(await bodyOf("anthropic:///m", messages))).not.toContain('"type":"text"');
});

describe("a file", () => {
  const asImageUrl = { type: "image_url", image_url: { url: dataUrl } };
  it.each<[string, object]>([
    ["openai:///m", { type: "input_image", image_url: dataUrl }],
    ["openai:///m?api=chat", asImageUrl],
    ["groq:///m", asImageUrl],
    ["ollama:///m", asImageUrl],
    ["minimax:///MiniMax-M3", asImageUrl],
    ["anthropic:///m", { type: "image", source: { type: "base64", media_type: "image/png", data: base64 } }],
    ["gemini:///gemini-3-pro", { inlineData: { mimeType: "image/png", data: base64 } }],
  ])("reaches %s as an image, from the user or a tool", async (url, part) => {
    for (const messages of [
      fromUser(image),
      fromTool(image),
      fromUser({ ...image, data: new URL(dataUrl) }),
      fromUser({ ...image, mediaType: "image/png;q=1" }),
      fromTool({ ...image, mediaType: "Image/PNG; charset=binary" }),
    ]) {
      const sent = JSON.stringify(await bodyOf(url, messages));
      expect(sent.split(JSON.stringify(part)).length).toBe(2);
      expect(sent).not.toContain('"text":""');
    }
  });

  it.each(["openai:///m", "anthropic:///m", "gemini:///gemini-2.5-flash"])(
    "reaches %s as a PDF or URL",
    async (url) => {
      for (const from of [fromUser, fromTool]) {
        expect(JSON.stringify(await bodyOf(url, from(pdf))).includes(base64)).toBe(true);
        expect(JSON.stringify(await bodyOf(url, from(linked)))).toMatch(
          /(url|Uri)":"https:\/\/example.com\/a.png"/,
        );
      }
    },
  );

  it("is inside a tool's result where that can hold one", async () => {
    const { messages } = await bodyOf("anthropic:///m", fromTool(image));
    expect(messages[1].content[0].content.map(({ type }: Wire) => type)).toEqual(["text", "image"]);
  });

  it("otherwise follows all the results of its reply", async () => {
    const look = defineTool({
      name: "look",
      execute: () => toolResult({ content: { n: 1 }, files: [image] }),
    });
    const { model, seen } = await serve(calls(call("look", "", "a"), call("look", "", "b")), says("Two"));
    const { messages } = await model.run({ prompt: "Go", tools: [look] });
    expect(messages[2]).toMatchObject({ role: "tool", content: '{"n":1}', files: [image] });
    expect(seen[1]?.body.messages.map(({ role }: Wire) => role)).toEqual([
      "user",
      "assistant",
      "tool",
      "tool",
      "user",
    ]);
  });

  it.each<[string, MessageFile, RegExp]>([
    ["ollama:///m", linked, /by URL. Pass its bytes/],
    ["ollama:///m", pdf, /no file of type application\/pdf/],
    ["groq:///m", pdf, /no file of type/],
    ["minimax:///MiniMax-M2.5", image, /no file of type/],
    ["openai://gateway.example/m", { ...linked, mediaType: "text/plain" }, /by URL/],
    ["anthropic:///m", { ...image, mediaType: "audio/wav" }, /audio\/wav/],
  ])(
    "that %s cannot take is an error from the user, and left out from a tool (%#)",
    async (url, file, words) => {
      await expect(bodyOf(url, fromUser(file))).rejects.toThrow(words);
      expect(JSON.stringify(await bodyOf(url, fromTool(file)))).toContain(`${file.mediaType} is left out`);
    },
  );

  it.each(["openai:///m", "openai:///m?api=chat", "anthropic:///m", "gemini:///gemini-3-pro", "groq:///m"])(
    "of a rare type is left out for %s, and the tool's other files are sent",
    async (url) => {
      const rare = ["image/svg+xml", "application/octet-stream", "audio/midi"];
      const files = rare.map((mediaType) => ({ mediaType, data: Uint8Array.of(1, 2, 3) }));
      const table = { mediaType: "text/csv", data: new TextEncoder().encode("bee,蜂") };
      const sent = JSON.stringify(await bodyOf(url, fromTool(...files, image, table)));
      expect(sent).toContain("bee,蜂");
      for (const type of rare) expect(sent).toContain(`${type} is left out`);
      expect([sent.includes(base64), sent.includes('AQID"')]).toEqual([true, false]);
    },
  );

  it.each<Wire>([
    { ...image, data: base64 },
    { data: bytes },
    { ...image, data: new URL("file:///a.png") },
    null,
  ])("is refused when it is no file (%#)", async (file) => {
    await expect(bodyOf("openai:///m", fromUser(file))).rejects.toThrow(/messages\[0\] needs as its files/);
    expect(() => toolResult({ files: [file] })).toThrow(UsageError);
  });
});

it("takes a tool's plain { content, files } as files only if it has some", async () => {
  const files = [{ mediaType: "image/png", data: Uint8Array.of(1) }];
  const outputs = [
    { content: "A page.", files },
    { content: "A note.", files: [] },
  ];
  const tools = [defineTool({ name: "look", execute: () => outputs.shift() })];
  const { messages } = await scripted(calling(["look"]), calling(["look"])).model.run({
    prompt: "Go",
    tools,
  });
  expect(messages[2]).toMatchObject({ content: "A page.", files });
  expect(messages[4]?.content).toBe('{"content":"A note.","files":[]}');
});

it("refuses a history whose tool calls have no arguments", async () => {
  const messages = [{ role: "assistant", content: "", toolCalls: [{ id: "a", name: "look", input: {} }] }];
  await expect(scripted().model.chat({ messages, prompt: "On" } as never)).rejects.toThrow(
    "messages[0] needs as its toolCalls an array of { id, name, arguments }",
  );
});
