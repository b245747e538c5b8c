// Triages the tickets of a CSV or JSON Lines file. Refunds wait for a person. Ctrl-C stops it gently, and the
// same command goes on, after a crash too, repeating only what failed. Without LLM_URL the model is scripted.
//   npx tsx examples/triage.ts [tickets.csv] [--approve T-1] [--reject T-8] [--out folder]
import { rename, writeFile } from "node:fs/promises";
import { AskNode, AsyncParallelBatchFlow, defineNode, END, Node, NodeError, rateLimit } from "flow-nodes";
import type { Context } from "flow-nodes";
import { durable } from "flow-nodes/durable";
import { progress } from "flow-nodes/observe";
import { sqliteStore } from "flow-nodes/sqlite";
import { z } from "zod";
import { fail, messageOf } from "./cookbook/support/terminal.js";
import { readCommand, report, type Row } from "./triage/command.js";
import { model } from "./triage/model.js";
import type { Ticket } from "./triage/tickets.js";

const { tickets, checksum, answers, out } = await readCommand().catch(fail);

const ask = (name: string, system: string, schema: z.ZodType) =>
  defineNode({
    name,
    exec: ({ text }: Ticket, ctx) => model.object({ system, prompt: text, schema, parent: ctx }),
  });
const team = ask("team", "Which team takes this ticket?", z.enum(["billing", "refunds", "support"]));
const urgent = ask("urgent", "Is this ticket urgent?", z.boolean());
const reply = ask("reply", "Draft a short reply to this ticket.", z.string());

class Decide extends Node<unknown, Ticket> {
  post(_shared: unknown, { id }: Ticket, _result: unknown, ctx: Context) {
    const status = ctx.inputs.team === "refunds" ? "waiting" : "done";
    ctx.emit({ id, status, ...ctx.inputs });
    return status;
  }
}
class Approve extends AskNode<unknown, Ticket> {
  prep() {
    return this.params.id;
  }
  post(_shared: unknown, id: string, isApproved: boolean, ctx: Context) {
    ctx.emit({ id, status: isApproved ? "approved" : "rejected" });
  }
}
class Triage extends AsyncParallelBatchFlow {
  prep() {
    return tickets;
  }
}

const start = new Node();
start.next([team, urgent, reply]).next(new Decide()).route({ waiting: new Approve(), done: END });
const defaults = { maxAttempts: 4, waitMs: 200, limiter: rateLimit({ limit: 500, intervalMs: 1000 }) };
const flow = new Triage(start, { concurrency: 16, failFast: false, defaults });

const runs = durable(flow, { store: sqliteStore(`${out}.db`), keepEmits: true });
const stop = new AbortController();
process.once("SIGINT", () => {
  console.error("Finishing the calls in flight. Ctrl-C again quits at once.");
  stop.abort();
});
const options = { drain: stop.signal, onEvent: progress() };
try {
  const { questions } = await runs.start("triage", { checksum }, options);
  const decided = questions.filter(({ question }) => answers.has(question));
  await Promise.all(decided.map((it) => runs.answer("triage", it.id, answers.get(it.question), options)));
} catch (error) {
  if (!(error instanceof NodeError) && error !== stop.signal.reason) fail(`${out}.db: ${messageOf(error)}`);
}

// The output is made anew from the stored events, and replaces the old file in one step.
const rows = new Map<string, Row>(tickets.map(({ id }) => [id, { id, status: "pending" }]));
const update = (row: Row) => rows.set(row.id, { ...rows.get(row.id), error: undefined, ...row });
for await (const event of runs.follow("triage", { wait: false })) {
  if (event.type === "emit") update(event.data as Row);
  if (event.type === "item:error")
    update({ id: (tickets[event.index] as Ticket).id, status: "failed", error: messageOf(event.error) });
}
const lines = [...rows.values()].map((row) => `${JSON.stringify(row)}\n`);
await writeFile(`${out}.tmp`, lines.join(""), { flush: true });
await rename(`${out}.tmp`, `${out}.jsonl`);
report([...rows.values()], `${out}.jsonl`, answers);
