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
import { copyState, pairUp, replaceIn } from "./state.js";

/** What holds a workflow's state: the user's instance, or what stands in for it. */
export interface Stateful {
  state: object;
}

/** The fields but `state`. */
interface Layout {
  from: Field[];
  /** By their slots. */
  values: Field[];
  accessors: PropertyDescriptorMap;
  /** Those that hold a part of the initial state, at any depth. */
  inState: Field[];
}

/**
 * A workflow's own fields and its initial state, of which each run gets a copy. The copy is on the instance of the
 * workflow's flow, where a durable run records it.
 */
export class Fields extends FieldGuard implements InstanceMaker {
  /** What the user holds. */
  readonly workflow: Stateful;
  /** The run that it is lent to has ended, but a method of that is still going. */
  isOutlived = false;
  /** Taken at the first run, so that a subclass's constructor or a `state` field has its say. */
  private initialState: object | undefined = undefined;
  /** Whether its fields or state hold anything that could be tied to the workflow itself. */
  private holdsLive = false;
  /** A proxy may show no other value for a field that cannot be redefined. */
  private hasFixedField = false;
  /** Those of them that a run has made, which are no other run's. */
  private readonly leftOver = new Set<string | symbol>();
  /** For each copy of a part of the initial state, that part. */
  private originals: WeakMap<object, object> | undefined = undefined;
  private sorted: Layout | undefined = undefined;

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

  /** Starts a lap on `state`. What fields hold of the state, as `log = this.state.log` does, becomes part of that. */
  tieToState(slots: Slots, state: object): void {
    const { inState } = this.layout();
    const isFirstLap = slots.state === undefined;
    slots.state = state;
    if (inState.length === 0) return;
    const originals = (this.originals ??= new WeakMap());
    const parts = pairUp(this.initial(), state);
    for (const { key, value } of inState) {
      for (const [part, copy] of isFirstLap ? pairUp(value, slots[key]) : [])
        if (parts.has(part) && Object(copy) === copy) originals.set(copy as object, part);
      slots[key] =
        parts.get(value as object) ??
        replaceIn(slots[key], (copy) => parts.get(originals.get(copy) as object));
    }
    for (const [part, copy] of parts) if (Object(copy) === copy) originals.set(copy as object, part);
  }

  /** An object of the workflow's class, with its own getters and setters but none of its other fields. */
  blank(): Stateful & Slots {
    const prototype = Object.getPrototypeOf(this.target) as object;
    const blank = Object.create(prototype, this.layout().accessors) as Stateful & Slots;
    blank[DEFINITION] = this.definition;
    return blank;
  }

  /** Gives an object with a run's fields. The workflow shows it from now on, so that arrow functions work. */
  lend(slots: Slots): Stateful {
    const self = this.blank();
    for (const { key, descriptor } of this.list) {
      const value = slots[slotOf(key)];
      if (descriptor === undefined) self[key] = value;
      else if ("value" in descriptor) Object.defineProperty(self, key, { ...descriptor, value });
    }
    return (this.shown = self);
  }

  takeBack(): void {
    this.shown = this.target;
  }

  /** While a stand-in is at work, code that is tied to the workflow itself is refused. */
  guardFor(slots: Slots): Watch | undefined {
    // The guard cannot tell such code from the methods of a run that has the workflow.
    return this.isLent && !this.holdsLive ? undefined : this.watch(slots);
  }

  /** A late method's assignment would reach the next run, and its caller's would be lost. Nothing tells them apart. */
  protected override change(key: string | symbol): void {
    super.change(key);
    if (!this.isOutlived) return;
    throw new UsageError(
      `this.${String(key)} of "${this.name}" cannot be changed while a method of its cancelled run is still going. ` +
        "Make an instance for each run, or pass the value as input.",
    );
  }

  override defineProperty(target: Slots, key: string | symbol, field: PropertyDescriptor): boolean {
    if (!super.defineProperty(target, key, field)) return false;
    if (key === "state" && "value" in field && !this.isLent) this.initialState &&= field.value as object;
    const defined = Object.getOwnPropertyDescriptor(this.shown, key) as PropertyDescriptor;
    if (defined.configurable) return true;
    this.hasFixedField = true;
    if (this.isLent) this.leftOver.add(key);
    this.listed = undefined;
    return Reflect.defineProperty(target, key, defined);
  }

  protected override agrees(key: string | symbol, value: unknown): boolean {
    return super.agrees(slotOf(key), value);
  }

  private get isLent(): boolean {
    return this.shown !== this.target;
  }

  private initial(): object {
    // A state that a function makes is not there before the first run.
    return (this.initialState ??= this.target.state ?? this.given);
  }

  private layout(): Layout {
    const { list } = this;
    if (this.sorted?.from === list) return this.sorted;
    const values: Field[] = [];
    const accessors: PropertyDescriptorMap = {};
    for (const field of list) {
      const { key, value, descriptor } = field;
      if (this.leftOver.has(key)) continue;
      const isAccessor = descriptor !== undefined && !("value" in descriptor);
      if (isAccessor) accessors[key] = { ...descriptor, configurable: true };
      else if (key !== "state") values.push({ ...field, key: slotOf(key), descriptor: undefined });
      this.holdsLive ||= isAccessor || typeof value === "function";
    }
    let parts: Map<object, unknown> | undefined;
    const isInState = (part: object): boolean => (parts ??= pairUp(this.initial())).has(part);
    const inState = values.filter(
      ({ value, mayBeData }) => mayBeData && [...pairUp(value).keys()].some(isInState),
    );
    return (this.sorted = { from: list, values, accessors, inState });
  }
}
