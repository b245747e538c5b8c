import type { Access } from "../durable/internal.js";
import { Lazy, persistently } from "../stores/internal.js";
import { closed } from "./errors.js";
import type { Connection, Server, Settings } from "./servers/server.js";

export const BEATS_A_LEASE = 8;

/** This process's connections to the server. */
export class Link {
  /** The heartbeat interval. At each beat, a process makes up for lost notices and jobs. */
  readonly beatMs: number;
  /** Resolves once the drivers are loaded, and the queue of release 0.1 is migrated. */
  readonly opened: Lazy<void>;
  isClosed = false;
  private readonly connection = new Lazy(() => this.server.open());

  constructor(
    private readonly server: Server,
    readonly settings: Settings,
    access: Access,
  ) {
    this.beatMs = Math.ceil(settings.leaseMs / BEATS_A_LEASE);
    this.opened = new Lazy(async () =>
      (await this.connection.get()).upgrade?.(access, (call) => this.call(call)),
    );
  }

  /** Retries a call until the server answers, for at most `outageMs`. */
  async call<Result>(call: (connection: Connection) => Promise<Result>): Promise<Result> {
    if (this.isClosed) throw closed();
    const { server, settings } = this;
    const connection = await this.connection.get();
    const isFinal = (error: unknown): boolean => this.isClosed || server.isRefusal(error);
    return persistently(server.name, settings.outageMs, isFinal, () => call(connection));
  }

  async close(): Promise<void> {
    this.isClosed = true;
    await Promise.all([this.server.store.close(), (await this.connection.take())?.close()]);
  }
}
