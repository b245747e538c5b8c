import { unknownAfter, type RunQuery, type RunRow, type Store } from "../../durable/store.js";
import { checkOptions, is } from "../../internal.js";
import { Lazy } from "../lazy.js";
import { persistently, Refusal } from "../outage.js";
import {
  checkVersion,
  escapeText,
  matches,
  rowOf,
  STATUSES,
  tailOf,
  unescapeText,
  type StoredRow,
} from "../rows.js";
import {
  DEFAULT_OUTAGE_MS,
  SERVER_RULES,
  serverStore,
  type Server,
  type ServerOptions,
} from "../server-store.js";
import { connectToRedis, isRedisRefusal, serverOf } from "./connection.js";
import { FORMAT, sourceOf, type ScriptName } from "./scripts.js";

/** A `redis://` or `rediss://` URL, an ioredis client, or options for one that name a `host`, `port`, `path` or `sentinels`. */
export type Connection = string | object;

/** Options of {@link redisStore}. */
export interface RedisOptions extends ServerOptions {
  /** Starts every key, and keeps apart applications that share a server. Default `"flow-nodes"`. */
  prefix?: string | undefined;
}

type Run = <Result>(script: ScriptName, args: object) => Promise<Result>;
type Scripted = Record<`flowNodesStore${ScriptName}`, (prefix: string, args: string) => Promise<never>>;

/** A run's rank by age, and its row. */
type Placed = [string | number, StoredRow];

/** A script blocks the server, so a long list is read in parts. */
const RUNS_A_PAGE = 500;

/**
 * A store in Redis or Valkey, which processes on any number of machines may share. It connects on first use,
 * needs the package `ioredis`, and keeps the process alive until it is closed. A client that you give it stays open.
 *
 * @example
 * const runs = durable(flow, { store: redisStore("redis://localhost:6379") });
 */
export function redisStore(connection: Connection, options?: RedisOptions): Store {
  checkOptions("redisStore()", options, { prefix: is.name, ...SERVER_RULES });
  const { prefix = "flow-nodes", leaseMs, outageMs = DEFAULT_OUTAGE_MS } = options ?? {};
  const place = serverOf("redisStore()", connection);
  const connected = new Lazy(async () => {
    const { ready, close } = await connectToRedis(connection, outageMs);
    const run: Run = (script, args) =>
      persistently(place, outageMs, isRedisRefusal, () => {
        const [client, name] = [ready(), `flowNodesStore${script}` as const];
        if (!(name in client)) client.defineCommand(name, { numberOfKeys: 1, lua: sourceOf(script) });
        return (client as unknown as Scripted)[name](prefix, JSON.stringify({ ...args, time: Date.now() }));
      });
    await prepare(run, place).catch((error: unknown) => {
      close();
      throw error;
    });
    return { run, close };
  });
  const run: Run = async (script, args) => (await connected.get()).run(script, args);
  const unheld = async (flow: string | undefined, limit: number, indexes: object): Promise<string[]> => {
    const args = { flow: flow && escapeText(flow), limit: Math.min(limit, 2 ** 31), indexes };
    return (await run<string[]>("UNHELD", args)).map(unescapeText);
  };

  const server: Server = {
    write: (writes) => run("WRITE", { writes }),
    async read(id, from) {
      type Reply = [StoredRow, string | null, string | number, string[]] | null;
      const reply = await run<Reply>("READ", { id: escapeText(id), from });
      return reply ? tailOf(rowOf(reply[0]), reply[1], Number(reply[2]), reply[3]) : undefined;
    },
    list: (query = {}) => list(run, query),
    due: (flow, now, limit) => unheld(flow, limit, { ready: "+inf", timed: String(now) }),
    abandoned: (flow, limit) => unheld(flow, limit, { "flow-running": "+inf" }),
    inbox: async (id, from) => (await run<string[]>("INBOX", { id: escapeText(id), from })).map(unescapeText),
    close: async () => (await connected.take())?.close(),
  };
  return serverStore(server, leaseMs);
}

async function prepare(run: Run, place: string): Promise<void> {
  const policy = await run<string | null>("EVICTION", {});
  if (policy) throw new Refusal(`${place} would evict runs (${policy}). Set maxmemory-policy to noeviction.`);
  let format = 0;
  while (format < FORMAT) format = await run<number>("MIGRATE", {});
  checkVersion("What Redis holds", format, FORMAT);
}

async function list(run: Run, query: RunQuery): Promise<RunRow[]> {
  const { ids, status = STATUSES, flow, after, updatedBefore = Infinity, limit = Infinity } = query;
  const find = (ids: readonly string[]): Promise<Placed[]> =>
    run("ROWS", { ids: [...new Set(ids)].map(escapeText) });
  const matching = (found: Placed[]): RunRow[] =>
    found.map(([, row]) => rowOf(row)).filter((row) => matches(row, query));

  let start = after === undefined ? 0 : Number((await find([after]))[0]?.[0]);
  if (Number.isNaN(start)) throw unknownAfter(after as string);
  if (ids !== undefined) {
    const found = (await find(ids)).filter(([place]) => Number(place) > start);
    return matching(found.sort(([a], [b]) => Number(a) - Number(b))).slice(0, limit);
  }
  const indexes = [...new Set(status)].map((one) =>
    flow === undefined ? `status:${one}` : `flow-${one}:${escapeText(flow)}`,
  );
  const count = Math.min(updatedBefore === Infinity ? limit : Infinity, RUNS_A_PAGE);
  const rows: RunRow[] = [];
  while (rows.length < limit) {
    const page = await run<Placed[]>("PAGE", { indexes, after: String(start), count });
    rows.push(...matching(page));
    if (page.length < count) break;
    start = Number(page.at(-1)?.[0]);
  }
  return rows.slice(0, limit);
}
