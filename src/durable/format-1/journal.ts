import {
  DEFAULT_HOOKS,
  escapeName,
  Item,
  Pool,
  Step,
  type Call,
  type Execution,
  type Journal,
  type Pass,
  type Wait,
} from "../../internal.js";
import { after } from "../after.js";
import type { Waits } from "../waits.js";
import { OldCalls } from "./calls.js";
import type { OldGraph } from "./graph.js";
import { checkNotLost, checkPull, keepPath, postWithoutLost } from "./items.js";
import type { OldRun } from "./old-run.js";
import { prepAgain } from "./preps.js";
import { KEPT } from "./records.js";
import { replayPass } from "./replay.js";
import { fits, redo } from "./work.js";

/**
 * Wraps the recorder while a run has format-1 facts left. Where a fact holds a hook's value, this returns that
 * value instead of calling the hook, and the recorder stores it like any other.
 */
export class OldJournal implements Journal {
  private readonly calls: OldCalls;
  /** DAG runs that ended with failed steps. They are replayed, so that a later start can repeat only those steps. */
  private readonly reopened = new WeakSet<Execution>();
  private readonly pools = new WeakMap<Execution, Pool>();

  constructor(
    private readonly old: OldRun,
    private readonly graph: OldGraph,
    private readonly recorder: Journal,
    private readonly waits: Waits,
  ) {
    this.calls = new OldCalls(old);
  }

  begin(execution: Step | Item): boolean {
    const { old, recorder } = this;
    if (old.frame.isClosed || execution.extras.record !== undefined) return recorder.begin(execution);
    if (execution instanceof Item) return this.beginItem(execution);
    if (execution === execution.run.root) return this.beginRun(execution);
    recorder.begin(execution);
    const home = homeOf(execution);
    const kept = old.frame.child(KEPT + home) && old.facts.get("kept", home);
    if (kept) {
      old.write(execution, () => {
        old.assign(execution.instance, kept[2], execution.definition.target);
        old.assign(execution.params, kept[3]);
        old.close(KEPT + home);
      });
    }
    return false;
  }

  mustPrep(step: Step): boolean {
    return this.recorder.mustPrep(step);
  }

  resume(group: Pass | Pool): boolean {
    const { old, recorder } = this;
    const { parent } = group;
    if (group instanceof Pool) this.pools.set(parent, group);
    // The recorder has to find the list that `prepAgain` has recorded.
    if (group instanceof Pool && old.partOf(parent)) old.parts.transaction.commit();
    const hasResumed = recorder.resume(group);
    if (hasResumed || group instanceof Pool || !(old.partOf(parent) ?? this.reopened.has(parent)))
      return hasResumed;
    const hasBegun = replayPass(old, this.graph, recorder, group);
    if (parent instanceof Step) old.close(parent.path);
    else if (parent instanceof Item && (!hasBegun || group.hasWork)) checkNotLost(old, parent);
    return hasBegun;
  }

  call(execution: Execution, kind: Call, call: () => unknown, key?: string): unknown {
    if (kind === "run" || kind === "backoff" || kind === "retry")
      return this.recorder.call(execution, kind, call);
    const isOld = this.old.partOf(execution.origin) !== undefined;
    return this.recorder.call(execution, kind, isOld ? this.standIn(execution, kind, call, key) : call, key);
  }

  note(execution: Execution, key: string, text?: string): string | undefined {
    return this.recorder.note(execution, key, text);
  }

  stored(execution: Execution): Promise<void> {
    this.old.gate.open();
    return this.recorder.stored(execution);
  }

  wait(execution: Execution, wait: Wait): Promise<unknown> {
    const { old, recorder } = this;
    const { log, transaction } = old.parts;
    const { path, extras } = execution;
    const part = old.partOf(execution);
    const asked = part && wait.question && old.facts.questions.get(path);
    if (!asked) return recorder.wait(execution, wait);
    const { id, question, answer } = asked;
    if (answer && !part.has("refused")) {
      const refuse = (): void => log.put(part, "refused", true);
      this.waits.offer(id, { value: () => old.revive(answer.value), accept: () => undefined, refuse });
    }
    transaction.record(undefined, () => log.close(part.child("wait")));
    // `recorder.wait` reads its id from the path synchronously, so swap in the old id for that call.
    extras.path = id;
    const waiting = recorder.wait(execution, { ...wait, question: { value: old.revive(question) } });
    extras.path = path;
    return waiting;
  }

  end(execution: Step | Item, failure?: { error: unknown }): boolean {
    const { old } = this;
    if (!old.frame.isClosed && failure === undefined) {
      // The nodes of a nested flow keep their fields for its next loop iteration.
      const mayRepeat =
        execution instanceof Step &&
        execution.definition.start &&
        !execution.definition.batch &&
        execution !== execution.run.root;
      for (const key of old.keysInside(execution.path))
        if (!key.startsWith(KEPT) || (!mayRepeat && key !== KEPT + execution.path)) old.close(key);
    }
    return this.recorder.end(execution, failure);
  }

  private standIn(
    execution: Execution,
    kind: Exclude<Call, "run" | "backoff" | "retry">,
    call: () => unknown,
    key: string | undefined,
  ): () => unknown {
    const { old, calls } = this;
    const claiming = (value: unknown): unknown =>
      after(value, (settled) => (calls.checkClaimed(execution), settled));
    switch (kind) {
      case "prep":
        return () => {
          const isContainer = execution.definition.batch ?? execution.definition.start;
          const isLast = isContainer ?? execution.instance.exec === DEFAULT_HOOKS.exec;
          const prepared = prepAgain(old, execution, isLast ? () => claiming(call()) : call);
          return isContainer ? old.gate.waitFor(prepared) : prepared;
        };
      case "work":
        return () => {
          const fact = old.facts.get("work", execution.path);
          const isAnswer = old.facts.questions.has(execution.path);
          return fact && !isAnswer && fits(old, execution, fact)
            ? redo(old, execution, fact)
            : claiming(call());
        };
      case "post":
        return () => postWithoutLost(old, execution, call);
      case "pull":
        return () => {
          const pool = this.pools.get(execution) as Pool;
          const pulled = after(call(), (settled) => checkPull(old, pool, settled));
          return pool.started === 0 && old.facts.places.has(execution.path)
            ? old.gate.waitFor(pulled)
            : pulled;
        };
      case "lock": {
        const fact = calls.lock(execution, call, key);
        return fact ? () => old.revive(fact[3]) : call;
      }
    }
  }

  /** Tells whether the item has ended already. */
  private beginItem(item: Item): boolean {
    const { old, recorder } = this;
    keepPath(old, item);
    if (recorder.begin(item)) return true;
    const fact = old.partOf(item) && old.facts.get("work", item.path);
    if (!fact) return false;
    const finish = (): void => {
      item.result = redo(old, item, fact);
      this.end(item);
    };
    if (fact[6] ?? fact[7]) old.write(item, finish);
    else finish();
    const { results, counts } = this.pools.get(item.enclosing as Execution) as Pool;
    results[item.position] = item.result;
    counts.done++;
    counts.resumed++;
    return true;
  }

  /** Tells whether the run has ended already. */
  private beginRun(root: Step): boolean {
    const { old, recorder, calls } = this;
    const { run } = root;
    const isInner = run.parent?.run.journal === run.journal;
    const hasOldRuns = isInner && old.partOf((run.parent as Execution).origin) !== undefined;
    const print = hasOldRuns ? calls.printOf(root) : undefined;
    if (isInner) old.gate.open();
    else {
      old.gate.start();
      run.onEnd(() => old.gate.open());
    }
    if (recorder.begin(root)) return true;
    if (hasOldRuns) calls.keepPath(root, print);
    const fact = (hasOldRuns || !isInner) && old.facts.get("step", root.path);
    if (!fact) return false;
    const [result, returned] = [old.revive(fact[2]), old.revive(fact[3])];
    if (root.definition.adapter?.failureIn?.(returned) !== undefined) {
      this.reopened.add(root);
      return false;
    }
    [root.result, root.returned] = [result, returned];
    root.isChoosing = root.instance.post !== DEFAULT_HOOKS.post;
    run.advance(root);
    this.end(root);
    run.finish();
    return true;
  }
}

/** A step's path without iteration numbers, below the run or batch-flow pass that owns its instance. */
function homeOf(step: Step): string {
  let names = "";
  let execution: Execution = step;
  for (; execution instanceof Step && execution.enclosing?.run === step.run; execution = execution.enclosing)
    names = `/${escapeName(execution.vertex.name)}${names}`;
  return execution.path + names;
}
