import type { ON_ERROR, Usage } from "../internal.js";
import { addUsage } from "../support/usage.js";
import type { Status } from "./spans.js";

/** What a trace counts, for one node or in all. */
export interface Counts {
  /** Batch items, or passes of a batch flow, that ended, whether they succeeded or failed. */
  items: number;
  retries: number;
  /** Nodes and items that failed after all retries, including those that fell back. Each counts where it began. */
  failures: number;
  /** The failures that went to `execFallback`. */
  fallbacks: number;
  modelCalls: number;
  toolCalls: number;
  usage: Usage;
}

/** An action and the nodes that it led to. */
export type Route = { action: string | typeof ON_ERROR; next: readonly string[] };

/** Nodes that are nested deeper than this, as in a recursive flow, are counted at this depth. */
const DEEPEST = 32;
const MOST_ROUTES = 400;

const COUNTS = ["items", "retries", "failures", "fallbacks", "modelCalls", "toolCalls"] as const;
const NO_USAGE = addUsage();

/** Exact counts for one node, over all of its laps and items. Totals nest as the flows do. */
export class NodeTotals implements Counts {
  private static count = 0;
  /** Ties a report's rows to its graph. */
  readonly id = NodeTotals.count++;
  runs = 0;
  durationMs = 0;
  /** The part of `durationMs` that was spent waiting for limiters. */
  queuedMs = 0;
  items = 0;
  retries = 0;
  failures = 0;
  fallbacks = 0;
  modelCalls = 0;
  toolCalls = 0;
  usage = NO_USAGE;
  /** Its executions that are running or ended without success, by status. */
  running = 0;
  failed = 0;
  paused = 0;
  cancelled = 0;
  /** Its executions whose failure went along an error edge. */
  caught = 0;
  /** Its items that failed or fell back, wherever the failure began. */
  itemsFailed = 0;
  /** The items of its batches that have not ended, as far as that is known. */
  itemsLeft = 0;
  /** How long its executions were open while no process ran their durable run. */
  idleMs = 0;
  isBatch = false;
  /** How many of its spans ended after the trace was full, by outcome. */
  overflow: Record<"failed" | "fellBack" | "other", number> | undefined = undefined;
  children: Map<string, NodeTotals> | undefined = undefined;
  /** The distinct routes that it took. */
  routes: Route[] = [];
  private readonly depth: number;

  constructor(
    readonly name: string,
    readonly parent?: NodeTotals,
  ) {
    this.depth = parent === undefined ? 0 : parent.depth + 1;
  }

  /** Its overall status. One running or failed execution outweighs all that succeeded. */
  get state(): Status | "recovered" {
    const status = (["running", "failed", "paused", "cancelled"] as const).find((each) => this[each] > 0);
    return status ?? (this.failures + this.fallbacks + this.caught > 0 ? "recovered" : "succeeded");
  }

  child(name: string): NodeTotals {
    if (this.depth === DEEPEST) return (this.parent as NodeTotals).child(name);
    let child = (this.children ??= new Map<string, NodeTotals>()).get(name);
    if (child === undefined) this.children.set(name, (child = new NodeTotals(name, this)));
    return child;
  }

  /** The totals of the nodes inside this one, parents first. */
  *descendants(): Generator<NodeTotals> {
    for (const child of this.children?.values() ?? []) {
      yield child;
      yield* child.descendants();
    }
  }

  addRoute(action: Route["action"], next: readonly string[]): void {
    const { routes } = this;
    for (const route of routes) if (route.action === action && areEqual(route.next, next)) return;
    if (routes.length < MOST_ROUTES) routes.push({ action, next });
  }

  addCounts(other: Counts): void {
    for (const count of COUNTS) this[count] += other[count];
    if (other.usage !== NO_USAGE) this.usage = addUsage(this.usage, other.usage);
  }

  /** Adds the counts of `other` and of all within it. */
  merge(other: NodeTotals): void {
    this.runs += other.runs;
    this.durationMs += other.durationMs;
    this.queuedMs += other.queuedMs;
    this.addCounts(other);
    if (other.children === undefined) return;
    for (const child of other.children.values()) this.child(child.name).merge(child);
  }

  counts(): Counts {
    const { items, retries, failures, fallbacks, modelCalls, toolCalls, usage } = this;
    return { items, retries, failures, fallbacks, modelCalls, toolCalls, usage: { ...usage } };
  }
}

function areEqual(a: readonly string[], b: readonly string[]): boolean {
  return a.length === b.length && a.every((name, position) => name === b[position]);
}
