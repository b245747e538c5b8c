import { executionOf, messageOf, type Execution, type FlowEvent, type Listener } from "../internal.js";
import { isNodeError, nameAndMessage, originalOf } from "./errors.js";

export type EventOf<Type extends FlowEvent["type"]> = Extract<FlowEvent, { type: Type }>;
/** Something that happens within a span. */
export type SpanEvent = EventOf<"node:retry" | "node:fallback" | "emit" | "model:call" | "tool:call">;
/** The event that ends a span. A cancelled span has none. */
export type EndEvent = EventOf<"run:end" | "node:end" | "node:error" | "item:end" | "item:error">;
/** What opens a span. An item has no start event, so a call of its hook may open it. */
export type StartEvent = FlowEvent | { type: "hook"; node: string; runId: number; time: number };

export type SpanKind = "run" | "flow" | "batch" | "node" | "item";

/** The status of a run, node or item. */
export type Status = "running" | "succeeded" | "failed" | "cancelled" | "paused";

/** How far a batch has come. */
export type Progress = Omit<EventOf<"item:end">, keyof FlowEvent | "index" | "attempts" | "durationMs">;

/** The message of what was first thrown, since an agent passes its loop's error on without the `NodeError` round it. */
const causeOf = (error: unknown): string => messageOf(originalOf(error));

/** A run, one execution of a node, or one item of a batch. `data` is the observer's own. */
export class Span<Data> {
  data!: Data;
  readonly depth: number;
  /** It calls `exec`, as opposed to only holding other spans. */
  readonly isWork: boolean;
  end: number | undefined = undefined;
  status: Status = "running";
  error: unknown = undefined;
  hasFallenBack = false;
  /** Whether the failure began here, as opposed to propagating from a span inside it. */
  isRootCause = false;
  /** Its failure went along an error edge. */
  isCaught = false;
  /** Set only if an edge is wired to it, since any other string may be the flow's private result. */
  action: string | undefined = undefined;
  /** The nodes that it led to. Unset if it left by no edge, as a DAG's failed step does. */
  next: readonly string[] | undefined = undefined;
  /** The message of the latest failure inside it. Messages are compared, since stored errors are copies. */
  innerFailure: string | undefined = undefined;
  /** The spans in its current attempt that failed or were cancelled, with nothing to handle that. */
  unhandled: Span<Data>[] | undefined = undefined;
  /** The attempt that started it has been retried, as when one of two runs in a `Promise.all` fails first. */
  isAbandoned = false;
  /** It is a nested DAG with a failed step. Its own error then differs from the step's, but is not a new failure. */
  hasFailedStep = false;
  /** A durable run stopped while it was open, so its next `node:start` continues this span. */
  isSuspended = false;
  /** For a batch: the counts at the latest end of an item. */
  progress: Progress | undefined = undefined;
  /** For a batch: a bit for each item that has succeeded, so that a late event does not reopen it. */
  private doneItems: number[] | undefined = undefined;
  /** An array, with each child's index in `position`, since a `Set` makes a traced step a tenth slower. */
  openChildren: Span<Data>[] | undefined = undefined;
  position = -1;
  /** It waits for a limiter or, if it only holds other spans, all that are open do. */
  private isQueued = false;
  private queuedChildren = 0;
  private queuedMs = 0;
  private queuedUntil = 0;

  constructor(
    readonly kind: SpanKind,
    readonly name: string,
    readonly path: string,
    readonly parent: Span<Data> | undefined,
    /** An item has no start event, so until it ends this is the time when it was first seen. */
    public start: number,
  ) {
    this.depth = parent === undefined ? 0 : parent.depth + 1;
    this.isWork = kind === "node" || (kind === "item" && parent?.kind === "batch");
  }

  get durationMs(): number {
    return (this.end ?? this.start) - this.start;
  }

  get workMs(): number {
    return this.durationMs - this.queuedMs;
  }

  /** How long it has waited for limiters, up to `time`. */
  queuedBy(time: number): number {
    return this.queuedMs + (this.isQueued ? Math.max(0, time - this.queuedUntil) : 0);
  }

  /** Starts or ends its wait. Parents follow, but not a hook, which may work while its inner runs wait. */
  queue(isQueued: boolean, time: number): void {
    // eslint-disable-next-line @typescript-eslint/no-this-alias -- nesting can be deeper than the call stack
    for (let span: Span<Data> = this; ; span = span.parent) {
      span.queuedMs = span.queuedBy(time);
      // A cluster's events can come out of order.
      span.queuedUntil = Math.max(span.queuedUntil, time);
      if (span.isQueued === isQueued) return;
      span.isQueued = isQueued;
      if (span.parent === undefined || span.parent.isWork) return;
      span.parent.queuedChildren += isQueued ? 1 : -1;
      isQueued = span.parent.isHeldUp;
    }
  }

  get isHeldUp(): boolean {
    return this.queuedChildren === (this.openChildren?.length || -1);
  }

  /** Notes that it has failed, or falls back, with `error`. */
  noteFailure(error: unknown): void {
    // A batch that fails for its items is not the root cause, even though `failFast: false` gives it its own error.
    const isOfItems = this.kind !== "item" && (this.progress?.failed ?? 0) > 0 && isNodeError(error);
    this.isRootCause ||= !isOfItems && !this.hasFailedStep && causeOf(error) !== this.innerFailure;
  }

  markDone(index: number): void {
    const words = (this.doneItems ??= []);
    words[index >> 5] = (words[index >> 5] ?? 0) | (1 << index);
  }

  isDone(index: number): boolean {
    return ((this.doneItems?.[index >> 5] ?? 0) & (1 << index)) !== 0;
  }

  /** The open spans inside this one, parents first. It does not recurse, since nesting can be deeper than the call stack. */
  openInside(): Span<Data>[] {
    const found: Span<Data>[] = [this];
    for (const { openChildren = [] } of found)
      for (const child of openChildren.toSorted((a, b) => b.start - a.start)) found.push(child);
    return found.slice(1);
  }
}

/** Receives spans. A parent opens before its children, and closes after them. */
export interface Observer<Data> {
  open(span: Span<Data>, event: StartEvent): Data;
  /** `span` is where it happened or, if that has ended, the nearest open span around it. */
  note(span: Span<Data>, event: SpanEvent): void;
  close(span: Span<Data>, event: EndEvent | undefined): void;
  /** `span` ended badly in an attempt that was retried. That counts as the retry, and not as a failure. */
  forgive?(span: Span<Data>): void;
  /** Wraps each hook call. Leave it out unless it is needed, since it slows every step. */
  around?: (span: Span<Data>, call: () => unknown, execution: Execution) => unknown;
}

/** Turns events into a tree of spans. It holds only those that are open. */
export function followSpans<Data>(observer: Observer<Data>): Listener {
  const runs = new Map<number, OpenSpans<Data>>();
  let last: FlowEvent | undefined;
  const listener: Listener = (event) => {
    // A listener of both an inner run and its outer run is given each event twice.
    if (event === last) return;
    last = event.type === "run:end" ? undefined : event;
    let run = runs.get(event.runId);
    if (run === undefined && event.type === "run:start")
      runs.set(event.runId, (run = new OpenSpans(observer)));
    try {
      run?.take(event);
    } finally {
      if (run?.roots.length === 0) runs.delete(event.runId);
    }
  };
  const { around } = observer;
  if (around !== undefined) {
    listener.aroundHook = (call, ctx) => {
      const execution = executionOf(ctx);
      const span = runs.get(execution.run.id)?.spanOf(execution);
      return span === undefined ? call() : around(span, call, execution);
    };
  }
  return listener;
}

/** Bounds the memory of a hook that catches the failures of inner runs for ever. */
const MOST_UNHANDLED = 1000;
const ITEM_NUMBER = /\[(\d+)\]$/;

function isWithin(path: string, outer: string): boolean {
  return path === outer || (path.startsWith(outer) && "/[".includes(path.charAt(outer.length)));
}

/** An attempt's timeout cancels the runs that it started, and a pass's failure cancels the rest of the pass. */
function endsInnerWork({ kind, parent }: Span<unknown>, event: SpanEvent): boolean {
  if (event.type !== "node:retry" && event.type !== "node:fallback") return false;
  return (kind === "item" && parent?.kind !== "batch") || nameAndMessage(event.error).name === "TimeoutError";
}

class OpenSpans<Data> {
  /** Inner runs share their outer run's id, so a listener of only those has several roots. */
  readonly roots: Span<Data>[] = [];
  private readonly byPath = new Map<string, Span<Data>>();

  constructor(private readonly observer: Observer<Data>) {}

  take(event: FlowEvent): void {
    const { path } = event;
    if (event.type === "run:start") {
      if (!this.roots.some((root) => isWithin(path, root.path))) this.open("run", path, undefined, event);
      return;
    }
    const root = this.rootOf(path);
    if (root === undefined) return;
    switch (event.type) {
      case "run:end":
        if (path !== root.path) return;
        this.roots.splice(this.roots.indexOf(root), 1);
        if (event.isReturned) root.innerFailure = causeOf(event.error);
        this.end(root, event.status, event);
        return;
      case "node:start": {
        if (event.kind === "flow" && path === root.path) return;
        const earlier = this.byPath.get(path);
        if (earlier?.isSuspended) earlier.isSuspended = false;
        else {
          if (earlier !== undefined) this.close(earlier, "cancelled", event.time, undefined);
          this.open(event.kind, path, this.spanAt(event.parent, root, event), event);
        }
        return;
      }
      case "node:end":
      case "node:error": {
        let span = this.byPath.get(path);
        // A node can fail without having started, as when it exceeds `maxLoop`.
        if (event.type === "node:error" && path !== root.path)
          span ??= this.open("node", path, this.spanAt(event.parent, root, event), event);
        // A DAG's failed step ends like any node, but with its error.
        const hasFailed = event.type === "node:error" || event.error !== undefined;
        if (span !== undefined) this.end(span, hasFailed ? "failed" : "succeeded", event);
        return;
      }
      case "item:end":
      case "item:error":
        this.endItem(this.spanAt(event.parent, root, event), event);
        return;
      default: {
        const span = this.spanAt(path, root, event);
        if (event.type === "node:queue") {
          if (span.path === path) span.queue(event.isWaiting, event.time);
          return;
        }
        if (event.type === "node:fallback") {
          span.hasFallenBack = true;
          span.noteFailure(event.error);
        }
        if (endsInnerWork(span, event)) this.cutShort(span, "cancelled", event.time);
        this.observer.note(span, event);
        if (event.type !== "node:retry") return;
        for (const child of span.openChildren ?? []) child.isAbandoned = true;
        for (const each of span.unhandled ?? []) this.observer.forgive?.(each);
        span.unhandled = span.innerFailure = undefined;
      }
    }
  }

  spanOf({ path, vertex, run, origin }: Execution): Span<Data> | undefined {
    const root = this.rootOf(path);
    const time = origin.extras.startedAt;
    return root && this.spanAt(path, root, { type: "hook", node: vertex.name, runId: run.id, time });
  }

  private rootOf(path: string): Span<Data> | undefined {
    return this.roots.length === 1 ? this.roots[0] : this.roots.find((root) => isWithin(path, root.path));
  }

  /** The open span at `path`, or else the nearest around it. An item opens when it is first asked for. */
  private spanAt(path: string | undefined, root: Span<Data>, event: StartEvent): Span<Data> {
    if (path === undefined) return root;
    const span = this.byPath.get(path);
    if (span !== undefined || path.length <= root.path.length) return span ?? root;
    const item = ITEM_NUMBER.exec(path);
    const outerPath = path.slice(0, Math.max(0, item?.index ?? path.lastIndexOf("/")));
    const outer = this.spanAt(outerPath, root, event);
    const isNewItem = item !== null && outer.path === outerPath && !outer.isDone(Number(item[1]));
    return isNewItem ? this.open("item", path, outer, event) : outer;
  }

  private open(kind: SpanKind, path: string, parent: Span<Data> | undefined, event: StartEvent): Span<Data> {
    const isCall = event.type === "model:call" || event.type === "tool:call";
    const name = kind === "item" && parent !== undefined ? parent.name : event.node;
    const span = new Span(kind, name, path, parent, event.time - (isCall ? event.durationMs : 0));
    if (parent === undefined) this.roots.push(span);
    else {
      this.byPath.set(path, span);
      span.position = (parent.openChildren ??= []).push(span) - 1;
      if (!parent.isWork) parent.queue(false, event.time);
    }
    span.data = this.observer.open(span, event);
    return span;
  }

  private endItem(batch: Span<Data>, event: EventOf<"item:end" | "item:error">): void {
    const start = event.time - event.durationMs;
    const { done, failed, resumed, resumedFallbacks, total } = event;
    batch.progress = { done, failed, resumed, resumedFallbacks, total };
    if (event.type === "item:end") batch.markDone(event.index);
    let item = batch.openChildren?.length ? this.byPath.get(event.path) : undefined;
    if (item !== undefined) item.start = Math.min(item.start, start);
    else {
      // Most items are first seen when they end, so they skip the list of open spans.
      item = new Span("item", event.node, event.path, batch, start);
      item.data = this.observer.open(item, event);
    }
    this.end(item, event.type === "item:end" ? "succeeded" : "failed", event);
  }

  private end(span: Span<Data>, status: Status, event: EndEvent): void {
    if (status === "failed" && "error" in event) {
      span.error = event.error;
      span.noteFailure(event.error);
      span.isCaught = event.type === "node:error" && (event.isEnd ?? event.next.length > 0);
      if (event.type === "node:end" && span.parent?.kind === "flow") span.parent.hasFailedStep = true;
      if (span.parent && !span.isCaught && !span.isAbandoned) span.parent.innerFailure = causeOf(event.error);
    }
    if ("next" in event && (status === "succeeded" || span.isCaught)) span.next = event.next;
    if (event.type === "node:end" && (span.next?.length || event.isEnd)) span.action = event.action;
    this.close(span, status, event.time, event);
  }

  /** Closes the spans inside `span`. The engine sends no event for work that it cancels. */
  private cutShort(span: Span<Data>, status: Status, time: number): void {
    for (const child of span.openInside().reverse()) this.close(child, status, time, undefined);
  }

  private close(span: Span<Data>, status: Status, time: number, event: EndEvent | undefined): void {
    if (span.openChildren?.length) this.cutShort(span, status === "paused" ? status : "cancelled", time);
    span.end = time;
    span.status = status;
    const { parent, unhandled } = span;
    span.unhandled = span.innerFailure = span.openChildren = undefined;
    span.queue(false, time);
    const siblings = parent?.openChildren;
    if (siblings !== undefined && span.position >= 0) {
      const last = siblings.pop() as Span<Data>;
      if (last !== span) siblings[(last.position = span.position)] = last;
      span.position = -1;
      this.byPath.delete(span.path);
      if (parent?.isWork === false) parent.queue(parent.isHeldUp, time);
    }
    this.observer.close(span, event);
    if (parent === undefined || status === "succeeded" || span.isCaught) return;
    for (const each of [...(unhandled ?? []), span]) {
      if (span.isAbandoned) this.observer.forgive?.(each);
      else if ((parent.unhandled ??= []).length < MOST_UNHANDLED) parent.unhandled.push(each);
    }
  }
}
