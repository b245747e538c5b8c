import { StoreError } from "../../durable/store.js";
import { checkVersion, IS_READY, IS_TIMED } from "../rows.js";
import type { Database } from "./database.js";
import type { Presence } from "./presence.js";

/** Marks the file as ours: "flow" in ASCII. */
const APPLICATION_ID = 0x666c6f77;

/** An entry's key is its run's key followed by its position, so a log lies together and needs no index. */
export const entriesOf = (run: string, from = "0"): string =>
  `entries.key BETWEEN (${run} << 32) + ${from} AND (${run} << 32) + 0xffffffff`;

/** An entry in the middle of a run's work leaves its row alone, so the row may lag behind the last entry. */
const ofLastEntry = (value: string): string =>
  `coalesce((SELECT ${value} FROM entries WHERE ${entriesOf("runs.key")} ORDER BY entries.key DESC LIMIT 1), 0)`;

export const LENGTH = `max(runs.entries, ${ofLastEntry("(entries.key & 0xffffffff) + 1")})`;
export const UPDATED_AT = `max(updated_at, ${ofLastEntry("time")})`;

/** Each leads from the version that is its index to the next. */
const MIGRATIONS = [
  () => `
    CREATE TABLE store.runs (
      key INTEGER PRIMARY KEY AUTOINCREMENT,
      id TEXT NOT NULL UNIQUE,
      status TEXT,
      entries INTEGER NOT NULL DEFAULT 0,
      owner TEXT
    );
    CREATE TABLE store.entries (key INTEGER PRIMARY KEY, entry TEXT NOT NULL);
    PRAGMA store.application_id = ${APPLICATION_ID};`,
  () => `
    ALTER TABLE runs ADD flow TEXT;
    ALTER TABLE runs ADD created_at INTEGER;
    ALTER TABLE runs ADD updated_at INTEGER;
    ALTER TABLE runs ADD wake_at INTEGER;
    ALTER TABLE runs ADD messages INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE runs ADD messages_seen INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE entries ADD time INTEGER;
    UPDATE runs SET owner = NULL, created_at = ${Date.now()}, updated_at = ${Date.now()} WHERE status IS NOT NULL;
    CREATE TABLE store.checkpoints (run INTEGER PRIMARY KEY, entries INTEGER NOT NULL, checkpoint TEXT NOT NULL);
    CREATE TABLE store.messages (
      run INTEGER NOT NULL,
      position INTEGER NOT NULL,
      key TEXT,
      message TEXT NOT NULL,
      PRIMARY KEY (run, position),
      UNIQUE (run, key)
    );
    CREATE INDEX store.by_status ON runs (status) WHERE status IS NOT NULL;
    CREATE INDEX store.by_flow ON runs (flow, status) WHERE status IS NOT NULL;
    CREATE INDEX store.by_change ON runs (status, updated_at) WHERE status IS NOT NULL;
    CREATE INDEX store.ready ON runs (flow, updated_at) WHERE ${IS_READY};
    CREATE INDEX store.timed ON runs (flow, wake_at) WHERE ${IS_TIMED};`,
];

/** The version of the tables, or 0 for an empty file. Throws if this release cannot use the file. */
export function versionOf(database: Database): number {
  const [application] = database.get("PRAGMA store.application_id") as [number];
  const [version] = database.get("PRAGMA store.user_version") as [number];
  if (application === 0 && !database.get("SELECT 1 FROM store.sqlite_master")) return 0;
  if (application !== APPLICATION_ID)
    throw new StoreError(`${database.path} is another program's database. Give the store a file of its own.`);
  checkVersion(database.path, version, MIGRATIONS.length);
  return version;
}

/** Call it inside a write transaction. */
export function migrate(database: Database, presence: Presence): void {
  const version = versionOf(database);
  if (version === MIGRATIONS.length) return;
  const owners = version > 0 ? database.texts("owner", "FROM runs WHERE owner IS NOT NULL") : [];
  if (owners.some((owner) => presence.isAlive(owner))) {
    throw new StoreError(
      `${database.path} cannot be upgraded while an older release of flow-nodes works on it. Stop that process first.`,
    );
  }
  for (const migration of MIGRATIONS.slice(version)) database.exec(migration());
  database.exec(`PRAGMA store.user_version = ${MIGRATIONS.length}`);
}
