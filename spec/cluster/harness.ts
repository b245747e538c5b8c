import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, afterEach, beforeEach, describe } from "@jest/globals";
import { AsyncParallelBatchNode, type ParallelNodeOptions, type Wirable } from "flow-nodes";
import { connect, type Cluster, type ClusterOptions, type WorkOptions } from "flow-nodes/bullmq";
import { sideBySide } from "../stores/side-by-side.js";
import { make } from "../support/nodes.js";
import { hasPostgres, startPostgres } from "../support/postgres-server.js";
import type { Program } from "../support/process.js";
import { hasRedis, startRedis } from "../support/redis-server.js";

type Name = "Redis" | "PostgreSQL";
type Flows = Record<string, Wirable>;
type Options = Partial<ClusterOptions>;

interface TestServer {
  url: string;
  boot(): Promise<void>;
  kill(): Promise<void>;
  remove(): Promise<void>;
}

export interface Site {
  name: Name;
  server: TestServer;
  /** A new one for each test. */
  prefix: string;
  /** What workers have passed to `onError`. */
  errors: Error[];
  /** Processes that are killed after the test. */
  programs: Program[];
  /** A member with connections of its own, which is closed after the test. */
  client(flows?: Flows, options?: Options): Cluster;
  worker(flows: Flows, work?: WorkOptions, options?: Options): Promise<Cluster>;
}

const SERVERS = {
  // With "everysec", Redis puts its writes off while the disk is busy, and a kill then loses them.
  Redis: { isThere: hasRedis, start: () => startRedis("--appendonly", "yes", "--appendfsync", "no") },
  PostgreSQL: { isThere: hasPostgres, start: () => startPostgres("fsync=off", "max_connections=300") },
};

const BOTH: Name[] = ["Redis", "PostgreSQL"];

/** Under CI the tests run regardless, and fail for want of the program. */
const canUse = (name: Name): boolean => SERVERS[name].isThere || Boolean(process.env.CI);

/** The tests of a file share one server of each kind, which starts when it is first needed. */
const servers: Partial<Record<Name, Promise<TestServer>>> = {};
const unclosed = new Set<() => Promise<unknown>>();
afterAll(async () => {
  await Promise.all(Array.from(unclosed, (close) => close()));
  for (const server of Object.values(servers)) await (await server).remove();
});

/** Readies `site` for one test. Returns the way to clear up after it. */
async function open(name: Name, site: Site): Promise<() => Promise<unknown>> {
  const members: Cluster[] = [];
  const programs: Program[] = [];
  Object.assign(site, {
    name,
    server: await (servers[name] ??= SERVERS[name].start()),
    prefix: randomUUID(),
    errors: [],
    programs,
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
  } satisfies Site);
  return () =>
    Promise.all([
      ...members.map((member) => member.close({ timeoutMs: 0 })),
      ...programs.map(({ child, exit }) => (child.kill("SIGKILL"), exit)),
    ]);
}

/** Gives the tests a server. They run one at a time. */
export function describeOn(name: Name, title: string, tests: (site: Site) => void): void {
  (canUse(name) ? describe : describe.skip)(`${title}, on ${name}`, () => {
    const site = {} as Site;
    let close: (() => Promise<unknown>) | undefined;
    beforeEach(async () => void (close = await open(name, site)));
    afterEach(async () => void (await close?.()));
    tests(site);
  });
}

/** A test that mostly waits, and so runs on both servers at the same time. */
export function itOnBoth(title: string, test: (site: Site) => Promise<void>): void {
  const run = async (name: Name): Promise<void> => {
    const site = {} as Site;
    const close = await open(name, site);
    // A test that times out never gets to `finally`.
    unclosed.add(close);
    await test(site).finally(() => (unclosed.delete(close), close()));
  };
  sideBySide(
    title,
    BOTH.map((name) => ({ name, canRun: canUse(name), run: () => run(name) })),
  );
}

export function describeOnBoth(title: string, tests: (site: Site) => void): void {
  for (const name of BOTH) describeOn(name, title, tests);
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
