import { setOwn, UsageError } from "../internal.js";
import { addedTo, fieldsOf, holdsNumber, isSameData } from "./compare.js";
import { Memory } from "./memory.js";
import { kindOf } from "./seal.js";
import { withMemory, type State } from "./state.js";

/** Makes one state of the branches' states, which are in fork order. `main` is the state at the fork. */
export type Reducer = (branches: State[], main: State) => State | PromiseLike<State>;

/** Options of `merge`: a mode or a reducer. */
export interface MergeOptions {
  /** `"concat"` merges as the default does, but the later branch wins a conflict. The others keep one branch's state. */
  mode?: "concat" | "first" | "last" | undefined;
  reducer?: Reducer | undefined;
  /** Its name in events, diagrams and stored runs. Default `"merge"`. */
  name?: string | undefined;
}

type Values = State["data"];

/** Gives the value of a key that branches changed in different ways. */
type OnConflict = (path: string, changed: unknown[]) => unknown;

/** Stands for the value of a key that is not there. */
const ABSENT = Symbol("absent");
/** Objects nested deeper than this are not merged key by key. */
const MAX_DEPTH = 100;

const isObject = (value: unknown): value is Values => kindOf(value) === "Object";
const isList = (value: unknown): value is unknown[] => kindOf(value) === "Array";

function refuse(path: string, changed: unknown[]): never {
  const how = changed.some(holdsNumber)
    ? "in different ways, or each put a number there"
    : "in different ways";
  const fix = path === "memory" ? "Trim or rewrite it after the merge" : "Give each a key of its own";
  throw new UsageError(`its branches changed ${path} ${how}. ${fix}, or give merge() a mode or a reducer.`);
}

export const REDUCERS: Record<NonNullable<MergeOptions["mode"]>, Reducer> = {
  concat: (branches, main) => combine(branches, main, (_path, changed) => changed.at(-1)),
  first: (branches) => branches[0] as State,
  last: (branches) => branches.at(-1) as State,
};

/** The state at the fork, with what each branch changed. */
export function combine(branches: State[], main: State, onConflict: OnConflict = refuse): State {
  const entered = new Set<object>();

  /** A three-way merge of one value. `depth` is how many more levels of lists and objects may be merged. */
  function mergeValue(path: string, before: unknown, after: unknown[], depth: number): unknown {
    const touched = after.filter((value) => !isSameData(value, before, true));
    // Reordering keys counts as a change, but any other change overrides it.
    const changed = touched.length < 2 ? touched : touched.filter((value) => !isSameData(value, before));
    if (changed.length < 2) return [...changed, ...touched, before][0];
    const list = before === ABSENT || before === undefined ? [] : before;
    if (depth > 0 && isList(list) && changed.every(isList)) {
      const additions = changed.map((value) => addedTo(list, value));
      if (!additions.includes(undefined)) return [list, ...additions].flat();
    }
    if (depth > 0 && isObject(before) && !entered.has(before) && changed.every(isObject))
      return mergeKeys(path, before, changed, depth - 1);
    // Equal numbers still conflict: two branches that each add 1 to a count would lose one increment.
    const isAgreed = changed.every((value) => isSameData(value, changed[0])) && !holdsNumber(changed[0]);
    return isAgreed ? changed[0] : onConflict(path, changed);
  }

  function mergeKeys(path: string, before: Values, after: Values[], depth: number): Values {
    // A key that the fork did not have concerns only the branches that added it.
    const candidates = new Map(
      Array.from(fieldsOf(before).keys(), (key) => [key, after.map((each) => at(each, key))]),
    );
    for (const [key, value] of after.flatMap((each) => [...fieldsOf(each)]))
      if (!Object.hasOwn(before, key)) (candidates.get(key) ?? candidates.set(key, []).get(key))?.push(value);
    const merged = (Object.getPrototypeOf(before) ? {} : Object.create(null)) as Values;
    entered.add(before);
    for (const [key, values] of candidates) {
      const value = mergeValue(`${path}.${String(key)}`, at(before, key), values, depth);
      if (value !== ABSENT) setOwn(merged, key, value);
    }
    entered.delete(before);
    return merged;
  }

  /** If a mode lets a rewritten memory win, the other branches' new messages are appended to it. */
  function mergeMemory(before: Memory, after: Memory[]): Memory {
    const changes = after
      .map((memory) => ({ memory, added: memory.addedSince(before) }))
      .filter(({ added }) => added?.length !== 0);
    if (changes.length < 2) return changes[0]?.memory ?? before;
    const messages = changes.flatMap(({ added }) => added ?? []);
    const rewritten = changes.flatMap(({ memory, added }) => (added ? [] : [memory]));
    const [first] = rewritten;
    if (first === undefined) return new Memory(before, messages);
    const isAgreed = changes.every(({ memory }) => isSameData(memory.list(), first.list()));
    return isAgreed ? first : new Memory(onConflict("memory", rewritten) as Memory, messages);
  }

  const outputs = branches
    .filter(
      ({ output, outputMark }) => outputMark !== main.outputMark || !isSameData(output, main.output, true),
    )
    .map(({ output }) => output);
  const isText = outputs.length > 1 && outputs.every((output) => Object(output) !== output);
  const given = isText ? [outputs.filter((text) => text !== "").join("\n")] : outputs;
  const all = <Key extends keyof State>(key: Key): State[Key][] => branches.map((branch) => branch[key]);
  return withMemory(main, mergeMemory(main.history, all("history"))).update({
    input: mergeValue("input", main.input, all("input"), 0) as string,
    ...(given.length > 0 && { output: mergeValue("output", ABSENT, given, 0) as string }),
    data: mergeKeys("data", main.data, all("data"), MAX_DEPTH),
    tools: mergeKeys("tools", main.tools, all("tools"), 0),
    done: all("done").includes(true),
  });
}

function at(values: Values, key: string | symbol): unknown {
  return Object.hasOwn(values, key) ? Reflect.get(values, key) : ABSENT;
}
