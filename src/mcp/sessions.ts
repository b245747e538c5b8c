import type { Client, Tool, Transport } from "@modelcontextprotocol/client";
import type { Link } from "./link.js";

/** One handshake with a server, and the client that made it. */
interface Session {
  client: Client;
  transport: Transport;
  /** Resolves once the server has answered the handshake and listed its tools. */
  tools: Promise<Tool[]>;
  requests: number;
  /** Why the transport gave the session up. */
  failure?: Error;
}

/** Keeps a session with one server, and starts a new one when that is lost. */
export class Sessions {
  private current: Session | undefined = undefined;
  private readonly open = new Set<Session>();
  private closing: Promise<unknown> | undefined = undefined;

  constructor(
    private readonly link: Link,
    private readonly makeClient: (transport: Transport) => Client,
    private readonly timeout: number,
  ) {}

  get isClosed(): boolean {
    return this.closing !== undefined;
  }

  /** Sends a request. One that is refused for an expired session has not run, so it is sent once more in a new one. */
  async use<Result>(
    send: (client: Client, tools: Tool[]) => Result | Promise<Result>,
    mayRepeat = true,
  ): Promise<Result> {
    const session = (this.current ??= this.start());
    session.requests++;
    try {
      return await send(session.client, await session.tools);
    } catch (error) {
      if (!(await this.hasExpired(session, error))) throw session.failure ?? error;
      this.retire(session);
      if (!mayRepeat || this.isClosed) throw error;
    } finally {
      // Other requests of a retired session may still get their answers.
      if (--session.requests === 0 && session !== this.current) void this.end(session);
    }
    return this.use(send, false);
  }

  async close(): Promise<void> {
    await (this.closing ??= Promise.all([...this.open].map((session) => this.end(session))));
  }

  private start(): Session {
    const { timeout } = this;
    const transport = this.link.open((failure) => {
      session.failure = failure;
      this.retire(session);
    });
    const client = this.makeClient(transport);
    const tools = client
      .connect(transport, { timeout })
      .then(async () => (await client.listTools(undefined, { timeout })).tools);
    const session: Session = { client, transport, tools, requests: 0 };
    tools.catch(() => this.retire(session));
    this.open.add(session);
    return session;
  }

  /** The protocol specifies a 404. Many servers answer 400 instead, so a 400 counts if a ping is refused too. */
  private async hasExpired({ client, transport }: Session, error: unknown): Promise<boolean> {
    if (transport.sessionId === undefined) return false;
    if (statusOf(error) !== 400) return statusOf(error) === 404;
    const status = await client.ping({ timeout: this.timeout }).then(() => 200, statusOf);
    return status === 400 || status === 404;
  }

  private retire(session: Session): void {
    if (this.current === session) this.current = undefined;
  }

  private async end(session: Session): Promise<void> {
    await session.transport.close();
    this.open.delete(session);
  }
}

function statusOf(error: unknown): unknown {
  return (error as { status?: unknown } | null)?.status;
}
