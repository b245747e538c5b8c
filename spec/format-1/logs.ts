import { inspect } from "node:util";
import type { Wirable } from "flow-nodes";
import type { DurableRuns, RunOutcome, RunStatus } from "flow-nodes/durable";
import { changing } from "./changing.js";
import { answerTo, freshState, params, programs, tangle, type Watcher } from "./programs.js";
import * as random from "./random-flows.js";

/** A whole run as release 0.1 stored it, with the status after each entry. */
export interface OldLog {
  program: string | random.Block | number[][];
  entries: [entry: string, status: RunStatus][];
  /** The `summaryOf` its end. */
  end: string;
}

export function build(
  { program }: Pick<OldLog, "program">,
  watch: Watcher,
  seed: number,
  isUp = () => true,
): [Wirable, unknown] {
  if (Array.isArray(program)) return [tangle(program, watch, seed), { isTangle: true }];
  if (typeof program !== "string")
    return [random.build(program, watch, random.dawdler(seed)), random.freshState()];
  const [flow, argument = freshState()] = (programs[program] ?? changing[program])?.(watch, isUp) ?? [];
  return [flow as Wirable, argument];
}

/** Starts the run "job", and answers its questions one by one, the last first. */
export async function finish(runs: DurableRuns, argument?: unknown): Promise<RunOutcome> {
  let run = await runs.start("job", argument, { params });
  for (let open = run.questions.at(-1); open !== undefined; open = run.questions.at(-1))
    run = await runs.answer("job", open.id, answerTo(open.question), { params });
  return run;
}

/** All of a run's end that does not depend on timing. */
export function summaryOf({ shared, output }: RunOutcome): string {
  const text = (value: unknown): string =>
    inspect(JSON.parse(JSON.stringify([value])), {
      depth: null,
      sorted: true,
      breakLength: Infinity,
      compact: true,
    });
  const { notes = [], posts = [], ...rest } = shared as { notes?: unknown[]; posts?: unknown[] };
  // Timing decides which branch of a tangle ends last.
  return [text(rest), text("isTangle" in rest || output), ...[...notes, ...posts].map(text).sort()]
    .join("\n")
    .replace(/durationMs: [\d.e-]+/g, "");
}
