import { isThenable, pauseLimiter, retry, TimeoutError, timestamp, type Usage } from "../internal.js";
import { cutOf, labelOf } from "./backend.js";
import type { Backend, ModelRequest, Reply, RequestContext } from "./backend.js";
import type { Caller } from "./caller.js";
import { ModelError, PermanentModelError } from "./errors.js";
import type { ModelSettings } from "./options.js";

/** Takes a reply's text as it comes. */
export interface Reader {
  onChunk(text: string): unknown;
  /** Returns a function that rewinds the reader to this point. Without it, a request is not retried once it gave text. */
  mark?(): () => void;
}

/** Where one reply's text goes. All attempts and fallback models for that reply share it. */
export interface Delivery {
  reader?: Reader;
  rewind?: () => void;
  /** How many characters the latest attempt has given the reader. */
  given: number;
}

/** Whether a request can be sent again without its reader getting text twice. */
export const canRepeat = ({ given, rewind }: Delivery): boolean => given === 0 || rewind !== undefined;

/** Small enough that a batch of typical passages stays within a provider's token limit. */
const TEXTS_PER_REQUEST = 100;

/** Sends requests to one backend, with retries, a timeout and events. */
export class Client {
  constructor(
    readonly backend: Backend,
    private readonly options: ModelSettings,
  ) {}

  ask(request: ModelRequest, caller: Caller, delivery: Delivery): Promise<Reply> {
    return this.send({}, (context) => this.backend.answer(request, context), caller, delivery);
  }

  async embed(texts: readonly string[], caller: Caller): Promise<number[][]> {
    const all: number[][] = [];
    while (all.length < texts.length) {
      const batch = texts.slice(all.length, all.length + TEXTS_PER_REQUEST);
      const { vectors } = await this.send(
        { operation: "embeddings" },
        ({ signal }) => this.backend.embed(batch, signal),
        caller,
      );
      all.push(...vectors);
    }
    return all;
  }

  private send<Result extends Reply | { usage?: Usage }>(
    kind: { operation?: "embeddings" },
    request: (context: RequestContext) => Promise<Result>,
    caller: Caller,
    delivery: Delivery = { given: 0 },
  ): Promise<Result> {
    const { backend, options } = this;
    const { reportedAs: provider = backend.provider, model } = backend;

    async function attempt(watchdog: Watchdog): Promise<Result> {
      const report = caller.report("model:call", { ...kind, provider, model });
      let result: Result | undefined;
      try {
        delivery.rewind?.();
        delivery.given = 0;
        result = await watchdog.watch(request);
        if ("message" in result) checkReply(result, backend, delivery);
      } catch (thrown) {
        const error = watchdog.isCallersError(thrown) ? thrown : backend.explain(thrown);
        report({ usage: result?.usage, error });
        // The retry happens here, so the enclosing nodes' limiters would not otherwise see a Retry-After.
        for (let node = caller.reporter; node; node = node.run.parent) pauseLimiter(node, error);
        throw error;
      }
      report({ usage: result.usage });
      return result;
    }

    return caller.guard((controller) => {
      const { signal } = controller;
      const watchdog = new Watchdog(signal, options.timeoutMs, delivery, () => {
        const fix = "Raise timeout (seconds) in its URL, or timeoutMs.";
        const message = `${labelOf(backend)} timed out: nothing came for ${options.timeoutMs} ms. ${fix}`;
        controller.abort(new TimeoutError(message));
      });
      const retryIf = (error: unknown): boolean =>
        canRepeat(delivery) && !signal.aborted && (options.retryIf?.(error) ?? error instanceof ModelError);
      return retry(() => attempt(watchdog), { ...options, retryIf }, signal);
    });
  }
}

function checkReply(reply: Reply, backend: Backend, { given }: Delivery): void {
  const { message, finishReason } = reply;
  // The final text is shorter than the streamed text only if a late `</think>` showed part of it to be reasoning.
  if (given > 0 && given !== message.content.length)
    throw new PermanentModelError(
      `${labelOf(backend)} streamed its reasoning as if it were the answer, with no opening <think>. Add start_with_reasoning=1 to its URL, or turn on the server's reasoning parser.`,
    );
  // A reply with nothing in it is an answer only if the model ended it normally.
  if (message.content !== "" || message.toolCalls !== undefined || finishReason === "stop") return;
  const [label, cut] = [labelOf(backend), cutOf(reply)];
  if (cut === undefined) throw new ModelError(`${label} broke off before it gave any text or tool call.`);
  throw new PermanentModelError(`${label} gave no answer: ${cut.why}`, undefined, undefined, cut.reason);
}

/** Forwards a backend's text to the reader, and times out if the backend is silent. The reader's time is not counted. */
class Watchdog implements RequestContext {
  private isDelivering = false;
  /** When the wait for the next piece began. `Infinity` while the reader is busy. */
  private waitingSince = 0;
  private timer: ReturnType<typeof setTimeout> | undefined = undefined;

  constructor(
    readonly signal: AbortSignal,
    private readonly timeoutMs: number,
    private readonly delivery: Delivery,
    private readonly timeOut: () => void,
  ) {}

  /** Settles with `request`, or when the signal fires. Either way no timer is left. */
  watch<Result>(request: (context: RequestContext) => Promise<Result>): Promise<Result> {
    const { signal } = this;
    let stop: () => void;
    return new Promise<Result>((resolve, reject) => {
      stop = () => reject(signal.reason as unknown);
      this.restart();
      if (this.timeoutMs !== Infinity) this.checkIn(this.timeoutMs);
      signal.addEventListener("abort", stop);
      request(this).then(resolve, reject);
    }).finally(() => {
      clearTimeout(this.timer);
      signal.removeEventListener("abort", stop);
    });
  }

  received(text?: string): Promise<void> | undefined {
    this.signal.throwIfAborted();
    const { reader } = this.delivery;
    if (text && reader !== undefined) {
      this.isDelivering = true;
      this.delivery.given += text.length;
      const reading = reader.onChunk(text);
      if (isThenable(reading)) {
        this.waitingSince = Infinity;
        return Promise.resolve(reading).then(() => this.restart());
      }
    }
    this.restart();
    return undefined;
  }

  /** Whether the error came from the reader or the signal. Such an error must reach the caller unchanged. */
  isCallersError(error: unknown): boolean {
    return this.isDelivering || (this.signal.aborted && error === this.signal.reason);
  }

  private restart(): void {
    this.isDelivering = false;
    this.signal.throwIfAborted();
    this.waitingSince = timestamp();
  }

  /** One timer that rechecks the clock, since setting a timer for each chunk is slow. */
  private checkIn(ms: number): void {
    const since = this.waitingSince;
    const check = (): void => {
      if (this.waitingSince === since && since !== Infinity) this.timeOut();
      else this.checkIn(this.timeoutMs - Math.max(0, timestamp() - this.waitingSince));
    };
    this.timer = setTimeout(check, Math.max(0, ms));
  }
}
