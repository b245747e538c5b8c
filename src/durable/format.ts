import { crc32 } from "node:zlib";
import type { Change, Stored } from "./codec/index.js";
import { StoreError } from "./store.js";

/** The stored format's version. docs/stored-format.md describes it. */
export const FORMAT = 2;

/** The key of the frame that holds a run's format-1 log. It has a child for each part still needed. */
export const OLD = "format 1";

/** Longer paths are not stored: in flows nested thousands deep they would add up to gigabytes. */
export const LONGEST_PATH = 1024;

export type Key = string | number;

/** An event as it is stored. An error or emitted data in `details` is encoded as a text. */
export type EventRecord = [
  type: "event",
  eventType: string,
  path: string,
  node: string,
  time: number,
  details: object,
];

export type LogRecord =
  | Change
  | EventRecord
  | [type: "open", id: number, parent: number, key: Key, ...values: (Key | Stored)[]]
  | [type: "put", id: number, key: Key, value?: Stored]
  | [type: "close", id: number]
  /** Records that make sense only together, so that a fork takes all of them or none. */
  | [type: "all", records: LogRecord[]];

/** Includes the run's id and the position, to detect an entry that is missing, repeated or from another run. */
function checksumOf(body: string, position: number, runId: string): number {
  return crc32(body, crc32(runId, position));
}

/** A checkpoint is written like an entry, at the position of the first entry that it does not cover. */
export function encodeEntry(records: readonly LogRecord[], position: number, runId: string): string {
  const body = JSON.stringify(records);
  return `${FORMAT} ${checksumOf(body, position, runId)} ${body}`;
}

/** Checks an entry of any format that this release reads. */
export function openEntry(entry: string, position: number, runId: string): { format: number; body: string } {
  const [head = "", version, checksum] = /^(\d+) (?:(\d+) )?/.exec(entry) ?? [];
  const [format, body] = [Number(version), entry.slice(head.length)];
  if (format > FORMAT) {
    throw new StoreError(
      `Run "${runId}" is stored in format ${format}, and this release reads up to ${FORMAT}. Upgrade flow-nodes.`,
    );
  }
  if (!(format >= 1) || checksumOf(body, position, runId) !== Number(checksum))
    throw new StoreError(
      `Run "${runId}" is damaged at entry ${position}. Restore a backup, or delete the run.`,
    );
  return { format, body };
}

export function decodeEntry(entry: string, position: number, runId: string): LogRecord[] {
  return JSON.parse(openEntry(entry, position, runId).body) as LogRecord[];
}
