import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, beforeAll, beforeEach, describe } from "@jest/globals";
import { AsyncParallelBatchNode, type ParallelNodeOptions, type Wirable } from "flow-nodes";
import { connect, type Cluster, type ClusterOptions, type WorkOptions } from "flow-nodes/bullmq";
import { make } from "../support/nodes.js";
import { hasPostgres, startPostgres } from "../support/postgres-server.js";
import { hasRedis, startRedis } from "../support/redis-server.js";

type Flows = Record<string, Wirable>;
type Options = Partial<ClusterOptions>;

interface TestServer {
  url: string;
  boot(): Promise<void>;
  kill(): Promise<void>;
  remove(): Promise<void>;
}

export interface Site {
  name: "Redis" | "PostgreSQL";
  server: TestServer;
  /** A new one for each test. */
  prefix: string;
  /** What workers have passed to `onError`. */
  errors: Error[];
  /** A member with connections of its own, which is closed after the test. */
  client(flows?: Flows, options?: Options): Cluster;
  worker(flows: Flows, work?: WorkOptions, options?: Options): Promise<Cluster>;
}

const SERVERS = {
  // With "everysec", Redis puts its writes off while the disk is busy, and a kill then loses them.
  Redis: { isThere: hasRedis, start: () => startRedis("--appendonly", "yes", "--appendfsync", "no") },
  PostgreSQL: { isThere: hasPostgres, start: () => startPostgres("fsync=off", "max_connections=300") },
};

/** Gives the tests a server. Under CI they run regardless, and fail for want of the program. */
export function describeOn(name: Site["name"], title: string, tests: (site: Site) => void): void {
  const { isThere, start } = SERVERS[name];
  (isThere || process.env.CI ? describe : describe.skip)(`${title}, on ${name}`, () => {
    const members: Cluster[] = [];
    const site = {
      name,
      client(flows, options) {
        const member = connect({ connection: site.server.url, prefix: site.prefix, flows, ...options });
        members.push(member);
        return member;
      },
      async worker(flows, work, options) {
        const member = site.client(flows, options);
        await member.work({ onError: (error) => site.errors.push(error as Error), ...work });
        return member;
      },
    } as Site;
    beforeAll(async () => void (site.server = await start()));
    beforeEach(() => void Object.assign(site, { prefix: randomUUID(), errors: [] }));
    afterEach(
      async () => void (await Promise.all(members.splice(0).map((one) => one.close({ timeoutMs: 0 })))),
    );
    afterAll(() => site.server.remove());
    tests(site);
  });
}

export function describeOnBoth(title: string, tests: (site: Site) => void): void {
  describeOn("Redis", title, tests);
  describeOn("PostgreSQL", title, tests);
}

/** Waits for something that another connection or process brings about. The test's timeout bounds it. */
export async function until(isSo: () => unknown): Promise<void> {
  for (const end = Date.now() + 60_000; !(await isSo()); await sleep(10))
    if (Date.now() > end) throw new Error(`It never came about: ${String(isSo)}`);
}

export const aborted = (signal: AbortSignal): Promise<void> =>
  new Promise((resolve) => (signal.aborted ? resolve() : signal.addEventListener("abort", () => resolve())));

/** A distributed node whose items are the run's state, unless it has a `prep`. */
export const each = (hooks: Parameters<typeof make>[2], options?: ParallelNodeOptions) =>
  make<AsyncParallelBatchNode>(
    AsyncParallelBatchNode,
    "Each",
    { prep: (items) => items, ...hooks },
    { distribute: true, ...options },
  );
