import { describe, expect, it, jest } from "@jest/globals";
import {
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  UsageError,
  type Context,
} from "flow-nodes";
import { failureOf, forever, gate, raise, range, settle } from "../support/async.js";
import { asyncNode, COLUMNS, make, makeFlow, syncNode, type Hooks } from "../support/nodes.js";

interface Counter {
  n: number;
}

async function increment(shared: Counter): Promise<void> {
  const { n } = shared;
  await settle(1);
  shared.n = n + 1;
}
const incrementing = () => asyncNode("increment", { post: increment });

/** Starts a run whose post holds the lock until `release`. */
async function hold(shared: object) {
  const [entered, held] = [gate(), gate()];
  const run = asyncNode("holder", { post: () => (entered.open(), held.opened) }).run(shared);
  await entered.opened;
  return () => (held.open(), run);
}

describe("read, await, write in post loses nothing", () => {
  it("across 100 branches", async () => {
    const [start, shared] = [syncNode("start"), { n: 0 }];
    start.next(range(100).map(incrementing));
    await new AsyncFlow(start).run(shared);
    expect(shared.n).toBe(100);
  });

  it("across calls of ctx.lock that one post makes at once", async () => {
    const shared = { n: 0 };
    const post: Hooks["post"] = (_s, _p, _r, ctx) =>
      Promise.all(range(3).map(() => ctx.lock(() => increment(shared))));
    await asyncNode("post", { post }).run(shared);
    expect(shared.n).toBe(3);
  });

  it.each<[string, Hooks["post"]]>([
    ["that post does not await", (shared: Counter, _p, _r, ctx) => void ctx.lock(() => increment(shared))],
    [
      "beside a run that post starts",
      (shared: Counter, _p, _r, ctx) =>
        Promise.all([ctx.lock(() => increment(shared)), incrementing().run(shared, { parent: ctx })]),
    ],
  ])("in a ctx.lock %s", async (name, post) => {
    const shared = { n: 0 };
    await Promise.all(range(2).map(() => asyncNode("post", { post }).run(shared)));
    const total = await asyncNode("read", { prep: () => shared.n, exec: (n: number) => n }).run(shared);
    expect(total).toBe(name.startsWith("beside") ? 4 : 2);
  });

  it("across 3,000 batch-flow passes", async () => {
    const shared = { n: 0 };
    const prep = () => range(3000).map(() => ({}));
    await makeFlow(AsyncParallelBatchFlow, incrementing(), { prep }, { concurrency: Infinity }).run(shared);
    expect(shared.n).toBe(3000);
  });

  it.each([
    ["a plain object", { n: 0 }],
    ["a sealed object", Object.seal({ n: 0 })],
    ["a proxy", new Proxy({ n: 0 }, {})],
  ])("across separate runs on %s, which is left unmarked", async (_, shared) => {
    await Promise.all(range(50).map(() => incrementing().run(shared)));
    expect([shared.n, Reflect.ownKeys(shared)]).toEqual([50, ["n"]]);
  });

  it("beside synchronous nodes, and ctx.lock in any hook", async () => {
    const shared = { n: 0 };
    const locked = (ctx: Context) => ctx.lock(() => increment(shared));
    const start = syncNode("start");
    start.next(
      range(10).flatMap(() => [
        incrementing(),
        syncNode("post", { post: () => void shared.n++ }),
        syncNode("prep", { prep: (_, ctx) => ctx.lock(() => shared.n++) }),
        syncNode("exec", { exec: (_, ctx) => ctx.lock(() => shared.n++) }),
        syncNode("fallback", {
          exec: () => raise(1),
          execFallback: (_p, _e, ctx) => ctx.lock(() => shared.n++),
        }),
        asyncNode("prep", { prep: (_, ctx) => locked(ctx) }),
        asyncNode("fallback", { exec: () => raise(1), execFallback: (_p, _e, ctx) => locked(ctx) }),
        make(AsyncParallelBatchNode, "items", { prep: () => range(3), exec: (_, ctx) => locked(ctx) }),
      ]),
    );
    await new AsyncFlow(start).run(shared);
    expect(shared.n).toBe(100);
  });

  it("across runs that a post starts with parent, at any depth", async () => {
    const shared = { n: 0 };
    const spawning = (inner: () => ReturnType<typeof asyncNode>) => () =>
      asyncNode("spawn", {
        post: (_s, _p, _r, ctx) => Promise.all(range(3).map(() => inner().run(shared, { parent: ctx }))),
      });
    await Promise.all(
      [spawning(spawning(incrementing)), incrementing, spawning(incrementing)].map((build) =>
        build().run(shared),
      ),
    );
    expect(shared.n).toBe(9 + 1 + 3);
  });

  it("across runs that ctx.lock starts with parent, in a timed attempt too", async () => {
    const shared = { n: 0 };
    const exec = (_: unknown, ctx: Context) =>
      ctx.lock(() => Promise.all(range(3).map(() => incrementing().run(shared, { parent: ctx }))));
    await Promise.all(
      [{}, { timeoutMs: 20_000 }].map((options) => asyncNode("a", { exec }, options).run(shared)),
    );
    expect(shared.n).toBe(6);
  });

  it("when an inner run outlives the post that started it", async () => {
    const shared = { n: 0 };
    const first = incrementing();
    first.next(incrementing()).next(incrementing());
    const inner: Promise<unknown>[] = [];
    const starting = asyncNode("start", {
      post: (_s, _p, _r, ctx) =>
        void inner.push(...range(2).map(() => new AsyncFlow(first).run(shared, { parent: ctx }))),
    });
    await Promise.all([starting.run(shared), new AsyncFlow(first).run(shared)]);
    await Promise.all(inner);
    expect(shared.n).toBe(9);
  });
});

describe("the mutex", () => {
  it("keeps prep from starting while a post is midway, and serves waiters in order", async () => {
    const order: number[] = [];
    const release = await hold(order);
    const runs = range(4).map((n) =>
      asyncNode("a", { [n % 2 ? "prep" : "post"]: () => order.push(n) }).run(order),
    );
    await settle();
    expect(order).toEqual([]);
    await Promise.all([release(), ...runs]);
    expect(order).toEqual([0, 1, 2, 3]);
  });

  it("is not held by prep or exec, which may wait for another run's post", async () => {
    const [shared, message] = [{}, gate<string>()];
    const waiting = [
      asyncNode("a", { prep: () => message.opened, exec: (text) => text }),
      asyncNode("b", { exec: () => message.opened }),
    ];
    const runs = waiting.map((node) => node.run(shared));
    await asyncNode("sender", { post: () => message.open("hello") }).run(shared);
    expect(await Promise.all(runs)).toEqual(["hello", "hello"]);
  });

  it("belongs to one object, so runs on others go on", async () => {
    const release = await hold({});
    expect(syncNode("a", { post: () => 1 }).run({})).toBe(1);
    expect(syncNode("a", { post: (shared) => shared }).run(5)).toBe(5);
    await release();
  });

  it.each<[string, Hooks]>([
    ["post", { post: async () => raise("no") }],
    ["ctx.lock", { exec: (_, ctx) => ctx.lock(async () => raise("no")) }],
    ["a synchronous ctx.lock", { exec: (_, ctx) => ctx.lock(() => raise("no")) }],
  ])("is released when %s throws", async (_, hooks) => {
    const shared = { n: 0 };
    const [error] = await Promise.all([
      failureOf(asyncNode("a", hooks).run(shared)),
      incrementing().run(shared),
    ]);
    expect([error.cause, shared.n]).toEqual(["no", 1]);
  });

  it("stays with an aborted run's post until that has ended", async () => {
    const [shared, controller] = [{ n: 0 }, new AbortController()];
    const post = () => (controller.abort("stop"), increment(shared));
    await expect(asyncNode("a", { post }).run(shared, { signal: controller.signal })).rejects.toBe("stop");
    await incrementing().run(shared);
    expect(shared.n).toBe(2);
  });

  it("never runs a waiter whose run was aborted or whose attempt timed out", async () => {
    const [shared, controller, write] = [{}, new AbortController(), jest.fn()];
    const release = await hold(shared);
    const aborted = asyncNode("a", { post: write }).run(shared, { signal: controller.signal });
    controller.abort("stop");
    await expect(aborted).rejects.toBe("stop");
    await failureOf(asyncNode("b", { exec: (_, ctx) => ctx.lock(write) }, { timeoutMs: 5 }).run(shared));
    const patient = asyncNode("c", { post: () => "served" }).run(shared);
    await release();
    expect(await patient).toBe("served");
    expect(write).not.toHaveBeenCalled();
  });

  it("fails a synchronous run at once if it is held, naming the holder", async () => {
    const shared = {};
    const release = await hold(shared);
    for (const hooks of [
      { prep: () => 1 },
      { post: () => 1 },
      { exec: (_: unknown, ctx: Context) => ctx.lock(() => 1) },
    ]) {
      expect(() => syncNode("a", hooks).run(shared)).toThrow(/"holder".*a synchronous run cannot wait/);
    }
    await release();
  });

  it("names the holder when it keeps others waiting past lockTimeoutMs", async () => {
    const shared = {};
    const release = await hold(shared);
    const waiter = asyncNode("waiter", { exec: (_, ctx) => ctx.lock(() => 1), execFallback: () => "hidden" });
    const error = await failureOf(new AsyncFlow(new AsyncFlow(waiter), { lockTimeoutMs: 10 }).run(shared));
    expect(error).toMatchObject({ node: "waiter", cause: expect.any(UsageError) });
    expect(error.message).toMatch(/"holder".*lockTimeoutMs \(10\)/);
    await release();
  });

  it("reports the deadlock of a run that a post starts without parent", async () => {
    const inner = new AsyncFlow(incrementing(), { lockTimeoutMs: 10 });
    const outer = asyncNode("outer", { post: (shared) => inner.run(shared) });
    await expect(outer.run({ n: 0 })).rejects.toThrow(/"outer".*parent: ctx/);
  });

  it("allows each holder 30 seconds by default, however long the line is", async () => {
    jest.useFakeTimers({ doNotFake: ["setImmediate", "nextTick", "performance"] });
    try {
      const shared = {};
      const slow = asyncNode("slow", { post: () => new Promise((resolve) => setTimeout(resolve, 29_000)) });
      const outcomes: string[] = [];
      for (const node of [slow, slow, asyncNode("stuck", { post: forever }), slow]) {
        node.run(shared).then(
          () => outcomes.push("done"),
          (error: Error) => outcomes.push(error.message),
        );
      }
      await jest.advanceTimersByTimeAsync(29_000 * 3);
      expect(outcomes).toEqual(["done", "done"]);
      await jest.advanceTimersByTimeAsync(2000);
      expect(outcomes[2]).toMatch(/"stuck".*30000/);
    } finally {
      jest.useRealTimers();
    }
  });
});

describe.each(COLUMNS)("ctx.lock in a $column node", ({ node }) => {
  it.each(["prep", "exec", "post"])(
    "returns fn's value in %s, also inside another ctx.lock",
    async (hook) => {
      const lock = (...args: unknown[]) => {
        const { lock } = args.at(-1) as Context;
        return lock(() => lock(() => 7));
      };
      expect(await node("a", { exec: (prepared) => prepared, [hook]: lock }).run()).toBe(7);
    },
  );

  it("is free to a run that post starts with parent", async () => {
    const inner = node("inner", {
      prep: () => 1,
      exec: (_, ctx) => ctx.lock(() => 2),
      post: (_s, _p, n) => n,
    });
    expect(
      await node("outer", { post: (shared, _p, _r, ctx) => inner.run(shared, { parent: ctx }) }).run(),
    ).toBe(2);
  });
});

describe("a run that a hook starts beside its own ctx.lock", () => {
  it("waits for that hold instead of working within it", async () => {
    const shared = { n: 0 };
    const add = async () => {
      const { n } = shared;
      await Promise.resolve();
      shared.n = n + 1;
    };
    const inner = asyncNode("inner", { post: add });
    const exec = (_: unknown, ctx: Context) =>
      Promise.all([ctx.lock(add), inner.run(shared, { parent: ctx })]);
    await asyncNode("outer", { exec }).run(shared);
    expect(shared.n).toBe(2);
  });
});

it("refuses an asynchronous ctx.lock in a synchronous post, whose hold would end before it", () => {
  const post = (shared: Counter, _prepared: unknown, _result: unknown, ctx: Context) =>
    void ctx.lock(() => increment(shared));
  expect(() => syncNode("a", { post }).run({ n: 0 })).toThrow("Extend AsyncNode");
});
