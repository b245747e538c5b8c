import { describe, expect, it } from "@jest/globals";
import { fromModel, fromUrl, InvalidOutputError } from "flow-nodes/llm";
import { z } from "zod";
import { completion, failureOf, says, serve, type Wire } from "./support.js";

const prompt = "Who?";
const schema = z.object({ name: z.string(), age: z.number().min(0).optional() });
const FENCE = "```";

describe("object", () => {
  it.each([
    ['{"name":"Ada"}', "Ada"],
    [`${FENCE}json\n{"name":"Ada"}\n${FENCE}`, "Ada"],
    [`Here [1]:\r\n${FENCE}\r\n{"name":"Ada"}\r\n${FENCE}\r\nAnything {else}?`, "Ada"],
    [`${FENCE}JSON {"name":"Ada"}${FENCE}`, "Ada"],
    [`${FENCE}json\n{"name":"${FENCE}js${FENCE}"}\n${FENCE}`, `${FENCE}js${FENCE}`],
    [`{"name":"${FENCE}1${FENCE}"}`, `${FENCE}1${FENCE}`],
    ['<think>Maybe {"name":"Bob"}?</think>\n{"name":"Ada"}', "Ada"],
    ['Sure: {"name":"Ada"}.', "Ada"],
    [`Like ${FENCE}{"name":"Bob"}${FENCE}\n${FENCE}json\n{"name":"Ada"}`, "Ada"],
    [`${FENCE}json\n{"name":"Ada"}\n${FENCE}\nTo save it:\n${FENCE}sh\ncat > a.json\n${FENCE}`, "Ada"],
  ])("reads %j", async (text, name) => {
    expect(await fromModel(() => text).object({ prompt, schema, maxAttempts: 1 })).toEqual({ name });
  });

  it.each(['{"name":7}', '{"name":"Ada",}'])(
    "takes no earlier example in the place of the bad answer %s",
    async (bad) => {
      const text = `The format:\n${FENCE}json\n{"name":"..."}\n${FENCE}\nYours:\n${FENCE}json\n${bad}\n${FENCE}`;
      await expect(fromModel(() => text).object({ prompt, schema, maxAttempts: 1 })).rejects.toThrow(
        InvalidOutputError,
      );
    },
  );

  it.each(["As in [1], the answer is: none", "[1] has it: none", "I cannot fill {} for you"])(
    "takes no JSON from amid the prose %j",
    async (text) => {
      const { model } = await serve(says(text), says("[2]"));
      expect(await model.object({ prompt, schema: z.unknown() })).toEqual([2]);
    },
  );

  it("takes a number in the last fence over an example before it", async () => {
    const text = `${FENCE}json\n{"example":1}\n${FENCE}\n${FENCE}json\n42\n${FENCE}`;
    expect(await fromModel(() => text).object({ prompt, schema: z.unknown() })).toBe(42);
  });

  it("asks again with the bad reply and the exact error", async () => {
    const bad = '{"name":"Ada","age":-1}';
    const { model, seen } = await serve(says("Ada, I think"), says(bad), says('{"name":"Ada","age":36}'));
    expect(await model.object({ prompt, schema, system: "Be exact." })).toEqual({ name: "Ada", age: 36 });
    expect(seen[2]?.body.messages.map(({ content }: Wire) => content)).toEqual([
      expect.stringMatching(/^Be exact\.[^]*JSON Schema.*"minimum":0/),
      prompt,
      "Ada, I think",
      expect.stringContaining("is not JSON"),
      bad,
      expect.stringContaining(`age: ${schema.safeParse(JSON.parse(bad)).error?.issues[0]?.message}`),
    ]);
  });

  it("gives up after three replies, with the last one's text", async () => {
    const { model, seen } = await serve(says(""), says("{}"), says('{"name":7}'));
    const error = await failureOf(model.object({ prompt, schema }));
    expect(error).toBeInstanceOf(InvalidOutputError);
    expect(error).toMatchObject({
      text: '{"name":7}',
      attempts: 3,
      message: expect.stringContaining("name: "),
    });
    expect(seen).toHaveLength(3);
  });

  it("takes no value from a reply that was cut short", async () => {
    const { model } = await serve(says("12", "length"));
    await expect(model.object({ prompt, schema: z.number() })).rejects.toThrow(/ran out of tokens/);
  });

  it.each(["length", "content_filter"])(
    "takes no output from a reply cut by %s under allowPartial",
    async (reason) => {
      const { model } = await serve(says("12", reason), says("1234"));
      expect(await model.run({ prompt, output: z.number(), allowPartial: true })).toMatchObject({
        output: 1234,
      });
    },
  );

  it.each([
    [
      "openai:///m?api=chat",
      schema,
      { type: "json_schema", json_schema: expect.objectContaining({ strict: false }) },
    ],
    ["ollama:///m", schema, { type: "json_schema", json_schema: expect.objectContaining({ strict: false }) }],
    ["groq:///m", schema, { type: "json_object" }],
    ["openai://example.com/m", schema, { type: "json_object" }],
    ["minimax:///m", schema, undefined],
    ["ollama:///m", z.array(schema), undefined],
  ])("uses the JSON mode that llm+%s has for the schema (%#)", async (rest, given, format) => {
    const formats: unknown[] = [];
    const fetch: typeof globalThis.fetch = async (_address, init) => {
      formats.push(JSON.parse(init?.body as string).response_format);
      return Response.json(completion({ content: given === schema ? '{"name":"Ada"}' : "[]" }));
    };
    await fromUrl(`llm+${rest}${rest.includes("?") ? "&" : "?"}api_key=k`, { fetch }).object<unknown>({
      prompt,
      schema: given,
    });
    expect(formats).toEqual([format]);
  });

  it("works with a schema that is asynchronous and cannot describe itself", async () => {
    const validate = async (value: unknown) =>
      value === 2 ? { value: "two" } : { issues: [{ message: "Not 2", path: [{ key: "n" }] }] };
    const model = fromModel(({ messages }) => (messages.at(-1)?.content.includes("n: Not 2") ? "2" : "1"));
    expect(
      await model.object({ prompt, schema: { "~standard": { version: 1, vendor: "x", validate } } }),
    ).toBe("two");
  });
});
