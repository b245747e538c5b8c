import type { StandardSchemaV1 } from "@standard-schema/spec";
import { describe, TimeoutError, UsageError } from "../common/errors.js";
import { is, NODE_RULES, type NodeOptions, type Rules } from "../common/options.js";
import { checkSchema } from "../common/schema.js";
import { sleep } from "../common/time.js";
import type { AnyParams, Context } from "../graph/context.js";
import { DEFINITION } from "../graph/definition.js";
import { TimedAttempt } from "../runtime/attempt.js";
import { executionOf, type Execution } from "../runtime/execution.js";
import { TIMED_OUT, type Wait } from "../runtime/journal.js";
import type { RunOptions } from "../runtime/run.js";
import { AsyncNode } from "./nodes.js";
import { preset } from "./base-node.js";

/** Options of {@link AskNode}. */
export interface AskOptions<Value = unknown> extends NodeOptions {
  /** Any Standard Schema. What fails it is refused, and `post` gets what it makes of the rest. */
  schema?: StandardSchemaV1<unknown, Value> | undefined;
  /** How long to wait, without limit. After that the `"timeout"` edge is taken, or the node fails. */
  timeoutMs?: number | undefined;
}

/** Options of {@link ReceiveNode}. */
export interface ReceiveOptions<Value = unknown> extends AskOptions<Value> {
  /** The messages that it takes. */
  topic: string;
}

const WAIT_RULES: Rules = {
  ...NODE_RULES,
  timeoutMs: [(value) => typeof value === "number" && value > 0, "more than 0 milliseconds"],
  schema: is.schema,
};

/**
 * Asks a person: `prep` returns the question, and `post` gets the answer as its result. The run option
 * `onAsk` answers in process; a durable run pauses until it is given the answer.
 */
export class AskNode<Shared = unknown, Params = AnyParams, Answer = unknown> extends AsyncNode<
  Shared,
  Params
> {
  static {
    preset(this, "AskNode", { isWait: true, rules: WAIT_RULES });
  }

  /** @hidden */
  declare readonly waitsFor: "answer";

  // eslint-disable-next-line @typescript-eslint/no-useless-constructor -- it widens the options' type
  constructor(options?: AskOptions<Answer>) {
    super(options);
  }

  override exec(question: unknown, ctx: Context<unknown>): Answer | Promise<Answer> {
    return waitFor(executionOf(ctx), "onAsk", question, { question: { value: question } }) as Promise<Answer>;
  }
}

/** Waits for the next message of a topic, which `post` gets as its result. */
export class ReceiveNode<Shared = unknown, Params = AnyParams, Message = unknown> extends AsyncNode<
  Shared,
  Params
> {
  static {
    preset(this, "ReceiveNode", { isWait: true, rules: { ...WAIT_RULES, topic: is.name } });
  }

  /** @hidden */
  declare readonly waitsFor: "message";

  constructor(options: ReceiveOptions<Message>) {
    super(options);
    if (!(this[DEFINITION].options as Partial<ReceiveOptions>).topic)
      throw new UsageError(`${this.name} needs a topic, such as { topic: "paid" }.`);
  }

  override exec(_prepared: unknown, ctx: Context<unknown>): Message | Promise<Message> {
    const execution = executionOf(ctx);
    const { topic } = execution.options as ReceiveOptions;
    return waitFor(execution, "onReceive", topic, { topic }) as Promise<Message>;
  }
}

/** Waits for as many milliseconds as `prep` returns, or until the `Date` that it returns. */
export class SleepNode<Shared = unknown, Params = AnyParams> extends AsyncNode<Shared, Params> {
  static {
    preset(this, "SleepNode", {
      isWait: true,
      rules: { name: is.name, maxLoop: is.count, isolate: is.boolean },
    });
  }

  /** @hidden */
  declare readonly waitsFor: "time";

  // eslint-disable-next-line @typescript-eslint/no-useless-constructor -- it narrows the options' type
  constructor(options?: Pick<NodeOptions, "name" | "maxLoop" | "isolate">) {
    super(options);
  }

  override async exec(time: number | Date, ctx: Context<unknown>): Promise<void> {
    const execution = executionOf(ctx);
    const { run } = execution;
    const until =
      typeof time === "number" ? Date.now() + time : (time as Partial<Date> | undefined)?.getTime?.();
    if (until === undefined || Number.isNaN(new Date(until).getTime()))
      throw new UsageError(`its prep must return milliseconds or a valid Date, not ${describe(time)}.`);
    if (run.journal) await run.journal.wait(execution, { until, check: () => undefined });
    else await run.unlessDrained(execution, sleep(Math.max(0, until - Date.now()), execution.signal));
  }
}

async function waitFor(
  execution: Execution,
  option: "onAsk" | "onReceive",
  argument: unknown,
  subject: Pick<Wait, "question" | "topic">,
): Promise<unknown> {
  const { run, vertex } = execution;
  const { schema, timeoutMs = Infinity } = execution.options as AskOptions;
  const noun = option === "onAsk" ? "answer" : "message";
  const check = (value: unknown): unknown => (schema ? checkSchema(schema, value, noun) : value);
  const value = await (run.journal
    ? run.journal.wait(execution, { ...subject, check, until: Date.now() + timeoutMs })
    : run.isDraining
      ? run.drain(execution.owner)
      : run.unlessDrained(execution, waitInProcess(execution, option, argument, timeoutMs, check), true));
  if (value !== TIMED_OUT || vertex.labelled?.has("timeout")) return value;
  throw new TimeoutError(`No ${noun} came in time: timeoutMs is ${timeoutMs}. To go on, wire on("timeout").`);
}

async function waitInProcess(
  execution: Execution,
  option: "onAsk" | "onReceive",
  argument: unknown,
  timeoutMs: number,
  check: Wait["check"],
): Promise<unknown> {
  let options: RunOptions | undefined;
  for (let run = execution.run as Execution["run"] | undefined; run && !options; run = run.parent?.run)
    if (run.options[option]) options = run.options;
  if (options === undefined) {
    const what = option === "onAsk" ? "answer its question" : "send it a message";
    throw new UsageError(
      `nobody can ${what}. Pass the run option ${option}, or use durable() and wait outside post and ctx.lock.`,
    );
  }
  const ask = (ctx: Execution): unknown => options[option]?.(argument as string, ctx as Context);
  if (timeoutMs === Infinity) return check(await ask(execution));

  // A ctx of its own, so that the callback's signal fires at the timeout.
  const ctx = new TimedAttempt(execution);
  const timer = new AbortController();
  ctx.scope.watch(() => timer.abort());
  try {
    const value = await Promise.race([ask(ctx), sleep(timeoutMs, timer.signal).then(() => TIMED_OUT)]);
    if (value !== TIMED_OUT) return await check(value);
    ctx.scope.stop(new TimeoutError(`The wait timed out: timeoutMs is ${timeoutMs}.`));
    return value;
  } finally {
    timer.abort();
    ctx.scope.leaveParent();
  }
}
