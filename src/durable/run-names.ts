import type { Step } from "../internal.js";
import { addNew } from "./add-new.js";
import type { Heap } from "./codec/index.js";
import { flowNameOf } from "./graph-changes.js";
import type { Frame } from "./image.js";
import type { Place } from "./place.js";
import { Restored } from "./reach.js";

/**
 * Names a hook's inner runs by their flow, params and input. An object that the hook gets from the store counts by its
 * id, since its content may change. Any other counts by its content, since it has no id when the hook runs again.
 */
export class RunNames {
  /** Objects below this id existed before the hook's first call. */
  readonly firstId: number;
  private readonly restored: Restored;
  /** The ids in the names of recorded runs, and the objects with those that have since become the hook's own. */
  private readonly recordedIds = new Set<number>();
  private readonly formerIds = new WeakMap<object, number>();

  constructor(
    private readonly heap: Heap,
    place: Place,
    nextId: number,
    private readonly calls: readonly Frame[],
  ) {
    this.firstId = place.frame?.number("firstId") ?? nextId;
    this.restored = new Restored(heap, place);
    for (const frame of calls)
      for (const id of JSON.parse(frame.text("ids") ?? "[]") as number[]) this.recordedIds.add(id);
  }

  /** Call with what a call gives the hook, while the heap still knows that. */
  note(value: unknown): void {
    const { heap, recordedIds, formerIds } = this;
    this.restored.add(value);
    if (recordedIds.size === 0) return;
    const seen = new Set<object>();
    heap.walk(value, (object) => {
      const id = heap.idOf(object) ?? -1;
      if (recordedIds.has(id)) formerIds.set(object, id);
      return !heap.isState(object) && addNew(seen, object);
    });
  }

  /** Gives the ids that count in the name too, which have to be recorded with the run. */
  nameOf(root: Step, isRecorded: (name: string) => boolean): [name: string, ids: number[]] {
    const { heap, recordedIds } = this;
    const { params, input } = root.run.options;
    const nameBy = (idOf: (object: object) => number | undefined): string =>
      `${root.vertex.name} ${heap.fingerprint([flowNameOf(root.definition), params, input], idOf)}`;
    // An object may have entered or left the state since its run was named.
    const asRecorded = (object: object): number | undefined => {
      const id = this.formerIds.get(object) ?? heap.idOf(object);
      return recordedIds.has(id ?? -1) ? id : undefined;
    };
    const earlier = this.calls.length > 0 ? nameBy(asRecorded) : undefined;
    if (earlier !== undefined && isRecorded(earlier)) return [earlier, []];
    const ids: number[] = [];
    const name = nameBy((object) => {
      const id = heap.idOf(object);
      const counts =
        heap.isState(object) || (id !== undefined && id < this.firstId && this.restored.has(object));
      return counts && ids.push(id as number) ? id : undefined;
    });
    return [name, ids];
  }
}
