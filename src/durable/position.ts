import type { Arrival, Branch, Firing, Pass, Step, Vertex } from "../internal.js";
import type { Stored } from "./codec/index.js";
import { LONGEST_PATH, type EventRecord, type Key } from "./format.js";
import { describeNode, kindOf } from "./graph-changes.js";
import type { Parts } from "./hooks.js";
import type { Frame } from "./image.js";
import { storeOutput } from "./outputs.js";
import type { Place } from "./place.js";

/**
 * Records where a pass stands, and puts a resumed one back there. Each arrival is a frame of its flow. The
 * first arrival of a step becomes that step's frame, and a join's other arrivals point `into` it.
 */
export class Position {
  /** By arrival, and then by the name of its target. An arrival that is not recorded has none. */
  private readonly frames = new WeakMap<Arrival, Map<string, Frame | undefined>>();
  /** By path: the held-back `node:start` of each restored step that may only go on waiting. See `recordsFor`. */
  private readonly waiting = new Map<string, EventRecord | undefined>();
  private readonly restored = new WeakMap<Step, Frame>();

  constructor(private readonly parts: Parts) {}

  begin(place: Place, step: Step): void {
    const { log, transaction } = this.parts;
    const { vertex, lap, arrivals, definition } = step;
    if ((place.frame = this.restored.get(step)) !== undefined) return;
    transaction.record(place, () => {
      const pass = place.outer?.frame;
      const isFirst = arrivals === step.enclosing?.arrivals;
      const [frame, ...others] = isFirst
        ? [log.open(pass, undefined, ...describeNode(planAround(step), vertex))]
        : this.framesOf(step);
      if (frame === undefined || others.includes(undefined)) return;
      place.frame = frame;
      log.put(frame, "lap", lap);
      if (definition.start ?? definition.batch) log.put(frame, "kind", kindOf(definition));
      for (const other of others) log.put(other, "into", frame.id);
      if (others.length > 0 && step.branch) log.put(frame, "merged", firingsOf(step.branch));
      if (vertex.canRepeat) log.put(pass, `lap ${vertex.name}`, lap);
      if (!definition.adapter?.isUncounted) log.put(pass, "steps", (pass?.number("steps") ?? 0) + 1);
    });
  }

  /** Call inside a record. */
  end(place: Place, step: Step): void {
    const { log, transaction } = this.parts;
    const { vertex, edges, result, returned } = step;
    const sent = step.sent as Arrival;
    const pass = place.outer?.frame;
    if (place.frame === undefined) return;
    if (edges.length === 0) {
      const values = [
        "result",
        storeOutput(transaction, place, result),
        "returned",
        transaction.store(place, returned, "what post returned"),
      ];
      log.open(pass, `end ${vertex.name}`, "end", vertex.name, ...values);
    } else {
      const values: (Key | Stored)[] = [
        "from",
        vertex.name,
        "data",
        storeOutput(transaction, place, sent.data),
      ];
      if (sent.branch) values.push("firings", firingsOf(sent.branch));
      const frames = new Map<string, Frame | undefined>();
      for (const { target } of edges)
        frames.set(
          target.name,
          log.open(pass, undefined, ...describeNode(planAround(step), target), ...values),
        );
      this.frames.set(sent, frames);
    }
    log.close(place.frame);
    if (Array.isArray(step.arrivals)) for (const frame of this.framesOf(step)) log.close(frame);
  }

  /** Tells whether the pass had begun. */
  resume(pass: Pass, frame: Frame | undefined): boolean {
    const { heap } = this.parts.run;
    const frames = frame?.list.filter((child) => child.has("node") && typeof child.key === "number") ?? [];
    const ends = frame?.list.filter((child) => child.has("end")) ?? [];
    if (frame === undefined || frames.length + ends.length === 0) return false;
    // Every restored step starts before any is given a turn, so that a `prep` that is due comes before each `post`.
    pass.run.timeSlice.restart();
    const vertices = new Map(pass.plan.vertices.map((vertex) => [vertex.name, vertex]));
    const vertexOf = (child: Frame): Vertex => vertices.get(child.text("node") as string) as Vertex;
    const arrivalOf = (child: Frame): Arrival => {
      const branch = branchOf(child.text("firings"), vertices);
      const arrival = { from: child.text("from"), data: heap.revive(child.stored("data")), branch };
      this.frames.set(arrival, new Map([[child.text("node") as string, child]]));
      return arrival;
    };
    const slots = new Map<Vertex, Map<string | undefined, number>>();
    const slotOf = (child: Frame): number => {
      const vertex = vertexOf(child);
      if (!slots.has(vertex))
        slots.set(vertex, new Map(vertex.incoming.map(({ source, slot }) => [source.name, slot])));
      return slots.get(vertex)?.get(child.text("from")) ?? 0;
    };

    const kept = (pass.kept ??= new Map());
    for (const vertex of vertices.values()) {
      const lap = frame.number(`lap ${vertex.name}`);
      if (lap !== undefined) kept.set(vertex.definition, { ...kept.get(vertex.definition), pass, lap });
    }
    const { joins, startable, ends: endings } = pass.branchOut(frames.map(vertexOf));
    const merged = new Map<number | undefined, Frame[]>();
    for (const child of frames)
      if (child.has("into"))
        (
          merged.get(child.number("into")) ?? merged.set(child.number("into"), []).get(child.number("into"))
        )?.push(child);
    for (const child of frames.filter((each) => each.has("lap"))) {
      const vertex = vertexOf(child);
      const sources = [child, ...(merged.get(child.id) ?? [])].sort((a, b) => slotOf(a) - slotOf(b));
      const arrivals =
        sources.length > 1
          ? sources.map(arrivalOf)
          : child.has("from")
            ? arrivalOf(child)
            : pass.parent.arrivals;
      const branch = vertex.canRepeat
        ? branchOf(child.text("merged") ?? child.text("firings"), vertices)
        : undefined;
      kept.set(vertex.definition, {
        ...kept.get(vertex.definition),
        pass,
        lap: (child.number("lap") as number) - 1,
      });
      const step = pass.stepAt(vertex, arrivals, branch);
      if (!vertex.canRepeat && pass.parent.extras.kept === undefined) kept.delete(vertex.definition);
      this.restored.set(step, child);
      step.extras.isReplayed = child.has("failure") && child.has("result");
      const mayWait =
        vertex.definition.isWait || vertex.definition.start !== undefined || child.has("innerRuns");
      if (mayWait) this.mayWait(step);
      joins.occupy(vertex, branch);
      startable.push(step);
    }
    pass.steps = frame.number("steps") ?? 0;
    joins.redeliver(
      frames
        .filter((child) => !child.has("lap") && !child.has("into"))
        .map((child) => [vertexOf(child), slotOf(child), arrivalOf(child)]),
    );
    startable.reverse();
    for (const child of ends) {
      const name = child.text("end") as string;
      // eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- an ended node may be gone
      const vertex = vertices.get(name) ?? ({ name, index: Infinity } as Vertex);
      endings.set(vertex, {
        vertex,
        result: heap.revive(child.stored("result")),
        returned: heap.revive(child.stored("returned")),
      });
    }
    return true;
  }

  /** Call for a restored step that may only go on waiting in this session. */
  mayWait({ path }: Step): void {
    if (path.length <= LONGEST_PATH) this.waiting.set(path, undefined);
  }

  /** The records to store for an event. The start of a restored step is left out until something happens in it. */
  recordsFor(event: EventRecord): EventRecord[] {
    const { waiting } = this;
    const [, type, path] = event;
    if (waiting.size === 0) return [event];
    if (type === "node:start" && waiting.has(path)) return (waiting.set(path, event), []);
    const records = [];
    for (const { index } of path.matchAll(/[/[]|$/g)) {
      const start = waiting.get(path.slice(0, index));
      if (start && waiting.delete(start[2])) records.push(start);
    }
    return [...records, event];
  }

  private framesOf({ arrivals, vertex }: Step): (Frame | undefined)[] {
    return (Array.isArray(arrivals) ? arrivals : [arrivals]).map((arrival) =>
      this.frames.get(arrival)?.get(vertex.name),
    );
  }
}

type StoredFiring = [node: string, lap: number, after?: StoredFiring];

function firingsOf({ firing }: Branch): string {
  const encode = ({ vertex, lap, after }: Firing): StoredFiring =>
    after ? [vertex.name, lap, encode(after)] : [vertex.name, lap];
  const firings = [];
  for (; firing; firing = firing.outer) firings.push(encode(firing));
  return JSON.stringify(firings);
}

function branchOf(text: string | undefined, vertices: ReadonlyMap<string, Vertex>): Branch | undefined {
  if (text === undefined) return undefined;
  const decode = ([name, lap, after]: StoredFiring): Firing | undefined => {
    const vertex = vertices.get(name);
    return vertex && { vertex, lap, outer: undefined, after: after && decode(after) };
  };
  const firings = (JSON.parse(text) as StoredFiring[]).flatMap((each) => decode(each) ?? []);
  firings.sort((a, b) => a.vertex.rank - b.vertex.rank);
  return { firing: firings.reduce<Firing | undefined>((outer, firing) => ({ ...firing, outer }), undefined) };
}

const planAround = ({ owner }: Step): Pass["plan"] => (owner as unknown as Pass).plan;
