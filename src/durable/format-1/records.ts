// Converts a format-1 log to format-2 records, as far as that is possible without its flow.
import { parse, stringify } from "devalue";
import type { Goto, NodeError } from "../../internal.js";
import type { Stored } from "../codec/index.js";
import { encodeError } from "../events.js";
import { OLD, openEntry, type LogRecord } from "../format.js";
import { Facts, isFact, lineageOf, pathOfQuestion, type Fact, type OldRecord } from "./facts.js";
import { toStored, type OldValue } from "./objects.js";

/** Prefixes the keys of the frames under `OLD` that mark a node's fields as kept for its next loop iteration. */
export const KEPT = "kept ";

export function readEntries(id: string, entries: readonly string[], from = 0): OldRecord[][] {
  return entries.map((entry, index) => parse(openEntry(entry, from + index, id).body) as OldRecord[]);
}

/** Records that give an empty image the run's state, its open questions and, unless it is completed, its old log. */
export function imageOf(records: readonly OldRecord[], facts = new Facts(records)): LogRecord[] {
  const { objects, run, params, ending } = facts;
  const image: LogRecord[] = [["ids", objects.nextId + 1]];
  const done = new Set<number>();
  const store = (value: OldValue): Stored => {
    for (const change of objects.convert(value, done)) image.push(change);
    return toStored(value);
  };
  const put = (key: string, value: Stored): void => void image.push(["put", 0, key, value]);
  let frames = 0;
  const open = (parent: number, key: string, ...values: Stored[]): number => {
    image.push(["open", ++frames, parent, key, ...values]);
    return frames;
  };

  put("shared", store(run[2]));
  put("input", store(run[3]));
  if (params) put("params", store(params[1]));
  if (params) put("liveKeys", JSON.stringify(params[2]));
  const top = open(0, "run", "kind", /^(batch )?\w+/.exec(run[1][0] as string)?.[0] as string);
  if (ending?.[0] === "completed") {
    put("output", store(ending[1]));
    return [...image, ["put", top, "output", toStored(ending[1])]];
  }
  if (ending) put("error", encodeError(objects.copyOf(ending[1]).value, {}));
  if (ending?.[2] !== undefined) put("output", store(ending[2]));

  const old = open(top, OLD, "log", stringify(records));
  const parts = new Map([...facts.unfinished()].map((path) => [path, open(old, path)]));
  for (const home of facts.keepers()) open(old, KEPT + home);
  for (const [path, { id, question, answer }] of facts.questions)
    if (!answer && parts.has(path))
      open(parts.get(path) as number, "wait", "id", id, "question", store(question));
  return [...image, ...keeping(done, old, objects.nextId)];
}

/** Holds converted objects in a list, so that compaction keeps them while old facts may still refer to them. */
export function keeping(ids: Iterable<number>, frame: number, id: number): LogRecord[] {
  return [
    ["new", id, "Array", Array.from(ids, (kept) => [kept])],
    ["put", frame, id, [id]],
  ];
}

/** The events of each entry. Format 1 has no times, and without a log's first entry no errors or actions are known. */
export function eventsOf(entries: readonly OldRecord[][], time: number): LogRecord[][] {
  const facts = entries[0]?.some(([type]) => type === "run") ? new Facts() : undefined;
  let [root, kind, actions] = ["", "", new Set<unknown>()];
  const event = (type: string, path: string, details: object): LogRecord => {
    const name = (path.split("/").at(-1) as string).replace(/(@\d+)?(\[\d+])?$/, "");
    return [
      "event",
      type,
      path,
      decodeURIComponent(name),
      time,
      { ...details, ...(type !== "run:start" && { durationMs: 0 }) },
    ];
  };
  const eventsIn = (fact: Fact): LogRecord[] => {
    if (fact[0] === "run") {
      const [, first = "", name = ""] = /^(?:batch )?(\w+) (.*)/s.exec(fact[1][0] as string) ?? [];
      [kind, root] = [first, name.replace(/[/@[%]/g, encodeURIComponent)];
      actions = new Set(fact[1].map((line) => /^edge .* on "(.*)" (ends$|to )/s.exec(line)?.[1]));
    } else if (fact[0] === "running") return [event("run:start", root, {})];
    else if (fact[0] === "paused") return [event("run:end", root, { status: "paused" })];
    else if (fact[0] === "completed") return [event("run:end", root, { status: "succeeded" })];
    else if (fact[0] === "failed") {
      const cause = facts?.objects.copyOf(fact[1]).value as Partial<NodeError> | undefined;
      const error = encodeError(cause, {});
      const ending = event("run:end", root, { status: "failed", error });
      return cause?.name === "NodeError"
        ? [event("node:error", cause.path as string, { error, next: [] }), ending]
        : [ending];
    } else if (fact[0] === "step" && (fact[1].includes("/") || kind === "node")) {
      const returned = fact[3];
      const goto =
        facts?.objects.shapeOf(returned) === "Goto" && (facts.objects.copyOf(returned).value as Goto);
      const action = goto ? goto.targets.join(", ") : actions.has(returned) ? returned : undefined;
      return [event("node:end", fact[1], { action, next: [], attempts: 1 })];
    }
    return [];
  };
  return entries.map((records) =>
    records.flatMap((record) => (facts?.add(record), isFact(record) ? eventsIn(record) : [])),
  );
}

/** The records up to where the step at `path` began, if it did. */
export function recordsBefore(records: readonly OldRecord[], path: string): OldRecord[] | undefined {
  const first = records.findIndex((record) => {
    if (!isFact(record) || record[0] === "kept" || typeof record[1] !== "string") return false;
    return lineageOf(record[0] === "answer" ? pathOfQuestion(record[1]) : record[1]).includes(path);
  });
  // Cut only after one of these facts. Elsewhere the state may hold changes from work that is not yet recorded.
  const isEnd = ([type]: OldRecord): boolean => /^(step|work|running|paused)$/.test(type);
  return first < 0 ? undefined : records.slice(0, records.slice(0, first).findLastIndex(isEnd) + 1);
}
