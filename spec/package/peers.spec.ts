import { beforeAll, describe, expect, it } from "@jest/globals";
import { ENTRIES, LOADERS, manifest, pinned, Project, TARBALL } from "./project.js";
import { useServers } from "./servers.js";

const servers = useServers();
const PEERS = Object.keys(manifest.peerDependencies);
/** No entry loads these yet, so they are only installed. */
const UNUSED = ["@ai-sdk/openai"];
const ALL_WORK = Object.fromEntries(
  PEERS.filter((peer) => !UNUSED.includes(peer)).map((peer) => [peer, "works"]),
);

describe("with the optional peers that support Node 20", () => {
  const project = new Project("peers", "20.19");
  beforeAll(async () => {
    const jest = ["jest", "ts-jest", "typescript"].map(pinned);
    await project.install(TARBALL, ...PEERS.map(pinned), ...jest, "@types/jest");
    await project.compile();
  });

  it.each(LOADERS)("each peer works by %s", async (_, command, folder) => {
    expect(await project.check(command, `${folder}/peers.js`, servers)).toEqual(ALL_WORK);
  });

  it("every entry and peer works in a default CommonJS ts-jest project", async () => {
    await project.run("ts-jest", "config:init");
    project.write("tsconfig.json", {
      compilerOptions: { target: "es2022", module: "commonjs", strict: true, types: ["jest"] },
    });
    project.write(
      "library.test.ts",
      `${ENTRIES.map((entry) => `import "${entry}";`).join("\n")}
      import * as core from "./core";
      import * as entries from "./entries";
      import * as peers from "./peers";
      jest.setTimeout(120_000);
      test("core", () => expect(core.check()).resolves.toEqual(core.EXPECTED));
      test("entries", () => expect(entries.check()).resolves.toEqual(entries.EXPECTED));
      test("a durable run under fake timers", async () => {
        const { durable, memoryStore } = await import("flow-nodes/durable");
        const node = (await import("flow-nodes")).defineNode({ exec: () => 1 });
        jest.useFakeTimers();
        const started = durable(node, { store: memoryStore() }).start("job", {});
        expect((await started.finally(() => jest.useRealTimers())).output).toBe(1);
      });
      test("peers", () => expect(peers.check(${JSON.stringify(servers)})).resolves.toEqual(${JSON.stringify(ALL_WORK)}));`,
    );
    expect(await project.run("jest")).toMatch(/Tests: +4 passed, 4 total/);
  });
});

describe.each(["22", "24"])(
  "with the newest version that each peer's range allows, on Node %s",
  (version) => {
    const project = new Project(`newest-${version}`, version);
    beforeAll(async () => {
      const ranges = Object.entries(manifest.peerDependencies).map(([name, range]) => `${name}@${range}`);
      await project.install(TARBALL, ...ranges);
      await project.compile();
    });

    it.each(LOADERS.slice(0, 2))("each peer works by %s", async (_, command, folder) => {
      expect(await project.check(command, `${folder}/peers.js`, servers)).toEqual(ALL_WORK);
    });
  },
);
