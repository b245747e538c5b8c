import { isMistake, type Usage } from "../internal.js";
import { addUsage } from "../support/usage.js";
import { cutOf, labelOf, type ModelRequest, type Reply } from "./backend.js";
import type { Caller } from "./caller.js";
import { canRepeat, type Client, type Delivery, type Reader } from "./client.js";
import { CutReplyError, PermanentModelError } from "./errors.js";
import { toolStepsAround } from "./loop/state.js";
import { tally } from "./loop/usage.js";
import type { Message } from "./messages.js";

const MOST_PAUSES = 20;

/** Messages, with the models that answer them and the tokens that those have used. */
export class Conversation {
  /** Names the model that was asked last. */
  private label = "";

  /** `clients` are fallbacks: each is tried if the one before it fails. */
  constructor(
    private readonly clients: readonly Client[],
    readonly caller: Caller,
    readonly messages: Message[],
    public system: string | undefined,
    public usage: Usage = addUsage(),
  ) {}

  /** Asks for the next reply, and adds it. A reply that the provider pauses is added as several messages. */
  async ask({ tools, json }: Pick<ModelRequest, "tools" | "json">, reader?: Reader): Promise<Reply> {
    for (let pauses = 0; pauses <= MOST_PAUSES; pauses++) {
      const request = { messages: this.withSystem(), tools, json, isStreamed: reader !== undefined };
      const reply = await this.send(request, reader);
      this.messages.push(reply.message);
      this.usage = addUsage(this.usage, reply.usage);
      for (const step of toolStepsAround(this.caller.parent)) tally(step, reply.usage);
      if (!reply.isPaused || reply.message.toolCalls) return reply;
    }
    throw new PermanentModelError(
      `${this.label} went on with its own tools after ${MOST_PAUSES} pauses. Give them a max_uses.`,
    );
  }

  /** Throws if `reply` was cut short. */
  requireWhole(reply: Reply, advice = ""): void {
    const cut = cutOf(reply);
    if (cut === undefined) return;
    const message = `${this.label} was cut short: ${cut.why} ${advice}`.trim();
    throw new CutReplyError(message, cut.reason, this.messages, this.usage);
  }

  private async send(request: ModelRequest, reader: Reader | undefined): Promise<Reply> {
    const { clients, caller } = this;
    const delivery: Delivery = { reader, rewind: reader?.mark?.(), given: 0 };
    for (let index = 0; ; index++) {
      const client = clients[index] as Client;
      this.label = labelOf(client.backend);
      try {
        return await client.ask(request, caller, delivery);
      } catch (error) {
        if (index === clients.length - 1 || !canRepeat(delivery) || caller.isCancelled || isMistake(error))
          throw error;
      }
    }
  }

  /** Puts `system` first, merged with any leading system message, since many chat templates allow only one. */
  private withSystem(): Message[] {
    const { system, messages } = this;
    if (!system) return [...messages];
    const [first, ...rest] = messages;
    return first?.role === "system"
      ? [{ role: "system", content: `${first.content}\n\n${system}` }, ...rest]
      : [{ role: "system", content: system }, ...messages];
  }
}
