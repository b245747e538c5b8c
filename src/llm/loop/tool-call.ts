import { FlowError, isMistake, messageOf, quoted } from "../../internal.js";
import type { Execution, Usage } from "../../internal.js";
import { handledIfCancelled } from "../../support/cancelled-calls.js";
import { StepToolContext, type Caller } from "../caller.js";
import { asJson, faultInJson, inputOrText, jsonForModel, type ToolMessage } from "../messages.js";
import { asToolResult, type Tool } from "../tool.js";
import { slotFor } from "./attempts.js";
import { UNAPPROVED } from "./failure.js";
import type { LoopSetup, PendingCall } from "./state.js";
import { tally } from "./usage.js";

/** How a call has ended. `usage` is that of the models which the tool has asked. */
export interface CallOutcome {
  result: ToolMessage;
  isJson: boolean;
  usage?: Usage;
}

/** A forked run inherits its source's keys, so half of each is replaced to make it differ. The result is still a UUID. */
function keyIn({ run }: Execution, recorded: string): string {
  const forkId = run.journal?.forkId;
  return forkId === undefined ? recorded : recorded.slice(0, 18) + forkId.slice(18);
}

/** Reports a tool's work in the caller's events. */
async function reported(
  tool: string,
  input: () => unknown,
  caller: Caller,
  work: () => Promise<unknown>,
): Promise<unknown> {
  let output: unknown;
  const report = caller.report("tool:call", { tool }, () => ({ Input: input(), Output: output }));
  try {
    output = await work();
    report();
    return output;
  } catch (error) {
    report({ error });
    throw error;
  }
}

/**
 * Wraps a tool for `ctx.tools`. A call is identified by its input and by how many equal calls came before it, so a
 * retry or a resumed run gives it the same idempotency key.
 */
export function directCall({ name, execute }: Tool, caller: Caller): (input?: unknown) => Promise<unknown> {
  const hook = caller.parent as Execution;
  const turns = new Map<string, number>();
  const run = async (input: unknown): Promise<unknown> => {
    const slot = slotFor<string>(hook, () => asJson([name, input])) ?? {};
    let key = slot.value ?? crypto.randomUUID();
    if (hook.run.journal !== undefined) {
      const call = `tool ${name} ${asJson(input)}`;
      turns.set(call, (turns.get(call) ?? 0) + 1);
      // A durable run records the value of a locked call, and gives it again on resuming.
      key = await hook.lock(() => key, { key: `${call} ${turns.get(call)}` });
    }
    const idempotencyKey = keyIn(hook, (slot.value = key));
    return reported(
      name,
      () => input,
      caller,
      () => caller.guard(({ signal }) => execute(input, { signal, idempotencyKey })),
    );
  };
  return (input) => handledIfCancelled(run(input), () => caller.isCancelled);
}

/** Runs a call, or returns `undefined` if it needs approval first. A failure becomes a result for the model to read. */
export async function runCall(
  pending: PendingCall,
  setup: LoopSetup,
  step: Execution,
): Promise<CallOutcome | undefined> {
  const { tools, caller } = setup;
  const { call, answer } = pending;
  const idempotencyKey = keyIn(step, pending.idempotencyKey);
  const { id: toolCallId, name } = call;
  const result: ToolMessage = { role: "tool", toolCallId, name, content: "" };
  const failed = (content: string): CallOutcome => ({
    result: { ...result, content, isError: true },
    isJson: false,
    usage: tally(step),
  });
  if (answer?.approved === false) return failed(`${UNAPPROVED} ${answer.reason ?? ""}`.trim());

  // Loads the tokens that an earlier attempt or process spent on this call.
  tally(step);
  const tool = tools.get(name);
  let isJson = false;
  try {
    if (answer === undefined && (await needsApproval(pending, setup))) return;
    await reported(
      name,
      () => inputOrText(call),
      caller,
      async () => {
        if (tool === undefined) {
          throw new FlowError(`Unknown tool "${name}". The tools are: ${quoted(tools.keys()) || "none"}.`);
        }
        const ctx = new StepToolContext(step, toolCallId, idempotencyKey);
        const output = await tool.execute(inputOf(pending), ctx);
        const { content, files } = asToolResult(output);
        isJson = typeof content !== "string";
        result.content = typeof content === "string" ? content : outputAsJson(name, content);
        if (files.length > 0) result.files = files;
        return content;
      },
    );
  } catch (error) {
    if (isMistake(error)) throw error;
    step.throwIfStopped();
    // To a durable run this is a failed attempt, whose unfinished inner runs it does without.
    await step.run.journal?.call(step, "retry", () => undefined);
    return failed(`Error: ${messageOf(error)}`);
  }
  return { result, isJson, usage: tally(step) };
}

/** Deciding checks the arguments. If they are invalid, that is reported as a failed call. */
async function needsApproval(pending: PendingCall, { tools, caller }: LoopSetup): Promise<unknown> {
  const tool = tools.get(pending.call.name);
  try {
    return tool?.needsApproval && (await tool.needsApproval(inputOf(pending)));
  } catch (error) {
    const values = () => ({ Input: inputOrText(pending.call) });
    caller.report("tool:call", { tool: pending.call.name }, values)({ error });
    throw error;
  }
}

function outputAsJson(tool: string, output: unknown): string {
  try {
    return jsonForModel(`The output of "${tool}"`, output);
  } catch (error) {
    if (isMistake(error)) throw error;
    throw new FlowError(
      `The tool has run, so do not repeat it. Its output cannot be shown: ${messageOf(error)}`,
    );
  }
}

function inputOf({ call, isCut }: PendingCall): unknown {
  // Anthropic's package writes "{}" for arguments that never came.
  if (isCut && ["", "{}"].includes(call.arguments.trim())) {
    throw new FlowError(`The reply ran out of tokens before the arguments for "${call.name}".`);
  }
  try {
    return JSON.parse(call.arguments.trim() || "null") ?? {};
  } catch (error) {
    throw new FlowError(`The arguments for "${call.name}" are not valid JSON: ${faultInJson(error)}`);
  }
}
