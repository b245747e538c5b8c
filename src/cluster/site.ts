import type { HeapOptions, Store, Supplies } from "../durable/internal.js";
import type { Listener } from "../internal.js";
import type { Catalog } from "./catalog.js";
import type { Chunk } from "./items/chunk.js";
import type { Link } from "./link.js";
import type { Notices } from "./notices.js";
import type { JobQueue } from "./queue.js";
import type { Rates } from "./rates.js";
import type { Tickets } from "./tickets.js";

/** What the parts of any process in a cluster have in common. */
export interface Site {
  link: Link;
  store: Store;
  notices: Notices;
  tickets: Tickets;
  catalog: Catalog;
  classes: HeapOptions["classes"];
  keepEmits: boolean;
}

/** What the parts of a worker have in common. */
export interface WorkSite extends Site {
  items: JobQueue<Chunk>;
  itemSlots: number;
  rates: Rates;
  params: object | undefined;
  /** By flow: this worker's live objects. */
  supplies: ReadonlyMap<string, Supplies>;
  onEvent: Listener | undefined;
  onError: (error: unknown) => void;
}
