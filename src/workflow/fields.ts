import {
  Copier,
  DEFINITION,
  describe,
  FieldGuard,
  isThenable,
  UsageError,
  type Definition,
  type Field,
  type Hooks,
  type InstanceMaker,
  type Locals,
  type Watch,
} from "../internal.js";
import { slotOf, type Slots } from "./stand-in.js";
import { copyState } from "./state.js";

/** What holds a workflow's state: the user's instance, or what stands in for it. */
export interface Stateful {
  state: object;
}

/**
 * A workflow's own fields and its initial state, of which each run gets a copy. The copy is on the instance of the
 * workflow's flow, where a durable run records it.
 */
export class Fields extends FieldGuard implements InstanceMaker {
  /** What the user holds. */
  readonly workflow: Stateful;
  /** Taken at the first run, so that a subclass's constructor or a `state` field has its say. */
  private initialState: object | undefined = undefined;
  /** Whether its fields or state hold anything that could be tied to the workflow itself. */
  private holdsLive = false;
  /** A proxy may show no other value for a field that cannot be redefined. */
  private hasFixedField = false;
  private sorted: { from: Field[]; values: Field[]; accessors: PropertyDescriptorMap } | undefined =
    undefined;

  constructor(
    target: Stateful,
    name: string,
    private readonly given: object,
  ) {
    super(target as Stateful & Slots, name);
    target.state = typeof given === "function" ? (undefined as never) : copyState(given, name);
    this.workflow = new Proxy(this.target, this) as Stateful & Slots;
  }

  /** Whether `lend` may be called. */
  get isFree(): boolean {
    return !this.isLent && this.isIdle && !this.hasFixedField;
  }

  /** Sets `workflow.state`, unless tied code could take that for its own. */
  show(state: object): void {
    if (!this.holdsLive || this.isIdle) Reflect.set(this.target, "state", state);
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

  fields(): Slots {
    const values = this.layout().values.map(({ key, value }) => [key, value]);
    return { ...(Object.fromEntries(values) as Slots), state: this.initial() };
  }

  make({ node }: Definition, _params: object, locals: Locals): Hooks {
    const instance = Object.create(node) as Hooks & Slots;
    this.initial();
    locals.copyFields(instance, this.layout().values, this.name);
    this.holdsLive ||= locals.copier?.hasMetLive === true;
    return instance;
  }

  /** An object of the workflow's class, with its own getters and setters but none of its other fields. */
  blank(): Stateful & Slots {
    const prototype = Object.getPrototypeOf(this.target) as object;
    const blank = Object.create(prototype, this.layout().accessors) as Stateful & Slots;
    blank[DEFINITION] = this.target[DEFINITION];
    return blank;
  }

  /** Gives an object with a run's fields. The workflow shows it from now on, so that arrow functions work. */
  lend(slots: Slots): Stateful {
    const self = this.blank();
    for (const { key } of this.list) if (Object.hasOwn(slots, slotOf(key))) self[key] = slots[slotOf(key)];
    return (this.shown = self);
  }

  takeBack(): void {
    this.shown = this.target;
  }

  /** While a stand-in is at work, code that is tied to the workflow itself is refused. */
  guardFor(standIn: object): Watch | undefined {
    // The guard cannot tell such code from the methods of a run that has the workflow.
    return this.isLent && !this.holdsLive ? undefined : this.watch(standIn);
  }

  getOwnPropertyDescriptor(_target: Slots, key: string | symbol): PropertyDescriptor | undefined {
    return Reflect.getOwnPropertyDescriptor(this.shown, key);
  }

  override defineProperty(target: Slots, key: string | symbol, field: PropertyDescriptor): boolean {
    if (!super.defineProperty(target, key, field)) return false;
    const defined = this.getOwnPropertyDescriptor(target, key) as PropertyDescriptor;
    if (defined.configurable) return true;
    this.hasFixedField = true;
    this.listed = undefined;
    return Reflect.defineProperty(target, key, defined);
  }

  private get isLent(): boolean {
    return this.shown !== this.target;
  }

  private initial(): object {
    // A state that a function makes is not there before the first run.
    return (this.initialState ??= this.target.state ?? this.given);
  }

  /** The fields but `state`: values by their slots, and accessors. */
  private layout(): NonNullable<Fields["sorted"]> {
    const { list } = this;
    if (this.sorted?.from === list) return this.sorted;
    const values: Field[] = [];
    const accessors: PropertyDescriptorMap = {};
    for (const field of list) {
      const { key, value, descriptor } = field;
      const isAccessor = descriptor !== undefined && !("value" in descriptor);
      if (isAccessor) accessors[key] = { ...descriptor, configurable: true };
      else if (key !== "state") values.push({ ...field, key: slotOf(key), descriptor: undefined });
      this.holdsLive ||= isAccessor || typeof value === "function";
    }
    return (this.sorted = { from: list, values, accessors });
  }
}
