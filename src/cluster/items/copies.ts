import { Classes, decodeValue, encodeValue, isKeyed } from "../../durable/internal.js";
import type { HeapOptions, LiveValues, Shape } from "../../durable/internal.js";
import { cloneData, isShared, messageOf, UsageError } from "../../internal.js";
import { freeze, holdsValues, withCauses, type Frozen } from "./frozen.js";

/** A shorter text costs less to send again than to look up. */
const LONG_TEXT = 256;

/**
 * V8 hashes only the length of a text of over 16,383 characters, which makes a `Map` of them quadratic. So such a text
 * is keyed by its ends. Of those with one key, only one is sent with the batch, and the others go with their items.
 */
function keyOf(part: unknown): unknown {
  const isUnhashed = typeof part === "string" && part.length > 16_383;
  return isUnhashed ? `${part.length} ${part.slice(0, 2000)}${part.slice(-2000)}` : part;
}

/** Stands in an item or a result for an object or a long text that is sent once, with the batch. */
class Reference {
  constructor(readonly name: string) {}
}

/** Encodes values for other workers. Data is copied. A client or function goes by name, and each worker uses its own. */
export class Copies {
  private readonly options: HeapOptions;
  private readonly classes: Classes;
  /** By key: the batch's parts, which are the objects and long texts that are sent with it. */
  private readonly references = new Map<unknown, [part: unknown, Reference]>();
  private batchText = "";
  /** Copies of the parts, by the number in their references. The run's worker makes them once a result holds one. */
  private parts: unknown[] | undefined;
  /** What has arrived by name, and so is no part of the value that holds it. */
  private readonly named = new Set<unknown>();

  constructor(liveValues: LiveValues, classes: HeapOptions["classes"]) {
    const nameOf = (value: unknown): string | undefined => {
      if (value instanceof Reference) return value.name;
      const name = liveValues.nameOf(value);
      const isOwn =
        typeof value !== "object" || isShared(value as object) || /(^|:)params\b/.test(name ?? "");
      return isOwn ? name : undefined;
    };
    const find = (name: string): unknown => {
      if (name.startsWith("#")) {
        if (this.parts === undefined) this.numberParts(this.unpack(this.batchText), (this.parts = []));
        return this.parts[Number(name.slice(1))];
      }
      const value = liveValues.find(name);
      if (value === undefined)
        throw new UsageError(
          `A worker lacks the live object ${name}. Give all workers the same params and fields.`,
        );
      if (typeof value === "object") this.named.add(value);
      return value;
    };
    // Decoding thaws, since a result may hold parts of an item, which only the worker had frozen.
    this.options = { classes, names: { nameOf, find }, thaws: true };
    this.classes = new Classes(this.options);
  }

  /** Encodes what all the items of a batch get. The keys of `parts` name them in error messages. */
  packBatch(parts: Record<string, unknown>): string {
    try {
      this.batchText = encodeValue(parts, "", this.options);
    } catch (error) {
      for (const [label, part] of Object.entries(parts)) this.pack(part, label);
      throw error;
    }
    this.checkErrors(this.numberParts(parts, []));
    return this.batchText;
  }

  /**
   * What many items hold, and is better sent with the batch: any item that another holds, and whatever √n of n items
   * hold. What few hold stays with them, or every worker would get all the data.
   */
  commonTo(items: unknown[]): unknown[] {
    const holders = new Map<unknown, { part: unknown; count: number; last: number }>();
    const common = new Set<{ part: unknown }>();
    items.forEach((item, at) => {
      this.objectsOf(item, (part) => {
        const key = keyOf(part);
        const seen = holders.get(key);
        if (seen === undefined) holders.set(key, { part, count: part === item ? Infinity : 1, last: at });
        else if (seen.last !== at && seen.part === part) {
          seen.last = at;
          if ((++seen.count) ** 2 >= items.length || part === item) common.add(seen);
        }
        return seen === undefined;
      });
    });
    return Array.from(common, ({ part }) => part);
  }

  unpackBatch(text: string): Frozen {
    const value = this.unpack(text);
    return this.frozen(value, this.numberParts(value, (this.parts = [])));
  }

  /** Encodes one item, or a list of them. */
  packItems(items: unknown): string {
    return this.pack(this.withReferences(items, true), "item");
  }

  unpackItems(text: string): Frozen {
    const value = this.unpack(text);
    const own = this.objectsOf(value, (part) => !this.referenceTo(part));
    return this.frozen(value, own);
  }

  /** A result as it is now, since a later item may change it. */
  copyResult(value: unknown): unknown {
    return cloneData(this.withReferences(value));
  }

  /** Refuses a result that holds an error which cannot be copied exactly, since `post` could then behave differently. */
  packResult(value: unknown): string {
    const { lossy } = this.classes.inspect(value, "The result of exec", () => false);
    if (lossy === undefined) return this.pack(value, "The result of exec");
    throw new UsageError(
      `${lossy} is an error that distribute: true cannot copy as it is. List its class in the option classes of connect(), or keep only its message.`,
    );
  }

  pack(value: unknown, label: string): string {
    try {
      return encodeValue(value, label, this.options);
    } catch (error) {
      const fix =
        label === "this" || label === "params"
          ? "Mark it with share() where the node is made, and each worker uses its own, or keep plain data there."
          : "Use plain data, or list its class in the option classes of connect().";
      const [problem] = messageOf(error).split(", which cannot be stored");
      throw new UsageError(
        `${problem ?? ""}, and distribute: true cannot copy that to another worker. ${fix}`,
      );
    }
  }

  /** How well a thrown value can be copied. */
  fidelityOf(thrown: unknown): "exact" | "lossy" | "none" {
    const { problem, lossy } = this.classes.inspect(thrown, "error", () => false);
    return problem ? "none" : lossy ? "lossy" : "exact";
  }

  /** Refuses an error if it or a cause would lose its class in a copy. `what` and `orElse` go into the message. */
  checkClasses(error: unknown, what: string, orElse: string): void {
    const cause = this.unpack(this.pack(error, "error"));
    const copies = [...withCauses(cause)];
    for (const [at, link] of [...withCauses(error)].entries()) {
      const [real, copy] = [link, copies[at]].map(Object) as [Error & { code?: unknown }, Error];
      if (!("stack" in real) || real.constructor.name === copy.constructor.name) continue;
      const { name } = real.constructor;
      // Node exports neither its AbortError nor the classes behind a failed fetch, so no program can list or test for them.
      if (real.code === "ABORT_ERR" && name === "AbortError") continue;
      if (link !== error && String(real.code).startsWith("UND_ERR")) continue;
      const fix = `List the class in the option classes of connect(), or ${orElse}.`;
      throw new UsageError(`With distribute: true, ${what} ${name} without its class. ${fix}`, { cause });
    }
  }

  unpack(text: string): unknown {
    return decodeValue(text, this.options);
  }

  private checkErrors(objects: Map<object, Shape>): void {
    for (const [error, { layout }] of objects)
      if (layout === "error") this.checkClasses(error, "exec would get a copy of a", "keep only its message");
  }

  /** Freezes `objects`, and what the errors among them hold. */
  private frozen(value: unknown, objects: Map<object, Shape>): Frozen {
    const isNew = (part: unknown): boolean => !objects.has(part as object) && !this.referenceTo(part);
    for (const [error, { layout, membersOf }] of objects)
      if (layout === "error")
        for (const held of this.objectsOf(membersOf(error), isNew)) objects.set(...held);
    return freeze(value, objects);
  }

  /** Gives each part of a batch a reference, and adds it to `parts`. The order is the same for a batch and its copy. */
  private numberParts(batch: unknown, parts: unknown[]): Map<object, Shape> {
    return this.objectsOf(batch, (part) => {
      this.references.set(keyOf(part), [part, new Reference(`#${parts.push(part) - 1}`)]);
      return true;
    });
  }

  private referenceTo(value: unknown): Reference | undefined {
    const known = this.references.get(keyOf(value));
    return known?.[0] === value ? known?.[1] : undefined;
  }

  /** `root`, or a copy of it with references in place of the batch's parts. */
  private withReferences(root: unknown, checksErrors = false): unknown {
    const met: unknown[] = [];
    const originals = this.objectsOf(root, (part) => !(this.referenceTo(part) && met.push(part)));
    if (checksErrors) this.checkErrors(originals);
    if (met.length === 0) return root;
    const copies = new Map<unknown, object>();
    const copyOf = (value: unknown): unknown => this.referenceTo(value) ?? copies.get(value) ?? value;
    // An object with a flaw stays as it is, so that encoding refuses it.
    for (const [part, shape] of originals)
      if (holdsValues(shape) && !shape.flawOf(part, true)) copies.set(part, shape.create([]));
    for (const [part, copy] of copies as Map<object, object>) {
      const shape = originals.get(part) as Shape;
      const members = shape.membersOf(part);
      const isKey = (member: unknown, at: number): boolean =>
        typeof member === "string" && at % 2 === 0 && isKeyed(shape, members);
      shape.fill(
        copy,
        members.map((member, at) => (isKey(member, at) ? member : copyOf(member))),
      );
    }
    return copyOf(root);
  }

  /** The data objects that `root` leads to through those that `takes` accepts. It is shown the long texts too. */
  private objectsOf(root: unknown, takes: (part: unknown) => boolean): Map<object, Shape> {
    const objects = new Map<object, Shape>();
    const meet = (value: unknown): void => {
      if (typeof value === "string" && value.length >= LONG_TEXT) takes(value);
      const shape = this.classes.shapeOf(value);
      if (shape && !this.named.has(value) && !objects.has(value as object) && takes(value))
        objects.set(value as object, shape);
    };
    meet(root);
    for (const [object, shape] of objects) if (holdsValues(shape)) shape.membersOf(object).forEach(meet);
    return objects;
  }
}
