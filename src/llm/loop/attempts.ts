// What a hook's tool loops and tool calls keep from one attempt of their node to the next.
import type { Execution } from "../../internal.js";
import { SETUP } from "../caller.js";
import { asJson } from "../messages.js";
import { pendingIn, type LoopState } from "./state.js";

interface Kept {
  name: unknown;
  json?: string;
  /** The latest attempt to have taken it. */
  attempt: number;
  slot?: { value?: unknown };
}

const keptByNode = new WeakMap<Execution, Kept[]>();

/**
 * A slot whose `value` the next attempt finds under an equal name. Slots of one name are handed out in order.
 * Where no attempt can follow, the slot is kept nowhere. `isKey` says that the name means something only in this hook.
 */
export function slotFor<Value>(hook: Execution | undefined, name: unknown, isKey = false): { value?: Value } {
  if (hook === undefined) return {};
  const { origin, attempt, options } = hook;
  if ((options.maxAttempts ?? 1) === 1) return outerSlot(origin, name, isKey);
  const all = keptByNode.get(origin) ?? [];
  const fresh: Kept = { name, attempt };
  const jsonOf = (kept: Kept): string => (kept.json ??= asJson(kept.name));
  const kept = all.find((each) => each.attempt < attempt && jsonOf(each) === jsonOf(fresh)) ?? fresh;
  if (kept === fresh) all.push(kept);
  keptByNode.set(origin, all);
  kept.attempt = attempt;
  return (kept.slot ??= outerSlot(origin, name, isKey)) as { value?: Value };
}

/** A tool call, and a run of one node such as `runAgent` makes, are tried again with the hook that started them. */
function outerSlot<Value>(step: Execution, name: unknown, isKey: boolean): { value?: Value } {
  const { parent, root, shared, options } = step.run;
  if (SETUP in options) return slotFor(parent, [pendingIn(shared as LoopState, step).idempotencyKey, name]);
  return step === root
    ? slotFor(parent, [step.vertex.name, options.key ?? (isKey && options.input), name])
    : {};
}
