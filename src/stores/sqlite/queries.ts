import { unknownAfter, type LogTail, type RunQuery, type RunRow } from "../../durable/store.js";
import {
  escapeOrNull,
  escapeText,
  IS_READY,
  IS_TIMED,
  limitOf,
  rowOf,
  STATUSES,
  tailOf,
  unescapeText,
  type StoredRow,
} from "../rows.js";
import type { Database } from "./database.js";
import type { Presence } from "./presence.js";
import { entriesOf, LENGTH, UPDATED_AT } from "./schema.js";

/** A run's row in the table, which is there from its first claim. */
export interface Found {
  key: number;
  /** The store that has claimed it. */
  owner: string | null;
  run: RunRow | undefined;
}

/** With fewer matches of `updatedBefore` than this, sorting them beats going through the runs in order. */
const FEW = 500;

/** The column `owner` holds a store's name and then the number of its claim. */
const OWNER = "substr(owner, 1, 36)";
const COLUMNS = `runs.id, status, flow, created_at, ${UPDATED_AT}, wake_at, ${LENGTH}, messages, messages_seen`;
const FOUND = `json_array(key, ${OWNER}, ${COLUMNS})`;
const IS_FREE = `(owner IS NULL OR ${OWNER} NOT IN (SELECT value FROM json_each(?4)))`;
const DUE = `FROM (
  SELECT * FROM (SELECT id, owner, updated_at AS since FROM runs INDEXED BY ready
    WHERE flow IS ?1 AND ${IS_READY} AND ${IS_FREE} ORDER BY updated_at LIMIT ?3)
  UNION ALL
  SELECT * FROM (SELECT id, owner, wake_at FROM runs INDEXED BY timed
    WHERE flow IS ?1 AND ${IS_TIMED} AND wake_at <= ?2 AND ${IS_FREE} ORDER BY wake_at LIMIT ?3)
  ) ORDER BY since LIMIT ?3`;

/** All that the store reads. */
export class Queries {
  private isIndexChecked = false;

  constructor(
    private readonly database: Database,
    private readonly presence: Presence,
  ) {}

  find(id: string): Found | undefined {
    const json = this.database.text(FOUND, "FROM runs WHERE id = ?", [escapeText(id)]);
    if (json === undefined) {
      this.checkIndex();
      return undefined;
    }
    const [key, owner, ...row] = JSON.parse(json) as [number, string | null, ...StoredRow];
    return { key, owner, run: row[1] === null ? undefined : rowOf(row) };
  }

  read(id: string, from: number | undefined): LogTail | undefined {
    const { database } = this;
    const { key = 0, run } = this.find(id) ?? {};
    if (run === undefined) return undefined;
    const saved = "FROM checkpoints WHERE run = ?";
    const checkpoint = from === undefined ? database.text("checkpoint", saved, [key]) : undefined;
    const start = from ?? (checkpoint === undefined ? 0 : Number(database.text("entries", saved, [key])));
    const log = `FROM entries WHERE ${entriesOf("?1", "CAST(?2 AS INTEGER)")} ORDER BY key`;
    return tailOf(run, checkpoint ?? null, start, database.texts("entry", log, [key, start]));
  }

  list({ ids, status = STATUSES, flow, after, updatedBefore, limit }: RunQuery): RunRow[] {
    const { database } = this;
    const start = after === undefined ? undefined : this.find(after);
    if (after !== undefined && !start?.run) throw unknownAfter(after);
    const values = [start?.key ?? 0, escapeOrNull(flow), updatedBefore ?? null, limitOf(limit)];
    const matches = [
      "key > CAST(?1 AS INTEGER)",
      ...(flow === undefined ? [] : ["flow = ?2"]),
      ...(updatedBefore === undefined ? [] : [`updated_at < ?3 AND ${UPDATED_AT} < ?3`]),
    ].join(" AND ");
    const rowsWhere = (condition: string, ...lists: unknown[]): RunRow[] =>
      database
        .texts(`json_array(${COLUMNS})`, `FROM runs ${condition} ORDER BY key LIMIT ?4`, [
          ...values,
          ...lists.map((list) => JSON.stringify(list)),
        ])
        .map((json) => rowOf(JSON.parse(json) as StoredRow));
    const among = (list: string): string => `IN (SELECT value FROM json_each(${list}))`;
    if (ids !== undefined) {
      const condition = `INDEXED BY sqlite_autoindex_runs_1 WHERE id ${among("?5")} AND status ${among("?6")}`;
      return rowsWhere(`${condition} AND ${matches}`, ids.map(escapeText), status);
    }
    // An index has the runs of one status in order, so the page is among the first of each status.
    const pages = STATUSES.filter((one) => status.includes(one)).map((one) => {
      const many = `SELECT 1 FROM runs INDEXED BY by_change WHERE status = ? AND updated_at < ? LIMIT 1 OFFSET ${FEW}`;
      const areFew = updatedBefore !== undefined && !database.get(many, [one, updatedBefore]);
      const index = areFew ? "by_change" : flow === undefined ? "by_status" : "by_flow";
      return `SELECT * FROM (SELECT key FROM runs INDEXED BY ${index}
        WHERE status = '${one}' AND ${matches} ORDER BY key LIMIT ?4)`;
    });
    return rowsWhere(`WHERE key IN (${pages.join(" UNION ALL ")})`);
  }

  due(flow: string | undefined, now: number, limit: number): string[] {
    const alive: string[] = [this.presence.owner];
    for (;;) {
      const rows = this.database
        .texts(`json_array(id, ${OWNER})`, DUE, [
          escapeOrNull(flow),
          now,
          limitOf(limit),
          JSON.stringify(alive),
        ])
        .map((json) => JSON.parse(json) as [string, string | null]);
      const owners = new Set(rows.flatMap(([, owner]) => owner ?? []));
      const found = [...owners].filter((owner) => this.presence.isAlive(owner));
      if (found.length === 0) return rows.map(([id]) => unescapeText(id));
      alive.push(...found);
    }
  }

  inbox(id: string, from: number): string[] {
    const rest =
      "FROM messages WHERE run = (SELECT key FROM runs WHERE id = ?) AND position >= ? ORDER BY position";
    return this.database.texts("message", rest, [escapeText(id), from]).map(unescapeText);
  }

  /** Checks, once, that the index of ids is whole. A run that it has lost would look new, and all its work be done again. */
  private checkIndex(): void {
    if (this.isIndexChecked) return;
    const lost =
      "SELECT 1 FROM runs AS run NOT INDEXED WHERE key IS NOT (SELECT key FROM runs WHERE id = run.id)";
    if (this.database.get(lost)) throw new Error("the table of runs is corrupt");
    this.isIndexChecked = true;
  }
}
