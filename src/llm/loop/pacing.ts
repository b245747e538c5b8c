import { limiterOf, queued, TimedAttempt, type Execution } from "../../internal.js";

/** Gives a promise if a step of the loop has to wait before its request or tool call. */
export type Pacing = (step: Execution, isRequest: boolean) => PromiseLike<unknown> | undefined;

/**
 * Applies an agent node's `limiter` to each request of one attempt, and a durable run's drain to each step. A plain
 * run would lose the conversation, so its drain lets the loop end.
 */
export function pacingOf(node: Execution): Pacing {
  const { run } = node;
  // The attempt has taken the first request's slot.
  let requests = 0;
  return (step, isRequest) => {
    if (run.journal && run.isDraining) return run.drain(step.owner);
    const asked = isRequest && requests++ > 0 ? slotOf(node) : undefined;
    const slot = asked && queued(step, queued(node.origin, asked));
    return slot && run.journal ? run.unlessDrained(step, slot) : slot;
  };
}

/** As for the attempt's own slot, the wait does not count toward `timeoutMs`. Of waits that overlap, only the first does that. */
function slotOf(node: Execution): PromiseLike<unknown> | undefined {
  const slot = limiterOf(node)?.acquire(node.signal);
  if (slot === undefined || !(node instanceof TimedAttempt) || node.deadline === Infinity) return slot;
  const leftMs = node.deadline - performance.now();
  node.setDeadline(Infinity);
  return Promise.resolve(slot).then(
    () => node.scope.isStopped || node.setDeadline(performance.now() + leftMs),
  );
}
