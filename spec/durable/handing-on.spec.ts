import { describe, expect, it } from "@jest/globals";
import { AsyncFlow, AsyncNode, AsyncParallelBatchFlow } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { raise, range, settle } from "../support/async.js";
import { asyncNode, makeFlow, type Hooks } from "../support/nodes.js";
import { afterEveryCut } from "./interrupt.js";

type Slot = { image?: number; byName: Map<string, number> };
type Studio = Slot & { nested: Slot; saved: Record<string, unknown>; ballast: number[] };
type Read = (state: Studio) => unknown;

const SAVED = Object.fromEntries(range(3).map((n) => [n, [n, n, n]]));
const fresh = (ballast = 0): Studio => ({
  byName: new Map(),
  nested: { byName: new Map() },
  saved: {},
  ballast: range(ballast),
});
const read: Read = ({ image, nested, byName }) => [image, nested.image, byName.get("image")];

/** Parallel passes that each hand their number on, in three places of the state. */
function passes(hooks: Hooks, wrap = (node: AsyncNode) => node, onLoad?: (n: number) => void): AsyncFlow {
  const load = asyncNode("Load", {
    exec: ({ n }: { n: number }) => settle(1).then(() => (onLoad?.(n), n)),
    post(state: Studio, _, n: number) {
      state.image = state.nested.image = n;
      state.byName.set("image", n);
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

  it("is refused once if it then changes that", async () => {
    const runs = await afterFailure((state) => (state.nested.image = 9));
    await expect(runs.start("job")).rejects.toThrow(/"image".*ctx\.local/);
    expect((await runs.start("job")).status).toBe("completed");
  });
});
