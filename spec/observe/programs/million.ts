// Prints what a trace counts and holds after a million items, and after many runs.
import { setTimeout } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { AsyncFlow, AsyncNode, AsyncParallelBatchNode, type Context } from "flow-nodes";
import { createTrace } from "flow-nodes/observe";

setFlagsFromString("--expose-gc");
const collect = runInNewContext("gc") as () => void;

/** The least of several readings, since V8 can hold a finished run's arrays for a moment. */
async function heapMb(): Promise<number> {
  let least = Infinity;
  for (let reading = 0; reading < 4; reading++) {
    await setTimeout(20);
    collect();
    least = Math.min(least, process.memoryUsage().heapUsed);
  }
  return least / 2 ** 20;
}

class Items extends AsyncParallelBatchNode {
  prep() {
    return Array.from({ length: 1_000_000 }, (_, index) => index);
  }
  exec(item: number, ctx: Context) {
    if (item % 1000 === 0 && ctx.attempt === 1) throw new Error("busy");
  }
  post() {}
}

const trace = createTrace();
const onEvent = trace.record;
const before = await heapMb();
await new Items({ maxAttempts: 2 }).run({}, { onEvent });
const afterItemsMb = (await heapMb()) - before;
const flow = new AsyncFlow(new AsyncNode({ name: "Tiny" }));
for (let run = 0; run < 100_000; run++) await flow.run({}, { onEvent });
const afterRunsMb = (await heapMb()) - before;
const { items, retries, nodes } = trace.stats();
console.log(JSON.stringify({ items, retries, runs: nodes.Tiny?.runs, afterItemsMb, afterRunsMb }));
