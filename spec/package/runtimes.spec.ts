import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { beforeAll, describe, expect, it } from "@jest/globals";
import { build, type BuildOptions } from "esbuild";
import ts from "typescript";
import { describeInChromium } from "../observe/support.js";
import { EXPECTED } from "./consumer/core.js";
import * as entries from "./consumer/entries.js";
import { ENTRIES, Project, TARBALL } from "./project.js";

const GOAL_BYTES = 16_000;
/** The core misses its goal. This keeps it from growing unnoticed. */
const CEILING_BYTES = 29_250;

const project = new Project("runtimes");
beforeAll(async () => {
  await project.install(TARBALL, "bun@1", "deno@2");
  await project.compile();
});

/** Rejects if the program imports anything from `node:`, which a browser lacks. */
async function bundle(contents: string, options?: BuildOptions): Promise<string> {
  const { outputFiles } = await build({
    stdin: { contents, resolveDir: project.folder },
    platform: "browser",
    format: "esm",
    bundle: true,
    minify: true,
    logLevel: "silent",
    ...options,
    write: false,
  });
  return outputFiles.map(({ text }) => text).join("");
}

it.each([
  ["Bun", ["bun"]],
  ["Deno, with no permission but to read the project", ["deno", "run", "--allow-read=."]],
])("the core runs flows on %s", async (_, command) => {
  expect(await project.check(command, "import/core.js")).toEqual(EXPECTED);
});

it("the entries that need no peer run on Bun, which lacks async hooks", async () => {
  expect(await project.check(["bun"], "import/entries.js")).toEqual(entries.EXPECTED);
});

it("refuses parallel work in a durable run on Bun, where it cannot tell whose a write is", async () => {
  project.write(
    "parallel.mjs",
    `import { AsyncParallelBatchNode } from "flow-nodes";
    import { durable, memoryStore } from "flow-nodes/durable";
    const batch = new AsyncParallelBatchNode().setParams([1, 2]);
    await durable(batch, { store: memoryStore() }).start("run").catch((error) => console.log(error.message));`,
  );
  expect(await project.run("bun", "parallel.mjs")).toMatch(/works in parallel.*Run it on Node/);
});

describeInChromium("in Chromium", (browser) => {
  async function check(prelude: string, imports = ""): Promise<unknown> {
    const page = await browser().newPage();
    const content = await bundle(`${imports} export { check } from "./import/core.js";`, {
      format: "iife",
      globalName: "program",
    });
    await page.addScriptTag({ content: prelude + content });
    expect(await page.evaluate("'__core-js_shared__' in globalThis")).toBe(false);
    return page.evaluate("program.check()");
  }

  it("the core runs flows", async () => {
    expect(await check("")).toEqual(EXPECTED);
  });

  it("the polyfill survives bundling, and stands in for structuredClone", async () => {
    const prelude = "delete globalThis.structuredClone;";
    await expect(check(prelude)).rejects.toThrow("flow-nodes/polyfill");
    expect(await check(prelude, 'import "flow-nodes/polyfill";')).toEqual(EXPECTED);
  });
});

/** An enum compiles to a call of a function with no name, which changes nothing outside its module. */
const callsByName = (statement: ts.Statement): boolean =>
  ts.isExpressionStatement(statement) &&
  ts.isCallExpression(statement.expression) &&
  !ts.isParenthesizedExpression(statement.expression.expression);

describe("a bundler", () => {
  it(`makes at most ${CEILING_BYTES} bytes of the whole core for a browser, minified and gzipped`, async () => {
    const { length } = gzipSync(await bundle('export * from "flow-nodes";'), { level: 9 });
    process.stderr.write(`The core is ${length} bytes, minified and gzipped.\n`);
    expect(length).toBeLessThanOrEqual(CEILING_BYTES);
  });

  it("leaves out the parts of the core that AsyncNode and AsyncFlow do not use", async () => {
    const program = 'export { AsyncFlow, AsyncNode } from "flow-nodes";';
    const { length } = gzipSync(await bundle(program), { level: 9 });
    process.stderr.write(
      `AsyncNode and AsyncFlow are ${length} bytes, minified and gzipped. The goal is ${GOAL_BYTES}.\n`,
    );
    expect(await bundle('export * from "flow-nodes";', { minify: false })).toContain("function rateLimit(");
    expect(await bundle(program, { minify: false })).not.toMatch(
      /function rateLimit\(|"SleepNode"|"BatchNode"|startPool\(step\) \{/,
    );
  });

  it("leaves out the modules of an entry that a program does not use", async () => {
    const program = 'export { toMermaid } from "flow-nodes/observe";';
    expect(await bundle(program, { platform: "node", minify: false })).not.toContain("Zoom to selection");
  });

  it.each(["workflow", "dag"])("bundles flow-nodes/%s for a browser", async (entry) => {
    expect(await bundle(`export * from "flow-nodes/${entry}";`)).toContain("export{");
  });

  it("bundles every entry for Node when no optional peer is installed", async () => {
    const program = ENTRIES.map((entry, index) => `export * as entry${index} from "${entry}";`);
    program.push('export { check } from "./import/entries.js";');
    project.write("server.cjs", await bundle(program.join("\n"), { platform: "node", format: "cjs" }));
    expect(await project.check(["node"], "server.cjs")).toEqual(entries.EXPECTED);
  });

  it("takes one copy of the core for import and require", async () => {
    const program = `import { Node } from "flow-nodes"; console.log(Node === require("flow-nodes").Node);`;
    project.write("both.mjs", await bundle(program));
    expect(await project.run("node", "both.mjs")).toBe("true");
  });

  it("is told of every module that calls a function as it loads", () => {
    const dist = join(project.folder, "node_modules/flow-nodes/dist/esm");
    const acting = readdirSync(dist, { recursive: true, encoding: "utf8" })
      .filter((path) => path.endsWith(".js") && !path.startsWith("vendor"))
      .filter((path) =>
        ts
          .createSourceFile(path, readFileSync(join(dist, path), "utf8"), ts.ScriptTarget.Latest)
          .statements.some(callsByName),
      );
    expect(acting).toContain("polyfill/index.js");
    const { sideEffects } = JSON.parse(readFileSync(join(dist, "package.json"), "utf8"));
    expect(sideEffects).toEqual(expect.arrayContaining(acting.map((path) => `./${path}`)));
  });
});
