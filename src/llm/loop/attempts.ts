// Keeps the state of a hook's tool loops, and the keys of its tool calls, from one attempt of its node to the next.
import type { Execution } from "../../internal.js";
import { SETUP } from "../caller.js";
import { asJson } from "../messages.js";
import { pendingIn, type LoopState } from "./state.js";

type Slot<Value = unknown> = { value?: Value } | undefined;

interface Kept {
  name: unknown;
  /** The latest attempt that claimed it. */
  attempt: number;
  slot?: Slot;
}

/** A first attempt's slots wait in `unsorted`: most hooks are never retried, and serializing names is slow. */
const keptByNode = new WeakMap<Execution, { unsorted: Kept[]; byName: Map<string, Kept[]> }>();

/**
 * Returns a slot that the next attempt gets back by asking with an equal name, or nothing if no retry is possible.
 * Slots with one name are handed out in order. `nameOf` must return a snapshot. `isKey` means that the name is a
 * user's `key`, which is unique only within this hook.
 */
export function slotFor<Value>(
  hook: Execution | undefined,
  nameOf: () => unknown,
  isKey = false,
): Slot<Value> {
  if (hook === undefined) return undefined;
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
  return (kept.slot ??= outerSlot(origin, () => fresh.name, isKey) ?? {}) as Slot<Value>;
}

/** A tool call or a one-node run (as in `runAgent`) is repeated when the outer hook retries, so that hook keeps it. */
function outerSlot<Value>(step: Execution, nameOf: () => unknown, isKey: boolean): Slot<Value> {
  const { parent, root, shared, options } = step.run;
  if (SETUP in options)
    return slotFor(parent, () => [pendingIn(shared as LoopState, step).idempotencyKey, nameOf()]);
  if (step !== root) return undefined;
  return slotFor(parent, () => [step.vertex.name, options.key ?? (isKey && asJson(options.input)), nameOf()]);
}
