import process from "node:process";
import { setImmediate } from "node:timers";
import type { Change, Stored } from "./codec/index.js";
import { encodeEntry, type Key, type LogRecord } from "./format.js";
import type { Frame } from "./image.js";
import type { Loaded } from "./load.js";
import type { Claim, Update } from "./store.js";

/** A checkpoint is due once the log has grown by the last checkpoint's size, and by at least this many characters. */
const CHECKPOINT_AFTER = { running: 100_000, released: 3000 };

const READY = Promise.resolve();
/** Read now, since a test's fake timers would replace it. */
const nextTick = process.nextTick.bind(process);

/** Calls `callback` once the microtask queue is empty, and before any timer or I/O. */
export function afterMicrotasks(callback: () => void): void {
  void READY.then(() => nextTick(callback));
}

/** Applies records to a run's image and appends them to the store. Records added in one tick form one entry. */
export class Log {
  /** How many changes to objects have been written. */
  changes = 0;
  /** An update to the run's row, written with the next entry. */
  state: Update["state"];
  /** Called just before pending records are written. */
  beforeFlush: (() => unknown) | undefined;
  private readonly claim: Claim;
  /** Set while a transaction's records may refer to objects that no frame holds yet. Compaction would drop those. */
  isMidway = false;
  private pending: LogRecord[] = [];
  /** The number of open `hold` calls. They keep the pending records from `heldFrom` on unwritten. */
  private holds = 0;
  private heldFrom = 0;
  /** Held records that are written even if the hold never ends. They refer to frames below `firstFrame`. */
  private readonly certain: LogRecord[] = [];
  private readonly firstFrame: number;
  private isScheduled = false;
  private writing: Promise<void> | undefined;
  private ending: Promise<void> | undefined;
  private waiting: { resolve: () => void; isExcused?: () => boolean }[] = [];
  /** The image no longer matches the log, so only `end` may still write. */
  private isSpoilt = false;

  constructor(
    claim: Claim,
    private readonly run: Loaded,
    private readonly onError: (error: unknown) => void,
  ) {
    this.claim = run.takeover?.guard(claim) ?? claim;
    this.firstFrame = run.image.nextFrame;
    run.heap.write = this.change.bind(this);
  }

  /** Opens a frame, in place of any with that key. Like all changes, it does nothing inside a closed frame. */
  open(parent: Frame | undefined, key: Key | undefined, ...values: (Key | Stored)[]): Frame | undefined {
    if (parent === undefined || parent.isClosed) return undefined;
    const id = this.run.image.nextFrame;
    if (key !== undefined) this.close(parent.child(key));
    this.add(["open", id, parent.id, key ?? id, ...values]);
    return this.run.image.frame(id);
  }

  put(frame: Frame | undefined, key: Key, value: Stored): void {
    if (frame?.isClosed === false && frame.values.get(key) !== value) this.add(["put", frame.id, key, value]);
  }

  remove(frame: Frame | undefined, ...keys: Key[]): void {
    for (const key of keys) if (frame?.isClosed === false && frame.has(key)) this.add(["put", frame.id, key]);
  }

  /** Like `remove`, but written even if a hold is dropped. For values that would fail every later start. */
  removeForGood(frame: Frame, ...keys: Key[]): void {
    if (this.isHeld && !frame.isClosed && frame.id < this.firstFrame)
      for (const key of keys) this.certain.push(["put", frame.id, key]);
    this.remove(frame, ...keys);
  }

  close(frame: Frame | undefined): void {
    if (frame?.isClosed === false) this.add(["close", frame.id]);
  }

  add(record: LogRecord): void {
    this.run.image.apply(record);
    this.push(record);
  }

  /** Delays new records until `release`. They are then stored together, or all dropped by `spoil`. */
  hold(): void {
    if (this.holds++ === 0) this.heldFrom = this.pending.length;
  }

  release(): void {
    if (--this.holds > 0) return;
    this.certain.length = 0;
    if (this.pending.length > this.heldFrom + 1)
      this.pending.push(["all", this.pending.splice(this.heldFrom)]);
    this.schedule();
  }

  get isHeld(): boolean {
    return this.holds > 0;
  }

  /** Drops the held records, and accepts no new ones. */
  spoil(): void {
    if (this.holds > 0 && !this.isSpoilt) this.pending.length = this.heldFrom;
    this.isSpoilt = true;
  }

  /** Resolves once all added records are stored. It also resolves if a write fails, which stops the run. */
  stored(isExcused?: () => boolean): Promise<void> | undefined {
    if (this.pending.length === 0 && this.state === undefined) return this.writing;
    return new Promise((resolve) => this.waiting.push({ resolve, isExcused }));
  }

  /** Resolves the `stored` calls that a hold is itself waiting for, which would otherwise deadlock. */
  excuse(): void {
    this.waiting = this.waiting.filter(
      ({ resolve, isExcused }) => !isExcused?.() || (setImmediate(resolve), false),
    );
  }

  /** Writes the pending records and `last`, and releases the claim. `last` may refer only to the root frame. */
  end(last: LogRecord[], state: Update["state"]): Promise<void> {
    // After a write that has failed, another would leave a gap in the log.
    return (this.ending ??= this.writeLast(last, state));
  }

  private async writeLast(last: LogRecord[], state: Update["state"]): Promise<void> {
    if (this.holds > 0) this.spoil();
    const isSound = !this.isSpoilt;
    this.isSpoilt = this.isScheduled = true;
    for (const record of last) this.run.image.apply(record);
    this.state = state;
    await this.writing;
    await this.append([...this.pending.splice(0), ...this.certain, ...last], isSound, true);
  }

  private change(change: Change): void {
    this.changes++;
    this.push(change);
  }

  private push(record: LogRecord): void {
    if (this.isSpoilt) return;
    this.pending.push(record);
    this.schedule();
  }

  private schedule(): void {
    if (this.isScheduled || this.writing !== undefined) return;
    this.isScheduled = true;
    afterMicrotasks(() => this.flush());
  }

  private flush(): void {
    if (this.pending.length > 0) this.beforeFlush?.();
    if (this.isSpoilt) return;
    this.isScheduled = false;
    // What came before a hold need not wait for it.
    const isHeld = this.holds > 0;
    const records = this.pending.splice(0, isHeld ? this.heldFrom : Infinity);
    const waiting = isHeld ? [] : this.waiting.splice(0);
    this.heldFrom = 0;
    if (records.length === 0 && (isHeld || this.state === undefined)) {
      for (const { resolve } of waiting) resolve();
      return;
    }
    const writing = (this.writing = this.append(records, !isHeld && !this.isMidway, false));
    writing.then(
      () => {
        this.writing = undefined;
        for (const { resolve } of waiting) resolve();
        if (this.pending.length > 0) this.schedule();
      },
      (error: unknown) => {
        this.spoil();
        this.onError(error);
        for (const { resolve } of [...waiting, ...this.waiting.splice(0)]) resolve();
      },
    );
  }

  private async append(records: LogRecord[], mayCheckpoint: boolean, release: boolean): Promise<void> {
    const { run, state } = this;
    const entry = encodeEntry(records, run.length++, run.id);
    const update: Update = { state, release };
    this.state = undefined;
    run.sizeSinceCheckpoint += entry.length;
    const dueAfter = Math.max(run.checkpointSize, CHECKPOINT_AFTER[release ? "released" : "running"]);
    if (mayCheckpoint && run.sizeSinceCheckpoint > dueAfter) {
      update.checkpoint = encodeEntry(run.image.compact(), run.length, run.id);
      run.checkpointSize = update.checkpoint.length;
      run.sizeSinceCheckpoint = 0;
    } else if (mayCheckpoint && run.heap.isBloated) run.image.compact();
    return this.claim.append(entry, update);
  }
}
