import { describe, expect, it, jest } from "@jest/globals";
import { AsyncFlow, AsyncNode, AsyncParallelBatchFlow, share, UsageError } from "flow-nodes";
import { DYNAMIC, goto, node, Workflow, type Context } from "flow-nodes/workflow";
import { failureOf, gate, settle } from "../support/async.js";

class Twice extends AsyncParallelBatchFlow {
  prep() {
    return [{}, {}];
  }
}

const MARKS = Symbol();

class Chat extends Workflow {
  history: unknown[] = [];
  post = { name: "a field like any other" };
  [MARKS]: number[] = [];
  calls = share<number[]>([]);
  declare last?: unknown;

  @node({ start: true, goto: DYNAMIC })
  async say(input: unknown, ctx: Context) {
    const said = ctx.index ?? input;
    this.state.before ??= [this.last, this[MARKS].length, this.post.name];
    this.history.push((this.last = said));
    this[MARKS].push(this.calls.push(1));
    await settle();
    this.state.history = this.history;
    return this.history.length < 2 ? goto(this.say, input) : goto([]);
  }
}

const after = (said: unknown) => ({
  before: [undefined, 0, "a field like any other"],
  history: [said, said],
});

describe("a workflow's fields", () => {
  it("start afresh in each run and pass, last from lap to lap, and are left as they were", async () => {
    const chat = new Chat();
    for (const name of ["ann", "bob"]) {
      expect(await chat.run(name)).toEqual(after(name));
      expect(await new Twice(chat).run()).toEqual([after(0), after(1)]);
    }
    expect([chat.history, "last" in chat, chat.calls.length, chat.state]).toEqual([[], false, 12, after(1)]);
  });

  it("are copied as they are when a run starts, also after one that failed", async () => {
    class Greet extends Workflow {
      words = ["Hello"];
      @node({ start: true }) greet(name: string) {
        this.words.push(name);
        this.state.text = this.words.join(name.toString());
      }
    }
    const greet = new Greet();
    await expect(greet.run(null)).rejects.toThrow("toString");
    greet.words.push("Hi");
    expect(await greet.run("!")).toEqual({ text: "Hello!Hi!!" });
  });

  it("do not keep one that a lazy getter has fixed in an earlier run", async () => {
    class Lazy extends Workflow {
      get notes(): unknown[] {
        return Object.defineProperty(this, "notes", { value: [] }).notes;
      }
      @node({ start: true }) note(text: string) {
        this.notes.push(text);
        this.state.notes = this.notes;
      }
    }
    const lazy = new Lazy();
    expect([await lazy.run("ann"), await lazy.run("bob")]).toEqual([{ notes: ["ann"] }, { notes: ["bob"] }]);
  });

  it("are the run's state where they hold a part of the initial one", async () => {
    class Logging extends Workflow<{ chat: { log: string[] } }> {
      override state = { chat: { log: [] as string[] } };
      log = this.state.chat.log;
      @node({ start: true }) say() {
        this.log.push("hi");
      }
    }
    const [logging, said] = [new Logging(), { chat: { log: ["hi"] } }];
    expect([await logging.run(), await logging.run()]).toEqual([said, said]);
    expect(await new Twice(logging).run()).toEqual([said, said]);
  });

  it("may take the place of an accessor of the class", async () => {
    class Priced extends Workflow {
      @node({ start: true }) price() {
        this.state.rate = Reflect.get(this, "rate");
      }
    }
    Object.defineProperty(Priced.prototype, "rate", { get: () => 0 });
    const rate = { value: 2, enumerable: true, writable: true, configurable: true };
    const priced = Object.defineProperty(new Priced(), "rate", rate);
    expect([await priced.run(), await priced.run()]).toEqual([{ rate: 2 }, { rate: 2 }]);
  });

  it("are kept apart where a run overlaps a pass in a flow", async () => {
    class Plain extends Workflow {
      seen: unknown[] = [];
      @node({ start: true }) async note(input: unknown) {
        this.seen.push(input);
        await settle();
        this.state.seen = this.seen;
      }
    }
    const plain = new Plain();
    const inFlow = (input: number) => new AsyncFlow(plain).run({}, { input });
    expect(await Promise.all([plain.run(1), inFlow(2)])).toEqual([{ seen: [1] }, { seen: [2] }]);
    expect(await Promise.all([inFlow(3), plain.run(4)])).toEqual([{ seen: [3] }, { seen: [4] }]);
  });

  it("are refused where they hold too much to copy", async () => {
    const chat = Object.assign(new Chat(), { table: new Array(1_000_001).fill(0) });
    await expect(chat.run()).rejects.toThrow(/table.*share\(\)/);
  });

  it("show on a copy as on any object of the class", async () => {
    class Look extends Workflow {
      name = "n";
      gone? = 1;
      get loud() {
        return this.name.toUpperCase();
      }
      set loud(name: string) {
        this.name = name;
      }
      @node({ start: true }) look() {
        this.loud = "x";
        delete this.gone;
        const { runs } = this.stats().nodes.look ?? {};
        this.state.seen = [this instanceof Look, Object.keys(this).sort(), this.loud, "gone" in this, runs];
      }
    }
    const state = { seen: [true, ["name", "state"], "X", false, 1] };
    expect([await new Look().run(), await new AsyncFlow(new Look()).run()]).toEqual([state, state]);
  });
});

describe("code that is tied to the workflow", () => {
  class Tied extends Workflow<{ total: number }> {
    rate = 0;
    unit = "kg";
    tools = [{ add: () => (this.state.total += this.rate), unit: () => this.unit }];
    @node({ start: true }) async use(tool: "add" | "unit") {
      this.rate = 2;
      await settle();
      this.tools[0]?.[tool]();
    }
  }
  const tied = new Tied({ state: { total: 0 } });

  it("sees the run's fields in run(), and is refused in the first pass in a flow", async () => {
    for (let count = 0; count < 2; count++) {
      expect(await tied.run("add")).toEqual({ total: 2 });
      await expect(new AsyncFlow(tied).run({}, { input: "add" })).rejects.toThrow(/this.state.*plain method/);
    }
  });

  it("may read what is the same in all passes", async () => {
    expect(await new Twice(tied).run({}, { input: "unit" })).toEqual([{ total: 0 }, { total: 0 }]);
  });

  it("sees each run's fields while a method of a failed run is still going, and when that ends", async () => {
    const gates = [gate(), gate(), gate()];
    class Job extends Workflow<{ log: number[]; late?: true }> {
      log = (id: number) => this.state.log.push(id);
      @node({ start: true, goto: ["check", "upload"] }) begin(id: number) {
        return (this.log(id), id);
      }
      @node() async check(id: number) {
        await settle();
        if (id < 2) throw new Error("bad");
        for (const { open } of gates) open();
        await settle();
        this.log(id);
      }
      @node() async upload(id: number) {
        await gates[id]?.opened;
        if (id < 2) this.log(id);
      }
    }
    const job = new Job({ state: { log: [] } });
    for (const id of [0, 1]) await expect(job.run(id)).rejects.toThrow("bad");
    expect(await job.run(2)).toEqual({ log: [2, 2] });
  });

  it("includes #private members", async () => {
    class Private extends Workflow {
      readonly #mark = "!";
      @node({ start: true }) mark() {
        this.state.mark = this.#mark;
      }
    }
    expect(await new Private().run()).toEqual({ mark: "!" });
    await expect(new AsyncFlow(new Private()).run()).rejects.toThrow("Use TypeScript's `private`");
  });

  it("never shows a later run what an earlier one left in a #private field", async () => {
    class Chat extends Workflow {
      #history: unknown[] = [];
      @node({ start: true }) add(text: unknown) {
        this.#history.push(text);
        this.state.prompt = [...this.#history];
      }
    }
    const chat = new Chat();
    expect(await chat.run("ann")).toEqual({ prompt: ["ann"] });
    await expect(chat.run("bob")).rejects.toThrow("make an instance for each run");
  });
});

describe("the initial state", () => {
  class Cart {
    items: unknown[] = [];
  }
  class Shop extends Workflow<{ cart: Cart }> {
    @node({ start: true }) add(item: unknown) {
      this.state.cart.items.push(item);
    }
  }

  it.each([
    ["a function's", () => ({ cart: new Cart() }), [2]],
    ["shared", { cart: share(new Cart()) }, [1, 2]],
  ])("may hold an instance that is %s", async (_what, state, items) => {
    const shop = new Shop({ state });
    await shop.run(1);
    expect(await new AsyncFlow(shop).run({}, { input: 2 })).toEqual({ cart: { items } });
  });

  it.each([
    ["state.cart", { cart: new Cart() }],
    ["state.all.1.cart", { format: String, all: [new Date(), { cart: new Cart() }] }],
    ["an entry of state.byName", { byName: new Map([["a", new Cart()]]) }],
    ["state.add", Object.assign(new Cart(), { add: () => 1 })],
    ["the getter state.total", Object.defineProperty({}, "total", { get: () => 0, enumerable: true })],
    [
      "the getter state.cart.total",
      { cart: Object.defineProperty({}, "total", { get: () => 0, enumerable: true }) },
    ],
  ])("is refused for %s", (path, state) => {
    expect(() => new Shop({ state } as never)).toThrow(`Shop: ${path} is part of the initial state`);
  });

  it("is refused as a field too, and where its function gives no object", async () => {
    class Field extends Shop {
      override state = { cart: new Cart() };
    }
    expect(await failureOf(new Field().run())).toBeInstanceOf(UsageError);
    await expect(new Shop({ state: (async () => ({})) as never }).run()).rejects.toThrow("not a promise");
  });
});

describe("an attempt that has timed out", () => {
  type Late = (self: Slow, wait: Promise<unknown>) => Promise<unknown>;
  class Slow extends Workflow {
    notes: string[] = [];
    tied = async (wait: Promise<unknown>) => (await wait, (this.state.late = true));
    @node({ start: true, timeoutMs: 100, maxAttempts: 2 })
    async ask(late: Late, ctx: Context) {
      const { hold, ended } = ctx.params as { hold: ReturnType<typeof gate>; ended: Promise<unknown>[] };
      if (ctx.attempt === 1) return (ended[0] = late(this, hold.opened));
      hold.open();
      await ended[0]?.catch(() => undefined);
      this.state = { ...this.state, notes: this.notes };
    }
  }

  it.each<[string, Late]>([
    ["this.state", async (self, wait) => (await wait, (self.state.late = true))],
    ["a state that it took before", async (self, wait) => (self.state.late = await wait.then(() => true))],
    ["this.state to replace it", async (self, wait) => (await wait, (self.state = { late: true }))],
    ["a field", async (self, wait) => (await wait, self.notes.push("late"))],
  ])("cannot reach %s", async (_what, late) => {
    const params = { hold: share(gate()), ended: share([]) };
    expect(await new Slow().run(late, { params })).toEqual({ notes: [] });
    expect(params.ended).toHaveLength(1);
  });

  it("cannot reach the state through an arrow function, which fails the run though it is caught", async () => {
    const [slow, params] = [new Slow(), { hold: share(gate()), ended: share([]) }];
    const late: Late = (self, wait) => self.tied(wait);
    await expect(slow.run(late, { params })).rejects.toThrow("plain method");
    expect(slow.state).toEqual({ notes: [] });
  });
});

it.each([
  ["alone", undefined, false],
  ["with a timeoutMs", 5000, false],
  ["inside a flow", undefined, true],
  ["with a timeoutMs, inside a flow", 5000, true],
])("has one mutex for ctx.lock and for inner runs on this.state: %s", async (_, timeoutMs, isNested) => {
  type Account = { total: number };
  async function add(account: Account) {
    const { total } = account;
    await settle(2);
    account.total = total + 1;
  }
  class Deposit extends AsyncNode<Account> {
    override post(account: Account) {
      return add(account);
    }
  }
  class Bank extends Workflow<Account> {
    @node({ start: true, goto: ["a", "b", "c"] }) begin() {}
    @node() a(_: unknown, parent: Context) {
      return new Deposit().run(this.state, { parent });
    }
    @node() b(_: unknown, parent: Context) {
      return this.a(_, parent);
    }
    @node() c(_: unknown, ctx: Context) {
      return ctx.lock(() => add(this.state));
    }
  }
  const bank = new Bank({ state: { total: 0 }, defaults: { timeoutMs } });
  expect(await (isNested ? new AsyncFlow(bank).run() : bank.run())).toEqual({ total: 3 });
});

it("keeps an attempt that has timed out from a state that is an instance of a class", async () => {
  class Answers {
    last = "";
    readonly #all: string[] = [];
    add(answer: string) {
      return this.#all.push(answer);
    }
  }
  const late = gate();
  const ask = (ctx: Context) =>
    ctx.attempt === 1 ? late.opened.then(() => "late") : Promise.resolve("good");
  class Ask extends Workflow<Answers> {
    @node({ start: true, goto: ["set", "add"] }) begin() {}
    @node({ timeoutMs: 200, maxAttempts: 2 }) async set(_: unknown, ctx: Context) {
      this.state.last = await ask(ctx);
    }
    @node({ timeoutMs: 200, maxAttempts: 2 }) async add(_: unknown, ctx: Context) {
      this.state.add(await ask(ctx));
    }
  }
  const state = await new Ask({ state: () => new Answers() }).run();
  late.open();
  await settle();
  expect([state.last, state.add("count")]).toEqual(["good", 2]);
});

describe("a workflow's state", () => {
  it("is the one that fields hold parts of, at any depth", async () => {
    class Work extends Workflow<{ tasks: { laps: number }[] }> {
      queue = [...this.state.tasks];
      byId = new Map(this.state.tasks.map((task, id) => [id, { task }]));
      @node({ start: true }) work() {
        for (const task of this.queue.splice(0)) task.laps++;
        for (const { task } of this.byId.values()) task.laps++;
      }
    }
    const work = new Work({ state: { tasks: [{ laps: 0 }] } });
    const ends = [await work.run(), await work.run(), await new AsyncFlow(work).run()];
    expect(ends).toEqual(ends.map(() => ({ tasks: [{ laps: 2 }] })));
  });

  it("is looked for in fields without a call of their getters", async () => {
    class Lazy extends Workflow<{ log: string[] }> {
      env = {
        log: this.state.log,
        get token(): string {
          throw new Error("It is not set.");
        },
      };
      @node({ start: true }) work() {
        this.env.log.push("done");
      }
    }
    expect(await new Lazy({ state: { log: [] } }).run()).toEqual({ log: ["done"] });
  });

  it("leaves the rest of such a field as it is, from lap to lap", async () => {
    class Laps extends Workflow<{ log: number[]; rows: { id: number }[] }> {
      stats = { laps: 0 };
      env = { log: this.state.log, stats: this.stats, first: this.state.rows[0] };
      @node({ start: true }) lap() {
        this.env.stats.laps++;
        this.env.log.push(this.stats.laps, this.state.rows.indexOf(this.env.first));
        this.state.rows.reverse();
        return this.stats.laps < 2 ? "again" : "done";
      }
    }
    const laps = new Laps({ state: { log: [], rows: [{ id: 1 }, { id: 2 }] } });
    laps.on("again").to(laps);
    laps.on("done").end();
    expect(await new AsyncFlow(laps).run()).toMatchObject({ log: [2, 0] });
  });

  it("keeps its mutex for inner runs when a method has replaced it", async () => {
    async function add(state: { total: number }) {
      const { total } = state;
      await settle();
      state.total = total + 1;
    }
    class Add extends AsyncNode {
      post(state: { total: number }) {
        return add(state);
      }
    }
    class Count extends Workflow<{ total: number }> {
      @node({ start: true, goto: ["left", "right"] }) begin() {
        this.state = { total: 0 };
      }
      @node() left(_input: unknown, ctx: Context) {
        return new Add().run(this.state, { parent: ctx });
      }
      @node() right(_input: unknown, ctx: Context) {
        return ctx.lock(() => add(this.state));
      }
    }
    expect(await new Count().run()).toEqual({ total: 2 });
  });
});

describe("while a method of a cancelled run is going", () => {
  async function cancelled({ node, Workflow }: typeof import("flow-nodes/workflow")) {
    const late = gate();
    class Ask extends Workflow {
      model = "big";
      notes = 0;
      note = () => (this.state.used = this.model.repeat(++this.notes));
      @node({ start: true }) async ask(isSlow?: boolean) {
        this.note();
        if (!isSlow) return;
        await late.opened;
        this.state.late = true;
        await gate().opened;
      }
    }
    const ask = new Ask();
    await failureOf(ask.run(true, { timeoutMs: 5 }));
    return { ask, late };
  }

  it("an assignment is refused, and not lost, and the next run's arrow functions have its own fields", async () => {
    const { ask, late } = await cancelled(await import("flow-nodes/workflow"));
    expect(() => (ask.model = "small")).toThrow("a method of its cancelled run is still going");
    late.open();
    expect([await ask.run(), await ask.run()]).toEqual([{ used: "big" }, { used: "big" }]);
    expect(() => ask.state).toThrow("use run()'s input and result");
  });

  it("a listener of its signal has that run's fields", async () => {
    const heard: unknown[] = [];
    class Child extends Workflow {
      child: string | undefined;
      @node({ start: true }) spawn(_input: unknown, { signal }: Context) {
        this.child = "running";
        signal.addEventListener("abort", () => heard.push(this.child, (this.child = "killed")));
        return gate().opened;
      }
    }
    await failureOf(new Child().run(undefined, { timeoutMs: 5 }));
    expect(heard).toEqual(["running", "killed"]);
  });

  it("an assignment and an arrow function are refused where there is no async context", async () => {
    const lookUp = jest.spyOn(process, "getBuiltinModule").mockReturnValue(undefined);
    jest.resetModules();
    const { ask } = await cancelled(await import("flow-nodes/workflow").finally(() => lookUp.mockRestore()));
    expect(() => (ask.model = "small")).toThrow("a method of its cancelled run is still going");
    await expect(ask.run()).rejects.toThrow("was used on the node itself");
  });
});

describe("work that outlasts its run", () => {
  type Late = (self: Gather) => unknown;
  type Job = { user: string; late?: Late; opened: Promise<unknown>; outcome?: Promise<unknown> };
  class Gather extends Workflow<{ pages: string[] }> {
    notes: string[] = [];
    unit = "kg";
    last = "";
    @node({ start: true }) async gather(job: Job) {
      this.notes.push(job.user);
      this.state.pages.push(...this.notes, this.last);
      if (!job.late) return job.opened;
      job.outcome = this.finish(job);
      await Promise.all([job.outcome, Promise.reject(new Error("down"))]);
    }
    finish({ opened, late }: Job) {
      return opened.then(() => late?.(this));
    }
  }
  class WithArrow extends Gather {
    override finish = ({ opened, late }: Job) => opened.then(() => late?.(this));
  }
  const writes: [string, Late][] = [
    ["the state", (self) => self.state.pages.push("ann's")],
    ["a field's data", (self) => self.notes.push("ann's")],
    ["a field", (self) => (self.last = "ann's")],
  ];
  const clean = { pages: ["bob", ""] };

  async function failOnce(kind: typeof Gather, earlierRuns: number, late: Late) {
    const [workflow, { open, opened }] = [new kind({ state: { pages: [] } }), gate()];
    for (let count = 0; count < earlierRuns; count++) await workflow.run({ user: "cy" });
    const job: Job = { user: "ann", late, opened };
    await expect(workflow.run(job)).rejects.toThrow("down");
    return { workflow, finish: () => (open(), job.outcome?.catch((error: unknown) => error)) };
  }

  describe.each([
    ["a method of the first run", Gather, 0],
    ["an arrow function of a later run", WithArrow, 1],
  ])("in %s", (_what, kind, earlierRuns) => {
    it.each(writes)(
      "cannot change %s of a run that is going, and does not fail that",
      async (_what, late) => {
        const { workflow, finish } = await failOnce(kind, earlierRuns, late);
        const next = gate();
        const running = workflow.run({ user: "bob", opened: next.opened });
        expect(await finish()).toBeInstanceOf(UsageError);
        next.open();
        expect(await running).toEqual(clean);
      },
    );

    it.each(writes)("cannot change %s of a run that is yet to come, or has ended", async (_what, late) => {
      const before = await failOnce(kind, earlierRuns, late);
      await before.finish();
      expect(await before.workflow.run({ user: "bob" })).toEqual(clean);

      const after = await failOnce(kind, earlierRuns, late);
      const state = await after.workflow.run({ user: "bob" });
      await after.finish();
      expect([state, await after.workflow.run({ user: "bob" })]).toEqual([clean, clean]);
    });

    it("cannot read a field that only a later run has", async () => {
      const { workflow, finish } = await failOnce(kind, earlierRuns, (self) => Reflect.get(self, "token"));
      const next = gate();
      const running = workflow.run({ user: "bob", opened: next.opened });
      Reflect.set(workflow, "token", "bob's");
      expect(await finish()).toBeInstanceOf(UsageError);
      next.open();
      await running;
    });

    it("reads its own run's data until the next run, and after it what is the same in both", async () => {
      const own = await failOnce(kind, earlierRuns, (self) => [self.notes, self.state]);
      expect(await own.finish()).toEqual([["ann"], { pages: ["ann", ""] }]);
      const same = await failOnce(kind, earlierRuns, (self) => self.unit);
      await same.workflow.run({ user: "bob" });
      expect(await same.finish()).toBe("kg");
    });
  });
});

it("a timer that a method has set may run the workflow again, and read that run's state", async () => {
  const [states, done] = [[] as unknown[], gate()];
  class Poll extends Workflow {
    again = async (lap: number) => {
      await this.run(lap);
      if (states.push(this.state) === 3) done.open();
    };
    @node({ start: true }) poll(lap: number) {
      this.state.lap = lap;
      const { again } = this;
      if (lap < 3) setTimeout(() => void again(lap + 1));
    }
  }
  await new Poll().run(0);
  await done.opened;
  expect(states).toEqual([{ lap: 1 }, { lap: 2 }, { lap: 3 }]);
});

it("jobs that time out back to back each have their own fields in an arrow function's clean-up", async () => {
  const [aborted, released, late] = [[] as unknown[], [] as unknown[], gate()];
  class Job extends Workflow {
    id: unknown;
    onAbort = () => aborted.push(this.id);
    release = () => (released.push(this.id), (this.id = undefined));
    @node({ start: true }) async work(id: string, { signal }: Context) {
      this.id = id;
      signal.addEventListener("abort", this.onAbort);
      await late.opened.finally(this.release);
    }
  }
  const [job, ids] = [new Job(), ["a", "b", "c"]];
  for (const id of ids) await failureOf(job.run(id, { timeoutMs: 20 }));
  late.open();
  await settle();
  expect([aborted, released]).toEqual([ids, ids]);
});
