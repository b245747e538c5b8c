import type { Redis } from "ioredis";
import {
  decodeParcel,
  enqueue,
  sendAnswer,
  type Access,
  type Request,
  type Store,
} from "../../durable/internal.js";
import { UsageError } from "../../internal.js";

const RUNS_A_PAGE = 500;
/** Release 0.1 stored a request as a UUID followed by the encoded arguments. */
const TOKEN_LENGTH = 36;

type Call = <Result>(call: (client: Redis) => Promise<Result>) => Promise<Result>;

/**
 * Release 0.1 kept pending starts and answers in separate keys. This submits them again, once for each prefix. Two
 * processes may do so at once: a second start joins the first, and a second answer is refused.
 */
export async function takeOverRequests(call: Call, prefix: string, access: Access): Promise<void> {
  if (await call((client) => client.exists(`${prefix}:requests-moved`))) return;
  for (let after = "-inf"; ;) {
    const page = await call((client) =>
      client.zrangebyscore(`${prefix}:runs`, after, "+inf", "WITHSCORES", "LIMIT", 0, RUNS_A_PAGE),
    );
    if (page.length === 0) break;
    await Promise.all(page.filter((_, at) => at % 2 === 0).map((id) => takeOver(call, prefix, access, id)));
    after = `(${page.at(-1) as string}`;
  }
  await call((client) => client.set(`${prefix}:requests-moved`, 1));
}

async function takeOver(call: Call, prefix: string, access: Access, id: string): Promise<void> {
  const [run, requests] = [`${prefix}:run:${id}`, `${prefix}:requests:${id}`];
  const [[name, opening, cancelled], asked] = await call((client) =>
    Promise.all([client.hmget(run, "flow", "opening", "cancelled"), client.hgetall(requests)]),
  );
  if (!name || (!opening && Object.keys(asked).length === 0)) return;
  const read = async (parcel: string | null | undefined) =>
    (parcel ? await decodeParcel(parcel) : {}) as Request & {
      answer?: { questionId: string; value: unknown };
    };
  const { start, ...answers } = asked;
  if (opening ?? start) {
    const { shared, input, params: first } = await read(opening);
    const { params = first, timeoutMs } = await read(start?.slice(TOKEN_LENGTH));
    // A run that was stopped while queued is kept too, so that `start` can resume it unless it was cancelled.
    const store = start ? access.store : storingAs(access.store, cancelled ? "cancelled" : "paused");
    await enqueue({ ...access, store, name }, id, { shared, input, params, timeoutMs }).catch(
      unlessOvertaken,
    );
  }
  for (const text of Object.values(answers)) {
    const { answer, ...request } = await read(text.slice(TOKEN_LENGTH));
    if (answer) await sendAnswer(access, id, answer.questionId, answer.value, request).catch(unlessOvertaken);
  }
  await call((client) => Promise.all([client.del(requests), client.hdel(run, "opening")]));
}

function unlessOvertaken(error: unknown): void {
  if (!(error instanceof UsageError) && (error as Error).name !== "CancelledError") throw error;
}

function storingAs(store: Store, status: "cancelled" | "paused"): Store {
  const claim: Store["claim"] = async (id) => {
    const real = await store.claim(id);
    return {
      ...real,
      append: (entry, { state, ...update }) =>
        real.append(entry, { ...update, state: state && { ...state, status } }),
    };
  };
  return { ...store, claim };
}
