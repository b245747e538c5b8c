import { setOwn } from "../common/clone.js";
import { copyOf, NodeError, UsageError, type Phase } from "../common/errors.js";
import type { Options } from "../common/options.js";
import { isThenable } from "../common/time.js";
import type { Context, Hooks } from "../graph/context.js";
import { INSPECT, OTHER_COPY, type Definition } from "../graph/definition.js";
import type { Arrival, Branch } from "../graph/joins.js";
import { escapeName, type Edge, type Vertex } from "../graph/plan.js";
import { NO_EDGES } from "../graph/route.js";
import type { EventDetails } from "./events.js";
import type { Locals } from "./locals.js";
import { explainPrivateAccess } from "./private-members.js";
import type { Stage } from "./lifecycle.js";
import type { SharedLock } from "./lock.js";
import { callLocked } from "./locked-call.js";
import type { LoopState, Pass } from "./pass.js";
import type { Run } from "./run.js";
import type { Scope } from "./scope.js";

/** What an execution is directly inside: a pass of a flow, a batch's pool, or the run itself. */
export interface Owner {
  readonly run: Run;
  /** The flow's or batch's own execution or, for a run, the hook that started it. */
  readonly parent: Execution | undefined;
  readonly scope: Scope;
  readonly locals: Locals;
  /** The `defaults` of the flows round it. */
  readonly defaults: Options | undefined;
  readonly depth: number;
  /** Its items come from a lazy source. */
  readonly isLazy?: boolean;
  /** One of its executions has nothing to do until `wake`, which may never come. It gives up its slot meanwhile. */
  goIdle(): void;
  wake(): Promise<void>;
}

/** An owner of steps. */
export interface StepOwner extends Owner {
  /** Takes a finished step, and returns the next work for its task. */
  advance(step: Step): Step | Pass | undefined;
  /** Present in a loop, and in a flow inside one. */
  readonly kept?: unknown;
}

// Only the module that declares the stages can have their values inlined.
// eslint-disable-next-line @typescript-eslint/no-unsafe-enum-assignment
const START = 0 as Stage;

const signalOwners = new WeakMap<AbortSignal, Execution>();

/** The execution whose `ctx.signal` this is, if it has a listener or a limiter to tell of a call. */
export function ownerOfSignal(signal: AbortSignal | undefined): Execution | undefined {
  return signal && signalOwners.get(signal);
}

/** The engine's side of a hook's `ctx`. */
export function executionOf(ctx: Context<unknown>): Execution {
  if (ctx instanceof Execution) return ctx;
  throw new UsageError(`Expected the ctx that a hook was given, not a copy of it.${OTHER_COPY}`);
}

/** Rarely used fields, kept apart so that an execution is cheap to make. */
class Extras {
  path: string | undefined = undefined;
  inputs: Record<string, unknown> | undefined = undefined;
  input: NodeError | undefined = undefined;
  signal: AbortSignal | undefined = undefined;
  abort: ((reason: unknown) => void) | undefined = undefined;
  innerRuns = 0;
  startedAt = 0;
  /** Set if this step is past `maxLoop` or `maxSteps`. */
  refusal: UsageError | undefined = undefined;
  /** It has started in a drain, and goes no further than its `prep`. */
  isDrained = false;
  /** It had ended before the run resumed, and only hands its result on again, so it sends no events. */
  isReplayed = false;
  /** For a flow in a loop: what its nodes keep from lap to lap. */
  kept: Map<Definition, LoopState> | undefined = undefined;
  /** A failed batch-flow pass's `ctx.local`, for the fallback. */
  locals: Locals | undefined = undefined;
  /** The error that `execFallback` was given. */
  error: unknown = undefined;
  /** For the journal: an item or a first node inside it has read its input, and so may change that. */
  isInputReadInside = false;
  /** The journal's state for this execution. */
  record: unknown = undefined;
}

/** One node, item or timed attempt at work. It is the `ctx` that hooks get; costly parts are made on demand. */
export abstract class Execution implements Context<unknown> {
  // Each subclass assigns these itself: a constructor that three classes share is several times slower.
  declare readonly run: Run;
  declare readonly owner: Owner;
  declare readonly scope: Scope;
  declare readonly vertex: Vertex;
  /** The node's own options, laid over its flows' `defaults`. */
  declare readonly options: Options;
  declare readonly params: object;
  declare readonly instance: Hooks;
  declare readonly arrivals: Arrival | Arrival[];
  declare attempt: number;
  declare phase: Phase;
  declare prepared: unknown;
  declare result: unknown;
  /** What `post` returned or, before that, what a flow's last node did. */
  declare returned: unknown;
  declare madeExtras: Extras | undefined;

  get extras(): Extras {
    return (this.madeExtras ??= new Extras());
  }

  /** What this adds to the enclosing path. */
  abstract get segment(): string;

  get enclosing(): Execution | undefined {
    return this.owner.parent;
  }

  get definition(): Definition {
    return this.vertex.definition;
  }

  /** The step or item that this is, or is an attempt of. */
  // eslint-disable-next-line @typescript-eslint/prefer-return-this-type -- an attempt gives another
  get origin(): Execution {
    return this;
  }

  get index(): number | undefined {
    return this.enclosing?.index;
  }

  get local(): Record<string, unknown> {
    return ((this.madeExtras?.locals ?? this.owner.locals).local ??= {});
  }

  get path(): string {
    if (this.extras.path !== undefined) return this.extras.path;
    const unnamed: Execution[] = [this];
    let outer = this.enclosing;
    for (; outer !== undefined && outer.extras.path === undefined; outer = outer.enclosing)
      unnamed.push(outer);
    let path = outer?.extras.path ?? "";
    for (const execution of unnamed.reverse()) execution.extras.path = path += execution.segment;
    return path;
  }

  get input(): unknown {
    const { arrivals } = this;
    if (this.run.journal !== undefined) this.noteRead();
    if (!Array.isArray(arrivals)) return this.revealed(arrivals.data);
    // A flow's first node gets what has arrived at the flow.
    let join = this.origin;
    while (join.enclosing?.arrivals === arrivals) join = join.enclosing;
    const isHandler =
      arrivals.every(({ data }) => data instanceof NodeError) &&
      join.vertex.incoming.some((edge) => edge.source.onError?.includes(edge));
    if (!isHandler) return this.inputs;
    if (this.extras.input !== undefined) return this.extras.input;
    const [first, ...others] = arrivals.map(({ data }) => data as NodeError);
    const more = others.map(({ message }) => `\n${message}`).join("");
    return (this.extras.input = copyOf(first as NodeError, more));
  }

  get inputs(): Record<string, unknown> {
    if (this.extras.inputs !== undefined) return this.extras.inputs;
    if (this.run.journal !== undefined) this.noteRead();
    const inputs = {};
    for (const { from, data } of Array.isArray(this.arrivals) ? this.arrivals : [this.arrivals])
      if (from !== undefined) setOwn(inputs, from, this.revealed(data));
    return (this.extras.inputs = this.definition.adapter?.guardInputs?.(inputs, this) ?? inputs);
  }

  /** Each execution has its own, so that parallel items never crowd one signal with listeners. */
  get signal(): AbortSignal {
    const { extras } = this;
    if (extras.signal === undefined) {
      const controller = new AbortController();
      extras.signal = controller.signal;
      this.scope.watch((extras.abort = (reason) => controller.abort(reason)));
      if (this.run.emitter ?? this.options.limiter) signalOwners.set(extras.signal, this);
    }
    return extras.signal;
  }

  get emit(): Context["emit"] {
    return (data) => this.announce("emit", { data });
  }

  get lock(): Context["lock"] {
    return ((fn, options) => callLocked(this, fn, options)) as Context["lock"];
  }

  /** What a log shows of `ctx`. Its other fields lead to the engine, and to other runs. */
  toJSON(): object {
    const { path, index, attempt, params } = this;
    return { path, index, attempt, params };
  }

  [INSPECT](): object {
    return this.toJSON();
  }

  announce<Type extends keyof EventDetails>(type: Type, details: EventDetails[Type]): void {
    if (!this.scope.isStopped) this.run.emitter?.emit(this, type, details);
  }

  throwIfStopped(): void {
    if (this.run.deadline !== undefined) this.run.checkDeadline();
    const { scope } = this;
    if (scope.isStopped) throw scope.reason;
  }

  /** Passes on what a hook returned, unless that is a promise from a synchronous class. */
  checked<Value>(value: Value): Value {
    const { isAsync, batch, start } = this.vertex.definition;
    if (isAsync || !isThenable(value)) return value;
    value.then(undefined, () => undefined);
    const fix = `Async${batch ? "Batch" : ""}${start ? "Flow" : "Node"}`;
    throw new UsageError(`the hook returned a promise, but its class is synchronous. Extend ${fix} instead.`);
  }

  /** Wraps what a hook has thrown in a `NodeError`, unless it is one already or a cancellation. */
  failure(error: unknown): unknown {
    if (error instanceof NodeError || this.scope.isStopped) return error;
    const { vertex, path, phase, attempt } = this;
    return new NodeError({ node: vertex.name, path, phase, attempts: attempt, cause: this.explain(error) });
  }

  explain(error: unknown): unknown {
    return explainPrivateAccess(error, this.instance !== this.definition.target);
  }

  retireSignal(): void {
    if (this.madeExtras?.abort !== undefined) this.scope.retire(this.madeExtras.abort);
    if (this.scope !== this.owner.scope) this.scope.leaveParent();
  }

  private noteRead(): void {
    for (let outer = this.enclosing; outer?.arrivals === this.arrivals; outer = outer.enclosing)
      outer.extras.isInputReadInside = true;
  }

  private revealed(data: unknown): unknown {
    const { adapter } = this.definition;
    return adapter?.reveal === undefined ? data : adapter.reveal(data);
  }
}

/** One node's prep, work and post, on one lap. */
export class Step extends Execution {
  stage = START;
  /** The lock that its `post` holds. */
  held: SharedLock | undefined = undefined;
  /** Whether `returned` is an action from its own `post`, rather than `exec`'s result passed through. */
  isChoosing = false;
  edges: readonly Edge[] = NO_EDGES;
  /** What it sends along its edges. */
  sent: Arrival | undefined = undefined;

  constructor(
    override readonly owner: StepOwner,
    override readonly run: Run,
    override readonly scope: Scope,
    override readonly vertex: Vertex,
    override readonly options: Options,
    override readonly params: object,
    override readonly instance: Hooks,
    override readonly arrivals: Arrival | Arrival[],
    public lap: number,
    readonly branch: Branch | undefined,
  ) {
    super();
    this.attempt = 1;
    this.phase = "route";
    this.prepared = this.result = this.returned = this.madeExtras = undefined;
  }

  get kind(): "step" {
    return "step";
  }

  get segment(): string {
    return (this.enclosing ? "/" : "") + escapeName(this.vertex.name) + (this.lap > 1 ? `@${this.lap}` : "");
  }
}
