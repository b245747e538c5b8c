import { Writable } from "node:stream";
import { describe, expect, it } from "@jest/globals";
import xterm from "@xterm/headless";
import { AsyncBatchFlow, AsyncBatchNode, AsyncFlow, BatchNode, type FlowEvent } from "flow-nodes";
import { progress } from "flow-nodes/observe";
import { failureOf, forever, gate, raise, range, settle, spin } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { runProgram } from "../support/process.js";
import { failingBatch } from "./support.js";

function output(isTTY = false, columns = 80) {
  let text = "";
  const write = (chunk: Buffer, _: unknown, done: () => void): void => {
    text += chunk.toString();
    done();
  };
  const stream = Object.assign(new Writable({ write }), { isTTY, columns });
  return { stream, text: () => text, screen: () => screenOf(text, columns) };
}

/** What a terminal shows after `text`. */
async function screenOf(text: string, cols = 80): Promise<string[]> {
  const terminal = new xterm.Terminal({ cols, rows: 10, convertEol: true, allowProposedApi: true });
  await new Promise<void>((resolve) => terminal.write(text, resolve));
  const { active } = terminal.buffer;
  const lines = range(active.length).map((row) => active.getLine(row)?.translateToString(true));
  terminal.dispose();
  return lines.join("\n").trimEnd().split("\n");
}

describe("progress, when the stream is no terminal", () => {
  it("prints the count, rate, failures and time left at intervals, and a last line", () => {
    const { stream, text } = output();
    const onEvent = progress({ stream });
    const send = (seconds: number, path: string, event: object) =>
      onEvent({ node: "Fetch", runId: 1, parent: "Main", path, time: seconds * 1000, ...event } as FlowEvent);
    send(0, "Main", { type: "run:start", parent: undefined });
    send(0, "Main/Fetch", { type: "node:start", kind: "batch" });
    for (const index of range(24)) {
      const item = {
        parent: "Main/Fetch",
        index,
        done: index + 1,
        failed: 0,
        resumed: 0,
        total: 24,
        durationMs: 500,
      };
      if (index === 12) send(index / 2, "Main/Fetch[12]", { ...item, type: "node:fallback" });
      send((index + 1) / 2, `Main/Fetch[${index}]`, { ...item, type: "item:end" });
    }
    send(12, "Main/Fetch", { type: "node:end" });
    expect(text().split("\n")).toEqual([
      "Fetch: 10/24 (41%), 2/s, 7 s left",
      "Fetch: 20/24 (83%), 2/s, 1 failed, 2 s left",
      "Fetch: 24/24 (100%), 2/s, 1 failed, took 12 s",
      "",
    ]);
  });

  it("takes the rate of a resumed batch from this call's items, and keeps the earlier failures", () => {
    const { stream, text } = output();
    const onEvent = progress({ stream });
    const send = (seconds: number, path: string, event: object) =>
      onEvent({ node: "Fetch", runId: 1, parent: "Main", path, time: seconds * 1000, ...event } as FlowEvent);
    send(0, "Main", { type: "run:start", parent: undefined });
    send(0, "Main/Fetch", { type: "node:start", kind: "batch" });
    for (const count of [1, 2, 3, 4, 5]) {
      const counts = { done: 897 + count, failed: 3, resumed: 900, total: 1000 };
      send(count, `Main/Fetch[${899 + count}]`, {
        type: "item:end",
        parent: "Main/Fetch",
        durationMs: 1000,
        ...counts,
      });
    }
    expect(text()).toBe("Fetch: 905/1,000 (90%), 1/s, 3 failed, resumed at 900, 1 min 35 s left\n");
  });

  it("counts the failed items of a batch that goes on", async () => {
    const { stream, text } = output();
    await failingBatch().run({}, { onEvent: progress({ stream, intervalMs: 1e6 }) });
    expect(text()).toMatch(/^Each: 5\/5 \(100%\), \S+, 2 failed, took .*\n$/);
  });

  it("counts an item once whose fallback fails too", async () => {
    const { stream, text } = output();
    const hooks = { prep: () => [1], exec: () => raise("no"), execFallback: () => raise("nor this") };
    await failureOf(make(AsyncBatchNode, "Each", hooks).run({}, { onEvent: progress({ stream }) }));
    expect(text()).toContain(", 1 failed, ");
  });

  it("counts a source of unknown length, and says when a failure stopped it", async () => {
    const { stream, text } = output();
    const hooks = { prep: () => range(9).values(), exec: (item: number) => item < 3 || raise("no") };
    const node = make(AsyncBatchNode, "Read", hooks, { maxAttempts: 2 });
    await failureOf(node.run({}, { onEvent: progress({ stream, intervalMs: 1e6 }) }));
    expect(text()).toMatch(/^Read: 3 done, \S+, 1 failed, 1 retry, stopped after .*\n$/);
  });

  it("follows a batch flow's passes, and leaves out the short batches inside them", async () => {
    const { stream, text } = output();
    const hooks = { prep: () => [1, 2], exec: () => raise("no"), execFallback: () => 0 };
    const flow = makeFlow(AsyncBatchFlow, make(AsyncBatchNode, "Inner", hooks), { prep: () => [{}, {}, {}] });
    await flow.run({}, { onEvent: progress({ stream, intervalMs: 1e6 }) });
    expect(text()).toMatch(/^Main: 3\/3 \(100%\), \S+, 3 failed, took .*\n$/);
  });

  it("prints nothing for a run without a batch", async () => {
    const { stream, text } = output();
    await makeFlow(AsyncFlow, asyncNode("Plain")).run({}, { onEvent: progress({ stream }) });
    expect(text()).toBe("");
  });
});

describe("progress, on a terminal", () => {
  it("gives overlapping batches a bar each, and leaves a line for each", async () => {
    const { stream, screen } = output(true);
    const gates = [gate(), gate()];
    const runs = gates.map(({ opened }, number) => {
      const exec = (item: number) => (item === 0 ? spin(110) : opened);
      return make(AsyncBatchNode, `Job${number}`, { prep: () => [0, 1], exec }).run(
        {},
        { onEvent: progress({ stream }) },
      );
    });
    await settle();
    const bar = (name: string) =>
      expect.stringMatching(new RegExp(`^${name} █{12}░{12} 1/2 \\(50%\\), .* left$`));
    const line = (name: string) =>
      expect.stringMatching(new RegExp(`^${name}: 2/2 \\(100%\\), \\S+, took \\S+ \\w+$`));
    expect(await screen()).toEqual([bar("Job0"), bar("Job1")]);
    gates[0]?.open();
    await runs[0];
    expect(await screen()).toEqual([line("Job0"), bar("Job1")]);
    gates[1]?.open();
    await runs[1];
    expect(await screen()).toEqual([line("Job0"), line("Job1")]);
  });

  it("draws over nothing that the program writes, also in the middle of a line", async () => {
    const { stream, screen } = output(true);
    const { write } = stream;
    const texts = ["One\n", "Tw", "o\nThree\n"];
    const exec = (text: string) => (stream.write(text), spin(110));
    make(BatchNode, "Talk", { prep: () => texts, exec }).run({}, { onEvent: progress({ stream }) });
    expect(await screen()).toEqual(["One", "Two", "Three", expect.stringMatching(/^Talk: 3\/3/)]);
    expect(stream.write).toBe(write);
  });

  it("moves during a synchronous batch", () => {
    const { stream, text } = output(true);
    make(BatchNode, "Crunch", { prep: () => range(3), exec: () => spin(110) }).run(
      {},
      { onEvent: progress({ stream }) },
    );
    expect(text()).toMatch(/█{8}░{16} 1\/3.*█{16}░{8} 2\/3/s);
  });

  it("takes its bar down when the run is cancelled", async () => {
    const { stream, screen } = output(true);
    const controller = new AbortController();
    const node = make(AsyncBatchNode, "Stuck", { prep: () => [1], exec: forever });
    const run = node.run({}, { signal: controller.signal, onEvent: progress({ stream }) });
    controller.abort();
    await failureOf(run);
    expect(await screen()).toEqual([expect.stringMatching(/^Stuck: cancelled after/)]);
  });

  it("lets log's lines pass above the bar on stderr, and the process exit", async () => {
    const { code, stderr } = await runProgram("spec/observe/programs/bar-and-log.ts");
    expect(code).toBe(0);
    expect(stderr).toContain("░");
    expect((await screenOf(stderr)).map((line) => line.replace(/[\d.,]+( m?s|\/s|\/min)/g, "T"))).toEqual([
      "▶ AsyncFlow (run 1)",
      "  ▶ Fetch",
      "    ↻ Fetch[1] attempt 1 failed, retry: Error: busy",
      "  ✔ Fetch T, 3 items",
      "Fetch: 3/3 (100%), T, 1 retry, took T",
      "✔ AsyncFlow T",
    ]);
  });
});
