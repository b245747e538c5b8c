import type { BackendFactory } from "bullmq";
import type { ClientConfig, Notification } from "pg";
import { isPostgresRefusal, Lazy, nameOfPostgres, postgresStore } from "../../stores/internal.js";
import { loadPeer } from "../../support/peer.js";
import { digest, type Connection, type Server, type Settings } from "./server.js";

/** A notification holds less than 8,000 bytes. Those of one statement arrive together, and in order. */
const PARTS = /.{1,7900}/g;
const RECONNECT_MS = 200;
const LONGEST_WAIT_S = 1;
/** A worker holds two of these connections to wait for jobs. */
const POOL_SIZE = 8;

/** The table and function behind `takeSlots`. A pause is stored as a row that fills the whole window. */
const tables = (schema: string): string => `
  SELECT pg_advisory_xact_lock(hashtext('${schema}'));
  -- BullMQ makes a queue's sequence with its first job, which may come from a role that cannot.
  SELECT next_job_id('runs'), next_job_id('items');
  CREATE TABLE IF NOT EXISTS ${schema}.flow_slots (name text NOT NULL, marks text[] NOT NULL, until timestamptz NOT NULL, slots bigint NOT NULL);
  CREATE OR REPLACE FUNCTION ${schema}.flow_take_slots(key text, own text[], others text[], most bigint, ms float8, wanted bigint, pause float8)
  RETURNS text LANGUAGE plpgsql SET search_path = ${schema} AS $$
  DECLARE moment timestamptz; taken bigint; soonest timestamptz;
  BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('${schema}'), 0);
    moment := clock_timestamp();
    DELETE FROM flow_slots WHERE until <= moment;
    IF pause > 0 THEN INSERT INTO flow_slots VALUES (key, own, moment + pause * interval '1 ms', most); END IF;
    SELECT greatest(0, least(wanted, most - coalesce(sum(slots), 0))), least(min(until), moment + ms * interval '1 ms')
      INTO taken, soonest FROM flow_slots WHERE name = key AND NOT marks && others;
    IF taken > 0 THEN INSERT INTO flow_slots VALUES (key, own, moment + ms * interval '1 ms', taken); END IF;
    RETURN json_build_array(taken, CASE WHEN taken = wanted THEN 0 ELSE extract(epoch FROM soonest - moment) * 1000 END);
  END $$;`;

export function postgresServer(url: string, { prefix: schema = "flow_nodes", ...times }: Settings): Server {
  // BullMQ takes only a plain identifier.
  const ofJobs = `${/^[a-z_][a-z\d_]{0,57}$/.test(schema) ? schema : `flow_nodes_${digest(schema)}`}_jobs`;
  return {
    name: nameOfPostgres(url),
    store: postgresStore(url, { schema, ...times }),
    isRefusal: isPostgresRefusal,
    open: () => connect(url, ofJobs, times.outageMs),
  };
}

async function connect(url: string, schema: string, outageMs: number): Promise<Connection> {
  const [bullmq, { default: pg }] = await loadPeer(
    () => Promise.all([import("bullmq"), import("pg")]),
    "bullmq pg",
  );
  // A client that loses its connection ends the process unless someone listens, which BullMQ does not always do.
  class Client extends pg.Client {
    constructor(options?: ClientConfig) {
      super(options);
      this.on("error", () => undefined);
    }
  }
  // BullMQ needs the search path, which options in the URL would replace.
  const given = new URLSearchParams(url.split("?")[1]).get("options") ?? process.env.PGOPTIONS ?? "";
  const config = {
    connectionString: url.replace(/(?<=[?&])options=[^&]*/g, ""),
    options: `${given} -c search_path="${schema}"`,
    connectionTimeoutMillis: outageMs,
    query_timeout: outageMs,
  };
  const pool = new pg.Pool({ ...config, Client, max: POOL_SIZE });
  // BullMQ uses our `Client` only if it is given our pool, and then has no option for the schema.
  class JobsConnection extends bullmq.PostgresConnection {
    override readonly schema = schema;
  }
  // Without this limit, a worker that missed a job's notification would wait for up to an hour.
  class Backend extends bullmq.PostgresQueueBackend {
    override get maximumBlockTimeout(): number {
      return LONGEST_WAIT_S;
    }
  }
  const backend: typeof bullmq.createPostgresBackend = (name, options) =>
    new Backend(new JobsConnection(pool), name, options);
  pool.on("error", () => undefined).setMaxListeners(0);
  const channelOf = (name: string): string => `flow_${digest(`${schema} ${name}`)}`;
  const listeners = new Map<string, (text: string) => void>();
  let parts: string[] = [];
  let isClosed = false;

  // Even with nothing to do, BullMQ's migration needs an owner's rights, and waits for a backup to end.
  const migrated = new Lazy(async () => {
    const { rowCount } = await pool.query(
      `SELECT WHERE to_regproc('"${schema}".flow_take_slots') IS NOT NULL`,
    );
    if (rowCount && (await bullmq.assertSchemaCompatibility(pool, schema)) >= bullmq.LATEST_SCHEMA_VERSION)
      return;
    const client = await pool.connect();
    await bullmq.runMigrations(client, schema).finally(() => client.release());
    await pool.query(tables(`"${schema}"`));
  });

  /** Each part begins with the number of those that follow it. */
  function hear({ channel, payload = "" }: Notification): void {
    const [left, part = ""] = payload.split(" ");
    parts.push(part);
    if (left === "0") listeners.get(channel)?.(Buffer.from(parts.splice(0).join(""), "base64").toString());
  }
  const subscriber = new Lazy<Client>(async () => {
    const client = new Client({ ...config, keepAlive: true, keepAliveInitialDelayMillis: outageMs });
    await client.connect();
    parts = [];
    return client.on("notification", hear).once("end", () => void subscriber.take().then(listenAgain));
  });
  async function listen(): Promise<void> {
    await (await subscriber.get()).query(Array.from(listeners.keys(), (name) => `LISTEN ${name};`).join(""));
  }
  function listenAgain(): void {
    setTimeout(() => isClosed || void listen().catch(listenAgain), RECONNECT_MS).unref();
  }

  return {
    bullmq,
    async queueOptions() {
      await migrated.get();
      return [{ connection: pool }, backend as unknown as BackendFactory];
    },
    async publish(channel, text) {
      const all = Buffer.from(text).toString("base64").match(PARTS) ?? [];
      const numbered = all.map((part, position) => `${all.length - 1 - position} ${part}`);
      await pool.query("SELECT pg_notify($1, part) FROM unnest($2::text[]) AS part", [
        channelOf(channel),
        numbered,
      ]);
    },
    subscribe(channel, listener) {
      listeners.set(channelOf(channel), listener);
      return listen();
    },
    async takeSlots({ key, marks, foreign, limit, intervalMs }, wanted, pauseMs) {
      await migrated.get();
      const sql = `SELECT "${schema}".flow_take_slots($1, $2, $3, $4, $5, $6, $7) AS value`;
      const values = [key, marks, foreign, limit, intervalMs, wanted, pauseMs];
      const { rows } = await pool.query<{ value: string }>(sql, values);
      return JSON.parse(rows[0]?.value as string) as [number, number];
    },
    async close() {
      isClosed = true;
      await Promise.all([pool.end(), (await subscriber.take())?.end()]);
    },
  };
}
