import { Refusal } from "../outage.js";
import { checkVersion, IS_READY, IS_TIMED } from "../rows.js";

/** Runs a query whose rows have one column of text, `value`. */
export type Query = (sql: string, values?: unknown[]) => Promise<string[]>;

export const rowIn = (run: string): string =>
  `json_build_array(${["id", "status", "flow", "created_at", "updated_at", "wake_at", "entries", "messages", "messages_seen"].map((column) => `${run}.${column}`).join()})`;

/** A flow's name as it is indexed. An index holds only short texts, and cannot sort the results of a search for NULL. */
export const flowKey = (flow: string): string => `coalesce(left(${flow}, 200), '')`;

/** `changed_at` is indexed, and `updated_at` is not. Plain entries set only the latter, so they update no index. */
const TABLES = `
  CREATE TABLE flow_runs (
    id text COLLATE "C" PRIMARY KEY,
    key bigint GENERATED ALWAYS AS IDENTITY,
    status text,
    flow text COLLATE "C",
    created_at bigint,
    updated_at bigint,
    changed_at bigint,
    wake_at numeric,
    entries integer NOT NULL DEFAULT 0,
    messages integer NOT NULL DEFAULT 0,
    messages_seen integer NOT NULL DEFAULT 0,
    owner text,
    held_until timestamptz,
    grace interval NOT NULL DEFAULT '0'
  ) WITH (fillfactor = 70);
  CREATE TABLE flow_entries (run bigint, position integer, entry text NOT NULL, PRIMARY KEY (run, position));
  CREATE TABLE flow_checkpoints (run bigint PRIMARY KEY, entries integer NOT NULL, checkpoint text NOT NULL);
  CREATE TABLE flow_messages (
    run bigint,
    position integer,
    key text COLLATE "C" NOT NULL,
    message text NOT NULL,
    PRIMARY KEY (run, position),
    UNIQUE (run, key)
  );
  CREATE INDEX flow_runs_by_status ON flow_runs (status, key) WHERE status IS NOT NULL;
  CREATE INDEX flow_runs_by_flow ON flow_runs (${flowKey("flow")}, status, key) WHERE status IS NOT NULL;
  CREATE INDEX flow_runs_by_change ON flow_runs (status, changed_at) WHERE status IS NOT NULL;
  CREATE INDEX flow_runs_ready ON flow_runs (${flowKey("flow")}, changed_at) WHERE ${IS_READY};
  CREATE INDEX flow_runs_timed ON flow_runs (${flowKey("flow")}, wake_at) WHERE ${IS_TIMED};`;

/**
 * Applies a list of `Write`s in one round trip. The server caches a function's query plans, even behind a pooler. It
 * makes them while the tables are small, hence `enable_seqscan`. Rows are locked in id order to avoid deadlocks. An
 * ended claim keeps its `owner`, so that a resent write is recognised.
 */
const WRITE = `
  CREATE FUNCTION flow_write(writes json) RETURNS text LANGUAGE plpgsql
  SET search_path FROM CURRENT SET enable_seqscan = off AS $$
  DECLARE
    w record;
    r flow_runs;
    reply json;
    replies json[] := array_fill(NULL::json, ARRAY[json_array_length(writes)]);
  BEGIN
    FOR w IN
      SELECT * FROM ROWS FROM (json_to_recordset(writes) AS (
        kind text, id text, token text, "time" bigint, ms bigint, "position" integer, "text" text,
        "checkpoint" text, "release" boolean, status text, flow text, created bigint, wake numeric, seen integer
      )) WITH ORDINALITY AS list ORDER BY id COLLATE "C", ordinality
    LOOP
      reply := NULL;
      IF w.kind = 'claim' THEN
        INSERT INTO flow_runs AS old (id, owner, held_until)
        VALUES (w.id, w.token, clock_timestamp() + w.ms * interval '1 ms')
        ON CONFLICT (id) DO UPDATE SET owner = w.token, held_until = excluded.held_until
        WHERE old.owner = w.token OR old.held_until IS NULL OR old.held_until + old.grace <= clock_timestamp()
        RETURNING * INTO r;
        IF NOT FOUND THEN reply := '"busy"'; ELSIF r.status IS NOT NULL THEN reply := ${rowIn("r")}; END IF;

      ELSIF w.kind = 'append' THEN
        UPDATE flow_runs SET
          entries = entries + 1,
          created_at = coalesce(created_at, w.time),
          updated_at = w.time,
          changed_at = CASE WHEN w.status IS NULL AND status = 'running' THEN least(changed_at, w.time) ELSE w.time END,
          status = coalesce(w.status, status),
          flow = CASE WHEN w.status IS NULL THEN flow ELSE w.flow END,
          wake_at = CASE WHEN w.status IS NULL THEN wake_at ELSE w.wake END,
          messages_seen = coalesce(w.seen, messages_seen),
          held_until = CASE WHEN w.release THEN NULL ELSE held_until END,
          grace = CASE WHEN w.release THEN '0' ELSE grace END
        WHERE id = w.id AND owner = w.token AND held_until IS NOT NULL AND entries = w.position
          AND status IS DISTINCT FROM 'cancelled'
        RETURNING key INTO r.key;
        IF FOUND THEN
          INSERT INTO flow_entries VALUES (r.key, w.position, w.text);
          IF w.checkpoint IS NOT NULL THEN
            INSERT INTO flow_checkpoints VALUES (r.key, w.position + 1, w.checkpoint)
            ON CONFLICT (run) DO UPDATE SET entries = excluded.entries, checkpoint = excluded.checkpoint;
          END IF;
        ELSIF NOT EXISTS (SELECT FROM flow_runs WHERE id = w.id AND owner = w.token AND entries = w.position + 1) THEN
          reply := '"lost"';
        END IF;

      ELSIF w.kind = 'renew' THEN
        UPDATE flow_runs SET held_until = clock_timestamp() + w.ms * interval '1 ms'
        WHERE id = w.id AND owner = w.token AND held_until IS NOT NULL;

      ELSE
        SELECT * INTO r FROM flow_runs WHERE id = w.id FOR UPDATE;
        IF w.kind = 'delete' AND EXISTS (SELECT FROM flow_runs WHERE id = w.token) THEN
          reply := '1';
        ELSIF r.id IS NULL THEN
          CONTINUE;
        ELSIF w.kind = 'release' THEN
          IF r.owner <> w.token THEN
            UPDATE flow_runs SET grace = greatest(grace, w.ms * interval '1 ms') WHERE id = w.id AND held_until IS NOT NULL;
          ELSIF r.status IS NULL THEN
            DELETE FROM flow_runs WHERE id = w.id;
          ELSE
            UPDATE flow_runs SET held_until = NULL, grace = '0' WHERE id = w.id;
          END IF;
        ELSIF w.kind = 'delete' AND r.held_until + r.grace > clock_timestamp() THEN
          reply := '"busy"';
        ELSIF w.kind = 'delete' THEN
          CONTINUE WHEN w.created IS NOT NULL AND (r.created_at, r.entries, r.status) IS DISTINCT FROM (w.created, w.position, w.status);
          DELETE FROM flow_runs WHERE id = w.id;
          DELETE FROM flow_entries WHERE run = r.key;
          DELETE FROM flow_checkpoints WHERE run = r.key;
          DELETE FROM flow_messages WHERE run = r.key;
          INSERT INTO flow_runs (id, owner) SELECT w.token, w.token WHERE r.entries > 0;
          reply := to_json(least(r.entries, 1));
        ELSIF r.status IS NULL OR r.status IN ('completed', 'cancelled') THEN
          reply := to_json(CASE WHEN left(r.owner, 36) = w.token THEN substr(r.owner, 37)
            WHEN EXISTS (SELECT FROM flow_messages WHERE run = r.key AND key = w.token) THEN 'known' ELSE r.status END);
        ELSIF w.kind = 'cancel' THEN
          UPDATE flow_runs SET status = 'cancelled', wake_at = NULL, updated_at = w.time, changed_at = w.time,
            owner = w.token || r.status, held_until = NULL, grace = '0' WHERE id = w.id;
          reply := to_json(r.status);
        ELSE
          INSERT INTO flow_messages VALUES (r.key, r.messages, w.token, w.text) ON CONFLICT (run, key) DO NOTHING;
          IF FOUND THEN UPDATE flow_runs SET messages = messages + 1 WHERE id = w.id; END IF;
          reply := to_json(r.status);
        END IF;
      END IF;
      replies[w.ordinality] := reply;
    END LOOP;
    RETURN array_to_json(replies)::text;
  END $$;`;

/** A fast path for one plain entry, in half the time of `flow_write`. If it gives NULL, the caller uses that instead. */
const APPEND = `
  CREATE FUNCTION flow_append(run_id text, token text, place integer, moment bigint, entry text) RETURNS text
  LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_seqscan = off AS $$
  DECLARE run bigint;
  BEGIN
    UPDATE flow_runs SET entries = place + 1, updated_at = moment
    WHERE id = run_id AND owner = token AND held_until IS NOT NULL AND entries = place
      AND status = 'running' AND changed_at <= moment
    RETURNING key INTO run;
    IF FOUND THEN INSERT INTO flow_entries VALUES (run, place, entry); END IF;
    RETURN run;
  END $$;`;

/** Returns each run's row and entries, prefixed with its index in `ids`. Cached plans halve the cost of a read. */
const READ = `
  CREATE FUNCTION flow_read(ids text[], firsts bigint[]) RETURNS SETOF text LANGUAGE plpgsql STABLE
  SET search_path FROM CURRENT SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
  DECLARE
    r flow_runs;
    c flow_checkpoints;
    start bigint;
  BEGIN
    FOR place IN 1..cardinality(ids) LOOP
      SELECT * INTO r FROM flow_runs WHERE id = ids[place];
      CONTINUE WHEN r.status IS NULL;
      SELECT * INTO c FROM flow_checkpoints WHERE run = r.key AND firsts[place] IS NULL;
      start := coalesce(firsts[place], c.entries, 0);
      RETURN NEXT place || ' ' || json_build_array(${rowIn("r")}, c.checkpoint, start);
      RETURN QUERY SELECT place || ' ' || entry FROM flow_entries WHERE run = r.key AND position >= start ORDER BY position;
    END LOOP;
  END $$;`;

/** Entry n migrates version n to n + 1. Each must begin by recording its version in `flow_migrations`. */
const MIGRATIONS = [
  `CREATE TABLE flow_migrations (version integer PRIMARY KEY); INSERT INTO flow_migrations VALUES (1); ${TABLES} ${WRITE} ${APPEND} ${READ}`,
];

export const quoted = (name: string): string => `"${name.replaceAll('"', '""')}"`;

/** -1 without the schema, and 0 without the tables. */
async function versionOf(query: Query, schema: string): Promise<number> {
  const [tables] = await query(
    `SELECT (SELECT count(*) FROM pg_class WHERE relnamespace = found.oid AND relname = 'flow_migrations')::text AS value
    FROM pg_namespace AS found WHERE nspname = $1`,
    [schema],
  );
  if (tables !== "1") return tables === undefined ? -1 : 0;
  return Number(
    (await query(`SELECT max(version)::text AS value FROM ${quoted(schema)}.flow_migrations`))[0],
  );
}

/**
 * Each step is sent as one query, and so is one transaction that a stalled process cannot leave open. If processes
 * race, one succeeds, and the others fail on the first statement and find the step done.
 */
export async function migrate(query: Query, schema: string): Promise<void> {
  // Another encoding would refuse a run only when it first holds a character outside that. SQL_ASCII takes any bytes.
  const [encoding = ""] = await query("SELECT current_setting('server_encoding') AS value");
  if (!["UTF8", "SQL_ASCII"].includes(encoding))
    throw new Refusal(`A database in ${encoding} cannot hold every text. Create one with ENCODING 'UTF8'.`);
  let version = await versionOf(query, schema);
  while (version < MIGRATIONS.length) {
    const step =
      version < 0
        ? `CREATE SCHEMA ${quoted(schema)}`
        : `SET LOCAL search_path = ${quoted(schema)}, pg_temp; ${MIGRATIONS[version]}`;
    const before = version;
    await query(step).catch(async (error: unknown) => {
      if ((await versionOf(query, schema)) === before) throw error;
    });
    version = await versionOf(query, schema);
  }
  checkVersion(`The schema ${quoted(schema)}`, version, MIGRATIONS.length);
}
