// One thread of a support chat: wait for a message, answer it, and wait again.
import { AsyncFlow, defineNode, ReceiveNode, type Context } from "flow-nodes";
import { AgentNode, conversationOf, defineTool, PermanentModelError } from "flow-nodes/llm";
import type { AgentResult, Message } from "flow-nodes/llm";
import { z } from "zod";
import { scriptedModel } from "./scripted-model.js";

/** `turns` has the ids of the user's messages that have been taken up. The last `isOpen` until it is answered. */
type Thread = { messages: Message[]; turns: string[]; isOpen?: boolean };

const lookup = defineTool({
  name: "lookup",
  description: "Finds an order.",
  parameters: z.object({ order: z.string() }),
  execute: ({ order }) => `Order ${order} has shipped.`,
});
const refund = defineTool({
  name: "refund",
  description: "Pays an amount back for an order.",
  parameters: z.object({ order: z.string(), amount: z.number().positive() }),
  needsApproval: ({ amount }) => amount > 100,
  execute({ order, amount }, { idempotencyKey }) {
    // A payment service takes this key, and pays only once if a crash repeats the call.
    console.log(`Paying ${amount} under the key ${idempotencyKey}`);
    return `Refunded ${amount} for order ${order}.`;
  },
});

class Listen extends ReceiveNode<Thread> {
  prep(thread: Thread): void {
    thread.isOpen = false;
  }
  post(thread: Thread, _prepared: unknown, turn: { id: string; message: Message }, ctx: Context): void {
    thread.messages.push(turn.message);
    thread.turns.push(turn.id);
    thread.isOpen = true;
    ctx.emit(turn.id);
  }
}
class Agent extends AgentNode<Thread> {
  prep(thread: Thread): Message[] {
    return thread.messages;
  }
  post(thread: Thread, _sent: Message[], result: AgentResult): string | undefined {
    thread.messages = result.messages;
    return result.handoff;
  }
}

const model = process.env.LLM_URL || scriptedModel;
const listen = new Listen({ topic: "message" });
const system = "You are a shop's support agent. Be brief.";
const handoffs = { billing: "Questions about invoices" };
const support = new Agent({ name: "Support", model, system, tools: [lookup, refund], handoffs });
const billing = new Agent({ name: "Billing", model, system: "You answer about invoices.", tools: [lookup] });
const apologize = defineNode({
  name: "Apologize",
  post(thread: Thread, _prepared, _result, { input: error }) {
    console.error(String(error));
    // The next turn's model must see the calls that have run, or it could pay a refund again.
    const messages = (thread.messages = conversationOf(error) ?? thread.messages);
    const isRefused = (error as Error).cause instanceof PermanentModelError;
    // A file that the model refuses would fail every later turn too.
    const asked = messages.findLast(({ role }) => role === "user");
    if (isRefused && asked?.role === "user") delete asked.files;
    messages.push({ role: "assistant", content: "Sorry, that went wrong." });
  },
});
listen.next(support).next(listen);
support.on("billing").to(billing).next(listen);
for (const agent of [support, billing]) agent.onError().to(apologize);
apologize.next(listen);

export const chat = new AsyncFlow<Thread>(listen, { name: "Chat", defaults: { maxLoop: Infinity } });
