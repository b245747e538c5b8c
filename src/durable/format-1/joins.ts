import {
  addFiring,
  closesLoop,
  mergeFirings,
  type Arrival,
  type Branch,
  type Edge,
  type Step,
  type Vertex,
} from "../../internal.js";

/** One firing of a fan-out. `live` counts its branches that have neither ended nor merged. */
interface Fork {
  vertex: Vertex;
  outer: Fork | undefined;
  live: number;
}

/** What has arrived at one node. */
interface Inbox {
  /** By predecessor. The first of each is for the next firing. */
  queues: Map<number, Arrival[]>;
  /** The fan-outs that still had other live branches when these arrivals came. */
  origins: Set<Vertex>;
}

/**
 * Release 0.1's join rule: wait for every branch that can still arrive, then take the oldest arrival from each
 * predecessor, from any loop iteration. A replay needs this rule to know which arrivals the old steps consumed.
 */
export class OldJoins {
  private readonly inboxes = new Map<Vertex, Inbox>();
  /** The nodes that have started and not ended, with the fork that each is on. */
  private readonly running = new Map<Vertex, Fork | undefined>();
  private readonly forks = new WeakMap<Arrival, Fork | undefined>();
  /** For nodes that cannot repeat: how many predecessors may still run, or -1 once the node has run or never will. */
  private readonly undecided: number[];
  /** The nodes that have fanned out since there was last only one live branch. */
  private readonly fannedOut = new Set<Vertex>();
  private readonly waiting = new Set<Vertex>();
  private live = 1;

  constructor(
    vertices: readonly Vertex[],
    private readonly start: (
      vertex: Vertex,
      arrivals: Arrival | Arrival[],
      branch: Branch | undefined,
    ) => void,
  ) {
    this.undecided = vertices.map(({ incoming }) => incoming.length);
    this.running.set(vertices[0] as Vertex, undefined);
  }

  /** The arrivals that no step has consumed yet. */
  get pending(): [target: Vertex, slot: number, arrival: Arrival][] {
    return [...this.inboxes].flatMap(([target, { queues }]) =>
      [...queues].flatMap(([slot, queue]) =>
        queue.map((arrival): [Vertex, number, Arrival] => [target, slot, arrival]),
      ),
    );
  }

  /** Ends a step, and returns what it sends along its edges, tagged with its iteration as current joins expect. */
  leave({ vertex, lap, edges, branch }: Step, data: unknown): Arrival {
    if (this.live === 1) this.fannedOut.clear();
    if (this.live === 1) branch = undefined;
    if (vertex.canRepeat && edges.length > 1) this.fannedOut.add(vertex);
    if (this.fannedOut.has(vertex)) branch = { firing: addFiring(branch?.firing, vertex, lap) };
    const arrival = { from: vertex.name, data, branch };

    let fork = this.running.get(vertex);
    if (edges.length === 0) endBranch(fork);
    while (edges.length > 1 && fork?.live === 1) fork = fork.outer;
    this.forks.set(arrival, edges.length > 1 ? { vertex, outer: fork, live: edges.length } : fork);
    this.running.delete(vertex);
    this.live += edges.length - 1;
    for (const edge of edges) this.deliver(edge, arrival);
    if (!vertex.canRepeat) this.close(vertex);
    for (const target of [...this.waiting])
      if (!this.running.has(target) && !this.mustWait(target)) this.fire(target);
    return arrival;
  }

  /** When nothing runs: starts the waiting join that is furthest upstream, if there is one. */
  breakTie(): boolean {
    const [first] = this.running.size > 0 ? [] : [...this.waiting].sort((a, b) => a.rank - b.rank);
    if (first) this.fire(first);
    return first !== undefined;
  }

  private deliver({ target, slot }: Edge, arrival: Arrival): void {
    const inbox = this.inboxes.get(target) ?? { queues: new Map<number, Arrival[]>(), origins: new Set() };
    const key = target.isJoin ? slot : 0;
    this.inboxes.set(target, inbox);
    if (inbox.queues.get(key)?.push(arrival) === undefined) {
      inbox.queues.set(key, [arrival]);
      this.noteOrigins(inbox, arrival);
    }
    if (target.canRepeat) this.waiting.add(target);
    else if (!target.isJoin) this.fire(target);
  }

  private noteOrigins({ origins }: Inbox, arrival: Arrival): void {
    for (let fork = this.forks.get(arrival); fork; fork = fork.outer)
      if (fork.live > 1) origins.add(fork.vertex);
  }

  /** Marks a node that cannot repeat as decided, then fires or closes each successor that waited only for it. */
  private close(first: Vertex): void {
    const closed = [first];
    for (const { index, edges } of closed) {
      this.undecided[index] = -1;
      for (const { target } of edges) {
        if (target.canRepeat || --(this.undecided[target.index] as number) !== 0 || this.running.has(target))
          continue;
        if (this.inboxes.has(target)) this.fire(target);
        else closed.push(target);
      }
    }
  }

  /** Searches backward from the predecessors that have not arrived, for a branch that could still come. */
  private mustWait(join: Vertex): boolean {
    const { queues, origins } = this.inboxes.get(join) as Inbox;
    if (!join.isJoin || queues.size === this.live) return false;
    // A branch that enters a loop does not wait for arrivals over the loop's back edges.
    const hasComeRound = join.incoming.some((edge) => queues.has(edge.slot) && closesLoop(edge));
    const awaited = join.incoming.filter(
      (edge) => !queues.has(edge.slot) && (hasComeRound || !closesLoop(edge)),
    );
    const upstream = new Set(awaited.map(({ source }) => source));
    for (const vertex of upstream) {
      if (vertex === join || origins.has(vertex)) continue;
      if (
        vertex.canRepeat
          ? this.running.has(vertex) || this.inboxes.has(vertex)
          : this.undecided[vertex.index] !== -1
      )
        return true;
      if (vertex.canRepeat) for (const { source } of vertex.incoming) upstream.add(source);
    }
    return false;
  }

  private fire(vertex: Vertex): void {
    const inbox = this.inboxes.get(vertex) as Inbox;
    const taken = [...inbox.queues].sort(([a], [b]) => a - b).map(([, queue]) => queue.shift() as Arrival);
    const [first, ...others] = taken as [Arrival, ...Arrival[]];
    for (const other of others) endBranch(this.forks.get(other));
    this.live -= others.length;
    this.running.set(vertex, this.forks.get(first));
    inbox.origins.clear();
    for (const [slot, [next]] of inbox.queues) {
      if (next) this.noteOrigins(inbox, next);
      else inbox.queues.delete(slot);
    }
    if (inbox.queues.size === 0) for (const table of [this.inboxes, this.waiting]) table.delete(vertex);
    const firing = others.reduce(
      (merged, { branch }) => mergeFirings(merged, branch?.firing),
      first.branch?.firing,
    );
    this.start(
      vertex,
      others.length > 0 ? taken : first,
      vertex.canRepeat && firing ? { firing } : undefined,
    );
  }
}

function endBranch(fork: Fork | undefined): void {
  while (fork !== undefined && --fork.live === 0) fork = fork.outer;
}
