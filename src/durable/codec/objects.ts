import { StoreError } from "../store.js";
import { EditedText, type Text } from "./edited-text.js";

/** Stands for a value in a record: itself, `[id]`, `[]` for undefined, or a tag and a text. Plain JSON. */
export type Stored = string | number | boolean | null | [] | [id: number] | [tag: string, text?: string];

/** The function of `Object` that has closed an object. */
export type Closure = "freeze" | "seal" | "preventExtensions";

type New = ["new", id: number, shape: string, members: Stored[]];
export type Edit =
  | ["splice", id: number, start: number, removed: number, members: Stored[]]
  | ["set", id: number, length: number, positions: number[], members: Stored[]]
  | [Closure, id: number];

/** What happened to a run's objects. Nothing alters a change once it is made. */
export type Change =
  | New
  | Edit
  | ["copy", firstId: number, ranges: number[]]
  | ["text", id: number, text: string, base?: number, head?: number, tail?: number]
  | ["ids", nextId: number];

export interface StoredObject {
  shape: string;
  members: Stored[];
  closure: Closure | undefined;
}

const TYPES = new Set<unknown>([
  "new",
  "splice",
  "set",
  "freeze",
  "seal",
  "preventExtensions",
  "copy",
  "text",
  "ids",
]);

export function isChange(record: readonly unknown[]): record is Change {
  return TYPES.has(record[0]);
}

export function isReference(stored: Stored): stored is [number] {
  return Array.isArray(stored) && typeof stored[0] === "number";
}

/** Objects that were copied together. The n-th range of originals begins at `from[n]`, and its copies at `to[n]`. */
class Copy {
  private readonly from: number[] = [];
  private readonly to: number[] = [];
  readonly end: number;

  constructor(firstId: number, ranges: number[]) {
    this.end = firstId;
    for (let index = 0; index < ranges.length; index += 2) {
      this.from.push(ranges[index] as number);
      this.to.push(this.end);
      this.end += ranges[index + 1] as number;
    }
  }

  originalOf(id: number): number {
    const range = lastAtMost(this.to, id);
    return (this.from[range] as number) + id - (this.to[range] as number);
  }

  /** An object that was not copied stands for itself. */
  copyOf(id: number): number {
    const range = lastAtMost(this.from, id);
    if (range < 0) return id;
    const copy = (this.to[range] as number) + id - (this.from[range] as number);
    return copy < (this.to[range + 1] ?? this.end) ? copy : id;
  }
}

/**
 * A run's objects and long texts as they are stored, by id. It keeps the changes, and works an object out only
 * when it is asked for, so a copy of 10,000 objects takes no more memory than the change that made it.
 */
export class Objects {
  /** Ids rise and are never used again. */
  nextId = 0;
  compactions = 0;
  private origins = new Map<number, New | Text>();
  /** Each edit with the number of copies that came before it. */
  private edits = new Map<number, [copies: number, edit: Edit][]>();
  private copies: Copy[] = [];
  private firstIds: number[] = [];
  private compactedBelow = 0;

  apply(change: Change): void {
    const id = change[1];
    let end = id + 1;
    if (change[0] === "new") this.origins.set(id, change);
    else if (change[0] === "ids") end = id;
    else if (change[0] === "text") {
      const [, , text, baseId, head, tail] = change;
      const base = baseId === undefined ? undefined : (this.origins.get(baseId) ?? missing(baseId));
      if (Array.isArray(base)) missing(id);
      this.origins.set(id, base === undefined ? text : new EditedText(base, text, head, tail));
    } else if (change[0] === "copy") {
      const copy = new Copy(id, change[2]);
      this.copies.push(copy);
      this.firstIds.push(id);
      end = copy.end;
    } else if (this.edits.get(id)?.push([this.copies.length, change]) === undefined)
      this.edits.set(id, [[this.copies.length, change]]);
    if (end > this.nextId) this.nextId = end;
  }

  /** Drops all that `roots` do not lead to, and gives changes that rebuild the rest in an empty table. */
  compact(roots: Iterable<Stored>): Change[] {
    const changes: Change[] = [["ids", this.nextId]];
    const ids = new Set<number>();
    for (const root of roots) if (isReference(root)) ids.add(root[0]);
    const edited = [...ids].filter((id) => this.isEdited(id));
    for (const id of ids) {
      const text = this.textOf(id);
      if (text !== undefined) {
        changes.push(["text", id, text]);
        continue;
      }
      const { shape, members, closure } = this.objectOf(id);
      changes.push(["new", id, shape, members]);
      if (closure !== undefined) changes.push([closure, id]);
      for (const member of members) if (isReference(member)) ids.add(member[0]);
    }
    for (const id of edited) changes.push(["splice", id, 0, 0, []]);
    this.origins = new Map();
    this.edits = new Map();
    this.copies = [];
    this.firstIds = [];
    this.compactedBelow = this.nextId;
    this.compactions++;
    for (const change of changes) this.apply(change);
    return changes;
  }

  /** Whether an id still exists, since a compaction may have dropped it. */
  has(id: number): boolean {
    return id >= this.compactedBelow || this.origins.has(id);
  }

  /** Whether its members have ever changed. A compaction keeps that for its roots, as an edit that changes nothing. */
  isEdited(id: number): boolean {
    return this.edits.get(id)?.some(([, edit]) => edit.length > 2) === true;
  }

  textOf(id: number): string | undefined {
    const origin = this.origins.get(id);
    return Array.isArray(origin) ? undefined : origin?.toString();
  }

  /** The object in its latest state. Its members are not to be changed. */
  objectOf(id: number): StoredObject {
    const lineage: number[] = [];
    let origin;
    for (let index = -1; (origin = this.origins.get(id)) === undefined;) {
      // A copy is most often made of the one before it.
      const isPrevious = index > 0 && id >= (this.firstIds[index - 1] as number);
      index = isPrevious ? index - 1 : lastAtMost(this.firstIds, id);
      const copy = this.copies[index];
      if (copy === undefined || id >= copy.end) missing(id);
      lineage.push(id, index);
      id = copy.originalOf(id);
    }
    if (!Array.isArray(origin)) missing(id);
    const object: StoredObject = { shape: origin[2], members: origin[3], closure: undefined };
    if (lineage.length === 0 && !this.edits.has(id)) return object;

    object.members = object.members.map(detached);
    for (;;) {
      const index = lineage.pop() ?? Infinity;
      const edits = this.edits.get(id);
      if (edits !== undefined)
        for (const [copies, edit] of edits) if (copies <= index) applyEdit(object, edit);
      if (index === Infinity) return object;
      const copy = this.copies[index] as Copy;
      for (const member of object.members) if (isReference(member)) member[0] = copy.copyOf(member[0]);
      id = lineage.pop() as number;
    }
  }
}

function detached(member: Stored): Stored {
  return isReference(member) ? [member[0]] : member;
}

function applyEdit(object: StoredObject, edit: Edit): void {
  const { members } = object;
  if (edit.length === 2) object.closure = edit[0];
  else if (edit[0] === "splice") {
    const [, , start, removed] = edit;
    const added = edit[4].map(detached);
    // Spreading a long list into a call would overflow the stack.
    if (added.length < 1000) members.splice(start, removed, ...added);
    else object.members = members.slice(0, start).concat(added, members.slice(start + removed));
  } else {
    const [, , length, positions, added] = edit;
    members.length = length;
    positions.forEach((position, index) => (members[position] = detached(added[index] as Stored)));
  }
}

/** The position of the last of some rising numbers that is at most `limit`, or -1. */
function lastAtMost(numbers: readonly number[], limit: number): number {
  let low = 0;
  for (let high = numbers.length; low < high;) {
    const middle = (low + high) >>> 1;
    if ((numbers[middle] as number) <= limit) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function missing(id: number): never {
  throw new StoreError(`The stored run is damaged: its object ${id} is missing.`);
}
