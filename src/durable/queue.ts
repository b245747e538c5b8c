import { checkId, checkOwner, isDue, isUnderWay, readRun, withClaim, type Access } from "./access.js";
import { decodeValue, encodeValue } from "./codec/index.js";
import { encodeError } from "./events.js";
import { Loaded } from "./load.js";
import { Log } from "./log.js";
import { checkSameStart, recordFirst } from "./opening.js";
import { CancelledError, type Claim, type RunRow, type RunStatus } from "./store.js";
import { looksAt } from "./watcher.js";

/** What a call asks of the worker that will make it. `shared` and `input` count only for a new run. */
export interface Request {
  shared?: unknown;
  input?: unknown;
  params?: object;
  timeoutMs?: number;
  /** A text of the caller's own, which the worker is given before the run goes on. */
  note?: string;
}

export function requestIn(text: string | undefined, { classes }: Pick<Access, "classes">): Request {
  return text === undefined ? {} : (decodeValue(text, { classes }) as Request);
}

/**
 * Stores a `start` for a worker to make, and gives the run's status after that. A run that is under way or
 * completed stays as it is. It takes the flow's name, but not its code.
 */
export async function enqueue(
  access: Access & { name: string },
  id: string,
  request: Request,
): Promise<RunStatus> {
  checkId(id);
  const { store, classes, name } = access;
  const text = encodeValue(request, "start", access);
  /** Gives `undefined` if the run needs a start that only a claim can store. */
  const ask = async (row: RunRow | undefined, claim?: Claim): Promise<RunStatus | undefined> => {
    if (row) checkOwner(row, name);
    if (row?.status === "cancelled") throw new CancelledError(id);
    const run = (row && (await readRun(access, id))?.run) ?? new Loaded(id, classes);
    if (row) checkSameStart(run, request.shared, request);
    if (row && (isUnderWay(row) || row.status === "completed")) return row.status;
    if (claim === undefined) return undefined;
    const { image } = run;
    const log = new Log(claim, run, () => undefined);
    if (row === undefined) recordFirst(run, log, request.shared, request);
    // A run that has failed before it began keeps what it was given.
    const earlier = requestIn(image.root.text("request"), access);
    const given = Object.entries(request).filter(([key, value]) => value !== undefined && key !== "shared");
    const merged = row && encodeValue({ ...earlier, ...Object.fromEntries(given) }, "start", access);
    log.put(image.root, "request", merged ?? text);
    await log.end([], {
      status: "queued",
      flow: name,
      wakeAt: undefined,
      messagesSeen: row?.messagesSeen ?? 0,
    });
    return "queued";
  };
  const join = async () => ask((await store.list({ ids: [id] }))[0]);
  for (; ; await looksAt(store, id)()) {
    const status = await withClaim(store, id, (claim) => ask(claim.run, claim), join);
    if (status !== undefined) return status;
  }
}

/** Fails a run that is waiting for a worker. Gives `false` if one has it by now. */
export function withdraw(access: Access, id: string, error: unknown): Promise<boolean> {
  const fail = async (claim: Claim): Promise<boolean> => {
    const found = claim.run && isDue(claim.run) ? await readRun(access, id) : undefined;
    const log = found && new Log(claim, found.run, () => undefined);
    const state = found && { ...found.row, status: "failed" as const, wakeAt: undefined };
    await log?.end([["put", 0, "error", encodeError(error, access)]], state);
    return true;
  };
  return withClaim(access.store, id, fail, () => false);
}
