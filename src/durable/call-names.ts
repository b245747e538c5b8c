// The names under which a hook's locked calls and inner runs are recorded, and the errors for one that is used twice.
import { UsageError, type Execution } from "../internal.js";
import type { Key } from "./format.js";
import type { Frame } from "./image.js";
import type { Log } from "./log.js";

type Phase = Execution["phase"];

export function nameOfCall({ phase }: Execution, what: string): string {
  return `call ${phase} ${what}`;
}

/** With no `phase`, a call of any hook counts. */
export function isCallOf(key: Key, phase?: Phase): boolean {
  return typeof key === "string" && key.startsWith(phase ? `call ${phase} ` : "call ");
}

export function callsIn(hook: Frame | undefined, phase?: Phase): Frame[] {
  return hook?.list.filter(({ key }) => isCallOf(key, phase)) ?? [];
}

/** Whether this is a call of an `exec` whose fallback has taken over. */
export function isSuperseded({ key, parent }: Frame): boolean {
  return parent?.has("error") === true && isCallOf(key, "exec");
}

/** Call inside a record. */
export function forgetCalls(log: Log, hook: Frame | undefined): void {
  for (const frame of callsIn(hook)) log.close(frame);
  log.remove(hook, "firstId", "error", "attempt", "print");
}

/** Has the next start resume a failed hook's failed inner runs. With no `phase`, it also makes the attempts anew. */
export function forgetFailures(log: Log, hook: Frame | undefined, phase?: "fallback"): void {
  for (const frame of callsIn(hook, phase))
    if (frame.has("failure")) log.removeForGood(frame, "failure", "output");
  if (hook && phase === undefined) log.removeForGood(hook, "attempt", "error");
}

export function lockedTwice(key: string | undefined, caller: Execution): UsageError {
  return usedTwice(
    key === undefined
      ? "it calls ctx.lock more than once. In a durable run, give each call a name of its own: ctx.lock(fn, { key })."
      : `it calls ctx.lock with the key "${key}" more than once. Give each call its own.`,
    caller,
  );
}

export function startedTwice(flow: string, key: string | undefined, caller: Execution): UsageError {
  return usedTwice(
    key === undefined
      ? `it starts "${flow}" more than once with the same params and input, or messages. In a durable run, give each a name of its own: { parent: ctx, key }.`
      : `it starts more than one run with the key "${key}". Give each its own.`,
    caller,
  );
}

function usedTwice(message: string, { attempt }: Execution): UsageError {
  const hint =
    attempt > 1 ? " If an earlier attempt has left work going, wait for that with Promise.allSettled." : "";
  return new UsageError(message + hint);
}

export function storedWithoutKey(): UsageError {
  return new UsageError(
    "this run has stored the hook's first call without a key, and would make it again under its key. Use a new id, or " +
      "fork the run before this step.",
  );
}
