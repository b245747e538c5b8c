import type { Redis, RedisOptions } from "ioredis";
import { describe, UsageError } from "../../internal.js";
import { loadPeer } from "../../support/peer.js";
import type { Connection } from "./redis-store.js";

export interface Connected {
  /** Throws while the client is away. Left in its queue, a command would still be sent after its caller had given up. */
  ready: () => Redis;
  close: () => void;
}

const ADDRESS_KEYS = ["host", "port", "path", "sentinels"];
const LONGEST_RECONNECT_MS = 500;

export const isClient = (connection: unknown): connection is Redis => "defineCommand" in Object(connection);
export const isRefusal = (error: unknown): boolean =>
  (error as Error).name === "ReplyError" && !/^(LOADING|BUSY) /.test((error as Error).message);

/** Names the server for messages, without its password. Throws if `connection` is none. */
export function serverOf(owner: string, connection: unknown): string {
  if (typeof connection === "string") {
    const url = URL.parse(connection);
    if (url && /^rediss?:$/.test(url.protocol) && url.host !== "") return `Redis at ${url.host}`;
  } else {
    const address = (isClient(connection) ? connection.options : Object(connection)) as Redis["options"];
    if (ADDRESS_KEYS.some((key) => Reflect.get(address, key) !== undefined))
      return `Redis at ${address.path ?? address.name ?? `${address.host ?? "localhost"}:${address.port ?? 6379}`}`;
  }
  // A string is not shown, since it may hold a password.
  const given = typeof connection === "string" ? "this text" : describe(connection);
  throw new UsageError(
    `${owner} needs a connection such as "redis://localhost:6379" or { host, port }, not ${given}.`,
  );
}

/** `changes` are laid over the options of a client that this makes. One of the user's stays open. */
export async function connect(connection: Connection, changes?: RedisOptions): Promise<Connected> {
  const client = isClient(connection) ? connection : await makeClient(connection, changes);
  let lastError: Error | undefined;
  const onError = (error: Error): void => void (lastError = error);
  const onReady = (): void => (lastError = undefined);
  client.on("error", onError).on("ready", onReady);
  if (client.status === "wait") client.connect().catch(() => undefined);
  return {
    ready() {
      if (client.status === "ready") return client;
      throw lastError ?? new Error(`the client's status is "${client.status}"`);
    },
    close() {
      if (client === connection) client.off("error", onError).off("ready", onReady);
      else client.disconnect();
    },
  };
}

async function makeClient(connection: Connection, changes?: RedisOptions): Promise<Redis> {
  const { Redis } = await loadPeer(() => import("ioredis"), "ioredis");
  const retryStrategy = (times: number): number => Math.min(times * 50, LONGEST_RECONNECT_MS);
  // A command that a lost connection cuts off fails at once, and the store repeats it while it is still wanted.
  const fixed = { maxRetriesPerRequest: 0, disconnectTimeout: 100, ...changes };
  return typeof connection === "string"
    ? new Redis(connection, { retryStrategy, ...fixed })
    : new Redis({ retryStrategy, ...connection, ...fixed });
}
