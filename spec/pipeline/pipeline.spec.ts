import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, jest } from "@jest/globals";
import {
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  defineNode,
  END,
  goto,
  TimeoutError,
  type Context,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { toMermaid } from "flow-nodes/observe";
import {
  createState,
  fork,
  merge,
  pipe,
  repeat,
  step,
  tool,
  type State,
  type Step,
} from "flow-nodes/pipeline";
import { failureOf, forever, gate, raise, range, settle } from "../support/async.js";

const add = (text: string, ms = 0): Step =>
  step(async (s) => (ms ? sleep(ms) : Promise.resolve()).then(() => s.update({ output: s.output + text })), {
    name: text,
  });
const say = (text: string): Step => step((s) => s.addMemory("user", text));
const set = (values: object): Step => step((s) => s.update({ data: { ...s.data, ...values } }));
const finish = step((s) => s.update({ done: true }));
const contents = ({ memory }: State): string[] => memory.map(({ content }) => content);

describe("pipe", () => {
  it("compiles with interfaces for its params and its data", async () => {
    interface Visit {
      user: string;
    }
    const visit = pipe(
      (s, { params }: Context<Visit>) => s.update({ data: params }),
      tool("user", (_input, { params }: Context<Visit>) => params.user),
    );
    const ada: Visit = { user: "Ada" };
    expect(await visit.run("", { params: ada })).toMatchObject({ data: ada, tools: ada });
    expect(createState({ data: ada }).data).toEqual(ada);
  });

  it("may use one step twice, in several pipelines, and in overlapping runs", async () => {
    const twice = step(async (s) => s.update({ input: await sleep(1, s.input + s.input) }));
    const both = pipe(
      twice,
      pipe(twice, (s) => s.update({ output: s.input })),
    );
    expect(await Promise.all([both.getOutput("a"), both.getOutput("b")])).toEqual(["aaaa", "bbbb"]);
    expect((await twice.run("c")).input).toBe("cc");
  });

  it("skips all that remains once done is set, with no event or limiter slot", async () => {
    const started: string[] = [];
    const limited = step((s) => s, { limiter: { acquire: forever } });
    const rest = pipe(limited, fork(add("b"), add("c")), merge(), add("d").repeat());
    const state = await pipe(add("a"), finish, rest).run("", {
      onEvent: (event) => event.type === "node:start" && started.push(event.node),
    });
    expect(state).toMatchObject({ output: "a", done: true });
    expect(started).toEqual(["a", "step"]);
  });

  it("goes on from the state in which a run ended, though that is done", async () => {
    const turn = pipe((s) => s.addMemory("user", s.input), finish);
    const first = await turn.run("one");
    expect(contents(await turn.run(first.update({ input: "two" })))).toEqual(["one", "two"]);
    expect(contents(first)).toEqual(["one"]);
  });

  it.each<[string, () => Step, string | RegExp]>([
    ["a fork at the end", () => pipe(add("a"), fork(add("b"))), "A fork has no merge"],
    ["a step between fork and merge", () => pipe(fork(add("a")), add("b"), merge()), "A fork has no merge"],
    ["an open fork in a branch", () => pipe(fork(fork(add("a"))), merge()), "A fork has no merge"],
    ["a merge alone", () => pipe(add("a"), merge()), "A merge has no fork"],
    ["a step that returns nothing", () => step(function tidy() {} as never), /"tidy".*must return a state/],
    ["a spread state", () => step((async (s: State) => ({ ...s })) as never), "must return a state"],
    [
      "a reducer without a state",
      () => pipe(fork(finish), merge({ reducer: () => 1 as never })),
      /"merge".*a state/,
    ],
    ["no steps", () => pipe(), "needs at least one step"],
    ["a list of steps", () => fork([finish] as never), "Spread the list"],
    ["an unknown mode", () => merge({ mode: "custom" as never }), '"concat", "first" or "last"'],
    ["a foreign option", () => repeat(finish, { max_loop: 1 } as never), 'Use "maxLoop"'],
  ])("refuses %s", async (_what, build, message) => {
    expect((await failureOf(() => build().run(""))).message).toMatch(message);
  });

  it("retries by the node options, and takes a signal and a timeout", async () => {
    const flaky = tool("flaky", (input, ctx) => (ctx.attempt < 2 ? raise("down") : input), {
      maxAttempts: 2,
    });
    expect((await flaky.run("up")).tools).toEqual({ flaky: "up" });
    await expect(tool("search", () => raise("down")).run()).rejects.toThrow(/"search".*down/);
    await expect(flaky.run("", { signal: AbortSignal.abort("stop") })).rejects.toBe("stop");
    expect(await failureOf(step(forever).run("", { timeoutMs: 5 }))).toBeInstanceOf(TimeoutError);
  });

  it("prints a trace to stderr, and still tells onEvent", async () => {
    const printed: unknown[] = [];
    const types: string[] = [];
    const spies = [
      jest.spyOn(process.stderr, "write").mockImplementation((text) => printed.push(text) > 0),
      jest.spyOn(console, "error").mockImplementation((text) => printed.push(text)),
    ];
    await pipe(add("tidy"), add("answer")).run("", { trace: true, onEvent: ({ type }) => types.push(type) });
    for (const spy of spies) spy.mockRestore();
    expect(printed.join("")).toMatch(/tidy[^]*answer/);
    expect(types).toHaveLength(6);
  });
});

describe("repeat", () => {
  const isLong = (length: number) => (s: State) => s.output.length >= length;

  it("ends only the loop on done", async () => {
    const body = pipe(add("a"), (s) => s.update({ done: isLong(3)(s) }), add("b"));
    expect(await pipe(body.repeat(), add("!")).run()).toMatchObject({ output: "aba!", done: false });
  });

  it("asks until after each lap, and then done ends the whole pipeline", async () => {
    expect(await repeat(add("a"), { until: async () => true }).getOutput()).toBe("a");
    const loop = repeat(pipe(add("a"), finish), { until: async () => false });
    expect(await pipe(loop, add("!")).run()).toMatchObject({ output: "a", done: true });
  });

  it("allows maxLoop laps, and fails on one more", async () => {
    expect(await repeat(add("a"), { until: isLong(1500), maxLoop: 1500 }).getOutput()).toHaveLength(1500);
    await expect(repeat(add("a"), { until: isLong(4), maxLoop: 3 }).run()).rejects.toThrow(
      /3 times.*repeat\(\) a higher maxLoop/,
    );
    await expect(add("a").repeat().run()).rejects.toThrow("1000 times");
  });

  it("counts an inner loop's laps anew each time", async () => {
    const inner = repeat(add("a"), { until: (s) => s.output.endsWith("aa"), maxLoop: 2 });
    expect(await repeat(pipe(inner, add("|")), { until: isLong(9) }).getOutput()).toBe("aa|aa|aa|");
  });

  it("holds forks, whose branches may loop and fork again", async () => {
    const inner = pipe(fork(say("b"), pipe(add("y", 1).repeat({ until: () => true }), say("c"))), merge());
    const body = pipe(fork(pipe(add("x", 3), say("a")), inner, say("d")), merge());
    expect(contents(await repeat(body, { until: (s) => s.memory.length > 8 }).run()).join("")).toBe(
      "abcdabcdabcd",
    );
  });
});

describe("fork and merge", () => {
  it("run branches in parallel, and join their work in fork order", async () => {
    const hold = gate();
    const waiting = pipe(
      tool("a", () => hold.opened.then(() => 1)),
      say("one"),
      add("A"),
      set({ kept: 2, both: "yes" }),
    );
    const freeing = pipe(
      say("two"),
      add("B"),
      set({ both: "yes" }),
      tool("b", () => (hold.open(), 2)),
    );
    const start = createState({ input: "in", data: { kept: 1, old: [1] } }).addMemory("user", "two");
    const state = await pipe(fork(waiting, freeing, say("three")), merge()).run(start);
    expect(state).toMatchObject({ input: "in", output: "A\nB", tools: { a: 1, b: 2 }, done: false });
    expect(state.data).toEqual({ kept: 2, old: [1], both: "yes" });
    expect(contents(state)).toEqual(["two", "one", "two", "three"]);
  });

  it("take the first branch, the last, or what a reducer makes", async () => {
    const open = pipe(add("m"), fork(add("a", 3), add("b")));
    const reducer = async (branches: State[], main: State) =>
      main.update({ output: [...branches, main].map(({ output }) => output).join() });
    const merges = [merge({ mode: "first" }), merge({ mode: "last" }), merge({ reducer })];
    expect(await Promise.all(merges.map((end) => pipe(open, end).getOutput()))).toEqual([
      "ma",
      "mb",
      "ma,mb,m",
    ]);
  });

  it("let the other branches finish when one is done, and then skip the rest", async () => {
    const state = await pipe(fork(pipe(add("a"), finish, add("x")), add("b", 2)), merge(), add("y")).run();
    expect(state).toMatchObject({ output: "a\nb", done: true });
  });
});

describe("a pipeline among flows", () => {
  it("copies and stores a parallel batch flow's input once a run, not once a pass", async () => {
    const inputs = new Set<unknown>();
    class Each extends AsyncParallelBatchFlow {
      override prep(_: unknown, ctx: Context) {
        return ctx.input as object[];
      }
    }
    const each = new Each(step((s) => (inputs.add(s.input), s)));
    const input = range(50).map((id) => ({ id }));
    await each.run({}, { input });
    input.pop();
    await durable(each, { store: memoryStore() }).start("job", {}, { input });
    expect([...inputs]).toEqual([[...input, { id: 49 }], input]);
  });

  it("takes ctx.input, hands on its state, and can route on done", async () => {
    class Report extends AsyncNode {
      exec(_params: unknown, ctx: Context) {
        return [this.name, (ctx.input as State).output];
      }
    }
    const first = step((s) => s.update({ output: s.input, done: s.input === "stop" }));
    first.next(add("!")).next(new Report({ name: "usual" }));
    first.on("done").to(new Report({ name: "early" }));
    const flow = new AsyncFlow(first);
    expect(await flow.run({}, { input: "go" })).toEqual(["usual", "go!"]);
    expect(await flow.run({}, { input: "stop" })).toEqual(["early", "stop"]);
  });

  it.each<[string, (next: Step) => Step]>([
    ["a step", (next) => next],
    ["a loop", (next) => repeat(next, { until: () => true })],
    ["a fork", (next) => pipe(fork(next, set({})), merge())],
  ])("skips %s that a done state reaches by next, and runs it by any other way", async (_what, wrap) => {
    const outputAfter = async (wire: (first: Step, second: Step) => unknown) => {
      const first = pipe(add("a"), finish);
      wire(first, pipe(wrap(add("b")), add("c")));
      return ((await new AsyncFlow(first).run()) as State).output;
    };
    const passOn = () => defineNode({ exec: (_, ctx) => ctx.input });
    expect(await outputAfter((first, second) => first.next(second))).toBe("a");
    expect(await outputAfter((first, second) => first.on("done").to(second))).toBe("abc");
    expect(await outputAfter((first, second) => first.next(passOn()).next(second))).toBe("abc");
    expect(await outputAfter((first, second) => first.next(new AsyncFlow(second)))).toBe("abc");
  });

  it("runs again, as far as done, when a loop brings its own state back", async () => {
    const [first, skipped] = [pipe(add("a"), finish), add("x")];
    const check = defineNode({
      exec: (_, ctx) => (ctx.input as State).output,
      post: (_shared, _prepared, output, ctx) => (output.length < 3 ? goto("again", ctx.input) : "end"),
    });
    first.next(skipped).on("done").to(check);
    check.route({ again: first, end: END });
    expect(await new AsyncFlow(first).run()).toBe("aaa");
  });

  it.each<[string, (a: Step, b: Step) => Step]>([
    ["a pipe", (a, b) => pipe(a.next(b), add("c"))],
    ["a fork", (a, b) => pipe(fork(a.next(b), add("c")), merge())],
    ["a loop", (a, b) => a.next(b).repeat()],
    ["a pipe, with an error edge", (a, b) => (b.onError().to(a), pipe(b))],
  ])("refuses a step in %s if no flow follows its edges", async (_where, build) => {
    await expect(build(add("a"), add("b")).run()).rejects.toThrow('The step "b" has edges');
  });

  it("lets a step that is wired in a flow be part of a pipe too", async () => {
    const [a, b, c] = [add("a"), add("b"), add("c")];
    const piped = pipe(c, b, a);
    a.next(b).next(c);
    const flow = new AsyncFlow(a);
    expect(await piped.getOutput()).toBe("cba");
    expect(await flow.run()).toMatchObject({ output: "abc" });
  });

  it("lets a step be wired both alone and inside a pipe, before their flow is made", async () => {
    const [a, b] = [add("a"), add("b")];
    a.next(b).next(pipe(b, a));
    expect(await new AsyncFlow(a).run()).toMatchObject({ output: "abba" });
  });

  it("gets both states at a join, though the first is done", async () => {
    const start = add("s");
    start.next([pipe(finish), add("b")]).next(step((s) => s.update({ output: Object.keys(s.input).join() })));
    expect(await new AsyncFlow(start).run()).toMatchObject({ output: "pipeline2,pipeline3" });
  });

  it("has the same objects in its branches and at the fork, however often it is resumed", async () => {
    const failures = new Set(["first", "second"]);
    const flaky = (name: string) =>
      step(async (s) => (await settle(), failures.delete(name) ? raise(new Error(name)) : s));
    const trim = step((s) => s.update({ memory: s.memory.slice(1) }));
    const flow = pipe(
      say("old"),
      say("kept"),
      set({ rows: [{ n: 1 }], byId: new Map([[1, {}]]) }),
      fork(pipe(trim, say("a")), pipe(flaky("first"), set({ more: 1 }), flaky("second"), say("b"))),
      merge({
        reducer: (all, main) =>
          main.update({
            memory: [...new Set([main, ...all].flatMap(({ memory }) => memory))],
            output: `${all.every(({ data }) => data.rows === main.data.rows && data.byId === main.data.byId)}`,
          }),
      }),
    );
    const store = memoryStore();
    for (const name of [...failures])
      await expect(durable(flow, { store }).start("id")).rejects.toThrow(name);
    for (let count = 0; count < 2; count++) {
      const state = (await durable(flow, { store }).start("id")).output as State;
      expect([state.output, ...contents(state)]).toEqual(["true", "old", "kept", "a", "b"]);
      expect(() => (state.data.byId as Map<number, object>).clear()).toThrow("immutable");
    }
  });

  it("takes its error edge, and the flow's defaults for its own steps alone", async () => {
    let slots = 0;
    const defaults = { maxAttempts: 2, limiter: { acquire: async () => void slots++ } };
    const broken = pipe(fork(add("a").repeat({ until: () => true })), merge(), () =>
      raise(new Error("down")),
    );
    broken.onError().end();
    expect(await new AsyncFlow(broken, { defaults }).run()).toMatchObject({ attempts: 2 });
    expect(slots).toBe(3);
  });

  it("is drawn with its steps' names", () => {
    const drawn = toMermaid(pipe(add("tidy"), fork(add("left"), add("right").repeat()), merge()));
    for (const name of ["tidy", "fork", "left", "repeat", "right", "until", "merge"])
      expect(drawn).toContain(name);
  });

  it.each(range(8))("resumes to the same state after an interruption at step %i", async (failAt) => {
    const build = (failAt: number) => {
      let position = 0;
      const guarded = (work: (s: State) => State) =>
        step(async (s) => {
          if (position++ === failAt) await settle().then(() => raise(new Error("interrupted")));
          expect(Object.isFrozen(s.data)).toBe(true);
          if (s.data.at) expect(() => (s.data.at as Date).setTime(1)).toThrow("immutable");
          return work(s);
        });
      const note = (text: string) => guarded((s) => s.addMemory("user", text));
      const put = (data: object) => guarded((s) => s.update({ data: { ...s.data, ...data } }));
      const lap = repeat(note("lap"), { until: (s) => s.memory.length > 4 });
      const branches = fork(pipe(put({ list: [2] }), note("left")), pipe(note("first"), put({ other: 1 })));
      return pipe(put({ list: [1], at: new Date(0) }), note("first"), branches, merge(), lap);
    };
    const store = memoryStore();
    await expect(durable(build(failAt), { store }).start("id", "Hi")).rejects.toThrow("interrupted");
    const resumed = (await durable(build(-1), { store }).start("id")).output as State;
    expect(resumed.toJSON()).toEqual((await build(-1).run("Hi")).toJSON());
    expect(resumed.data.list).toEqual([2]);
  });

  it("freezes and merges data that is nested deeper than the call stack", async () => {
    type Link = { inner?: Link; leaf?: number };
    const chain = (leaf: number) => range(30_000).reduce<Link>((inner) => ({ inner }), { leaf });
    const put = (leaf: number) => step((s) => s.update({ data: { chain: chain(leaf) } }));
    const { data } = await pipe(put(1), fork(put(2), put(1)), merge()).run();
    let link = data.chain as Link;
    while (link.inner) link = link.inner;
    expect([link, Object.isFrozen(link)]).toEqual([{ leaf: 2 }, true]);
  });

  it("can be built up one pipe at a time, with a fork and its merge in different ones", async () => {
    const count = step((s) => s.update({ output: `${Number(s.output) + 1}` }));
    const steps = [...range(20_000).map(() => count), fork(count, count), merge()];
    expect(await steps.reduce((earlier, next) => pipe(earlier, next)).getOutput()).toBe("20001\n20001");
  });
});
