// Compiles the programs that specs start, once for all: a loader adds a thread and a tenth of a second to each.
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { compile } from "../../scripts/compile.js";
import { ROOT } from "../../scripts/layout.js";
import { tuneWorkers } from "./engine.js";

function* sourcesIn(folder) {
  for (const entry of readdirSync(join(ROOT, folder), { withFileTypes: true })) {
    const path = join(folder, entry.name);
    if (entry.isDirectory() && entry.name !== "node_modules") yield* sourcesIn(path);
    else if (/(?<!\.spec|\.d)\.ts$/.test(path)) yield path;
  }
}

/** Inside the package, they find `flow-nodes` as a user's program does: in the build. */
export default function setUp() {
  // No spec leaves this machine, and reading these certificates triples the time that Node takes to start.
  delete process.env.NODE_EXTRA_CA_CERTS;
  tuneWorkers();
  for (const path of [...sourcesIn("examples"), ...sourcesIn("spec")]) {
    const [source, output] = [join(ROOT, path), join(ROOT, "dist/programs", path.replace(/ts$/, "js"))];
    const { code } = compile(readFileSync(source, "utf8"), source, { sourceMaps: false });
    mkdirSync(dirname(output), { recursive: true });
    // So that each finds the files beside its source.
    writeFileSync(output, code.replaceAll("import.meta.url", JSON.stringify(pathToFileURL(source))));
  }
}
