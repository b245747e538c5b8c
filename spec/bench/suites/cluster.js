// Needs redis-server. Workers are processes of their own: this file, run with their arguments.
import assert from "node:assert/strict";
import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { hasRedis, startRedis } from "../../support/redis-server.js";

const FILE = fileURLToPath(import.meta.url);
const INSTANT = { items: 20_000, slots: 64, exec: (n) => 2 * n };
const WAITING = { items: 640, slots: 8, exec: (n) => sleep(50, 2 * n) };
const WORKS = { INSTANT, WAITING };

const range = (length) => Array.from({ length }, (_, index) => index);

async function joinCluster(connection, work, concurrency) {
  const { AsyncParallelBatchNode } = await import("../../../dist/esm/index.js");
  const { connect } = await import("../../../dist/esm/bullmq/index.js");
  class Double extends AsyncParallelBatchNode {
    prep() {
      return range(work.items);
    }
    exec(n) {
      return work.exec(n);
    }
  }
  return connect({ connection, flows: { double: new Double({ distribute: true, concurrency }) } });
}

async function serve(kind, url, name, concurrency) {
  const work = WORKS[name];
  if (kind === "flow-nodes") {
    const cluster = await joinCluster(url, work, Number(concurrency) || undefined);
    await cluster.work({ concurrency: work.slots });
  } else {
    const { Worker } = await import("bullmq");
    const options = { connection: { url }, concurrency: work.slots };
    await new Worker("plain", async (job) => work.exec(job.data), options).waitUntilReady();
  }
  process.on("disconnect", () => process.exit()).send("ready");
}

async function startWorkers(count, kind, ...args) {
  const redis = await startRedis();
  const workers = range(count).map(() => fork(FILE, [kind, redis.url, ...args]));
  await Promise.all(workers.map((worker) => once(worker, "message")));
  async function stop() {
    await Promise.all(workers.map((worker) => (worker.kill(), once(worker, "exit"))));
    await redis.remove();
  }
  return { url: redis.url, stop };
}

const ours = (name, workers, concurrency) => async () => {
  const work = WORKS[name];
  const { url, stop } = await startWorkers(workers, "flow-nodes", name, concurrency);
  const cluster = await joinCluster(url, work, concurrency);
  const expected = range(work.items).map((n) => 2 * n);
  let runs = 0;
  return {
    units: work.items,
    run: async () => assert.deepEqual((await cluster.start("double", `run ${runs++}`)).output, expected),
    close: () => cluster.close().then(stop),
  };
};

/** All jobs are added in bulk, and their results gathered from the queue's events. */
const plain = (name, workers) => async () => {
  const { Queue, QueueEvents } = await import("bullmq");
  const { items } = WORKS[name];
  const { url, stop } = await startWorkers(workers, "bullmq", name);
  const queue = new Queue("plain", { connection: { url }, streams: { events: { maxLen: 10 * items } } });
  const events = new QueueEvents("plain", { connection: { url }, lastEventId: "0" });
  await events.waitUntilReady();
  const jobs = range(items).map((data) => ({ name: "double", data, opts: { removeOnComplete: true } }));
  async function run() {
    let [left, sum] = [items, 0];
    const gathered = new Promise((resolve) =>
      events.on("completed", ({ returnvalue }) => ((sum += returnvalue), --left === 0 && resolve())),
    );
    for (let start = 0; start < items; start += 1000) await queue.addBulk(jobs.slice(start, start + 1000));
    await gathered;
    events.removeAllListeners("completed");
    assert.equal(sum, items * (items - 1));
  }
  return { units: items, run, close: () => Promise.all([queue.close(), events.close()]).then(stop) };
};

const CLUSTER_ROWS = [
  ...[undefined, 2000].map((concurrency) => ({
    work: `20,000 instant items on two workers, ${concurrency ? "concurrency 2,000" : "default concurrency"}`,
    per: "item",
    // For both alike: each worker takes some runs to reach its speed.
    warmUpMs: 5000,
    goal: { times: 5, than: ["BullMQ, a job an item"] },
    contenders: {
      "flow-nodes": ours("INSTANT", 2, concurrency),
      "BullMQ, a job an item": plain("INSTANT", 2),
    },
  })),
  {
    work: "640 items of 50 ms on four workers of 8 slots",
    per: "item",
    goal: { times: 3.5, than: ["one worker"] },
    contenders: { "flow-nodes": ours("WAITING", 4, 64), "one worker": ours("WAITING", 1, 64) },
  },
];

export const rows = hasRedis ? CLUSTER_ROWS : [];

if (process.argv[1] === FILE) await serve(...process.argv.slice(2));
else if (!hasRedis) console.error("The cluster rows need redis-server. Run: apt-get install redis-server");
