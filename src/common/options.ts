import { describe, UsageError } from "./errors.js";
import { LONGEST_TIMER_MS } from "./time.js";

/** A function as an option. As with a method, its parameters may be annotated more narrowly than they are here. */
export type Callback<Given extends (...args: never[]) => unknown> = {
  call(...args: Parameters<Given>): ReturnType<Given>;
}["call"];

/** Options of `rateLimit`. */
export interface RateLimitOptions {
  limit: number;
  intervalMs: number;
  /** In a cluster, limiters of one name are one limiter, in whichever flow or worker they are. */
  name?: string | undefined;
}

/** Hands out slots. Give one to several nodes and they share it. */
export interface Limiter {
  /** Resolves when an attempt may start, or rejects with the signal's reason. */
  acquire(signal?: AbortSignal): Promise<void>;
  /** Hands out no slot for this long. Called with an error's `retryAfterMs`. */
  pause?(ms: number): void;
  /** Lets the workers of a cluster share one window. */
  readonly rate?: Readonly<RateLimitOptions>;
}

/** How often, and how soon, failed work is tried again. */
export interface RetryOptions {
  /** Total tries, the first included. Default 1. */
  maxAttempts?: number | undefined;
  /** The wait before the second attempt. Default 0. */
  waitMs?: number | undefined;
  /** Each wait is this many times the one before. Default 1. */
  backoff?: number | undefined;
  /** No wait is longer than this, not even an error's `retryAfterMs`. */
  maxWaitMs?: number | undefined;
  /** The share of each wait that may be cut at random. `true` means 0.5. */
  jitter?: boolean | number | undefined;
  /** Return `false` to stop trying after this error. */
  retryIf?: Callback<(error: unknown) => boolean> | undefined;
}

/** Options of everything that can be wired into a flow. */
export interface CommonOptions {
  /** The name in errors, events and `ctx.inputs`. Default: the class name, made unique within a flow. */
  name?: string | undefined;
  /** The most times that this node may run in one pass of its flow. Default 1,000. */
  maxLoop?: number | undefined;
  /** `false` runs hooks on the node itself instead of a per-run instance. Read `ctx.params` then. */
  isolate?: boolean | undefined;
}

/** Options of the node classes. */
export interface NodeOptions extends CommonOptions, RetryOptions {
  /** The time that one attempt may take. */
  timeoutMs?: number | undefined;
  /** Every attempt first takes a slot from this. See `rateLimit`. */
  limiter?: Limiter | undefined;
}

/** Options of the flow classes. */
export interface FlowOptions extends CommonOptions {
  /** The most nodes that one pass may run. A nested flow counts as one. */
  maxSteps?: number | undefined;
  /** How long one holder of the shared state's mutex may keep others waiting. Default 30,000. */
  lockTimeoutMs?: number | undefined;
  /** Options for the nodes inside, at any depth, that do not set them. */
  defaults?: Omit<NodeOptions, "name" | "isolate"> | undefined;
}

/** Options of the asynchronous flow classes. */
export interface AsyncFlowOptions extends FlowOptions {
  /** The most nodes of one pass that run at once. Default: no limit. */
  maxParallel?: number | undefined;
}

/** The option of all batch classes. */
export interface BatchOptions {
  /** `false` lets the other items go on after one has failed. The batch fails when all have ended. */
  failFast?: boolean | undefined;
}

/** The options of the parallel batch classes. */
export interface ParallelOptions extends BatchOptions {
  /** The most items in flight at once. Default 64. */
  concurrency?: number | undefined;
}

/** Options of `AsyncParallelBatchNode`. */
export interface ParallelNodeOptions extends NodeOptions, ParallelOptions {
  /** In a cluster, `exec` runs on all workers. Elsewhere this changes nothing. */
  distribute?: boolean | undefined;
}

/** All the options that the engine reads. */
export type Options = Readonly<ParallelNodeOptions & AsyncFlowOptions>;

/** What an option must be: a test, and its wording for the error. */
export type Rule = readonly [accepts: (value: unknown) => boolean, expected: string];
export type Rules = Readonly<Record<string, Rule>>;

const numberThat = (accepts: (value: number) => boolean, expected: string): Rule => [
  (value) => typeof value === "number" && accepts(value),
  expected,
];

export const objectWith = (member: string, expected: string): Rule => [
  (value) => typeof value === "object" && value !== null && member in value,
  expected,
];

export const is = {
  anything: [() => true, "anything"],
  name: [(value) => typeof value === "string" && value !== "", "a non-empty string"],
  key: [
    (value) => (typeof value === "string" ? value !== "" : Number.isFinite(value)),
    "a non-empty string or a number",
  ],
  boolean: [(value) => typeof value === "boolean", "true or false"],
  function: [(value) => typeof value === "function", "a function"],
  object: [(value) => typeof value === "object" && value !== null, "an object"],
  signal: objectWith("aborted", "an AbortSignal"),
  // Some libraries' schemas are functions.
  schema: [(value) => "~standard" in Object(value), "a Standard Schema, such as zod's"],
  context: objectWith("scope", "the ctx that a hook was given, or a tool's ctx.parent"),
  count: numberThat((n) => n >= 1 && Math.floor(n) === n, "a whole number from 1, or Infinity"),
  wait: numberThat((n) => n >= 0 && n <= LONGEST_TIMER_MS, `0 to ${LONGEST_TIMER_MS} milliseconds`),
  timeout: numberThat(
    (n) => n === Infinity || (n > 0 && n <= LONGEST_TIMER_MS),
    `more than 0 and at most ${LONGEST_TIMER_MS} milliseconds, or Infinity`,
  ),
} satisfies Rules;

export const RETRY_RULES: Rules = {
  maxAttempts: is.count,
  waitMs: is.wait,
  backoff: numberThat((n) => n >= 1 && n < Infinity, "a factor of 1 or more"),
  maxWaitMs: numberThat((n) => n >= 0, "0 or more milliseconds"),
  jitter: [
    (value) => typeof value === "boolean" || (typeof value === "number" && value >= 0 && value <= 1),
    "true, false or a share from 0 to 1",
  ],
  retryIf: is.function,
};
export const DEFAULTS_RULES: Rules = {
  maxLoop: is.count,
  ...RETRY_RULES,
  timeoutMs: is.timeout,
  limiter: objectWith("acquire", "a limiter from rateLimit()"),
};
export const NODE_RULES: Rules = { name: is.name, isolate: is.boolean, ...DEFAULTS_RULES };
export const FLOW_RULES: Rules = {
  name: is.name,
  maxLoop: is.count,
  isolate: is.boolean,
  maxSteps: is.count,
  lockTimeoutMs: is.timeout,
  defaults: is.object,
};
export const ASYNC_FLOW_RULES: Rules = { ...FLOW_RULES, maxParallel: is.count };

/** Every node's options begin as a copy of this, since objects of one shape are faster to read. */
export const NO_OPTIONS: Options = {
  name: undefined,
  isolate: undefined,
  maxLoop: undefined,
  maxSteps: undefined,
  defaults: undefined,
  retryIf: undefined,
  timeoutMs: undefined,
  limiter: undefined,
  distribute: undefined,
};

/** Refuses options that are unknown or out of range. `undefined` always means the default. */
export function checkOptions(owner: string, options: unknown, rules: Rules): void {
  if (options === undefined) return;
  if (typeof options !== "object" || options === null || Array.isArray(options)) {
    const example = "maxAttempts" in rules ? ", such as { maxAttempts: 3, waitMs: 100 }" : "";
    throw new UsageError(`${owner} takes an object of options${example}, not ${describe(options)}.`);
  }
  for (const key in options) {
    const rule = Object.hasOwn(rules, key) ? rules[key] : undefined;
    if (rule === undefined) {
      throw new UsageError(`${owner} has no option "${key}". ${suggest(key, Object.keys(rules))}`);
    }
    const value = (options as Record<string, unknown>)[key];
    if (value !== undefined && !rule[0](value)) {
      throw new UsageError(`${owner}: ${key} must be ${rule[1]}, not ${describe(value)}.`);
    }
    if (key === "defaults") checkOptions(`${owner}: defaults`, value, DEFAULTS_RULES);
  }
}

function suggest(key: string, known: string[]): string {
  const typed = key.toLowerCase().replaceAll("_", "");
  // Other libraries' words for two of our options.
  const ours = typed.replace(/^((max)?retries|attempts)$/, "maxattempts").replace("delay", "wait");
  const meant = [ours, `${ours}ms`, ours.replace(/async$/, "")];
  const match = known.find((name) => meant.includes(name.toLowerCase()));
  if (match === undefined) return `Its options are ${known.join(", ")}.`;
  return `Use "${match}"${match.endsWith("Ms") ? ", in milliseconds" : ""}.`;
}
