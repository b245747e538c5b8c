import {
  builtInName,
  Disagreement,
  FlowError,
  Goto,
  isShared,
  ListenerError,
  NodeError,
  PermanentError,
  TimeoutError,
  UsageError,
} from "../../internal.js";
import { storable, storableByName, storableByPrototype } from "../../support/storable.js";
import { RunBusyError, StoreError } from "../store.js";
import {
  errorShape,
  extendsBuiltIn,
  hasPrivateState,
  instanceShape,
  isError,
  losesFields,
  type Class,
} from "./instances.js";
import { pathOf, search, stepTo } from "./search.js";
import {
  ARRAY,
  BUFFER,
  builtInShapes,
  DICTIONARY,
  isObject,
  OBJECT,
  type Flaw,
  type Shape,
} from "./shapes.js";

export interface HeapOptions {
  /** The user's classes: their instances are stored by their own fields, and come back as instances. */
  classes?: readonly (abstract new (...args: never[]) => unknown)[];
  /** Live values are stored by name if they have one. Only what is not built-in data is asked for its name. */
  names?: { nameOf(value: unknown): string | undefined; find(name: string): unknown };
  /** Objects that were frozen or sealed come back open. */
  thaws?: boolean;
  /** A field that errors are stored without. */
  omits?: string;
}

export interface Findings {
  /** The path of the first value that cannot be stored, and what it is. */
  problem?: string;
  /** The path of the first error that would not come back as it went in. */
  lossy?: string;
}

// These names are part of the stored format.
const LIBRARY = { Goto, Disagreement, FlowError, ListenerError, NodeError, PermanentError, TimeoutError };
for (const [name, type] of Object.entries({ ...LIBRARY, UsageError, RunBusyError, StoreError, DOMException }))
  storable<object>(name, type);
const BUILT_IN_ERRORS = new Map<unknown, Class>(
  [Error, AggregateError, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError].map(
    (type) => [type.name, type],
  ),
);
const LISTED = "class ";

/** Says of each value whether it is data of some shape, a live value with a name, or neither. */
export class Classes {
  private readonly listed = new Map<string, Class>();
  private readonly listedNames = new Map<unknown, string>();
  private readonly shapes = new Map<string, Shape>();
  /** By prototype, as found on the first instance. */
  private readonly obstacles = new Map<unknown, string>();

  constructor(readonly options: HeapOptions) {
    for (const type of options.classes ?? []) {
      if (typeof type !== "function" || !isObject(type.prototype) || type.name === "")
        throw new UsageError("Each of `classes` must be a class with a name.");
      if ((this.listed.get(LISTED + type.name) ?? type) !== type)
        throw new UsageError(
          `Two of \`classes\` are named "${type.name}". Instances are stored by that name, so rename one.`,
        );
      this.listed.set(LISTED + type.name, type);
      this.listedNames.set(type.prototype, LISTED + type.name);
    }
  }

  /** The shape of data, or the name of a live value. */
  classify(value: unknown): Shape | string | undefined {
    const isData = isObject(value) && !isShared(value);
    return (
      (isData ? builtInShapeOf(value) : undefined) ??
      this.options.names?.nameOf(value) ??
      (isData ? this.classShapeOf(value) : undefined)
    );
  }

  shapeOf(value: unknown): Shape | undefined {
    const shape = isObject(value) ? this.classify(value) : undefined;
    return typeof shape === "string" ? undefined : shape;
  }

  shapeNamed(name: string): Shape {
    let shape = builtInShapes.get(name) ?? this.shapes.get(name);
    if (shape !== undefined) return shape;
    const [listed, ours] = [this.listed.get(name), storableByName.get(name)];
    const prototype = (listed ?? ours ?? BUILT_IN_ERRORS.get(name))?.prototype;
    if (prototype === undefined)
      throw new StoreError(
        name.startsWith(LISTED)
          ? `The stored run holds an instance of ${name}. Add that class to the option \`classes\`.`
          : `The stored run holds a "${name}", which this flow does not use.`,
      );
    shape =
      prototype === Error.prototype || isError(prototype)
        ? errorShape(name, prototype, (value, key) =>
            key === this.options.omits ? key : this.inspect(value, key).problem,
          )
        : instanceShape(name, prototype, ours?.isImmutable ?? false, listed);
    this.shapes.set(name, shape);
    return shape;
  }

  /** Looks for what cannot be stored. With `isKnown`, it passes by known objects, and looks for lossy errors too. */
  inspect(value: unknown, label: string, isKnown?: (object: object) => boolean): Findings {
    const findings: Findings = {};
    search(value, (place) => {
      const { value } = place;
      const shape = this.classify(value);
      if (typeof shape === "string" || findings.problem !== undefined) return undefined;
      if (shape?.layout === "error") {
        if (isKnown === undefined) return undefined;
        if (this.isLossy(value as object, shape)) findings.lossy ??= pathOf(place, label);
        return shape;
      }
      if (shape !== undefined && isKnown?.(value as object)) return undefined;
      const flaw = shape === undefined ? this.describe(value) : shape.flawOf(value as object, true);
      if (flaw === undefined) return shape;
      findings.problem = `${pathOf(place, label)}${flaw[1] === undefined ? "" : stepTo(flaw[1])} ${flaw[0]}`;
      return undefined;
    });
    return findings;
  }

  private isLossy(error: object, shape: Shape): boolean {
    const isOwnClass = this.nameOfClass(Object.getPrototypeOf(error) as object, error) === shape.name;
    return !isOwnClass || losesFields(error, shape.membersOf(error));
  }

  /** An instance needs a shape of its very class. An error takes that of the nearest class that has one. */
  private classShapeOf(object: object): Shape | undefined {
    let prototype = Object.getPrototypeOf(object) as object | null;
    for (; prototype !== null; prototype = Object.getPrototypeOf(prototype) as object | null) {
      const name = this.nameOfClass(prototype, object);
      if (name !== undefined) return this.shapeNamed(name);
      if (!isError(object)) return undefined;
    }
    return this.shapeNamed("Error");
  }

  private nameOfClass(prototype: object, instance: object): string | undefined {
    const name = storableByPrototype.get(prototype)?.name;
    if (name !== undefined) return name;
    if (this.listedNames.has(prototype))
      return this.obstacleTo(instance) ? undefined : this.listedNames.get(prototype);
    const type = BUILT_IN_ERRORS.get(Object.getOwnPropertyDescriptor(prototype, "name")?.value);
    // Jest runs code in another realm than Node's own modules, and each realm has its own classes.
    const isForeign = !(instance instanceof Error) && isError(instance);
    return type?.prototype === prototype || isForeign ? type?.name : undefined;
  }

  /** Why an instance of a listed class cannot be made of its fields, or "". */
  private obstacleTo(instance: object): string {
    const prototype: unknown = Object.getPrototypeOf(instance);
    let obstacle = this.obstacles.get(prototype);
    if (obstacle === undefined) {
      if (extendsBuiltIn(instance)) obstacle = ", a subclass of a built-in class";
      else obstacle = hasPrivateState(instance) ? " with private state" : "";
      this.obstacles.set(prototype, obstacle);
    }
    return obstacle;
  }

  private describe(value: unknown): Flaw {
    if (!isObject(value)) return [`is a ${typeof value}`];
    if (isShared(value)) return ["is a share()d object that is not in params or a node's fields"];
    const name = (value as { constructor?: { name?: string } }).constructor?.name;
    if (name === "Object") return ["has a prototype of its own"];
    return [
      `is an instance of ${name || "a class"}${this.obstacles.get(Object.getPrototypeOf(value)) ?? ""}`,
    ];
  }
}

function builtInShapeOf(object: object): Shape | undefined {
  const prototype: unknown = Object.getPrototypeOf(object);
  if (prototype === Object.prototype) return OBJECT;
  if (prototype === Array.prototype) return ARRAY;
  if (prototype === null) return DICTIONARY;
  if (prototype === Buffer.prototype) return BUFFER;
  const name = builtInName(object);
  return name === undefined || name === DICTIONARY.name ? undefined : builtInShapes.get(name);
}

export function cannotStore(problem: string): UsageError {
  const orList = /is an instance of [^ ,]+$/.test(problem)
    ? " If its fields are all its state, list its class in `classes`."
    : "";
  const fix = problem.startsWith("the result")
    ? "A result is stored for post and the next node's ctx.input, so return only the data in it."
    : "Keep plain data there: use a live object within one hook, or give it to the run in params.";
  return new UsageError(`${problem}, which cannot be stored. ${fix}${orList}`);
}
