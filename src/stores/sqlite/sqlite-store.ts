import { chmodSync, existsSync, mkdirSync, realpathSync, statSync, writeFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Store } from "../../durable/store.js";
import { checkOptions, describe, is, UsageError } from "../../internal.js";
import { loadPeer } from "../../support/peer.js";
import { Lazy } from "../lazy.js";
import { Database, explain } from "./database.js";
import { Presence } from "./presence.js";
import { Queries } from "./queries.js";
import { migrate, versionOf } from "./schema.js";
import { Writer } from "./writer.js";

interface Opened {
  database: Database;
  queries: Queries;
  writer: Writer;
  close: () => void;
}

/** How long a store that nobody has closed waits for another process's write, to make its last checkpoint. */
const EXIT_WAIT_MS = 200;

/** Closes the stores that are open when the process ends. libsql would close them too, with no care for others' WAL. */
const unclosed = new Set<() => void>();
const closeAll = (): void => unclosed.forEach((close) => close());
/** Closes a store that the program has dropped. */
const dropped = new FinalizationRegistry<() => void>((close) => close());

/** Options of {@link sqliteStore}. */
export interface SqliteOptions {
  /** Waits for the disk at every step, and not only for messages and cancellations, so that a power cut loses nothing either. Default `false`. */
  fsync?: boolean | undefined;
}

/**
 * A store in one SQLite file, which any number of processes on one machine may share. It is opened on
 * first use, and needs the package `libsql`.
 *
 * @example
 * const runs = durable(flow, { store: sqliteStore("runs.db") });
 */
export function sqliteStore(path: string, options?: SqliteOptions): Store {
  checkOptions("sqliteStore()", options, { fsync: is.boolean });
  if (typeof path !== "string" || path === "" || path === ":memory:") {
    throw new UsageError(
      `sqliteStore() needs the path of a file, not ${describe(path)}. For no file, use memoryStore().`,
    );
  }
  const file = resolve(path);
  if (/^(~\/|(sqlite|file):)/.test(path) && !existsSync(file))
    throw new UsageError(
      `sqliteStore() takes a plain path, with no "~" or URL scheme, unlike ${describe(path)}.`,
    );
  const connection = new Lazy(() => open(file, options?.fsync ?? false));

  const use = async <Result>(work: (opened: Opened) => Result | Promise<Result>): Promise<Result> => {
    try {
      return await work(await connection.get());
    } catch (error) {
      throw explain(error, file);
    }
  };
  const query = <Result>(work: (opened: Opened) => Result): Promise<Result> =>
    use((opened) => {
      opened.database.checkWal();
      return work(opened);
    });

  return {
    claim: (id) => use(({ writer }) => writer.claim(id)),
    read: (id, from) => query(({ database, queries }) => database.read(() => queries.read(id, from))),
    list: (filter = {}) => query(({ queries }) => queries.list(filter)),
    due: (flow, now, limit) => query(({ queries }) => queries.due(flow, now, limit)),
    send: (id, message, key) => use(({ writer }) => writer.send(id, message, key)),
    inbox: (id, from) => query(({ queries }) => queries.inbox(id, from)),
    cancel: (id) => use(({ writer }) => writer.cancel(id)),
    delete: (id, listed) => use(({ writer }) => writer.delete(id, listed)),
    async close() {
      const opened = await connection.take();
      try {
        await opened?.writer.close();
        // Leaves one file that can be copied as it is, even if another store has it open.
        opened?.database.checkpoint();
      } catch (error) {
        throw explain(error, file);
      } finally {
        opened?.close();
      }
    },
  };
}

async function open(file: string, fsync: boolean): Promise<Opened> {
  const { default: driver } = await loadPeer(() => import("libsql"), "libsql");
  mkdirSync(dirname(file), { recursive: true });
  // SQLite gives its side files this mode too. A file in use is left alone, since closing it would drop our locks.
  if (!existsSync(file)) writeFileSync(file, "", { flag: "a", mode: 0o600 });
  const path = realpathSync(file);
  const database = new Database(driver, path, fsync);
  const presence = new Presence(driver, path);
  const close = (): void => {
    if (!unclosed.delete(closeForUser)) return;
    if (unclosed.size === 0) process.off("exit", closeAll);
    database.close(presence.leave());
  };
  const closeForUser = (): void => {
    try {
      if (unclosed.has(closeForUser)) database.checkpoint(EXIT_WAIT_MS);
    } catch {
      // There is nobody to tell, and the WAL still has every commit.
    }
    close();
  };
  if (unclosed.add(closeForUser).size === 1) process.on("exit", closeAll);
  try {
    // An empty file that someone else has made, as `mktemp` or `touch` does.
    if (database.read(() => versionOf(database)) === 0 && statSync(path).mode & 0o077) chmodSync(path, 0o600);
    await database.enterWalMode();
    database.write(fsync, () => {
      migrate(database, presence);
      presence.sweep();
      presence.enter();
    });
  } catch (error) {
    close();
    throw error;
  }
  const queries = new Queries(database, presence);
  const writer = new Writer(database, presence, queries, fsync);
  dropped.register(writer, closeForUser);
  return { database, queries, writer, close };
}
