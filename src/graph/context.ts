/** Params when a node does not say what they are. */
export type AnyParams = Record<string, unknown>;

/** What every hook gets as its last argument. `Params`, `Input` and `Local` are the types of those members. */
export interface Context<Params = AnyParams, Input = unknown, Local = Record<string, unknown>> {
  /** This run's own copy of the params. */
  readonly params: Params;
  /** Common to the nodes of one batch-flow pass, nested flows included. Outside a batch flow it is the run's. */
  readonly local: { [Key in keyof Local]: Local[Key] };
  /** The attempt in progress, from 1. */
  readonly attempt: number;
  /** The position of the batch item, or of the batch-flow pass that this node is in. */
  readonly index: number | undefined;
  /** Fires when the run is cancelled or fails, or when this attempt times out. */
  readonly signal: AbortSignal;
  /** The predecessor's data. At a join where several arrived, the same record as `inputs`. */
  readonly input: Input;
  /** The data of each predecessor that arrived, by name, in wiring order. */
  readonly inputs: Readonly<Record<string, unknown>>;
  /** A stable address of this execution, such as `Main/Review@2/Fetch[7]`: lap 2, item 7. */
  readonly path: string;
  /** Sends an `emit` event to the run's listener. */
  readonly emit: (data: unknown) => void;
  /**
   * Runs `fn` while holding the shared state's mutex. Await it in an asynchronous node. In a durable run, a
   * hook that calls it more than once gives each call a `key` of its own.
   */
  readonly lock: <Result>(
    fn: () => Result,
    options?: { key?: string | number },
  ) => Result | Promise<Awaited<Result>>;
}

/** The four steps of a node, as the engine calls them. */
export interface Hooks {
  prep(shared: unknown, ctx: Context<unknown>): unknown;
  exec(prepared: unknown, ctx: Context<unknown>): unknown;
  execFallback(prepared: unknown, error: unknown, ctx: Context<unknown>): unknown;
  post(shared: unknown, prepared: unknown, result: unknown, ctx: Context<unknown>): unknown;
}
