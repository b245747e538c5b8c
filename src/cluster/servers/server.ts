import { createHash } from "node:crypto";
import type { BackendFactory, QueueBaseOptions } from "bullmq";
import type { Access, Store } from "../../durable/internal.js";

export const digest = (text: string): string => createHash("sha256").update(text).digest("hex").slice(0, 32);

export interface Settings {
  /** Keeps apart applications that share a server. */
  prefix: string | undefined;
  leaseMs: number;
  outageMs: number;
}

/** A limiter's sliding window. Its slots and pauses are stored with `marks`, and it ignores those with a `foreign` mark. */
export interface Window {
  key: string;
  limit: number;
  intervalMs: number;
  marks: string[];
  foreign: string[];
}

/** A server that has not been connected to yet. */
export interface Server {
  /** For error messages, so without the password. */
  name: string;
  store: Store;
  /** Whether retrying after this error is pointless. */
  isRefusal(error: unknown): boolean;
  /** Loads the drivers. It does not wait for the server. */
  open(): Promise<Connection>;
}

/** What differs between Redis and PostgreSQL, besides the store. These calls do not retry. */
export interface Connection {
  bullmq: typeof import("bullmq");
  /** The constructor arguments of a BullMQ queue or worker that follow its name. */
  queueOptions: () => Promise<[QueueBaseOptions, BackendFactory | undefined]>;
  publish(channel: string, text: string): Promise<void>;
  /** Resubscribes after a lost connection. Messages published in between are lost. */
  subscribe(channel: string, listener: (text: string) => void): Promise<void>;
  /**
   * Takes up to `wanted` free slots of a sliding window, after pausing it for `pauseMs`. Gives the number taken,
   * and the time until it is worth asking again.
   */
  takeSlots(window: Window, wanted: number, pauseMs: number): Promise<[number, number]>;
  /** Migrates what release 0.1 left in its queue. `repeat` retries a call to the server. */
  upgrade?(access: Access, repeat: <Result>(call: () => Promise<Result>) => Promise<Result>): Promise<void>;
  close(): unknown;
}
