import { UsageError } from "../../internal.js";
import { addNew } from "../add-new.js";
import { ABSENT, WHOLE, type Assignment } from "./assignments.js";
import { findChanges } from "./changes.js";
import { cannotStore, Classes, type HeapOptions } from "./classes.js";
import { closureOf, copy } from "./copy.js";
import { firstDifference, isSameList, type Members } from "./edits.js";
import { fingerprint } from "./fingerprint.js";
import { Links, type Link } from "./links.js";
import { isReference, type Change, type Objects, type Stored } from "./objects.js";
import { entriesOf } from "./pairing.js";
import { Pristine } from "./pristine.js";
import { Reader } from "./reader.js";
import { hasIdentity, keysOf, pathOf, pathsIn, search, stepAt, type Path } from "./search.js";
import { clearFields, FIELDS, isKeyed, isObject, type Shape } from "./shapes.js";
import { Snapshot } from "./snapshot.js";
import { Writer } from "./writer.js";

const anyConflict = (): Error =>
  new UsageError("Two hooks that run at the same time have changed one object.");

/**
 * Gives each of a run's objects a lasting id, and writes only what has changed in it since it was last
 * seen. That keeps the log linear in size, and brings back cycles and shared references as they were.
 */
export class Heap {
  /** Roughly how many values the latest `storeState` compared. */
  stateSize = 0;
  /** Makes the error for a held object that other work has changed too. */
  conflictAt: (object: object) => Error = anyConflict;
  private readonly all = new Links();
  private readonly classes: Classes;
  private readonly writer: Writer;
  private compactions: number;
  private state = 1;

  /** Every change that is written is also applied to `objects`. */
  constructor(
    private readonly objects: Objects,
    public write: (change: Change) => void,
    private readonly options: HeapOptions = {},
  ) {
    this.classes = new Classes(options);
    this.compactions = objects.compactions;
    const record = (change: Change): void => {
      objects.apply(change);
      this.write(change);
    };
    this.writer = new Writer(objects, this.all, this.classes, record, (object) => this.conflictAt(object));
  }

  private get links(): Links {
    this.prune();
    return this.all;
  }

  /**
   * Whether the heap has doubled since the last compaction. A replaced value stays in memory until the next one,
   * however few bytes its copy took to store, so call `compact` when this is true. Its changes need not be written.
   */
  get isBloated(): boolean {
    return this.links.isBloated;
  }

  /** Begins a scan. Until the next one, `store`, `storeState` and `changes` look at each object only once. */
  scan(): void {
    this.writer.scan++;
  }

  /**
   * Writes what is new or changed in `value`, and in the objects that it held before, and gives what stands for it.
   * `replaced` is an earlier value that it may have been made from. After a throw the heap cannot be used.
   */
  store(value: unknown, label: string, replaced?: unknown): Stored {
    this.prune();
    return this.writer.store(value, label, replaced);
  }

  /** `store` for the shared state. */
  storeState(value: unknown): Stored {
    this.prune();
    const stored = this.writer.store(value, "shared", undefined, ++this.state);
    this.stateSize = this.writer.compared;
    return stored;
  }

  /** Whether the object was in the shared state at the latest `storeState` or `reviveState`. */
  isState(value: unknown): boolean {
    return this.linkOf(value)?.stateIn === this.state;
  }

  idOf(value: unknown): number | undefined {
    return this.linkOf(value)?.id;
  }

  /** The known objects in `value`, now or before, that differ from how they were stored or last held. */
  changes(value: unknown): object[] {
    return isObject(value) ? findChanges(value, this.writer.scan, this.links, this.classes) : [];
  }

  /** For messages: the path from `label` to the first changed member of `object`, if `value` leads to it. */
  pathTo(object: object, value: unknown, label: string, since?: Snapshot): string | undefined {
    let path: string | undefined;
    search(value, (place) => {
      if (place.value === object) path = pathOf(place, label);
      return path === undefined ? this.classes.shapeOf(place.value) : undefined;
    });
    const link = this.linkOf(object);
    if (path === undefined || link === undefined) return path;
    const { shape, held, members = [] } = link;
    const after = shape.membersOf(object);
    const before =
      since?.membersOf(object) ?? (held === undefined || shape.holds(object, held) ? members : held);
    const position = firstDifference(before, after);
    const hasSteps = isKeyed(shape, after) || Array.isArray(object);
    if (!hasSteps || position === Math.max(before.length, after.length)) return path;
    const isRemoved =
      isKeyed(shape, before) && position < before.length && !entriesOf(after).has(before[position & ~1]);
    const side = isRemoved ? before : after;
    return side[position & ~1] === FIELDS ? path : path + stepAt(shape, side, position);
  }

  /** Until `release`, the object is stored as it was before an unfinished hook changed it, and must stay as it is now. */
  hold(object: object): void {
    const link = this.linkOf(object);
    if (link !== undefined) link.held = link.shape.membersOf(object).slice();
  }

  /** Also begins a scan, since the present one may have passed the object by. */
  release(object: object): void {
    const link = this.linkOf(object);
    if (link?.held === undefined) return;
    link.held = undefined;
    this.scan();
  }

  /** Gives the object its stored members back, in place, and releases it. */
  undo(object: object): void {
    this.release(object);
    this.revert(object);
  }

  storedMembersOf(object: object): Members | undefined {
    return this.linkOf(object)?.members?.slice();
  }

  /** Gives the object the members `to`, or else those that were held or stored. It cannot if it has been frozen or sealed. */
  revert(object: object, to?: Members): boolean {
    const link = this.linkOf(object);
    const [shape, members] = [link?.shape ?? this.classes.shapeOf(object), to ?? link?.held ?? link?.members];
    if (shape === undefined || members === undefined) return true;
    if (!shape.holds(object, members)) {
      if (!Object.isExtensible(object) && closureOf(object, shape) !== link?.closure) return false;
      if (Object.isExtensible(object)) clearFields(object, members, Reflect.ownKeys(object));
      shape.fill(object, members);
    }
    this.scan();
    return true;
  }

  /** Visits the data that `value` leads to, by stored and present members. `visit` says whether to go into an object. */
  walk(value: unknown, visit: (object: object, shape: Shape) => boolean): void {
    const pending = [value];
    while (pending.length > 0) {
      const object = pending.pop() as object;
      const shape = this.classes.shapeOf(object);
      if (shape === undefined || !visit(object, shape) || shape.layout === "bytes") continue;
      const [stored = [], present] = [this.linkOf(object)?.members, shape.membersOf(object)];
      for (const member of present) if (isObject(member)) pending.push(member);
      for (let position = 0; position < stored.length; position++)
        if (stored[position] !== present[position] && isObject(stored[position]))
          pending.push(stored[position]);
    }
  }

  /** Snapshots the objects that `roots` lead to, stopping at those that are not included. */
  snapshot(
    roots: readonly unknown[],
    isIncluded: (object: object) => boolean,
    snapshot = new Snapshot(),
  ): Snapshot {
    for (const root of roots) {
      this.walk(root, (object, shape) => {
        if (shape.isImmutable || snapshot.has(object) || !isIncluded(object)) return false;
        snapshot.add(object, shape);
        return true;
      });
    }
    return snapshot;
  }

  /** The assignments that have been stored since `forgetAssignments`: to the shared state, or to an inner run's `own`. */
  assignments(own?: unknown): Assignment[] {
    const inOwn = new Set<object>();
    if (!this.isState(own)) this.walk(own, (object) => addNew(inOwn, object));
    return [
      ...this.writer.assignments.list(({ stateIn, object }) => stateIn === this.state || inOwn.has(object)),
    ];
  }

  /** What stands for a value that is part of what is stored. Unlike `store`, it compares nothing. */
  refer(value: unknown): Stored {
    return this.writer.encode(value);
  }

  /** The same for the value of an assignment, which may be a new list of such values. */
  referToValue([, key, value]: Assignment): Stored {
    return key === WHOLE ? this.writer.encodeList(value as Members) : this.refer(value);
  }

  /** A member of a stored object, as it is stored. */
  storedEntry(object: object, key: unknown): unknown {
    const members = this.linkOf(object)?.members ?? [];
    const position = members.findIndex((member, at) => member === key && at % 2 === 0);
    return position < 0 ? ABSENT : members[position + 1];
  }

  forgetAssignments(): void {
    this.writer.assignments.clear();
  }

  pristine(copy: unknown, original: unknown): Pristine | undefined {
    return Pristine.of(copy, original, this.classes);
  }

  /** The outermost stored objects in `value`. */
  knownIn(value: unknown): object[] {
    const known: object[] = [];
    const seen = new Set<object>();
    this.walk(value, (object) => {
      if (this.linkOf(object) === undefined) return addNew(seen, object);
      known.push(object);
      return false;
    });
    return known;
  }

  isAsStored(object: object): boolean {
    const link = this.linkOf(object);
    return link?.members !== undefined && link.shape.holds(object, link.members);
  }

  /** Looks at the objects in `value` that are not known yet, for what `store` would throw and for a lossy error's path. */
  check(value: unknown, label: string): { problem?: Error; lossy?: string } | undefined {
    if (!hasIdentity(value)) return undefined;
    const { problem, lossy } = this.classes.inspect(value, label, (object) =>
      this.links.byObject.has(object),
    );
    if (problem !== undefined) return { problem: cannotStore(problem), lossy };
    return lossy === undefined ? undefined : { lossy };
  }

  /** The live value for `stored`. One id gives one object. */
  revive(stored: Stored): unknown {
    return Array.isArray(stored) ? this.reader().read(stored) : stored;
  }

  reviveState(stored: Stored): unknown {
    const value = this.revive(stored);
    const pending = [this.linkOf(value)];
    this.state++;
    for (let link = pending.pop(); link !== undefined; link = pending.pop()) {
      if (link.stateIn === this.state) continue;
      link.stateIn = this.state;
      if (link.children !== undefined) for (const child of link.children) pending.push(child);
    }
    return value;
  }

  /** The unknown objects that `value` leads to through unknown objects, each with its path for `adopt`. */
  unknownIn(value: unknown): [path: Path, object: object][] {
    const found: [Path, object][] = [];
    search(value, (place) => {
      const shape = this.linkOf(place.value) ? undefined : this.classes.shapeOf(place.value);
      if (shape !== undefined) found.push([keysOf(place), place.value as object]);
      return shape;
    });
    return found;
  }

  /**
   * A repeated hook makes its inner run's state and input anew. This links those objects, by path, to the stored ones
   * and refills them in place. One that `mayBeForeign`, such as a module's constant, is left alone unless the run has
   * changed it. The returned function copies the run's later changes to those, and returns whether more may come.
   */
  adopt(
    value: unknown,
    pairs: readonly [path: Path, stored: Stored][],
    mayBeForeign: (path: Path) => boolean = () => false,
  ): () => boolean {
    const valueAt = pathsIn(value, this.classes);
    const ids = new Map<object, [id: number, mayBeForeign: boolean]>();
    for (const [path, stored] of pairs) {
      const object = valueAt(path);
      if (isObject(object) && isReference(stored) && !ids.has(object))
        ids.set(object, [stored[0], mayBeForeign(path)]);
    }
    const reader = this.reader();
    const apart = reader.adopt(ids);
    reader.read(null);
    const copies = [...apart].map(([id, object]) => {
      const link = this.linkOf(this.revive([id])) as Link;
      return { object, link, passedOn: link.members?.slice() as Members };
    });
    return () => {
      for (const copy of copies) {
        const { shape, members = [] } = copy.link;
        if (!isSameList(copy.passedOn, members)) shape.fill(copy.object, (copy.passedOn = members.slice()));
      }
      return copies.some(({ link }) => !link.isCut);
    };
  }

  /** Unlinks the objects in `value` from `fromId` on that neither `keep` nor an older one leads to. Their stored form stays. */
  forget(value: unknown, keep: unknown, fromId: number): void {
    const seen = new Set<object>();
    const isFirstVisit = (object: object): boolean => addNew(seen, object);
    const forgotten: Link[] = [];
    const kept = [keep];
    this.walk(value, (object) => {
      if (!isFirstVisit(object)) return false;
      const link = this.linkOf(object);
      if (link !== undefined && link.id < fromId) return !kept.push(object);
      return link === undefined || Boolean(forgotten.push(link));
    });
    if (forgotten.length === 0) return;
    seen.clear();
    this.walk(kept, isFirstVisit);
    for (const link of forgotten) if (!seen.has(link.object)) this.links.cut(link);
    this.scan();
  }

  /** A deep copy as storing and reviving would give, with live values and errors by reference. */
  copy<Value>(value: Value): Value {
    return copy(value, this.classes);
  }

  /** A short text that is the same for equal values in any process. An object that `idOf` knows counts by that alone. */
  fingerprint(value: unknown, idOf: (object: object) => number | undefined = () => undefined): string {
    return fingerprint(value, this.classes, idOf);
  }

  /** A fingerprint that leaves out live objects, and what the state's objects hold. */
  fingerprintOfData(value: unknown): string {
    const idOf = (object: object): number | undefined =>
      this.isState(object) ? this.idOf(object) : this.classes.shapeOf(object) ? undefined : -1;
    return fingerprint(value, this.classes, idOf);
  }

  /** The characters of the long texts that it remembers. They can be many times what is stored of them. */
  get textSize(): number {
    return this.writer.texts.size;
  }

  private linkOf(value: unknown): Link | undefined {
    return this.links.byObject.get(value);
  }

  private reader(): Reader {
    return new Reader(this.objects, this.links, this.classes, this.writer.texts, this.options.thaws);
  }

  private prune(): void {
    if (this.compactions === this.objects.compactions) return;
    this.compactions = this.objects.compactions;
    this.all.prune(this.objects);
    this.writer.texts.prune();
    this.forgetAssignments();
  }
}
