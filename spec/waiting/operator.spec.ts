import { describe, expect, it, jest } from "@jest/globals";
import {
  AsyncFlow,
  AsyncParallelBatchFlow,
  defineNode,
  NodeError,
  TimeoutError,
  type Context,
} from "flow-nodes";
import { dag } from "flow-nodes/dag";
import { CancelledError, durable, memoryStore, type StoredEvent } from "flow-nodes/durable";
import { forever, gate, raise, range } from "../support/async.js";
import { makeFlow } from "../support/nodes.js";
import {
  ask,
  chain,
  DAY,
  describeOnStores,
  receive,
  runsOf,
  sleep,
  step,
  work,
  type Log,
} from "./support.js";

async function all(events: AsyncIterable<StoredEvent>): Promise<StoredEvent[]> {
  const list = [];
  for await (const event of events) list.push(event);
  return list;
}

const failing = (isUp = () => false) =>
  step("Flaky", { exec: () => (isUp() ? "up" : raise(new RangeError("down"))) });
const soon = () => new Date(Date.now() + 1000);

describeOnStores("the operator's calls", (fresh) => {
  it("list runs by status and flow, in pages", async () => {
    const store = fresh().open();
    const [sleepers, quick] = [
      runsOf(chain(sleep(DAY)), { store }),
      runsOf(chain(step("A")), { store, name: "quick" }),
    ];
    const { wakeAt } = await sleepers.start("c");
    await quick.start("b", { log: [] });
    await sleepers.start("a");
    const idsOf = async (options?: object) => (await quick.list(options)).map(({ id }) => id).join("");
    const [createdAt, updatedAt] = [expect.any(Date), expect.any(Date)];
    expect(await quick.list({ limit: 1 })).toEqual([
      { id: "c", status: "paused", flow: "main", createdAt, updatedAt, wakeAt },
    ]);
    const queries = [
      undefined,
      { after: "c", limit: 1 },
      { flow: "main" },
      { status: "completed" },
      { status: ["paused"], after: "b" },
    ];
    expect(await Promise.all(queries.map(idsOf))).toEqual(["cba", "b", "ca", "b", "a"]);
    await expect(idsOf({ status: "done" })).rejects.toThrow(/status must be .*"completed"/);
  });

  it("cancel a run that another process is at work on, for good", async () => {
    const { open } = fresh();
    const entered = gate<Context>();
    const flow = chain(step("Hang", { exec: (_, ctx) => (entered.open(ctx), forever()) }));
    const [runs, other] = [runsOf(flow, { store: open() }), runsOf(flow, { store: open() })];
    const started = runs.start("job").catch((error: unknown) => error);
    const { signal } = await entered.opened;
    expect([await other.cancel("job"), await other.cancel("job")]).toEqual([true, false]);
    expect(await started).toBeInstanceOf(CancelledError);
    expect(signal.reason).toBeInstanceOf(CancelledError);
    await expect(runs.start("job")).rejects.toThrow(CancelledError);
    await expect(runs.send("job", "a", 1)).rejects.toThrow("is cancelled");
    expect((await other.wait("job")).status).toBe("cancelled");
  });

  it("fork a run into one that outlives it", async () => {
    const runs = runsOf(chain(step("A"), receive("m"), step("B"), ask("Go")), { store: fresh().open() });
    await runs.start("job", { log: [] });
    await runs.send("job", "m", 1, { key: "k" });
    await runs.start("job");
    const edit = ({ log }: Log) => log.push("edit");
    expect(await runs.fork("job", "fork", { before: "Main/m", edit })).toMatchObject({
      id: "fork",
      status: "paused",
      shared: { log: ["A", "edit"] },
    });
    expect((await runs.get("job"))?.shared.log).toEqual(["A", 1, "B"]);
    await runs.delete("job");
    await runs.send("fork", "m", 2, { key: "k" });
    expect((await runs.start("fork")).shared.log).toEqual(["A", "edit", 2, "B"]);
    expect((await runs.history("fork")).map(({ node }) => node)).toEqual(["A", "m", "B"]);
  });

  it("fork a run with the messages that it has yet to read", async () => {
    const [store, flow] = [fresh().open(), chain(receive("m"), receive("m", { name: "again" }))];
    const runs = runsOf(flow, { store });
    await runs.start("job", { log: [] });
    for (const message of [1, 2]) await runs.send("job", "m", message);
    await runs.fork("job", "fork");
    // They came with its first entry, so no crash can part them from it.
    expect(await store.list({ ids: ["fork"] })).toMatchObject([{ entries: 1, messages: 0 }]);
    await runs.fork("fork", "second");
    const due = await store.due((await runs.list())[0].flow, Date.now(), 9);
    expect(due.toSorted()).toEqual(["fork", "job", "second"]);
    await runs.send("fork", "m", 3);
    expect((await runs.start("fork")).shared.log).toEqual([1, 2]);
  });

  it.each(["k", 0])("ignore the repeated key %p, also once the run is completed", async (key) => {
    const runs = runsOf(chain(receive("m")), { store: fresh().open() });
    await runs.start("job", { log: [] });
    await runs.send("job", "m", 1, { key });
    await runs.start("job");
    await runs.send("job", "m", 2, { key });
    await expect(runs.send("job", "m", 3, { key: "new" })).rejects.toThrow(/is completed/);
    expect((await runs.get("job"))?.shared.log).toEqual([1]);
  });

  it("prune beside other prunes, of the same flow and of another", async () => {
    const place = fresh();
    const first = step("First", { post: ({ log }: Log) => log[0] });
    first.route({ done: step("Done"), fail: failing() } as never);
    const all = ["a", "b", "a"].map((name) => runsOf(chain(first), { store: place.open(), name }));
    const start = (n: number) => all[n % 2].start(`run ${n}`, { log: [n % 8 ? "done" : "fail"] });
    await Promise.allSettled(range(420).map(start));
    const counts = await Promise.all(all.map((runs) => runs.prune({ before: soon() })));
    expect([counts[0] + counts[2], counts[1], await all[0].list()]).toEqual([210, 210, []]);
  });

  it("prune the flow's ended runs, with their messages", async () => {
    const store = fresh().open();
    const first = step("First", { post: ({ log }: Log) => log[0] });
    first.route({ done: step("Done"), wait: receive("m"), fail: failing() } as never);
    const [runs, others] = [runsOf(chain(first), { store }), runsOf(chain(first), { store, name: "other" })];
    await others.start("other", { log: ["done"] });
    await Promise.all(range(450).map((index) => runs.start(`done ${index}`, { log: ["done"] })));
    for (const id of ["paused", "cancelled"]) await runs.start(id, { log: ["wait"] });
    await runs.send("cancelled", "m", "old", { key: "k" });
    await runs.cancel("cancelled");
    await expect(runs.start("failed", { log: ["fail"] })).rejects.toThrow("down");
    expect(await runs.prune({ before: new Date(0) })).toBe(0);
    expect(await runs.prune({ before: soon(), status: "completed" })).toBe(450);
    expect(await runs.prune({ before: soon() })).toBe(2);
    expect((await runs.list()).map(({ id }) => id)).toEqual(["other", "paused"]);
    expect((await runs.start("cancelled", { log: ["wait"] })).status).toBe("paused");
    await runs.send("cancelled", "m", "new", { key: "k" });
    expect((await runs.start("cancelled")).shared.log).toEqual(["wait", "new"]);
  });

  it("follow a run from another process, and go on from a position", async () => {
    const { open } = fresh();
    const [entered, letGo] = [gate(), gate()];
    const exec = async (_: unknown, ctx: Context) => {
      ctx.emit("one");
      entered.open();
      await letGo.opened;
      ctx.emit({ at: new Date(0) });
    };
    const flow = chain(step("Talk", { exec }), ask("Go"));
    const [runs, other] = [runsOf(flow, { store: open(), keepEmits: true }), runsOf(flow, { store: open() })];
    const started = runs.start("job", { log: [] });
    await entered.opened;
    const seen = [];
    for await (const event of other.follow("job")) if (seen.push(event) && event.type === "emit") break;
    const rest = all(other.follow("job", { after: seen.at(-1)?.position }));
    letGo.open();
    await started;
    expect(await rest).toMatchObject([
      { type: "emit", data: { at: new Date(0) } },
      { type: "node:end", path: "Main/Talk", parent: "Main" },
      { type: "node:start", node: "Go" },
      { type: "run:end", status: "paused" },
    ]);
    expect(await all(other.follow("job"))).toEqual([...seen, ...(await rest)]);
  });
});

describe("history", () => {
  it.each([
    ["synchronous", () => undefined],
    ["asynchronous", () => Promise.resolve()],
  ])("has each step once if the run is aborted in its %s post", async (_kind, finish) => {
    for (const last of ["a", "b"]) {
      const stop = new AbortController();
      const post = (name: string) => (names: string[]) => {
        if (names.push(name) && name === last) stop.abort();
        return finish();
      };
      const first = defineNode({ name: "a", post: post("a") });
      first.next(defineNode({ name: "b", post: post("b") }));
      const runs = durable(new AsyncFlow(first), { store: memoryStore() });
      await expect(runs.start("job", [], { signal: stop.signal })).rejects.toThrow("aborted");
      expect((await runs.start("job")).shared).toEqual(["a", "b"]);
      expect((await runs.history("job")).map(({ node }) => node)).toEqual(["a", "b"]);
    }
  });

  it("has a step whose result could not be stored", async () => {
    const runs = runsOf(chain(step("A"), step("Live", { exec: () => () => 1 })));
    await expect(runs.start("job", { log: [] })).rejects.toThrow("cannot be stored");
    expect(await runs.history("job")).toMatchObject([
      { node: "A" },
      { node: "Live", error: expect.any(NodeError) },
    ]);
  });

  it("has the finished and failed steps of all calls, with their actions and errors", async () => {
    let isUp = false;
    const pick = step("Pick", { post: () => "on" });
    pick.on("on").to(failing(() => isUp));
    const runs = runsOf(chain(pick));
    await expect(runs.start("job", { log: [] })).rejects.toThrow("down");
    isUp = true;
    await runs.start("job");
    const [time, history] = [expect.any(Date), await runs.history("job")];
    expect(history).toMatchObject([
      { path: "Main/Pick", node: "Pick", time, action: "on" },
      { path: "Main/Flaky", error: expect.any(NodeError) },
      { path: "Main/Flaky" },
    ]);
    expect(history.map(({ error }) => (error as Error | undefined)?.cause)).toEqual([
      undefined,
      new RangeError("down"),
      undefined,
    ]);
  });
});

describe("fork", () => {
  it("of a run at work has a message once that the run has just taken", async () => {
    const [entered, letGo] = [gate(), gate()];
    const paid = receive("paid");
    paid.next(step("Ship", { exec: () => (entered.open(), letGo.opened.then(() => "Ship")) })).next(paid);
    const runs = runsOf(chain(paid));
    await runs.start("job", { log: [] });
    await runs.send("job", "paid", 120);
    const going = runs.start("job");
    await entered.opened;
    await runs.fork("job", "copy");
    letGo.open();
    await going;
    expect((await runs.start("copy")).shared.log).toEqual([120, "Ship"]);
  });

  it("stands before any step of a long loop, also in a fork of a fork", async () => {
    const post = (shared: Log & { text?: object }) => {
      shared.text = { body: String(shared.log.length).repeat(3000) };
      return shared.log.push(shared.log.length) < 60 ? "again" : "done";
    };
    const [lap, go] = [step("Lap", { post }), ask("Go", {}, { post: () => undefined })];
    lap.on("again").to(go).next(lap);
    lap.on("done").end();
    const runs = runsOf(chain(lap));
    const finish = async (id: string) => {
      let run = await runs.start(id, id === "job" ? { log: [] } : undefined);
      while (run.questions[0]) run = await runs.answer(id, run.questions[0].id, 1);
      return run.shared;
    };
    const end = await finish("job");
    let source = "job";
    for (const count of [59, 40, 7, 1]) {
      const { shared } = await runs.fork(source, `at ${count}`, { before: `Main/Lap@${count + 1}` });
      expect(shared).toEqual({ log: range(count), text: { body: String(count - 1).repeat(3000) } });
      expect(await finish((source = `at ${count}`))).toEqual(end);
    }
  });

  it("repeats only what came from that step on, in a batch flow too", async () => {
    const calls: string[] = [];
    const exec = (_: unknown, { path }: Context) => calls.push(path);
    const first = step("A", { exec });
    first.next(step("B", { exec }));
    const runs = runsOf(
      makeFlow(AsyncParallelBatchFlow, first, { prep: () => [{}, {}, {}] }, { concurrency: 1 }),
    );
    await runs.start("job", { log: [] });
    const paths = calls.splice(0);
    expect((await runs.history("job")).map(({ path }) => path)).toEqual(paths);
    for (const [index, before] of paths.entries()) {
      await runs.fork("job", before, { before });
      expect((await runs.start(before)).shared.log).toHaveLength(6);
      expect(calls.splice(0)).toEqual(paths.slice(index));
    }
  });

  it("keeps the live objects in a state that it edits", async () => {
    const keep = step("Keep", { post: ({ log }: Log, _p, _r, { params }) => void log.push(params.db) });
    const runs = runsOf(chain(keep, step("B")));
    const params = { db: () => 1 };
    await runs.start("job", { log: [] }, { params });
    await runs.fork("job", "fork", { before: "Main/B", edit: ({ log }) => log.unshift(0) });
    expect((await runs.start("fork", undefined, { params })).shared.log).toEqual([0, params.db, "B"]);
  });

  it("refuses to edit a DAG, which has no shared state, and shows its failed step in the history", async () => {
    const runs = durable(dag([{ id: "load", run: () => raise(new Error("down")) }]), {
      store: memoryStore(),
    });
    await runs.start("job");
    await expect(runs.fork("job", "fork", { edit: () => undefined })).rejects.toThrow("no shared state");
    expect(await runs.history("job")).toMatchObject([{ node: "load", error: { message: "down" } }]);
  });

  it("refuses an unknown step, an id that is taken and an edit that would be lost, and makes no run", async () => {
    const runs = runsOf(chain(step("A")));
    await runs.start("job", { log: [] });
    const before = "Main/A";
    await expect(runs.fork("job", "fork", { before: "A" })).rejects.toThrow('no step "A"');
    await expect(runs.fork("job", "job", { before })).rejects.toThrow("already");
    await expect(runs.fork("job", "fork", { before, edit: () => ({ log: [1] }) })).rejects.toThrow(
      "new state",
    );
    await expect(runs.fork("job", "fork", { before, edit: ({ log }) => log.push(raise) })).rejects.toThrow(
      "cannot be stored",
    );
    expect(await runs.list()).toHaveLength(1);
  });
});

describe("follow", () => {
  it("goes past earlier pauses, has no emits unless they are kept, and follows a call that was just made", async () => {
    const runs = runsOf(chain(ask("Go"), step("Talk", { exec: (_, ctx) => ctx.emit("hello") })));
    const [, first] = await Promise.all([runs.start("job", { log: [] }), all(runs.follow("job"))]);
    const [, both] = await Promise.all([runs.answer("job", "Main/Go", 1), all(runs.follow("job"))]);
    expect(first.map(({ type }) => type)).toEqual(["run:start", "node:start", "run:end"]);
    expect(both.flatMap((event) => (event.type === "run:end" ? event.status : []))).toEqual([
      "paused",
      "succeeded",
    ]);
    expect(both.filter(({ type }) => type === "emit")).toEqual([]);
  });

  it("goes on with a run that is due if a worker takes it up, and ends if none does", async () => {
    const runs = runsOf(chain(receive("m")));
    await runs.start("job", { log: [] });
    await runs.send("job", "m", 1);
    expect((await all(runs.follow("job"))).at(-1)).toMatchObject({ status: "paused" });
    const events = all(runs.follow("job"));
    await runs.wait("job", { timeoutMs: 100 }).catch(() => work(runs));
    expect((await events).at(-1)).toMatchObject({ status: "succeeded" });
  }, 20_000);

  it("stops at what is stored, at its signal, or at a cancellation", async () => {
    const entered = gate();
    const runs = runsOf(chain(step("Hang", { exec: () => (entered.open(), forever()) })));
    const started = runs.start("job").catch(() => undefined);
    await entered.opened;
    expect(await all(runs.follow("job", { wait: false }))).toHaveLength(2);
    await expect(all(runs.follow("job", { signal: AbortSignal.timeout(10) }))).rejects.toMatchObject({
      name: "TimeoutError",
    });
    const [events] = await Promise.all([all(runs.follow("job")), runs.cancel("job"), started]);
    expect(events.slice(2)).toMatchObject([
      { type: "run:end", path: "Main", status: "failed", error: { name: "CancelledError" } },
    ]);
    expect(await all(runs.follow("job", { after: events[1]?.position }))).toEqual(events.slice(2));
    expect(await all(runs.follow("job", { after: events[2]?.position }))).toEqual([]);
  });

  it("names a cancelled run's flow without reading its log from the start", async () => {
    const store = memoryStore();
    const runs = durable(new AsyncFlow(chain(ask("One"), ask("Two")), { name: "a/b [100%]" }), { store });
    const { questions } = await runs.start("job", { log: [] });
    await runs.answer("job", questions[0]?.id ?? "", true);
    const events = await all(runs.follow("job"));
    await runs.cancel("job");
    const read = jest.spyOn(store, "read");
    const rest = await all(runs.follow("job", { after: events.at(-1)?.position }));
    expect(rest).toMatchObject([{ type: "run:end", node: "a/b [100%]", path: events[0]?.path }]);
    expect(read).toHaveBeenCalledTimes(1);
    expect(read).not.toHaveBeenCalledWith("job", 0);
  });
});

it("gives a worker's onError what its onEvent throws, and completes the run", async () => {
  const runs = runsOf(chain(receive("m")));
  await runs.start("job", { log: [] });
  await runs.send("job", "m", 1);
  const errors = new Set();
  work(runs, { onEvent: () => raise("No log"), onError: (error) => errors.add(error) });
  expect([(await runs.wait("job")).status, [...errors]]).toEqual(["completed", ["No log"]]);
});

it("waits for a run that is due until someone has worked on it", async () => {
  const runs = runsOf(chain(receive("m")));
  await runs.start("job", { log: [] });
  await runs.send("job", "m", 1);
  await expect(runs.wait("job", { timeoutMs: 10 })).rejects.toThrow(TimeoutError);
  const waiting = runs.wait("job");
  work(runs);
  expect((await waiting).status).toBe("completed");
});

it("refuses an unknown run, changes to another flow's, and a prune without a date", async () => {
  const store = memoryStore();
  await runsOf(chain(ask("Go")), { store, name: "other" }).start("job");
  const runs = runsOf(chain(ask("Go")), { store });
  const changes = (id: string) => [
    runs.cancel(id),
    runs.fork(id, "new"),
    runs.send(id, "m", 1),
    runs.answer(id, "Main/Go", 1),
  ];
  const expectAll = (calls: Promise<unknown>[], text: string) =>
    Promise.all(calls.map((call) => expect(call).rejects.toThrow(text)));
  await expectAll(
    [...changes("no"), runs.wait("no"), runs.history("no"), all(runs.follow("no"))],
    'no run "no"',
  );
  await expectAll([...changes("job"), runs.delete("job"), runs.start("job")], 'belongs to the flow "other"');
  await expectAll([runs.prune({ before: 5 as never }), runs.prune(undefined as never)], "needs a valid Date");
  await expectAll([runs.prune({ before: soon(), status: "paused" as never })], "status must be");
});
