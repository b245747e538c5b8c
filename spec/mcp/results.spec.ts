import { describe, expect, it } from "@jest/globals";
import { said, scriptedServer } from "./scripted-server.js";

async function outputOf(result: object, definition = {}): Promise<unknown> {
  const server = await scriptedServer([{ name: "t", ...definition }]);
  server.answer = () => ({ content: [], ...result });
  return (await server.connect()).tool.execute();
}

const bytes = Uint8Array.from({ length: 60 }, (_, index) => index * 4);
const data = Buffer.from(bytes).toString("base64");
const image = { type: "image", mimeType: "image/png", data };
const png = { mediaType: "image/png", data: bytes };

it.each([
  ["text/csv; charset=utf-8", "text/csv"],
  ["csv", "application/octet-stream"],
  ["", "application/octet-stream"],
])("takes a resource of the type %j as a file of %s", async (mimeType, mediaType) => {
  const content = [{ type: "resource", resource: { uri: "file:///a", mimeType, blob: data } }];
  expect(await outputOf({ content })).toMatchObject({ files: [{ mediaType, data: bytes }] });
});

describe("structured content", () => {
  it.each([
    [["Found 2."], { ids: [1, 2] }, 'Found 2.\n{"ids":[1,2]}'],
    [['{"a":1}'], { a: 1, b: 2 }, '{"a":1}\n{"a":1,"b":2}'],
    [["Paris"], { city: "Paris", rain: true }, 'Paris\n{"city":"Paris","rain":true}'],
    [[], { ids: [] }, '{"ids":[]}'],
    [
      [],
      { type: "image", mimeType: "image/png", data: "a.png" },
      '{"type":"image","mimeType":"image/png","data":"a.png"}',
    ],
  ])("is kept beside the text %j: %j", async (texts, structuredContent, expected) => {
    expect(await outputOf({ content: texts.map(said), structuredContent })).toBe(expected);
  });

  it.each([
    ['{ "b": 2, "a": 1 }', { a: 1, b: 2 }],
    ["Buy honey.", { content: "Buy honey." }],
    ["3", { result: 3 }],
  ])("is left out where the text %j already says it", async (text, structuredContent) => {
    expect(await outputOf({ content: [said(text)], structuredContent })).toBe(text);
  });

  it("is in a tool's error", async () => {
    const result = { content: [said("No."), image], structuredContent: { code: 7 }, isError: true };
    await expect(outputOf(result)).rejects.toThrow('No.\n[image image/png]\n{"code":7}');
  });

  it("is checked against the output schema, unless that cannot be compiled", async () => {
    const withField = (n: object) => ({ outputSchema: { type: "object", properties: { n } } });
    const result = { structuredContent: { n: "one" } };
    await expect(outputOf(result, withField({ type: "number" }))).rejects.toThrow(/output schema/);
    expect(await outputOf(result, withField({ $ref: "#/absent" }))).toBe('{"n":"one"}');
  });
});

describe("binary content", () => {
  it("is only named when it is empty", async () => {
    expect(await outputOf({ content: [{ ...image, data: "" }] })).toBe("[image image/png]");
  });

  it("becomes files, in order, which the text names", async () => {
    const content = [
      said("See:"),
      image,
      { type: "audio", mimeType: "audio/wav", data: "AQI=" },
      { type: "resource", resource: { uri: "file:///a", blob: "Aw==" } },
      { type: "resource", resource: { uri: "file:///b", text: "Plain." } },
      { type: "resource_link", uri: "file:///c", name: "c", description: "The plan." },
    ];
    expect(await outputOf({ content })).toEqual({
      content:
        "See:\n[image image/png]\n[audio audio/wav]\n[resource file:///a]\nPlain.\n[resource_link file:///c] The plan.",
      files: [
        png,
        { mediaType: "audio/wav", data: Uint8Array.of(1, 2) },
        { mediaType: "application/octet-stream", data: Uint8Array.of(3) },
      ],
    });
  });

  it("is named in a text that repeats it among many others", async () => {
    const shots = Array.from({ length: 300 }, (_, index) => btoa(`The bytes of shot ${index}`));
    const content = [said(shots.join(" ")), ...shots.map((data) => ({ ...image, data }))];
    const names = shots.map(() => "[image image/png]");
    expect(await outputOf({ content })).toMatchObject({ content: [names.join(" "), ...names].join("\n") });
  });

  it.each([
    ["a field", { content: [image], structuredContent: { width: 5, shot: `data:image/png;base64,${data}` } }],
    ["a text", { content: [said(JSON.stringify({ width: 5, data })), image] }],
    ["structured content alone", { structuredContent: { width: 5, pages: [image, null] } }],
  ])("does not stay as base64 in %s", async (_where, result) => {
    const output = await outputOf(result);
    expect(output).toEqual({ content: expect.stringContaining('"width":5'), files: [png] });
    expect(output).toMatchObject({ content: expect.not.stringContaining(data) });
  });
});

describe("the tools on offer", () => {
  it("leave out those that need tasks, and those for the server's own interface", async () => {
    const server = await scriptedServer([
      { name: "task", execution: { taskSupport: "required" } },
      { name: "either", execution: { taskSupport: "optional" } },
      { name: "button", _meta: { ui: { visibility: ["app"] } } },
      { name: "both", _meta: { ui: { visibility: ["app", "model"] } } },
    ]);
    expect((await server.connect()).mcp.tools.map(({ name }) => name)).toEqual(["either", "both"]);
  });
});
