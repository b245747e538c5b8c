import { keepName, share, UsageError, type Rules } from "../internal.js";
import { handledIfCancelled } from "../support/cancelled-calls.js";
import { Caller, CALLER_RULES, type CallerOptions } from "./caller.js";
import { chunksOf, inThisContext } from "./chunks.js";
import type { Client } from "./client.js";
import { Conversation } from "./conversation.js";
import { FailedText } from "./loop/failed-text.js";
import { ChunkListener } from "./loop/listeners.js";
import { runLoop } from "./loop/run.js";
import { inputOrText, messagesOf } from "./messages.js";
import type { ChatResult, RunResult, ToolCall, ToolChatResult } from "./messages.js";
import { CHAT_RULES, OBJECT_RULES, RUN_RULES, STREAM_RULES } from "./options.js";
import type { ChatOptions, ObjectOptions, PromptOptions, ToolLoopOptions } from "./options.js";
import { askForObject } from "./structured.js";
import { toolsByName, type Tool } from "./tool.js";

/** What an agent adds to each call of its model. */
export interface Binding {
  caller: Caller;
  system?: string | undefined;
  tools?: readonly Tool[] | undefined;
}

/** A language model, from `fromUrl` or `fromModel`. Any number of calls may overlap. It never shows its key. */
export class Model {
  static {
    keepName(this, "Model");
  }

  /** The provider's name, such as `"openai"`. */
  readonly provider: string;
  /** The model's name, such as `"gpt-4.1-mini"`. */
  readonly name: string;
  readonly #clients: readonly [Client, ...Client[]];
  readonly #binding: Binding;

  /** @hidden */
  constructor(clients: readonly [Client, ...Client[]], binding: Binding = { caller: new Caller() }) {
    this.provider = clients[0].backend.provider;
    this.name = clients[0].backend.model;
    this.#clients = clients;
    this.#binding = binding;
    share(this);
  }

  /** @hidden */
  static bound(model: Model, binding: Binding): Model {
    return new Model(model.#clients, binding);
  }

  /** @hidden */
  static clientsOf(model: Model): readonly [Client, ...Client[]] {
    return model.#clients;
  }

  /** @hidden */
  static joined(first: Model, others: Model[]): Model {
    return new Model([...first.#clients, ...others.flatMap((model) => model.#clients)], first.#binding);
  }

  /**
   * Asks for one reply. With `tools`, it gives the reply's `toolCalls` and runs none.
   *
   * @example
   * const { text, usage } = await model.chat({ prompt: "Name a bee." });
   */
  chat(options: ChatOptions & { tools: readonly Tool[] }): Promise<ToolChatResult>;
  chat(options: ChatOptions): Promise<ChatResult>;
  chat(options: ChatOptions): Promise<ChatResult | ToolChatResult> {
    return this.#converse("chat()", options, CHAT_RULES, async (conversation) => {
      const tools = options.tools && [...toolsByName(options.tools).values()];
      const { onChunk } = options;
      const { message, finishReason } = await conversation.ask({ tools }, onChunk && { onChunk });
      const result = {
        text: message.content,
        messages: conversation.messages,
        usage: conversation.usage,
        finishReason,
      };
      if (tools === undefined) return result;
      const calls = message.toolCalls ?? [];
      const cutCall = finishReason === "length" ? calls.at(-1) : undefined;
      const inputOf = (call: ToolCall): unknown => (call === cutCall ? call.arguments : inputOrText(call));
      return { ...result, toolCalls: calls.map((call) => ({ ...call, input: inputOf(call) })) };
    });
  }

  /**
   * Gives the text as it comes, running any tools on the way. It rejects if the reply is cut or stalls, and
   * leaving the loop early cancels the request.
   *
   * @example
   * for await (const chunk of model.stream({ prompt })) process.stdout.write(chunk);
   */
  stream(
    options: Omit<ToolLoopOptions, "onChunk" | "output" | "jsonSchema">,
  ): AsyncGenerator<string, void, undefined> {
    let own: Caller | undefined;
    const chunks = chunksOf((onChunk, signal) =>
      this.#binding.caller.start("stream()", options, STREAM_RULES, (caller) =>
        this.#loop("stream()", { ...options, onChunk }, (own = caller.with({ signal }))),
      ),
    );
    const next = chunks.next.bind(chunks);
    return Object.assign(chunks, { next: () => handledIfCancelled(next(), () => own?.isCancelled) });
  }

  /**
   * Asks, runs the tools that the reply calls, and asks again, until a reply calls none. A tool's failure goes
   * back to the model. Rejects with a `MaxStepsError` after `maxSteps` replies. With `parent: ctx`, a durable
   * run records each reply and each tool call.
   *
   * @example
   * const { text } = await model.run({ prompt: "Is it dry in Oslo?", tools: [weather] });
   */
  run<Output = undefined>(options: ToolLoopOptions<Output>): Promise<RunResult<Output>> {
    const loop = (caller: Caller) => this.#loop("run()", options, caller) as Promise<RunResult<Output>>;
    return this.#binding.caller.start("run()", options, RUN_RULES, loop);
  }

  /**
   * Asks for JSON that fits a schema, showing the model its mistakes until it does. Rejects with an
   * `InvalidOutputError` after `maxAttempts` replies.
   *
   * @example
   * const { city } = await model.object({ prompt, schema: z.object({ city: z.string() }) });
   */
  object<Output>(options: ObjectOptions<Output>): Promise<Output> {
    return this.#converse("object()", options, OBJECT_RULES, (each) => askForObject(each, options));
  }

  /**
   * Gives a vector for each text, in order. The URL must name an embedding model.
   *
   * @example
   * const [bee, wasp] = await fromUrl("llm+openai:///text-embedding-3-small").embed(["bee", "wasp"]);
   */
  embed(texts: readonly string[], options: CallerOptions = {}): Promise<number[][]> {
    return this.#binding.caller.start("embed()", options, CALLER_RULES, (caller) => {
      if (this.#clients.length > 1)
        throw new UsageError(
          "fallback() gives no embeddings: vectors of different models cannot be compared.",
        );
      if (!Array.isArray(texts) || texts.findIndex((text) => typeof text !== "string") >= 0)
        throw new UsageError("embed() takes an array of strings. For one text, pass [text].");
      return this.#clients[0].embed([...(texts as string[])], caller);
    });
  }

  async #loop(owner: string, options: ToolLoopOptions | undefined, caller: Caller): Promise<object> {
    const { prompt, onChunk, system = this.#binding.system, tools = this.#binding.tools } = options ?? {};
    const messages = messagesOf(owner, options?.messages, prompt);
    const { parent } = caller;
    // The hook gets the text again on resuming, so what the callback writes must count as the hook's, and not the loop's.
    const failedText = onChunk && parent?.run.journal && new FailedText(parent, inThisContext(onChunk));
    const listener = onChunk && new ChunkListener(failedText?.onChunk ?? onChunk, messages.length);
    const settings = { ...options, system, tools, listener, failedText };
    const { handoff, ...result } = await runLoop(this.#clients, caller, messages, settings);
    return result;
  }

  #converse<Result>(
    owner: string,
    options: PromptOptions | undefined,
    rules: Rules,
    work: (conversation: Conversation) => Promise<Result>,
  ): Promise<Result> {
    return this.#binding.caller.start(owner, options, rules, (caller) => {
      const { messages, prompt, system = this.#binding.system } = options ?? {};
      return work(new Conversation(this.#clients, caller, messagesOf(owner, messages, prompt), system));
    });
  }
}
