/// <reference lib="esnext.disposable" preserve="true" />
import type { Client, jsonSchemaValidator, Transport } from "@modelcontextprotocol/client";
import { follow, keepName, LONGEST_TIMER_MS, messageOf, share, UsageError } from "../internal.js";
import { Caller } from "../llm/caller.js";
import { causesOf } from "../llm/errors.js";
import { LONGEST_DETAIL, redact } from "../llm/failures.js";
import { defineTool, toolResult, type Tool, type ToolResult } from "../llm/tool.js";
import { handledIfCancelled } from "../support/cancelled-calls.js";
import { loadPeer } from "../support/peer.js";
import { McpError } from "./errors.js";
import { CLIENT_PACKAGE, httpLink, stdioLink } from "./link.js";
import { isForModels, mendList } from "./listing.js";
import { legalNames } from "./names.js";
import { checkMcpOptions, type McpOptions } from "./options.js";
import { readResult } from "./results.js";
import { Sessions } from "./sessions.js";

type Send<Result> = (signal: AbortSignal) => Promise<Result>;

const DEFAULT_TIMEOUT_MS = 60_000;
/** Stops a server whose list of tools never ends. */
const MOST_PAGES = 1000;

/** An open connection to an MCP server. Close it, or hold it with `await using`. */
export class McpConnection implements AsyncDisposable {
  static {
    keepName(this, "McpConnection");
  }

  readonly #close: () => Promise<void>;

  /** @hidden */
  constructor(
    /** The server's tools when it connected, ready for a model. Each gives text, or text with files. */
    readonly tools: Tool<string | ToolResult<string>>[],
    close: () => Promise<void>,
  ) {
    this.#close = close;
    share(this);
  }

  /** Fails the calls in flight, and ends the server's processes or session. It may be called again. */
  close(): Promise<void> {
    return this.#close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

/**
 * Starts or reaches an MCP server, and lists its tools.
 *
 * @example
 * await using files = await connectMcp({ command: "npx", args: ["mcp-server-filesystem", "."] });
 * await model.run({ prompt: "What is in this folder?", tools: files.tools });
 */
export function connectMcp(options: McpOptions): Promise<McpConnection> {
  let caller: Caller | undefined;
  const start = async (): Promise<McpConnection> => {
    checkMcpOptions(options);
    const { parent, signal } = options;
    // `signal` links this to no hook: a durable pause would leave it pending, with a half-started server still running.
    return connect(options, (caller = new Caller(undefined, signal && [signal]).with({ parent })));
  };
  return handledIfCancelled(start(), () => caller?.isCancelled);
}

async function connect(options: McpOptions, connector: Caller): Promise<McpConnection> {
  const { prefix = "", parent, timeoutMs = DEFAULT_TIMEOUT_MS } = options;
  const timeout = Math.min(timeoutMs, LONGEST_TIMER_MS);
  const isHttp = "url" in options && (options.url as unknown) !== undefined;
  const sdk = await loadPeer(() => import("@modelcontextprotocol/client"), CLIENT_PACKAGE);
  const ajv = await loadPeer(() => import("@modelcontextprotocol/client/validators/ajv"), CLIENT_PACKAGE);
  const link = await (isHttp ? httpLink(sdk, options, timeout) : stdioLink(options as never));
  const makeClient = (transport: Transport): Client => {
    const client = new sdk.Client(
      { name: "flow-nodes", version: "1" },
      {
        listMaxPages: MOST_PAGES,
        // Over stdio, asking for the newest protocol first would start the server twice.
        versionNegotiation: { mode: isHttp ? "auto" : "legacy" },
        jsonSchemaValidator: lenient(new ajv.AjvJsonSchemaValidator()),
      },
    );
    // The client calls the transport's handler before its own.
    const { onmessage } = transport;
    transport.onmessage = (message) => {
      onmessage?.(message);
      mendList(message, sdk, client, link.label);
    };
    return client;
  };
  const sessions = new Sessions(link, makeClient, timeout);
  const unfollow = parent && follow(parent.signal, () => void sessions.close());
  const close = (): Promise<void> => (unfollow?.(), sessions.close());
  const owner = new Caller().with({ parent });

  /** Turns a request's failure into an `McpError`. A cancellation keeps its reason, which the client would wrap. */
  const request = <Result>(what: string, caller: Caller, send: Send<Result>) =>
    caller.guard(({ signal: own }) =>
      send(own).catch((error: unknown) => {
        const chain = causesOf(error);
        const said = redact(chain.map(messageOf).join(": ") || messageOf(error), link.secrets());
        const status = chain[0]?.status;
        const detail =
          said.slice(0, LONGEST_DETAIL) + (typeof status === "number" ? ` (status ${status})` : "");
        // Only this cause is kept, so that the program can have its user sign in. Other errors may echo a secret.
        const kept = error instanceof sdk.UnauthorizedError ? { cause: error } : undefined;
        const fix = sessions.isClosed ? undefined : fixFor(detail, isHttp);
        throw new McpError(
          `The MCP server ${link.label} failed to ${what}: ${detail}${fix ? ` (${fix})` : ""}`,
          kept,
        );
      }),
    );

  const call = async (name: string, input: Record<string, unknown>, signal: AbortSignal) => {
    if (sessions.isClosed) throw new UsageError(`The connection to the MCP server ${link.label} is closed.`);
    // A server reports progress only to a caller that listens for it.
    const timing = { timeout, resetTimeoutOnProgress: true, onprogress: () => undefined };
    const result = await request(`run "${name}"`, owner.with({ signal }), (own) =>
      sessions.use((client) => client.callTool({ name, arguments: input }, { ...timing, signal: own })),
    );
    const { content, files } = readResult(result);
    if (result.isError) throw new McpError(redact(content, link.secrets()) || `The tool "${name}" failed.`);
    return files.length === 0 ? content : toolResult({ content, files });
  };

  try {
    const listed = await request("connect", connector, () =>
      sessions.use((_client, all) => all.filter(isForModels)),
    );
    const names = legalNames(listed.map(({ name }) => prefix + name));
    const tools = listed.map(({ name, title, description = title, inputSchema: parameters }, index) => {
      const shown = { name: names[index] as string, description, parameters };
      return defineTool({ ...shown, execute: (input, { signal }) => call(name, input, signal) });
    });
    return new McpConnection(tools, close);
  } catch (error) {
    await close();
    throw error;
  }
}

/** Advice for a failure, chosen by the client's error message. */
function fixFor(detail: string, isHttp: boolean): string | undefined {
  if (detail.startsWith("Request timed out")) return "If it needs longer, raise timeoutMs.";
  if (/^spawn .* ENOENT/.test(detail)) return "The command or its cwd does not exist. Arguments go in args.";
  const hasEnded = !isHttp && /^(Connection closed|Not connected)/.test(detail);
  return hasEnded ? "Its process has ended: see its stderr, and connect again." : undefined;
}

/** The client refuses to call a tool whose output schema it cannot compile. Such output goes unchecked instead. */
function lenient(validator: jsonSchemaValidator): jsonSchemaValidator {
  return {
    getValidator(schema) {
      try {
        return validator.getValidator(schema);
      } catch {
        return (data) => ({ valid: true, data: data as never, errorMessage: undefined });
      }
    },
  };
}
