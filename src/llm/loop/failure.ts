// Puts a failed loop's conversation on its error, so that the program knows which tools have run.
import { cloneData, hide, isMistake, TimeoutError, type Execution } from "../../internal.js";
import { CONVERSATION } from "../../support/storable.js";
import { causesOf } from "../errors.js";
import type { Message, ToolMessage } from "../messages.js";
import { toolStepsAround, type LoopState, type PendingCall } from "./state.js";

const CUT_OFF = "The call was cut off before it gave a result. It may have run.";
export const UNAPPROVED = "The call was not approved, and has not run.";

/** The id of the loop that an error has ended, or "" once it has ended several. */
const loopIds = new WeakMap<object, string>();

/**
 * The messages of the tool loop that an error has ended, with a result for each call, ready for the next turn. It takes
 * the error itself, or one that it has caused, such as a `NodeError`. After an abort, use `onAbort` instead.
 *
 * @example
 * thread.messages = conversationOf(error) ?? thread.messages;
 */
export function conversationOf(error: unknown): Message[] | undefined {
  const messages = causesOf(error).find((each) => CONVERSATION in each)?.[CONVERSATION];
  return Array.isArray(messages) ? [...(messages as Message[])] : undefined;
}

export const conversationIn = (state: LoopState) => [...state.messages, ...state.pending.map(resultOf)];

export function withConversation(error: unknown, state: LoopState): unknown {
  if (!Object.isExtensible(error)) return error;
  // One user's conversation must not reach another. Only a mistake passes from a tool's loop to the loop round it.
  const isOwn = (loopIds.get(error as object) ?? state.id) === state.id || isMistake(error);
  loopIds.set(error as object, isOwn ? state.id : "");
  hide(error as object, CONVERSATION, isOwn ? conversationIn(state) : undefined);
  return error;
}

function resultOf({ call, result, isAsked, answer }: PendingCall): ToolMessage {
  const content = isAsked && !answer?.approved ? UNAPPROVED : CUT_OFF;
  return cloneData(result) ?? { role: "tool", toolCallId: call.id, name: call.name, content, isError: true };
}

/** Whether `hook` was stopped by a timeout that has not come through a loop round it. Other reasons may be shared by many runs. */
export function isOwnTimeout(reason: unknown, hook: Execution | undefined): boolean {
  return (
    reason instanceof TimeoutError && !toolStepsAround(hook).some(({ run }) => run.parent?.scope.isStopped)
  );
}
