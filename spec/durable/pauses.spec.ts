import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  ReceiveNode,
  type Context,
  type Wirable,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { afterEveryCut, finish } from "./interrupt.js";

const ask = (name: string) => new AskNode({ name });

describe("attempts", () => {
  it("run out although each one pauses", async () => {
    const attempts: number[] = [];
    const approve = ask("Approve");
    approve.next(asyncNode("Check", { exec: () => Promise.reject(new Error("Declined.")) }));
    const inner = new AsyncFlow(approve);
    class Pay extends AsyncNode {
      override async exec(_: unknown, ctx: Context) {
        attempts.push(ctx.attempt);
        if (attempts.length > 10) return "endless";
        await inner.run({}, { parent: ctx });
        return "paid";
      }
      override execFallback() {
        return "gave up";
      }
    }
    const { output } = await finish(durable(new Pay({ maxAttempts: 2 }), { store: memoryStore() }), {});
    expect([output, attempts]).toEqual(["gave up", [1, 1, 2, 2]]);
  });

  describe("of a resumed hook that throws before its first call", () => {
    async function pausedOrder(keyOf: (ctx: Context) => number) {
      const world = { done: [] as string[], outages: 0 };
      const approve = asyncNode("Reserve", { exec: () => world.done.push("reserve") });
      approve.next(ask("Approve"));
      class Order extends AsyncNode {
        override async exec(_: unknown, parent: Context) {
          if (world.outages-- > 0) throw new Error("The lookup is down.");
          await parent.lock(() => world.done.push("count"));
          return [await new AsyncFlow(approve).run({}, { parent, key: keyOf(parent) }), parent.attempt];
        }
      }
      const runs = durable(new Order({ maxAttempts: 3 }), { store: memoryStore() });
      const { questions } = await runs.start("job", {});
      world.outages = 2;
      return { runs, id: questions[0].id, done: world.done };
    }

    it("go on from the recorded calls", async () => {
      const { runs, id, done } = await pausedOrder(() => 0);
      expect((await runs.answer("job", id, "yes")).output).toEqual(["yes", 3]);
      expect(done).toEqual(["count", "reserve"]);
    });

    it("drop those for good that they do without", async () => {
      const { runs, id } = await pausedOrder(({ attempt }) => attempt);
      const { questions } = await runs.start("job");
      expect(questions.map((each) => each.id === id)).toEqual([false]);
      expect((await runs.answer("job", questions[0].id, "yes")).output).toEqual(["yes", 3]);
    });
  });

  it("of a wait that times out run out too", async () => {
    class Listen extends ReceiveNode {
      override execFallback() {
        return "nothing came";
      }
    }
    const runs = durable(new Listen({ topic: "paid", timeoutMs: 10, maxAttempts: 2 }), {
      store: memoryStore(),
    });
    let run = await runs.start("job", {});
    for (let starts = 0; run.status === "paused" && starts < 5; starts++)
      run = await sleep(20).then(() => runs.start("job"));
    expect(run.output).toBe("nothing came");
  });
});

it("a pause waits for the post of a branch that an error edge has cancelled", async () => {
  const start = asyncNode("Start", {});
  start.next([
    asyncNode("Save", {
      post: (shared) => sleep(60).then(() => void Object.assign(shared, { saved: true })),
    }),
    asyncNode("Fail", { exec: () => sleep(10).then(() => Promise.reject(new Error("Down."))) }),
  ]);
  const inner = new AsyncFlow(start, { name: "Inner" });
  inner.onError().to(ask("Handle"));
  const runs = durable(new AsyncFlow(inner, { name: "Top" }), { store: memoryStore() });
  await runs.start("job", {});
  expect(await runs.get("job")).toMatchObject({ shared: { saved: true }, questions: [{ id: "Top/Handle" }] });
});

describe("a value that a hook has acted on is the one that a crash leaves", () => {
  const fresh = { id: 0 };
  it.each<[string, (ctx: Context) => unknown]>([
    ["from ctx.lock", (ctx) => ctx.lock(() => ++fresh.id)],
    ["from an inner run", (ctx) => asyncNode("Draft", { exec: () => ++fresh.id }).run({}, { parent: ctx })],
  ])("%s", async (_title, makeId) => {
    const paid = new Set<unknown>();
    const pay = () =>
      asyncNode("Pay", {
        exec: async (_: unknown, ctx: Context) => {
          const id = await makeId(ctx);
          paid.add(id);
          return id;
        },
      });
    const ends = await afterEveryCut(pay, () => ({}));
    expect([...paid]).toEqual(ends.map(({ output }) => output));
  });
});

describe("a paused run refuses a graph", () => {
  async function resumed(before: Wirable, after: Wirable): Promise<unknown> {
    const store = memoryStore();
    await durable(new AsyncFlow(before, { name: "Main" }), { store }).start("job", {});
    return durable(new AsyncFlow(after, { name: "Main" }), { store }).start("job");
  }

  it("in which the join that holds its arrival is a plain node", async () => {
    const [before, after] = [asyncNode("Start", {}), asyncNode("Start", {})];
    before.next([asyncNode("Check", {}), ask("Approve")]).next(asyncNode("Ship", {}));
    after.next(ask("Approve")).next(asyncNode("Ship", {}));
    await expect(resumed(before, after)).rejects.toThrow(
      "removed: the join Main/Ship, which holds an arrival",
    );
  });

  it("in which a new node of the same class has taken its node's name", async () => {
    const approve = () => make<AskNode>(AskNode, "Approve", {});
    const [before, after] = [asyncNode("Start", {}), asyncNode("Start", {})];
    before.next(approve());
    after.next(approve()).next(approve());
    await expect(resumed(before, after)).rejects.toThrow(
      "changed: the number of nodes that are called Approve",
    );
  });
});

describe("a wait that an inner run's hook starts with the outer hook's ctx", () => {
  function nested(exec: (outer: Context, waits: Promise<unknown>[]) => unknown): Wirable {
    return asyncNode("Outer", {
      async exec(_, outer) {
        const waits: Promise<unknown>[] = [];
        const first = asyncNode("Inner", { exec: () => exec(outer, waits) });
        const output = await new AsyncFlow(first).run({}, { parent: outer });
        return [output, ...(await Promise.all(waits))];
      },
    });
  }
  const outputOf = async (flow: Wirable) =>
    (await finish(durable(flow, { store: memoryStore() }), {})).output;

  it("pauses the run", async () => {
    expect(await outputOf(nested((parent) => ask("Approve").run({}, { parent })))).toEqual([true]);
  });

  it("is refused if the outer hook could not start it again", async () => {
    const flow = nested((parent, waits) => waits.push(ask("Approve").run({}, { parent })));
    await expect(outputOf(flow)).rejects.toThrow(/inner run "Approve" had begun.*not started again/);
  });
});

it("gives a prepared function its name in its own inner run, though another has prepared the like", async () => {
  const [cheap, strong] = [() => "cheap", () => "strong"];
  const use = make<AskNode>(AskNode, "Use", {
    prep: () => ({ rules: "r".repeat(500), model: strong }),
    exec(this: AskNode, _prepared, ctx) {
      return AskNode.prototype.exec.call(this, "Go?", ctx);
    },
    post: (_shared, { model }: { model: () => string }) => model(),
  });
  const exec = (_: unknown, parent: Context) =>
    Promise.all(
      [
        [cheap, strong],
        [strong, cheap],
      ].map((models, key) => use.run({}, { parent, key: `${key}`, params: { models } })),
    );
  const { output } = await finish(durable(asyncNode("Both", { exec }), { store: memoryStore() }), {});
  expect(output).toEqual(["strong", "strong"]);
});

it("takes answers for a large run in which a failed pass has an inner run with a function in its input", async () => {
  const inner = asyncNode("Inner", { exec: () => Promise.reject(new Error("Down.")) });
  const first = ask("First");
  const work = asyncNode("Work", {
    exec: (_, parent) =>
      parent.index === 0 && inner.run({}, { parent, input: { onProgress: () => undefined } }),
  });
  first.next(work).next(ask("Second"));
  const flow = makeFlow(AsyncParallelBatchFlow, first, { prep: () => [{}, {}] }, { failFast: false });
  const runs = durable(flow, { store: memoryStore() });
  const [zero, one] = (await runs.start("job", { padding: "x".repeat(30_000) })).questions;
  await runs.answer("job", zero?.id as string, true);
  expect((await runs.answer("job", one?.id as string, true)).questions).toMatchObject([
    { id: expect.stringContaining("[1]/Second") },
  ]);
});
