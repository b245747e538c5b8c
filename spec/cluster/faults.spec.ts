import { once } from "node:events";
import { createConnection, createServer, type AddressInfo, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, jest } from "@jest/globals";
import { AsyncFlow, AsyncParallelBatchNode, SleepNode, type FlowEvent } from "flow-nodes";
import { ClusterError, connect } from "flow-nodes/bullmq";
import pg from "pg";
import { failureOf, gate, raise, range } from "../support/async.js";
import { asyncNode, make } from "../support/nodes.js";
import { startProgram, type Program } from "../support/process.js";
import { bundle } from "../stores/bundle.js";
import { startRelay } from "../stores/relay.js";
import { describeOn, itOnBoth, until, type Site } from "./harness.js";
import { freePort, type RedisServer } from "../support/redis-server.js";

jest.setTimeout(90_000);

const WORKER = bundle("spec/cluster/worker-process.ts");

async function spawnWorker(
  { server, prefix, programs }: Site,
  name: string,
  trouble = "none",
  settings = ["600"],
): Promise<Program> {
  const program = startProgram(WORKER, [server.url, prefix, name, trouble, ...settings]);
  programs.push(program);
  await program.printed("ready");
  return program;
}

/** Ends a worker, and gives the work that it began. */
async function end({ child, exit }: Program, signal: NodeJS.Signals = "SIGKILL"): Promise<string[]> {
  child.kill(signal);
  return (await exit).stdout.match(/(?<=^began ).*/gm) ?? [];
}

async function relayTo({ server }: Site) {
  const url = new URL(server.url);
  const relay = await startRelay(Number(url.port));
  url.port = String(relay.port);
  return { ...relay, connection: url.href };
}

describe("when workers fail", () => {
  itOnBoth("a run outlives one worker after another, and repeats only the step in flight", async (site) => {
    const started = site.client().start("steps", "job", []);
    for (const [name, begun] of [
      ["one", ["a", "b"]],
      ["two", ["b"]],
    ] as const) {
      const worker = await spawnWorker(site, name, "hang");
      await worker.printed("began b");
      expect(await end(worker)).toEqual(begun);
    }
    const last = await spawnWorker(site, "three");
    expect((await started).shared).toEqual(["a one", "b three", "c three"]);
    expect(await end(last, "SIGTERM")).toEqual(["b", "c"]);
    expect(await last.exit).toMatchObject({ code: 0, stderr: "" });
  });

  itOnBoth("a dead worker's run goes ahead of the backlog", async (site) => {
    const client = site.client();
    await client.enqueue("steps", "job", []);
    // More than one sweep finds, and all due for longer than the run that is cut off.
    await Promise.all(range(300).map((n) => client.enqueue("steps", `queued ${n}`, [])));
    const doomed = await spawnWorker(site, "doomed", "hang", ["600", "1"]);
    await doomed.printed("began b");
    await end(doomed);
    const a = asyncNode("a", { exec: () => sleep(50) });
    a.next(asyncNode("b")).next(asyncNode("c"));
    await site.worker({ steps: new AsyncFlow(a) }, { concurrency: 1 }, { leaseMs: 600 });
    expect((await client.wait("job")).shared).toEqual(["a doomed"]);
    expect((await client.list({ status: "queued" })).length).toBeGreaterThan(150);
  });

  itOnBoth("a worker that stalls and comes back changes nothing", async (site) => {
    const stale = await spawnWorker(site, "stale", "stop");
    const client = site.client();
    const started = client.start("steps", "job", []);
    await stale.printed("began b");
    await spawnWorker(site, "successor");
    const outcome = await started;
    expect(outcome.shared).toEqual(["a stale", "b successor", "c successor"]);
    stale.child.kill("SIGCONT");
    expect(await end(stale, "SIGTERM")).toEqual(["a", "b"]);
    expect(await client.get("job")).toMatchObject({ ...outcome });
  });

  itOnBoth(
    "a step or an item that blocks every worker for longer than the lease still ends",
    async (site) => {
      await Promise.all([spawnWorker(site, "w", "block", ["300"]), spawnWorker(site, "w", "block", ["300"])]);
      expect((await site.client().start("steps", "job", [])).shared).toEqual(["a w", "b w", "c w"]);
      expect((await site.client().start("batch", "items", range(3))).output).toEqual([0, 1, 2]);
    },
  );

  itOnBoth("a batch outlives the worker that has its run, and repeats no recorded item", async (site) => {
    const doomed = await spawnWorker(site, "doomed", "hang");
    const ended: number[] = [];
    const started = site.client().start("batch", "job", range(100), {
      onEvent: (event) => event.type === "item:end" && ended.push(event.index),
    });
    await until(() => ended.length === 99);
    // An event is sent before it is stored.
    let recorded = 0;
    for await (const { type } of site.client().follow("job"))
      if (type === "item:end" && ++recorded === 99) break;
    await end(doomed);
    const successor = await spawnWorker(site, "successor");
    expect((await started).output).toEqual(range(100));
    expect(await end(successor)).toEqual(["item 0"]);
  });

  itOnBoth(
    "a batch outlives a worker that has some of its items, which count as no attempt",
    async (site) => {
      const holder = await spawnWorker(site, "holder", "wait");
      const items = range(20).map((n) => -1 - n);
      const started = site.client().start("batch", "job", items);
      await holder.printed("began item");
      const doomed = await spawnWorker(site, "doomed", "hang");
      await doomed.printed("began item");
      await end(doomed);
      holder.child.kill("SIGUSR2");
      expect((await started).output).toEqual(items);
      expect(await end(holder)).toHaveLength(20);
    },
  );
});

describeOn("Redis", "when a worker dies with many batches", (site) => {
  it("their chunks do not hold up a successor's slot one batch after another", async () => {
    const doomed = await spawnWorker(site, "doomed", "hang", ["1000", "150", "1"]);
    const client = site.client();
    const started = Promise.all(range(150).map((n) => client.start("batch", `job ${n}`, [-n])));
    await until(async () => (await client.list({ status: "running" })).length === 150);
    await doomed.printed("began item");
    await end(doomed);
    // At a lease for each batch, this would outlast the spec.
    await spawnWorker(site, "successor", "none", ["1000", "150", "1"]);
    expect((await started).map(({ output }) => output)).toEqual(range(150).map((n) => [-n]));
  });
});

describeOn("PostgreSQL", "when connections are cut", (site) => {
  it("a worker lives on if the server ends a connection in the packet that accepts it", async () => {
    const READY = Buffer.from("Z\0\0\0\x05I");
    const FATAL = Buffer.from("E\0\0\0\x19SFATAL\0C57P01\0Mgone\0\0");
    const sockets = new Set<Socket>();
    let cutsLeft = 0;
    const proxy = createServer((near) => {
      const far = createConnection(Number(new URL(site.server.url).port), "127.0.0.1");
      for (const socket of [near, far]) sockets.add(socket.on("error", () => undefined));
      near.on("close", () => far.destroy()).pipe(far);
      far.on("data", (data) => {
        if (data.includes(READY) && cutsLeft > 0 && cutsLeft--) near.end(Buffer.concat([data, FATAL]));
        else near.write(data);
      });
    }).listen(0, "127.0.0.1");
    await once(proxy, "listening");
    const url = `postgres://postgres@127.0.0.1:${(proxy.address() as AddressInfo).port}/postgres`;
    try {
      const worker = await spawnWorker({ ...site, server: { ...site.server, url } }, "one");
      const died = worker.exit.then(({ stderr }) => raise(new Error(stderr)));
      await Promise.race([site.client().start("steps", "before", []), died]);
      cutsLeft = 60;
      for (const socket of sockets) socket.destroy();
      await Promise.race([until(() => cutsLeft === 0), died]);
      const { shared } = await Promise.race([site.client().start("steps", "after", []), died]);
      expect(shared).toEqual(["a one", "b one", "c one"]);
    } finally {
      proxy.close();
    }
  });

  it("a worker that hears of no job finds it, although its next timer is an hour away", async () => {
    const proxy = createServer((near) => {
      const far = createConnection(Number(new URL(site.server.url).port), "127.0.0.1");
      for (const socket of [near, far]) socket.on("error", () => undefined);
      near.on("close", () => far.destroy()).pipe(far);
      far.on("data", (data) => /^A[^]{8}bullmq_jobs/.test(data.toString("latin1")) || near.write(data));
    }).listen(0, "127.0.0.1");
    await once(proxy.unref(), "listening");
    const connection = `postgres://postgres@127.0.0.1:${(proxy.address() as AddressInfo).port}/postgres`;
    const nap = make<SleepNode>(SleepNode, "Nap", { prep: () => 3_600_000 });
    await site.worker({ nap }, {}, { connection });
    for (const id of ["first", "second"]) {
      expect(await site.client().start("nap", id)).toMatchObject({ status: "paused" });
      // By then the worker has seen the timer, and waits.
      await sleep(1500);
    }
    proxy.close();
  }, 20_000);

  it("a worker lives on, whatever each of them was doing", async () => {
    const worker = await spawnWorker(site, "one");
    const admin = new pg.Client(site.server.url);
    await admin.connect();
    const client = site.client();
    const started = Promise.all(range(20).map((n) => client.start("steps", `job ${n}`, [])));
    for (let cuts = 0; cuts < 20; cuts++, await sleep(30))
      await admin.query(`SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`);
    await admin.end();
    const runs = await Promise.race([started, worker.exit.then(({ stderr }) => raise(new Error(stderr)))]);
    expect(runs.map(({ shared }) => shared)).toEqual(range(20).map(() => ["a one", "b one", "c one"]));
  });
});

describe("a client that is cut off from the server", () => {
  for (const [when, call, keepEmits] of [
    ["in the middle of a run", "start", false],
    ["in the middle of a run that stores its emits", "wait", true],
    ["until a run has ended", "start", false],
    ["until a run has failed", "start", false],
  ] as const)
    itOnBoth(`${when} gets each stored event once, in order`, async (site) => {
      const [atWorker, atClient] = [[], []] as [FlowEvent[], FlowEvent[]];
      const go = gate();
      const hasHeard = (node: string) =>
        atClient.some((event) => event.type === "emit" && event.node === node);
      const talk = (name: string, isDone: () => boolean) =>
        asyncNode(name, { exec: (_, ctx) => until(() => (ctx.emit(name), isDone())) });
      const first = talk("First", () => hasHeard("First"));
      first
        .next(asyncNode("Hold", { exec: () => go.opened }))
        .next(asyncNode("Missed", { exec: () => when.endsWith("failed") && raise(new Error("no")) }))
        .next(talk("Last", () => when.startsWith("until") || hasHeard("Last")));
      const options = { keepEmits, leaseMs: 2000 };
      const flow = new AsyncFlow(first);
      const worker = await site.worker({ flow }, { onEvent: (event) => atWorker.push(event) }, options);
      const { connection, cut, mend } = await relayTo(site);
      const client = site.client(undefined, { ...options, connection });
      const onEvent = (event: FlowEvent) => atClient.push(event);
      const ended = (
        call === "start"
          ? client.start("flow", "job", {}, { onEvent })
          : client.enqueue("flow", "job", {}, { onEvent }).then(() => client.wait("job", { onEvent }))
      ).catch((error: Error) => error);
      await until(() => atClient.some(({ node }) => node === "Hold"));
      cut();
      go.open();
      if (when.startsWith("until")) await worker.wait("job");
      else await until(() => atWorker.some(({ type, node }) => type === "emit" && node === "Last"));
      mend();
      expect(await ended).toMatchObject(
        when.endsWith("failed") ? { node: "Missed" } : { status: "completed" },
      );
      const fromHold = (events: FlowEvent[]) =>
        events
          .slice(events.findIndex(({ node }) => node === "Hold"))
          .filter(({ type }) => keepEmits || type !== "emit")
          .map(({ type, path, parent, time, runId }) => ({ type, path, parent, time, runId }));
      expect(fromHold(atClient)).toEqual(fromHold(atWorker));
      expect(atClient.map(({ time }) => time)).toEqual(
        atClient.map(({ time }) => time).sort((a, b) => a - b),
      );
    });
});

describe("when the server fails", () => {
  const brief = { outageMs: 400 };

  itOnBoth("a restart loses no run: queued, in a step or in a batch", async (site) => {
    const go = gate();
    let waiting = 0;
    const exec = (n: unknown) => (waiting++, go.opened.then(() => n));
    const flows = {
      step: new AsyncFlow(asyncNode("Work", { prep: (shared) => shared, exec })),
      batch: make(AsyncParallelBatchNode, "Each", { prep: (items) => items, exec }, { distribute: true }),
    };
    const cluster = await site.worker(flows, { concurrency: 2 }, { leaseMs: 600 });
    const started = [cluster.start("step", "step", [1]), cluster.start("batch", "batch", range(20))];
    await until(() => waiting === 3);
    await cluster.enqueue("step", "queued", [2]);
    await site.server.kill();
    go.open();
    await site.server.boot();
    const runs = await Promise.all([...started, cluster.wait("queued")]);
    expect(runs.map(({ output }) => output)).toEqual([[1], range(20), [2]]);
  });

  itOnBoth("a long outage fails the calls but not the run, which goes on afterwards", async (site) => {
    const [begun, go] = [gate(), gate()];
    const flow = new AsyncFlow(asyncNode("Work", { exec: () => (begun.open(), go.opened.then(() => 7)) }));
    const cluster = await site.worker({ flow }, {}, { outageMs: 800, leaseMs: 600 });
    const started = failureOf<Error>(cluster.start("flow", "job"));
    await begun.opened;
    await site.server.kill();
    go.open();
    await until(() => site.errors.some(({ message }) => message.includes("ECONNREFUSED")));
    const refused = failureOf(cluster.enqueue("flow", "refused"));
    expect((await started).message).toMatch(/could not be reached for 800 ms.*ECONNREFUSED/);
    expect(await refused).toBeInstanceOf(ClusterError);
    await site.server.boot();
    expect((await site.client().wait("job")).output).toBe(7);
    expect(await site.client().get("refused")).toBeUndefined();
  });

  itOnBoth("a worker closes and exits during an outage", async (site) => {
    const worker = await spawnWorker(site, "one");
    await site.client().start("steps", "job", []);
    await site.server.kill();
    await sleep(300);
    await end(worker, "SIGTERM").finally(() => site.server.boot());
    expect(await worker.exit).toMatchObject({ code: 0 });
  });

  itOnBoth("an address where nothing listens is an error that does not show the password", async (site) => {
    const place = `127.0.0.1:${await freePort()}`;
    const connection = `${site.name === "Redis" ? "redis" : "postgres"}://user:hunter2@${place}`;
    const cluster = connect({ connection, flows: { flow: asyncNode("Work") }, ...brief });
    for (const call of [() => cluster.work(), () => cluster.start("flow", "job")]) {
      const error = await failureOf<Error>(call);
      expect(error).toBeInstanceOf(ClusterError);
      expect(error.message).toMatch(`${site.name} at ${place} could not be reached`);
      expect(error.message).not.toMatch("hunter2");
    }
    await cluster.close();
  });
});

describeOn("Redis", "when the server hangs", (site) => {
  it("a client whose connections have gone silent hears from workers again", async () => {
    let heard = 0;
    const flow = asyncNode("Talk", { exec: (_, ctx) => until(() => (ctx.emit("hello"), heard > 0)) });
    await site.worker({ flow });
    const { connection, silence } = await relayTo(site);
    const client = site.client(undefined, { connection, outageMs: 400, leaseMs: 400 });
    await client.enqueue("flow", "job");
    await failureOf(client.wait("job", { timeoutMs: 1 }));
    silence();
    const onEvent = ({ type }: FlowEvent) => type === "emit" && heard++;
    await until(() => client.wait("job", { onEvent }).catch(() => false));
  }, 10_000);

  it("a server that answers nothing is an error", async () => {
    const client = site.client(undefined, { outageMs: 500 });
    await client.list();
    (site.server as RedisServer).signal("SIGSTOP");
    const error = await failureOf(client.get("job")).finally(() =>
      (site.server as RedisServer).signal("SIGCONT"),
    );
    expect(error).toBeInstanceOf(ClusterError);
  });
});
