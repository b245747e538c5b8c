import { Copier } from "../common/clone.js";
import { UsageError } from "../common/errors.js";
import type { Field, FieldGuard, Fields, Watch } from "./field-guard.js";
import type { Run } from "./run.js";
import type { Scope } from "./scope.js";

const MOST_VALUES = 1_000_000;

/** What belongs to one run or, in a batch flow, to one pass. */
export class Locals {
  /** `ctx.local`. */
  local: Record<string, unknown> | undefined = undefined;
  /** One for the fields of all nodes, so that data that two of them hold stays one object. */
  copier: Copier | undefined = undefined;
  private latest: Watch | undefined = undefined;
  private onStop: (() => void) | undefined = undefined;

  constructor(
    private readonly run: Run,
    private readonly scope: Scope,
  ) {}

  /** Has `guard` compare with this instance until the run or pass has ended. */
  watch(guard: FieldGuard, instance: object): void {
    const { scope } = this;
    if (scope.isStopped) return;
    this.latest = guard.watch(instance, this.latest);
    // A pass that is cancelled may never come to its end.
    if (this.onStop === undefined && this !== this.run.locals) this.releaseOnStop();
  }

  release(): void {
    if (this.onStop !== undefined) this.scope.unwatch(this.onStop);
    for (let watch = this.latest; watch !== undefined; watch = watch.earlier) watch.guard.unwatch(watch);
    this.latest = undefined;
  }

  /** Gives `instance` a copy of each field of the node that is named `owner`. */
  copyFields(instance: Fields, fields: readonly Field[], owner: string): void {
    // The limit is each node's own.
    if (this.copier !== undefined) this.copier.allowance = MOST_VALUES;
    for (const field of fields) {
      const { key, descriptor } = field;
      const value = field.mayBeData ? this.copy(field, owner) : field.value;
      if (descriptor === undefined) instance[key] = value;
      else
        Object.defineProperty(
          instance,
          key,
          "value" in descriptor ? { ...descriptor, value, writable: true } : descriptor,
        );
    }
  }

  private copy(field: Field, owner: string): unknown {
    const copier = (this.copier ??= new Copier(true, MOST_VALUES));
    const copy = copier.copy(field.value);
    if (copier.allowance < 0) {
      throw new UsageError(
        `The field ${String(field.key)} of "${owner}" would take the values that are copied for each run past ` +
          `${MOST_VALUES}. Mark it with share(), and it is passed by reference.`,
      );
    }
    field.mayBeData = copy !== field.value;
    return copy;
  }

  private releaseOnStop(): void {
    this.scope.watch((this.onStop = () => this.release()));
  }
}
