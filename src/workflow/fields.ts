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
import { Origins } from "./late-work.js";
import { layoutOf, type Layout } from "./layout.js";
import { slotOf, STATE_PARTS, type Slots } from "./stand-in.js";
import { copyState, dataIn, pairUp, partsByPath, replaceIn } from "./state.js";

/** The user's workflow object, or an object that takes its place as `this`. */
export interface Stateful {
  state: object;
}

/** A final state that was read as `workflow.state`, and its keys and values at that moment. */
interface Exposed {
  state: object;
  values: Map<string, unknown>;
}

/**
 * Gives each run a copy of a workflow's fields and initial state. The copy lives on the run's instance of the
 * workflow's flow, where a durable run records it. This is also the handler of the proxy that the constructor returns.
 */
export class Fields extends FieldGuard implements InstanceMaker {
  /** The proxy that the user holds as the workflow. */
  readonly workflow: Stateful;
  /** By async context: the fields and state of each run whose code may use the proxy. */
  readonly origins = new Origins<Slots>();
  /** The run that called `lend` has ended, but one of its methods is still running. */
  isOutlived = false;
  /** A later run has ended since then, so `state` could mean either run's. */
  private isOvertaken = false;
  /** Read at the first run, so that a subclass can set it in its constructor or as a field. */
  private initialState: object | undefined = undefined;
  /** Whether the fields or state hold a function or class instance, which might refer to the workflow object. */
  holdsLive = false;
  /** A proxy must report the real value of a non-configurable field, so such a field rules out `lend`. */
  private hasFixedField = false;
  /** Non-configurable fields that a run has defined. Later runs must not inherit them. */
  private readonly leftOver = new Set<string | symbol>();
  private sorted: { from: Field[]; layout: Layout } | undefined = undefined;
  private exposed: Exposed | undefined = undefined;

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

  /** Sets `workflow.state`, unless an arrow function in another running pass could mistake it for its own state. */
  show(state: object, isFinal: boolean): void {
    // It is also called when a cancelled method ends, whose writes were not the user's.
    this.exposed = undefined;
    this.isOvertaken = this.isOutlived && isFinal;
    if (!this.holdsLive || this.isIdle) Reflect.set(this.target, "state", state);
  }

  freshState(): object {
    const initial = this.initial();
    if (this.exposed !== undefined) this.refuseEdit(this.exposed);
    if (typeof initial !== "function") {
      const copier = new Copier(true);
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

  /** Installs `state`, and points fields such as `log = this.state.log` at the matching objects in it. */
  tieToState(slots: Slots, state: object): void {
    const { inState } = this.layout();
    slots.state = state;
    if (inState.length === 0) return;
    const parts = pairUp(this.initial(), state);
    const byPath = partsByPath(state);
    const earlier = slots[STATE_PARTS] as typeof byPath | undefined;
    const replacements = new Map<unknown, unknown>();
    for (const [path, part] of earlier ?? []) replacements.set(part, byPath.get(path));
    for (const { key, value } of inState) {
      for (const [part, copy] of earlier ? [] : pairUp(value, slots[key]))
        replacements.set(copy, parts.get(part));
      slots[key] = parts.get(value as object) ?? replaceIn(slots[key], (copy) => replacements.get(copy));
    }
    slots[STATE_PARTS] = byPath;
  }

  /** An object of the workflow's class, with its own getters and setters but none of its other fields. */
  blank(): Stateful & Slots {
    const prototype = Object.getPrototypeOf(this.target) as object;
    const blank = Object.create(prototype, this.layout().accessors) as Stateful & Slots;
    blank[DEFINITION] = this.definition;
    return blank;
  }

  /** Returns an object with a run's fields. The proxy forwards to it until `takeBack`, so arrow functions see them. */
  lend(slots: Slots): Stateful {
    const self = this.blank();
    for (const { key, descriptor } of this.list) {
      const value = slots[slotOf(key)];
      if (descriptor === undefined) self[key] = value;
      else if ("value" in descriptor) Object.defineProperty(self, key, { ...descriptor, value });
    }
    return (this.shown = self);
  }

  takeBack(lent: object): void {
    if (this.shown === lent) this.shown = this.target;
  }

  /** Makes arrow and bound functions throw while methods run on a stand-in, since they would see the wrong fields. */
  guardFor(slots: Slots): Watch | undefined {
    // The guard would also refuse the methods of the run that called `lend`.
    return this.isLent && !this.holdsLive ? undefined : this.watch(slots);
  }

  /** A write by work of an ended run would leak into the next, and the user's would be lost. They can look alike. */
  protected override change(key: string | symbol): void {
    if (this.origins.current()?.[1].hasEnded) throw this.refusalOfLateWork(key);
    super.change(key);
    if (this.isOutlived) throw this.refusalWhileOutlived(key, "changed");
  }

  override get(target: Slots, key: string | symbol, receiver: object): unknown {
    const [own, origin] = this.origins.current() ?? [];
    if (own && key !== DEFINITION && (Object.hasOwn(own, key) || Object.hasOwn(this.shown, key))) {
      const value: unknown = Reflect.get(own, key, receiver);
      const latest = this.isLent && !this.isOutlived ? this.shown : target;
      const isCurrent = !origin?.hasEnded || (this.isIdle && latest.state === own.state);
      if (isCurrent || Object.is(value, Reflect.get(latest, key, receiver))) return value;
      throw this.refusalOfLateWork(key);
    }
    const value = super.get(target, key, receiver);
    if (key === "state" && this.isOvertaken) throw this.refusalWhileOutlived(key, "read");
    const isBetweenRuns = key === "state" && this.initialState && !this.isLent && this.isIdle;
    if (isBetweenRuns && value && this.exposed?.state !== value)
      this.exposed = { state: value, values: new Map(dataIn(value)) };
    return value;
  }

  set(target: Slots, key: string | symbol, value: unknown, receiver: object): boolean {
    const [own, origin] = this.origins.current() ?? [];
    if (origin?.hasEnded) throw this.refusalOfLateWork(key);
    return own && (own !== this.shown || this.isOutlived)
      ? Reflect.set(own, key, value)
      : Reflect.set(target, key, value, receiver);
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

  private refusalWhileOutlived(key: string | symbol, verb: string): UsageError {
    return new UsageError(
      `this.${String(key)} of "${this.name}" cannot be ${verb} while a method of its cancelled run is still going. ` +
        "Make an instance for each run, or use run()'s input and result.",
    );
  }

  private refusalOfLateWork(key: string | symbol): UsageError {
    return new UsageError(
      `this.${String(key)} of "${this.name}" was used by work that an ended run has left going, or in a ` +
        "callback of a connection or queue that it has opened, and could reach another run. Use a plain method in " +
        "place of an arrow function, await all work, or make an instance for each run.",
    );
  }

  /** `workflow.state.user = name` works before the first run. Later it would leave each run the first user's name. */
  private refuseEdit({ state, values }: Exposed): void {
    const isFinal = state === this.target.state && state !== this.initialState;
    const [key] =
      (isFinal ? dataIn(state) : []).find(([each, now]) => !Object.is(now, values.get(each))) ?? [];
    if (key === undefined) return void (this.exposed = undefined);
    throw new UsageError(
      `${this.name}: state.${key} was set on the last run's final state, and a new run starts from the initial one. ` +
        "Assign a whole new state, as in workflow.state = { ... }, or pass the value as input.",
    );
  }

  private get isLent(): boolean {
    return this.shown !== this.target;
  }

  private initial(): object {
    // If `state` is a function, `this.state` is unset until the first run.
    return (this.initialState ??= this.target.state ?? this.given);
  }

  private layout(): Layout {
    const { list } = this;
    if (this.sorted?.from === list) return this.sorted.layout;
    const layout = layoutOf(
      list.filter(({ key }) => !this.leftOver.has(key)),
      () => this.initial(),
    );
    this.holdsLive ||= layout.holdsCode;
    this.sorted = { from: list, layout };
    return layout;
  }
}
