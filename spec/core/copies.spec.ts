import { join } from "node:path";
import { expect, it } from "@jest/globals";
import { buildSync } from "esbuild";
import * as ours from "flow-nodes";
import { failureOf, raise, settle } from "../support/async.js";
import { asyncNode, make, syncNode } from "../support/nodes.js";
import { ROOT } from "../support/process.js";

// A second copy of the package, minified as in an application's bundle.
const [bundle] = buildSync({
  entryPoints: [join(ROOT, "dist/esm/index.js")],
  bundle: true,
  minify: true,
  globalName: "copy",
  write: false,
}).outputFiles;
const theirs: typeof ours = new Function(`${bundle.text}; return copy;`)();

it("keeps the name of every class when minified", () => {
  const classes = Object.entries(theirs).filter(([name]) => /^[A-Z][a-z]/.test(name));
  expect(classes.length).toBeGreaterThan(15);
  expect(classes.map(([, value]) => (value as () => void).name)).toEqual(classes.map(([name]) => name));
});

it("knows each error of another copy for its own class alone", () => {
  const names = ["PermanentError", "UsageError", "TimeoutError", "ListenerError"] as const;
  for (const name of names) {
    const error = new theirs[name]("no", undefined);
    expect(theirs[name]).not.toBe(ours[name]);
    expect(names.filter((other) => error instanceof ours[other])).toEqual([name]);
    expect(error).toBeInstanceOf(ours.FlowError);
  }
  class Declined extends ours.PermanentError {}
  expect(
    [new Declined(), new theirs.PermanentError(), null].map((error) => error instanceof Declined),
  ).toEqual([true, false, false]);
});

it("retries neither a PermanentError nor a UsageError of another copy", async () => {
  const run = (error: Error) =>
    asyncNode(
      "a",
      { exec: () => raise(error), execFallback: (_p, _e, ctx) => ctx.attempt },
      { maxAttempts: 3 },
    ).run();
  expect(await run(new theirs.PermanentError())).toBe(1);
  expect((await failureOf(run(new theirs.UsageError()))).attempts).toBe(1);
});

it("does not wrap another copy's NodeError again", async () => {
  const inner = make(theirs.AsyncNode, "inner", { exec: () => raise("no") });
  expect(await failureOf(asyncNode("outer", { exec: () => inner.run() }).run())).toMatchObject({
    node: "inner",
    cause: "no",
  });
});

it("honours another copy's goto, END and share", () => {
  const cache = theirs.share({});
  const a = syncNode("a", { post: (_shared, params) => theirs.goto("stop", params) });
  const result = new ours.Flow(a.route({ stop: theirs.END })).run({}, { params: { cache } });
  expect((result as { cache: object }).cache).toBe(cache);
});

it("has one mutex for an object that runs of both copies write", async () => {
  const post = async (account: { balance: number }) => {
    const { balance } = account;
    await settle(2);
    account.balance = balance + 1;
  };
  const account = { balance: 0 };
  const nodes = [ours, theirs, theirs, ours].map((copy) => make(copy.AsyncNode, "deposit", { post }));
  await Promise.all(nodes.map((node) => node.run(account)));
  expect(account.balance).toBe(4);
});

it("names the cause when it is given another copy's node or ctx", async () => {
  expect(() => new ours.Flow(new theirs.Node())).toThrow("copy of flow-nodes");
  const outer = asyncNode("outer", { exec: (_, ctx) => new theirs.Node().run({}, { parent: ctx }) });
  expect((await failureOf(outer.run())).message).toContain("copy of flow-nodes");
});
