import { inspect } from "node:util";
import { describe, expect, it, jest } from "@jest/globals";
import fc from "fast-check";
import { share } from "flow-nodes";
import { createState, type Message, type State } from "flow-nodes/pipeline";

describe("a pipeline's state", () => {
  it("starts empty, and shows and serialises as its six fields", () => {
    const state = createState().addMemory("user", "Hi");
    const fields = {
      input: "",
      output: "",
      memory: [{ role: "user", content: "Hi" }],
      tools: {},
      data: {},
      done: false,
    };
    expect(JSON.parse(JSON.stringify(state))).toEqual(fields);
    expect(inspect(state)).toBe(inspect(fields));
    expect(createState(fields).toJSON()).toEqual(fields);
  });

  const data = () => ({
    list: [{ n: 1 }],
    map: new Map([["k", { n: 1 }]]),
    set: new Set([1]),
    at: new Date(0),
  });
  type Data = ReturnType<typeof data>;

  it.each<[string, (state: State, data: Data) => unknown]>([
    ["a field", (state) => Object.assign(state, { output: "x" })],
    ["its memory", (state) => (state.memory as Message[]).pop()],
    ["a message", (state) => Object.assign(state.memory[0] as Message, { content: "x" })],
    ["its tools", (state) => Object.assign(state.tools, { x: 1 })],
    ["an object in a list", (_, { list }) => Object.assign(list[0] as object, { n: 2 })],
    ["a Map", (_, { map }) => map.clear()],
    ["a Map's value", (_, { map }) => Object.assign(map.get("k") as object, { n: 2 })],
    ["a Set", (_, { set }) => set.add(2)],
    ["a Date", (_, { at }) => at.setTime(5)],
  ])("refuses a change in place of %s", (_what, change) => {
    const state = createState({ data: data() }).addMemory("user", "Hi");
    expect(() => change(state, state.data as Data)).toThrow(
      /immutable|read only|not extensible|Cannot delete/,
    );
    expect(state.data).toEqual(data());
  });

  it("copies what it is given, cycles and frozen shells too, and shares what it already holds", () => {
    class Client {
      calls = 0;
    }
    const list: unknown[] = [1];
    const given = { shell: Object.freeze({ list }), client: new Client(), self: {} };
    given.self = given;
    const state = createState({ data: given });
    list.push(2);
    expect(state.data.shell).toEqual({ list: [1] });
    expect(state.data.self).toBe(state.data);
    expect(state.data.client).toBe(given.client);
    expect(state.update({ data: { moved: state.data.shell } }).data.moved).toBe(state.data.shell);
  });

  it.each([
    [{ score: 1 }, 'no field "score"'],
    [{ data: [] }, "data must be a plain object"],
    [{ memory: "Hi" }, "memory must be a list"],
    [{ memory: ["Hi"] }, "role and content are strings"],
    [{ data: share({}) }, "Put the shared object under a key"],
    [null, "update() takes an object"],
    ["Hi", "update() takes an object"],
  ])("refuses the update %j", (changes, message) => {
    expect(() => createState().update(changes as never)).toThrow(message);
  });

  it("keeps every state's memory, in whatever order they branch and are read", () => {
    const moves = fc.array(fc.tuple(fc.constantFrom("add", "read", "trim"), fc.nat()), { maxLength: 40 });
    const property = fc.property(moves, (list) => {
      const states: [State, Message[]][] = [[createState(), []]];
      for (const [move, choice] of list) {
        const [state, expected] = states[choice % states.length] as [State, Message[]];
        const message = { role: "user", content: `${states.length}` };
        if (move === "add") states.push([state.addMemory("user", message.content), [...expected, message]]);
        else if (move === "trim")
          states.push([state.update({ memory: state.memory.slice(1) }), expected.slice(1)]);
        else expect(state.memory).toEqual(expected);
      }
      for (const [state, expected] of states) expect(state.memory).toEqual(expected);
    });
    fc.assert(property, { seed: 3 });
  });

  it("takes a spread state as an update, memory included", () => {
    const state = createState({ input: "in" }).addMemory("user", "Hi");
    expect(
      createState()
        .update({ ...state, output: "out" })
        .toJSON(),
    ).toEqual({ ...state.toJSON(), output: "out" });
    expect(state.update({ ...state, memory: [] }).memory).toEqual([]);
    expect(() => state.update({ history: [] } as never)).toThrow('no field "history"');
  });
});

it("refuses a promise as a change", () => {
  expect(() => createState().update(Promise.resolve({ output: "x" }) as never)).toThrow("Await it first");
});

it("keeps an array's named fields, and what is under a symbol", () => {
  const tag = Symbol();
  const { data } = createState({
    data: { rows: Object.assign([1], { columns: ["id"] }), tagged: { [tag]: [2] } },
  });
  expect([Object.entries(data.rows as object), Reflect.get(data.tagged as object, tag)]).toEqual([
    [
      ["0", 1],
      ["columns", ["id"]],
    ],
    [2],
  ]);
});

it("keeps the groups of a match", () => {
  const { data } = createState({ data: { match: /(?<n>\d+)/.exec("a12") } });
  const match = data.match as RegExpExecArray;
  expect([match[0], match.index, match.groups?.n, Object.isFrozen(match.groups)]).toEqual([
    "12",
    1,
    "12",
    true,
  ]);
});

it.each([{}, [], new Map(), new Set(), new Date()])("holds a shared %p as it is", (value) => {
  const { data } = createState({ data: { inner: [share(value)] } });
  expect((data.inner as unknown[])[0]).toBe(value);
  expect(Object.isFrozen(value)).toBe(false);
});

it("keeps a Map's key one with the same object elsewhere, and a dictionary without a prototype", () => {
  const user = {};
  const { data } = createState({
    data: { user, roles: new Map([[user, "admin"]]), words: Object.create(null) },
  });
  expect((data.roles as Map<unknown, string>).get(data.user)).toBe("admin");
  expect(Object.getPrototypeOf(data.words)).toBeNull();
});

it("protects a Date that fake timers have made", () => {
  jest.useFakeTimers();
  const { data } = createState({ data: { at: new Date() } });
  jest.useRealTimers();
  expect(() => (data.at as Date).setTime(1)).toThrow("immutable");
});
