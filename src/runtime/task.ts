import { taskRequests, type Group } from "./group.js";
import { failPass, failStep, resumePass, resumeStep, type Work } from "./lifecycle.js";

/** How many tasks are on the call stack, because hooks have started runs. */
export const tasks = { onStack: 0 };

/**
 * One line of execution. It is the only place where synchronous and asynchronous work differ: a value goes
 * straight on, and a promise is waited for. Work hands over to other work by returning it, so nesting costs no
 * call stack. Only its own promises resume a task, so it keeps its caller's async context.
 */
export class Task {
  private onValue: ((value: unknown) => void) | undefined = undefined;
  private onError: ((error: unknown) => void) | undefined = undefined;

  constructor(private work: Work) {}

  static for(group: Group): Task {
    group.hasTaskRequest = false;
    return new Task(group as Work);
  }

  /** Runs this task, and those that it asks for, until each has ended or waits. */
  run(): void {
    // A run that starts inside a hook leaves the outer run's groups alone.
    const outer = taskRequests.length;
    const { onStack } = tasks;
    try {
      tasks.onStack++;
      this.advance(undefined, false);
      while (taskRequests.length > outer) Task.for(taskRequests.pop() as Group).advance(undefined, false);
    } finally {
      tasks.onStack = onStack;
    }
  }

  /** Has the present work resumed with the promise's value, or failed with its reason. */
  waitFor(promise: PromiseLike<unknown>): undefined {
    if (this.onValue === undefined) this.bindCallbacks();
    void (promise instanceof Promise ? promise : Promise.resolve(promise)).then(this.onValue, this.onError);
  }

  private advance(value: unknown, isError: boolean): void {
    for (let work: Work | undefined = this.work; work !== undefined;) {
      const current: Work = (this.work = work);
      try {
        if (isError) work = this.fail(current, value);
        else if (current.kind === "step") work = resumeStep(current, value, this);
        else work = current.kind === "pass" ? resumePass(current) : current.resume(value, this);
        value = undefined;
        isError = false;
      } catch (error) {
        // What does not recover from an error passes it to whatever it is part of.
        if (isError) work = outerOf(current, error);
        value = error;
        isError = true;
      }
    }
  }

  private fail(work: Work, error: unknown): Work | undefined {
    if (work.kind === "step") return failStep(work, error, this);
    return work.kind === "pass" ? failPass(work, error) : work.fail(error, this);
  }

  // Apart from `waitFor`, since a function that makes closures pays for them on every call.
  private bindCallbacks(): void {
    // V8 puts an arrow that is assigned straight to a property in the old generation, where it keeps the run alive.
    const onValue = (value: unknown): void => this.resume(value, false);
    const onError = (error: unknown): void => this.resume(error, true);
    this.onValue = onValue;
    this.onError = onError;
  }

  /** `run` for a promise's callback, under which no other task can be. */
  private resume(value: unknown, isError: boolean): void {
    tasks.onStack = 1;
    this.advance(value, isError);
    while (taskRequests.length > 0) Task.for(taskRequests.pop() as Group).advance(undefined, false);
    tasks.onStack = 0;
  }
}

function outerOf(work: Work, error: unknown): Work | undefined {
  if (work.kind === "pass" || work.kind === "pool") return work.parent as Work;
  if (work !== work.run.root) return work.owner as Work;
  work.run.stop(error);
  return undefined;
}
