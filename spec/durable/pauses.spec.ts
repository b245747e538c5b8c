import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncBatchFlow,
  AsyncFlow,
  AsyncNode,
  ReceiveNode,
  type Context,
  type Wirable,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { AgentNode, defineTool, type ModelFunction, type ToolContext } from "flow-nodes/llm";
import { asyncNode, make, makeFlow, type Hooks } from "../support/nodes.js";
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

describe("a hook that throws on its way back to a wait", () => {
  /** Its lookup fails on the second call, which is the first after the pause. */
  function booking(hooks: Hooks = {}, options = {}) {
    const log: string[] = [];
    const once = (name: string) => asyncNode(name, { exec: () => void log.push(name) });
    const [quote, reserve] = [once("quote"), once("reserve")];
    reserve.next(ask("Approve")).next(once("pay"));
    const inner = new AsyncFlow(reserve, { name: "Inner" });
    let lookups = 0;
    const exec = async (_: unknown, parent: Context) => {
      await quote.run({}, { parent });
      if (++lookups === 2) throw new Error("Blip.");
      await inner.run({}, { parent });
    };
    return { log, book: asyncNode("Book", { exec, ...hooks }, options) };
  }
  const recover = () => "recovered";

  it("goes on with its recorded calls in a retry", async () => {
    const { log, book } = booking({}, { maxAttempts: 2 });
    await finish(durable(book, { store: memoryStore() }), {});
    expect(log).toEqual(["quote", "reserve", "pay"]);
  });

  it.each<[string, (book: AsyncNode) => Wirable]>([
    ["a fallback", (book) => Object.assign(book, { execFallback: recover })],
    ["an error edge", (book) => (book.onError().to(asyncNode("Handle")), new AsyncFlow(book))],
    [
      "a batch flow's fallback",
      (book) => makeFlow(AsyncBatchFlow, book, { prep: () => [{}], execFallback: recover }),
    ],
    [
      "a catch",
      (book) => asyncNode("Outer", { exec: (_, parent) => book.run({}, { parent }).catch(recover) }),
    ],
    [
      "a tool's model",
      (book) => {
        const execute = (_: unknown, { parent }: ToolContext) => book.exec(undefined, parent as Context);
        const model: ModelFunction = ({ messages }) =>
          messages.length > 1 ? "Done." : { toolCalls: [{ name: "book" }] };
        const agent = new AgentNode({ model, tools: [defineTool({ name: "book", execute })] });
        return Object.assign(agent, { prep: () => "Go" });
      },
    ],
  ])("fails the run and keeps the question, though %s would take the error", async (_, around) => {
    const { log, book } = booking();
    const runs = durable(around(book), { store: memoryStore() });
    const id = (await runs.start("job", {})).questions[0]?.id as string;
    await expect(runs.answer("job", id, true)).rejects.toThrow(/inner run "Inner", which still waits.*Blip/);
    expect(await runs.answer("job", id, true)).toMatchObject({ status: "completed" });
    expect(log).toEqual(["quote", "reserve", "pay"]);
  });

  it("is handled as usual once it has got back to one", async () => {
    const [first, second] = [ask("First"), ask("Second")];
    const exec = (_: unknown, parent: Context) =>
      Promise.all([
        first.run({}, { parent }).then(() => Promise.reject(new Error("Declined."))),
        sleep(++calls === 1 ? 0 : 50).then(() => second.run({}, { parent })),
      ]);
    let calls = 0;
    const runs = durable(asyncNode("Both", { exec, execFallback: recover }), { store: memoryStore() });
    const { questions } = await runs.start("job", {});
    expect((await runs.answer("job", questions[0]?.id as string, false)).output).toBe("recovered");
  });
});
