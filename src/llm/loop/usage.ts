// The tokens that a tool call has spent, in the models and agents that it has run.
import type { Execution, Usage } from "../../internal.js";
import { addUsage } from "../../support/usage.js";
import { pendingIn, type LoopState, type PendingCall } from "./state.js";

/** Keyed by the call, since a retry of the node makes a new step. */
const spent = new WeakMap<PendingCall, Usage>();

/** Adds `more` to a call's tokens, and returns the total. It is stored, since a resume skips finished inner steps. */
export function tally(step: Execution, more?: Usage): Usage | undefined {
  const { journal, shared } = step.run;
  const call = pendingIn(shared as LoopState, step) as PendingCall | undefined;
  // A request that the tool did not await can end after the call is gone.
  if (call === undefined) return undefined;
  const before = spent.get(call) ?? (JSON.parse(journal?.note(step, "note") ?? "null") as Usage | null);
  if (before === null && more === undefined) return undefined;
  const total = addUsage(before ?? undefined, more);
  spent.set(call, total);
  journal?.note(step, "note", JSON.stringify(total));
  return total;
}
