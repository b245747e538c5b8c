import type { FlowEvent } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { range, settle } from "../support/async.js";
import { finish, mortal } from "./interrupt.js";
import {
  answerTo,
  build,
  Client,
  dawdler,
  freshState,
  summaryOf,
  type Block,
  type State,
  type World,
} from "./random-flows.js";

/** More than the size of state from which parallel posts share their comparisons. */
const LARGE = 10_001;
const MOST_WRITES = 30;
/** A hiccup, or a refusal after which the next start goes on. */
const PASSING = /hiccup$|other work cannot go on after its failure|The next start gives the prep the state/;
const WAYS = ["lost", "landed", "aborted", "drained"] as const;
type Way = (typeof WAYS)[number];

/** Rejects after far more turns and time than any of these flows takes. */
async function stall(hasEnded: () => boolean): Promise<never> {
  const end = Date.now() + 5000;
  for (let turn = 0; (turn < 20_000 || Date.now() < end) && !hasEnded(); turn++) await settle(1);
  throw new Error("The run has stalled.");
}

/** One job, which process after process takes up. It notes whatever is done that should not be. */
class Job {
  readonly faults: string[] = [];
  writes = 0;
  private readonly store = memoryStore();
  /** The calls that must be stored by now, since later work has started. */
  private readonly stored = new Set<string>();
  private readonly given = new Map<string, string | undefined>();
  private readonly hiccups = new Set<string>();
  private readonly inboxes = new Map<string, Set<number>>();
  private readonly ballast: number;

  constructor(
    private readonly block: Block,
    private seed: number,
    private readonly isCareless: boolean,
  ) {
    this.ballast = seed % 3 === 0 ? LARGE : 0;
  }

  /** Gives the run's end, or nothing if it has been interrupted or has had a hiccup. */
  async takeUp(way?: Way, write = Infinity) {
    const dawdle = dawdler(this.seed++);
    const [abort, drain] = [new AbortController(), new AbortController()];
    const cut =
      way === "lost" || way === "landed"
        ? { write, lands: way === "landed", recovers: this.seed % 3 === 0 }
        : undefined;
    const { store, life } = mortal(this.store, cut, this.seed % 2 ? dawdle : undefined);
    let hasEnded = false;
    const isOver = (): boolean => hasEnded || life.isDead || abort.signal.aborted;
    const returned: string[] = [];
    const returnedBefore = new Map<string, number>();
    const world: World = {
      dawdle,
      isCareless: this.isCareless,
      see: (hook, path, given) => {
        if (isOver()) return;
        const call = `${hook} ${path}`;
        if (this.stored.has(call)) this.faults.push(`${call} was repeated`);
        if ((this.given.get(call) ?? given) !== given) this.faults.push(`${call} was given something else`);
        this.given.set(call, given);
        if (hook === "post") returned.push(`exec ${path}`);
        if (hook !== "exec") return;
        const step = path.replace(/\[\d+]$/, "");
        for (const done of returned.slice(0, returnedBefore.get(step))) this.stored.add(done);
        this.stored.add(`prep ${step}`);
      },
      hiccup: (path) => {
        if (isOver() || this.hiccups.has(path)) return;
        this.hiccups.add(path);
        // The prep of a node that has failed may run again.
        this.stored.delete(`prep ${path}`);
        this.given.delete(`exec ${path}`);
        throw new Error("hiccup");
      },
      inbox: (path, first) => {
        if (!this.inboxes.has(path)) this.inboxes.set(path, new Set(first));
        return isOver() ? new Set() : (this.inboxes.get(path) as Set<number>);
      },
    };
    const onEvent = ({ type, path }: FlowEvent): void => {
      if (type === "node:start") returnedBefore.set(path, returned.length);
      if (type === "node:end") returned.push(`prep ${path}`, `exec ${path}`, `post ${path}`);
      if (life.writes > write && cut === undefined) (way === "aborted" ? abort : drain).abort();
    };
    const options = { onEvent, signal: abort.signal, drain: drain.signal, params: { client: new Client() } };
    const runs = durable<State>(build(this.block, world), { store });
    try {
      const going = finish(runs, freshState(this.ballast), answerTo, options);
      const run = await Promise.race([going, stall(() => hasEnded)]);
      return { run, stored: await runs.get("job") };
    } catch (error) {
      if (!isOver() && error !== drain.signal.reason && !PASSING.test(String(error))) throw error;
      return undefined;
    } finally {
      hasEnded = true;
      this.writes += life.writes;
    }
  }

  async toTheEnd(): Promise<string[]> {
    let end = await this.takeUp();
    for (let tries = 0; end === undefined; end = await this.takeUp())
      if (++tries > this.hiccups.size + 3) throw new Error("It fails again and again.");
    const { run, stored } = end;
    const states = [run, stored].flatMap((each) => summaryOf(each?.shared as State));
    return [...this.faults, run.status, JSON.stringify([run.output, stored?.output]), ...states];
  }
}

/** A world in which nothing goes wrong. */
export const calmWorld = (seed: number): World => ({
  see: () => undefined,
  hiccup: () => undefined,
  inbox: (_, first) => new Set(first),
  dawdle: dawdler(seed),
});

export async function runPlainly(
  block: Block,
  world: World,
): Promise<{ output: unknown; summary: string[] }> {
  const state = freshState();
  const output = await build(block, world).run(state, { onAsk: answerTo, params: { client: new Client() } });
  return { output, summary: summaryOf(state) };
}

/**
 * Runs a flow plainly, and then durably with an interruption of each kind at each write. Throws at the first that
 * ends otherwise. Gives the number of interruptions, which is 0 for a flow with more than `MOST_WRITES`. A careless
 * flow may be refused instead.
 */
export async function checkAgainstPlainRun(block: Block, seed: number, isCareless = false): Promise<number> {
  const { output, summary } = await runPlainly(block, { ...calmWorld(seed), isCareless });
  const expected = ["completed", JSON.stringify([output, output]), ...summary, ...summary];
  const check = async (job: Job, when: string, before?: Promise<unknown>): Promise<void> => {
    const actual = await Promise.resolve(before)
      .then(() => job.toTheEnd())
      .catch((cause: unknown) => {
        if (isCareless && String(cause).includes("was changed outside post and ctx.lock")) return expected;
        throw new Error(`${when}: ${String(cause)}`, { cause });
      });
    if (actual.join() === expected.join()) return;
    const only = (these: string[], those: string[]) =>
      [...new Set(these)].filter((line) => !those.includes(line));
    throw new Error(
      `${when}: has ${only(actual, expected).join("; ")}\nlacks ${only(expected, actual).join("; ")}`,
    );
  };

  const whole = new Job(block, seed, isCareless);
  await check(whole, "uninterrupted");
  if (whole.writes > MOST_WRITES) return 0;
  for (const write of range(whole.writes)) {
    for (const way of WAYS) {
      const job = new Job(block, seed, isCareless);
      const interrupt = async (): Promise<void> => {
        // After a hiccup the count goes on in the next process.
        while (job.writes <= write && (await job.takeUp(way, write - job.writes)) === undefined);
        if ((seed + write) % 2 === 0) await job.takeUp("lost", 1 + ((seed + write) % 5));
      };
      await check(job, `${way} at write ${write}`, interrupt());
    }
  }
  return whole.writes * WAYS.length;
}
