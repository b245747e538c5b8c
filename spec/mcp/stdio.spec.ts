import { spawnSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeEach, describe, expect, it } from "@jest/globals";
import { AskNode, defineNode, UsageError } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import type { ToolMessage } from "flow-nodes/llm";
import { connectMcp, McpError, type McpConnection } from "flow-nodes/mcp";
import { call, calls, failureOf, says, serve } from "../llm/support.js";
import { ROOT, runProgram } from "../support/process.js";

const folder = mkdtempSync(join(tmpdir(), "flow-nodes-mcp-"));
const PID_FILE = join(folder, "pid");
const TEST_SERVER = join(ROOT, "spec/mcp/test-server.js");
beforeEach(() => rmSync(PID_FILE, { force: true }));
afterAll(() => rmSync(folder, { recursive: true }));

const node = (...args: string[]) =>
  ({ command: process.execPath, args, env: { PID_FILE }, stderr: "ignore" }) as const;
const official = (name: string, argument: string) =>
  node(join(ROOT, `node_modules/@modelcontextprotocol/server-${name}/dist/index.js`), argument);
const run = (mcp: McpConnection, name: string, input = {}) =>
  mcp.tools.find((tool) => tool.name === name)?.execute(input);

/** A process that has died but that nobody has collected yet does not count. */
function isServerRunning(): boolean {
  const { stdout } = spawnSync("ps", ["-o", "stat=", "-p", readFileSync(PID_FILE, "utf8")], {
    encoding: "utf8",
  });
  return /^[^Z]/.test(stdout.trim());
}

describe("the official servers", () => {
  it("give a model the filesystem's tools, and their errors", async () => {
    writeFileSync(join(folder, "note.txt"), "Buy honey.");
    await using files = await connectMcp(official("filesystem", folder));
    const read = (name: string) => call("read_text_file", JSON.stringify({ path: join(folder, name) }), name);
    const { model, seen } = await serve(calls(read("note.txt"), read("missing.txt")), says("Done."));
    const { messages } = await model.run({ prompt: "Read my notes.", tools: files.tools });
    expect(messages.slice(2, 4)).toMatchObject([
      { content: "Buy honey." },
      { content: expect.stringContaining("ENOENT"), isError: true },
    ]);
    expect(seen[0]?.body.tools).toHaveLength(files.tools.length);
  });

  it("give a model an image as a file, and none of it as text", async () => {
    const [path, bytes] = [join(folder, "photo.png"), randomBytes(300_000)];
    writeFileSync(path, bytes);
    await using files = await connectMcp(official("filesystem", folder));
    const { model } = await serve(calls(call("read_media_file", JSON.stringify({ path }))), says("Noise."));
    const { messages } = await model.run({ prompt: "Look.", tools: files.tools });
    const { content, files: [file, ...others] = [] } = messages[2] as ToolMessage;
    expect([content, file?.mediaType, others]).toEqual(["[image image/png]", "image/png", []]);
    expect(bytes.equals(file?.data as Uint8Array)).toBe(true);
  });

  it("give a result of 6 MB whole and once", async () => {
    const [path, text] = [join(folder, "long.txt"), "honey ".repeat(1_000_000)];
    writeFileSync(path, text);
    await using files = await connectMcp(official("filesystem", folder));
    expect((await run(files, "read_text_file", { path })) === text).toBe(true);
  });

  it("give text and structured results, offer no tool that needs tasks, and see only the variables that they are given", async () => {
    await using mcp = await connectMcp({ ...official("everything", "stdio"), env: { GIVEN: "yes" } });
    expect(await run(mcp, "get-sum", { a: 1, b: 2 })).toContain("is 3");
    expect(await run(mcp, "get-structured-content", { location: "Chicago" })).toContain('"temperature"');
    expect(mcp.tools.map(({ name }) => name)).not.toContain("simulate-research-query");
    await expect(run(mcp, "get-sum", { a: "one" })).rejects.toThrow(McpError);
    const variables = Object.keys(JSON.parse(String(await run(mcp, "get-env"))));
    expect(variables).toEqual(expect.arrayContaining(["GIVEN", "PATH"]));
    expect(variables).not.toContain("JEST_WORKER_ID");
  });
});

describe("a server over stdio", () => {
  it("has every page of its tools listed, under legal names that reach the right tool", async () => {
    await using mcp = await connectMcp(node(TEST_SERVER));
    const names = [
      "files_read_2",
      "files_read",
      "files_read_3",
      "_3d",
      "x".repeat(64),
      `${"x".repeat(62)}_2`,
    ];
    expect(mcp.tools.map(({ name }) => name)).toEqual([...names, "fail", "hang", "crash"]);
    const reached = await Promise.all(names.map((name) => run(mcp, name)));
    const long = "x".repeat(70);
    expect(reached).toEqual(["files.read", "files_read", "files/read", "3d", `${long}a`, `${long}b`]);
  });

  it("fails its calls when it crashes or is closed", async () => {
    await using crashing = await connectMcp({ ...node(TEST_SERVER), prefix: "a_" });
    await expect(run(crashing, "a_crash")).rejects.toThrow(/failed to run "crash": Connection closed/);
    await expect(run(crashing, "a_3d")).rejects.toThrow(McpError);
    await expect(run(crashing, "a_3d")).rejects.toThrow("Its process has ended");

    const closing = await connectMcp(node(TEST_SERVER));
    const inFlight = failureOf(() => run(closing, "hang"));
    await run(closing, "_3d");
    await Promise.all([closing.close(), closing.close()]);
    expect(await inFlight).toBeInstanceOf(McpError);
    await expect(run(closing, "_3d")).rejects.toThrow(/is closed/);
  });

  it("is stopped for a message past the limit, and started again by the next call", async () => {
    await using mcp = await connectMcp(node(TEST_SERVER));
    await expect(run(mcp, "_3d", { flood: 257 })).rejects.toThrow(/more than 256 MB.*Ask for less/);
    expect(await run(mcp, "_3d")).toBe("3d");
    await mcp.close();
    expect(isServerRunning()).toBe(false);
  }, 60_000);

  it("is gone after `await using`", async () => {
    {
      await using mcp = await connectMcp(node(TEST_SERVER));
      expect([mcp.tools.length, isServerRunning()]).toEqual([9, true]);
    }
    expect(isServerRunning()).toBe(false);
  });

  it("is gone after close(), even if it is stubborn and behind a launcher", async () => {
    const launcher = 'child_process.spawn(process.execPath, process.argv.slice(1), { stdio: "inherit" })';
    await (await connectMcp(node("-e", launcher, TEST_SERVER, "stubborn"))).close();
    expect(isServerRunning()).toBe(false);
  });

  it("is gone when connecting is cancelled", async () => {
    const controller = new AbortController();
    const failure = failureOf(
      connectMcp({ ...node(TEST_SERVER, "mute", "stubborn"), signal: controller.signal }),
    );
    while (!existsSync(PID_FILE)) await sleep(10);
    controller.abort("Enough");
    expect([await failure, isServerRunning()]).toEqual(["Enough", false]);
  });

  it.each(["signal", "parent"])(
    "is gone when a durable run pauses while it connects with a %s",
    async (link) => {
      const hook = defineNode({
        async exec(_prepared, ctx) {
          const silent =
            "fs.writeFileSync(process.env.PID_FILE, String(process.pid)); process.stdin.resume()";
          const connecting = connectMcp({
            ...node("-e", silent),
            [link]: link === "parent" ? ctx : ctx.signal,
          });
          while (!existsSync(PID_FILE)) await sleep(10);
          await Promise.all([connecting, new AskNode().run({}, { parent: ctx })]);
        },
      });
      expect((await durable(hook, { store: memoryStore() }).start("r")).status).toBe("paused");
      for (let tries = 0; tries < 200 && isServerRunning(); tries++) await sleep(10);
      expect(isServerRunning()).toBe(false);
    },
  );

  it("is gone when a durable run pauses inside its parent, which goes on with a new one", async () => {
    const ask = new AskNode();
    const hook = defineNode({
      async exec(_prepared, ctx) {
        await using mcp = await connectMcp({ ...node(TEST_SERVER), parent: ctx });
        await ask.run({}, { parent: ctx });
        return mcp.tools.length > 0 && isServerRunning();
      },
    });
    const runs = durable(hook, { store: memoryStore() });
    const { questions } = await runs.start("r");
    for (let tries = 0; tries < 400 && isServerRunning(); tries++) await sleep(10);
    expect(isServerRunning()).toBe(false);
    expect(await runs.answer("r", questions[0]?.id ?? "", "yes")).toMatchObject({ output: true });
    expect(isServerRunning()).toBe(false);
  });

  it("is gone when the program exits without closing it", async () => {
    expect(await runProgram("spec/mcp/exits-early.ts", { args: [PID_FILE] })).toMatchObject({ code: 0 });
    for (let tries = 0; tries < 200 && isServerRunning(); tries++) await sleep(10);
    expect(isServerRunning()).toBe(false);
  });

  it("that cannot start, or never answers, is named in the error", async () => {
    await expect(connectMcp({ command: join(folder, "absent") })).rejects.toThrow(
      /absent" failed to connect.*ENOENT/,
    );
    await expect(connectMcp(node("-e", "process.exit(1)"))).rejects.toThrow(McpError);
    const silent = { ...node("-e", "process.stdin.resume()"), timeoutMs: 50 };
    await expect(connectMcp(silent)).rejects.toThrow(/timed out.*raise timeoutMs/);
    await expect(connectMcp({ ...node(TEST_SERVER), cwd: join(folder, "absent") })).rejects.toThrow(
      "or its cwd does not exist",
    );
  });

  it.each([undefined, {}, { command: "a", url: "b" }, { command: "a", args: "b" }, { url: "localhost" }])(
    "is not started for the options %j",
    async (options) => {
      await expect(connectMcp(options as never)).rejects.toThrow(UsageError);
    },
  );
});
