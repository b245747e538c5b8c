import { createHash, randomUUID } from "node:crypto";
import { performance } from "node:perf_hooks";
import { clearInterval, setInterval } from "node:timers";
import { claimLost, RunBusyError, type Claim, type RunStatus, type Store } from "../durable/store.js";
import type { Rules } from "../internal.js";
import { Batcher } from "./batcher.js";
import { escapeText, rowOf, type StoredRow } from "./rows.js";

/** Options of the stores that live on a server. */
export interface ServerOptions {
  /** How long a process may be silent before its runs pass to another. Default 8,000. */
  leaseMs?: number | undefined;
  /** How long a call waits for the server before it fails. Default 10,000. */
  outageMs?: number | undefined;
}

export const DEFAULT_LEASE_MS = 8000;
export const DEFAULT_OUTAGE_MS = 10_000;
const RENEWALS_A_LEASE = 4;

const duration: Rules[string] = [
  (value) => Number.isInteger(value) && Number(value) >= 100 && Number(value) < 2 ** 31,
  `100 to ${2 ** 31 - 1} whole milliseconds`,
];
export const SERVER_RULES: Rules = { leaseMs: duration, outageMs: duration };

/** One change, sent to the server as JSON. It is resent after a lost connection, so it must be idempotent. */
export interface Write {
  kind: "claim" | "renew" | "append" | "release" | "send" | "cancel" | "delete";
  id: string;
  /** The idempotency key of a claim, a cancellation, a deletion or a message. */
  token?: string;
  /** The caller's clock. Leases use the server's instead, since all processes agree on that. */
  time?: number;
  /** The length of a lease. In a release: extra time for whoever has taken the run over meanwhile. */
  ms?: number;
  /** The entry's index in the log. It lets the server detect a resent write, or that it has lost earlier ones. */
  position?: number;
  text?: string;
  checkpoint?: string;
  release?: boolean;
  status?: RunStatus;
  flow?: string;
  wake?: number;
  seen?: number;
  /** In a deletion, with `position` and `status`: the `createdAt` that the run must have. See `isAsListed`. */
  created?: number;
}

/** A store on a server, with what only a cluster asks of it. */
export interface ServerStore extends Store {
  /** The ids of this flow's running runs that no process holds. */
  abandoned(flow: string, limit: number): Promise<string[]>;
}

/** What differs between servers. */
export interface Server extends Pick<ServerStore, "read" | "list" | "due" | "abandoned" | "inbox"> {
  close: () => Promise<void>;
  /**
   * Applies the writes of each run in order. Each gives `"busy"` or `"lost"` if it is refused. Otherwise a claim
   * gives the run's row, a send or a cancel its status, and a delete 1. `null` stands for no run.
   */
  write: (writes: Write[]) => Promise<unknown[]>;
}

interface Lease {
  id: string;
  token: string;
  longestSilenceMs: number;
  renewedAt: number;
}

/** A store whose claims are leases. Once one has run out another process may take it, and the first is fenced off. */
export function serverStore(
  { write: writeAll, close, ...reads }: Server,
  leaseMs = DEFAULT_LEASE_MS,
): ServerStore {
  const batcher = new Batcher<Write>(writeAll);
  const leases = new Set<Lease>();
  let timer: NodeJS.Timeout | undefined;
  let latest: Promise<unknown> | undefined;

  async function write<Result>(change: Write): Promise<Result | undefined> {
    const { id, text = "", checkpoint = "" } = change;
    [change.id, change.time] = [escapeText(id), Date.now()];
    const reply = await (latest = batcher.add(change, text.length + checkpoint.length));
    if (reply === "busy") throw new RunBusyError(id);
    if (reply === "lost") throw claimLost(id);
    return (reply ?? undefined) as Result | undefined;
  }

  function renewAll(): void {
    for (const lease of leases) {
      noteSilence(lease);
      write({ kind: "renew", id: lease.id, token: lease.token, ms: leaseMs }).catch(() => undefined);
    }
  }

  function forget(lease: Lease): boolean {
    const wasHeld = leases.delete(lease);
    if (leases.size === 0) clearInterval(timer);
    return wasHeld;
  }

  async function release(lease: Lease): Promise<void> {
    if (!forget(lease)) return;
    // If a step blocked this process past its lease, it will block the successor too. The successor's lease is extended,
    // or the two would take the run from each other for ever.
    const silenceMs = noteSilence(lease);
    const ms = silenceMs > leaseMs ? Math.ceil(2 * silenceMs) : 0;
    // A lease that cannot be given back runs out by itself.
    await write({ kind: "release", id: lease.id, token: lease.token, ms }).catch(() => undefined);
  }

  async function claim(id: string): Promise<Claim> {
    const token = randomUUID();
    const row = await write<StoredRow>({ kind: "claim", id, token, ms: leaseMs });
    const run = row && rowOf(row);
    const lease = { id, token, longestSilenceMs: 0, renewedAt: performance.now() };
    if (leases.add(lease).size === 1) timer = setInterval(renewAll, leaseMs / RENEWALS_A_LEASE).unref();
    let position = run?.entries ?? 0;
    let isInDoubt = false;
    return {
      run,
      async append(entry, { state, checkpoint, release }) {
        if (isInDoubt || !leases.has(lease)) throw claimLost(id);
        // A failed append may have been stored anyway. The next would be mistaken for its resend, so none may follow.
        isInDoubt = true;
        await write({
          kind: "append",
          id,
          token,
          position,
          text: escapeText(entry),
          checkpoint: checkpoint && escapeText(checkpoint),
          release,
          status: state?.status,
          flow: state?.flow && escapeText(state.flow),
          wake: state?.wakeAt,
          seen: state?.messagesSeen,
        });
        isInDoubt = false;
        position++;
        if (release) forget(lease);
      },
      release: () => release(lease),
    };
  }

  return {
    ...reads,
    claim,
    send(id, message, key) {
      const token =
        key === undefined ? randomUUID() : createHash("sha256").update(escapeText(key)).digest("base64");
      return write({ kind: "send", id, token, text: escapeText(message) });
    },
    cancel: (id) => write({ kind: "cancel", id, token: randomUUID() }),
    async delete(id, listed) {
      // A deletion leaves a tombstone under its token, so that a resend changes nothing and gets the same reply.
      const token = randomUUID();
      const only = listed && { created: listed.createdAt, position: listed.entries, status: listed.status };
      if ((await write({ kind: "delete", id, token, ...only })) !== 1) return false;
      await write({ kind: "release", id: token, token }).catch(() => undefined);
      return true;
    },
    async close() {
      await latest?.catch(() => undefined);
      await Promise.all(Array.from(leases, release));
      await close();
    },
  };
}

function noteSilence(lease: Lease): number {
  const now = performance.now();
  lease.longestSilenceMs = Math.max(lease.longestSilenceMs, now - lease.renewedAt);
  lease.renewedAt = now;
  return lease.longestSilenceMs;
}
