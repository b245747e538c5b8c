import { expect, it } from "@jest/globals";
import fc from "fast-check";
import {
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  rateLimit,
  type BaseNode,
  type Context,
} from "flow-nodes";
import { raise, range, settle, spin } from "../support/async.js";
import { asyncNode, make, makeFlow, syncNode, type Hooks } from "../support/nodes.js";

type Shared = { baton?: unknown; dropped: string[] };
type Later = <Value>(value?: Value) => Promise<Value | undefined>;

const give = (shared: Shared, ctx: Context) => void (shared.baton = ctx.index);
const take = (shared: Shared, ctx: Context) =>
  void (shared.baton === ctx.index || shared.dropped.push(ctx.path));
const hooks = (later: Later): Hooks => ({
  prep: (shared: Shared, ctx) => (take(shared, ctx), later([1, 2])),
  exec: () => later(),
  post: async (shared: Shared, _p, _r, ctx) => (await later(), give(shared, ctx), later()),
});
const plain = (later: Later) => asyncNode("plain", { ...hooks(later) });

/** Links of a chain. Each takes the baton in its first prep, and gives it in its last post. */
const LINKS: Record<string, (later: Later) => BaseNode> = {
  plain,
  synchronous: () =>
    syncNode("sync", {
      prep: take,
      exec: () => spin(0.05),
      post: (shared: Shared, _p, _r, ctx) => give(shared, ctx),
    }),
  batch: (later) => make(AsyncParallelBatchNode, "batch", { ...hooks(later) }),
  retried: (later) =>
    asyncNode(
      "retried",
      { ...hooks(later), exec: (_, ctx) => (ctx.attempt < 2 ? raise("no") : later()) },
      { maxAttempts: 2, timeoutMs: 60_000, limiter: rateLimit({ limit: 1000, intervalMs: 1 }) },
    ),
  locking: (later) => asyncNode("locking", { ...hooks(later), exec: (_, ctx) => ctx.lock(later) }),
  nested: (later) => new AsyncFlow(new AsyncFlow(plain(later))),
  "nested with hooks": (later) =>
    makeFlow(AsyncFlow, plain(later), {
      prep: take,
      post: (shared: Shared, _p, _r, ctx) => (take(shared, ctx), give(shared, ctx)),
    }),
  "fan-out and join": (later) => {
    const start = syncNode("start", { prep: take });
    const { post } = hooks(later);
    start.next(range(2).map(() => asyncNode("branch", { exec: () => later(), post }))).next(plain(later));
    return new AsyncFlow(start);
  },
  "fan-out with no join": (later) => {
    const start = syncNode("start", { prep: take });
    const { post } = hooks(later);
    start.next(range(2).map(() => asyncNode("branch", { exec: () => later(), post })));
    return new AsyncFlow(start, { maxParallel: 1 });
  },
  loop: (later) => {
    const post: Hooks["post"] = (shared: Shared, _p, _r, ctx) =>
      later().then(() => (give(shared, ctx), ctx.path.endsWith("@2") ? undefined : "again"));
    const node = asyncNode("loop", { ...hooks(later), post });
    node.on("again").to(node);
    return new AsyncFlow(node);
  },
};

it("runs no other post between a post and its only successor's prep", async () => {
  const chains = fc.array(fc.constantFrom(...Object.keys(LINKS)), { minLength: 1, maxLength: 5 });
  const timings = fc.array(fc.nat(3), { minLength: 1, maxLength: 7 });
  const property = fc.asyncProperty(chains, timings, async (chain, timing) => {
    let calls = 0;
    const later: Later = async (value) => {
      const length = timing[calls++ % timing.length];
      if (length === 3) await settle(1);
      else for (let turn = 0; turn < length; turn++) await Promise.resolve();
      return value;
    };
    const start = asyncNode("first", { post: hooks(later).post });
    chain.reduce<BaseNode>((last, link) => last.next(LINKS[link](later)), start).next(plain(later));
    const shared: Shared = { dropped: [] };
    const flow = makeFlow(AsyncParallelBatchFlow, start, { prep: () => range(6).map(() => ({})) });
    await flow.run(shared);
    expect(shared.dropped).toEqual([]);
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

it("starts the chosen successor before a join that the choice has set free", async () => {
  const log: string[] = [];
  const [start, freed, chosen] = [
    syncNode("start"),
    syncNode("freed", { post: () => void log.push("other post") }),
    syncNode("chosen", { prep: () => log.push("prep") }),
  ];
  const [early, choosing] = [syncNode("early"), syncNode("choosing", { post: () => "yes" })];
  start.next([early, choosing]);
  early.next([freed, chosen]);
  choosing.on("no").to(freed);
  choosing.on("yes").to(chosen);
  await new AsyncFlow(start).run();
  expect(log).toEqual(["prep", "other post"]);
});

it("holds where a post leaves a run of its own going", async () => {
  const audit = asyncNode("audit", { post: () => settle(1) });
  const first = asyncNode("first", {
    exec: () => settle(1),
    post: (shared: Shared, _p, _r, parent) => (give(shared, parent), void audit.run(shared, { parent })),
  });
  first.next(asyncNode("second", { prep: take }));
  const shared: Shared = { dropped: [] };
  await makeFlow<AsyncFlow>(AsyncParallelBatchFlow, first, { prep: () => range(4).map(() => ({})) }).run(
    shared,
  );
  expect(shared.dropped).toEqual([]);
});

it.each<[string, (fetch: BaseNode, save: BaseNode) => BaseNode]>([
  ["no other edge", (fetch, save) => (fetch.next(save), fetch)],
  ["an error edge", (fetch, save) => (fetch.next(save), fetch.onError().to(asyncNode("report")), fetch)],
  [
    "a labelled edge",
    (fetch, save) => (fetch.on("empty").to(asyncNode("skip", { prep: take })), fetch.next(save), fetch),
  ],
  [
    "an error edge, at the end of a flow",
    (fetch, save) => {
      const flow = new AsyncFlow(fetch);
      fetch.onError().to(asyncNode("report"));
      return (flow.next(save), flow);
    },
  ],
])("holds where laps overlap, for a node with %s", async (_, wire) => {
  type Pages = { page: number; current?: number; saved: number[] };
  let fetched = 0;
  const next = asyncNode("next", { post: (pages: Pages) => (pages.page++ < 4 ? "more" : "done") });
  const fetch = asyncNode("fetch", { post: (pages: Pages) => void (pages.current = ++fetched) });
  const save = asyncNode("save", {
    prep: ({ current }: Pages) => current,
    exec: () => settle(5),
    post: ({ saved }: Pages, page: number) => void saved.push(page),
  });
  const tick = asyncNode("tick");
  next.on("more").to([wire(fetch, save), tick]);
  next.on("done").end();
  tick.next(next);
  const pages: Pages = { page: 0, saved: [] };
  await new AsyncFlow(next).run(pages);
  expect(pages.saved).toEqual([1, 2, 3, 4]);
});
