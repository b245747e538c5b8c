import { expect, it } from "@jest/globals";
import { syncNode } from "../support/nodes.js";

/** What a hook sees of these params. */
export function paramsSeen<Params extends object>(params: Params): Params {
  return syncNode("probe", { exec: (given) => given }).run({}, { params }) as Params;
}

/** How params are copied, with the runtime's `structuredClone` and with the polyfill alike. */
export function itCopiesParams(): void {
  it("copies objects, arrays, maps and sets at any depth", () => {
    const leaf = { n: 1 };
    const params = { list: [[{ ...leaf }]], map: new Map([[{ ...leaf }, new Set([leaf])]]), none: null };
    const seen = paramsSeen(params);
    expect(seen).toEqual(params);
    expect(seen.list[0]?.[0]).not.toBe(params.list[0]?.[0]);
    const [[key, set]] = [...seen.map] as [[object, Set<object>]];
    expect([params.map.has(key), set.has(leaf)]).toEqual([false, false]);
    expect(Set.prototype.has.call(set, [...set][0])).toBe(true);
  });

  it("copies the match of a regular expression with its groups", () => {
    const match = /(?<n>\d+)/.exec("a12");
    const seen = paramsSeen({ match }).match;
    expect([seen?.[0], seen?.index, seen?.groups?.n]).toEqual(["12", 1, "12"]);
    expect(seen?.groups).not.toBe(match?.groups);
  });

  it("copies an array's named fields and holes, and what is under a symbol", () => {
    const tag = Symbol();
    const rows = Object.assign([{ id: 1 }], { columns: ["id"], length: 3 });
    const params = { rows, options: { [tag]: { n: 1 } } };
    const seen = paramsSeen(params);
    expect([Object.entries(seen.rows), seen.rows.length, seen.options[tag]]).toEqual([
      Object.entries(rows),
      3,
      { n: 1 },
    ]);
    expect([seen.rows.columns === rows.columns, seen.options[tag] === params.options[tag]]).toEqual([
      false,
      false,
    ]);
  });

  it("keeps cycles and shared references", () => {
    const twice = {};
    const params = { a: twice, b: twice, map: new Map<string, unknown>(), self: {} };
    params.self = params;
    params.map.set("map", params.map);
    const seen = paramsSeen(params);
    expect(seen).not.toBe(params);
    expect([seen.self === seen, seen.a === seen.b, seen.a === twice]).toEqual([true, true, false]);
    expect(seen.map.get("map")).toBe(seen.map);
  });

  it("copies an object that has no prototype", () => {
    const bare = Object.assign(Object.create(null) as object, { list: [1] });
    const seen = paramsSeen({ bare }).bare;
    expect([Object.getPrototypeOf(seen), seen.list, seen.list === bare.list]).toEqual([null, [1], false]);
  });

  it("copies dates and regular expressions", () => {
    const params = { at: new Date(5), never: new Date(NaN), pattern: /a+/giu };
    const seen = paramsSeen(params);
    seen.at.setTime(seen.at.getTime() + 1);
    expect([seen.at.getTime(), params.at.getTime(), seen.never.getTime()]).toEqual([6, 5, NaN]);
    expect(seen.pattern).not.toBe(params.pattern);
    expect([String(seen.pattern), seen.pattern.test("AA")]).toEqual(["/a+/giu", true]);
  });

  it.each<[string, () => ArrayBufferView]>([
    ["Uint8Array", () => Uint8Array.of(1, 2, 3)],
    ["Float64Array", () => Float64Array.of(1.5, 2.5)],
    ["BigInt64Array", () => BigInt64Array.of(1n, 2n)],
    ["window on a Float32Array", () => Float32Array.of(1, 2, 3, 4).subarray(1, 3)],
    ["Buffer", () => Buffer.from("abc")],
    ["DataView", () => new DataView(Uint8Array.of(1, 2, 3, 4).buffer, 1, 2)],
  ])("copies a %s", (_, build) => {
    const bytesOf = (view: ArrayBufferView) => new Uint8Array(view.buffer, view.byteOffset, view.byteLength);
    const view = build();
    const seen = paramsSeen({ view }).view;
    expect(Object.getPrototypeOf(seen)).toBe(Object.getPrototypeOf(view));
    expect([...bytesOf(seen)]).toEqual([...bytesOf(build())]);
    bytesOf(seen).fill(9);
    expect([...bytesOf(view)]).toEqual([...bytesOf(build())]);
  });

  it("copies an ArrayBuffer", () => {
    const { buffer } = Uint8Array.of(1, 2);
    const seen = new Uint8Array(paramsSeen({ buffer }).buffer);
    expect([...seen.fill(9, 1), ...new Uint8Array(buffer)]).toEqual([1, 9, 1, 2]);
  });

  it("passes functions and instances of other classes by reference", () => {
    class Client {
      readonly calls = [];
    }
    class Registry extends Map {}
    const live = [() => 1, new Client(), new Registry(), new URL("http://localhost"), new Error("kept")];
    paramsSeen({ nested: { live } }).nested.live.forEach((seen, index) => expect(seen).toBe(live[index]));
  });
}
