import {
  brand,
  checkOptions,
  DEFINITION,
  is,
  mergeParams,
  runAsync,
  UsageError,
  type Definition,
  type Listener,
  type Rules,
} from "../internal.js";
import { FrontEnd, INPUT_RUN_RULES, type InputRunOptions } from "../support/front-end.js";
import { aroundRun } from "../support/cancelled-calls.js";
import { buildFlow } from "./graph.js";
import type { Part, RepeatOptions } from "./parts.js";
import { startState, type State } from "./state.js";

/** Options of a step's `run` and `getOutput`. */
export interface PipelineRunOptions extends InputRunOptions {
  /** Prints each step to stderr as it starts and ends. */
  trace?: boolean | undefined;
  /** Gets the text of `llm` steps as it comes, and is awaited. Short for `params: { onChunk }`. */
  onChunk?: ((text: string) => unknown) | undefined;
}

const RUN_RULES: Rules = { trace: is.boolean, onChunk: is.function, ...INPUT_RUN_RULES };
const REPEAT_RULES: Rules = { until: is.function, maxLoop: is.count, name: is.name };

/** A pipeline, or any piece of one. It can be used in many places, and any number of runs may overlap. */
export class Step extends FrontEnd {
  static {
    brand(this, "Step");
  }

  #definition: Definition | undefined;

  /** @hidden */
  constructor(
    /** @hidden */
    readonly part: Part,
  ) {
    super();
  }

  /** @hidden A step inside another leaves its edges behind, so some flow must follow them. */
  checkEdges(): void {
    const upstream = new Set(this.#definition && [this.#definition]);
    for (const { isInFlow, sources } of upstream) {
      if (isInFlow) return;
      for (let source = sources; source; source = source.others) upstream.add(source.node);
    }
    if (upstream.size < 2 && !this.#definition?.routes.length) return;
    throw new UsageError(
      `The step "${"name" in this.part ? this.part.name : this.part.kind}" has edges, which pipe(), fork() and repeat() ` +
        "do not follow. Write pipe(a, b) for a.next(b), or run the wired steps in an AsyncFlow.",
    );
  }

  /** @hidden Built on first use, because a lone `fork` or `merge` is not a valid flow. */
  get [DEFINITION](): Definition {
    return (this.#definition ??= buildFlow(this.part));
  }

  /** Runs from an input, or from a state such as the last run's, and resolves to the final state. */
  run(input?: string | State, options?: PipelineRunOptions): Promise<State> {
    return aroundRun(options, async () => {
      checkOptions("run()", options, RUN_RULES);
      const { trace, onChunk, ...rest } = options ?? {};
      const definition = this[DEFINITION];
      const state = startState(input);
      if (trace) rest.onEvent = await withTrace(rest.onEvent);
      if (onChunk) rest.params = mergeParams(rest.params, { onChunk });
      return (await runAsync(definition, {}, { input: state, ...rest })) as State;
    });
  }

  /** Like `run`, and resolves to the final state's `output`. */
  getOutput(input?: string | State, options?: PipelineRunOptions): Promise<string> {
    return aroundRun(options, async () => (await this.run(input, options)).output);
  }

  /** This step in a loop. See `repeat`. */
  repeat(options?: RepeatOptions): Step {
    checkOptions("repeat()", options, REPEAT_RULES);
    return new Step({ kind: "repeat", body: this, options: { ...options } });
  }
}

async function withTrace(onEvent: Listener | undefined): Promise<Listener> {
  const { combine, log } = await import("../observe/index.js");
  return combine(log(), onEvent);
}
