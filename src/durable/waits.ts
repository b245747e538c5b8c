import {
  messageOf,
  PermanentError,
  Queue,
  quoted,
  TIMED_OUT,
  UsageError,
  type Execution,
  type Wait,
} from "../internal.js";
import { isSuperseded } from "./call-names.js";
import { decodeValue } from "./codec/index.js";
import { encodeError, REPLY } from "./events.js";
import type { Parts } from "./hooks.js";
import type { Frame } from "./image.js";
import { messagesSeenBy, type Mail } from "./inbox.js";
import type { Loaded } from "./load.js";
import type { Place } from "./place.js";
import { SAME_RUNS } from "./unclaimed.js";

/** An answer or a message that a wait can take. It is recorded only together with the `post` that gets it. */
export interface Offer {
  value(): unknown;
  /** Marks it as used. This is called within the transaction of that `post`. */
  accept(): void;
  /** Only an answer can be refused, after which its question is open again. */
  refuse?(error: unknown): void;
  /** Makes it available again, after the wait that took it was cancelled. */
  putBack?(): void;
}

interface Waiter {
  until: number;
  topic: string | undefined;
  wake: () => void;
  isWoken?: boolean;
}

/** Delivers answers, messages and timeouts to the wait nodes. A branch that waits is idle, so the run can pause. */
export class Waits {
  /** By question id. */
  private readonly answers = new Map<string, Offer>();
  private readonly topics = new Map<string, { queue: Queue<Frame>; returned: Frame[] }>();
  /** By path, which is a question's id. */
  private readonly waiters = new Map<string, Waiter>();

  /** By question id: the answers that wait for a new session, since they have other options or came second. */
  private readonly deferred = new Map<string, Frame[]>();
  /** The encoded options of the answers that this session takes. */
  private request: string | undefined;

  /** `readInbox` brings in the messages that have been sent by now. */
  constructor(
    private readonly parts: Parts,
    private readonly readInbox: () => Promise<void>,
  ) {}

  /** Whether a wait has been woken, and has yet to tell the run. */
  get isWaking(): boolean {
    for (const { isWoken } of this.waiters.values()) if (isWoken) return true;
    return false;
  }

  /** The times at which the resting waits could go on without an answer or a message. */
  get times(): number[] {
    return this.deferred.size > 0 ? [Date.now()] : [...this.waiters.values()].map(({ until }) => until);
  }

  get wantsMessages(): boolean {
    for (const { topic } of this.waiters.values()) if (topic !== undefined) return true;
    return false;
  }

  /** Whether this question is waiting for its answer right now. */
  isOpen(id: string): boolean {
    const waiter = this.waiters.get(id);
    return (
      waiter !== undefined && waiter.topic === undefined && Date.now() < waiter.until && !this.isAnswered(id)
    );
  }

  offer(id: string, answer: Offer): void {
    if (this.isAnswered(id)) return answer.refuse?.(alreadyAnswered(this.parts.run.id, id));
    this.answers.set(id, answer);
    this.waiters.get(id)?.wake();
  }

  /** A session has one set of options: those of the first answer that it can take. Call this before `begin`. */
  chooseRequest(answers: readonly Mail[]): string | undefined {
    if (answers.length === 0) return undefined;
    const refusalOf = refusalsOf(this.parts.run);
    const first = answers.find(({ questionId, time }) => !refusalOf(questionId as string, time));
    return (this.request = first?.request);
  }

  /** Takes up the mail that earlier sessions have left in the run, and `unseen`. Call it once, before the first step. */
  begin(unseen: readonly Mail[]): void {
    this.sort(this.parts.run.image.root.child("inbox")?.list ?? []);
    this.receive(unseen);
  }

  /** Moves mail from the store's inbox into the run. */
  receive(unseen: readonly Mail[]): void {
    if (unseen.length === 0) return;
    const { log, run, transaction } = this.parts;
    const { root } = run.image;
    const frames: Frame[] = [];
    transaction.attempt(undefined, () => {
      const inbox = root.child("inbox") ?? log.open(root, "inbox");
      for (const mail of unseen)
        frames.push(log.open(inbox, undefined, ...(Object.entries(mail).flat() as string[])) as Frame);
      log.put(root, "messagesSeen", messagesSeenBy(run) + unseen.length);
    });
    this.sort(frames);
    for (const { topic, wake } of this.waiters.values()) if (topic !== undefined && this.peek(topic)) wake();
  }

  /** Refuses the answers that no question has taken by the time the run pauses or completes. */
  refuseRest(): void {
    const { id: runId, image } = this.parts.run;
    for (const [id, answer] of this.answers) {
      const isLeftOut = waitsIn(image.root).some((wait) => wait.text("id") === id && !wait.has("until"));
      answer.refuse?.(isLeftOut ? leftOut(runId, id) : passedBy(runId, id));
    }
    this.answers.clear();
  }

  wakeDue(): void {
    const now = Date.now();
    for (const { until, wake } of this.waiters.values()) if (until <= now) wake();
  }

  async wait(place: Place, execution: Execution, wait: Wait): Promise<unknown> {
    const { transaction, writes } = this.parts;
    const { topic } = wait;
    const stored = place.frame?.child("wait");
    // If the node has been replaced by another kind of wait, it begins anew.
    const isSameKind =
      stored?.has("question") === Boolean(wait.question) && stored.has("topic") === Boolean(topic);
    const recorded = isSameKind ? stored : undefined;
    const id = recorded?.text("id") ?? execution.path;
    const until = recorded ? (recorded.number("until") ?? Infinity) : wait.until;
    place.isWhole = true;
    if (place.hook !== undefined) {
      const { hook } = place;
      if (!transaction.isOpen) transaction.attempt(place, () => writes.check({ places: [place] }, hook));
      writes.stop(hook);
    }
    if (recorded === undefined) this.recordWait(place, id, wait);
    if (wait.question) transaction.holds.refuseQuestion(place);

    for (let hasRead = false; ;) {
      execution.throwIfStopped();
      const offer = wait.question
        ? this.answers.get(id)
        : topic === undefined
          ? undefined
          : this.take(topic, until);
      if (offer !== undefined) {
        this.answers.delete(id);
        try {
          const value = await wait.check(offer.value());
          place.offer = offer;
          return value;
        } catch (error) {
          if (offer.refuse) offer.refuse(error);
          else {
            transaction.record(place, () => offer.accept());
            throw new PermanentError(
              `${messageOf(error)} It has been dropped, so send another, with a new key.`,
              { cause: error },
            );
          }
        }
      } else if (this.deferred.has(id)) await this.idleUntilWoken(execution, id, { until: Infinity, topic });
      else if (Date.now() < until) await this.idleUntilWoken(execution, id, { until, topic });
      // Mail that was sent before the deadline counts, so the inbox is read once more before timing out.
      else if ((wait.question ?? topic) && !hasRead) hasRead = await this.readInbox().then(() => true);
      else break;
    }
    if (wait.question ?? topic) this.expire(place, execution);
    return TIMED_OUT;
  }

  private isAnswered(id: string): boolean {
    return this.answers.has(id) || this.deferred.has(id);
  }

  /** Queues each message under its topic, and offers each answer to its question. */
  private sort(frames: readonly Frame[]): void {
    let refusalOf: ReturnType<typeof refusalsOf> | undefined;
    for (const frame of frames) {
      const id = frame.text("questionId");
      if (id === undefined) {
        this.topicOf(frame.text("topic") as string).queue.add(frame);
        continue;
      }
      const answer = this.answerIn(frame, id);
      const refusal = (refusalOf ??= refusalsOf(this.parts.run))(id, frame.number("time") as number);
      const hasOtherOptions = frame.has("request") && frame.text("request") !== this.request;
      if (refusal) answer.refuse?.(refusal);
      else if (!hasOtherOptions && !this.isAnswered(id)) this.offer(id, answer);
      else this.deferred.set(id, [...(this.deferred.get(id) ?? []), frame]);
    }
  }

  private answerIn(frame: Frame, id: string): Offer {
    const { run, transaction } = this.parts;
    const answer: Offer = {
      value: () => this.valueIn(frame),
      putBack: () => this.answers.set(id, answer),
      accept: () => {
        this.reply(frame);
        for (const later of this.deferred.get(id) ?? [])
          this.reply(later, { error: alreadyAnswered(run.id, id) });
        this.deferred.delete(id);
      },
      refuse: (error) => transaction.record(undefined, () => this.reply(frame, { error })),
    };
    return answer;
  }

  /** Drops an answer from the inbox, and tells its sender how it has fared. Call inside a record. */
  private reply(answer: Frame, refusal?: { error: unknown }): void {
    const { log, run } = this.parts;
    const error = refusal && encodeError(refusal.error, { classes: run.classes });
    const details = { token: answer.text("token"), error };
    log.add(["event", REPLY, answer.text("questionId") as string, "", Date.now(), details]);
    log.close(answer);
  }

  private valueIn(frame: Frame): unknown {
    return decodeValue(frame.text("text") as string, { classes: this.parts.run.classes });
  }

  private recordWait(place: Place, id: string, { question, topic, until }: Wait): void {
    const { log, transaction, run } = this.parts;
    run.names.liveValues = place.liveValues;
    const { attempt } = place.execution;
    // A copy, so that it stays as it was shown.
    const shown = question && run.heap.copy(question.value);
    transaction.record(place, () => {
      const frame = log.open(place.frame, "wait", "id", id);
      if (attempt > 1) log.put(place.frame, "attempt", attempt);
      if (until < Infinity) log.put(frame, "until", until);
      if (topic !== undefined) log.put(frame, "topic", topic);
      if (question)
        log.put(frame, "question", transaction.store(place, shown, "the question", question.value));
    });
  }

  /** A wait that fails by its timeout begins anew when it is retried. One that takes an edge is recorded with its step. */
  private expire(place: Place, { vertex }: Execution): void {
    const { log, transaction } = this.parts;
    if (!vertex.labelled?.has("timeout"))
      transaction.record(place, () => log.close(place.frame?.child("wait")));
  }

  private async idleUntilWoken(
    execution: Execution,
    id: string,
    waiter: Omit<Waiter, "wake">,
  ): Promise<void> {
    const { owner, scope } = execution;
    let cancel!: (reason: unknown) => void;
    const woken = new Promise<void>((resolve, reject) => {
      const wake = (): void => {
        entry.isWoken = true;
        resolve();
      };
      const entry: Waiter = { ...waiter, wake };
      this.waiters.set(id, entry);
      scope.watch((cancel = reject));
    });
    owner.goIdle();
    try {
      await woken;
    } finally {
      this.waiters.delete(id);
      scope.unwatch(cancel);
    }
    await owner.wake();
  }

  private topicOf(topic: string): { queue: Queue<Frame>; returned: Frame[] } {
    if (!this.topics.has(topic)) this.topics.set(topic, { queue: new Queue(), returned: [] });
    return this.topics.get(topic) as { queue: Queue<Frame>; returned: Frame[] };
  }

  private peek(topic: string): Frame | undefined {
    const { queue, returned } = this.topicOf(topic);
    return returned[0] ?? queue.peek();
  }

  private take(topic: string, until: number): Offer | undefined {
    const { queue, returned } = this.topicOf(topic);
    const { log } = this.parts;
    const frame = this.peek(topic);
    if (frame === undefined || (frame.number("time") as number) >= until) return undefined;
    if (returned.shift() === undefined) queue.take();
    return {
      value: () => this.valueIn(frame),
      accept: () => log.close(frame),
      putBack: () => {
        returned.push(frame);
        returned.sort((a, b) => a.id - b.id);
        for (const waiter of this.waiters.values()) if (waiter.topic === topic) waiter.wake();
      },
    };
  }
}

/** The frames of the waits at which a run stands, in the order in which they began. */
export function waitsIn(root: Frame): Frame[] {
  const waits: Frame[] = [];
  const pending = [root.child("run")];
  for (const frame of pending) {
    if (frame?.key === "wait") waits.push(frame);
    else if (frame?.children && !frame.has("failure") && !isSuperseded(frame))
      for (const child of frame.children.values()) pending.push(child);
  }
  return waits.sort((a, b) => a.id - b.id);
}

/** Gives a function that says why an answer given at `time` cannot be taken by the run as it stands now, if so. */
export function refusalsOf({
  id,
  image,
}: Loaded): (questionId: string, time: number) => UsageError | undefined {
  const questions = waitsIn(image.root).filter((wait) => wait.has("question"));
  const open = new Map(
    questions.map((wait) => [wait.text("id") as string, wait.number("until") ?? Infinity]),
  );
  return (questionId, time) => {
    const until = open.get(questionId);
    if (until === undefined) return notOpen(id, questionId, [...open.keys()]);
    if (time < until) return undefined;
    return new UsageError(
      `Question "${questionId}" of run "${id}" has timed out, so this answer comes too late.`,
    );
  };
}

export function alreadyAnswered(runId: string, questionId: string): UsageError {
  return new UsageError(`Question "${questionId}" of run "${runId}" is already being answered.`);
}

function leftOut(runId: string, questionId: string): UsageError {
  return new UsageError(
    `Question "${questionId}" of run "${runId}" is in an inner run that its hook has not started again. ${SAME_RUNS}.`,
  );
}

function passedBy(runId: string, questionId: string): UsageError {
  return new UsageError(
    `Run "${runId}" has no open question "${questionId}" any more: it has timed out, or the work round it has failed. history() tells which.`,
  );
}

export function notOpen(runId: string, questionId: string, open: readonly string[]): UsageError {
  const hint = open.length === 0 ? "It has none." : `Its open questions include ${quoted(open.slice(0, 5))}.`;
  return new UsageError(
    `Run "${runId}" has no open question "${questionId}": it has been answered, has timed out, or is asked only once start() has come to it. ${hint}`,
  );
}
