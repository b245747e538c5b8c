import { UsageError, type Remote, type RunOptions } from "../internal.js";
import { isDue, type Setup } from "./access.js";
import { answerRun } from "./answers.js";
import { loadRun, type Loaded } from "./load.js";
import { LiveValues } from "./names.js";
import { checkSameStart, noteState } from "./opening.js";
import { checkPlace } from "./session.js";
import { isBusy, Rounds, type Use } from "./rounds.js";
import { CancelledError, StoreError, type RunRow } from "./store.js";
import { checkTakeovers, inTurn } from "./takeovers.js";
import { viewOf, type RunOutcome } from "./view.js";

/** A worker's options for one run. If `signal` fires with the reason of `drain`, the run is left due, and not failed. */
export interface WorkerCall extends Pick<RunOptions, "params" | "onEvent" | "signal" | "drain"> {
  remote?: Remote;
  /** Like `params`, but never stored. */
  ownParams?: object;
  /** Whether to skip this run, which does not fit the graph, instead of failing it. */
  passesOver: (row: RunRow) => boolean;
  /** Wraps `go`, which resumes the run. `notes` has the `note` of each queued start or answer. */
  around?: <Result>(notes: string[], go: () => Promise<Result>) => Promise<Result>;
}

/** The result of `work`. "busy": claimed elsewhere. "idle": not due. "foreign": does not fit this flow. */
export type Finding = "worked" | "completed" | "busy" | "idle" | "foreign";

/** Works on the runs of one flow in this process, for a caller or for a worker. */
export class Driver {
  private readonly rounds: Rounds;

  constructor(private readonly setup: Setup) {
    this.rounds = new Rounds(setup);
  }

  start(id: string, argument: unknown, options: RunOptions): Promise<RunOutcome> {
    // Any number of callers may collect a completed run at once.
    const collect = ({ status }: RunRow, run: Loaded): RunOutcome | undefined => {
      checkSameStart(run, argument, options);
      if (status !== "completed") return undefined;
      run.names.liveValues = new LiveValues(this.setup.flow, { params: options.params });
      const view = viewOf(run, status, undefined) as RunOutcome;
      noteState(id, view.shared);
      return view;
    };
    const use: Use = async (row, open) => {
      const session = await open();
      const repeatsFailed = row?.status !== "running";
      return (row && collect(row, session.run)) ?? session.proceed(argument, options, { repeatsFailed });
    };
    return this.rounds.inLine(
      id,
      options,
      () => this.rounds.play(id, "start", options, use).outcome,
      collect,
    );
  }

  answer(
    id: string,
    questionId: string,
    value: unknown,
    options: RunOptions | undefined,
  ): Promise<RunOutcome> {
    return answerRun(this.rounds, id, questionId, value, options);
  }

  /** Fails a run that this process is working on. */
  stop(id: string, reason: unknown): void {
    this.rounds.latest.get(id)?.session?.stop(reason);
  }

  /** Resumes a run if it is due. The run's own failure is stored; only other errors, such as an outage, reject. */
  async work(id: string, { passesOver, around, remote, ownParams, ...call }: WorkerCall): Promise<Finding> {
    let finding: Finding = "idle";
    const use: Use = async (row, open) => {
      if (row === undefined || !isDue(row)) return undefined;
      const session = await open();
      const takeovers = row.status === "running" ? (session.run.image.root.number("takeovers") ?? 0) + 1 : 0;
      const how = { repeatsFailed: row.status === "queued", takeovers, remote, ownParams };
      const go = (): Promise<RunOutcome> => session.proceed(undefined, call, how);
      finding = "worked";
      try {
        checkTakeovers(id, takeovers);
        return await inTurn(takeovers, call.drain, async () =>
          around ? around(await session.notes(), go) : go(),
        );
      } catch (error) {
        if (session.hasBegun || session.isCutOff) throw error;
        // A run from release 0.1 has no flow name. If it does not fit this graph, it belongs to another flow.
        if (error instanceof StoreError && (row.flow === undefined || passesOver(row))) finding = "foreign";
        else await session.giveUp(error, call.onEvent);
        return undefined;
      }
    };
    const round = this.rounds.play(id, "worker", { params: ownParams, ...call }, use);
    try {
      if ((await round.outcome)?.status === "completed") return "completed";
    } catch (error) {
      if (round.session === undefined && isBusy(error, id)) return "busy";
      if (round.session === undefined && error instanceof UsageError) return "foreign";
      if (!round.session?.isSettled && !(error instanceof CancelledError)) throw error;
    }
    return finding;
  }
}

/** Whether a stored run can resume on this flow's graph. */
export async function fits(setup: Setup, id: string): Promise<boolean> {
  const tail = await setup.store.read(id);
  try {
    checkPlace(await loadRun(id, setup.classes, tail, setup.flow), setup.flow);
    return true;
  } catch (error) {
    if (error instanceof StoreError || error instanceof UsageError) return false;
    throw error;
  }
}
