import { checkId, checkOwner, isDue, isUnderWay, readRun, withClaim, type Access } from "./access.js";
import { decodeValue, encodeValue } from "./codec/index.js";
import { encodeError, encodeEvent, failedCall } from "./events.js";
import { Loaded } from "./load.js";
import { Log } from "./log.js";
import { checkSameStart, recordFirst } from "./opening.js";
import { CancelledError, type Claim, type RunRow, type RunStatus } from "./store.js";
import { looksAt } from "./watcher.js";

/** The arguments of a queued call, stored for a worker. `shared` and `input` count only for a new run. */
export interface Request {
  shared?: unknown;
  input?: unknown;
  params?: object;
  timeoutMs?: number;
  /** Opaque text that the worker gets before the run resumes, such as trace headers. */
  note?: string;
}

export function requestIn(text: string | undefined, { classes }: Pick<Access, "classes">): Request {
  return text === undefined ? {} : (decodeValue(text, { classes }) as Request);
}

/**
 * Queues a `start` for a worker, and returns the run's status. A run that is queued, running or completed is
 * left as it is. This needs only the flow's name, so a client can call it without the flow's code.
 */
export async function enqueue(
  access: Access & { name: string },
  id: string,
  request: Request,
): Promise<RunStatus> {
  checkId(id);
  const { store, classes, name } = access;
  const text = encodeValue(request, "start", access);
  /** Returns `undefined` if it has to write and has no claim. */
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
    // A run that failed before its first step keeps the arguments of its earlier start.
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

/** Fails a run that is waiting for a worker. Returns `false` if a worker has claimed it meanwhile. */
export function withdraw(access: Access, id: string, error: unknown): Promise<boolean> {
  const fail = async (claim: Claim): Promise<boolean> => {
    const found = claim.run && isDue(claim.run) ? await readRun(access, id) : undefined;
    const log = found && new Log(claim, found.run, () => undefined);
    const state = found && { ...found.row, status: "failed" as const, wakeAt: undefined };
    const events = failedCall(found?.row.flow ?? id, error).map((event) => encodeEvent(event, access));
    await log?.end([...events, ["put", 0, "error", encodeError(error, access)]], state);
    return true;
  };
  return withClaim(access.store, id, fail, () => false);
}
