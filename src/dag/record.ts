import { setOwn, UsageError, type Arrival } from "../internal.js";
import { storable } from "../support/storable.js";
import type { DagResult, StepResult } from "./types.js";

/**
 * A step's outcome, linked to the records of its dependencies. Records are passed along the edges and are the DAG's
 * only state, so a durable run restores its progress by replaying them.
 */
export class StepRecord {
  constructor(
    readonly id: string,
    /** The step's index in the list at the time that it ran. */
    readonly position: number,
    readonly status: StepResult["status"],
    /** The output, the error or, for a skipped step, the id of the step that failed. */
    readonly value: unknown,
    readonly attempts: number,
    readonly durationMs: number,
    readonly dependencies: readonly StepRecord[],
  ) {}
}

storable("DagStepRecord", StepRecord, { isImmutable: true });

export function recordsIn(arrivals: Arrival | Arrival[]): StepRecord[] {
  return Array.isArray(arrivals)
    ? arrivals.map(({ data }) => data as StepRecord)
    : [arrivals.data as StepRecord];
}

/** Adds these records and their ancestors to `known`, breadth first. It does not search past one that is there. */
export function addUpstream(
  known: Map<string, StepRecord>,
  records: readonly StepRecord[],
): Map<string, StepRecord> {
  const lists = [records];
  for (const list of lists) {
    for (const record of list) {
      if (!known.has(record.id)) lists.push(record.dependencies);
      known.set(record.id, record);
    }
  }
  return known;
}

export function leftOut(id: string, dependent = "a step"): UsageError {
  return new UsageError(
    `Step "${id}" has been added to the DAG, or to the dependsOn of ${dependent}, at a place that this run had passed. Finish the run with the steps that it had, or start a new one.`,
  );
}

/** The DAG's result, from the records of the steps that nothing depends on. */
export function collect(last: readonly StepRecord[], positions: ReadonlyMap<string, number>): DagResult {
  const records = new Array<StepRecord>(positions.size);
  const ids = [...positions.keys()];
  const unvisited = [last];
  for (let found = unvisited.pop(); found !== undefined; found = unvisited.pop()) {
    for (const record of found) {
      // A run may be resumed with its steps listed in another order.
      const position =
        ids[record.position] === record.id ? record.position : (positions.get(record.id) as number);
      if (records[position] === undefined) unvisited.push((records[position] = record).dependencies);
    }
  }
  const missing = records.findIndex((record: StepRecord | undefined) => record === undefined);
  if (missing >= 0) throw leftOut(ids[missing] as string);
  const outputs = {};
  const steps = records.map(({ id, status, value, attempts, durationMs }): StepResult => {
    if (status === "failed") return { id, status, attempts, durationMs, error: value };
    if (status === "skipped") {
      const skippedReason = `It depends on "${value as string}", which failed.`;
      return { id, status, attempts, durationMs, skippedReason };
    }
    setOwn(outputs, id, value);
    return { id, status, attempts, durationMs };
  });
  return { status: steps.some(({ status }) => status === "failed") ? "failed" : "succeeded", outputs, steps };
}
