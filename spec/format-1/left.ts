import { expect } from "@jest/globals";
import type { Wirable } from "flow-nodes";
import { durable, type DurableOptions, type Store } from "flow-nodes/durable";
import { failureOf } from "../support/async.js";
import { build, type OldLog } from "./logs.js";
import type { Watcher } from "./programs.js";
import { factsIn, logs, storeWith } from "./stored.js";

const logOf = (program: string): OldLog => logs.find((log) => log.program === program) as OldLog;

/** A run that release 0.1 left right after its `count`-th fact of this type, under its own flow or another. */
export async function leftAfter(program: string, type: string, count = 1) {
  const log = logOf(program);
  const length = log.entries.findIndex(
    (_, index) => factsIn(log.entries.slice(0, index + 1)).filter(([each]) => each === type).length >= count,
  );
  const store = await storeWith(log.entries.slice(0, length + 1));
  const calls: string[] = [];
  const watch: Watcher = (path, hook) => hook && calls.push(path);
  const under = (flow: Wirable, unmatched?: DurableOptions["unmatched"]) =>
    durable<{ notes: unknown[]; total: number }>(flow as never, { store, unmatched });
  return { log, store, calls, watch, under, runs: under(build(log, watch, 0)[0]) };
}

/** The message with which a call is refused, which must leave the store as it was. */
export async function refusalOf(store: Store, call: () => Promise<unknown>): Promise<string> {
  const before = await store.read("job", 0);
  const { message } = await failureOf<Error>(call);
  expect(await store.read("job", 0)).toEqual(before);
  return message;
}
