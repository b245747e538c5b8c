// Opens the runs that release 0.1 stored. Loaded only for such a run; docs/stored-format-1.md describes both.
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

/** What the sessions of a run need while facts of format 1 are left in it. */
export class Takeover {
  private gate = new Gate([]);

  /** `unwritten` is the image of a run that has no entry of format 2 yet. */
  constructor(
    private readonly run: Loaded,
    private readonly facts: Facts,
    private readonly graph: OldGraph | undefined,
    private unwritten?: LogRecord[],
  ) {}

  private get frame(): Frame | undefined {
    return this.run.image.root.child("run")?.child(OLD);
  }

  /** The claim that a session is to write to. */
  guard(claim: Claim): Claim {
    const { run, unwritten } = this;
    if (this.frame === undefined) return claim;
    const entry = unwritten && encodeEntry(unwritten, run.length++, run.id);
    run.sizeSinceCheckpoint += entry?.length ?? 0;
    this.unwritten = undefined;
    return (this.gate = new Gate(entry ? [[entry, {}]] : [])).guard(claim);
  }

  /** The journal that the session's run is to have. */
  around(recorder: Journal, parts: Parts, waits: Waits, { unmatched = {} }: Setup): Journal {
    const { frame, facts, graph, gate } = this;
    return frame && graph
      ? new OldJournal(new OldRun(facts, frame, parts, gate, unmatched), graph, recorder, waits)
      : recorder;
  }
}

/** Fills a run from a log that is all of format 1, if `entries` are given. With a `flow`, readies it for work. */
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

/** The records of a new run that stands where these entries stood before the step at `path`, if they have that. */
export function fork(
  { run }: LogTail,
  entries: readonly string[],
  path: string | undefined,
): LogRecord[] | undefined {
  const all = readEntries(run.id, entries).flat();
  const records = path === undefined ? all : recordsBefore(all, path);
  return records && [...imageOf(records), ...eventsOf([records], run.createdAt).flat()];
}
