import type { Definition } from "../internal.js";
import { Heap, type HeapOptions } from "./codec/index.js";
import type { Takeover } from "./format-1/index.js";
import { decodeEntry, OLD, type LogRecord } from "./format.js";
import { Image } from "./image.js";
import { Names } from "./names.js";
import type { LogTail } from "./store.js";

/** A run in memory: the image built from its log, and the objects revived from that image. */
export class Loaded {
  readonly image = new Image();
  readonly names = new Names();
  readonly heap: Heap;
  /** The number of entries in the log. */
  length = 0;
  checkpointSize = 0;
  sizeSinceCheckpoint = 0;
  /** Set for a run that release 0.1 began, until all its old records have been migrated. */
  takeover: Takeover | undefined;

  constructor(
    readonly id: string,
    readonly classes: HeapOptions["classes"],
  ) {
    this.heap = new Heap(this.image.objects, () => undefined, { classes, names: this.names });
  }
}

const importer = () => import("./format-1/index.js");

/** The entries of format 1, which come first in a log. */
function oldEntries({ entries }: LogTail): string[] {
  const count = entries.findIndex((entry) => !entry.startsWith("1 "));
  return count < 0 ? entries : entries.slice(0, count);
}

/** Pass `flow` if the run is to be resumed. A format-1 run has no flow name, so its graph is checked instead. */
export async function loadRun(
  id: string,
  classes: Loaded["classes"],
  tail: LogTail | undefined,
  flow?: Definition,
): Promise<Loaded> {
  const run = new Loaded(id, classes);
  if (tail === undefined) return run;
  const apply = (entry: string, position: number): number => {
    for (const record of decodeEntry(entry, position, id)) run.image.apply(record);
    return entry.length;
  };
  const old = oldEntries(tail);
  const entries = tail.entries.slice(old.length);
  run.length = tail.run.entries - entries.length;
  if (tail.checkpoint !== undefined) run.checkpointSize = apply(tail.checkpoint, run.length);
  for (const entry of entries) run.sizeSinceCheckpoint += apply(entry, run.length++);

  const { root } = run.image;
  if (old.length > 0 && !root.has("shared")) (await importer()).takeOver(run, old, flow);
  else if (flow && root.child("run")?.child(OLD)) (await importer()).takeOver(run, undefined, flow);
  return run;
}

/** The records of each entry in a tail read from a position. A format-1 entry gives only its events. */
export async function readLog(tail: LogTail): Promise<LogRecord[][]> {
  const { run, entries } = tail;
  const [from, old] = [run.entries - entries.length, oldEntries(tail)];
  const events = old.length > 0 ? (await importer()).readEvents(tail, old, from) : [];
  return entries.map((entry, index) => events[index] ?? decodeEntry(entry, from + index, run.id));
}

/** The records of a fork whose starting point is in the log's format-1 entries. Otherwise `undefined`. */
export async function forkOfFormat1(
  tail: LogTail,
  before: string | undefined,
): Promise<LogRecord[] | undefined> {
  const old = oldEntries(tail);
  if (old.length === 0 || (before === undefined && old.length < tail.entries.length)) return undefined;
  return (await importer()).fork(tail, old, before);
}
