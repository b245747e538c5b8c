import { AsyncNode, is, keepName, originalOf, share, timestamp } from "../internal.js";
import { ListenerError, UsageError } from "../internal.js";
import type { Context, Execution, Listener, Rules, RunOptions } from "../internal.js";
import { Caller, CALLER_RULES, type CallerOptions } from "./caller.js";
import type { ModelSource } from "./from-model.js";
import { defaultModel, toModel } from "./from-url.js";
import { Model } from "./model.js";
import { checkRequired, isText, isToolList } from "./options.js";
import { directCall } from "./loop/tool-call.js";
import { toolsByName, type Tool } from "./tool.js";

/** What an agent's `execute` gets. */
export interface AgentContext<Input = string, ToolName extends string = string> {
  readonly input: Input;
  /** The model, with the agent's instructions, tools and signal. */
  readonly ai: Model;
  /** The agent's tools by name, to call without the model. */
  readonly tools: Readonly<Record<ToolName, (input?: unknown) => Promise<unknown>>>;
  readonly signal: AbortSignal;
  /** Unique to this run of the agent. */
  readonly runId: string;
}

/** What `defineAgent` takes. */
export interface AgentOptions<Input, Output, ToolName extends string = string> {
  name: string;
  description?: string | undefined;
  /** A model, its URL, or what `fromModel` takes. Default: the URL in `LLM_URL`. */
  model?: Model | ModelSource | string | undefined;
  /** Instructions for every call of `ctx.ai` that gives none of its own. */
  system?: string | undefined;
  tools?: readonly Tool<unknown, ToolName>[] | undefined;
  execute: (ctx: AgentContext<Input, ToolName>) => Output | PromiseLike<Output>;
}

/** Options of `runAgent`. */
export interface RunAgentOptions extends CallerOptions, Pick<RunOptions, "onAsk" | "key"> {
  /** The time that the agent may take. Past it, the run has failed with a `TimeoutError`. */
  timeoutMs?: number | undefined;
  onEvent?: Listener | undefined;
}

/** How an agent's run went. `error` is what `execute` threw. */
export type RunAgentResult<Output> = { runId: string; durationMs: number } & (
  | { status: "succeeded"; output: Output; error?: undefined }
  | { status: "failed"; output?: undefined; error: unknown }
);

/** The method that a DAG step calls to run an agent. The symbol is global so that the DAG need not import it. */
const AGENT: unique symbol = Symbol.for("flow-nodes.agent");

const AGENT_RULES: Rules = {
  name: is.name,
  description: isText,
  model: is.anything,
  system: isText,
  tools: isToolList,
  execute: is.function,
};
const RUN_RULES: Rules = {
  ...CALLER_RULES,
  timeoutMs: is.timeout,
  onEvent: is.function,
  onAsk: is.function,
  key: is.key,
};

/** A named piece of work with a model and tools. Run it with `runAgent`, or as a DAG step's `run`. */
export class Agent<Input = string, Output = unknown> {
  static {
    keepName(this, "Agent");
  }

  readonly name: string;
  readonly description: string | undefined;
  readonly #options: Omit<AgentOptions<Input, Output>, "tools"> & { tools: Tool[] };
  #model: Model | undefined;

  /** @hidden */
  constructor(options: AgentOptions<Input, Output>) {
    checkRequired("defineAgent()", options, AGENT_RULES);
    this.name = options.name;
    this.description = options.description;
    this.#options = { ...options, tools: [...toolsByName(options.tools).values()] };
    this.#model = options.model === undefined ? undefined : toModel(options.model);
    share(this);
  }

  /** @hidden */
  async [AGENT](
    input: Input,
    parent: Context<unknown>,
    runId: string = crypto.randomUUID(),
  ): Promise<Output> {
    const { system, tools, execute } = this.#options;
    const caller = new Caller().with({ parent });
    const bind = (): Model =>
      Model.bound((this.#model ??= defaultModel(this.name)), { caller, system, tools });
    return execute({
      input,
      runId,
      signal: parent.signal,
      tools: Object.fromEntries(tools.map((tool) => [tool.name, directCall(tool, caller)])),
      get ai() {
        return bind();
      },
    });
  }
}

/**
 * Makes an agent. Its input is a string unless `execute` says otherwise: `(ctx: AgentContext<Order>) => ...`.
 *
 * @example
 * const forecaster = defineAgent({
 *   name: "forecaster",
 *   model,
 *   tools: [weather],
 *   execute: (ctx) => ctx.ai.run({ prompt: ctx.input }),
 * });
 */
export function defineAgent<Input = string, Output = unknown, ToolName extends string = string>(
  options: AgentOptions<Input, Output, ToolName>,
): Agent<Input, Output> {
  return new Agent(options);
}

/**
 * Runs an agent as a run of one node. Its failure is a result with `status: "failed"`, while a cancellation
 * rejects with the signal's reason. In a hook, pass `parent: ctx`.
 *
 * @example
 * const { status, output } = await runAgent(forecaster, "Is it dry in Oslo?", { timeoutMs: 60_000 });
 */
export function runAgent<Input, Output>(
  agent: Agent<Input, Output>,
  input?: NoInfer<Input>,
  options: RunAgentOptions = {},
): Promise<RunAgentResult<Output>> {
  return new Caller().start("runAgent()", options, RUN_RULES, async ({ parent, reporter }) => {
    if (typeof (agent as Partial<typeof agent> | undefined)?.[AGENT] !== "function") {
      throw new UsageError("runAgent() takes an agent from defineAgent().");
    }
    const runId = crypto.randomUUID();
    const startedAt = timestamp();
    const exec = (_prepared: unknown, ctx: Context<unknown>): Promise<Output> =>
      agent[AGENT](input as Input, ctx, runId);
    try {
      const node = Object.assign(new AsyncNode({ name: agent.name, isolate: false }), { exec });
      const onEvent = !parent && reporter ? forwarding(reporter, options.onEvent) : options.onEvent;
      const output = (await node.run(undefined, { ...options, input, parent, onEvent })) as Output;
      return { runId, status: "succeeded", output, durationMs: timestamp() - startedAt };
    } catch (error) {
      options.signal?.throwIfAborted();
      parent?.signal.throwIfAborted();
      if (error instanceof ListenerError) throw error;
      return { runId, status: "failed", error: originalOf(error), durationMs: timestamp() - startedAt };
    }
  });
}

/** An agent with a hook's signal but no `parent` is a separate run. This copies its call events to the hook's run. */
function forwarding(reporter: Execution, onEvent: Listener | undefined): Listener {
  return (event) => {
    const { type, node, path, parent, runId, time, ...details } = event;
    if (type === "model:call" || type === "tool:call") reporter.announce(type, details as never);
    return onEvent?.(event);
  };
}
