import { describe, UsageError } from "../common/errors.js";
import { NO_OPTIONS, type Options } from "../common/options.js";
import type { Context, Hooks } from "./context.js";
import { HOOK_NAMES } from "./hooks.js";
import type { Plan, Vertex } from "./plan.js";

/** The one key that the library puts on a node, so that no field of a user's class can clash with it. */
export const DEFINITION = Symbol("definition");

export const INSPECT = Symbol.for("nodejs.util.inspect.custom");

/** Anything that can be wired into a flow: a node, a flow, a workflow, a DAG or a pipeline step. */
export interface Wirable {
  /** @hidden */
  readonly [DEFINITION]: Definition;
}

/** How a class runs its work. */
export interface Mode {
  isAsync: boolean;
  batch?: "sequential" | "parallel";
  /** Makes a batch's `Pool`. The batch classes pass it in, so that a bundle without them has no pool. */
  startPool?: (step: unknown) => unknown;
  /** Its `exec` waits for an answer, a message or a time, and applies `timeoutMs` itself. */
  isWait?: boolean;
}

export const DEFAULT_ACTION = "default";
/** Stands for the action of an error edge, which no `post` can return. */
export const ON_ERROR = Symbol("error");

/** The edges that one action takes. */
export interface Route {
  action: string | typeof ON_ERROR;
  targets: readonly Definition[];
  /** A sequence number across all wiring calls. Its targets take the numbers after it. */
  wiredAt: number;
  /** The edge is only a possible one, as from a workflow's `DYNAMIC` method, and does not make its target a join. */
  isGuess: boolean;
}

/** What a front end may change about the nodes and flows that it generates. */
export interface Adapter {
  /** Turns the argument of the front end's `run` into the run's state and input. */
  open?(argument: unknown): { shared: unknown; input: unknown };
  /** A result that stands in for the step, whose hooks are then not called. */
  bypass?(ctx: Context<unknown>): unknown;
  /** What `ctx.input` shows of the data on an edge. */
  reveal?(data: unknown): unknown;
  /** What stands for `ctx.inputs`. */
  guardInputs?(inputs: Record<string, unknown>, ctx: Context<unknown>): Record<string, unknown>;
  /** The error in a result that reports a failure instead of throwing it. */
  failureIn?(result: unknown): unknown;
  /** Whether a durable run's next start would run the step again, if it reported a failure. */
  wouldRepeat?(ctx: Context<unknown>): boolean;
  /** Further values that the node's hooks have got hold of, whose changes a durable run has to store. */
  reach?(ctx: Context<unknown>): Iterable<unknown>;
  /** A state of the node's own, which the mutex of its run guards too. */
  stateOf?(ctx: Context<unknown>): unknown;
  /** Its `exec` changes nothing, so a write that is made meanwhile is another hook's. */
  writesNothing?: boolean;
  /** The node does not count toward `maxSteps`. */
  isUncounted?: boolean;
  /** Stands for the name of a flow's start node, where that is generated. */
  firstName?: string;
  /** Its data travels along its edges, and it has no use for the shared state. */
  isStateless?: boolean;
  /** The flow's maker has checked its nodes and their names, and nobody else can wire them. */
  isSealed?: boolean;
}

/** A list of the nodes that lead to one. */
export interface Source {
  node: Definition;
  others: Source | undefined;
}

const NO_ROUTES: readonly Route[] = [];

let wirings = 0;
/** Changes when a node that is part of any plan is wired again. */
export let planVersion = 0;
/** Changes with `planVersion`, and when a node is wired into a planned graph. Graphs are then validated again. */
export let checkVersion = 0;

/** All that the engine knows about one node: its hooks, options and edges. */
export class Definition {
  readonly options: Options;
  readonly isAsync: boolean;
  readonly batch: Mode["batch"];
  readonly startPool: Mode["startPool"];
  readonly isWait: boolean;
  /** A flow's first node. */
  start: Definition | undefined = undefined;
  params: object | undefined = undefined;
  routes = NO_ROUTES;
  /** Only a generated node has one. */
  adapter: Adapter | undefined = undefined;
  /** The nodes that lead here and were in no flow when this one was last planned. */
  sources: Source | undefined = undefined;
  isLedTo = false;
  /** It starts a flow, or a flow's start leads to it. */
  isInFlow = false;
  isPlanned = false;
  /** A flow's layout, and this node's place in the plan that is being built. */
  plan: Plan | undefined = undefined;
  place: Vertex | undefined = undefined;
  /** This node's place when it is run itself, and the version at which that was checked. */
  root: Vertex | undefined = undefined;
  checkedAt = -1;
  /** The runtime's `InstanceMaker`. Without one, hooks run on the node itself. */
  maker: unknown = undefined;
  /** The node as its user holds it, which is mostly a proxy of `target`. */
  node: Hooks;

  constructor(
    readonly target: Hooks,
    readonly name: string,
    mode: Mode,
    options?: Options,
  ) {
    this.node = target;
    this.options = options === undefined ? NO_OPTIONS : { ...NO_OPTIONS, ...options };
    this.isAsync = mode.isAsync;
    this.batch = mode.batch;
    this.startPool = mode.startPool;
    this.isWait = mode.isWait === true;
  }

  /** A logger would otherwise go on from a node to the engine, and to every run of that node. */
  [INSPECT](): string {
    return this.name;
  }

  /** Makes this a flow. */
  startAt(start: Definition): void {
    this.start = start;
    start.isInFlow = true;
  }

  wire(action: Route["action"], targets: readonly Definition[], isGuess = false): void {
    for (const route of this.routes) {
      if (route.action !== action) continue;
      const label = action === ON_ERROR ? "errors" : `"${action}"`;
      throw new UsageError(
        `Node "${this.name}" already has an edge for ${label}. To run several nodes, wire one list: [a, b].`,
      );
    }
    const route: Route = { action, targets, wiredAt: wirings, isGuess };
    wirings += targets.length + 1;
    if (this.routes === NO_ROUTES) this.routes = [route];
    else (this.routes as Route[]).push(route);
    if (this.isPlanned) planVersion = ++checkVersion;
  }

  noteSource(node: Definition): void {
    this.isLedTo = true;
    this.sources = { node, others: this.sources };
    if (this.isPlanned) checkVersion++;
  }
}

export const OTHER_COPY = " It may come from another copy of flow-nodes: install only one.";

export function definitionOf(node: unknown): Definition {
  const definition = (node as Partial<Wirable> | null | undefined)?.[DEFINITION];
  if (definition !== undefined)
    return definition.node === node ? definition : unlessWrapped(definition, node as Hooks);
  const hint =
    typeof node === "function"
      ? ` Pass an instance: new ${node.name || "MyNode"}().`
      : "onError" in Object(node)
        ? OTHER_COPY
        : "";
  throw new UsageError(`Expected a node, but got ${describe(node)}.${hint}`);
}

/** Runs call the hooks of the node itself, so those of a proxy or an heir of it would be passed by. */
function unlessWrapped(definition: Definition, given: Hooks): Definition {
  const { node, target, adapter, name } = definition;
  const isInstance = node !== target && Object.hasOwn(given, DEFINITION);
  const hook = adapter || isInstance ? undefined : HOOK_NAMES.find((each) => given[each] !== target[each]);
  if (hook === undefined) return definition;
  throw new UsageError(
    `"${name}" is wrapped in an object whose ${hook} would never be called. Use a subclass.`,
  );
}
