import { describe, expect, it } from "@jest/globals";
import { UsageError } from "flow-nodes";
import { connectMcp } from "flow-nodes/mcp";
import { failureOf, sends, serve } from "../llm/support.js";
import { said, scriptedServer } from "./scripted-server.js";

describe("an MCP server's credentials", () => {
  it.each(["Bearer SECRET\nSECRET", "Bearer SECRET…", undefined])(
    "are refused, and not shown, when a header is %j",
    async (value) => {
      const { host, seen } = await serve(sends(400, {}));
      const error = await failureOf(
        connectMcp({ url: `http://${host}/`, headers: { Authorization: value as string } }),
      );
      expect(error).toBeInstanceOf(UsageError);
      expect(error.message).toContain('"Authorization"');
      expect(error.message).not.toContain("SECRET");
      expect(seen).toEqual([]);
    },
  );

  it("are blanked where the server echoes them", async () => {
    const { host } = await serve(sends(400, "Unknown: SECRET1, SECRET2, id=SECRET3"));
    const headers = { Authorization: "Bearer SECRET2\n", Cookie: "id=SECRET3" };
    const { message } = await failureOf(connectMcp({ url: `http://${host}/?api_key=SECRET1`, headers }));
    expect(message).toContain("Unknown: [key], [key], [key]");
  });

  it.each(["X-Api-Key-Prod", "X-Auth-Signature"])("are blanked under the header %s", async (name) => {
    const { host } = await serve(sends(400, "Unknown: SECRET"));
    const { message } = await failureOf(
      connectMcp({ url: `http://${host}/`, headers: { [name]: "SECRET" } }),
    );
    expect(message).toContain("Unknown: [key]");
  });

  it("are blanked in a tool's error, also from Headers, a cookie and the path", async () => {
    const server = await scriptedServer();
    const [key, sid, path] = ["SECRET1", "SECRET2".repeat(3), "SECRET3".repeat(3)];
    server.answer = () => ({
      isError: true,
      content: [said(`${key} ${sid} ${path} dark customer-support-docs`)],
    });
    const headers = new Headers({ "x-api-key": key, cookie: `sid=${sid}; theme=dark` }) as never;
    const { tool } = await server.connect({
      url: `${server.url}/customer-support-docs/${path}/mcp`,
      headers,
    });
    expect((await failureOf(tool.execute())).message).toBe("[key] [key] [key] dark customer-support-docs");
  });
});

it("blanks the credentials in a server's env, but not its settings", async () => {
  const env = {
    API_KEY_2: "SECRET1",
    DATABASE_URL: "postgres://ann:SECRET2@db/shop",
    MAX_TOKENS: "4096",
    AUTH_ENABLED: "true",
  };
  const refusal = `{ jsonrpc: "2.0", id: 0, error: { code: 1, message: "${Object.values(env).join(" ")}" } }`;
  const args = ["-e", `process.stdin.once("data", () => console.log(JSON.stringify(${refusal})))`];
  const { message } = await failureOf(connectMcp({ command: process.execPath, args, env }));
  expect(message).toContain("[key] postgres://ann:[key]@db/shop 4096 true");
});
