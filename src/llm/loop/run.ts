import { cloneData, isMistake, isPlainObject, NodeError, PermanentError } from "../../internal.js";
import type { FlowEvent, RunOptions } from "../../internal.js";
import { unrecorded } from "../../support/unrecorded.js";
import { addUsage } from "../../support/usage.js";
import { SETUP, type Caller } from "../caller.js";
import type { Client } from "../client.js";
import { CutReplyError, InvalidOutputError } from "../errors.js";
import { asJson, type AgentResult, type Message, type ToolMessage } from "../messages.js";
import type { ToolLoopOptions } from "../options.js";
import { jsonSchemaOf } from "../schema.js";
import { base64Of } from "../sdk-prompt.js";
import { askingForJson } from "../structured.js";
import { toolsByName } from "../tool.js";
import { slotFor } from "./attempts.js";
import type { FailedText } from "./failed-text.js";
import { conversationIn, isOwnTimeout, withConversation } from "./failure.js";
import type { LoopSetup, LoopState } from "./state.js";
import { makeLoop } from "./steps.js";

export type LoopSettings = ToolLoopOptions &
  Pick<LoopSetup, "handoffs" | "listener" | "pacing"> & {
    /** The library chose `key`, not the user, so a retry still finds the loop by its messages. */
    isOwnKey?: true;
    failedText?: FailedText;
  };

interface KeptLoop {
  state: LoopState;
  /** If it had ended: the messages that it began with. With others it is new work, even under the same key. */
  endedFrom?: unknown;
  /** Cancels the latest run on this state. */
  controller?: AbortController;
}

let flow: ReturnType<typeof makeLoop> | undefined;

/** Runs the tool loop as an inner run of the caller's hook. Its `key`, or else its first messages, identify it. */
export async function runLoop(
  clients: readonly Client[],
  caller: Caller,
  messages: Message[],
  settings: LoopSettings,
): Promise<AgentResult> {
  const { maxSteps = 8, output, listener, onAsk, key, failedText } = settings;
  const { parent } = caller;
  const tools = toolsByName(settings.tools);
  const json = output && (settings.jsonSchema ?? jsonSchemaOf(output));
  const system = output ? askingForJson(settings.system, json, tools.size > 0) : settings.system;
  // Some providers refuse their JSON mode beside tools, and others then call none.
  const request = { tools: [...tools.values()], json: tools.size > 0 ? undefined : json };
  const setup: LoopSetup = { ...settings, clients, caller, system, tools, request, maxSteps };

  // A message may be an instance of a class, such as an ORM's, which a durable run could not store.
  if (parent?.run.journal)
    messages = messages.map((each) => (isPlainObject(each) ? each : { ...(each as Message) }));
  const isKey = key !== undefined && !settings.isOwnKey;
  const slot = slotFor<KeptLoop>(parent, () => (isKey ? key : messages.map(nameOf)), isKey);
  const sent = isKey ? messages.map(nameOf) : undefined;
  if (slot?.value?.endedFrom && asJson(slot.value.endedFrom) !== asJson(sent)) slot.value = undefined;
  const kept: KeptLoop = { ...(slot?.value ?? { state: firstState(messages) }) };
  if (slot) slot.value = kept;
  const { state } = kept;
  // An attempt that fails in `Promise.all` leaves its other loops running, and two runs must not share a state.
  kept.controller?.abort(
    new PermanentError("The loop was cancelled: a retry of its node has taken it over."),
  );
  listener?.onStart?.(state);
  // The input identifies a loop with no key. With a key it is our own list, so that resuming leaves the caller's alone.
  const input = key === undefined ? messages : state.messages;
  const onEvent = failedText && ((event: FlowEvent) => failedText.onEvent(event, state));
  const run = (signal?: AbortSignal): Promise<unknown> =>
    (flow ??= makeLoop())
      .run(state, { parent, signal, key, input, onAsk, onEvent, [SETUP]: setup } as RunOptions)
      .catch((error: unknown) => {
        if (error instanceof NodeError && !caller.isCancelled) throw withConversation(error.cause, state);
        caller.isDropped = !isMistake(error);
        throw error;
      });
  const onEnd = parent?.run.journal ? undefined : unrecorded.onLoop?.();
  // At once, since the engine hands a timeout on before this loop rejects.
  const onStop = (reason: unknown) => isOwnTimeout(reason, parent) && withConversation(reason, state);
  parent?.scope.watch(onStop);
  try {
    await (caller.signals.length === 0 ? run() : caller.guard((own) => run((kept.controller = own).signal)));
  } catch (error) {
    // If the reader throws, it did so the first time too, and that is the stored error.
    await failedText?.replay(state, caller.signals).catch(() => undefined);
    // A reply that fails the loop is not part of the state, but its tokens are spent.
    if (error instanceof CutReplyError || error instanceof InvalidOutputError) state.usage = error.usage;
    // A retry gets a copy, here and below, since the hook may edit its messages. Tokens are counted by `pending`.
    if (slot) kept.state = { ...cloneData(state), pending: state.pending };
    if (caller.isCancelled) await settings.onAbort?.(conversationIn(state));
    throw error;
  } finally {
    onEnd?.();
    parent?.scope.unwatch(onStop);
  }
  // The hook may yet fail, or reject this reply. Its retry then asks again, but runs no finished tool again.
  const again = slot && forRetry(state, messages.length, settings.handoffs);
  if (slot) slot.value = again && { state: cloneData(again), endedFrom: sent };
  if (listener) await listener.catchUp(state, true);
  const { text, usage, finishReason, steps, handoff } = state;
  return { text, messages: [...state.messages], usage, finishReason, steps, output: state.output, handoff };
}

/** A snapshot of a message. Files become base64 on demand, since JSON takes seconds over a large byte array. */
function nameOf(message: Message): unknown {
  const files = (message as ToolMessage).files?.map(({ mediaType, data }) => ({
    toJSON: () => [mediaType, data instanceof URL ? data : base64Of(data)],
  }));
  return { ...message, files };
}

/** An ended loop without its last reply, or nothing if no tool has done any work since the message at `first`. */
function forRetry(state: LoopState, first: number, handoffs: readonly string[] = []): LoopState | undefined {
  const { messages, steps } = state;
  const lastWork = messages.findLastIndex(
    (each) => each.role === "tool" && !each.isError && !handoffs.includes(each.name),
  );
  const lastReply = messages.findLastIndex(({ role }) => role === "assistant");
  if (lastWork < first) return undefined;
  // A reply that has handed off may have called a tool as well.
  if (lastWork > lastReply) return state;
  const cleared = { invalidReplies: 0, output: undefined, handoff: undefined };
  return { ...state, ...cleared, messages: messages.slice(0, lastReply), steps: steps - 1 };
}

function firstState([...messages]: Message[]): LoopState {
  const [id, usage] = [crypto.randomUUID(), addUsage()];
  return { id, messages, usage, steps: 0, invalidReplies: 0, pending: [], text: "", finishReason: "stop" };
}
