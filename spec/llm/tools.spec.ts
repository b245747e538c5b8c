import { describe, expect, it } from "@jest/globals";
import { UsageError } from "flow-nodes";
import { defineTool, fromModel, MaxStepsError, type Message, type Tool } from "flow-nodes/llm";
import { z } from "zod";
import { add, call, calls, collect, completion, delta, failureOf, FINISH, says, sends } from "./support.js";
import { serve, streams, streamsText, type Wire } from "./support.js";

const prompt = "Go";
const ONE_AND_TWO = '{"a":1,"b":2}';
const echo = defineTool({ name: "echo", execute: (input) => input });
const resultsIn = (messages: Message[]) => messages.filter((message) => message.role === "tool");

describe("the tool loop", () => {
  it("takes arguments that are left out, null or an object", async () => {
    const given = [undefined, null, { a: 1 }].map((args) => ({
      function: { name: "echo", arguments: args },
    }));
    const { model, seen } = await serve(calls(...given), says("Done"));
    const { messages, usage } = await model.run({ prompt, tools: [echo] });
    expect(resultsIn(messages).map(({ content }) => content)).toEqual(["{}", "{}", '{"a":1}']);
    expect([seen.length, usage.totalTokens]).toEqual([2, 24]);
  });

  it("feeds results back, sums usage and leaves the caller's messages alone", async () => {
    const { model, seen } = await serve(calls(call("add", ONE_AND_TWO)), says("3"));
    const given = Object.freeze([{ role: "user", content: prompt } as const]);
    expect(await model.run({ messages: given, tools: [add] })).toEqual({
      text: "3",
      steps: 2,
      finishReason: "stop",
      usage: { inputTokens: 20, outputTokens: 4, totalTokens: 24 },
      messages: [
        ...given,
        {
          role: "assistant",
          content: "",
          toolCalls: [{ id: "id-add", name: "add", arguments: ONE_AND_TWO }],
        },
        { role: "tool", toolCallId: "id-add", name: "add", content: "3" },
        { role: "assistant", content: "3" },
      ],
    });
    expect(seen[0]?.body.tools[0].function).toMatchObject({
      name: "add",
      parameters: { required: ["a", "b"] },
    });
    expect(seen[1]?.body.messages[2]).toEqual({ role: "tool", tool_call_id: "id-add", content: "3" });
  });

  it("runs the calls of one reply at once, and keeps their order", async () => {
    const waiting: (() => void)[] = [];
    const meet = defineTool({
      name: "meet",
      async execute(_input, { toolCallId }) {
        await new Promise<void>(
          (go) => waiting.push(go) === 3 && waiting.reverse().forEach((each) => each()),
        );
        return toolCallId;
      },
    });
    const { model } = await serve(
      calls(...["x", "y", "z"].map((id) => call("meet", "{}", id))),
      says("Met."),
    );
    const { messages } = await model.run({ prompt, tools: [meet] });
    expect(resultsIn(messages).map(({ content }) => content)).toEqual(["x", "y", "z"]);
  });

  it("answers every call, whatever is wrong with it", async () => {
    const boom = defineTool({ name: "boom", execute: () => Promise.reject("Out of honey") });
    const loop: Wire = {};
    const circular = defineTool({ name: "circular", execute: () => Object.assign(loop, { loop }) });
    const wrong = [call("toString", "{}"), call("boom", ""), call("add", '{"a":"1"}'), call("echo", '{"a":')];
    const { model, seen } = await serve(calls(...wrong, call("circular", "{}")), says("Sorry."));
    const { messages } = await model.run({ prompt, tools: [add, boom, echo, circular] });
    expect(resultsIn(messages).map(({ isError, content }) => isError && content)).toEqual([
      'Error: Unknown tool "toString". The tools are: "add", "boom", "echo", "circular".',
      "Error: Out of honey",
      expect.stringMatching(/Invalid arguments for "add": a: .*expected number.*; b: /),
      expect.stringContaining("not valid JSON"),
      expect.stringMatching(/has run, so do not repeat it.*circular structure/),
    ]);
    expect(seen[1]?.body.messages[1].tool_calls[3].function.arguments).toBe("{}");
  });

  it("refuses an output that JSON would empty, and shows a returned error's message", async () => {
    const model = fromModel(({ messages }) => messages[2]?.content ?? { toolCalls: [{ name: "get" }] });
    const run = (execute: () => unknown) =>
      model.run({ prompt, tools: [defineTool({ name: "get", execute })] });
    async function* streamed() {
      yield 1;
    }
    for (const execute of [streamed, () => new Response("1"), () => [Promise.resolve(1)], () => streamed])
      await expect(run(execute)).rejects.toThrow(/output of "get".*return data/);
    expect((await run(() => ({ error: new Error("Sold out") }))).text).toBe(
      '{"error":{"message":"Sold out"}}',
    );
  });

  it("takes empty arguments as {}, and separates missing or repeated ids", async () => {
    const given = [call("echo", "", "same"), call("echo", " ", "same"), call("echo", "null", "")];
    const { model } = await serve(calls(...given), says("Done."));
    const results = resultsIn((await model.run({ prompt, tools: [echo] })).messages);
    expect(results.map(({ content }) => content)).toEqual(["{}", "{}", "{}"]);
    expect(new Set(["", ...results.map(({ toolCallId }) => toolCallId)]).size).toBe(4);
  });

  it("does not run a call whose arguments were cut off", async () => {
    const { model } = await serve(
      sends(200, completion({ tool_calls: [call("echo", "")] }, "length")),
      says("Oh."),
    );
    expect(
      resultsIn((await model.run({ prompt, tools: [echo], allowPartial: true })).messages)[0]?.isError,
    ).toBe(true);
  });

  it("sends any result without loss", async () => {
    const outputs = [undefined, "plain", { big: 1n, tags: new Set(["a"]), ages: new Map([["Ada", 36]]) }];
    const next = defineTool({ name: "next", execute: () => outputs.shift() });
    const { model } = await serve(calls(...outputs.map(() => call("next", ""))), says("Done."));
    expect(
      resultsIn((await model.run({ prompt, tools: [next] })).messages).map(({ content }) => content),
    ).toEqual(["null", "plain", '{"big":"1","tags":["a"],"ages":[["Ada",36]]}']);
  });

  it("follows the calls, not the finish reason", async () => {
    const stopWithCall = sends(200, completion({ tool_calls: [call("echo", "")] }, "stop"));
    const { model } = await serve(stopWithCall, says("Done.", "tool_calls"));
    expect(await model.run({ prompt, tools: [echo] })).toMatchObject({ text: "Done.", steps: 2 });
  });

  it("fails after 8 steps with a conversation that can go on", async () => {
    const { model } = await serve(
      ...Array.from({ length: 8 }, () => calls(call("echo", ""))),
      says("At last."),
    );
    const error = await failureOf(model.run({ prompt, tools: [echo] }));
    expect(error).toBeInstanceOf(MaxStepsError);
    expect([error.steps, error.messages.length, error.usage.totalTokens]).toEqual([8, 17, 96]);
    expect((await model.run({ messages: error.messages, tools: [echo], maxSteps: 1 })).text).toBe("At last.");
  });

  it("stops at an abort, even if a tool ignores it", async () => {
    const controller = new AbortController();
    let given: AbortSignal | undefined;
    const hang = defineTool({
      name: "hang",
      execute(_input, { signal }) {
        given = signal;
        controller.abort("Enough");
        return new Promise(() => undefined);
      },
    });
    const { model, seen } = await serve(calls(call("hang", "")));
    await expect(model.run({ prompt, tools: [hang], signal: controller.signal })).rejects.toBe("Enough");
    expect([given?.reason, seen.length]).toEqual(["Enough", 1]);
  });
});

describe("streamed calls", () => {
  const start = (id: string | undefined, index: number | undefined, args = "") => ({
    ...call("echo", args),
    id,
    index,
  });
  const more = (index: number | undefined, args: string, id?: string) => ({
    id,
    index,
    function: { arguments: args },
  });
  const [A, B] = ['{"n":1}', '{"n":2}'];
  const _ = undefined;

  it.each<[string, object[]]>([
    ["interleaved", [start("a", 0), start("b", 1), more(0, '{"n"'), more(1, B), more(0, ":1}")]],
    ["whole, with no index", [start("a", _, A), start("b", _, B)]],
    ["in pieces, with no index", [start("a", _), more(_, A), start("b", _), more(_, '{"n"'), more(_, ":2}")]],
    ["interleaved by id alone", [start("a", _), start("b", _), more(_, A, "a"), more(_, B, "b")]],
    ["whole, with one index", [start("a", 0, A), start("b", 0, B)]],
    ["in pieces, with one index", [start("a", 0), more(0, A), start("b", 0), more(0, B)]],
    ["with one index and no id", [start(_, 0, A), start(_, 0, B)]],
    ["in pieces, with one index and no id", [start(_, 0), more(0, A), start(_, 0), more(0, B)]],
    ["with one index and one id", [start("a", 0, A), start("a", 0, B)]],
    ["with one name", [start("a", 0, A), more(0, B)]],
    [
      "with arguments that are sent again",
      [start("a", 0), more(0, A), more(0, A), more(0, A), start("b", 1, B)],
    ],
    [
      "in pieces, and then whole",
      [start("a", 0, '{"n": '), more(0, "1}"), start("a", 0, A), start("b", 1, B)],
    ],
    [
      "with {} before or after the arguments",
      [start("a", 0, "{}"), more(0, A), start("b", 1, B), more(1, "{}")],
    ],
    [
      "with the name in every piece",
      [start("a", 0, '{"n"'), start("a", 0, ":1}"), start("a", 0), start("b", 1, B)],
    ],
  ])("stay separate when they come %s", async (_name, deltas) => {
    const events = deltas.map((each) => delta({ tool_calls: [each] }));
    const { model, seen } = await serve(streams([...events, FINISH]), streamsText("Done."));
    expect(await collect(model.stream({ prompt, tools: [echo] }))).toEqual(["Done."]);
    expect(seen[1]?.body.messages.slice(2).map(({ content }: Wire) => content)).toEqual([A, B]);
  });

  it("stay separate when they have one id, and the first has no arguments", async () => {
    const events = [start("a", 0, "{}"), start("a", 0, A)].map((each) => delta({ tool_calls: [each] }));
    const { model } = await serve(streams([...events, FINISH]));
    const { toolCalls } = await model.chat({ prompt, tools: [echo], onChunk: () => undefined });
    expect(toolCalls.map(({ input }) => input)).toEqual([{}, { n: 1 }]);
  });

  it.each([
    ["ids", [start("a", 0, A), start("b", 0, A)]],
    ["indexes", [start("a", 0, A), start("a", 1, A)]],
    ["names, and no ids", [start(_, 0, A), start(_, 0, A)]],
  ])("both run when they are equal, but have their own %s", async (_name, deltas) => {
    const events = deltas.map((each) => delta({ tool_calls: [each] }));
    const { model, seen } = await serve(streams([...events, FINISH]), streamsText("Done."));
    await collect(model.stream({ prompt, tools: [echo] }));
    expect(seen[1]?.body.messages.slice(2).map(({ content }: Wire) => content)).toEqual([A, A]);
  });
});

describe("reasoning from an OpenAI-compatible server", () => {
  const signed = {
    ...call("echo", "{}"),
    type: "function",
    extra_content: { google: { thought_signature: "s" } },
  };
  const detail = { type: "reasoning.text", index: 0 };
  const details = [{ ...detail, text: "Let me see.", signature: "sig" }];

  it.each([
    { reasoning_content: "Hm." },
    { reasoning_content: "" },
    { reasoning: "Hm.", reasoning_details: details },
  ])("goes back as it came: %j", async (fields) => {
    const message = { role: "assistant", content: null, tool_calls: [signed], ...fields };
    const { model, seen } = await serve(sends(200, completion(message)), says("Done."));
    await model.run({ prompt, tools: [echo] });
    expect(seen[1]?.body.messages[1]).toEqual(message);
  });

  it("is put together from a stream, and kept out of its text", async () => {
    const events = [
      delta({ reasoning: "Let me", reasoning_details: [{ ...detail, text: "Let me" }] }),
      delta({ reasoning: " see.", reasoning_details: [{ ...detail, text: " see.", signature: "sig" }] }),
      delta({ tool_calls: [signed] }),
    ];
    const { model, seen } = await serve(streams([...events, FINISH]), streamsText("Done."));
    expect(await collect(model.stream({ prompt, tools: [echo] }))).toEqual(["Done."]);
    const sent = { role: "assistant", content: null, reasoning: "Let me see.", reasoning_details: details };
    expect(seen[1]?.body.messages[1]).toEqual({ ...sent, tool_calls: [signed] });
  });

  it("does not go to another provider, or outlast an edit", async () => {
    const { model, modelAt, seen } = await serve(
      sends(200, completion({ content: "Old", reasoning_content: "Hm." })),
    );
    const { messages } = await model.chat({ prompt });
    await modelAt("groq").chat({ messages, prompt });
    await model.chat({ messages: messages.map((message) => ({ ...message, content: "New" })), prompt });
    expect(seen.slice(1).map(({ body }) => body.messages[1])).toEqual([
      { role: "assistant", content: "Old" },
      { role: "assistant", content: "New" },
    ]);
  });
});

describe("defineTool", () => {
  const execute = () => "";
  const undescribed = {
    "~standard": { version: 1, vendor: "x", validate: (value: unknown) => ({ value }) },
  } as const;

  it.each<[object, RegExp]>([
    [{ name: "two words", execute }, /name must be 1 to 64/],
    [{ name: "t" }, /needs a name and an execute/],
    [{ name: "t", execute, inputSchema: {} }, /no option "inputSchema"/],
    [{ name: "t", execute, parameters: z.string() }, /schema of an object/],
    [{ name: "t", execute, parameters: { city: z.string() } }, /schema of an object/],
    [{ name: "t", execute, parameters: undescribed }, /Pass jsonSchema/],
  ])("refuses a wrong definition (%#)", (options, message) => {
    expect(() => defineTool(options as never)).toThrow(message);
  });

  it("gives execute what the schema makes of the input", async () => {
    const parameters = z.object({ day: z.coerce.date(), days: z.number().default(1) });
    const tool = defineTool({ name: "t", parameters, execute: ({ day, days }) => day.getUTCDate() + days });
    expect(await tool.execute({ day: "2030-01-05" })).toBe(6);
    expect(tool.parameters.required).toEqual(["day"]);
  });

  it("makes tools that can be renamed, but not share a name", async () => {
    const { model } = await serve(calls(call("sum", ONE_AND_TWO)), says("3"));
    const { messages } = await model.run({ prompt, tools: [add, { ...add, name: "sum" }] });
    expect(resultsIn(messages)[0]?.content).toBe("3");
    await expect(model.run({ prompt, tools: [add, add] })).rejects.toThrow(UsageError);
  });
});

describe("a copy of a tool with a needsApproval of its own", () => {
  const parameters = z.object({
    cents: z
      .number()
      .default(50_000)
      .transform((cents) => cents / 100),
  });
  const isLarge = (input: unknown) => (input as { cents: number }).cents > 100;
  const pay = defineTool({ name: "pay", parameters, needsApproval: isLarge, execute: () => "Paid." });
  const asksOriginal = pay.needsApproval as (input: unknown) => Promise<boolean>;

  async function outcomeOf(tool: Tool, input: string) {
    const { model } = await serve(calls(call(tool.name, input)), says("Done."));
    let asked = 0;
    const { messages } = await model.run({ prompt, tools: [tool], onAsk: () => (asked++, false) });
    return [asked, resultsIn(messages)[0]?.content];
  }

  it.each([
    ["a new function", { ...pay, needsApproval: isLarge }],
    ["the original's", { ...pay, name: "send" }],
    [
      "a function that calls the original's",
      { ...pay, needsApproval: (input: unknown) => asksOriginal(input) },
    ],
  ])("decides on the input that execute would get, by %s", async (_kind, copy) => {
    expect(await outcomeOf(copy, "{}")).toEqual([1, expect.stringContaining("not approved")]);
    expect(await outcomeOf(copy, '{"cents":500}')).toEqual([0, "Paid."]);
  });

  it("asks nobody about arguments that fail the schema", async () => {
    const outcome = await outcomeOf({ ...pay, needsApproval: true }, '{"cents":"all"}');
    expect(outcome).toEqual([0, expect.stringContaining("Invalid arguments")]);
  });
});
