import { randomUUID } from "node:crypto";
import { checkOptions, checkSchema, describe, is, planOf, UsageError, type Definition } from "../internal.js";
import type { ReceiveOptions } from "../internal.js";
import { checkId, checkOwner, existingRow, LONGEST_ID, noSuchRun, readRun, type Access } from "./access.js";
import { decodeValue, encodeValue } from "./codec/index.js";
import { eventsFrom } from "./history.js";
import { REPLY } from "./events.js";
import type { Mail } from "./inbox.js";
import { enqueue, type Request } from "./queue.js";
import { sharingReads } from "./shared-reads.js";
import { CancelledError, isOver, type RunRow, type RunStatus } from "./store.js";
import { getRun } from "./view.js";
import { notOpen, refusalsOf } from "./waits.js";
import { watcherOf, type Look } from "./watcher.js";

/** Options of `send`. */
export interface SendOptions {
  /** A message whose key the run has had is ignored. */
  key?: string | number | undefined;
}

const isKey = (key: unknown): boolean => is.key[0](key) && String(key).length <= LONGEST_ID;

/** By run: the last message that is on its way to the store. */
const sending = new WeakMap<Access, Map<string, Promise<unknown>>>();

/** Checks a message against the nodes of its topic, if the run's flow is known, and puts it in the run's inbox. */
export async function sendMessage(
  access: Access,
  flowOf: (row: RunRow) => Definition | undefined,
  id: string,
  topic: unknown,
  message: unknown,
  options?: SendOptions,
): Promise<void> {
  checkOptions("send()", options, { key: [isKey, `a number, or a text of 1 to ${LONGEST_ID} characters`] });
  if (typeof topic !== "string" || topic === "")
    throw new UsageError(`A topic is a non-empty string, not ${describe(topic)}.`);
  const mail: Mail = { topic, time: Date.now(), text: encodeValue(message, "the message", access) };
  const queues = sending.get(access) ?? new Map<string, Promise<unknown>>();
  const previous = queues.get(id);
  // Each send waits for the previous one, so that concurrent messages are stored in call order.
  const stored = existingRow(access.store, id, access.name)
    .then((row) => checkMessage(flowOf(row), topic, message))
    .finally(() => previous)
    .then(() => post(access, id, mail, options?.key?.toString()));
  const settled: Promise<unknown> = stored
    .catch(() => undefined)
    .then(() => queues.get(id) === settled && queues.delete(id));
  sending.set(access, queues.set(id, settled));
  const status = await stored;
  if (isOver({ status })) throw new UsageError(`Run "${id}" is ${status}, so it takes no more messages.`);
}

/** A message must fit at least one node of its topic. A topic that only an inner run has is checked when it is taken. */
async function checkMessage(flow: Definition | undefined, topic: string, message: unknown): Promise<void> {
  const nodes = new Set(flow ? [flow] : []);
  for (const node of nodes)
    if (node.start) for (const { definition } of planOf(node).vertices) nodes.add(definition);
  const receivers = [...nodes]
    .map(({ options }) => options as ReceiveOptions)
    .filter((options) => options.topic === topic);
  const checks = await Promise.allSettled(
    receivers.map(async ({ schema }) => schema && checkSchema(schema, message, "message")),
  );
  if (checks.length > 0 && checks.every(({ status }) => status === "rejected"))
    throw (checks[0] as PromiseRejectedResult).reason;
}

async function post({ store }: Access, id: string, mail: Mail, key?: string): Promise<RunStatus | "known"> {
  const status = await store.send(id, JSON.stringify(mail), key);
  if (status === undefined) throw noSuchRun(id);
  const watcher = watcherOf(store);
  void watcher.notify(id);
  for (const wake of watcher.workers.keys()) wake();
  return status;
}

/** An answer in a run's inbox. The reply to it will be in the log, from entry `from` on. */
export interface Receipt {
  id: string;
  questionId: string;
  token: string;
  from: number;
  /** Tells the run from a later one with its id. */
  createdAt: number;
}

const readQuestions = sharingReads(async (access, id: string) => {
  const found = await readRun(access, id);
  if (found === undefined) throw noSuchRun(id);
  return { row: found.row, refusalOf: refusalsOf(found.run) };
});

/** The run's row, and the replies from entry `from` on: each answer's token, with its error if it was refused. */
const readReplies = sharingReads(async ({ store }, id: string, from: number) => {
  const { run, events } = await eventsFrom(store, id, from);
  const replies = new Map<string | undefined, string | undefined>();
  for (const [, [, type, , , , details]] of events) {
    const reply = details as { token?: string; error?: string };
    if (type === REPLY) replies.set(reply.token, reply.error);
  }
  return { run, replies };
});

/** Puts an answer to an open question in the run's inbox, for whichever process works on the run. */
export async function sendAnswer(
  access: Access,
  id: string,
  questionId: string,
  value: unknown,
  { params, timeoutMs, note }: Request = {},
): Promise<Receipt> {
  checkId(id);
  const [token, time] = [randomUUID(), Date.now()];
  const mail: Mail = { questionId, token, time, text: encodeValue(value, "the answer", access) };
  if (note !== undefined) mail.note = note;
  if (params ?? timeoutMs) mail.request = encodeValue({ params, timeoutMs }, "options", access);
  const { row, refusalOf } = await readQuestions(access, id);
  checkOwner(row, access.name);
  if (row.status === "cancelled") throw new CancelledError(id);
  const refusal = refusalOf(questionId, time);
  if (refusal) throw refusal;
  // Workers skip failed runs, so queue this one for its answer to be used.
  const name = row.flow ?? access.name;
  if ((await post(access, id, mail)) === "failed" && name !== undefined)
    await enqueue({ ...access, name }, id, {});
  return { id, questionId, token, from: row.entries, createdAt: row.createdAt };
}

/** Resolves once the answer is accepted, or rejects with the reason that it was not. */
export async function replyTo(
  access: Access,
  { id, questionId, token, from, createdAt }: Receipt,
  look: Look,
): Promise<void> {
  for (;;) {
    const { run, replies } = await readReplies(access, id, from);
    if (run.createdAt !== createdAt) throw noSuchRun(id);
    const error = replies.get(token);
    if (error !== undefined) throw decodeValue(error, access);
    if (replies.has(token)) return;
    if (run.status === "cancelled") throw new CancelledError(id);
    if (run.status === "completed") throw notOpen(id, questionId, []);
    if (run.status === "failed") {
      const now = await getRun(access, id);
      if (now?.status === "failed") throw now.error;
    }
    from = run.entries;
    await look((row) => row?.entries !== from || row.status !== run.status || row.createdAt !== createdAt);
  }
}
