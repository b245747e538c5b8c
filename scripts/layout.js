// Where the package's parts are, for the build, the specs and the API reference.
import { readFileSync } from "node:fs";
import { join, posix } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = fileURLToPath(new URL("..", import.meta.url));

export const readJson = (...path) => JSON.parse(readFileSync(join(ROOT, ...path), "utf8"));

/** These parts of src ship as one module: V8 loads an import on every use, but not a constant of the same module. */
export const CORE = ["common/", "graph/", "runtime/", "nodes/", "flows/"];
/** These ship in other modules, so that a bundler can leave them out. */
export const APART = {
  waits: ["nodes/wait-nodes.ts", "common/schema.ts"],
  batches: [
    "nodes/batch-nodes.ts",
    "flows/batch-flows.ts",
    "runtime/pool.ts",
    "runtime/item.ts",
    "runtime/guest.ts",
  ],
};

/**
 * What users may import, from the table in tsconfig.entries.json. Run `npm run exports` after a name there changes.
 * `module` is the source's path in src and `output` the built file's path in each format, both with no extension.
 */
export const ENTRIES = Object.entries(readJson("tsconfig.entries.json").compilerOptions.paths).map(
  ([name, [source]]) => {
    const subpath = posix.relative("flow-nodes", name);
    const module = posix.relative("src", source).slice(0, -".ts".length);
    return { name, subpath, source, module, output: posix.join(subpath, "index") };
  },
);

/** The fields of package.json that lead to the entries. */
export const ENTRY_FIELDS = { exports: {}, typesVersions: { "*": {} } };
for (const { subpath, output } of ENTRIES) {
  ENTRY_FIELDS.exports[subpath ? `./${subpath}` : "."] = {
    module: `./dist/esm/${output}.js`,
    import: `./dist/esm/${output}.js`,
    "module-sync": `./dist/cjs/${output}.sync.js`,
    require: `./dist/cjs/${output}.js`,
  };
  if (subpath) ENTRY_FIELDS.typesVersions["*"][subpath] = [`./dist/cjs/${output}.d.ts`];
}
ENTRY_FIELDS.exports["./package.json"] = "./package.json";
