import { isMistake, Item, NodeError } from "../internal.js";
import type { Batches } from "./batches.js";
import { callsIn, forgetFailures } from "./call-names.js";
import type { Hooks, Parts } from "./hooks.js";
import { stopsNoOther, type Place } from "./place.js";
import { statesOf, valuesIn } from "./reach.js";

/**
 * Records the failure of a step or item. If an error edge or a batch flow's fallback takes it, the failed hook's
 * writes are kept, as in a plain run. Otherwise they are undone, since the next start calls that hook again.
 */
export class Failures {
  constructor(
    private readonly parts: Parts,
    private readonly hooks: Hooks,
    private readonly batches: Batches,
  ) {}

  /** Returns whether the step starts again, as a question does when its `post` has rejected the answer. */
  record(place: Place, error: unknown): boolean {
    const { log, transaction } = this.parts;
    const { execution, offer, fallback, hook } = place;
    const { isStopped } = execution.scope;
    const isReopened = offer?.refuse !== undefined && !isStopped;
    const isHandled =
      !isReopened && !isStopped && !isMistake(error) && (place.isCaught || fallback !== undefined);
    const resumesAt = leavesFallbackHalfDone(place, error) ? "fallback" : undefined;
    // A fallback that is resumed needs the writes of its `exec`.
    if (hook && (isStopped || resumesAt)) hook.undoAttempt = undefined;
    const hasKept = this.endHook(place, error, isHandled);
    place.offer = undefined;
    if (isReopened) offer.refuse?.(error);
    else if (!isHandled) offer?.putBack?.();
    else if (offer !== undefined) {
      // If the fallback throws too, the next start must give the message to this `post` again.
      if (fallback?.isCaught === false) transaction.holds.add(place, "throws");
      transaction.record(place, () => offer.accept());
    }
    if (execution.scope.isStopped || isReopened) return isReopened;

    // Done now as well as in the record, which is lost if it waits for a section and this failure ends the run.
    if (place.calls) forgetFailures(log, place.frame, resumesAt);
    if (isHandled && fallback) this.skipToFallback(place, fallback, error, hasKept || offer !== undefined);
    this.prepareRepeat(place, resumesAt);
    if (stopsNoOther(execution)) this.batches.fail(place, error);
    if (execution.vertex.onError === undefined || execution instanceof Item)
      transaction.record(place, () => transaction.holds.fail(place, place.keepsFailure, error));
    return false;
  }

  /** A DAG's failed steps stay failed until it has come to its end, or a node has failed the run. A start then repeats them. */
  repeatSteps({ execution, frame: dag }: Place, hasNodeFailed: boolean): void {
    const { log, transaction } = this.parts;
    if (!dag || !execution.definition.adapter?.failureIn || !(hasNodeFailed || dag.has("ended"))) return;
    transaction.attempt(undefined, () => {
      for (const step of dag.list) if (step.has("failure")) log.remove(step, "failure", "result");
      log.remove(dag, "ended");
    });
  }

  /** Keeps or undoes the writes of the hook that has thrown. Returns whether any will be stored. */
  private endHook(place: Place, error: unknown, isKept: boolean): boolean {
    const { transaction } = this.parts;
    const { hook, isInSection, isCaught, fallback } = place;
    if (isInSection && hook?.isPrep && !(isKept && isCaught)) this.hooks.handingOn.keep(place);
    if (isInSection && !isKept && !transaction.undo(place)) transaction.refuse(undefined, error);
    let hasKept = isKept && (isInSection || hook !== undefined) && transaction.keep(place);
    if (hasKept && fallback) hasKept = this.keepForFallback(place, fallback);
    if (isInSection) transaction.leave(isKept);
    if (isInSection || isKept) place.hook = undefined;
    else if (hook)
      transaction.whenClosed(() => transaction.attempt(place, () => this.hooks.undo(hook, error)));
    place.isInSection = false;
    return hasKept;
  }

  /**
   * The fallback must see the failed hook's writes, but if it throws too, the repeated hook must not. So what the pass
   * has made for itself stays stored as it was, and any other write holds up the log. Returns whether there is such a write.
   */
  private keepForFallback(failed: Place, pass: Place): boolean {
    const { run, log, transaction, writes } = this.parts;
    const { heap } = run;
    const { local, frame } = pass;
    const hasChanges = (): boolean => writes.changes({ places: [failed], states: [failed] }).length > 0;
    if (!hasChanges()) return false;
    const outside = valuesIn(heap, { places: [pass] }).filter((value) => value !== local);
    // `ctx.local` is the first thing that a pass stores. An older object may be held by others too.
    const firstId = heap.idOf(local) ?? Infinity;
    heap.forget([local, valuesIn(heap, { places: [failed] })], [outside, statesOf(pass)], firstId);
    transaction.record(failed, () =>
      log.put(frame, "fallbackLocal", transaction.store(pass, local, "ctx.local")),
    );
    if (!hasChanges()) return false;
    if (!pass.isCaught) transaction.holds.add(failed, "throws");
    return true;
  }

  /** Once part of the failed work is stored, a resumed pass must not repeat it, and goes straight to its fallback. */
  private skipToFallback(failed: Place, pass: Place, error: unknown, hasKept: boolean): void {
    const { log, transaction } = this.parts;
    transaction.record(failed, () => {
      if (hasKept || failed.frame?.has("firstId") || failed.frame?.has("error") || pass.frame?.has("error"))
        log.put(pass.frame, "error", transaction.store(failed, error, "error"));
    });
  }

  /** The next start gets a full set of attempts, and calls a `prep` that only read again, so that a fix to it helps. */
  private prepareRepeat(place: Place, resumesAt: "fallback" | undefined): void {
    const { log, transaction } = this.parts;
    const { definition, phase } = place.execution;
    const isDagsEnd = phase === "post" && definition.start && definition.adapter?.failureIn !== undefined;
    const mayPrepAgain = place.mayPrepAgain && place.calls === undefined;
    transaction.record(place, () => {
      const { frame } = place;
      forgetFailures(log, frame, resumesAt);
      if (isDagsEnd) log.put(frame, "ended", true);
      if (mayPrepAgain && !frame?.has("result") && !frame?.child("wait")) log.remove(frame, "prepared");
    });
  }
}

/** New attempts could do again what it has done. A fallback that throws the error that it was given asks for them. */
function leavesFallbackHalfDone({ execution, frame }: Place, error: unknown): boolean {
  if (execution.phase !== "fallback") return false;
  const thrown = error instanceof NodeError && error.path === execution.path ? error.cause : error;
  if (thrown === execution.extras.error) return false;
  const runs = callsIn(frame, "fallback").filter((call) => call.has("lap"));
  return (
    runs.some((run) => run.has("failure") || !run.has("output")) && runs.some((run) => run.has("worked"))
  );
}
