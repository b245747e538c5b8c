import { storableByName } from "../../support/storable.js";
import { StoreError } from "../store.js";
import type { Classes } from "./classes.js";
import { close, closureOf } from "./copy.js";
import type { Link, Links } from "./links.js";
import { isReference, type Objects, type Stored, type StoredObject } from "./objects.js";
import { mayOverlap } from "./overlaps.js";
import { FIELDS, OWN_CLASS, type Shape } from "./shapes.js";
import type { Texts } from "./texts.js";

/** Revives stored objects. It creates all of them before it fills any, so a failure changes nothing. Use it once. */
export class Reader {
  private readonly unfilled: [Link, StoredObject, isAdopted?: true][] = [];

  constructor(
    private readonly objects: Objects,
    private readonly links: Links,
    private readonly classes: Classes,
    private readonly texts: Texts,
    private readonly thaws = false,
  ) {}

  /** Links existing objects to stored ids: see `Heap.adopt`. Returns those that it has left unlinked, by id. */
  adopt(ids: ReadonlyMap<object, [id: number, mayBeForeign: boolean]>): Map<number, object> {
    const { objects, links } = this;
    const fitting = new Map<number, [object, Shape, StoredObject]>();
    const apart = new Map<number, object>();
    const liveOf = (stored: Stored): unknown =>
      isReference(stored) && objects.textOf(stored[0]) === undefined
        ? (fitting.get(stored[0])?.[0] ?? links.byId.get(stored[0])?.object ?? stored)
        : this.decode(stored);
    // Innermost first, since leaving an object unlinked makes its holder differ too. One pass is then mostly enough.
    for (const [object, [id]] of [...ids].reverse()) {
      const shape = this.classes.shapeOf(object);
      if (shape === undefined || links.byObject.has(object)) continue;
      const source = objects.objectOf(id);
      if (source.shape !== shape.name) continue;
      const fixed = source.members.slice(0, shape.fixed).map(this.decode);
      if (fixed.every((member, position) => member === shape.membersOf(object)[position]))
        fitting.set(id, [object, shape, source]);
    }
    for (let sizeBefore = Infinity; fitting.size < sizeBefore;) {
      sizeBefore = fitting.size;
      for (const [id, [object, shape, { members }]] of fitting) {
        const isFrozen = closureOf(object, shape) === "freeze";
        if (!isFrozen && (!ids.get(object)?.[1] || objects.isEdited(id))) continue;
        if (shape.holds(object, members.map(liveOf))) continue;
        fitting.delete(id);
        if (!isFrozen) apart.set(id, object);
      }
    }
    for (const [id, [object, shape, source]] of fitting) {
      const earlier = links.byId.get(id);
      if (earlier !== undefined) links.cut(earlier);
      this.unfilled.push([links.add(id, object, shape), source, true]);
    }
    return apart;
  }

  /** The value of `stored`. Also fills the adopted objects. */
  read(stored: Stored): unknown {
    let value;
    try {
      value = this.decode(stored);
      for (const [link, { members }] of this.unfilled) this.links.setMembers(link, members.map(this.decode));
    } catch (error) {
      for (const [link] of this.unfilled) this.links.cut(link);
      throw error;
    }
    for (const [{ shape, object, members = [] }, , isAdopted] of this.unfilled)
      if (!isAdopted || !shape.holds(object, members)) shape.fill(object, members);
    for (const [{ shape, object }] of this.unfilled) storableByName.get(shape.name)?.onRevived?.(object);
    for (const [link, { closure }] of this.unfilled) {
      link.closure = closure;
      if (!mayOverlap(link.shape) && !this.thaws) close(link.object, closure);
    }
    return value;
  }

  private readonly decode = (stored: Stored): unknown => {
    if (!Array.isArray(stored)) return stored;
    if (isReference(stored)) return this.links.byId.get(stored[0])?.object ?? this.make(stored[0]);
    const [tag, text = ""] = stored;
    if (tag === undefined) return undefined;
    if (tag === "number") return Number(text);
    if (tag === "bigint") return BigInt(text);
    if (tag === FIELDS.description) return FIELDS;
    if (tag === OWN_CLASS.description) return OWN_CLASS;
    const { names } = this.classes.options;
    if (tag === "live" && names !== undefined) return names.find(text);
    throw new StoreError(`The stored run holds the ${tag} value "${text}", which is not known here.`);
  };

  private make(id: number): unknown {
    const text = this.objects.textOf(id);
    if (text !== undefined) return this.texts.remember(text, id);
    const source = this.objects.objectOf(id);
    const shape = this.classes.shapeNamed(source.shape);
    const object = shape.create(shape.fixed > 0 ? source.members.slice(0, shape.fixed).map(this.decode) : []);
    this.unfilled.push([this.links.add(id, object, shape), source]);
    return object;
  }
}
