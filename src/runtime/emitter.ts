import type { Phase } from "../common/errors.js";
import { isThenable, timestamp } from "../common/time.js";
import { DEFAULT_ACTION } from "../graph/definition.js";
import type { Edge } from "../graph/plan.js";
import { actionOf } from "../graph/route.js";
import type { EventDetails, FlowEvent, ItemDetails, Listener } from "./events.js";
import type { Execution, Step } from "./execution.js";
import type { Item } from "./item.js";

/** Hands a run's events to its listener and to those of the runs round it. A run with no listener has none. */
export class Emitter {
  /** The first thing that the listener threw. */
  failure: { error: unknown } | undefined = undefined;
  /** Whether any listener has an `aroundHook`. */
  readonly wrapsHooks: boolean;
  private hasEnded = false;

  constructor(
    private readonly listener: Listener | undefined,
    private readonly outer: Emitter | undefined,
  ) {
    this.wrapsHooks = listener?.aroundHook !== undefined || outer?.wrapsHooks === true;
  }

  emit<Type extends keyof EventDetails>(source: Execution, type: Type, details: EventDetails[Type]): void {
    const { vertex, path, enclosing, run } = source;
    const event = {
      type,
      node: vertex.name,
      path,
      parent: enclosing?.path,
      runId: run.id,
      time: timestamp(),
    };
    this.deliver(Object.assign(event, details) as FlowEvent, type !== "run:start" && type !== "run:end");
    this.hasEnded ||= type === "run:end";
  }

  // The frequent events are written out whole, which is several times cheaper.

  stepStarted(step: Step): void {
    if (step.extras.isReplayed) return;
    const { run, vertex, enclosing, lap, path } = step;
    const { start, batch } = vertex.definition;
    const time = (step.extras.startedAt = timestamp());
    const kind = start ? "flow" : batch ? "batch" : "node";
    if (!isTopFlow(step))
      this.deliver({
        type: "node:start",
        node: vertex.name,
        path,
        parent: enclosing?.path,
        runId: run.id,
        time,
        kind,
        lap,
      });
  }

  stepEnded(step: Step): void {
    const event = !step.scope.isStopped && endOf(step);
    if (event) this.deliver(event);
  }

  stepFailed(step: Step, error: unknown, edges: readonly Edge[] | undefined): void {
    const next = edges?.map(({ target }) => target.name) ?? [];
    const end = edges?.length === 0 ? ({ isEnd: true } as const) : undefined;
    if (!isTopFlow(step)) step.announce("node:error", { error, next, ...end, durationMs: elapsedMs(step) });
  }

  itemEnded(
    item: Item,
    counts: Pick<ItemDetails, "done" | "failed" | "resumed" | "resumedFallbacks">,
    total: number | undefined,
    failure?: { error: unknown },
  ): void {
    const { run, vertex, enclosing, path, position, attempt, extras } = item;
    const { done, failed, resumed, resumedFallbacks } = counts;
    const time = timestamp();
    const event = {
      type: "item:end" as const,
      node: vertex.name,
      path,
      parent: enclosing?.path,
      runId: run.id,
      time,
      index: position,
      done,
      failed,
      resumed,
      resumedFallbacks,
      total,
      attempts: attempt,
      durationMs: time - extras.startedAt,
    };
    if (!item.scope.isStopped) this.deliver(failure ? { ...event, type: "item:error", ...failure } : event);
  }

  deliver(event: FlowEvent, goesOutward = true): void {
    if (this.hasEnded) return;
    try {
      const returned = this.listener?.(event);
      if (isThenable(returned)) this.watch(returned);
    } catch (error) {
      this.failure ??= { error };
    }
    if (goesOutward) this.outer?.deliver(event);
  }

  around(call: () => unknown, ctx: Execution, phase: Phase): unknown {
    const own = (): unknown =>
      this.listener?.aroundHook ? this.listener.aroundHook(call, ctx, phase) : call();
    return this.outer ? this.outer.around(own, ctx, phase) : own();
  }

  /** Prints a listener's error when the run cannot report it: it has already settled, or has failed for another reason. */
  printFailure(): void {
    if (this.failure) console.error("An onEvent listener threw:", this.failure.error);
  }

  private watch(returned: PromiseLike<unknown>): void {
    returned.then(undefined, (error: unknown) => {
      if (this.failure) return;
      this.failure = { error };
      if (this.hasEnded) this.printFailure();
    });
  }
}

/** The `node:end` event of a step, if it has one. */
export function endOf(step: Step): FlowEvent | undefined {
  const { run, vertex, enclosing, path, extras } = step;
  if (isTopFlow(step) || extras.startedAt === 0) return undefined;
  const time = timestamp();
  const event: FlowEvent = {
    type: "node:end",
    node: vertex.name,
    path,
    parent: enclosing?.path,
    runId: run.id,
    time,
    action: step.isChoosing || vertex.labelled ? actionOf(step.returned) : undefined,
    next: step.edges.map(({ target }) => target.name),
    attempts: step.attempt,
    durationMs: time - extras.startedAt,
  };
  if (vertex.labelled && step.edges.length === 0 && event.action !== DEFAULT_ACTION) event.isEnd = true;
  const { start, adapter } = vertex.definition;
  const error = start === undefined ? adapter?.failureIn?.(step.result) : undefined;
  if (error !== undefined) event.error = error;
  return event;
}

/** A run's top flow has no node events, only `run:start` and `run:end`. */
function isTopFlow({ enclosing, definition }: Step): boolean {
  return enclosing === undefined && definition.start !== undefined;
}

/** The time since an execution started, in a run that has a listener. */
export function elapsedMs({ extras }: Execution): number {
  return extras.startedAt && timestamp() - extras.startedAt;
}
