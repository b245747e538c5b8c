import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  BatchFlow,
  type Context,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { failureOf, raise, settle } from "../support/async.js";
import { asyncNode, make, makeFlow, syncNode, type Hooks } from "../support/nodes.js";
import { afterEveryCut, expectAsPlain, finish } from "./interrupt.js";

class Client {
  calls = 0;
}

describe("the prep of a resumed batch flow does not wipe what its passes have written", () => {
  type Shared = { total: number; log?: number[] };
  const items = () => [{ n: 1 }, { n: 2 }, { n: 3 }];
  const add = () => syncNode("Add", { post: (s: Shared, { n }: { n: number }) => (s.total += n) });
  const reset = (s: Shared) => ((s.total = 0), items());

  describe.each([AsyncBatchFlow, AsyncParallelBatchFlow])("in an %p", (Base) => {
    it.each<[string, Hooks["prep"]]>([
      ["where the reset changed nothing at first", reset],
      ["after a wait", (s: Shared) => settle(1).then(() => reset(s))],
    ])("%s", (_, prep) =>
      expectAsPlain(
        () => makeFlow<AsyncFlow>(Base, add(), { prep }),
        () => ({ total: 0 }),
      ),
    );
  });

  it.each([AsyncBatchFlow, AsyncParallelBatchFlow])(
    "or, as a generator of an %p, is refused",
    async (Base) => {
      const store = memoryStore();
      const start = (prep: Hooks["prep"]) =>
        durable<Shared>(makeFlow<AsyncFlow>(Base, add(), { prep }), { store }).start("job", { total: 9 });
      function* lazily(s: Shared) {
        yield* reset(s);
      }
      await expect(start(lazily)).rejects.toThrow(
        /lazy source of items has changed shared.total.*return an array/,
      );
      expect((await start(reset)).shared.total).toBe(6);
    },
  );

  it("in a synchronous flow", () =>
    expectAsPlain(
      () => new AsyncFlow(makeFlow<BatchFlow>(BatchFlow, add(), { prep: reset })),
      () => ({ total: 0 }),
    ));

  it("where it keeps a client, and a field that holds what it put in the state", () =>
    expectAsPlain(
      () =>
        makeFlow<AsyncFlow>(
          AsyncBatchFlow,
          syncNode("Note", { post: (s: Shared, { n }: { n: number }) => s.log?.push(n) }),
          {
            prep(s: Shared) {
              this.client = this.params.client;
              this.count = s.log?.length;
              this.log = s.log = [];
              return items();
            },
            post(s: Shared) {
              return [this.client instanceof Client, this.log === s.log, this.count];
            },
          },
        ).setParams({ client: new Client() }),
      () => ({ total: 0 }),
    ));

  it("in maps, sets, dates and lists", () => {
    const makeShared = () => ({
      map: new Map<number, number>(),
      set: new Set<number>(),
      at: new Date(0),
      list: [0],
    });
    type Kinds = ReturnType<typeof makeShared>;
    const note = (s: Kinds, { n }: { n: number }) => {
      s.map.set(n, s.set.add(s.list.push(n)).size);
      s.at.setTime(s.at.getTime() + n);
    };
    const prep = (s: Kinds) => {
      s.map.clear();
      s.set.clear();
      s.at.setTime(0);
      s.list.length = 1;
      return items();
    };
    return expectAsPlain(
      () => makeFlow<AsyncFlow>(AsyncBatchFlow, syncNode("Note", { post: note }), { prep }),
      makeShared,
    );
  });
});

describe("the post of a resumed flow gets what prep read before the flow's nodes ran", () => {
  type Shared = { balance: number; spent?: number };
  const order = (hooks: Parameters<typeof makeFlow>[2]) => () => {
    const spend = asyncNode("Spend", { post: (s: Shared) => void (s.balance -= 30) });
    spend.next(make<AsyncNode>(AskNode, "Confirm", { prep: () => "Go on?" }));
    return makeFlow<AsyncFlow>(AsyncFlow, spend, hooks).setParams({ client: new Client() });
  };

  it.each<[string, Parameters<typeof makeFlow>[2]]>([
    [
      "as its value",
      { prep: (s: Shared) => s.balance, post: (s: Shared, before: number) => before - s.balance },
    ],
    [
      "in a field, beside a client",
      {
        prep(s: Shared) {
          this.client = this.params.client;
          this.before = s.balance;
        },
        post(s: Shared) {
          return [this.client instanceof Client, (this.before as number) - s.balance];
        },
      },
    ],
    [
      "if prep insists on the first state",
      { prep: (s: Shared) => s.balance === 100 || raise(new Error("used")) },
    ],
  ])("%s", (_, hooks) => expectAsPlain(order(hooks), () => ({ balance: 100 })));

  it("and prep is not called again", async () => {
    let calls = 0;
    await finish(durable(order({ prep: () => ++calls })(), { store: memoryStore() }), { balance: 100 });
    expect(calls).toBe(1);
  });

  it.each<[string, Parameters<typeof makeFlow>[2]]>([
    ["the prepared value.client", { prep: () => ({ client: new Client() }) }],
    [
      "this.client",
      {
        prep() {
          this.client = new Client();
        },
      },
    ],
  ])("but a live object that it makes as %s is refused at once", (path, hooks) =>
    expect(durable(order(hooks)(), { store: memoryStore() }).start("job", { balance: 100 })).rejects.toThrow(
      `${path} is an instance of Client`,
    ),
  );
});

describe("a plain node whose prep makes a live value", () => {
  type Queue = { jobs: number[]; tries: number; done?: number };
  type Prepared = { queue: Queue; job: number };
  const fresh = (): Queue => ({ jobs: [1, 2, 3], tries: 0 });
  const post: Hooks["post"] = (queue: Queue, _prepared, job: number) => void (queue.done = job);
  const peek: Hooks["prep"] = (queue: Queue) => ({ queue, job: queue.jobs[0], client: new Client() });
  const take: Hooks["exec"] = async ({ queue, job }: Prepared, ctx) => {
    await ctx.lock(() => queue.jobs.shift());
    await settle();
    return job;
  };

  it("is repeated whole with its locked calls, which prep would otherwise see", () =>
    expectAsPlain(() => asyncNode("Work", { prep: peek, exec: take, post }), fresh));

  it("repeats the attempts whose writes it could not store", () => {
    const exec: Hooks["exec"] = async ({ queue, job }: Prepared, ctx) => {
      await ctx.lock(() => queue.tries++);
      await settle();
      return ctx.attempt < 3 ? raise(new Error("busy")) : job;
    };
    return expectAsPlain(() => asyncNode("Work", { prep: peek, exec, post }, { maxAttempts: 3 }), fresh);
  });

  it("keeps the inner run of its prep through its attempts", async () => {
    const ends = await afterEveryCut(() => {
      const draw = asyncNode("Draw", { exec: () => Math.random() });
      const hooks: Hooks = {
        prep: async (_, parent) => ({ lot: await draw.run({}, { parent }), client: new Client() }),
        async exec({ lot }: { lot: number }, parent) {
          await asyncNode("Send", { exec: () => settle() }).run({}, { parent, input: lot });
          return parent.attempt < 2 ? raise(new Error("busy")) : "sent";
        },
      };
      return asyncNode("Work", hooks, { maxAttempts: 2 });
    }, fresh);
    expect(new Set(ends.map(({ output }) => output))).toEqual(new Set(["sent"]));
  });

  it("takes back a locked write that it has made through a closure, when it fails", async () => {
    let failures = 1;
    const work = asyncNode("Work", {
      prep: (queue: Queue) => () => queue.tries++,
      exec: async (add: () => number, ctx) => (
        await ctx.lock(add),
        failures-- > 0 && raise(new Error("down"))
      ),
    });
    const flow = makeFlow<AsyncFlow>(AsyncBatchFlow, work, { prep: () => [{}, {}] }, { failFast: false });
    const runs = durable<Queue>(flow, { store: memoryStore() });
    await expect(runs.start("job", fresh())).rejects.toThrow("down");
    expect((await runs.start("job")).shared.tries).toBe(2);
  });

  it("is refused if that prep gives other data than its inner runs were started for", async () => {
    let made = 0;
    const work = asyncNode("Work", {
      prep: () => ({ id: ++made, client: new Client() }),
      exec: (_, parent) => new AskNode().run({}, { parent }),
    });
    await expect(finish(durable(work, { store: memoryStore() }), {})).rejects.toThrow(
      /value\.client.*other data/,
    );
  });

  it("is refused if that prep has used ctx.lock", async () => {
    const prep: Hooks["prep"] = (queue: Queue, ctx) =>
      Promise.resolve(ctx.lock(() => queue.jobs.shift())).then((job) => ({ job, client: new Client() }));
    const runs = durable<Queue>(asyncNode("Work", { prep }), { store: memoryStore() });
    await expect(runs.start("job", fresh())).rejects.toThrow("the prepared value.client");
  });

  it.each<[string, Hooks["exec"]]>([
    ["a locked call beside other work", take],
    ["a run on the same state", ({ queue }: Prepared, ctx) => asyncNode("Inner").run(queue, { parent: ctx })],
  ])("is refused, by the value's path, %s", async (_, exec) => {
    const start = asyncNode("Start");
    start.next([asyncNode("Work", { prep: peek, exec, post }), asyncNode("Other", { exec: () => settle() })]);
    const runs = durable<Queue>(new AsyncFlow(start), { store: memoryStore() });
    await expect(runs.start("job", fresh())).rejects.toThrow(/prepared value\.client.*repeated whole/);
  });
});

describe("passes that take themselves off the list", () => {
  type Shared = { marked: string[]; sent: string[] };
  const fresh = (): Shared => ({ marked: [], sent: [] });
  const due = (s: Shared) => ["a", "b"].filter((id) => !s.marked.includes(id)).map((id) => ({ id }));
  const passes = (prep: Hooks["prep"], exec: Hooks["exec"] = () => 1) => {
    const mark = asyncNode("Mark", { post: (s: Shared, { id }: { id: string }) => void s.marked.push(id) });
    mark.next(asyncNode("Send", { exec, post: (s: Shared, { id }: { id: string }) => s.sent.push(id) }));
    return makeFlow<AsyncFlow>(AsyncBatchFlow, mark, { prep }).setParams({ client: new Client() });
  };

  it.each<[string, Hooks["prep"]]>([
    ["returns nothing when none is left", (s: Shared) => (due(s).length > 0 ? due(s) : undefined)],
    ["throws when none is left", (s: Shared) => (due(s).length > 0 ? due(s) : raise(new Error("none")))],
    ["is wrapped", (...args) => due(args[0])],
    [
      "takes them all off at once, and adds a client",
      (s: { queue: object[] }, { params }) =>
        s.queue.splice(0).map((item) => ({ ...item, client: params.client })),
    ],
    ["returns a Set", (s: Shared) => new Set(due(s))],
    [
      "puts a client in each item",
      (s: Shared, { params }) => due(s).map((item) => ({ ...item, client: params.client })),
    ],
  ])("are finished where prep %s", (_, prep) =>
    expectAsPlain(
      () => passes(prep),
      () => ({ ...fresh(), queue: due(fresh()) }),
    ),
  );

  function* lazily(s: Shared) {
    yield* due(s);
  }

  it("fail the run where a generator leaves one half done, until it is given again", async () => {
    const store = memoryStore();
    const failing = passes(lazily, ({ id }: { id: string }) => id === "b" && raise(new Error("down")));
    await failureOf(durable(failing, { store }).start("job", fresh()));
    await expect(durable(passes(lazily), { store }).start("job")).rejects.toThrow(
      /has ended after 0 items, and gave 2 before.*return an array/,
    );
    const all = passes(() => due(fresh()).values());
    expect((await durable<Shared>(all, { store }).start("job")).shared.sent).toEqual(["a", "b"]);
  });
});

it("refuses to drop an inner run whose question was answered, when its hook no longer starts it", async () => {
  type Shared = { queue: string[]; current?: string };
  const take = asyncNode("Take", { post: (s: Shared) => void (s.current = s.queue.shift()) });
  take.next(make<AsyncNode>(AskNode, "Approve", { prep: (s: Shared) => s.current }));
  const one = new AsyncFlow(take, { name: "One" });
  const all = asyncNode("All", {
    prep: (s) => s,
    async exec(s: Shared, ctx: Context) {
      while (s.queue.length > 0) await one.run(s, { parent: ctx, key: s.queue[0] });
    },
  });
  await expect(finish(durable<Shared>(all, { store: memoryStore() }), { queue: ["a", "b"] })).rejects.toThrow(
    /"All\/One\/Approve".*has not started again.*batch flow/,
  );
});

it("lets a hook leave out an inner run whose answer has been used", () => {
  type Shared = { isApproved?: boolean };
  const post = (s: Shared, _question: unknown, answer: boolean) => void (s.isApproved = answer);
  const approval = new AsyncFlow(make<AsyncNode>(AskNode, "Approve", { prep: () => "Go on?", post }));
  const exec = async (s: Shared, ctx: Context) =>
    void (s.isApproved ?? (await approval.run(s, { parent: ctx })));
  return expectAsPlain(
    () => asyncNode("Guard", { prep: (s) => s, exec }),
    () => ({}),
  );
});

it("a lazy source over ctx.input goes on after its items have changed their rows", async () => {
  const build = () => {
    const load = asyncNode("Load", { exec: () => [{ id: 1 }, { id: 2 }, { id: 3 }] });
    const enrich = make(AsyncBatchNode, "Enrich", {
      *prep(_, { input }) {
        yield* input as object[];
      },
      exec: (row: { id: number }) => Object.assign(row, { score: row.id }),
    });
    load.next(enrich);
    return new AsyncFlow(load);
  };
  await expectAsPlain(build, () => ({}));
});

it.each<[string, (notes: string[]) => unknown]>([
  ["a prompt", (notes) => `Notes:\n${notes.join("\n")}\nWhat next?`],
  ["a list", (notes) => notes.map((note) => ({ role: "user", content: note.slice(0, 50) }))],
])("%s that prep builds anew on each lap is stored as a change", async (_, build) => {
  type Notes = { notes: string[] };
  const sizeAfter = async (laps: number) => {
    const think = asyncNode("Think", {
      prep: ({ notes }: Notes) => build(notes),
      post: ({ notes }: Notes) =>
        notes.push(`${notes.length}`.padEnd(200, "x")) < laps ? "again" : undefined,
    });
    think.on("again").to(think);
    const store = memoryStore();
    await durable(new AsyncFlow(think), { store }).start("job", { notes: [] });
    return (await store.read("job", 0))?.entries.join("").length ?? NaN;
  };
  expect((await sizeAfter(300)) / (await sizeAfter(100))).toBeLessThan(3.5);
});
