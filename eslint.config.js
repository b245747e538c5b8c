import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

/** The folders of src that each may import. Optional parts reach the core through src/internal.ts alone. */
const CORE = ["common", "graph", "runtime", "nodes", "flows"];
const MAY_IMPORT = {
  common: [],
  graph: ["common"],
  runtime: ["common", "graph"],
  nodes: ["common", "graph", "runtime"],
  flows: ["common", "graph", "runtime", "nodes"],
  support: [],
  polyfill: [],
  workflow: ["support"],
  dag: ["support"],
  llm: ["support"],
  observe: ["support"],
  durable: ["support"],
  mcp: ["support", "llm"],
  pipeline: ["support", "llm", "observe"],
  stores: ["support", "durable"],
  cluster: ["support", "durable", "stores"],
};

/** `no-restricted-imports` would miss `import()`, so this matches the specifier of every kind of import. */
function forbid(pattern, message) {
  const selector = `[source.value=/${pattern.replaceAll("/", "\\x2F")}/]`;
  return { selector, message };
}

function importRules(files, folders, isCore) {
  const others = Object.keys(MAY_IMPORT).filter((folder) => !folders.includes(folder));
  const rules = [
    forbid(
      `^(\\.\\.?/)+(${others.join("|")})/`,
      `Imports point toward the core: here, ${folders.join(", ")}.`,
    ),
    forbid("^(flow-nodes(/|$)|(\\.\\./)+index\\.js)", "Import the module itself, not a public entry."),
  ];
  if (isCore)
    rules.push(
      forbid(
        "^(?!\\.|(async-mutex|p-retry|@standard-schema/spec)$)",
        "The core loads async-mutex and p-retry, and no more.",
      ),
    );
  return { files: [files], rules: { "no-restricted-syntax": ["error", ...rules] } };
}

export default defineConfig(
  { ignores: ["dist", "coverage", "**/node_modules"] },
  js.configs.recommended,
  typescript.configs.strict,
  {
    rules: {
      // Hooks take positional arguments, and an override often needs only the later ones.
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_", ignoreRestSiblings: true }],
    },
  },
  {
    files: ["src/**/*.ts", "examples/**/*.ts"],
    extends: [typescript.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_", ignoreRestSiblings: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      // What a hook threw, or a signal's reason, is passed on unchanged even when it is no Error.
      "@typescript-eslint/prefer-promise-reject-errors": ["error", { allowThrowingUnknown: true }],
    },
  },
  // A folder that is not in the table gets the core's rules.
  importRules("src/**/*.ts", CORE, true),
  Object.entries(MAY_IMPORT).map(([folder, others]) =>
    importRules(`src/${folder}/**/*.ts`, [folder, ...others], CORE.includes(folder)),
  ),
  // The memory store needs no peer, so it is exported with `durable`.
  importRules("src/durable/index.ts", ["durable", "stores"], false),
  // The engine's hot paths leave early with `return call()`.
  {
    files: ["src/{common,graph,runtime}/**"],
    rules: { "@typescript-eslint/no-confusing-void-expression": "off" },
  },
  { files: ["**/*.{js,cjs,mjs}"], rules: { "no-undef": "off" } },
);
