import { Classes } from "../../durable/codec/classes.js";
import { isKeyed, type Shape } from "../../durable/codec/shapes.js";
import { decodeValue, encodeValue, type HeapOptions, type LiveValues } from "../../durable/internal.js";
import { isShared, messageOf, UsageError } from "../../internal.js";
import { freeze, holdsValues, type Frozen } from "./frozen.js";

/** A shorter text costs less to send again than to look up. */
const LONG_TEXT = 256;

/** Stands in an item for an object or a long text that is sent once, with the batch. */
class Reference {
  constructor(readonly name: string) {}
}

/** Encodes values for other workers. Data is copied. A client or function goes by name, and each worker uses its own. */
export class Copies {
  private readonly options: HeapOptions;
  private readonly classes: Classes;
  /** On the run's worker: the batch's parts, each with its reference. */
  private readonly references = new Map<unknown, Reference>();
  /** On a worker that makes attempts: the batch's parts, by the number in their references. */
  private parts: unknown[] = [];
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
      const value = name.startsWith("#") ? this.parts[Number(name.slice(1))] : liveValues.find(name);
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
    let text: string;
    try {
      text = encodeValue(parts, "", this.options);
    } catch (error) {
      for (const [label, part] of Object.entries(parts)) this.pack(part, label);
      throw error;
    }
    for (const part of this.partsOf(parts).keys())
      this.references.set(part, new Reference(`#${this.references.size}`));
    return text;
  }

  /**
   * What many items hold, and is better sent with the batch: any item that another holds, and whatever √n of n items
   * hold. What few hold stays with them, or every worker would get all the data.
   */
  commonTo(items: unknown[]): unknown[] {
    const all = new Set(items);
    const holders = new Map<unknown, { count: number; last: number }>();
    const common = new Set<unknown>();
    items.forEach((item, at) => {
      this.partsOf(item, (part) => {
        const seen = holders.get(part);
        if (seen === undefined) holders.set(part, { count: 1, last: at });
        else if (seen.last !== at) {
          seen.last = at;
          if ((++seen.count) ** 2 >= items.length || all.has(part)) common.add(part);
        }
        return seen === undefined;
      });
    });
    return [...common];
  }

  unpackBatch(text: string): Frozen {
    const value = this.unpack(text);
    const parts = this.partsOf(value);
    this.parts = [...parts.keys()];
    return freeze(value, parts);
  }

  /** Encodes one item, or a list of them, with references in place of the batch's parts. */
  packItems(items: unknown): string {
    const { references } = this;
    const copies = new Map<unknown, object>();
    const met: unknown[] = [];
    const originals = this.partsOf(items, (part) => !(references.has(part) && met.push(part)));
    if (met.length === 0) return this.pack(items, "item");
    const copyOf = (value: unknown): unknown => references.get(value) ?? copies.get(value) ?? value;
    // An object with a flaw stays as it is, so that encoding refuses it.
    for (const [part, shape] of originals)
      if (shape && holdsValues(shape) && !shape.flawOf(part as object, true))
        copies.set(part, shape.create([]));
    for (const [part, copy] of copies) {
      const shape = originals.get(part) as Shape;
      const members = shape.membersOf(part as object);
      const isKey = (member: unknown, at: number): boolean =>
        typeof member === "string" && at % 2 === 0 && isKeyed(shape, members);
      shape.fill(
        copy,
        members.map((member, at) => (isKey(member, at) ? member : copyOf(member))),
      );
    }
    return this.pack(copyOf(items), "item");
  }

  unpackItems(text: string): Frozen {
    const value = this.unpack(text);
    return freeze(value, this.partsOf(value));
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

  unpack(text: string): unknown {
    return decodeValue(text, this.options);
  }

  /** The data objects and long texts that `root` leads to, in an order that is the same for a value and its copy. */
  private partsOf(root: unknown, takes?: (part: unknown) => boolean): Map<unknown, Shape | undefined> {
    const parts = new Map<unknown, Shape | undefined>();
    const meet = (value: unknown): void => {
      const shape = this.classes.shapeOf(value);
      const isPart = shape ? !this.named.has(value) : typeof value === "string" && value.length >= LONG_TEXT;
      if (isPart && !parts.has(value) && takes?.(value) !== false) parts.set(value, shape);
    };
    meet(root);
    for (const [part, shape] of parts)
      if (shape && holdsValues(shape)) shape.membersOf(part as object).forEach(meet);
    return parts;
  }
}
