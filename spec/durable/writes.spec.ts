import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncBatchNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  type AsyncNode,
  type Context,
  type Wirable,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { failureOf, gate, raise, range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow, type Hooks } from "../support/nodes.js";
import { expectAsPlain } from "./interrupt.js";

type Shared = { n: number; rows: { marks: number }[]; ballast?: number[] };

const fresh = (): Shared => ({ n: 0, rows: range(2).map(() => ({ marks: 0 })) });
const large = (): Shared => ({ ...fresh(), ballast: range(10_001) });
const on = (flow: Wirable) => durable<Shared>(flow, { store: memoryStore() });
const count = (name: string, turns = 1) =>
  asyncNode(name, { exec: () => settle(turns), post: (s: Shared) => void s.n++ });

function fork(...branches: Wirable[]): AsyncFlow {
  const start = asyncNode("Start");
  start.next(branches as AsyncNode[]);
  return new AsyncFlow(start);
}

const passes = (start: Wirable, hooks: Hooks = {}, options = {}) =>
  makeFlow<AsyncFlow>(
    AsyncParallelBatchFlow,
    start,
    { prep: () => range(3).map((index) => ({ index })), ...hooks },
    options,
  );

describe("a write to what other work can reach", () => {
  it.each<[string, Hooks]>([
    ["exec", { prep: (s) => s, exec: (s: Shared) => settle(1).then(() => (s.n += 50)) }],
    ["prep after an await", { prep: (s: Shared) => settle(1).then(() => (s.n += 50)) }],
    [
      "a fallback",
      {
        prep: (s) => s,
        exec: () => settle(1).then(() => raise(new Error())),
        execFallback: (s: Shared) => (s.n += 50),
      },
    ],
  ])("is refused with its path, and never stored, from %s", async (_, hooks) => {
    for (const state of [fresh(), large()]) {
      const runs = on(passes(asyncNode("Write", hooks)));
      await expect(runs.start("job", state)).rejects.toThrow(/shared.n was changed outside post.*ctx.lock/);
      expect((await runs.get("job"))?.shared.n).toBe(0);
    }
  });

  it("is refused from a lazy source while one item is in flight", async () => {
    async function* prep(s: Shared) {
      yield 0;
      await settle(3);
      yield ++s.n;
    }
    const runs = on(make<AsyncNode>(AsyncParallelBatchNode, "Each", { prep, exec: () => settle(8) }));
    await expect(runs.start("job", fresh())).rejects.toThrow("shared.n was changed");
    expect((await runs.get("job"))?.shared.n).toBe(0);
  });

  it("is refused from a lazy source at the latest when it is made again", async () => {
    const controller = new AbortController();
    function* prep(s: Shared) {
      for (const index of range(40)) {
        if (index === 9) s.n += 1000;
        if (index === 30) controller.abort();
        yield { index };
      }
    }
    const runs = on(passes(count("Count"), { prep }, { concurrency: 4 }));
    await failureOf(runs.start("job", large(), { signal: controller.signal }));
    await expect(runs.start("job")).rejects.toThrow(/changed shared.n|shared.n was changed/);
  });

  it("is refused from a locked call that the hook has not waited for", async () => {
    const exec = (s: Shared, ctx: Context): void =>
      void settle(3)
        .then(() => ctx.lock(() => s.n++))
        .catch(() => undefined);
    const first = asyncNode("Forget", { prep: (s) => s, exec });
    first.next(count("Later", 20));
    await expect(on(new AsyncFlow(first)).start("job", fresh())).rejects.toThrow(
      "after the hook had returned",
    );
  });
});

describe("an item's write to itself applies once", () => {
  const mark = (Base: typeof AsyncBatchNode, prep: Hooks["prep"]) =>
    make<AsyncNode>(Base, "Mark", {
      prep,
      async exec({ row }: { row: Shared["rows"][0] }) {
        await settle(3);
        row.marks++;
        await settle(12);
      },
    });

  it("while another branch's post is midway", () =>
    expectAsPlain(
      () =>
        fork(
          mark(AsyncBatchNode, (s: Shared) => s.rows.map((row) => ({ row }))),
          asyncNode("Slow", { exec: () => 1, post: (s: Shared) => settle(7).then(() => void s.n++) }),
        ),
      fresh,
    ));

  it("when the run is aborted while a locked call is midway", async () => {
    const controller = new AbortController();
    const slowly = async (s: Shared): Promise<void> => {
      await settle(6);
      controller.abort();
      s.n++;
    };
    const runs = on(
      fork(
        asyncNode("Lock", { prep: (s) => s, exec: (s: Shared, ctx) => ctx.lock(() => slowly(s)) }),
        mark(AsyncBatchNode, (s: Shared) => s.rows.map((row) => ({ row }))),
      ),
    );
    await failureOf(runs.start("job", fresh(), { signal: controller.signal }));
    const { shared } = await runs.start("job");
    expect(shared).toEqual({ n: 1, rows: [{ marks: 1 }, { marks: 1 }] });
  });

  it("when another branch's post fails midway, and is taken back", async () => {
    let isUp = false;
    const post = () => settle(25).then(() => isUp || raise(new Error("down")));
    const runs = on(
      fork(
        passes(asyncNode("Slow", { exec: () => 1, post }), { prep: () => [{}] }, { failFast: false }),
        mark(AsyncBatchNode, (s: Shared) => s.rows.map((row) => ({ row }))),
      ),
    );
    await expect(runs.start("job", fresh())).rejects.toThrow("down");
    isUp = true;
    expect((await runs.start("job")).shared.rows).toEqual([{ marks: 1 }, { marks: 1 }]);
  });

  it("when an error edge takes another branch's failure", () =>
    expectAsPlain(() => {
      const fail = asyncNode("Fail", { exec: () => settle(8).then(() => raise(new Error("down"))) });
      fail.onError().to(count("Handle"));
      return fork(
        mark(AsyncBatchNode, (s: Shared) => s.rows.map((row) => ({ row }))),
        fail,
      );
    }, fresh));

  it("when all items hold the state too", () =>
    expectAsPlain(
      () => mark(AsyncParallelBatchNode as never, (s: Shared) => s.rows.map((row) => ({ row, s }))),
      fresh,
    ));
});

describe("a prep that writes and then awaits, beside other work", () => {
  const take = (fails: boolean, turns = 2) =>
    asyncNode("Take", {
      async prep(s: Shared, { index }) {
        s.n += 10;
        await settle(turns);
        if (fails && !index) throw new Error("down");
      },
    });

  it("writes once if its pass falls back", () =>
    expectAsPlain(() => passes(take(true), { execFallback: () => "fallen" }), fresh));

  it("writes once if an error edge cancels it", () =>
    expectAsPlain(() => {
      const guarded = fork(take(false, 30), asyncNode("Fail", { prep: () => raise(new Error("down")) }));
      guarded.onError().to(count("Handle")).next(count("After"));
      return new AsyncFlow(guarded);
    }, fresh));

  it("writes once if the hook round its run catches the failure", () =>
    expectAsPlain(() => {
      const exec = (s: Shared, parent: Context) =>
        take(true)
          .run(s, { parent })
          .catch(() => "caught");
      return fork(asyncNode("Try", { prep: (s) => s, exec }), count("Other"));
    }, fresh));

  it("writes once in each of two runs that a hook starts at once", () =>
    expectAsPlain(() => {
      const exec = (s: Shared, parent: Context) =>
        Promise.all(["a", "b"].map((key) => take(false).run(s, { parent, key })));
      return asyncNode("Both", { prep: (s) => s, exec });
    }, fresh));

  it("is refused if its failure would be kept for later, and nothing of it is stored", async () => {
    const runs = on(passes(take(true), {}, { failFast: false }));
    await expect(runs.start("job", fresh())).rejects.toThrow(/before its first await.*ctx.lock/);
    expect((await runs.get("job"))?.shared.n).toBe(0);
  });

  it("holds up nobody if it has written only what is its own", async () => {
    const done = gate();
    const node = asyncNode("Own", {
      async prep(_, { index, local }) {
        local.index = this.index = index;
        if (index === 0) await done.opened;
      },
      exec(_, { local }) {
        done.open();
        return [this.index, local.index];
      },
    });
    const { output } = await on(passes(node, {}, { lockTimeoutMs: 20_000 })).start("job", fresh());
    expect(output).toEqual(range(3).map((index) => [index, index]));
  });
});

describe("a hook's early records", () => {
  const caller = (exec: (this: { seen: unknown[] }, s: Shared, ctx: Context) => Promise<unknown>) => () =>
    asyncNode("Caller", {
      prep(s) {
        this.seen = [];
        return s;
      },
      exec: exec as never,
      post(_s, _prepared, result) {
        return [result, this.seen];
      },
    });
  const twoSteps = (turns = 1) => {
    const first = count("First", turns);
    first.next(count("Second", turns));
    return new AsyncFlow(first);
  };

  it("leave out what it does to a locked call's value, and keep that value's ties to the state", () =>
    expectAsPlain(
      caller(async (s, ctx) => {
        const value = await ctx.lock(() => ({ list: [++s.n], rows: s.rows }));
        value.list.push(0);
        await twoSteps().run(s, { parent: ctx });
        return [value.list, value.rows === s.rows];
      }),
      fresh,
    ));

  it("leave out what it does between runs that it has going at once", () =>
    expectAsPlain(
      caller(async function (_, parent) {
        const one = async (turns: number): Promise<void> => {
          const state = fresh();
          await twoSteps(turns).run(state, { parent, key: String(turns) });
          this.seen.push(state.n++);
        };
        await Promise.all([1, 6, 14].map(one));
      }),
      fresh,
    ));

  it("leave out what it does to a run's output while another goes on with the same state", () =>
    expectAsPlain(
      caller((s, parent) => {
        const list = asyncNode("List", { exec: () => [1] }).run(s, { parent }) as Promise<number[]>;
        return Promise.all([list.then((found) => (found.push(2), found)), twoSteps(5).run(s, { parent })]);
      }),
      fresh,
    ));

  it("follow one state through several runs", () =>
    expectAsPlain(
      caller(async (_, parent) => {
        const state = fresh();
        const { rows } = state;
        const mark = asyncNode("Mark", { exec: () => 1, post: (s: Shared) => s.rows.push({ marks: s.n++ }) });
        for (const key of ["a", "b", "c"]) {
          await mark.run(state, { parent, key });
          state.n *= 10;
        }
        return [state, rows === state.rows];
      }),
      fresh,
    ));

  it("keep a run's writes to the part of the outer state that its own holds", () =>
    expectAsPlain(
      caller(async ({ rows }, parent) => {
        const mark = () =>
          asyncNode("Mark", { exec: () => 1, post: (s: Shared) => s.rows.push({ marks: 1 }) });
        const first = mark();
        first.next(mark());
        return new AsyncFlow(first).run({ rows }, { parent });
      }),
      fresh,
    ));

  it("keep a run's writes to its input, and to its hook's fields", () =>
    expectAsPlain(
      caller(async function (_, parent) {
        const input: number[] = [];
        const add = () =>
          asyncNode("Add", {
            exec: (_, ctx) => ((ctx.input as number[]).push(this.seen.push(0)), ctx.input),
          });
        const first = add();
        first.next(add()).next(count("Last"));
        await new AsyncFlow(first).run(fresh(), { parent, input });
        return input;
      }),
      fresh,
    ));

  it("take back a failed post of one run while another's is midway", async () => {
    const flow = caller((_, parent) => {
      const one = (key: string) =>
        asyncNode("Post", {
          post: (s: Shared) => settle(++s.n).then(() => key === "bad" && raise(new Error())),
        })
          .run(fresh(), { parent, key })
          .catch(() => "caught");
      return Promise.all(["good", "bad"].map(one));
    });
    expect((await on(flow()).start("job", fresh())).output).toEqual([[false, "caught"], []]);
  });

  it("are refused while a run is still going", async () => {
    const flow = caller(
      async (s, parent) =>
        void twoSteps()
          .run(s, { parent })
          .catch(() => undefined),
    );
    await expect(on(flow()).start("job", fresh())).rejects.toThrow('inner run "AsyncFlow" is still going');
  });
});

describe("a batch flow with failFast: false", () => {
  it("takes answers beside a failed pass, and repeats that only on start, from the node that failed", async () => {
    const calls: string[] = [];
    let isUp = false;
    const call = (name: string) =>
      asyncNode(name, {
        exec: (_, { index }) =>
          calls.push(`${name} ${index}`) &&
          name === "Send" &&
          index === 0 &&
          !isUp &&
          raise(new Error("down")),
      });
    const first = call("Load");
    first.next(call("Send")).next(make<AsyncNode>(AskNode, "Ask", { post: (s: Shared) => void s.n++ }));
    const runs = on(passes(first, {}, { failFast: false }));
    const [one, other] = (await runs.start("job", fresh())).questions;
    calls.length = 0;
    await runs.answer("job", one?.id ?? "", true);
    const { failed, completed } = await failureOf(runs.answer("job", other?.id ?? "", true));
    expect([calls, [...(failed?.keys() ?? [])], completed?.size]).toEqual([[], [0], 2]);
    isUp = true;
    const [last] = (await runs.start("job")).questions;
    expect([(await runs.answer("job", last?.id ?? "", true)).shared.n, calls]).toEqual([3, ["Send 0"]]);
  });
});

it("lets an error's handler write the state while the work that was cancelled lingers", () =>
  expectAsPlain(() => {
    const fail = asyncNode("Fail", { exec: () => settle(2).then(() => raise(new Error("down"))) });
    const guarded = fork(asyncNode("Linger", { prep: (s) => s, exec: () => settle(30) }), fail);
    guarded.onError().to(asyncNode("Handle", { prep: (s) => s, exec: (s: Shared) => ++s.n }));
    return new AsyncFlow(guarded);
  }, fresh));

it("stores the writes of a node that is recorded whole, if the run is aborted as it ends", async () => {
  const controller = new AbortController();
  const first = asyncNode("Whole", {
    prep: (s: Shared) => [s, () => s.n++],
    exec: ([, add]: [Shared, () => number]) => add(),
  });
  first.next(count("Count"));
  const runs = on(new AsyncFlow(first));
  const onEvent = ({ type }: { type: string }) => type === "node:end" && controller.abort();
  await failureOf(runs.start("job", fresh(), { signal: controller.signal, onEvent }));
  expect((await runs.start("job")).shared.n).toBe(2);
});

it.each<[string, (s: Shared) => unknown]>([
  ["returns a closure over the state", (s) => () => s.n++],
  [
    "returns a closure over a part of it",
    ({ rows }) =>
      () =>
        rows.push({ marks: 1 }),
  ],
])("stores the write of a lone exec whose prep %s", (_, prep) =>
  expectAsPlain(() => {
    const first = asyncNode("Whole", { prep, exec: (write: () => number) => write() });
    first.next(asyncNode("Pass", { exec: () => 1 })).next(count("Count"));
    return new AsyncFlow(first);
  }, fresh),
);

describe("a result that holds an error of an unlisted class", () => {
  class QuotaError extends Error {}
  const hooks = {
    exec: () => settle(1).then(() => ({ error: new QuotaError() })),
    post: (_: Shared, __: unknown, result: unknown) =>
      settle(2).then(() =>
        [result].flat().map((each) => (each as { error: Error }).error instanceof QuotaError),
      ),
  };

  it("reaches a node's post as it was made", () => expectAsPlain(() => asyncNode("Try", hooks), fresh));

  it("reaches a batch's post as it was made", () =>
    expectAsPlain(() => make<AsyncNode>(AsyncBatchNode, "Try", { ...hooks, prep: () => range(3) }), fresh));
});

describe("params that are stored as a whole stay the run's params", () => {
  type Round = { round: number };
  type Seen = { seen: number[]; params?: Round };
  function review(prep: Hooks["prep"], paramsIn: (state: Seen, prepared: never) => Round) {
    const post: Hooks["post"] = (state: Seen, prepared, _answer, { params }) => {
      state.seen.push(params.round as number);
      return paramsIn(state, prepared).round++ < 3 && state.seen.length < 9 ? "again" : "done";
    };
    const node = make<AsyncNode>(AskNode, "Review", { prep, post });
    node.on("again").to(node);
    node.on("done").end();
    return node;
  }

  describe.each<[string, () => AsyncNode]>([
    [
      "prep returns them",
      () =>
        review(
          (_, { params }) => params,
          (_, params) => params,
        ),
    ],
    [
      "prep wraps them",
      () =>
        review(
          (_, { params }) => ({ params }),
          (_, { params }) => params,
        ),
    ],
    [
      "the state holds them",
      () =>
        review(
          (state: Seen, { params }) => void (state.params = params as Round),
          (state) => state.params as Round,
        ),
    ],
  ])("where %s", (_, build) => {
    it.each<[string, (node: AsyncNode) => Wirable]>([
      ["a flow's", (node) => new AsyncFlow(node).setParams({ round: 1 })],
      ["a node's own", (node) => new AsyncFlow(node.setParams({ round: 1 }))],
      ["a pass's", (node) => makeFlow(AsyncParallelBatchFlow, node, { prep: () => [{ round: 1 }] })],
    ])("%s", (_, wrap) =>
      expectAsPlain<Seen>(
        () => wrap(build()),
        () => ({ seen: [] }),
      ),
    );
  });

  it("with those that are given on resuming laid over them", async () => {
    const node = make<AsyncNode>(AskNode, "Ask", {
      prep: (_, { params }) => params,
      post: (_, params) => params,
    });
    const runs = durable(node, { store: memoryStore() });
    const { questions } = await runs.start("job", {}, { params: { model: "small", user: "ada" } });
    const { output } = await runs.answer("job", questions[0].id, true, { params: { model: "large" } });
    expect(output).toEqual({ model: "large", user: "ada" });
  });
});

describe.each<[string, (hooks: Hooks, prep: Hooks["prep"]) => Wirable]>([
  ["node", (hooks, prep) => make(AsyncBatchNode, "Each", { prep, ...hooks })],
  [
    "flow",
    (hooks, prep) => makeFlow(AsyncParallelBatchFlow, asyncNode("One", hooks), { prep }, { concurrency: 1 }),
  ],
])("the input of a batch %s", (_, batchOf) => {
  function after(data: () => object, size: number, hooks: Hooks): AsyncFlow {
    const first = asyncNode("Extract", { exec: data });
    first.next(batchOf(hooks, () => range(size).map(() => ({}))) as AsyncNode);
    return new AsyncFlow(first);
  }

  it("is not compared for items that do not read it", async () => {
    const looksFor = async (size: number) => {
      let looks = 0;
      const input = new Proxy({}, { ownKeys: () => (looks++, []) });
      await on(after(() => input, size, { exec: () => 1 })).start("job", fresh());
      return looks;
    };
    expect(await looksFor(50)).toBe(await looksFor(5));
  });

  it("is stored with the items that change it", () => {
    const exec = (_: unknown, ctx: Context) => (ctx.index === 0 ? 0 : ++(ctx.input as { n: number }).n);
    return expectAsPlain(() => after(() => ({ n: 0 }), 4, { exec }), fresh);
  });
});

it("refuses an item's write to another item that it has reached through ctx.input", async () => {
  const first = asyncNode("Extract", { exec: () => fresh().rows });
  async function exec(_: unknown, ctx: Context) {
    await settle(ctx.index === 0 ? 1 : 5);
    if (ctx.index === 0) (ctx.input as Shared["rows"])[1].marks++;
  }
  first.next(make(AsyncParallelBatchNode, "Each", { prep: (_, { input }) => input, exec }));
  await expect(on(new AsyncFlow(first)).start("job", fresh())).rejects.toThrow("was changed outside post");
});

it("a second ctx.lock without a key is refused again when the hook skips what is done", async () => {
  type Pages = Record<string, string>;
  const fetch = asyncNode("Fetch", {
    prep: (pages: Pages) => pages,
    async exec(pages: Pages, ctx) {
      for (const url of ["a", "b"]) if (!pages[url]) await ctx.lock(() => (pages[url] = "saved"));
    },
  });
  const runs = durable<Pages>(fetch, { store: memoryStore() });
  await expect(runs.start("job", {})).rejects.toThrow("ctx.lock more than once");
  await expect(runs.start("job")).rejects.toThrow("ctx.lock more than once");
});

it.each(["ctx.lock", "an inner run"])(
  "adding keys does not repeat the stored first call of %s",
  async (kind) => {
    let hasKeys = false;
    const add = count("Add");
    const bill = asyncNode("Bill", {
      prep: (s: Shared) => s,
      async exec(s: Shared, ctx) {
        for (const key of hasKeys ? ["tea", "jam"] : [undefined, undefined])
          await (kind === "ctx.lock" ? ctx.lock(() => s.n++, { key }) : add.run(s, { parent: ctx, key }));
      },
    });
    const runs = on(bill);
    await expect(runs.start("job", fresh())).rejects.toThrow("more than once");
    hasKeys = true;
    await expect(runs.start("job")).rejects.toThrow(/stored the hook's first call without a key.*fork/);
    await runs.fork("job", "fork", { before: "Bill" });
    expect((await runs.start("fork")).shared.n).toBe(2);
  },
);

it.each(["the state", "a field"])(
  "takes back exec's write to %s if its fallback throws too",
  async (where) => {
    let isUp = false;
    const chat = asyncNode("Chat", {
      prep: (s: Shared) => s,
      exec(this: { n?: number }, s: Shared) {
        const box = where === "a field" ? this : s;
        box.n = (box.n ?? 0) + 1;
        return isUp ? box.n : raise("down");
      },
      execFallback: (_s, error) => settle(1).then(() => raise(error)),
    });
    const runs = on(chat);
    await expect(runs.start("job", fresh())).rejects.toThrow("down");
    isUp = true;
    expect((await runs.start("job")).output).toBe(1);
  },
);
