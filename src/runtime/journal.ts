import type { Limiter } from "../common/options.js";
import type { Execution, Step } from "./execution.js";
import type { Item } from "./item.js";
import type { Pass } from "./pass.js";
import type { Pool } from "./pool.js";

/**
 * The kinds of call that a journal wraps. `"run"` is the start of a run, and `"work"` is all attempts and the fallback
 * of a node or item. `"retry"` is one later attempt, or the fallback, within that, and `"backoff"` the wait before one.
 */
export type Call = "run" | "prep" | "work" | "backoff" | "retry" | "post" | "lock" | "pull";

/** What a wait node waits for. */
export interface Wait {
  question?: { value: unknown };
  topic?: string;
  /** Gives the value to go on with for an answer or a message, or throws. */
  check(value: unknown): unknown;
  /** When to stop waiting, in milliseconds since 1970. May be `Infinity`. */
  until: number;
}

/** What a wait gives when its time is up. */
export const TIMED_OUT = Symbol("timed out");

/** Records a run, and puts a resumed one back where it stood. */
export interface Journal {
  /** A random UUID if the run is a fork, so that its calls can be told from its source's. */
  readonly forkId?: string;
  /** Before a step or item, and for a run's top step also before the run starts. `true` if it has ended already. */
  begin(execution: Step | Item): boolean;
  /** In a drain: whether a step has to get as far as its `prep`, to take what the `post` before it has handed on. */
  mustPrep(step: Step): boolean;
  /** Before a flow's first step or a batch's first item. Tells whether it has put the steps of a pass in place. */
  resume(group: Pass | Pool): boolean;
  /** Gives the recorded value of a call, or makes the call and records it. It may give a promise of that. */
  call(execution: Execution, kind: Call, call: () => unknown, key?: string | number): unknown;
  /** When a step or item has failed, and when it goes on. `true` has a step that has failed start again. */
  end(execution: Step | Item, failure?: { error: unknown }): boolean;
  /** Gives the text that is stored under `key` with an unfinished step, after replacing it if there is a new one. */
  note(execution: Execution, key: string, text?: string): string | undefined;
  /** Resolves once what a locked call or an inner run has given is stored, so that its hook may act on it. */
  stored(execution: Execution): Promise<void>;
  /** Resolves to the answer, the message or `TIMED_OUT`. The run may pause meanwhile. */
  wait(execution: Execution, wait: Wait): Promise<unknown>;
}

/** Spreads a run's work over a cluster. */
export interface Remote {
  /** Makes one attempt of a `distribute: true` item somewhere else. */
  exec(item: Execution): Promise<unknown>;
  /** What the retry policy has made of the item's last error, on the worker that has the real one. */
  waitAfter(item: Execution): number | undefined;
  /** The limiter that stands for this one on all workers. */
  limiter(limiter: Limiter, execution: Execution): Limiter;
}
