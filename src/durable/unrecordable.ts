// What becomes of a hook whose value cannot be stored: it is repeated, or refused.
import { isCollection, UsageError } from "../internal.js";
import { forgetCalls } from "./call-names.js";
import type { Parts } from "./hooks.js";
import type { Hook, Place } from "./place.js";

/** Whether a hook's value can be recorded. If not, the hook is marked to be repeated, or refused if that is unsafe. */
export function canRecord({ transaction, writes, run }: Parts, hook: Hook): boolean {
  const { place, isPrep } = hook;
  const { execution, fields } = place;
  const { batch, start } = execution.definition;
  const value = isPrep ? execution.prepared : execution.result;
  const isSource =
    isPrep && batch !== undefined && typeof value === "object" && value !== null && !isCollection(value);
  run.names.liveValues = place.liveValues;
  fields?.update(false);
  const { problem, lossy } =
    (isSource ? undefined : run.heap.check(value, isPrep ? "the prepared value" : "the result")) ?? {};
  const obstacle = problem ?? (fields?.stored && run.heap.check({ ...fields.stored }, "this")?.problem);
  // No hook gets the error of a DAG step that fails the whole run, so its class does not matter.
  const isExact =
    isPrep || lossy === undefined || (place.returnedFailure !== undefined && !place.survivesFailure);
  if (!isSource && obstacle === undefined && isExact) return true;

  const isPlainNode = batch === undefined && start === undefined;
  if (obstacle !== undefined && !isPlainNode && !isSource) throw obstacle;
  // Changes that are stored already, or mixed with others', cannot be left out.
  const hasWritten = (): boolean => {
    if (transaction.holds.has(place) || (place.isInSection && transaction.isMixed)) return true;
    if (isPlainNode)
      return place.calls?.hasWritten === true || writes.changes({ places: [], states: [place] }).length > 0;
    return (
      hook.held.size > 0 ||
      ((place.isInSection || writes.isAlone(hook)) && writes.changes({ places: [place] }).length > 0)
    );
  };
  if ((isPrep || !isPlainNode) && hasWritten())
    throw obstacle && !isSource ? obstacle : isSource ? sourceWrote() : losesClass(lossy as string);
  if (isPrep && obstacle !== undefined && !isSource) {
    place.unrecorded = { obstacle, print: run.heap.fingerprintOfData([value, { ...fields?.stored }]) };
    hook.hasState = place.isAlone;
  }
  hook.isPrep = false;
  place.isWhole = !isSource;
  if (!isPlainNode) {
    writes.release(hook);
    place.hook = undefined;
  }
  return false;
}

/** Refuses a repeated `prep` that gives other data, since the recorded inner runs were started for the old data. */
export function checkSamePrep({ transaction, log }: Parts, place: Place): void {
  const { frame, unrecorded } = place;
  if (!unrecorded || (frame?.text("print") ?? unrecorded.print) === unrecorded.print) return;
  transaction.record(place, () => forgetCalls(log, frame));
  throw new UsageError(
    `${unrecorded.obstacle.message} So its prep has been called again, and has given other data than its inner ` +
      "runs were started for. The next start repeats those too.",
  );
}

export function sourceWrote(path = "the state or a field"): UsageError {
  return new UsageError(
    `its lazy source of items has changed ${path}. A source starts again when the run resumes, so it may change ` +
      "nothing: keep its cursor in a local variable, write in an earlier node or in post, or return an array.",
  );
}

export function losesClass(path: string): UsageError {
  return new UsageError(
    `${path} is an error that would not come back as it is. List its class in the option classes, or keep only its message.`,
  );
}
