import {
  DEFAULT_HOOKS,
  endOf,
  Item,
  Pool,
  Step,
  UsageError,
  type Call,
  type Execution,
  type FlowEvent,
  type Journal,
  type Pass,
  type Wait,
} from "../internal.js";
import { after } from "./after.js";
import { isTracking, NOBODY, runAs } from "./async-context.js";
import { Batches } from "./batches.js";
import { forgetFailures } from "./call-names.js";
import { Calls } from "./calls.js";
import { hasOutcome, noteEnd } from "./end-order.js";
import { Failures } from "./failures.js";
import { checkGraph, kindOf } from "./graph-changes.js";
import { Hooks, type Parts } from "./hooks.js";
import type { Frame } from "./image.js";
import { Instances } from "./instances.js";
import type { LiveValues } from "./names.js";
import { isAloneIn, outlastsFailure, Place, placeOf } from "./place.js";
import { Position } from "./position.js";
import type { Waits } from "./waits.js";

/** What one session of a run starts from. */
export interface Opening {
  liveValues: LiveValues;
  params: object | undefined;
  /** Whether items and DAG steps that have failed are taken up again. */
  repeatsFailed: boolean;
  /** The last session ended with a node's failure, and was not merely interrupted. */
  hasNodeFailed: boolean;
  /** Called before the run's first step. */
  onStart(top: Place): void;
  /** Stores an event that the engine has not sent. */
  onEvent(event: FlowEvent): void;
}

/** Implements the engine's `Journal`, and passes each call on to the class that records and restores that part. */
export class Recorder implements Journal {
  readonly hooks: Hooks;
  readonly position: Position;
  private readonly batches: Batches;
  private readonly failures: Failures;
  private readonly instances: Instances;
  private readonly pools = new WeakMap<Place, Pool>();

  constructor(
    private readonly parts: Parts,
    private readonly waits: Waits,
    private readonly opening: Opening,
  ) {
    this.hooks = new Hooks(parts);
    this.batches = new Batches(parts, opening.repeatsFailed);
    this.failures = new Failures(parts, this.hooks, this.batches);
    this.instances = new Instances(parts);
    this.position = new Position(parts);
    parts.transaction.begin();
  }

  get forkId(): string | undefined {
    return this.parts.run.image.root.text("forkId");
  }

  begin(execution: Step | Item): boolean {
    if (execution.extras.record !== undefined) return false;
    if (execution === execution.run.root) return this.beginRun(execution);
    const outer = placeOf(execution.enclosing as Execution);
    this.parts.run.names.liveValues = outer.liveValues;
    if (execution instanceof Item && this.batches.begin(outer, execution)) return true;
    const place = new Place(execution, outer);
    if (!isTracking && !place.isAlone) throw needsNode("works in parallel");
    if (execution instanceof Item) place.frame = outer.frame?.child(execution.segment);
    else {
      this.position.begin(place, execution);
      this.hooks.handingOn.begin(place);
      this.instances.begin(place);
    }
    return false;
  }

  mustPrep(step: Step): boolean {
    if (!step.definition.start && step.instance.prep === DEFAULT_HOOKS.prep) return false;
    if (!isAloneIn(step, undefined)) return this.hooks.handingOn.follows(step);
    this.hooks.handingOn.stop(step);
    return false;
  }

  resume(group: Pass | Pool): boolean {
    const { run, log, transaction } = this.parts;
    const { parent } = group;
    const place = placeOf(parent);
    run.names.liveValues = place.liveValues;
    if (group instanceof Pool) {
      this.pools.set(place, group);
      this.batches.resume(place, group);
      this.instances.storeAliases(place);
      place.mayPrepAgain = false;
      return false;
    }
    place.mayPrepAgain = false;
    if (this.opening.repeatsFailed) this.failures.repeatSteps(place, this.opening.hasNodeFailed);
    if (outlastsFailure(parent)) group.outlastsFailure = true;
    if (parent instanceof Item) {
      if (!place.frame)
        transaction.record(place, () => (place.frame = log.open(place.outer?.frame, parent.segment)));
      this.instances.openHome(place, group.locals);
      this.instances.begin(place);
      // The pass has failed and some of that is stored, so it goes straight to its fallback.
      if (place.frame?.has("error")) group.giveUp(run.heap.revive(place.frame.stored("error")));
    }
    return this.position.resume(group, place.frame);
  }

  call(execution: Execution, kind: Call, call: () => unknown, key?: string | number): unknown {
    if (kind === "run") return runAs(NOBODY, call);
    const place = placeOf(execution);
    const { run, transaction } = this.parts;
    run.names.liveValues = place.liveValues;
    switch (kind) {
      case "prep":
        return this.hooks.prep(place, call);
      case "work":
        return this.hooks.work(place, call);
      case "backoff":
        return after(place.calls?.leaveRuns(), call);
      case "retry":
        return after(place.calls?.leaveRuns(), () => after(this.endAttempt(place), call));
      case "pull": {
        const pool = this.pools.get(place) as Pool;
        const pull = pool.started > 0 ? call : () => this.hooks.handingOn.whileLent(place, call);
        return this.batches.pull(place, pool, pull);
      }
      case "post":
        this.hooks.enter(place, true);
        this.hooks.handingOn.beginPost(execution);
        execution.throwIfStopped();
        return transaction.untilQuiet(place, transaction.asSection(call));
      case "lock":
        // The prep of a synchronous class is recorded in one piece, with its locked calls.
        if (!execution.definition.isAsync && place.isInSection) return call();
        return transaction.asSection(() => this.callsOf(place).lock(execution, call, key?.toString()));
    }
  }

  note(execution: Execution, key: string, text?: string): string | undefined {
    const { transaction, log } = this.parts;
    const place = placeOf(execution);
    if (text !== undefined) transaction.record(place, () => log.put(place.frame, key, text));
    return text ?? place.frame?.text(key);
  }

  stored(execution: Execution): Promise<void> {
    return Promise.resolve(this.parts.transaction.stored(placeOf(execution)));
  }

  wait(execution: Execution, wait: Wait): Promise<unknown> {
    return this.waits.wait(placeOf(execution), execution, wait);
  }

  end(execution: Step | Item, failure?: { error: unknown }): boolean {
    const place = execution.madeExtras?.record as Place | undefined;
    if (failure && execution instanceof Step && execution.run.isStopped) this.hooks.handingOn.stop(execution);
    if (place === undefined || this.parts.transaction.isOver) return false;
    if (failure !== undefined) return this.failures.record(place, failure.error);
    if (execution instanceof Step) this.finish(place, execution);
    else if (!place.isWhole) {
      this.hooks.checkCalls(place);
      this.batches.finishPass(place);
    }
    return false;
  }

  private endAttempt(place: Place): Promise<void> | undefined {
    const { execution } = place;
    // A DAG step's fallback only reports the failure. The step will run again, so its writes are not kept.
    if (execution.phase === "fallback" && place.repeatsOnFailure) return undefined;
    return this.hooks.keepAttempt(place, (hasWritten) =>
      this.callsOf(place).endAttempt(execution, hasWritten),
    );
  }

  private finish(place: Place, step: Step): void {
    const { transaction, log } = this.parts;
    const { offer } = place;
    // A run that has stopped sends no events, but a step whose `post` was under way is stored, and belongs in its history.
    const event = step.run.isStopped && step.edges !== step.vertex.onError && endOf(step);
    if (event) this.opening.onEvent(event);
    if (!step.isChoosing) this.hooks.handingOn.beginPost(step);
    this.hooks.handingOn.end(place, step);
    // A step without a post of its own may still have writes to store.
    if (!place.isInSection && (place.hook !== undefined || place.isTop)) this.hooks.enter(place, false);
    this.instances.drop(place);
    const failure = step.definition.adapter?.failureIn?.(place.isTop ? step.run.value : step.result);
    const isFailure = failure !== undefined;
    transaction.record(place, () => {
      offer?.accept();
      if (place.isTop) this.finishRun(place, isFailure);
      else if (!isFailure || step.definition.start) this.position.end(place, step);
      else {
        // A failure that could not be stored is repeated in any session, and must not hide that step's questions.
        if (place.frame?.has("result")) log.put(place.frame, "failure", true);
        forgetFailures(log, place.frame);
      }
      if (isFailure) transaction.holds.fail(place, true, failure);
      else transaction.holds.release(place);
    });
    if (place.isInSection) transaction.leave();
    else if (step.edges === step.vertex.onError) transaction.commit();
    place.isInSection = false;
  }

  private callsOf(place: Place): Calls {
    this.hooks.endFirstPart(place);
    if (place.hook === undefined) {
      const error = new UsageError(
        "ctx.lock or parent: ctx was used after the hook had returned, or in a lazy source, which a durable run cannot " +
          "record. Await it in the hook, and have a batch's prep return an array.",
      );
      // Nobody may be listening to the call.
      if (!place.execution.scope.isStopped) this.parts.transaction.refuse(place, error);
      throw error;
    }
    return (place.calls ??= new Calls(this.parts, place, this.hooks));
  }

  /** Begins the top run or an inner one. Returns whether its outcome is recorded already. */
  private beginRun(root: Step): boolean {
    const { run: loaded, log, transaction } = this.parts;
    const { run, definition } = root;
    const { heap, image } = loaded;
    const calls =
      run.parent && run.journal === run.parent.run.journal ? this.callsOf(placeOf(run.parent)) : undefined;
    if (!isTracking && calls !== undefined) throw needsNode("starts an inner run");
    const place = calls?.startRun(root) ?? new Place(root, undefined, this.opening.liveValues);
    if (calls === undefined) {
      place.frame = image.root.child("run") ?? log.open(image.root, "run", "kind", kindOf(definition));
      this.opening.onStart(place);
    } else {
      run.onEnd(({ status, error, isReturned }) =>
        calls.endRun(place, status === "succeeded" || isReturned ? undefined : { error }),
      );
      if (place.frame?.has("kind") && !place.frame.has("output")) {
        checkGraph(loaded.id, definition, place.frame);
        this.position.mayWait(root);
      } else transaction.record(place, () => log.put(place.frame, "kind", kindOf(definition)));
    }
    loaded.names.liveValues = place.liveValues;
    const { frame } = place;
    if (frame && hasOutcome(frame)) {
      const isFailure = !frame.has("output");
      run.value = heap.revive(frame.stored(isFailure ? "failure" : "output"));
      const end = (): void => (isFailure ? run.stop(run.value) : run.finish());
      if (calls === undefined) end();
      else calls.endOrder.add(frame, end);
      return true;
    }
    this.instances.openHome(place, run.locals);
    this.instances.begin(place, calls ? undefined : this.opening.params);
    return run.hasEnded;
  }

  /** Records the output and drops the run's frames. A failed DAG keeps them, so that the next start resumes it. */
  private finishRun(place: Place, isFailure: boolean): void {
    const { log, transaction, run } = this.parts;
    const frame = place.frame as Frame;
    const output = transaction.store(place, place.execution.run.value, "the output");
    if (place.outer === undefined) log.put(run.image.root, "output", output);
    if (isFailure) log.put(frame, "ended", true);
    if (place.outer === undefined && isFailure) return;
    log.put(frame, "output", output);
    noteEnd(log, frame);
    if (isFailure) {
      log.put(frame, "failure", true);
      return;
    }
    for (const child of frame.list) if (child.key !== "objects") log.close(child);
    for (const key of [...frame.values.keys()]) if (!KEPT_AT_THE_END.has(key)) log.remove(frame, key);
  }
}

function needsNode(what: string): UsageError {
  return new UsageError(
    `a durable run that ${what} needs async hooks to tell whose a write is, and this runtime lacks them. Run it on Node.`,
  );
}

const KEPT_AT_THE_END = new Set<unknown>([
  "node",
  "kind",
  "lap",
  "from",
  "ids",
  "shared",
  "input",
  "output",
  "turn",
  "worked",
]);
