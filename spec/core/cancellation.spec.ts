import { describe, expect, it, jest } from "@jest/globals";
import {
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncParallelBatchNode,
  BatchNode,
  Flow,
  TimeoutError,
  type Context,
} from "flow-nodes";
import { failureOf, forever, gate, raise, range, settle, spin } from "../support/async.js";
import { asyncNode, COLUMNS, make, makeFlow, syncNode } from "../support/nodes.js";
import { runProgram } from "../support/process.js";

const reason = { why: "the user left" };

describe.each(COLUMNS)("an aborted $column run", ({ node, flow }) => {
  it("runs nothing if the signal has fired already", async () => {
    const prep = jest.fn();
    const signal = AbortSignal.abort(reason);
    expect(await failureOf(() => flow(node("a", { prep })).run({}, { signal }))).toBe(reason);
    expect(prep).not.toHaveBeenCalled();
  });

  const hooks = ["prep", "exec", "exec again", "fallback", "post", "next lap"];
  it.each(hooks)("calls no further hook after an abort in %s", async (last) => {
    const controller = new AbortController();
    const calls: string[] = [];
    const call = (hook: string) => {
      calls.push(hook);
      if (hook === last) controller.abort(reason);
    };
    const looping = node(
      "a",
      {
        prep: () => call(calls.length === 0 ? "prep" : "next lap"),
        exec: (_, ctx) => raise(call(ctx.attempt === 1 ? "exec" : "exec again")),
        execFallback: () => call("fallback"),
        post: () => call("post"),
      },
      { maxAttempts: 2 },
    );
    looping.next(looping);
    expect(await failureOf(() => flow(looping).run({}, { signal: controller.signal }))).toBe(reason);
    await settle();
    expect(calls).toEqual(hooks.slice(0, hooks.indexOf(last) + 1));
  });

  it("notices its deadline between hooks that keep the thread busy", async () => {
    const post = jest.fn();
    const slow = node("slow", { exec: () => spin(30), post });
    const error = await failureOf(() => flow(slow).run({}, { timeoutMs: 20 }));
    expect(error).toBeInstanceOf(TimeoutError);
    expect(error.message).toMatch(/"Main".*timeoutMs is 20/);
    expect(post).not.toHaveBeenCalled();
  });

  it("cuts a retry wait short at the deadline", async () => {
    const failing = node("a", { exec: () => raise("no") }, { maxAttempts: 2, waitMs: 3_600_000 });
    expect(await failureOf(() => failing.run({}, { timeoutMs: 30 }))).toBeInstanceOf(TimeoutError);
  });

  it("ends a run that it is the parent of, at the outer deadline", async () => {
    const endless = node("endless", {}, { maxLoop: Infinity });
    endless.next(endless);
    const outer = node("outer", { exec: (_, ctx) => flow(endless).run({}, { parent: ctx }) });
    const error = await failureOf(() => outer.run({}, { timeoutMs: 20 }));
    expect(error).toBeInstanceOf(TimeoutError);
    expect(error.message).toContain('"outer"');
  });

  it("starts no run whose parent was aborted", async () => {
    const controller = new AbortController();
    const exec = jest.fn();
    const outer = node("outer", {
      exec: (_, ctx) => (controller.abort(reason), node("inner", { exec }).run({}, { parent: ctx })),
    });
    expect(await failureOf(() => outer.run({}, { signal: controller.signal }))).toBe(reason);
    expect(exec).not.toHaveBeenCalled();
  });
});

it.each(["prep", "exec", "execFallback", "post"])(
  "rejects at once, and fires ctx.signal, while %s ignores the signal",
  async (hook) => {
    const entered = gate<AbortSignal>();
    const hang = (...args: unknown[]) => (entered.open((args.at(-1) as Context).signal), forever());
    const hooks = { exec: () => raise("no"), execFallback: () => 1, [hook]: hang };
    const controller = new AbortController();
    const run = asyncNode("deaf", hooks).run({}, { signal: controller.signal });
    const signal = await entered.opened;
    controller.abort(reason);
    expect(signal.reason).toBe(reason);
    await expect(run).rejects.toBe(reason);
  },
);

it("never gives post a result that comes after the timeout", async () => {
  const late = gate();
  const post = jest.fn();
  const run = asyncNode("slow", { exec: () => late.opened, post }).run({}, { timeoutMs: 20 });
  await expect(run).rejects.toBeInstanceOf(TimeoutError);
  late.open();
  await settle();
  expect(post).not.toHaveBeenCalled();
});

it.each([BatchNode, AsyncBatchNode, AsyncParallelBatchNode])(
  "starts no further item of %p",
  async (Class) => {
    const controller = new AbortController();
    const started: number[] = [];
    const exec = (n: number) => started.push(n) === 3 && controller.abort(reason);
    const batch = make<BatchNode>(Class as never, "batch", { prep: () => range(10), exec });
    expect(await failureOf(() => batch.run({}, { signal: controller.signal }))).toBe(reason);
    await settle();
    expect(started).toEqual([0, 1, 2]);
  },
);

it("cancels a run inside a hook along with its parent, but not the other way round", async () => {
  const entered = gate<AbortSignal>();
  const inner = asyncNode("inner", { exec: (_, ctx) => (entered.open(ctx.signal), forever()) });
  const controller = new AbortController();
  const outer = asyncNode("outer", { exec: (_, ctx) => inner.run({}, { parent: ctx }) });
  const run = outer.run({}, { signal: controller.signal });
  const signal = await entered.opened;
  controller.abort(reason);
  await expect(run).rejects.toBe(reason);
  expect(signal.reason).toBe(reason);

  const patient = asyncNode("patient", {
    exec: (_, ctx) => inner.run({}, { parent: ctx, timeoutMs: 1 }),
    execFallback: () => "went on",
  });
  expect(await patient.run()).toBe("went on");
});

it("cancels a run inside an attempt when that attempt times out", async () => {
  const signals: AbortSignal[] = [];
  const inner = asyncNode("inner", { exec: (_, ctx) => (signals.push(ctx.signal), forever()) });
  const outer = asyncNode("outer", { exec: (_, ctx) => inner.run({}, { parent: ctx }) }, { timeoutMs: 20 });
  expect((await failureOf(outer.run())).cause).toBeInstanceOf(TimeoutError);
  expect(signals.map((signal) => signal.aborted)).toEqual([true]);
});

it("still fires the signal of a node that has ended, for a stream that the next one reads", async () => {
  const open = asyncNode("open", { exec: (_, ctx) => ctx.signal });
  const entered = gate<AbortSignal>();
  open.next(asyncNode("read", { exec: (_, ctx) => (entered.open(ctx.input as AbortSignal), forever()) }));
  const controller = new AbortController();
  const run = new AsyncFlow(open).run({}, { signal: controller.signal });
  const signal = await entered.opened;
  controller.abort(reason);
  await expect(run).rejects.toBe(reason);
  expect(signal.aborted).toBe(true);
});

it("signals the items in flight after hundreds have come and gone, in every run on that signal", async () => {
  const [controller, live] = [new AbortController(), [] as AbortSignal[]];
  const exec = (n: number, { signal }: Context) => (n === 0 || n === 299) && (live.push(signal), forever());
  const batch = make(AsyncParallelBatchNode, "batch", { prep: () => range(300), exec });
  const runs = range(2).map(() => failureOf(batch.run({}, { signal: controller.signal })));
  await asyncNode("quick").run({}, { signal: controller.signal });
  while (live.length < 4) await settle();
  controller.abort(reason);
  expect([...(await Promise.all(runs)), ...live.map((signal) => signal.reason)]).toEqual(
    Array(6).fill(reason),
  );
});

describe("a long run of instant hooks lets a timer fire", () => {
  function* endless() {
    for (;;) yield {};
  }
  const loop = (node: ReturnType<typeof syncNode>) => (node.next(node), node);
  const unbounded = { maxLoop: Infinity };
  it.each<[string, () => Pick<AsyncFlow, "run">]>([
    ["a loop", () => new AsyncFlow(loop(asyncNode("a", { exec: async () => 1 }, unbounded)))],
    ["a nested synchronous loop", () => new AsyncFlow(new Flow(loop(syncNode("a", {}, unbounded))))],
    ["a batch", () => make(AsyncBatchNode, "a", { prep: endless })],
    ["a parallel batch", () => make(AsyncParallelBatchNode, "a", { prep: endless, exec: async () => 1 })],
    ["a batch flow", () => makeFlow(AsyncBatchFlow, syncNode("a"), { prep: endless })],
    ["retries", () => asyncNode("a", { exec: () => raise("no") }, { maxAttempts: Infinity })],
  ])("in %s", async (_, build) => {
    const controller = new AbortController();
    setTimeout(() => controller.abort(reason), 5);
    await expect(build().run({}, { signal: controller.signal })).rejects.toBe(reason);
  });

  it("without a signal too", async () => {
    let hasFired = false;
    setTimeout(() => (hasFired = true), 1);
    const poll = syncNode("poll", { post: () => (hasFired ? "done" : "again") }, unbounded);
    poll.on("again").to(poll);
    poll.on("done").end();
    expect(await new AsyncFlow(poll).run()).toBe("done");
  });
});

// Jest keeps unhandled rejections and process warnings from a spec, so this takes a process of its own.
it("leaves no timer, listener, warning or unhandled rejection, however a run ends", async () => {
  const { code, stdout, stderr } = await runProgram("spec/core/programs/leftovers.ts");
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  const report = JSON.parse(stdout) as Record<string, { timers: number; listeners: number }>;
  expect(Object.keys(report).length).toBeGreaterThan(10);
  for (const [name, left] of Object.entries(report)) {
    expect({ name, ...left }).toEqual({ name, timers: 0, listeners: 0 });
  }
});

it("gives a signal that has fired to a hook that first asks for it after the cancellation", async () => {
  const controller = new AbortController();
  let reason: unknown;
  const node = asyncNode("a", { exec: (_, ctx) => (controller.abort("stop"), (reason = ctx.signal.reason)) });
  expect([await failureOf(node.run({}, { signal: controller.signal })), reason]).toEqual(["stop", "stop"]);
});

it("rejects a ctx.lock that is waiting when its run is cancelled", async () => {
  const [controller, shared, locked] = [new AbortController(), {}, gate<unknown>()];
  const holder = gate();
  const holding = asyncNode("holder", { post: () => holder.opened }).run(shared);
  const waiting = asyncNode("a", { exec: (_, ctx) => failureOf(() => ctx.lock(() => 1)).then(locked.open) });
  const running = failureOf(waiting.run(shared, { signal: controller.signal }));
  controller.abort("stop");
  expect([await running, await locked.opened]).toEqual(["stop", "stop"]);
  holder.open();
  await holding;
});

it("refuses a copy of ctx as a parent", async () => {
  const node = asyncNode("a", { exec: (_, ctx) => asyncNode("b").run({}, { parent: { ...ctx } }) });
  expect((await failureOf(node.run())).message).toContain("the ctx that a hook was given");
});
