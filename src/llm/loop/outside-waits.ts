// A tool may start a run whose `parent` is the hook round the loop, and not the tool's own step. If that run waits
// for a person, the engine sees a tool at work for ever, and a durable run would never pause. So the tool calls in
// flight are counted against the hook's inner runs that wait.
import { Pool, type Execution, type Run } from "../../internal.js";

const POLL_MS = 10;

/** By hook, the calls in flight of its loops. */
const callsOf = new WeakMap<Execution, Set<CallInFlight>>();

/** Runs a tool. Its loop counts as waiting while there is a waiting inner run for each of its calls in flight. */
export async function watchingOutsideWaits<Result>(
  step: Execution,
  work: () => Promise<Result>,
): Promise<Result> {
  const hook = step.run.parent?.origin;
  if (hook === undefined || step.run.journal === undefined) return work();
  const call = new CallInFlight(step);
  const calls = callsOf.get(hook) ?? new Set();
  callsOf.set(hook, calls.add(call));
  hook.extras.onInnerRun = (run) => calls.forEach((each) => each.watch(run));
  try {
    return await work();
  } finally {
    calls.delete(call);
    await call.end();
  }
}

class CallInFlight {
  /** The runs that began during this call, and wait. */
  private readonly waiting = new Set<Run>();
  private timer: ReturnType<typeof setTimeout> | undefined;
  private hasEnded = false;

  constructor(private readonly step: Execution) {}

  watch(run: Run): void {
    const { idling } = run;
    if (idling === undefined) return;
    const release = async (): Promise<void> => {
      if (this.waiting.delete(run)) await this.step.run.rouse();
    };
    run.onEnd(() => void release());
    run.idling = {
      rest: () => {
        idling.rest();
        if (!this.hasEnded) this.waiting.add(run);
        this.check();
      },
      rouse: async () => {
        await Promise.all([release(), idling.rouse()]);
      },
    };
  }

  async end(): Promise<void> {
    this.hasEnded = true;
    if (this.waiting.size === 0) return;
    this.waiting.clear();
    await this.step.run.rouse();
  }

  /** It polls, since nothing tells one pass of a batch that another has ended or come to rest. */
  private check(): void {
    const { step, waiting } = this;
    clearTimeout(this.timer);
    if (waiting.size === 0 || step.scope.isStopped) return;
    const batch = step.enclosing?.owner;
    if ((batch instanceof Pool ? batch.busy : 1) <= waiting.size) step.run.rest();
    this.timer = setTimeout(() => this.check(), POLL_MS);
  }
}
