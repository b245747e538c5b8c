import { describe, expect, it } from "@jest/globals";
import { AskNode, type AsyncNode, type Context } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { node, Workflow } from "flow-nodes/workflow";
import { raise, settle } from "../support/async.js";
import { asyncNode, make } from "../support/nodes.js";
import { finish } from "./interrupt.js";

type Exec = (ctx: Context, shared: { charges: number }) => Promise<unknown>;

const ask = (parent: Context, question?: unknown) =>
  make<AsyncNode>(AskNode, "Ask", { prep: () => question }).run({}, { parent });
const runsOf = (exec: Exec) =>
  durable<{ charges: number }>(
    asyncNode("Outer", {
      prep: (shared) => shared,
      exec: (shared: { charges: number }, ctx) => exec(ctx, shared),
    }),
    { store: memoryStore() },
  );
const outputOf = async (exec: Exec) => (await finish(runsOf(exec), { charges: 0 })).output;

describe("a hook that pauses in an inner run", () => {
  it("stops where it is, so that no catch undoes its work, and its signal fires", async () => {
    const seen: string[] = [];
    const output = await outputOf(async (ctx) => {
      ctx.signal.addEventListener("abort", () => seen.push("signal"));
      return ask(ctx).catch(() => seen.push("refund"));
    });
    expect([output, seen]).toEqual([true, ["signal"]]);
  });

  it("can run the same workflow again", async () => {
    class Approval extends Workflow {
      @node({ start: true }) async approve(_: unknown, ctx: Context) {
        this.state.isApproved = await ask(ctx);
      }
    }
    const approval = new Approval();
    expect(await outputOf((parent) => approval.run(undefined, { parent }))).toEqual({ isApproved: true });
  });
});

describe("when the hook runs again, an inner run that had ended", () => {
  it("wins the same race", async () => {
    const quote = asyncNode("Quote", { exec: (_, { input }) => settle(input as number).then(() => input) });
    const winners: unknown[] = [];
    await outputOf(async (parent) => {
      const quotes = [9, 1, 5].map((input) => quote.run({}, { parent, input }));
      winners.push(await Promise.race(quotes));
      await Promise.all(quotes);
      return ask(parent);
    });
    expect(winners).toEqual([1, 1]);
  });

  it("has left its state in its workflow", async () => {
    class Price extends Workflow<{ total?: number }> {
      @node({ start: true }) add() {
        this.state.total = 42;
      }
    }
    const output = await outputOf(async (parent) => {
      const price = new Price();
      await price.run(undefined, { parent });
      await ask(parent);
      return price.state.total;
    });
    expect(output).toBe(42);
  });

  it.each([
    ["an unlisted class", new (class Declined extends Error {})("no")],
    ["DOMException", new DOMException("no", "TimeoutError")],
  ])("fails again without running, after an error of %s", async (_, error) => {
    let calls = 0;
    const charge = asyncNode("Charge", { exec: () => (calls++, raise(error)) });
    const output = await outputOf(async (parent) => {
      const cause = await charge.run({}, { parent }).catch((failure: Error) => failure.cause as DOMException);
      await ask(parent);
      return [(cause as DOMException).message, (cause as DOMException).code];
    });
    expect([calls, output]).toEqual([1, ["no", (error as DOMException).code]]);
  });

  describe("and whose input varies", () => {
    const charge = asyncNode("Charge", { post: (shared: { charges: number }) => void shared.charges++ });
    const charging = (key?: string) =>
      runsOf(async (parent, shared) => {
        await charge.run(shared, { parent, input: shared.charges, key });
        return ask(parent);
      });

    it("is found by its key", async () => {
      expect((await finish(charging("charge"), { charges: 0 })).shared.charges).toBe(1);
    });

    it("fails the run without one, since it has run twice", async () => {
      await expect(finish(charging(), { charges: 0 })).rejects.toThrow(/"Charge".*done twice.*with a key/);
    });
  });
});
