import type { Context, NodeOptions } from "../internal.js";
import type { Reducer } from "./merge.js";
import type { State } from "./state.js";
import type { Step } from "./step.js";

/** The work of a step: it returns the state that the next one gets. */
// The type of a method, so that `ctx` may be annotated with its params.
export type StepFunction = { run(state: State, ctx: Context): State | PromiseLike<State> }["run"];

/** A step's name and retry options. */
export type StepOptions = Omit<NodeOptions, "isolate" | "maxLoop">;

/** Options of `repeat`. */
export interface RepeatOptions {
  /** Asked after each lap. Default: `done`, which then ends only the loop. */
  until?: ((state: State) => boolean | PromiseLike<boolean>) | undefined;
  /** The most laps. Needing more is an error. Default 1,000. */
  maxLoop?: number | undefined;
  /** Its name in events, diagrams and stored runs. Default `"repeat"`. */
  name?: string | undefined;
}

/** The syntax tree of a step. Each use of a part gets new nodes, so one can be reused in any number of places. */
export type Part =
  | { kind: "work"; name: string; work: StepFunction; options: StepOptions | undefined }
  | { kind: "pipe"; steps: readonly Step[] }
  | { kind: "fork"; branches: readonly Step[] }
  | { kind: "merge"; reducer: Reducer; name: string | undefined }
  | { kind: "repeat"; body: Step; options: RepeatOptions };
