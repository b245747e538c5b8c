import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  goto,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { raise, range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow, type Hooks } from "../support/nodes.js";
import { afterEveryCut, expectAsPlain, finish } from "./interrupt.js";

type Slot = { image?: number; byName: Map<string, number> };
type Studio = Slot & {
  nested: Slot;
  list: number[];
  isEarly?: boolean;
  note?: string;
  errors: string[];
  tags: Set<string>;
  saved: Record<string, unknown>;
  ballast: number[];
};
type Read = (state: Studio) => unknown;

const SAVED = Object.fromEntries(
  range(3).map((n) => [n, [n, n, n, n, n < 2, n === 1 ? undefined : "even", `error ${n}`, true]]),
);
const fresh = (ballast = 0): Studio => ({
  byName: new Map(),
  nested: { byName: new Map() },
  list: [],
  errors: [],
  tags: new Set(),
  saved: {},
  ballast: range(ballast),
});
const read: Read = ({ image, nested, byName, list, isEarly, note, errors, tags }) => [
  image,
  nested.image,
  byName.get("image"),
  list.at(-1),
  isEarly,
  note,
  errors.join(),
  tags.has(`tag ${image}`) && !tags.has(`tag ${Number(image) - 1}`),
];

/** Parallel passes that each hand their number on, in several places of the state. */
function passes(hooks: Hooks, wrap = (node: AsyncNode) => node, onLoad?: (n: number) => void): AsyncFlow {
  const load = asyncNode("Load", {
    exec: ({ n }: { n: number }) => settle(1).then(() => (onLoad?.(n), n)),
    post(state: Studio, _, n: number) {
      state.image = state.nested.image = n;
      state.byName.set("image", n);
      state.list.push(n);
      // The second pass assigns the value that is there.
      state.isEarly = n < 2;
      if (n === 1) delete state.note;
      else state.note = "even";
      state.errors.splice(0, Infinity, `error ${n}`);
      state.tags.delete(`tag ${n - 1}`);
      state.tags.add(`tag ${n}`);
    },
  });
  const post: Hooks["post"] = (state: Studio, { seen }: { seen: unknown }, _, { index }) => {
    state.saved[String(index)] = seen;
    delete state.image;
  };
  const first = wrap(load);
  first.next(wrap(asyncNode("Save", { exec: () => settle(1), post, ...hooks })));
  const prep = () => range(3).map((n) => ({ n }));
  return makeFlow<AsyncFlow>(
    AsyncParallelBatchFlow,
    first,
    { prep, post: () => undefined },
    { failFast: false },
  );
}

const PREPS: [string, Hooks["prep"]][] = [
  ["is synchronous", (state: Studio) => ({ seen: read(state) })],
  ["is asynchronous", async (state: Studio) => ({ seen: read(state) })],
  ["waits", (state: Studio) => Promise.all([read(state), settle(4)]).then(([seen]) => ({ seen }))],
  ["makes a live value", (state: Studio) => ({ seen: read(state), call: () => 1 })],
];

describe.each(PREPS)("what a post hands on reaches a prep that %s", (_, prep) => {
  it.each([
    ["directly", undefined, 0],
    ["in a large state", undefined, 10_001],
    ["out of one flow and into another", (node: AsyncNode) => new AsyncFlow(node), 0],
  ])("%s, wherever the run is interrupted", async (_, wrap, ballast) => {
    const ends = await afterEveryCut(
      () => passes({ prep }, wrap),
      () => fresh(ballast),
    );
    for (const { shared } of ends) expect(shared.saved).toEqual(SAVED);
  });

  it("across a drain, which starts no exec", async () => {
    const [drain, calls] = [new AbortController(), [] as string[]];
    const flow = passes({ prep, exec: () => calls.push("exec") }, undefined, (n) => n === 0 && drain.abort());
    const runs = durable<Studio>(flow, { store: memoryStore() });
    await expect(runs.start("job", fresh(), { drain: drain.signal })).rejects.toThrow("aborted");
    expect(calls).toEqual([]);
    expect((await runs.start("job")).shared.saved).toEqual(SAVED);
  });
});

it("reaches a generator's first item across a drain", async () => {
  const drain = new AbortController();
  const load = asyncNode("Load", {
    exec: () => settle(1).then(() => drain.abort()),
    post: (state: Studio, _p, _r, { index }) => void (state.image = index),
  });
  function* prep(state: Studio) {
    yield state.image;
  }
  load.next(make<AsyncNode>(AsyncBatchNode, "Save", { prep, exec: (image) => image }));
  const flow = makeFlow<AsyncFlow>(AsyncParallelBatchFlow, load, { prep: () => [{}, {}, {}] });
  const runs = durable<Studio>(flow, { store: memoryStore() });
  await expect(runs.start("job", fresh(), { drain: drain.signal })).rejects.toThrow("aborted");
  expect((await runs.start("job")).output).toEqual([[0], [1], [2]]);
});

describe("passes that run one at a time get their own values", () => {
  function inTurn(Class: unknown, hooks: Hooks, options: object) {
    const load = asyncNode("Load", {
      post: (state: Studio, _p, _r, { index }) => void (state.image = index),
    });
    load.next(asyncNode("Save", { exec: (image) => image, ...hooks }));
    const flow = makeFlow<AsyncFlow>(Class as never, load, { prep: () => [{}, {}, {}] }, options);
    return durable<Studio>(flow, { store: memoryStore() });
  }

  it("where one is repeated after the others", async () => {
    let failures = 1;
    const exec = (image: number) => (failures-- > 0 ? raise(new Error("down")) : image);
    const runs = inTurn(AsyncBatchFlow, { prep: (state: Studio) => state.image, exec }, { failFast: false });
    await expect(runs.start("job", fresh())).rejects.toThrow("down");
    expect((await runs.start("job")).output).toEqual([0, 1, 2]);
  });

  it("where each gives up its slot to wait", async () => {
    const prep: Hooks["prep"] = ({ image }: Studio, parent) =>
      new AskNode().run({}, { parent }).then(() => image);
    expect(
      (await finish(inTurn(AsyncParallelBatchFlow, { prep }, { concurrency: 1 }), fresh())).output,
    ).toEqual([0, 1, 2]);
  });
});

describe("a prep that has failed", () => {
  async function afterFailure(onRepeat: (state: Studio) => unknown) {
    let isUp = false;
    const prep: Hooks["prep"] = (state: Studio, { index }) => {
      if (index === 0) void (isUp ? onRepeat(state) : raise(new Error("down")));
      return { seen: read(state) };
    };
    const runs = durable<Studio>(passes({ prep }), { store: memoryStore() });
    await expect(runs.start("job", fresh())).rejects.toThrow("down");
    isUp = true;
    return runs;
  }

  it("gets it at the next start, and leaves the state as the others have left it", async () => {
    const { shared } = await (await afterFailure(() => undefined)).start("job");
    expect([shared.saved, shared.nested.image]).toEqual([SAVED, 2]);
  });

  it("gets what a fork's edit has set instead", async () => {
    const runs = await afterFailure(() => undefined);
    await runs.fork("job", "fork", { edit: (state) => void (state.nested.image = 7) });
    expect((await runs.start("fork")).shared.saved[0]).toEqual([0, 7, 0, 0, true, "even", "error 0", true]);
  });

  it("sees the rest of the state as it is now", async () => {
    const seen: unknown[] = [];
    await (await afterFailure(({ saved }) => seen.push(Object.keys(saved)))).start("job");
    expect(seen).toEqual([["1", "2"]]);
  });

  it("is refused once if it then changes that", async () => {
    const runs = await afterFailure((state) => (state.nested.image = 9));
    await expect(runs.start("job")).rejects.toThrow(/"image".*ctx\.local/);
    expect((await runs.start("job")).status).toBe("completed");
  });
});

it("waits for a question that its successor has asked on an earlier lap", () =>
  expectAsPlain(
    () => {
      const next = asyncNode("Next", {
        post(state: Studio) {
          const lap = state.list.push(0);
          return goto(lap < 3 ? ["load", "more"] : "load", lap);
        },
      });
      const load = asyncNode("Load", {
        post: (state: Studio, _p, _r, { input }) => void (state.image = input as number),
      });
      const post: Hooks["post"] = (state: Studio, image, _, { path }) => void (state.saved[path] = image);
      load.next(make<AsyncNode>(AskNode, "Ask", { prep: ({ image }: Studio) => image, post }));
      return makeFlow<AsyncFlow>(AsyncFlow, next.route({ load, more: next }), { post: () => undefined });
    },
    () => fresh(),
  ));

it.each([0, 40])("leaves a Set of %i in its order when it has hidden a member from a prep", async (size) => {
  const others = range(size).map(String);
  let isUp = false;
  const mark = asyncNode("Mark", {
    exec: (_, { index = 0 }) => settle(3 * index),
    post({ tags }: Studio, _p, _r, { index }) {
      if (index === 0) tags.delete("a");
      else tags.add("a").add("b");
    },
  });
  const prep = async ({ tags }: Studio) => [
    tags.has("a"),
    await settle(20),
    isUp || raise(new Error("down")),
  ];
  mark.next(asyncNode("Use", { prep, exec: ([has]: unknown[]) => has }));
  const flow = makeFlow<AsyncFlow>(AsyncParallelBatchFlow, mark, { prep: () => [{}, {}] });
  const runs = durable<Studio>(flow, { store: memoryStore() });
  await expect(runs.start("job", { ...fresh(), tags: new Set(["a", ...others]) })).rejects.toThrow("down");
  isUp = true;
  const { output, shared } = await runs.start("job");
  expect([output, [...shared.tags]]).toEqual([
    [false, true],
    [...others, "a", "b"],
  ]);
});

it("refuses once to repeat a prep whose list has been frozen since, and then goes on", async () => {
  let isUp = false;
  const add = asyncNode("Add", {
    exec: (_, { index = 0 }) => settle(3 * index),
    post: ({ list }: Studio, _p, _r, { index = 0 }) => void (list.push(index) === 2 && Object.freeze(list)),
  });
  add.next(asyncNode("Use", { prep: () => settle(20).then(() => isUp || raise(new Error("down"))) }));
  const flow = makeFlow<AsyncFlow>(AsyncParallelBatchFlow, add, { prep: () => [{}, {}] });
  const runs = durable<Studio>(flow, { store: memoryStore() });
  await expect(runs.start("job", fresh())).rejects.toThrow("down");
  isUp = true;
  await expect(runs.start("job")).rejects.toThrow("frozen or sealed");
  expect((await runs.start("job")).shared.list).toEqual([0, 1]);
});

it.each([0, 40])(
  "shows a prep its queue of %i as it was, whatever others have added and taken",
  async (size) => {
    const push = asyncNode("Push", {
      exec: (_, { index = 0 }) => settle(index),
      post: ({ list }: Studio, _p, _r, { index = 0 }) => void list.push(100 + index),
    });
    const use = asyncNode("Use", {
      async prep({ list }: Studio) {
        const seen = [list.at(-1), new Set(list).size === list.length];
        return (await settle(6), seen);
      },
      exec: (seen) => seen,
      post: ({ list }: Studio) => void (size === 0 && list.shift()),
    });
    push.next(use);
    const flow = makeFlow<AsyncFlow>(AsyncParallelBatchFlow, push, { prep: () => [{}, {}, {}] });
    for (const { output } of await afterEveryCut(
      () => flow,
      () => ({ ...fresh(), list: range(size) }),
    ))
      expect(output).toEqual(range(3).map((n) => [100 + n, true]));
  },
);

it("refuses once a repeated prep that replaces a list with a copy of what it was handed", async () => {
  let failures = 1;
  const add = asyncNode("Add", { post: ({ list }: Studio, _p, _r, { index = 0 }) => void list.push(index) });
  function prep(state: Studio) {
    if (failures-- > 0) raise(new Error("down"));
    state.list = [...state.list];
  }
  add.next(asyncNode("Copy", { prep: (state: Studio, { index }) => index === 0 && prep(state) }));
  const flow = makeFlow<AsyncFlow>(AsyncBatchFlow, add, { prep: () => [{}, {}] }, { failFast: false });
  const runs = durable<Studio>(flow, { store: memoryStore() });
  await expect(runs.start("job", fresh())).rejects.toThrow("down");
  await expect(runs.start("job")).rejects.toThrow("its prep has changed a collection");
  expect((await runs.start("job")).shared.list).toEqual([0, 1]);
});

it("leaves no rejection unhandled when it refuses a repeated prep that then fails", async () => {
  const add = asyncNode("Add", { post: ({ list }: Studio, _p, _r, { index = 0 }) => void list.push(index) });
  let calls = 0;
  async function prep(state: Studio, { index }: Context) {
    if (index !== 0) return;
    if (calls++ > 0) state.list = [...state.list];
    await settle(1);
    raise(new Error("down"));
  }
  add.next(asyncNode("Copy", { prep }));
  const flow = makeFlow<AsyncFlow>(AsyncBatchFlow, add, { prep: () => [{}, {}] }, { failFast: false });
  const runs = durable<Studio>(flow, { store: memoryStore() });
  await expect(runs.start("job", fresh())).rejects.toThrow("down");
  await expect(runs.start("job")).rejects.toThrow("its prep has changed a collection");
  await settle(3);
});

describe("a post that assigns the value which is there", () => {
  type Review = { isLarge: boolean; order: { kind: string }; seen: unknown[] };

  it.each([AsyncParallelBatchFlow, AsyncBatchFlow])("hands it on to a slow prep in a %p", async (Base) => {
    let isDown = true;
    const build = () => {
      const check = asyncNode("Check", {
        exec: ({ n }: { n: number }) => settle(n + 1).then(() => n),
        post(state: Review, _, n: number) {
          state.isLarge = n > 1;
          state.order.kind = n > 1 ? "large" : "small";
        },
      });
      const route = asyncNode("Route", {
        async prep({ isLarge, order: { kind } }: Review) {
          await settle(8);
          return isDown ? raise("down") : [isLarge, kind];
        },
        post: (state: Review, seen, _, { index = 0 }) => void (state.seen[index] = seen),
      });
      check.next(route);
      return makeFlow(Base, check, { prep: () => range(3).map((n) => ({ n })) }, { failFast: false });
    };
    const state = (): Review => ({ isLarge: false, order: { kind: "small" }, seen: [0, 0, 0] });
    const store = memoryStore();
    await expect(durable(build(), { store }).start("job", state())).rejects.toThrow("down");
    isDown = false;
    const ends = [
      await durable<Review>(build(), { store }).start("job"),
      ...(await afterEveryCut(build, state)),
    ];
    const seen = range(3).map((n) => [n > 1, n > 1 ? "large" : "small"]);
    expect(ends.map(({ shared }) => shared.seen)).toEqual(ends.map(() => seen));
  });
});
