import type { HeapOptions, LiveValues } from "../durable/internal.js";
import type { Listener } from "../internal.js";
import type { ServerStore } from "../stores/internal.js";
import type { Catalog } from "./catalog.js";
import type { Chunk } from "./items/chunk.js";
import type { Link } from "./link.js";
import type { Notices } from "./notices.js";
import type { JobQueue } from "./queue.js";
import type { Rates } from "./rates.js";
import type { Tickets } from "./tickets.js";

/** The services that every process in a cluster has. */
export interface Site {
  link: Link;
  store: ServerStore;
  notices: Notices;
  tickets: Tickets;
  catalog: Catalog;
  classes: HeapOptions["classes"];
  keepEmits: boolean;
}

/** The services that a worker has in addition. */
export interface WorkSite extends Site {
  items: JobQueue<Chunk>;
  itemSlots: number;
  rates: Rates;
  params: object | undefined;
  /** For each flow: this worker's clients and other objects that cannot be copied, found by name. */
  liveValues: ReadonlyMap<string, LiveValues>;
  onEvent: Listener | undefined;
  onError: (error: unknown) => void;
}
