import { randomUUID } from "node:crypto";
import {
  closeSync,
  existsSync,
  openSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  writeSync,
} from "node:fs";
import { basename, dirname } from "node:path";
import type Libsql from "libsql";
import { isBusy, isDamage, type Driver } from "./database.js";

const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;

/**
 * Shows other processes that a store is open, and so its claims are alive, by locking a file beside the database.
 * The system drops that lock when a process dies, so no lease has to run out and no process id can be mistaken.
 */
export class Presence {
  readonly owner = randomUUID();
  private readonly prefix: string;
  private descriptor: number | undefined;
  private lock: Libsql.Database | undefined;

  constructor(
    private readonly driver: Driver,
    databasePath: string,
  ) {
    this.prefix = `${databasePath}-owner-`;
  }

  /** Call it inside a write transaction, so that no sweep finds the file before it is locked. */
  enter(): void {
    this.descriptor = openSync(this.prefix + this.owner, "wx", 0o600);
    this.lock = new this.driver(this.prefix + this.owner);
    this.lock.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    writeSync(this.descriptor, `/proc/${process.pid}/fd/${this.descriptor}`);
  }

  /** Returns whether other stores remain. */
  leave(): boolean {
    this.lock?.close();
    if (this.descriptor !== undefined) closeSync(this.descriptor);
    rmSync(this.prefix + this.owner, { force: true });
    return this.owners().length > 0;
  }

  isAlive(owner: string): boolean {
    const file = this.prefix + owner;
    if (owner === this.owner) return true;
    if (!UUID.test(owner) || !existsSync(file)) return false;
    if (this.isLocked(file) || isHeldOpen(file)) return true;
    rmSync(file, { force: true });
    return false;
  }

  /** Removes the files of dead owners. Call it inside a write transaction. */
  sweep(): void {
    for (const owner of this.owners()) this.isAlive(owner);
  }

  private owners(): string[] {
    const [folder, start] = [dirname(this.prefix), basename(this.prefix)];
    const names = existsSync(folder) ? readdirSync(folder) : [];
    return names.filter((name) => name.startsWith(start)).map((name) => name.slice(start.length));
  }

  private isLocked(file: string): boolean {
    const probe = new this.driver(file);
    try {
      // A read, so that two processes that ask at once do not take each other for the owner.
      probe.exec("PRAGMA schema_version");
      return false;
    } catch (error) {
      if (isBusy(error)) return true;
      // The file is no database, which SQLite finds out only once it has the lock.
      if (isDamage(error)) return false;
      throw error;
    } finally {
      probe.close();
    }
  }
}

/**
 * A process that reads its own file, as a copy of the folder does, loses the lock. So the file also names its owner's
 * descriptor, which on Linux leads back to the file for as long as that process lives.
 */
function isHeldOpen(file: string): boolean {
  try {
    const [held, own] = [statSync(readFileSync(file, "utf8")), statSync(file)];
    return held.ino === own.ino && held.dev === own.dev;
  } catch {
    return false;
  }
}
