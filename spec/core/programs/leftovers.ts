// Ends runs in many ways, and prints what each left behind. An unhandled rejection ends the process.
import { getEventListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { AsyncFlow, AsyncParallelBatchNode, rateLimit, type Context, type NodeOptions } from "flow-nodes";
import { dag, orchestrate } from "flow-nodes/dag";
import { durable, memoryStore } from "flow-nodes/durable";
import { pipe, step } from "flow-nodes/pipeline";
import { node, Workflow } from "flow-nodes/workflow";
import { forever, raise, range, settle } from "../../support/async.js";
import { asyncNode, make, syncNode, type Hooks } from "../../support/nodes.js";

const HOUR = 3_600_000;
const failLate = () => sleep(5).then(() => raise(new Error("late")));
const listen = (_: unknown, { signal }: Context) => sleep(HOUR, undefined, { signal });
const batch = (exec: Hooks["exec"], options?: NodeOptions) =>
  make(AsyncParallelBatchNode, "batch", { prep: () => range(100), exec }, options);
function branches(...all: Hooks[]) {
  const start = syncNode("start");
  start.next(all.map((hooks) => asyncNode("branch", hooks)));
  return new AsyncFlow(start);
}

class Endless extends Workflow {
  @node({ start: true }) wait() {
    return forever();
  }
}
const startAll = (parent: Context) => [
  asyncNode("endless", { exec: forever }).run({}, { parent }),
  new Endless().run(undefined, { parent }),
  dag([{ id: "dag", run: forever }]).run(undefined, { parent }),
  orchestrate([{ id: "orchestrated", run: forever }], { parent }),
  pipe(step(forever)).run("run", { parent }),
  pipe(step(forever)).getOutput("output", { parent }),
];
async function awaitInTurn(parent: Context) {
  for (const run of startAll(parent)) await run;
}

type Options = { signal: AbortSignal; timeoutMs: number };
const endingAlone: Record<string, (options: Options) => unknown> = {
  success: (options) => batch(async () => 1, { timeoutMs: HOUR }).run({}, options),
  "synchronous success": (options) => syncNode("a").run({}, options),
  "every item fails": (options) => batch(failLate).run({}, options),
  "one item fails": (options) => batch((n, ctx) => (n === 9 ? failLate() : listen(n, ctx))).run({}, options),
  "every branch fails": (options) => branches({ exec: failLate }, { post: failLate }).run({}, options),
  "an attempt fails after its timeout": (options) => batch(failLate, { timeoutMs: 1 }).run({}, options),
  "a synchronous hook rejects": (options) => syncNode("a", { exec: failLate }).run({}, options),
  "contended posts": (options) =>
    branches(...range(20).map(() => ({ post: () => settle(1) }))).run({}, options),
  "a failed stream is never read": (options) => void asyncNode("a", { exec: failLate }).stream({}, options),
  "a failed attempt leaves runs going": ({ signal }) => {
    const exec = (_: unknown, ctx: Context) => ctx.attempt === 1 && (startAll(ctx), failLate());
    const runs = durable(asyncNode("a", { exec }, { maxAttempts: 2 }), { store: memoryStore() });
    return runs.start("job", {}, { signal }).catch((error: unknown) => console.error(error));
  },
  "a stream is left early": async (options) => {
    for await (const event of batch(listen).stream({}, options)) if (event.type === "node:start") break;
  },
};
const aborted: typeof endingAlone = {
  "a retry wait": (options) => batch(() => raise("no"), { maxAttempts: 2, waitMs: HOUR }).run({}, options),
  "a timed attempt": (options) => batch(forever, { timeoutMs: HOUR }).run({}, options),
  "a wait for a slot": (options) =>
    batch(() => 1, { limiter: rateLimit({ limit: 1, intervalMs: HOUR }) }).run({}, options),
  "a wait for the lock": (options) =>
    branches({ post: forever }, { post: () => 1 }, { exec: (_, ctx) => ctx.lock(() => 1) }).run({}, options),
  "an inner run": (options) =>
    asyncNode("a", { exec: (_, ctx) => batch(listen).run({}, { parent: ctx, timeoutMs: HOUR }) }).run(
      {},
      options,
    ),
  "inner runs that are not awaited yet, or start after the abort": (options) =>
    asyncNode("a", { exec: (_, ctx) => awaitInTurn(ctx).catch(() => awaitInTurn(ctx)) }).run({}, options),
  "many runs on one signal": (options) =>
    Promise.allSettled(range(100).map(() => asyncNode("a", { exec: listen }).run({}, options))),
  "many streams on one signal": (options) =>
    Promise.allSettled(range(100).map(() => asyncNode("a", { exec: listen }).stream({}, options).result)),
};

const countTimers = () => process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length;
const report: Record<string, unknown> = {};
for (const [name, start] of Object.entries({ ...endingAlone, ...aborted })) {
  const controller = new AbortController();
  const { signal } = controller;
  const ended = Promise.allSettled([(async () => start({ signal, timeoutMs: HOUR }))()]);
  await settle();
  if (name in aborted) controller.abort();
  await ended;
  await sleep(20);
  await settle();
  report[name] = { timers: countTimers(), listeners: getEventListeners(signal, "abort").length };
}
process.stdout.write(JSON.stringify(report), () => process.exit());
