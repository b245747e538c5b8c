import { Copier } from "../common/clone.js";
import { UsageError } from "../common/errors.js";
import type { FieldGuard, Watch } from "./field-guard.js";
import type { Scope } from "./scope.js";

const MOST_VALUES = 1_000_000;

export type Fields = Record<PropertyKey, unknown>;

/** What belongs to one run or, in a batch flow, to one pass. */
export class Locals {
  /** `ctx.local`. */
  local: Record<string, unknown> | undefined = undefined;
  /** One for the fields of all nodes, so that data that two of them hold stays one object. */
  copier: Copier | undefined = undefined;
  private watches: Watch[] | undefined = undefined;
  private onStop: (() => void) | undefined = undefined;

  constructor(private readonly scope: Scope) {}

  /** Has `guard` compare with this instance until the run or pass has ended. */
  watch(guard: FieldGuard, instance: object): void {
    (this.watches ??= []).push(guard.watch(instance));
    // Work that is cancelled may never come to its end.
    if (this.onStop === undefined || this.scope.isStopped)
      this.scope.watch((this.onStop ??= () => this.release()));
  }

  release(): void {
    if (this.watches === undefined) return;
    this.scope.unwatch(this.onStop as () => void);
    for (const watch of this.watches) watch.end();
    this.watches = undefined;
  }

  /** The limit on copied values is each node's own. */
  beginNode(): void {
    if (this.copier !== undefined) this.copier.allowance = MOST_VALUES;
  }

  /** Copies a field of a node. */
  copy(value: unknown, owner: string, key: PropertyKey): unknown {
    const copier = (this.copier ??= new Copier(true, MOST_VALUES));
    const copy = copier.copy(value);
    if (copier.allowance >= 0) return copy;
    throw new UsageError(
      `The field ${String(key)} of "${owner}" would take the values that are copied for each run past ` +
        `${MOST_VALUES}. Mark it with share(), and it is passed by reference.`,
    );
  }

  /** Gives `instance` a copy of each field, and tells whether any may hold something live. */
  copyAll(instance: object, fields: Fields, owner: string): boolean {
    const copier = (this.copier ??= new Copier(true));
    this.beginNode();
    for (const key of Reflect.ownKeys(fields)) (instance as Fields)[key] = this.copy(fields[key], owner, key);
    return copier.hasMetLive;
  }
}
