import type { Field } from "../internal.js";
import { slotOf } from "./stand-in.js";
import { pairUp } from "./state.js";

/** A workflow's own fields other than `state`, grouped by how they are copied. */
export interface Layout {
  /** Data fields, keyed by `slotOf`. */
  values: Field[];
  accessors: PropertyDescriptorMap;
  /** The data fields that refer to an object in the initial state, at any depth. */
  inState: Field[];
  /** Whether any is a function or an accessor, which might refer to the workflow object. */
  holdsCode: boolean;
}

export function layoutOf(fields: readonly Field[], initialState: () => object): Layout {
  const values: Field[] = [];
  const accessors: PropertyDescriptorMap = {};
  let holdsCode = false;
  for (const field of fields) {
    const { key, value, descriptor } = field;
    const isAccessor = descriptor !== undefined && !("value" in descriptor);
    if (isAccessor) accessors[key] = { ...descriptor, configurable: true };
    else if (key !== "state") values.push({ ...field, key: slotOf(key), descriptor: undefined });
    holdsCode ||= isAccessor || typeof value === "function";
  }
  let parts: Map<object, unknown> | undefined;
  const isInState = (part: object): boolean => (parts ??= pairUp(initialState())).has(part);
  const inState = values.filter(
    ({ value, mayBeData }) => mayBeData && [...pairUp(value).keys()].some(isInState),
  );
  return { values, accessors, inState, holdsCode };
}
