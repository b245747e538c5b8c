import { mergeParams, type RunOptions } from "../internal.js";
import type { Loaded } from "./load.js";
import { requestIn, type Request } from "./queue.js";
import type { Store } from "./store.js";

/** A message or an answer in a run's inbox, stored as JSON. `text` and `request` come from `encodeValue`. */
export interface Mail {
  time: number;
  text: string;
  topic?: string;
  questionId?: string;
  /** Identifies an answer, so that its sender can find the reply in the log. */
  token?: string;
  request?: string;
  note?: string;
}

export async function mailFrom(store: Store, id: string, from: number): Promise<Mail[]> {
  return (await store.inbox(id, from)).map((text) => JSON.parse(text) as Mail);
}

/** How many of the messages in the store's inbox have been moved into the run. */
export function messagesSeenBy({ image }: Loaded): number {
  return image.root.number("messagesSeen") ?? 0;
}

/** The answers that are still to be used, oldest first. */
export function waitingAnswers(run: Loaded, unseen: readonly Mail[]): Mail[] {
  const frames = run.image.root.child("inbox")?.list ?? [];
  const kept = frames
    .filter((frame) => frame.has("questionId"))
    .map(({ values }) => Object.fromEntries(values) as unknown as Mail);
  return [...kept, ...unseen.filter(({ questionId }) => questionId !== undefined)];
}

/** The options that were sent with the queued start. */
export function queuedRequestOf(run: Loaded): Request {
  const { root } = run.image;
  return { timeoutMs: root.number("timeoutMs"), ...requestIn(root.text("request"), run) };
}

/** Merges requests into run options. Later requests override earlier ones, and `given` overrides all. */
export function optionsOf(
  requests: readonly Request[],
  given: RunOptions,
): RunOptions & Pick<Request, "shared"> {
  return requests.reduceRight<ReturnType<typeof optionsOf>>(
    (later, { shared, input, params, timeoutMs }) => ({
      ...later,
      shared: later.shared ?? shared,
      input: later.input === undefined ? input : later.input,
      params: params && later.params ? mergeParams(params, later.params) : (later.params ?? params),
      timeoutMs: later.timeoutMs ?? timeoutMs,
    }),
    given,
  );
}
