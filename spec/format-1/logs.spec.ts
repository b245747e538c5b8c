import { describe, expect, it } from "@jest/globals";
import { durable, type Store } from "flow-nodes/durable";
import { mortal, type Cut } from "../durable/interrupt.js";
import { range } from "../support/async.js";
import { changing } from "./changing.js";
import { build, finish, summaryOf, type OldLog } from "./logs.js";
import { answerTo, params } from "./programs.js";
import { factsIn, logs, storeWith } from "./stored.js";

/** What release 0.1 had finished, and the ids that it had given out and had no answer to. */
function progressIn(entries: OldLog["entries"]) {
  const [finished, open] = [new Set<string>(), new Set<string>()];
  for (const [type, first, second, third] of factsIn(entries) as unknown as [string, never, never, never][]) {
    if (type === "step") finished.add(`post ${first}`);
    if (type === "step" || type === "work") finished.add(`exec ${first}`);
    if (type === "failed")
      for (const path of (third as string[] | undefined) ?? []) finished.delete(`exec ${path}`);
    if (type === "answer") open.delete(first);
    if (type === "paused") for (const [id] of first as string[][]) open.add(id as string);
    if (type === "paused") for (const id of second as string[]) open.delete(id);
  }
  return { finished, open: [...open] };
}

/** Takes a run up by answering its old questions, in a process that may die and be followed by another. */
async function resume(log: OldLog, length: number, cut?: Cut) {
  const entries = log.entries.slice(0, length);
  const { finished, open } = progressIn(entries);
  if (log.program === "failed DAG" && !entries.some(([, status]) => status === "failed"))
    finished.delete("exec Steps/b");
  const store = await storeWith(entries);
  const repeated: string[] = [];
  const unmatched: Record<string, "same"> = {};
  const runsOn = (store: Store) => {
    const watch = (path: string, hook = "post") =>
      finished.has(`${hook} ${path}`) && repeated.push(`${hook} ${path}`);
    return durable(build(log, watch, length)[0] as never, { store, unmatched });
  };
  // The random flows make several locked calls and equal runs in one hook, so their user is asked.
  const confirming = async <Result>(call: () => Promise<Result>): Promise<Result> => {
    try {
      return await call();
    } catch (error) {
      const [, step] =
        /unmatched: { "(.*?)": "same" } if (the hook makes|it starts)/.exec(String(error)) ?? [];
      if (step === undefined || step in unmatched || typeof log.program === "string") throw error;
      unmatched[step] = "same";
      return confirming(call);
    }
  };
  const shown = (await runsOn(store).get("job"))?.questions ?? [];
  const first = mortal(store, cut);
  const runs = runsOn(first.store);
  try {
    for (const { id, question } of shown)
      await confirming(async () => {
        // An answer may have been taken before the refusal.
        const isOpen = (await runs.get("job"))?.questions.some((open) => open.id === id);
        if (isOpen) await runs.answer("job", id, answerTo(question), { params });
      });
    await confirming(() => finish(runs));
  } catch (error) {
    if (!first.life.isDead) throw error;
  }
  let run = await confirming(() => finish(runsOn(store)));
  // A DAG's step that had failed is repeated by the start after the one that reports it.
  if ((await runs.get("job"))?.status === "failed") run = await finish(runsOn(store));
  expect({ length, cut, end: summaryOf(run), repeated, ids: shown.map(({ id }) => id) }).toEqual({
    length,
    cut,
    end: log.end,
    repeated: [],
    ids: open,
  });
  return first.life.writes;
}

describe("a run of release 0.1 that was killed after any entry", () => {
  it.each(
    logs
      .filter(({ program }) => typeof program !== "string" || !(program in changing))
      .map(
        (log, index) =>
          [
            typeof log.program === "string"
              ? log.program
              : `${Array.isArray(log.program) ? "tangle" : "random flow"} ${index}`,
            log,
          ] as const,
      ),
  )(
    "ends as it did there, and repeats nothing: %s",
    async (_name, log) => {
      for (const length of range(log.entries.length).map((index) => index + 1)) {
        const writes = await resume(log, length);
        // The first writes are those that take the run over.
        const cuts = process.env.LOGS ? [1, 2, 3, 4, 6, 9] : length % 2 ? [1 + (length % 5)] : [];
        for (const write of cuts) if (write < writes) await resume(log, length, { write, lands: false });
      }
    },
    300_000,
  );
});
