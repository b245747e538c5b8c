import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "@jest/globals";
import { AsyncFlow, AsyncNode, AsyncParallelBatchFlow, share, type Context, type Wirable } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { toMermaid } from "flow-nodes/observe";
import { DYNAMIC, goto, node, Workflow } from "flow-nodes/workflow";
import { z } from "zod";
import { forever } from "../support/async.js";

class Relay extends AsyncNode {
  exec(_params: unknown, ctx: Context) {
    return ctx.input;
  }
}

class Slow extends Workflow<{ seen: unknown[] }> {
  @node({ start: true })
  async add(input: unknown, ctx: Context): Promise<unknown> {
    await sleep(2);
    this.state.seen.push(ctx.index ?? input);
    return input;
  }
}

class Thrice extends AsyncParallelBatchFlow {
  prep() {
    return [{}, {}, {}];
  }
}

const state = { seen: [] };

describe("a workflow as a node", () => {
  it("takes ctx.input, hands on its state, and leaves the flow's shared state alone", async () => {
    const first = new Relay();
    first.next(new Slow({ state })).next(new Relay());
    const shared = {};
    expect(await new AsyncFlow(first).run(shared, { input: "a" })).toEqual({ seen: ["a"] });
    expect(shared).toEqual({});
  });

  it("takes its last method's string as the action, where it has labelled edges", async () => {
    const slow = new Slow({ state });
    slow.on("approved").to(new Relay());
    const flow = new AsyncFlow(slow);
    expect(await flow.run({}, { input: "approved" })).toEqual({ seen: ["approved"] });
    await expect(flow.run({}, { input: "other" })).rejects.toThrow('no edge for the action "other"');
  });

  it.each<[string, (workflow: Workflow) => Pick<Workflow, "on" | "next"> & Wirable]>([
    ["its own", (workflow) => workflow],
    ["its flow's", (workflow) => new AsyncFlow(workflow) as never],
  ])("fails if only one of its branches ends on a label of %s edges", async (_whose, wrap) => {
    class Checks extends Workflow {
      @node({ start: true, goto: ["legal", "style"] }) begin(verdict: string) {
        return verdict;
      }
      @node() legal(verdict: string) {
        return (this.state.verdict = verdict);
      }
      @node() style() {}
    }
    const checks = wrap(new Checks());
    checks.on("reject").end();
    checks.next(new Relay());
    const flow = new AsyncFlow(checks);
    await expect(flow.run({}, { input: "reject" })).rejects.toThrow("ended on different actions");
    expect(await flow.run({}, { input: "fine" })).toEqual({ verdict: "fine" });
  });

  it("gives each overlapping pass its own state", async () => {
    expect(await new Thrice(new Slow({ state })).run()).toEqual([
      { seen: [0] },
      { seen: [1] },
      { seen: [2] },
    ]);
  });

  it("takes its error edge with the rest of it cancelled, and can run again", async () => {
    const signals: AbortSignal[] = [];
    class Breaks extends Workflow {
      @node({ start: true, goto: ["wait", "fail"] }) begin() {}
      @node() wait(_input: unknown, ctx: Context) {
        signals.push(ctx.signal);
        return forever();
      }
      @node() fail() {
        throw new Error("broke");
      }
    }
    const breaks = new Breaks();
    breaks.onError().to(new Relay());
    for (let count = 0; count < 2; count++)
      expect(await new AsyncFlow(breaks).run()).toMatchObject({ node: "fail", cause: { message: "broke" } });
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
  });

  it("gives its methods the defaults and ctx.local of the flow round it", async () => {
    let slots = 0;
    class Retried extends Workflow {
      @node({ start: true }) note(_input: unknown, ctx: Context) {
        if (ctx.attempt < 2) throw new Error("again");
        ctx.local.index = ctx.index;
      }
    }
    class Read extends AsyncNode {
      post(_shared: unknown, _prepared: unknown, _result: unknown, ctx: Context) {
        return ctx.local;
      }
    }
    const retried = new Retried({ schema: z.object({}) });
    retried.next(new Read());
    const defaults = { maxAttempts: 2, limiter: { acquire: async () => void slots++ } };
    expect(await new Thrice(retried, { defaults }).run()).toEqual([{ index: 0 }, { index: 1 }, { index: 2 }]);
    expect(slots).toBe(6);
  });

  it("is drawn with its methods' names", () => {
    expect(toMermaid(new Saga())).toMatch(/open[^]*tick[^]*close/);
  });
});

class Saga extends Workflow<{ log: string[]; isOpen?: boolean }> {
  calls = share<string[]>([]);
  failure = share<{ at?: string }>({});

  @node({ start: true, goto: "tick" })
  open() {
    this.note("open");
    this.state = { ...this.state, isOpen: true };
    return 1;
  }
  @node({ goto: DYNAMIC, targets: ["tick", "close"] })
  async tick(lap: number, ctx: Context) {
    await ctx.lock(() => this.note(`tick ${lap}`));
    return lap < 3 ? goto(this.tick, lap + 1) : goto(this.close);
  }
  @node()
  close() {
    this.note("close");
    delete this.state.isOpen;
  }

  private note(call: string) {
    if (call === this.failure.at) throw new Error("interrupted");
    this.calls.push(call);
    this.state.log.push(call);
  }
}

describe("a durable workflow", () => {
  const CALLS = ["open", "tick 1", "tick 2", "tick 3", "close"];
  // Only the initial and the final state fit it.
  const schema = z.strictObject({ log: z.array(z.string()).default([]) });
  const PLACES: [string, (saga: Saga) => Wirable][] = [
    ["on its own", (saga) => saga],
    ["as a node", (saga) => new AsyncFlow(saga)],
  ];

  describe.each(PLACES)("%s", (_place, place) => {
    it.each(CALLS)("resumes in a new instance after an interruption at %s", async (failAt) => {
      const store = memoryStore();
      const [first, second] = [new Saga({ schema }), new Saga({ schema })];
      first.failure.at = failAt;
      await expect(durable(place(first), { store }).start("id")).rejects.toThrow("interrupted");
      const { output } = await durable(place(second), { store }).start("id");
      expect(output).toEqual({ log: CALLS });
      expect([...first.calls, ...second.calls]).toEqual(CALLS);
    });

    it("refuses a state that it cannot store", async () => {
      const saga = new Saga({ state: () => ({ log: [], callback() {} }) });
      await expect(durable(place(saga), { store: memoryStore() }).start("id")).rejects.toThrow("callback");
    });
  });

  it("starts each lap of an enclosing loop afresh, also after a resume", async () => {
    const store = memoryStore();
    const build = (isLastTry: boolean) => {
      class Again extends AsyncNode<{ logs: number[] }> {
        post({ logs }: { logs: number[] }, _prepared: unknown, _result: unknown, ctx: Context) {
          logs.push((ctx.input as Saga["state"]).log.length);
          saga.failure.at = isLastTry ? undefined : "tick 2";
          return logs.length < 3 ? "again" : undefined;
        }
      }
      const saga = new Saga({ state: { log: [] } });
      saga.next(new Again()).on("again").to(saga);
      return durable(new AsyncFlow(saga), { store });
    };
    await expect(build(false).start("id", { logs: [] })).rejects.toThrow("interrupted");
    expect((await build(true).start("id")).shared).toEqual({ logs: [5, 5, 5] });
  });
});
