import { once } from "node:events";
import { clearInterval, setInterval } from "node:timers";
import type { Redis, RedisOptions } from "ioredis";
import { describe, UsageError } from "../../internal.js";
import { atMost } from "../../support/at-most.js";
import { loadPeer } from "../../support/peer.js";
import { checkUrl, unreadableUrl } from "../url.js";
import type { Connection } from "./redis-store.js";

export interface Connected {
  /** Throws while disconnected. Otherwise ioredis would queue the command, and send it after its caller had given up. */
  ready: () => Redis;
  close: () => void;
}

const ADDRESS_KEYS = ["host", "port", "path", "sentinels"];
const LONGEST_RECONNECT_MS = 500;
const FIRST_CONNECT_MS = 50;
const PINGS_AN_OUTAGE = 4;

export const isClient = (connection: unknown): connection is Redis => "defineCommand" in Object(connection);
export const isRedisRefusal = (error: unknown): boolean =>
  (error as Error).name === "ReplyError" && !/^(LOADING|BUSY|READONLY) /.test((error as Error).message);

/** Names the server for messages, without its password. Throws if `connection` is none. */
export function serverOf(owner: string, connection: unknown, orElse = ""): string {
  if (typeof connection === "string") {
    const host = /^\s*rediss?:\/\//i.test(connection) && hostIn(owner, connection);
    if (host) return `Redis at ${host}`;
  } else {
    const address = (isClient(connection) ? connection.options : Object(connection)) as Redis["options"];
    if (ADDRESS_KEYS.some((key) => Reflect.get(address, key) !== undefined))
      return `Redis at ${address.path ?? address.name ?? `${address.host ?? "localhost"}:${address.port ?? 6379}`}`;
  }
  // A string is not shown, since it may hold a password.
  const given = typeof connection === "string" ? "this text" : describe(connection);
  throw new UsageError(
    `${owner} needs a connection such as "redis://localhost:6379" or { host, port }${orElse}, not ${given}.`,
  );
}

function hostIn(owner: string, text: string): string {
  checkUrl(owner, text);
  const url = URL.parse(text);
  try {
    decodeURIComponent(`${url?.username}:${url?.password}`);
  } catch {
    throw unreadableUrl(owner);
  }
  if (url && !/^\/?\d*\/?$/.test(url.pathname))
    throw new UsageError(
      `${owner}: the path of a Redis URL is a database's number. For a name, use the option prefix.`,
    );
  return url?.host ?? "";
}

/** `changes` override the options of a client that this creates. A client from the user is never closed. */
export async function connectToRedis(
  connection: Connection,
  outageMs: number,
  changes?: RedisOptions,
): Promise<Connected> {
  const client = isClient(connection) ? connection : await makeClient(connection, changes);
  let lastError: (Error & { command?: { name: string } }) | undefined;
  const onError = (error: Error): void => void (lastError = error);
  const onConnect = (): void => (lastError = undefined);
  client.on("error", onError).on("connect", onConnect);
  if (client.status === "wait") client.connect().catch(() => undefined);
  // Without this, the first command would always fail, and wait for its retry.
  if (client !== connection) await atMost(FIRST_CONNECT_MS, once(client, "ready"));
  return {
    ready() {
      // If the server refuses the database's number, ioredis carries on in database 0.
      if (client.status === "ready" && lastError?.command?.name !== "select") return client;
      throw lastError ?? new Error(`the client's status is "${client.status}"`);
    },
    close:
      client === connection
        ? () => void client.off("error", onError).off("connect", onConnect)
        : keepAlive(client, outageMs),
  };
}

/** Reconnects when pings go unanswered, which TCP takes minutes to notice. Returns a function that closes the client. */
export function keepAlive(client: Redis, outageMs: number): () => void {
  // Counts ticks and not time, so that a blocked event loop is not taken for silence.
  let ticks = 0;
  const reset = (): void => void (ticks = 0);
  const timer = setInterval(() => {
    if (ticks++ === 0) client.ping().then(reset, reset);
    else if (ticks % PINGS_AN_OUTAGE === 1 && /^(connect|ready)$/.test(client.status))
      client.stream.destroy();
  }, outageMs / PINGS_AN_OUTAGE).unref();
  return () => {
    clearInterval(timer);
    client.disconnect();
  };
}

async function makeClient(connection: Connection, changes?: RedisOptions): Promise<Redis> {
  const { Redis } = await loadPeer(() => import("ioredis"), "ioredis");
  const defaults: RedisOptions = {
    retryStrategy: (times) => Math.min(times * 50, LONGEST_RECONNECT_MS),
    // After a failover, the address leads to the new primary and the connection to a replica.
    reconnectOnError: ({ message }) => message.startsWith("READONLY "),
  };
  // Commands fail at once on a lost connection, and the store retries them while the caller still waits.
  const fixed = { maxRetriesPerRequest: 0, disconnectTimeout: 100, ...changes };
  // ioredis turns on TLS only for a scheme in lower case, and takes no space before it. So it gets `href`.
  return typeof connection === "string"
    ? new Redis(new URL(connection).href, { ...defaults, ...fixed })
    : new Redis({ ...defaults, ...connection, ...fixed });
}
