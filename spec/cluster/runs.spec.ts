import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncFlow,
  AsyncParallelBatchNode,
  Flow,
  ListenerError,
  NodeError,
  ReceiveNode,
  SleepNode,
  TimeoutError,
  UsageError,
  type FlowEvent,
} from "flow-nodes";
import { CancelledError, ClusterError, connect, redisStore } from "flow-nodes/bullmq";
import { dag } from "flow-nodes/dag";
import { durable, RunBusyError, StoreError } from "flow-nodes/durable";
import { loadTrace } from "flow-nodes/observe";
import { step } from "flow-nodes/pipeline";
import { postgresStore } from "flow-nodes/postgres";
import { failureOf, forever, gate, raise, range } from "../support/async.js";
import { asyncNode, make, syncNode, type Hooks } from "../support/nodes.js";
import { aborted, describeOnBoth, until } from "./harness.js";

type State = Record<string, unknown>;

const flowOf = (hooks: Hooks, name = "Work") => new AsyncFlow(asyncNode(name, hooks));
const ask = (name: string) =>
  make<AskNode>(AskNode, name, {
    prep: () => `${name}?`,
    post: (shared: State, _, answer) => void (shared[name] = answer),
  });

/** A flow whose one node waits until the test lets it go. */
function heldFlow() {
  const [begun, go] = [gate<AbortSignal>(), gate()];
  const held = { begun: begun.opened, go: go.open, calls: 0 };
  const flow = flowOf({
    async exec(_, ctx) {
      held.calls++;
      begun.open(ctx.signal);
      await go.opened;
      ctx.emit("late");
      return "done";
    },
  });
  return Object.assign(held, { flow });
}

describe("connect", () => {
  const connection = "redis://127.0.0.1:1";

  it.each([
    [{}, /needs a connection .* or a postgres:/],
    [{ connection: "localhost:6379" }, /needs a connection/],
    [{ connection: { url: connection } }, /needs a connection/],
    [{ connection: { port: 1, keyPrefix: "a" } }, /Use the option prefix/],
    [{ connection, schema: "a" }, /schema only for PostgreSQL/],
    [{ connection, lease: 5000 }, /Use "leaseMs"/],
    [{ connection, leaseMs: 0 }, /leaseMs must be 100 to/],
    [{ connection, flows: { flow: new Flow(syncNode("A")) } }, /"flow" is synchronous/],
    [{ connection, flows: { flow: AsyncFlow } }, /Pass an instance/],
  ])("refuses %j", (options, message) => {
    expect(() => connect(options as never)).toThrow(message);
  });

  it("refuses misuse before it connects", async () => {
    const cluster = connect({ connection, flows: { flow: flowOf({}) } });
    expect(() => cluster.work({ concurrency: Infinity })).toThrow(/whole number from 1/);
    expect(() => connect({ connection }).work()).toThrow(/needs flows/);
    // @ts-expect-error -- the names are typed
    await expect(cluster.start("flaw", "job")).rejects.toThrow('no flow "flaw": this process has "flow"');
    await expect(cluster.start("flow", "")).rejects.toThrow(/A run's id/);
    await expect(cluster.start("flow", "job", { send() {} })).rejects.toThrow(/shared.send is a function/);
    await expect(cluster.enqueue("flow", "job", {}, { params: { db: new WeakMap() } })).rejects.toThrow(
      /params.db is an instance of WeakMap.*work\(\{ params }\)/,
    );
    await cluster.close();
    await expect(cluster.get("job")).rejects.toThrow(/has been closed/);
  });
});

describeOnBoth("a run in a cluster", (site) => {
  it("gets its state, params and input as they were at the call, and gives back any storable value", async () => {
    const flow = flowOf({
      exec: (_, ctx) => [ctx.params, ctx.input],
      post: (shared: State, _, result) => ((shared.seen = result), new Set([1n])),
    });
    await site.worker({ flow });
    const shared = { at: new Date(5), text: "\ud800" };
    const started = site
      .client()
      .start("flow", "job", shared, { params: { n: NaN }, input: new Map([[1, 2]]) });
    shared.text = "changed";
    expect(await started).toEqual({
      id: "job",
      status: "completed",
      shared: { at: new Date(5), text: "\ud800", seen: [{ n: NaN }, new Map([[1, 2]])] },
      output: new Set([1n]),
      questions: [],
    });
  });

  it("goes on with a DAG's failed step when it is started again", async () => {
    const calls = { paid: 0, flaky: 0 };
    const flow = dag([
      { id: "paid", run: () => ++calls.paid },
      { id: "flaky", run: () => ++calls.flaky > 1 || raise(new Error("down")), dependsOn: ["paid"] },
    ]);
    const cluster = await site.worker({ flow });
    expect((await cluster.start("flow", "job")).output).toMatchObject({ status: "failed" });
    expect(await cluster.list()).toMatchObject([{ status: "failed" }]);
    expect((await cluster.start("flow", "job")).output).toMatchObject({ outputs: { paid: 1, flaky: true } });
  });

  it("may be a DAG or a pipeline", async () => {
    const graph = dag([{ id: "a", run: () => 1 }]);
    const shout = step((state) => state.update({ output: state.input.toUpperCase() }));
    const cluster = await site.worker({ graph, shout });
    expect((await cluster.start("graph", "one")).output).toMatchObject({ outputs: { a: 1 } });
    expect((await cluster.start("shout", "two", "hi")).output).toMatchObject({ output: "HI" });
  });

  it("waits in the queue for a worker, where any process can see it", async () => {
    const flow = flowOf({ exec: () => 7 });
    await site.client({ flow }).enqueue("flow", "job", { n: 1 });
    const other = site.client();
    expect(await other.get("job")).toMatchObject({ flow: "flow", status: "queued", shared: { n: 1 } });
    expect(await other.list()).toMatchObject([{ id: "job", flow: "flow", status: "queued" }]);
    await site.worker({ flow });
    expect((await other.wait("job")).output).toBe(7);
    expect(await other.get("nothing")).toBeUndefined();
    await expect(other.wait("nothing")).rejects.toThrow(/no run "nothing"/);
  });

  it("runs once for any number of starts, and is returned afterwards without a worker", async () => {
    const held = heldFlow();
    const worker = await site.worker({ flow: held.flow });
    const starts = range(3).map(() => site.client().start("flow", "job", { n: 1 }));
    await held.begun;
    expect((await worker.get("job"))?.status).toBe("running");
    expect(await failureOf(worker.delete("job"))).toBeInstanceOf(RunBusyError);
    held.go();
    expect((await Promise.all(starts)).map(({ output }) => output)).toEqual(range(3).map(() => "done"));
    await worker.close();
    expect(await site.client().start("flow", "job")).toMatchObject({ shared: { n: 1 } });
    await expect(site.client().start("flow", "job", { n: 2 })).rejects.toThrow(/another state/);
    await expect(site.client().start("other", "job")).rejects.toThrow('belongs to the flow "flow"');
    expect(held.calls).toBe(1);
  });

  it("holds no worker while paused, and takes answers from any process, at once too", async () => {
    const first = asyncNode("First");
    first.next([ask("a"), ask("b")]);
    await site.worker({ flow: new AsyncFlow(first) }, { concurrency: 1 });
    const client = site.client();
    const [{ status, questions }] = await Promise.all([
      client.start("flow", "job"),
      client.start("flow", "other"),
    ]);
    expect([status, questions.map(({ question }) => question)]).toEqual(["paused", ["a?", "b?"]]);
    await expect(client.answer("job", "c", 1)).rejects.toThrow(/no open question "c"/);
    const [a, b] = questions.map(({ id }) => id) as [string, string];
    await Promise.all([site.client().answer("job", a, 1), site.client().enqueueAnswer("job", b, 2)]);
    expect(await client.wait("job")).toMatchObject({ status: "completed", shared: { a: 1, b: 2 } });
    await expect(client.answer("job", a, 3)).rejects.toThrow(/no open question/);
  });

  it("takes one of many answers to one question, and refuses the others", async () => {
    const cluster = await site.worker({ flow: new AsyncFlow(ask("a")) });
    const id = (await cluster.start("flow", "job")).questions[0]?.id ?? "";
    const tries = await Promise.allSettled(range(5).map((n) => cluster.answer("job", id, n)));
    const taken = range(5).filter((n) => tries[n]?.status === "fulfilled");
    expect(taken).toEqual([(await cluster.wait<State>("job")).shared.a]);
  });

  it("gives each queued answer its own params, and takes a valid one that is behind a refused one", async () => {
    const signed = (name: string) =>
      make<AskNode>(AskNode, name, {
        post: (shared: State, _, answer, { params }) =>
          answer === "junk" ? raise(new Error("No.")) : void (shared[name] = [answer, params.user]),
      });
    const first = asyncNode("First");
    first.next([signed("a"), signed("b")]);
    const flow = new AsyncFlow(first);
    const starter = await site.worker({ flow });
    const [a, b] = (await starter.start("flow", "job")).questions.map(({ id }) => id) as [string, string];
    await starter.close();
    const client = site.client();
    const answers = [
      [a, "junk", "ann"],
      [a, 1, "ann"],
      [b, 2, "bob"],
      [a, 3, "cy"],
    ] as const;
    for (const [id, answer, user] of answers)
      await client.enqueueAnswer("job", id, answer, { params: { user } });
    await site.worker({ flow });
    expect((await client.wait("job")).shared).toEqual({ a: [1, "ann"], b: [2, "bob"] });
  });

  it("fails with a NodeError that keeps its fields, and resumes from there", async () => {
    const done: number[] = [];
    let isBroken = true;
    const exec = (n: number) =>
      n === 1 && isBroken ? raise(Object.assign(new RangeError("no"), { code: 7 })) : done.push(n);
    const options = { concurrency: 1, maxAttempts: 2 };
    const flow = new AsyncFlow(make(AsyncParallelBatchNode, "Each", { prep: () => range(3), exec }, options));
    await site.worker({ flow });
    const client = site.client();
    const error = await failureOf(client.start("flow", "job"));
    expect(error).toBeInstanceOf(NodeError);
    expect(error).toMatchObject({
      node: "Each",
      path: "AsyncFlow/Each[1]",
      phase: "exec",
      attempts: 2,
      index: 1,
    });
    expect(error.completed).toEqual(new Map([[0, 1]]));
    expect(error.cause).toBeInstanceOf(RangeError);
    expect(error.cause).toMatchObject({ message: "no", code: 7 });
    expect(await client.get("job")).toMatchObject({ status: "failed", error: { node: "Each" } });
    isBroken = false;
    await client.start("flow", "job");
    expect(done).toEqual([0, 1, 2]);
  });

  it("sends its events to its starter, its worker, and a process that joins late", async () => {
    const held = heldFlow();
    const [atWorker, atStarter, late] = [[], [], []] as [FlowEvent[], FlowEvent[], FlowEvent[]];
    await site.worker({ flow: held.flow }, { onEvent: (event) => atWorker.push(event) });
    await site.client().start("flow", "job", {}, { onEvent: (event) => (held.go(), atStarter.push(event)) });
    expect(atStarter.map(({ type }) => type)).toEqual([
      "run:start",
      "node:start",
      "emit",
      "node:end",
      "run:end",
    ]);
    expect(atStarter).toEqual(atWorker);

    const ticker = flowOf({
      exec: (_, ctx) => until(() => (ctx.emit({ at: new Date(5) }), late.length > 0)),
    });
    const cluster = await site.worker({ ticker });
    await cluster.enqueue("ticker", "ticks");
    await until(async () => (await cluster.get("ticks"))?.status === "running");
    await site.client().wait("ticks", { onEvent: (event) => late.push(event) });
    expect(late).toContainEqual(expect.objectContaining({ type: "emit", data: { at: new Date(5) } }));
  });

  it("stores nothing of a worker's params, and keeps the run's own beneath them", async () => {
    const { url } = site.server;
    const store =
      site.name === "Redis"
        ? redisStore(url, { prefix: site.prefix })
        : postgresStore(url, { schema: site.prefix });
    const read = (name: string) =>
      asyncNode(name, {
        async exec({ key, tier }: { key?: string; tier: string }) {
          return `${key?.length} ${tier}`;
        },
        post: (seen: string[], _: unknown, text: string) => void seen.push(text),
      });
    const first = read("First");
    first.next(ask("Go")).next(read("Second"));
    const flow = new AsyncFlow(first);
    const one = await site.worker({ flow }, { params: { key: "hunter2", tier: "worker" } });
    const { questions } = await one.start("flow", "job", [], { params: { tier: "run" } });
    await one.close();
    const two = await site.worker({ flow });
    const { shared } = await two.answer<string[]>("job", questions[0]?.id ?? "", 1);
    const log = JSON.stringify(await store.read("job", 0).finally(() => store.close()));
    expect([shared[0], shared.at(-1)]).toEqual(["7 worker", "undefined run"]);
    expect(log).toContain("7 worker");
    expect(log).not.toContain("hunter2");
  });

  it("goes on when a listener throws", async () => {
    const onEvent = () => raise(new Error("bad listener"));
    const cluster = await site.worker({ flow: flowOf({ exec: () => 7 }) }, { onEvent });
    const error = await failureOf<ListenerError>(cluster.start("flow", "job", {}, { onEvent }));
    expect(error).toBeInstanceOf(ListenerError);
    expect(error.result).toMatchObject({ status: "completed", output: 7 });
    expect(site.errors[0]?.message).toBe("bad listener");
  });

  it("is cancelled for good from another process: while it runs, in the queue, or paused", async () => {
    const held = heldFlow();
    const other = site.client();
    await other.enqueue("flow", "queued");
    await other.cancel("queued");
    const cluster = await site.worker({ flow: held.flow, asking: new AsyncFlow(ask("a")) });
    const started = failureOf(cluster.start("flow", "job"));
    const signal = await held.begun;
    expect([await other.cancel("job"), await other.cancel("job")]).toEqual([true, false]);
    expect(await started).toBeInstanceOf(CancelledError);
    await aborted(signal);
    const { questions } = await other.start("asking", "paused");
    await other.cancel("paused");
    await expect(other.answer("paused", questions[0]?.id ?? "", 1)).rejects.toThrow(CancelledError);
    await expect(other.start("flow", "job")).rejects.toThrow(CancelledError);
    expect((await other.list()).map(({ status }) => status)).toEqual(range(3).map(() => "cancelled"));
    expect(held.calls).toBe(1);
  });

  it("is failed by the signal or the timeout of start, but not of wait, and start resumes it", async () => {
    const client = site.client();
    expect(await failureOf(client.start("flow", "unworked", {}, { timeoutMs: 1 }))).toBeInstanceOf(
      TimeoutError,
    );
    const inQueue = new AbortController();
    const queued = failureOf(client.start("flow", "queued", { n: 1 }, { signal: inQueue.signal }));
    await until(() => client.get("queued"));
    inQueue.abort("late");
    expect([await queued, await client.get("queued")]).toMatchObject([
      "late",
      { status: "failed", error: "late" },
    ]);

    const held = heldFlow();
    await site.worker({ flow: held.flow });
    const controller = new AbortController();
    const started = failureOf(client.start("flow", "job", {}, { signal: controller.signal }));
    const signal = await held.begun;
    expect(await failureOf(client.wait("job", { timeoutMs: 20 }))).toBeInstanceOf(TimeoutError);
    expect((await client.get("job"))?.status).toBe("running");
    controller.abort("enough");
    expect([await started, signal.aborted]).toEqual(["enough", true]);
    expect(await client.get("job")).toMatchObject({ status: "failed", error: "enough" });
    await client.enqueue("flow", "slow", {}, { timeoutMs: 50 });
    expect(await client.wait("slow")).toMatchObject({ status: "failed", error: { name: "TimeoutError" } });
    held.go();
    expect((await client.start("flow", "job")).output).toBe("done");
    expect(await client.start("flow", "queued")).toMatchObject({ output: "done", shared: { n: 1 } });
  });

  // The lease is so long that no search for due runs comes into it.
  const unswept = { leaseMs: 600_000 };

  it("is woken by a delayed job, also when the worker that paused it has gone", async () => {
    const nap = make<SleepNode>(SleepNode, "Nap", { prep: () => 300 });
    nap.next(asyncNode("Now", { exec: () => Date.now() }));
    const flows = { flow: new AsyncFlow(nap) };
    const first = await site.worker(flows, {}, unswept);
    await first.enqueue("flow", "job");
    await until(async () => /paused|completed/.test((await first.get("job"))?.status ?? ""));
    const { wakeAt = new Date(0) } = (await first.get("job")) ?? {};
    await first.close();
    const second = await site.worker(flows, {}, unswept);
    await until(async () => (await second.get("job"))?.status === "completed");
    expect((await second.get("job"))?.output).toBeGreaterThanOrEqual(wakeAt.getTime());
  });

  it("takes each message once and in order, whenever it is sent", async () => {
    const post = (got: number[], _: unknown, n: number) => (got.push(n) < 20 ? "more" : undefined);
    const receive = make<ReceiveNode>(ReceiveNode as never, "Take", { post }, { topic: "n" } as never);
    receive.on("more").to(receive);
    const flows = { flow: new AsyncFlow(receive) };
    await Promise.all([site.worker(flows, {}, unswept), site.worker(flows, {}, unswept)]);
    const client = site.client();
    await client.enqueue("flow", "job", []);
    for (const n of [0, ...range(20)]) await client.send("job", "n", n, { key: `key ${n}` });
    expect(await client.wait("job")).toMatchObject({ status: "completed", shared: range(20) });
    await client.send("job", "n", 1, { key: "key 1" });
    await expect(client.send("job", "n", 1)).rejects.toThrow(/completed/);
  });

  it("rejects an answer on which post throws, and has the question open again", async () => {
    const post = (_: unknown, __: unknown, answer: number) =>
      answer < 0 ? raise(new Error("too low")) : undefined;
    const cluster = await site.worker({ flow: new AsyncFlow(make<AskNode>(AskNode, "Ask", { post })) });
    const id = (await cluster.start("flow", "job")).questions[0]?.id ?? "";
    await expect(cluster.answer("job", id, -1)).rejects.toThrow(/too low/);
    expect((await cluster.answer("job", id, 1)).status).toBe("completed");
  });

  it("follows and waits for a start or an answer that has not been awaited", async () => {
    const ask = new AskNode({ name: "Ask" });
    ask.next(asyncNode("After"));
    const cluster = await site.worker({ flow: new AsyncFlow(ask) });
    const started = async () => {
      const nodes = [];
      for await (const { type, node } of cluster.follow("job")) if (type === "node:start") nodes.push(node);
      return nodes;
    };
    const [{ questions }, { status }, first] = await Promise.all([
      cluster.start("flow", "job"),
      cluster.wait("job"),
      started(),
    ]);
    const [, second] = await Promise.all([cluster.answer("job", questions[0]?.id ?? "", true), started()]);
    expect([status, first, second.at(-1)]).toEqual(["paused", ["Ask"], "After"]);
  });

  it("sends to and cancels a start that has not been awaited, and shows that end to follow", async () => {
    const client = site.client();
    const [, , isCancelled] = await Promise.all([
      client.enqueue("flow", "job"),
      client.send("job", "go", 1).catch((error: Error) => expect(error.message).not.toContain("no run")),
      client.cancel("job"),
    ]);
    const events = [];
    for await (const event of client.follow("job")) events.push(event);
    expect([isCancelled, events]).toMatchObject([true, [{ type: "run:end", status: "failed" }]]);
  });

  it("takes the calls on a run after the start and the messages before them, awaited or not", async () => {
    const client = site.client();
    const [, , history, fork] = await Promise.all([
      client.enqueue("flow", "job"),
      client.send("job", "go", 1),
      client.history("job"),
      failureOf(client.fork("job", "copy")),
      client.cancel("job"),
    ]);
    expect([history, fork.message]).toEqual([[], expect.stringContaining("has not begun")]);
    const sends = await Promise.all(range(2).map((n) => failureOf(client.send("none", "go", n))));
    for (const { message } of sends) expect(message).toContain("There is no run");
    const last = [client.enqueue("flow", "last"), client.cancel("last"), client.close()];
    expect(await Promise.all(last)).toEqual([undefined, true, undefined]);
  });

  it("shows follow and a report a failure in the queue", async () => {
    const flow = new AsyncFlow(new AskNode());
    const cluster = await site.worker({ flow });
    const { questions } = await cluster.start("flow", "job");
    await cluster.close();
    const client = site.client();
    const late = client.answer("job", questions[0]?.id ?? "", 1, { timeoutMs: 20 });
    await expect(late).rejects.toThrow(TimeoutError);
    const trace = await loadTrace(client.follow("job", { wait: false }));
    expect(trace.runs()).toMatchObject([{ status: "failed" }]);
    expect(trace.report({ flow })).toContain("timed out");
  });

  it("rejects an answer whose run has been replaced by a new one", async () => {
    const cluster = await site.worker({ flow: new AsyncFlow(new AskNode()) });
    const { questions } = await cluster.start("flow", "job");
    await cluster.close();
    const [client, other] = [site.client(), site.client()];
    const failure = failureOf(client.answer("job", questions[0]?.id ?? "", 1));
    // The answer is stored by the time that this gives up.
    await failureOf(client.wait("job", { timeoutMs: 1 }));
    await other.delete("job");
    await other.enqueue("flow", "job");
    expect((await failure).message).toContain("There is no run");
  });

  it("has the operator's calls, in a process without the flows", async () => {
    const first = asyncNode("First", { exec: (_, ctx) => ctx.emit("hello") });
    first.next(asyncNode("Second", { prep: (shared: State) => shared.n, exec: (n: number) => n }));
    await site.worker({ flow: new AsyncFlow(first) }, {}, { keepEmits: true });
    const client = site.client();
    await client.enqueue("flow", "job", { n: 1 });
    const types: string[] = [];
    for await (const { type } of client.follow("job")) types.push(type);
    expect([types.includes("emit"), types.at(-1)]).toEqual([true, "run:end"]);
    const history = await client.history("job");
    expect(history.map(({ node }) => node)).toEqual(["First", "Second"]);
    await client.fork<State>("job", "copy", { before: history[1]?.path, edit: (shared) => (shared.n = 2) });
    expect((await client.start("flow", "copy")).output).toBe(2);
    expect((await client.list({ flow: "flow", after: "job" })).map(({ id }) => id)).toEqual(["copy"]);
    expect(await client.delete("copy")).toBe(true);
    expect([await client.prune({ before: new Date(Date.now() + 1000) }), await client.list()]).toEqual([
      1,
      [],
    ]);
  });

  it("gets live params from whichever worker has it", async () => {
    const first = ask("a");
    first.next(
      asyncNode("Use", { exec: (params: { who: () => string; n: number }) => [params.who(), params.n] }),
    );
    const flow = new AsyncFlow(first);
    const one = await site.worker({ flow }, { params: { who: () => "one" } });
    const { questions } = await one.start("flow", "job", {}, { params: { n: 5 } });
    await one.close();
    const two = await site.worker({ flow }, { params: { who: () => "two" } });
    expect((await two.answer("job", questions[0]?.id ?? "", 1)).output).toEqual(["two", 5]);
  });

  const quick = { leaseMs: 800 };

  it("goes to a worker that has its flow, and stays queued while none has", async () => {
    await site.worker({ other: flowOf({}) }, {}, quick);
    const client = site.client();
    await site.client().enqueue("flow", "early");
    const unknown = await failureOf<Error>(client.start("flow", "early"));
    expect(unknown).toBeInstanceOf(ClusterError);
    expect(unknown.message).toMatch(/no flow "flow": the worker that took run "early" has "other"/);
    await site.worker({ flow: flowOf({ exec: () => 7 }) }, {}, quick);
    expect((await client.wait("early")).output).toBe(7);
  });

  it("waits a lease for a worker that has its flow, which may be busy or restarting", async () => {
    await site.worker({ other: flowOf({}) }, {}, { leaseMs: 1600 });
    const started = site.client().start("flow", "job");
    await Promise.race([started, sleep(600)]);
    await site.worker({ flow: flowOf({ exec: () => 7 }) }, {}, unswept);
    expect((await started).output).toBe(7);
  });

  it("goes to a worker whose graph fits it, and is refused with the differences if none does", async () => {
    const old = { flow: new AsyncFlow(ask("a")) };
    const first = await site.worker(old);
    const ids = range(4).map((n) => `job ${n}`);
    const [question = ""] = await Promise.all(
      ids.map(async (id) => (await first.start("flow", id)).questions[0]?.id),
    );
    await first.close();
    const changed = { flow: new AsyncFlow(ask("b")) };
    const hasty = await site.worker(changed, {}, quick);
    const error = await failureOf<Error>(hasty.answer("job 0", question, 1));
    expect([error instanceof StoreError, error.message]).toEqual([
      true,
      expect.stringMatching(/removed: node .*a/),
    ]);
    await hasty.close();
    const [cluster] = await Promise.all([site.worker(changed), site.worker(old, { concurrency: 4 })]);
    const runs = await Promise.all(
      ids.map((id, n) => (n ? cluster.answer(id, question, 1) : cluster.start("flow", id))),
    );
    expect(runs.map(({ shared }) => shared)).toEqual(ids.map(() => ({ a: 1 })));
  });

  it("is finished by a worker that closes, which takes no other", async () => {
    const held = heldFlow();
    const worker = await site.worker({ flow: held.flow }, { concurrency: 1 });
    const started = worker.start("flow", "job");
    await held.begun;
    await worker.enqueue("flow", "next");
    const waiting = failureOf(worker.wait("next"));
    const closed = worker.close();
    held.go();
    await closed;
    expect((await started).output).toBe("done");
    expect(await waiting).toBeInstanceOf(UsageError);
    expect((await site.client().get("next"))?.status).toBe("queued");
  });

  it("is handed over when close runs out of time", async () => {
    const begun = gate();
    const slow = { leaseMs: 600_000 };
    const stuck = await site.worker({ flow: flowOf({ exec: () => (begun.open(), forever()) }) }, {}, slow);
    const started = site.client().start("flow", "job");
    await begun.opened;
    await stuck.close({ timeoutMs: 10 });
    await site.worker({ flow: flowOf({ exec: () => "successor" }) }, {}, slow);
    expect((await started).output).toBe("successor");
  });

  it("keeps its place in the queue when it is handed over, or taken by a worker that is full", async () => {
    const begun: number[] = [];
    const ends = range(40).map(() => gate());
    const exec = (n: number) => (begun.push(n), ends[n]?.opened);
    const flow = flowOf({ prep: ([n]: number[]) => n, exec });
    const first = await site.worker({ flow }, { concurrency: 1 }, unswept);
    for (const n of range(40)) await first.enqueue("flow", `job ${n}`, [n]);
    await until(() => begun.pop() === 0);
    await first.close({ timeoutMs: 0 });
    await site.worker({ flow }, { concurrency: 33 }, unswept);
    for (const n of range(4)) {
      await until(() => begun.length === 33 + n);
      await sleep(60);
      ends[begun[n] as number]?.open();
    }
    await until(() => begun.length === 37);
    expect(begun.slice(0, 5)).toContain(0);
    // The worker fetches three jobs at once, so two runs may overtake another.
    expect(Math.max(...begun)).toBeLessThan(39);
  });

  it("is found by the workers if its caller has died before adding the job", async () => {
    const flow = new AsyncFlow(make<ReceiveNode>(ReceiveNode as never, "Take", {}, { topic: "n" } as never));
    const cluster = await site.worker({ flow }, {}, quick);
    await cluster.start("flow", "job");
    const { url } = site.server;
    const store =
      site.name === "Redis"
        ? redisStore(url, { prefix: site.prefix })
        : postgresStore(url, { schema: site.prefix });
    await durable(flow, { store, name: "flow" }).send("job", "n", 7);
    await store.close();
    expect(await cluster.wait("job")).toMatchObject({ status: "completed", output: 7 });
  });

  it("is not kept behind the long runs that came in the same burst", async () => {
    let begun = 0;
    const flow = flowOf({ exec: () => (begun++, until(() => begun === 6)) });
    await Promise.all(range(3).map(() => site.worker({ flow }, { concurrency: 2 }, unswept)));
    const client = site.client();
    const runs = await Promise.all(range(6).map((n) => client.start("flow", `job ${n}`)));
    expect(runs.map(({ status }) => status)).toEqual(range(6).map(() => "completed"));
  });
});
