import { expect, it } from "@jest/globals";
import { durable } from "flow-nodes/durable";
import { build, type OldLog } from "../format-1/logs.js";
import { params } from "../format-1/programs.js";
import { logs, storeWith } from "../format-1/stored.js";
import { settle } from "../support/async.js";
import { chain, runsOf, step, work } from "./support.js";

it("has a run that died under release 0.1 taken up by its own flow's worker alone", async () => {
  const log = logs.find(({ program }) => program === "order") as OldLog;
  const store = await storeWith(log.entries.slice(0, 2));
  const before = await store.read("job", 0);
  const errors: unknown[] = [];
  const others = runsOf(chain(step("Take")), { store });
  const other = work(others, { onError: (error) => errors.push(error) });
  await settle(20);
  await other.close();
  await expect(others.fork("job", "fork")).rejects.toThrow(/flow|graph/);
  expect([before?.run.status, await store.read("job", 0), errors]).toEqual(["running", before, []]);

  const runs = durable(build(log, () => undefined, 0)[0] as never, { store });
  work(runs, { params });
  expect(await runs.wait("job")).toMatchObject({
    status: "paused",
    questions: [{ question: { about: "Price" } }],
  });
});

it("has an ended run of release 0.1 pruned by its own flow alone", async () => {
  const log = logs.find(({ program }) => program === "order") as OldLog;
  const store = await storeWith(log.entries.slice(0, 2));
  await store.cancel("job");
  const before = new Date(Date.now() + 1000);
  expect(await runsOf(chain(step("Take")), { store }).prune({ before })).toBe(0);
  expect(await durable(build(log, () => undefined, 0)[0] as never, { store }).prune({ before })).toBe(1);
});
