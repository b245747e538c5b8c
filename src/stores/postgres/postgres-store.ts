import type { Pool } from "pg";
import type { Store } from "../../durable/store.js";
import { checkOptions, describe, UsageError, type Rules } from "../../internal.js";
import { loadPeer } from "../../support/peer.js";
import { Lazy } from "../lazy.js";
import { persistently } from "../outage.js";
import { DEFAULT_OUTAGE_MS, SERVER_RULES, serverStore, type ServerOptions } from "../server-store.js";
import { queriesOn } from "./queries.js";
import { migrate, type Query } from "./schema.js";
import { checkUrl } from "../url.js";

/** Options of {@link postgresStore}. */
export interface PostgresOptions extends ServerOptions {
  /** Holds the store's tables, and is made if it is missing. Default `"flow_nodes"`. */
  schema?: string | undefined;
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

/** SQLSTATEs worth a retry: a lost connection, a server that is stopping, starting, full or read-only, and a lost race. */
const PASSING = /^(08...|57P0[1235]|53300|25006|40001|40P01)$/;

export const isPostgresUrl = (value: unknown): boolean =>
  typeof value === "string" && /^postgres(ql)?:\/\//.test(value);

export function isPostgresRefusal(error: unknown): boolean {
  const { severity, code = "" } = error as { severity?: string; code?: string };
  return severity !== undefined && !PASSING.test(code);
}

/** Names the server for messages, without its password. */
export function nameOfPostgres(urlOrPool: unknown): string {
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
  if (!isPostgresUrl(urlOrPool) && !("totalCount" in Object(urlOrPool))) {
    // A string is not shown, since it may hold a password.
    throw new UsageError(
      `postgresStore() needs a URL such as "postgres://localhost/app" or a pg.Pool, not ${isUrl ? "this text" : describe(urlOrPool)}.`,
    );
  }
  if (isUrl) checkUrl("PostgreSQL's driver", urlOrPool);
  const server = nameOfPostgres(urlOrPool);

  const connection = new Lazy(async () => {
    const own = isUrl ? await ownPool(urlOrPool, outageMs) : undefined;
    const pool = (own ?? urlOrPool) as PostgresPool;
    // When an idle connection breaks, the pool emits an error that ends the process unless someone listens.
    const ignore = (): void => undefined;
    pool.on("error", ignore);
    const end = async (): Promise<void> => (own ? own.end() : void pool.off("error", ignore));
    const query: Query = async (sql, values) => {
      // Several statements give a list of results, of which none is needed.
      const { rows = [] } = await persistently(server, outageMs, isPostgresRefusal, () =>
        pool.query(sql, values),
      );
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

async function ownPool(connectionString: string, outageMs: number): Promise<Pool> {
  const { default: pg } = await loadPeer(() => import("pg"), "pg");
  const limits = { connectionTimeoutMillis: outageMs, query_timeout: outageMs };
  return new pg.Pool({ connectionString, allowExitOnIdle: true, ...limits });
}
