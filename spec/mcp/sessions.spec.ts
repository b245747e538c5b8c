import { describe, expect, it, jest } from "@jest/globals";
import { McpError } from "flow-nodes/mcp";
import { Agent, getGlobalDispatcher, setGlobalDispatcher } from "undici";
import { calling, scripted } from "../llm/scripted.js";
import { afterThisTest, failureOf, sends, streams } from "../llm/support.js";
import { gate } from "../support/async.js";
import { said, scriptedServer } from "./scripted-server.js";

describe("a session that the server has forgotten", () => {
  it.each([404, 400])(
    "is replaced once for all the calls that get a %i, and each runs once",
    async (status) => {
      const server = await scriptedServer();
      server.unknownSessionStatus = status;
      const { mcp, tool } = await server.connect();
      for (const started of [2, 3]) {
        server.sessions.clear();
        expect(await Promise.all([1, 2, 3].map((n) => tool.execute({ n })))).toEqual(["ok", "ok", "ok"]);
        expect([server.started, server.ran.splice(0).length]).toEqual([started, 3]);
      }
      await mcp.close();
      expect(server.sessions.size).toBe(0);
    },
  );

  it("still gives the answer of a call that was under way", async () => {
    const server = await scriptedServer();
    const [begun, finish] = [gate(), gate()];
    server.answer = async ({ slow }) => {
      if (slow) await (begun.open(), finish.opened);
      return { content: [said(slow ? "slow" : "quick")] };
    };
    const { tool } = await server.connect();
    const slow = tool.execute({ slow: true });
    await begun.opened;
    server.sessions.clear();
    expect(await tool.execute()).toBe("quick");
    finish.open();
    expect(await slow).toBe("slow");
  });

  it("is replaced by a later call if the server is not back yet", async () => {
    const server = await scriptedServer();
    const { tool } = await server.connect();
    server.sessions.clear();
    server.intercept = ({ method }, response) => method === "initialize" && sends(503, "Starting")(response);
    await expect(tool.execute()).rejects.toThrow(/failed to run "t".*Starting/);
    server.intercept = () => false;
    expect(await tool.execute()).toBe("ok");
  });

  it("is replaced while connecting too", async () => {
    const server = await scriptedServer();
    server.intercept = ({ method }) => method === "tools/list" && void server.sessions.delete("s1");
    expect(await (await server.connect()).tool.execute()).toBe("ok");
    expect(server.started).toBe(2);
  });

  it.each([
    [404, 2],
    [400, 1],
    [500, 1],
  ])("is not chased: a call that always gets a %i fails in session %i", async (status, started) => {
    const server = await scriptedServer();
    server.intercept = ({ method }, response) => method === "tools/call" && sends(status, "No")(response);
    await expect((await server.connect()).tool.execute()).rejects.toThrow(McpError);
    expect(server.started).toBe(started);
  });

  it.each(["server/discover", "initialize", "tools/list"])(
    "can be closed while a new one waits for %s",
    async (step) => {
      const server = await scriptedServer();
      const { mcp, tool } = await server.connect();
      const asked = gate();
      server.sessions.clear();
      server.intercept = ({ method }) => method === step && (asked.open(), true);
      const failure = failureOf(tool.execute());
      await asked.opened;
      await mcp.close();
      expect(await failure).toBeInstanceOf(McpError);
      expect([server.sessions.size, server.ran]).toEqual([0, []]);
    },
  );
});

describe("a call over HTTP", () => {
  it.each([
    ["cancelled before its headers", false, false],
    ["cancelled in its stream", true, false],
    ["timed out", true, true],
  ])(
    "closes its request, and tells the server, once it is %s",
    async (_name, isStreamed, isTimed) => {
      const server = await scriptedServer();
      const [stop, closed, told] = [new AbortController(), gate(), gate()];
      const { tool } = await server.connect(isTimed ? { timeoutMs: 150 } : {});
      server.intercept = ({ method, params }, response) => {
        if (method === "notifications/cancelled") told.open();
        if (!params?.arguments?.hangs) return false;
        if (isStreamed) streams([], "stall")(response);
        if (!isTimed) setTimeout(() => stop.abort("Enough"), 10);
        return response.on("close", closed.open);
      };
      const error = await failureOf(tool.execute({ hangs: true }, { signal: stop.signal }));
      await Promise.all([closed.opened, told.opened]);
      expect([String(error), await tool.execute()]).toEqual([
        expect.stringMatching(isTimed ? "timed out" : "^Enough$"),
        "ok",
      ]);
    },
    3000,
  );

  it("ends its agent at the next call when the connection is closed under it", async () => {
    const server = await scriptedServer();
    const { mcp, tool } = await server.connect();
    server.intercept = ({ method }) => method === "tools/call" && (void mcp.close(), true);
    const { model, requests } = scripted(calling(["t"]), calling(["t"]));
    await expect(model.run({ prompt: "Go", tools: [tool] })).rejects.toThrow(/is closed/);
    expect(requests).toHaveLength(2);
  });

  it.each(["end", "drop"] as const)("fails at once, and is not repeated, at its stream's %s", async (how) => {
    const server = await scriptedServer();
    let calls = 0;
    server.intercept = ({ method }, response) =>
      method === "tools/call" && ++calls === 1 && (streams([], how)(response), true);
    const { tool } = await server.connect({ timeoutMs: Infinity });
    await expect(tool.execute()).rejects.toThrow(/lost before the answer/);
    expect([await tool.execute(), calls]).toEqual(["ok", 2]);
  });

  it("with a long timeout lifts the limits of fetch, through the program's own dispatcher", async () => {
    const limits = new Set<unknown>();
    const own = new Agent().compose((dispatch) => (options, handler) => {
      limits.add(options.headersTimeout).add(options.bodyTimeout);
      return dispatch(options, handler);
    });
    const before = getGlobalDispatcher();
    afterThisTest(() => setGlobalDispatcher(before));
    setGlobalDispatcher(own);
    const { tool } = await (await scriptedServer()).connect({ timeoutMs: 600_000 });
    expect([await tool.execute(), [...limits]]).toEqual(["ok", [0]]);
  });
});

describe("a server in trouble", () => {
  it("times out if it stalls at the end of the handshake", async () => {
    const server = await scriptedServer();
    server.intercept = ({ method }) => method === "notifications/initialized";
    await expect(server.connect({ timeoutMs: 300 })).rejects.toThrow(/failed to connect.*time/);
  });

  it("has its error page cut short, and its status named", async () => {
    const server = await scriptedServer();
    const { tool } = await server.connect();
    server.intercept = ({ method }, response) =>
      method === "tools/call" && response.writeHead(502).end("x".repeat(1e5));
    await expect(tool.execute()).rejects.toThrow(/: x{900,1000} \(status 502\)$/);
  });
});

it("names tools alike in whichever order the server lists them", async () => {
  const tools = ["读取文件", "删除文件", "a.b", "a/b"].map((name) => ({ name }));
  const namesOf = async (list: object[]) =>
    (await (await scriptedServer(list)).connect()).mcp.tools.map(({ name }) => name);
  const names = await namesOf(tools);
  expect((await namesOf(tools.toReversed())).toReversed()).toEqual(names);
  expect(await namesOf(tools.slice(0, 1))).toEqual(names.slice(0, 1));
});

it("leaves out a tool with no name or input schema, with a warning, and ignores other malformed fields", async () => {
  const warn = jest.spyOn(console, "warn").mockImplementation(() => undefined);
  afterThisTest(() => warn.mockRestore());
  const server = await scriptedServer([
    { name: "odd", description: null, annotations: { readOnlyHint: "yes" }, outputSchema: { type: "array" } },
    { name: "list", inputSchema: { type: "array" } },
    { name: 7 },
    { name: "good", description: "Works." },
  ]);
  const { mcp, tool } = await server.connect();
  expect(mcp.tools.map(({ name, description }) => [name, description])).toEqual([
    ["odd", ""],
    ["good", "Works."],
  ]);
  expect(await tool.execute()).toBe("ok");
  expect(warn.mock.calls.flat()).toEqual([
    expect.stringMatching(/127\.0\.0\.1.*"list"/),
    expect.stringContaining(" 7"),
  ]);
});
