import { inspect } from "node:util";
import { runInNewContext } from "node:vm";
import { describe, expect, it } from "@jest/globals";
import {
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  BatchFlow,
  Flow,
  Node,
  UsageError,
  type Context,
} from "flow-nodes";
import { failureOf, raise, range, settle } from "../support/async.js";
import { asyncNode, COLUMNS, makeFlow, syncNode } from "../support/nodes.js";
import { itCopiesParams, paramsSeen } from "./params-cases.js";

describe("params", () => {
  itCopiesParams();

  it("copies data that was made in another realm", () => {
    const params = runInNewContext(
      "({ list: [{}], map: new Map([[1, {}]]), set: new Set([1]), at: new Date(5) })",
    );
    const seen = paramsSeen(params);
    for (const key of Object.keys(params)) expect(seen[key]).not.toBe(params[key]);
    expect(seen.list[0]).not.toBe(params.list[0]);
    expect(seen.map.get(1)).not.toBe(params.map.get(1));
    expect([seen.at.getTime(), seen.set.has(1)]).toEqual([5, true]);
  });

  it("keeps a key named __proto__ as data", () => {
    const params = JSON.parse('{ "__proto__": { "isAdmin": true } }');
    const node = syncNode("a", { exec: (given) => given }).setParams({ a: 1 });
    const seen = node.run({}, { params }) as Record<string, unknown>;
    expect(Object.keys(seen)).toEqual(["a", "__proto__"]);
    expect(seen.isAdmin).toBeUndefined();
    expect(seen.__proto__).not.toBe(params.__proto__);
  });

  it("does not keep the object that setParams was given, and replaces earlier params", () => {
    const params = { list: [1] };
    const node = syncNode("a", { exec: (given) => given });
    expect(node.params).toEqual({});
    node.params = { old: true };
    node.setParams(params);
    params.list.push(2);
    expect([node.run(), node.params]).toEqual([{ list: [1] }, { list: [1] }]);
  });

  it("merges shallowly: node < flow < outer flow < run < batch-flow item", () => {
    const level = (name: string, keys: string) => ({
      ...Object.fromEntries([...keys].map((key) => [key, name])),
      nested: { [name]: true },
    });
    const node = syncNode("a", { exec: (params) => params }).setParams(level("node", "abcde"));
    const inner = new Flow(node).setParams(level("flow", "bcde"));
    const outer = makeFlow(BatchFlow, inner, { prep: () => [level("item", "e")] });
    expect(outer.setParams(level("outer", "cde")).run({}, { params: level("run", "de") })).toEqual([
      { a: "node", b: "flow", c: "outer", d: "run", e: "item", nested: { item: true } },
    ]);
  });

  it("keeps one node's own params from the next", () => {
    const first = syncNode("first").setParams({ own: 1 });
    first.next(syncNode("second", { exec: (params) => params }));
    expect(new Flow(first).run({}, { params: { all: 1 } })).toEqual({ all: 1 });
  });

  it("lets an array replace, or be replaced", () => {
    const merged = (lower: object, higher?: object) =>
      new Flow(syncNode("a", { exec: (params) => params }).setParams(lower)).run({}, { params: higher });
    expect(merged([1, 2, 3], [9])).toEqual([9]);
    expect(merged({ a: 1 }, [9])).toEqual([9]);
    expect(merged([1], { a: 1 })).toEqual({ a: 1 });
    expect(merged([1])).toEqual([1]);
    expect(() => merged({ a: 1 }, new URL("http://localhost"))).toThrow("Put it under a key");
  });

  it.each(["text", 5, null])("refuses %p as params", (params) => {
    expect(() => new Node().setParams(params as never)).toThrow(UsageError);
    expect(() => new Node().run({}, { params: params as never })).toThrow(UsageError);
  });

  it("lets none of 1,000 overlapping runs see another's change to a nested param", async () => {
    type Params = { id: number; own: { ids: number[] }; flow: { ids: number[] }; run: { ids: number[] } };
    class Append extends AsyncNode<unknown, Params> {
      async exec() {
        const { id, own, flow, run } = this.params;
        for (const { ids } of [own, flow, run]) ids.push(id);
        await settle(1);
        return [this.params.own.ids, this.params.flow.ids, this.params.run.ids];
      }
    }
    const flow = new AsyncFlow(new Append().setParams({ own: { ids: [] } })).setParams({ flow: { ids: [] } });
    const run = { ids: [] };
    const results = await Promise.all(range(1000).map((id) => flow.run({}, { params: { id, run } })));
    expect(results).toEqual(range(1000).map((id) => [[id], [id], [id]]));
  });

  it("gives each batch-flow pass its own params and instances", async () => {
    const common = { seen: [] };
    const node = asyncNode("a", {
      prep() {
        const { id, common, base } = this.params as { id: number } & Record<string, { seen: number[] }>;
        common?.seen.push(id);
        base?.seen.push(id);
        this.id = id;
      },
      async exec() {
        await settle(1);
        return [this.id, this.params.common, this.params.base];
      },
    });
    const flow = makeFlow(AsyncParallelBatchFlow, node, {
      prep: () => range(3).map((id) => ({ id, common })),
    });
    const results = await flow.run({}, { params: { base: { seen: [] } } });
    expect(results).toEqual(range(3).map((id) => [id, { seen: [id] }, { seen: [id] }]));
  });

  it("keeps setParams in a hook to that run", () => {
    class Resetting extends Node {
      exec() {
        const before = this.params.n;
        this.setParams({ n: 2 });
        return [before, this.params.n];
      }
    }
    const node = new Resetting().setParams({ n: 1 });
    expect([node.run(), node.run()].flat()).toEqual([1, 2, 1, 2]);
  });
});

describe.each(COLUMNS)("the instance of a $column node", ({ node, flow }) => {
  const counter = () =>
    node("count", {
      exec() {
        return (this.laps = ((this.laps as number | undefined) ?? 0) + 1);
      },
      post: (shared: number[], _prepared, laps: number) => (shared.push(laps) < 3 ? "again" : "done"),
    });

  it.each([
    ["its own loop", counter],
    ["a loop round its nested flow", () => flow(counter())],
  ])("is kept across the laps of %s, and not across runs", async (_, build) => {
    const looping = build();
    looping.on("again").to(looping);
    looping.on("done").end();
    const main = flow(looping);
    const runs: number[][] = [[], []];
    for (const laps of runs) await main.run(laps);
    expect(runs.flat()).toEqual([1, 2, 3, 1, 2, 3]);
  });

  it("has the same params as ctx", async () => {
    const probe = node("a", {
      exec(_, ctx) {
        return this.params === ctx.params;
      },
    });
    expect(await flow(probe.setParams({ a: 1 })).run({}, { params: { b: 1 } })).toBe(true);
  });
});

describe("a node's fields", () => {
  it("carry a value from prep to exec and post, and into no other run", async () => {
    class Remember extends AsyncNode<{ id: number }> {
      id = -1;
      prep(shared: { id: number }) {
        this.id = shared.id;
      }
      async exec() {
        await settle(1);
        return this.describe();
      }
      post(_shared: unknown, _prepared: unknown, described: string) {
        return [described, this.id, this instanceof Remember];
      }
      private describe() {
        return `run ${this.id}`;
      }
    }
    const node = new Remember();
    const results = await Promise.all(range(3).map((id) => node.run({ id })));
    expect(results).toEqual(range(3).map((id) => [`run ${id}`, id, true]));
    expect(node.id).toBe(-1);
  });

  it("may be accessors, symbols or not enumerable, and are isolated all the same", () => {
    const key = Symbol("key");
    const fields: [PropertyKey, PropertyDescriptor][] = [
      [key, { value: 1, writable: true, enumerable: true }],
      ["hidden", { value: 1, writable: true }],
      [
        "derived",
        {
          enumerable: true,
          get(this: { laps: number }) {
            return this.laps;
          },
        },
      ],
    ];
    for (const [name, field] of fields) {
      class Odd extends Node {
        laps = 0;
        exec() {
          return [++this.laps, Reflect.get(this, name), this.params];
        }
      }
      const node = Object.defineProperty(new Odd(), name, field);
      for (const run of range(2)) expect(node.run({}, { params: { run } })).toEqual([1, 1, { run }]);
    }
  });

  it("reach the next run when they are set on the node between runs", () => {
    class Greet extends Node {
      declare greeting?: string;
      exec() {
        return this.greeting;
      }
    }
    const node = new Greet();
    expect(node.run()).toBeUndefined();
    node.greeting = "hello";
    expect(node.run()).toBe("hello");
  });

  class Secret extends Node {
    #calls = 0;
    exec(_: unknown, ctx: Context) {
      return [++this.#calls, ctx.params];
    }
    execFallback(): unknown {
      return "hidden";
    }
  }

  it("get an error naming the fix when they are #private, past retry and fallback", async () => {
    const error = await failureOf(() => new Secret({ maxAttempts: 3 }).run());
    expect(error.message).toMatch(/#private.*isolate: false/);
    expect(error.attempts).toBe(1);
  });

  it("are not params with isolate: false, whose error says so", async () => {
    const node = syncNode(
      "Own",
      {
        exec() {
          return this.params;
        },
      },
      { isolate: false },
    );
    expect((await failureOf(() => node.run({}, { params: { a: 1 } }))).message).toContain("isolate: false");
  });

  it("may be #private with isolate: false, which runs hooks on the node itself", () => {
    const node = new Secret({ isolate: false });
    expect(node.run({}, { params: { a: 1 } })).toEqual([1, { a: 1 }]);
    expect(node.run()).toEqual([2, {}]);
  });

  it("may hold a client that has #private fields", () => {
    class Client {
      #key = "key";
      call() {
        return this.#key;
      }
    }
    class Calling extends Node {
      client = new Client();
      exec() {
        return this.client.call();
      }
    }
    expect(new Calling().run()).toBe("key");
  });

  it("leave another TypeError about a private member to retry and fallback", () => {
    const exec = () => raise(new TypeError("The repository has a private field"));
    expect(syncNode("a", { exec, execFallback: () => "rescued" }).run()).toBe("rescued");
  });

  it("may be arrow hooks that do not use this", () => {
    class Arrow extends Node {
      exec = (_: unknown, ctx: Context) => ctx.params;
    }
    expect(new Arrow().run({}, { params: { a: 1 } })).toEqual({ a: 1 });
  });

  class ArrowHook extends Node {
    exec = () => this.params;
  }
  class BoundHook extends Node {
    constructor() {
      super();
      this.exec = this.exec.bind(this);
    }
    exec() {
      return this.params;
    }
  }
  class ArrowHelper extends Node {
    read = () => this.params;
    exec() {
      return this.read();
    }
  }
  class NestedArrowHelper extends Node {
    tools = { read: () => this.params };
    exec() {
      return this.tools.read();
    }
  }
  class AliasHook extends Node {
    constructor() {
      super();
      const read = () => this.params;
      this.exec = () => read();
    }
  }
  class Plain extends Node {
    exec() {
      return this.params;
    }
  }

  it.each([
    ["a hook that calls a closure", () => new AliasHook()],
    ["an arrow hook", () => new ArrowHook()],
    ["a bound hook", () => new BoundHook()],
    ["an arrow helper", () => new ArrowHelper()],
    ["an arrow helper inside an object", () => new NestedArrowHelper()],
    ["isolate: false", () => new Plain({ isolate: false })],
    ["a field named params", () => Object.defineProperty(new Plain(), "params", { value: {} })],
  ])("never show the wrong params silently through %s", (_, build) => {
    let outcome: unknown;
    try {
      outcome = build().run({}, { params: { run: true } });
    } catch (error) {
      outcome = (error as Error).message;
    }
    expect([{ run: true }, expect.stringMatching(/ctx\.params|setParams/)]).toContainEqual(outcome);
  });
});

it("shows a logger no other run in a hook's this or ctx", async () => {
  const show = asyncNode("Show", {
    async exec(_params, ctx) {
      await Promise.resolve();
      return inspect([this, ctx], { depth: null }) + JSON.stringify(ctx);
    },
  });
  const [ann] = await Promise.all(["ann", "bob"].map((user) => show.run({}, { params: { user } })));
  expect(ann).toContain('{"path":"Show","attempt":1,"params":{"user":"ann"}}');
  expect(ann).not.toContain("bob");
});
