import type { LiveValues } from "../../durable/internal.js";
import {
  AsyncNode,
  DEFAULT_HOOKS,
  DEFINITION,
  definitionOf,
  describe,
  executionOf,
  fallBack,
  fieldsOf,
  FlowError,
  guestOf,
  isCollection,
  isMistake,
  startWork,
  Step,
  UsageError,
  waitAfterFailure,
  type Execution,
  type Guest,
  type Limiter,
  type Listener,
  type Remote,
  type Setting,
} from "../../internal.js";
import { ClusterError } from "../errors.js";
import type { WorkSite } from "../site.js";
import { Copies } from "./copies.js";
import { explainFrozen, type Frozen } from "./frozen.js";

/** Where a batch's node is. */
interface Place {
  flow: string;
  /** The names from the top of the flow down to the node. */
  names: string[];
  path: string;
  /** Whether an error edge or a batch flow's fallback would be given its failure. */
  isCaught: boolean;
}

/** What all the items of a batch get. Error messages name each part by its key. */
interface Parts {
  params: object;
  this: Setting["fields"];
  "ctx.local": Setting["local"];
  "ctx.input": Setting["inputs"];
  /** What many of the items hold. */
  item: unknown[];
}

/** How an attempt has ended, unless `exec` has simply returned. */
export interface Mishap {
  isError: boolean;
  /** The value or the error is the fallback's. */
  isFallback?: boolean;
  /** The wait before the next attempt, if there is to be one. */
  waitMs?: number;
  /** What was thrown, encoded. It takes the place of the attempt's value. */
  thrown?: string;
}

/** Runs on the run's worker, and encodes what all items of a batch share. */
export function packBatch(flow: string, step: Execution, copies: Copies): string {
  const { instance, arrivals, params, path, prepared } = step;
  const place: Place = { flow, names: [], path, isCaught: false };
  for (let outer: Execution | undefined = step; outer; outer = outer.enclosing) {
    if (outer instanceof Step) place.names.unshift(outer.vertex.name);
    else place.isCaught ||= outer.instance.execFallback !== DEFAULT_HOOKS.execFallback;
    place.isCaught ||= outer.vertex.onError !== undefined;
  }
  const fields: Parts["this"] = {};
  for (const key of Reflect.ownKeys(instance)) {
    const field = Object.getOwnPropertyDescriptor(instance, key) as PropertyDescriptor;
    if (key === DEFINITION || !("value" in field)) continue;
    if (typeof key === "symbol")
      throw new UsageError(`distribute: true cannot copy the field ${String(key)}. Give it a plain name.`);
    fields[key] = field.value;
  }
  const inputs = [arrivals].flat().map(({ from, data }) => ({ from, data }));
  const local = step.owner.locals.local ?? {};
  const item = isCollection(prepared) ? copies.commonTo([...prepared]) : [];
  const parts = { params, this: fields, "ctx.local": local, "ctx.input": inputs, item } satisfies Parts;
  return JSON.stringify([place, copies.packBatch(parts)]);
}

const host = definitionOf(new AsyncNode());
const NO_LIMIT: Limiter = { acquire: () => Promise.resolve() };

/** What a worker needs to make attempts of a batch's items: the node, with frozen copies of its params and fields. */
export class GuestBatch {
  readonly copies: Copies;
  readonly findChange: Frozen["findChange"];
  readonly guest: Guest;
  private readonly isCaught: boolean;
  /** By item index: the listener for the events of that item and of its inner runs. */
  private readonly listeners = new Map<number, Listener>();

  /** Throws a `ClusterError` if this worker's graph does not fit. */
  constructor({ catalog, liveValues, classes, rates }: WorkSite, text: string) {
    const [{ flow, names, path, isCaught }, packed] = JSON.parse(text) as [Place, string];
    const vertices = catalog.find(flow, names);
    const definition = vertices.at(-1)?.definition;
    const misfit = `This worker has a different graph for flow "${flow}", and leaves the items of ${path} to others.`;
    if (!definition?.options.distribute) throw new ClusterError(misfit);
    this.copies = new Copies(liveValues.get(flow) as LiveValues, classes);
    const { value, findChange } = this.copies.unpackBatch(packed);
    const { params, this: fields, "ctx.local": local, "ctx.input": inputs } = value as Parts;
    if (Object.keys(fieldsOf(definition)).some((key) => !(key in fields))) throw new ClusterError(misfit);
    [this.findChange, this.isCaught] = [findChange, isCaught];

    const onEvent: Listener = (event) =>
      this.listeners.get(parseInt(event.path.slice(path.length + 1)))?.(event);
    onEvent.aroundHook = (call, ctx) => {
      if (executionOf(ctx).run === this.guest.run) Object.defineProperty(ctx, "lock", { value: refuseLock });
      return call();
    };
    // A custom limiter has already counted the item, on the run's worker.
    const limiter: Remote["limiter"] = (own, { run }) => rates.of(own) ?? (run.parent ? own : NO_LIMIT);
    const setting = { path, params, fields, local, inputs };
    this.guest = guestOf(host, vertices, setting, onEvent, { limiter } as Remote);
  }

  /** One call of `exec`, within the node's limiter and timeout. */
  async attempt(
    value: unknown,
    index: number,
    attempt: number,
    onEvent: Listener,
  ): Promise<[unknown, Mishap?]> {
    const item = this.guest.itemAt(index, value, attempt);
    this.listeners.set(index, onEvent);
    try {
      return [await startWork(item)];
    } catch (error) {
      return await this.recover(item, explainFrozen(error));
    } finally {
      if (this.listeners.get(index) === onEvent) this.listeners.delete(index);
      item.retireSignal();
    }
  }

  /** `retryIf` and `execFallback` must get the real error, so the fallback runs here if a copy would differ from it. */
  private async recover(item: Execution, error: unknown): Promise<[unknown, Mishap]> {
    let waitMs: number | undefined;
    try {
      waitMs = waitAfterFailure(item, error);
      const fidelity = this.copies.fidelityOf(error);
      if (waitMs === undefined && fidelity !== "exact")
        return [await fallBack(item, error), { isError: false, isFallback: true }];
      // A retry follows, so only its event gets this.
      if (fidelity === "none") error = new FlowError(`exec threw ${describe(error)}.`);
    } catch (thrown) {
      error = explainFrozen(thrown);
    }
    const thrown = this.copies.pack(error, "What exec threw");
    if (waitMs === undefined && this.isCaught && !isMistake(error)) {
      const what = "an error edge or a batch flow's execFallback would get a copy of a thrown";
      this.copies.checkClasses(error, what, "throw a plain Error from this node's execFallback");
    }
    return [undefined, { isError: true, isFallback: item.phase === "fallback", waitMs, thrown }];
  }
}

function refuseLock(): never {
  throw new UsageError(
    "ctx.lock cannot work with distribute: true, since exec runs on any worker, and so does execFallback for an " +
      "error whose class is not in classes. Return the value, and write it in post.",
  );
}
