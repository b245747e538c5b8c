import { describe, expect, it } from "@jest/globals";
import type { Wirable } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { asyncNode } from "../support/nodes.js";
import { equalRuns, pages, payments, timed } from "./changing.js";
import { leftAfter, refusalOf } from "./left.js";
import { build } from "./logs.js";
import { params } from "./programs.js";

/** Such a run, and the call that goes on with it. */
async function resumable(...where: Parameters<typeof leftAfter>) {
  const left = await leftAfter(...where);
  const go = async (unmatched?: Record<string, "same" | "new">, flow?: Wirable) => {
    const runs = left.under(flow ?? build(left.log, left.watch, 0)[0], unmatched);
    return (await runs.start("job", undefined, { params })).shared;
  };
  return { ...left, go };
}

describe("a batch of format 1 whose items carry ids that prep makes", () => {
  it.each([1, 2, 3, 4])(
    "goes on by position after %i of them, whose results keep the old ids",
    async (count) => {
      const { go, calls, log } = await resumable("ids in items", "work", count);
      const [numbers, results] = (await go()).notes as [number[], { item: { n: number; id: string } }[]];
      expect(calls).toEqual(["Pay[0]", "Pay[1]", "Pay[2]", "Pay[3]"].slice(count));
      expect([numbers, results.map(({ item }) => item.n)]).toEqual([
        [0, 1, 2, 3],
        [0, 1, 2, 3],
      ]);
      expect(results.filter(({ item }) => log.end.includes(item.id))).toHaveLength(count);
    },
  );

  it.each<[string, Parameters<typeof payments>[1]]>([
    ["reads", (items) => items.map(({ id }) => id)],
    ["stores", (items) => items],
  ])("asks before post %s an id that a finished item did not have", async (_, read) => {
    const { go, watch, calls } = await resumable("ids in items", "work", 2);
    await expect(go(undefined, payments(watch, read))).rejects.toThrow(
      /whose "id" may have been different.*"Pay": "same"/,
    );
    expect((await go({ Pay: "same" }, payments(watch, read))).notes[0]).toHaveLength(4);
    expect(calls).toEqual(["Pay[2]", "Pay[3]"]);
  });

  it("asks if the list is not one that the run holds, since it may have moved on", async () => {
    const { go, watch, store, calls } = await resumable("ids in items", "work", 2);
    const outside = payments(
      watch,
      () => 0,
      () => [2, 3, 4, 5].map((n) => ({ n, id: String(n) })),
    );
    expect(await refusalOf(store, () => go(undefined, outside))).toMatch("no longer gives 4 of its items");
    expect(calls).toEqual([]);
  });

  it("repeats no finished pass", async () => {
    const { go, calls } = await resumable("ids in passes", "failed");
    expect([(await go()).notes, calls]).toEqual([
      [0, 1, 2, 3],
      ["Main[2]/Pay", "Main[3]/Pay"],
    ]);
  });

  it("goes by the last list, where release 0.1 had started over itself", async () => {
    const { go, calls } = await resumable("ids in passes", "step", 10);
    expect([(await go()).notes, calls]).toEqual([[0, 1, 0, 1, 2, 3], ["Main[7]/Pay"]]);
  });

  it("asks before a half-done pass goes on with another id", async () => {
    const { go, store, calls } = await resumable("ids in passes", "step", 3);
    expect(await refusalOf(store, go)).toMatch('Main[1] is half done with an item, whose "id"');
    expect([(await go({ Main: "same" })).notes, calls]).toEqual([
      [0, 1, 2, 3],
      ["Main[2]/Pay", "Main[3]/Pay"],
    ]);
  });
});

describe("a node of format 1 that stopped between exec and post", () => {
  it("gets a short prepared value back", async () => {
    const { go, calls } = await resumable("a time as the prepared value", "work");
    expect([(await go()).notes, calls]).toEqual([[true], []]);
  });

  it.each([
    ["same", [false], []],
    ["new", [true], ["Pay"]],
  ] as const)("asks if prep gives another value, which is %s", async (word, notes, repeated) => {
    const { go, calls } = await resumable("an id in a prepared value", "work");
    await expect(go()).rejects.toThrow("its prep now gives another value");
    expect([(await go({ Pay: word })).notes, calls]).toEqual([notes, repeated]);
  });
});

describe("a hook of format 1 that goes by the state", () => {
  it.each([
    ["leaves out the applied call", true, "new"],
    ["makes all calls again", false, "same"],
  ] as const)("applies each locked call of a loop once if it %s", async (_, skipsDone, word) => {
    const { go } = await resumable("locks in a loop", "lock");
    await expect(go(undefined, pages(skipsDone))).rejects.toThrow(`unmatched: { "Main/Work": "${word}" }`);
    expect((await go({ "Main/Work": word }, pages(skipsDone))).notes).toEqual(["a", "b", "c"]);
  });

  it("does not take its only locked call for another that it now leaves out", async () => {
    const { go } = await resumable("one lock or the other", "lock");
    await expect(go()).rejects.toThrow("may or may not be it");
    expect(await go({ "Main/Work": "new" })).toMatchObject({ total: 1, notes: ["closed"] });
  });

  it.each([
    ["ids in inner runs", "same", 2, ["Caller/Inner@2"]],
    ["equal inner runs for what is left", "new", 3, ["Caller/Inner@2", "Caller/Inner@3"]],
  ] as const)("neither repeats nor loses one of its %s", async (program, word, total, paths) => {
    const { go, calls } = await resumable(program, "step");
    await expect(go()).rejects.toThrow("may or may not be Caller/Inner.");
    expect([(await go({ Caller: word })).total, calls]).toEqual([total, paths]);
  });

  it.each([
    ["half done", 1, true, "new"],
    ["finished", 3, true, "new"],
    ["half done", 1, false, "same"],
    ["finished", 3, false, "same"],
  ] as const)(
    "asks if a run with a key is the only equal one, which is %s",
    async (_, steps, skips, word) => {
      const { go, watch } = await resumable("equal inner runs with an input", "step", steps);
      const flow = equalRuns(watch, { skips });
      await expect(go(undefined, flow)).rejects.toThrow(`"Caller": "${word}"`);
      expect(await go({ Caller: word }, flow)).toMatchObject({
        total: 3,
        notes: ["Caller/Inner/End", "Caller/Inner@2/End", "Caller/Inner@3/End"],
      });
    },
  );

  it("does not take a run without a key for the first of several equal ones", async () => {
    const { go, watch } = await resumable("equal inner runs with an input", "step", 6);
    const flow = equalRuns(watch, { hasKeys: false });
    await expect(go(undefined, flow)).rejects.toThrow("may or may not be Caller/Inner.");
    expect((await go({ Caller: "new" }, flow)).total).toBe(3);
  });

  it.each([
    ["inner runs for what has not begun, in a second attempt", "Caller", ["Caller/Inner@2/End"]],
    ["an inner run for what has not begun, in a prep", "Main", []],
  ])("asks before it gives up a half-done run: %s", async (program, step, notes) => {
    const { go } = await resumable(program, "step");
    await expect(go()).rejects.toThrow(`has not started the half-done run ${step}/Inner again`);
    expect((await go({ [step]: "new" })).notes).toEqual(notes);
  });
});

describe("a hook of format 1 that makes the same calls again", () => {
  it("goes on after its only locked call", async () => {
    const { go } = await resumable("one lock", "lock");
    expect((await go()).notes).toEqual(["a"]);
  });

  it.each([2, 3, 4, 5, 6, 7])("owes nothing to a run of an earlier attempt, after step %i", async (steps) => {
    const { go } = await resumable("an inner run that fails midway, and a second attempt", "step", steps);
    expect(await go()).toMatchObject({ total: 3, notes: ["Caller/Inner@2/End", "Caller/Inner@3/End"] });
  });
});

it("gives an open flow's post the time that its prep reads on resuming, as release 0.1 did", async () => {
  const { go } = await resumable("a flow's prep that reads the clock", "step");
  const later = timed(() => 2);
  expect((await go(undefined, later)).notes).toEqual([2]);
});

it("refuses any other word in the option unmatched", () => {
  const options = { store: memoryStore(), unmatched: { Pay: "old" } };
  expect(() => durable(asyncNode("Pay"), options as never)).toThrow('each "same" or "new"');
});
