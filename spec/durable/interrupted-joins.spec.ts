import { describe, expect, it } from "@jest/globals";
import fc from "fast-check";
import { AskNode, AsyncFlow, AsyncNode, goto } from "flow-nodes";
import { durable, memoryStore, type Store } from "flow-nodes/durable";
import { settle } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { expectAsPlain, mortal } from "./interrupt.js";
import { dawdler, GRAPHS, SEED } from "./random-flows.js";

it("pairs a join's arrivals by their laps, which overlap, wherever the run is interrupted", async () => {
  const overlapping = (seed: number) => () => {
    const dawdle = dawdler(seed);
    const [split, quick, slow] = [
      asyncNode("Split", { exec: (_, { input }) => Number(input ?? 0) + 1 }),
      asyncNode("Quick", { post: (_s, _p, _r, { input }) => goto(input === 5 ? "last" : "again", input) }),
      asyncNode("Slow", {
        exec: () => Promise.all([dawdle(), settle(seed % 9)]),
        post: (_s, _p, _r, { input }) => goto((seed >> Number(input)) % 2 ? "skip" : "ask", input),
      }),
    ];
    const ask = make<AsyncNode>(seed % 2 ? AskNode : AsyncNode, "Ask", {
      post: (_s, _p, _r, { input }) => goto("default", input),
    });
    const join = asyncNode("Join", {
      post: (met: Record<string, unknown>, _p, _r, { inputs }) => void (met[JSON.stringify(inputs)] = true),
    });
    split.next([quick, slow]);
    quick.on("again").to([split, join]);
    quick.on("last").to(join);
    slow.on("skip").end();
    slow.on("ask").to(ask).next(join);
    return makeFlow<AsyncFlow>(AsyncFlow, split, { post: () => undefined });
  };
  const property = fc.asyncProperty(fc.nat(999), (seed) => expectAsPlain(overlapping(seed), () => ({})));
  await fc.assert(property, { seed: SEED, numRuns: GRAPHS, unbiased: true, endOnFailure: true });
}, 3_600_000);

describe("a tangle of loops and joins, where timing decides what meets", () => {
  type Tangle = { sent: string[]; received: string[] };
  const targets = fc.uniqueArray(fc.nat(4), { minLength: 1, maxLength: 3 });
  const tangles = fc.array(targets, { minLength: 5, maxLength: 5 });

  function weave(tangle: number[][], seed: number): AsyncFlow {
    const dawdle = dawdler(seed);
    const nodes = tangle.map((targets, index) =>
      asyncNode(`N${index}`, {
        async exec(_, ctx) {
          for (let turns = (seed + index * 7) % 5; turns > 0; turns--) await dawdle();
          return ctx.path;
        },
        post(state: Tangle, _prepared, _result, { inputs, path }) {
          for (const from of Object.values(inputs)) state.received.push(`${String(from)} to N${index}`);
          if (Number(path.split("@")[1]) > 2) return "stop";
          for (const target of targets) state.sent.push(`${path} to N${target}`);
          return "go";
        },
      }),
    );
    const reached = new Set([0]);
    for (const index of reached) for (const target of tangle[index] ?? []) reached.add(target);
    nodes.forEach((node, index) => {
      if (!reached.has(index)) return;
      node.on("go").to((tangle[index] ?? []).map((target) => nodes[target] as AsyncNode));
      node.on("stop").end();
    });
    return new AsyncFlow(nodes[0] as AsyncNode, seed % 3 === 0 ? { maxParallel: 2 } : {});
  }

  it("delivers all that was sent exactly once, wherever it is interrupted", async () => {
    const property = fc.asyncProperty(tangles, fc.nat(), async (tangle, seed) => {
      const start = (store: Store, seed: number) =>
        durable<Tangle>(weave(tangle, seed), { store }).start("job", { sent: [], received: [] });
      for (let write = 0, isDead = true; isDead; write++) {
        const store = memoryStore();
        const first = mortal(store, { write, lands: true }, seed % 2 ? dawdler(seed) : undefined);
        await start(first.store, seed).catch(() => undefined);
        const { shared } = await start(store, seed + 3);
        expect(shared.received.sort()).toEqual(shared.sent.sort());
        isDead = first.life.isDead;
      }
    });
    await fc.assert(property, { seed: SEED, numRuns: GRAPHS * 5 });
  }, 3_600_000);
});
