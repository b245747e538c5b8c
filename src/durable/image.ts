import { isChange, Objects, type Stored } from "./codec/index.js";
import type { Key, LogRecord } from "./format.js";

/** The recorded values of one unfinished part of a run, such as a step, a join's input or a pass through a flow. */
export class Frame {
  readonly values = new Map<Key, Stored>();
  children: Map<Key, Frame> | undefined = undefined;
  isClosed = false;

  constructor(
    readonly id: number,
    readonly parent: Frame | undefined,
    readonly key: Key,
  ) {}

  has(key: Key): boolean {
    return this.values.has(key);
  }

  /** A value in the form that `Heap.revive` takes. A missing key gives `[]`, which encodes `undefined`. */
  stored(key: Key): Stored {
    const value = this.values.get(key);
    return value === undefined ? [] : value;
  }

  /** A value that was written as a plain text, and not through the heap. */
  text(key: Key): string | undefined {
    return this.values.get(key) as string | undefined;
  }

  number(key: Key): number | undefined {
    return this.values.get(key) as number | undefined;
  }

  child(key: Key): Frame | undefined {
    return this.children?.get(key);
  }

  get list(): Frame[] {
    return [...(this.children?.values() ?? [])];
  }
}

/** The result of applying a log: the run's objects, and a tree of frames for its unfinished work. */
export class Image {
  readonly objects = new Objects();
  readonly root = new Frame(0, undefined, "");
  nextFrame = 1;
  private readonly frames = new Map([[0, this.root]]);

  frame(id: number): Frame {
    return this.frames.get(id) as Frame;
  }

  apply(record: LogRecord): void {
    if (isChange(record)) this.objects.apply(record);
    else if (record[0] === "all") for (const inner of record[1]) this.apply(inner);
    else if (record[0] === "close") this.close(this.frame(record[1]));
    else if (record[0] === "put") {
      const [, id, key, value] = record;
      if (value === undefined) this.frame(id).values.delete(key);
      else this.frame(id).values.set(key, value);
    } else if (record[0] === "open") {
      const parent = this.frame(record[2]);
      const frame = new Frame(record[1], parent, record[3]);
      for (let position = 4; position < record.length; position += 2)
        frame.values.set(record[position] as Key, record[position + 1] as Stored);
      (parent.children ??= new Map()).set(frame.key, frame);
      this.frames.set(frame.id, frame);
      this.nextFrame = Math.max(this.nextFrame, frame.id + 1);
    }
  }

  /** Drops the objects that no frame refers to, and returns the records of a checkpoint. */
  compact(): LogRecord[] {
    const frames = [...this.frames.values()];
    const records: LogRecord[] = this.objects.compact(frames.flatMap(({ values }) => [...values.values()]));
    for (const { id, parent, key, values } of frames) {
      if (parent === undefined) for (const entry of values) records.push(["put", id, ...entry]);
      else {
        const record: LogRecord = ["open", id, parent.id, key];
        for (const entry of values) record.push(...entry);
        records.push(record);
      }
    }
    return records;
  }

  private close(first: Frame): void {
    first.parent?.children?.delete(first.key);
    const closed = [first];
    for (const frame of closed) {
      frame.isClosed = true;
      this.frames.delete(frame.id);
      if (frame.children !== undefined) for (const child of frame.children.values()) closed.push(child);
    }
  }
}
