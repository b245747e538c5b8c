import { OldObjects, type OldChange, type OldValue } from "./objects.js";

/** Assignments to fields or params. A key without a value means that its assignment was removed. */
export type Assignments = ([key: string] | [key: string, value: OldValue])[];

/** A record of a run's progress. docs/stored-format-1.md describes each type. */
export type Fact =
  | ["run", graph: string[], shared: OldValue, input: OldValue]
  | ["params", params: OldValue, liveKeys: string[]]
  | ["prep", path: string, prepared: OldValue, fields: Assignments]
  | ["began", path: string, moment: number, print: string]
  | ["fields", path: string, fields: OldValue, printsAfterPrep: [key: string, print: string][]]
  | ["places", path: string, added: (string | string[])[]]
  | ["attempt", path: string, attempt: number]
  | [
      "work",
      path: string,
      content: string,
      result: OldValue,
      identity?: string,
      fields?: Assignments,
      changed?: OldValue,
      borrowed?: [object: OldValue, route: number[]][],
    ]
  | ["lock", path: string, call: string, value: OldValue]
  | ["step", path: string, result: OldValue, returned: OldValue, params: Assignments]
  | ["kept", home: string, fields: Assignments, params: Assignments]
  | ["note", path: string, params: Assignments]
  | ["answer", id: string, answer: OldValue]
  | ["running"]
  | ["paused", asked: [id: string, question: OldValue][], withdrawn: string[]]
  | ["failed", error: OldValue, output?: OldValue, undone?: string[]]
  | ["completed", output: OldValue];

export type FactOf<Type extends Fact[0]> = Extract<Fact, [Type, ...unknown[]]>;
export type OldRecord = OldChange | Fact;

type Latest = "prep" | "began" | "fields" | "attempt" | "work" | "step" | "kept" | "note";

export interface OldQuestion {
  id: string;
  question: OldValue;
  answer?: { value: OldValue };
}

const CHANGES = new Set(["new", "copy", "text", "splice", "set"]);

export const isFact = (record: OldRecord): record is Fact => !CHANGES.has(record[0]);
export const pathOfQuestion = (id: string): string => id.slice(0, id.lastIndexOf("#"));
export const withoutPlace = (path: string): string => path.replace(/\[\d+]$/, "");

/** The enclosing paths, outermost first, and then the path itself. */
export function lineageOf(path: string): string[] {
  return [...Array.from(path.matchAll(/[/[]/g), ({ index }) => path.slice(0, index)), path];
}

export function append<Value>(lists: Map<string, Value[]>, key: string, value: Value): void {
  if (lists.get(key)?.push(value) === undefined) lists.set(key, [value]);
}

/** A format-1 log, read into tables by path. */
export class Facts {
  readonly objects = new OldObjects();
  run!: FactOf<"run">;
  params: FactOf<"params"> | undefined;
  ending: FactOf<"failed" | "completed"> | undefined;
  readonly locks = new Map<string, FactOf<"lock">[]>();
  /** The fingerprints of each place (item or inner-run number), by a batch's path or a hook's path plus `/`. */
  readonly places = new Map<string, string[][]>();
  /** By the same paths: how many places the latest `places` fact added. */
  readonly lastAdded = new Map<string, number>();
  /** By retried hook: the first place of its last attempt. Inner runs of earlier attempts no longer count. */
  readonly firstRuns = new Map<string, number>();
  /** By pass, in the order in which they finished. */
  readonly steps = new Map<string, FactOf<"step">[]>();
  /** By path: the latest question that is open or answered. */
  readonly questions = new Map<string, OldQuestion>();
  private readonly latest = new Map<string, FactOf<Latest>>();
  /** By hook: the inner runs of its current attempt, counted only if that attempt began since the last resume. */
  private readonly started = new Map<string, number>();
  private begun: Set<string> | undefined;

  constructor(records: readonly OldRecord[] = []) {
    for (const record of records) this.add(record);
  }

  get<Type extends Latest>(type: Type, path: string): FactOf<Type> | undefined {
    return this.latest.get(`${type} ${path}`) as FactOf<Type> | undefined;
  }

  /** Whether any work, step or question is recorded at or inside this path. */
  hasBegun(path: string): boolean {
    return (this.begun ??= new Set(this.paths().flatMap(lineageOf))).has(path);
  }

  /** The unfinished steps that have any record. Items are listed under their batch's path. */
  unfinished(): Set<string> {
    // A run's own step counts until the run has ended.
    const unfinished = new Set(this.steps.get("")?.map(([, path]) => path));
    for (const path of new Set([...this.paths(), ...this.places.keys()])) {
      for (const outer of lineageOf(path.replace(/\/$/, ""))) {
        if (outer === "" || this.get("step", outer)) break;
        unfinished.add(withoutPlace(outer));
      }
    }
    return unfinished;
  }

  /** The nodes with fields or params kept for a next loop iteration, unless their batch or hook has finished. */
  keepers(): string[] {
    const isOver = (path: string): boolean =>
      this.get("step", path) !== undefined && (this.places.has(path) || this.places.has(`${path}/`));
    return [...this.latest.values()]
      .filter((fact) => fact[0] === "kept" && fact[2].length + fact[3].length > 0)
      .map(([, home]) => home)
      .filter((home) => !lineageOf(home).slice(0, -1).some(isOver));
  }

  add(record: OldRecord): void {
    if (isFact(record)) this.addFact(record);
    else this.objects.apply(record);
  }

  private addFact(record: Fact): void {
    switch (record[0]) {
      case "run":
        this.run = record;
        return;
      case "params":
        this.params = record;
        return;
      case "lock":
        append(this.locks, record[1], record);
        if (record[2].startsWith("exec")) this.countRuns(record[1], -1);
        return;
      case "attempt":
        if (this.get("attempt", record[1])?.[2] !== record[2]) this.started.set(record[1], 0);
        this.countRuns(record[1], 1);
        break;
      case "places":
        for (const prints of record[2]) append(this.places, record[1], [prints].flat());
        this.lastAdded.set(record[1], record[2].length);
        return;
      case "answer":
        (this.questions.get(pathOfQuestion(record[1])) as OldQuestion).answer = { value: record[2] };
        return;
      case "paused":
        for (const id of record[2]) this.questions.delete(pathOfQuestion(id));
        for (const [id, question] of record[1]) this.questions.set(pathOfQuestion(id), { id, question });
        return;
      case "running":
      case "completed":
      case "failed":
        this.started.clear();
        this.ending = record[0] === "running" ? undefined : record;
        if (record[0] === "failed" && record[3]) this.undo(record[3]);
        return;
      case "step":
        append(this.steps, record[1].slice(0, Math.max(0, record[1].lastIndexOf("/"))), record);
    }
    this.latest.set(`${record[0]} ${record[1]}`, record);
  }

  /** Finds a retry's first inner run. Each of its locked calls and runs wrote an `attempt` fact, after any place. */
  private countRuns(hook: string, change: number): void {
    const count = this.started.get(hook);
    if (count === undefined) return;
    this.started.set(hook, count + change);
    this.firstRuns.set(hook, (this.places.get(`${hook}/`)?.length ?? 0) - count - change);
  }

  private paths(): string[] {
    const paths = [...this.latest.values()].filter(([type]) => type !== "kept" && type !== "step");
    return [
      ...paths.map(([, path]) => path),
      ...this.steps.keys(),
      ...this.locks.keys(),
      ...this.questions.keys(),
    ];
  }

  /** Forgets the failed steps of an ended DAG, so that they run again. */
  private undo(paths: readonly string[]): void {
    for (const path of paths) for (const type of ["step", "work"]) this.latest.delete(`${type} ${path}`);
    for (const [pass, steps] of this.steps) {
      const left = steps.filter(([, path]) => this.get("step", path));
      if (left.length > 0) this.steps.set(pass, left);
      else this.steps.delete(pass);
    }
    for (const [path, { answer }] of this.questions) if (!answer) this.questions.delete(path);
  }
}
