import { checkOptions, is, timestamp, UsageError, type Callback } from "../internal.js";
import { checkId, existingRow, noSuchRun, withClaim, type Access } from "./access.js";
import { Heap } from "./codec/index.js";
import { encodeEntry, type EventRecord, type LogRecord } from "./format.js";
import { editsOfHanded } from "./handing-on.js";
import { eventsIn } from "./history.js";
import type { Frame } from "./image.js";
import { mailFrom, messagesSeenBy } from "./inbox.js";
import { forkOfFormat1, Loaded, loadRun, readLog } from "./load.js";
import { noteState } from "./opening.js";
import type { Claim, LogTail } from "./store.js";
import { earliestOf, viewOf, type StoredRun } from "./view.js";
import { waitsIn } from "./waits.js";

/** Options of `fork`. */
export interface ForkOptions<Shared = unknown> {
  /** The `path` of a step, as `history` gives it. Default: the run is copied as it stands. */
  before?: string | undefined;
  /** Changes the new run's state, in place. */
  edit?: Callback<(shared: Shared) => unknown> | undefined;
}

/** Root-frame keys that describe the source's calls and inbox rather than its progress. */
const NOT_COPIED = ["messagesSeen", "takeovers", "request", "timeoutMs", "error"];

export async function forkRun(
  { store, classes, name, flow }: Access,
  id: string,
  newId: string,
  options: ForkOptions | undefined,
): Promise<StoredRun> {
  checkId(newId);
  checkOptions("fork()", options, { before: is.name, edit: is.function });

  await existingRow(store, id, name);
  const tail = await store.read(id, 0);
  if (tail === undefined) throw noSuchRun(id);
  // A run from release 0.1 has no flow name. Loading it throws if its graph belongs to another flow.
  if (tail.run.flow === undefined) await loadRun(id, classes, tail, flow);
  const records =
    (await forkOfFormat1(tail, options?.before)) ?? (await recordsBefore(tail, options?.before));
  const run = new Loaded(newId, classes);
  const add = (record: LogRecord): void => {
    run.image.apply(record);
    records.push(record);
  };
  for (const record of records) run.image.apply(record);
  if (!run.image.root.has("shared"))
    throw new UsageError(`Run "${id}" has not begun, so it cannot be forked.`);
  const seen = messagesSeenBy(run);
  for (const key of NOT_COPIED) add(["put", 0, key]);
  // So that an agent's idempotency keys differ from the source's.
  add(["put", 0, "forkId", crypto.randomUUID()]);
  if (options?.edit) await editState(run, records, options);
  // The messages that the source has read are in its log. The others join them, so that the fork is one write.
  const unread = options?.before === undefined ? await mailFrom(store, id, seen) : [];
  for (const message of unread.filter(({ topic }) => topic !== undefined)) {
    const { image } = run;
    if (!image.root.child("inbox")) add(["open", image.nextFrame, 0, "inbox"]);
    const inbox = image.root.child("inbox") as Frame;
    add([
      "open",
      image.nextFrame,
      inbox.id,
      image.nextFrame,
      ...(Object.entries(message).flat() as string[]),
    ]);
  }
  const [first] = eventsIn(records);
  if (first) add(["event", "run:end", first[2], first[3], timestamp(), { status: "paused", durationMs: 0 }]);

  const topics = new Set(run.image.root.child("inbox")?.list.map((message) => message.text("topic")));
  const wakeAt = earliestOf(
    waitsIn(run.image.root).map((wait) =>
      wait.has("topic") && topics.has(wait.text("topic")) ? Date.now() : wait.number("until"),
    ),
  );
  const refuse = (): never => {
    throw new UsageError(`There is a run "${newId}" already. Give the fork a new id.`);
  };
  const write = async (claim: Claim): Promise<void> => {
    if (claim.run !== undefined) refuse();
    await claim.append(encodeEntry(records, 0, newId), {
      state: { status: "paused", flow: tail.run.flow ?? name, wakeAt, messagesSeen: 0 },
      checkpoint: encodeEntry(run.image.compact(), 1, newId),
      release: true,
    });
  };
  await withClaim(store, newId, write, refuse);
  const fork = viewOf(run, "paused", wakeAt);
  noteState(newId, fork.shared);
  return fork;
}

/** The records before the step at `path` started. An "all" record that holds that start is left out whole. */
async function recordsBefore(tail: LogTail, path: string | undefined): Promise<LogRecord[]> {
  const before: LogRecord[] = [];
  const isStart = (event: EventRecord): boolean => event[1] === "node:start" && event[2] === path;
  for (const records of await readLog(tail)) {
    for (const record of records) {
      if (path !== undefined && [...eventsIn([record])].some(isStart)) return before;
      before.push(record);
    }
  }
  if (path === undefined) return before;
  throw new UsageError(
    `Run "${tail.run.id}" has no step "${path}". history(id) gives the paths of its steps.`,
  );
}

async function editState(
  { image, classes }: Loaded,
  records: LogRecord[],
  options: ForkOptions,
): Promise<void> {
  if (image.root.has("stateless"))
    throw new UsageError(
      "fork(): a DAG or pipeline has no shared state to edit. Fork it without edit, or start a new run.",
    );
  // A symbol stands in for each live object, such as a client, so that the edit can move it and keep its name.
  const standIns = new Map<string, symbol>();
  const names = {
    find: (name: string) => standIns.get(name) ?? standIns.set(name, Symbol(name)).get(name),
    nameOf: (value: unknown) =>
      typeof value === "symbol" && standIns.get(value.description ?? "") === value
        ? value.description
        : undefined,
  };
  const heap = new Heap(image.objects, (change) => records.push(change), { classes, names });
  const shared = heap.reviveState(image.root.stored("shared"));
  const { length } = records;
  const returned = await options.edit?.(shared);
  heap.scan();
  heap.storeState(shared);
  if (records.length === length && heap.idOf(returned) === undefined && Object(returned) === returned)
    throw new UsageError("fork(): edit has returned a new state. Change the one that it is given instead.");
  for (const record of [...editsOfHanded(image.root, heap)]) {
    image.apply(record);
    records.push(record);
  }
}
