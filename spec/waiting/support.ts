import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { afterAll, afterEach, beforeAll, describe } from "@jest/globals";
import { AskNode, AsyncFlow, ReceiveNode, SleepNode, type Wirable } from "flow-nodes";
import { durable, memoryStore, type DurableOptions, type DurableRuns, type Store } from "flow-nodes/durable";
import type { WorkOptions } from "flow-nodes/durable";
import { hasRedis, startRedis } from "../support/redis-server.js";
import { scratch } from "../support/folders.js";
import { asyncNode, make, type Hooks } from "../support/nodes.js";
import { hasPostgres, startPostgres } from "../support/postgres-server.js";
import { openStore, type Address } from "./programs/open-store.js";

export const DAY = 86_400_000;

export interface Log {
  log: unknown[];
}

const noting = { post: ({ log }: Log, _: unknown, value: unknown) => void log.push(value) };

/** Nodes that add their result to the state's log. That of `step` is its name. */
export const step = (name: string, hooks: Hooks = {}) =>
  asyncNode(name, { exec: () => name, ...noting, ...hooks });
export const ask = (name: string, options: object = {}, hooks: Hooks = {}) =>
  make<AskNode>(AskNode, name, { prep: () => `${name}?`, ...noting, ...hooks }, options);
export const receive = (topic: string, options: object = {}, hooks: Hooks = {}) =>
  make<ReceiveNode>(ReceiveNode as never, topic, { ...noting, ...hooks }, { topic, ...options } as object);
export const sleep = (time: number | Date) => make<SleepNode>(SleepNode, "Sleep", { prep: () => time });

/** A flow named "Main" of these nodes, one after the other. */
export function chain(first: Wirable, ...rest: Wirable[]): AsyncFlow {
  rest.reduce((before, node) => (before as AskNode).next(node as AskNode), first);
  return new AsyncFlow(first as AskNode, { name: "Main" });
}

export const runsOf = (flow: Wirable, options: Partial<DurableOptions> = {}): DurableRuns<Log> =>
  durable<Log>(flow, { store: memoryStore(), name: "main", ...options });

const toClose: { close(): Promise<void> }[] = [];
afterEach(async () => {
  for (const open of toClose.splice(0).reverse()) await open.close();
});

/** A worker that is closed after the spec. */
export function work(runs: Pick<DurableRuns, "work">, options?: WorkOptions) {
  const worker = runs.work(options);
  toClose.push({ close: () => worker.close({ timeoutMs: 0 }) });
  return worker;
}

export async function until(condition: () => unknown): Promise<void> {
  while (!(await condition())) await delay(5);
}

export interface Storage {
  /** A store as another process would have it. It is closed after the spec. */
  open(): Store;
}

interface Place {
  url: string;
  remove?(): Promise<void>;
}

/** The stores that processes can share. Under CI their specs run regardless, and fail for want of the program. */
export const SHARED_STORES = (
  [
    ["SQLite", "sqlite", true, () => Promise.resolve({ url: scratch })],
    ["Redis", "redis", hasRedis, () => startRedis()],
    ["PostgreSQL", "postgres", hasPostgres, () => startPostgres("fsync=off")],
  ] as const
).map(([name, kind, isThere, start]) => {
  let place: Place | undefined;
  const canRun = isThere || Boolean(process.env.CI);
  return {
    name,
    canRun,
    /** Has the server run for the specs of the enclosing block. */
    serve(): void {
      if (!canRun) return;
      beforeAll(async () => void (place = await start()));
      afterAll(async () => place?.remove?.());
    },
    /** The address of an empty store. */
    fresh: (): Address => {
      const [{ url }, id] = [place as Place, randomUUID()];
      return { kind, url: kind === "sqlite" ? join(url, `${id}.db`) : url, name: id };
    },
  };
});

/** Describes the same specs for each store. Each call of `fresh` gives an empty one. */
export function describeOnStores(title: string, specs: (fresh: () => Storage) => void): void {
  describe(`${title}, in memory`, () =>
    specs(() => {
      const store = memoryStore();
      return { open: () => ({ ...store }) };
    }));
  for (const shared of SHARED_STORES) {
    (shared.canRun ? describe : describe.skip)(`${title}, on ${shared.name}`, () => {
      shared.serve();
      specs(() => {
        const address = shared.fresh();
        return { open: () => toClose[toClose.push(openStore(address)) - 1] as Store };
      });
    });
  }
}
