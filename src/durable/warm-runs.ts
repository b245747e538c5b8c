import type { Definition } from "../internal.js";
import { isCallOf } from "./call-names.js";
import type { Loaded } from "./load.js";
import { LiveValues } from "./names.js";
import type { RunRow } from "./store.js";

/** In characters of stored text. Below `SMALLEST`, loading a run is about as fast as validating a cached one. */
const BUDGET = 32_000_000;
const SMALLEST = 20_000;

interface Kept {
  run: Loaded;
  createdAt: number;
  size: number;
}

/** Caches large, recently paused runs, so that a long chat is not reloaded for each answer. */
export class WarmRuns {
  private readonly runs = new Map<string, Kept>();
  private size = 0;

  keep(run: Loaded, { createdAt }: RunRow): void {
    const stored = run.checkpointSize + run.sizeSinceCheckpoint;
    if (stored < SMALLEST) return;
    const size = Math.max(stored, run.heap.textSize);
    this.runs.set(run.id, { run, createdAt, size });
    this.size += size;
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
      // The record of an inner run may name live values that only its hook can give.
      if (isCallOf(frame.key)) return undefined;
      for (const stored of frame.values.values())
        if (heap.changes(heap.revive(stored)).length > 0) return undefined;
      for (const child of frame.list) frames.push(child);
    }
    return kept.run;
  }

  private remove(id: string): Kept | undefined {
    const kept = this.runs.get(id);
    if (kept !== undefined) this.size -= kept.size;
    this.runs.delete(id);
    return kept;
  }
}
