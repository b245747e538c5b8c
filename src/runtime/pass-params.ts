import { cloneData, Copier, isPlainObject, setOwn } from "../common/clone.js";
import { checkParams, mergeParams } from "./params.js";

const MOST_COPIED_AT_ONCE = 200;

/**
 * Makes the params of a batch flow's passes: each item laid over the flow's params, as a deep copy. A large param is
 * copied when a pass first reads it. Most often it is the list of the items, which none reads.
 */
export class PassParams {
  private readonly large: string[];

  /** `mayDefer` is false where the params may change between passes, or are compared to be stored. */
  constructor(
    private readonly common: object,
    mayDefer: boolean,
  ) {
    const entries = mayDefer && isPlainObject(common) ? Object.entries(common) : [];
    this.large = entries.filter(([, value]) => isLarge(value)).map(([key]) => key);
  }

  of(item: unknown): object {
    const own = checkParams(item, "Each item that a batch flow's prep returns");
    const params = mergeParams(this.common, own);
    if (params === this.common || params === own) return cloneData(params);
    const copier = new Copier();
    if (this.large.length === 0) return copier.copyMembers(params);
    const deferred = this.large.filter((key) => !Object.hasOwn(own, key));
    for (const key of deferred) setOwn(params, key, undefined);
    copier.copyMembers(params);
    for (const key of deferred) defer(params, key, Reflect.get(this.common, key), copier);
    return params;
  }
}

function isLarge(value: unknown): boolean {
  const copier = new Copier(false, MOST_COPIED_AT_ONCE);
  copier.copy(value);
  return copier.allowance < 0;
}

/** The copier gives one copy however often it is asked, so this also works once the params are frozen. */
function defer(params: object, key: string, original: unknown, copier: Copier): void {
  const set = (value: unknown): unknown => {
    Reflect.defineProperty(params, key, { value, writable: true });
    return value;
  };
  Object.defineProperty(params, key, { get: () => set(copier.copy(original)), set });
}
