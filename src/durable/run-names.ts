import type { Step } from "../internal.js";
import { flowNameOf } from "./graph-changes.js";
import type { Frame } from "./image.js";
import type { Loaded } from "./load.js";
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
  /** The ids in the names of recorded runs. */
  private readonly recordedIds: Set<number>;
  private byContent: Map<string, number | undefined> | undefined;

  constructor(
    private readonly run: Loaded,
    place: Place,
    private readonly calls: readonly Frame[],
  ) {
    this.firstId = place.frame?.number("firstId") ?? run.image.objects.nextId;
    this.restored = new Restored(run.heap, place);
    this.recordedIds = new Set(calls.flatMap((frame) => JSON.parse(frame.text("ids") ?? "[]") as number[]));
  }

  /** Call with what a call gives the hook. */
  note(value: unknown): void {
    this.restored.add(value);
  }

  /** Gives the ids that count in the name too, which have to be recorded with the run. */
  nameOf(root: Step, isRecorded: (name: string) => boolean): [name: string, ids: number[]] {
    const { heap } = this.run;
    const { params, input } = root.run.options;
    const nameBy = (idOf: (object: object) => number | undefined): string =>
      `${root.vertex.name} ${heap.fingerprint([flowNameOf(root.definition), params, input], idOf)}`;
    const ids = new Set<number>();
    const name = nameBy((object) => {
      const id = heap.idOf(object) as number;
      if (!(heap.isState(object) || id < this.firstId) || !this.restored.has(object)) return undefined;
      ids.add(id);
      return id;
    });
    if (this.calls.length === 0 || isRecorded(name)) return [name, [...ids]];
    const earlier = nameBy((object) => this.recordedIdOf(object, ids));
    return [isRecorded(earlier) ? earlier : name, [...ids]];
  }

  /**
   * What counted by an id may have none now, as a module's constant that is also stored, or a row that has left the
   * state. It is then equal to that one stored object. `present` are the ids that count in this name as they are.
   */
  private recordedIdOf(object: object, present: ReadonlySet<number>): number | undefined {
    const { heap } = this.run;
    const id = heap.idOf(object) as number;
    if (this.recordedIds.has(id) || present.has(id)) return id;
    if (this.recordedIds.size === 0) return undefined;
    const equal = (this.byContent ??= this.listByContent()).get(heap.fingerprint(object));
    return present.has(equal as number) ? undefined : equal;
  }

  /** A content that several of them have stands for none. */
  private listByContent(): Map<string, number | undefined> {
    const { heap, image } = this.run;
    const ids = new Map<string, number | undefined>();
    for (const id of this.recordedIds) {
      const content = image.objects.has(id) && heap.fingerprint(heap.revive([id]));
      if (content) ids.set(content, ids.has(content) ? undefined : id);
    }
    return ids;
  }
}
