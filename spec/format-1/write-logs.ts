// `tsx write-logs.ts <file> [random flows] [seed]` writes the logs that logs.spec.ts resumes. It has to run on
// release 0.1: in a checkout of that, with this folder copied into spec.
import { writeFileSync } from "node:fs";
import fc from "fast-check";
import { durable, memoryStore } from "flow-nodes/durable";
import { changing } from "./changing.js";
import { build, finish, summaryOf, type OldLog } from "./logs.js";
import { programs } from "./programs.js";
import { blocks } from "./random-flows.js";

// A stored error keeps its stack, which would put the paths of a checkout into the file.
Error.stackTraceLimit = 0;

const [file = "", count = "8", seed = "1"] = process.argv.slice(2);

async function record(program: OldLog["program"], seed: number): Promise<OldLog> {
  const entries: OldLog["entries"] = [];
  const store = memoryStore();
  const claim = async (id: string) => {
    const real = await store.claim(id);
    const append = (entry: string, status = entries.at(-1)?.[1]) => {
      entries.push([entry, status ?? "running"]);
      return real.append(entry, status as never);
    };
    return { ...real, append };
  };
  let isUp = false;
  const [flow, argument] = build(
    { program },
    () => undefined,
    seed,
    () => isUp,
  );
  const runs = durable(flow as never, { store: { ...store, claim } as never });
  await finish(runs, argument).catch(() => undefined);
  isUp = true;
  return { program, entries, end: summaryOf(await finish(runs, argument)) };
}

const logs: OldLog[] = [];
for (const program of Object.keys({ ...programs, ...changing })) logs.push(await record(program, 0));
const tangles = fc.array(fc.uniqueArray(fc.nat(4), { minLength: 1, maxLength: 3 }), {
  minLength: 5,
  maxLength: 5,
});
for (const [index, targets] of fc.sample(tangles, { seed: Number(seed), numRuns: Number(count) }).entries())
  logs.push(await record(targets, index));
const wanted = logs.length + Number(count);
for (const [index, block] of fc
  .sample(blocks, { seed: Number(seed), numRuns: Number(count) * 10 })
  .entries()) {
  const log = logs.length < wanted ? await record(block, index) : undefined;
  if (log && log.entries.length > 12 && log.entries.length <= 60) logs.push(log);
}
writeFileSync(file, `[\n${logs.map((log) => JSON.stringify(log)).join(",\n")}\n]\n`);
