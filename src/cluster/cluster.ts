import * as durable from "../durable/internal.js";
import type {
  FollowOptions,
  ForkOptions,
  HistoryEntry,
  RunOutcome,
  SendOptions,
  StoredEvent,
  StoredRun,
} from "../durable/internal.js";
import { checkOptions, describe, is, keepName, UsageError, type Rules } from "../internal.js";
import { carrierOf } from "../support/carrier.js";
import { Calls, type Submission } from "./calls.js";
import { asClusterError, closed } from "./errors.js";
import type { Site } from "./site.js";
import type { Note } from "./tickets.js";
import type { CloseOptions, ClusterRun, QueueOptions, WaitOptions, WorkOptions } from "./types.js";
import { Worker } from "./worker.js";

const WAIT_RULES: Rules = { signal: is.signal, timeoutMs: is.timeout, onEvent: is.function };
const QUEUE_RULES: Rules = {
  params: is.object,
  input: is.anything,
  timeoutMs: is.timeout,
  onEvent: is.function,
};

/** This process's part in a cluster, as a client, a worker or both. Made by `connect`. */
export class Cluster<Name extends string = string> extends durable.Operator {
  static {
    keepName(this, "Cluster");
  }

  private readonly site: Site;
  private readonly calls: Calls;
  private worker: Worker | undefined;
  private closing: Promise<void> | undefined;

  /** @hidden `site` is a `Site`. That type would make users without BullMQ's types fail to compile. */
  constructor(site: object) {
    super(site as Site);
    this.calls = new Calls((this.site = site as Site));
  }

  /** Makes this process a worker. Resolves once it is taking work, and rejects if the server cannot be reached. */
  work(options?: WorkOptions): Promise<void> {
    if (this.closing) throw closed();
    if (this.worker)
      throw new UsageError("work() has been called already. For more at once, raise its concurrency.");
    this.worker = new Worker(this.site, options);
    return this.worker.started.catch((error: unknown) => {
      this.worker = undefined;
      throw asClusterError(error);
    });
  }

  /**
   * Queues a run, and waits until it completes or pauses. As with `durable`, the same call starts, resumes or
   * returns the run with this id, and `signal` and `timeoutMs` fail it. A run that is under way is joined.
   */
  async start<Shared = unknown>(
    flow: Name,
    id: string,
    shared?: Shared,
    options?: QueueOptions & WaitOptions,
  ): Promise<RunOutcome<Shared>> {
    checkOptions("start()", options, { ...QUEUE_RULES, ...WAIT_RULES });
    return this.calls.wait(id, options, this.starter(flow, id, shared, options));
  }

  /** {@link Cluster.start} without the wait: resolves once the run is stored. */
  async enqueue(flow: Name, id: string, shared?: unknown, options?: QueueOptions): Promise<void> {
    checkOptions("enqueue()", options, QUEUE_RULES);
    await this.calls.submit(id, this.starter(flow, id, shared, options));
  }

  /** Answers an open question, and waits until the run completes or pauses again. */
  async answer<Shared = unknown>(
    id: string,
    questionId: string,
    answer: unknown,
    options?: QueueOptions & WaitOptions,
  ): Promise<RunOutcome<Shared>> {
    checkOptions("answer()", options, { ...QUEUE_RULES, ...WAIT_RULES });
    return this.calls.wait(id, options, this.answerer(id, questionId, answer, options));
  }

  /** {@link Cluster.answer} without the wait. An answer that the node then refuses leaves its question open. */
  async enqueueAnswer(
    id: string,
    questionId: string,
    answer: unknown,
    options?: QueueOptions,
  ): Promise<void> {
    checkOptions("enqueueAnswer()", options, QUEUE_RULES);
    await this.calls.submit(id, this.answerer(id, questionId, answer, options));
  }

  /** Stores a message for the run's `ReceiveNode`s of this topic. One whose `key` the run has had is ignored. */
  async send(id: string, topic: string, message: unknown, options?: SendOptions): Promise<void> {
    const { site } = this;
    const copy = this.copy(message, "the message");
    const send = async () => {
      let flow: string | undefined;
      const flowOf = (row: durable.RunRow) => site.catalog.flows.get((flow = row.flow) ?? "");
      await durable.sendMessage(site, flowOf, id, topic, copy, options);
      return { flow };
    };
    await this.calls.submit(id, send, this.calls.storing.get(id));
  }

  /** The run when it next completes, fails or pauses with nothing due. `signal` and `timeoutMs` end only the wait. */
  async wait<Shared = unknown>(id: string, options?: WaitOptions): Promise<StoredRun<Shared>> {
    checkOptions("wait()", options, WAIT_RULES);
    return this.calls.wait(id, options);
  }

  /** The run's events, stored and new, until it pauses or ends. It follows a call that has not been awaited, too. */
  override async *follow(id: string, options?: FollowOptions): AsyncGenerator<StoredEvent, void> {
    await this.calls.storing.get(id);
    yield* super.follow(id, options);
  }

  override async history(id: string): Promise<HistoryEntry[]> {
    await this.calls.storing.get(id);
    return super.history(id);
  }

  override async cancel(id: string): Promise<boolean> {
    await this.calls.storing.get(id);
    return super.cancel(id);
  }

  /** The run as it is stored, or `undefined` if there is none. */
  get<Shared = unknown>(id: string): Promise<ClusterRun<Shared> | undefined> {
    const get = () => durable.getRun(this.site, id, ({ flow }) => ({ flow }));
    return this.make(get) as Promise<ClusterRun<Shared> | undefined>;
  }

  /** Makes a new paused run, as this one stood before a step. */
  fork<Shared = unknown>(
    id: string,
    newId: string,
    options?: ForkOptions<Shared>,
  ): Promise<StoredRun<Shared>> {
    const fork = () => durable.forkRun(this.site, id, newId, options) as Promise<StoredRun<Shared>>;
    return this.calls.make(fork, this.calls.storing.get(id));
  }

  /** Takes no more work, finishes what is in progress here, and disconnects. Calls that still wait then reject. */
  async close(options?: CloseOptions): Promise<void> {
    checkOptions("close()", options, { timeoutMs: is.wait });
    const timeoutMs = options?.timeoutMs;
    const timer = timeoutMs === undefined ? undefined : setTimeout(() => this.worker?.handOver(), timeoutMs);
    await (this.closing ??= this.shutDown()).finally(() => clearTimeout(timer));
  }

  /** @hidden */
  protected override make<Result>(call: () => Promise<Result>): Promise<Result> {
    return this.calls.make(call);
  }

  private async shutDown(): Promise<void> {
    const { tickets, link } = this.site;
    await this.worker?.stop();
    await this.calls.close();
    await Promise.all([link.close(), tickets.close()]);
  }

  private starter(flow: string, id: string, shared: unknown, options: QueueOptions = {}): Submission {
    const { site } = this;
    if (typeof flow !== "string" || flow === "")
      throw new UsageError(`Expected a flow's name, but got ${describe(flow)}.`);
    if (site.catalog.flows.size > 0 && !site.catalog.flows.has(flow))
      throw new UsageError(site.catalog.unknown(flow, "this process"));
    const request = {
      ...this.requestOf(options),
      shared: this.copy(shared, "shared"),
      input: this.copy(options.input, "input"),
    };
    return async () => {
      const status = await durable.enqueue({ ...site, name: flow }, id, request);
      return { flow: status === "queued" ? flow : undefined };
    };
  }

  private answerer(id: string, questionId: string, answer: unknown, options: QueueOptions = {}): Submission {
    const [value, request] = [this.copy(answer, "the answer"), this.requestOf(options)];
    return async () => {
      const { flow } = await durable.existingRow(this.site.store, id);
      if (flow === undefined)
        throw new UsageError(`Run "${id}" was made outside the cluster. Call start() to give it a flow.`);
      return { flow, receipt: await durable.sendAnswer(this.site, id, questionId, value, request) };
    };
  }

  private requestOf({ params, timeoutMs, onEvent }: QueueOptions): durable.Request {
    const note: Note | undefined = onEvent && {
      follower: this.site.notices.address,
      carrier: carrierOf(onEvent),
    };
    try {
      return { params: this.copy(params, "params"), timeoutMs, note: note && JSON.stringify(note) };
    } catch (error) {
      const [problem = ""] = (error as Error).message.split(", which cannot be stored");
      throw new UsageError(
        `${problem}, which cannot travel to a worker. Give each worker its own: cluster.work({ params }).`,
      );
    }
  }

  /** Copies an argument at once, since the caller may change it while this process connects. */
  private copy<Value>(value: Value, label: string): Value {
    return value === undefined
      ? value
      : (durable.decodeValue(durable.encodeValue(value, label, this.site), this.site) as Value);
  }
}
