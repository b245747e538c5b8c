import { FlowError } from "../internal.js";
import { atMost } from "../support/at-most.js";

// A run whose process keeps dying may be the cause, or only a bystander. Running it alone shows which.

/** Limits on consecutive crash recoveries with no step finished: beside other runs, and in total. */
const SHARED_TAKEOVERS = 2;
const MOST_TAKEOVERS = 4;
/** How long a run that must run alone waits for the others to end, and then how long it blocks new ones. */
const ALONE_MS = 30_000;

/** The runs in progress in all workers of this process, since a crash kills them all. */
const atWork = new Set<Promise<unknown>>();
let alone: Promise<unknown> | undefined;

export function checkTakeovers(id: string, takeovers: number): void {
  if (takeovers <= MOST_TAKEOVERS) return;
  throw new FlowError(
    `Run "${id}" was given up: its process has died ${takeovers} times in a row before a step was finished. The step may crash it or use up its memory. Once that is fixed, call start(id).`,
  );
}

/** Calls `work` when it is this run's turn, or gives `undefined` if `drain` fires first. */
export async function inTurn<Result>(
  takeovers: number,
  drain: AbortSignal | undefined,
  work: () => Promise<Result>,
): Promise<Result | undefined> {
  while (alone !== undefined && !drain?.aborted) await atMost(ALONE_MS, alone, drain);
  const begin = async (): Promise<Result | undefined> => (drain?.aborted ? undefined : work());
  const isSuspect = takeovers > SHARED_TAKEOVERS;
  const turn = isSuspect ? atMost(ALONE_MS, Promise.allSettled(atWork), drain) : undefined;
  const result = turn ? turn.then(begin) : begin();
  if (turn) alone = turn.then(() => atMost(ALONE_MS, result)).then(() => (alone = undefined));
  atWork.add(result);
  return result.finally(() => atWork.delete(result));
}
