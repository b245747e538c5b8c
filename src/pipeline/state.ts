import { brand, describe, isPlainObject, isRecord, isShared, UsageError } from "../internal.js";
import { storable } from "../support/storable.js";
import { Memory, type Message } from "./memory.js";
import { seal, sealInPlace } from "./seal.js";

type Values = Readonly<Record<string, unknown>>;

/** What a pipeline's state holds. */
export interface StateFields {
  readonly input: string;
  readonly output: string;
  readonly memory: readonly Message[];
  /** The results of `tool` steps, by name. */
  readonly tools: Values;
  /** Anything else that steps want to hand on. */
  readonly data: Values;
  /** Once this is set, the remaining steps are skipped. */
  readonly done: boolean;
}

/** Some of a state's fields. `data` and `tools` may have an interface as their type. */
export type StateChanges = Partial<Omit<StateFields, "data" | "tools"> & Record<"data" | "tools", object>>;

/** What each step gets and returns. It is frozen at every depth: a change makes a new state. */
export class State implements StateFields {
  /** @hidden */
  constructor(
    readonly input: string,
    readonly output: string,
    /** @hidden */
    readonly history: Memory,
    readonly tools: Values,
    readonly data: Values,
    readonly done: boolean,
    /** @hidden New each time that an output is given, so that `merge` can tell an equal one from none. */
    readonly outputMark: object,
  ) {
    Object.freeze(this);
  }

  get memory(): readonly Message[] {
    return this.history.list();
  }

  /**
   * A state with these fields replaced, by frozen copies of what is given.
   *
   * @example
   * state.update({ output: "ok", data: { ...state.data, score: 9 } });
   */
  update(changes: StateChanges): State {
    let { input, output, history, tools, data, done, outputMark } = this;
    if (!isRecord(changes))
      throw new UsageError(`update() takes an object, such as { output: "ok" }, not ${describe(changes)}.`);
    if (changes instanceof Promise) throw new UsageError("update() was given a promise. Await it first.");
    for (const key in changes) {
      if (key === "output") {
        output = seal(changes.output as string);
        // A state that is spread passes on the output that it had.
        outputMark = "history" in changes ? (changes as unknown as State).outputMark : {};
      } else if (key === "input") input = seal(changes.input as string);
      else if (key === "data") data = sealValues(key, changes.data);
      else if (key === "tools") tools = sealValues(key, changes.tools);
      else if (key === "done") done = Boolean(changes.done);
      else if (key === "memory") history = Memory.of(changes.memory);
      // A state that is spread, as in `{ ...state, output }`, has its memory under this key.
      else if (key === "history" && Reflect.get(changes, key) instanceof Memory)
        ({ history } = changes as State);
      else if (key !== "outputMark")
        throw new UsageError(
          `A state has no field "${key}", only input, output, memory, tools, data and done. Put it in data.`,
        );
    }
    return new State(input, output, history, tools, data, done, outputMark);
  }

  /** A state with one more message at the end of its memory. */
  addMemory(role: string, content: string): State {
    return withMemory(this, this.history.with(role, content));
  }

  /** The fields as a plain object, which `createState` takes back. */
  toJSON(): StateFields {
    const { input, output, memory, tools, data, done } = this;
    return { input, output, memory, tools, data, done };
  }

  /** @hidden */
  [Symbol.for("nodejs.util.inspect.custom")](): StateFields {
    return this.toJSON();
  }
}

brand(State, "State");
storable("PipelineState", State, {
  isImmutable: true,
  onRevived: ({ input, output, tools, data }) => sealInPlace([input, output, tools, data]),
});

const EMPTY = new State("", "", new Memory(undefined, []), seal({}), seal({}), false, {});

/**
 * A state to start a run from, where an input alone is not enough.
 *
 * @example
 * await chat.run(createState({ input: "And tomorrow?", memory: saved }));
 */
export function createState(fields: StateChanges = {}): State {
  return EMPTY.update(fields);
}

/** The slower `instanceof` also recognises a state from another copy of this package. */
export function isState(value: unknown): value is State {
  return (value as State | null | undefined)?.constructor === State || value instanceof State;
}

/** Returns a state as it is, and makes any other value the `input` of a new state. */
export function stateFrom(arrived: unknown): State {
  return isState(arrived) ? arrived : EMPTY.update({ input: (arrived ?? "") as string });
}

/** Like `stateFrom`, with `done` cleared: left over from another pipeline, it would skip every step. */
export function startState(arrived: unknown): State {
  const state = stateFrom(arrived);
  return state.done ? state.update({ done: false }) : state;
}

export function withMemory({ input, output, tools, data, done, outputMark }: State, memory: Memory): State {
  return new State(input, output, memory, tools, data, done, outputMark);
}

function sealValues(field: string, values: unknown): Values {
  if (!isPlainObject(values))
    throw new UsageError(`A state's ${field} must be a plain object, not ${describe(values)}.`);
  if (isShared(values))
    throw new UsageError(`A state's ${field} cannot itself be share()d. Put the shared object under a key.`);
  return seal(values);
}
