import { createHash } from "node:crypto";
import { mkdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { parseArgs } from "node:util";
import { ownFolder } from "../cookbook/support/files.js";
import { messageOf, printable } from "../cookbook/support/terminal.js";
import { readTickets, type Ticket } from "./tickets.js";

/** A line of the output. One that is not pending or failed also has the model's `team`, `urgent` and `reply`. */
export interface Row {
  id: string;
  status: "pending" | "failed" | "waiting" | "approved" | "rejected" | "done";
  error?: string;
}

interface Command {
  tickets: Ticket[];
  /** As the run's state, it has the store refuse a file that has changed since the run began. */
  checksum: string;
  /** By ticket id. */
  answers: Map<unknown, boolean>;
  /** A path with no extension. */
  out: string;
}

export async function readCommand(): Promise<Command> {
  const ids = { type: "string", multiple: true } as const;
  const { values, positionals } = parseArgs({
    options: { approve: ids, reject: ids, out: { type: "string" } },
    allowPositionals: true,
  });
  const { approve = [], reject = [], out = "." } = values;
  const [file = ownFolder("examples/triage/tickets.csv"), extra] = positionals;
  if (extra) throw new Error(`Give one file, and --approve or --reject before each id, such as ${extra}.`);
  const tickets = await readTickets(file).catch((error: unknown) => {
    throw new Error(printable(`Cannot read ${file}: ${messageOf(error)}`));
  });
  const answers = new Map<unknown, boolean>();
  for (const id of [...approve, ...reject]) {
    if (!tickets.has(id)) throw new Error(`${file} has no ticket ${id}.`);
    if (answers.has(id)) throw new Error(`Give ${id} one answer.`);
    answers.set(id, approve.includes(id));
  }
  await mkdir(out, { recursive: true });
  const list = [...tickets.values()];
  const checksum = createHash("sha256").update(JSON.stringify(list)).digest("hex");
  return { tickets: list, checksum, answers, out: join(out, `${basename(file)}.triaged`) };
}

/** Prints how many rows have each status and what to do next, and sets the exit code. */
export function report(rows: Row[], file: string, answers: Command["answers"]): void {
  const counts = new Map<string, number>();
  for (const { status } of rows) counts.set(status, (counts.get(status) ?? 0) + 1);
  console.log(
    `${file}: ${[...counts]
      .map(([status, count]) => `${count} ${status}`)
      .sort()
      .join(", ")}`,
  );
  for (const { id, status } of rows) {
    if (!answers.has(id) || status === (answers.get(id) ? "approved" : "rejected")) continue;
    console.error(printable(`The answer for ${id} was not used, since that ticket is ${status}.`));
    process.exitCode = 1;
  }
  const waiting = rows.find(({ status }) => status === "waiting");
  if (waiting)
    console.log(printable(`Answer a waiting ticket with --approve ${waiting.id} or --reject ${waiting.id}.`));
  const failed = rows.find(({ status }) => status === "failed");
  if (failed) console.log(printable(`The first that failed is ${failed.id}: ${failed.error}`));
  if (!failed && !counts.has("pending")) return;
  console.log("The same command takes up the failed and pending tickets.");
  process.exitCode = 1;
}
