// Migrates runs stored by release 0.1, and is loaded only for those. See docs/stored-format-1.md.
import { parse } from "devalue";
import type { Definition, Journal } from "../../internal.js";
import type { Setup } from "../access.js";
import { encodeEntry, OLD, type LogRecord } from "../format.js";
import type { Parts } from "../hooks.js";
import type { Frame } from "../image.js";
import type { Loaded } from "../load.js";
import type { Claim, LogTail } from "../store.js";
import type { Waits } from "../waits.js";
import { Facts, type OldRecord } from "./facts.js";
import { Gate } from "./gate.js";
import { OldGraph } from "./graph.js";
import { OldJournal } from "./journal.js";
import { OldRun } from "./old-run.js";
import { eventsOf, imageOf, readEntries, recordsBefore } from "./records.js";

export { decodeParcel } from "./objects.js";

/** Lets a run resume while it still depends on format-1 records. */
export class Takeover {
  private gate = new Gate([]);

  /** `unwritten` has the converted records of a run that has no format-2 entry yet. */
  constructor(
    private readonly run: Loaded,
    private readonly facts: Facts,
    private readonly graph: OldGraph | undefined,
    private unwritten?: LogRecord[],
  ) {}

  private get frame(): Frame | undefined {
    return this.run.image.root.child("run")?.child(OLD);
  }

  /** Wraps the claim, so that nothing is written until the run is known to fit its flow. */
  guard(claim: Claim): Claim {
    const { run, unwritten } = this;
    if (this.frame === undefined) return claim;
    const entry = unwritten && encodeEntry(unwritten, run.length++, run.id);
    run.sizeSinceCheckpoint += entry?.length ?? 0;
    this.unwritten = undefined;
    return (this.gate = new Gate(entry ? [[entry, {}]] : [])).guard(claim);
  }

  /** Wraps the recorder in an `OldJournal`, while any format-1 records are left. */
  around(recorder: Journal, parts: Parts, waits: Waits, { unmatched = {} }: Setup): Journal {
    const { frame, facts, graph, gate } = this;
    return frame && graph
      ? new OldJournal(new OldRun(facts, frame, parts, gate, unmatched), graph, recorder, waits)
      : recorder;
  }
}

/** Loads format-1 `entries`, or else the old log kept in the run's image. Pass `flow` if the run is to be resumed. */
export function takeOver(
  run: Loaded,
  entries: readonly string[] | undefined,
  flow: Definition | undefined,
): void {
  const records = entries
    ? readEntries(run.id, entries).flat()
    : (parse(run.image.root.child("run")?.child(OLD)?.text("log") as string) as OldRecord[]);
  const facts = new Facts(records);
  const graph = flow && new OldGraph(run.id, facts.run[1], flow);
  const image = entries && imageOf(records, facts);
  for (const record of image ?? []) run.image.apply(record);
  run.takeover = new Takeover(run, facts, graph, image);
}

/** The events of each of these entries, of which the first is at position `from`. */
export function readEvents({ run }: LogTail, entries: readonly string[], from: number): LogRecord[][] {
  return eventsOf(readEntries(run.id, entries, from), run.createdAt);
}

/** The records of a fork from just before the step at `path`. `undefined` if these entries lack that step. */
export function fork(
  { run }: LogTail,
  entries: readonly string[],
  path: string | undefined,
): LogRecord[] | undefined {
  const all = readEntries(run.id, entries).flat();
  const records = path === undefined ? all : recordsBefore(all, path);
  return records && [...imageOf(records), ...eventsOf([records], run.createdAt).flat()];
}
