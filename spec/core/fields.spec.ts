import { describe, expect, it } from "@jest/globals";
import {
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  BatchFlow,
  Flow,
  Node,
  share,
  UsageError,
  type Context,
} from "flow-nodes";
import { failureOf, forever, gate, range, settle } from "../support/async.js";
import { asyncNode, COLUMNS, makeFlow, syncNode, type Hooks } from "../support/nodes.js";

class Holder extends Node {
  constructor(public held: unknown) {
    super();
  }
  exec() {
    return this.held;
  }
}

describe("data in a field", () => {
  class Chat extends Node {
    history: unknown[] = [];
    exec(_prepared: unknown, ctx: Context) {
      this.history.push(ctx.params.text);
      return this.history;
    }
  }

  it("starts afresh in each run and each pass", () => {
    const chat = new Chat();
    const passes = makeFlow(BatchFlow, chat, { prep: () => [{ text: "c" }, { text: "d" }] });
    expect(["a", "b"].map((text) => chat.run({}, { params: { text } }))).toEqual([["a"], ["b"]]);
    expect([passes.run(), chat.history]).toEqual([[["c"], ["d"]], []]);
  });

  it("is taken as it is at each run, however late and however it was added", () => {
    const MARK = Symbol();
    class Showing extends Node {
      first?: number[] = [1];
      exec() {
        return ["first", "hidden", MARK].map((key) =>
          (Reflect.get(this, key) as number[] | undefined)?.push(0),
        );
      }
    }
    const showing = new Showing();
    for (let run = 0; run < 50; run++) expect(showing.run()).toEqual([2, undefined, undefined]);
    Object.assign(showing, { [MARK]: [1, 2] });
    expect([showing.run(), showing.run()]).toEqual(range(2).map(() => [2, undefined, 3]));
    Object.defineProperty(showing, "hidden", { value: [] });
    delete showing.first;
    expect([showing.run(), showing.run()]).toEqual(range(2).map(() => [undefined, 1, 3]));
  });

  it("stays an ordinary property after a run, so that a test can replace it", () => {
    const holder = new Holder([1]);
    holder.run();
    expect(Object.getOwnPropertyDescriptor(holder, "held")).toMatchObject({ value: [1], writable: true });
    Object.assign(Object.create(holder) as object, { held: "an heir's own" });
    expect(holder.held).toEqual([1]);
  });

  it("may take the place of a getter of the base class", () => {
    class Base extends Node {
      exec() {
        return Reflect.get(this, "model") as unknown;
      }
    }
    Object.defineProperty(Base.prototype, "model", { get: () => "default" });
    const model = { value: "large", enumerable: true, writable: true, configurable: true };
    expect(Object.defineProperty(new Base(), "model", model).run()).toBe("large");
  });

  it("is all that a comparison sees of a node, also of one that has run", () => {
    const holder = new Holder([1]);
    holder.run();
    expect(holder).toEqual(new Holder([1]));
    expect(Reflect.ownKeys(holder)).toEqual(["held"]);
  });

  it("is kept across laps", () => {
    const chat = new Chat();
    const post: Hooks["post"] = (_shared, _prepared, _result, { input }) =>
      (input as unknown[]).length < 3 ? "more" : input;
    const check = chat.next(syncNode("check", { post }));
    check.on("more").to(chat);
    check.on("default").end();
    expect(new Flow(chat).run({}, { params: { text: "a" } })).toEqual(["a", "a", "a"]);
  });

  it("stays one object for two nodes of a pass, also in a nested flow", () => {
    const common = { list: [] };
    const [start, other] = [syncNode("start"), new Flow(new Holder({ common }))];
    start.next([new Holder(common), other]);
    type Results = { Holder: object; Flow: { common: object } }[];
    const [first, second] = makeFlow(BatchFlow, start, { prep: () => [{}, {}] }).run() as Results;
    expect(first.Holder).toBe(first.Flow.common);
    expect(new Set([common, first.Holder, second.Holder]).size).toBe(3);
  });

  it("keeps a getter live, as on an object that a factory has made", () => {
    let count = 0;
    const counter = {
      add: () => count++,
      get value() {
        return count;
      },
    };
    const held = new Holder(counter).run() as typeof counter;
    held.add();
    expect(held.value).toBe(1);
  });

  it.each([
    ["a list", () => range(1_000_001)],
    ["a Map", () => new Map(range(500_001).map((n) => [n, n]))],
    ["a typed array", () => new Float32Array(1_000_001)],
  ])("is refused, naming share, when it is %s of over a million values", (_, table) => {
    expect(() => void new Holder(table()).run()).toThrow(/held.*share\(\)/);
    const shared = share(table());
    expect(new Holder(shared).run() === shared).toBe(true);
  });
});

describe("share", () => {
  it.each([{}, [], new Map(), Object.freeze({ frozen: true }), new Uint8Array(1)])(
    "passes %p by reference, at any depth of fields and params",
    (value) => {
      expect(share(value)).toBe(value);
      expect((new Holder([{ value }]).run() as { value: unknown }[])[0].value).toBe(value);
      const reader = syncNode("a", { exec: (_, ctx) => ctx.params.value });
      expect(reader.run({}, { params: { value } })).toBe(value);
      expect((makeFlow(BatchFlow, reader, { prep: () => [{ value }] }).run() as unknown[])[0]).toBe(value);
    },
  );

  it("leaves no trace in the object, or on a copy of it", () => {
    const copy = { ...share({ a: 1 }) };
    expect(share({ a: 1 })).toStrictEqual({ a: 1 });
    expect(new Holder(copy).run()).not.toBe(copy);
  });

  it("refuses what is no object", () => {
    expect(() => share(5 as never)).toThrow(UsageError);
  });
});

it("copies the hidden members of a field's data", () => {
  class Noting extends Node {
    notes = Object.defineProperty({}, "seen", { value: [] }) as { seen: number[] };
    exec() {
      return this.notes.seen.push(1);
    }
  }
  const node = new Noting();
  expect([node.run(), node.run()]).toEqual([1, 1]);
});

it("calls no getter in a field's data that the run does not read, and keeps a proxy that makes members up", () => {
  class Calling extends Node {
    config = {
      get key(): string {
        throw new Error("Not set.");
      },
    };
    api = new Proxy<Record<string, string>>(
      {},
      { get: (_, key) => (typeof key === "string" ? `remote ${key}` : undefined) },
    );
    exec() {
      return this.api.users;
    }
  }
  expect(new Calling().run()).toBe("remote users");
});

it("takes up a hidden stub that comes and goes between runs", () => {
  const node = new (class extends Node {
    exec() {
      return "real";
    }
  })();
  const stub = (value: string) =>
    Object.defineProperty(node, "exec", { value: () => value, configurable: true }).run();
  expect([
    node.run(),
    stub("first"),
    stub("second"),
    Reflect.deleteProperty(node, "exec") && node.run(),
  ]).toEqual(["real", "first", "second", "real"]);
});

describe("code that is tied to the node itself", () => {
  const FIX = /plain method.*share\(\)/;
  class Tenant extends AsyncNode<{ tenant?: string; work?: Promise<unknown> }> {
    tenant = "default";
    read = () => this.tenant;
    prep({ tenant = "default", work }: { tenant?: string; work?: Promise<unknown> }) {
      this.tenant = tenant;
      return { work };
    }
    async exec({ work }: { work?: Promise<unknown> }) {
      await work;
      return this.read();
    }
  }

  it("may read a field that no run has changed, and a shared object", async () => {
    class Counting extends Node {
      calls = share({ count: 0 });
      count = () => ++this.calls.count;
      exec() {
        return this.count();
      }
    }
    const counting = new Counting();
    expect([await new Tenant().run({}), counting.run(), counting.run()]).toEqual(["default", 1, 2]);
  });

  it("fails with the fix, past retry and fallback, on a field that the run has changed", async () => {
    const error = await failureOf(new Tenant({ maxAttempts: 3 }).run({ tenant: "acme" }));
    expect(error).toMatchObject({ attempts: 1, message: expect.stringMatching(FIX) });
  });

  it("fails on a write, on copied data, and on a field that only a hook assigns", async () => {
    class Tied extends Node<(node: Tied) => unknown> {
      count = 0;
      list: number[] = [];
      declare late: number;
      declare fresh: number;
      original = () => this;
      prep(use: (node: Tied) => unknown) {
        this.late = 1;
        return use(this.original());
      }
    }
    const uses: ((node: Tied) => unknown)[] = [
      (node) => (node.count = 1),
      (node) => (node.fresh = 1),
      (node) => node.list.push(1),
      (node) => node.late,
    ];
    for (const use of uses) expect(() => new Tied().run(use)).toThrow(FIX);
  });

  it("is found in a helper object, and in retryIf", async () => {
    class Helper {
      constructor(readonly owner: { tenant: string }) {}
    }
    class Helped extends Node {
      tenant = "default";
      helper = new Helper(this);
      exec() {
        this.tenant = "acme";
        return this.helper.owner.tenant;
      }
    }
    class Retrying extends Node {
      isWanted = false;
      constructor() {
        super({ maxAttempts: 2, retryIf: () => this.isWanted });
      }
      exec() {
        this.isWanted = true;
        throw new Error("no");
      }
    }
    for (const node of [new Helped(), new Retrying()] as Node[]) expect(() => node.run()).toThrow(FIX);
  });

  it("is found where a wrapper outside the node holds it", async () => {
    const breakers = new Map<string, () => string>();
    class Guarded extends Node {
      tenant = "default";
      constructor() {
        super();
        breakers.set("call", this.call.bind(this));
      }
      call() {
        return this.tenant;
      }
      exec() {
        this.tenant = "acme";
        return breakers.get("call")?.();
      }
    }
    expect(() => new Guarded().run()).toThrow(FIX);
  });

  it("is found in data that another node holds too", () => {
    const tools: { read?: () => string } = {};
    class Reading extends Node {
      tenant = "default";
      tools = Object.assign(tools, { read: () => this.tenant });
      exec() {
        this.tenant = "acme";
        return this.tools.read();
      }
    }
    const first = new Holder(tools);
    first.next(new Reading());
    expect(() => new Flow(first).run()).toThrow(FIX);
  });

  it("fails though a wrapper catches the refusal, as a circuit breaker does", async () => {
    const node = new Tenant();
    const exec = node.exec.bind(node);
    node.exec = (prepared) => exec(prepared).catch(() => "the breaker's fallback");
    expect((await failureOf(node.run({ tenant: "acme" }))).message).toMatch(FIX);
  });

  it("fails the run whose code has caught the refusal, whichever began last", async () => {
    class Careless extends Tenant {
      override async exec(prepared: { work?: Promise<unknown> }) {
        return super.exec(prepared).catch(() => "swallowed");
      }
    }
    const [careless, later] = [new Careless(), gate()];
    const first = careless.run({ tenant: "acme", work: settle() });
    const second = careless.run({ tenant: "other", work: later.opened }).catch(() => undefined);
    expect((await failureOf(first)).message).toMatch(FIX);
    later.open();
    await second;
  });

  it("is not taken for a logger that lists a running node's fields", async () => {
    const work = gate();
    const holder = Object.assign(asyncNode("Pay", { exec: () => work.opened.then(() => "paid") }), {
      tags: [],
    });
    const run = holder.run();
    expect(() => JSON.stringify(holder)).toThrow(FIX);
    work.open();
    expect(await run).toBe("paid");
  });

  it("leaves the node's fields free to read and set between runs", async () => {
    const node = new Tenant();
    await failureOf(node.run({ tenant: "acme" }));
    node.tenant = "other";
    Object.assign(node, { added: 1 });
    expect([node.tenant, await node.run({ tenant: "other" }), node instanceof Tenant]).toEqual([
      "other",
      "other",
      true,
    ]);
  });

  it.each(["signal", "drain"])(
    "leaves them free after a batch flow was stopped by its %s",
    async (option) => {
      const [node, controller, work] = [new Tenant(), new AbortController(), gate()];
      const before = asyncNode("before", { exec: () => work.opened });
      before.next(node);
      const first = new Tenant();
      first.next(before);
      const flow = makeFlow(AsyncParallelBatchFlow, first, { prep: () => [{}] });
      const running = failureOf(flow.run({}, { [option]: controller.signal }));
      await settle();
      controller.abort();
      if (option === "drain") work.open();
      await running;
      await settle();
      expect(() => (first.tenant = node.tenant = "other")).not.toThrow();
    },
  );

  it("leaves them free when a post outlives its run", async () => {
    const [node, controller, work] = [new Tenant(), new AbortController(), gate()];
    const slow = asyncNode("slow", { post: () => work.opened });
    slow.next(node);
    const running = failureOf(new AsyncFlow(slow).run({}, { signal: controller.signal }));
    await settle();
    controller.abort();
    await running;
    work.open();
    await settle();
    expect(() => (node.tenant = "other")).not.toThrow();
  });

  it("is found in a frozen node too", async () => {
    const frozen = Object.freeze(new Tenant()) as Tenant;
    expect(await frozen.run({})).toBe("default");
    expect((await failureOf(frozen.run({ tenant: "acme" }))).message).toMatch(FIX);
  });

  it.each<[string, (node: Node & { count: number; made?: number }) => unknown]>([
    ["reads the params", (node) => node.params],
    ["assigns", (node) => (node.count = 5)],
    ["defines", (node) => Object.defineProperty(node, "count", { value: 5 })],
    ["deletes", (node) => delete (node as { count?: number }).count],
    ["asks for a field", (node) => "made" in node],
    ["asks for an own field", (node) => Object.hasOwn(node, "made")],
    ["lists the fields", (node) => JSON.stringify(node)],
  ])("is found where a variable holds a node of primitives, and the code %s", (_, use) => {
    class Plain extends Node {
      count = 0;
      declare made?: number;
      exec(): unknown {
        this.made = 1;
        return use(plain);
      }
    }
    const plain = new Plain();
    expect(() => plain.run({}, { params: { id: 1 } })).toThrow(FIX);
    expect({ ...plain }).toMatchObject({ count: 0 });
  });
});

describe.each(COLUMNS)("ctx.local in a $column flow", ({ node, flow }) => {
  const counter = () =>
    node("count", { exec: (_, { local }) => (local.n = ((local.n as number | undefined) ?? 0) + 1) });

  it("belongs to the run, nested flows included", async () => {
    const first = counter();
    first.next(flow(counter())).next(counter());
    const main = flow(first);
    expect([await main.run(), await main.run()]).toEqual([3, 3]);
  });

  it("belongs to the pass in a batch flow", async () => {
    const [outer, inner] = [counter(), counter()];
    inner.next(flow(counter()));
    const post = (_s: unknown, _p: unknown, results: number[], ctx: Context) => [results, ctx.local.n];
    outer.next(makeFlow(AsyncParallelBatchFlow, inner, { prep: () => [{}, {}], post }));
    expect(await makeFlow(AsyncFlow, outer).run()).toEqual([[2, 2], 1]);
  });
});

it("keeps an attempt that has timed out from ctx.lock", async () => {
  const late = gate();
  const log: unknown[] = [];
  const exec = async (_: unknown, ctx: Context) => {
    if (ctx.attempt === 2) return (late.open(), settle());
    await late.opened;
    log.push(await failureOf(() => ctx.lock(() => log.push("written"))));
    return forever();
  };
  await asyncNode("a", { exec, execFallback: () => settle() }, { timeoutMs: 20, maxAttempts: 2 }).run();
  expect(log).toMatchObject([{ name: "TimeoutError" }]);
});

it("takes no method that was assigned to a node's class for a field", () => {
  class Mixed extends Node {
    exec() {
      return Object.keys(this);
    }
  }
  Object.assign(Mixed.prototype, { greet: () => "hi" });
  expect(new Mixed().run()).toEqual(["params"]);
});

it("gives each run its own fields where a getter binds a flow's hook on first use", async () => {
  class Chat extends AsyncFlow<{ text: string }> {
    history: string[] = [];
  }
  function prep(this: Chat, { text }: { text: string }) {
    return this.history.push(text);
  }
  Object.defineProperty(Chat.prototype, "prep", {
    get(this: Chat) {
      return Object.defineProperty(this, "prep", { value: prep.bind(this) }).prep;
    },
  });
  Chat.prototype.post = (_shared, length) => length as number;
  const chat = new Chat(new AsyncNode());
  expect([await chat.run({ text: "a" }), await chat.run({ text: "b" })]).toEqual([1, 1]);
});

it("refuses an accessor whose value is kept by the node's identity, and takes one that has a field", () => {
  const limits = new WeakMap<object, number>();
  class Top extends Node {
    kept?: number;
    get limit() {
      return limits.get(this) ?? this.kept;
    }
    set limit(limit) {
      if (limit === 2) limits.set(this, limit);
      else this.kept = limit;
    }
    override exec() {
      return this.limit;
    }
  }
  expect(() => Object.assign(new Top(), { limit: 2 }).run()).toThrow(/this.limit of "Top".*WeakMap/);
  expect(Object.assign(new Top(), { limit: 3 }).run()).toBe(3);
});
