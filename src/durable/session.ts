import {
  ListenerError,
  nextTurn,
  NodeError,
  runAsync,
  UsageError,
  type Definition,
  type FlowEvent,
  type Listener,
  type Remote,
  type RunOptions,
} from "../internal.js";
import type { Setup } from "./access.js";
import { actors } from "./async-context.js";
import { encodeError, encodeEvent, failedCall } from "./events.js";
import { LONGEST_PATH, type LogRecord } from "./format.js";
import type { Parts } from "./hooks.js";
import { mailFrom, messagesSeenBy, optionsOf, queuedRequestOf, waitingAnswers, type Mail } from "./inbox.js";
import type { Loaded } from "./load.js";
import { Log } from "./log.js";
import { LiveValues } from "./names.js";
import { noteState, recordStart, settleParams } from "./opening.js";
import type { Place } from "./place.js";
import type { Position } from "./position.js";
import { requestIn } from "./queue.js";
import { checkGraph } from "./graph-changes.js";
import { Recorder } from "./recorder.js";
import { Paused } from "./idle-tracker.js";
import { CancelledError, type Claim, type RunRow, type RunStatus } from "./store.js";
import { Transaction } from "./transaction.js";
import { earliestOf, viewOf, type RunOutcome } from "./view.js";
import { Waits } from "./waits.js";
import { watcherOf } from "./watcher.js";
import { Writes } from "./writes.js";

/** What a session takes besides the run options. */
export interface SessionOptions {
  /** Whether failed items and DAG steps are taken up again. */
  repeatsFailed: boolean;
  /** Its options are those of the answers that it has been offered. */
  isForAnswers?: true;
  /** Only for a worker: how often in a row the run has now been taken over with no step finished. */
  takeovers?: number;
  remote?: Remote;
  /** A cluster worker's params. They are laid over the run's and never stored, since every worker has its own. */
  ownParams?: object;
}

/** One stretch of work on a claimed run: from its stored state to its next pause, failure or end. */
export class Session {
  readonly log: Log;
  readonly waits: Waits;
  /** Whether the live objects are just as they are stored, so that the next call can go on with them. */
  isReusable = false;
  /** Whether the run's pause, failure or end has been stored. */
  isSettled = false;
  /** Whether the run has been found fit to go on. */
  hasBegun = false;
  /** A store that cannot be read is no fault of the run, which is left as a crash would leave it. */
  isCutOff = false;
  private readonly parts: Parts;
  private top: Place | undefined;
  private mail: Mail[] | undefined;
  private wakeAt: number | undefined;
  private isIdle = false;
  private reading: Promise<void> | undefined;
  private ending: FlowEvent | undefined;
  private lacksEmits: true | undefined;
  /** Waits for a limiter are stored with the next other event, so that they cause no write of their own. */
  private readonly unstored: LogRecord[] = [];
  /** Set until a step has ended, so that the params of an answer that was refused do not stay with the run. */
  private restoreParams: (() => void) | undefined;
  /** Why the run has to stop, if that was known before it had started. */
  private early: { reason: unknown } | undefined;

  constructor(
    private readonly setup: Setup,
    readonly run: Loaded,
    private readonly claim: Claim,
  ) {
    const log = (this.log = new Log(claim, run, (error) => this.stop(error)));
    const writes = new Writes(run);
    const transaction = new Transaction(
      run,
      log,
      writes,
      () => this.top as Place,
      (error) => this.stop(error),
    );
    this.parts = { run, log, writes, transaction };
    this.waits = new Waits(this.parts, () => this.readInbox().catch((error: unknown) => this.cutOff(error)));
  }

  /** Whether an answer that is offered now will be taken in this session. */
  get isGoing(): boolean {
    return this.top?.execution.run.hasEnded === false;
  }

  /** `argument` is used only by a new run. */
  async proceed(argument: unknown, given: RunOptions, how: SessionOptions): Promise<RunOutcome> {
    const { run, log, claim } = this;
    const { flow, store } = this.setup;
    const { repeatsFailed, takeovers, remote, ownParams } = how;
    const { root } = run.image;
    const isNew = !root.has("shared");
    const unseen = await this.firstMail();
    checkPlace(run, flow);
    const request = this.waits.chooseRequest(waitingAnswers(run, unseen));
    const { shared: queued = argument, ...options } = optionsOf(
      [queuedRequestOf(run), requestIn(request, run)],
      given,
    );
    const settled = settleParams(run, flow, options.params, ownParams);
    const { params } = settled;
    const liveValues = (run.names.liveValues = new LiveValues(flow, { params }));
    log.hold();
    const { shared, input } = isNew
      ? recordStart(run, log, flow, queued, options)
      : { shared: run.heap.reviveState(root.stored("shared")), input: run.heap.revive(root.stored("input")) };
    this.restoreParams = settled.record(log, how.isForAnswers || request !== undefined);
    const hasNodeFailed = root.has("nodeFailed");
    log.remove(root, "error", "nodeFailed", "output", "request");
    if (takeovers === undefined) log.remove(root, "takeovers");
    else log.put(root, "takeovers", takeovers);
    // Kept for a worker that takes the run over.
    if (takeovers !== undefined && (options.timeoutMs ?? Infinity) < Infinity)
      log.put(root, "timeoutMs", options.timeoutMs as number);
    log.state = this.stateOf("running", undefined);
    log.release();
    this.hasBegun = true;
    this.waits.begin(unseen);

    const unwatch = watcherOf(store).watch(run.id, { onRow: (row) => this.notice(row) });
    const opening = {
      liveValues,
      params,
      repeatsFailed,
      hasNodeFailed,
      onStart: (top: Place) => this.adopt(top),
      onEvent: (event: FlowEvent) => this.storeEvent(event, recorder.position),
    };
    const recorder: Recorder = new Recorder(this.parts, this.waits, opening);
    try {
      // Stores the start and the count of takeovers first, since a hook may crash the process.
      if (claim.run?.status !== "paused" || takeovers !== undefined) await log.stored();
      if (this.early) throw this.early.reason;
      const running = { ...options, input, params, onEvent: this.listener(recorder, options.onEvent, isNew) };
      const journal = run.takeover?.around(recorder, this.parts, this.waits, this.setup) ?? recorder;
      const output = await runAsync(flow, shared, running, { journal, remote }).finally(unwatch);
      return await this.complete(shared, output);
    } catch (error) {
      unwatch();
      return await this.interrupt(recorder, error, shared, isNew, options);
    }
  }

  /** The notes of the queued start and the answers that this session will take up. */
  async notes(): Promise<string[]> {
    const { run } = this;
    const answers = waitingAnswers(run, await this.firstMail());
    return [queuedRequestOf(run), ...answers].flatMap(({ note }) => note ?? []);
  }

  /** Stores the run as failed, in place of going on with it. */
  async giveUp(error: unknown, onEvent: Listener | undefined): Promise<void> {
    const [start, end] = failedCall(this.setup.flow.name, error);
    if (this.run.image.root.has("shared")) Object.assign(start, { isResumed: true });
    this.ending = end;
    await this.end("failed", undefined, error, [encodeEvent(start, this.setup)]);
    for (const event of [start, end]) await onEvent?.(event);
  }

  stop(reason: unknown): void {
    this.early ??= { reason };
    this.top?.execution.run.stop(reason);
  }

  private adopt(top: Place): void {
    const { run } = (this.top = top).execution;
    const pauseIfIdle = async (): Promise<void> => {
      // A failed read loses nothing: an unseen message leaves the paused run due.
      if (this.waits.wantsMessages) await this.readInbox().catch(() => undefined);
      // The post of a branch that an error edge has cancelled may still be midway.
      const { transaction } = this.parts;
      if (transaction.isOpen) await transaction.closed();
      this.waits.wakeDue();
      await nextTurn();
      if (!this.isIdle || run.hasEnded || this.waits.isWaking) return;
      this.wakeAt = earliestOf(this.waits.times);
      const { active, suspended } = this.parts.writes;
      if (run.isDraining) run.goIdle();
      else if ([...active, ...suspended].some(({ id }) => actors.get(id)?.loops)) run.stop(pausedInLoop());
      else run.stop(new Paused("The run is paused."), true);
    };
    run.idling = {
      goIdle: () => {
        this.isIdle = true;
        pauseIfIdle().catch((error: unknown) => this.stop(error));
      },
      wake: () => Promise.resolve(void (this.isIdle = false)),
    };
  }

  private notice(row: RunRow | undefined): void {
    if (row?.status === "cancelled") this.stop(new CancelledError(row.id));
    else if (row && row.messages > this.messagesSeen) this.readInbox().catch(() => undefined);
    this.waits.wakeDue();
  }

  private get messagesSeen(): number {
    return messagesSeenBy(this.run);
  }

  private async firstMail(): Promise<Mail[]> {
    const hasAny = (this.claim.run?.messages ?? 0) > this.messagesSeen;
    this.mail ??= hasAny
      ? await mailFrom(this.setup.store, this.run.id, this.messagesSeen).catch((error: unknown) =>
          this.cutOff(error),
        )
      : [];
    if (this.mail === undefined) throw this.early?.reason;
    return this.mail;
  }

  /** Reads follow each other, so that each message is taken in once. */
  private readInbox(): Promise<void> {
    const read = async (): Promise<void> => {
      const unseen = await mailFrom(this.setup.store, this.run.id, this.messagesSeen);
      // What comes too late for this session stays unseen, so that it wakes the run.
      if (!this.top?.execution.run.hasEnded) this.waits.receive(unseen);
    };
    return (this.reading = this.reading ? this.reading.then(read, read) : read());
  }

  private cutOff(error: unknown): undefined {
    this.isCutOff = true;
    this.stop(error);
  }

  private listener({ position }: Recorder, onEvent: Listener | undefined, isNew: boolean): Listener {
    const listener: Listener = (event) => {
      if (event.type === "run:start" && !isNew) event.isResumed = true;
      this.storeEvent(event, position);
      return onEvent?.(event);
    };
    listener.aroundHook = onEvent?.aroundHook;
    return listener;
  }

  private storeEvent(event: FlowEvent, position: Position): void {
    const { log, setup, parts } = this;
    const { root } = this.run.image;
    const isProgress = event.type === "node:end" || event.type === "item:end";
    if (isProgress) this.restoreParams = undefined;
    if (event.type === "run:end") this.ending = event;
    else if (event.type === "emit" && !setup.keepEmits) this.lacksEmits = true;
    else if (event.path.length <= LONGEST_PATH) {
      try {
        this.unstored.push(...position.recordsFor(encodeEvent(event, setup)));
        if (event.type === "node:queue") return;
        const records = this.unstored.splice(0);
        parts.transaction.record(undefined, () => {
          for (const record of records) log.add(record);
          if (isProgress && root.has("takeovers")) log.put(root, "takeovers", 0);
        });
      } catch (error) {
        parts.transaction.refuse(undefined, error);
      }
    }
  }

  private async complete(shared: unknown, output: unknown): Promise<RunOutcome> {
    const { transaction } = this.parts;
    // The post of a branch that an error edge has cancelled may still be midway.
    await transaction.closed();
    if (transaction.isOver) throw this.early?.reason;
    this.waits.refuseRest();
    // A DAG returns its failure as a result. It is stored as a failure, so that `start` goes on from it.
    const error = this.setup.flow.adapter?.failureIn?.(output);
    await this.end(error === undefined ? "completed" : "failed", undefined, error);
    noteState(this.run.id, shared);
    return { id: this.run.id, status: "completed", shared, output, questions: [] };
  }

  private async interrupt(
    recorder: Recorder,
    reason: unknown,
    shared: unknown,
    isNew: boolean,
    options: RunOptions,
  ): Promise<RunOutcome> {
    const { run, parts } = this;
    const { transaction, writes } = parts;
    const hooks = [...writes.active, ...writes.suspended];
    transaction.commit();
    if (!transaction.isOpen) recorder.hooks.flush();
    if (this.isCutOff) {
      transaction.end();
      this.log.spoil();
      throw reason;
    }
    if (this.restoreParams && !transaction.isOpen) transaction.attempt(undefined, this.restoreParams);
    if (reason instanceof Paused) {
      this.waits.refuseRest();
      if (hooks.length === 0) transaction.attempt(undefined, () => this.storeState());
      const problem = transaction.isOver ? this.early?.reason : undefined;
      const isHeld = this.log.isHeld;
      transaction.end();
      reason = problem ?? (isHeld ? pausedUnstored() : reason);
    }
    if (!(reason instanceof Paused)) {
      const isDrained = options.drain?.aborted === true && reason === options.drain.reason;
      const isListener = reason instanceof ListenerError && run.image.root.child("run")?.has("output");
      // The caller needs to hear of the run's error, even if the store has failed as well.
      if (isListener) await this.end("completed");
      else
        await this.end(isDrained ? "paused" : "failed", isDrained ? Date.now() : undefined, reason).catch(
          () => undefined,
        );
      throw reason;
    }

    for (const hook of hooks) writes.discard(hook);
    const { wakeAt } = this;
    await this.end("paused", wakeAt);
    this.isReusable = !isNew && hooks.length === 0;
    // A run that is kept in memory gives a copy, so that what the caller holds never changes.
    const state = this.isReusable ? run.heap.copy(shared) : shared;
    noteState(run.id, state);
    return viewOf(run, "paused", wakeAt, { shared: state }) as RunOutcome;
  }

  private storeState(): void {
    this.parts.transaction.enter(this.top as Place, false);
    this.parts.transaction.leave();
  }

  private async end(
    status: RunStatus,
    wakeAt?: number,
    error?: unknown,
    last: LogRecord[] = [],
  ): Promise<void> {
    const { setup, ending } = this;
    if (status === "failed") last.push(["put", 0, "error", encodeError(error, setup)]);
    // Only a DAG fails with an output.
    if (status === "failed" && (error instanceof NodeError || this.run.image.root.has("output")))
      last.push(["put", 0, "nodeFailed", true]);
    const isHandedOver = status === "paused" && error !== undefined;
    if (this.run.image.root.has("timeoutMs") && !isHandedOver) last.push(["put", 0, "timeoutMs"]);
    if (ending?.type === "run:end") {
      last = last.concat(this.unstored);
      const how =
        status === "failed"
          ? { status, error }
          : { status: status === "paused" ? status : ("succeeded" as const), error: undefined };
      last.push(encodeEvent({ ...ending, ...how, lacksEmits: this.lacksEmits }, setup));
    }
    this.parts.transaction.end();
    await this.log.end(last, this.stateOf(status, wakeAt));
    this.isSettled = true;
  }

  private stateOf(status: RunStatus, wakeAt: number | undefined): NonNullable<Log["state"]> {
    return {
      status,
      wakeAt,
      flow: this.setup.name,
      messagesSeen: this.messagesSeen,
    };
  }
}

export function checkPlace({ id, image }: Loaded, flow: Definition): void {
  const top = image.root.child("run");
  checkGraph(id, flow, top?.has("output") ? undefined : top);
}

function pausedInLoop(): UsageError {
  return new UsageError(
    "The run would pause inside a tool loop that is not recorded, so its tools would run again. Pass parent: ctx to the loop.",
  );
}

function pausedUnstored(): UsageError {
  return new UsageError(
    "The run waits for a question, a message or a time after a write that cannot be stored yet: by a prep before its first await, " +
      "or by a hook that then threw to its pass's fallback. Make the prep's write in ctx.lock, or give the node that threw an error edge.",
  );
}
