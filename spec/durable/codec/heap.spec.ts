import { describe, expect, it } from "@jest/globals";
import fc from "fast-check";
import type { Stored } from "../../../src/durable/codec/index.js";
import { range, Recording } from "./recording.js";

type Item = Record<string, unknown>;
const newState = () => ({
  list: range(20).map((n): unknown => ({ n, tags: [n] })),
  record: Object.fromEntries(range(10).map((n) => [`key${n}`, n])) as Item,
  map: new Map<unknown, unknown>(),
  set: new Set<unknown>(),
  text: "",
  bytes: new Uint8Array(500),
  date: new Date(0),
});
type State = ReturnType<typeof newState>;

/** Spells a value out with its identities and the order of its keys, without the codec. */
function spelled(root: unknown) {
  const numbers = new Map([[root, 0]]);
  const spell = (value: unknown) => {
    if (typeof value !== "object" || value === null) return `${typeof value} ${String(value)}`;
    if (!numbers.has(value)) numbers.set(value, numbers.size);
    return numbers.get(value);
  };
  const lines = [];
  for (const object of numbers.keys() as Iterable<object>) {
    const kind = Object.prototype.toString.call(object);
    let members: unknown[] = [(object as unknown[]).length];
    if (/Map|Set/.test(kind)) members = [...(object as Set<unknown>).entries()].flat();
    else if (/Date|Uint8/.test(kind)) members = [String(object.valueOf())];
    else members.push(...Object.entries(object).flat());
    lines.push(kind + members.map(spell).join());
  }
  return lines.join("\n");
}

const isItem = (value: unknown): value is Item => Object.prototype.toString.call(value) === "[object Object]";
const mutations: ((s: State, n: number, value: unknown) => unknown)[] = [
  (s, _n, value) => s.list.push(value),
  (s, n, value) => s.list.splice(n, n % 3, value),
  (s, _n, value) => [s.list.shift(), s.list.push(value)],
  (s, _n, value) => [s.list.unshift(value), s.list.pop()],
  (s, n, value) => (s.list = [...s.list.slice(n % 3), value]),
  (s, n, value) => (s.list = [...structuredClone(s.list).slice(n % 3), value]),
  (s, n) => (s.list = s.list.map((item, at) => (isItem(item) && at !== n ? { ...item } : item))),
  (s) => Object.assign(s, structuredClone(s)),
  (s, n) => s.list.splice(n, 2),
  (s) => s.list.reverse(),
  (s, n) => Reflect.deleteProperty(s.list, n),
  (s, n, value) => isItem(s.list[n]) && (s.list[n].value = value),
  (s, n) => isItem(s.list[n]) && (s.list[n].link = n % 2 ? s.list : s.list[n + 1]),
  (s, n, value) => (s.record[`key${n}`] = value),
  (s, n) => (s.record = { ...s.record, [n]: n % 2 ? s.list : s.list[n] }),
  (s, n) => Reflect.deleteProperty(s.record, `key${n}`),
  (s, n, value) => s.map.delete(n) || s.map.set(n % 2 ? n : s.list[n], value),
  (s, n) => s.set.delete(s.list[n]) || s.set.add(s.list[n]),
  (s, n) => (s.text = n > 3 ? s.text + "more".repeat(n) : s.text.slice(n)),
  (s, n) => s.date.setTime((s.bytes[n * 24] = n)),
];
const batch = fc.array(
  fc.tuple(fc.constantFrom(...mutations), fc.nat(20), fc.oneof(fc.nat(3), fc.json({ maxDepth: 2 }))),
  { maxLength: 4 },
);
function mutate(state: State, changes: typeof batch extends fc.Arbitrary<infer Value> ? Value : never) {
  for (const [apply, n, json] of changes) apply(state, n, JSON.parse(String(json)));
}

describe("a heap", () => {
  it("revives equal, with identities, after any changes, compactions, forgetting and reloads", () => {
    const after = fc.constantFrom("", "", "keep", "drop", "return", "compact", "trim", "reload", "forget");
    const property = fc.property(
      fc.array(fc.tuple(batch, after), { maxLength: 25, size: "max" }),
      (steps) => {
        let [recording, state] = [new Recording(), newState()];
        let kept: unknown[] = [];
        let dropped: unknown[] = [];
        for (const [changes, action] of steps) {
          mutate(state, changes);
          if (action === "keep") kept.push(state.list);
          if (action === "drop") dropped = kept.splice(0);
          if (action === "return") state.record.back = dropped;
          const roots = [recording.save(state), recording.heap.store(kept, "kept")];
          if (action === "compact") recording.log = recording.objects.compact(roots);
          if (action === "trim") recording.objects.compact(roots);
          if (action === "forget") recording.heap.forget(state.list, state.record, changes.length * 9);
          const reloaded = recording.reloaded();
          const back = roots.map((root) => reloaded.heap.revive(root));
          expect(spelled(back)).toBe(spelled([state, kept]));
          expect([reloaded.objects.nextId, reloaded.heap.changes(back)]).toEqual([
            recording.objects.nextId,
            [],
          ]);
          if (action === "reload")
            [recording, state, kept] = [reloaded, back[0] as State, back[1] as unknown[]];
        }
      },
    );
    fc.assert(property, { seed: 5, numRuns: 200 });
  });

  it("leaves held changes out until they are released or undone", () => {
    const property = fc.property(batch, batch, fc.boolean(), (first, second, isUndone) => {
      const [recording, state] = [new Recording(), newState()];
      const { heap } = recording;
      recording.save(state);
      const before = spelled(state);
      const held = [first, second].flatMap((changes) => {
        mutate(state, changes);
        heap.scan();
        const changed = heap.changes(state);
        for (const object of changed) heap.hold(object);
        expect(spelled(recording.load(recording.save(state)))).toBe(before);
        return changed;
      });
      const expected = isUndone ? before : spelled(state);
      for (const object of held) heap[isUndone ? "undo" : "release"](object);
      expect([spelled(state), spelled(recording.load(recording.save(state)))]).toEqual([expected, expected]);
    });
    fc.assert(property, { seed: 6, numRuns: 300 });
  });

  it("gives adopted objects the recorded progress, in place", () => {
    const property = fc.property(batch, (changes) => {
      const [recording, state] = [new Recording(), newState()];
      const unknown = recording.heap.unknownIn(state);
      const stored = recording.save(state);
      const pairs = unknown.map(([path, object]): [typeof path, Stored] => [
        path,
        recording.heap.store(object, ""),
      ]);
      const { date } = state;
      mutate(state, changes);
      recording.save(state);
      recording.heap.forget(state, undefined, 0);
      for (const { heap } of [recording.reloaded(), recording]) {
        const again = newState();
        const dateAgain = again.date;
        heap.adopt(again, pairs);
        expect(spelled(again)).toBe(spelled(state));
        expect([heap.revive(stored) === again, again.date === dateAgain]).toEqual([
          true,
          state.date === date,
        ]);
      }
    });
    fc.assert(property, { seed: 7, numRuns: 200 });
  });

  it("names a change by its path, and stores other fields of a held object but not a held one", () => {
    const [recording, user] = [new Recording(), { id: 1, name: "a" } as Item];
    const { heap } = recording;
    const state = { users: [{}, user] };
    recording.save(state);
    user.name = "b";
    heap.scan();
    expect(heap.changes([new Set([state])])).toEqual([user]);
    expect(heap.pathTo(user, state, "shared")).toBe("shared.users[1].name");
    expect(heap.pathTo(user, {}, "this")).toBeUndefined();
    heap.hold(user);
    delete user.id;
    expect(recording.load(recording.save(state))).toEqual({ users: [{}, { name: "a" }] });
    user.name = "c";
    heap.conflictAt = (object) => new Error(heap.pathTo(object, state, "shared"));
    expect(() => recording.save(state)).toThrow("shared.users[1].name");
  });

  it("stores changes to what has just left the state, unless it cannot", () => {
    const [recording, one, other] = [new Recording(), {} as Item, {} as Item];
    const state = { queue: [one, other] };
    recording.save(state);
    const stored = recording.heap.store([one, other], "items");
    expect(recording.heap.isState(one)).toBe(true);
    state.queue = [];
    one.done = true;
    other.done = () => true;
    recording.save(state);
    expect([recording.load(stored), recording.heap.isState(one)]).toEqual([[{ done: true }, {}], false]);
    expect(() => recording.heap.store(other, "item")).toThrow("item.done is a function");
  });

  it("asks for a compaction before replaced copies fill the memory", () => {
    const [recording, state] = [new Recording(), { rows: range(2000).map((n) => ({ n })) }];
    const turns = range(100).findIndex(() => {
      state.rows = state.rows.map((row) => ({ ...row }));
      recording.save(state);
      return recording.heap.isBloated;
    });
    expect(turns).toBeGreaterThan(2);
    recording.objects.compact([recording.save(state)]);
    expect(recording.heap.isBloated).toBe(false);
  });
});

describe("the stored size", () => {
  let sent = 0;
  const message = () => ({ role: "user", content: [{ text: `message ${sent++}` }] });
  const chat = () => ({
    list: range(300).map(message),
    text: "x".repeat(9000),
    bytes: Buffer.alloc(2 ** 20),
  });
  type Chat = ReturnType<typeof chat>;

  it.each<[string, (s: Chat, turn: number, recording: Recording) => unknown]>([
    ["a push", (s) => s.list.push(message())],
    ["a queue", (s) => [s.list.shift(), s.list.push(message())]],
    ["a feed with the newest first", (s) => [s.list.pop(), s.list.unshift(message())]],
    ["a growing text", (s) => (s.text += "more")],
    [
      "a text that changes in its middle",
      (s, turn) => (s.text = s.text.slice(0, 99 * turn) + turn + s.text.slice(99 * turn + 5)),
    ],
    [
      "a text that changes at both ends",
      (s, turn) => (s.text = `Step ${turn}. ${s.text.slice(s.text.indexOf("x"))}${turn}`),
    ],
    ["one byte of a buffer", (s, turn) => (s.bytes[turn * 9001] = 1)],
    ["a longer list", (s) => (s.list = [...s.list, message()])],
    ["a longer list of copies", (s) => (s.list = [...s.list.map((old) => ({ ...old })), message()])],
    ["a longer deep copy", (s) => (s.list = [...structuredClone(s.list), message()])],
    ["a deep copy with a new front", (s) => (s.list = [message(), ...structuredClone(s.list)])],
    [
      "a trimmed deep copy",
      (s) => (s.list = [...structuredClone(s.list).filter((_, at) => at !== 1), message()]),
    ],
    [
      "a deep copy in a result",
      (s, _, { heap }) => {
        const result = { list: [...structuredClone(s.list), message()] };
        heap.store(result, "the result", s.list);
        s.list = result.list;
      },
    ],
    [
      "a deep copy of a part of what was prepared",
      (s, _, { heap }) => {
        const prepared = { list: s.list };
        heap.store(prepared, "the prepared value");
        heap.store((s.list = [...structuredClone(s.list), message()]), "the result", prepared);
      },
    ],
  ])("is a few hundred bytes for %s", (_, change) => {
    const [recording, state] = [new Recording(), chat()];
    const stored = recording.save(state);
    const before = recording.size;
    for (const turn of range(40)) {
      change(state, turn, recording);
      recording.save(state);
    }
    expect((recording.size - before) / 40).toBeLessThan(450);
    const back = recording.load<Chat>(stored);
    expect([back.list, back.text, back.bytes.equals(state.bytes)]).toEqual([state.list, state.text, true]);
  });
});

it.each([1, 15])("gives back every version of a text of size %i that is edited anywhere", (scale) => {
  const edit = fc.tuple(
    fc.nat(400 * scale),
    fc.nat(40),
    fc.string({ unit: fc.constantFrom("a", "b", "🐝") }),
  );
  const property = fc.property(fc.array(fc.array(edit, { maxLength: 4 }), { maxLength: 30 }), (versions) => {
    const recording = new Recording();
    const texts = [
      range(75 * scale)
        .map((at) => `${at % 97}🐝`)
        .join(""),
    ];
    for (const edits of versions) {
      let text = texts.at(-1) as string;
      for (const [at, removed, added] of edits) text = text.slice(0, at) + added + text.slice(at + removed);
      texts.push(text);
    }
    const stored = texts.map((text, version) => recording.heap.store(text, "text", texts[version - 1]));
    const { heap } = recording.reloaded();
    expect(stored.toReversed().map((each) => heap.revive(each))).toEqual(texts.toReversed());
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

it("ends a line of copies of a small value, since reading one replays the line", () => {
  const recording = new Recording();
  let row = Object.fromEntries(range(10).map((n) => [`key${n}`, n]));
  for (const turn of range(100)) {
    const before = row;
    recording.heap.store((row = { ...before, key0: turn }), "row", before);
  }
  expect(recording.log.filter(([type]) => type === "new")).toHaveLength(5);
});
