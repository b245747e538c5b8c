// How a run moves. Each function takes one piece of work as far as it can go, and returns the work that its task
// goes on with. It returns nothing when the task has ended, or waits and will come back to the same work.
import { FlowError, isMistake } from "../common/errors.js";
import { isThenable } from "../common/time.js";
import { isGoto } from "../graph/goto.js";
import { DEFAULT_HOOKS, usedDefaultPost } from "../graph/hooks.js";
import type { Vertex } from "../graph/plan.js";
import { edgesTaken } from "../graph/route.js";
import { callHook, journaled, retry, startWork } from "./attempt.js";
import type { Step } from "./execution.js";
import { throwIfMisused } from "./field-guard.js";
import type { Item } from "./item.js";
import { TIMED_OUT } from "./journal.js";
import { park, Pass } from "./pass.js";
import type { Pool } from "./pool.js";
import type { Task } from "./task.js";

/** Told apart by `kind`, which is faster than `instanceof`. */
export type Work = Step | Item | Pass | Pool;
export type Next = Work | undefined;

/** Where a step goes on when its task comes back to it. */
export const enum Stage {
  Start,
  Prep,
  Prepared,
  Work,
  FirstAttempt,
  Retries,
  Queue,
  Post,
  Route,
}

const { prep: defaultPrep, post: defaultPost } = DEFAULT_HOOKS;

/**
 * Runs a step's prep, exec and post. `value` is what the step has just awaited. Nothing waits between a post
 * and the next step's prep, so no other post can come between them.
 */
/* eslint-disable no-fallthrough, @typescript-eslint/unbound-method -- each stage leads into the next; a hook is looked up once */
export function resumeStep(step: Step, value: unknown, task: Task): Next {
  const { run, instance } = step;
  const { definition } = step.vertex;
  switch (step.stage) {
    case Stage.Start:
      if (run.isDraining && !(step.extras.isDrained = run.journal?.mustPrep(step) === true))
        return task.waitFor(run.drain(step.owner));
      if (!begin(step)) return leave(step);

    case Stage.Prep: {
      const { prep } = instance;
      step.throwIfStopped();
      value = step.params;
      if (prep !== defaultPrep) {
        if (run.lock.holder !== undefined) return waitAt(Stage.Prep, step, task, run.lock.wait(step, true));
        value = run.isWrapped ? callWrapped(step, "prep") : prep.call(instance, run.shared, step);
        if (isThenable(value)) return awaitHook(Stage.Prepared, step, task, value);
      }
    }

    case Stage.Prepared: {
      step.prepared = value;
      if (definition.batch !== undefined || definition.start !== undefined) {
        step.stage = Stage.Queue;
        return definition.startPool ? (definition.startPool(step) as Pool) : startPass(step);
      }
      if (step.madeExtras?.isDrained) return task.waitFor(run.drain(step.owner));
      step.phase = "exec";
      const turn = run.isSync ? undefined : run.timeSlice.due();
      if (turn !== undefined) return waitAt(Stage.Work, step, task, turn);
    }

    case Stage.Work:
      step.stage = Stage.FirstAttempt;
      value = startWork(step);
      if (isThenable(value)) return task.waitFor(value);

    case Stage.FirstAttempt:
    case Stage.Retries:
      step.result = value;

    case Stage.Queue:
      step.stage = Stage.Queue;
      step.phase = "post";
      if (step.owner.kept !== undefined && instance.post !== defaultPost) {
        const pass = park(step);
        if (pass !== undefined) return pass;
      }
      step.stage = Stage.Post;
      throwIfMisused(instance);
      // A flow's post follows that of its last node at once, so it skips the lock's queue.
      if (run.lock.isBusy && !run.isSync && !definition.start && instance.post !== defaultPost)
        return task.waitFor(run.lock.wait(step));

    case Stage.Post: {
      const { post } = instance;
      step.throwIfStopped();
      step.isChoosing = post !== defaultPost;
      if (step.isChoosing || run.journal !== undefined) {
        if (run.lock.holder !== undefined) return task.waitFor(run.lock.wait(step));
        (step.held = run.lock).take(step);
      }
      if (definition.isWait && step.result === TIMED_OUT) value = timeOut(step);
      else if (step.isChoosing) {
        value = run.isWrapped
          ? callWrapped(step, "post")
          : post.call(instance, run.shared, step.prepared, step.result, step);
        if (isThenable(value)) return awaitHook(Stage.Route, step, task, value);
      } else value = step.result;
    }

    default:
      route(step, value);
      return leave(step);
  }
}

/* eslint-enable no-fallthrough, @typescript-eslint/unbound-method */

export function failStep(step: Step, thrown: unknown, task: Task): Next {
  const { run, vertex } = step;
  if (step.stage === Stage.FirstAttempt) {
    step.stage = Stage.Retries;
    try {
      const value = retry(step, thrown);
      if (isThenable(value)) return task.waitFor(value);
      step.result = value;
      step.stage = Stage.Queue;
      return step;
    } catch (error) {
      thrown = error;
    }
  }
  const error = step.failure(thrown);
  const edges = isMistake(error) || step.scope.isStopped ? undefined : vertex.onError;
  run.emitter?.stepFailed(step, error, edges);
  const isRepeated = run.journal?.end(step, { error });
  unlock(step);
  step.stage = Stage.Start;
  if (isRepeated) return step;
  if (edges === undefined) {
    step.retireSignal();
    throw error;
  }
  step.result = error;
  step.returned = undefined;
  step.edges = edges;
  const next = leave(step);
  step.scope.stop(new FlowError(`Cancelled, since ${step.path} has failed.`));
  return next;
}

/** Gives a task of the pass the next step that may start. When all branches have ended, the flow goes on. */
export function resumePass(pass: Pass): Next {
  const { branches } = pass;
  if (pass.hasFailed) return undefined;
  if (branches !== undefined) {
    if (branches.startable.length === 0) {
      if (pass.failure !== undefined && pass.busy === 1) throw pass.failure.error;
      if (!pass.retire()) return undefined;
      if (branches.joins.breakTie()) pass.busy++;
      else pass.finishBranches([...branches.ends.values()]);
    }
    const step = branches.startable.pop();
    pass.fill();
    if (step !== undefined) return step;
  }
  pass.close();
  return pass.parent as Work;
}

export function failPass(pass: Pass, error: unknown): Next {
  const hasOthers = pass.busy > 1 || pass.branches?.startable.length;
  if (pass.hasFailed || !hasOthers || !pass.outlastsFailure || isMistake(error) || pass.scope.isStopped)
    return pass.giveUp(error);
  pass.failure ??= { error };
  return pass;
}

function waitAt(stage: Stage, step: Step, task: Task, promise: PromiseLike<unknown>): undefined {
  step.stage = stage;
  task.waitFor(promise);
}

/** Refuses a promise from a synchronous class. `callWrapped` has done that already, and its promise may be the journal's. */
function awaitHook(stage: Stage, step: Step, task: Task, promise: PromiseLike<unknown>): undefined {
  const isAllowed = step.vertex.definition.isAsync || step.run.isWrapped;
  waitAt(stage, step, task, isAllowed ? promise : step.checked(promise));
}

export function startPass(flow: Step | Item): Work {
  const pass = new Pass(flow);
  return flow.run.journal?.resume(pass)
    ? pass
    : pass.stepAt(pass.plan.vertices[0] as Vertex, flow.arrivals, undefined);
}

/** Tells whether the step's hooks are to be called. */
function begin(step: Step): boolean {
  const { run, vertex } = step;
  if (step.madeExtras?.refusal !== undefined) throw step.madeExtras.refusal;
  const standIn = vertex.definition.adapter?.bypass?.(step);
  if ((run.emitter ?? run.journal) !== undefined || standIn !== undefined) step.throwIfStopped();
  if (standIn !== undefined) step.edges = edgesTaken(vertex, (step.result = step.returned = standIn), false);
  else {
    step.phase = "prep";
    run.emitter?.stepStarted(step);
  }
  run.journal?.begin(step);
  return standIn === undefined;
}

function callWrapped(step: Step, hook: "prep" | "post"): unknown {
  const { instance, run } = step;
  const call = (): unknown =>
    hook === "prep"
      ? instance.prep(run.shared, step)
      : instance.post(run.shared, step.prepared, step.result, step);
  return journaled(step, hook, () => callHook(step, call));
}

function timeOut(step: Step): string {
  step.result = undefined;
  step.isChoosing = true;
  return "timeout";
}

function route(step: Step, returned: unknown): void {
  const { vertex } = step;
  const { start, batch, isWait } = vertex.definition;
  if (start !== undefined && step.isChoosing && usedDefaultPost.delete(step.instance))
    step.isChoosing = false;
  const isChoosing = (step.isChoosing ||= !Object.is(returned, step.result));
  // By default, a flow hands on its last node's action.
  if (!isChoosing && start !== undefined && !batch) returned = step.returned;
  step.phase = "route";
  step.returned = returned;
  // An answer or message is plain data, and no action, if the only labelled edge is "timeout".
  const isData = isWait && !isChoosing && vertex.labelled?.size === 1 && vertex.labelled.has("timeout");
  step.edges = edgesTaken(vertex, isData ? undefined : returned, isChoosing || (isGoto(returned) && !start));
}

function leave(step: Step): Next {
  const { run, owner } = step;
  unlock(step);
  if (run.emitter !== undefined && step.edges !== step.vertex.onError) run.emitter.stepEnded(step);
  const next = owner.advance(step);
  run.journal?.end(step);
  step.retireSignal();
  if (step === run.root) finishRun(step);
  return next;
}

function finishRun(root: Step): void {
  const { run } = root;
  if (run.journal === undefined || run.parent === undefined) return run.finish();
  run.journal.stored(root).then(
    () => run.finish(),
    (error: unknown) => run.stop(error),
  );
}

function unlock(step: Step): void {
  step.held?.release();
  step.held = undefined;
}
