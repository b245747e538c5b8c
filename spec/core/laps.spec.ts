import { expect, it } from "@jest/globals";
import fc from "fast-check";
import { AsyncFlow, END, goto, type Context } from "flow-nodes";
import { raise, range, settle } from "../support/async.js";
import { asyncNode, syncNode } from "../support/nodes.js";

const NAMES = ["a", "b", "c"];
const laps = fc.array(
  fc.record({
    taken: fc.subarray(NAMES),
    failing: fc.subarray(NAMES),
    turns: fc.array(fc.nat(3), { minLength: 3, maxLength: 3 }),
  }),
  { minLength: 1, maxLength: 6 },
);

it.each(["one node", "a node between", "a later node"])(
  "joins each lap's own branches when laps overlap, in a loop and fan-out with %s",
  async (way) => {
    const property = fc.asyncProperty(laps, fc.constantFrom(1, 2, Infinity), async (plan, maxParallel) => {
      let started = 0;
      const isApart = way === "a later node";
      const more = () => (++started < plan.length ? ["more"] : []);
      const producer = asyncNode("producer", {
        post() {
          const lap = started;
          return goto([...(isApart ? ["split"] : plan[lap].taken), ...more()], lap);
        },
      });
      if (way !== "a node between") producer.on("more").to(producer);
      else
        producer
          .on("more")
          .to(asyncNode("between", { exec: () => settle(1) }))
          .next(producer);
      const split = isApart
        ? producer.on("split").to(
            syncNode("split", {
              post: (_s, _p, _r, { input }) => goto(plan[input as number].taken, input),
            }),
          )
        : producer;
      const join = syncNode("join", {
        post: (joined: unknown[], _p, _r, ctx) => void joined.push(Object.values(ctx.inputs)),
      });
      NAMES.forEach((name, position) => {
        const exec = async (_: unknown, { input }: Context) => {
          const { turns, failing } = plan[input as number];
          await settle(turns[position]);
          return failing.includes(name) ? raise(input) : input;
        };
        const branch = split.on(name).to(asyncNode(name, { exec }));
        branch
          .onError()
          .to(asyncNode("rescue", { exec: (_, ctx) => settle(2).then(() => (ctx.input as Error).cause) }))
          .next(join);
        // Branches of different lengths.
        range(position)
          .reduce((last) => last.next(asyncNode("on", { exec: async (_, ctx) => ctx.input })), branch)
          .next(join);
      });
      const joined: unknown[] = [];
      await new AsyncFlow(producer, { maxParallel }).run(joined);
      expect(joined).toEqual(
        plan.map(({ taken }, lap) => taken.map(() => lap)).filter(({ length }) => length),
      );
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
  },
);

/** Sends each of `count` laps to `branches` without waiting for the one before. */
function producing(count: number, branches: Record<string, ReturnType<typeof asyncNode>>): AsyncFlow {
  let sent = 0;
  const producer = asyncNode("producer", {
    post: () => goto([...Object.keys(branches), ...(++sent < count ? ["more"] : [])], sent - 1),
  });
  return new AsyncFlow(producer.route({ ...branches, more: producer }));
}

it("joins each lap's own branches where a loop within one lets later laps overtake", () =>
  fc.assert(
    fc.asyncProperty(fc.array(fc.nat(2), { minLength: 2, maxLength: 5 }), fc.nat(3), async (redos, turns) => {
      const passOn = (name: string, turns: number) =>
        asyncNode(name, { exec: (_, { input }) => settle(turns).then(() => input) });
      const [draft, meta, left] = [passOn("draft", 1), passOn("meta", turns), [...redos]];
      const check = asyncNode("check", {
        exec: () => settle(1),
        post: (_s, _p, _r, { input }) => goto(left[input as number]-- > 0 ? "redo" : "ok", input),
      });
      const save = syncNode("save", {
        post: (saved: unknown[], _p, _r, { inputs }) => void saved.push(inputs),
      });
      draft.next(check).route({ ok: save, redo: draft });
      meta.next(save);
      const saved: unknown[] = [];
      await producing(redos.length, { draft, meta }).run(saved);
      expect(saved).toEqual(redos.map((_, lap) => ({ check: lap, meta: lap })));
    }),
    { seed: 1, numRuns: 100 },
  ));

it.each([0, 2])(
  "hands a value on, out of %i flows, to a successor that is still on an earlier lap",
  async (depth) => {
    type Shared = { lap?: unknown; saved: unknown[] };
    const giver = asyncNode("load", {
      post: (shared: Shared, _p, _r, { input }) => void (shared.lap = input),
    });
    const load = range(depth).reduce((inner) => new AsyncFlow(inner) as typeof giver, giver);
    load.next(
      asyncNode("save", {
        prep: (shared: Shared) => shared.lap,
        exec: () => settle(5),
        post: (shared: Shared, lap) => void shared.saved.push(lap),
      }),
    );
    const shared: Shared = { saved: [] };
    await producing(4, { load }).run(shared);
    expect(shared.saved).toEqual(range(4));
  },
);

it("hands a value on out of a flow that has branched, and runs a held post in a drain", async () => {
  type Shared = { lap?: unknown; posts: number; saved: unknown[] };
  const runWith = async (drain?: AbortController) => {
    let execs = 0;
    const [split, shared] = [asyncNode("split"), { posts: 0, saved: [] } as Shared];
    const exec = () => settle(1).then(() => ++execs === 2 && drain?.abort());
    split
      .next([asyncNode("a"), asyncNode("b")])
      .next(asyncNode("give", { exec, post: (shared: Shared) => void (shared.lap = shared.posts++) }));
    const save = asyncNode("save", {
      prep: (shared: Shared) => shared.saved.push(shared.lap),
      exec: () => settle(9),
    });
    save.next(asyncNode("after"));
    const load = new AsyncFlow(split);
    load.next(new AsyncFlow(save));
    await producing(4, { load: load as typeof split })
      .run(shared, { drain: drain?.signal })
      .catch(() => undefined);
    return { execs, ...shared };
  };
  expect((await runWith()).saved).toEqual(range(4));
  expect(await runWith(new AbortController())).toMatchObject({ execs: 2, posts: 2 });
});

it("keeps a nested flow's fields from lap to lap while other graphs are wired", async () => {
  const count = asyncNode("count", {
    async post() {
      const other = asyncNode("other");
      await other.run();
      other.next(asyncNode("added"));
      this.laps = Number(this.laps ?? 0) + 1;
      return this.laps === 3 ? "done" : "again";
    },
  });
  const turn = new AsyncFlow(count, { maxLoop: 3 });
  await expect(new AsyncFlow(turn.route({ again: turn, done: END })).run()).resolves.toBe("done");
});
