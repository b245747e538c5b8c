// The tokens that a tool call has spent, in the models and agents that it has run.
import type { Execution, Usage } from "../../internal.js";
import { addUsage } from "../../support/usage.js";
import { SETUP } from "../caller.js";
import { pendingIn, type LoopState, type PendingCall } from "./state.js";

/** By the call and not its step, since a retry of the node makes a new step. */
const spent = new WeakMap<PendingCall, Usage>();

/** Counts a reply toward each tool call that `hook` is inside. */
export function charge(hook: Execution | undefined, usage: Usage | undefined): void {
  // Of a loop's steps, only a tool call has anything inside it.
  for (let step = hook; step !== undefined; step = step.run.parent)
    if (SETUP in step.run.options) tally(step, usage);
}

/** What a tool call has spent, with `more`. It is stored, since a resumed run skips the finished steps inside the call. */
export function tally(step: Execution, more?: Usage): Usage | undefined {
  const { journal, shared } = step.run;
  const call = pendingIn(shared as LoopState, step) as PendingCall | undefined;
  // A request that its tool has not awaited can outlast the turn.
  if (call === undefined) return undefined;
  const before = spent.get(call) ?? (JSON.parse(journal?.note(step) ?? "null") as Usage | null);
  if (before === null && more === undefined) return undefined;
  const total = addUsage(before ?? undefined, more);
  spent.set(call, total);
  journal?.note(step, JSON.stringify(total));
  return total;
}
