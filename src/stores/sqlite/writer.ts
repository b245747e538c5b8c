import { setTimeout } from "node:timers";
import {
  claimLost,
  isOver,
  RunBusyError,
  type Claim,
  type RunRow,
  type RunStatus,
  type Store,
  type Update,
} from "../../durable/store.js";
import { FlowError } from "../../internal.js";
import { Batcher } from "../batcher.js";
import { escapeOrNull, escapeText, isAsListed } from "../rows.js";
import { explain, isBusy, type Database } from "./database.js";
import type { Presence } from "./presence.js";
import type { Found, Queries } from "./queries.js";
import { entriesOf } from "./schema.js";

/** One caller's part of a transaction. It may throw a `FlowError`, to refuse, only before it has written. */
interface Job {
  work: () => unknown;
  /** Waits for the disk. A message or a cancellation always does: unlike a step, nobody would make it again. */
  mustLast: boolean;
  /** It is one statement, and so needs no transaction when it is alone. */
  isLone: boolean;
}

const RETRY_MS = 1000;
/** A longer entry is not written as a lone statement, since the WAL's size is seldom read between those. */
const LONGEST_LONE = 16_000;

const HELD = "key = ?1 AND owner = ?2";
const INSERT_ENTRY = `INSERT INTO entries SELECT (key << 32) + CAST(?3 AS INTEGER), ?4, ?5 FROM runs
  WHERE ${HELD} AND status IS NOT 'cancelled'`;
const FREE = `UPDATE runs SET owner = NULL WHERE ${HELD} AND status IS NOT NULL`;
const FORGET = `DELETE FROM runs WHERE ${HELD}`;
const TOUCH = "UPDATE runs SET owner = ?2, entries = ?3, updated_at = ?4";
const SET_STATE = `${TOUCH}, created_at = coalesce(created_at, ?4),
  status = ?5, flow = ?6, wake_at = ?7, messages_seen = ?8 WHERE key = ?1`;

/** All that the store writes. The writes of one turn share a transaction. */
export class Writer {
  private readonly batcher = new Batcher<Job>((jobs) => this.commit(jobs));
  private claims = 0;
  private isClosed = false;

  constructor(
    private readonly database: Database,
    private readonly presence: Presence,
    private readonly queries: Queries,
    private readonly fsync: boolean,
  ) {}

  claim(id: string): Promise<Claim> {
    const owner = `${this.presence.owner} ${this.claims++}`;
    return this.add(false, 0, () => {
      const found = this.unclaimed(id);
      const { lastInsertRowid } = found
        ? this.database.run("UPDATE runs SET owner = ?2 WHERE key = ?1", [found.key, owner])
        : this.database.run("INSERT INTO runs (id, owner) VALUES (?, ?)", [escapeText(id), owner]);
      return this.claimOn(id, { key: found?.key ?? Number(lastInsertRowid), owner, run: found?.run });
    });
  }

  send(id: string, message: string, messageKey: string | undefined): ReturnType<Store["send"]> {
    const { database } = this;
    return this.add(true, message.length, () => {
      const { key = 0, run } = this.queries.find(id) ?? {};
      const named = [key, escapeOrNull(messageKey)];
      const isKnown = database.get("SELECT 1 FROM messages WHERE run = ? AND key = ?", named);
      if (run === undefined || isOver(run)) return isKnown ? "known" : run?.status;
      if (isKnown) return run.status;
      database.run("INSERT INTO messages VALUES (?1, ?3, ?2, ?4)", [
        ...named,
        run.messages,
        escapeText(message),
      ]);
      database.run("UPDATE runs SET messages = messages + 1 WHERE key = ?", [key]);
      return run.status;
    });
  }

  cancel(id: string): Promise<RunStatus | undefined> {
    const sql =
      "UPDATE runs SET status = 'cancelled', owner = NULL, wake_at = NULL, updated_at = ? WHERE key = ?";
    return this.add(true, 0, () => {
      const { key = 0, run } = this.queries.find(id) ?? {};
      if (run && !isOver(run)) this.database.run(sql, [Date.now(), key]);
      return run?.status;
    });
  }

  delete(id: string, listed?: RunRow): Promise<boolean> {
    return this.add(this.fsync, 0, () => {
      const found = this.unclaimed(id);
      if (found === undefined || !isAsListed(found.run, listed)) return false;
      for (const rows of [
        "runs WHERE key = ?1",
        `entries WHERE ${entriesOf("?1")}`,
        "checkpoints WHERE run = ?1",
        "messages WHERE run = ?1",
      ])
        this.database.run(`DELETE FROM ${rows}`, [found.key]);
      return found.run !== undefined;
    });
  }

  /** Waits for earlier writes, and takes no more. It sweeps, so that no dead store is taken to need the WAL. */
  async close(): Promise<void> {
    const last = this.add(false, 0, () => this.presence.sweep());
    this.isClosed = true;
    // It fails if the WAL has been lost, and each earlier write has reported its own failure.
    await last.catch(() => undefined);
  }

  private claimOn(id: string, { key, owner, run }: Found): Claim {
    const { database } = this;
    const held = [key, owner];
    let position = run?.entries ?? 0;
    let status = run?.status;
    let hasEnded = false;

    const leavesRow = ({ state, release }: Update): boolean => !state && !release && status === "running";
    const write = (entry: string, update: Update): void => {
      const { state, checkpoint, release } = update;
      const now = Date.now();
      const { changes } = database.run(INSERT_ENTRY, [key, owner, position, escapeText(entry), now]);
      if (changes === 0) throw claimLost(id);
      if (checkpoint !== undefined)
        database.run("REPLACE INTO checkpoints VALUES (?, ?, ?)", [
          key,
          position + 1,
          escapeText(checkpoint),
        ]);
      if (leavesRow(update)) return;
      const row = [key, release ? null : owner, position + 1, now];
      if (!state) database.run(`${TOUCH} WHERE key = ?1`, row);
      else
        database.run(SET_STATE, [
          ...row,
          state.status,
          escapeOrNull(state.flow),
          state.wakeAt ?? null,
          state.messagesSeen,
        ]);
    };
    const free = async (): Promise<void> => {
      if (this.isClosed) return;
      try {
        await this.add(false, 0, () => database.run(FREE, held).changes || database.run(FORGET, held));
      } catch (error) {
        // Tries again, since the run would otherwise stay claimed for as long as this process lives.
        setTimeout(() => void free().catch(() => undefined), RETRY_MS).unref();
        throw error;
      }
    };

    return {
      run,
      append: async (entry, update) => {
        if (hasEnded || this.isClosed) throw claimLost(id);
        const { checkpoint } = update;
        const size = entry.length + (checkpoint?.length ?? 0);
        const isLone = leavesRow(update) && checkpoint === undefined && size <= LONGEST_LONE;
        await this.add(this.fsync, size, () => write(entry, update), isLone);
        position++;
        status = update.state?.status ?? status;
        hasEnded ||= update.release === true;
      },
      release: async () => {
        if (hasEnded) return;
        hasEnded = true;
        await free();
      },
    };
  }

  private unclaimed(id: string): Found | undefined {
    const found = this.queries.find(id);
    if (found?.owner && this.presence.isAlive(found.owner)) throw new RunBusyError(id);
    return found;
  }

  private add<Result>(mustLast: boolean, size: number, work: () => Result, isLone = false): Promise<Result> {
    return this.batcher.add({ work, mustLast, isLone }, size);
  }

  private commit(jobs: Job[]): unknown[] {
    try {
      return this.database.write(
        jobs.some((job) => job.mustLast),
        () => jobs.map(resultOrRefusal),
        jobs.length === 1 && jobs[0]?.isLone,
      );
    } catch (error) {
      // One run's fault must not fail the others.
      if (jobs.length > 1 && !isBusy(error)) return jobs.flatMap((job) => this.commit([job]));
      return jobs.map(() => explain(error, this.database.path));
    }
  }
}

function resultOrRefusal({ work }: Job): unknown {
  try {
    return work();
  } catch (error) {
    if (error instanceof FlowError) return error;
    throw error;
  }
}
