// The tool loop as a flow: get a reply, run its tool calls in parallel, and repeat.
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { AskNode, AsyncFlow, AsyncNode, AsyncParallelBatchFlow } from "../../internal.js";
import { definitionOf, executionOf, isRecord, UsageError, type Context, type Usage } from "../../internal.js";
import { addUsage } from "../../support/usage.js";
import { Conversation } from "../conversation.js";
import { InvalidOutputError, MaxStepsError } from "../errors.js";
import { inputOrText, type Message, type ToolMessage } from "../messages.js";
import { correction, OUTPUT_ATTEMPTS, readOutput } from "../structured.js";
import { loopOf, pendingIn } from "./state.js";
import type { CallContext, LoopSetup, LoopState, PendingCall } from "./state.js";
import { runCall, type CallOutcome } from "./tool-call.js";

/** What a person is asked before a tool with `needsApproval` runs. `input` is as the model wrote it. */
export interface ApprovalQuestion {
  tool: string;
  input: unknown;
}

/** The answer to an {@link ApprovalQuestion}. The model is told the `reason` for a refusal. */
export type ApprovalAnswer = boolean | { approved: boolean; reason?: string | undefined };

/** What one reply changes in the state. */
interface Turn extends Pick<LoopState, "pending" | "text" | "finishReason" | "output"> {
  added: Message[];
  usage: Usage;
  isInvalid: boolean;
}

class Reply extends AsyncNode<LoopState> {
  override async exec(_prepared: unknown, ctx: Context): Promise<Turn | undefined> {
    const { state, setup } = loopOf(ctx);
    const { messages, steps, invalidReplies, handoff } = state;
    // A retry of the node may find the last reply's calls half done, or the loop at its end.
    if (handoff !== undefined || (steps > 0 && messages.at(-1)?.role === "assistant")) return undefined;
    const { clients, caller, system, listener, maxSteps, output } = setup;
    if (listener) await listener.catchUp(state, false);
    if (steps >= maxSteps) throw new MaxStepsError(maxSteps, [...messages], state.usage);
    if (setup.pacing) await setup.pacing(executionOf(ctx), true);
    const conversation = new Conversation(clients, caller, [...messages], system, state.usage);
    const reply = await conversation.ask(setup.request, listener);
    const added = conversation.messages.slice(messages.length);
    if (!setup.allowPartial)
      conversation.requireWhole(reply, "To take such a reply, pass allowPartial: true.");

    // The loop goes on if the reply has calls, whatever its finish reason: servers do not agree on that.
    const { content: text, toolCalls = [] } = reply.message;
    const { finishReason } = reply;
    const pending = toolCalls.map((call, index) => ({
      call: { ...call },
      idempotencyKey: crypto.randomUUID(),
      isCut: finishReason === "length" && index === toolCalls.length - 1,
    }));
    const { usage } = conversation;
    const turn = { added, usage, pending, text, finishReason, isInvalid: false };
    if (output === undefined || pending.length > 0) return turn;
    const checked = await readOutput(text, output, finishReason);
    if ("value" in checked) return { ...turn, output: checked.value };
    if (invalidReplies + 1 >= OUTPUT_ATTEMPTS || steps + 1 >= maxSteps)
      throw new InvalidOutputError(invalidReplies + 1, checked.problem, text, usage);
    return { ...turn, added: [...added, correction(checked.problem)], isInvalid: true };
  }

  override post(state: LoopState, _prepared: unknown, turn: Turn | undefined, ctx: Context) {
    if (turn !== undefined) {
      const { added, isInvalid, ...changes } = turn;
      Object.assign(state, changes).messages.push(...added);
      state.steps++;
      if (isInvalid) state.invalidReplies++;
      loopOf(ctx).setup.listener?.onReply(state, isInvalid);
      if (isInvalid) return "again";
    }
    const { length } = state.pending;
    return length === 0 ? undefined : length === 1 ? "call" : "tools";
  }
}

/** Makes a pass for each call that has no result yet. */
class Tools extends AsyncParallelBatchFlow<LoopState> {
  override prep({ pending }: LoopState): object[] {
    return pending.flatMap(({ result }, call) => (result ? [] : [{ call }]));
  }

  override post(state: LoopState, _calls: unknown, _results: unknown, ctx: Context) {
    return closeTurn(state, ctx);
  }
}

/** Adds the results to the messages, once all calls have one. */
function closeTurn(state: LoopState, ctx: Context<unknown>): "reply" | undefined {
  const { handoffs = [] } = loopOf(ctx).setup;
  const results = state.pending.map(({ result }) => result as ToolMessage);
  state.messages.push(...results);
  state.pending = [];
  state.handoff = results.find(({ name, isError }) => !isError && handoffs.includes(name))?.name;
  return state.handoff === undefined ? "reply" : undefined;
}

/** For each call, the attempt (known by its setup) that has emitted its `tool-call` event. */
const announced = new WeakMap<PendingCall, LoopSetup>();

/** Emits all of a reply's open calls together. Otherwise one call's result could come before the next is announced. */
function announce({ pending }: LoopState, setup: LoopSetup): void {
  for (const each of pending) {
    const { call, answer, result } = each;
    if (answer !== undefined || result !== undefined) continue;
    announced.set(each, setup);
    setup.listener?.emit?.({ type: "tool-call", id: call.id, tool: call.name, input: inputOrText(call) });
  }
}

class Call extends AsyncNode<LoopState> {
  override async exec(_prepared: unknown, ctx: CallContext): Promise<CallOutcome | undefined> {
    const { state, setup } = loopOf(ctx);
    const step = executionOf(ctx);
    const wait = setup.pacing?.(step, false);
    if (wait) await wait;
    const pending = pendingIn(state, ctx);
    if (setup.listener?.emit && pending.answer === undefined && announced.get(pending) !== setup)
      announce(state, setup);
    return runCall(pending, setup, step);
  }

  override post(state: LoopState, _prepared: unknown, outcome: CallOutcome | undefined, ctx: CallContext) {
    if (outcome === undefined) {
      pendingIn(state, ctx).isAsked = true;
      return "approve";
    }
    const { result, isJson, usage } = outcome;
    const { toolCallId: id, name: tool, content, isError } = result;
    pendingIn(state, ctx).result = result;
    if (usage !== undefined) state.usage = addUsage(state.usage, usage);
    const output: unknown = isJson ? JSON.parse(content) : content;
    const { listener } = loopOf(ctx).setup;
    listener?.emit?.({ type: "tool-result", id, tool, output, ...(isError && { isError }) });
    return ctx.params.call === undefined ? closeTurn(state, ctx) : undefined;
  }
}

class Approve extends AskNode<LoopState> {
  override prep(state: LoopState, ctx: CallContext): ApprovalQuestion {
    const { call } = pendingIn(state, ctx);
    return { tool: call.name, input: inputOrText(call) };
  }

  override async exec(question: ApprovalQuestion, ctx: CallContext): Promise<unknown> {
    try {
      return await super.exec(question, ctx);
    } catch (cause) {
      if (!(cause instanceof UsageError)) throw cause;
      const why = executionOf(ctx).run.parent
        ? cause.message
        : "nobody can answer its question. Give the loop onAsk or, in a node, parent: ctx.";
      throw new UsageError(`The tool "${question.tool}" needs approval: ${why}`, { cause });
    }
  }

  override post(state: LoopState, _question: unknown, answer: ApprovalAnswer, ctx: CallContext): void {
    pendingIn(state, ctx).answer = typeof answer === "boolean" ? { approved: answer } : answer;
  }
}

function validateAnswer(answer: unknown): StandardSchemaV1.Result<ApprovalAnswer> {
  // Any other key is refused: whoever sent a changed `input` would think that the tool had got it.
  const { approved, reason, ...others } = isRecord(answer) ? answer : { approved: answer, reason: undefined };
  const isReason = reason === undefined || typeof reason === "string";
  if (typeof approved === "boolean" && isReason && Object.keys(others).length === 0)
    return { value: reason === undefined ? approved : { approved, reason } };
  return { issues: [{ message: "An approval is true, false or { approved: false, reason }." }] };
}

/** The nodes' names are part of the stored format, so renaming one breaks stored runs. */
export function makeLoop(): AsyncFlow<LoopState> {
  const reply = new Reply({ name: "reply", maxLoop: Infinity });
  definitionOf(reply).adapter = { writesNothing: true };
  const schema = { "~standard": { version: 1, vendor: "flow-nodes", validate: validateAnswer } } as const;
  const [only, each] = [new Call({ name: "call", maxLoop: Infinity }), new Call({ name: "call" })];
  const tools = new Tools(each, { name: "tools", maxLoop: Infinity, concurrency: Infinity });
  const approve = () => new Approve({ name: "approve", maxLoop: Infinity, schema });
  for (const call of [only, each]) call.on("approve").to(approve()).next(call);
  reply.on("again").to(reply);
  reply.on("call").to(only).on("reply").to(reply);
  reply.on("tools").to(tools).on("reply").to(reply);
  return new AsyncFlow(reply, { name: "loop" });
}
