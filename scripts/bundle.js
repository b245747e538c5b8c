// One Rollup pass makes the JavaScript of a format: the core as one module, and a module for each other source.
import { join, relative, sep } from "node:path";
import { rollup } from "rollup";
import { typescript } from "./compile.js";
import { APART, CORE, ENTRIES, readJson, ROOT } from "./layout.js";
import { isEsmOnly, vendor } from "./vendor.js";

/** Its install script refuses npm, so it cannot be a dependency of ours. */
const POLYFILL = "structured-clone-polyfill";

/** Writes dist/esm or dist/cjs. */
export async function bundle(format) {
  const esmOnly =
    format === "cjs" ? Object.keys(readJson("package.json").dependencies).filter(isEsmOnly) : [];
  const build = await rollup({
    input: Object.fromEntries(ENTRIES.map(({ output, source }) => [output, join(ROOT, source)])),
    plugins: [vendor([POLYFILL, ...esmOnly]), typescript, format === "esm" && forBundlers],
    // Code ships as it was written, so that coverage counts what nothing calls.
    treeshake: false,
    onwarn({ code, message }) {
      // `npm run check:circles` reports these.
      if (!code.startsWith("CIRCULAR_")) throw new Error(message);
    },
  });
  await build.write({
    format,
    dir: join(ROOT, "dist", format),
    manualChunks: chunkOf,
    onlyExplicitManualChunks: true,
    chunkFileNames: "[name].js",
    hoistTransitiveImports: false,
    minifyInternalExports: false,
    generatedCode: "es2015",
    // For the specs' stack traces and coverage. The maps are not published.
    sourcemap: format === "esm" && "hidden",
    // `require` is all that Jest can load in a CommonJS project.
    dynamicImportInCjs: false,
    interop: "auto",
    esModule: true,
    exports: "named",
  });
}

function chunkOf(id, { getModuleInfo }) {
  if (getModuleInfo(id).isEntry) return undefined;
  const path = relative(join(ROOT, "src"), id).replaceAll(sep, "/");
  if (!CORE.some((part) => path.startsWith(part))) return path.slice(0, -".ts".length);
  return Object.keys(APART).find((name) => APART[name].includes(path)) ?? "core";
}

/** What users' bundlers need of the ES modules. */
const forBundlers = {
  name: "for bundlers",
  // A bundler stops at a package that is not installed, such as an optional peer, unless its import is in a `try`.
  renderDynamicImport: ({ targetChunk }) =>
    targetChunk
      ? null
      : {
          left: "(async () => { try { return await import(",
          right: "); } catch (error) { throw error; } })()",
        },
  // A bundler may drop any unused module but the entries and those that run a statement as they load.
  generateBundle(_options, files) {
    const acts = (id) => this.getModuleInfo(id).ast.body.some(({ type }) => !type.endsWith("Declaration"));
    const sideEffects = Object.values(files)
      .filter(({ isEntry, moduleIds }) => isEntry || moduleIds?.some(acts))
      .map(({ fileName }) => `./${fileName}`);
    const source = JSON.stringify({ type: "module", sideEffects }, null, 2);
    this.emitFile({ type: "asset", fileName: "package.json", source });
  },
};
