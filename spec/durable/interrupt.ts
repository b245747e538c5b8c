import { deepEqual } from "node:assert/strict";
import type { AsyncFlow, RunOptions, Wirable } from "flow-nodes";
import { durable, memoryStore, type DurableRuns, type RunOutcome, type Store } from "flow-nodes/durable";

/** The write at which a process dies, counted from 0, and whether that write still reaches the store. */
export interface Cut {
  write: number;
  lands: boolean;
  /** Only that one write fails, and the process lives. */
  recovers?: boolean;
}

/** A store as one process sees it. From the cut on, nothing that the process writes is stored. */
export function mortal(store: Store, cut: Cut | undefined, delay?: () => Promise<unknown>) {
  const life = { writes: 0, isDead: false };
  const claim: Store["claim"] = async (id) => {
    const real = await store.claim(id);
    const append: typeof real.append = async (entry, update) => {
      if (delay) await delay();
      const isLast = life.writes++ === cut?.write;
      if (life.isDead && cut?.recovers) return real.append(entry, update);
      const lands = !life.isDead && (!isLast || cut.lands);
      life.isDead ||= isLast;
      if (lands) await real.append(entry, update);
      if (life.isDead) throw new Error("The process has died.");
    };
    return { run: real.run, append, release: () => real.release() };
  };
  const get = (_: Store, key: keyof Store): unknown => (key === "claim" ? claim : store[key]?.bind(store));
  return { store: new Proxy(store, { get }), life };
}

/** Starts or resumes the run "job", and answers its questions one by one, the last first. */
export async function finish<Shared>(
  runs: DurableRuns<Shared>,
  shared: Shared,
  answerTo: (question: unknown) => unknown = () => true,
  options?: RunOptions,
): Promise<RunOutcome<Shared>> {
  let run = await runs.start("job", shared, options);
  for (let open = run.questions.at(-1); open !== undefined; open = run.questions.at(-1))
    run = await runs.answer("job", open.id, answerTo(open.question), options);
  return run;
}

/** The ends of a run that is cut at each of its writes in turn, and then finished by a new process. */
export async function afterEveryCut<Shared>(
  makeFlow: () => Wirable,
  makeShared: () => Shared,
): Promise<RunOutcome<Shared>[]> {
  const ends = [];
  for (let write = 0; ; write++) {
    const store = memoryStore();
    const first = mortal(store, { write, lands: false });
    const attempt = (store: Store) => finish(durable<Shared>(makeFlow(), { store }), makeShared());
    await attempt(first.store).catch((error: unknown) => {
      if (!first.life.isDead) throw error;
    });
    ends.push(await attempt(store));
    if (!first.life.isDead) return ends;
  }
}

/** However it is interrupted, a run ends as one that is not durable at all. */
export async function expectAsPlain<Shared>(
  makeRoot: () => Wirable,
  makeShared: () => Shared,
): Promise<void> {
  const plain = makeShared();
  const result = await (makeRoot() as AsyncFlow).run(plain, { onAsk: () => true });
  for (const { shared, output } of await afterEveryCut(makeRoot, makeShared))
    deepEqual(structuredClone([shared, output]), structuredClone([plain, result]));
}

/** All entries of a run's log. */
export async function logOf(store: Store, id = "job"): Promise<string> {
  return (await store.read(id, 0))?.entries.join("") ?? "";
}

/** The characters that a run's log takes up in a store. */
export async function sizeOf(store: Store, id = "job"): Promise<number> {
  return (await logOf(store, id)).length;
}
