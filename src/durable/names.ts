import {
  builtInName,
  escapeName,
  fieldsOf,
  isShared,
  planOf,
  UsageError,
  type Definition,
} from "../internal.js";
import { addNew } from "./add-new.js";

const CONTAINERS = new Set(["Object", "Array", "Map", "Set"]);
const LEAVES = /^(Date|RegExp|URL|URLSearchParams|ArrayBuffer)$/;

/** A run's clients, functions and shared objects. They cannot be stored, so each is named by its path from params or a field. */
export class LiveValues {
  private found:
    { names: Map<unknown, string>; values: Map<string, unknown>; common: Map<string, object> } | undefined;

  /** `given` is what the run was started with, by label. `outer` is that of the run whose hook started this one. */
  constructor(
    private readonly flow: Definition,
    private readonly given: Record<string, unknown>,
    private readonly outer?: LiveValues,
    private readonly prefix = "",
  ) {}

  nameOf(value: unknown): string | undefined {
    return this.outer?.nameOf(value) ?? this.search().names.get(value);
  }

  find(name: string): unknown {
    return this.outer?.find(name) ?? this.search().values.get(name);
  }

  /** The data that the fields of several nodes hold, by name. Each run's copy of it has to stay one object. */
  get common(): Map<string, object> {
    return this.search().common;
  }

  private search(): NonNullable<LiveValues["found"]> {
    if (this.found !== undefined) return this.found;
    const { names, values, common } = (this.found = {
      names: new Map(),
      values: new Map(),
      common: new Map(),
    });
    const met = new Map<object, [name: string, node: Definition | undefined]>();
    const visit = (root: unknown, label: string, node?: Definition): void => {
      const pending: [unknown, string][] = [[root, this.prefix + label]];
      for (const [value, name] of pending) {
        if (typeof value !== "symbol" && Object(value) !== value) continue;
        const kind =
          typeof value === "object" && !isShared(value as object) ? builtInName(value as object) : undefined;
        if (!CONTAINERS.has(kind ?? "") && !LEAVES.test(kind ?? "") && !ArrayBuffer.isView(value)) {
          values.set(name, value);
          if (!names.has(value)) names.set(value, name);
          continue;
        }
        const first = met.get(value as object);
        if (first?.[1] && node && first[1] !== node) common.set(first[0], value);
        if (first !== undefined) continue;
        met.set(value as object, [name, node]);
        if (CONTAINERS.has(kind ?? ""))
          for (const [key, member] of entriesOf(value as object)) pending.push([member, `${name}.${key}`]);
      }
    };

    const places = new Map([[this.flow, "flow"]]);
    for (const [node, place] of places) {
      visit(fieldsOf(node), `${place}:this`, node);
      visit(node.params, `${place}:params`);
      for (const { definition, name } of node.start ? planOf(node).vertices : [])
        if (!places.has(definition)) places.set(definition, `${place}/${escapeName(name)}`);
    }
    for (const [label, value] of Object.entries(this.given)) visit(value, label);
    return this.found;
  }
}

function entriesOf(container: object): [key: string, member: unknown][] {
  const kind = builtInName(container);
  if (kind === "Object" || kind === "Array") return Object.entries(container);
  return [...(container as Map<unknown, unknown>).entries()].flatMap(([key, member], position) => {
    const name = kind === "Map" && Object(key) !== key ? String(key) : String(position);
    return [
      [name, member],
      [`${name}.key`, key],
    ] as [string, unknown][];
  });
}

/** Looks up live values for the heap, in whichever run or inner run is being stored or revived. */
export class Names {
  /** Unset when a run is only read, as by `get`. A live value then comes back as `undefined`. */
  liveValues: LiveValues | undefined;
  readonly used = new Map<string, unknown>();

  nameOf(value: unknown): string | undefined {
    const name = this.liveValues?.nameOf(value);
    if (name !== undefined && !isInner(name)) this.used.set(name, value);
    return name;
  }

  find(name: string): unknown {
    const value = this.liveValues?.find(name);
    if (value === undefined && this.liveValues !== undefined) {
      throw new UsageError(
        `The run holds the live object ${name}, which is never stored and is not there now. Put it back, or pass it again.`,
      );
    }
    if (!isInner(name)) this.used.set(name, value);
    return value;
  }
}

/**
 * The functions and shared objects that an inner run finds in its state and input, by path. Its hook gives them again
 * when it is repeated. Any other instance may be changed by the run, and so has to be stored.
 */
export function liveIn(
  roots: Record<string, unknown>,
  isKnown: (object: object) => boolean,
): Record<string, unknown> {
  const live: Record<string, unknown> = {};
  const met = new Set<object>();
  const pending = Object.entries(roots);
  for (const [name, value] of pending) {
    if (typeof value === "function" || typeof value === "symbol") live[name] = value;
    else if (typeof value !== "object" || value === null || isKnown(value) || !addNew(met, value)) continue;
    else if (isShared(value)) live[name] = value;
    else if (CONTAINERS.has(builtInName(value) ?? ""))
      for (const [key, member] of entriesOf(value)) pending.push([`${name}.${key}`, member]);
  }
  return live;
}

/** The names in an inner run begin with one of these for each level. */
export const INNER = ">";

const isInner = (name: string): boolean => name.startsWith(INNER);
