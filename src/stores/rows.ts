/// <reference lib="es2024.string" />
import { StoreError, type LogTail, type RunQuery, type RunRow, type RunStatus } from "../durable/store.js";

export const STATUSES: RunStatus[] = ["queued", "running", "paused", "completed", "failed", "cancelled"];

/** A run's row as a database gives it: in the order of {@link RunRow}, with escaped texts. */
export type StoredRow = (string | number | null)[];

/** SQL conditions for the runs that can continue now, and for those that wait only for a timer. */
export const IS_READY =
  "(status = 'queued' OR status = 'running' OR status = 'paused' AND messages > messages_seen)";
export const IS_TIMED = "status = 'paused' AND wake_at IS NOT NULL AND messages <= messages_seen";

export const limitOf = (limit = Infinity): number => Math.min(limit, Number.MAX_SAFE_INTEGER);

/** Databases cannot hold NUL or lone surrogates, so such a text is stored as U+0001 followed by its JSON. */
export function escapeText(text: string): string {
  const isPlain = !text.startsWith("\x01") && !text.includes("\0") && text.isWellFormed();
  return isPlain ? text : `\x01${JSON.stringify(text)}`;
}

export function unescapeText(stored: string): string {
  return stored.startsWith("\x01") ? (JSON.parse(stored.slice(1)) as string) : stored;
}

export function escapeOrNull(text: string | undefined): string | null {
  return text === undefined ? null : escapeText(text);
}

/** Filters a row in this process. The caller applies `ids`, `after` and `limit`. */
export function matches(
  row: RunRow,
  { status = STATUSES, flow, updatedBefore = Infinity }: RunQuery,
): boolean {
  return (
    status.includes(row.status) && (flow === undefined || row.flow === flow) && row.updatedAt < updatedBefore
  );
}

/** Whether a run is still as it was listed, if it was. A cancellation changes its status, and adds no entry. */
export function isAsListed(run: RunRow | undefined, listed: RunRow | undefined): boolean {
  return !listed || (["createdAt", "entries", "status"] as const).every((key) => run?.[key] === listed[key]);
}

export function checkVersion(place: string, found: number, latest: number): void {
  if (found <= latest) return;
  throw new StoreError(
    `${place} is in the newer format ${found}, and this release reads up to ${latest}. Upgrade flow-nodes.`,
  );
}

export function rowOf(stored: StoredRow): RunRow {
  const [id, status, flow, createdAt, updatedAt, wakeAt, entries, messages, messagesSeen] = stored;
  return {
    id: unescapeText(id as string),
    status: status as RunStatus,
    flow: flow === null ? undefined : unescapeText(flow as string),
    createdAt: Number(createdAt),
    updatedAt: Number(updatedAt),
    wakeAt: wakeAt === null ? undefined : Number(wakeAt),
    entries: Number(entries),
    messages: Number(messages),
    messagesSeen: Number(messagesSeen),
  };
}

/** `entries` are those that were found from position `start` on. */
export function tailOf(run: RunRow, checkpoint: string | null, start: number, entries: string[]): LogTail {
  if (entries.length < run.entries - start)
    throw new StoreError(
      `Run "${run.id}" is damaged: entries are missing. Restore a backup, or delete the run.`,
    );
  return {
    run,
    checkpoint: checkpoint === null ? undefined : unescapeText(checkpoint),
    entries: entries.map(unescapeText),
  };
}
