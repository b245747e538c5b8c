import { describe, expect, it } from "@jest/globals";
import fc from "fast-check";
import { AskNode, AsyncFlow, AsyncParallelBatchFlow, goto, PermanentError, type AsyncNode } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { failureOf, raise, range } from "../support/async.js";
import { asyncNode, make, makeFlow, type Hooks } from "../support/nodes.js";
import { afterEveryCut, finish, sizeOf } from "./interrupt.js";

async function stored<Value>(value: Value): Promise<Value> {
  const runs = durable<{ value: Value }>(asyncNode("Nothing"), { store: memoryStore() });
  await runs.start("job", { value });
  return (await runs.get("job"))?.shared.value as Value;
}

/** A node that goes round `laps` times. Its `post` need not return an action. */
function looping(laps: number, hooks: Hooks & ThisType<Record<string, unknown>>): AsyncFlow {
  const turn = asyncNode("Turn", hooks, { maxLoop: laps });
  const post: Hooks["post"] = (_s, _p, _r, { path }) =>
    Number(path.split("@")[1] ?? 1) < laps ? "again" : undefined;
  turn
    .next(asyncNode("Check", { post }, { maxLoop: laps }))
    .on("again")
    .to(turn);
  return new AsyncFlow(turn);
}

describe("a stored value", () => {
  it.each<[string, unknown]>([
    ["primitives", [undefined, null, NaN, -0, Infinity, -(2n ** 80n), "", "\0\u2028</script>", "\ud800"]],
    ["a long text with half a surrogate pair", `${"x".repeat(100)}\udc00`],
    ["a key that is undefined", { missing: undefined }],
    ["dates and patterns", [new Date(0), /a[/]b/giu]],
    [
      "maps and sets",
      new Map<unknown, unknown>([
        [{ key: 1 }, new Set([NaN, [2]])],
        [undefined, 1n],
      ]),
    ],
    [
      "typed arrays",
      [Uint8Array.of(0, 255), Float32Array.of(0.5, NaN), BigInt64Array.of(-1n), new ArrayBuffer(3)],
    ],
    ["a buffer", Buffer.from("bytes")],
    ["a window on a buffer", Uint16Array.of(1, 2, 3).subarray(1)],
    ["an array with holes", Object.assign(new Array(3), { 1: "only" })],
    ["an object without a prototype", Object.assign(Object.create(null) as object, { a: 1 })],
    ["a key named __proto__", JSON.parse('{"__proto__": {"polluted": true}}')],
  ])("comes back as it went in: %s", async (_, value) => {
    expect(await stored(value)).toStrictEqual(value);
  });

  it("keeps an invalid date, a URL, a view and being frozen", async () => {
    const view = new DataView(Uint8Array.of(1, 2, 3).buffer, 1);
    const back = await stored([
      new Date(NaN),
      new URL("http://localhost/a?b"),
      view,
      Object.freeze([1]),
    ] as const);
    expect([back[0].getTime(), back[1].href, back[2].getUint8(0), Object.isFrozen(back[3])]).toEqual([
      NaN,
      "http://localhost/a?b",
      2,
      true,
    ]);
  });

  it("keeps cycles and shared references, at any depth", async () => {
    type Link = { next?: Link };
    const first: Link = {};
    const last = range(15_000).reduce<Link>((link) => (link.next = {}), first);
    last.next = first;
    const back = await stored({ first, last });
    expect(back.last.next === back.first).toBe(true);
  });

  it("comes back as the nearest known class if it is an error", async () => {
    class QuotaError extends PermanentError {
      override name = "QuotaError";
      readonly status = 429;
      readonly retry = () => undefined;
    }
    const back = await stored(new QuotaError("spent", { cause: new TypeError("inner") }));
    expect([back instanceof PermanentError, back.cause instanceof TypeError]).toEqual([true, true]);
    expect(back).toMatchObject({ name: "QuotaError", message: "spent", status: 429 });
    expect(back.retry).toBe("[not stored: retry is a function]");
  });

  it("follows any series of changes", async () => {
    type Shared = {
      list: unknown[];
      record: Record<string, unknown>;
      set: Set<unknown>;
      text: string;
      bytes: Uint8Array;
      date: Date;
    };
    const edits: ((s: Shared, n: number, value: unknown) => unknown)[] = [
      (s, _n, value) => s.list.push(value),
      (s, n, value) => s.list.splice(n, n % 3, value),
      (s, n, value) => (s.list = [...s.list.slice(n % 3), value]),
      (s, n, value) => s.list.push(s.list.splice(n % 2, 2), value),
      (s, n) => s.list.splice(n, 2),
      (s) => s.list.reverse(),
      (s, n, value) => (s.list = s.list.map((member, index) => (index % (n + 2) ? member : value))),
      (s, n, value) => (s.record[`key${n}`] = value),
      (s, n) => (s.record = { ...s.record, [n]: s.list }),
      (s, n) => Reflect.deleteProperty(s.record, `key${n}`),
      (s, n) => s.set.delete(n) || s.set.add(n),
      (s, n) => (s.text = n > 3 ? s.text + "more".repeat(n) : s.text.slice(n)),
      (s, n) => s.date.setTime((s.bytes[n % 4] = n)),
    ];
    const edit = fc.tuple(
      fc.constantFrom(...edits),
      fc.nat(20),
      fc.oneof(fc.nat(3), fc.jsonValue({ maxDepth: 2 })),
    );
    const property = fc.asyncProperty(
      fc.array(fc.array(edit, { maxLength: 3 }), { minLength: 1 }),
      async (laps) => {
        let lap = 0;
        const post = (s: Shared) => laps[lap++]?.forEach(([apply, n, value]) => apply(s, n, value));
        const runs = durable<Shared>(looping(laps.length, { post }), { store: memoryStore() });
        const record = Object.fromEntries(range(10).map((n) => [`key${n}`, n]));
        const shared = {
          list: range(20),
          record,
          set: new Set(),
          text: "",
          bytes: new Uint8Array(4),
          date: new Date(0),
        };
        await runs.start("job", shared);
        const back = (await runs.get("job"))?.shared;
        expect([back, Object.keys(back?.record ?? {})]).toEqual([shared, Object.keys(shared.record)]);
      },
    );
    await fc.assert(property, { seed: 5, numRuns: 300 });
  });
});

describe("a value that cannot be stored", () => {
  class Client {
    readonly url = "";
  }
  const set = (value: unknown): Hooks => ({ post: (s: object) => void Object.assign(s, value) });

  it.each<[string, Hooks & ThisType<Record<string, unknown>>]>([
    ["shared.users[1].notify is a function", set({ users: [{}, { notify() {} }] })],
    ['shared["a b"].client is an instance of Client', set({ "a b": new Map([["client", new Client()]]) })],
    ["shared.tag is a symbol", set({ tag: Symbol() })],
    ["shared.later is an instance of Promise", set({ later: Promise.resolve() })],
    ["shared.odd has a symbol key", set({ odd: { [Symbol()]: 1 } })],
    [
      "shared.id is a non-enumerable property",
      { post: (s: object) => void Object.defineProperty(s, "id", { value: 1 }) },
    ],
    ["shared has a symbol key", set({ [Symbol()]: 1 })],
    ["the result.client is an instance of Client", { exec: () => ({ client: new Client() }) }],
    ["the result is a function", { post: () => goto("default", () => undefined) }],
    [
      "the value of ctx.lock's function is an instance of Client",
      { exec: (_, ctx) => ctx.lock(() => new Client()) },
    ],
    [
      "this.client is an instance of Client",
      {
        post() {
          this.client = new Client();
        },
      },
    ],
  ])("fails the run with its path: %s", async (path, hooks) => {
    const runs = durable(looping(2, hooks), { store: memoryStore() });
    expect((await failureOf(runs.start("job", {}))).message).toContain(path);
    expect(await runs.get("job")).toMatchObject({ status: "failed" });
  });

  it("is refused at the start, and leaves no run", async () => {
    const runs = durable(asyncNode("Nothing"), { store: memoryStore() });
    await expect(runs.start("job", { client: new Client() })).rejects.toThrow(/shared.client .* in params/);
    expect(await runs.list()).toEqual([]);
  });

  it("is refused as a question", async () => {
    const runs = durable(make<AsyncNode>(AskNode, "Ask", { prep: () => [new Client()] }), {
      store: memoryStore(),
    });
    await expect(runs.start("job")).rejects.toThrow("the question[0] is an instance of Client");
  });
});

describe("two views of the same data", () => {
  type Views = { whole: Float32Array & URL; part: Float32Array & URLSearchParams };
  const rows = (whole = new Float32Array(5000)) => ({ whole, part: whole.subarray(4000) });
  const query = (whole = new URL("https://example.com/?page=1")) => ({ whole, part: whole.searchParams });
  const afterPause = (views: object, post: (views: Views) => unknown) =>
    finish(durable(make<AsyncNode>(AskNode, "Ask", { post }), { store: memoryStore() }), views);

  it("may be read", async () => {
    expect((await afterPause(rows(), ({ whole, part }) => [whole.length, part.length])).output).toEqual([
      5000, 1000,
    ]);
  });

  it.each<[string, object, (views: Views) => unknown]>([
    ["shared.part", rows(), ({ part }) => part.fill(1)],
    ["shared.whole", rows(), ({ whole }) => whole.fill(1)],
    ["shared.part", query(), ({ part }) => part.set("page", "2")],
  ])("may not change once they have come back apart: %s", (path, views, change) =>
    expect(afterPause(views, change)).rejects.toThrow(`${path} has changed`),
  );

  it("may change where the other was only a prepared value", async () => {
    const node = make<AsyncNode>(AskNode, "Ask", {
      prep: ({ whole }: Views) => whole.subarray(0, 4).length,
      post: ({ whole }: Views) => void whole.fill(1),
    });
    const sniff = asyncNode("Sniff", { prep: ({ whole }: Views) => whole.subarray(0, 4), exec: () => 1 });
    sniff.next(node);
    const { shared } = await finish(durable(new AsyncFlow(sniff), { store: memoryStore() }), {
      whole: rows().whole,
    });
    expect((shared as Views).whole[0]).toBe(1);
  });

  it("are not neighbours in one buffer", async () => {
    const { whole, part } = rows();
    const { shared } = await afterPause(
      { whole: whole.subarray(0, 4000), part },
      ({ part }) => void part.fill(1),
    );
    expect((shared as Views).part[0]).toBe(1);
  });
});

describe("the stored size", () => {
  type Chat = { messages: object[]; text: string; nested: { messages: object[] } };
  let sent = 0;
  const message = () => ({ role: "user", content: String(sent++).padEnd(1000, ".") });
  const chat = (): Chat => ({ messages: [], text: "", nested: { messages: [] } });

  async function expectLinear(sizeAt: (count: number) => Promise<number>, count: number, most: number) {
    const size = await sizeAt(count);
    expect(size).toBeLessThan(most);
    expect((await sizeAt(count * 2)) / size).toBeLessThan(2.08);
  }

  it.each<[string, Hooks & ThisType<{ messages?: object[] }>]>([
    ["pushes to a list", { exec: message, post: (s: Chat, _, sent: object) => void s.messages.push(sent) }],
    ["replaces a list", { post: (s: Chat) => void (s.messages = [...s.messages, message()]) }],
    [
      "replaces a nested list",
      { post: (s: Chat) => void (s.nested = { messages: [...s.nested.messages, message()] }) },
    ],
    ["keeps the last 150", { post: (s: Chat) => void (s.messages = [...s.messages.slice(-149), message()]) }],
    ["adds to a text", { post: (s: Chat) => void (s.text += message().content) }],
    [
      "returns a longer text from exec",
      {
        prep: (s: Chat) => s.text,
        exec: (text: string) => text + message().content,
        post: (s: Chat, _, text: string) => void (s.text = text),
      },
    ],
    [
      "returns a longer list from exec",
      {
        prep: (s: Chat) => s.messages,
        exec: (list: object[]) => [...list, message()],
        post: (s: Chat, _, list: object[]) => void (s.messages = list),
      },
    ],
    [
      "pushes to a field in exec",
      {
        exec() {
          (this.messages ??= []).push(message());
        },
        post: () => undefined,
      },
    ],
  ])("is linear for turns of 1 kB in a chat that %s", async (_, hooks) => {
    const sizeAt = async (turns: number): Promise<number> => {
      const store = memoryStore();
      await durable(looping(turns, hooks as Hooks), { store }).start("job", chat());
      return sizeOf(store);
    };
    await expectLinear(sizeAt, 200, 420_000);
  });

  it.each<[string, (lines: string[]) => unknown]>([
    ["a text", (lines) => `Turn ${lines.length}:\n${lines.join("\n")}\nYou:`],
    ["a list with a text", (lines) => [{ role: "system", content: lines.join("\n") }]],
    ["a list of copies", (lines) => lines.map((content) => ({ content: content.slice(0, 50) }))],
  ])("is linear in a chat that pauses at each turn, and whose prep builds %s", async (_, build) => {
    const sizeAt = async (turns: number): Promise<number> => {
      const store = memoryStore();
      const listen = new AskNode();
      const reply = asyncNode("Reply", {
        prep: (lines: string[]) => build(lines),
        post: (lines: string[]) => (lines.push(message().content) < turns ? "again" : undefined),
      });
      listen.next(reply).on("again").to(listen);
      await finish(durable(new AsyncFlow(listen), { store }), []);
      return sizeOf(store);
    };
    await expectLinear(sizeAt, 60, 300_000);
  });

  it("is linear in approvals that are answered one by one", async () => {
    const sizeAt = async (count: number): Promise<number> => {
      const store = memoryStore();
      const prep = () => range(count).map((index) => ({ index }));
      const flow = makeFlow<AsyncFlow>(AsyncParallelBatchFlow, new AskNode(), { prep });
      await finish(durable(flow, { store }), {});
      return sizeOf(store);
    };
    await expectLinear(sizeAt, 30, 45_000);
  });
});

describe.each(["freeze", "seal", "preventExtensions"] as const)("Object.%s", (close) => {
  type Settings = { settings: { limit: number }; list: number[] };
  const closureOf = (object: object) => [
    Object.isFrozen(object),
    Object.isSealed(object),
    Object.isExtensible(object),
  ];
  const fresh = (): Settings => ({ settings: { limit: 1 }, list: [1] });

  it("holds after any interruption, also where it is a post's only change", async () => {
    const build = () => {
      const post = ({ settings, list }: Settings) =>
        void [settings, list].forEach((each) => Object[close](each));
      const first = asyncNode("Close", { post });
      first
        .next(new AskNode())
        .next(asyncNode("Look", { post: ({ settings, list }: Settings) => [settings, list].map(closureOf) }));
      return new AsyncFlow(first);
    };
    const expected = closureOf(Object[close]([1]));
    for (const { output } of await afterEveryCut(build, fresh)) expect(output).toEqual([expected, expected]);
  });

  it.each(["exec", "post"])(
    "after a change does not hide the error of the %s that has called it",
    async (hook) => {
      let isUp = false;
      function finalise({ settings }: Settings) {
        settings.limit++;
        Object[close](settings);
        return isUp ? settings.limit : raise(new Error("down"));
      }
      const runs = durable(asyncNode("Close", { prep: (state) => state, [hook]: finalise }), {
        store: memoryStore(),
      });
      await expect(runs.start("job", fresh())).rejects.toThrow("down");
      isUp = true;
      expect((await runs.start("job")).output).toBe(2);
    },
  );

  it("leaves a failed post's writes to be taken back", async () => {
    const shared = fresh();
    const post = ({ settings, list }: Settings) => {
      settings.limit = list[0] = 2;
      raise(new Error("down"));
    };
    for (const each of Object.values(shared)) Object[close](each);
    const runs = durable<Settings>(asyncNode("Write", { post }), { store: memoryStore() });
    await expect(runs.start("job", shared)).rejects.toThrow(close === "freeze" ? "read only" : "down");
    expect([shared, (await runs.get("job"))?.shared]).toEqual([fresh(), fresh()]);
  });
});
