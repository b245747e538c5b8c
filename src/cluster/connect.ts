import { checkOptions, is, UsageError, type Wirable } from "../internal.js";
import { DEFAULT_LEASE_MS, DEFAULT_OUTAGE_MS, isPostgresUrl, SERVER_RULES } from "../stores/internal.js";
import { Catalog } from "./catalog.js";
import { Cluster } from "./cluster.js";
import { Link } from "./link.js";
import { Notices } from "./notices.js";
import { postgresServer } from "./servers/postgres.js";
import { redisServer } from "./servers/redis.js";
import type { Site } from "./site.js";
import { Tickets } from "./tickets.js";
import type { ClusterOptions } from "./types.js";

/**
 * Joins this process to the others that use the same Redis or PostgreSQL, to queue runs, to work on them, or
 * both. It connects on first use, and needs the package `bullmq`, with `ioredis` or `pg`.
 *
 * @example
 * const cluster = connect({ connection: "redis://localhost:6379", flows: { triage } });
 * await cluster.work({ concurrency: 8 }); // in each worker process
 * const { shared } = await cluster.start("triage", "job-42", { ticket });
 * await cluster.close();
 */
export function connect<Flows extends Record<string, Wirable> = Record<string, Wirable>>(
  options: ClusterOptions<Flows>,
): Cluster<keyof Flows & string> {
  checkOptions("connect()", options, {
    connection: is.anything,
    flows: is.object,
    prefix: is.name,
    schema: is.name,
    classes: [Array.isArray, "a list of classes"],
    keepEmits: is.boolean,
    ...SERVER_RULES,
  });
  const { connection, flows, prefix, schema, classes, keepEmits = false, ...times } = { ...options };
  const { leaseMs = DEFAULT_LEASE_MS, outageMs = DEFAULT_OUTAGE_MS } = times;
  const isPostgres = isPostgresUrl(connection);
  if (schema !== undefined && (!isPostgres || prefix !== undefined))
    throw new UsageError("connect() takes a schema only for PostgreSQL, in the place of prefix.");
  const settings = { prefix: schema ?? prefix, leaseMs, outageMs };
  const server = (isPostgres ? postgresServer : redisServer)(connection as string, settings);
  const access = { store: server.store as Site["store"], classes, keepEmits };
  const link = new Link(server, settings, access);
  const [notices, tickets, catalog] = [new Notices(link), new Tickets(link), new Catalog(flows)];
  return new Cluster({ ...access, link, notices, tickets, catalog } satisfies Site);
}
