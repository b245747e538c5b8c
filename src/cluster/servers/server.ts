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
  /** For messages. It holds no password. */
  name: string;
  store: Store;
  /** Whether an error would be the same next time. */
  isRefusal(error: unknown): boolean;
  /** Loads the drivers. It does not wait for the server. */
  open(): Promise<Connection>;
}

/** All that differs between Redis and PostgreSQL, besides the store. Each call is one try. */
export interface Connection {
  bullmq: typeof import("bullmq");
  /** What BullMQ's classes take after the name, for one more of them. */
  queueOptions: () => Promise<[QueueBaseOptions, BackendFactory | undefined]>;
  publish(channel: string, text: string): Promise<void>;
  /** Goes on after a lost connection. What was published meanwhile is lost. */
  subscribe(channel: string, listener: (text: string) => void): Promise<void>;
  /**
   * Takes up to `wanted` free slots of a sliding window, after pausing it for `pauseMs`. Gives the number taken,
   * and the time until it is worth asking again.
   */
  takeSlots(window: Window, wanted: number, pauseMs: number): Promise<[number, number]>;
  /** Takes over what an earlier release has left. `repeat` is for each of its calls to the server. */
  upgrade?(access: Access, repeat: <Result>(call: () => Promise<Result>) => Promise<Result>): Promise<void>;
  close(): unknown;
}
