import {
  checkOptions,
  describe,
  executionOf,
  is,
  messageOf,
  PermanentError,
  UsageError,
  type Context,
  type Rules,
} from "../internal.js";
import { cutOf } from "../llm/backend.js";
import type { ChatResult, Model, ModelSource } from "../llm/index.js";
import type { StepOptions } from "./parts.js";
import type { Step } from "./step.js";
import { STEP_RULES, workStep } from "./steps.js";
import { render } from "./template.js";

/** Options of {@link llm}. The model retries its own requests; the retry options here apply on top of that. */
export interface LlmOptions extends StepOptions {
  /** A model, its URL, or what `fromModel` takes. Default: the URL in `LLM_URL`. */
  model?: Model | ModelSource | string | undefined;
  /** Instructions that go before the prompt. A template too. */
  system?: string | undefined;
  /** Takes a reply that a token limit or a content filter has cut short. By default that fails the step. */
  allowPartial?: boolean | undefined;
}

const RULES: Rules = { model: is.anything, system: is.name, allowPartial: is.boolean, ...STEP_RULES };

/** Running steps that have already streamed text and so must not ask again, with the error that interrupted them. */
const streamed = new WeakMap<Context<unknown>, { error?: unknown }>();

/**
 * Fills `template` from the state and asks a model. The reply becomes the `output`, and an assistant message
 * in `memory`. Templates know `{input}`, `{output}`, `{memory}`, `{data.key}` and `{tools.name}`; other braces stay text.
 *
 * @example
 * llm("Answer briefly: {input}", { model: "llm+ollama:///llama3.2" });
 */
export function llm(template = "{input}", options?: LlmOptions): Step {
  if (typeof template !== "string")
    throw new UsageError(`llm() takes a template, not ${describe(template)}.`);
  checkOptions("llm()", options, RULES);
  const { model: given, system, allowPartial, ...stepOptions } = options ?? {};
  let loaded: { source: unknown; model: Model } | undefined;

  async function load(): Promise<Model> {
    const source = given ?? process.env.LLM_URL;
    if (!source) throw new UsageError("it has no model. Pass llm(template, { model }), or set LLM_URL.");
    if (loaded?.source === source) return loaded.model;
    const { toModel } = await import("../llm/from-url.js");
    return (loaded = { source, model: toModel(source) }).model;
  }

  return workStep(
    "llm",
    async (state, ctx) => {
      const request = { prompt: render(template, state), system: system && render(system, state) };
      const { text, finishReason } = await ask(await load(), request, ctx);
      const cut = allowPartial ? undefined : cutOf({ finishReason });
      if (cut !== undefined)
        throw new PermanentError(
          `the reply was cut short: ${cut.why} To take it as it is, pass allowPartial: true.`,
        );
      return state.update({ output: text }).addMemory("assistant", text);
    },
    stepOptions,
  );
}

async function ask(
  model: Model,
  request: { prompt: string; system?: string },
  ctx: Context,
): Promise<ChatResult> {
  const listener = ctx.params.onChunk as ((text: string) => unknown) | undefined;
  const { origin } = executionOf(ctx);
  const earlier = streamed.get(origin);
  if (earlier !== undefined) {
    const { error = "It timed out." } = earlier;
    const message = `the reply broke off, and asking again would repeat its text: ${messageOf(error)}`;
    throw new PermanentError(message, { cause: earlier.error });
  }
  const progress: { error?: unknown } = {};
  const onChunk = (text: string): unknown => {
    streamed.set(origin, progress);
    return listener?.(text);
  };
  try {
    return await model.chat({ ...request, parent: ctx, onChunk: listener && onChunk });
  } catch (error) {
    throw (progress.error = error);
  }
}
