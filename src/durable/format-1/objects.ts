import { parse } from "devalue";
import { Classes } from "../codec/classes.js";
import { Heap, Objects, type Change, type HeapOptions, type Stored } from "../codec/index.js";

/** A primitive as it is, or `[id]` for an object or a long text. */
export type OldValue = string | number | boolean | bigint | null | undefined | [id: number];

type Origin =
  | ["new", id: number, shape: string, members: OldValue[], isFrozen?: true]
  | ["copy", id: number, of: number, isFrozen?: true];
type Edit =
  | ["splice", id: number, start: number, removed: number, members: OldValue[]]
  | ["set", id: number, length: number, positions: number[], members: OldValue[]];
export type OldChange = Origin | Edit | ["text", id: number, text: string, appendedTo?: number];

/** An object's creation and later edits. A moment is the number of changes that came before. */
interface Life {
  origin: Origin;
  moment: number;
  edits: [Edit, moment: number][];
}

const RENAMED: Record<string, string | undefined> = {
  object: "Object",
  dictionary: "Dictionary",
  array: "Array",
  map: "Map",
  set: "Set",
  date: "Date",
};
const HIDDEN_IN_ERRORS = new Set<unknown>(["message", "stack", "cause", "errors"]);
const FIELDS: Stored = ["fields"];

export function toStored(value: OldValue): Stored {
  if (value === undefined) return [];
  if (typeof value === "bigint") return ["bigint", String(value)];
  if (Object.is(value, -0)) return ["number", "-0"];
  return typeof value === "number" && !Number.isFinite(value) ? ["number", String(value)] : value;
}

/** The objects of a format-1 log. They keep their ids in format 2, since old fingerprints are made of those. */
export class OldObjects {
  nextId = 0;
  moment = 0;
  private readonly byId = new Map<number, Life | string>();

  apply(change: OldChange): void {
    const [id, moment] = [change[1], this.moment++];
    this.nextId = Math.max(this.nextId, id + 1);
    if (change[0] === "text")
      this.byId.set(id, (change[3] === undefined ? "" : (this.byId.get(change[3]) as string)) + change[2]);
    else if (change[0] === "new" || change[0] === "copy")
      this.byId.set(id, { origin: change, moment, edits: [] });
    else (this.byId.get(id) as Life).edits.push([change, moment]);
  }

  /** Format-2 changes that create everything reachable from `root` at `moment`. Skips the ids in `done`, and adds to it. */
  convert(root: OldValue, done: Set<number>, moment = Infinity): Change[] {
    const changes: Change[] = [];
    const pending = [root];
    for (const value of pending) {
      if (!Array.isArray(value) || done.has(value[0])) continue;
      const [id] = value;
      const life = this.byId.get(id) as Life | string;
      done.add(id);
      if (typeof life === "string") {
        changes.push(["text", id, life]);
        continue;
      }
      const [shape, members] = this.translate(...this.partsOf(life, moment));
      changes.push(["new", id, shape, members]);
      if (life.origin.at(-1) === true) changes.push(["freeze", id]);
      for (const member of members)
        if (typeof (member as unknown[] | null)?.[0] === "number") pending.push(member as [number]);
    }
    return changes;
  }

  /** A value as it was at `moment`, in a heap of its own. */
  copyOf(root: OldValue, options?: HeapOptions, moment?: number): { value: unknown; heap: Heap } {
    const objects = new Objects();
    for (const change of this.convert(root, new Set(), moment)) objects.apply(change);
    const heap = new Heap(objects, () => undefined, options);
    return { value: heap.reviveState(toStored(root)), heap };
  }

  shapeOf(value: OldValue): string | undefined {
    const life = Array.isArray(value) ? this.byId.get(value[0]) : undefined;
    return typeof life === "object" ? this.partsOf(life, 0)[0] : undefined;
  }

  private partsOf(life: Life, until: number): [shape: string, members: OldValue[]] {
    const lineage: [Life, until: number][] = [[life, until]];
    while (life.origin[0] === "copy") {
      until = life.moment;
      lineage.push([(life = this.byId.get(life.origin[2]) as Life), until]);
    }
    const members = life.origin[3].slice();
    for (const [{ edits }, end] of lineage.reverse())
      for (const [edit, moment] of edits) if (moment < end) applyEdit(members, edit);
    return [life.origin[2], members];
  }

  private translate(shape: string, old: OldValue[]): [shape: string, members: Stored[]] {
    if (shape === "buffer" || shape === "bytes" || shape === "value") {
      const text = (Array.isArray(old[0]) ? this.byId.get(old[0][0]) : old[0]) as string;
      const object = shape === "buffer" ? Buffer.from(text, "base64") : (parse(text) as object);
      const { name, membersOf } = new Classes({}).shapeOf(object) as ReturnType<Classes["shapeNamed"]>;
      return [name, membersOf(object) as Stored[]];
    }
    const members = Array.from(old, toStored);
    if (shape === "odd array") return ["Array", members.with(0, FIELDS)];
    if (shape !== "error") return [RENAMED[shape] ?? shape, members];

    const className = old[1] as string;
    const [shown, hidden]: [Stored[], Stored[]] = [[], [FIELDS, null]];
    for (let index = 2; index < old.length; index += 2) {
      const isInherited = old[index] === "name" && old[index + 1] === className && className in globalThis;
      if (!isInherited)
        (HIDDEN_IN_ERRORS.has(old[index]) ? hidden : shown).push(...members.slice(index, index + 2));
    }
    return [className, [...shown, ...hidden]];
  }
}

function applyEdit(members: OldValue[], edit: Edit): void {
  if (edit[0] === "splice") {
    const [, , start, removed, added] = edit;
    // Spreading a long list into a call would overflow the stack.
    if (added.length < 1000) members.splice(start, removed, ...added);
    else for (const member of added.concat(members.splice(start).slice(removed))) members.push(member);
  } else {
    const [, , length, positions, added] = edit;
    members.length = length;
    positions.forEach((position, index) => (members[position] = added[index]));
  }
}

/** The value in one of the requests that a cluster of release 0.1 has queued. */
export function decodeParcel(parcel: string): unknown {
  const [root, changes] = parse(parcel) as [OldValue, OldChange[]];
  const objects = new OldObjects();
  for (const change of changes) objects.apply(change);
  return objects.copyOf(root).value;
}
