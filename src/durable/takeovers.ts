import { FlowError } from "../internal.js";
import { atMost } from "../support/at-most.js";

// A run whose process keeps dying may be the cause, or only its neighbour. Running it alone tells which.

/** Of the takeovers in a row that finish no step, how many run beside other runs, and how many are allowed in all. */
const SHARED_TAKEOVERS = 2;
const MOST_TAKEOVERS = 4;
/** How long a suspect waits for the other runs to end, and then holds new ones back. */
const ALONE_MS = 30_000;

/** The runs at work in any worker of this process, since those all die together. */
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
