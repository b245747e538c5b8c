import { escapeName, planOf, type Execution, type Step } from "../../internal.js";
import { placeOf } from "../place.js";
import type { FactOf } from "./facts.js";
import type { OldRun } from "./old-run.js";
import { Places } from "./places.js";
import { digest, type Print } from "./prints.js";

/**
 * Matches an unfinished hook's `ctx.lock` calls and inner runs to their format-1 records. A match is certain
 * only if the call has no key and just one record is like it. The option `unmatched` decides all other cases.
 */
export class OldCalls {
  private readonly used = new WeakMap<Execution, Set<FactOf<"lock">>>();
  private readonly places = new WeakMap<Execution, Places>();

  constructor(private readonly old: OldRun) {}

  /** The record of this call, if it was applied. Format 1 named a call by a hash of the words in `fn`'s source. */
  lock(caller: Execution, fn: () => unknown, key: string | undefined): FactOf<"lock"> | undefined {
    const { origin, phase } = caller;
    const attempt = `${phase} ${this.attemptOf(caller)} `;
    const used = this.used.get(origin) ?? new Set();
    const left =
      this.old.facts.locks
        .get(origin.path)
        ?.filter((fact) => fact[2].startsWith(attempt) && !used.has(fact)) ?? [];
    if (left.length === 0) return undefined;
    const site = attempt + digest(String(fn).replace(/\W+/g, "")).slice(0, 8);
    const isOnly = key === undefined && left.length === 1 && used.size === 0;
    let found = left.find((fact) => fact[2].startsWith(site));
    // A hook that branches on the state may skip an applied call, and its next call would be mistaken for that one.
    if (!(isOnly && found)) {
      const isSame = this.old.isSame(
        origin,
        "a ctx.lock call has been applied, and this one may or may not be it",
        {
          same: "if the hook makes the applied calls again, in their order",
          new: "if it leaves them out",
        },
      );
      if (!isSame) return undefined;
      found ??= isOnly ? left[0] : undefined;
    }
    if (found === undefined)
      throw this.old.refusal(
        origin,
        "its applied ctx.lock calls are known by their functions' words. Keep those as they were, and in their order.",
      );
    this.used.set(origin, used.add(found));
    return found;
  }

  /** An inner run's fingerprint; call it before `recorder.begin`. Format 1 did not record runs with their own state. */
  printOf({ run, vertex }: Step): Print | undefined {
    const caller = run.parent as Execution;
    if (run.shared !== caller.run.shared) return undefined;
    const identity = [this.attemptOf(caller), [vertex.name, run.options.params, run.options.input]];
    return this.old.printer(caller.origin).of(identity);
  }

  /** Replaces the path that the recorder has just given an inner run with its old path, or with an unused one. */
  keepPath(root: Step, print: Print | undefined): void {
    const { old } = this;
    const { origin } = root.run.parent as Execution;
    if (!old.facts.places.has(`${origin.path}/`)) return;
    const [part, key] = [old.partOf(origin), `run ${origin.path} ${root.lap}`];
    const place = part?.number(key) ?? this.placeFor(root, print);
    old.parts.log.put(part, key, place);
    root.extras.path = pathAt(root, place);
  }

  /** Checks that no half-done inner run was abandoned. Call it after the last hook before `post` or nested work. */
  checkClaimed(hook: Execution): void {
    const { old } = this;
    const { path, definition } = hook;
    if (!old.facts.places.has(`${path}/`)) return;
    const left = new Set(this.placesOf(hook).left(old.facts.firstRuns.get(path)));
    // A flow's nodes have paths like those of the runs that its prep starts.
    const nodes = definition.start ? planOf(definition).vertices.map(({ name }) => escapeName(name)) : [];
    for (const key of old.keysInside(path)) {
      const [run, name = "", lap = 1] = /^\/([^/@[]+)(?:@(\d+))?/.exec(key.slice(path.length)) ?? [];
      if (run && key.startsWith(path) && !nodes.includes(name) && left.has(Number(lap) - 1))
        old.isSame(hook, `its hook has not started the half-done run ${path + run} again`, {
          new: "to leave it so, or start it with the same params and input",
        });
    }
  }

  private placeFor(root: Step, print: Print | undefined): number {
    const { old } = this;
    const { origin, attempt, phase } = root.run.parent as Execution;
    const places = this.placesOf(origin);
    const hasEnded = (place: number | undefined): boolean =>
      place !== undefined && old.facts.get("step", pathAt(root, place)) !== undefined;
    const hasBegun = (place: number): boolean => hasEnded(place) || old.facts.hasBegun(pathAt(root, place));
    const isSame = (place: number): boolean => {
      // This call is about to be refused. Drop its frame, or the next start would expect a run that never began.
      if (old.wordOn(origin) === undefined) old.parts.log.close(placeOf(root).frame);
      return old.isSame(origin, `its hook starts a run that may or may not be ${pathAt(root, place)}`, {
        same: "if it starts all its runs again, in their order",
        new: "if it leaves out just those that have finished",
      });
    };

    let [place] = places.take([print]);
    if (place !== undefined) {
      const isOnly = root.run.options.key === undefined && !places.isShared(print as Print);
      if (!isOnly && hasBegun(place) && !isSame(place))
        while (hasEnded(place)) [place] = places.take([print]);
    } else if (print !== undefined && (attempt === 1 || phase === "fallback")) {
      // If the input differs on every call, an unmatched old run may still be this one.
      place = places.left(phase === "prep" ? 0 : old.facts.firstRuns.get(origin.path)).find(hasBegun);
      if (place !== undefined && !isSame(place)) place = undefined;
    }
    return places.reserve(place);
  }

  private placesOf(hook: Execution): Places {
    let places = this.places.get(hook);
    if (places !== undefined) return places;
    this.places.set(hook, (places = new Places(this.old.facts.places.get(`${hook.path}/`) ?? [])));
    for (const [key, place] of this.old.partOf(hook)?.values ?? [])
      if (String(key).startsWith(`run ${hook.path} `)) places.reserve(place as number);
    return places;
  }

  /** Attempts count on from the one that was interrupted, so that a retry does its work anew. */
  private attemptOf({ path, attempt, phase, origin }: Execution): number {
    const { facts, parts } = this.old;
    if (phase !== "exec") return 0;
    const [part, key] = [this.old.partOf(origin), `attempt ${path}`];
    // The count never decreases, even when a failed run restarts its attempts.
    const count = Math.max(part?.number(key) ?? 0, (facts.get("attempt", path)?.[2] ?? 1) + attempt - 1);
    if (attempt > 1) parts.log.put(part, key, count);
    return count;
  }
}

function pathAt({ run, vertex }: Step, place: number): string {
  return `${(run.parent as Execution).origin.path}/${escapeName(vertex.name)}${place > 0 ? `@${place + 1}` : ""}`;
}
