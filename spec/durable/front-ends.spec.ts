import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  share,
  type AsyncNode,
  type Context,
  type Wirable,
} from "flow-nodes";
import { dag, type DagResult } from "flow-nodes/dag";
import { durable, memoryStore } from "flow-nodes/durable";
import { fork, merge, pipe, repeat, step } from "flow-nodes/pipeline";
import { DYNAMIC, goto, node, Workflow } from "flow-nodes/workflow";
import { raise, settle } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { afterEveryCut, expectAsPlain } from "./interrupt.js";

type Notes = { laps: number; notes: string[] };

class Research extends Workflow<Notes> {
  @node({ start: true, goto: DYNAMIC, targets: ["papers", "experts", "report"] })
  decide() {
    return ++this.state.laps > 2 ? goto("report") : goto(["papers", "experts"], this.state.laps);
  }
  @node({ goto: "gather" })
  async papers(lap: number, ctx: Context) {
    await ctx.lock(() => this.state.notes.push(`papers ${lap}`));
    await settle(2);
  }
  @node({ goto: "gather" })
  async experts(lap: number, ctx: Context) {
    await ctx.lock(() => this.state.notes.push(`experts ${lap}`));
  }
  @node({ goto: "decide" })
  gather() {
    this.state.notes.push("gathered");
  }
  @node()
  report() {
    this.state.notes.sort();
  }
}

describe("at whichever write it is interrupted", () => {
  const research = () => new Research({ state: { laps: 0, notes: [] } });
  const state = {
    laps: 3,
    notes: ["experts 1", "experts 2", "gathered", "gathered", "papers 1", "papers 2"],
  };

  it("a workflow ends with the same state", async () => {
    const ends = await afterEveryCut(research, () => "bees");
    expect(ends.length).toBeGreaterThan(8);
    for (const { shared, output } of ends) expect([shared, output]).toEqual([state, state]);
  });

  it("a workflow inside a flow ends with the same state", async () => {
    const makeFlow = () => {
      const start = asyncNode("Start");
      start.next(research()).next(asyncNode("Read", { exec: (_, ctx) => ctx.input }));
      return new AsyncFlow(start);
    };
    for (const { output } of await afterEveryCut(makeFlow, () => ({}))) expect(output).toEqual(state);
  });

  class Client {
    ask = (text: string) => `${text}?`;
  }

  class Interview extends Workflow<{ client?: Client; last?: object }> {
    client = new Client();
    post = { asked: [] as string[] };
    declare laps?: number;

    @node({ start: true, goto: DYNAMIC, timeoutMs: 60_000 })
    async ask(_input: unknown, ctx: Context) {
      this.laps = (this.laps ?? 0) + 1;
      await settle();
      this.post.asked.push(this.client.ask(`${ctx.index ?? ""}${this.laps}`));
      this.state = { ...this.state, last: this.post };
      return goto(this.laps < 3 ? "ask" : "end");
    }
    @node()
    end() {
      this.post.asked.push(this.state.client?.ask("bye") ?? "");
      delete this.state.client;
    }
  }

  const client = share(new Client());
  const asked = (pass = "") => ({ last: { asked: [`${pass}1?`, `${pass}2?`, `${pass}3?`, "bye?"] } });
  class Twice extends AsyncParallelBatchFlow {
    prep() {
      return [{}, {}];
    }
  }

  it.each<[string, (workflow: Interview) => Wirable, unknown]>([
    ["on its own", (workflow) => workflow, asked()],
    ["in a flow", (workflow) => new AsyncFlow(workflow), asked()],
    ["in passes that overlap", (workflow) => new Twice(workflow), [asked("0"), asked("1")]],
    [
      "as an inner run",
      (workflow) => asyncNode("Outer", { exec: (_, ctx) => workflow.run(0, { parent: ctx }) }),
      asked(),
    ],
  ])("a workflow %s has its fields back, and a state that it assigned", async (_place, place, expected) => {
    const ends = await afterEveryCut(
      () => place(new Interview({ state: { client } })),
      () => ({}),
    );
    expect(ends.length).toBeGreaterThan(3);
    for (const { output } of ends) expect(output).toEqual(expected);
  });

  it("a DAG's steps have one copy of a literal input", async () => {
    const makeDag = () => {
      const input = { seen: [] as number[], client };
      const run = ({ seen }: typeof input) => seen.push(seen.length);
      return dag(
        ["a", "b", "c"].map((id, index, ids) => ({ id, input, run, dependsOn: ids.slice(0, index) })),
      );
    };
    for (const { output } of await afterEveryCut(makeDag, () => undefined))
      expect((output as DagResult).outputs).toEqual({ a: 1, b: 2, c: 3 });
  });

  it("a DAG ends with the same failed and skipped steps", async () => {
    const makeDag = () =>
      dag([
        { id: "load", run: () => new Map([["n", 2]]) },
        { id: "broken", run: () => raise(new RangeError("no")), maxAttempts: 2 },
        { id: "after", run: () => 1, dependsOn: ["broken", "load"] },
        { id: "wait", run: () => settle(2), dependsOn: ["load"] },
        {
          id: "use",
          run: (input: unknown) => input,
          dependsOn: ["wait"],
          input: ({ outputs }) => outputs.load,
        },
      ]);
    for (const { output } of await afterEveryCut(makeDag, () => undefined)) {
      const { status, outputs, steps } = output as DagResult;
      expect([status, outputs.use]).toEqual(["failed", new Map([["n", 2]])]);
      expect(steps.map((step) => step.status)).toEqual([
        "succeeded",
        "failed",
        "skipped",
        "succeeded",
        "succeeded",
      ]);
      expect(steps[1]).toMatchObject({ attempts: 2, error: expect.any(RangeError) });
    }
  });

  it("a pipeline ends with the same state", async () => {
    const say = (word: string) =>
      step((s) => s.addMemory("assistant", word).update({ output: s.output + word }));
    const makePipe = () =>
      pipe(
        say("a"),
        fork(say("b"), say("c")),
        merge(),
        fork(
          (s) => s.update({ memory: s.memory.slice(1) }),
          (s) => s,
        ),
        merge(),
        repeat(say("d"), { until: (s) => s.memory.length > 4 }),
      );
    const expected = JSON.stringify(await makePipe().run("Hello"));
    for (const { output } of await afterEveryCut(makePipe, () => "Hello"))
      expect(JSON.stringify(output)).toBe(expected);
  });
});

describe("a DAG that has ended with a failed step", () => {
  it.each(["fetch", "clean"])(
    "refuses a new step behind it, where the failed one depends on %s",
    async (dependency) => {
      const [store, fetch] = [memoryStore(), { id: "fetch", run: () => 1 }];
      await durable(dag([fetch, { id: "save", dependsOn: ["fetch"], run: () => raise("dirty") }]), {
        store,
      }).start("job");
      const added = dag([
        fetch,
        { id: "clean", dependsOn: ["fetch"], run: () => 2 },
        { id: "save", dependsOn: [dependency as "fetch"], run: () => 3 },
      ]);
      await expect(durable(added, { store }).start("job")).rejects.toThrow('Step "clean" has been added');
    },
  );

  it("is not taken for another DAG with several first steps", async () => {
    const store = memoryStore();
    const runsOf = (...ids: string[]) =>
      durable(dag(ids.map((id) => ({ id, run: () => raise("down") }))), { store });
    await runsOf("charge", "invoice").start("job");
    await expect(runsOf("pack", "ship").start("job")).rejects.toThrow('belongs to the flow "dag/charge"');
  });

  it("runs its failed and skipped steps, and no others, at each start until they succeed", async () => {
    const calls: string[] = [];
    let failures = 2;
    const run = (id: string) => (input: unknown) => (calls.push(id), input);
    const makeDag = () =>
      dag([
        { id: "paid", run: run("paid") },
        { id: "aside", run: run("aside") },
        { id: "a/b", run: () => (failures-- > 0 ? raise(new Error("down")) : 2), dependsOn: ["paid"] },
        {
          id: "last",
          run: run("last"),
          dependsOn: ["a/b", "aside"],
          input: ({ outputs }) => ({ ...outputs }),
        },
      ]);
    const store = memoryStore();
    const runs = () => durable(makeDag(), { store });
    for (let count = 0; count < 2; count++)
      expect(await runs().start("job", 1)).toMatchObject({
        status: "completed",
        output: { status: "failed" },
      });
    expect(await runs().get("job")).toMatchObject({
      status: "failed",
      error: { message: 'Step "a/b" failed: down' },
      output: { outputs: { paid: 1, aside: 1 } },
    });
    for (let count = 0; count < 2; count++) {
      expect((await runs().start("job")).output).toMatchObject({
        status: "succeeded",
        outputs: { last: { paid: 1, aside: 1, "a/b": 2 } },
      });
    }
    expect(calls).toEqual(["paid", "aside", "last"]);
    expect(await runs().get("job")).toMatchObject({ status: "completed" });
  });

  it.each([1, 2])(
    "fails a flow %i levels round it, whose next start repeats only those steps",
    async (levels) => {
      const calls: string[] = [];
      let failures = 2;
      const run = (id: string) => () => (calls.push(id), id === "test" && failures-- > 0 ? raise("red") : id);
      const store = memoryStore();
      const start = () => {
        const steps = dag([
          { id: "build", run: run("build") },
          { id: "lint", run: run("lint") },
          { id: "test", run: run("test"), dependsOn: ["build"] },
          { id: "pack", run: run("pack"), dependsOn: ["test", "lint"] },
        ]);
        const first = levels === 1 ? steps : new AsyncFlow(steps);
        (first as typeof steps).next(asyncNode("Publish", { exec: run("publish") }));
        return durable(new AsyncFlow(first), { store }).start("job", {});
      };
      for (let count = 0; count < 2; count++)
        await expect(start()).rejects.toThrow('Step "test" failed: red');
      expect((await start()).status).toBe("completed");
      expect(calls).toEqual(["build", "lint", "test", "test", "test", "pack", "publish"]);
    },
  );
});

it.each(["alone", "in a flow"])(
  "keeps the failed step of an interrupted DAG %s until it has ended",
  async (where) => {
    const calls: string[] = [];
    const stop = new AbortController();
    const job = dag([
      { id: "charge", run: () => (calls.push("charge"), raise(new Error("Declined."))) },
      { id: "slow", run: () => (calls.push("slow"), settle(5).then(() => stop.abort("stopped"))) },
    ]);
    const runs = durable(where === "alone" ? job : new AsyncFlow(job), { store: memoryStore() });
    await expect(runs.start("job", {}, { signal: stop.signal })).rejects.toBe("stopped");
    await runs.start("job").catch(() => undefined);
    expect(calls.splice(0)).toEqual(["charge", "slow", "slow"]);
    await runs.start("job").catch(() => undefined);
    expect(calls).toEqual(["charge"]);
  },
);

it.each(["in a batch flow", "in a DAG's step", "in a fork"])(
  "repeats in one start the failed steps of all the DAGs that one's failure has cut off, %s",
  async (where) => {
    let isUp = false;
    const job = dag([
      { id: "charge", run: () => isUp || raise(new Error("Down.")) },
      { id: "slow", run: (_, { index = 0 }) => settle(5 + 5 * index) },
    ]);
    const prep = () => [{}, {}, {}];
    const batch = makeFlow<AsyncFlow>(AsyncParallelBatchFlow, job, { prep });
    const outer = dag([{ id: "all", run: (_, parent) => batch.run({}, { parent }) }]);
    const runs = durable(where === "in a DAG's step" ? outer : batch, { store: memoryStore() });
    await runs.start("job", {}).catch(() => undefined);
    expect((await runs.get("job"))?.status).toBe("failed");
    isUp = true;
    const { id } = where === "in a fork" ? await runs.fork("job", "fork") : { id: "job" };
    await runs.start(id);
    expect((await runs.get(id))?.status).toBe("completed");
  },
);

describe("a DAG before a question", () => {
  it.each(["failed", "error"])(
    "that took its %s edge does not try its step again at the answer",
    async (edge) => {
      let calls = 0;
      const steps = dag([{ id: "broken", run: () => raise(new Error(`call ${++calls}`)) }]);
      (edge === "failed" ? steps.on("failed") : steps.onError()).to(
        make<AsyncNode>(AskNode, "Review", { prep: (_, ctx) => ctx.input }),
      );
      const runs = durable(new AsyncFlow(steps), { store: memoryStore() });
      const [question] = (await runs.start("job")).questions;
      expect([(await runs.answer("job", question?.id ?? "", "seen")).output, calls]).toEqual(["seen", 1]);
    },
  );
});

it("brings back what a DAG's step did to an earlier output, direct or not, and to the DAG's input", async () => {
  const makeDag = () =>
    dag([
      { id: "load", run: (log: string[]) => (log.push("load"), [3, 1, 2]) },
      { id: "add", dependsOn: ["load"], run: (_, ctx) => void (ctx.input as number[]).push(0) },
      {
        id: "sort",
        dependsOn: ["add"],
        input: ({ outputs }) => outputs.load,
        run: (rows: number[]) => void rows.sort(),
      },
      { id: "read", dependsOn: ["sort"], input: ({ outputs, input }) => [input, outputs.load], run: String },
    ]);
  for (const { output } of await afterEveryCut(makeDag, () => []))
    expect((output as DagResult).outputs.read).toBe("load,0,1,2,3");
});

it("stores no field of a workflow that its run has not changed", async () => {
  class Keyed extends Workflow {
    key = "secret";
    @node({ start: true }) use() {
      this.state.length = this.key.length;
    }
  }
  const store = memoryStore();
  await durable(new Keyed(), { store }).start("job");
  const stored = JSON.stringify(await store.read("job", 0));
  expect([stored.includes("length"), stored.includes("secret")]).toEqual([true, false]);
});

it("refuses a write to the state beside a parallel method, outside ctx.lock", async () => {
  class Racing extends Workflow {
    @node({ start: true, goto: ["left", "right"] }) begin() {}
    @node() async left() {
      await settle();
      this.state.left = true;
    }
    @node() right() {
      return settle(20);
    }
  }
  for (const flow of [new Racing(), new AsyncFlow(new Racing())])
    await expect(durable(flow, { store: memoryStore() }).start("job")).rejects.toThrow(/left.*ctx.lock/);
});

it("refuses the option input where the input is the argument", async () => {
  const runs = durable(
    step((state) => state),
    { store: memoryStore() },
  );
  await expect(runs.start("job", undefined, { input: "hi" })).rejects.toThrow("not as the option input");
  expect(await runs.get("job")).toBeUndefined();
});

it.each([1, 2])(
  "takes back the writes of a DAG step's last attempt of %i, and keeps its inner runs",
  async (maxAttempts) => {
    let [isUp, charges] = [false, 0];
    const charge = asyncNode("Charge", { exec: () => ++charges });
    async function load(rows: { price: number }[], parent: Context) {
      if (parent.attempt < maxAttempts && !isUp) raise(new Error("busy"));
      await charge.run({}, { parent });
      for (const row of rows) row.price *= 100;
      return isUp ? rows : raise(new Error("down"));
    }
    const steps = dag([
      { id: "extract", run: () => [{ price: 10 }] },
      { id: "load", dependsOn: ["extract"], input: ({ outputs }) => outputs.extract, run: load, maxAttempts },
    ]);
    const runs = durable(steps, { store: memoryStore() });
    expect(((await runs.start("job")).output as DagResult).status).toBe("failed");
    isUp = true;
    expect([((await runs.start("job")).output as DagResult).outputs.load, charges]).toEqual([
      [{ price: 1000 }],
      1,
    ]);
  },
);

it.each(["failed", "error"])(
  "keeps the writes of a DAG step whose failure takes the %s edge",
  async (edge) => {
    const make = (_input: unknown, { local }: Context) => ((local.made = ["vm"]), raise(new Error("down")));
    const steps = dag([{ id: "make", run: make }]);
    (edge === "failed" ? steps.on("failed") : steps.onError()).to(
      asyncNode("CleanUp", { exec: (_, { local }) => local.made }),
    );
    for (const { output } of await afterEveryCut(
      () => new AsyncFlow(steps),
      () => ({}),
    ))
      expect(output).toEqual(["vm"]);
  },
);

it("makes the inner runs of a DAG step anew when isValid has refused their outcome", async () => {
  let drafts = 0;
  const draft = asyncNode("Draft", { exec: () => ++drafts });
  const steps = dag([
    { id: "write", run: (_: unknown, parent: Context) => draft.run({}, { parent }), isValid: (n) => n === 2 },
  ]);
  const runs = durable(steps, { store: memoryStore() });
  expect((await runs.start("job")).output).toMatchObject({ status: "failed" });
  expect((await runs.start("job")).output).toMatchObject({ outputs: { write: 2 } });
});

it("does not store what a failed prep has taken, inside a DAG's step", async () => {
  let isUp = false;
  const take = asyncNode("Take", {
    async prep(jobs: string[]) {
      const job = jobs.shift();
      await settle(1);
      return isUp ? job : raise("down");
    },
    exec: (job) => job,
  });
  const run = (_input: unknown, parent: Context<unknown>) => take.run(["a", "b"], { parent });
  const runs = durable(dag([{ id: "work", run }]), { store: memoryStore() });
  await expect(runs.start("job")).rejects.toThrow("written before its first await");
  isUp = true;
  expect((await runs.start("job")).output).toMatchObject({ outputs: { work: "a" } });
});

it("does not repeat, for an answer, a DAG's step that has thrown an error of an unlisted class", async () => {
  class HttpError extends Error {}
  let calls = 0;
  const steps = dag([
    { id: "fetch", run: () => raise(new HttpError(`call ${++calls}`)) },
    { id: "ask", run: (_input, parent) => new AskNode().run({}, { parent }) },
  ]);
  const runs = durable(steps, { store: memoryStore() });
  const { questions } = await runs.start("job");
  const { output } = await runs.answer("job", questions[0].id, true);
  expect([output?.status, calls]).toEqual(["failed", 1]);
});

/** Runs a workflow twice with a question between, and lists its final states in the shared state. */
function twoLapsOf(work: Workflow<object>) {
  const note = asyncNode("Note", {
    post: (laps: unknown[], _p, _r, { input }) => (laps.push(input) < 2 ? "more" : undefined),
  });
  work
    .next(note)
    .on("more")
    .to(make<AsyncNode>(AskNode, "Ask", {}))
    .next(work);
  return new AsyncFlow(work);
}

it("ties a workflow's field to the state of a lap that begins after a pause", async () => {
  type Tasks = { tasks: { isDone: boolean }[] };
  class Work extends Workflow<Tasks> {
    queue = [...this.state.tasks];
    @node({ start: true }) work() {
      for (const task of this.queue.splice(0, 1)) task.isDone = true;
    }
  }
  const makeFlow = () => twoLapsOf(new Work({ state: { tasks: [{ isDone: false }, { isDone: false }] } }));
  await expectAsPlain(makeFlow, () => []);
});

it("ties such a field by its path, where the initial state has gained a key during the pause", async () => {
  class Work extends Workflow<{ log: string[] }> {
    out = { log: this.state.log };
    @node({ start: true }) work() {
      this.out.log.push("lap");
    }
  }
  const store = memoryStore();
  const runsWith = (state: { log: string[] }) =>
    durable<unknown[]>(twoLapsOf(new Work({ state })), { store });
  const { questions } = await runsWith({ log: [] }).start("job", []);
  const later = { errors: [], log: [] };
  const { shared } = await runsWith(later).answer("job", questions[0].id, true);
  expect(shared[1]).toEqual({ errors: [], log: ["lap"] });
});

it("reports a DAG step as failed whose inner run fails beside another", async () => {
  const [slow, broken] = [
    asyncNode("Slow", { exec: () => settle(40) }),
    asyncNode("Broken", { exec: () => raise("down") }),
  ];
  const run = (_: unknown, parent: Context) =>
    Promise.all([slow.run({}, { parent }), broken.run({}, { parent })]);
  const { output } = await durable(dag([{ id: "both", run }]), { store: memoryStore() }).start("job");
  expect((output as DagResult).status).toBe("failed");
});

it("goes on in a fallback whose DAG is half done", async () => {
  let isUp = false;
  const done: string[] = [];
  const work = (name: string) => () => (isUp ? done.push(name) : raise("down"));
  const backup = dag([
    { id: "charge", run: () => done.push("charge") },
    { id: "confirm", dependsOn: ["charge"], run: work("confirm") },
  ]);
  const pay = asyncNode("Pay", {
    exec: work("primary"),
    execFallback: async (_, __, parent) =>
      (await backup.run(undefined, { parent })).status === "failed" && raise("no backup"),
  });
  const runs = durable(pay, { store: memoryStore() });
  await expect(runs.start("job", {})).rejects.toThrow("no backup");
  isUp = true;
  await runs.start("job");
  expect(done).toEqual(["charge", "confirm"]);
});

describe("a text that grows from step to step", () => {
  const [LAPS, PIECE] = [200, "x".repeat(1000)];
  const isFull = (text: string) => text.length >= LAPS * PIECE.length;
  class Grow extends Workflow {
    @node({ start: true, goto: DYNAMIC })
    write(text: string) {
      return isFull(text) ? goto([]) : goto("write", text + PIECE);
    }
  }
  function looping(): Wirable {
    const grow = asyncNode("Grow", {
      prep: () => "a topic",
      post: (_shared, _params, _result, { input = "" }) =>
        isFull(input as string) ? undefined : goto("more", `${input as string}${PIECE}`),
    });
    grow.on("more").to(grow);
    return new AsyncFlow(grow);
  }

  it.each<[string, () => Wirable, unknown]>([
    [
      "a pipeline",
      () => repeat((s) => s.update({ output: s.output + PIECE }), { until: (s) => isFull(s.output) }),
      "",
    ],
    ["a workflow", () => new Grow(), ""],
    ["a post's goto", looping, {}],
  ])("is stored once in %s", async (_, build, argument) => {
    const store = memoryStore();
    expect((await durable(build(), { store }).start("job", argument)).status).toBe("completed");
    const size = (await store.read("job", 0))?.entries.join("").length;
    expect(size).toBeGreaterThan(LAPS * PIECE.length);
    expect(size).toBeLessThan(5 * LAPS * PIECE.length);
  });
});

describe("a pipeline that is changed while its run stands in a fork", () => {
  const say = (name: string, isDown = false) =>
    step((s) => (isDown ? raise(new Error("down")) : s.update({ output: name })), { name });
  async function resumeOn(changed: Wirable) {
    const options = { store: memoryStore(), name: "job" };
    const first = pipe(fork(say("a"), say("b", true)), merge());
    await expect(durable(first, options).start("job", "")).rejects.toThrow("down");
    return durable(changed, options).start("job");
  }

  it("fails if that fork has a new branch", async () => {
    const changed = pipe(fork(say("new"), say("a"), say("b")), merge());
    await expect(resumeOn(changed)).rejects.toThrow("a branch has been added to a fork");
  });

  it("goes on into a second fork, once the first merge has a name", async () => {
    const changed = pipe(
      fork(say("a"), say("b")),
      merge({ name: "merge" }),
      fork(say("c"), say("d")),
      merge(),
    );
    expect((await resumeOn(changed)).output).toMatchObject({ output: "c\nd" });
  });
});
