import { INSPECT, UsageError, type Execution } from "../internal.js";
import { dependsOn } from "./reachability.js";
import { addUpstream, type StepRecord } from "./record.js";

type Records = Map<string, StepRecord>;
type Ids = ReadonlyMap<string, unknown>;

/** For each run of a DAG, the records found so far, so that later lookups do not walk to them again. */
const recordsByFlow = new WeakMap<Execution, Records>();
const FEW = 8;

/** `await` and `JSON.stringify` read these keys of any object, so reading them must not throw. */
const isProbe = (id: string): boolean => id === "then" || id === "toJSON";

/** Wraps `ctx.inputs` so that, while the step runs, reading a step that is not a direct dependency throws. */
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

/**
 * A step's direct and indirect dependencies. They are looked up on demand, since listing them for each step is
 * quadratic.
 */
export class Ancestors {
  /** Set once the `input` function has returned. From then on, a key that is no step's id reads as `undefined`. */
  isHandedOn = false;
  private directById: Records | undefined;
  private listed: Records | undefined;

  constructor(
    private readonly id: string,
    private readonly direct: readonly StepRecord[],
    private readonly ids: Ids,
    private readonly flow: Execution,
    /** Collects the outputs that are read, for a durable run. */
    private readonly found: Set<unknown> | undefined,
  ) {}

  /** The `outputs` object that an `input` function gets. */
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

  /** `console.log` prints a proxy's target, so make the target print the outputs. */
  [INSPECT](): object {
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
