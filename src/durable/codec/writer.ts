import { UsageError } from "../../internal.js";
import { Assignments } from "./assignments.js";
import { cannotStore, type Classes } from "./classes.js";
import { closureOf } from "./copy.js";
import { editsBetween, firstDifference, type Members } from "./edits.js";
import type { Link, Links } from "./links.js";
import type { Change, Closure, Objects, Stored } from "./objects.js";
import { mayOverlap, Overlaps } from "./overlaps.js";
import { entriesOf, pairCopies } from "./pairing.js";
import { hasIdentity, pathOf, search } from "./search.js";
import { ARRAY, isObject } from "./shapes.js";
import { SHORTEST_SHARED, Texts } from "./texts.js";

const UNSTORABLE = new Error("unstorable");
/** Replaces an unlinked member in a comparison, so that it differs and is written again. */
const STALE = {};

/** Compares live objects with the stored ones, and writes the difference. */
export class Writer {
  readonly texts: Texts;
  scan = 1;
  /** The number of members that the latest `store` compared, leaving out former ones. */
  compared = 0;
  readonly assignments = new Assignments();
  private readonly overlaps = new Overlaps();
  /** The objects that have changed in this `store`, and have ever overlapped another. */
  private readonly changedViews: Link[] = [];
  private latestState = 1;
  private readonly pending: Link[] = [];
  /** Objects that a changed object no longer holds. They are compared once more, since another record may refer to them. */
  private readonly former: Link[][] = [];

  constructor(
    private readonly objects: Objects,
    private readonly links: Links,
    private readonly classes: Classes,
    private readonly write: (change: Change) => void,
    private readonly conflictAt: (object: object) => Error,
  ) {
    this.texts = new Texts(objects, write);
  }

  /** For the shared state, `state` is a new number. Its objects are marked with that, for `Heap.isState`. */
  store(value: unknown, label: string, replaced: unknown, state = 0): Stored {
    this.compared = 0;
    try {
      const stored = this.encode(value, replaced);
      const root = isObject(value) ? this.links.byObject.get(value) : undefined;
      if (root === undefined) return stored;
      this.pending.push(root);
      this.drain(this.scan, state);
      const { compared } = this;
      for (let links = this.former.pop(); links !== undefined; links = this.former.pop()) {
        for (const link of links) if (link.storedIn !== this.scan && !link.isCut) this.pending.push(link);
        this.drain(-this.scan, 0);
      }
      this.compared = compared;
      if (state > 0) this.latestState = state;
      if (this.changedViews.length > 0) this.checkViews(value, label);
      return stored;
    } catch (error) {
      if (error !== UNSTORABLE) throw error;
      throw cannotStore(this.classes.inspect(value, label).problem ?? `${label} leads to a value`);
    }
  }

  /** Stores the changes in `pending` and all that it leads to. `stamp` is negative for `former`, where unstorable objects are skipped. */
  private drain(stamp: number, state: number): void {
    const { pending, scan } = this;
    for (let link = pending.pop(); link !== undefined; link = pending.pop()) {
      if (state > 0 ? link.stateIn === state : link.storedIn === scan || link.storedIn === stamp) continue;
      link.storedIn = stamp;
      if (state > 0) link.stateIn = state;
      const { object, shape } = link;
      if (link.isNew) this.update(link);
      else if (shape.isImmutable) continue;
      else if (link.held !== undefined) {
        if (!shape.holds(object, link.held)) this.updateHeld(link, link.held);
      } else if (link.comparedIn !== scan && !shape.holds(object, link.members as unknown[])) {
        if (stamp > 0 || this.isStorable(object)) this.update(link);
      }
      if (link.closure !== "freeze" && link.held === undefined) this.close(link, closureOf(object, shape));
      this.compared += 1 + (link.members as unknown[]).length;
      if (link.children !== undefined) this.pushChildren(link, stamp);
    }
  }

  private pushChildren(link: Link, stamp: number): void {
    let hasCut = false;
    for (const child of link.children ?? []) {
      if (child.isCut) hasCut = true;
      else this.pending.push(child);
    }
    if (!hasCut || link.held !== undefined || (stamp < 0 && !this.isStorable(link.object))) return;
    this.update(link);
    for (const child of link.children ?? []) this.pending.push(child);
  }

  private isStorable(object: object): boolean {
    const isKnown = (other: object): boolean => other !== object && this.links.byObject.has(other);
    return this.classes.inspect(object, "", isKnown).problem === undefined;
  }

  encode(value: unknown, replaced?: unknown): Stored {
    if (typeof value === "string")
      return value.length < SHORTEST_SHARED ? value : this.texts.encode(value, replaced);
    if (typeof value === "number") {
      if (Object.is(value, -0)) return ["number", "-0"];
      return Number.isFinite(value) ? value : ["number", String(value)];
    }
    if (value === undefined) return [];
    if (value === null || typeof value === "boolean") return value;
    if (typeof value === "bigint") return ["bigint", String(value)];
    if (!hasIdentity(value)) return [(value as symbol).description as string];

    const { links } = this;
    let link = links.byObject.get(value);
    if (link?.shape.isPlain) return [link.id];
    const shape = this.classes.classify(value);
    if (typeof shape === "string") return ["live", shape];
    if (shape === undefined) throw UNSTORABLE;
    if (link === undefined && isObject(replaced)) link = this.copy(value, replaced);
    if (link === undefined) (link = links.add(this.objects.nextId++, value, shape)).isNew = true;
    return [link.id];
  }

  /** Writes a list that no live object stands for. */
  encodeList(values: Members): Stored {
    const members = values.map((value) => this.encode(value));
    const id = this.objects.nextId;
    this.write(["new", id, ARRAY.name, members]);
    return [id];
  }

  /** Stores `root` and the new objects in it as copies of those in `replaced`, if they are much the same. */
  private copy(root: object, replaced: object): Link | undefined {
    const { links } = this;
    if (!links.byObject.has(replaced)) return undefined;
    const pairs = pairCopies(root, replaced, links, this.classes);
    if (pairs.size === 0) return undefined;
    const models = [...pairs.keys()].sort((one, other) => one.id - other.id);
    const ranges: number[] = [];
    for (let start = 0, end = 1; start < models.length; end++) {
      const { id } = models[start] as Link;
      if (models[end]?.id === id + end - start) continue;
      ranges.push(id, end - start);
      start = end;
    }
    const firstId = this.objects.nextId;
    this.write(["copy", firstId, ranges]);
    const copies = models.map((model, index) =>
      links.add(firstId + index, pairs.get(model) as object, model.shape),
    );
    const copyOf = (member: unknown): unknown => {
      if (!hasIdentity(member)) return member;
      const link = links.byObject.get(member);
      // A live value may have another name here, as in another inner run.
      return link === undefined ? STALE : (pairs.get(link) ?? member);
    };
    copies.forEach((link, index) => {
      const { members = [], closure, generation } = models[index] as Link;
      link.generation = generation + 1;
      links.setMembers(link, members.map(copyOf));
      link.closure = closure;
      link.isNew = true;
    });
    return links.byObject.get(root);
  }

  /** Stores others' changes to an object that an unfinished hook has changed too. Changing the same key is a conflict. */
  private updateHeld(link: Link, held: Members): void {
    const { object, shape } = link;
    if (shape.layout !== "fields" && shape.layout !== "map") throw this.conflictAt(object);
    const members = shape.membersOf(object);
    const [stored, before, now] = [entriesOf(link.members as Members), entriesOf(held), entriesOf(members)];
    const isSame = (one: typeof now, other: typeof now, key: unknown): boolean =>
      one.has(key) === other.has(key) && Object.is(one.get(key), other.get(key));
    for (const key of new Set([...before.keys(), ...now.keys()])) {
      if (isSame(before, now, key)) continue;
      if (!isSame(stored, before, key)) throw this.conflictAt(object);
      if (now.has(key)) stored.set(key, now.get(key));
      else stored.delete(key);
    }
    link.held = members;
    this.update(link, [...stored].flat());
  }

  private update(link: Link, after = link.shape.membersOf(link.object)): void {
    const { id, object, shape, isNew, children } = link;
    if (shape.flawOf(object, isNew) !== undefined) throw UNSTORABLE;
    const encode = (member: unknown, replaced?: unknown): Stored =>
      shape.layout === "bytes" ? (member as Stored) : this.encode(member, replaced);
    let before = link.members;
    let kept = 0;
    if (before === undefined) this.write(["new", id, shape.name, after.map((member) => encode(member))]);
    else {
      if (children?.some((child) => child.isCut)) {
        const cut = new Set<unknown>(children.filter((child) => child.isCut).map((child) => child.object));
        before = before.map((member) => (cut.has(member) ? STALE : member));
      }
      const start = firstDifference(before, after);
      if (link.closure && !isNew && start < after.length && mayOverlap(shape)) this.changedViews.push(link);
      if (start < before.length || start < after.length)
        for (const edit of editsBetween(id, before, after, start, encode)) this.write(edit);
      if (!isNew) this.assignments.note(link, before);
      // Most changes add to the end, and then the rest needs no second look.
      if (start === before.length && !isNew) kept = start;
      else if (children !== undefined && !isNew) this.former.push(children);
    }
    if (before === undefined || kept === 0) this.links.setMembers(link, after.slice());
    else {
      for (let position = kept; position < after.length; position++) before.push(after[position]);
      this.links.setMembers(link, before, kept);
    }
    link.isNew = false;
    const views = isNew && mayOverlap(shape) ? this.overlaps.add(link) : undefined;
    if (views?.length) for (const view of [link, ...views]) this.close(view, "freeze");
  }

  private close(link: Link, closure: Closure | undefined): void {
    if (closure === undefined || closure === link.closure) return;
    link.closure = closure;
    this.write([closure, link.id]);
  }

  /** Two views of one buffer or URL are revived as separate objects. So a change to one, which the other would miss, is refused. */
  private checkViews(root: unknown, label: string): void {
    const inState = [...this.links.byId.values()].filter(
      ({ closure, shape, stateIn }) => closure && stateIn >= this.latestState && mayOverlap(shape),
    );
    const changed = this.changedViews
      .splice(0)
      .filter((view) => inState.includes(view) || !this.overlaps.added.has(view))
      .find((view) => inState.some((other) => other !== view));
    if (changed === undefined) return;
    let path = label;
    search(root, (place) => {
      if (place.value === changed.object) path = pathOf(place, label);
      return this.classes.shapeOf(place.value);
    });
    throw new UsageError(
      `${path} has changed, and the state holds another view of the same data, such as a subarray or searchParams. ` +
        "They would come back apart. Keep only one of them, or make the other a copy.",
    );
  }
}
