import type { Members } from "./edits.js";
import type { Closure, Objects } from "./objects.js";
import { isObject, type Shape } from "./shapes.js";

/** Ties a live object to a stored one. */
export class Link {
  /** The live values of the stored members. A new object has none until it is written. */
  members: unknown[] | undefined = undefined;
  /** The links of those that are objects, so that a scan needs no look-ups. */
  children: Link[] | undefined = undefined;
  /** While an unfinished hook has changed the object: its members when that was last seen. */
  held: Members | undefined = undefined;
  /** Just linked, and not written yet. */
  isNew = false;
  /** Whether it is stored as frozen or sealed. Bytes and URLs that overlap others are marked as frozen too. */
  closure: Closure | undefined = undefined;
  /** No longer linked. The stored object stays as it is, and the live one gets a new id if it is stored again. */
  isCut = false;
  /** The latest scan that stored it. Negative if that only met it as a former member. */
  storedIn = 0;
  /** The latest scan that looked for changes in it. Negative unless it was as stored. */
  comparedIn = 0;
  stateIn = 0;
  /** How many copies in a row lead to it. Reading it replays them all. */
  generation = 0;

  constructor(
    readonly id: number,
    readonly object: object,
    readonly shape: Shape,
  ) {}
}

/** A link with its object and look-ups takes about as much memory as this many members. */
const LINK_WEIGHT = 40;
const LEAST_WEIGHT_COMPACTED = 2_000_000;

/** All links of a heap. They keep their objects alive until a compaction drops those. */
export class Links {
  readonly byObject = new Map<unknown, Link>();
  readonly byId = new Map<number, Link>();
  private weight = 0;
  private weightKept = 0;

  get isBloated(): boolean {
    return this.weight > 2 * this.weightKept + LEAST_WEIGHT_COMPACTED;
  }

  add(id: number, object: object, shape: Shape): Link {
    const link = new Link(id, object, shape);
    this.byObject.set(object, link);
    this.byId.set(id, link);
    this.weight += LINK_WEIGHT;
    return link;
  }

  cut(link: Link): void {
    link.isCut = true;
    this.byObject.delete(link.object);
    this.byId.delete(link.id);
  }

  /** Keeps `members` without copying them. Those before `start` are unchanged. */
  setMembers(link: Link, members: unknown[], start = 0): void {
    let children = start > 0 ? link.children : undefined;
    for (let position = start; position < members.length; position++) {
      const child = isObject(members[position]) ? this.byObject.get(members[position]) : undefined;
      if (child === undefined) continue;
      if (children === undefined) children = [child];
      else children.push(child);
    }
    this.weight += members.length - (start > 0 ? start : (link.members?.length ?? 0));
    link.members = members;
    link.children = children;
  }

  /** Cuts the links to what a compaction has dropped. */
  prune(objects: Objects): void {
    this.weight = 0;
    for (const link of this.byId.values()) {
      link.generation = 0;
      if (objects.has(link.id)) this.weight += LINK_WEIGHT + (link.members?.length ?? 0);
      else this.cut(link);
    }
    this.weightKept = this.weight;
  }
}
