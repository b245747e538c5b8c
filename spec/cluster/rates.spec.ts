import { describe, expect } from "@jest/globals";
import { AsyncFlow, rateLimit, type Limiter, type Wirable } from "flow-nodes";
import type { Cluster } from "flow-nodes/bullmq";
import { failureOf, gate, raise, range } from "../support/async.js";
import { asyncNode } from "../support/nodes.js";
import { each, itOnBoth } from "./harness.js";

describe("a rateLimit in a cluster", () => {
  type Exec = () => unknown;

  const places: [string, (exec: Exec, limiter: Limiter) => Wirable, number][] = [
    ["a plain node", (exec, limiter) => asyncNode("Call", { exec }, { limiter }), 9],
    [
      "a flow's defaults",
      (exec, limiter) => new AsyncFlow(asyncNode("Call", { exec }), { defaults: { limiter } }),
      9,
    ],
    ["distributed items", (exec, limiter) => each({ prep: () => range(3), exec }, { limiter }), 3],
    [
      "an inner run",
      (exec, limiter) =>
        asyncNode("Outer", {
          exec: (_, ctx) => asyncNode("Call", { exec }, { limiter }).run({}, { parent: ctx }),
        }),
      9,
    ],
  ];
  for (const [where, build, runs] of places)
    itOnBoth(`holds across workers and runs, for ${where}`, async (site) => {
      const starts: number[] = [];
      const name = where === "an inner run" ? "inner" : undefined;
      const flow = () => build(() => starts.push(Date.now()), rateLimit({ limit: 3, intervalMs: 150, name }));
      const workers = await Promise.all(
        range(3).map(() => site.worker({ flow: flow() }, { concurrency: runs / 3 })),
      );
      const before = Date.now();
      await Promise.all(range(runs).map((n) => workers[0]?.start("flow", `job ${n}`)));
      // A busy machine can only make a start later.
      const early = starts.filter((time, position) => time - before < Math.floor(position / 3) * 150 - 2);
      expect([starts.length, early]).toEqual([9, []]);
    });

  itOnBoth("is apart from another of the same rate, and a cancelled run leaves its line", async (site) => {
    const flowOf = () =>
      asyncNode("Call", { exec: () => 1 }, { limiter: rateLimit({ limit: 1, intervalMs: 3_600_000 }) });
    const cluster = await site.worker({ a: flowOf(), b: flowOf() });
    await Promise.all([cluster.start("a", "one"), cluster.start("b", "two")]);
    expect(await failureOf(cluster.start("a", "three", {}, { timeoutMs: 200 }))).toMatchObject({
      name: "TimeoutError",
    });
    await cluster.close();
  });

  const once = (name?: string) => rateLimit({ limit: 1, intervalMs: 3_600_000, name });
  const call = (limiter: Limiter) => asyncNode("Call", { exec: () => 1 }, { limiter });
  const isHeldBack = (cluster: Cluster, flow: string) =>
    expect(cluster.start(flow, "held", {}, { timeoutMs: 300 })).rejects.toThrow(/timed out/);

  itOnBoth("is neither merged with another nor split, by workers that have different flows", async (site) => {
    const first = await site.worker({ a: call(once()), b: call(once()) });
    await first.start("a", "one");
    await first.close();
    const second = await site.worker({ b: call(once()) });
    await second.start("b", "two");
    await second.close();
    await isHeldBack(await site.worker({ a: call(once()), b: call(once()) }), "b");
  });

  itOnBoth("counts in each of the flows that share it", async (site) => {
    const limiter = once();
    const first = await site.worker({ a: call(limiter), b: call(limiter) });
    await first.start("a", "one");
    await first.close();
    await isHeldBack(await site.worker({ b: call(once()) }), "b");
  });

  itOnBoth(
    "holds without a name across workers that have no node in common, unless rates or names differ",
    async (site) => {
      const first = await site.worker({ a: call(once()) });
      await first.start("a", "one");
      await first.close();
      const slower = rateLimit({ limit: 1, intervalMs: 7_200_000 });
      const second = await site.worker({ b: call(once()), c: call(slower), d: call(once("own")) });
      await Promise.all([second.start("c", "two"), second.start("d", "three")]);
      await isHeldBack(second, "b");
    },
  );

  itOnBoth("is not paused by another of the same rate", async (site) => {
    const limited = (exec: Exec) =>
      asyncNode("Call", { exec }, { limiter: rateLimit({ limit: 100, intervalMs: 10 }) });
    const refuse = () => raise(Object.assign(new Error("429"), { retryAfterMs: 3_600_000 }));
    const first = await site.worker({ a: limited(refuse), b: limited(() => 1) });
    await failureOf(first.start("a", "refused"));
    await first.close();
    const second = await site.worker({ a: limited(() => 1), b: limited(() => 1) });
    await second.start("b", "free");
    await isHeldBack(second, "a");
  });

  itOnBoth("is refused where workers could not tell which it is", async (site) => {
    const other = rateLimit({ limit: 2, intervalMs: 5, name: "api" });
    expect(() => site.client({ a: call(once("api")), b: call(other) }).work()).toThrow(/Two .* named "api"/);
    const flow = asyncNode("Outer", { exec: (_, ctx) => call(once()).run({}, { parent: ctx }) });
    await expect((await site.worker({ flow })).start("flow", "job")).rejects.toThrow(/Give it a name/);
  });

  itOnBoth("is paused on every worker by one error's retryAfterMs", async (site) => {
    const refused = gate<number>();
    const limited = (exec: Exec) =>
      asyncNode("Call", { exec }, { limiter: rateLimit({ limit: 100, intervalMs: 10, name: "api" }) });
    const refuse = () => (
      refused.open(Date.now()),
      raise(Object.assign(new Error("429"), { retryAfterMs: 400 }))
    );
    const [one, two] = await Promise.all([
      site.worker({ a: limited(refuse) }),
      site.worker({ b: limited(Date.now) }),
    ]);
    await failureOf(one.start("a", "refused"));
    // The pause is on its way to the server when the run fails, and closing waits for it.
    await one.close();
    expect((await two.start("b", "later")).output).toBeGreaterThanOrEqual((await refused.opened) + 398);
  });
});
