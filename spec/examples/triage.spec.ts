import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "@jest/globals";
import { readTickets } from "../../examples/triage/tickets.js";
import { fails, says, serve } from "../llm/support.js";
import { range } from "../support/async.js";
import { folderWith } from "../support/folders.js";
import { runProgram, startProgram, type Program } from "../support/process.js";

const TIMEOUT_MS = 120_000;
/** The example keeps 16 tickets in flight, with three calls each. */
const IN_FLIGHT = 48;

const rowsIn = (file: string) =>
  readFileSync(file, "utf8")
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));

/** A file of tickets, and a provider that notes each answer it gives. `refuses` may give another response. */
async function jobOf(size: number, refuses?: (call: string) => ReturnType<typeof fails> | false) {
  const ids = range(size).map((n) => `T-${n}`);
  const folder = folderWith({ "in.csv": ["id,text", ...ids.map((id) => `${id},${id}`)].join("\n") });
  const paid: string[] = [];
  let onPaid = (): unknown => undefined;
  const { host, seen } = await serve((response) => {
    const [{ content: task }, { content: id }] = seen.at(-1)?.body.messages ?? [];
    const kind = task.startsWith("Draft") ? "reply" : task.startsWith("Is") ? "urgent" : "team";
    const refusal = refuses?.(`${id} ${kind}`);
    if (refusal) return refusal(response);
    paid.push(`${id} ${kind}`);
    onPaid();
    const answers = { reply: `Dear ${id}`, urgent: false, team: id === "T-0" ? "refunds" : "support" };
    return says(JSON.stringify(answers[kind]))(response);
  });
  const start = (args: string[] = []): Program =>
    startProgram("examples/triage.ts", [join(folder, "in.csv"), "--out", folder, ...args], {
      LLM_URL: `llm+openai://${host}/m`,
    });
  return {
    ids,
    paid,
    folder,
    rows: () => rowsIn(join(folder, "in.csv.triaged.jsonl")),
    run: (...args: string[]) => start(args).exit,
    interrupt(signal: NodeJS.Signals, atCall: number) {
      const { child, exit } = start();
      onPaid = () => paid.length === atCall && child.kill(signal);
      return exit;
    },
  };
}

describe("examples/triage.ts", () => {
  it(
    "triages its sample with the flaky scripted model, and takes answers in a later command",
    async () => {
      const out = folderWith({});
      const run = (...args: string[]) => runProgram("examples/triage.ts", { args: ["--out", out, ...args] });
      expect(await run()).toMatchObject({
        code: 0,
        stdout: expect.stringMatching(/: 10 done, 2 waiting\n.*--approve T-1 /),
        stderr: expect.stringMatching(/scripted model[^]+\d retries/),
      });
      expect(await run("--approve", "T-1", "--reject", "T-8")).toMatchObject({ code: 0 });
      expect(await run("--reject", "T-1", "--reject", "T-8")).toMatchObject({
        code: 1,
        stderr: expect.stringMatching(/for T-1 was not used, since that ticket is approved.\n$/),
      });
      const rows = rowsIn(join(out, "tickets.csv.triaged.jsonl"));
      expect(rows).toHaveLength(12);
      expect([rows[0], rows[3], rows[7]]).toMatchObject([
        { id: "T-1", status: "approved", team: "refunds", reply: expect.stringContaining("Thank you") },
        { id: "T-4", status: "done", team: "support", urgent: true },
        { id: "T-8", status: "rejected" },
      ]);
    },
    TIMEOUT_MS,
  );

  it(
    "pays nothing twice after Ctrl-C, only what was in flight after a kill, and writes each row once",
    async () => {
      const job = await jobOf(120);
      const stopped = await job.interrupt("SIGINT", 60);
      expect(stopped).toMatchObject({ code: 1, stdout: expect.stringMatching(/\d+ pending/) });
      expect(job.rows().map(({ id }) => id)).toEqual(job.ids);
      const [drained, before] = [[...job.paid], job.rows()];

      expect(await job.interrupt("SIGKILL", drained.length + 100)).toMatchObject({ signal: "SIGKILL" });
      expect(job.rows()).toEqual(before);

      const { code, stderr } = await job.run("--approve", "T-0");
      expect([code, stderr]).toEqual([0, expect.stringMatching(/119\/120 .* resumed at \d+/)]);
      expect(job.rows().map(({ id, status, reply }) => [id, status, reply])).toEqual(
        job.ids.map((id) => [id, id === "T-0" ? "approved" : "done", `Dear ${id}`]),
      );
      expect(job.paid.slice(drained.length).filter((call) => drained.includes(call))).toEqual([]);
      expect(job.paid.length).toBeLessThanOrEqual(3 * 120 + IN_FLIGHT);
    },
    TIMEOUT_MS,
  );

  it(
    "reports a dead letter beside an open question, and then repeats only the call that failed",
    async () => {
      let isDown = true;
      const job = await jobOf(3, (call) => isDown && call === "T-1 reply" && fails(503, "Down."));
      expect(await job.run()).toMatchObject({ code: 1, stderr: expect.stringContaining("1 failed") });
      expect(job.rows()).toMatchObject([
        { status: "waiting" },
        { id: "T-1", status: "failed", error: expect.stringMatching(/4 attempts.*Down/) },
        { status: "done" },
      ]);
      isDown = false;
      expect(await job.run()).toMatchObject({ code: 0 });
      expect(job.paid.slice(8)).toEqual(["T-1 reply"]);
      expect(job.rows()[1]).toEqual({
        id: "T-1",
        status: "done",
        team: "support",
        urgent: false,
        reply: "Dear T-1",
      });
    },
    TIMEOUT_MS,
  );

  it(
    "refuses a file that has changed since its run began, and keeps the output",
    async () => {
      const job = await jobOf(2);
      await job.run();
      writeFileSync(join(job.folder, "in.csv"), "id,text\nT-9,Other");
      expect(await job.run()).toMatchObject({
        code: 1,
        stdout: "",
        stderr: expect.stringContaining("state"),
      });
      expect([job.rows().map(({ id }) => id), job.paid.length]).toEqual([job.ids, 6]);
    },
    TIMEOUT_MS,
  );

  it.each([
    [["--approve", "T-99"], /no ticket T-99/],
    [["--approve", "T-1", "--reject", "T-1"], /T-1 one answer/],
    [["missing.csv"], /Cannot read missing.csv: ENOENT/],
  ])("refuses %j before it starts", async (args, cause) => {
    const out = join(folderWith({}), "out");
    const exit = await runProgram("examples/triage.ts", { args: [...args, "--out", out] });
    expect(exit).toMatchObject({ code: 1, stdout: "", stderr: expect.stringMatching(cause) });
    expect(existsSync(out)).toBe(false);
  });
});

describe("its reader", () => {
  const read = async (name: string, content: string | Uint8Array) => [
    ...(await readTickets(join(folderWith({ [name]: content }), name))).values(),
  ];

  it.each([
    ["a.csv", 'id,text\n1,"a, b; ""c""\nd"\n2,é'],
    ["a.csv", '\uFEFF Text ;ID;more\r\n"a, b; ""c""\r\nd";1;x\r\n;;\r\n  \r\né;2;\r\n'],
    ["a.tsv", 'id\tmore\ttext\n1\t\t"a, b; ""c""\nd"\n\n2\t\té\n'],
    ["a.jsonl", '\uFEFF{"id":1,"text":"a, b; \\"c\\"\\nd"}\r\n\r\n{"text":"é","id":"2","more":0}\r\n'],
  ])("reads the same tickets from each form (%#)", async (name, content) => {
    expect(await read(name, content)).toEqual([
      { id: "1", text: 'a, b; "c"\nd' },
      { id: "2", text: "é" },
    ]);
  });

  it.each([
    ["a.csv", "Report\nid,text\n1,a", /first row must name .* but is Report/],
    ["a.csv", "id,text,text\n1,a,b", /once each/],
    ["a.csv", "id,text\n1,a, b", /got 3 on line 2/],
    ["a.csv", "id,text\n1,a\n\n1,b", /line 4 repeats the id 1/],
    ["a.csv", "id,text\n1,", /line 2 needs an id and a text/],
    ["a.csv", "id,text\n", /no tickets/],
    ["a.csv", Buffer.from("id,text\n1,é", "latin1"), /utf-8/],
    ["a.jsonl", '{"id":1,"text":"a"}\n{"id":', /line 2 is not JSON/],
    ["a.jsonl", '{"id":9007199254740993,"text":"a"}', /line 1 needs an id/],
  ])("refuses a bad file with the cause (%#)", async (name, content, cause) => {
    await expect(read(name, content)).rejects.toThrow(cause);
  });
});
