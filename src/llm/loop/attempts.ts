// What a hook's tool loops and tool calls keep from one attempt of their node to the next.
import type { Execution } from "../../internal.js";
import { SETUP } from "../caller.js";
import { asJson } from "../messages.js";
import { pendingIn, type LoopState } from "./state.js";

interface Kept {
  name: unknown;
  /** The latest attempt to have taken it. */
  attempt: number;
  slot?: { value?: unknown };
}

/** Most hooks are never retried, so a first attempt's slots wait in `unsorted`, and their names are not written out. */
const keptByNode = new WeakMap<Execution, { unsorted: Kept[]; byName: Map<string, Kept[]> }>();

/**
 * A slot whose `value` the next attempt finds under an equal name. Slots of one name are handed out in order.
 * `nameOf` is called only where an attempt can follow, and gives what the hook cannot change afterwards.
 * `isKey` says that the name means something only in this hook.
 */
export function slotFor<Value>(
  hook: Execution | undefined,
  nameOf: () => unknown,
  isKey = false,
): { value?: Value } {
  if (hook === undefined) return {};
  const { origin, attempt, options } = hook;
  if ((options.maxAttempts ?? 1) === 1) return outerSlot(origin, nameOf, isKey);
  const all = keptByNode.get(origin) ?? { unsorted: [], byName: new Map<string, Kept[]>() };
  keptByNode.set(origin, all);
  const namesakesOf = ({ name }: Kept): Kept[] => {
    const json = asJson(name);
    return all.byName.get(json) ?? (all.byName.set(json, []).get(json) as Kept[]);
  };
  if (attempt > 1) for (const each of all.unsorted.splice(0)) namesakesOf(each).push(each);
  const fresh: Kept = { name: nameOf(), attempt };
  const list = attempt > 1 ? namesakesOf(fresh) : all.unsorted;
  const kept = (attempt > 1 && list.find((each) => each.attempt < attempt)) || fresh;
  if (kept === fresh) list.push(kept);
  kept.attempt = attempt;
  return (kept.slot ??= outerSlot(origin, () => fresh.name, isKey)) as { value?: Value };
}

/** A tool call, and a run of one node such as `runAgent` makes, are tried again with the hook that started them. */
function outerSlot<Value>(step: Execution, nameOf: () => unknown, isKey: boolean): { value?: Value } {
  const { parent, root, shared, options } = step.run;
  if (SETUP in options)
    return slotFor(parent, () => [pendingIn(shared as LoopState, step).idempotencyKey, nameOf()]);
  if (step !== root) return {};
  return slotFor(parent, () => [step.vertex.name, options.key ?? (isKey && asJson(options.input)), nameOf()]);
}
