import { is, UsageError } from "../internal.js";
import { parsedIfJson } from "./messages.js";

const CLIENT_PARAMETERS = [
  ...["api", "api_key", "api_key_env", "base_url", "base_path", "timeout"],
  ...["verify", "insecure", "ca_file", "ca_path", "start_with_reasoning"],
];
/** As parameters for the body, these would put a key into a request, or send that to the provider's own host. */
const NEAR_MISSES: [RegExp, meant: string][] = [
  [/^api[-_]?key([-_]?env)?$/i, "api_key or api_key_env"],
  [/^(base[-_]?(url|path)|api[-_]?base)$/i, "base_url or base_path"],
];
const OWN_FIELDS = ["model", "messages", "stream"];
const SHAPE = "llm+<provider>://[host[:port]]/<model>?...";

/** A parsed model URL. In its `searchParams`, `+` and `#` stand for themselves. */
export class ModelUrl extends URL {
  /** What follows `llm+`. */
  get provider(): string {
    return this.protocol.slice("llm+".length, -1);
  }

  /** The path, decoded and without its first slash. */
  get model(): string {
    return decodeURIComponent(this.pathname.slice(1));
  }

  /** The parameters for the request body, each parsed as JSON where it can be. */
  get params(): Record<string, unknown> {
    const forBody = [...this.searchParams].filter(
      ([name]) => !CLIENT_PARAMETERS.includes(name) && !OWN_FIELDS.includes(name),
    );
    return Object.fromEntries(forBody.map(([name, value]) => [name, parsedIfJson(value)]));
  }

  /** `api_key`, or the value of the variable that `api_key_env` names. `api_key=none` gives none. */
  get apiKey(): string | undefined {
    const variable = this.searchParams.get("api_key_env");
    const key = this.searchParams.get("api_key") || (variable ? environment()[variable] : undefined);
    return key === "none" ? undefined : key?.trim() || undefined;
  }
}

/** Errors here never quote the URL, which may hold a key. */
export function parseModelUrl(given: unknown): ModelUrl {
  const text = typeof given === "string" || given instanceof URL ? String(given).trim() : "";
  const escaped = text.replace(/\?[^]*/, (query) => query.replace(/[+#]/g, encodeURIComponent));
  if (!/^llm\+[^:/]+:\/\//i.test(escaped) || !URL.canParse(escaped)) {
    throw new UsageError(`A model URL has the form ${SHAPE}, such as llm+openai:///gpt-4.1-mini.`);
  }
  const url = new ModelUrl(escaped);
  if (url.username || url.password) {
    throw new UsageError("A model URL takes no user or password. Use api_key or api_key_env.");
  }
  try {
    decodeURIComponent(url.pathname);
  } catch {
    throw new UsageError('The model name in a URL has a stray "%". Write it as %25.');
  }
  for (const name of url.searchParams.keys()) {
    const [, meant] = NEAR_MISSES.find(([pattern]) => pattern.test(name)) ?? [];
    if (meant !== undefined && !CLIENT_PARAMETERS.includes(name))
      throw new UsageError(`A model URL has no parameter "${name}". Use ${meant}.`);
  }
  // It would become part of the model's name or of another parameter, and the request would go without it.
  for (const name of ["api_key", "api_key_env", "base_url"]) {
    const written = text.split(new RegExp(`[?&;]\\s*${name}\\s*=`)).length - 1;
    if (written > url.searchParams.getAll(name).length)
      throw new UsageError(
        `In a model URL, ${name} must follow the first "?" or a later "&", with no spaces.`,
      );
  }
  if (url.searchParams.get("base_url") === "")
    throw new UsageError("The model URL's base_url is empty. Set it, or leave it out.");
  return url;
}

/** The `timeout` parameter, in milliseconds. */
export function timeoutOf(url: ModelUrl): number | undefined {
  const seconds = url.searchParams.get("timeout");
  if (seconds === null) return undefined;
  const ms = Number(seconds) * 1000;
  if (is.timeout[0](ms)) return ms;
  throw new UsageError("In a model URL, timeout must be a number of seconds above 0, or Infinity.");
}

export function flagOf(url: ModelUrl, name: string): boolean | undefined {
  const value = url.searchParams.get(name);
  if (value === null) return undefined;
  if (/^(1|true|yes|on)$/i.test(value)) return true;
  if (/^(0|false|no|off)$/i.test(value)) return false;
  throw new UsageError(`In a model URL, ${name} must be 1, 0, true or false.`);
}

/** Cloudflare Workers may have no `process`. */
export function environment(): Record<string, string | undefined> {
  return typeof process === "undefined" ? {} : process.env;
}
