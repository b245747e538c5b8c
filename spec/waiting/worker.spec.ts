import { describe, expect, it } from "@jest/globals";
import { type Context, type FlowEvent } from "flow-nodes";
import { memoryStore, RunBusyError, type Store } from "flow-nodes/durable";
import { z } from "zod";
import { forever, gate, raise, range, settle } from "../support/async.js";
import { ask, chain, receive, runsOf, step, until, work, type Log } from "./support.js";

/** A step that tells when it is at work, and ends when it is let. */
function held(name = "Held") {
  const [entered, letGo] = [gate<Context>(), gate()];
  const exec = (_: unknown, ctx: Context) => (entered.open(ctx), letGo.opened.then(() => name));
  return { node: step(name, { exec }), entered: entered.opened, letGo: letGo.open };
}

async function makeDue(runs: ReturnType<typeof runsOf>, id = "job", params?: object) {
  await runs.start(id, { log: [] }, { params });
  await runs.send(id, "go", "go");
}

describe("a worker", () => {
  it("works on no more runs at once than its concurrency, and on those of its own flow alone", async () => {
    const store = memoryStore();
    let [atWork, most] = [0, 0];
    const exec = async () => {
      most = Math.max(most, ++atWork);
      await settle();
      atWork--;
    };
    const flow = chain(receive("go"), step("Work", { exec }));
    const [runs, others] = [runsOf(flow, { store }), runsOf(flow, { store, name: "other" })];
    await makeDue(others, "other");
    for (const index of range(300)) await makeDue(runs, `job ${index}`);
    work(runs, { concurrency: 3 });
    await until(async () => (await runs.list({ status: "completed" })).length === 300);
    expect([most, (await others.get("other"))?.status]).toEqual([3, "paused"]);
  });

  it("finishes the step in flight on close, starts no other, and leaves the run to the next", async () => {
    const { node, entered, letGo } = held();
    const runs = runsOf(chain(receive("go"), node, step("Last")));
    await makeDue(runs);
    const worker = work(runs);
    await entered;
    const closed = worker.close();
    letGo();
    await closed;
    expect(await runs.get("job")).toMatchObject({ status: "paused", shared: { log: ["go", "Held"] } });
    work(runs);
    expect((await runs.wait("job")).shared.log).toEqual(["go", "Held", "Last"]);
  });

  it("cancels the step in flight when close times out, and does not fail the run", async () => {
    const { node, entered, letGo } = held();
    const runs = runsOf(chain(receive("go"), node));
    await makeDue(runs);
    const worker = work(runs);
    const { signal } = await entered;
    await worker.close({ timeoutMs: 1 });
    expect([signal.aborted, (await runs.get("job"))?.status]).toEqual([true, "paused"]);
    letGo();
    work(runs);
    expect((await runs.wait("job")).shared.log).toEqual(["go", "Held"]);
  });

  it("stores a failure, and leaves the failed run alone", async () => {
    let calls = 0;
    const runs = runsOf(
      chain(receive("go"), step("Work", { exec: () => raise(new Error(`down ${++calls}`)) })),
    );
    await makeDue(runs);
    const errors: unknown[] = [];
    work(runs, { onError: (error) => errors.push(error) });
    expect(await runs.wait("job")).toMatchObject({
      status: "failed",
      error: { cause: { message: "down 1" } },
    });
    await runs.send("job", "go", "more");
    await runs.wait("job");
    expect([calls, errors]).toEqual([1, []]);
  });

  it("fails a run that lacks its live params with the cause, and start takes it up again", async () => {
    const runs = runsOf(
      chain(receive("go"), step("Use", { exec: (_, { params }) => (params.db as () => 1)() })),
    );
    const params = { db: () => "row" };
    await makeDue(runs, "job", params);
    const events: FlowEvent[] = [];
    const worker = work(runs, { onEvent: (event) => events.push(event) });
    expect(String((await runs.wait("job")).error)).toMatch(/live objects in params \("db"\)/);
    await worker.close();
    expect(events.at(-1)).toMatchObject({ type: "run:end", status: "failed" });
    expect((await runs.start("job", undefined, { params })).shared.log).toEqual(["go", "row"]);
    await makeDue(runs, "next", params);
    work(runs, { params });
    expect((await runs.wait("next")).shared.log).toEqual(["go", "row"]);
  });

  it("goes on with a run on a longer graph, and fails one whose place is gone", async () => {
    const store = memoryStore();
    await makeDue(runsOf(chain(receive("go")), { store }), "kept");
    await makeDue(runsOf(chain(receive("go", { name: "Old" })), { store }), "gone");
    const runs = runsOf(chain(receive("go"), step("New")), { store });
    work(runs);
    expect((await runs.wait("kept")).shared.log).toEqual(["go", "New"]);
    expect(String((await runs.wait("gone")).error)).toContain("removed: node Main/Old");
  });

  it("leaves a run that does not fit its graph to a worker with newer code", async () => {
    const store = memoryStore();
    const newer = runsOf(chain(receive("go", { name: "New" })), { store });
    await makeDue(newer);
    let claims = 0;
    const claim: Store["claim"] = (id) => (claims++, store.claim(id));
    work(runsOf(chain(receive("go")), { store: { ...store, claim } }));
    await until(() => claims > 0);
    await settle();
    work(newer);
    expect((await newer.wait("job")).status).toBe("completed");
  });

  it.each(["due", "claim", "read", "inbox"] as const)(
    "outlasts a failure of the store's %s, and fails no run for it",
    async (call) => {
      const store = memoryStore();
      const flow = chain(receive("go"));
      await makeDue(runsOf(flow, { store }));
      const errors: unknown[] = [];
      const fail = (...args: never[]) =>
        errors.length > 0
          ? (store[call] as (...args: never[]) => unknown)(...args)
          : Promise.reject(new Error("down"));
      work(runsOf(flow, { store: { ...store, [call]: fail } as Store }), {
        onError: (error) => errors.push(error),
      });
      expect((await runsOf(flow, { store }).wait("job")).status).toBe("completed");
      expect(errors).toEqual([new Error("down")]);
    },
  );

  it("reports a damaged run, and goes on with the others", async () => {
    const store = memoryStore();
    const runs = runsOf(chain(receive("go")), { store });
    for (const id of ["bad", "good"]) await makeDue(runs, id);
    await (await store.claim("bad")).append("rubbish", { release: true });
    const errors: unknown[] = [];
    work(runs, { concurrency: 1, onError: (error) => errors.push(error) });
    expect((await runs.wait("good")).status).toBe("completed");
    expect(String(errors[0])).toContain('"bad" is damaged');
  });
});

describe.each(["this", "another"])("a run that a worker of %s process has", (where) => {
  async function busy(question = ask("Amount", { schema: z.number() }), params?: object) {
    const { node, entered, letGo } = held();
    const [fork, go] = [step("Fork", { post: () => undefined }), receive("go")];
    fork.next([go, question]);
    go.next(node);
    const store = memoryStore();
    const runs = runsOf(chain(fork), { store });
    await makeDue(runs, "job", params);
    const worker = work(where === "this" ? runs : runsOf(chain(fork), { store: { ...store } }), { params });
    await entered;
    const isAnswered = () => until(async () => (await runs.get("job"))?.questions.length === 0);
    return { runs, letGo, worker, isAnswered };
  }

  it("has start wait for the worker, within its limits", async () => {
    const { runs, letGo } = await busy();
    await expect(runs.start("job", undefined, { timeoutMs: 20 })).rejects.toThrow("timed out");
    await expect(runs.delete("job")).rejects.toThrow(RunBusyError);
    const started = runs.start("job");
    letGo();
    expect(await started).toMatchObject({ status: "paused", shared: { log: ["go", "Held"] } });
  });

  it("takes an answer at once, also with the params that it has", async () => {
    const params = { db: () => 1, tenant: { id: 1 } };
    const { runs, letGo, isAnswered } = await busy(undefined, params);
    const answered = runs.answer("job", "Main/Amount", 5, { params: { db: () => 2, tenant: { id: 1 } } });
    await isAnswered();
    letGo();
    expect(await answered).toMatchObject({ status: "completed", shared: { log: ["go", 5, "Held"] } });
  });

  it("tells the caller why an answer is refused", async () => {
    const post = ({ log }: Log, _: unknown, amount: number) =>
      void (amount > 9 ? raise(new Error("Too much")) : log.push(amount));
    const { runs, letGo } = await busy(ask("Amount", { schema: z.number() }, { post }));
    await expect(runs.answer("job", "Main/Other", 5)).rejects.toThrow("no open question");
    await expect(runs.answer("job", "Main/Amount", "5")).rejects.toThrow(/answer.*number/s);
    await expect(runs.answer("job", "Main/Amount", 50)).rejects.toThrow("Too much");
    const answers = Promise.allSettled([1, 2].map((amount) => runs.answer("job", "Main/Amount", amount)));
    letGo();
    expect((await answers).map(({ status }) => status).sort()).toEqual(["fulfilled", "rejected"]);
    expect((await runs.wait("job")).shared.log.filter((value) => typeof value === "number")).toHaveLength(1);
  });

  it("gives an answer with other params a session of its own", async () => {
    const post = ({ log }: Log, _q: unknown, _a: unknown, { params }: Context) => void log.push(params.by);
    const { runs, letGo } = await busy(ask("Amount", {}, { post }));
    const answered = runs.answer("job", "Main/Amount", 5, { params: { by: "Ann" } });
    await settle();
    letGo();
    expect((await answered).shared.log).toEqual(["go", "Held", "Ann"]);
  });

  it("loses no answer when the worker closes", async () => {
    const { runs, letGo, worker } = await busy();
    const answered = runs.answer("job", "Main/Amount", 5);
    await worker.close({ timeoutMs: 0 });
    letGo();
    await answered;
    expect((await runs.start("job")).shared.log.toSorted()).toEqual([5, "Held", "go"]);
  });
});

it("refuses start and answer while another call has the run", async () => {
  const store = memoryStore();
  const flow = chain(step("Hang", { exec: forever }), ask("Go"));
  const [runs, other] = [runsOf(flow, { store }), runsOf(flow, { store: { ...store } })];
  const started = runs.start("job").catch(() => undefined);
  await until(() => runs.get("job"));
  for (const caller of [runs, other]) {
    await expect(caller.start("job")).rejects.toThrow(RunBusyError);
    await expect(caller.answer("job", "Main/Go", 1)).rejects.toThrow(RunBusyError);
  }
  await runs.cancel("job");
  await started;
});

it("leaves a paused run alone for a call whose signal has fired already", async () => {
  const runs = runsOf(chain(ask("Ok")));
  await runs.start("job", { log: [] });
  const signal = AbortSignal.abort("gone");
  await expect(runs.start("job", undefined, { signal })).rejects.toBe("gone");
  await expect(runs.answer("job", "Main/Ok", 1, { signal })).rejects.toBe("gone");
  expect((await runs.get("job"))?.status).toBe("paused");
});

const logUser = ({ log }: Log, _: unknown, __: unknown, ctx: Context) => void log.push(ctx.params.user);

it.each([{ user: "system" }, undefined])(
  "keeps the params %p when an answer with others is refused",
  async (params) => {
    const runs = runsOf(chain(ask("Ok", { schema: z.boolean() }, { post: logUser })));
    await runs.start("job", { log: [] }, { params });
    await expect(
      runs.answer("job", "Main/Ok", "junk", { params: { user: "bob", audit: () => 1 } }),
    ).rejects.toThrow(/answer/);
    expect((await runs.answer("job", "Main/Ok", true)).shared.log).toEqual([params?.user]);
  },
);

it("keeps no params of an answer that a drain has kept from being used", async () => {
  const runs = runsOf(chain(ask("Ok", {}, { post: logUser })));
  await runs.start("job", { log: [] }, { params: { user: "system" } });
  const options = { params: { user: "bob" }, drain: AbortSignal.abort("closing") };
  await expect(runs.answer("job", "Main/Ok", 1, options)).rejects.toBe("closing");
  expect((await runs.answer("job", "Main/Ok", 2)).shared.log).toEqual(["system"]);
});

it("keeps the params of a start that only takes a crashed run back to its question", async () => {
  const store = memoryStore();
  const runs = runsOf(chain(ask("Ok", {}, { post: logUser })), { store });
  await runs.start("job", { log: [] }, { params: { user: "old" } });
  const claim: Store["claim"] = async (id) => {
    const claimed = await store.claim(id);
    return { ...claimed, run: claimed.run && { ...claimed.run, status: "running" } };
  };
  const asIfCrashed = runsOf(chain(ask("Ok")), { store: { ...store, claim } });
  await asIfCrashed.start("job", undefined, { params: { user: "new" } });
  expect((await runs.answer("job", "Main/Ok", true)).shared.log).toEqual(["new"]);
});

it("lets no stuck read hold up a later call", async () => {
  const store = memoryStore();
  await runsOf(chain(ask("Ok")), { store }).start("job", { log: [] });
  let reads = 0;
  const read: Store["read"] = (...args) => (reads++ === 0 ? forever() : store.read(...args));
  const runs = runsOf(chain(ask("Ok")), { store: { ...store, read } });
  void runs.get("job");
  expect((await runs.get("job"))?.status).toBe("paused");
});

it("lets concurrent calls share a read, but none that began before the call", async () => {
  const store = memoryStore();
  const runs = runsOf(chain(ask("Ok")), { store });
  await runs.start("job", { log: [] });
  const slow = gate();
  let reads = 0;
  const read: Store["read"] = (...args) => (reads++, store.read(...args).finally(() => slow.opened));
  const reader = runsOf(chain(ask("Ok")), { store: { ...store, read } });
  const early = reader.get("job");
  await runs.answer("job", "Main/Ok", 1);
  const late = range(50).map(() => reader.get("job"));
  slow.open();
  const statuses = (await Promise.all([early, ...late])).map((run) => run?.status);
  expect([statuses, reads]).toEqual([["paused", ...late.map(() => "completed")], 2]);
});

it("a wait that has been replaced by another kind of wait begins anew", async () => {
  const store = memoryStore();
  await runsOf(chain(receive("go", { name: "Go" })), { store }).start("job", { log: [] });
  const runs = runsOf(chain(ask("Go")), { store });
  const { questions } = await runs.start("job");
  expect((await runs.answer("job", questions[0].id, "yes")).shared.log).toEqual(["yes"]);
});

it("has answers that wait for a worker ask for the run only as they poll", async () => {
  const { node, entered, letGo } = held();
  const [fork, go] = [step("Fork"), receive("go")];
  fork.next([go, ask("A"), ask("B")]);
  go.next(node);
  const store = memoryStore();
  let claims = 0;
  const claim: Store["claim"] = (id) => (claims++, settle(1).then(() => store.claim(id)));
  const runs = runsOf(chain(fork), { store: { ...store, claim } });
  await makeDue(runs);
  work(runsOf(chain(fork), { store }));
  await entered;
  const answered = Promise.all(["Main/A", "Main/B"].map((id) => runs.answer("job", id, id)));
  await until(async () => (await runs.get("job"))?.questions.length === 0);
  claims = 0;
  await settle(200);
  const meanwhile = claims;
  letGo();
  expect((await answered).map(({ status }) => status)).toEqual(["completed", "completed"]);
  expect(meanwhile).toBeLessThan(50);
});

it("has them do so too while the run needs a client that only the next worker has", async () => {
  const { node, entered, letGo } = held();
  const [fork, go] = [step("Fork"), receive("go")];
  fork.next([go, ask("A"), ask("B")]);
  go.next(node).next(step("End"));
  const [store, params] = [memoryStore(), { db: () => 1 }];
  let claims = 0;
  const claim: Store["claim"] = (id) => (claims++, settle(1).then(() => store.claim(id)));
  const [web, service] = [
    runsOf(chain(fork), { store: { ...store, claim } }),
    runsOf(chain(fork), { store }),
  ];
  await makeDue(service, "job", params);
  const worker = work(service, { params });
  await entered;
  const closed = worker.close();
  const answered = Promise.all(["Main/A", "Main/B"].map((id) => web.answer("job", id, id)));
  await until(async () => (await store.inbox("job", 0)).length === 3);
  letGo();
  await closed;
  claims = 0;
  await settle(200);
  const meanwhile = claims;
  work(service, { params });
  expect((await answered).map(({ status }) => status)).toEqual(["completed", "completed"]);
  expect(meanwhile).toBeLessThan(50);
});
