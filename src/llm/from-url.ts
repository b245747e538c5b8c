import { checkOptions, describe, is, quoted, UsageError } from "../internal.js";
import { Client } from "./client.js";
import { clientOf, fromModel, type ModelSource } from "./from-model.js";
import { Model } from "./model.js";
import { MODEL_RULES, withDefaults, type ModelOptions } from "./options.js";
import { PROVIDERS } from "./providers/built-in.js";
import { hostedBackend } from "./providers/hosted.js";
import { environment, parseModelUrl, timeoutOf, type ModelUrl } from "./url.js";

/** Options of `fromUrl`. */
export interface FromUrlOptions extends ModelOptions {
  /** Sends the requests of a built-in provider, in place of the global `fetch`. */
  fetch?: typeof fetch | undefined;
}

const registered = new Map<string, (url: ModelUrl) => ModelSource | Model>();

/**
 * Makes the model that a URL names: `llm+<provider>://[host[:port]]/<model>?...`. The provider's package is
 * loaded, and a missing key reported, at the first call.
 *
 * @example
 * const model = fromUrl("llm+openai:///gpt-4.1-mini?api_key_env=OPENAI_API_KEY&temperature=0");
 */
export function fromUrl(url: string | URL, options: FromUrlOptions = {}): Model {
  checkOptions("fromUrl()", options, { ...MODEL_RULES, fetch: is.function });
  const parsed = parseModelUrl(url);
  const { provider } = parsed;
  const settings = withDefaults({ ...options, timeoutMs: options.timeoutMs ?? timeoutOf(parsed) });
  const made = registered.get(provider)?.(parsed) as ModelSource | Model;
  if (registered.has(provider))
    return made instanceof Model ? made : new Model([clientOf(made, settings, parsed)]);
  const builtIn = PROVIDERS.get(provider);
  if (builtIn === undefined) {
    const known = quoted(new Set([...PROVIDERS.keys(), ...registered.keys()]));
    throw new UsageError(`Unknown provider "${provider}". Use one of ${known}, or add it with register().`);
  }
  return new Model([new Client(hostedBackend(builtIn, parsed, settings), settings)]);
}

/**
 * Makes `llm+<name>://` URLs work in this process, in place of any provider of that name.
 *
 * @example
 * register("echo", (url) => ({ messages }) => `${url.model}: ${messages.at(-1)?.content}`);
 */
export function register(name: string, factory: (url: ModelUrl) => ModelSource | Model): void {
  if (typeof name !== "string" || !/^[a-z\d][a-z\d.+-]*$/i.test(name)) {
    throw new UsageError(`register(): a name has letters, digits, "." and "-", unlike ${describe(name)}.`);
  }
  if (typeof factory !== "function") {
    throw new UsageError(`register() takes a function from a URL to a model, not ${describe(factory)}.`);
  }
  registered.set(name.toLowerCase(), factory);
}

export function toModel(given: Model | ModelSource | string): Model {
  if (given instanceof Model) return given;
  return typeof given === "string" ? fromUrl(given) : fromModel(given);
}

/** The model of an agent that was given none. */
export function defaultModel(agent: string): Model {
  const url = environment().LLM_URL;
  if (!url) throw new UsageError(`The agent "${agent}" has no model. Give it one, or set LLM_URL.`);
  return fromUrl(url);
}

/**
 * Makes one model of several. A request that fails on one, after that one's own retries, goes to the next.
 *
 * @example
 * const model = fallback(fromUrl(primary), fromUrl(backup));
 */
export function fallback(...models: (Model | ModelSource | string)[]): Model {
  const [first, ...others] = models.map(toModel);
  if (first === undefined) throw new UsageError("fallback() needs at least one model.");
  return Model.joined(first, others);
}
