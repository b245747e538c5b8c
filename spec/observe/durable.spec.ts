import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncBatchNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  SleepNode,
  type Context,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { combine, createTrace, loadTrace, log, progress } from "flow-nodes/observe";
import { failureOf, raise, range } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { labelsOf, rowsIn } from "./support.js";

/** Three passes that each classify and then ask. Pass 1 fails until `mend` is called. */
function tickets() {
  let isBroken = true;
  const exec = (_: unknown, { index }: Context) =>
    index !== 1 || !isBroken || raise(new TypeError("fetch failed", { cause: new Error("refused") }));
  const classify = asyncNode("Classify", { exec });
  classify.next(make(AskNode, "Approve", { prep: () => "SECRET question" }));
  const prep = () => range(3).map((ticket) => ({ ticket }));
  const each = makeFlow(AsyncParallelBatchFlow, classify, { prep }, { name: "Each", failFast: false });
  each.next(asyncNode("Save"));
  const flow = makeFlow(AsyncFlow, each);
  const store = memoryStore();
  const runs = durable(flow, { store });
  const answerAll = async () => {
    for (const { id } of (await runs.get("job"))?.questions ?? []) await runs.answer("job", id, true);
  };
  async function read(payloads = false) {
    const reader = durable(flow, { store });
    return loadTrace(reader.follow("job"), { run: await reader.get("job"), payloads });
  }
  const labels = async () => labelsOf((await read()).diagram({ flow })).join();
  return { runs, read, labels, answerAll, mend: () => (isBroken = false) };
}

describe("a durable run, read from its store", () => {
  it("shows where it stands through pauses, a failure and its repair", async () => {
    const { runs, read, labels, answerAll, mend } = tickets();
    await runs.start("job", {});
    expect(await labels()).toBe("Each each item paused,Classify failed,Approve paused,Save");
    await failureOf(answerAll());
    expect(await labels()).toBe("Each each item failed,Classify failed,Approve,Save");
    expect((await read()).report()).toContain('"causes":["Error: refused"]');
    mend();
    await runs.start("job");
    await answerAll();
    expect(await labels()).toBe("Each each item,Classify failure handled,Approve,Save");
    const trace = await read();
    expect(trace.stats()).toMatchObject({
      items: 3,
      failures: 1,
      nodes: { Classify: { runs: 4 }, Approve: { runs: 3 } },
    });
    expect(trace.report()).toContain("<dt>resumes</dt><dd>4</dd>");
  });

  it("holds its open questions only when asked to", async () => {
    const { runs, read } = tickets();
    await runs.start("job", {});
    expect((await read()).report()).not.toContain("SECRET");
    expect((await read(true)).report()).toContain("SECRET question");
  });

  it("takes the time between a run and its fork for no work", async () => {
    const first = asyncNode("First");
    first.next(asyncNode("Second"));
    const flow = makeFlow(AsyncFlow, first);
    const runs = durable(flow, { store: memoryStore() });
    await runs.start("job", {});
    await new Promise((resolve) => setTimeout(resolve, 20));
    await runs.fork("job", "copy", { before: "Main/Second" });
    const [source, fork] = [await loadTrace(runs.follow("job")), await loadTrace(runs.follow("copy"))];
    expect(fork.runs()).toMatchObject([{ status: "paused" }]);
    expect(fork.stats().totalMs).toBeLessThanOrEqual(source.stats().totalMs);
  });

  it("says when it wakes, and that it was cancelled", async () => {
    const flow = makeFlow(AsyncFlow, make(SleepNode, "Rest", { prep: () => new Date("2999-01-01") }));
    const runs = durable(flow, { store: memoryStore() });
    const read = async () => loadTrace(runs.follow("job"), { run: await runs.get("job") });
    await runs.start("job", {});
    expect((await read()).report()).toContain("wakes 2999-01-01 00:00:00 UTC");
    expect(rowsIn((await read()).report()).at(-1)).toMatchObject({
      facts: { "Run wakes": "2999-01-01 00:00:00 UTC" },
    });
    await runs.cancel("job");
    expect(labelsOf((await read()).diagram({ flow }))).toEqual(["Rest cancelled"]);
  });
});

describe("a listener of one call of a durable run", () => {
  it("says that a resumed call is only part of its run", async () => {
    let isBroken = true;
    const load = asyncNode("Load");
    const exec = (item: number) => item < 7 || !isBroken || raise("no");
    load.next(make(AsyncBatchNode, "Each", { prep: () => range(10), exec }));
    const flow = makeFlow(AsyncFlow, load);
    const runs = durable(flow, { store: memoryStore() });
    const [trace, lines] = [createTrace(), [] as string[]];
    const onEvent = combine(trace.record, log({ logger: (line) => lines.push(line) }));
    await failureOf(runs.start("job", {}, { onEvent }));
    expect(trace.report({ flow }) + lines.join()).not.toContain("resumed");
    isBroken = false;
    await runs.start("job", {}, { onEvent });
    const html = trace.report({ flow });
    for (const part of [
      "Part of a resumed run",
      ">not in this call<",
      '"note":"3 items"',
      "ended 7 of those",
    ])
      expect(html).toContain(part);
    expect(lines.join()).toContain(", resumed)");
    expect((await loadTrace(runs.follow("job"))).report({ flow })).not.toContain("Part of a resumed run");
  });

  it("logs a wait as paused", async () => {
    const lines: string[] = [];
    const onEvent = log({ logger: (line) => lines.push(line.replace(/ after .*/, "")) });
    await durable(makeFlow(AsyncFlow, new AskNode()), { store: memoryStore() }).start("job", {}, { onEvent });
    expect(lines.slice(2)).toEqual(["  ■ AskNode paused", "■ Main paused"]);
  });

  it("counts the items and fallbacks of earlier calls in its progress", async () => {
    let isBroken = true;
    const hooks = {
      prep: () => range(10),
      exec: (item: number) => (item === 2 || (item === 7 && isBroken) ? raise("no") : item),
      execFallback: (item: number) => (item === 2 ? 0 : raise("no")),
    };
    const runs = durable(makeFlow(AsyncFlow, make(AsyncBatchNode, "Each", hooks)), { store: memoryStore() });
    await failureOf(runs.start("job", {}));
    isBroken = false;
    let text = "";
    await runs.start("job", {}, { onEvent: progress({ stream: { write: (line) => (text += line) } }) });
    expect(text).toMatch(/^Each: 10\/10 \(100%\), \S+, 1 failed, resumed at 7, took /);
  });

  it("has the payloads of a step that began in an earlier call", async () => {
    const runs = durable(makeFlow(AsyncFlow, make(AskNode, "Ask", { prep: () => "Ship?" })), {
      store: memoryStore(),
    });
    const { questions } = await runs.start("job", {});
    const trace = createTrace({ payloads: true });
    await runs.answer("job", questions[0]?.id as string, "yes", { onEvent: trace.record });
    expect(trace.report()).toContain('"payloads":{"Prepared":"Ship?","Answer":"yes"}');
  });
});
