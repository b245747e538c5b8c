import {
  Copier,
  escapeName,
  fieldsOf,
  Item,
  mergeParams,
  type Execution,
  type Locals,
  type Pass,
} from "../internal.js";
import { LONGEST_PATH } from "./format.js";
import type { Parts } from "./hooks.js";
import { Overrides, SELF, type Dictionary } from "./overrides.js";
import type { Place } from "./place.js";
import { overridesAround } from "./reach.js";

/** Records and restores what a run or pass owns: `ctx.local`, params, and the fields of its nodes' instances. */
export class Instances {
  /** Keyed by node instance or params object, since a loop uses the same ones on each lap. */
  private readonly known = new WeakMap<object, Overrides>();

  constructor(private readonly parts: Parts) {}

  /** At the start of a run or of a batch-flow pass. */
  openHome(place: Place, locals: Locals): void {
    const { run, log, transaction } = this.parts;
    const { frame } = place;
    place.home = place;
    place.route = "";
    if (frame?.has("local")) {
      if (!frame.has("error")) log.remove(frame, "fallbackLocal");
      const key = frame.has("fallbackLocal") ? "fallbackLocal" : "local";
      locals.local = run.heap.revive(frame.stored(key)) as Record<string, unknown>;
      const copies = [...frame.values].filter(([key]) => typeof key === "string" && key.startsWith("copy "));
      if (copies.length > 0) locals.copier = new Copier(true);
      for (const [key, stored] of copies) {
        const original = place.liveValues.common.get((key as string).slice("copy ".length));
        if (original !== undefined) locals.copier?.remember(original, run.heap.revive(stored));
      }
    } else {
      const local = (locals.local ??= {});
      transaction.record(place, () =>
        log.put(place.frame, "local", transaction.store(place, local, "ctx.local")),
      );
    }
    place.local = locals.local;
  }

  /** `givenParams` are those that a run's own were made from. */
  begin(place: Place, givenParams?: object): void {
    const { log, transaction } = this.parts;
    const { execution, outer, home } = place;
    const { instance, definition, vertex } = execution;
    const isItem = execution instanceof Item;
    if (place !== home) {
      const route = `${outer?.route ?? ""}/${escapeName(vertex.name)}`;
      place.route = route.length > LONGEST_PATH ? this.parts.run.heap.fingerprint(route) : route;
    }

    if (place.isTop || execution.params !== outer?.execution.params) {
      let around = place.isTop ? undefined : outer;
      while (around !== undefined && around.params === undefined) around = around.outer;
      const higher = around?.params?.originals ?? givenParams;
      place.params = this.overridesOf(place, execution.params, "params", () =>
        mergeParams(isItem ? undefined : definition.params, higher),
      );
      if (place.params.target !== execution.params) replaceParams(execution, place.params.target);
    }
    const { params } = execution;
    if (isItem || instance === definition.target) return;
    const isNew = !this.known.has(instance);
    const { copier } = execution.owner.locals;
    if (isNew && copier !== undefined) {
      for (const [name, original] of place.liveValues.common) {
        const copy = copier.known(original);
        if (copy === undefined || home.frame?.has(`copy ${name}`)) continue;
        transaction.record(place, () =>
          log.put(home.frame, `copy ${name}`, transaction.store(place, copy, name)),
        );
      }
    }
    place.fields = this.overridesOf(place, instance, "this", () => ({ ...fieldsOf(definition), params }));
  }

  /** Call after storing a batch's list. Params and fields that share objects with it are stored too, to keep identity. */
  storeAliases(first: Place): void {
    this.parts.transaction.record(first, () => {
      for (const [overrides, place] of overridesAround(first)) this.storeOverrides(place, overrides);
    });
  }

  /** Call when a step ends. Unless a later lap needs its fields, they are not stored, and so may hold live values. */
  drop(place: Place): void {
    const { fields, execution } = place;
    if (fields === undefined || keptBy(execution)) return;
    place.fields = undefined;
    const { heap } = this.parts.run;
    const { stored } = fields;
    // Changes to stored objects in those fields still count, since others may refer to the same objects.
    if (stored !== undefined)
      this.parts.transaction.record(place, () => {
        for (const object of heap.changes(Object.values(stored)))
          this.parts.transaction.store(place, object, "this…");
      });
  }

  private overridesOf(place: Place, target: object, label: string, originals: () => object): Overrides {
    const { run, log, transaction } = this.parts;
    const { heap } = run;
    const known = this.known.get(target);
    if (known !== undefined) return known;
    const { home } = place;
    const key = `${label} ${place.route}`;
    const stored = heap.revive(home.frame?.stored(key) ?? []) as Dictionary | undefined;
    // If the state or a prepared value refers to the params object itself, that revived object is the params.
    const self = stored?.[SELF] as object | undefined;
    if (self !== undefined && !Object.isFrozen(self)) target = self;
    const overrides = new Overrides(
      target as Dictionary,
      originals() as Dictionary,
      label,
      heap,
      (stored) => {
        const reference = heap.store(stored, label);
        heap.scan();
        transaction.record(undefined, () => log.put(home.frame, key, reference));
      },
    );
    // A weak map is slow to collect, so it has only what a later lap may come back to.
    if (keptBy(place.execution)) this.known.set(target, overrides);
    if (stored !== undefined) {
      overrides.stored = stored;
      overrides.restore();
      // Params that are given on resuming are no hook's write.
      if (target === self && !heap.isAsStored(target))
        transaction.record(place, () => (heap.scan(), heap.store(target, label)));
    } else {
      // What differs from the start, such as a pass's own params, is no hook's write.
      transaction.record(place, () => this.storeOverrides(place, overrides));
    }
    return overrides;
  }

  private storeOverrides(place: Place, overrides: Overrides): void {
    const { transaction, writes } = this.parts;
    if (writes.holders.has(overrides.stored as object)) return;
    overrides.update(true);
    if (overrides.stored !== undefined)
      transaction.store(place, overrides.stored, overrides.label, undefined, true);
  }
}

/** What a node keeps for another lap, if it can have one. */
export function keptBy({ owner, definition }: Execution): { params?: object } | undefined {
  return (owner as Partial<Pass>).kept?.get(definition);
}

function replaceParams(execution: Execution, params: object): void {
  const { instance } = execution;
  const isInstances =
    Object.hasOwn(instance, "params") && Reflect.get(instance, "params") === execution.params;
  for (const holder of [execution, keptBy(execution), isInstances && instance])
    if (holder) Object.defineProperty(holder, "params", { value: params });
}
