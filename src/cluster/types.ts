import type {
  DurableOptions,
  RunStatus,
  RunSummary,
  StoredRun,
  WorkOptions as RunWorkOptions,
} from "../durable/internal.js";
import type { Listener, Wirable } from "../internal.js";
import type { Connection, RedisOptions } from "../stores/redis/index.js";

/** Options of `connect`. */
export interface ClusterOptions<Flows = Record<string, Wirable>>
  extends RedisOptions, Pick<DurableOptions, "classes" | "keepEmits"> {
  /** A `postgres://` URL, or what `redisStore` takes. */
  connection: Connection;
  /** The flows, by the names that `start` takes. A process that never calls `work` may leave them out. */
  flows?: Flows | undefined;
  /** On PostgreSQL, another name for `prefix`: the schema of the tables. Default `"flow_nodes"`. */
  schema?: string | undefined;
}

/** Options of {@link Cluster.work}. */
export interface WorkOptions extends RunWorkOptions {
  /** The most distributed items that it works on at once, besides its runs. Default: `concurrency`. */
  itemConcurrency?: number | undefined;
}

/** The run options that travel to a worker. */
export interface QueueOptions {
  /** Plain data, which is stored with the run. Secrets and live objects go in the `params` of {@link Cluster.work}. */
  params?: object | undefined;
  input?: unknown;
  /** The time that the run may take on a worker. For a call that waits, the time in the queue counts too. */
  timeoutMs?: number | undefined;
  /** A tracing listener, whose trace the run goes on with. Only a call that waits gives it events. */
  onEvent?: Listener | undefined;
}

/** Options of a call that waits for a run. */
export interface WaitOptions {
  signal?: AbortSignal | undefined;
  timeoutMs?: number | undefined;
  /** Gets the run's events from now on. After an outage, it gets those that are stored and that it has missed. */
  onEvent?: Listener | undefined;
}

/** Options of {@link Cluster.close}. */
export interface CloseOptions {
  /** After this long, what is still in progress is handed to other workers. Default: no limit. */
  timeoutMs?: number | undefined;
}

/** A run as it stands. Until a worker has begun it, `shared` is what `start` was given. */
export interface ClusterRun<Shared = unknown> extends StoredRun<Shared> {
  flow: string | undefined;
}

/** The status of a run. */
export type ClusterRunStatus = RunStatus;

/** One line of {@link Cluster.list}. */
export type ClusterRunSummary = RunSummary;
