import { AsyncNode, checkOptions, describe, executionOf, is, isRecord, keepName } from "../internal.js";
import { NODE_RULES, UsageError } from "../internal.js";
import type { AnyParams, Context, Execution, NodeOptions, Rules } from "../internal.js";
import { Caller } from "./caller.js";
import type { ModelSource } from "./from-model.js";
import { defaultModel, toModel } from "./from-url.js";
import { EmittingListener } from "./loop/listeners.js";
import { pacingOf } from "./loop/pacing.js";
import { runLoop, type LoopSettings } from "./loop/run.js";
import { messagesOf, type AgentResult, type Message } from "./messages.js";
import { Model } from "./model.js";
import { isText, LOOP_RULES, type LoopOptions } from "./options.js";
import { defineTool, isToolName, toolsByName } from "./tool.js";

/** Options of {@link AgentNode}. */
export interface AgentNodeOptions<Output = unknown> extends NodeOptions, LoopOptions<Output> {
  /** A model, its URL, or what `fromModel` takes. Default: the URL in `LLM_URL`. */
  model?: Model | ModelSource | string | undefined;
  /** Instructions that go first in each request. */
  system?: string | undefined;
  /** Hand-off names with their descriptions. Each becomes a tool that ends the loop. */
  handoffs?: Readonly<Record<string, string>> | undefined;
}

const RULES: Rules = {
  ...NODE_RULES,
  ...LOOP_RULES,
  model: is.anything,
  system: isText,
  handoffs: [
    (value) =>
      isRecord(value) && Object.keys(value).every(isToolName[0]) && Object.values(value).every(isText[0]),
    `names of ${isToolName[1]} with descriptions, such as { billing: "Questions about invoices" }`,
  ],
};

type Settings = LoopSettings & { model: Model | undefined };

/** Settings are kept out of a node's fields, since each run copies those and a durable run stores them. */
const agents = new WeakMap<object, Settings>();
/** Shared by a step's attempts. `messages` is a copy, since another branch may add to the list from `prep`. */
const steps = new WeakMap<Execution, { messages: Message[]; listener: EmittingListener | undefined }>();

/**
 * A node that runs a tool loop: `prep` returns messages or a prompt, and `post` gets an {@link AgentResult}.
 * Each reply and each tool call is a step, so a retry or a resumed run repeats none that has finished.
 *
 * @example
 * class Support extends AgentNode<Thread> {
 *   prep(thread: Thread) { return thread.messages; }
 *   post(thread: Thread, _sent: Message[], result: AgentResult) { thread.messages = result.messages; }
 * }
 * const support = new Support({ model, system, tools: [lookup, refund] });
 */
export class AgentNode<Shared = unknown, Params = AnyParams, Output = unknown> extends AsyncNode<
  Shared,
  Params
> {
  static {
    keepName(this, "AgentNode");
  }

  constructor(options: AgentNodeOptions<Output> = {}) {
    checkOptions(new.target.name || "AgentNode", options, RULES);
    const { model, system, tools = [], handoffs = {}, ...others } = options;
    const { maxSteps, allowPartial, output, jsonSchema, ...nodeOptions } = others;
    super(nodeOptions);
    const exits = Object.entries(handoffs).map(([name, description]) =>
      defineTool({ name, description, execute: () => `Handed over to ${name}.` }),
    );
    agents.set(this, {
      ...{ system, maxSteps, allowPartial, output, jsonSchema },
      model: model === undefined ? undefined : toModel(model),
      tools: [...toolsByName([...tools, ...exits]).values()],
      handoffs: Object.keys(handoffs),
    });
  }

  /** Returns messages, or a prompt. Default: `ctx.input`, or the messages of an agent that has handed off. */
  override prep(_shared: Shared, { input }: Context<unknown>): unknown {
    return isRecord(input) ? input.messages : input;
  }

  override exec(sent: string | readonly Message[], ctx: Context<unknown>): Promise<AgentResult<Output>> {
    const step = executionOf(ctx);
    const { definition, origin, run } = step;
    if (typeof sent !== "string" && !Array.isArray(sent))
      throw new UsageError(
        `an agent's prep must return messages or a prompt, not ${describe(sent)}. Without a prep, pass them as the run's input.`,
      );
    // Anthropic and llama.cpp would go on writing that reply, and usually add nothing.
    if (
      typeof sent !== "string" &&
      this.prep === AgentNode.prototype.prep &&
      (sent as Message[]).at(-1)?.role === "assistant"
    )
      throw new UsageError(
        "the conversation in ctx.input ends with a reply, so there is nothing to answer. Give this agent a prep that returns a prompt, or those messages and a user message.",
      );
    const { messages, listener } = steps.get(origin) ?? {
      messages: typeof sent === "string" ? messagesOf("The agent", [], sent) : messagesOf("The agent", sent),
      // With no listener there is nobody to stream to.
      listener: run.emitter && new EmittingListener(origin),
    };
    steps.set(origin, { messages, listener });
    const agent = agents.get(definition.node) as Settings;
    const clients = Model.clientsOf((agent.model ??= defaultModel(definition.name)));
    const settings = { ...agent, key: "loop", isOwnKey: true, listener, pacing: pacingOf(step) } as const;
    return runLoop(clients, new Caller().with({ parent: ctx }), messages, settings) as Promise<
      AgentResult<Output>
    >;
  }

  /** By default, returns the hand-off as the action. Run alone and with no hand-off, it returns its result. */
  override post(
    _shared: Shared,
    _sent: unknown,
    result: AgentResult<Output>,
    ctx: Context<unknown>,
  ): unknown {
    const step = executionOf(ctx);
    return result.handoff ?? (step === step.run.root ? result : undefined);
  }
}
