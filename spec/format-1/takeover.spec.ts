import { describe, expect, it } from "@jest/globals";
import { AskNode, AsyncBatchFlow, AsyncFlow, type AsyncNode, type Context } from "flow-nodes";
import { StoreError } from "flow-nodes/durable";
import { failureOf, settle } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { leftAfter, refusalOf } from "./left.js";
import { finish, summaryOf } from "./logs.js";
import { inbox, orderNodes, params } from "./programs.js";

describe("a run of format 1", () => {
  it("is shown without its flow, and reading it writes nothing", async () => {
    const { store, under } = await leftAfter("order", "paused");
    const before = await store.read("job", 0);
    const runs = under(asyncNode("Any"));
    expect(await runs.get("job")).toMatchObject({
      status: "paused",
      shared: { total: 0 },
      questions: [{ id: expect.stringMatching(/^Order\/Approve#.{12}$/), question: { about: "Price" } }],
    });
    expect((await runs.history("job")).map(({ node }) => node)).toEqual(["Take", "Price", "Stock"]);
    const events = [];
    for await (const { type } of runs.follow("job")) events.push(type);
    expect(events).toEqual(["run:start", "node:end", "node:end", "node:end", "run:end"]);
    expect(await store.read("job", 0)).toEqual(before);
  });

  it("keeps its error, and has its failure and its actions in its history", async () => {
    const { runs } = await leftAfter("items of the state, and one that fails", "failed");
    const { error } = (await runs.get("job")) as { error: Error };
    expect([error.name, error.cause]).toEqual(["NodeError", new TypeError("down")]);
    expect(error.cause).toBeInstanceOf(TypeError);
    expect(await runs.history("job")).toMatchObject([
      { path: "Docs[2]", node: "Docs", error: { path: "Docs[2]" } },
    ]);
    const steps = await (await leftAfter("workflow", "completed")).runs.history("job");
    expect(steps.map(({ action }) => action)).toEqual(["count", "count", "report", undefined]);
  });

  it.each(["paused", "completed"])("is refused to another flow when it is %s", async (status) => {
    const { store, under } = await leftAfter("order", status);
    for (const name of ["Order", "Other"]) {
      const runs = under(new AsyncFlow(asyncNode("Greet"), { name }));
      expect(await refusalOf(store, () => runs.start("job"))).toMatch(
        "belongs to another flow (flow Order; Order starts at Take)",
      );
    }
  });

  it("becomes an ordinary run, which has one history and no longer carries its old log", async () => {
    const { store, runs } = await leftAfter("chat", "paused", 3);
    const [old] = (await runs.get("job"))?.questions ?? [];
    const { questions } = await runs.answer("job", old?.id ?? "", "yes", { params });
    expect(questions).toEqual([{ id: "Chat/Turn@4", question: "turn 3" }]);
    expect((await runs.history("job")).map(({ path }) => path)).toEqual([
      "Chat/Turn",
      "Chat/Turn@2",
      "Chat/Turn@3",
    ]);
    const { run, checkpoint, entries } = (await store.read("job")) ?? {};
    expect([run?.flow, entries, checkpoint?.includes("format 1")]).toEqual(["Chat/Turn", [], false]);
  });

  it("keeps a question's id through a start, and through an answer that post refuses", async () => {
    const { runs } = await leftAfter("chat", "paused", 2);
    const questions = (await runs.get("job"))?.questions ?? [];
    const id = questions[0]?.id ?? "";
    expect((await runs.start("job", undefined, { params })).questions).toEqual(questions);
    await expect(runs.answer("job", id, "bad", { params })).rejects.toThrow("That is no answer.");
    expect((await runs.answer("job", id, "good", { params })).shared.notes.at(-1)).toEqual([
      "turn 1",
      "good",
    ]);
  });

  it("asks for the live params that it was started with", async () => {
    const { store, runs } = await leftAfter("order", "paused");
    expect(await refusalOf(store, () => runs.start("job"))).toMatch('live objects in params ("client")');
  });

  it("is taken up by its flow's worker, and left alone by another's", async () => {
    const { store, runs, under, calls } = await leftAfter("order", "step");
    const before = await store.read("job", 0);
    const other = under(new AsyncFlow(asyncNode("Greet"))).work();
    await settle(20);
    await other.close();
    expect(await store.read("job", 0)).toEqual(before);
    const worker = runs.work({ params });
    const { status } = await runs.wait("job").finally(() => worker.close());
    expect([status, calls.sort()]).toEqual(["paused", ["Order/Price", "Order/Stock"]]);
  });

  it("takes messages, and can be cancelled", async () => {
    const { runs, store } = await leftAfter("order", "paused");
    await runs.send("job", "paid", 1);
    await runs.cancel("job");
    expect([(await store.inbox("job", 0)).length, (await runs.get("job"))?.status]).toEqual([1, "cancelled"]);
    await expect(runs.start("job")).rejects.toThrow("has been cancelled");
  });

  it.each([
    [undefined, []],
    ["Order/Ship", ["Order/Ship"]],
    ["Order/Approve", ["Order/Ship"]],
    ["Order/Take", ["Order/Take", "Order/Price", "Order/Stock", "Order/Ship"]],
  ])("is forked before %s", async (before, repeated) => {
    const { runs, calls } = await leftAfter("order", "completed");
    await runs.fork("job", "copy", { before, edit: (state) => void (state.total = 7) });
    let run = await runs.start("copy", undefined, { params });
    expect(run.questions).toHaveLength(before === undefined || before === "Order/Ship" ? 0 : 1);
    for (const { id } of run.questions) run = await runs.answer("copy", id, true, { params });
    expect([run.status, run.shared.total, run.shared.notes.length, calls.sort()]).toEqual([
      "completed",
      7,
      1,
      repeated.toSorted(),
    ]);
  });
});

describe("a run of format 1 on a changed graph", () => {
  type Nodes = ReturnType<typeof orderNodes>;
  async function rewired(wire: (nodes: Nodes) => unknown) {
    const left = await leftAfter("order", "paused");
    const nodes = orderNodes(left.watch);
    wire(nodes);
    return { ...left, runs: left.under(new AsyncFlow(nodes.take, { name: "Order" })) };
  }

  it("runs the nodes that were added ahead of it, and none that were added or removed behind it", async () => {
    const { runs, calls } = await rewired(({ work, take, stock, approve, ship }) => {
      take.next(work("Check")).next([approve, stock]);
      approve.next(work("Pack")).next(ship).next(work("Bill"));
      stock.next(ship);
    });
    const [open] = (await runs.get("job"))?.questions ?? [];
    expect((await runs.answer("job", open?.id ?? "", true, { params })).status).toBe("completed");
    expect(calls).toEqual(["Order/Pack", "Order/Ship", "Order/Bill"]);
  });

  it("stays at its first node when another is put before that", async () => {
    const { under, watch, calls } = await leftAfter("chat", "paused");
    const { work } = orderNodes(watch);
    const [greet, turn] = [work("Greet"), make<AsyncNode>(AskNode, "Turn", { prep: () => "turn 0" })];
    greet.next(turn);
    const runs = under(new AsyncFlow(greet, { name: "Chat" }));
    const [open] = (await runs.get("job"))?.questions ?? [];
    expect([(await runs.answer("job", open?.id ?? "", 1, { params })).output, calls]).toEqual([1, []]);
  });

  it.each<[string, (nodes: Nodes) => unknown]>([
    [
      "the node Order/Approve, which is gone",
      ({ take, price, stock, ship }) => take.next([price, stock]).next(ship),
    ],
    [
      "the edge from Stock into the join Order/Ship",
      ({ take, price, stock, approve, ship }) => {
        take.next([price, stock]);
        price.next([approve, ship]);
        approve.next(ship);
      },
    ],
  ])("is refused for %s", async (difference, wire) => {
    const { runs, store, calls } = await rewired(wire);
    expect(await refusalOf(store, () => runs.start("job", undefined, { params }))).toMatch(difference);
    expect(calls).toEqual([]);
  });
});

describe("a batch of format 1 whose prep reads a list outside the run", () => {
  const mails = (...ids: string[]) => ids.map((id) => ({ id, to: "someone" }));

  it("keeps the paths of its items when they come in another order", async () => {
    const { under, watch, calls } = await leftAfter("inbox of texts", "work");
    const { shared } = await finish(under(inbox(() => ["c", "new", "a", "b"], watch)) as never);
    expect(calls).toEqual(["Inbox[2]", "Inbox[3]", "Inbox[1]"]);
    expect(shared).toMatchObject({ notes: [['"c"', '"new"', '"a"', '"b"'], 4] });
  });

  it.each([
    ["inbox of texts", ["c"]],
    ["inbox of objects", mails("c")],
  ])("has all results when the finished items have left: %s", async (program, left) => {
    const { under, watch, calls, log } = await leftAfter(program, "work", 2);
    expect(summaryOf(await finish(under(inbox(() => left, watch)) as never))).toBe(log.end);
    expect(calls).toEqual(["Inbox[2]"]);
  });

  it("fails where post reads an item that is lost", async () => {
    const { under, watch } = await leftAfter("inbox of objects", "work", 2);
    const runs = under(inbox(() => mails("c"), watch, { readsItems: true }));
    await expect(finish(runs as never)).rejects.toThrow("its post reads a finished item");
  });

  it("is refused where new items may be the finished ones, also after a slow prep", async () => {
    const { under, watch, store, calls, runs, log } = await leftAfter("inbox of objects", "work", 2);
    const slowly = () => new Promise((resolve) => setTimeout(resolve, 20, mails("x", "y", "z")));
    const changed = under(inbox(slowly as never, watch));
    expect(await refusalOf(store, () => finish(changed as never))).toMatch("no longer gives 3 of its items");
    expect([calls, summaryOf(await finish(runs as never))]).toEqual([["Inbox[2]"], log.end]);
  });

  it("leaves out what has come since, when the old list is whole without it", async () => {
    const { under, watch, calls, log } = await leftAfter("inbox of objects", "work", 2);
    expect(summaryOf(await finish(under(inbox(() => mails("d", "c"), watch)) as never))).toBe(log.end);
    expect(calls).toEqual(["Inbox[2]"]);
  });

  it.each<[string, unknown[], "same" | "new", string[], string[]]>([
    ["inbox of texts", [], "same", ["Inbox[1]", "Inbox[2]"], ["a", "b", "c"]],
    ["inbox of texts", ["c"], "new", ["Inbox[2]"], ["a", "c"]],
    ["inbox of texts", ["x", "y", "z"], "same", ["Inbox[1]", "Inbox[2]"], ["a", "y", "z"]],
    ["inbox of texts", ["x", "y", "z"], "new", ["Inbox[3]", "Inbox[4]", "Inbox[5]"], ["a", "x", "y", "z"]],
  ])(
    "asks when unfinished items are gone: %s gives %j, which is %s",
    async (program, list, word, paths, done) => {
      const { under, watch, store, calls } = await leftAfter(program, "work");
      const flow = inbox(() => list, watch);
      expect(await refusalOf(store, () => finish(under(flow) as never))).toMatch(
        `unmatched: { "Inbox": "${word}" }`,
      );
      const { shared } = await under(flow, { Inbox: word }).start("job", undefined, { params });
      expect([calls, shared.notes[0]]).toEqual([paths, done.map((text) => JSON.stringify(text))]);
    },
  );

  it("does not take too few items for the same ones", async () => {
    const { under, watch, store } = await leftAfter("inbox of objects", "work");
    const runs = under(
      inbox(() => mails("x", "y"), watch),
      { Inbox: "same" },
    );
    expect(await refusalOf(store, () => finish(runs as never))).toMatch("an item for each of the 3");
  });

  it("is refused where a lazy source does not start again", async () => {
    const { under, store } = await leftAfter("a lazy source of passes", "paused", 2);
    const work = asyncNode("Work");
    work.next(orderNodes(() => undefined).approve);
    const runs = under(
      makeFlow<AsyncFlow>(AsyncBatchFlow, work, { prep: () => [{ n: 2 }, { n: 3 }].values() }),
    );
    expect(await refusalOf(store, () => finish(runs as never))).toMatch("at position 0");
  });
});

describe("a hook of format 1 that was unfinished", () => {
  type Exec = (state: { total: number }, ctx: Context) => Promise<unknown>;
  async function resumeWith(exec: Exec, unmatched?: { Caller: "same" }) {
    const { under } = await leftAfter("inner runs that ask, in a second attempt", "paused");
    const runs = under(asyncNode("Caller", { prep: (state) => state, exec }) as AsyncNode, unmatched);
    const error = await failureOf<StoreError>(runs.start("job", undefined, { params }));
    expect(error).toBeInstanceOf(StoreError);
    return [error.message, (await runs.get("job"))?.shared.total];
  }

  it("does not apply its only locked call again, and may not drop a run that waits", async () => {
    const outcome = await resumeWith((state, ctx) => ctx.lock(() => (state.total = -1)), { Caller: "same" });
    expect(outcome).toEqual([
      expect.stringMatching("has not started the half-done run Caller/Inner again"),
      102,
    ]);
  });

  it("is refused where one of several locked calls cannot be told from the applied one", async () => {
    const outcome = await resumeWith((state, ctx) => ctx.lock(() => (state.total = -1), { key: "a" }));
    expect(outcome).toEqual([expect.stringMatching("may or may not be it"), 102]);
    const said = await resumeWith((state, ctx) => ctx.lock(() => (state.total = -1), { key: "a" }), {
      Caller: "same",
    });
    expect(said).toEqual([expect.stringMatching("known by their functions' words"), 102]);
  });
});
