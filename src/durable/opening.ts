import {
  cloneData,
  isPlainObject,
  mergeParams,
  quoted,
  setOwn,
  UsageError,
  type Definition,
  type RunOptions,
} from "../internal.js";
import type { Loaded } from "./load.js";
import type { Log } from "./log.js";

/** The objects that calls of this process have been given as a run's state, or have returned as it. */
const statesOfRuns = new WeakMap<object, Set<string>>();

export function noteState(id: string, state: unknown): void {
  if (typeof state === "object" && state !== null)
    statesOfRuns.set(state, (statesOfRuns.get(state) ?? new Set()).add(id));
}

/** Records what a new run starts with, and gives its state and input. */
export function recordStart(
  run: Loaded,
  log: Log,
  flow: Definition,
  argument: unknown,
  options: RunOptions,
): { shared: unknown; input: unknown } {
  const { heap, image } = run;
  const { adapter, name } = flow;
  if (adapter?.open && options.input !== undefined)
    throw new UsageError(
      `"${name}" takes its input in the place of the shared state, not as the option input.`,
    );
  const { shared, input } = adapter?.open?.(argument) ?? { shared: argument ?? {}, input: options.input };
  heap.scan();
  log.put(image.root, "shared", heap.storeState(shared));
  log.put(image.root, "input", heap.store(input, "input"));
  if (adapter?.isStateless) log.put(image.root, "stateless", true);
  recordFirst(run, log, argument, options);
  noteState(run.id, argument);
  return { shared, input };
}

/** Records what `checkSameStart` compares with. */
export function recordFirst(
  { heap, image }: Loaded,
  log: Log,
  argument: unknown,
  { input }: RunOptions,
): void {
  log.put(image.root, "first", heap.fingerprint(argument ?? {}));
  if (input !== undefined) log.put(image.root, "firstInput", heap.fingerprint(input));
}

/** Refuses to go on with a run that was started with something else. */
export function checkSameStart({ id, heap, image }: Loaded, argument: unknown, { input }: RunOptions): void {
  const { root } = image;
  const isOwn =
    argument === undefined ||
    (isPlainObject(argument) && Object.keys(argument).length === 0) ||
    statesOfRuns.get(argument as object)?.has(id);
  const differs = (value: unknown, key: string): boolean =>
    root.has("first") && heap.fingerprint(value) !== root.text(key);
  const what =
    !isOwn && differs(argument, "first")
      ? "state"
      : input !== undefined && differs(input, "firstInput")
        ? "input"
        : undefined;
  if (what === undefined) return;
  throw new UsageError(
    `Run "${id}" was started with another ${what}. To go on with it, call start(id). For new work, use a new id.`,
  );
}

/**
 * The stored params, with this call's laid over them. Those that hold something live have to be given again.
 * `record` stores them. If they are tentative, it gives a function that takes that back.
 */
export function settleParams(
  run: Loaded,
  flow: Definition,
  asked: object | undefined,
  own: object | undefined,
): { params: object | undefined; record: (log: Log, isTentative: boolean) => (() => void) | undefined } {
  const { heap, image, names } = run;
  const { root } = image;
  const given = asked && own ? mergeParams(asked, own) : (own ?? asked);
  const liveKeys = JSON.parse(root.text("liveKeys") ?? "[]") as string[];
  const supplied = { ...flow.params, ...given };
  const missing = liveKeys.filter((key) => !Object.hasOwn(supplied, key));
  if (missing.length > 0) {
    throw new UsageError(
      `Run "${run.id}" has been given live objects in params (${quoted(missing)}), which are never stored. Pass them again in the params option.`,
    );
  }
  const stored = heap.revive(root.stored("params")) as object | undefined;
  if (given === undefined) return { params: stored, record: () => undefined };

  // A copy, since the caller may change its own while the run goes on.
  const params =
    isPlainObject(given) && isPlainObject(stored) ? { ...stored, ...cloneData(given) } : cloneData(given);
  names.liveValues = undefined;
  const isData = (value: unknown): boolean => heap.check(value, "params")?.problem === undefined;
  let data: unknown = isPlainObject(params) || !isData(params) ? undefined : params;
  const live: string[] = [];
  if (data === undefined) {
    const covered: Record<string, unknown> = { ...stored, ...asked };
    data = {};
    for (const [key, value] of Object.entries(params)) {
      if (!isPlainObject(params) || !isData(value)) live.push(key);
      else if (!Object.hasOwn(own ?? {}, key)) setOwn(data as object, key, value);
      else if (Object.hasOwn(covered, key)) setOwn(data as object, key, covered[key]);
    }
  }
  const put = (log: Log, value: unknown, keys: string[]): void => {
    const replaced = heap.revive(root.stored("params"));
    heap.scan();
    if (replaced === undefined || heap.fingerprint(value) !== heap.fingerprint(replaced))
      log.put(root, "params", heap.store(value, "params", replaced));
    if (live.length + liveKeys.length > 0) log.put(root, "liveKeys", JSON.stringify(keys));
  };
  const record = (log: Log, isTentative: boolean): (() => void) | undefined => {
    const before = isTentative ? heap.copy(stored) : undefined;
    put(log, data, live);
    return isTentative ? () => put(log, before, liveKeys) : undefined;
  };
  return { params, record };
}
