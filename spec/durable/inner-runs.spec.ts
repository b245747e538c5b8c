import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  SleepNode,
  type AsyncNode,
  type Context,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { defineTool, fromModel } from "flow-nodes/llm";
import { node, Workflow } from "flow-nodes/workflow";
import { forever, raise, range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { afterEveryCut, expectAsPlain, finish, logOf } from "./interrupt.js";

type Exec = (ctx: Context, shared: { charges: number }) => Promise<unknown>;

const ask = (parent: Context, question?: unknown) =>
  make<AsyncNode>(AskNode, "Ask", { prep: () => question }).run({}, { parent });
const runsOf = (exec: Exec) =>
  durable<{ charges: number }>(
    asyncNode("Outer", {
      prep: (shared) => shared,
      exec: (shared: { charges: number }, ctx) => exec(ctx, shared),
    }),
    { store: memoryStore() },
  );
const each = (count: number, exec: (ctx: Context) => unknown) =>
  makeFlow<AsyncFlow>(AsyncParallelBatchFlow, asyncNode("Outer", { exec: (_, ctx) => exec(ctx) }), {
    prep: () => range(count).map(() => ({})),
  });
const outputOf = async (exec: Exec) => (await finish(runsOf(exec), { charges: 0 })).output;

describe("a hook that pauses in an inner run", () => {
  it("stops where it is, so that no catch undoes its work, and its signal fires", async () => {
    const seen: string[] = [];
    const output = await outputOf(async (ctx) => {
      ctx.signal.addEventListener("abort", () => seen.push("signal"));
      return ask(ctx).catch(() => seen.push("refund"));
    });
    expect([output, seen]).toEqual([true, ["signal"]]);
  });

  it.each<[string, (ctx: Context) => unknown]>([
    ["a locked call", (ctx) => settle(20).then(() => ctx.lock(() => 1))],
    [
      "a model call",
      (parent) => fromModel(() => settle(20).then(() => "text")).chat({ prompt: "Go", parent }),
    ],
  ])("stops at %s beside it too", async (_, work) => {
    const caught: unknown[] = [];
    const runs = runsOf((ctx) =>
      Promise.all([ask(ctx), work(ctx)]).catch((error: unknown) => caught.push(error)),
    );
    const { questions } = await runs.start("job", { charges: 0 });
    await settle(40);
    expect([(await runs.answer("job", questions[0].id, true)).status, caught]).toEqual(["completed", []]);
  });

  it("has a field that it had pointed at a stored object taken back", async () => {
    const pick = asyncNode("Pick", {
      prep: (rows: object[]) => rows,
      async exec(rows: object[], ctx) {
        const next = rows.indexOf(this.current as object) + 1;
        this.current = rows[next];
        return ask(ctx).then(() => next);
      },
    });
    const runs = durable<object[]>(Object.assign(pick, { current: null }), { store: memoryStore() });
    expect((await finish(runs, [{}, {}])).output).toBe(0);
  });

  it("adds no events while other passes are answered", async () => {
    const sizeFor = async (count: number) => {
      const store = memoryStore();
      await finish(
        durable(
          each(count, (ctx) => ask(ctx)),
          { store },
        ),
        {},
      );
      return (await logOf(store)).split("node:start").length / count;
    };
    expect(await sizeFor(40)).toBeLessThan(1.2 * (await sizeFor(10)));
  });

  it("can run the same workflow again", async () => {
    class Approval extends Workflow {
      @node({ start: true }) async approve(_: unknown, ctx: Context) {
        this.state.isApproved = await ask(ctx);
      }
    }
    const approval = new Approval();
    expect(await outputOf((parent) => approval.run(undefined, { parent }))).toEqual({ isApproved: true });
  });
});

it("lets an inner workflow change its own state beside other passes", async () => {
  class Count extends Workflow<{ count: number }> {
    @node({ start: true }) async add() {
      await settle(1);
      this.state.count++;
    }
  }
  const flow = () => each(3, (parent) => new Count({ state: { count: 0 } }).run(undefined, { parent }));
  for (const { output } of await afterEveryCut(flow, () => ({})))
    expect(output).toEqual(range(3).map(() => ({ count: 1 })));
});

it("keeps a failed attempt's tool loop until the next attempt has begun its own", async () => {
  const [stop, keys] = [new AbortController(), [] as string[]];
  let failures = 1;
  const tools = [defineTool({ name: "pay", execute: (_, { idempotencyKey }) => keys.push(idempotencyKey) })];
  const model = fromModel(({ messages }) => {
    if (messages.length === 1) return { toolCalls: [{ name: "pay", input: {} }] };
    return failures-- > 0 ? raise(new Error("down")) : "paid";
  });
  const exec = async (_: unknown, parent: Context) => {
    if (parent.attempt === 2 && !stop.signal.aborted) await settle().then(() => stop.abort());
    return (await model.run({ prompt: "Pay", tools, parent })).text;
  };
  const runs = durable(asyncNode("Agent", { exec }, { maxAttempts: 2 }), { store: memoryStore() });
  await expect(runs.start("job", {}, { signal: stop.signal })).rejects.toThrow("aborted");
  expect([(await runs.start("job")).output, keys.length]).toEqual(["paid", 1]);
});

it("tells unnamed inner flows apart by their start nodes", async () => {
  const [charge, refund] = ["Charge", "Refund"].map(
    (name) => new AsyncFlow(asyncNode(name, { exec: () => name })),
  );
  const exec: Exec = async (parent) => [
    await charge.run({}, { parent }),
    await refund.run({}, { parent }),
    await ask(parent),
  ];
  expect(await outputOf(exec)).toEqual(["Charge", "Refund", true]);
});

describe("when the hook runs again, an inner run that had ended", () => {
  it("wins the same race", async () => {
    const quote = asyncNode("Quote", { exec: (_, { input }) => settle(input as number).then(() => input) });
    const winners: unknown[] = [];
    await outputOf(async (parent) => {
      const quotes = [9, 1, 5].map((input) => quote.run({}, { parent, input }));
      winners.push(await Promise.race(quotes));
      await Promise.all(quotes);
      return ask(parent);
    });
    expect(winners).toEqual([1, 1]);
  });

  it("has left its state in its workflow", async () => {
    class Price extends Workflow<{ total?: number }> {
      @node({ start: true }) add() {
        this.state.total = 42;
      }
    }
    const output = await outputOf(async (parent) => {
      const price = new Price();
      await price.run(undefined, { parent });
      await ask(parent);
      return price.state.total;
    });
    expect(output).toBe(42);
  });

  it.each([
    ["an unlisted class", new (class Declined extends Error {})("no")],
    ["DOMException", new DOMException("no", "TimeoutError")],
  ])("fails again without running, after an error of %s", async (_, error) => {
    let calls = 0;
    const charge = asyncNode("Charge", {
      prep: async () => "card",
      exec: () => (calls++, raise(error)),
    });
    const output = await outputOf(async (parent) => {
      const cause = await charge.run({}, { parent }).catch((failure: Error) => failure.cause as DOMException);
      await ask(parent);
      return [(cause as DOMException).message, (cause as DOMException).code];
    });
    expect([calls, output]).toEqual([1, ["no", (error as DOMException).code]]);
  });

  it("may be skipped by a hook that goes on with a later one", async () => {
    const review = make<AsyncNode>(AskNode, "Review", {
      post: (shared: { charges: number }) => void shared.charges++,
    });
    const runs = runsOf(async (parent, shared) => {
      while (shared.charges < 3) await review.run(shared, { parent, input: shared.charges });
    });
    expect((await finish(runs, { charges: 0 })).shared.charges).toBe(3);
  });

  describe("and whose input varies", () => {
    const charge = asyncNode("Charge", { post: (shared: { charges: number }) => void shared.charges++ });
    const charging = (key?: string) =>
      runsOf(async (parent, shared) => {
        await charge.run(shared, { parent, input: shared.charges, key });
        return ask(parent);
      });

    it("is found by its key", async () => {
      expect((await finish(charging("charge"), { charges: 0 })).shared.charges).toBe(1);
    });

    it("fails the run without one, since it has run twice", async () => {
      await expect(finish(charging(), { charges: 0 })).rejects.toThrow(/"Charge".*done twice.*with a key/);
    });
  });
});

describe("an inner run's own state", () => {
  class Cart {
    items: string[] = [];
  }
  type Basket = { cart: Cart; count: number; name?: () => string };
  const fill = asyncNode("Fill", {
    post(basket: Basket) {
      basket.count = (basket.cart ??= new Cart()).items.push(basket.name?.() ?? "tea");
    },
  });
  fill.next(new AskNode());
  const filling = new AsyncFlow(fill);
  function checkOut(makeBasket: () => object, classes: (typeof Cart)[]) {
    const exec = async (_: unknown, parent: Context) => {
      const basket = makeBasket() as Basket;
      await filling.run(basket, { parent });
      await ask(parent);
      return [basket.cart instanceof Cart, basket.cart.items, basket.count];
    };
    return finish(durable(asyncNode("CheckOut", { exec }), { store: memoryStore(), classes }), {});
  }

  it.each([
    ["holds an instance of a listed class", () => ({ cart: new Cart() })],
    ["gets one from its run", () => ({})],
    ["is sealed", () => Object.seal({ cart: Object.seal(new Cart()), count: 0 })],
    ["holds a function", () => ({ name: () => "tea" })],
  ])("is as its run has left it, if it %s", async (_, makeBasket) => {
    expect((await checkOut(makeBasket, [Cart])).output).toEqual([true, ["tea"], 1]);
  });

  it("may hold no instance of another class", async () => {
    await expect(checkOut(() => ({ cart: new Cart() }), [])).rejects.toThrow(
      "shared.cart is an instance of Cart",
    );
  });
});

describe("an inner run that is given the module's own objects", () => {
  it.each([0, 5000])("leaves those in its input alone on resuming, beside %i values", async (size) => {
    type Input = { config: { system: { prompt: string } }; notes: { text: string }; log: unknown[] };
    const store = memoryStore();
    const deploy = (prompt: string) => {
      const config = { system: { prompt }, limits: Object.freeze({ most: 1 }) };
      const ask = new AsyncFlow(
        asyncNode("Log", { post: (_s, _p, _r, { input }) => void (input as Input).log.push(size) }),
      );
      const inner = asyncNode("Inner", {
        async exec(_, ctx) {
          await ask.run({}, { parent: ctx, input: ctx.input });
          const answer = await new AskNode().run({}, { parent: ctx });
          const { notes, config } = ctx.input as Input;
          notes.text += ` ${config.system.prompt} ${String(answer)}`;
        },
      });
      const chat = asyncNode("Chat", {
        async exec(_, ctx) {
          const [notes, log] = [{ text: "seen", id: prompt }, [] as unknown[]];
          await inner.run(range(size), { parent: ctx, key: "chat", input: { config, notes, log } });
          return { text: notes.text, log };
        },
      });
      return { config, runs: durable(chat, { store }) };
    };
    const { questions } = await deploy("old").runs.start("job", {});
    const { config, runs } = deploy("new");
    const { system, limits } = config;
    const { output } = await runs.answer("job", questions[0].id, "yes");
    expect(output).toEqual({ text: "seen old yes", log: [size] });
    expect([config.system === system, config.limits === limits, system.prompt]).toEqual([true, true, "new"]);
  });

  it.each([undefined, "chat"])(
    "is a model's loop with the key %p, and its prompt is stored too",
    async (key) => {
      const system = { role: "system" as const, content: "old" };
      const tools = [defineTool({ name: "refund", needsApproval: true, execute: () => "ok" })];
      const model = fromModel(({ messages }) =>
        messages.at(-1)?.role === "tool"
          ? messages[0].content
          : { toolCalls: [{ name: "refund", input: {} }] },
      );
      const chat = asyncNode("Chat", {
        exec: (_, parent) =>
          model.run({ messages: [system, { role: "user", content: "hi" }], tools, parent, key }),
      });
      const store = memoryStore();
      const { questions } = await durable(chat, { store }).start("job", key ? {} : { history: [system] });
      if (key) system.content = "new";
      const { output } = await durable(chat, { store }).answer("job", questions[0].id, true);
      expect([output, system.content]).toMatchObject([{ text: "old" }, key ? "new" : "old"]);
    },
  );

  it.each([(options: object) => options, Object.freeze])(
    "is found again beside others that have them",
    async (close) => {
      const options = close({ style: { isBrief: true } });
      const build = () => {
        const upcase = asyncNode("Upcase", {
          exec: (_, { input }) => settle(2).then(() => (input as { doc: string }).doc.toUpperCase()),
        });
        return make(AsyncParallelBatchNode, "Each", {
          prep: () => ["a", "b", "c"],
          exec: (doc, ctx) => upcase.run({}, { parent: ctx, input: { doc, options } }).finally(settle),
        });
      };
      await expectAsPlain(build, () => ({}));
    },
  );
});

it("an inner run whose input has left the state since is not repeated", async () => {
  let charges = 0;
  const charge = asyncNode("Charge", { exec: () => void charges++ });
  const order = asyncNode("Order", {
    prep: (state) => state,
    async exec({ pending }: { pending: object[] }, ctx) {
      const row = await ctx.lock(() => pending[pending.push({ amount: 5 }) - 1], { key: "open" });
      await charge.run({}, { parent: ctx, input: row });
      await ctx.lock(() => void pending.pop(), { key: "close" });
      await new AskNode().run({}, { parent: ctx });
    },
  });
  const store = memoryStore();
  const { questions } = await durable(order, { store }).start("job", { pending: [] });
  const { status } = await durable(order, { store }).answer("job", questions[0].id, true);
  expect([status, charges]).toEqual(["completed", 1]);
});

it("inner runs on one state of their own go on with it when the first has ended", async () => {
  const build = () =>
    asyncNode("Both", {
      async exec(_, ctx) {
        const own = { done: [] as number[] };
        const add = (n: number) =>
          asyncNode(`Add${n}`, {
            exec: () => settle(n * 3),
            post: ({ done }: typeof own) => void done.push(n),
          });
        await Promise.all([1, 2].map((n) => add(n).run(own, { parent: ctx })));
        await new AskNode().run({}, { parent: ctx });
        return own.done;
      },
    });
  await expectAsPlain(build, () => ({}));
});

it("a hook's objects with a new time in them stay those of its inner runs", async () => {
  let clock = 0;
  const build = () =>
    asyncNode("Order", {
      async exec(_, ctx) {
        const [order, report] = [
          { at: clock++, status: "new" },
          { at: clock++, done: 0 },
        ];
        const state = { order, seen: [] as string[] };
        const look = asyncNode("Look", {
          exec: () => settle(1),
          post: ({ order, seen }: typeof state) => void seen.push(order.status),
        });
        await look.run(state, { parent: ctx, key: "first" });
        order.status = "paid";
        await look.run(state, { parent: ctx, key: "second" });
        const count = (n: number) =>
          asyncNode(`Count${n}`, {
            exec: () => settle(n * 3),
            post: (_s, _p, _r, { input }) => void (input as typeof report).done++,
          });
        await Promise.all(
          [1, 2, 3].map((n) => count(n).run({}, { parent: ctx, key: `${n}`, input: report })),
        );
        return [state.seen, report.done];
      },
    });
  await expectAsPlain(build, () => ({}));
});

it("an inner run's result that a locked call has saved names the next run on resuming too", async () => {
  const build = () =>
    asyncNode("Both", {
      prep: (state) => state,
      async exec({ drafts }: { drafts: unknown[] }, ctx) {
        const draft = await asyncNode("Write", { exec: () => ({ text: "a" }) }).run({}, { parent: ctx });
        await ctx.lock(() => void drafts.push(draft));
        return new AskNode().run({}, { parent: ctx, input: draft });
      },
    });
  await expectAsPlain(build, () => ({ drafts: [] }));
});

it("a row that is equal to a finished one gets an inner run of its own", async () => {
  type Payments = { rows: object[]; paid: number };
  const pay = asyncNode("Pay", {
    prep: (state) => state,
    async exec(state: Payments, ctx) {
      for (let at = state.paid; at < state.rows.length; at++) {
        await new AskNode().run({}, { parent: ctx, input: state.rows[at] });
        await ctx.lock(() => state.paid++, { key: `${at}` });
      }
    },
  });
  let questions = 0;
  const runs = durable<Payments>(pay, { store: memoryStore() });
  const { shared } = await finish(
    runs,
    { rows: [5, 6, 5].map((sum) => ({ sum })), paid: 0 },
    () => ++questions,
  );
  expect([shared.paid, questions]).toEqual([3, 3]);
});

it("refuses a repeated hook that starts no run while its last one is half done", async () => {
  const take = asyncNode("Take", { post: (todo: string[]) => void todo.shift() });
  take.next(asyncNode("Ship", { exec: () => raise("down") }));
  const ship = new AsyncFlow(take);
  const drain = asyncNode("Drain", {
    prep: (todo: string[]) => todo,
    async exec(todo: string[], parent) {
      while (todo.length > 0) await ship.run(todo, { parent, key: todo[0] });
    },
  });
  const runs = durable(drain, { store: memoryStore() });
  await expect(runs.start("job", ["a"])).rejects.toThrow("down");
  await expect(runs.start("job")).rejects.toThrow("was not started again");
});

it("does not repeat an inner run's work at each start, once its hook has been refused for another input", async () => {
  let [charges, isUp, input] = [0, false, (): number => charges];
  const charge = asyncNode("Charge", { exec: () => ++charges });
  charge.next(asyncNode("Ship", { exec: () => isUp || raise("down") }));
  const order = new AsyncFlow(charge);
  const runs = runsOf((parent) => order.run({}, { parent, input: input() }));
  await expect(runs.start("job", { charges: 0 })).rejects.toThrow("down");
  isUp = true;
  for (let start = 0; start < 3; start++)
    await expect(runs.start("job")).rejects.toThrow("was not started again");
  expect(charges).toBe(2);
  input = () => 0;
  expect([(await runs.start("job")).status, charges]).toEqual(["completed", 2]);
});

it("lets a hook start a keyed run before the one for which it has been refused", async () => {
  let [rows, isUp] = [["a"], false];
  const ship = asyncNode("Ship", { exec: () => isUp || raise("down") });
  const runs = runsOf(async (parent) => {
    for (const key of rows) await ship.run({}, { parent, key });
  });
  await expect(runs.start("job", { charges: 0 })).rejects.toThrow("down");
  [rows, isUp] = [[], true];
  await expect(runs.start("job")).rejects.toThrow("was not started again");
  rows = ["b", "a"];
  expect((await runs.start("job")).status).toBe("completed");
});

it("names the state in refusing parallel writes to it by an inner run's items", async () => {
  const runs = runsOf((parent, shared) => {
    const exec = async () => (await settle(), shared.charges++);
    return make(AsyncParallelBatchNode, "Each", { prep: () => range(2), exec }).run({}, { parent });
  });
  await expect(runs.start("job", { charges: 0 })).rejects.toThrow(": shared.charges was changed outside");
});

it.each(["ctx.lock", "an inner run"])("refuses to drop a run whose job %s had taken", async (taker) => {
  const take = asyncNode("Take", { post: (todo: string[]) => void todo.shift() });
  const ship = asyncNode("Ship", { exec: () => raise("down") });
  const drain = asyncNode("Drain", {
    prep: (todo: string[]) => todo,
    async exec(todo: string[], parent) {
      if (todo.length === 0) return;
      await (taker === "ctx.lock" ? parent.lock(() => todo.shift()) : take.run(todo, { parent }));
      await ship.run({}, { parent });
    },
  });
  const runs = durable(drain, { store: memoryStore() });
  await expect(runs.start("job", ["a"])).rejects.toThrow("down");
  await expect(runs.start("job")).rejects.toThrow("was not started again");
});

it("lets a retry ask, after an inner prep has written and failed in the attempt before", async () => {
  const load = asyncNode("Load", {
    async prep(state: { attempt: number; status?: string }) {
      state.status = "loading";
      await settle(1);
      if (state.attempt === 1) raise("down");
    },
  });
  load.next(new AskNode());
  const inner = new AsyncFlow(load);
  const exec = (_params: unknown, parent: Context) => inner.run({ attempt: parent.attempt }, { parent });
  await expectAsPlain(
    () => asyncNode("Host", { exec }, { maxAttempts: 2 }),
    () => ({}),
  );
});

describe("an inner run that has begun, and that the next start leaves out,", () => {
  type Inner = (ctx: Context) => Promise<unknown>;
  const HOSTS: Record<string, (work: () => unknown, inner: Inner) => AsyncNode> = {
    node: (exec, inner) => asyncNode("Host", { exec, execFallback: (_p, _e, ctx) => inner(ctx) }),
    "node whose exec is an inner run": (exec, inner) =>
      asyncNode("Host", {
        exec: (_, parent) => asyncNode("Primary", { exec }).run({}, { parent }),
        execFallback: (_p, _e, ctx) => inner(ctx),
      }),
    "batch flow": (exec, inner) =>
      makeFlow(AsyncParallelBatchFlow, asyncNode("Work", { exec }), {
        prep: () => [{}],
        execFallback: (_p, _e, ctx) => inner(ctx),
      }),
    prep: (work, inner) =>
      asyncNode("Host", {
        prep(_shared, ctx) {
          try {
            return work();
          } catch {
            return inner(ctx);
          }
        },
      }),
  };
  /** With `hasCharged`, the backup fails only at its second step. */
  async function restart(host: string, isOnState: boolean, hasCharged: boolean) {
    let isUp = false;
    const shared = {};
    const done: string[] = [];
    const work = (name: string) => () => (isUp ? done.push(name) : raise("down"));
    const charge = asyncNode("Charge", { exec: hasCharged ? () => done.push("charge") : work("charge") });
    charge.next(asyncNode("Receipt", { exec: work("receipt") }));
    const router = asyncNode("Router");
    router.next(charge);
    const backup = new AsyncFlow(router);
    const node = HOSTS[host](work("primary"), (parent) => backup.run(isOnState ? shared : {}, { parent }));
    const runs = durable(node, { store: memoryStore() });
    await expect(runs.start("job", shared)).rejects.toThrow("down");
    isUp = true;
    await runs.start("job");
    return done;
  }

  describe.each(["node", "node whose exec is an inner run", "batch flow"])(
    "as the backup of a %s,",
    (host) => {
      it.each([false, true])("is dropped if it had done nothing (on the state: %s)", async (isOnState) => {
        expect(await restart(host, isOnState, false)).toEqual(["primary"]);
      });

      it.each([false, true])(
        "goes on in place of the work if it is half done (on the state: %s)",
        async (isOnState) => {
          expect(await restart(host, isOnState, true)).toEqual(["charge", "receipt"]);
        },
      );
    },
  );

  it("is refused in a catch", async () => {
    await expect(restart("prep", false, true)).rejects.toThrow("was not started again");
  });

  it("is dropped if a later attempt had started it", async () => {
    let isUp = false;
    const model = asyncNode("Model", { exec: (_, { input }) => (isUp ? input : raise("down")) });
    const exec = (_: unknown, parent: Context) => model.run({}, { parent, input: `size ${parent.attempt}` });
    const runs = durable(asyncNode("Ask", { exec }, { maxAttempts: 2 }), { store: memoryStore() });
    await expect(runs.start("job", {})).rejects.toThrow("down");
    isUp = true;
    expect((await runs.start("job")).output).toBe("size 1");
  });

  /** Its first step finishes, and its second always fails. */
  function halfDone() {
    const first = asyncNode("Charge", { exec: () => "charged" });
    first.next(asyncNode("Ship", { exec: () => raise("broken") }));
    return new AsyncFlow(first);
  }

  it("is refused if a later attempt had half done it", async () => {
    let isUp = false;
    const exec = (_: unknown, parent: Context) =>
      parent.attempt === 2 ? halfDone().run({}, { parent }) : isUp || raise("down");
    const runs = durable(asyncNode("Orders", { exec }, { maxAttempts: 2 }), { store: memoryStore() });
    await expect(runs.start("job", {})).rejects.toThrow("broken");
    isUp = true;
    await expect(runs.start("job")).rejects.toThrow("was not started again");
  });

  it("is dropped if its fallback has thrown the error that it was given", async () => {
    let isUp = false;
    const host = asyncNode("Host", {
      exec: () => isUp || raise("down"),
      execFallback: (_, error, parent) =>
        halfDone()
          .run({}, { parent })
          .catch(() => raise(error)),
    });
    const runs = durable(host, { store: memoryStore() });
    await expect(runs.start("job", {})).rejects.toThrow("down");
    isUp = true;
    expect((await runs.start("job")).output).toBe(true);
  });

  it("is not dropped if it gets half done only in a later start, or its fallback fails before it", async () => {
    let start = 0;
    const done: string[] = [];
    const from = (first: number, name: string) => () => (start >= first ? done.push(name) : raise("down"));
    const charge = asyncNode("Charge", { exec: from(2, "charge") });
    charge.next(asyncNode("Ship", { exec: from(4, "ship") }));
    const host = asyncNode("Host", {
      exec: from(3, "primary"),
      execFallback: (_, __, parent) =>
        start === 3 ? raise("no token") : new AsyncFlow(charge).run({}, { parent }),
    });
    const runs = durable(host, { store: memoryStore() });
    for (start = 1; start < 4; start++) await expect(runs.start("job", {})).rejects.toThrow(/down|no token/);
    await runs.start("job");
    expect(done).toEqual(["charge", "ship"]);
  });

  it("is dropped if it only sleeps, as in polling", async () => {
    let isReady = false;
    const nap = make<AsyncNode>(SleepNode, "Nap", { prep: () => 60_000 });
    const runs = runsOf(async (parent) => isReady || nap.run({}, { parent }));
    expect((await runs.start("job")).status).toBe("paused");
    isReady = true;
    expect((await runs.start("job")).status).toBe("completed");
  });
});

it("keeps what exec has written for a fallback that is aborted, and then resumed", async () => {
  const stop = new AbortController();
  const chat = asyncNode("Chat", {
    prep: (log: string[]) => log,
    exec: (log: string[]) => raise(log.push("asked")),
    async execFallback(log: string[], _error, ctx) {
      await ctx.lock(() => 1);
      stop.abort("stopped");
      await settle(1);
      return [...log];
    },
  });
  const runs = durable(chat, { store: memoryStore() });
  await expect(runs.start("job", [], { signal: stop.signal })).rejects.toBe("stopped");
  expect((await runs.start("job")).output).toEqual(["asked"]);
});

it("refuses a lazy source that comes back as a shorter list", async () => {
  let isUp = false;
  const batch = make<AsyncNode>(AsyncParallelBatchNode, "Each", {
    prep: () => (isUp ? [] : ["a"].values()),
    exec: () => settle(2).then(() => raise("down")),
  });
  const runs = durable(batch, { store: memoryStore() });
  await expect(runs.start("job", {})).rejects.toThrow("down");
  isUp = true;
  await expect(runs.start("job")).rejects.toThrow("has ended after 0 items");
});

describe.each([
  ["works", () => asyncNode("Other", { exec: () => settle(40), post: () => "other" })],
  ["sleeps", () => make<AsyncNode>(SleepNode, "Other", { prep: () => 1e7 })],
  ["asks", () => make<AsyncNode>(AskNode, "Other", { prep: () => "Sure?" })],
])("an inner run that fails beside one that %s", (_, makeOther) => {
  const flaky = asyncNode("Flaky", { exec: () => settle(2).then(() => raise("down")) });
  const both = (parent: Context) => Promise.all([makeOther().run({}, { parent }), flaky.run({}, { parent })]);

  it.each([
    ["the fallback", 1, "fallback"],
    ["a retry", 2, "retry"],
  ])("gives way to %s, wherever the run is cut", async (_, maxAttempts, output) => {
    const hooks = {
      exec: (_: unknown, ctx: Context) => (ctx.attempt === 1 ? both(ctx) : "retry"),
      execFallback: () => settle(10).then(() => "fallback"),
    };
    const first = await durable(asyncNode("Outer", hooks, { maxAttempts, waitMs: 5 }), {
      store: memoryStore(),
    }).start("job");
    expect(first.status).toBe("completed");
    const ends = await afterEveryCut(
      () => asyncNode("Outer", hooks, { maxAttempts, waitMs: 5 }),
      () => ({}),
    );
    expect(ends.map((end) => [end.status, end.output])).toEqual(ends.map(() => ["completed", output]));
  });
});

it("resumes an inner run that was cancelled since one beside it had failed", async () => {
  const calls: string[] = [];
  let isUp = false;
  const first = asyncNode("First", { exec: () => void calls.push("first") });
  first.next(asyncNode("Second", { exec: () => settle(40).then(() => "second") }));
  const flaky = asyncNode("Flaky", { exec: () => settle(20).then(() => isUp || raise("down")) });
  const runs = runsOf((parent) =>
    Promise.all([new AsyncFlow(first).run({}, { parent }), flaky.run({}, { parent })]),
  );
  await expect(runs.start("job", { charges: 0 })).rejects.toThrow("down");
  isUp = true;
  expect([(await runs.start("job")).output, calls]).toEqual([["second", true], ["first"]]);
});

it("gives a repeated attempt the inner run that it had left going", async () => {
  const stop = new AbortController();
  const slow = asyncNode("Slow", { exec: () => settle(20).then(() => "slow") });
  const outer = asyncNode("Outer", {
    async exec(_, parent) {
      const running = slow.run({}, { parent });
      await settle(5);
      return stop.signal.aborted ? running : raise("down");
    },
    execFallback: () => settle(5).then(() => stop.abort("stopped")),
  });
  const runs = durable(outer, { store: memoryStore() });
  await expect(runs.start("job", {}, { signal: stop.signal })).rejects.toBe("stopped");
  expect((await runs.start("job")).output).toBe("slow");
});

it("closes the question of a failed attempt's inner run when the fallback asks its own", async () => {
  const outer = asyncNode("Outer", {
    exec: (_, ctx) => Promise.all([ask(ctx, "exec"), settle(0).then(() => raise("down"))]),
    execFallback: (_, __, ctx) => ask(ctx, "fallback"),
  });
  const runs = durable(outer, { store: memoryStore() });
  const { questions } = await runs.start("job", {});
  expect(questions.map(({ question }) => question)).toEqual(["fallback"]);
  expect((await runs.answer("job", questions[0].id, "yes")).output).toBe("yes");
});

it("records no inner run that a hook starts after it has been cancelled", async () => {
  const stop = new AbortController();
  const page = asyncNode("Page", { exec: () => (stop.abort("stopped"), settle(1).then(() => "page")) });
  const report = asyncNode("Report", { prep: (pages: string[]) => pages, exec: (pages) => pages });
  const runs = runsOf(async (parent) => {
    const pages = await page.run({}, { parent }).then(Array.of, () => []);
    return report.run(pages, { parent });
  });
  await expect(runs.start("job", { charges: 0 }, { signal: stop.signal })).rejects.toBe("stopped");
  expect((await runs.start("job")).output).toEqual(["page"]);
});

it("resumes a batch flow whose prep is in an inner flow", async () => {
  const plan = () => new AsyncFlow(make<AsyncNode>(AskNode, "Plan", {}));
  await expectAsPlain(
    () =>
      makeFlow(AsyncParallelBatchFlow, asyncNode("Work", { exec: ({ isApproved }) => isApproved }), {
        prep: async (_, parent) => [{ isApproved: await plan().run({}, { parent }) }],
      }),
    () => ({}),
  );
});

it("tells the model of a tool that has failed while one of its inner runs was still going", async () => {
  const [slow, broken] = [
    asyncNode("Slow", { exec: forever }),
    asyncNode("Broken", { exec: () => raise("down") }),
  ];
  const search = defineTool({
    name: "search",
    execute: (_, { parent }) => Promise.all([slow.run({}, { parent }), broken.run({}, { parent })]),
  });
  const model = fromModel(({ messages }) =>
    messages.length > 1 ? String(messages.at(-1)?.content) : { toolCalls: [{ name: "search", input: {} }] },
  );
  const output = await outputOf(
    async (parent) => (await model.run({ prompt: "Go", tools: [search], parent })).text,
  );
  expect(output).toMatch(/^Error: .*down/);
});

describe("after an attempt has failed beside an inner run,", () => {
  it("the fallback's question pauses the run only once that has done its work", async () => {
    const done: string[] = [];
    const debit = asyncNode("Debit", { exec: () => settle(20).then(() => done.push("debit")) });
    debit.next(asyncNode("Credit", { exec: () => done.push("credit") }));
    const outer = asyncNode("Outer", {
      exec: (_, parent) =>
        Promise.all([new AsyncFlow(debit).run({}, { parent }), settle(1).then(() => raise("down"))]),
      execFallback: (_, __, ctx) => ask(ctx),
    });
    const { status } = await durable(outer, { store: memoryStore() }).start("job");
    expect([status, done]).toEqual(["paused", ["debit", "credit"]]);
  });

  it("a drain ends the run, though that still asks", async () => {
    const stop = new AbortController();
    const broken = asyncNode("Broken", { exec: () => settle(2).then(() => raise("down")) });
    const exec = (_: unknown, parent: Context) => Promise.all([ask(parent), broken.run({}, { parent })]);
    const outer = new AsyncFlow(asyncNode("Outer", { exec }, { maxAttempts: 2, waitMs: 60_000 }));
    const started = durable(outer, { store: memoryStore() }).start(
      "job",
      {},
      {
        drain: stop.signal,
        onEvent: ({ type }) => void (type === "node:retry" && stop.abort("drained")),
      },
    );
    await expect(started).rejects.toBe("drained");
  });
});

it("tells the model of a tool that throws when it is repeated, before it comes to its question", async () => {
  let calls = 0;
  const refund = defineTool({
    name: "refund",
    execute: (_, { parent }) => (calls++ > 0 ? raise(new Error("Closed")) : ask(parent as Context)),
  });
  const model = fromModel(({ messages }) =>
    messages.length > 1 ? String(messages.at(-1)?.content) : { toolCalls: [{ name: "refund", input: {} }] },
  );
  const exec: Exec = async (parent) => (await model.run({ prompt: "Go", tools: [refund], parent })).text;
  const runs = runsOf(exec);
  expect((await runs.start("job", { charges: 0 })).status).toBe("paused");
  expect((await runs.start("job")).output).toBe("Error: Closed");
});

it("takes numbers as the keys of locked calls and inner runs", () =>
  expectAsPlain(
    () =>
      asyncNode("Count", {
        prep: (state) => state,
        async exec(state: { seen: unknown[] }, ctx) {
          for (const key of range(3)) {
            const answer = await new AskNode().run({}, { parent: ctx, key });
            await ctx.lock(() => state.seen.push([key, answer]), { key });
          }
        },
      }),
    () => ({ seen: [] }),
  ));
