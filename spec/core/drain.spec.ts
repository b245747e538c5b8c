import { getEventListeners, once } from "node:events";
import { describe, expect, it } from "@jest/globals";
import fc from "fast-check";
import {
  AskNode,
  AsyncBatchNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  BatchNode,
  Flow,
  rateLimit,
  SleepNode,
  type Wirable,
} from "flow-nodes";
import { failureOf, forever, gate, raise, range, settle, spin } from "../support/async.js";
import { asyncNode, COLUMNS, make, makeFlow, syncNode, type Hooks } from "../support/nodes.js";

const HOUR = 3_600_000;

function draining() {
  const controller = new AbortController();
  return { options: { drain: controller.signal }, drain: () => controller.abort("drained") };
}
const note = (name: string) => ({ post: (log: string[]) => void log.push(name) });

describe.each(COLUMNS)("draining a $column flow", ({ node, flow }) => {
  it.each(["prep", "exec"])("in %s lets that node finish, and starts no other", async (hook) => {
    const { options, drain } = draining();
    const a = node("a", {
      [hook]: drain,
      post: (log: unknown[], _p, _r, ctx) => void log.push(ctx.signal.aborted),
    });
    a.next(node("b", { prep: (log: string[]) => log.push("b") }));
    const log: unknown[] = [];
    expect([await failureOf(() => flow(a).run(log, options)), log]).toEqual(["drained", [false]]);
    expect(getEventListeners(options.drain, "abort")).toEqual([]);
  });

  it("before it starts runs nothing", async () => {
    const { options, drain } = draining();
    const log: string[] = [];
    drain();
    expect([await failureOf(() => flow(node("a", note("a"))).run(log, options)), log]).toEqual([
      "drained",
      [],
    ]);
  });

  it("in its last node leaves nothing undone, so it succeeds", async () => {
    const { options, drain } = draining();
    expect(await flow(node("a", { exec: () => (drain(), "done") })).run({}, options)).toBe("done");
  });

  it("starts no further attempt, and no fallback in its place", async () => {
    const { options, drain } = draining();
    const log: string[] = [];
    const hooks = {
      exec: () => (log.push("exec"), drain(), raise("no")),
      execFallback: () => log.push("fallback"),
    };
    const run = () => flow(node("a", hooks, { maxAttempts: 3 })).run({}, options);
    expect([await failureOf(run), log]).toEqual(["drained", ["exec"]]);
  });

  it("is no failure for an error edge to catch", async () => {
    const { options, drain } = draining();
    const a = node("a", { exec: drain });
    a.next(node("b"));
    const inner = flow(a);
    inner.onError().to(node("handler", note("handler")));
    const log: string[] = [];
    expect([await failureOf(() => flow(inner).run(log, options)), log]).toEqual(["drained", []]);
  });
});

describe("a drain", () => {
  it.each(["throws", "ends"])(
    "lets a batch's items finish when its source %s for the signal",
    async (how) => {
      const { options, drain } = draining();
      const [go, done] = [gate(), [] as unknown[]];
      const batch = make<AsyncParallelBatchNode>(AsyncParallelBatchNode, "Work", {
        async *prep() {
          yield* [1, 2];
          await once(options.drain, "abort");
          if (how === "throws") raise(new Error("The operation was aborted"));
        },
        exec: (job, ctx) => go.opened.then(() => done.push([job, ctx.signal.aborted])),
        post: () => done.push("post"),
      });
      const ended = failureOf(batch.run({}, options));
      for (const act of [drain, go.open]) await settle().then(() => act());
      expect(await ended).toBe("drained");
      expect(done).toEqual([1, 2].map((job) => [job, false]));
    },
  );

  it("waits for the items in flight, and starts no other", async () => {
    const { options, drain } = draining();
    const ended: number[] = [];
    const exec = async (n: number) => (n === 2 && drain(), await settle(3 - n), ended.push(n));
    const batch = make(AsyncParallelBatchNode, "batch", { prep: () => range(9), exec }, { concurrency: 3 });
    expect([await failureOf(batch.run({}, options)), ended.sort()]).toEqual(["drained", [0, 1, 2]]);
  });

  it("starts no item that was only waiting for the event loop", async () => {
    const { options, drain } = draining();
    let late = 0;
    const exec = () => (options.drain.aborted && late++, spin(1));
    setImmediate(drain);
    await failureOf(
      make(AsyncParallelBatchNode, "batch", { prep: () => range(5000), exec }).run({}, options),
    );
    expect(late).toBe(0);
  });

  it("ends a run whose branches are held back by maxParallel", async () => {
    const { options, drain } = draining();
    const [start, a] = [syncNode("start"), asyncNode("a", { exec: async () => drain() })];
    start.next([new AsyncFlow(a), asyncNode("b")]);
    a.next(asyncNode("after"));
    expect(await failureOf(new AsyncFlow(start, { maxParallel: 1 }).run({}, options))).toBe("drained");
  });

  it("closes a lazy source, and works on every item that it has pulled", async () => {
    const { options, drain } = draining();
    const log: unknown[] = [];
    async function* prep() {
      try {
        for (let n = 0; ; n++) yield (await settle(1), n === 1 && drain(), n);
      } finally {
        log.push("closed");
      }
    }
    await failureOf(make(AsyncBatchNode, "batch", { prep, exec: (n) => log.push(n) }).run({}, options));
    await settle();
    expect(log).toEqual([0, 1, "closed"]);
  });

  it.each([
    ["synchronous", BatchNode, {}],
    ["asynchronous", AsyncBatchNode, { waitMs: 2, limiter: rateLimit({ limit: 1, intervalMs: 2 }) }],
  ])("lets a pulled item of a %s batch have its retries and its fallback", async (_, Batch, more) => {
    const { options, drain } = draining();
    const log: unknown[] = [];
    const hooks: Hooks = {
      *prep() {
        yield* ["a", "b"];
      },
      exec: (item) => (log.push(item), drain(), raise("no")),
      execFallback: () => log.push("fallback"),
    };
    const batch = make<BatchNode>(Batch as never, "batch", hooks, { maxAttempts: 2, ...more });
    expect([await failureOf(() => batch.run({}, options)), log]).toEqual(["drained", ["a", "a", "fallback"]]);
  });

  it.each<[string, () => Wirable]>([
    ["a retry wait", () => asyncNode("a", { exec: () => raise("no") }, { maxAttempts: 2, waitMs: HOUR })],
    [
      "a limiter",
      () =>
        make(
          AsyncParallelBatchNode,
          "a",
          { prep: () => range(3), exec: () => 1 },
          { limiter: rateLimit({ limit: 1, intervalMs: HOUR }) },
        ),
    ],
    ["a sleep", () => make(SleepNode, "a", { prep: () => HOUR })],
    ["a question", () => make(AskNode, "a")],
    ["a question with a timeout", () => make(AskNode, "a", {}, { timeoutMs: HOUR })],
  ])("does not sit out %s", async (_, build) => {
    const { options, drain } = draining();
    const running = failureOf(makeFlow(AsyncFlow, build()).run({}, { ...options, onAsk: forever }));
    await settle();
    drain();
    expect(await running).toBe("drained");
  });

  it("lets a hook finish its inner run", async () => {
    const { options, drain } = draining();
    const first = syncNode("first", { exec: drain });
    first.next(syncNode("second", note("second")));
    const log: string[] = [];
    const a = asyncNode("a", { exec: (_, ctx) => new Flow(first).run(log, { parent: ctx }), ...note("a") });
    a.next(syncNode("b", note("b")));
    await failureOf(new AsyncFlow(a).run(log, options));
    expect(log).toEqual(["second", "a"]);
  });

  it("gives way to a failure, and to the signal", async () => {
    const [{ options, drain }, controller, late] = [draining(), new AbortController(), gate()];
    const run = (exec: () => unknown) =>
      failureOf(asyncNode("a", { exec }).run({}, { ...options, signal: controller.signal }));
    const [failing, stuck] = [run(() => late.opened.then(() => raise("no"))), run(forever)];
    drain();
    late.open();
    expect((await failing).cause).toBe("no");
    controller.abort("stop");
    expect(await stuck).toBe("stop");
  });

  it("at any moment finishes each node that has begun, begins none, and ends the run", async () => {
    const shape = fc.record({
      moment: fc.nat(84),
      turns: fc.array(fc.nat(2), { minLength: 5, maxLength: 5 }),
      maxParallel: fc.constantFrom(1, 2, Infinity),
      concurrency: fc.integer({ min: 1, max: 3 }),
      failFast: fc.boolean(),
      isLazy: fc.boolean(),
    });
    const property = fc.asyncProperty(shape, async ({ moment, turns, maxParallel, isLazy, ...batch }) => {
      const { options, drain } = draining();
      const open = new Set<string>();
      const late: string[] = [];
      let calls = 0;
      const tick = () => (calls++ === moment && drain(), settle(turns[calls % turns.length]));
      const [start, a, b, c, d, e, join] = range(7).map((n) =>
        asyncNode(`n${n}`, {
          prep: (_, { path }) => (options.drain.aborted && late.push(path), open.add(path), tick()),
          exec: tick,
          post: (_s, _p, _r, { path }) => (open.delete(path), tick()),
        }),
      );
      a.next(b).next(join);
      c.next(e);
      start.next([a, ...[new AsyncFlow(c), d].map((node) => (node.next(join), node))]);
      const passes = range(4).map((n) => ({ n }));
      const flow = makeFlow(
        AsyncParallelBatchFlow,
        start,
        { prep: () => (isLazy ? passes.values() : passes) },
        { maxParallel, ...batch },
      );
      const outcome = await flow.run({}, options).then(
        () => calls,
        (reason: unknown) => reason,
      );
      expect([4 * 7 * 3, "drained"]).toContain(outcome);
      expect([[...open], late]).toEqual([[], []]);
    });
    await fc.assert(property, { seed: 1, numRuns: 200, timeout: 2000, endOnFailure: true });
  });
});

it("works on an item that a generator has given, though it has to take a slot of a limiter", async () => {
  const [drain, done] = [new AbortController(), [] as number[]];
  async function* prep() {
    yield 0;
    await settle();
    drain.abort("deploy");
    yield 1;
  }
  const limiter = rateLimit({ limit: 10, intervalMs: 10 });
  const batch = make<AsyncBatchNode>(
    AsyncBatchNode,
    "batch",
    { prep, exec: (item: number) => done.push(item) },
    { limiter },
  );
  await expect(batch.run({}, { drain: drain.signal })).rejects.toBe("deploy");
  expect(done).toEqual([0, 1]);
});
