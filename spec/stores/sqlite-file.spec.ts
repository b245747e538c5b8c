import {
  chmodSync,
  copyFileSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, it, jest } from "@jest/globals";
import { RunBusyError, StoreError, type Store } from "flow-nodes/durable";
import { sqliteStore } from "flow-nodes/sqlite";
import Database from "libsql";
import { put, stateOf } from "../durable/store-contract.js";
import { runProgram, startProgram } from "../support/process.js";

const PROGRAM = "spec/stores/sqlite-process.ts";
const FORMAT_1 = new URL("../fixtures/format-1.sqlite", import.meta.url);

let folder: string;
let file: string;
let store: Store;

beforeEach(() => {
  folder = mkdtempSync(join(tmpdir(), "flow-nodes-"));
  file = join(folder, "runs.db");
  store = sqliteStore(file, { fsync: true });
});
afterEach(async () => {
  jest.restoreAllMocks();
  await store.close();
  rmSync(folder, { recursive: true });
});

async function fill(): Promise<void> {
  const claim = await store.claim("job");
  for (let entry = 0; entry < 40; entry++) await claim.append(String(entry).padEnd(500), stateOf());
  await store.close();
}

/** Attached, since libsql would keep the file open. */
function execute(sql: string): unknown[][] {
  const database = new Database(":memory:");
  database.prepare("ATTACH ? AS file").run([file]);
  const rows = sql.startsWith("SELECT")
    ? Array.from(database.prepare(sql).raw().all())
    : void database.exec(sql);
  database.exec("DETACH file");
  return rows as unknown[][];
}

async function expectRefusal(message: RegExp, from = store): Promise<void> {
  const reading = from.read("job");
  await expect(reading).rejects.toThrow(StoreError);
  await expect(reading).rejects.toThrow(message);
}

describe("the SQLite file", () => {
  it.each(["is new", "was empty and open to all"])(
    "is for its owner alone, with its side files, if it %s",
    async (how) => {
      if (how !== "is new") {
        writeFileSync(file, "");
        chmodSync(file, 0o666);
      }
      await put(store, "job");
      expect(readdirSync(folder).map((name) => statSync(join(folder, name)).mode & 0o777)).toEqual([
        0o600, 0o600, 0o600, 0o600,
      ]);
    },
  );

  it("is in WAL mode, and is really closed: SQLite removes its side files only then", async () => {
    await fill();
    const bytes = readFileSync(file);
    expect([bytes.toString("latin1", 0, 15), bytes[18]]).toEqual(["SQLite format 3", 2]);
    expect(readdirSync(folder)).toEqual(["runs.db"]);
  });

  it("is whole by itself once the store is closed, though another has it open", async () => {
    const [idle, copy] = [sqliteStore(file), sqliteStore(join(folder, "copy #1?.db"))];
    await idle.list();
    await fill();
    copyFileSync(file, join(folder, "copy #1?.db"));
    expect((await copy.read("job"))?.entries).toHaveLength(40);
    await Promise.all([idle.close(), copy.close()]);
  });

  it("gets the writes that were begun before close, which ends all claims", async () => {
    const claim = await store.claim("job");
    await Promise.all([claim.append("one", stateOf()), store.close()]);
    await expect(claim.append("late", {})).rejects.toThrow(StoreError);
    expect((await store.claim("job")).run).toMatchObject({ entries: 1 });
  });

  it("keeps its WAL short", async () => {
    const claim = await store.claim("job");
    for (let entry = 0; entry < 200; entry++) await claim.append("x".repeat(300_000), stateOf());
    expect(statSync(`${file}-wal`).size).toBeLessThan(20_000_000);
  });

  it.each([
    [600, 15_000],
    [30, 500_000],
  ])(
    "keeps its WAL short through %i steps of %i bytes that leave the run's row alone",
    async (count, size) => {
      const claim = await store.claim("job");
      await claim.append("first", stateOf());
      let most = 0;
      for (let entry = 0; entry < count; entry++) {
        await claim.append("x".repeat(size), {});
        most = Math.max(most, statSync(`${file}-wal`).size);
      }
      expect(most).toBeLessThan(6_000_000);
    },
  );

  it("keeps nothing of a deleted run, even a damaged one", async () => {
    await fill();
    await (await store.claim("job")).append("more", { checkpoint: "all", release: true });
    await store.send("job", "hello", "key");
    execute("DELETE FROM entries WHERE key & 255 = 5");
    expect(await store.delete("job")).toBe(true);
    for (const table of ["runs", "entries", "checkpoints", "messages"])
      expect(execute(`SELECT * FROM ${table}`)).toEqual([]);
  });

  it("fails only the run whose write goes wrong, and stores no part of it", async () => {
    await fill();
    execute(
      "CREATE TRIGGER file.faulty BEFORE UPDATE ON runs WHEN new.flow = 'b' BEGIN SELECT raise(ABORT, 'no'); END",
    );
    const outcomes = await Promise.allSettled(["a", "b", "c"].map((id) => put(store, id, { flow: id }, id)));
    expect(outcomes.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled"]);
    expect(execute("SELECT entry FROM entries WHERE length(entry) = 1")).toEqual([["a"], ["c"]]);
  });

  it("gives an entry that is no longer UTF-8 to its reader, whose checksum refuses it", async () => {
    await put(store, "job");
    execute("UPDATE entries SET entry = entry || CAST(x'ff' AS TEXT)");
    expect((await store.read("job"))?.entries).toEqual(["entry\ufffd"]);
  });

  it.each([
    ["an entry was lost", "DELETE FROM entries WHERE key & 255 = 5", /entries are missing/],
    ["its last entry was lost", "DELETE FROM entries WHERE key & 255 = 39", /entries are missing/],
    ["it is in a newer format", "PRAGMA file.user_version = 3", /runs.db is in the newer format 3.*Upgrade/],
    ["a table was dropped", "DROP TABLE entries", /runs.db cannot be used: no such table/],
  ])("is refused when %s", async (_, sql, message) => {
    await fill();
    execute(sql);
    await expectRefusal(message);
  });

  it("is refused when its index has lost a run, which would otherwise be done again", async () => {
    await fill();
    const bytes = readFileSync(file);
    const page = Number(
      execute("SELECT rootpage FROM file.sqlite_master WHERE name = 'sqlite_autoindex_runs_1'")[0]?.[0],
    );
    bytes.write("jib", bytes.lastIndexOf("job", page * 4096));
    writeFileSync(file, bytes);
    await expectRefusal(/runs.db is damaged/);
    await expect(store.claim("job")).rejects.toThrow(/runs.db is damaged/);
  });

  it("is refused when it was cut short", async () => {
    await fill();
    truncateSync(file, statSync(file).size / 2);
    await expectRefusal(/runs.db is damaged/);
  });

  it.each([
    [
      "another program's database",
      () => execute("CREATE TABLE file.notes (text)"),
      /another program's database/,
    ],
    ["no database", () => writeFileSync(file, "id,name\n1,Ada\n".repeat(50)), /is no database/],
  ])("is refused and left untouched when it is %s", async (_, create, message) => {
    create();
    const before = readFileSync(file);
    await expectRefusal(message);
    expect(readFileSync(file)).toEqual(before);
  });

  it.each([
    ["step", {}],
    ["change of status", stateOf()],
  ])("takes no %s once another program has removed its WAL, and spares the new one", async (_, update) => {
    const claim = await store.claim("job");
    await claim.append("kept", stateOf());
    // Reading the file drops this process's locks, so the other one takes itself for its last user.
    readFileSync(file);
    const elsewhere = (sql: string, then = "") =>
      spawnSync(process.execPath, [
        "-e",
        `new (require("libsql"))(process.argv[1]).exec("${sql}");${then}`,
        file,
      ]);
    elsewhere("SELECT * FROM sqlite_master");
    elsewhere("CREATE TABLE theirs (id)", 'process.kill(process.pid, "SIGKILL")');
    await expect(claim.append("lost", update)).rejects.toThrow(/has lost its WAL/);
    await expectRefusal(/has lost its WAL/);
    await store.close();
    expect((await store.read("job"))?.entries).toEqual(["kept"]);
    await store.close();
    expect(execute("SELECT * FROM theirs")).toEqual([]);
  });

  it("takes no step once its WAL alone has been removed", async () => {
    const claim = await store.claim("job");
    await claim.append("first", stateOf());
    rmSync(`${file}-wal`);
    await expect(claim.append("lost", {})).rejects.toThrow(/has lost its WAL/);
  });

  it("must be a file", async () => {
    expect(() => sqliteStore(":memory:")).toThrow(/use memoryStore/);
    for (const path of ["~/runs.db", "sqlite:///runs.db", "file:runs.db"])
      expect(() => sqliteStore(path)).toThrow(/plain path/);
    await expectRefusal(/cannot be used/, sqliteStore(folder));
  });
});

describe("processes that share a SQLite file", () => {
  it("find a run busy while its process lives, and due as soon as that is killed", async () => {
    const holder = startProgram(PROGRAM, [file, "hold", "job"]);
    await holder.printed("holding");
    await expect(store.claim("job")).rejects.toThrow(RunBusyError);
    expect(await store.due("orders", 0, 5)).toEqual([]);
    holder.child.kill("SIGKILL");
    await holder.exit;
    expect(await store.due("orders", 0, 5)).toEqual(["job"]);
    expect((await store.claim("job")).run).toMatchObject({ entries: 1 });
    await store.close();
    expect(readdirSync(folder)).toEqual(["runs.db"]);
  });

  it.each([
    ["the database", "closes"],
    ["the database", "just ends"],
    ...(process.platform === "linux" ? [["the whole folder", "closes"]] : []),
  ])("keep their runs and their WAL after reading %s, when another one %s", async (what, end) => {
    const claim = await store.claim("job");
    await claim.append("one", stateOf());
    for (const name of what === "the database" ? ["runs.db"] : readdirSync(folder))
      readFileSync(join(folder, name));
    expect(await runProgram(PROGRAM, { args: [file, "due", end] })).toMatchObject({
      stdout: "[]\n",
      code: 0,
    });
    await claim.append("two", {});
    await store.close();
    expect(readdirSync(folder)).toEqual(["runs.db"]);
    expect((await store.read("job"))?.entries).toEqual(["one", "two"]);
  });

  it("keep the WAL of one that only sends and has read the database", async () => {
    await fill();
    await store.list();
    readFileSync(file);
    expect(await runProgram(PROGRAM, { args: [file, "due", "closes"] })).toMatchObject({ code: 0 });
    await store.send("job", "hello", undefined);
    expect(await store.inbox("job", 0)).toEqual(["hello"]);
  });

  it("leave all their runs in the one file when they end without closing", async () => {
    await store.list();
    expect(await runProgram(PROGRAM, { args: [file, "write", "job"] })).toMatchObject({ code: 0 });
    copyFileSync(file, join(folder, "copy.db"));
    const copy = sqliteStore(join(folder, "copy.db"));
    expect(await copy.list().finally(() => copy.close())).toMatchObject([{ id: "job", entries: 600 }]);
  });

  it("leave the WAL of a killed one alone when they end idle, though their own is lost", async () => {
    const idle = startProgram(PROGRAM, [file, "idle"]);
    await idle.printed("idle");
    // Another program takes itself for the file's last user, and removes the idle process's WAL.
    execute("SELECT * FROM runs");
    const holder = startProgram(PROGRAM, [file, "hold", "job"]);
    await holder.printed("holding");
    holder.child.kill("SIGKILL");
    await holder.exit;
    idle.child.stdin.end();
    expect(await idle.exit).toMatchObject({ code: 0, stderr: "" });
    expect((await store.read("job"))?.entries).toEqual(["0"]);
  });

  it("migrate a file of format 1 at once, whole, and lose nothing as they write and checkpoint", async () => {
    copyFileSync(FORMAT_1, file);
    const old = execute("SELECT key, id, status FROM runs ORDER BY key").map(([key, id, status]) => ({
      run: { id, status, flow: undefined },
      entries: execute(`SELECT entry FROM entries WHERE key >> 32 = ${Number(key)} ORDER BY key`).flat(),
    }));
    const names = ["a", "b", "c", "d"];
    const exits = await Promise.all(
      names.map((name) => runProgram(PROGRAM, { args: [file, "write", name] })),
    );
    expect(exits).toMatchObject(names.map(() => ({ code: 0, stderr: "" })));
    expect(readdirSync(folder).filter((name) => name.includes("owner"))).toEqual([]);
    const rows = await store.list({ limit: old.length });
    expect(await Promise.all(rows.map(({ id }) => store.read(id)))).toMatchObject(old);
    expect(rows.map(({ entries }) => entries)).toEqual(old.map(({ entries }) => entries.length));
    for (const name of names)
      expect((await store.read(name))?.entries.map(Number)).toEqual([...Array(600).keys()]);
    expect(execute("SELECT * FROM pragma_integrity_check")).toEqual([["ok"]]);
  });

  it("go on after one has kept the file locked for too long", async () => {
    // SQLite waits in native code, where no clock can be faked, so its ten seconds are shortened here.
    const { exec } = Database.prototype;
    const spy = jest.spyOn(Database.prototype, "exec").mockImplementation(function (
      this: Database.Database,
      sql,
    ) {
      return exec.call(this, sql.replace("busy_timeout = 10000", "busy_timeout = 100"));
    });
    const claim = await store.claim("job");
    await claim.append("one", stateOf());
    expect(spy).toHaveBeenCalledWith("PRAGMA busy_timeout = 10000");
    const blocker = new Database(file);
    blocker.exec("BEGIN IMMEDIATE");
    await expect(claim.append("lost", {})).rejects.toThrow(/database is locked/);
    blocker.close();
    await store.send("job", "hello");
    await claim.append("two", {});
    expect((await store.read("job"))?.entries).toEqual(["one", "two"]);
  });

  it("leave a file of format 1 as it is while an older release has a claim in it", async () => {
    copyFileSync(FORMAT_1, file);
    const owner = randomUUID();
    execute(`UPDATE runs SET owner = '${owner}'`);
    const lock = new Database(`${file}-owner-${owner}`);
    lock.exec("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    await expectRefusal(/older release.*Stop that process/);
    lock.close();
    expect(await store.list()).not.toEqual([]);
  });
});

describe("waiting for the disk", () => {
  it.each([
    [false, { append: "NORMAL", send: "FULL", next: "NORMAL", cancel: "FULL" }],
    [true, { append: "FULL", send: "FULL", next: "FULL", cancel: "FULL" }],
  ])("with fsync: %s commits as %j", async (fsync, expected) => {
    // Asks SQLite itself, at each commit, which mode it is in.
    const { exec } = Database.prototype;
    let mode: string | undefined;
    jest.spyOn(Database.prototype, "exec").mockImplementation(function (this: Database.Database, sql) {
      if (sql === "COMMIT") {
        const [level] = this.prepare("PRAGMA store.synchronous").raw().get([]) as [number];
        mode = ["OFF", "NORMAL", "FULL"][level];
      }
      return exec.call(this, sql);
    });
    const modeOf = (write: Promise<unknown>) => ((mode = undefined), write.then(() => mode));
    store = sqliteStore(file, { fsync });
    const claim = await store.claim("job");
    expect({
      append: await modeOf(claim.append("one", stateOf())),
      send: await modeOf(store.send("job", "hello")),
      next: await modeOf(claim.append("two", stateOf())),
      cancel: await modeOf(store.cancel("job")),
    }).toEqual(expected);
  });
});
