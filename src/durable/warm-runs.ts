import type { Definition } from "../internal.js";
import type { Loaded } from "./load.js";
import { LiveValues } from "./names.js";
import type { RunRow } from "./store.js";

/** In characters of stored text. Below `SMALLEST`, loading a run is about as fast as validating a cached one. */
const BUDGET = 32_000_000;
const SMALLEST = 20_000;

const sizeOf = (run: Loaded): number => run.checkpointSize + run.sizeSinceCheckpoint;

/** Caches large, recently paused runs, so that a long chat is not reloaded for each answer. */
export class WarmRuns {
  private readonly runs = new Map<string, { run: Loaded; createdAt: number }>();
  private size = 0;

  keep(run: Loaded, { createdAt }: RunRow): void {
    if (sizeOf(run) < SMALLEST) return;
    this.runs.set(run.id, { run, createdAt });
    this.size += sizeOf(run);
    for (const id of this.runs.keys()) if (this.size > BUDGET && id !== run.id) this.remove(id);
  }

  /** The cached run, unless its log, its objects or its live values (such as clients) have changed. */
  take(row: RunRow, flow: Definition, params: object | undefined): Loaded | undefined {
    const kept = this.remove(row.id);
    if (kept?.run.length !== row.entries || kept.createdAt !== row.createdAt) return undefined;
    const { heap, image, names } = kept.run;
    const liveValues = (names.liveValues = new LiveValues(flow, { params }));
    for (const [name, value] of names.used) if (liveValues.find(name) !== value) return undefined;
    const frames = [image.root];
    heap.scan();
    for (const frame of frames) {
      for (const stored of frame.values.values())
        if (heap.changes(heap.revive(stored)).length > 0) return undefined;
      for (const child of frame.list) frames.push(child);
    }
    return kept.run;
  }

  private remove(id: string): { run: Loaded; createdAt: number } | undefined {
    const kept = this.runs.get(id);
    if (kept !== undefined) this.size -= sizeOf(kept.run);
    this.runs.delete(id);
    return kept;
  }
}
