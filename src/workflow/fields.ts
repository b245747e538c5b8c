import {
  Copier,
  describe,
  FieldGuard,
  fieldOf,
  isThenable,
  UsageError,
  withoutGuards,
  type Hooks,
  type InstanceMaker,
  type Watch,
} from "../internal.js";
import { keyOf, slotOf, type Slots } from "./stand-in.js";
import { copyState } from "./state.js";

/** What holds a workflow's state: the user's instance, or what stands in for it. */
export interface Stateful {
  state: object;
}

/** A workflow's own fields and its initial state, of which each run gets a copy. */
export class Fields {
  readonly prototype: object;
  /** The workflow's own getters and setters. */
  readonly accessors: PropertyDescriptorMap = {};
  /** Taken at the first run, so that a subclass's constructor or a `state` field has its say. */
  private initialState: object | undefined = undefined;
  /** The workflow's own fields, while it holds those of a run. */
  private setAside: Slots | undefined = undefined;
  private readonly guard: FieldGuard;
  /** Whether its fields or state hold anything that could be tied to the workflow itself. */
  private holdsLive = false;
  private hasOddKeys: boolean | undefined = undefined;
  private isGuarded = false;
  private isWritable = true;

  constructor(
    private readonly workflow: Stateful,
    private readonly name: string,
    private readonly given: object,
  ) {
    this.prototype = Object.getPrototypeOf(workflow) as object;
    this.guard = new FieldGuard(workflow, name);
    workflow.state = typeof given === "function" ? (undefined as never) : copyState(given, name);
  }

  /** Whether `lend` may be called. */
  get isFree(): boolean {
    return this.setAside === undefined && this.guard.isIdle && this.isWritable;
  }

  /** Sets `workflow.state`, unless a method or tied code could take that for its own. */
  show(state: object): void {
    if (this.setAside === undefined && (!this.holdsLive || this.guard.isIdle))
      withoutGuards(() => (this.workflow.state = state));
  }

  freshState(): object {
    const initial = this.initial();
    if (typeof initial !== "function") {
      const copier = new Copier();
      const state = copyState(initial, this.name, copier);
      this.holdsLive ||= copier.hasMetLive;
      return state;
    }
    this.holdsLive = true;
    const state = (initial as () => unknown)();
    if (typeof state === "object" && state !== null && !isThenable(state)) return state;
    const made = isThenable(state) ? "a promise. Load what it needs in the start node" : describe(state);
    throw new UsageError(`${this.name}: the state function must return an object, not ${made}.`);
  }

  /** Puts each run's copy of the fields on the instance of the workflow's flow, where a durable run records them. */
  instancesOf(hooks: Hooks): InstanceMaker {
    return {
      fields: () => ({ ...this.own(), state: this.initial() }),
      make: (locals) => {
        const instance = Object.create(hooks) as Hooks;
        this.initial();
        if (locals.copyAll(instance, this.own(), this.name)) this.holdsLive = true;
        return instance;
      },
    };
  }

  /** The fields but `state`, as they are outside any run. */
  own(): Slots {
    return this.setAside ?? this.read();
  }

  /** Puts a run's fields on the workflow itself, where arrow functions and `#private` members work. */
  lend(slots: Slots): Stateful {
    this.setAside = this.read();
    this.write(slots);
    return this.workflow;
  }

  takeBack(): void {
    const own = this.setAside as Slots;
    for (const key of Reflect.ownKeys(this.workflow))
      if (key !== "state" && !Object.hasOwn(own, slotOf(key)) && !Object.hasOwn(this.accessors, key))
        Reflect.deleteProperty(this.workflow, key);
    this.write(own);
    this.setAside = undefined;
  }

  /** While a stand-in is at work, code that is tied to the workflow itself is refused. */
  watch(standIn: object): Watch | undefined {
    // The guard cannot tell such code from the methods of a run that has the workflow.
    if (this.setAside !== undefined && !this.holdsLive) return undefined;
    if (!this.isGuarded) this.guard.install();
    this.isGuarded = true;
    return this.guard.watch(standIn);
  }

  private initial(): object {
    // A state that a function makes is not there before the first run.
    return (this.initialState ??= (Reflect.get(this.workflow as object, "state") ?? this.given) as object);
  }

  /** Few workflows have fields that `Object.keys` misses, and looking for those is slow. */
  private keysOf(object: object): (string | symbol)[] {
    this.hasOddKeys ??= Reflect.ownKeys(this.workflow).length > Object.keys(this.workflow).length;
    return this.hasOddKeys ? Reflect.ownKeys(object) : Object.keys(object);
  }

  private read(): Slots {
    const slots: Slots = {};
    for (const key of this.keysOf(this.workflow)) {
      if (key === "state") continue;
      const field = fieldOf(this.workflow, key, this.guard);
      if ("value" in field) slots[slotOf(key)] = field.value;
      else this.accessors[key] = { ...field, configurable: true };
      this.holdsLive ||= !("value" in field);
      this.isWritable &&= field.writable !== false;
    }
    return slots;
  }

  private write(slots: Slots): void {
    for (const slot of this.keysOf(slots)) this.set(keyOf(slot), slots[slot]);
  }

  private set(key: string | symbol, value: unknown): void {
    if (this.isGuarded) withoutGuards(() => Reflect.set(this.workflow, key, value));
    else (this.workflow as unknown as Slots)[key] = value;
  }
}
