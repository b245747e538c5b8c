import { buildSync } from "esbuild";
import { ROOT } from "../support/process.js";

/** Joins a program and its imports into one file for `startProgram`, which halves the cost of each start. */
export function bundle(file: string): string {
  const compiled = file.replace(/^(.*)\.ts$/, "dist/programs/$1");
  const outfile = `${compiled}.bundle.js`;
  buildSync({
    absWorkingDir: ROOT,
    entryPoints: [`${compiled}.js`],
    outfile,
    bundle: true,
    platform: "node",
    format: "esm",
    external: ["libsql"],
    // Without the project's paths, `flow-nodes` is the build.
    tsconfigRaw: {},
    banner: { js: 'const require = (await import("node:module")).createRequire(import.meta.url);' },
    logLevel: "error",
  });
  return outfile;
}
