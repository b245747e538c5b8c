import { describe, expect, it, jest } from "@jest/globals";
import {
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  BatchFlow,
  BatchNode,
  type Context,
  type NodeOptions,
  type ParallelOptions,
} from "flow-nodes";
import { failureOf, forever, gate, raise, range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow, syncNode, type Hooks } from "../support/nodes.js";

type Item = { n: number };
type Build = (hooks: Hooks, options?: NodeOptions & ParallelOptions) => AsyncBatchNode;
const items = (count: number): Item[] => range(count).map((n) => ({ n }));

const asNode =
  (Class: unknown): Build =>
  (hooks, options) =>
    make<AsyncBatchNode>(Class as never, "batch", hooks, options);
/** The same batch as a flow: each item is a pass's params, and so what its one node's `exec` gets. */
const asFlow =
  (Class: unknown, node: typeof syncNode | typeof asyncNode): Build =>
  ({ prep, post, ...work }, { concurrency, ...options } = {}) =>
    makeFlow<AsyncBatchNode>(
      Class as never,
      node("work", work, options),
      { ...(prep && { prep }), ...(post && { post }) },
      { name: "batch", ...(concurrency && { concurrency }) },
    );
const SYNCHRONOUS = Object.entries({ BatchNode: asNode(BatchNode), BatchFlow: asFlow(BatchFlow, syncNode) });
const SEQUENTIAL = Object.entries({
  AsyncBatchNode: asNode(AsyncBatchNode),
  AsyncBatchFlow: asFlow(AsyncBatchFlow, asyncNode),
});
const PARALLEL = Object.entries({
  AsyncParallelBatchNode: asNode(AsyncParallelBatchNode),
  AsyncParallelBatchFlow: asFlow(AsyncParallelBatchFlow, asyncNode),
});
const exec = ({ n }: Item) => n * 10;

describe.each([...SYNCHRONOUS, ...SEQUENTIAL, ...PARALLEL])("%s", (_, batch) => {
  it("gives post what prep returned, and the results in order", async () => {
    const list = items(3);
    const hooks: Hooks = {
      prep: () => list,
      exec: ({ n }: Item, ctx) => `${n} at ${ctx.index}`,
      post: (_shared, prepared, results, ctx) => [prepared === list, results, ctx.index],
    };
    expect(await batch(hooks).run()).toEqual([true, ["0 at 0", "1 at 1", "2 at 2"], undefined]);
  });

  it("takes any iterable", async () => {
    function* generate() {
      yield* items(2);
    }
    for (const prep of [generate, () => new Set(items(2)), () => new Map(items(2).entries()).values()]) {
      expect(await batch({ prep, exec }).run()).toEqual([0, 10]);
    }
  });

  function* native() {
    yield* items(2);
  }
  /** What a compiler makes of a generator for an old target. */
  function compiled() {
    const source = native();
    const made = { next: () => source.next(), throw: raise, [Symbol.iterator]: (): object => made };
    return made;
  }

  it.each([native, compiled])("refuses a post that reads a used-up generator: %p", async (generate) => {
    const post: Hooks["post"] = (_shared, prepared: Iterable<Item>) => [...prepared];
    const error = await failureOf((async () => batch({ prep: generate, exec, post }).run())());
    expect(error.message).toContain("Return an array");
  });

  it.each([[undefined], [null], [[]]])(
    "has no items when prep returns %p, and still posts",
    async (nothing) => {
      expect(
        await batch({ prep: () => nothing, exec, post: (_s, _p, results) => ({ results }) }).run(),
      ).toEqual({
        results: [],
      });
    },
  );

  it.each(["abc", "", 3, false, { a: 1 }, {}])("refuses %p as its list", async (list) => {
    await expect(async () => batch({ prep: () => list, exec }).run()).rejects.toThrow("must return a list");
  });

  it("works on the list as prep returned it, whatever happens to it later", async () => {
    const list = items(3);
    expect(await batch({ prep: () => list, exec: (item) => (list.pop(), exec(item)) }).run()).toEqual([
      0, 10, 20,
    ]);
  });

  it("gives 2,000 results and three fallbacks when 100 items fail twice and three always", async () => {
    const hopeless = [7, 999, 1999];
    let attempts = 0;
    const execFallback = jest.fn(({ n }: Item) => `fallback ${n}`);
    const flaky = ({ n }: Item, ctx: Context) => {
      attempts++;
      return hopeless.includes(n) || (n % 20 === 0 && ctx.attempt < 3) ? raise(new Error("no")) : n;
    };
    const results = await batch(
      { prep: () => items(2000), exec: flaky, execFallback },
      { maxAttempts: 3 },
    ).run();
    expect(results).toEqual(range(2000).map((n) => (hopeless.includes(n) ? `fallback ${n}` : n)));
    expect([execFallback.mock.calls.length, attempts]).toEqual([3, 2000 + 103 * 2]);
  });

  it("stops at the first unrecovered failure, closes its source, and says what was completed", async () => {
    const [post, closed] = [jest.fn(), jest.fn()];
    const started: number[] = [];
    function* prep() {
      try {
        yield* items(9);
      } finally {
        closed();
      }
    }
    const failing = ({ n }: Item) => (started.push(n), n === 2 ? raise("no") : n === 0 ? undefined : n);
    const error = await failureOf(() => batch({ prep, exec: failing, post }).run());
    await settle();
    expect(error).toMatchObject({ index: 2, phase: "exec", cause: "no" });
    expect(error.path).toContain("batch[2]");
    expect([...(error.completed ?? [])]).toEqual([
      [0, undefined],
      [1, 1],
    ]);
    expect([started, post.mock.calls.length, closed.mock.calls.length]).toEqual([[0, 1, 2], 0, 1]);
  });

  it("fails when its source does, and keeps what was completed", async () => {
    function* prep() {
      yield* items(2);
      throw new Error("the cursor broke");
    }
    const error = await failureOf(() => batch({ prep, exec }).run());
    expect(error.message).toMatch(/"batch".*the cursor broke/);
    expect([...(error.completed ?? [])]).toEqual([
      [0, 0],
      [1, 10],
    ]);
  });

  it("sends its results to the next node", async () => {
    const start = batch({ prep: () => items(2), exec });
    start.next(syncNode("next", { exec: (_, ctx) => ctx.input }));
    expect(await new AsyncFlow(start).run()).toEqual([0, 10]);
  });
});

async function* slowly(count: number, pulled: () => void = () => undefined) {
  for (const item of items(count)) {
    await settle(1);
    pulled();
    yield item;
  }
}

it.each(SYNCHRONOUS)("%s names the class to use for an async iterable", (name, batch) => {
  expect(() => batch({ prep: () => slowly(1) }).run()).toThrow(`Extend Async${name}`);
});

describe.each([
  ...SEQUENTIAL.map(([name, batch]) => ({ name, batch, width: 1, options: {} })),
  ...PARALLEL.map(([name, batch]) => ({ name, batch, width: 3, options: { concurrency: 3 } })),
])("$name, $width at a time,", ({ batch, width, options }) => {
  it("pulls an async iterable only as items are needed", async () => {
    const [pulled, all] = [jest.fn(), gate()];
    const run = batch(
      { prep: () => slowly(7, pulled), exec: (item) => all.opened.then(() => exec(item)) },
      options,
    ).run();
    await settle(30);
    expect(pulled).toHaveBeenCalledTimes(width);
    all.open();
    expect(await run).toEqual(range(7).map((n) => n * 10));
  });

  it("never overlaps calls of its source's next, nor makes one after the end", async () => {
    let [isBusy, calls] = [false, 0];
    const next = async () => {
      if (isBusy || calls > 5) throw new Error("next was called out of turn");
      isBusy = true;
      await settle(1);
      isBusy = false;
      return { done: calls === 5, value: { n: calls++ } };
    };
    const prep = () => ({ [Symbol.asyncIterator]: () => ({ next }) });
    expect(await batch({ prep, exec }, options).run()).toEqual([0, 10, 20, 30, 40]);
  });

  it("closes its source when the run is aborted", async () => {
    const [entered, closed, controller] = [gate(), gate(), new AbortController()];
    async function* prep() {
      try {
        yield* slowly(99);
      } finally {
        closed.open();
      }
    }
    const run = batch({ prep, exec: () => (entered.open(), forever()) }, options).run(
      {},
      { signal: controller.signal },
    );
    await entered.opened;
    controller.abort("enough");
    await expect(run).rejects.toBe("enough");
    await expect(closed.opened).resolves.toBeUndefined();
  });
});

describe.each(PARALLEL)("the pool of %s", (_, batch) => {
  it.each([
    [undefined, 64],
    [5, 5],
    [Infinity, 200],
  ])("with concurrency %p has %p items in flight", async (concurrency, expected) => {
    const all = gate();
    const started = jest.fn(() => all.opened);
    const run = batch({ prep: () => items(200), exec: started }, { concurrency }).run();
    while (started.mock.calls.length < expected) await settle();
    await settle();
    expect(started).toHaveBeenCalledTimes(expected);
    all.open();
    expect(await run).toHaveLength(200);
  });

  it("slides past a slow item, and keeps input order", async () => {
    const last = gate();
    const uneven = async ({ n }: Item) => (n === 0 ? await last.opened : n === 9 && last.open(), n);
    expect(await batch({ prep: () => items(10), exec: uneven }, { concurrency: 2 }).run()).toEqual(range(10));
  });

  it("signals the items in flight when one fails, and starts no other", async () => {
    const signals: AbortSignal[] = [];
    const execFallback = jest.fn((_item: Item, error: unknown) => raise(error));
    const work = async ({ n }: Item, { signal }: Context) => {
      signals.push(signal);
      if (n === 1) return "one";
      if (n === 3) raise(await settle());
      return new Promise((_, reject) => signal.addEventListener("abort", reject));
    };
    const error = await failureOf(
      batch({ prep: () => items(9), exec: work, execFallback }, { concurrency: 3 }).run(),
    );
    await settle();
    expect([error.index, error.completed]).toEqual([3, new Map([[1, "one"]])]);
    expect([signals.length, signals[0]?.aborted, signals[2]?.aborted]).toEqual([4, true, true]);
    expect(execFallback).toHaveBeenCalledTimes(1);
  });
});

it("gives a batch node's exec every kind of item as it is", async () => {
  const list = [undefined, null, 0, Promise.resolve(1), { done: true }, new Date(0)];
  const hooks = { prep: () => list, exec: (item: unknown) => list.indexOf(item as null) };
  expect(await make(AsyncParallelBatchNode, "batch", hooks).run()).toEqual(range(list.length));
});

describe("a batch flow", () => {
  it("refuses an item that is no params object", async () => {
    const error = await failureOf(() => makeFlow(BatchFlow, syncNode("a"), { prep: () => ["a.txt"] }).run());
    expect(error.message).toMatch(/must be an object or an array, not "a.txt"/);
  });

  it("nests, each level adding its params", () => {
    const read = syncNode("read", {
      exec: ({ folder, file }: Record<string, string>) => `${folder}/${file}`,
    });
    const files = makeFlow(BatchFlow, read, { prep: () => [{ file: "1" }, { file: "2" }] });
    const folders = makeFlow(BatchFlow, files, { prep: () => [{ folder: "a" }, { folder: "b" }] });
    expect(folders.run()).toEqual([
      ["a/1", "a/2"],
      ["b/1", "b/2"],
    ]);
  });

  it("joins and counts laps in each pass apart", async () => {
    const start = syncNode("start");
    const branch = (name: string, turns: (n: number) => number) =>
      asyncNode(name, { exec: async ({ n }: Item) => (await settle(turns(n)), n) });
    start
      .next([branch("left", (n) => n), branch("right", (n) => 4 - n)])
      .next(syncNode("join", { exec: (_, ctx) => ctx.input }, { maxLoop: 1 }));
    const results = await makeFlow(AsyncParallelBatchFlow, start, { prep: () => items(5) }).run();
    expect(results).toEqual(range(5).map((n) => ({ left: n, right: n })));
  });
});
