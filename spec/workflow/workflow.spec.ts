import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, jest } from "@jest/globals";
import { AsyncFlow, FlowError, NodeError, share, TimeoutError, UsageError, type FlowEvent } from "flow-nodes";
import { DYNAMIC, goto, node, Workflow, type Context } from "flow-nodes/workflow";
import { z } from "zod";
import { failureOf, forever, gate, settle } from "../support/async.js";

class Append extends Workflow<{ seen: unknown[] }> {
  @node({ start: true })
  async add(input: unknown) {
    await (typeof input === "function" ? input() : undefined);
    this.state.seen.push(typeof input === "function" ? input.name : input);
  }
}

describe("routing", () => {
  it("hands a returned string on as data, and merges several by name in wiring order", async () => {
    class Diamond extends Workflow {
      @node({ start: true, goto: ["slow", "fast"] }) begin() {
        return "fast";
      }
      @node({ goto: "end" }) async slow(input: string) {
        return sleep(5, `slow after ${input}`);
      }
      @node({ goto: "end" }) fast() {}
      @node() end(inputs: object) {
        this.state.entries = Object.entries(inputs);
      }
    }
    const entries = [
      ["slow", "slow after fast"],
      ["fast", undefined],
    ];
    expect(await new Diamond().run()).toEqual({ entries });
  });

  class Chooser extends Workflow {
    @node({ start: true, goto: DYNAMIC, targets: ["left", "default"] })
    choose(choice: (self: Chooser) => unknown) {
      return choice(this);
    }
    @node({ goto: "beyond" }) left(data: unknown) {
      this.state.left = data;
    }
    @node() default(data: unknown) {
      this.state.default = data;
    }
    @node() beyond() {}
  }

  it("goes to targets by name or by method, or to none", async () => {
    const chooser = new Chooser();
    expect(await chooser.run((self: Chooser) => goto([self.left, "default"], 1))).toEqual({
      left: 1,
      default: 1,
    });
    expect(await chooser.run(() => goto("left", 2))).toEqual({ left: 2 });
    expect(await chooser.run(() => goto([]))).toEqual({});
  });

  it.each([
    ["nothing", () => undefined, "must return goto(target, data), not undefined"],
    ["a bare name", () => "left", "must return goto(target, data)"],
    ["an unknown name", () => goto("right"), 'cannot go to "right". Its targets are "left", "default"'],
    ["an undeclared method", (self: Chooser) => goto(self.beyond), 'cannot go to "beyond"'],
  ])("fails when a DYNAMIC node returns %s", async (_what, choice, message) => {
    await expect(new Chooser().run(choice)).rejects.toThrow(message);
  });

  it("fails when a node with fixed successors returns goto()", async () => {
    class Fixed extends Workflow {
      @node({ start: true }) only() {
        return goto("only");
      }
    }
    await expect(new Fixed().run()).rejects.toThrow("Declare goto: DYNAMIC");
  });

  it("lets a DYNAMIC node without targets delay a join, and no other node", async () => {
    const hold = gate();
    const ran: unknown[] = [];
    class Mixed extends Workflow {
      @node({ start: true, goto: ["roam", "near"] }) begin() {}
      @node({ goto: DYNAMIC }) async roam() {
        await hold.opened;
        return goto(this.far);
      }
      @node({ goto: ["single", "join"] }) near() {}
      @node({ goto: "join" }) far() {}
      @node() single() {
        ran.push("single");
      }
      @node() join(inputs: object) {
        ran.push(Object.keys(inputs));
      }
    }
    const running = new Mixed().run();
    await settle();
    expect(ran).toEqual(["single"]);
    hold.open();
    await running;
    expect(ran).toEqual(["single", ["near", "far"]]);
  });

  it("bounds a loop by maxLoop and a run by maxSteps, whether or not there is a schema", async () => {
    class Spin extends Workflow {
      laps = share({ count: 0 });
      @node({ start: true, goto: "spin", maxLoop: 4 }) spin() {
        this.laps.count++;
      }
    }
    for (const [options, laps, message] of [
      [{}, 4, /"spin".*maxLoop/],
      [{ maxSteps: 2 }, 2, /has run 2 steps.*maxSteps/],
      [{ maxSteps: 2, schema: z.object({}) }, 2, /has run 2 steps.*maxSteps/],
    ] as const) {
      const spin = new Spin(options);
      await expect(spin.run()).rejects.toThrow(message);
      expect(spin.laps.count).toBe(laps);
    }
  });
});

describe("construction", () => {
  it("refuses no start, two starts and an unknown target, even with validate: false", () => {
    class None extends Workflow {
      @node() a() {}
    }
    class Two extends Workflow {
      @node({ start: true }) a() {}
      @node({ start: true }) b() {}
    }
    class Lost extends Workflow {
      @node({ start: true, goto: "b" }) a() {}
      b() {}
    }
    expect(() => new None({ validate: false })).toThrow("None has no start node");
    expect(() => new Two({ validate: false })).toThrow('more than one start node: "a", "b"');
    expect(() => new Lost({ validate: false })).toThrow('"a" goes to "b", which is no node');
  });

  it("says what to do about a spy on the prototype, which hides a node", () => {
    class Spied extends Workflow {
      @node({ start: true, goto: "b" }) a() {}
      @node() b() {}
    }
    jest.spyOn(Spied.prototype, "b");
    expect(() => new Spied()).toThrow("spy on an instance");
  });

  it("refuses an unreachable node, unless validate is false", async () => {
    class Island extends Workflow {
      @node({ start: true, goto: DYNAMIC, targets: [] }) a() {
        return goto([]);
      }
      @node() b() {}
    }
    expect(() => new Island()).toThrow('"b" is unreachable');
    expect(await new Island({ validate: false }).run()).toEqual({});
  });

  it("refuses a static cycle that has no maxLoop on it, with its path", () => {
    class Round extends Workflow {
      @node({ start: true, goto: "b", maxLoop: 3 }) a() {}
      @node({ goto: ["a", "c"] }) b() {}
      @node({ goto: "b" }) c() {}
    }
    expect(() => new Round()).toThrow(/b -> c -> b.*maxLoop/);
  });

  it("refuses options that are unknown or do not go together", () => {
    expect(() => node({ max_loop: 3 } as never)).toThrow('Use "maxLoop"');
    expect(() => node({ goto: 3 as never })).toThrow("goto must be");
    expect(() => node({ targets: ["a"] })).toThrow("targets needs goto: DYNAMIC");
    expect(() => new Append({ schema: {} as never })).toThrow("Standard Schema");
    expect(() => new Append({ seen: [] } as never)).toThrow('no option "seen"');
  });

  it("refuses @node on what cannot be a node", () => {
    expect(() => {
      class Hidden extends Workflow {
        @node() #hidden() {}
        show = this.#hidden;
      }
      return Hidden;
    }).toThrow("cannot go on #hidden");
    expect(() => {
      class Clash extends Workflow {
        @node() stats(): never {
          throw new Error("never called");
        }
      }
      return Clash;
    }).toThrow('cannot be named "stats"');
  });

  it("works with another decorator below it, and says so when one above would lose the node", async () => {
    const doubled = (method: (input: number) => void) =>
      function (this: unknown, input: number) {
        method.call(this, 2 * input);
      };
    class Below extends Workflow {
      @node({ start: true }) @doubled save(input: number) {
        this.state.saved = input;
      }
    }
    class Above extends Below {
      @doubled @node() other(_input: number) {}
    }
    expect(await new Below().run(2)).toEqual({ saved: 4 });
    expect(() => new Above()).toThrow("write @node above it");
  });
});

describe("the user's class", () => {
  it("inherits nodes, overrides their work or their options, and leaves its base as it was", async () => {
    class Base extends Workflow {
      @node({ start: true, goto: "end" }) begin() {
        return "base";
      }
      @node() end(text: string): unknown {
        return (this.state.text = text);
      }
    }
    class Derived extends Base {
      override begin() {
        return `${super.begin()} derived`;
      }
      @node({ goto: "after" }) override end(text: string) {
        return text;
      }
      @node() after(text: string) {
        this.state.after = text;
      }
    }
    expect(await new Derived().run()).toEqual({ after: "base derived" });
    expect(await new Base().run()).toEqual({ text: "base" });
  });

  it("may name methods as the engine names its own, and may have #private fields", async () => {
    class Names extends Workflow {
      #mark = "!";
      @node({ start: true, goto: "post" }) prep(text: string) {
        return `${text}prep`;
      }
      @node({ goto: "name" }) post(text: string) {
        return `${text} post`;
      }
      @node({ goto: DYNAMIC }) name(text: string) {
        return goto(this.next, `${text} name`);
      }
      // @ts-expect-error -- TypeScript objects to this one, which JavaScript may still have
      @node({ goto: "params" }) next(text: string) {
        return `${text} next`;
      }
      @node() params(text: string) {
        this.state.text = text + this.#mark;
      }
    }
    expect(await new Names().run("")).toEqual({ text: "prep post name next!" });
    const successor = new Append();
    expect(new Names().next(successor as never)).toBe(successor);
  });
});

describe("state", () => {
  it("starts each run from a deep copy of the initial state", async () => {
    const state = { seen: ["initial"] };
    const append = new Append({ state });
    const [first, second] = [await append.run(1), await append.run(2)];
    expect([state, first, second].map(({ seen }) => seen)).toEqual([
      ["initial"],
      ["initial", 1],
      ["initial", 2],
    ]);
    expect(append.state).toBe(second);
  });

  it("starts later runs from a state that is assigned between runs", async () => {
    const append = new Append({ state: { seen: ["initial"] } });
    await append.run(1);
    append.state = { seen: ["assigned"] };
    expect([
      await append.run(2),
      await append.run(3),
      await new AsyncFlow(append).run({}, { input: 4 }),
    ]).toEqual([2, 3, 4].map((input) => ({ seen: ["assigned", input] })));
  });

  it("refuses a run after a key of the final state was set for it, but not after an edit of the result", async () => {
    const append = new Append({ state: { seen: [] } });
    append.state.seen = ["ann"];
    (await append.run(1)).seen = ["edited"];
    expect(await append.run(2)).toEqual({ seen: ["ann", 2] });
    expect(append.state.seen.reverse()).toEqual([2, "ann"]);
    await append.run(3);
    append.state.seen = ["bob"];
    await expect(append.run(4)).rejects.toThrow(/state.seen was set on the last run's.*workflow.state = /);
    append.state = { seen: ["bob"] };
    expect(await append.run(5)).toEqual({ seen: ["bob", 5] });
  });

  it("may be a field, an instance of a class, and assigned anew", async () => {
    class Tally {
      marks: number[] = [];
      add() {
        this.marks.push(1);
      }
    }
    class Counter extends Workflow<Tally> {
      override state = new Tally();
      @node({ start: true }) count(replacement?: Tally) {
        this.state = replacement ?? this.state;
        this.state.add();
      }
    }
    const counter = new Counter();
    const replacement = new Tally();
    expect(await counter.run(replacement)).toBe(replacement);
    await counter.run();
    expect((await counter.run()).marks).toEqual([1]);
  });

  it("is checked by the schema before any node runs, which fills in defaults, and at the end", async () => {
    const schema = z.object({ seen: z.array(z.string()).default([]) });
    const state = { other: 1 } as never;
    expect(await new Append({ schema, state }).run("a")).toEqual({ seen: ["a"], other: 1 });
    await expect(new Append({ schema }).run(5)).rejects.toThrow(/final state.*state\.seen\.0: /);
    const invalid = new Append({ schema, state: { seen: [1] } });
    await expect(invalid.run("a")).rejects.toThrow("initial state");
    expect(invalid.stats().nodes).toEqual({});
  });

  it("gets a copy of a schema's default in each run", async () => {
    const defaults = { seen: [] };
    const schema = { "~standard": { version: 1, vendor: "spec", validate: () => ({ value: defaults }) } };
    const workflow = new Append({ schema } as never);
    expect([await workflow.run("a"), await workflow.run("b")]).toEqual([{ seen: ["a"] }, { seen: ["b"] }]);
  });

  it("loses no nested key to a schema, and is not transformed by one", async () => {
    const schema = z.object({
      limits: z.object({ tries: z.number().default(3) }),
      tags: z.string().transform((text) => text.split(",")),
    });
    const state = { seen: [], limits: { other: 1 }, tags: "a,b" };
    expect(await new Append({ schema, state } as never).run("a")).toEqual({
      seen: ["a"],
      limits: { other: 1, tries: 3 },
      tags: "a,b",
    });
  });

  it("refuses a run that overlaps another, and leaves that one alone", async () => {
    const append = new Append({ state: { seen: [] } });
    const hold = gate();
    const first = append.run(function held() {
      return hold.opened;
    });
    expect(await failureOf(append.run(2))).toBeInstanceOf(UsageError);
    hold.open();
    expect(await first).toEqual({ seen: ["held"] });
    expect(await append.run(3)).toEqual({ seen: [3] });
  });

  it("keeps the late write of a cancelled run out of the next run", async () => {
    const append = new Append({ state: { seen: [] } });
    const [late, hold] = [gate(), gate()];
    const cancel = new AbortController();
    const cancelled = append.run(() => late.opened, { signal: cancel.signal });
    cancel.abort("stop");
    await expect(cancelled).rejects.toBe("stop");
    const next = append.run(function second() {
      return hold.opened;
    });
    late.open();
    await settle();
    hold.open();
    expect(await next).toEqual({ seen: ["second"] });
    expect(append.state).toBe(await next);
  });
});

describe("runs", () => {
  class Flaky extends Workflow {
    @node({ start: true, goto: DYNAMIC, maxAttempts: 3 })
    async fetch(laps: number, ctx: Context) {
      await sleep(5);
      if (ctx.attempt < Number(ctx.params.needed)) throw new TypeError("down");
      return laps > 1 ? goto(this.fetch, laps - 1) : goto(this.end);
    }
    @node() end() {}
    @node() never() {}
  }

  it("retries by the node options, and fails with one NodeError", async () => {
    const events: FlowEvent[] = [];
    const error = await failureOf(
      new Flaky().run(1, { params: { needed: 4 }, onEvent: (e) => events.push(e) }),
    );
    expect(error).toBeInstanceOf(NodeError);
    expect(error).toMatchObject({
      node: "fetch",
      path: "Flaky/fetch",
      attempts: 3,
      cause: { message: "down" },
    });
    expect(events.filter(({ type }) => type === "node:retry")).toHaveLength(2);
  });

  it("times out though a method never returns, and can run again", async () => {
    const append = new Append({ state: { seen: [] } });
    expect(await failureOf(append.run(forever, { timeoutMs: 10 }))).toBeInstanceOf(TimeoutError);
    expect(await append.run(1)).toEqual({ seen: [1] });
    expect(await failureOf(append.run(1, { timeout: 5 } as never))).toBeInstanceOf(FlowError);
  });

  it("has the stats of the latest run, counting laps and not attempts", async () => {
    const flaky = new Flaky();
    expect(flaky.stats()).toEqual({ totalMs: 0, nodes: {} });
    await flaky.run(3, { params: { needed: 1 } });
    await flaky.run(2, { params: { needed: 2 } });
    const { totalMs, nodes } = flaky.stats();
    expect(Object.entries(nodes).map(([name, { runs }]) => [name, runs])).toEqual([
      ["fetch", 2],
      ["end", 1],
    ]);
    const durationMs = nodes.fetch?.durationMs ?? NaN;
    expect(durationMs).toBeGreaterThan(12);
    expect(nodes.fetch).toEqual({ runs: 2, durationMs, percentage: (100 * durationMs) / totalMs });
    await sleep(2);
    expect(flaky.stats().totalMs).toBe(totalMs);
  });

  it.each([
    ["its attempts time out", { timeoutMs: 10, maxAttempts: 2 }, {}],
    ["the run times out", {}, { timeoutMs: 20 }],
  ])("counts a method's time until %s, however long it goes on", async (_, nodeOptions, runOptions) => {
    class Slow extends Workflow {
      @node({ start: true, ...nodeOptions }) work() {
        return sleep(60);
      }
    }
    const slow = new Slow();
    await failureOf(slow.run(undefined, runOptions));
    const stats = slow.stats();
    expect(stats.nodes.work?.durationMs).toBeGreaterThan(5);
    expect(stats.nodes.work?.percentage).toBeLessThanOrEqual(100);
    await sleep(70);
    expect(slow.stats().nodes.work?.durationMs).toBeCloseTo(stats.nodes.work?.durationMs ?? NaN);
  });
});
