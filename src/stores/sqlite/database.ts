import { closeSync, existsSync, fstatSync, openSync, statSync } from "node:fs";
import { pathToFileURL } from "node:url";
import type Libsql from "libsql";
import { StoreError } from "../../durable/store.js";
import { FlowError, messageOf, retry } from "../../internal.js";

export type Driver = typeof Libsql;
type Values = (string | number | null)[];

const BUSY_TIMEOUT_MS = 10_000;
const RETRY_MS = 10;
/**
 * The WAL is emptied when it has outgrown this, and is then cut back to it. An fsync takes twice as long while the
 * file grows, so a store that syncs each step reuses it sooner.
 */
const WAL_BYTES = { synced: 2_000_000, unsynced: 16_000_000 };
/** How many synced lone statements in a row may be written without a look at the WAL itself. See `checkWal`. */
const MOST_UNCHECKED = 64;

/** One connection to a file. Its tables are in the schema `store`. */
export class Database {
  private readonly connection: Libsql.Database;
  private readonly statements = new Map<string, Libsql.Statement>();
  private isSynced: boolean | undefined;
  /** A descriptor of the WAL. SQLite takes no locks on that file, so closing this drops none. */
  private wal: number | undefined;
  private walBytes = 0;
  private readonly mostWalBytes: number;
  /** The inode of the WAL's index, the `-shm` file. */
  private index: number | undefined;
  private unchecked = 0;
  /** The WAL's size at the last checkpoint, for as long as a reader keeps it from being cut back. */
  private checkpointedBytes = 0;

  constructor(
    private readonly driver: Driver,
    readonly path: string,
    syncsSteps: boolean,
  ) {
    this.mostWalBytes = syncsSteps ? WAL_BYTES.synced : WAL_BYTES.unsynced;
    // libsql keeps a connection open until its statements are collected, but detaching a file closes it at once.
    this.connection = new driver(":memory:");
    this.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT_MS}`);
    this.run("ATTACH ? AS store", [path]);
    // On macOS, a plain fsync leaves the data in the drive's cache.
    this.exec("PRAGMA wal_autocheckpoint = 0; PRAGMA fullfsync = 1");
    this.exec(`PRAGMA store.journal_size_limit = ${this.mostWalBytes}`);
  }

  /** Changing the mode does not wait out the busy timeout when two processes try it at once. */
  async enterWalMode(): Promise<void> {
    const policy = { maxAttempts: BUSY_TIMEOUT_MS / RETRY_MS, waitMs: RETRY_MS, retryIf: isBusy };
    // The first read makes the WAL.
    await retry(() => this.exec("PRAGMA store.journal_mode = WAL; PRAGMA store.schema_version"), policy);
    this.wal = openSync(`${this.path}-wal`, "r");
    this.index = this.findIndex();
  }

  exec(sql: string): void {
    this.connection.exec(sql);
  }

  run(sql: string, values: Values): Libsql.RunResult {
    const statement = this.prepare(sql);
    try {
      return statement.run(values);
    } catch (error) {
      if (isBusy(error)) this.abort(statement, values);
      throw error;
    }
  }

  get(sql: string, values: Values = []): unknown[] | undefined {
    return this.prepare(sql).get(values) as unknown[] | undefined;
  }

  /** One column of text. It is read as bytes, since libsql ends the whole process on text that is not UTF-8. */
  texts(column: string, rest: string, values: Values = []): string[] {
    const rows = this.prepare(`SELECT CAST(${column} AS BLOB) ${rest}`).all(values) as [ArrayBuffer][];
    return Array.from(rows, ([bytes]) => Buffer.from(bytes).toString());
  }

  /** Like {@link texts}, for the first row alone, which is much quicker. */
  text(column: string, rest: string, values: Values): string | undefined {
    const row = this.get(`SELECT CAST(${column} AS BLOB) ${rest}`, values);
    return row && Buffer.from(row[0] as ArrayBuffer).toString();
  }

  /** Lets several queries see one state. */
  read<Result>(work: () => Result): Result {
    return this.transaction("BEGIN", work);
  }

  /** `isSynced` waits for the disk. One statement is a transaction by itself. */
  write<Result>(isSynced: boolean, work: () => Result, isLone = false): Result {
    if (!this.connection.open) this.checkWal();
    this.shortenWal();
    if (isSynced !== this.isSynced) this.exec(`PRAGMA store.synchronous = ${isSynced ? "FULL" : "NORMAL"}`);
    this.isSynced = isSynced;
    try {
      return isLone ? work() : this.transaction("BEGIN IMMEDIATE", work);
    } finally {
      // Afterwards, so that a commit fails if the WAL was removed while it was being made.
      this.checkWal(isLone && isSynced);
    }
  }

  /**
   * Before 3.51.3, SQLite can lose commits if one connection restarts the WAL while another begins a checkpoint.
   * So its own checkpoints are off, and a second connection holds the write lock during ours. The FULL mode
   * would not do: it goes on without that lock when it cannot get it.
   */
  checkpoint(waitMs = BUSY_TIMEOUT_MS): void {
    // The guard would make a removed file anew.
    if (!this.hasWal() || !existsSync(this.path)) return;
    const guard = new this.driver(this.path);
    try {
      guard.exec(`PRAGMA busy_timeout = ${waitMs}; BEGIN IMMEDIATE`);
      this.exec("PRAGMA store.wal_checkpoint(PASSIVE)");
    } finally {
      guard.close();
    }
  }

  /**
   * The last connection to close copies its WAL into the file, and removes the WAL. SQLite tells the last by locks on
   * the file, which a process loses by reading it with `fs`. So while other owners remain (`isShared`), or the WAL is
   * no longer ours, a read-only connection closes last, since that does neither.
   */
  close(isShared: boolean): void {
    if (!this.connection.open) return;
    const keepsWal = (isShared || (this.wal !== undefined && !this.hasWal())) && existsSync(this.path);
    const last = keepsWal ? new this.driver(`${pathToFileURL(this.path).href}?mode=ro`) : undefined;
    try {
      last?.exec("PRAGMA schema_version");
    } catch {
      // It has taken its lock all the same.
    }
    if (this.wal !== undefined) closeSync(this.wal);
    this.wal = undefined;
    this.exec("DETACH store");
    this.connection.close();
    last?.close();
  }

  /**
   * Closes and throws if the WAL has been removed, since commits to it are lost and reads are stale. On Linux, a stat
   * of the WAL adds half to its next fsync. So a quick check only sees that there is one, with the same index.
   */
  checkWal(isQuick = false): void {
    const seemsWhole = (): boolean => existsSync(`${this.path}-wal`) && this.findIndex() === this.index;
    if (isQuick && this.unchecked++ < MOST_UNCHECKED ? seemsWhole() : this.hasWal()) return;
    this.close(true);
    throw new StoreError(
      `The store ${this.path} has lost its WAL: its files were removed, or another program has opened it for writing. ` +
        "Let other programs open it read-only, and call store.close() to go on.",
    );
  }

  /** Also notes the WAL's size. */
  private hasWal(): boolean {
    if (this.wal === undefined) return false;
    const { nlink, size } = fstatSync(this.wal);
    this.walBytes = size;
    this.unchecked = 0;
    return nlink > 0;
  }

  private findIndex(): number | undefined {
    return statSync(`${this.path}-shm`, { throwIfNoEntry: false })?.ino;
  }

  private shortenWal(): void {
    if (this.walBytes < this.checkpointedBytes) this.checkpointedBytes = 0;
    if (this.walBytes <= this.checkpointedBytes + this.mostWalBytes) return;
    this.checkpoint();
    this.checkpointedBytes = this.walBytes;
  }

  /** A write that found the file locked stays in progress, and blocks every commit. libsql has no call to reset it. */
  private abort(statement: Libsql.Statement, values: Values): void {
    this.exec("PRAGMA query_only = 1");
    try {
      statement.run(values);
    } catch {
      // Being refused ends it.
    }
    this.exec("PRAGMA query_only = 0");
  }

  private transaction<Result>(begin: string, work: () => Result): Result {
    this.exec(begin);
    try {
      const result = work();
      this.exec("COMMIT");
      return result;
    } catch (error) {
      if (this.connection.inTransaction) this.exec("ROLLBACK");
      throw error;
    }
  }

  private prepare(sql: string): Libsql.Statement {
    let statement = this.statements.get(sql);
    if (statement === undefined) {
      statement = this.connection.prepare(sql);
      if (statement.reader) statement.raw();
      this.statements.set(sql, statement);
    }
    return statement;
  }
}

export function isBusy(error: unknown): boolean {
  return /database is locked/.test(messageOf(error));
}

export function isDamage(error: unknown): boolean {
  return /malformed|not a database|corrupt/i.test(messageOf(error));
}

/** Says which file an error of the driver or the disk is about. */
export function explain(error: unknown, path: string): Error {
  if (error instanceof FlowError) return error;
  const advice = isDamage(error)
    ? "is damaged or is no database. Restore a backup, or use another file"
    : "cannot be used";
  return new StoreError(`The store ${path} ${advice}: ${messageOf(error)}`, { cause: error });
}
