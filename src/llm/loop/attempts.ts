// What a hook's tool loops and tool calls keep from one attempt of their node to the next.
import type { Execution } from "../../internal.js";
import { asJson } from "../messages.js";

interface Slot {
  name: unknown;
  json?: string;
  /** The latest attempt to have taken it. */
  attempt: number;
  value?: unknown;
}

const slotsByNode = new WeakMap<Execution, Slot[]>();

/**
 * A slot whose `value` the next attempt finds under an equal name. Slots of one name are handed out in order.
 * Where no attempt can follow, the slot is kept nowhere.
 */
export function slotFor<Value>(hook: Execution | undefined, name: unknown): { value?: Value } {
  if (hook === undefined) return {};
  const { origin, attempt, options, run, vertex } = hook;
  // A run of one node, as `runAgent` makes, is tried again with the hook that started it.
  if ((options.maxAttempts ?? 1) === 1)
    return origin === run.root ? slotFor(run.parent, [vertex.name, name]) : {};
  const slots = slotsByNode.get(origin) ?? [];
  const fresh: Slot = { name, attempt };
  const jsonOf = (slot: Slot): string => (slot.json ??= asJson(slot.name));
  const slot = slots.find((each) => each.attempt < attempt && jsonOf(each) === jsonOf(fresh)) ?? fresh;
  if (slot === fresh) slots.push(slot);
  slotsByNode.set(origin, slots);
  slot.attempt = attempt;
  return slot as { value?: Value };
}
