import { readFileSync } from "node:fs";
import { runInNewContext } from "node:vm";
import { describe, expect, it } from "@jest/globals";
import { decodeValue, encodeValue } from "../../../src/durable/codec/index.js";
import { Goto, NodeError, PermanentError, share, UsageError } from "../../../src/internal.js";
import { range, Recording, roundTrip } from "./recording.js";

class Point {
  constructor(public x = 1) {}
  get double() {
    return this.x * 2;
  }
}
class Secret {
  #value = 1;
  get value() {
    return this.#value;
  }
}
class Registry extends Map {}
class HttpError extends PermanentError {
  status = 429;
}

describe("a stored value", () => {
  it.each<[string, unknown]>([
    ["primitives", [undefined, null, NaN, -0, Infinity, -(2n ** 80n), "", "\0\u2028", "\ud800", [0]]],
    ["a long text with half a surrogate pair", `${"x".repeat(100)}\udc00`],
    ["a key that is undefined", { missing: undefined }],
    ["dates and patterns", [new Date(0), Object.assign(/a[/]b/giu, { lastIndex: 2 })]],
    ["a pattern with a long source", new RegExp("a".repeat(100))],
    ["maps and sets", new Map<unknown, unknown>().set({ key: 1 }, new Set([NaN, [2]])).set(undefined, 1n)],
    [
      "typed arrays",
      [Float32Array.of(0.5, NaN), BigInt64Array.of(-1n), new ArrayBuffer(3), new Uint8Array()],
    ],
    ["a buffer", Buffer.from(range(1000))],
    ["windows on a buffer", [Uint16Array.of(1, 2, 3).subarray(1), new DataView(new ArrayBuffer(3))]],
    ["an array with holes", Object.assign(new Array(3), { 1: "only" })],
    ["an array with a hole and a field", Object.assign(new Array(2), { 1: "only", total: 1 })],
    ["a match", /(?<letter>b)/.exec("abc")],
    ["an object without a prototype", Object.assign(Object.create(null) as object, { a: 1 })],
    ["a key named __proto__", JSON.parse('{"__proto__": {"polluted": true}}')],
    ["the library's classes", new Goto(["a"], { b: 1 }, true)],
    ["a listed class", [new Point(3)]],
  ])("comes back as it went in: %s", (_, value) => {
    const options = { classes: [Point] };
    expect(roundTrip(value, options)).toStrictEqual(value);
    expect(decodeValue(encodeValue(value, "value", options), options)).toStrictEqual(value);
    expect(new Recording(options).heap.copy(value)).toStrictEqual(value);
  });

  it("keeps an invalid date, a URL, a query and being frozen", () => {
    const [url, query] = [new URL("http://localhost/a?b"), new URLSearchParams("a=1&a=2")];
    const back = roundTrip([new Date(NaN), url, query, Object.freeze([1])] as const);
    expect([back[0].getTime(), back[1].href, back[2].getAll("a")]).toEqual([NaN, url.href, ["1", "2"]]);
    expect(Object.isFrozen(back[3])).toBe(true);
  });

  it("may come from another realm", () => {
    const value: unknown = runInNewContext(
      "[{ a: [1] }, new Map([[1, new Date(0)]]), new RangeError('far')]",
    );
    expect(roundTrip(value)).toStrictEqual([{ a: [1] }, new Map([[1, new Date(0)]]), new RangeError("far")]);
    expect(new Recording().heap.check(value, "value")).toBeUndefined();
  });

  it("keeps cycles and shared references, at any depth", () => {
    type Link = { next?: Link };
    const first: Link = {};
    const last = range(100_000).reduce<Link>((link) => (link.next = {}), first);
    last.next = first;
    const recording = new Recording();
    const state = { chain: { first, last } };
    expect(recording.heap.check(state, "shared")).toBeUndefined();
    recording.save(state);
    state.chain = recording.heap.copy(state.chain);
    const { chain } = recording.load<typeof state>(recording.save(state));
    expect(chain.last.next === chain.first).toBe(true);
  });

  it("may be an instance that has its class in a field", () => {
    function Decimal(this: object) {
      Object.assign(this, { constructor: Decimal, digits: [1] });
    }
    Decimal.prototype = { plus: () => 2 };
    const Class = Decimal as unknown as new () => { plus(): number };
    const recording = new Recording({ classes: [Class] });
    const value = new Class();
    const back = recording.load<typeof value>(recording.save(value));
    expect([back.constructor, back.plus(), Object.keys(back)]).toEqual([
      Decimal,
      2,
      ["constructor", "digits"],
    ]);
    recording.heap.scan();
    expect(recording.heap.changes(value)).toEqual([]);
  });

  it("is stored by its name if it is live", () => {
    const live: unknown[] = [() => 1, Symbol(), share({}), new Point(), new Error()];
    const nameOf = (value: unknown) => (live.includes(value) ? String(live.indexOf(value)) : undefined);
    const back = roundTrip(live.slice(), {
      classes: [Point],
      names: { nameOf, find: (name) => live[+name] },
    });
    expect(back.map((value) => live.indexOf(value))).toEqual(range(5));
  });
});

describe("a stored error", () => {
  it("comes back as the nearest known class, with a note for what cannot be stored", () => {
    const error = Object.assign(new HttpError("spent", { cause: new TypeError("inner") }), { retry() {} });
    const back = roundTrip(error);
    expect([back.constructor, (back.cause as Error).constructor]).toEqual([PermanentError, TypeError]);
    expect(back).toMatchObject({ message: "spent", status: 429, stack: error.stack });
    expect(back.retry).toBe("[not stored: retry is a function]");
    expect(Object.keys(back)).toEqual(Object.keys(error));
    expect(roundTrip(error, { classes: [HttpError] })).toBeInstanceOf(HttpError);
  });

  it("keeps hidden fields, and later changes", () => {
    const error = new NodeError({ node: "A", path: "A", phase: "exec", attempts: 1, cause: 1 });
    const completed = new Map([[0, "a"]]);
    Object.defineProperty(error, "completed", { value: completed });
    const recording = new Recording();
    recording.save(error);
    completed.set(1, "b");
    error.message = "later";
    const { heap } = recording;
    const back = recording.load<NodeError>(recording.save(error));
    expect([back.completed, back.message, Object.keys(back)]).toEqual([
      completed,
      "later",
      Object.keys(error),
    ]);
    expect(heap.check(error, "error")).toBeUndefined();
  });

  it("may be one of Node's own", () => {
    const errors: unknown[] = [AbortSignal.abort().reason];
    for (const path of ["/no/such/file", null])
      try {
        readFileSync(path as string);
      } catch (error) {
        errors.push(error);
      }
    const summary = (error: unknown) => [(error as Error).name, (error as Error).message];
    const recording = new Recording();
    const stored = recording.save(errors);
    const { heap } = recording.reloaded();
    const back = heap.revive(stored) as Error[];
    expect(back.map(summary)).toEqual(errors.map(summary));
    expect(String(back[2])).toContain("TypeError");
    expect(heap.changes(back)).toEqual([]);
  });

  it("is lossy if its class or a field would be lost, also once it is known", () => {
    const { heap } = new Recording();
    const error = new HttpError();
    heap.store(error, "error");
    expect(heap.check([{ error }], "result")).toEqual({ lossy: "result[0].error" });
    expect(heap.check(new Error("", { cause: error }), "result")).toEqual({ lossy: "result.cause" });
    expect(heap.check(new Error("", { cause: () => 1 }), "result")).toEqual({ lossy: "result" });
    expect(new Recording({ classes: [HttpError] }).heap.check(error, "result")).toBeUndefined();
  });
});

describe("a value that would not come back as it went in", () => {
  const getter = { get: () => 1, enumerable: true };

  it.each<[string, unknown]>([
    ["shared.a[1].notify is a function", [{}, { notify() {} }]],
    ['shared.a["a b"] is an instance of Point', new Map([["a b", new Point()]])],
    ["shared.a is a symbol", Symbol()],
    ["shared.a is an instance of Promise", Promise.resolve()],
    ["shared.a has a symbol key", { [Symbol()]: 1 }],
    ["shared.a has a prototype", Object.create({})],
    ["shared.a.total is a getter", Object.defineProperty({}, "total", getter)],
    ["shared.a[0] is a getter", Object.defineProperty([], 0, getter)],
    ["shared.a.total is a setter", Object.defineProperty({}, "total", { set() {} })],
    ["shared.a.id is a non-enumerable", Object.defineProperty({}, "id", { value: 1 })],
    ["shared.a.zone is an extra property", Object.assign(new Date(), { zone: 1 })],
    ["shared.a[7] is an extra property", Object.assign(new Map(), { 7: 1 })],
    ["shared.a.width is an extra property", Object.assign(new Uint8Array(9), { width: 3 })],
    ["shared.a is an instance of Registry, a subclass of a built-in", new Registry()],
    ["shared.a is an instance of Secret with private state", new Secret()],
    ["shared.a is a share()d object", share({})],
  ])("is refused by path: %s", (message, a) => {
    const recording = new Recording({ classes: [Secret, Registry] });
    expect(recording.heap.check({ a }, "shared")?.problem?.message).toContain(message);
    expect(() => encodeValue({ a }, "shared", recording.options)).toThrow(UsageError);
    expect(() => recording.save({ a })).toThrow(message);
  });

  it.each<[string, object, PropertyKey]>([
    ["shared.a.extra is an extra property", new Set(), "extra"],
    ["shared.a.width is an extra property", new Uint8Array(4), "width"],
    ["shared.a has a symbol key", {}, Symbol()],
    ["shared.a has a symbol key", [], Symbol()],
    ["shared.a has a symbol key", new Point(), Symbol()],
  ])("is refused when a stored object becomes one, unless that is undone: %s", (message, a, key) => {
    const [recording, state] = [new Recording({ classes: [Point] }), { a }];
    recording.save(state);
    Reflect.set(a, key, 1);
    recording.heap.undo(a);
    expect(key in a).toBe(false);
    recording.save(state);
    Reflect.set(a, key, 1);
    expect(() => recording.save(state)).toThrow(message);
  });

  it("includes two classes of one name, and a class that is no longer listed", () => {
    expect(() => new Recording({ classes: [Point, class Point extends Secret {}] })).toThrow('named "Point"');
    const recording = new Recording({ classes: [Point] });
    const stored = recording.save([new Point()]);
    const { heap } = recording.reloaded({});
    expect(() => heap.revive(stored)).toThrow(/class Point. Add .* `classes`/);
    // The first try has left no half-made list behind.
    expect(() => heap.revive(stored)).toThrow("class Point");
  });
});

describe("a fingerprint", () => {
  const { heap } = new Recording();

  it("ignores the order of keys, and tells other values apart", () => {
    expect(heap.fingerprint({ a: 1, b: [() => 1] })).toBe(heap.fingerprint({ b: [() => 2], a: 1 }));
    const values = [
      1,
      "1",
      1n,
      true,
      [1],
      new Set([1]),
      { x: 1 },
      new Point(1),
      new Point(2),
      null,
      undefined,
    ];
    expect(new Set(values.map((value) => heap.fingerprint(value))).size).toBe(values.length);
  });

  it("can count an object by its id", () => {
    const item = { done: false };
    heap.store(item, "item");
    const print = () => heap.fingerprint([item], (object) => (object === item ? heap.idOf(item) : undefined));
    const before = print();
    item.done = true;
    expect(print()).toBe(before);
  });
});
