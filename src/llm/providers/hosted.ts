import { isRecord, UsageError } from "../../internal.js";
import type { Backend } from "../backend.js";
import type { FromUrlOptions } from "../from-url.js";
import type { ModelSettings } from "../options.js";
import { sdkBackend } from "../sdk-backend.js";
import { environment, flagOf, type ModelUrl } from "../url.js";
import { dispatcherFor, trustOf } from "./dispatcher.js";
import type { Models, Params, Protocol, Provider, Send } from "./provider.js";
import { expectingStreams } from "./streams.js";

/** Lists that a URL parameter extends instead of replacing, such as to add a provider's web search to `tools`. */
const JOINED = ["tools", "include"];
const LOOPBACK = /^((.+\.)?localhost|127(\.\d+){3}|0\.0\.0\.0|\[::1\])$/i;

/** The backend for a built-in provider's URL. */
export function hostedBackend(
  provider: Provider,
  url: ModelUrl,
  options: ModelSettings<FromUrlOptions>,
): Backend {
  const { model } = url;
  if (model === "")
    throw new UsageError(
      `The URL names no model. With no host it has three slashes: ${url.protocol}///<model>.`,
    );
  if (url.searchParams.has("api") && provider.protocolAt === undefined)
    throw new UsageError("Only an llm+openai URL takes the parameter api.");
  const base = addressOf(provider, url);
  const protocol = provider.protocolAt?.(base.hostname, url) ?? provider.protocol;
  const given = base.pathname.replace(/\/$/, "");
  const usual = protocol.path ?? new URL(provider.base).pathname;
  const added = url.searchParams.get("base_path") ?? (given === "" ? usual : "");
  base.pathname = `${given}/${added.replace(/^\//, "")}`;

  const trust = trustOf(url);
  const params = placed(url.params, protocol.place);
  const key = new Key(url, base.origin === new URL(provider.base).origin ? provider.keyVariable : undefined);

  const load = async (): Promise<Models> => {
    const apiKey = key.required();
    const dispatcher = await dispatcherFor(base, options.timeoutMs, trust);
    // A redirect would carry a key in a custom header to another host.
    // Node's fetch copies each request's body unless the mode is "error", which Cloudflare Workers refuse.
    const isNode = (globalThis as { process?: { versions?: { undici?: string } } }).process?.versions?.undici;
    const extras = { redirect: isNode ? "error" : "manual", ...(dispatcher && { dispatcher }) } as object;
    const direct: Send = (address, init) => (options.fetch ?? fetch)(address, { ...init, ...extras });
    const send = protocol.intercept?.(direct) ?? direct;
    const withUrlParams: Send = (address, init) =>
      send(address, { ...init, body: withParams(init.body, params) });
    const baseURL = base.href.replace(/\/$/, "");
    const open = (over: Send) => protocol.open(model, { baseURL, apiKey, fetch: over as typeof fetch });
    const { language: streaming } = await open(expectingStreams(withUrlParams));
    return { ...(await open(withUrlParams)), streaming, open };
  };
  const { maxWaitMs } = options;
  const startsWithReasoning = flagOf(url, "start_with_reasoning");
  const dialect = startsWithReasoning ? { ...protocol, hasThinkTags: true, startsWithReasoning } : protocol;
  return sdkBackend({ provider: url.provider, model, dialect, params, load, maxWaitMs, key });
}

/** Where a model's key comes from. A variable that is not set yet is read again at the first call. */
class Key {
  value: string | undefined;
  private readonly variable: string | undefined;

  constructor(url: ModelUrl, defaultVariable: string | undefined) {
    const { searchParams } = url;
    if (!searchParams.get("api_key")) this.variable = searchParams.get("api_key_env") || defaultVariable;
    if (this.variable !== undefined && !/^[a-z_]\w{0,63}$/i.test(this.variable)) {
      throw new UsageError("api_key_env takes the name of an environment variable. For a key, use api_key.");
    }
    this.value = url.apiKey ?? this.fromEnvironment();
  }

  get advice(): string {
    if (this.variable !== undefined) return `Check the key in ${this.variable}.`;
    return this.value === undefined
      ? "No key was sent: add api_key_env=<VARIABLE> to the URL."
      : "Check api_key.";
  }

  required(): string {
    this.value ??= this.fromEnvironment();
    if (this.value === undefined && this.variable !== undefined) {
      throw new UsageError(`The API key is missing: set the environment variable ${this.variable}.`);
    }
    if (/[^ -~]/.test(this.value ?? "")) {
      throw new UsageError(
        `The API key has a line break or another character that no key has. ${this.advice}`,
      );
    }
    return this.value ?? "";
  }

  private fromEnvironment(): string | undefined {
    return (this.variable && environment()[this.variable]?.trim()) || undefined;
  }
}

function addressOf(provider: Provider, url: ModelUrl): URL {
  const address = url.searchParams.get("base_url") ?? originOf(provider, url);
  const base = /^https?:\/\//i.test(address) && URL.canParse(address) ? new URL(address) : undefined;
  if (base === undefined || base.username || base.password || base.search || base.hash) {
    throw new UsageError(
      "A model's host or base_url must make a plain address, such as https://example.com/v1.",
    );
  }
  return base;
}

/** Without a base_url, a key leaves the machine only over HTTPS. */
function originOf(provider: Provider, url: ModelUrl): string {
  const { host, hostname, port, searchParams } = url;
  if (host === "") return new URL(provider.base).origin;
  const key = searchParams.get("api_key") || searchParams.get("api_key_env") || "none";
  const plainPort = provider.plainPort?.(url);
  const isPlain = LOOPBACK.test(hostname) || (plainPort !== undefined && key === "none");
  if (!isPlain) return `https://${host}`;
  return port || plainPort === undefined ? `http://${host}` : `http://${hostname}:${plainPort}`;
}

/** Moves URL parameters to this API's own fields. A field that the URL sets directly wins. */
function placed(params: Params, place: Protocol["place"] = {}): Params {
  const entries = Object.entries(params);
  const moved = entries.map(([name, value]) =>
    Object.hasOwn(place, name) ? place[name]?.(value) : undefined,
  );
  const kept = Object.fromEntries(entries.filter((_, index) => moved[index] === undefined));
  return [...moved, kept].reduce<unknown>((all, each) => merged(all, each ?? {}), {}) as Params;
}

/** The provider packages drop body fields that they do not know, so the URL's are added on the way out. */
function withParams(body: string, params: Params): string {
  return Object.keys(params).length === 0 ? body : JSON.stringify(merged(JSON.parse(body), params));
}

function merged(under: unknown, over: unknown): unknown {
  if (!isRecord(under) || !isRecord(over)) return over;
  const laid = Object.entries(over).map(([name, value]) => {
    const joins = JOINED.includes(name) && Array.isArray(under[name]);
    return [name, joins ? (under[name] as unknown[]).concat(value) : merged(under[name], value)] as const;
  });
  return { ...under, ...Object.fromEntries(laid) };
}
