import { checkOptions, is, UsageError, type Context, type Rule, type Rules } from "../internal.js";

interface CommonOptions {
  /** Goes before each tool's name, to keep the tools of two servers apart. */
  prefix?: string | undefined;
  /** Cancels connecting. It has no effect afterwards. */
  signal?: AbortSignal | undefined;
  /** The `ctx` of the hook that owns the connection. It closes when `ctx.signal` fires, as when a durable run pauses. */
  parent?: Context<unknown> | undefined;
  /** How long the server may leave a request without an answer or a report of progress. Default 60,000. */
  timeoutMs?: number | undefined;
}

/** A server that runs as a child process. */
export interface StdioServerOptions extends CommonOptions {
  /** The program. No shell reads it or `args`. */
  command: string;
  args?: readonly string[] | undefined;
  /** Added to the few variables that the server inherits, such as `PATH` and `HOME`. */
  env?: Record<string, string | undefined> | undefined;
  cwd?: string | undefined;
  /** Where the server's log goes. Default `"inherit"`. */
  stderr?: "inherit" | "ignore" | undefined;
}

/** A server that speaks streamable HTTP. */
export interface HttpServerOptions extends CommonOptions {
  url: string | URL;
  /** Sent with each request, such as `Authorization`. */
  headers?: Record<string, string> | undefined;
  /** Goes to the official client: a source of bearer tokens, or any of its `OAuthClientProvider`s. */
  authProvider?: TokenProvider | object | undefined;
}

/** A source of bearer tokens. */
export interface TokenProvider {
  /** Called before each request. */
  token(): Promise<string | undefined>;
  /** Called after a 401. The request is then sent once more. */
  onUnauthorized?(context: { response: Response; serverUrl: URL }): Promise<void>;
}

/** What `connectMcp` takes. */
export type McpOptions = StdioServerOptions | HttpServerOptions;

const COMMON_RULES: Rules = { prefix: is.name, signal: is.signal, parent: is.context, timeoutMs: is.timeout };
const STRINGS: Rule = [
  (value) => Array.isArray(value) && value.every((each) => typeof each === "string"),
  "an array of strings",
];
const STDIO_RULES: Rules = {
  command: is.name,
  args: STRINGS,
  env: is.object,
  cwd: is.name,
  stderr: [(value) => value === "inherit" || value === "ignore", '"inherit" or "ignore"'],
  ...COMMON_RULES,
};
const HTTP_RULES: Rules = {
  url: is.anything,
  headers: is.object,
  authProvider: is.anything,
  ...COMMON_RULES,
};

export function checkMcpOptions(options: Partial<StdioServerOptions & HttpServerOptions> | undefined): void {
  const { command, url, headers, authProvider } = options ?? {};
  if ((command === undefined) === (url === undefined)) {
    throw new UsageError("connectMcp() takes either { command, args } or { url }.");
  }
  checkOptions("connectMcp()", options, url === undefined ? STDIO_RULES : HTTP_RULES);
  if (url === undefined) return;
  // The URL is not shown, since it may hold a token.
  if (!/^https?:\/\/[^/@]+([/?]|$)/i.test(String(url)) || !URL.canParse(String(url))) {
    throw new UsageError("connectMcp(): url must be an http or https address. Credentials go in headers.");
  }
  const has = (method: string) =>
    typeof (authProvider as Record<string, unknown> | null)?.[method] === "function";
  // The value is not shown, since it may be the token itself.
  if (authProvider !== undefined && !has("token") && !(has("tokens") && has("clientInformation"))) {
    throw new UsageError(
      "connectMcp(): authProvider must have a token() method, or be an OAuthClientProvider.",
    );
  }
  for (const [name, value] of Object.entries<unknown>(headers ?? {})) {
    // `fetch` would refuse it too, but with the value in its message.
    if (typeof value !== "string" || /[^\t -\xff]/.test(value.trim())) {
      throw new UsageError(`connectMcp(): the header "${name}" must be a string of one line, in Latin-1.`);
    }
  }
}
