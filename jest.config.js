import { existsSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { CORE, ENTRIES, ROOT } from "./scripts/layout.js";

const coreFolders = CORE.filter((part) => part.endsWith("/") && existsSync(join(ROOT, "src", part)));

// The specs run the built library, which `npm test` first brings up to date.
export default {
  roots: ["<rootDir>/spec", "<rootDir>/dist/esm"],
  testMatch: ["**/*.spec.ts"],
  globalSetup: "<rootDir>/spec/support/programs.js",
  testEnvironment: "<rootDir>/spec/support/environment.js",
  // `npm run test:package` runs these.
  testPathIgnorePatterns: ["<rootDir>/spec/package/", "<rootDir>/spec/llm/next-majors"],
  modulePathIgnorePatterns: ["<rootDir>/spec/bench"],
  extensionsToTreatAsEsm: [".ts"],
  transform: { "\\.ts$|/dist/esm/(?!vendor/).+\\.js$": "<rootDir>/spec/support/transformer.js" },
  moduleNameMapper: {
    ...Object.fromEntries(
      ENTRIES.map(({ name, output }) => [`^${name}$`, `<rootDir>/dist/esm/${output}.js`]),
    ),
    "^structured-clone-polyfill$": "<rootDir>/dist/esm/vendor/structured-clone-polyfill.js",
    "^(\\.{1,2}/.*)\\.js$": "$1",
  },
  // Source maps lead these back to src.
  collectCoverageFrom: ["dist/esm/**/*.js", "!dist/esm/vendor/**"],
  coverageReporters: ["text", ["text", { file: "coverage.txt" }], "lcov"],
  coverageThreshold: {
    global: {},
    ...Object.fromEntries(coreFolders.map((folder) => [`./src/${folder}`, { lines: 95, branches: 95 }])),
  },
  // Many specs only wait for a timer or a process.
  maxWorkers: Math.min(2 * availableParallelism(), 8),
  // Node never frees a spec's ES modules, and collecting round them slows the later ones.
  workerIdleMemoryLimit: "800MB",
  testTimeout: 30_000,
};
