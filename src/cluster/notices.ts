import { randomUUID } from "node:crypto";
import { Batcher, Lazy } from "../stores/internal.js";
import type { Report } from "./items/chunk.js";
import type { Link } from "./link.js";
import type { Ticket } from "./tickets.js";

/** The messages between processes, by type. */
interface Types {
  /** To a client: this run has changed, so look at the store. */
  changed: string;
  /** To a subscriber. Events are numbered, so that it can detect a gap. */
  event: [id: string, event: string, index: number];
  /** To all workers, at each heartbeat: the runs whose events the sender wants. */
  following: string[];
  /** To all workers: the sender's graph does not fit this run, or it lacks the flow. */
  misfit: Ticket;
  /** The reply of a worker that accepts that run. */
  fits: string;
  /** To a client: no worker has the flow of this run. */
  unknown: [id: string, message: string];
  /** To all workers: the call that queued this run was aborted or timed out. */
  abort: [id: string, reason: string];
  /** To a run's worker, at each heartbeat: the sender is working on items of this batch. */
  joined: { batch: string; slots: number; hasCopies: boolean };
  /** The reply, with the batch's params and fields if that worker lacks them. */
  batch: { batch: string; copies?: string; isOver?: true };
  report: Report;
}

type Notice = [type: keyof Types, data: unknown];

export const ALL_WORKERS = "workers";

/** Publish and subscribe between processes. A notice may be lost, and a later heartbeat then makes up for it. */
export class Notices {
  readonly address = randomUUID();
  /** Resolves once every notice so far has been sent or given up. */
  sent: Promise<unknown> = Promise.resolve();
  private readonly handlers = new Map<string, (data: never, from: string) => void>();
  private readonly batcher = new Batcher<[to: string, json: string]>((notices) => this.publish(notices));
  private readonly own = new Lazy(() => this.listen(this.address));

  constructor(private readonly link: Link) {}

  /** Resolves once notices to this process's address arrive. */
  open(): Promise<void> {
    return this.own.get();
  }

  listen(channel: string): Promise<void> {
    return this.link.call((connection) =>
      connection.subscribe(channel, (text) => {
        const [from, ...notices] = JSON.parse(text) as [string, ...Notice[]];
        for (const notice of notices) this.deliver(notice, from);
      }),
    );
  }

  on<Type extends keyof Types>(type: Type, handler: (data: Types[Type], from: string) => void): void {
    this.handlers.set(type, handler);
  }

  /** Notices to one address arrive in order. Resolves when it has been sent or given up. */
  send<Type extends keyof Types>(to: string, type: Type, data: Types[Type]): Promise<unknown> {
    if (to === this.address) return Promise.resolve().then(() => this.deliver([type, data], to));
    const json = JSON.stringify([type, data]);
    return (this.sent = this.batcher.add([to, json], json.length).catch(() => undefined));
  }

  private deliver([type, data]: Notice, from: string): void {
    this.handlers.get(type)?.(data as never, from);
  }

  private async publish(notices: [to: string, json: string][]): Promise<unknown[]> {
    const texts = new Map<string, string>();
    for (const [to, json] of notices) texts.set(to, `${texts.get(to) ?? `["${this.address}"`},${json}`);
    await Promise.all(
      Array.from(texts, ([to, text]) => this.link.call((connection) => connection.publish(to, `${text}]`))),
    );
    return [];
  }
}
