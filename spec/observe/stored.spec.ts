import { describe, expect, it } from "@jest/globals";
import { AskNode, AsyncBatchNode, AsyncFlow, AsyncParallelBatchFlow, type FlowEvent } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { loadTrace } from "flow-nodes/observe";
import { range } from "../support/async.js";
import { asyncNode, makeFlow } from "../support/nodes.js";
import { describeInChromium, labelsOf, rowsIn } from "./support.js";

const DAY = 86_400_000;

describe("a trace of stored events", () => {
  const each = new AsyncBatchNode({ name: "Each" });
  each.next(new AskNode({ name: "Approve" })).next(asyncNode("Ship"));
  const flow = new AsyncFlow(each, { name: "Main" });

  function event(time: number, type: string, path: string, details = {}): FlowEvent {
    const [, parent, node = "Main"] = /^(.*)\/(\w+)$/.exec(path) ?? /^(.*\/(\w+))\[/.exec(path) ?? [];
    return { type, time, path, parent, node, runId: Math.floor(time / DAY), ...details } as FlowEvent;
  }
  const cause = { name: "TypeError", message: "fetch failed", cause: { name: "Error", message: "refused" } };
  const error = () => ({ name: "NodeError", message: "Each[1] failed", cause });
  const item = { index: 0, total: 2, durationMs: 10, attempts: 1, done: 1, failed: 0, resumed: 0 };
  const failed = [
    event(0, "run:start", "Main"),
    event(0, "node:start", "Main/Each", { kind: "batch" }),
    event(10, "item:end", "Main/Each[0]", item),
    event(20, "item:error", "Main/Each[1]", { ...item, failed: 1, error: error() }),
    event(20, "node:error", "Main/Each", { next: [], error: error() }),
    event(20, "run:end", "Main", { status: "failed", error: error() }),
  ];
  const killed = [
    ...failed,
    event(DAY, "run:start", "Main"),
    event(DAY, "node:start", "Main/Each", { kind: "batch" }),
  ];
  const paused = [
    ...killed,
    event(2 * DAY, "run:start", "Main"),
    event(2 * DAY, "node:start", "Main/Each", { kind: "batch" }),
    event(2 * DAY + 10, "item:end", "Main/Each[1]", { ...item, index: 1, done: 2, resumed: 1 }),
    event(2 * DAY + 10, "node:end", "Main/Each", { next: ["Approve"] }),
    event(2 * DAY + 10, "node:start", "Main/Approve", { kind: "node" }),
    event(2 * DAY + 10, "run:end", "Main", { status: "paused" }),
  ];
  const completed = [
    ...paused,
    event(5 * DAY + 10, "run:start", "Main"),
    event(5 * DAY + 10, "node:start", "Main/Approve", { kind: "node" }),
    event(5 * DAY + 10, "node:end", "Main/Approve", { next: ["Ship"] }),
    event(5 * DAY + 10, "node:start", "Main/Ship", { kind: "node" }),
    event(5 * DAY + 15, "node:end", "Main/Ship", { next: [] }),
    event(5 * DAY + 15, "run:end", "Main", { status: "succeeded" }),
  ];

  it.each([
    ["failed", failed, undefined, ["Each failed", "Approve", "Ship"]],
    ["running", killed, undefined, ["Each running", "Approve", "Ship"]],
    ["paused", paused, undefined, ["Each failure handled", "Approve paused", "Ship"]],
    ["cancelled", paused, { status: "cancelled" }, ["Each failure handled", "Approve cancelled", "Ship"]],
    ["succeeded", completed, { status: "completed" }, ["Each failure handled", "Approve", "Ship"]],
  ])("shows where a run stands: %s", async (status, events, run, labels) => {
    const trace = await loadTrace(events, { run });
    expect(trace.runs()).toMatchObject([{ status }]);
    expect(labelsOf(trace.diagram({ flow }))).toEqual(labels);
  });

  it("counts each item and wait once, and no time between calls", async () => {
    expect((await loadTrace(completed)).stats()).toMatchObject({
      totalMs: 35,
      items: 2,
      failures: 1,
      nodes: { Each: { runs: 2, durationMs: 30 }, Approve: { runs: 1, durationMs: 0 } },
    });
  });

  const begun = [event(0, "run:start", "Main"), event(0, "node:start", "Main/Step", { kind: "node" })];

  it("gives a wait its whole length, and does not say that a node whose process died has waited", async () => {
    const resumed = [
      event(5000, "run:start", "Main"),
      event(5000, "node:start", "Main/Step", { kind: "node" }),
    ];
    const pause = event(3000, "run:end", "Main", { status: "paused" });
    expect((await loadTrace([...begun, pause, ...resumed])).report()).toContain('"note":"waited 5 s"');
    expect((await loadTrace([...begun, ...resumed])).report()).toContain('"note":"5 s between calls"');
  });

  const rowsOf = async (events: FlowEvent[]) => rowsIn((await loadTrace(events)).report());
  const pause = event(10, "run:end", "Main", { status: "paused" });
  const resume = [event(5010, "run:start", "Main"), event(5010, "node:start", "Main/Step", { kind: "node" })];

  it("counts no time between the last event and a cancellation as work", async () => {
    const details = { status: "failed", error: { name: "CancelledError" }, durationMs: 0 };
    const cancel = event(2000, "run:end", "Main", details);
    expect((await rowsOf([...begun, cancel]))[1]).toMatchObject({
      status: "cancelled",
      ms: 0,
      note: "2 s between calls",
    });
    expect((await loadTrace([...begun, cancel])).stats().totalMs).toBe(0);
    expect((await rowsOf([...begun, pause, cancel]))[1]).toMatchObject({ ms: 10, note: "waited 2 s" });
  });

  it("does not say that a node has waited for as long as the steps inside it worked", async () => {
    const inner = event(0, "node:start", "Main/Step/Ask", { kind: "node" });
    const notes = (await rowsOf([...begun, inner, pause, ...resume])).map(({ label, note }) => [label, note]);
    expect(Object.fromEntries(notes)).toMatchObject({ Step: "5 s between calls", Ask: "waited 5 s" });
  });

  it("starts a resumed attempt at the resume, though the wait before it was longer", async () => {
    const retry = event(5, "node:retry", "Main/Step", { attempt: 1, waitMs: 60_000, error: cause });
    const rows = await rowsOf([
      ...begun,
      retry,
      pause,
      ...resume,
      event(5310, "node:end", "Main/Step", { next: [] }),
    ]);
    expect(rows.find(({ label }) => label === "attempt 2")).toMatchObject({ ms: 300 });
  });

  it("names the next node of a fork, and counts its pause from when it was made", async () => {
    const fork = [
      ...begun,
      event(10, "node:end", "Main/Step", { next: ["Ship"] }),
      event(4010, "run:end", "Main", { status: "paused", durationMs: 0 }),
    ];
    expect((await loadTrace(fork)).report()).toContain("next: Ship");
    expect((await loadTrace(paused)).report()).not.toContain("next:");
    expect((await rowsOf([...fork, event(5010, "run:start", "Main")])).at(-1)?.note).toBe(
      "paused, 1 s earlier",
    );
  });

  it("holds a question only when asked for payloads", async () => {
    const run = { status: "paused", questions: [{ id: "Main/Approve", question: "SECRET" }] };
    expect((await loadTrace(paused, { run })).report()).not.toContain("SECRET");
    expect((await loadTrace(paused, { run, payloads: true })).report()).toContain("SECRET");
  });

  it("refuses what is not a run's events from the first", async () => {
    await expect(loadTrace("order-7" as never)).rejects.toThrow("such as runs.follow(id)");
    await expect(loadTrace([])).rejects.toThrow("no events");
    await expect(loadTrace(paused.slice(1))).rejects.toThrow("from its first");
  });

  describeInChromium("in a browser", (browser) => {
    it("shows the resumes, the wait, and the causes of an earlier failure", async () => {
      const page = await browser().newPage();
      const texts = (selector: string) => page.locator(selector).allTextContents();
      await page.setContent((await loadTrace(completed)).report({ flow }));
      await page.locator("#details h2").waitFor();
      expect(await texts(".note.gap, .note.node")).toEqual([
        "failed, 24 h 0 min earlier",
        "interrupted, 24 h 0 min earlier",
        "paused, 3 d 0 h earlier",
        "waited 3 d 0 h",
      ]);
      expect(await texts("#details .error")).toEqual(["TypeError: fetch failed\ncaused by Error: refused"]);
      expect(await texts("#details h2, #details .badge")).toEqual(["Each[1]", "failed, handled"]);
      await page.close();
    });

    it("counts and lists the passes that wait, and keeps a phone's details in view", async () => {
      const ask = new AskNode({ name: "ApproveTheRefundForCustomer" });
      const prep = () => range(8).map((ticket) => ({ ticket }));
      const runs = durable(makeFlow(AsyncParallelBatchFlow, ask, { prep }), { store: memoryStore() });
      const { questions } = await runs.start("job", {});
      await runs.answer("job", questions[0]?.id as string, true);
      const page = await browser().newPage({ viewport: { width: 390, height: 664 } });
      await page.setContent((await loadTrace(runs.follow("job"))).report());
      expect((await page.locator("#details h2").boundingBox())?.y).toBeLessThan(640);
      expect(await page.locator(".caption").textContent()).toBe("8× · 7 paused");
      expect(await page.locator("nav").textContent()).toContain("and 6 more");
      await page.selectOption("#filter", "open");
      expect(await page.locator("#rows").getAttribute("style")).toBe(`height: ${(1 + 2 * 7) * 24}px;`);
      await page.close();
    });

    it.each([
      [390, 664],
      [390, 844],
      [1280, 800],
    ])(
      "opens at %i by %i with the heading, the waiting step and its details in view",
      async (width, height) => {
        const start = asyncNode("Start");
        let last = start;
        for (const n of range(30)) last = last.next(asyncNode(`Check${n}`));
        last.next(new AskNode({ name: "Approve" }));
        const runs = durable(new AsyncFlow(start), { store: memoryStore() });
        await runs.start("order-7", {});
        const trace = await loadTrace(runs.follow("order-7"), { run: await runs.get("order-7") });
        const page = await browser().newPage({ viewport: { width, height } });
        await page.setContent(trace.report());
        await page.locator("#details h2").waitFor();
        const seen =
          await page.evaluate(`["h1", '[aria-selected="true"] .label > :last-child', "#details h2"].map((selector) => {
        const { x, y, height } = document.querySelector(selector).getBoundingClientRect();
        return document.elementFromPoint(x + 2, y + height / 2)?.textContent;
      })`);
        await page.close();
        expect(seen).toEqual(["AsyncFlow", "pprove", "Approve"]);
      },
    );
  });
});
