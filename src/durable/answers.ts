import { UsageError, type RunOptions } from "../internal.js";
import { isDue, noSuchRun } from "./access.js";
import { decodeValue, encodeValue } from "./codec/index.js";
import type { Loaded } from "./load.js";
import { replyTo, sendAnswer } from "./messages.js";
import { isBusy, type Round, type Rounds, type Use } from "./rounds.js";
import { RunBusyError } from "./store.js";
import { getRun, outcomeOf, waitForRun, type RunOutcome } from "./view.js";
import { alreadyAnswered, notOpen, refusalsOf, type Offer } from "./waits.js";
import { looksAt, type Look } from "./watcher.js";

/** An answer on its way into a run. */
export class Answer implements Offer {
  readonly time = Date.now();
  isAccepted = false;
  refusal: { error: unknown } | undefined;
  /** Told of a refusal. */
  onRefusal: ((error: unknown) => void) | undefined;

  constructor(
    readonly id: string,
    readonly questionId: string,
    readonly value: () => unknown,
    readonly options: RunOptions | undefined,
  ) {}

  accept(): void {
    this.isAccepted = true;
  }

  refuse(error: unknown): void {
    this.refusal = { error };
    this.onRefusal?.(error);
  }
}

export function answerRun(
  rounds: Rounds,
  id: string,
  questionId: string,
  value: unknown,
  options: RunOptions | undefined,
): Promise<RunOutcome> {
  const text = encodeValue(value, "the answer", rounds.setup);
  const answer = new Answer(id, questionId, () => decodeValue(text, rounds.setup), options);
  return rounds.inLine(
    id,
    options,
    () => answerHere(rounds, answer),
    (_, run, isWorker) => (isWorker && keepsParams(run, options) ? answerThere(rounds, answer) : undefined),
  );
}

/**
 * Answers in this process: in the session that is waiting at the question, or else in a new round. Gives `undefined`
 * if that session was a worker's, which has closed before taking the answer.
 */
async function answerHere(rounds: Rounds, answer: Answer): Promise<RunOutcome | undefined> {
  const { id, questionId, options } = answer;
  let round = rounds.latest.get(id);
  const earlier = round?.answers.get(questionId);
  if (earlier && !earlier.refusal) throw alreadyAnswered(id, questionId);
  const { caller, session } = round ?? {};
  const isOpen = session?.isGoing === true && session.waits.isOpen(questionId);
  const isAlike = isSame(round?.options, options);
  if (isOpen && (caller === "worker" ? keepsParams(session.run, options) : !options || isAlike))
    session.waits.offer(questionId, answer);
  else if (caller === "start" && !isOpen) throw new RunBusyError(id);
  // The worker's session may come to this question, and go on for long after that.
  else if (caller === "worker" && keepsParams(session?.run, options)) return answerThere(rounds, answer);
  else if (caller !== "answer" || session || !isAlike) round = addRound(rounds, answer, round);
  const { answers, outcome: ending, options: { drain } = {} } = round as Round;
  answers.set(questionId, answer);

  // The session of another caller may go on for long after it has refused this answer.
  const refused = new Promise<never>(
    (_, reject) => (answer.onRefusal = round?.caller === "answer" ? undefined : reject),
  );
  const outcome = await Promise.race([ending, refused]).catch(async (error: unknown) => {
    if (answer.refusal) throw answer.refusal.error;
    if (round?.caller !== "worker" || error !== drain?.reason) throw error;
    return answer.isAccepted ? ((await getRun(rounds.setup, id)) as RunOutcome) : undefined;
  });
  if (answer.refusal) throw answer.refusal.error;
  if (answer.isAccepted || outcome === undefined) return outcome;
  throw notOpen(
    id,
    questionId,
    outcome.questions.map((question) => question.id),
  );
}

/** A round for all the answers that are given before it begins. */
function addRound(rounds: Rounds, { id, options }: Answer, after: Round | undefined): Round {
  const use: Use = async (row, open) => {
    if (row === undefined) throw noSuchRun(id);
    const session = await open();
    const refusalOf = refusalsOf(session.run);
    let isAnyOpen = false;
    for (const [questionId, answer] of round.answers) {
      const refusal = refusalOf(questionId, answer.time);
      if (refusal) answer.refuse(refusal);
      else session.waits.offer(questionId, answer);
      isAnyOpen ||= !refusal;
    }
    return isAnyOpen
      ? session.proceed(undefined, options ?? {}, { repeatsFailed: false, isForAnswers: true })
      : undefined;
  };
  const round = rounds.play(id, "answer", options, use, after);
  return round;
}

/** Hands an answer to the worker that has the run, through its inbox. If the worker lets go of the run first, this call goes on with it. */
async function answerThere(
  rounds: Rounds,
  { id, questionId, value, options = {} }: Answer,
): Promise<RunOutcome> {
  const { setup } = rounds;
  const looks = looksAt(setup.store, id, options);
  const use: Use = async (row, open) =>
    row && isDue(row) ? (await open()).proceed(undefined, options, { repeatsFailed: false }) : undefined;
  const takeOver = async (): Promise<void> => {
    if (rounds.latest.has(id)) return;
    const round = rounds.play(id, "worker", options, use);
    await round.outcome.catch((error: unknown) => {
      // A run that needs live params is left to a process that has them.
      const isLeft = round.session?.hasBegun === false && error instanceof UsageError;
      const isDrained = options.drain?.aborted === true;
      if (!isLeft && !isBusy(error, id) && (isDrained || !round.session?.isSettled)) throw error;
    });
  };
  const look: Look = () => takeOver().then(() => looks());
  await replyTo(setup, await sendAnswer(setup, id, questionId, value()), look);
  return outcomeOf(await waitForRun(setup, id, look));
}

/** Whether these options leave the run's params as they are. If not, the answer has to wait for a session of its own. */
function keepsParams(run: Loaded | undefined, { params }: RunOptions = {}): boolean {
  if (params === undefined || run === undefined) return params === undefined;
  const { heap, image } = run;
  const live = JSON.parse(image.root.text("liveKeys") ?? "[]") as string[];
  const stored = (heap.revive(image.root.stored("params")) ?? {}) as Record<string, unknown>;
  return Object.entries(params).every(
    ([key, value]) =>
      live.includes(key) ||
      (!heap.check(value, "params")?.problem && heap.fingerprint(value) === heap.fingerprint(stored[key])),
  );
}

function isSame(a: object = {}, b: object = {}): boolean {
  return Object.keys({ ...a, ...b }).every((key) => Reflect.get(a, key) === Reflect.get(b, key));
}
