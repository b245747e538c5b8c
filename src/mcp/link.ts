import type * as Sdk from "@modelcontextprotocol/client";
import { dispatcherFor } from "../llm/providers/dispatcher.js";
import { atMost } from "../support/at-most.js";
import { loadPeer } from "../support/peer.js";
import type { HttpServerOptions, StdioServerOptions } from "./options.js";
import { descendantsOf, endAll, endAtExit } from "./processes.js";

export const CLIENT_PACKAGE = "@modelcontextprotocol/client@2";
const CLOSE_TIMEOUT_MS = 2000;
/** The size limit of a stdio message. The client's default of 10 is too small for a photo, which servers send twice. */
const MOST_MEGABYTES = 256;
/** How many of an `authProvider`'s tokens are remembered, to redact them in errors. */
const RECENT_TOKENS = 16;
/** The name of a header or a parameter that holds a credential. */
const CREDENTIAL = /auth|key|token|secret|cookie|password/i;
/** Stricter, since a server has many settings, such as MAX_TOKENS and USE_OAUTH. */
const SECRET_VARIABLE = /(key|token|secret|password|authorization|cookie)[\W_\d]*$/i;
/** A part of a header or an address that looks like a token: it is long, and has a digit. */
const TOKEN = /(?=[^\s;=/]*\d)[^\s;=/]{16,}/g;

/** How to reach one server, over stdio or HTTP. */
export interface Link {
  /** Names the server in errors, without what may be secret: arguments, paths and queries. */
  label: string;
  secrets: () => (string | undefined)[];
  /** Makes the transport of a new session. It calls `onLost` if it has to end that session itself. */
  open: (onLost: (reason: Error) => void) => Sdk.Transport;
}

export async function stdioLink(options: StdioServerOptions): Promise<Link> {
  const { command, args = [], env = {}, cwd, stderr } = options;
  const sdk = await loadPeer(() => import("@modelcontextprotocol/client/stdio"), CLIENT_PACKAGE);

  /** The official transport ends only the process that it started, which is often a launcher such as npx. */
  class TreeTransport extends sdk.StdioClientTransport {
    private forget: (() => void) | undefined = undefined;
    private closing: Promise<void> | undefined = undefined;

    override start(): Promise<void> {
      const started = super.start();
      this.forget = endAtExit(() => this.pid);
      return started;
    }

    override close(): Promise<void> {
      return (this.closing ??= this.closeTree());
    }

    private async closeTree(): Promise<void> {
      const { pid } = this;
      const tree = pid === null ? [] : [pid, ...(await descendantsOf(pid))];
      this.forget?.();
      await endAll(tree, super.close());
    }
  }
  const set = Object.entries(env).filter((entry): entry is [string, string] => entry[1] !== undefined);
  const server = { command, args: [...args], env: Object.fromEntries(set), cwd, stderr };
  const open: Link["open"] = (onLost) => {
    const transport = new TreeTransport({ ...server, maxBufferSize: MOST_MEGABYTES * 2 ** 20 });
    transport.onerror = ({ message }) => {
      if (!message.startsWith("ReadBuffer exceeded")) return;
      const advice = "Ask for less. The next call starts the server again.";
      onLost(new Error(`It sent a message of more than ${MOST_MEGABYTES} MB, and was stopped. ${advice}`));
    };
    return transport;
  };
  const passwords = set.map(([, value]) => (URL.canParse(value) ? new URL(value).password : undefined));
  const secrets = [...valuesNamed(SECRET_VARIABLE, set), ...passwords];
  return { label: `"${command}"`, secrets: () => secrets, open };
}

export async function httpLink(sdk: typeof Sdk, options: HttpServerOptions, timeout: number): Promise<Link> {
  const { url, headers = {} } = options;
  const authProvider = options.authProvider as Sdk.AuthProvider | undefined;

  class SessionTransport extends sdk.StreamableHTTPClientTransport {
    private closing: Promise<void> | undefined = undefined;

    /** The calls that await an answer. Before the 2026 protocol, the client leaves a cancelled one's request open. */
    private readonly calls = new Map<unknown, AbortController>();

    override onmessage = (message: Sdk.JSONRPCMessage): void => {
      if (!("method" in message)) this.calls.delete(message.id);
    };

    override send(message: Sdk.JSONRPCMessage, given?: Sdk.TransportSendOptions): Promise<void> {
      if (sdk.isJSONRPCRequest(message) && message.method === "tools/call")
        return this.sendCall(message, given);
      if (!sdk.isJSONRPCNotification(message)) return super.send(message, given);
      if (message.method === "notifications/cancelled") this.abort(message.params?.requestId);
      // The client times only requests, and the handshake waits for a notification too.
      return super.send(message, { ...given, requestSignal: AbortSignal.timeout(Math.ceil(timeout)) });
    }

    /** Fails a call whose stream has ended for good with no answer. The client would wait for its timeout. */
    private sendCall(call: Sdk.JSONRPCRequest, given?: Sdk.TransportSendOptions): Promise<void> {
      const { id } = call;
      const requestSignal = given?.requestSignal ?? this.calls.set(id, new AbortController()).get(id)?.signal;
      const error = { code: sdk.INTERNAL_ERROR, message: "The connection was lost before the answer came." };
      // The client ignores a second answer.
      const onRequestStreamEnd = () => this.onmessage({ jsonrpc: "2.0", id, error });
      const sending = super.send(call, { ...given, requestSignal, onRequestStreamEnd });
      sending.catch(() => this.abort(id));
      return sending;
    }

    private abort(id: unknown): void {
      this.calls.get(id)?.abort();
      this.calls.delete(id);
    }

    /** Frees the server's session too, without waiting long for a server that has gone. */
    override close(): Promise<void> {
      return (this.closing ??= atMost(CLOSE_TIMEOUT_MS, this.terminateSession()).then(() => super.close()));
    }
  }
  const address = new URL(url);
  const dispatcher = await dispatcherFor(address, timeout);
  let tokens: string[] = [];

  /** Adds `headers` only to requests for the server. Through the client's `requestInit` they would reach OAuth hosts. */
  const send: Sdk.FetchLike = (target, init) => {
    const { host, protocol } = new URL(target);
    const isServer = host === address.host && (protocol === address.protocol || protocol === "https:");
    const all = new Headers(isServer ? headers : {});
    new Headers(init?.headers).forEach((value, name) => all.set(name, value));
    const token = all.get("authorization");
    if (token !== null) tokens = [...new Set([token, ...tokens])].slice(0, RECENT_TOKENS);
    return fetch(target, { ...init, headers: all, ...(dispatcher && { dispatcher }) } as RequestInit);
  };
  const given = [...new Headers(headers), ...address.searchParams];
  const pieces = [address.pathname, ...given.map(([, value]) => value)].join(" ").match(TOKEN) ?? [];
  const secrets = () => [
    address.search,
    ...[...valuesNamed(CREDENTIAL, given), ...tokens].map((each) => each.trim().split(" ").at(-1)),
    ...pieces,
  ];
  const open = () => new SessionTransport(address, { fetch: send, authProvider });
  return { label: `at ${address.host}`, secrets, open };
}

function valuesNamed(pattern: RegExp, entries: [name: string, value: string][]): string[] {
  return entries.filter(([name]) => pattern.test(name)).map(([, value]) => value);
}
