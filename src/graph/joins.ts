import { Queue } from "../common/queue.js";
import { addFiring, compareLaps, firingAt, mergeFirings, type Firings } from "./firing.js";
import { closesLoop, type Edge, type Plan, type Vertex } from "./plan.js";

/** What a branch carries along in and after a loop. */
export interface Branch {
  readonly firing: Firings;
  /** Nodes that no other branch of its lap can reach any more, so that later joins need not search them again. */
  readonly cleared?: Set<Vertex>;
}

/** Data that travels along an edge. A run's own input comes from no node. */
export interface Arrival {
  from: string | undefined;
  data: unknown;
  branch: Branch | undefined;
}

/** A path from the branch that a join waits for to one of the join's predecessors. */
interface Trail {
  vertex: Vertex;
  toward: Trail | undefined;
}

/** What has arrived at a node that can repeat. */
class Inbox {
  /** By predecessor, in the order of their laps. */
  readonly queues: (Queue<Arrival> | undefined)[] = [];
  size = 0;
  /** The lap of the arrivals that are next. */
  branch: Branch | undefined = undefined;
  /** One of those came by an edge that closes a loop. */
  hasComeRound = false;
  isRunning = false;
  running: Firings = undefined;
  /** The last `epoch` in which the node fanned out. */
  fannedOutIn = -1;
  /** Where the search for a branch to wait for has got to. */
  trail: Trail | undefined = undefined;
  slot = 0;
  /** Joins to check again when this node has run. */
  watchers: Set<Vertex> | undefined = undefined;
}

/** Whether the first arrival in a queue is of this lap, or of an earlier one. */
function isDue(queue: Queue<Arrival> | undefined, firing: Firings): boolean {
  return queue !== undefined && queue.size > 0 && compareLaps(queue.peek()?.branch?.firing, firing) <= 0;
}

/** Special values in `undecided`. A closed node has run or never will. */
const CLOSED = -1;
const STARTED = 2 ** 29;

/**
 * Decides when a node may start once a pass has several branches: a join waits for every branch of its lap
 * that can still reach it. Upstream of all loops, counting undecided edges tells that. In and after a loop it
 * takes a search backward from the join.
 */
export class Joins {
  /** For nodes that cannot repeat: how many predecessors may yet run, and what has arrived from the others. */
  private readonly undecided: number[];
  private readonly arrived: (Arrival[] | undefined)[];
  private readonly inboxes: (Inbox | undefined)[];
  private readonly waiting = new Set<Vertex>();
  private readonly toReview: Vertex[] = [];
  /** Branches that are running or waiting. */
  live = 0;
  /** Rises whenever one branch is left alone, after which earlier firings no longer matter. */
  private epoch = 0;

  /** `occupied` are the nodes at which the pass has a branch. A node that they do not lead to is closed. */
  constructor(
    { vertices }: Plan,
    occupied: readonly Vertex[],
    private readonly start: (
      vertex: Vertex,
      arrivals: Arrival | Arrival[],
      branch: Branch | undefined,
    ) => void,
  ) {
    this.inboxes = new Array<Inbox>(vertices.length);
    this.arrived = new Array<Arrival[]>(vertices.length);
    const isAtStart = occupied[0] === vertices[0];
    const undecided = (this.undecided = vertices.map(({ incoming }) =>
      isAtStart ? incoming.length : CLOSED,
    ));
    const reached = isAtStart ? [] : [...new Set(occupied)];
    for (const { index } of reached) undecided[index] = 0;
    for (const { edges } of reached) {
      for (const { target } of edges) {
        if (undecided[target.index] === CLOSED) reached.push(target);
        undecided[target.index] = Math.max(undecided[target.index] as number, 0) + 1;
      }
    }
  }

  /** Registers a node that is running already. Returns whether none of its predecessors can still run. */
  occupy(vertex: Vertex, branch: Branch | undefined): boolean {
    const isPast = vertex.canRepeat || this.undecided[vertex.index] === 0;
    this.live++;
    this.undecided[vertex.index] = STARTED;
    if (vertex.canRepeat) Object.assign(this.inboxOf(vertex), { isRunning: true, running: branch?.firing });
    this.noteFirings(branch);
    return isPast;
  }

  /** Delivers the arrivals that were pending when a durable run was interrupted. */
  redeliver(pending: readonly (readonly [target: Vertex, slot: number, arrival: Arrival])[]): void {
    for (const [target, slot, arrival] of pending) {
      this.live++;
      this.noteFirings(arrival.branch);
      this.deliver(target, slot, arrival);
    }
    for (const [target] of pending) if (this.undecided[target.index] === 0) this.fireOnce(target);
    this.review();
  }

  /** A node has run its `lap`, and sends `arrival` along `edges`. */
  leave(from: Vertex, lap: number, edges: readonly Edge[], arrival: Arrival): void {
    if (from.canRepeat) {
      const inbox = this.inboxOf(from);
      if (this.live === 1) {
        this.epoch++;
        arrival.branch = undefined;
      }
      if (edges.length > 1) inbox.fannedOutIn = this.epoch;
      if (inbox.fannedOutIn === this.epoch)
        arrival.branch = { firing: addFiring(arrival.branch?.firing, from, lap) };
      inbox.isRunning = false;
    }
    this.live += edges.length - 1;
    for (const { target, slot } of edges) this.deliver(target, slot, arrival);
    if (from.canRepeat) {
      this.toReview.push(from);
      this.wakeWatchers(from);
    } else this.close(from);
    if (this.toReview.length > 0) this.review();
  }

  /** Whether a node is at work on a lap, or has one waiting. */
  isBusy({ index }: Vertex): boolean {
    const inbox = this.inboxes[index];
    return inbox !== undefined && (inbox.isRunning || inbox.size > 0);
  }

  /** When nothing runs: starts the waiting join that is furthest upstream, if there is one. */
  breakTie(): boolean {
    let first: Vertex | undefined;
    for (const vertex of this.waiting) if (first === undefined || vertex.rank < first.rank) first = vertex;
    if (first !== undefined) this.fire(first, undefined);
    return first !== undefined;
  }

  private inboxOf(vertex: Vertex): Inbox {
    return (this.inboxes[vertex.index] ??= new Inbox());
  }

  private noteFirings(branch: Branch | undefined): void {
    for (let firing = branch?.firing; firing; firing = firing.outer)
      this.inboxOf(firing.vertex).fannedOutIn = this.epoch;
  }

  private deliver(target: Vertex, slot: number, arrival: Arrival): void {
    if (target.canRepeat) {
      const inbox = this.inboxOf(target);
      const queue = (inbox.queues[target.isJoin ? slot : 0] ??= new Queue());
      // A loop within a branch lets one lap overtake another.
      const place = queue.insert(
        arrival,
        ({ branch }) => compareLaps(branch?.firing, arrival.branch?.firing) > 0,
      );
      if (place === 0) this.lineUp(target, inbox, slot, arrival, inbox.size === 0);
      inbox.size++;
      this.toReview.push(target);
    } else if (target.isJoin) {
      (this.arrived[target.index] ??= new Array<Arrival>(target.incoming.length))[slot] = arrival;
    } else {
      this.undecided[target.index] = STARTED;
      this.start(target, arrival, undefined);
    }
  }

  /** Closes a node that cannot repeat. A successor with no open predecessor left starts if it has arrivals, or else closes too. */
  private close(first: Vertex): void {
    const { undecided } = this;
    let others: Vertex[] | undefined;
    for (let vertex: Vertex | undefined = first; vertex !== undefined; vertex = others?.pop()) {
      undecided[vertex.index] = CLOSED;
      this.wakeWatchers(vertex);
      for (const { target } of vertex.edges) {
        if (target.canRepeat || --(undecided[target.index] as number) !== 0) continue;
        if (!this.fireOnce(target)) (others ??= []).push(target);
      }
    }
  }

  private fireOnce(join: Vertex): boolean {
    const arrivals = this.arrived[join.index] as (Arrival | undefined)[] | undefined;
    if (arrivals === undefined) return false;
    this.arrived[join.index] = undefined;
    // Filtering leaves out the holes.
    this.merge(
      join,
      (arrivals.includes(undefined) ? arrivals.filter(Boolean) : arrivals) as Arrival[],
      undefined,
    );
    return true;
  }

  private merge(vertex: Vertex, arrivals: Arrival[], branch: Branch | undefined): void {
    this.live -= arrivals.length - 1;
    this.start(vertex, arrivals.length > 1 ? arrivals : (arrivals[0] as Arrival), branch);
  }

  /** Adds the arrival at the head of a queue to those that the node's next lap will take, unless it is of a later lap. */
  private lineUp(vertex: Vertex, inbox: Inbox, slot: number, { branch }: Arrival, isFirst: boolean): void {
    const order = isFirst ? -1 : compareLaps(branch?.firing, inbox.branch?.firing);
    if (order < 0) inbox.hasComeRound = false;
    if (order <= 0 && vertex.isJoin) inbox.hasComeRound ||= closesLoop(vertex.incoming[slot] as Edge);
    if (order < 0 || inbox.slot === slot || branch !== inbox.branch) inbox.trail = undefined;
    if (order < 0) inbox.branch = branch;
    else if (order === 0 && (branch !== inbox.branch || branch?.cleared))
      inbox.branch = { firing: mergeFirings(inbox.branch?.firing, branch?.firing) };
  }

  private wakeWatchers(vertex: Vertex): void {
    const inbox = this.inboxes[vertex.index];
    if (inbox?.watchers === undefined) return;
    for (const watcher of inbox.watchers) this.toReview.push(watcher);
    inbox.watchers = undefined;
  }

  private review(): void {
    for (const vertex of this.toReview) {
      const inbox = this.inboxOf(vertex);
      if (inbox.isRunning || inbox.size === 0) continue;
      const searched = vertex.isJoin && inbox.size < this.live ? new Set([vertex]) : undefined;
      const awaited = searched && this.findBranchFor(vertex, inbox, searched);
      if (awaited === undefined) this.fire(vertex, searched);
      else {
        this.waiting.add(vertex);
        (this.inboxOf(awaited).watchers ??= new Set()).add(vertex);
      }
    }
    this.toReview.length = 0;
  }

  /** Whether a branch of this lap or an earlier one is at `vertex` or, outside loops, may yet come there. */
  private hasBranch(vertex: Vertex, firing: Firings): boolean {
    if (!vertex.canRepeat) return this.undecided[vertex.index] !== CLOSED;
    const inbox = this.inboxes[vertex.index];
    if (inbox?.isRunning && compareLaps(inbox.running, firing) <= 0) return true;
    return inbox !== undefined && inbox.size > 0 && compareLaps(inbox.branch?.firing, firing) <= 0;
  }

  /** Searches backward from the predecessors that have not arrived, for a branch that could still come. */
  private findBranchFor({ incoming }: Vertex, inbox: Inbox, searched: Set<Vertex>): Vertex | undefined {
    const { firing, cleared } = inbox.branch ?? {};
    // The branch that was found last time has mostly stayed, or moved on by one node.
    for (const trail of [inbox.trail, inbox.trail?.toward])
      if (trail && this.hasBranch(trail.vertex, firing)) return (inbox.trail = trail).vertex;

    for (let tried = 0; tried < incoming.length; tried++, inbox.slot = (inbox.slot + 1) % incoming.length) {
      const edge = incoming[inbox.slot] as Edge;
      // A branch that enters a loop does not wait for one that would have to come round it.
      if (isDue(inbox.queues[inbox.slot], firing) || (closesLoop(edge) && !inbox.hasComeRound)) continue;
      const trails: Trail[] = [{ vertex: edge.source, toward: undefined }];
      for (const trail of trails) {
        const { vertex } = trail;
        // What passes through one of this branch's own fan-outs again is a later lap.
        if (searched.has(vertex) || cleared?.has(vertex) || firingAt(firing, vertex)) continue;
        searched.add(vertex);
        if (this.hasBranch(vertex, firing)) return (inbox.trail = trail).vertex;
        if (vertex.canRepeat)
          for (const { source } of vertex.incoming) trails.push({ vertex: source, toward: trail });
      }
    }
    return undefined;
  }

  private fire(vertex: Vertex, searched: Set<Vertex> | undefined): void {
    const inbox = this.inboxOf(vertex);
    let { branch } = inbox;
    const arrivals: Arrival[] = [];
    for (const queue of inbox.queues)
      if (isDue(queue, branch?.firing)) arrivals.push(queue?.take() as Arrival);
    if (searched !== undefined && searched.size > 1) {
      const cleared = branch?.cleared ?? new Set();
      searched.delete(vertex);
      for (const other of searched) cleared.add(other);
      branch = { firing: branch?.firing, cleared };
    }
    this.waiting.delete(vertex);
    inbox.isRunning = true;
    inbox.running = branch?.firing;
    inbox.size -= arrivals.length;
    this.merge(vertex, arrivals, branch);

    let isFirst = true;
    for (let slot = 0; inbox.size > 0 && slot < inbox.queues.length; slot++) {
      const next = inbox.queues[slot]?.peek();
      if (next !== undefined) this.lineUp(vertex, inbox, slot, next, isFirst);
      isFirst &&= next === undefined;
    }
  }
}
