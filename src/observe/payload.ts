import { inspect } from "node:util";
import { builtInName, Goto, isPlainObject, isThenable, messageOf, type Execution } from "../internal.js";
import { storableByPrototype } from "../support/storable.js";
import { clip } from "./format.js";
import { formatError } from "./errors.js";

/** What went into a node or item and what came out, as text, by title. */
export type Payloads = Partial<Record<string, string>>;

export const LONGEST_PAYLOAD = 20_000;
const MOST_ENTRIES = 100;
const DEEPEST = 12;
/** Strings are cut to leave room for what follows them, but to no less than this. */
const SHORTEST_CUT = 100;
const MOST_COUNTED_KEYS = 1000;

/** Caches the first keys of large objects, since getting even one key means listing them all. */
const firstKeys = new WeakMap<object, string[]>();

/** The characters that are left, and the length of each string so far. */
type Room = { left: number; lengths: number[] };

/** A value as text of bounded length, made in bounded time. */
export function formatPayload(given: unknown): string {
  try {
    const value = unwrapped(given);
    if (typeof value === "string" && value !== "") return clip(value, LONGEST_PAYLOAD);
    const room: Room = { left: LONGEST_PAYLOAD, lengths: [] };
    const shown = abridged(value, [], room);
    for (let longest = LONGEST_PAYLOAD; ; longest = Math.floor(longest * 0.8)) {
      const isLast = longest * 0.8 < SHORTEST_CUT;
      const total = room.lengths.reduce((sum, length) => sum + Math.min(length, longest), 0);
      if (total > LONGEST_PAYLOAD && !isLast) continue;
      const text = inspect(shown, { depth: DEEPEST + 1, maxArrayLength: null, maxStringLength: longest });
      if (text.length <= LONGEST_PAYLOAD || isLast || !room.lengths.some((length) => length > SHORTEST_CUT))
        return clip(text, LONGEST_PAYLOAD);
    }
  } catch (error) {
    return `(It cannot be read: ${messageOf(error)})`;
  }
}

/** A report's `state` was passed in to be shown, so even an instance of a class shows its fields. */
export function formatState(state: unknown): string {
  const isInstance =
    typeof state === "object" && state !== null && !builtInName(state) && !("toJSON" in state);
  return formatPayload(isInstance ? { ...state } : state);
}

/** What the user's code gave, where the library has wrapped that in a class of its own. */
function unwrapped(value: unknown): unknown {
  if (value instanceof Goto)
    return { goto: value.targets, ...(value.hasData && { data: value.data as unknown }) };
  if (storableByPrototype.get(Object.getPrototypeOf(value ?? 0))?.name !== "DagStepRecord") return value;
  const step = value as { status: string; value: unknown };
  return step.status === "succeeded" ? step.value : `(${step.status})`;
}

const verbatim = (text: string): object => ({ [inspect.custom]: () => text });

/** Copies as much as can be shown. A class instance shows only its name, since it may be a client with an API key. */
function abridged(given: unknown, around: readonly unknown[], room: Room): unknown {
  const value = unwrapped(given);
  room.left -= typeof value === "string" ? Math.min(value.length, SHORTEST_CUT) + 4 : 4;
  if (typeof value === "string") room.lengths.push(value.length);
  if (typeof value === "function") return verbatim("[Function]");
  if (typeof value !== "object" || value === null) return value;
  if (around.includes(value)) return verbatim("[Circular]");
  if (around.length === DEEPEST) return verbatim("…");
  const inside = [...around, value];
  const kind = builtInName(value);
  if (kind === "Date" || kind === "RegExp") return value;
  if (Object.prototype.toString.call(value) === "[object Error]") return verbatim(formatError(value));
  if (ArrayBuffer.isView(value)) return verbatim(`[${value.constructor.name} of ${value.byteLength} bytes]`);
  if ("toJSON" in value && typeof value.toJSON === "function")
    return abridged((value.toJSON as () => unknown)(), inside, room);

  const isList = Array.isArray(value) || kind === "Set" || kind === "Map";
  if (!isList && !isPlainObject(value)) return verbatim(`[${value.constructor.name}]`);
  const source = (isList ? value : keysOf(value)) as Iterable<unknown> & { length?: number; size: number };
  const entries: [key: string, shown: unknown][] = [];
  for (const entry of source) {
    if (room.left <= 0 || entries.length === MOST_ENTRIES) break;
    const key = isList ? "" : (entry as string);
    entries.push([key, abridged(isList ? entry : (value as Record<string, unknown>)[key], inside, room)]);
  }
  const rest = (source.length ?? source.size) - entries.length;
  if (rest > 0) entries.push(["…", verbatim(firstKeys.has(value) ? "… more" : `… ${rest} more`)]);
  return isList ? entries.map(([, shown]) => shown) : Object.fromEntries(entries);
}

function keysOf(object: object): string[] {
  const known = firstKeys.get(object);
  if (known?.every((key) => Object.hasOwn(object, key))) return known;
  const keys = Object.keys(object);
  if (keys.length > MOST_COUNTED_KEYS) firstKeys.set(object, keys.slice(0, MOST_ENTRIES + 1));
  else firstKeys.delete(object);
  return keys;
}

/** Like `ctx.input`, which a durable run would take for a use. A batch's input is not repeated for each pass. */
function inputOf({ arrivals, enclosing, index }: Execution): unknown {
  if (index !== undefined && arrivals === enclosing?.arrivals) return undefined;
  if (!Array.isArray(arrivals)) return arrivals.data;
  return Object.fromEntries(arrivals.map(({ from, data }) => [String(from), data]));
}

/** Calls a hook, and records its input and output as text right away, since both may change later. */
export function capture(payloads: Payloads, call: () => unknown, execution: Execution): unknown {
  const { phase, definition, prepared, params, result, options, origin } = execution;
  const input = origin.segment.startsWith("[") ? "Item" : "Prepared";
  const output = definition.isWait ? ("topic" in options ? "Message" : "Answer") : "Result";
  const fill = (title: string, value: unknown): void => {
    if (value !== undefined) payloads[title] ??= formatPayload(value);
  };
  // With no `prep`, a node works on its input, as a workflow's method does, or on its params.
  if (prepared === params) fill("Input", inputOf(execution));
  // No hook call shows these for a step that was resumed, or for the result of a batch or flow.
  if (phase !== "prep" && (prepared !== params || Object.keys(params).length > 0)) fill(input, prepared);
  if (phase === "post") fill(output, result);

  const keep = (value: unknown): void => {
    // Skips the late result of an attempt that timed out, and the symbol that a timed-out wait returns.
    if (value === undefined || typeof value === "symbol" || execution.scope.isStopped) return;
    payloads[phase === "prep" ? input : phase === "post" ? "Returned" : output] = formatPayload(value);
  };
  const value = call();
  if (!isThenable(value)) {
    keep(value);
    return value;
  }
  // Some thenables, such as query builders, do their work again at each `then`.
  const promise = Promise.resolve(value);
  promise.then(keep, () => undefined);
  return promise;
}
