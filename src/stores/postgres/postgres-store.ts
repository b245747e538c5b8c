import type { Store } from "../../durable/store.js";
import { checkOptions, describe, UsageError, type Rules } from "../../internal.js";
import { loadPeer } from "../../support/peer.js";
import { Lazy } from "../lazy.js";
import { persistently } from "../outage.js";
import { DEFAULT_OUTAGE_MS, SERVER_RULES, serverStore, type ServerOptions } from "../server-store.js";
import { queriesOn } from "./queries.js";
import { migrate, type Query } from "./schema.js";

/** Options of {@link postgresStore}. */
export interface PostgresOptions extends ServerOptions {
  /** Holds the store's tables, and is made if it is missing. Default `"flow_nodes"`. */
  schema?: string;
}

/** What the store uses of a `Pool` of the package `pg`. */
export interface PostgresPool {
  readonly totalCount: number;
  query(text: string, values?: unknown[]): Promise<{ rows?: unknown[] }>;
  on(event: "error", listener: () => void): unknown;
  off(event: "error", listener: () => void): unknown;
}

const RULES: Rules = {
  ...SERVER_RULES,
  schema: [
    (value) => typeof value === "string" && /^[^\0]+$/.test(value) && Buffer.byteLength(value) < 64,
    "a name of 1 to 63 bytes",
  ],
};

/** The SQLSTATEs of a lost connection, a server that is stopping, starting, full or failing over, and a lost race. */
const PASSING = /^(08...|57P0[1235]|53300|25006|40001|40P01)$/;

export function isRefusal(error: unknown): boolean {
  const { severity, code = "" } = error as { severity?: string; code?: string };
  return severity !== undefined && !PASSING.test(code);
}

/** Names the server for messages, without its password. */
export function nameOf(urlOrPool: unknown): string {
  const host = typeof urlOrPool === "string" && URL.parse(urlOrPool)?.host;
  return host ? `PostgreSQL at ${host}` : "PostgreSQL";
}

/**
 * A store in PostgreSQL, which processes on any number of machines may share. It connects and makes its tables
 * on first use, and needs the package `pg`. A pool that you give it stays yours to end.
 *
 * @example
 * const runs = durable(flow, { store: postgresStore("postgres://localhost/app") });
 */
export function postgresStore(urlOrPool: string | PostgresPool, options?: PostgresOptions): Store {
  checkOptions("postgresStore()", options, RULES);
  const { schema = "flow_nodes", leaseMs, outageMs = DEFAULT_OUTAGE_MS } = options ?? {};
  const isUrl = typeof urlOrPool === "string";
  if (isUrl ? !/^postgres(ql)?:\/\//.test(urlOrPool) : !("totalCount" in Object(urlOrPool))) {
    // A string is not shown, since it may hold a password.
    throw new UsageError(
      `postgresStore() needs a URL such as "postgres://localhost/app" or a pg.Pool, not ${isUrl ? "this text" : describe(urlOrPool)}.`,
    );
  }
  const server = nameOf(urlOrPool);

  const connection = new Lazy(async () => {
    const { pool, end } = isUrl ? await ownPool(urlOrPool, outageMs) : borrow(urlOrPool);
    const query: Query = async (sql, values) => {
      // Several statements give a list of results, of which none is needed.
      const { rows = [] } = await persistently(server, outageMs, isRefusal, () => pool.query(sql, values));
      return rows.map((row) => (row as { value: string }).value);
    };
    await migrate(query, schema).catch((error: unknown) => {
      void end();
      throw error;
    });
    return { query, end };
  });
  const queries = queriesOn(async (sql, values) => (await connection.get()).query(sql, values), schema);
  return serverStore({ ...queries, close: async () => (await connection.take())?.end() }, leaseMs);
}

interface Pooled {
  pool: PostgresPool;
  end: () => void | Promise<void>;
}

async function ownPool(connectionString: string, outageMs: number): Promise<Pooled> {
  const { default: pg } = await loadPeer(() => import("pg"), "pg");
  const limits = { connectionTimeoutMillis: outageMs, query_timeout: outageMs };
  const pool = new pg.Pool({ connectionString, allowExitOnIdle: true, ...limits });
  return { ...borrow(pool), end: () => pool.end() };
}

/** A pool drops a connection that breaks while it is idle, but ends the process unless someone listens. */
function borrow(pool: PostgresPool): Pooled {
  const ignore = (): void => undefined;
  pool.on("error", ignore);
  return { pool, end: () => void pool.off("error", ignore) };
}
