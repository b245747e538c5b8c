import { FlowError } from "../internal.js";

type Producer = (onChunk: (text: string) => Promise<void>, signal: AbortSignal) => Promise<unknown>;

/** Turns an `onChunk` callback into an async generator. The producer waits for the reader, so nothing is buffered. */
export async function* chunksOf(produce: Producer): AsyncGenerator<string, void, undefined> {
  const controller = new AbortController();
  const state: { offer?: { text: string; taken: () => void }; wake?: () => void; hasEnded?: true } = {};
  const onChunk = (text: string): Promise<void> =>
    new Promise((taken) => {
      state.offer = { text, taken };
      if (controller.signal.aborted) taken();
      else state.wake?.();
    });
  const end = (): void => {
    state.hasEnded = true;
    state.wake?.();
  };
  const produced = produce(onChunk, controller.signal);
  const ended = produced.then(end, end);
  try {
    while (!state.hasEnded) {
      const { offer } = state;
      if (offer === undefined) await new Promise<void>((wake) => (state.wake = wake));
      else {
        yield offer.text;
        state.offer = undefined;
        offer.taken();
      }
    }
    await produced;
  } finally {
    if (!state.hasEnded)
      controller.abort(new FlowError("The request was cancelled: its stream was left early."));
    state.offer?.taken();
    await ended;
  }
}

/** Has `onChunk` called in the present async context, as a stream's reader is. Await each call before the next. */
export function inThisContext(onChunk: (text: string) => unknown): (text: string) => Promise<unknown> {
  type Offer = [text: string, settle: (taken: Promise<unknown>) => void];
  let offer: (offered: Offer) => void;
  const listen = async (): Promise<void> => {
    for (;;) {
      const [text, settle] = await new Promise<Offer>((resolve) => (offer = resolve));
      settle(new Promise((resolve) => resolve(onChunk(text))));
    }
  };
  void listen();
  return (text) => new Promise((settle) => offer([text, settle]));
}
