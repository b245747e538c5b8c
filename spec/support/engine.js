// V8's settings for Jest's workers. Its defaults suit one long program, but each spec file loads and warms up its own
// copy of Jest and the library, beside other workers that use the remaining cores.
import { execFileSync } from "node:child_process";

const FLAGS = [
  // Collect less often, and with no helper threads.
  "--min-semi-space-size=64",
  "--max-semi-space-size=64",
  "--initial-old-space-size=512",
  "--single-threaded-gc",
  // Throw less compiled code away, and spend less on optimizing it.
  "--no-flush-bytecode",
  "--no-allocation-site-pretenuring",
  "--max-inlined-bytecode-size-cumulative=100",
];

/** Workers inherit `process.execArgv`. Node would refuse a flag that its V8 has dropped, so that is left out. */
export function tuneWorkers() {
  const known = execFileSync(process.execPath, ["--v8-options"], { encoding: "utf8" });
  process.execArgv.push(
    ...FLAGS.filter((flag) => known.includes(`--${flag.replace(/^--(no-)?|=.*/g, "")} `)),
  );
}
