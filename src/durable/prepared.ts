import { isReference, type Stored } from "./codec/index.js";
import type { Parts } from "./hooks.js";
import { keptBy } from "./instances.js";
import { resembles } from "./outputs.js";
import type { Place } from "./place.js";

/** Stores what a `prep` gives as a change to what it gave before, since a prompt or a list mostly grows. */
export class PreparedValues {
  /** By node, for the passes of a batch flow too. */
  private readonly latest = new WeakMap<object, unknown>();

  constructor(private readonly parts: Parts) {}

  /** Call inside a record. */
  store(place: Place): void {
    const { transaction, log, run } = this.parts;
    const { execution, frame, home, route } = place;
    const { definition, prepared } = execution;
    const key = `prepared ${route}`;
    const last = this.latest.get(definition) ?? this.revive(home.frame?.stored(key));
    const source = typeof prepared === "string" || resembles(prepared, last) ? last : execution.run.shared;
    const stored = transaction.store(place, prepared, "the prepared value", source);
    this.latest.set(definition, prepared);
    log.put(frame, "prepared", stored);
    // A chat pauses between its laps, so a loop's latest value stays in the store, once there has been a second.
    if (isReference(stored) && keptBy(execution) && !run.heap.isState(prepared))
      log.put(home.frame, key, home.frame?.has(key) ? stored : null);
  }

  private revive(stored: Stored = []): unknown {
    try {
      return this.parts.run.heap.revive(stored);
    } catch {
      // It holds a live value or a class that the code no longer has. Doing without costs only space.
      return undefined;
    }
  }
}
