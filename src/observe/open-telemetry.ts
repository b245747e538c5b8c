import type * as Api from "@opentelemetry/api";
import { checkOptions, is, objectWith, type Listener, type Rules } from "../internal.js";
import type { CarryingListener } from "../support/carrier.js";
import { loadPeer } from "../support/peer.js";
import { nameAndMessage, stackOf } from "./errors.js";
import { followSpans } from "./spans.js";
import type { EndEvent, EventOf, Observer, Span, SpanEvent } from "./spans.js";

/** Options of {@link openTelemetry}. */
export interface OpenTelemetryOptions {
  /** An OpenTelemetry `Tracer`. Default: the global provider's tracer named "flow-nodes". */
  // Not the API's own type, or users without that package could not compile against this entry.
  tracer?: { startSpan(name: string, ...rest: never[]): unknown } | undefined;
  /** Makes a span for each batch item. Default true. Without them, an item's calls go under its batch. */
  items?: boolean | undefined;
}

interface Exported {
  /** Unset for an item until its first hook or its end event gives its start time. */
  target: Api.Span | undefined;
  /** The events that came before there was a `target`. */
  waiting?: SpanEvent[];
}

const RULES: Rules = { tracer: objectWith("startSpan", "an OpenTelemetry Tracer"), items: is.boolean };
const MOST_WAITING = 1000;

/**
 * Resolves to a listener that makes nested OpenTelemetry spans of runs, nodes, items, model calls and tool
 * calls. A run's span is a child of the span that is active where `run` is called, and a node's span is active
 * in its hooks. Needs `@opentelemetry/api`.
 *
 * @example
 * const onEvent = await openTelemetry();
 * await flow.run(shared, { onEvent });
 */
export async function openTelemetry(options?: OpenTelemetryOptions): Promise<Listener> {
  checkOptions("openTelemetry()", options, RULES);
  const api = await loadPeer(() => import("@opentelemetry/api"), "@opentelemetry/api");
  const tracer = (options?.tracer as Api.Tracer | undefined) ?? api.trace.getTracer("flow-nodes");
  const { context, propagation, ROOT_CONTEXT } = api;
  const listener: CarryingListener = followSpans(new Exporter(api, tracer, options?.items ?? true));
  listener.inject = () => {
    const carrier = {};
    propagation.inject(context.active(), carrier);
    return carrier;
  };
  listener.within = (carrier, call) => context.with(propagation.extract(ROOT_CONTEXT, carrier), call);
  return listener;
}

class Exporter implements Observer<Exported> {
  constructor(
    private readonly api: typeof Api,
    private readonly tracer: Api.Tracer,
    private readonly hasItems: boolean,
  ) {}

  open(span: Span<Exported>, event: { runId: number }): Exported {
    const target = span.kind === "item" ? undefined : this.start(span);
    if (span.kind === "run") target?.setAttribute("flow_nodes.run.id", event.runId);
    return { target };
  }

  readonly around = (span: Span<Exported>, call: () => unknown): unknown =>
    this.api.context.with(this.within(this.targetOf(span)), call);

  note(span: Span<Exported>, event: SpanEvent): void {
    if (event.type === "emit") return;
    const { data } = span;
    if (data.target === undefined && this.hasItems && (data.waiting?.length ?? 0) < MOST_WAITING)
      (data.waiting ??= []).push(event);
    else this.write(this.targetOf(span), event);
  }

  close(span: Span<Exported>, event: EndEvent | undefined): void {
    const target = this.targetOf(span);
    if (span.kind === "item" && !this.hasItems) {
      if (span.status === "failed" && span.isRootCause) this.record(target, span.error, span.end as number);
      return;
    }
    target.setAttribute("flow_nodes.status", span.status);
    if (event !== undefined && "attempts" in event)
      target.setAttribute("flow_nodes.attempts", event.attempts);
    if (span.next?.length)
      target.setAttributes({ "flow_nodes.action": span.action, "flow_nodes.next": [...span.next] });
    if (span.progress !== undefined) {
      const { done, failed } = span.progress;
      target.setAttributes({ "flow_nodes.items.done": done, "flow_nodes.items.failed": failed });
    }
    if (span.status === "failed") this.fail(target, span.error, span.isRootCause, span.end as number);
    target.end(hrTime(span.end as number));
  }

  private targetOf(span: Span<Exported>): Api.Span {
    const { data, parent } = span;
    if (data.target !== undefined) return data.target;
    if (!this.hasItems && parent !== undefined) return this.targetOf(parent);
    const target = (data.target = this.start(span));
    for (const event of data.waiting ?? []) this.write(target, event);
    data.waiting = undefined;
    return target;
  }

  private start({ kind, name, path, parent, start }: Span<Exported>): Api.Span {
    const attributes = { "flow_nodes.kind": kind, "flow_nodes.node": name, "flow_nodes.path": path };
    const context = parent === undefined ? this.api.context.active() : this.within(this.targetOf(parent));
    const title = kind === "item" ? `${name} item` : name;
    return this.tracer.startSpan(title, { attributes, startTime: hrTime(start) }, context);
  }

  private within(parent: Api.Span): Api.Context {
    return this.api.trace.setSpan(this.api.context.active(), parent);
  }

  private write(target: Api.Span, event: SpanEvent): void {
    if (event.type === "model:call" || event.type === "tool:call") this.writeCall(target, event);
    else if (event.type !== "emit") {
      const { name, message } = nameAndMessage(event.error);
      const isRetry = event.type === "node:retry";
      const attributes = {
        "exception.type": name,
        "exception.message": message,
        "flow_nodes.attempt": isRetry ? event.attempt : event.attempts,
        ...(isRetry && { "flow_nodes.wait_ms": event.waitMs }),
      };
      target.addEvent(isRetry ? "retry" : "fallback", attributes, hrTime(event.time));
    }
  }

  private writeCall(parent: Api.Span, event: EventOf<"model:call" | "tool:call">): void {
    const { CLIENT, INTERNAL } = this.api.SpanKind;
    const isTool = event.type === "tool:call";
    const operation = isTool ? "execute_tool" : (event.operation ?? "chat");
    const details = isTool ? { "gen_ai.tool.name": event.tool } : modelAttributes(event);
    const attributes = { "gen_ai.operation.name": operation, ...details };
    const [name, kind] = [`${operation} ${isTool ? event.tool : event.model}`, isTool ? INTERNAL : CLIENT];
    const startTime = hrTime(event.time - event.durationMs);
    const call = this.tracer.startSpan(name, { kind, attributes, startTime }, this.within(parent));
    if (event.error !== undefined) this.fail(call, event.error, true, event.time);
    call.end(hrTime(event.time));
  }

  private fail(target: Api.Span, error: unknown, isRootCause: boolean, time: number): void {
    const { name, message } = nameAndMessage(error);
    target.setStatus({ code: this.api.SpanStatusCode.ERROR, message });
    target.setAttribute("error.type", name);
    if (isRootCause) this.record(target, error, time);
  }

  private record(target: Api.Span, error: unknown, time: number): void {
    target.recordException({ ...nameAndMessage(error), stack: stackOf(error) }, hrTime(time));
  }
}

function modelAttributes({ provider, model, usage }: EventOf<"model:call">): Api.Attributes {
  return {
    "gen_ai.provider.name": provider,
    "gen_ai.request.model": model,
    "gen_ai.usage.input_tokens": usage?.inputTokens,
    "gen_ai.usage.output_tokens": usage?.outputTokens,
  };
}

/** The SDK guesses which clock a bare number is from, and takes a pair as it is. */
function hrTime(time: number): Api.HrTime {
  return [Math.floor(time / 1000), Math.floor((time % 1000) * 1e6)];
}
