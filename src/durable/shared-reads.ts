import { clearTimeout, setTimeout } from "node:timers";
import type { Access } from "./access.js";

/** How long a read may hold up the next, so that a dead connection stalls no other call. */
const PATIENCE_MS = 100;

interface Read<Value> {
  current: Promise<Value>;
  next?: Promise<Value>;
}

/**
 * Lets concurrent calls with the same arguments share a read, so that 1,000 answers do not each load their run.
 * A call joins only a read that has yet to begin, and so never gets older data than its own read would give.
 */
export function sharingReads<Args extends (string | number)[], Value>(
  read: (access: Access, ...args: Args) => Promise<Value>,
): typeof read {
  const readsByAccess = new WeakMap<Access, Map<string, Read<Value>>>();
  return (access, ...args) => {
    const reads = readsByAccess.get(access) ?? new Map<string, Read<Value>>();
    readsByAccess.set(access, reads);
    const key = JSON.stringify(args);
    const begin = (): Promise<Value> => {
      const begun: Read<Value> = {
        current: read(access, ...args).finally(() => !begun.next && reads.delete(key)),
      };
      reads.set(key, begun);
      return begun.current;
    };
    const earlier = reads.get(key);
    return earlier ? (earlier.next ??= settledOrSlow(earlier.current).then(begin)) : begin();
  };
}

function settledOrSlow(read: Promise<unknown>): Promise<void> {
  return new Promise((resolve) => {
    const goOn = (): void => {
      clearTimeout(timer);
      resolve();
    };
    const timer = setTimeout(goOn, PATIENCE_MS);
    read.then(goOn, goOn);
  });
}
