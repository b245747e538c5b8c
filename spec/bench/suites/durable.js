import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const STEPS = 10;
const TURNS = 100;
const ROWS = Number(process.env.ROWS ?? 10_000);
/** OpenWorkflow needs node:sqlite, so both sides of its rows run on Node 22. */
const NODE_22 = fileURLToPath(new URL("../node_modules/node/bin/node", import.meta.url));
const range = (length) => Array.from({ length }, (_, index) => index);
const record = (index) => ({ id: index, title: `Document ${index}`, score: index / 7 });

function check(actual, expected) {
  if (actual !== expected) throw new Error(`Expected ${expected}, but got ${actual}.`);
}

function scratchFile() {
  const folder = mkdtempSync(join(tmpdir(), "flow-nodes-bench-"));
  return { file: join(folder, "runs.db"), remove: () => rmSync(folder, { recursive: true }) };
}

/** `make` gets the core's exports, and gives a flow and what to do with its runs under a new id. */
const ours = (units, make, options) => async () => {
  const core = await import("../../../dist/esm/index.js");
  const { durable } = await import("../../../dist/esm/durable/index.js");
  const { sqliteStore } = await import("../../../dist/esm/sqlite/index.js");
  const { file, remove } = scratchFile();
  const store = sqliteStore(file, options);
  const { flow, run, prepare } = make(core);
  const open = () => durable(flow, { store });
  const runs = open();
  await prepare?.(runs);
  let started = 0;
  return { units, run: () => run(runs, `run-${started++}`, open), close: () => store.close().then(remove) };
};

/** Ten nodes that each add one to a count, gone through `laps` times. */
const ourChain = ({ laps, documents = [], params }) =>
  ours(STEPS * laps, ({ AsyncFlow, AsyncNode }) => {
    class Add extends AsyncNode {
      async prep(shared) {
        return shared.count;
      }
      async exec(count) {
        return count + 1;
      }
      async post(shared, _count, sum) {
        shared.count = sum;
        if (sum % STEPS === 0) return sum < STEPS * laps ? "again" : "done";
      }
    }
    const nodes = range(STEPS).map(() => new Add());
    const last = nodes.reduce((before, node) => before.next(node));
    last.on("again").to(nodes[0]);
    last.on("done").end();
    return {
      flow: new AsyncFlow(nodes[0]),
      run: async (runs, id) =>
        check((await runs.start(id, { count: 0, documents }, { params })).shared.count, STEPS * laps),
    };
  });

const langGraphChain =
  ({ laps, documents = [] }) =>
  async () => {
    const { Annotation, END, START, StateGraph } = await import("@langchain/langgraph");
    const { SqliteSaver } = await import("@langchain/langgraph-checkpoint-sqlite");
    const { file, remove } = scratchFile();
    const checkpointer = SqliteSaver.fromConnString(file);
    const builder = new StateGraph(Annotation.Root({ count: Annotation(), documents: Annotation() }));
    for (const index of range(STEPS)) {
      builder.addNode(`add${index}`, async ({ count }) => ({ count: count + 1 }));
      builder.addEdge(index === 0 ? START : `add${index - 1}`, `add${index}`);
    }
    builder.addConditionalEdges(`add${STEPS - 1}`, ({ count }) => (count < STEPS * laps ? "add0" : END));
    const graph = builder.compile({ checkpointer });
    let started = 0;
    return {
      units: STEPS * laps,
      async run() {
        const configurable = { thread_id: `run-${started++}` };
        const options = { configurable, durability: "sync", recursionLimit: STEPS * laps + 1 };
        check((await graph.invoke({ count: 0, documents }, options)).count, STEPS * laps);
      },
      close() {
        // WAL with synchronous = NORMAL, as ours is: safe from a kill, and no wait for the disk.
        check(checkpointer.db.pragma("synchronous", { simple: true }), 1);
        checkpointer.db.close();
        remove();
      },
    };
  };

const chainRow = (work, shape) => ({
  work,
  per: "step",
  goal: { times: 5, than: ["LangGraph"] },
  contenders: { "flow-nodes": ourChain(shape), LangGraph: langGraphChain(shape) },
});

const batchOf = (size, Base) =>
  ours(size, (core) => {
    class Double extends core[Base] {
      prep(shared) {
        return shared.items;
      }
      async exec(item) {
        return item * 2;
      }
      post(shared, _items, results) {
        shared.last = results.at(-1);
      }
    }
    return {
      flow: new Double(),
      run: async (runs, id) =>
        check((await runs.start(id, { items: range(size) })).shared.last, size * 2 - 2),
    };
  });

function passesOver({ AsyncParallelBatchFlow }, node, size) {
  class Each extends AsyncParallelBatchFlow {
    prep() {
      return range(size).map((index) => ({ index }));
    }
  }
  return new Each(node);
}

const pushingPasses = (size) =>
  ours(size, (core) => {
    class Collect extends core.AsyncNode {
      async exec({ index }) {
        return record(index);
      }
      post(shared, _params, result) {
        shared.results.push(result);
      }
    }
    return {
      flow: passesOver(core, new Collect(), size),
      run: async (runs, id) => check((await runs.start(id, { results: [] })).shared.results.length, size),
    };
  });

const approvals = (size, answerAll) =>
  ours(size, (core) => {
    class Approve extends core.AskNode {
      post(shared, _question, isApproved) {
        if (isApproved) shared.approved++;
      }
    }
    return {
      flow: passesOver(core, new Approve(), size),
      async run(runs, id) {
        const { questions } = await runs.start(id, { approved: 0 });
        await answerAll(questions, (question) => runs.answer(id, question.id, true));
        check((await runs.get(id)).shared.approved, size);
      },
    };
  });

async function inTurn(questions, answer) {
  for (const question of questions) await answer(question);
}

/** Does `count` jobs, `width` at a time. */
async function pooled(count, width, job) {
  let next = 0;
  const work = async () => {
    while (next < count) await job(next++);
  };
  await Promise.all(range(width).map(work));
}

const ourRuns = ({ steps, count, width, fsync }) =>
  ours(
    count > 1 ? count : steps,
    ({ AsyncFlow, AsyncNode }) => {
      class Add extends AsyncNode {
        prep(shared) {
          return shared.count;
        }
        async exec(count) {
          return count + 1;
        }
        post(shared, _count, sum) {
          shared.count = sum;
        }
      }
      const nodes = range(steps).map((index) => new Add({ name: `add${index}` }));
      nodes.reduce((before, node) => before.next(node));
      const one = async (runs, id) => check((await runs.start(id, { count: 0 })).shared.count, steps);
      return {
        flow: new AsyncFlow(nodes[0]),
        run: (runs, id) => pooled(count, width, (index) => one(runs, `${id}-${index}`)),
      };
    },
    { fsync },
  );

const openWorkflowRuns =
  ({ steps, count, width, fsync }) =>
  async () => {
    const { OpenWorkflow } = await import("openworkflow");
    const { BackendSqlite } = await import("openworkflow/sqlite");
    const { file, remove } = scratchFile();
    const backend = BackendSqlite.connect(file);
    backend.db.exec(`PRAGMA synchronous = ${fsync ? "FULL" : "NORMAL"}`);
    const client = new OpenWorkflow({ backend });
    const workflow = client.defineWorkflow({ name: "add" }, async ({ input, step }) => {
      let sum = input.count;
      for (const index of range(steps)) sum = await step.run({ name: `add${index}` }, async () => sum + 1);
      return sum;
    });
    const worker = client.newWorker({ concurrency: width });
    return {
      units: count > 1 ? count : steps,
      // The worker is driven by hand, so that no polling is timed.
      async run() {
        for (let done = 0; done < count; done += width) {
          const handles = await Promise.all(range(width).map(() => workflow.run({ count: 0 })));
          check(await worker.tick(), width);
          while (worker.activeExecutions.size > 0) await new Promise(setImmediate);
          for (const { workflowRun } of handles)
            check((await backend.getWorkflowRun({ workflowRunId: workflowRun.id })).output, steps);
        }
      },
      close: () => backend.stop().then(remove),
    };
  };

const runsRow = (work, times, shape) => ({
  work: `${work}, ${shape.fsync ? "FULL" : "NORMAL"}`,
  per: shape.count > 1 ? "run" : "step",
  goal: { times, than: ["OpenWorkflow"] },
  execPath: NODE_22,
  // Both sides take about a second to reach their speed.
  warmUpMs: 2000,
  contenders: { "flow-nodes": ourRuns(shape), OpenWorkflow: openWorkflowRuns(shape) },
});

/** A chat that has had `turns` turns, or a new one each time. `isCold` loads it from the store for each answer. */
const chat = ({ turns = 0, kept = 0, isCold = false }) =>
  ours(kept > 0 ? 10 : TURNS, ({ AskNode, AsyncFlow, AsyncNode }) => {
    class Listen extends AskNode {
      prep() {
        return "Yes?";
      }
      post(shared, _question, content) {
        shared.last = { role: "user", content };
      }
    }
    class Reply extends AsyncNode {
      prep(shared) {
        return shared.last.content;
      }
      async exec(content) {
        return { role: "assistant", content: `You said: ${content}` };
      }
      post(shared, _content, reply) {
        shared.turns++;
        shared.messages.push(shared.last, reply);
        shared.messages.splice(0, shared.messages.length - Math.max(kept, 2));
      }
    }
    const listen = new Listen();
    listen.next(new Reply()).next(listen);
    const messages = () =>
      range(kept).map((index) => ({ role: "user", content: `Message ${index}`.padEnd(200) }));
    let run;
    const begin = async (runs, id) => (run = await runs.start(id, { turns: 0, messages: messages() }));
    async function talk(count, runs) {
      const expected = run.shared.turns + count;
      for (let turn = 0; turn < count; turn++)
        run = await runs().answer(run.id, run.questions[0].id, "Hello");
      check(run.shared.turns, expected);
    }
    return {
      flow: new AsyncFlow(listen, { defaults: { maxLoop: Infinity } }),
      prepare: (runs) => begin(runs, "chat").then(() => talk(turns, () => runs)),
      async run(runs, id, open) {
        if (turns === 0) await begin(runs, id);
        await talk(kept > 0 ? 10 : TURNS, isCold ? open : () => runs);
      },
    };
  });

/** The rows are in the state, and each pass marks its own. */
const passesOverRows = (size) =>
  ours(size, (core) => {
    class Mark extends core.AsyncNode {
      prep(shared, ctx) {
        return shared.rows[ctx.params.index].title;
      }
      async exec(title) {
        return title.length;
      }
      post(shared, _title, length, ctx) {
        shared.rows[ctx.params.index].score = length;
        shared.done++;
      }
    }
    return {
      flow: passesOver(core, new Mark(), size),
      run: async (runs, id) =>
        check((await runs.start(id, { rows: range(size).map(record), done: 0 })).shared.done, size),
    };
  });

export const rows = [
  runsRow("run of 200 steps", 5, { steps: 200, count: 1, width: 1, fsync: false }),
  runsRow("run of 200 steps", 2.5, { steps: 200, count: 1, width: 1, fsync: true }),
  runsRow("1,000 runs of 3 steps, 50 at a time", 6, { steps: 3, count: 1000, width: 50, fsync: false }),
  runsRow("1,000 runs of 3 steps, 50 at a time", 6, { steps: 3, count: 1000, width: 50, fsync: true }),
  ...[false, true].map((isCold) => ({
    work: `chat with a small state, ${isCold ? "loaded for each answer" : "warm"}`,
    per: "answer",
    contenders: { "turns 1 to 100": chat({ isCold }), "from turn 5,000": chat({ turns: 5000, isCold }) },
  })),
  {
    work: "chat that keeps 10,000 messages",
    per: "answer",
    contenders: {
      warm: chat({ turns: 1, kept: 10_000 }),
      cold: chat({ turns: 1, kept: 10_000, isCold: true }),
    },
  },
  {
    work: "parallel batch flow over rows in the state",
    per: "pass",
    // ROWS=100000 takes 40 seconds for each sample.
    contenders: { [`${ROWS.toLocaleString("en")} rows`]: passesOverRows(ROWS) },
  },
  chainRow("checkpointed run of 200 steps", { laps: 20 }),
  chainRow("checkpointed run of 10 steps", { laps: 1 }),
  chainRow("checkpointed run of 100 steps, 10,000 records in the state", {
    laps: 10,
    documents: range(10_000).map(record),
  }),
  {
    work: "checkpointed run of 200 steps, records in params",
    per: "step",
    contenders: {
      "10,000 records": ourChain({ laps: 20, params: { documents: range(10_000).map(record) } }),
    },
  },
  ...["AsyncParallelBatchNode", "AsyncBatchNode"].map((Base) => ({
    work: `recorded ${Base}`,
    per: "item",
    contenders: { "1,000 items": batchOf(1000, Base), "100,000 items": batchOf(100_000, Base) },
  })),
  {
    work: "recorded batch flow whose passes each add a record to the state",
    per: "pass",
    contenders: { "1,000 passes": pushingPasses(1000), "10,000 passes": pushingPasses(10_000) },
  },
  {
    work: "approvals in one run",
    per: "answer",
    contenders: {
      "1,000 at once": approvals(1000, (questions, answer) => Promise.all(questions.map(answer))),
      "200 in turn": approvals(200, inTurn),
    },
  },
];
