import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { afterAll, describe, expect } from "@jest/globals";
import { durable, type Store } from "flow-nodes/durable";
import { bundle } from "../stores/bundle.js";
import { sideBySide } from "../stores/side-by-side.js";
import { range } from "../support/async.js";
import { folderWith } from "../support/folders.js";
import { startProgram, type Program } from "../support/process.js";
import { ledgerFlow, type Ledger } from "./programs/ledger.js";
import { openStore, type Address } from "./programs/open-store.js";
import { SHARED_STORES, until } from "./support.js";

const WORKER = bundle("spec/waiting/programs/worker.ts");
const programs: Program[] = [];
const stores: Store[] = [];

async function ledgers(address: Address, ids: string[]) {
  const file = join(folderWith({ calls: "" }), "calls");
  const store = openStore(address);
  stores.push(store);
  const runs = durable<Ledger>(ledgerFlow(), { store });
  for (const id of ids) await runs.start(id, { id, entries: [] });
  async function startWorker(): Promise<Program> {
    const program = startProgram(WORKER, [JSON.stringify(address), file]);
    programs.push(program);
    await program.printed("ready");
    return program;
  }
  return { runs, startWorker, calls: () => readFileSync(file, "utf8").split("\n").slice(0, -1) };
}

describe("workers in processes of their own", () => {
  afterAll(async () => {
    for (const { child } of programs) child.kill("SIGKILL");
    await Promise.all([...programs.map(({ exit }) => exit), ...stores.map((store) => store.close())]);
  });
  for (const shared of SHARED_STORES) shared.serve();

  function itOnEach(title: string, test: (address: Address) => Promise<void>): void {
    const variants = SHARED_STORES.map(({ name, canRun, fresh }) => ({
      name,
      canRun,
      run: () => test(fresh()),
    }));
    sideBySide(title, variants, 120_000);
  }

  itOnEach("take each message once and in order, while they are killed again and again", async (address) => {
    const ids = range(10).map((index) => `job${index}`);
    const { runs, startWorker, calls } = await ledgers(address, ids);
    const workers = await Promise.all([startWorker(), startWorker()]);
    const sent: unknown[] = [];
    const sendAll = (entry: unknown) =>
      Promise.all(ids.map((id) => runs.send(id, "entry", entry))).then(() => sent.push(entry));
    for (const kill of range(3)) {
      const before = calls().length;
      for (const lap of range(4)) await sendAll(kill * 4 + lap);
      await until(() => calls().length > before + kill * 3);
      for (const { child } of workers.splice(0, 1 + (kill % 2))) child.kill("SIGKILL");
      while (workers.length < 2) workers.push(await startWorker());
    }
    await sendAll("end");
    await until(async () => (await runs.list({ status: ["paused", "running"] })).length === 0);
    for (const id of ids)
      expect(await runs.get(id)).toMatchObject({ status: "completed", shared: { entries: sent } });
    expect(new Set(calls()).size).toBe(ids.length * sent.length);

    for (const { child } of workers) child.kill("SIGTERM");
    for (const { exit } of workers) expect(await exit).toMatchObject({ code: 0, stderr: "" });
  });

  itOnEach("give up a run that keeps killing them, and finish its neighbours", async (address) => {
    const { runs, startWorker, calls } = await ledgers(address, ["a", "bad", "b"]);
    for (const id of ["a", "bad", "b"]) await runs.send(id, "entry", id === "bad" ? "poison" : "slow");
    const isOver = async () => (await runs.list({ status: ["paused", "running"] })).length === 0;
    while (!(await isOver())) {
      const { child } = await startWorker();
      while (child.signalCode === null && !(await isOver())) await delay(20);
    }
    expect((await runs.list()).map(({ status }) => status)).toEqual(["completed", "failed", "completed"]);
    expect(String((await runs.get("bad"))?.error)).toContain("died 5 times in a row");
    expect(calls().filter((line) => line.startsWith("bad"))).toHaveLength(5);
  });
});
