// A round is one claim on a run by this process: for a `start`, for some answers, or for a worker. A round that goes
// on with the run has a session (session.ts), which records until the run pauses, fails or ends.
import type { RunOptions } from "../internal.js";
import { checkOwner, readRun, type Setup } from "./access.js";
import type { Answer } from "./answers.js";
import { Loaded } from "./load.js";
import { Session } from "./session.js";
import { CancelledError, RunBusyError, StoreError, type Claim, type RunRow } from "./store.js";
import type { RunOutcome } from "./view.js";
import { WarmRuns } from "./warm-runs.js";
import { looksAt, MOST_LOOKS, watcherOf } from "./watcher.js";

/** One claim on a run, with the answers that this process has been given for it. */
export interface Round {
  caller: "start" | "answer" | "worker";
  answers: Map<string, Answer>;
  options: RunOptions | undefined;
  session?: Session;
  outcome: Promise<RunOutcome | undefined>;
}

/** What a round does with the run that it has claimed. `open` loads it. */
export type Use = (row: RunRow | undefined, open: () => Promise<Session>) => Promise<RunOutcome | undefined>;

/** Claims the runs of one flow and loads them. */
export class Rounds {
  /** By run: the round that has it, or the last that is waiting for it. */
  readonly latest = new Map<string, Round>();
  private readonly warm = new WarmRuns();

  constructor(readonly setup: Setup) {}

  /** Claims a run for `use`. `after` is a round that has to end first. */
  play(id: string, caller: Round["caller"], options: RunOptions | undefined, use: Use, after?: Round): Round {
    const { store } = this.setup;
    const leave = watcherOf(store).enter(id);
    const play = async (): Promise<RunOutcome | undefined> => {
      await after?.outcome.catch(() => undefined);
      let claim: Claim | undefined;
      try {
        const claimed = (claim = await store.claim(id));
        if (!this.latest.has(id)) this.latest.set(id, round);
        const outcome = await use(
          claim.run,
          async () => (round.session = await this.open(id, claimed, options)),
        );
        if (round.session?.isReusable) this.warm.keep(round.session.run, claim.run as RunRow);
        return outcome;
      } catch (error) {
        // A write fails when the run has just been cancelled.
        const [row] = error instanceof StoreError ? await store.list({ ids: [id] }).catch(() => []) : [];
        throw row?.status === "cancelled" ? new CancelledError(id) : error;
      } finally {
        await Promise.resolve(claim?.release()).finally(() => {
          if (this.latest.get(id) === round) this.latest.delete(id);
          leave(round.session?.hasBegun === true);
        });
      }
    };
    const round: Round = { caller, answers: new Map(), options, outcome: play() };
    if (after !== undefined || !this.latest.has(id)) this.latest.set(id, round);
    return round;
  }

  /**
   * Repeats `attempt` until it gives an outcome, while a worker has the run. Behind another call, it is a
   * `RunBusyError`. `whileBusy` is shown the claimed run, and may give the outcome instead.
   */
  async inLine(
    id: string,
    options: RunOptions | undefined,
    attempt: () => Promise<RunOutcome | undefined>,
    whileBusy: (row: RunRow, run: Loaded, isWorker: boolean) => RunOutcome | Promise<RunOutcome> | undefined,
  ): Promise<RunOutcome> {
    const look = looksAt(this.setup.store, id, options);
    for (let looks = 0, isBehindWorker = false; ; looks++) {
      if (looks > 0) await look();
      const caller = this.latest.get(id)?.caller;
      try {
        const outcome = await attempt();
        if (outcome !== undefined) return outcome;
      } catch (error) {
        if (!isBusy(error, id)) throw error;
        if (isBehindWorker) continue;
        const found = await readRun(this.setup, id);
        if (found === undefined) throw error;
        const { row, run } = found;
        checkOwner(row, this.setup.name);
        isBehindWorker = caller === "worker" || (row.status === "running" && run.image.root.has("takeovers"));
        const outcome = whileBusy(row, run, isBehindWorker);
        if (outcome !== undefined) return outcome;
        const isUnclear = caller !== "start" && row.status !== "running";
        if (!isBehindWorker && !(isUnclear && looks < MOST_LOOKS)) throw error;
      }
    }
  }

  private async open(id: string, claim: Claim, options: RunOptions | undefined): Promise<Session> {
    const { setup } = this;
    const row = claim.run;
    if (row !== undefined) checkOwner(row, setup.name);
    if (row?.status === "cancelled") throw new CancelledError(id);
    const run =
      row &&
      (this.warm.take(row, setup.flow, options?.params) ?? (await readRun(setup, id, setup.flow))?.run);
    return new Session(setup, run ?? new Loaded(id, setup.classes), claim);
  }
}

export function isBusy(error: unknown, id: string): boolean {
  return error instanceof RunBusyError && error.runId === id;
}
