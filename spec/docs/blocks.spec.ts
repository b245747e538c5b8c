import { execFile } from "node:child_process";
import {
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, it } from "@jest/globals";
import ts from "typescript";
import { ENTRIES } from "../../scripts/layout.js";
import { ROOT } from "../support/process.js";
import { MANUAL, type Block } from "./pages.js";

const TIMEOUT_MS = 60_000;
const BLOCKS = MANUAL.flatMap(({ blocks }) => blocks);
const run = promisify(execFile);

let work: string;
let program: ts.Program;

/** Each block has a folder of its own, so none sees the files that another wrote. */
const fileOf = ({ page, line }: Block): string => join(work, `${page}-${line}`, "block.ts");

// The blocks lie inside the built package, where they import it by name as a user would.
beforeAll(() => {
  work = realpathSync(mkdtempSync(join(tmpdir(), "flow-nodes-docs-")));
  copyFileSync(join(ROOT, "package.json"), join(work, "package.json"));
  for (const name of ["node_modules", "dist"]) symlinkSync(join(ROOT, name), join(work, name), "junction");
  for (const block of BLOCKS) {
    mkdirSync(dirname(fileOf(block)), { recursive: true });
    // The blank lines make line numbers in errors those of the page.
    writeFileSync(fileOf(block), "\n".repeat(block.line) + block.code);
  }
  program = ts.createProgram([...BLOCKS.map(fileOf), ...ENTRIES.map(({ source }) => join(ROOT, source))], {
    // As `tsc --init` has them.
    strict: true,
    exactOptionalPropertyTypes: true,
    noUncheckedIndexedAccess: true,
    skipLibCheck: true,
    target: ts.ScriptTarget.ES2022,
    module: ts.ModuleKind.NodeNext,
    lib: ["lib.es2023.d.ts", "lib.esnext.disposable.d.ts"],
    // The specs' build has no declarations.
    paths: Object.fromEntries(ENTRIES.map(({ name, source }) => [name, [join(ROOT, source)]])),
    types: ["node"],
    typeRoots: [join(ROOT, "node_modules/@types")],
  });
}, 4 * TIMEOUT_MS);

afterAll(() => rmSync(work, { recursive: true, force: true }));

it.each(ENTRIES.filter(({ subpath }) => subpath !== "polyfill"))(
  "the options of $name take undefined",
  ({ source }) => {
    const checker = program.getTypeChecker();
    const entry = checker.getSymbolAtLocation(
      program.getSourceFile(join(ROOT, source)) as ts.Node,
    ) as ts.Symbol;
    const options = checker.getExportsOfModule(entry).filter(({ name }) => name.endsWith("Options"));
    const refusing = options.flatMap((owner) =>
      checker
        .getPropertiesOfType(checker.getDeclaredTypeOfSymbol(owner))
        .filter(({ flags }) => flags & ts.SymbolFlags.Optional)
        .filter(
          ({ declarations }) =>
            !/^\w+\?: .*(undefined|unknown|never);$/s.test(declarations?.[0]?.getText() ?? ""),
        )
        .map(({ name }) => `${owner.name}.${name}`),
    );
    expect([options.length > 0, refusing]).toEqual([true, []]);
  },
);

describe.each(BLOCKS)("the block at $page:$line", (block) => {
  it(
    block.runs ? "compiles and runs" : "compiles",
    async () => {
      const source = program.getSourceFile(fileOf(block));
      const problems = [
        ...program.getSyntacticDiagnostics(source),
        ...program.getSemanticDiagnostics(source),
      ];
      expect(ts.formatDiagnostics(problems, ts.createCompilerHost({}))).toBe("");
      if (!block.runs) return;

      program.emit(source);
      const env = { ...process.env, LLM_URL: undefined };
      const running = run(process.execPath, ["block.js"], {
        cwd: dirname(fileOf(block)),
        env,
        timeout: TIMEOUT_MS,
      });
      running.child.stdin?.end();
      await running;
    },
    2 * TIMEOUT_MS,
  );
});
