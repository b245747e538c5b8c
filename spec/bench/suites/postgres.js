// Needs PostgreSQL and redis-server. Each contender has a new server that commits synchronously, and one process.
import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import { hasPostgres, startPostgres } from "../../support/postgres-server.js";
import { hasRedis, startRedis } from "../../support/redis-server.js";
import { chainOf, range } from "../nodes.js";

const LONG = { steps: 200, runs: 1, atOnce: 1, units: 200 };
const SHORT = { steps: 3, runs: 1000, atOnce: 50, units: 1000 };

/** For every contender alike: each takes some thousands of steps to reach its speed. */
const WARM_UP_MS = 5000;

const startSyncedRedis = () => startRedis("--appendonly", "yes", "--appendfsync", "always");

/** `open` gives `lane`, which makes a function that takes one run to its end and gives its count. */
const contender =
  (work, open, start = startPostgres) =>
  async () => {
    const server = await start();
    const { lane, close } = await open(server.url, work);
    const lanes = range(work.atOnce).map(lane);
    let started = 0;
    async function run() {
      const last = started + work.runs;
      const drive = async (runOne) => {
        while (started < last) assert.equal(await runOne(`run-${started++}`), work.steps);
      };
      await Promise.all(lanes.map(drive));
    }
    return { units: work.units, run, close: () => close().then(server.remove) };
  };

async function flowOf(steps) {
  const { AsyncFlow, AsyncNode } = await import("../../../dist/esm/index.js");
  class Add extends AsyncNode {
    async prep(shared) {
      return shared.count;
    }
    async exec(count) {
      return count + 1;
    }
    async post(shared, _count, sum) {
      shared.count = sum;
    }
  }
  return new AsyncFlow(chainOf([Add], steps));
}

async function ours(url, { steps }) {
  const { durable } = await import("../../../dist/esm/durable/index.js");
  const { postgresStore } = await import("../../../dist/esm/postgres/index.js");
  const store = postgresStore(url);
  const runs = durable(await flowOf(steps), { store });
  return {
    lane: () => async (id) => (await runs.start(id, { count: 0 })).shared.count,
    close: () => store.close(),
  };
}

/** The client and the worker have connections of their own, so nothing passes between them but through the server. */
async function ourCluster(connection, { steps, atOnce }) {
  const { connect } = await import("../../../dist/esm/bullmq/index.js");
  const [client, worker] = [
    connect({ connection }),
    connect({ connection, flows: { add: await flowOf(steps) } }),
  ];
  await worker.work({ concurrency: atOnce });
  return {
    lane: () => async (id) => (await client.start("add", id, { count: 0 })).shared.count,
    close: () => Promise.all([client.close(), worker.close()]),
  };
}

/** Its runs always go through its queue. Workers are ticked by hand and heard at once, so no polling is timed. */
async function openWorkflow(url, { steps }) {
  const { OpenWorkflow, Worker, defineWorkflow } = await import("openworkflow");
  const { BackendPostgres } = await import("openworkflow/postgres");
  const backend = await BackendPostgres.connect(url);
  const client = new OpenWorkflow({ backend });
  const workflow = defineWorkflow({ name: "add" }, async ({ step }) => {
    let count = 0;
    for (const index of range(steps)) count = await step.run({ name: `add${index}` }, async () => count + 1);
    return count;
  });
  function lane() {
    let finish;
    const heard = Object.create(backend);
    heard.completeWorkflowRun = (params) =>
      backend.completeWorkflowRun(params).then((run) => (finish(run.output), run));
    const worker = new Worker({ backend: heard, workflows: [workflow] });
    return async () => {
      const finished = new Promise((resolve) => (finish = resolve));
      await client.runWorkflow(workflow.spec);
      while ((await worker.tick()) === 0) await nextTurn();
      return finished;
    };
  }
  return { lane, close: () => backend.stop() };
}

async function dbos(systemDatabaseUrl, { steps }) {
  const { DBOS } = await import("@dbos-inc/dbos-sdk");
  async function add() {
    let count = 0;
    for (const index of range(steps))
      count = await DBOS.runStep(async () => count + 1, { name: `add${index}` });
    return count;
  }
  const workflow = DBOS.registerWorkflow(add);
  DBOS.setConfig({ name: "bench", systemDatabaseUrl, logLevel: "error", runAdminServer: false });
  await DBOS.launch();
  return { lane: () => () => workflow(), close: () => DBOS.shutdown() };
}

const againstBoth = (work, times) => ({
  goal: { times, than: ["OpenWorkflow", "DBOS"] },
  contenders: {
    "flow-nodes": contender(work, ours),
    OpenWorkflow: contender(work, openWorkflow),
    DBOS: contender(work, dbos),
  },
});

const throughCluster = (server, start) => ({
  work: `1,000 runs of 3 steps through a cluster on ${server}, 50 at a time`,
  per: "run",
  goal: { times: 2, than: ["OpenWorkflow on PostgreSQL"] },
  contenders: {
    "flow-nodes": contender(SHORT, ourCluster, start),
    "OpenWorkflow on PostgreSQL": contender(SHORT, openWorkflow),
  },
});

const ROWS = [
  { work: "a run of 200 steps on PostgreSQL", per: "step", ...againstBoth(LONG, 2) },
  { work: "1,000 runs of 3 steps on PostgreSQL, 50 at a time", per: "run", ...againstBoth(SHORT, 5) },
  throughCluster("PostgreSQL", startPostgres),
  throughCluster("Redis", startSyncedRedis),
];

export const rows = hasPostgres && hasRedis ? ROWS.map((row) => ({ ...row, warmUpMs: WARM_UP_MS })) : [];

if (rows.length === 0) console.error("These rows need servers. Run: apt-get install postgresql redis-server");
