import {
  claimLost,
  isOver,
  RunBusyError,
  unknownAfter,
  type Claim,
  type RunRow,
  type Store,
  type Update,
} from "../durable/store.js";
import { isAsListed, matches } from "./rows.js";

interface Run {
  /** Replaced at each change, so that a row that was given out stays as it was. */
  row: Readonly<RunRow>;
  order: number;
  stateAt: number;
  log: string[];
  checkpoint?: { text: string; entries: number };
  inbox: string[];
  keys: Set<string>;
}

/** A store that lasts as long as the process: for tests, and for pausing without a disk. */
export function memoryStore(): Store {
  const runs = new Map<string, Run>();
  const claims = new Map<string, Claim>();
  let made = 0;

  function append(id: string, entry: string, { state, checkpoint, release }: Update): void {
    const now = Date.now();
    let run = runs.get(id);
    if (run === undefined) {
      const row = { id, createdAt: now, messages: 0 } as RunRow;
      runs.set(id, (run = { row, order: made++, stateAt: now, log: [], inbox: [], keys: new Set() }));
    }
    run.row = { ...run.row, ...state, updatedAt: now, entries: run.log.push(entry) };
    if (state) run.stateAt = now;
    if (checkpoint !== undefined) run.checkpoint = { text: checkpoint, entries: run.log.length };
    if (release) claims.delete(id);
  }

  function dueSince({ row, stateAt }: Run, now: number): number | undefined {
    if (row.status === "queued" || row.status === "running") return stateAt;
    if (row.status !== "paused") return undefined;
    if (row.messages > row.messagesSeen) return stateAt;
    return row.wakeAt !== undefined && row.wakeAt <= now ? row.wakeAt : undefined;
  }

  /* eslint-disable @typescript-eslint/require-await -- `async` turns what is thrown into a rejection. */
  return {
    async claim(id) {
      if (claims.has(id)) throw new RunBusyError(id);
      const claim: Claim = {
        run: runs.get(id)?.row,
        async append(entry, update) {
          if (claims.get(id) !== claim || runs.get(id)?.row.status === "cancelled") throw claimLost(id);
          append(id, entry, update);
        },
        async release() {
          if (claims.get(id) === claim) claims.delete(id);
        },
      };
      claims.set(id, claim);
      return claim;
    },
    async read(id, from) {
      const run = runs.get(id);
      const checkpoint = from === undefined ? run?.checkpoint : undefined;
      return (
        run && {
          run: run.row,
          checkpoint: checkpoint?.text,
          entries: run.log.slice(from ?? checkpoint?.entries),
        }
      );
    },
    async list(query = {}) {
      const { ids, after, limit } = query;
      const start = after === undefined ? -1 : runs.get(after)?.order;
      if (start === undefined) throw unknownAfter(after as string);
      return (ids ? [...new Set(ids)].flatMap((id) => runs.get(id) ?? []) : [...runs.values()])
        .filter(({ row, order }) => order > start && matches(row, query))
        .sort((a, b) => a.order - b.order)
        .slice(0, limit)
        .map(({ row }) => row);
    },
    async due(flow, now, limit) {
      const due: { id: string; since: number }[] = [];
      for (const [id, run] of runs) {
        const since = dueSince(run, now);
        if (since !== undefined && run.row.flow === flow && !claims.has(id)) due.push({ id, since });
      }
      return due
        .sort((a, b) => a.since - b.since)
        .slice(0, limit)
        .map(({ id }) => id);
    },
    async send(id, message, key) {
      const run = runs.get(id);
      const isKnown = key !== undefined && run?.keys.has(key) === true;
      if (run && isOver(run.row)) return isKnown ? "known" : run.row.status;
      if (run && !isKnown) {
        if (key !== undefined) run.keys.add(key);
        run.row = { ...run.row, messages: run.inbox.push(message) };
      }
      return run?.row.status;
    },
    inbox: async (id, from) => runs.get(id)?.inbox.slice(from) ?? [],
    async cancel(id) {
      const run = runs.get(id);
      const status = run?.row.status;
      if (run && !isOver(run.row)) {
        run.row = { ...run.row, status: "cancelled", wakeAt: undefined, updatedAt: Date.now() };
        claims.delete(id);
      }
      return status;
    },
    async delete(id, listed) {
      if (claims.has(id)) throw new RunBusyError(id);
      return isAsListed(runs.get(id)?.row, listed) && runs.delete(id);
    },
    close: () => Promise.resolve(),
  };
}
