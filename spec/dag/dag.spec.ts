import { setTimeout as sleep } from "node:timers/promises";
import { inspect } from "node:util";
import { describe, expect, it } from "@jest/globals";
import fc from "fast-check";
import {
  AsyncFlow,
  AsyncNode,
  AsyncBatchFlow,
  defineNode,
  goto,
  NodeError,
  PermanentError,
  share,
  TimeoutError,
  UsageError,
  type Context,
  type FlowEvent,
} from "flow-nodes";
import { dag, orchestrate, type DagStep } from "flow-nodes/dag";
import { durable, memoryStore } from "flow-nodes/durable";
import { toMermaid } from "flow-nodes/observe";
import { failureOf, forever, gate, raise, range, settle } from "../support/async.js";

const named = (id: string, ...dependsOn: string[]): DagStep => ({ id, dependsOn, run: () => id });
const failing = (id: string, ...dependsOn: string[]): DagStep => ({
  ...named(id, ...dependsOn),
  run: () => raise(new Error(`${id} broke`)),
});
const echo = (input: unknown): unknown => input;

describe("scheduling", () => {
  it("starts a step the moment its own dependencies are done", async () => {
    const hold = gate<string>();
    const { outputs } = await orchestrate([
      { id: "slow", run: () => hold.opened },
      named("a"),
      named("b", "a"),
      { id: "c", dependsOn: ["b"], run: () => hold.open("freed by c") },
    ]);
    expect(outputs.slow).toBe("freed by c");
  });

  it.each([
    [3, 3],
    [undefined, 100],
  ])("with a concurrency of %s runs %i steps at once", async (concurrency, most) => {
    const hold = gate();
    let started = 0;
    const run = () => (started++, hold.opened);
    const running = orchestrate(
      range(100).map((index) => ({ id: `s${index}`, run })),
      { concurrency },
    );
    await settle(20);
    expect(started).toBe(most);
    hold.open();
    expect((await running).status).toBe("succeeded");
    expect(started).toBe(100);
  });

  it("succeeds with no steps, and takes any text as an id", async () => {
    expect(await orchestrate([])).toEqual({ status: "succeeded", outputs: {}, steps: [] });
    const ids = ["start", "__proto__", "default", "constructor", "2", "1", "a/b"];
    const last: DagStep = {
      id: "last",
      dependsOn: [...ids, "2"],
      input: ({ outputs }) => outputs,
      run: echo,
    };
    const { outputs, steps } = await orchestrate([last, ...ids.map((id) => named(id))]);
    expect(steps.map(({ id }) => id)).toEqual(["last", ...ids]);
    expect(new Map(Object.entries(outputs.last as object))).toEqual(new Map(ids.map((id) => [id, id])));
    expect(Object.keys(outputs)).toHaveLength(8);
  });

  it("agrees with a plain model on random graphs with random failures", async () => {
    const shapes = fc.array(fc.record({ fails: fc.nat(5), turns: fc.nat(2), links: fc.array(fc.nat(30)) }), {
      maxLength: 14,
    });
    const property = fc.asyncProperty(shapes, fc.constantFrom(1, 2, Infinity), async (shape, concurrency) => {
      const ancestors: Set<string>[] = [];
      const statuses: string[] = [];
      const calls: string[] = [];
      const steps = shape.map(({ fails, turns, links }, index): DagStep => {
        const before = links.filter((link) => link < index);
        ancestors.push(new Set(before.flatMap((link) => [`s${link}`, ...(ancestors[link] ?? [])])));
        const isSkipped = before.some((link) => statuses[link] !== "succeeded");
        statuses.push(isSkipped ? "skipped" : fails === 0 ? "failed" : "succeeded");
        return {
          id: `s${index}`,
          dependsOn: before.map((link) => `s${link}`),
          input: ({ outputs }) => shape.map((_, other) => `s${other}`).filter((id) => id in outputs),
          async run(seen) {
            calls.push(`s${index}`);
            await settle(turns);
            return fails === 0 ? raise("broke") : seen;
          },
        };
      });
      const result = await orchestrate(steps.toReversed(), { concurrency });
      expect(result.steps.map(({ status }) => status).reverse()).toEqual(statuses);
      expect(result.status).toBe(statuses.includes("failed") ? "failed" : "succeeded");
      expect(calls).toHaveLength(statuses.filter((status) => status !== "skipped").length);
      for (const [id, seen] of Object.entries(result.outputs)) {
        expect(new Set(seen as string[])).toEqual(ancestors[Number(id.slice(1))]);
      }
    });
    await fc.assert(property, { seed: 3, numRuns: 200 });
  });

  it("runs a chain of 20,000 steps that each read the first one's output", async () => {
    const steps = range(20_000).map((index): DagStep => ({
      id: `s${index}`,
      dependsOn: index > 0 ? [`s${index - 1}`] : [],
      input: ({ outputs }) => (index > 0 ? outputs.s0 : "first"),
      run: echo,
    }));
    expect(new Set(Object.values((await orchestrate(steps)).outputs))).toEqual(new Set(["first"]));
  });
});

describe("inputs", () => {
  it("are a value, a function's result, or the DAG's own", async () => {
    const { outputs } = await orchestrate(
      [
        { id: "value", input: null, run: echo },
        { id: "made", input: async ({ input }) => `${String(input)}!`, run: echo },
        { id: "own", dependsOn: ["value"], run: echo },
      ],
      { input: "hi" },
    );
    expect(outputs).toEqual({ value: null, made: "hi!", own: "hi" });
  });

  it("are copied for each run where they are a value, unless that is shared", async () => {
    const [list, table] = [[] as number[], share<number[]>([])];
    const run = (input: number[]) => input.push(0);
    const flow = dag([
      { id: "first", input: list, run },
      { id: "second", input: list, run, dependsOn: ["first"] },
      { id: "table", input: table, run },
    ]);
    await flow.run();
    expect([(await flow.run()).outputs, list]).toEqual([{ first: 1, second: 2, table: 2 }, []]);
  });

  it.each([
    [
      "other",
      'Step "b" reads the output of "other", which it does not depend on. Add that to its dependsOn.',
    ],
    ["typo", `Step "b" reads the output of "typo", which is no step's id.`],
  ])("fail their step at once if they read the output of %s", async (id, message) => {
    const input: DagStep["input"] = async ({ outputs }) => (await settle(), outputs[id]);
    const { steps } = await orchestrate([
      named("other"),
      named("a"),
      { ...named("b", "a"), input, maxAttempts: 3 },
    ]);
    expect(steps[2]).toMatchObject({ status: "failed", attempts: 1, error: new UsageError(message) });
  });

  it("may hand the outputs on inside another object", async () => {
    const input: DagStep["input"] = ({ outputs }) => ({ outputs });
    const { outputs } = await orchestrate([named("a"), { ...named("b", "a"), input, run: echo }]);
    expect(outputs.b).toEqual({ outputs: { a: "a" } });
    expect(JSON.stringify(outputs.b)).toBe('{"outputs":{"a":"a"}}');
  });

  it("show as a plain record of the ancestors' outputs", async () => {
    const look: DagStep["input"] = ({ outputs }) => [{ ...outputs }, inspect(outputs), "other" in outputs];
    const steps = [
      named("other"),
      named("a"),
      named("b", "a"),
      { ...named("c", "b"), input: look, run: echo },
    ];
    expect((await orchestrate(steps)).outputs.c).toEqual([{ a: "a", b: "b" }, "{ b: 'b', a: 'a' }", false]);
  });

  it.each([undefined, 1000])(
    "refuse any other step in ctx.inputs, with the timeout %s",
    async (timeoutMs) => {
      const reading = (id: string, other: string, ...dependsOn: string[]): DagStep => ({
        id,
        dependsOn,
        timeoutMs,
        run: async (_, ctx) => (await settle(), ctx.inputs[other]),
      });
      const { steps, outputs } = await orchestrate([
        named("a"),
        reading("b", "a", "a"),
        reading("root", "a"),
        reading("far", "a", "b"),
        { id: "all", dependsOn: ["b"], timeoutMs, run: (_, ctx) => ctx.inputs },
        { id: "made", dependsOn: ["b"], timeoutMs, input: ({ outputs }) => outputs.a, run: echo },
      ]);
      expect(structuredClone(outputs)).toEqual({ a: "a", b: "a", all: { b: "a" }, made: "a" });
      for (const { error } of steps.slice(2, 4)) expect(String(error)).toContain('Add "a" to its dependsOn');
    },
  );

  it("have exactly the steps upstream, in any graph and order of asking", async () => {
    const graphs = fc.array(fc.array(fc.nat(), { maxLength: 3 }), {
      minLength: 1,
      maxLength: 40,
      size: "max",
    });
    const property = fc.asyncProperty(graphs, fc.boolean(), async (links, isReversed) => {
      const ids = links.map((_, index) => `s${index}`);
      const upstream: Record<string, string[]> = {};
      const steps = links.map((choices, index): DagStep => {
        const dependsOn = index === 0 ? [] : choices.map((choice) => `s${choice % index}`);
        upstream[`s${index}`] = ids.filter((id) =>
          dependsOn.some((direct) => direct === id || upstream[direct]?.includes(id)),
        );
        return {
          id: `s${index}`,
          dependsOn,
          input: ({ outputs }) => ids.filter((id) => id in outputs),
          run: echo,
        };
      });
      expect((await orchestrate(isReversed ? steps.reverse() : steps)).outputs).toEqual(upstream);
    });
    await fc.assert(property, { seed: 5, numRuns: 150 });
  });

  it("leave the dependencies' outputs in ctx.input and ctx.inputs", async () => {
    const run = (_input: unknown, ctx: Context) => [ctx.input, ctx.inputs];
    const { outputs } = await orchestrate([named("a"), { id: "b", dependsOn: ["a"], run, timeoutMs: 9999 }]);
    expect(outputs.b).toEqual(["a", { a: "a" }]);
  });
});

describe("failures", () => {
  it("skip what depends on them, with no event or limiter slot, while the rest goes on", async () => {
    const started: string[] = [];
    const limiter = { acquire: forever };
    const result = await orchestrate(
      [{ ...named("far", "near", "fine"), limiter }, named("near", "bad"), failing("bad"), named("fine")],
      { onEvent: (event) => event.type === "node:start" && started.push(event.node) },
    );
    const skipped = { status: "skipped", attempts: 0, durationMs: 0 };
    const skippedReason = 'It depends on "bad", which failed.';
    const durationMs = expect.any(Number);
    expect(result).toEqual({
      status: "failed",
      outputs: { fine: "fine" },
      steps: [
        { id: "far", ...skipped, skippedReason },
        { id: "near", ...skipped, skippedReason },
        { id: "bad", status: "failed", attempts: 1, durationMs, error: new Error("bad broke") },
        { id: "fine", status: "succeeded", attempts: 1, durationMs },
      ],
    });
    expect(started).toEqual(["start", "bad", "fine"]);
  });

  it.each<[string, Partial<DagStep>, number, RegExp]>([
    ["an input that throws", { input: () => raise(new Error("no input")) }, 2, /no input/],
    ["an isValid that throws", { isValid: () => raise(new Error("no check")) }, 2, /no check/],
    ["an async isValid that refuses", { isValid: async () => false }, 2, /"a" is invalid/],
    ["an attempt's timeout", { run: forever, timeoutMs: 5 }, 2, /timed out/],
    ["a PermanentError", { run: () => raise(new PermanentError("gone")) }, 1, /gone/],
    ["a misuse inside it", { run: async () => raise(new UsageError("no key")) }, 1, /no key/],
    ["a thrown undefined", { run: () => raise(undefined) }, 2, /undefined/],
  ])("of a step include %s", async (_what, changes, attempts, message) => {
    const events: FlowEvent[] = [];
    const { steps } = await orchestrate([{ ...named("a"), maxAttempts: 2, ...changes }, named("b")], {
      onEvent: (event) => events.push(event),
    });
    expect(events.filter(({ type }) => type === "node:fallback")).toMatchObject([{ node: "a", attempts }]);
    expect(steps).toMatchObject([{ status: "failed", attempts }, { status: "succeeded" }]);
    expect(String(steps[0]?.error)).toMatch(message);
  });

  it("are retried until an output is valid, and the duration spans the attempts", async () => {
    const { outputs, steps } = await orchestrate([
      { id: "a", run: (_, ctx) => ctx.attempt, isValid: (n) => n === 3, maxAttempts: 5, waitMs: 10 },
    ]);
    expect([outputs.a, steps[0]?.attempts]).toEqual([3, 3]);
    expect(steps[0]?.durationMs).toBeGreaterThan(15);
  });

  it("of the whole run reject: an abort with its reason, and the timeout", async () => {
    const cancel = new AbortController();
    const run = (_: unknown, ctx: Context) => sleep(60_000, undefined, { signal: ctx.signal });
    const running = orchestrate([{ id: "a", run }], { signal: cancel.signal });
    cancel.abort("stop");
    await expect(running).rejects.toBe("stop");
    expect(await failureOf(orchestrate([{ id: "a", run }], { timeoutMs: 5 }))).toBeInstanceOf(TimeoutError);
  });

  it.each<[unknown[], string]>([
    [[named("a"), named("a")], 'Duplicate step id "a"'],
    [[named("a", "b")], 'Step "a" depends on the unknown step "b"'],
    [[named("a", "a")], "cycle: a -> a"],
    [[named("a", "b"), named("b", "c"), named("c", "a")], "cycle: a -> b -> c -> a"],
    [[{ id: "a" }], "needs both an id and a run"],
    [[{ id: "a", run: {} }], "run must be a function or an agent"],
    [[{ ...named("a"), retries: 2 }], 'Use "maxAttempts"'],
    [[{ ...named("a"), dependsOn: "b" }], "dependsOn must be a list of ids"],
    [[null], "The step at index 1"],
  ])("in the steps themselves are refused before any runs: %#", async (steps, message) => {
    let hasRun = false;
    const all = [{ id: "first", run: () => (hasRun = true) }, ...(steps as DagStep[])];
    await expect(orchestrate(all)).rejects.toThrow(message);
    expect(hasRun).toBe(false);
  });
});

describe("dag()", () => {
  it("serves overlapping runs", async () => {
    const flow = dag([
      { id: "a", run: (ms: number) => sleep(ms, ms) },
      { id: "b", dependsOn: ["a"], input: ({ outputs }) => outputs.a, run: echo },
    ]);
    const results = await Promise.all([9, 1, 5].map((ms) => flow.run(ms)));
    expect(results.map(({ outputs }) => outputs.b)).toEqual([9, 1, 5]);
  });

  it("is a node that takes ctx.input, hands on its result, and can route on failure", async () => {
    class Report extends AsyncNode {
      exec(_params: unknown, ctx: Context) {
        return { by: this.name, result: ctx.input };
      }
    }
    const inner = dag([{ id: "a", run: echo, isValid: Boolean }, named("b")]);
    inner.next(new Report({ name: "usual" }));
    const flow = new AsyncFlow(inner);
    await expect(flow.run({}, { input: 0 })).rejects.toThrow(
      'Step "a" failed: The output of step "a" is invalid',
    );
    inner.onError().to(new Report({ name: "rescue" }));
    expect(await flow.run({}, { input: 0 })).toMatchObject({ by: "rescue", result: expect.any(NodeError) });
    inner.on("failed").to(new Report({ name: "alarm" }));
    expect(await flow.run({}, { input: 0 })).toMatchObject({ by: "alarm" });
    expect(await flow.run({}, { input: 1 })).toMatchObject({ by: "usual", result: { outputs: { a: 1 } } });
  });

  it('ends its branch on success if only on("failed") is wired, but not if another label is', async () => {
    const job = dag([named("a")]);
    job.on("failed").to(new AsyncNode());
    expect(await new AsyncFlow(job).run()).toMatchObject({ status: "succeeded", outputs: { a: "a" } });
    const outer = new AsyncFlow(job);
    outer.on("succeeded").to(new AsyncNode());
    await expect(new AsyncFlow(outer).run()).rejects.toThrow('no edge for the action "succeeded"');
    job.on("success").end();
    await expect(new AsyncFlow(job).run()).rejects.toThrow('no edge for the action "succeeded"');
  });

  it.each([1, 2])("hands its status to the edges of a flow %i levels round it", async (levels) => {
    class Report extends AsyncNode {
      exec(_params: unknown, ctx: Context) {
        return [this.name, (ctx.input as { status: string }).status];
      }
    }
    const inner = new AsyncFlow(dag([{ id: "a", run: echo, isValid: Boolean }]));
    const wrapper = levels === 1 ? inner : new AsyncFlow(inner);
    wrapper.next(new Report({ name: "usual" }));
    wrapper.on("failed").to(new Report({ name: "alarm" }));
    const flow = new AsyncFlow(wrapper);
    expect(await flow.run({}, { input: 0 })).toEqual(["alarm", "failed"]);
    expect(await flow.run({}, { input: 1 })).toEqual(["usual", "succeeded"]);
  });

  it("takes the edge of the flow round it after a loop that has ended", async () => {
    const poll = defineNode({ post: (): string => "ready" });
    poll.route({ again: poll, ready: dag([{ id: "a", run: () => raise(new Error("red")) }]) });
    const job = new AsyncFlow(poll);
    job.on("failed").to(defineNode({ exec: () => "alarm" }));
    expect(await new AsyncFlow(job).run()).toBe("alarm");
  });

  it.each(["a post", "a later lap"])(
    "fails a flow whose failed edge %s would make it miss",
    async (cause) => {
      class Checks extends AsyncFlow {
        post() {}
      }
      const checks = dag([{ id: "a", run: (lap) => lap === 2 || raise(new Error("red")) }]);
      let lap = 0;
      const next = defineNode({ post: () => goto(++lap < 2 ? ["check", "more"] : ["check"], lap) });
      if (cause === "a later lap") next.route({ check: checks, more: next });
      const wrapper = new AsyncFlow(cause === "a post" ? new Checks(checks) : next);
      wrapper.next(defineNode({ exec: () => "published" }));
      wrapper.on("failed").end();
      await expect(new AsyncFlow(wrapper).run()).rejects.toThrow('Step "a" failed: red');
    },
  );

  it.each([0, 20])("takes the error edge round it if a branch beside it ends after %d ms", async (ms) => {
    const start = defineNode({});
    const checks = dag([{ id: "a", run: () => sleep(10).then(() => raise(new Error("red"))) }]);
    start.next([checks, defineNode({ exec: () => sleep(ms) })]);
    const job = new AsyncFlow(start);
    job.on("failed").end();
    job.onError().to(defineNode({ exec: (_params, { input }) => String(input) }));
    expect(await new AsyncFlow(job).run()).toContain('Step "a" failed: red');
  });

  it("shows a retry round its flow what the step has thrown", async () => {
    const error = new PermanentError("red");
    let calls = 0;
    const inner = new AsyncFlow(dag([{ id: "a", run: () => (calls++, raise(error)) }]));
    const outer = defineNode({ maxAttempts: 3, exec: (_params, parent) => inner.run({}, { parent }) });
    expect([await outer.run().catch(({ cause }: Error) => cause), calls]).toEqual([error, 1]);
  });

  it("fails a flow that it ends, a batch flow whatever its edges, and for a mistake even with an error edge", async () => {
    class Once extends AsyncBatchFlow {
      prep() {
        return [{}];
      }
    }
    const batch = new Once(dag([failing("a")]));
    batch.on("failed").end();
    const misused = dag([failing("a"), { id: "b", run: () => raise(new UsageError("no key")) }]);
    misused.onError().end();
    await expect(new AsyncFlow(dag([failing("a")])).run()).rejects.toThrow("a broke");
    await expect(new AsyncFlow(batch).run()).rejects.toThrow("a broke");
    await expect(new AsyncFlow(misused).run()).rejects.toThrow("no key");
  });

  it("gives its defaults to the steps alone", async () => {
    let slots = 0;
    const run = (_input: unknown, ctx: Context) => (ctx.attempt < 2 ? raise(new Error("again")) : 1);
    const defaults = { maxAttempts: 2, limiter: { acquire: async () => void slots++ } };
    const { steps } = await orchestrate(
      [
        { id: "a", run },
        { id: "b", run, maxAttempts: 1 },
      ],
      { defaults },
    );
    expect([slots, ...steps.map(({ status }) => status)]).toEqual([3, "succeeded", "failed"]);
  });

  it("finishes the steps in flight when it is drained, and starts no other", async () => {
    const drain = new AbortController();
    const ended: string[] = [];
    const first = async () => (drain.abort("drained"), await settle(), ended.push("a"));
    const steps = [
      { id: "a", run: first },
      { id: "b", dependsOn: ["a"], run: () => ended.push("b") },
    ];
    await expect(orchestrate(steps, { drain: drain.signal })).rejects.toBe("drained");
    expect(ended).toEqual(["a"]);
  });

  it("resumes with its steps listed in another order", async () => {
    const store = memoryStore();
    const cancel = new AbortController();
    const start = (steps: DagStep[], signal?: AbortSignal) =>
      durable(dag(steps), { store }).start("id", 0, { signal });
    const first = [named("a"), named("b", "a"), { ...named("c", "b"), run: () => cancel.abort("stop") }];
    await expect(start(first, cancel.signal)).rejects.toBe("stop");
    const { output } = await start([named("c", "b"), named("b", "a"), named("a")]);
    expect(output).toMatchObject({
      outputs: { a: "a", b: "b", c: "c" },
      steps: [{ id: "c" }, { id: "b" }, { id: "a" }],
    });
  });

  it("is drawn with its ids", () => {
    expect(toMermaid(dag([named("fetch"), named("store", "fetch")]))).toMatch(/fetch[^]*store[^]*-->/);
  });

  it("resumes with its outputs and its failed and skipped steps", async () => {
    const store = memoryStore();
    const calls: string[] = [];
    const cancel = new AbortController();
    const interrupt = async () => {
      await settle(20);
      cancel.abort("interrupted");
    };
    const start = (pause: () => unknown, signal?: AbortSignal) => {
      const steps: DagStep[] = [
        failing("bad"),
        named("skipped", "bad"),
        named("a"),
        named("b", "a"),
        { id: "c", dependsOn: ["b"], run: pause },
        { id: "d", dependsOn: ["c"], input: ({ outputs, input }) => [outputs.a, input], run: echo },
      ];
      const onEvent = (event: { type: string; node: string }) =>
        event.type === "node:start" && calls.push(event.node);
      return durable(dag(steps), { store }).start("id", "given", { signal, onEvent });
    };
    await expect(start(interrupt, cancel.signal)).rejects.toBe("interrupted");
    calls.length = 0;
    expect((await start(() => "c")).output).toMatchObject({
      status: "failed",
      outputs: { a: "a", b: "b", c: "c", d: ["a", "given"] },
      steps: [{ status: "failed", error: { message: "bad broke" } }, { status: "skipped" }, {}, {}, {}, {}],
    });
    expect(calls).toEqual(["c", "d"]);
  });
});

it("does not validate an output that comes after its run was cancelled", async () => {
  const controller = new AbortController();
  const seen: unknown[] = [];
  const step: DagStep = {
    id: "a",
    run: () => controller.abort(),
    isValid: (output) => seen.push(output) > 0,
  };
  await failureOf(orchestrate([step], { signal: controller.signal }));
  await settle();
  expect(seen).toEqual([]);
});

describe("in a durable run", () => {
  it.each([new SyntaxError("Not JSON."), "Not JSON."])(
    "a step's inner runs start anew after its isValid has thrown %p",
    async (thrown) => {
      let drafts = 0;
      const draft = defineNode({ exec: () => ++drafts });
      const run = (_: unknown, parent: Context) => draft.run({}, { parent });
      const steps = dag([{ id: "a", run, isValid: (n) => n === 2 || raise(thrown) }]);
      const runs = durable(steps, { store: memoryStore() });
      expect((await runs.start("job")).output).toMatchObject({
        steps: [{ error: { message: expect.stringContaining("Not JSON.") } }],
      });
      expect((await runs.start("job")).output).toMatchObject({ outputs: { a: 2 } });
    },
  );

  it("a batch flow's list is not compared for steps that are not given it", async () => {
    const looksAt = async (count: number): Promise<number> => {
      let looks = 0;
      const row = new Proxy({ id: 0 }, { ownKeys: (target) => (looks++, Reflect.ownKeys(target)) });
      class Each extends AsyncBatchFlow {
        override prep(_shared: unknown, ctx: Context) {
          return ctx.input as object[];
        }
      }
      const load = defineNode({ exec: () => [row, ...range(count).map((id) => ({ id }))] });
      load.next(
        new Each(
          dag([
            { id: "a", input: 1, run: settle },
            { id: "b", input: ({ outputs }) => outputs.a, dependsOn: ["a"], run: settle },
          ]),
        ),
      );
      await durable(new AsyncFlow(load), { store: memoryStore() }).start("job", {});
      return looks;
    };
    expect(await looksAt(30)).toBe(await looksAt(3));
  });

  it.each<[string, DagStep["input"]]>([
    ["by default", undefined],
    ["from its input function", ({ input }) => input],
  ])("a change to the DAG's input that a step got %s is stored", async (_how, input) => {
    let isDown = true;
    const build = () =>
      dag([
        { id: "first", input: 1, run: settle },
        {
          id: "add",
          dependsOn: ["first"],
          input,
          run: async (list: number[]) => (await settle(), list.push(1)),
        },
        { id: "read", dependsOn: ["add"], run: (list: number[]) => (isDown ? raise("down") : [...list]) },
      ]);
    const store = memoryStore();
    await durable(build(), { store }).start("job", []);
    isDown = false;
    expect((await durable(build(), { store }).start("job")).output).toMatchObject({ outputs: { read: [1] } });
  });
});
