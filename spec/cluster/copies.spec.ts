import { once } from "node:events";
import { createServer, type AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, it, jest } from "@jest/globals";
import { Queue } from "bullmq";
import {
  AsyncBatchFlow,
  AsyncFlow,
  AsyncParallelBatchNode,
  share,
  UsageError,
  type Wirable,
} from "flow-nodes";
import { failureOf, raise, range } from "../support/async.js";
import { asyncNode, makeFlow } from "../support/nodes.js";
import { describeOn, each, until } from "./harness.js";

class Client {
  constructor(readonly name: string) {}
}

describeOn("Redis", "what a distributed exec gets and gives", (site) => {
  const outputOf = async (
    flow: Wirable,
    shared: unknown = [1],
    classes?: [typeof Client] | [ErrorConstructor],
  ) => (await (await site.worker({ flow }, {}, { classes })).start("flow", "job", shared)).output;

  /** Has one item on each of two workers. */
  async function onTwoWorkers(
    build: (meet: () => Promise<void>, worker: string) => Wirable,
    shared?: unknown,
  ) {
    const seen = new Set<string>();
    for (const name of ["one", "two"]) {
      const meet = () => until(() => seen.add(name).size === 2);
      await site.worker({ flow: build(meet, name) }, { concurrency: 1 });
    }
    return (await site.client().start("flow", "job", shared)).output as unknown[];
  }

  it("the data fields of the run's node, and each worker's own shared objects and functions", async () => {
    const output = await onTwoWorkers((meet, worker) => {
      class Lookup extends AsyncParallelBatchNode {
        names = new Map<number, string>();
        madeOn = worker;
        tools = { client: share(new Client(worker)), cache: share(new Map()), who: () => worker };
        override prep() {
          this.names.set(1, "a").set(2, "b");
          return [1, 2];
        }
        override async exec(n: number) {
          await meet();
          const { client, cache, who } = this.tools;
          return [this.names.get(n), this.madeOn, `${client.name} ${who()} ${cache.set(n, n).size}`];
        }
      }
      return new Lookup({ distribute: true });
    });
    const [first, second] = output as [string[], string[]];
    expect([first[0], second[0], first[1]]).toEqual(["a", "b", second[1]]);
    expect([first[2], second[2]].sort()).toEqual(["one one 1", "two two 1"]);
  });

  it("ctx.local, and what an earlier node did to data that both hold", async () => {
    const output = await onTwoWorkers((meet) => {
      const names: string[] = [];
      const writer = asyncNode("Writer", {
        post(_, __, ___, ctx) {
          (this.names as string[]).push("a");
          ctx.local.language = "fr";
        },
      });
      const reader = each({
        prep: () => [1, 2],
        async exec(_, ctx) {
          await meet();
          return [this.names, ctx.local.language];
        },
      });
      Object.assign(writer, { names }).next(Object.assign(reader, { names }));
      return new AsyncFlow(writer);
    });
    expect(output).toEqual(range(2).map(() => [["a"], "fr"]));
  });

  it("an item that is also in a field as one object, while post gets the run's own items and a copy of the result", async () => {
    type Doc = { tags: string[]; rank?: number };
    const flow = each({
      prep(docs: Doc[]) {
        this.ranks = new Map(docs.map((doc, position) => [doc, position + 1]));
        return docs;
      },
      exec(doc: Doc) {
        return { doc, rank: (this.ranks as Map<Doc, number>).get(doc) };
      },
      post(_, docs: Doc[], results: { doc: Doc; rank: number }[]) {
        results.forEach(({ doc, rank }, at) => (doc.tags.push("copy"), ((docs[at] as Doc).rank = rank)));
      },
    });
    const { shared } = await (await site.worker({ flow })).start("flow", "job", [{ tags: [] }, { tags: [] }]);
    expect(shared).toEqual([1, 2].map((rank) => ({ tags: [], rank })));
  });

  it.each<[string, (common: unknown, n: number) => unknown, unknown]>([
    ["an object", (common, n) => ({ n, common }), { text: "needle" }],
    ["a long text", (common, n) => [n, common], "needle".padEnd(300)],
    ["a text beside a long key", (common) => ({ common, ["k".repeat(300)]: 1 }), "needle".padEnd(300)],
    ["an object inside an instance", (common) => new Client(common as string), new Set(["needle"])],
  ])("%s that all items hold, which is in none of their jobs", async (_, itemOf, common) => {
    const spies = [jest.spyOn(Queue.prototype, "add"), jest.spyOn(Queue.prototype, "addBulk")];
    const items = range(9).map((n) => itemOf(common, n));
    expect(await outputOf(each({ exec: (item) => item }), items, [Client])).toEqual(items);
    const jobs = JSON.stringify(spies.map(({ mock }) => mock.calls));
    jest.restoreAllMocks();
    expect([jobs.includes("indexes"), jobs.includes("needle")]).toEqual([true, false]);
  });

  it("results that hold what all items have in common, as one copy that post can change", async () => {
    type Row = { table: Map<string, number> };
    const flow = each({
      exec: (row: Row) => ({ ...row }),
      post(_, rows: Row[], results: Row[]) {
        const tables = new Set(results.map(({ table }) => table));
        for (const table of tables) table.set("b", 2);
        return { copies: [...tables].map((table) => [...table.keys()]), own: rows[0]?.table.size };
      },
    });
    const table = new Map([["a", 1]]);
    expect(
      await outputOf(
        flow,
        range(200).map((n) => ({ n, table })),
      ),
    ).toEqual({ copies: [["a", "b"]], own: 1 });
  });

  it("results that hold a field, from two workers, as one copy", async () => {
    const output = await onTwoWorkers((meet) => {
      const flow = each({
        prep: () => [1, 2],
        async exec() {
          await meet();
          return new Set([this.table]);
        },
        post: (_, __, results: Set<unknown>[]) => [...new Set(results.flatMap((set) => [...set]))],
      });
      return Object.assign(flow, { table: { rows: [1] } });
    });
    expect(output).toEqual([{ rows: [1] }]);
  });

  it("a result as it was when its exec returned", async () => {
    const scratch = { n: 0 };
    const flow = each({ exec: (n: number, { params }) => ({ params, seen: Object.assign(scratch, { n }) }) });
    const worker = await site.worker({ flow }, { concurrency: 1 });
    const { output } = await worker.start("flow", "job", range(50));
    expect(output).toEqual(range(50).map((n) => ({ params: {}, seen: { n } })));
  });

  it("very long texts that differ only at the end, each as itself, and the common ones in no job", async () => {
    const spies = [jest.spyOn(Queue.prototype, "add"), jest.spyOn(Queue.prototype, "addBulk")];
    const long = (end: string) => end.padStart(20_000);
    const common = ["needle 1", "needle 2", "needle 3"].map(long);
    const items = range(9).map((n) => [long(`own ${n}`), ...common]);
    expect(await outputOf(each({ exec: (item) => item }), items)).toEqual(items);
    const jobs = JSON.stringify(spies.map(({ mock }) => mock.calls));
    jest.restoreAllMocks();
    expect([jobs.includes("own 8"), jobs.includes("needle")]).toEqual([true, false]);
  });

  it("very long texts that differ only in the middle, each as itself", async () => {
    const long = (n: number) => `${"a".repeat(10_000)}${n}${"z".repeat(10_000)}`;
    const items = range(9).map((n) => [long(n), long(n % 2)]);
    const flow = Object.assign(each({ exec: (item) => item }), { texts: [long(3), long(4)] });
    expect(await outputOf(flow, items)).toEqual(items);
  });

  it("items that hold each other, as one list", async () => {
    type Link = { previous?: Link };
    const links: Link[] = [];
    for (const n of range(9)) links.push({ previous: links[n - 1] });
    const seen = new Set<Link | undefined>();
    await outputOf(each({ exec: (link: Link) => void seen.add(link).add(link.previous) }), links);
    expect(seen.size).toBe(10);
  });

  it("instances of listed classes", async () => {
    const flow = each({ exec: (client: Client) => new Client(`${client instanceof Client}`) });
    expect(await outputOf(flow, [new Client("a")], [Client])).toStrictEqual([new Client("true")]);
  });

  it("a result that post can change, though it holds an instance from the item", async () => {
    const flow = each({
      exec: (client: Client) => ({ client }),
      post: (_shared, _items, [{ client }]: [{ client: Client }]) => Object.assign(client, { name: "b" }),
    });
    expect(await outputOf(flow, [new Client("a")], [Client])).toStrictEqual(new Client("b"));
  });

  it("retries, and falls back, after a thrown value that cannot be copied", async () => {
    const hooks = {
      exec: () => raise(new Client("a")),
      execFallback: (_: unknown, thrown: unknown, { attempt }: { attempt: number }) => [
        thrown instanceof Client,
        attempt,
      ],
    };
    expect(await outputOf(each(hooks, { maxAttempts: 2 }))).toEqual([[true, 2]]);
  });

  it("refuses a change inside a listed instance that has a tag of its own", async () => {
    class Tagged {
      list: number[] = [];
      get [Symbol.toStringTag]() {
        return "Own";
      }
    }
    const flow = each({ exec: ({ list }: Tagged) => list.push(1) });
    await expect(outputOf(flow, [new Tagged()], [Tagged as never])).rejects.toThrow(/frozen copies/);
  });

  class Busy extends Error {
    #status = 429;
    get status() {
      return this.#status;
    }
  }
  class Listed extends Error {}
  const busyOnce = (_: unknown, { attempt }: { attempt: number }) =>
    attempt < 2 ? raise(new Busy()) : "done";
  const isBusy = (error: unknown) => error instanceof Busy && error.status === 429;

  it("retryIf gets the real error, also from a flow's defaults", async () => {
    const policy = { maxAttempts: 2, retryIf: isBusy };
    expect(await outputOf(each({ exec: busyOnce }, policy))).toEqual(["done"]);
    site.prefix += "2";
    expect(await outputOf(new AsyncFlow(each({ exec: busyOnce }), { defaults: policy }))).toEqual(["done"]);
    site.prefix += "3";
    const never = each({ exec: busyOnce }, { maxAttempts: 2, retryIf: (error) => !isBusy(error) });
    expect(await failureOf(outputOf(never))).toMatchObject({ attempts: 1, phase: "exec" });
  });

  it("execFallback gets the real error on every worker, once and after the last attempt", async () => {
    let calls = 0;
    const output = await onTwoWorkers((meet) =>
      each(
        {
          prep: () => [1, 2],
          exec: () => meet().then(() => raise(new Busy())),
          execFallback: (n, error, ctx) => (calls++, [n, isBusy(error), ctx.attempt]),
        },
        { maxAttempts: 2 },
      ),
    );
    expect([output, calls]).toEqual([[1, 2].map((n) => [n, true, 2]), 2]);
  });

  it("a fallback that throws there fails the item as in one process", async () => {
    let calls = 0;
    const flow = each({ exec: busyOnce, execFallback: () => (calls++, raise(new Error("worse"))) });
    const error = await failureOf(outputOf(flow));
    expect([error.phase, error.message, calls]).toEqual(["fallback", expect.stringMatching(/worse/), 1]);
  });

  it("execFallback stays with the run for an error that arrives as itself, and is refused its lock for another", async () => {
    const flowOf = (thrown: Error) =>
      each({
        exec: () => raise(thrown),
        execFallback: (_, error, ctx) => ctx.lock(() => error instanceof Listed),
      });
    expect(await outputOf(flowOf(new Listed()), [1], [Listed as never])).toEqual([true]);
    site.prefix += "2";
    await expect(outputOf(flowOf(new Listed()))).rejects.toThrow(
      /ctx.lock cannot work.*execFallback.*classes/,
    );
  });

  it("refuses a result that holds an error which would not arrive as itself", async () => {
    const flow = each({ exec: busyOnce, execFallback: (_, error) => ({ error }) });
    await expect(outputOf(flow)).rejects.toThrow(/result of exec.error is an error .* classes/);
  });

  it.each<[string, (node: AsyncParallelBatchNode) => Wirable]>([
    [
      "an error edge",
      (node) => {
        const handler = asyncNode("Handler", {
          exec: (_, ctx) => [(ctx.input as Error).cause instanceof Listed],
        });
        node.onError().to(handler);
        return new AsyncFlow(node);
      },
    ],
    [
      "a batch flow's fallback",
      (node) =>
        makeFlow(AsyncBatchFlow, node, {
          prep: () => [{}],
          execFallback: (_, error) => (error as Error).cause instanceof Listed,
        }),
    ],
  ])("gives %s an error of a listed class, and refuses it any other", async (_, around) => {
    const flow = around(each({ exec: () => raise(new Listed()) }));
    expect(await outputOf(flow, [1], [Listed as never])).toEqual([true]);
    site.prefix += "2";
    await expect(outputOf(flow)).rejects.toThrow(/thrown Listed without its class/);
  });

  it.each<[string, Parameters<typeof each>[0]]>([
    ["its item", { prep: () => [{ error: new Listed() }], exec: ({ error }) => error instanceof Listed }],
    [
      "the cause of an error in a field",
      {
        prep() {
          this.error = new Error("Outer", { cause: new Listed() });
          return [1];
        },
        exec() {
          return (this.error as Error).cause instanceof Listed;
        },
      },
    ],
  ])("gives exec an error of a listed class in %s, and refuses it any other", async (_, hooks) => {
    expect(await outputOf(each(hooks), [], [Listed as never])).toEqual([true]);
    site.prefix += "2";
    await expect(outputOf(each(hooks))).rejects.toThrow(
      /exec would get a copy of a Listed without its class/,
    );
  });

  const caught = (exec: () => unknown) => {
    const node = each({ exec });
    node
      .onError()
      .to(asyncNode("Handler", { exec: (_, ctx) => ((ctx.input as Error).cause as Error).cause }));
    return new AsyncFlow(node);
  };

  it.each([
    ["its cause", () => new Error("Outer", { cause: new Listed() })],
    ["one of its errors", () => new AggregateError([1, new Error("Inner", { cause: new Listed() })])],
  ])("refuses an error edge an error that would lose the class of %s", async (_, make) => {
    await expect(outputOf(caught(() => raise(make())))).rejects.toThrow(/thrown Listed without its class/);
  });

  it("gives an error edge a cause of a listed class", async () => {
    const flow = caught(() => raise(new Error("Outer", { cause: new Listed() })));
    expect(await outputOf(flow, [1], [Listed as never])).toBeInstanceOf(Listed);
  });

  it("gives an error edge the failure of a fetch", async () => {
    const server = createServer((socket) => socket.once("data", () => socket.end())).listen(0, "127.0.0.1");
    await once(server, "listening");
    const flow = caught(() => fetch(`http://127.0.0.1:${(server.address() as AddressInfo).port}`));
    expect(await outputOf(flow).finally(() => server.close())).toMatchObject({ code: "UND_ERR_SOCKET" });
  });

  it("gives an error edge Node's AbortError, with its cause", async () => {
    const flow = caught(() => sleep(1, 0, { signal: AbortSignal.abort("late") }));
    expect(await outputOf(flow)).toBe("late");
  });

  const withField = (value: () => unknown, exec: (field: never) => unknown = () => 1) => ({
    prep(this: Record<string, unknown>) {
      this.field = value();
      return [1];
    },
    exec(this: Record<string, unknown>) {
      return exec(this.field as never);
    },
  });

  it.each<[string, Parameters<typeof each>[0], RegExp]>([
    ["ctx.lock", { exec: (_, ctx) => ctx.lock(() => 1) }, /ctx.lock cannot work/],
    [
      "assigning a field",
      {
        exec() {
          this.count = 1;
        },
      },
      /frozen copies.*count/,
    ],
    [
      "changing a list",
      withField(
        () => [1],
        (list: number[]) => list.push(2),
      ),
      /frozen copies/,
    ],
    [
      "changing a map",
      withField(
        () => new Map(),
        (map: Map<1, 1>) => map.set(1, 1),
      ),
      /set\(\) on a Map/,
    ],
    [
      "changing a date",
      withField(
        () => new Date(),
        (date: Date) => date.setTime(1),
      ),
      /setTime\(\) on a Date/,
    ],
    [
      "changing bytes",
      withField(
        () => new Uint8Array(2),
        (bytes: Uint8Array) => (bytes[1] = 1),
      ),
      /a Uint8Array/,
    ],
    [
      "changing a URL",
      withField(
        () => new URL("a://b"),
        (url: URL) => (url.hash = "c"),
      ),
      /a URL/,
    ],
    [
      "changing what an error in a field holds",
      withField(
        () => new AggregateError([new Error("Inner", { cause: [] })]),
        ({ errors: [{ cause }] }: { errors: [{ cause: number[] }] }) => cause.push(1),
      ),
      /frozen copies/,
    ],
    [
      "changing what an error in the item holds",
      { prep: () => [new Error("No.", { cause: [] })], exec: ({ cause }) => cause.push(1) },
      /frozen copies/,
    ],
    ["changing params", { exec: (_, ctx) => (ctx.params.n = 1) }, /frozen copies/],
    ["changing ctx.local", { exec: (_, ctx) => (ctx.local.n = 1) }, /frozen copies/],
    ["changing the item", { exec: (item: { n: number }) => item.n++ }, /frozen copies/],
    [
      "changing the item, with the error wrapped",
      {
        exec: (item: { n: number }) =>
          new Promise(() => item.n++).catch((cause: unknown) => raise(new Error("No.", { cause }))),
      },
      /frozen copies/,
    ],
    [
      "changing a map, inside Promise.any",
      withField(
        () => new Map(),
        (map: Map<1, 1>) => Promise.any([new Promise(() => map.set(1, 1))]),
      ),
      /set\(\) on a Map/,
    ],
    ["a live result", { exec: () => new Client("") }, /result of exec is an instance of Client/],
    [
      "a lazy prep that goes on changing a field",
      {
        *prep() {
          for (const page of [1, 2]) yield (this.page = page);
        },
        exec() {
          return this.page;
        },
      },
      /this\.page/,
    ],
  ])("refuses %s, past retry and fallback", async (_, hooks, message) => {
    const flow = each({ ...hooks, execFallback: () => 0 }, { maxAttempts: 2, timeoutMs: 60_000 });
    const error = await failureOf(outputOf(flow, [{ n: 1 }]));
    expect(error.cause).toBeInstanceOf(UsageError);
    expect(error).toMatchObject({ attempts: 1, message: expect.stringMatching(message) });
  });

  it("refuses an instance of a class in a field that is not shared, wherever in the field it is", async () => {
    const flow = Object.assign(each({ exec: () => 1 }), { tools: [{ db: new Client("") }] });
    await expect(outputOf(flow)).rejects.toThrow(/this.tools\[0].db is an instance of Client.*share\(\)/);
  });

  it("refuses an exec that is tied to the node itself", async () => {
    class Arrow extends AsyncParallelBatchNode {
      factor = 1;
      override prep = function (this: Arrow) {
        return [(this.factor = 2)];
      };
      override exec = (n: number) => n * this.factor;
    }
    const flow = new Arrow({ distribute: true, maxAttempts: 2 });
    await expect(outputOf(flow)).rejects.toThrow(/this.factor .* was used on the node itself/);
  });

  it("refuses a node that is not isolated", () => {
    expect(() => site.client({ flow: each({}, { isolate: false }) })).toThrow(
      /distribute: true and isolate: false/,
    );
  });
});
