import { describe, expect, it, jest } from "@jest/globals";
import { AsyncBatchFlow, AsyncBatchNode, AsyncFlow, ListenerError, type Listener } from "flow-nodes";
import { dag } from "flow-nodes/dag";
import { defineTool } from "flow-nodes/llm";
import { combine, log, type LogOptions } from "flow-nodes/observe";
import { failureOf, forever, gate, raise, range } from "../support/async.js";
import { asyncNode, COLUMNS, make, makeFlow } from "../support/nodes.js";
import { caughtFlow, failingBatch, meteredModel } from "./support.js";

function capture(options?: LogOptions): { lines: string[]; onEvent: Listener } {
  const lines: string[] = [];
  const logger = (line: string) => lines.push(line.replace(/[\d.]+ m?s\b/g, "T").replace(/run \d+/, "run N"));
  return { lines, onEvent: log({ logger, ...options }) };
}

describe("log", () => {
  it("says that a node falls back, and that a DAG's step fails", async () => {
    const { lines, onEvent } = capture();
    const run = () => raise(new Error("no"));
    await asyncNode("Work", { exec: run, execFallback: () => 1 }).run({}, { onEvent });
    await dag([{ id: "a", run }]).run(undefined, { onEvent });
    expect(lines.filter((line) => line.includes("Error: no")).map((line) => line.trim())).toEqual([
      "↯ Work failed after 1 attempt, falls back: Error: no",
      "✖ a failed after T: Error: no",
    ]);
  });

  it.each([
    [
      new TypeError("fetch failed", { cause: new Error("refused") }),
      "fetch failed, caused by Error: refused",
    ],
    [new AggregateError([new Error("refused")], "All failed"), "All failed, caused by Error: refused"],
    [new Error("Save: refused", { cause: new Error("refused") }), "Save: refused"],
  ])("prints what caused %s", async (error, text) => {
    const { lines, onEvent } = capture();
    await failureOf(asyncNode("Work", { exec: () => raise(error) }).run({}, { onEvent }));
    expect(lines.at(-1)).toBe(`✖ Work failed after T: ${error.name}: ${text}`);
  });

  it.each(COLUMNS)(
    "prints a $column run with its nesting, laps, actions and retries",
    async ({ node, flow }) => {
      const { lines, onEvent } = capture();
      const load = node(
        "Load",
        { exec: (_, ctx) => ctx.attempt > 1 || raise(new TypeError("down")) },
        { maxAttempts: 2, waitMs: 1 },
      );
      const check = node("Check", {
        post: (shared: { laps: number }) => (++shared.laps < 2 ? "again" : "good"),
      });
      check.on("again").to(check);
      check.on("good").end();
      load.next(flow(check, {}, { name: "Review" }));
      await flow(load).run({ laps: 0 }, { onEvent });
      expect(lines).toEqual([
        "▶ Main (run N)",
        "  ▶ Load",
        "    ↻ Load attempt 1 failed, retry in T: TypeError: down",
        "  ✔ Load T, 2 attempts → Review",
        "  ▶ Review",
        "    ▶ Review/Check",
        '    ✔ Review/Check T "again" → Check',
        "    ▶ Review/Check@2",
        '    ✔ Review/Check@2 T "good"',
        "  ✔ Review T",
        "✔ Main T",
      ]);
    },
  );

  it("tells of a failure where it began, and of the branches that it cut short", async () => {
    const { lines, onEvent } = capture();
    const start = asyncNode("Start");
    const bad = new AsyncFlow(asyncNode("Bad", { exec: () => raise(new Error("boom")) }), { name: "Inner" });
    start.next([asyncNode("Slow", { exec: forever }), bad]);
    await failureOf(makeFlow(AsyncFlow, start).run({}, { onEvent }));
    expect(lines.slice(-4)).toEqual([
      "    ✖ Inner/Bad failed after T: Error: boom",
      "  ✖ Inner failed after T",
      "  ■ Slow cancelled after T",
      "✖ Main failed after T: Error: boom",
    ]);
  });

  it("prints only the items in trouble, unless asked for all", async () => {
    const hooks = {
      prep: () => [1, 2],
      exec: (item: number) => item < 2 || raise("no"),
      execFallback: () => 0,
    };
    const flow = makeFlow(AsyncFlow, make(AsyncBatchNode, "Each", hooks));
    const [few, all] = [capture(), capture({ items: true })];
    await flow.run({}, { onEvent: combine(few.onEvent, all.onEvent) });
    expect(few.lines.slice(2)).toEqual([
      "    ↯ Each[1] failed after 1 attempt, falls back: Error: no",
      "  ✔ Each T, 2 items",
      "↯ Main T, 1 handled failure",
    ]);
    expect(all.lines.filter((line) => !few.lines.includes(line))).toEqual([
      "    ✔ Each[0] T",
      "    ↯ Each[1] T",
    ]);
  });

  it("names the item that stopped a batch, and the pass that a node is in", async () => {
    const { lines, onEvent } = capture();
    const each = make(AsyncBatchNode, "Each", {
      prep: () => [1, 2],
      exec: (n: number) => n < 2 || raise("no"),
    });
    await failureOf(makeFlow(AsyncBatchFlow, each, { prep: () => [{}] }).run({}, { onEvent }));
    expect(lines).toContain("      ✖ Main[0]/Each[1] failed after T: Error: no");
  });

  it("tells of each failed item of a batch that goes on, and of the error edge that is then taken", async () => {
    const { lines, onEvent } = capture();
    await failingBatch().run({}, { onEvent });
    expect(lines.slice(2)).toEqual([
      "    ✖ Each[1] failed after T: Error: no 1",
      "    ✖ Each[3] failed after T: Error: no 3",
      "  ↯ Each failed after T, 2 items failed and 3 done → Mend",
      "  ▶ Mend",
      "  ✔ Mend T",
      "↯ Main T, 2 handled failures",
    ]);
  });

  it("tells an edge to the end from a result, and from a failure that nothing handles", async () => {
    const { lines, onEvent } = capture();
    const [start, bad] = [asyncNode("Start"), asyncNode("Bad", { exec: () => raise("no") })];
    start.next([bad, asyncNode("Last", { post: () => "SECRET" })]);
    bad.onError().end();
    await makeFlow(AsyncFlow, start).run({}, { onEvent });
    expect(lines).toEqual(expect.arrayContaining(["  ↯ Bad failed after T: Error: no", "  ✔ Last T"]));
  });

  it("tells of the branch that an error edge cancels", async () => {
    const { lines, onEvent } = capture();
    await caughtFlow().run({}, { onEvent });
    expect(lines.slice(-6, -3)).toEqual([
      "    ✖ Try/Bad failed after T: Error: boom",
      "    ■ Try/Slow cancelled after T",
      "  ↯ Try failed after T → Mend",
    ]);
  });

  it("prints model and tool calls, but no prompt, reply, result or emitted data", async () => {
    const { lines, onEvent } = capture();
    const tools = [defineTool({ name: "look", execute: () => "SECRET" })];
    const ask = asyncNode("Ask", {
      exec(_, ctx) {
        ctx.emit("SECRET");
        return meteredModel().run({ prompt: "SECRET", tools, parent: ctx });
      },
      post: () => "The SECRET answer",
    });
    await makeFlow(AsyncFlow, ask).run({}, { onEvent });
    const call = "    · Ask model openai/small-1 T, 7 tokens in, 3 out";
    expect(lines.filter((line) => line.includes("·"))).toEqual([call, "    · Ask tool look T", call]);
    expect(lines.join()).not.toContain("SECRET");
  });

  it("marks the lines of runs that overlap", async () => {
    const { lines, onEvent } = capture();
    const { opened, open } = gate();
    const flow = makeFlow(AsyncFlow, asyncNode("Wait", { exec: () => opened }));
    const runs = [flow.run({}, { onEvent }), flow.run({}, { onEvent })];
    open();
    await Promise.all(runs);
    const marks = lines.filter((line) => line.includes("✔ Main")).map((line) => /^#\d+/.exec(line)?.[0]);
    expect(marks).toEqual([expect.any(String), expect.any(String)]);
    expect(marks[0]).not.toBe(marks[1]);
  });

  it("prints an inner run once, whichever runs it listens to", async () => {
    const inner = makeFlow(AsyncFlow, asyncNode("Leaf"), {}, { name: "Inner" });
    const [both, innerOnly] = [capture(), capture()];
    const onEvent = combine(both.onEvent, innerOnly.onEvent);
    const host = asyncNode("Host", { exec: (_, parent) => inner.run({}, { parent, onEvent }) });
    await makeFlow(AsyncFlow, host).run({}, { onEvent: both.onEvent });
    expect(both.lines.slice(2, -2)).toEqual([
      "    ▶ Host/Inner",
      "      ▶ Host/Inner/Leaf",
      "      ✔ Host/Inner/Leaf T",
      "    ✔ Host/Inner T",
    ]);
    expect(innerOnly.lines).toEqual(["▶ Inner (run N)", "  ▶ Leaf", "  ✔ Leaf T", "✔ Inner T"]);
  });

  it("tells of an inner run's end when the attempt that started it times out", async () => {
    const { lines, onEvent } = capture();
    const inner = asyncNode("Stuck", { exec: forever });
    const host = asyncNode(
      "Host",
      { exec: (_, parent) => parent.attempt > 1 || inner.run({}, { parent }) },
      { timeoutMs: 200, maxAttempts: 2 },
    );
    await makeFlow(AsyncFlow, host).run({}, { onEvent });
    expect(lines.slice(3, 5)).toEqual([
      "    ■ Host/Stuck cancelled after T",
      expect.stringContaining("↻ Host attempt 1 failed"),
    ]);
  });

  it("does not take what an item emits after its end for another item", async () => {
    const { lines, onEvent } = capture({ items: true });
    const each = make(AsyncBatchNode, "Each", {
      prep: () => range(40),
      exec: (_, { emit }) => emit,
      post: (_, __, emits: ((data: string) => void)[]) => emits.forEach((emit) => emit("late")),
    });
    await each.run({}, { onEvent });
    expect(lines.filter((line) => line.includes("Each["))).toEqual(
      range(40).map((n) => `    ✔ Each[${n}] T`),
    );
  });

  it("keeps names and messages on one line, and away from the terminal", async () => {
    const { lines, onEvent } = capture();
    const node = asyncNode("a/b[0]\u001b[2J\u202e", { exec: () => raise(new Error("one\ntwo")) });
    await failureOf(makeFlow(AsyncFlow, node).run({}, { onEvent }));
    expect(lines[2]).toBe("  ✖ a/b[0]\\u001b[2J\\u202e failed after T: Error: one\\ntwo");
  });

  it("uses a logger's levels, and stderr without one", async () => {
    const logger = { info: jest.fn(), warn: jest.fn(), error: jest.fn() };
    const stderr = jest.spyOn(console, "error").mockImplementation(() => undefined);
    const flow = makeFlow(AsyncFlow, asyncNode("Bad", { exec: () => raise("no") }, { maxAttempts: 2 }));
    await failureOf(flow.run({}, { onEvent: combine(log({ logger }), log()) }));
    const counts = [logger.info, logger.warn, logger.error, stderr].map(({ mock }) => mock.calls.length);
    stderr.mockRestore();
    expect(counts).toEqual([2, 1, 2, 5]);
  });

  it("refuses what is no logger", () => {
    expect(() => log({ logger: {} as never })).toThrow("info, warn and error");
  });
});

describe("a rejection", () => {
  const cause = new Error("disk full");
  const rejects = () => Promise.reject(cause);

  it.each([
    ["of a combined listener", combine(() => undefined, rejects, rejects)],
    ["of a logger", log({ logger: rejects })],
    ["beside a listener that throws", combine(rejects, () => raise(cause))],
  ])("%s reaches the run", async (_name, onEvent) => {
    const work = asyncNode("Work", { exec: () => new Promise((resolve) => setTimeout(resolve, 0, 42)) });
    expect(await failureOf(work.run({}, { onEvent }))).toMatchObject({
      name: "ListenerError",
      cause,
      result: 42,
    });
  });
});

describe("combine", () => {
  it("feeds every listener when one throws, and the finished run reports the error", async () => {
    const { lines, onEvent } = capture();
    const cause = new Error("disk full");
    const flow = makeFlow(AsyncFlow, asyncNode("Work", { exec: () => 42 }));
    const failing = log({ logger: () => raise(cause) });
    const error = await failureOf<ListenerError>(
      flow.run({}, { onEvent: combine(failing, undefined, false, onEvent) }),
    );
    expect(error).toBeInstanceOf(ListenerError);
    expect(error).toMatchObject({ cause, result: 42 });
    expect(lines).toHaveLength(4);
  });

  it("keeps the error of each listener that throws", async () => {
    const onEvent = combine(
      () => raise("first"),
      () => raise("second"),
    );
    const { cause, message } = await failureOf<ListenerError>(asyncNode("Work").run({}, { onEvent }));
    expect((cause as AggregateError).errors).toEqual(["first", "second"]);
    expect(message).toContain("first; second");
  });

  it("passes each hook through the listeners that ask for that, the first outermost", async () => {
    const order: string[] = [];
    const around = (name: string): Listener =>
      Object.assign(() => undefined, { aroundHook: (call: () => unknown) => (order.push(name), call()) });
    const onEvent = combine(around("a"), () => undefined, around("b"));
    expect(await asyncNode("Work", { exec: () => 42 }).run({}, { onEvent })).toBe(42);
    expect(order).toEqual(["a", "b"]);
    expect(combine(log(), log()).aroundHook).toBeUndefined();
  });

  it("refuses what is no listener", () => {
    expect(() => combine({} as never)).toThrow("such as log() or trace.record");
  });
});
