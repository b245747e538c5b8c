import { describe, expect, it } from "@jest/globals";
import {
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchNode,
  NodeError,
  TimeoutError,
  type Context,
  type Wirable,
} from "flow-nodes";
import { durable, memoryStore, RunBusyError, type Store } from "flow-nodes/durable";
import { failureOf, forever, gate, raise, range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow, syncNode } from "../support/nodes.js";
import { afterEveryCut, expectAsPlain, logOf, mortal } from "./interrupt.js";

class Row {
  constructor(public id: number) {}
}

const on = <Shared>(flow: Wirable, store: Store = memoryStore()) =>
  durable<Shared>(flow, { store, classes: [Row] });

/** Starts a run, which must fail with "down", and then starts it again. `hiccup` throws only the first time. */
async function twice<Shared>(makeFlow: (hiccup: () => void, isFirst: boolean) => Wirable, shared?: Shared) {
  const store = memoryStore();
  const failing = makeFlow(() => raise(new Error("down")), true);
  expect((await failureOf(on<Shared>(failing, store).start("job", shared))).message).toContain("down");
  return on<Shared>(
    makeFlow(() => undefined, false),
    store,
  ).start("job");
}

describe("a durable run", () => {
  it("returns its stored result once it is completed, to any number of callers", async () => {
    let calls = 0;
    const runs = on<{ n: number }>(
      asyncNode("Add", { exec: () => ++calls, post: (s: { n: number }) => ++s.n }),
    );
    const first = await runs.start("job", { n: 1 });
    expect(first).toEqual({ id: "job", status: "completed", shared: { n: 2 }, output: 2, questions: [] });
    expect(await Promise.all([runs.start("job", { n: 1 }), runs.start("job")])).toEqual([first, first]);
    await expect(runs.start("job", { n: 50 })).rejects.toThrow(/started with another state/);
    expect(calls).toBe(1);
  });

  it("can be looked at, listed and deleted, also when it has failed", async () => {
    const write = syncNode("Write", { post: (s: { text?: string }) => void (s.text = "draft") });
    write.next(
      asyncNode("Send", { post: (s: { text: string }) => raise(new RangeError((s.text = "half"))) }),
    );
    const runs = on(new AsyncFlow(write));
    await failureOf(runs.start("job", {}));
    const stored = await runs.get("job");
    expect(stored).toMatchObject({
      status: "failed",
      shared: { text: "draft" },
      error: { path: "AsyncFlow/Send" },
    });
    expect(stored?.error).toBeInstanceOf(NodeError);
    expect((stored?.error as NodeError).cause).toBeInstanceOf(RangeError);
    expect(await runs.list()).toMatchObject([{ id: "job", status: "failed" }]);
    expect([await runs.delete("job"), await runs.delete("job"), await runs.get("job")]).toEqual([
      true,
      false,
      undefined,
    ]);
  });

  it("refuses a second start while it is going, and resumes after a timeout", async () => {
    let isStuck = true;
    const runs = on(asyncNode("Wait", { exec: () => (isStuck ? forever() : "done") }));
    const first = failureOf(runs.start("job", {}, { timeoutMs: 200 }));
    expect(await failureOf(runs.start("job"))).toBeInstanceOf(RunBusyError);
    expect(await first).toBeInstanceOf(TimeoutError);
    isStuck = false;
    expect((await runs.start("job")).output).toBe("done");
  });

  it("refuses what it cannot run, before anything is stored", async () => {
    expect(() => on(syncNode("Plain"))).toThrow(/"Plain" is synchronous.*AsyncFlow/);
    expect(() => durable(asyncNode("A"), {} as never)).toThrow(/needs a store/);
    const runs = on(asyncNode("A"));
    for (const id of ["", 7, "a\0", "x".repeat(513)])
      await expect(runs.start(id as string)).rejects.toThrow(/A run's id is/);
    await expect(runs.start("job", {}, { timeout: 5 } as never)).rejects.toThrow(/timeoutMs/);
    expect(await runs.list()).toEqual([]);
  });

  it("gives all 2,000 results when it is aborted again and again under a concurrency cap", async () => {
    const finished = new Set<number>();
    const counts = { calls: 0, repeats: 0, starts: 0 };
    let controller = new AbortController();
    const hooks = {
      prep: () => range(2000),
      async exec(item: number) {
        if (finished.has(item)) counts.repeats++;
        if (++counts.calls % 523 === 0) controller.abort();
        await settle(1 + (item % 3));
        return item * 2;
      },
    };
    const runs = on(make<AsyncNode>(AsyncParallelBatchNode, "Double", hooks, { concurrency: 8 }));
    let run;
    for (; run === undefined; controller = new AbortController(), counts.starts++) {
      const { signal } = controller;
      run = await runs
        .start(
          "job",
          {},
          { signal, onEvent: (event) => event.type === "item:end" && finished.add(event.index) },
        )
        .catch((error: unknown) => expect(error).toBe(signal.reason));
    }
    expect(run.output).toEqual(range(2000).map((item) => item * 2));
    expect(counts).toMatchObject({ starts: 4, repeats: 0 });
    expect(counts.calls).toBeLessThanOrEqual(2000 + 3 * 8);
  });

  it("does not keep what an exec returns because it was cancelled", async () => {
    const controller = new AbortController();
    const exec = (_: unknown, { signal }: Context): string => {
      controller.abort();
      return signal.aborted ? "cut short" : "whole";
    };
    const runs = on(make<AsyncNode>(AsyncBatchNode, "Read", { prep: () => [1], exec }));
    await failureOf(runs.start("job", {}, { signal: controller.signal }));
    expect((await runs.start("job")).output).toEqual(["whole"]);
  });
});

describe("an interrupted node", () => {
  it("keeps its prepared value and result, whatever prep would give now", async () => {
    const calls: string[] = [];
    const { output } = await twice((hiccup, isFirst) =>
      asyncNode("Up", {
        prep: () => (calls.push("prep"), { text: isFirst ? "a" : "b" }),
        exec: ({ text }: { text: string }) => (calls.push(text), text.toUpperCase()),
        post: (_shared, prepared, result) => (hiccup(), [prepared, result]),
      }),
    );
    expect([output, calls]).toEqual([
      [{ text: "a" }, "A"],
      ["prep", "a"],
    ]);
  });

  it.each([
    ["again after a failure, if prep only read", false, "fixed"],
    ["once if it wrote", true, "faulty"],
  ])("has prep called %s", async (_, writes, expected) => {
    const { output } = await twice(
      (hiccup, isFirst) =>
        asyncNode("Call", {
          prep: (s: { n: number }) => ((s.n += Number(writes)), isFirst ? "faulty" : "fixed"),
          exec: (url) => (hiccup(), url),
        }),
      { n: 0 },
    );
    expect(output).toBe(expected);
  });

  it("sees that large data which it was given on the lap before has changed since", async () => {
    type Shared = { table: number[]; laps: number };
    const calls: unknown[] = [];
    await twice<Shared>(
      (hiccup) => {
        const read = asyncNode("Read", {
          prep: ({ table }: Shared) => ({ table }),
          exec: ({ table }: Shared) => calls.push(table[499]),
          post(s: Shared) {
            if (++s.laps === 2) return hiccup();
            s.table[499] = -1;
            return "again";
          },
        });
        read.on("again").to(read);
        return new AsyncFlow(read);
      },
      { table: range(500), laps: 0 },
    );
    expect(calls).toEqual([499, -1]);
  });

  it("does not take from the state twice in prep, or lose what it took", async () => {
    type Shared = { queue: string[]; done: string[] };
    const hooks = {
      async prep(s: Shared) {
        const job = s.queue.shift();
        await settle(1);
        return job;
      },
      exec: (job: string) => job.toUpperCase(),
      post: (s: Shared, _job: string, result: string) => (s.done.push(result) < 2 ? "again" : undefined),
    };
    const makeLoop = () => {
      const take = asyncNode("Take", hooks);
      take.on("again").to(take);
      return new AsyncFlow(take);
    };
    for (const { shared } of await afterEveryCut(makeLoop, (): Shared => ({
      queue: ["a", "b", "c"],
      done: [],
    })))
      expect(shared).toEqual({ queue: ["c"], done: ["A", "B"] });
  });

  it("gets back a field that exec has set to the node's own value again", async () => {
    const { output } = await twice((hiccup) => {
      class Busy extends AsyncNode {
        status = "idle";
        override prep() {
          this.status = "busy";
        }
        override exec() {
          this.status = "idle";
        }
        override post() {
          hiccup();
          return this.status;
        }
      }
      return new Busy();
    });
    expect(output).toBe("idle");
  });

  it("has the params that parallel branches wrote, whichever wrote last", async () => {
    const makeFan = () => {
      const add = (name: string, turns: number) =>
        asyncNode(name, {
          exec: () => settle(turns),
          post: (_s, _p, _r, { params }) => void (params.n as number)++,
        });
      const start = asyncNode("Start");
      start
        .next([add("Slow", 3), add("Quick", 1)])
        .next(asyncNode("Read", { exec: (_, ctx) => ctx.params.n }));
      return new AsyncFlow(start).setParams({ n: 0 });
    };
    for (const { output } of await afterEveryCut(makeFan, () => ({}))) expect(output).toBe(2);
  });
});

it("keeps laps apart across an interruption, where the loop's first fan-out comes in a later lap", () =>
  expectAsPlain(
    () => {
      const take = asyncNode("Take", { post: (s: { laps: string[] }) => s.laps.shift() });
      const [meta, scan] = [asyncNode("Meta", { exec: () => 1 }), asyncNode("Scan", { exec: () => 2 })];
      const save = asyncNode("Save", {
        post: (s: { saved: object[] }, _p, _r, { inputs }) => void s.saved.push({ ...inputs }),
      });
      take.route({ text: meta, scan: [meta, scan] } as never);
      meta.next([save, take]);
      scan.next(save);
      return new AsyncFlow(take);
    },
    () => ({ laps: ["text", "text", "scan"], saved: [] }),
  ));

describe("an interrupted batch", () => {
  it("keeps each item's result and path when prep would give another list", async () => {
    const calls: string[] = [];
    const { output } = await twice((hiccup, isFirst) =>
      make<AsyncNode>(AsyncBatchNode, "Up", {
        prep() {
          const items = isFirst ? ["a", "b", "c"] : ["new", "c", "a", "a"];
          this.total = items.length;
          return items;
        },
        exec(item: string, { path }) {
          calls.push(`${item} ${path}`);
          if (item === "c") hiccup();
          return item.toUpperCase();
        },
        post(_shared, _items, results) {
          return [this.total, results];
        },
      }),
    );
    expect(output).toEqual([3, ["A", "B", "C"]]);
    expect(calls).toEqual(["a Up[0]", "b Up[1]", "c Up[2]", "c Up[2]"]);
  });

  class Client {
    calls = 0;
  }
  type Doc = { id: number; seen?: boolean };
  type Shared = { docs: Doc[]; stats: { n: number } };
  const client = new Client();

  it.each<[string, (s: Shared, ctx: Context) => Doc[]]>([
    ["made by prep", () => range(4).map((id) => ({ id }))],
    ["objects of the state", (s) => s.docs],
    ["instances of a class", () => range(4).map((id) => new Row(id))],
    ["holding the shared object", (s) => range(4).map((id) => ({ id, s }))],
    ["holding a part of the state", ({ stats }) => range(4).map((id) => ({ id, stats }))],
    ["holding a client", (_, { params }) => range(4).map((id) => ({ id, client: params.client }))],
  ])("neither repeats nor forgets what exec did to items that are %s", async (_, prep) => {
    const calls: number[] = [];
    const { output, shared } = await twice<Shared>(
      (hiccup) =>
        make<AsyncNode>(AsyncBatchNode, "Mark", {
          prep,
          exec(doc: Doc & Partial<Shared> & { s?: Shared }) {
            if (doc.id === 2) hiccup();
            client.calls = calls.push(doc.id);
            doc.seen = true;
            const stats = doc.stats ?? doc.s?.stats;
            if (stats) stats.n++;
          },
          post(s: Shared, docs: Doc[]) {
            if (!docs.some((doc) => "s" in doc || "stats" in doc)) s.stats.n = 4;
            return docs.map((doc) => doc.seen);
          },
        }).setParams({ client }),
      { docs: range(4).map((id) => ({ id })), stats: { n: 0 } },
    );
    expect([calls, output, shared.stats.n]).toEqual([range(4), [true, true, true, true], 4]);
  });

  it("keeps a change inside an instance that an item holds", async () => {
    const { output } = await twice((hiccup) =>
      make<AsyncNode>(AsyncBatchNode, "Bump", {
        prep: () => [{ row: new Row(1) }, { row: new Row(2) }],
        exec: ({ row }: { row: Row }) => void (row.id *= 10),
        post: (_shared, items: { row: Row }[]) => (hiccup(), items.map(({ row }) => row.id)),
      }),
    );
    expect(output).toEqual([10, 20]);
  });

  it("keeps what items wrote to the state through a field", async () => {
    const hooks = {
      prep(this: { seen?: number[] }, s: { seen: number[] }) {
        this.seen = s.seen;
        return range(3);
      },
      exec(this: { seen?: number[] }, item: number) {
        this.seen?.push(item);
      },
    };
    const makeBatch = () => make<AsyncNode>(AsyncBatchNode, "Note", hooks);
    for (const { shared } of await afterEveryCut(makeBatch, () => ({ seen: [] })))
      expect(shared.seen).toEqual(range(3));
  });

  it("finishes the passes that have taken themselves off prep's list", async () => {
    type Shared = { docs: { id: number; stage: string }[] };
    const makePasses = () => {
      const advance = (stage: string) =>
        asyncNode(stage, {
          post: (s: Shared, { id }: { id: number }) => Object.assign(s.docs[id] ?? {}, { stage }),
        });
      const fetch = advance("fetched");
      fetch.next(advance("summarized"));
      return makeFlow<AsyncFlow>(AsyncBatchFlow, fetch, {
        prep: (s: Shared) => s.docs.filter(({ stage }) => stage === "new"),
        post: (s: Shared, docs: unknown[], results: unknown[]) => [results.length, docs[0] === s.docs[0]],
      });
    };
    const docs = (stage: string) => range(3).map((id) => ({ id, stage }));
    for (const { shared, output } of await afterEveryCut(makePasses, () => ({ docs: docs("new") })))
      expect([shared.docs, output]).toEqual([docs("summarized"), [3, true]]);
  });

  it("finishes a half-done pass that prep would no longer give", async () => {
    const { shared } = await twice((hiccup, isFirst) => {
      const note = (name: string) =>
        asyncNode(name, {
          exec: ({ file }: { file: string }) => (file === "bad" && name === "Parse" && hiccup(), file),
          post: (log: string[], _params, file: string) => void log.push(`${name} ${file}`),
        });
      const open = note("Open");
      open.next(note("Parse"));
      const prep = (_log: string[]) => (isFirst ? ["bad", "good"] : ["good"]).map((file) => ({ file }));
      return makeFlow<AsyncFlow>(AsyncBatchFlow, open, { prep });
    }, [] as string[]);
    expect(shared).toEqual(["Open bad", "Parse bad", "Open good", "Parse good"]);
  });
});

describe("changes made in ctx.lock", () => {
  type Shared = { done: string[] };

  /** `exec` is interrupted, after another branch has made a checkpoint if `isCaught`. */
  const interrupted = (
    isCaught: boolean,
    exec: (s: Shared, ctx: Context, stop: () => Promise<void>, isFirst: boolean) => unknown,
  ) =>
    twice<Shared>(
      (hiccup, isFirst) => {
        const stopping = gate();
        const stop = async (): Promise<void> => {
          if (isCaught) stopping.open();
          await settle();
          hiccup();
        };
        const start = asyncNode("Start");
        start.next([
          asyncNode(
            "Work",
            { prep: (s) => s, exec: (s: Shared, ctx) => exec(s, ctx, stop, isFirst) },
            { maxAttempts: 1 },
          ),
          asyncNode("Other", { exec: () => isFirst && stopping.opened }),
        ]);
        return new AsyncFlow(start);
      },
      { done: [] },
    );

  it.each([true, false])(
    "apply once and give the same value, when a checkpoint caught them is %s",
    async (isCaught) => {
      const { shared, output } = await interrupted(isCaught, async (s, ctx, stop) => {
        const count = await ctx.lock(() => s.done.push("once"));
        await stop();
        return count;
      });
      expect([shared.done, output]).toMatchObject([["once"], { Work: 1 }]);
    },
  );

  it("are told apart by their keys when they come in another order", async () => {
    const { shared } = await interrupted(true, async (s, ctx, stop, isFirst) => {
      for (const key of isFirst ? ["a", "b"] : ["b", "a"])
        await Promise.resolve(ctx.lock(() => s.done.push(key), { key })).then(stop);
    });
    expect(shared.done).toEqual(["a", "b"]);
  });

  it("may be skipped by a hook that goes by the state", async () => {
    const { shared } = await interrupted(false, async (s, ctx, stop) => {
      for (const key of ["a", "b", "c"]) {
        if (!s.done.includes(key)) await ctx.lock(() => s.done.push(key), { key });
        if (key === "b") await stop();
      }
    });
    expect(shared.done).toEqual(["a", "b", "c"]);
  });

  it("apply once for each attempt, and not again for the attempt that was interrupted", async () => {
    const { shared } = await twice<Shared>(
      (hiccup, isFirst) => {
        const inner = asyncNode("Checkpoint");
        const exec = async (s: Shared, ctx: Context): Promise<void> => {
          await ctx.lock(() => s.done.push("try"));
          await inner.run(s, { parent: ctx });
          if (isFirst) hiccup();
        };
        return asyncNode("Work", { prep: (s) => s, exec }, { maxAttempts: 2 });
      },
      { done: [] },
    );
    expect(shared.done).toEqual(["try", "try"]);
  });
});

describe("a write that fails midway while another branch waits for the lock", () => {
  type Shared = { n: number; other: number };

  it.each(["post", "ctx.lock", "the post of an inner run"])("is not kept, from %s", async (place) => {
    const { shared } = await twice<Shared>(
      (hiccup) => {
        const write = async (s: Shared): Promise<void> => {
          s.n++;
          await settle();
          hiccup();
        };
        const inner = asyncNode("Inner", { post: write });
        const exec = (s: Shared, ctx: Context) =>
          place === "ctx.lock" ? ctx.lock(() => write(s)) : inner.run(s, { parent: ctx });
        const start = asyncNode("Start");
        start.next([
          place === "post" ? inner : asyncNode("Work", { prep: (s) => s, exec }),
          asyncNode("Other", { exec: () => settle(2), post: (s: Shared) => void s.other++ }),
        ]);
        return new AsyncFlow(start);
      },
      { n: 0, other: 0 },
    );
    expect(shared).toEqual({ n: 1, other: 1 });
  });
});

describe("the params of a run", () => {
  class Client {
    readonly key = "secret-key";
  }
  const makeRuns = (store: Store) => {
    const exec = (params: { isUp?: boolean }) =>
      params.isUp ? Object.keys(params).sort() : raise(new Error("down"));
    return on(asyncNode("Call", { exec }), store);
  };

  it("come back if they are data, under those that are given on resuming", async () => {
    const runs = makeRuns(memoryStore());
    await failureOf(runs.start("job", {}, { params: { isUp: false, user: "u1" } }));
    expect((await runs.start("job", {}, { params: { isUp: true } })).output).toEqual(["isUp", "user"]);
  });

  it("give a completed run's output its live objects", async () => {
    const params = { client: new Client() };
    const runs = on(asyncNode("Echo", { exec: (_, ctx) => [ctx.params.client] }));
    await runs.start("job", {}, { params });
    expect(((await runs.start("job", {}, { params })).output as unknown[])[0]).toBe(params.client);
  });

  it("are never stored if they are live, and must be given again", async () => {
    const store = memoryStore();
    await failureOf(makeRuns(store).start("job", {}, { params: { client: new Client() } }));
    await expect(makeRuns(store).start("job")).rejects.toThrow(/live objects in params \("client"\)/);
    const { output } = await makeRuns(store).start(
      "job",
      {},
      { params: { client: new Client(), isUp: true } },
    );
    expect(output).toEqual(["client", "isUp"]);
    expect(await logOf(store)).not.toContain("secret-key");
  });
});

describe("a graph that has changed", () => {
  it("is refused with what changed, and the run is left as it was", async () => {
    const store = memoryStore();
    const graph = (name: string, isUp: boolean) => {
      const first = asyncNode("First");
      first.next(
        new AsyncFlow(asyncNode(name, { exec: () => isUp || raise(new Error("down")) }), { name: "Inner" }),
      );
      return on(new AsyncFlow(first, { name: "Main" }), store);
    };
    await failureOf(graph("Send", false).start("job"));
    const entries = await store.read("job");
    const { name, message } = await failureOf(graph("Mail", true).start("job"));
    expect(name).toBe("StoreError");
    expect(message).toMatch(/removed: node Main\/Inner\/Send/);
    expect(await store.read("job")).toEqual(entries);
    expect((await graph("Send", true).start("job")).output).toBe(true);
  });

  it("is refused if an unfinished branch now leads into a node that has started", async () => {
    const store = memoryStore();
    const graph = (isJoined: boolean) => {
      const [start, left] = [asyncNode("Start"), asyncNode("Left", { exec: forever })];
      const right = asyncNode("Right", { exec: () => raise(new Error("down")) });
      start.next([left, right]);
      if (isJoined) left.next(right);
      return on(new AsyncFlow(start), store);
    };
    await failureOf(graph(false).start("job"));
    await expect(graph(true).start("job")).rejects.toThrow(
      "a way into AsyncFlow/Right, which the run has reached",
    );
  });
});

it.each([0, 1, 2, 3])("goes on after the store has thrown at write %i alone", async (rejected) => {
  const store = memoryStore();
  let writes = 0;
  const claim: typeof store.claim = async (id) => {
    const real = await store.claim(id);
    const append: typeof real.append = (entry, update) =>
      writes++ === rejected ? raise(new Error("The disk is full.")) : real.append(entry, update);
    return { ...real, append };
  };
  const count = () =>
    asyncNode("Count", { exec: () => settle(1), post: (shared: { n: number }) => void shared.n++ });
  const first = count();
  first.next(count());
  const runs = durable<{ n: number }>(new AsyncFlow(first), { store: { ...store, claim } });
  await expect(runs.start("job", { n: 0 })).rejects.toThrow("disk is full");
  expect((await runs.start("job", { n: 0 })).shared.n).toBe(2);
});

it("stores an item that has returned with the next write, also if that is another item's", async () => {
  const store = memoryStore();
  const cut = { write: Infinity, lands: true };
  const { store: dying, life } = mortal(store, cut);
  const returned = gate();
  const calls: string[] = [];
  const batch = make<AsyncNode>(AsyncParallelBatchNode, "Each", {
    prep: () => ["quick", "locking"],
    async exec(item: string, ctx) {
      calls.push(item);
      if (item === "quick") return settle(1).then(() => returned.open());
      await returned.opened;
      cut.write = life.writes;
      await ctx.lock(() => 1);
    },
  });
  await expect(on(batch, dying).start("job", {})).rejects.toThrow("died");
  await on(batch, store).start("job");
  expect(calls).toEqual(["quick", "locking", "locking"]);
});
