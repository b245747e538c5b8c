import { afterEach, beforeEach, describe, expect, it, jest } from "@jest/globals";
import {
  AsyncFlow,
  AsyncParallelBatchNode,
  PermanentError,
  rateLimit,
  TimeoutError,
  UsageError,
  type Context,
  type NodeOptions,
} from "flow-nodes";
import { failureOf, forever, gate, raise, range, spin } from "../support/async.js";
import { asyncNode, COLUMNS, make, syncNode } from "../support/nodes.js";

describe.each(COLUMNS)("retry in a $column node", ({ node }) => {
  async function attemptsAt(thrown: unknown, options?: NodeOptions) {
    const attempts: number[] = [];
    const exec = (_: unknown, ctx: Context) => (attempts.push(ctx.attempt), raise(thrown));
    const error = await node("a", { exec, execFallback: (_, error) => error }, options).run();
    expect(error).toBe(thrown);
    return attempts;
  }

  it("tries once by default", async () => {
    expect(await attemptsAt(new Error("no"))).toEqual([1]);
  });

  it.each([
    new Error("no"),
    new TypeError("no"),
    new DOMException("no", "AbortError"),
    "no",
    undefined,
    null,
  ])("tries %p maxAttempts times, and gives the fallback the original", async (thrown) => {
    expect(await attemptsAt(thrown, { maxAttempts: 3 })).toEqual([1, 2, 3]);
  });

  it("goes straight to the fallback after a PermanentError", async () => {
    expect(await attemptsAt(new PermanentError("no"), { maxAttempts: 3 })).toEqual([1]);
  });

  it("stops when retryIf says so", async () => {
    const retryIf = jest.fn<(error: unknown) => boolean>().mockReturnValueOnce(true).mockReturnValue(false);
    expect(await attemptsAt("no", { maxAttempts: 5, retryIf })).toEqual([1, 2]);
    expect(retryIf).toHaveBeenCalledWith("no");
  });

  it("repeats only exec, stops at the first success, and counts afresh in each run", async () => {
    const calls: string[] = [];
    const flaky = node(
      "a",
      {
        prep: () => calls.push("prep"),
        exec: (_, ctx) => (calls.push("exec"), ctx.attempt < 3 ? raise("no") : "yes"),
        execFallback: () => calls.push("fallback"),
        post: (_shared, _prepared, result) => (calls.push("post"), result),
      },
      { maxAttempts: Infinity },
    );
    expect([await flaky.run(), await flaky.run()]).toEqual(["yes", "yes"]);
    expect(calls.join(" ")).toBe("prep exec exec exec post prep exec exec exec post");
  });

  it.each(["prep", "post"])("neither retries nor falls back after a failure in %s", async (hook) => {
    const failing = jest.fn(() => raise("no"));
    const execFallback = jest.fn();
    await failureOf(() => node("a", { [hook]: failing, execFallback }, { maxAttempts: 3 }).run());
    expect([failing.mock.calls.length, execFallback.mock.calls.length]).toEqual([1, 0]);
  });

  it("rethrows the last error by default, with the number of attempts", async () => {
    const failing = node("a", { exec: (_, ctx) => raise(`try ${ctx.attempt}`) }, { maxAttempts: 3 });
    const error = await failureOf(() => failing.run());
    expect(error).toMatchObject({ phase: "exec", attempts: 3, cause: "try 3" });
    expect(error.message).toContain("after 3 attempts");
  });

  it("gives the fallback what prep returned, and post what the fallback returned", async () => {
    const rescued = node("a", {
      prep: () => "in",
      exec: () => raise("no"),
      execFallback: (prepared: string) => `${prepared} rescued`,
      post: (_shared, _prepared, result: string) => `${result} posted`,
    });
    expect(await rescued.run()).toBe("in rescued posted");
  });

  it("reports a failing fallback, and calls it once", async () => {
    const execFallback = jest.fn(() => raise("worse"));
    const failing = node("a", { exec: () => raise("bad"), execFallback }, { maxAttempts: 2 });
    expect(await failureOf(() => failing.run())).toMatchObject({ phase: "fallback", cause: "worse" });
    expect(execFallback).toHaveBeenCalledTimes(1);
  });

  it("lets misuse in an inner run bypass retry and fallback", async () => {
    const inner = node("inner", { exec: () => node("x", {}, { maxAttempts: 0 }) });
    const outer = node("a", { exec: () => inner.run(), execFallback: () => "hidden" }, { maxAttempts: 3 });
    const retries: unknown[] = [];
    const error = await failureOf(() =>
      outer.run({}, { onEvent: (event) => event.type === "node:retry" && retries.push(event) }),
    );
    expect(error.cause).toBeInstanceOf(UsageError);
    expect(retries).toEqual([]);
  });

  async function waitsOf(options: NodeOptions, thrown: (attempt: number) => unknown = () => "no") {
    const waits: number[] = [];
    const failing = node("a", { exec: (_, ctx) => raise(thrown(ctx.attempt)) }, options);
    await failureOf(() =>
      failing.run({}, { onEvent: (event) => event.type === "node:retry" && waits.push(event.waitMs) }),
    );
    return waits;
  }

  it("multiplies the wait by backoff, up to maxWaitMs", async () => {
    expect(await waitsOf({ maxAttempts: 3 })).toEqual([0, 0]);
    expect(await waitsOf({ maxAttempts: 3, waitMs: 2 })).toEqual([2, 2]);
    expect(await waitsOf({ maxAttempts: 5, waitMs: 1, backoff: 2, maxWaitMs: 5 })).toEqual([1, 2, 4, 5]);
  });

  it("takes the next wait from a numeric retryAfterMs", async () => {
    const asked = [7, "7", 0, NaN, 500];
    const thrown = (attempt: number) => ({ retryAfterMs: asked[attempt - 1] });
    expect(await waitsOf({ maxAttempts: 6, waitMs: 2, maxWaitMs: 9 }, thrown)).toEqual([7, 2, 0, 2, 9]);
  });

  it.each([
    [true, 1],
    [0.25, 1.5],
  ])("spreads waits downward with jitter: %p", async (jitter, shortest) => {
    const waits = await waitsOf({ maxAttempts: 12, waitMs: 2, jitter });
    expect(new Set(waits).size).toBeGreaterThan(1);
    expect(waits.filter((wait) => wait < shortest || wait > 2)).toEqual([]);
  });

  it("really waits between attempts", async () => {
    const before = performance.now();
    await waitsOf({ maxAttempts: 3, waitMs: 20 });
    expect(performance.now() - before).toBeGreaterThan(35);
  });

  it("refuses a retryIf that returns a promise, which would always mean yes", async () => {
    const failing = node(
      "a",
      { exec: () => raise("no") },
      { maxAttempts: 3, retryIf: (async () => false) as never },
    );
    expect((await failureOf(() => failing.run())).cause).toBeInstanceOf(UsageError);
  });

  it("reports a retryIf that throws, without a further attempt", async () => {
    const exec = jest.fn(() => raise("no"));
    const failing = node("a", { exec }, { maxAttempts: 3, retryIf: () => raise("bad test") });
    expect((await failureOf(() => failing.run())).cause).toMatchObject({
      message: 'retryIf threw "bad test" when given "no".',
      cause: "no",
    });
    expect(exec).toHaveBeenCalledTimes(1);
  });
});

it("fails a synchronous attempt that outlasts timeoutMs once it returns", async () => {
  const slow = syncNode("slow", { exec: () => spin(5) }, { timeoutMs: 1, maxAttempts: 2 });
  const error = await failureOf(() => slow.run());
  expect(error.cause).toBeInstanceOf(TimeoutError);
  expect(error.attempts).toBe(2);
  expect(syncNode("quick", { exec: () => 1 }, { timeoutMs: 60_000 }).run()).toBe(1);
});

it("waits in a synchronous run where the thread may not sleep", () => {
  const wait = jest.spyOn(Atomics, "wait").mockImplementation(() => raise(new TypeError("main thread")));
  const exec = (_: unknown, ctx: Context) => (ctx.attempt === 1 ? raise("no") : performance.now());
  const before = performance.now();
  const after = syncNode("a", { exec }, { maxAttempts: 2, waitMs: 10 }).run() as number;
  wait.mockRestore();
  expect(after - before).toBeGreaterThanOrEqual(10);
});

describe("on a fake clock", () => {
  beforeEach(() => void jest.useFakeTimers({ doNotFake: ["setImmediate", "nextTick"] }));
  afterEach(() => void jest.useRealTimers());

  async function finish<Result>(run: Promise<Result>): Promise<Result> {
    let isSettled = false;
    run.finally(() => (isSettled = true)).catch(() => undefined);
    while (!isSettled) {
      await new Promise((resolve) => setImmediate(resolve));
      if (!isSettled) await jest.advanceTimersToNextTimerAsync();
    }
    expect(jest.getTimerCount()).toBe(0);
    return run;
  }

  it("does not block an AsyncFlow while a synchronous node waits to retry", async () => {
    const order: string[] = [];
    const exec = (_: unknown, ctx: Context) => (ctx.attempt === 1 ? raise("no") : order.push("retried"));
    const start = syncNode("start");
    start.next([
      syncNode("flaky", { exec }, { maxAttempts: 2, waitMs: 3_600_000 }),
      syncNode("other", { exec: () => order.push("other") }),
    ]);
    await finish(new AsyncFlow(start).run());
    expect(order).toEqual(["other", "retried"]);
  });

  it("fails only the attempt that times out, signals it, and drops its late result", async () => {
    const signals: AbortSignal[] = [];
    const late = gate<string>();
    const exec = async (_: unknown, ctx: Context) => {
      signals.push(ctx.signal);
      if (ctx.attempt === 1) return late.opened;
      late.open("late");
      await late.opened;
      return `${ctx.path} attempt ${ctx.attempt}`;
    };
    const node = asyncNode("a", { exec }, { timeoutMs: 1000, maxAttempts: 2 });
    expect(await finish(node.run())).toBe("a attempt 2");
    expect(signals[0]?.reason).toBeInstanceOf(TimeoutError);
    expect(signals[1]?.aborted).toBe(false);
  });

  it("gives the fallback a TimeoutError and a live signal, for that item alone", async () => {
    const batch = make(
      AsyncParallelBatchNode,
      "batch",
      {
        prep: () => range(3),
        exec: async (_, ctx) => (ctx.index === 1 ? forever() : ctx.path),
        execFallback: (_, error, ctx) => [error instanceof TimeoutError, ctx.signal.aborted],
      },
      { timeoutMs: 50 },
    );
    expect(await finish(batch.run())).toEqual(["batch[0]", [true, false], "batch[2]"]);
  });

  describe("rateLimit", () => {
    it("is shared by nodes, and makes every attempt take a slot", async () => {
      const limiter = rateLimit({ limit: 2, intervalMs: 1000 });
      const zero = performance.now();
      const times: number[] = [];
      const exec = (_: unknown, ctx: Context) => {
        times.push(performance.now() - zero);
        if (ctx.attempt === 1) throw new Error("no");
      };
      const start = syncNode("start");
      start.next([
        asyncNode("one", { exec }, { limiter, maxAttempts: 2 }),
        make(AsyncParallelBatchNode, "two", { prep: () => range(2), exec }, { limiter, maxAttempts: 2 }),
      ]);
      await finish(new AsyncFlow(start).run());
      expect(times).toEqual([0, 0, 1000, 1000, 2000, 2000]);
    });

    it("slides its window, so that no burst straddles two intervals", async () => {
      const limiter = rateLimit({ limit: 2, intervalMs: 100 });
      const zero = performance.now();
      const take = () => limiter.acquire().then(() => performance.now() - zero);
      await take();
      jest.advanceTimersByTime(90);
      expect(await finish(Promise.all([take(), take(), take()]))).toEqual([90, 100, 190]);
    });

    it("does not count the wait for a slot against timeoutMs", async () => {
      const options = { limiter: rateLimit({ limit: 1, intervalMs: 1000 }), timeoutMs: 10 };
      const batch = make(AsyncParallelBatchNode, "b", { prep: () => [1, 2], exec: async (n) => n }, options);
      expect(await finish(batch.run())).toEqual([1, 2]);
    });

    it("gives a cancelled waiter's place to the next", async () => {
      const limiter = rateLimit({ limit: 1, intervalMs: 100 });
      const zero = performance.now();
      await limiter.acquire();
      const controller = new AbortController();
      const cancelled = limiter.acquire(controller.signal);
      const next = limiter.acquire().then(() => performance.now() - zero);
      controller.abort("gone");
      await expect(cancelled).rejects.toBe("gone");
      await expect(limiter.acquire(controller.signal)).rejects.toBe("gone");
      expect(await finish(next)).toBe(100);
    });

    it("lets a waiter in at once when a long queue ahead of it is cancelled", async () => {
      const limiter = rateLimit({ limit: 2, intervalMs: 100 });
      const zero = performance.now();
      const controllers = range(100).map(() => new AbortController());
      const ahead = Promise.allSettled(controllers.map(({ signal }) => limiter.acquire(signal)));
      const rest = range(3).map(() => limiter.acquire().then(() => performance.now() - zero));
      for (const controller of controllers.reverse()) controller.abort();
      await ahead;
      expect(await finish(Promise.all(rest))).toEqual([100, 100, 200]);
      expect(jest.getTimerCount()).toBe(0);
    });

    it("keeps a long queue in order through a pause, with two timers a waiter at most", async () => {
      const limiter = rateLimit({ limit: 2, intervalMs: 10 });
      const zero = performance.now();
      const timers = jest.spyOn(globalThis, "setTimeout");
      const times = range(200).map(() => limiter.acquire().then(() => performance.now() - zero));
      limiter.pause?.(20);
      await jest.advanceTimersByTimeAsync(2000);
      const { length } = timers.mock.calls;
      timers.mockRestore();
      expect(await Promise.all(times)).toEqual(range(200).map((n) => (n < 2 ? 0 : 10 + 10 * (n >> 1))));
      expect(length).toBeLessThanOrEqual(400);
    });

    it.each([undefined, {}, { limit: 1 }, { limit: 0, intervalMs: 1 }, { limit: 1, interval: 1 }])(
      "refuses %j",
      (options) => {
        expect(() => rateLimit(options as never)).toThrow(UsageError);
      },
    );
  });
});

it("shows the parts of an AggregateError that has no text of its own", () => {
  const exec = () => raise(new AggregateError([new Error("no IPv6"), new Error("no IPv4")]));
  expect(() => syncNode("a", { exec }).run()).toThrow("failed in exec: no IPv6; no IPv4");
});
