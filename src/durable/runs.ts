import {
  checkedRoot,
  checkOptions,
  definitionOf,
  is,
  isRecord,
  keepName,
  objectWith,
  RUN_RULES,
  UsageError,
  type NodeFor,
  type OutputOf,
  type RunOptions,
  type Wirable,
} from "../internal.js";
import { flowNameOf } from "./graph-changes.js";
import { checkId, type Setup } from "./access.js";
import type { HeapOptions } from "./codec/index.js";
import { Driver } from "./driver.js";
import { forkRun, type ForkOptions } from "./fork.js";
import { sendMessage, type SendOptions } from "./messages.js";
import { Operator } from "./operator.js";
import type { Store } from "./store.js";
import { getRun, waitForRun, type RunOutcome, type StoredRun } from "./view.js";
import { looksAt, type WaitOptions } from "./watcher.js";
import { WORK_RULES, Worker, type WorkOptions } from "./worker.js";

/** Options of {@link durable}. */
export interface DurableOptions {
  store: Store;
  /** Identifies this flow's runs in the store. Default: made from the names of the flow and its start node. */
  name?: string | undefined;
  /** Classes whose instances are stored by their fields, and come back as instances. */
  classes?: HeapOptions["classes"] | undefined;
  /** Stores `emit` events too, so that `follow` has them. */
  keepEmits?: boolean | undefined;
  /** By step, for a run from release 0.1 whose error asks for it: whether unmatched work is the recorded work or new. */
  unmatched?: Record<string, "same" | "new"> | undefined;
}

/**
 * Makes the runs of an asynchronous node, flow, workflow, DAG or pipeline survive crashes, and wait for people,
 * messages and time.
 *
 * @example
 * const runs = durable(flow, { store: sqliteStore("runs.db") });
 * const { status, questions } = await runs.start("job-42", shared);
 */
export function durable<Shared = unknown, Flow extends Wirable = Wirable>(
  flow: Flow & NodeFor<Shared>,
  options: DurableOptions,
): DurableRuns<Shared, OutputOf<Flow>> {
  return new DurableRuns(setupOf(flow, options));
}

function setupOf(flow: Wirable, options: DurableOptions): Setup {
  checkOptions("durable()", options, {
    store: objectWith("due", "a store with all the methods of Store, such as memoryStore()"),
    name: is.name,
    classes: [Array.isArray, "a list of classes"],
    keepEmits: is.boolean,
    unmatched: [
      (value) => isRecord(value) && Object.values(value).every((each) => each === "same" || each === "new"),
      'an object of steps, each "same" or "new"',
    ],
  });
  const definition = definitionOf(flow);
  const { store, name, classes, keepEmits = false, unmatched } = { ...options } as Partial<DurableOptions>;
  if (store === undefined)
    throw new UsageError("durable() needs a store: durable(flow, { store: memoryStore() }).");
  if (!definition.isAsync)
    throw new UsageError(
      `"${definition.name}" is synchronous, and cannot wait for a store. Put it in an AsyncFlow.`,
    );
  return { flow: definition, name: name ?? flowNameOf(definition), store, classes, keepEmits, unmatched };
}

/** The runs of one flow in one store. Made by {@link durable}. */
export class DurableRuns<Shared = unknown, Output = unknown> extends Operator {
  static {
    keepName(this, "DurableRuns");
  }

  private readonly driver: Driver;

  /** @hidden */
  constructor(private readonly setup: Setup) {
    super(setup);
    this.driver = new Driver(setup);
  }

  /**
   * Starts or resumes the run with this id, or returns it if it is completed. For a workflow, a DAG or a
   * pipeline, pass what its `run` takes.
   */
  async start(id: string, shared?: Shared, options?: RunOptions): Promise<RunOutcome<Shared, Output>> {
    this.check(id, options);
    return (await this.driver.start(id, shared, options ?? {})) as RunOutcome<Shared, Output>;
  }

  /** Answers an open question, and resumes the run. Concurrent answers on this object are all used. */
  async answer(
    id: string,
    questionId: string,
    answer: unknown,
    options?: RunOptions,
  ): Promise<RunOutcome<Shared, Output>> {
    this.check(id, options);
    return (await this.driver.answer(id, questionId, answer, options)) as RunOutcome<Shared, Output>;
  }

  /** Stores a message for the run's `ReceiveNode`s of this topic. A repeated `key` is ignored. */
  async send(id: string, topic: string, message: unknown, options?: SendOptions): Promise<void> {
    await sendMessage(this.setup, () => this.setup.flow, id, topic, message, options);
  }

  /** Starts a worker, which resumes this flow's runs that are due or whose process has died, until it is closed. */
  work(options?: WorkOptions): Worker {
    checkOptions("work()", options, WORK_RULES);
    checkedRoot(this.setup.flow);
    return new Worker(this.setup.store, this.setup.name, this.driver, { ...options });
  }

  /** The run as it is stored, or `undefined` if there is none. */
  get(id: string): Promise<StoredRun<Shared, Output> | undefined> {
    return getRun(this.setup, id);
  }

  /** Waits until the run has ended, or is paused and not due. It does not run the flow. */
  async wait(id: string, options?: WaitOptions): Promise<StoredRun<Shared, Output>> {
    checkOptions("wait()", options, { signal: is.signal, timeoutMs: is.timeout });
    options?.signal?.throwIfAborted();
    return (await waitForRun(this.setup, id, looksAt(this.setup.store, id, options))) as StoredRun<
      Shared,
      Output
    >;
  }

  /** Copies the run `id`, as it was before one of its steps, to a new paused run. */
  fork(id: string, newId: string, options?: ForkOptions<Shared>): Promise<StoredRun<Shared, Output>> {
    return forkRun(this.setup, id, newId, options) as Promise<StoredRun<Shared, Output>>;
  }

  private check(id: string, options: RunOptions | undefined): void {
    checkId(id);
    checkOptions("A durable run", options, RUN_RULES);
    checkedRoot(this.setup.flow);
    // A caller that has left must not fail a run that it has done nothing to.
    options?.signal?.throwIfAborted();
  }
}
