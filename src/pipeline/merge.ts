import { isPlainObject, setOwn, UsageError } from "../internal.js";
import { Memory } from "./memory.js";
import { isSameData } from "./seal.js";
import { withMemory, type State } from "./state.js";

/** Makes one state of the branches' states, which are in fork order. `main` is the state at the fork. */
export type Reducer = (branches: State[], main: State) => State | PromiseLike<State>;

/** Options of `merge`: a mode or a reducer. */
export interface MergeOptions {
  /** `"concat"` merges as the default does, but the later branch wins a conflict. The others keep one branch's state. */
  mode?: "concat" | "first" | "last";
  reducer?: Reducer;
}

type Values = State["data"];

/** Gives the value of a key that branches changed in different ways. */
type OnConflict = (path: string, changed: unknown[]) => unknown;

/** Stands for the value of a key that is not there. */
const ABSENT = Symbol("absent");
/** Objects that lie deeper are taken as a whole. */
const MAX_DEPTH = 100;

const isCount = (value: unknown): boolean => typeof value === "number" || typeof value === "bigint";

function refuse(path: string): never {
  throw new UsageError(
    `its branches changed ${path} in different ways, or each changed its number. Give each a key of its own, or give merge() a mode or a reducer.`,
  );
}

export const REDUCERS: Record<NonNullable<MergeOptions["mode"]>, Reducer> = {
  concat: (branches, main) => combine(branches, main, (_path, changed) => changed.at(-1)),
  first: (branches) => branches[0] as State,
  last: (branches) => branches.at(-1) as State,
};

/** The state at the fork, with what each branch changed. */
export function combine(branches: State[], main: State, onConflict: OnConflict = refuse): State {
  const entered = new Set<object>();

  /** `depth` is how many levels of lists and objects may be merged, and not just taken. */
  function mergeValue(path: string, before: unknown, after: unknown[], depth: number): unknown {
    const changed = after.filter((value) => !isSameData(value, before));
    if (changed.length < 2) return changed.length === 0 ? before : changed[0];
    const list = before === ABSENT || before === undefined ? [] : before;
    if (depth > 0 && Array.isArray(list) && changed.every((value) => startsWith(value, list)))
      return [list, ...changed.map((value) => value.slice(list.length))].flat();
    if (depth > 0 && isPlainObject(before) && !entered.has(before) && changed.every(isPlainObject))
      return mergeKeys(path, before, changed, depth - 1);
    // Two branches that each add 1 to a count come to the same number too.
    const isAgreed = changed.every(
      (value) => isSameData(value, changed[0]) && !(isCount(value) && isCount(before)),
    );
    return isAgreed ? changed[0] : onConflict(path, changed);
  }

  function mergeKeys(path: string, before: Values, after: Values[], depth: number): Values {
    // A key that the fork did not have concerns only the branches that added it.
    const candidates = new Map(Object.keys(before).map((key) => [key, after.map((each) => at(each, key))]));
    for (const [key, value] of after.flatMap((each) => Object.entries(each)))
      if (!Object.hasOwn(before, key)) (candidates.get(key) ?? candidates.set(key, []).get(key))?.push(value);
    const merged = {};
    entered.add(before);
    for (const [key, values] of candidates) {
      const value = mergeValue(`${path}.${key}`, at(before, key), values, depth);
      if (value !== ABSENT) setOwn(merged, key, value);
    }
    entered.delete(before);
    return merged;
  }

  const all = <Key extends keyof State>(key: Key): State[Key][] => branches.map((branch) => branch[key]);
  const outputs = all("output").filter((output) => output !== main.output);
  return withMemory(main, mergeMemory(main.history, all("history"))).update({
    input: mergeValue("input", main.input, all("input"), 0) as string,
    output:
      outputs.length < 2 ? (outputs[0] ?? main.output) : outputs.filter((text) => text !== "").join("\n"),
    data: mergeKeys("data", main.data, all("data"), MAX_DEPTH),
    tools: mergeKeys("tools", main.tools, all("tools"), 0),
    done: all("done").includes(true),
  });
}

function mergeMemory(before: Memory, after: Memory[]): Memory {
  const changed = after.filter((memory) => memory.differsFrom(before));
  if (changed.length < 2) return changed[0] ?? before;
  return new Memory(
    before,
    changed.flatMap((memory) => memory.newSince(before)),
  );
}

function at(values: Values, key: string): unknown {
  return Object.hasOwn(values, key) ? values[key] : ABSENT;
}

function startsWith(value: unknown, list: unknown[]): value is unknown[] {
  return Array.isArray(value) && isSameData(value.slice(0, list.length), list);
}
