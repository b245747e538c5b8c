import { unknownAfter } from "../../durable/store.js";
import { Batcher } from "../batcher.js";
import { Refusal } from "../outage.js";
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
import type { Server, Write } from "../server-store.js";
import { flowKey, quoted, rowIn, type Query } from "./schema.js";

const IS_UNHELD = "(held_until IS NULL OR held_until + grace <= now())";

const ofFlow = (flow: string): string =>
  `${flowKey("flow")} = ${flowKey(`${flow}::text`)} AND flow IS NOT DISTINCT FROM ${flow}`;

/** Each query is one statement that gives text, so neither a pooler nor a pool's own type parsers affect it. */
export function queriesOn(query: Query, schemaName: string): Omit<Server, "close"> {
  const schema = quoted(schemaName);
  const runs = `${schema}.flow_runs`;

  async function write(writes: Write[]): Promise<unknown[]> {
    const [{ kind, id, token, position, time, text, status, checkpoint, release }] = writes as [Write];
    if (writes.length === 1 && kind === "append" && !status && checkpoint === undefined && !release) {
      const values = [id, token, position, time, text];
      const [key] = await query(`SELECT ${schema}.flow_append($1, $2, $3, $4, $5) AS value`, values);
      if (key) return [null];
    }
    try {
      const [replies] = await query(`SELECT ${schema}.flow_write($1) AS value`, [JSON.stringify(writes)]);
      return JSON.parse(replies as string) as unknown[];
    } catch (error) {
      if (writes.length === 1 || !(error instanceof Refusal)) throw error;
      // One run's fault must not fail the others.
      const replies: unknown[] = [];
      for (const one of writes) replies.push(...(await write([one]).catch((error: unknown) => [error])));
      return replies;
    }
  }

  /** Concurrent reads share one query. */
  const reads = new Batcher<[id: string, from: number | null]>(async (wanted) => {
    const lists = [wanted.map(([id]) => id), wanted.map(([, from]) => from)];
    const texts = await query(`SELECT ${schema}.flow_read($1, $2) AS value`, lists);
    const found = wanted.map((): string[] => []);
    for (const text of texts) found[parseInt(text.slice(0, 8)) - 1]?.push(text.slice(text.indexOf(" ") + 1));
    return found;
  });

  return {
    write,

    async read(id, from) {
      const [head, ...entries] = await reads.add<string[]>([escapeText(id), from ?? null]);
      if (head === undefined) return undefined;
      const [row, checkpoint, start] = JSON.parse(head) as [StoredRow, string | null, number];
      return tailOf(rowOf(row), checkpoint, start, entries);
    },

    async list({ ids, status = STATUSES, flow, after, updatedBefore, limit } = {}) {
      const values: unknown[] = [limitOf(limit)];
      const given = (value: unknown): string => `$${values.push(value)}`;
      let matches = "";
      if (after !== undefined) {
        const sql = `SELECT key::text AS value FROM ${runs} WHERE id = $1 AND status IS NOT NULL`;
        const [key] = await query(sql, [escapeText(after)]);
        if (key === undefined) throw unknownAfter(after);
        matches += ` AND key > ${given(key)}`;
      }
      if (flow !== undefined) matches += ` AND ${ofFlow(given(escapeText(flow)))}`;
      if (updatedBefore !== undefined) {
        const time = given(Math.ceil(limitOf(updatedBefore)));
        matches += ` AND changed_at < ${time} AND updated_at < ${time}`;
      }
      // An index has the runs of one status in order, so the page is among the first of each status.
      const parts = ids
        ? [`id = ANY(${given(ids.map(escapeText))}) AND status = ANY(${given(status)})`]
        : [...new Set(status)].map((one) => `status = ${given(one)}`);
      if (parts.length === 0) return [];
      const pages = parts.map(
        (part) => `(SELECT * FROM ${runs} WHERE ${part}${matches} ORDER BY key LIMIT $1)`,
      );
      const sql = `SELECT ${rowIn("r")}::text AS value FROM (${pages.join(" UNION ALL ")}) AS r ORDER BY key LIMIT $1`;
      return (await query(sql, values)).map((json) => rowOf(JSON.parse(json) as StoredRow));
    },

    async due(flow, now, limit) {
      const part = (since: string, condition: string): string =>
        `(SELECT id, ${since} AS since FROM ${runs} WHERE ${ofFlow("$1")} AND ${condition}
          AND ${IS_UNHELD} ORDER BY ${since} LIMIT $3)`;
      const parts = `${part("changed_at", IS_READY)} UNION ALL ${part("wake_at", `${IS_TIMED} AND wake_at <= $2`)}`;
      const sql = `SELECT id AS value FROM (${parts}) AS due ORDER BY since LIMIT $3`;
      return (await query(sql, [escapeOrNull(flow), now, limitOf(limit)])).map(unescapeText);
    },

    async abandoned(flow, limit) {
      const sql = `SELECT id AS value FROM ${runs}
        WHERE ${ofFlow("$1")} AND status = 'running' AND ${IS_UNHELD} ORDER BY key LIMIT $2`;
      return (await query(sql, [escapeText(flow), limit])).map(unescapeText);
    },

    async inbox(id, from) {
      const sql = `SELECT message AS value FROM ${schema}.flow_messages
        WHERE run = (SELECT key FROM ${runs} WHERE id = $1) AND position >= $2 ORDER BY position`;
      return (await query(sql, [escapeText(id), from])).map(unescapeText);
    },
  };
}
