// A worker to kill, stop or block: `worker-process.ts <url> <prefix> <name> <trouble> [leaseMs] [runs] [items]`.
// It prints each piece of work as it begins it. Trouble strikes in step b, and in items that are not positive.
import { once } from "node:events";
import { writeSync } from "node:fs";
import { AsyncFlow, AsyncParallelBatchNode } from "flow-nodes";
import { connect } from "flow-nodes/bullmq";
import { forever, spin } from "../support/async.js";
import { asyncNode, make } from "../support/nodes.js";

const [connection = "", prefix, name, trouble, lease, runs = "4", items = runs] = process.argv.slice(2);
const leaseMs = lease === undefined ? undefined : Number(lease);
const say = (text: string): number => writeSync(1, `${text}\n`);
const released = once(process, "SIGUSR2");

async function work(label: string, isHard: boolean): Promise<string | undefined> {
  say(`began ${label}`);
  if (isHard && trouble === "hang") await forever();
  if (isHard && trouble === "wait") await released;
  if (isHard && trouble === "block") spin(3 * (leaseMs ?? 0));
  if (isHard && trouble === "stop") process.kill(process.pid, "SIGSTOP");
  return name;
}

const stepOf = (label: string) =>
  asyncNode(label, {
    exec: () => work(label, label === "b"),
    post: (shared: string[], _, who: string) => void shared.push(`${label} ${who}`),
  });
const first = stepOf("a");
first.next(stepOf("b")).next(stepOf("c"));

const batch = make(
  AsyncParallelBatchNode,
  "Each",
  {
    prep: (items: number[]) => items,
    exec: (n: number) => work(`item ${n}`, n <= 0).then(() => n),
  },
  { distribute: true },
);

const cluster = connect({
  connection,
  prefix,
  leaseMs,
  outageMs: 1000,
  flows: { steps: new AsyncFlow(first), batch },
});
process.once("SIGTERM", () => void cluster.close());
await cluster.work({ concurrency: Number(runs), itemConcurrency: Number(items), onError: () => undefined });
say("ready");
