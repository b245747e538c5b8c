import { UsageError, type Execution } from "../internal.js";
import { dependsOn } from "./reachability.js";
import { addUpstream, type StepRecord } from "./record.js";

type Records = Map<string, StepRecord>;
type Ids = ReadonlyMap<string, unknown>;

/** The records that the steps of each run of a DAG have come upon, so that each is walked to only once. */
const recordsByFlow = new WeakMap<Execution, Records>();
const FEW = 8;

/** Promises and JSON ask every object for these two. */
const isProbe = (id: string): boolean => id === "then" || id === "toJSON";

/** `ctx.inputs`, which refuses the id of any other step while its own step runs. */
export function guardedInputs(inputs: object, { origin }: Execution, ids: Ids): Record<string, unknown> {
  return new Proxy(inputs as Record<string, unknown>, {
    get(target, id): unknown {
      if (typeof id === "symbol" || id in target || !ids.has(id) || isProbe(id) || origin.phase !== "exec")
        return Reflect.get(target, id);
      throw new UsageError(
        `Step "${origin.vertex.name}" reads ctx.inputs.${id}, but that has only its direct dependencies. Add "${id}" to its dependsOn.`,
      );
    },
  });
}

/** The steps upstream of one step, which are looked for only as far as they are asked for. */
export class Ancestors {
  /** The `input` function has returned. Other code may now ask its outputs for names that are not meant as ids. */
  isHandedOn = false;
  private directById: Records | undefined;
  private listed: Records | undefined;

  constructor(
    private readonly id: string,
    private readonly direct: readonly StepRecord[],
    private readonly ids: Ids,
    private readonly flow: Execution,
    /** Is given each output that is read. */
    private readonly found: Set<unknown> | undefined,
  ) {}

  /** The outputs of the steps upstream. Each is looked up when it is read. */
  outputs(): Record<string, unknown> {
    return new Proxy(this, AS_RECORD) as unknown as Record<string, unknown>;
  }

  read(id: string | symbol): unknown {
    const record = this.find(id);
    if (record !== undefined) return record.value;
    if (
      typeof id === "symbol" ||
      isProbe(id) ||
      (!this.ids.has(id) && (this.isHandedOn || id in Object.prototype))
    )
      return Reflect.get(Object.prototype, id);
    const fix = this.ids.has(id) ? "it does not depend on. Add that to its dependsOn" : "is no step's id";
    throw new UsageError(`Step "${this.id}" reads the output of "${id}", which ${fix}.`);
  }

  find(id: string | symbol): StepRecord | undefined {
    const record = typeof id === "string" ? this.lookUp(id) : undefined;
    this.found?.add(record?.value);
    return record;
  }

  private lookUp(id: string): StepRecord | undefined {
    const { direct, flow, listed } = this;
    if (listed !== undefined) return listed.get(id);
    const near =
      direct.length <= FEW
        ? direct.find((record) => record.id === id)
        : (this.directById ??= new Map(direct.map((record) => [record.id, record]))).get(id);
    if (near !== undefined || !this.ids.has(id) || !dependsOn(flow.definition, this.id, id)) return near;
    const records = recordsByFlow.get(flow) ?? new Map<string, StepRecord>();
    recordsByFlow.set(flow, records);
    return records.get(id) ?? addUpstream(records, direct).get(id);
  }

  all(): string[] {
    return [...(this.listed ??= addUpstream(new Map(), this.direct)).keys()];
  }

  /** Node prints a proxy's target, which this is. */
  [Symbol.for("nodejs.util.inspect.custom")](): object {
    return { ...(this as object) };
  }
}

const AS_RECORD: ProxyHandler<Ancestors> = {
  get: (ancestors, id) => ancestors.read(id),
  has: (ancestors, id) => ancestors.find(id) !== undefined,
  ownKeys: (ancestors) => ancestors.all(),
  getOwnPropertyDescriptor(ancestors, id) {
    const record = ancestors.find(id);
    return record && { value: record.value, enumerable: true, configurable: true };
  },
  getPrototypeOf: () => Object.prototype,
  set: () => false,
  defineProperty: () => false,
  deleteProperty: () => false,
  preventExtensions: () => false,
};
