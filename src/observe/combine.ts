import { describe, UsageError, type Listener } from "../internal.js";
import type { CarryingListener } from "../support/carrier.js";
import { callEach } from "./call-each.js";

/**
 * Makes one listener that calls several in order, skipping `undefined` and `false`. Each gets every event even if
 * another throws. The error is then rethrown, in an `AggregateError` if there were several.
 *
 * @example
 * await flow.run(shared, { onEvent: combine(trace.record, progress(), isVerbose && log()) });
 */
export function combine(...listeners: (Listener | undefined | false)[]): Listener {
  const given: CarryingListener[] = listeners.filter((each) => each !== undefined && each !== false);
  for (const each of given as unknown[]) {
    if (typeof each !== "function")
      throw new UsageError(
        `combine() takes listeners, such as log() or trace.record, not ${describe(each)}.`,
      );
  }
  const combined: CarryingListener = (event) => callEach(given, (listener) => listener(event));
  // Each of these is set only if a listener has it, since `aroundHook` slows a run.
  for (const { aroundHook, inject, within } of given.toReversed()) {
    const { aroundHook: inner = (call) => call(), within: inside = (_carrier, call) => call() } = combined;
    const { inject: injectRest } = combined;
    if (aroundHook) combined.aroundHook = (call, ...rest) => aroundHook(() => inner(call, ...rest), ...rest);
    if (inject) combined.inject = () => ({ ...inject(), ...injectRest?.() });
    if (within) combined.within = (carrier, call) => within(carrier, () => inside(carrier, call));
  }
  return combined;
}
