import { afterEach, beforeEach, describe, expect, it, jest } from "@jest/globals";
import {
  RunBusyError,
  StoreError,
  type Claim,
  type RunQuery,
  type Store,
  type Update,
} from "flow-nodes/durable";

/** Empty storage for one test. */
export interface Storage {
  /** A store on this storage, as one more process would have. The contract closes each that it opens. */
  open(): Store;
  remove?(): void | Promise<void>;
  /** Set this if the store's driver waits for `process.nextTick`, which Jest would fake. */
  needsNextTick?: boolean;
}

type State = NonNullable<Update["state"]>;

/** An update that sets the state of a running run of the flow "orders", but for `changes`. */
export const stateOf = (changes: Partial<State> = {}): Update => ({
  state: { status: "running", flow: "orders", wakeAt: undefined, messagesSeen: 0, ...changes },
});

/** Adds one entry under a claim of its own. */
export async function put(
  store: Store,
  id: string,
  changes?: Partial<State>,
  entry = "entry",
): Promise<void> {
  await (await store.claim(id)).append(entry, { ...stateOf(changes), release: true });
}

const range = (length: number) => Array.from({ length }, (_, index) => index);
const ODD_TEXTS = [
  "",
  "007",
  "1e3",
  "null",
  "NULL",
  " 'a' \"b\" \\u0000 ; -- {,}",
  "é 漢字 🐝 \uffff",
  "\ufeff",
];
ODD_TEXTS.push("a\0b", "a\0c", "\ud800", "\ud801", "\ufffd", '\x01"a"', "a", "\n");
ODD_TEXTS.push(
  range(3000)
    .map((index) => (index * 7919).toString(36))
    .join(""),
);

/** What `durable` needs of every store. The tests set `Date.now()`, as users' tests do. */
export function describeStoreContract(name: string, makeStorage: () => Storage | Promise<Storage>): void {
  describe(`${name}, as a store`, () => {
    let storage: Storage;
    let store: Store;
    let other: Store;
    let now: number;

    const begin = async (id: string, entry = "one"): Promise<Claim> => {
      const claim = await store.claim(id);
      await claim.append(entry, stateOf());
      return claim;
    };
    const listed = async (query?: RunQuery) => (await other.list(query)).map(({ id }) => id);
    const rowOf = async (id: string) => (await other.list({ ids: [id] }))[0];
    const logOf = async (id: string) => (await other.read(id, 0))?.entries;

    beforeEach(async () => {
      storage = await makeStorage();
      store = storage.open();
      other = storage.open();
      now = 1000;
      jest.spyOn(Date, "now").mockImplementation(() => now);
    });

    afterEach(async () => {
      jest.useRealTimers();
      jest.restoreAllMocks();
      await store.close();
      await other.close();
      await storage.remove?.();
    });

    it.each(["was never claimed", "is claimed", "was released"])(
      "has no run without an entry, if it %s",
      async (how) => {
        const claim = how === "was never claimed" ? undefined : await store.claim("job");
        if (how === "was released") await claim?.release();
        expect(claim?.run).toBeUndefined();
        expect(await other.read("job")).toBeUndefined();
        expect(await other.list()).toEqual([]);
        expect(await other.list({ ids: ["job"] })).toEqual([]);
        expect(await other.due(undefined, now, 10)).toEqual([]);
        expect(await other.send("job", "hello")).toBeUndefined();
        expect(await other.inbox("job", 0)).toEqual([]);
        expect(await other.cancel("job")).toBeUndefined();
        if (how === "is claimed") await claim?.append("one", stateOf());
        else expect(await other.delete("job")).toBe(false);
      },
    );

    it("shows each entry and its row to others at once", async () => {
      const claim = await begin("job");
      const run = {
        id: "job",
        ...stateOf().state,
        createdAt: 1000,
        updatedAt: 1000,
        entries: 1,
        messages: 0,
      };
      expect(await other.read("job")).toEqual({ run, checkpoint: undefined, entries: ["one"] });
      now = 2000;
      await claim.append("two", {});
      expect(await other.list()).toEqual([{ ...run, updatedAt: 2000, entries: 2 }]);
      await claim.release();
      expect((await other.claim("job")).run).toEqual({ ...run, updatedAt: 2000, entries: 2 });
    });

    it("keeps a state until an entry sets another", async () => {
      const claim = await begin("job");
      for (const changes of [
        { status: "queued", flow: undefined },
        { status: "paused", wakeAt: 8.64e15 - 1, messagesSeen: 2 },
        { status: "paused", wakeAt: 0 },
        { status: "running", flow: "renamed" },
        { status: "failed" },
        { status: "completed" },
      ] as const) {
        await claim.append("sets it", stateOf(changes));
        now++;
        await claim.append("leaves it", {});
        const { id, status, flow, wakeAt, messagesSeen, updatedAt } = (await rowOf("job")) ?? {};
        expect({ id, status, flow, wakeAt, messagesSeen, updatedAt }).toEqual({
          id: "job",
          ...stateOf(changes).state,
          updatedAt: now,
        });
      }
    });

    it("keeps entries in order from one claim to the next, and reads from any position", async () => {
      const entries = range(260).map(String);
      for (const part of [entries.slice(0, 250), entries.slice(250)]) {
        const claim = await begin("job", part[0]);
        for (const entry of part.slice(1)) await claim.append(entry, {});
        await claim.release();
      }
      for (const from of [0, 1, 259, 260, 300])
        expect((await other.read("job", from))?.entries).toEqual(entries.slice(from));
    });

    it("leaves a claim's row as it was when the claim was made", async () => {
      await put(store, "job");
      const claim = await store.claim("job");
      await claim.append("two", stateOf({ status: "paused" }));
      expect(claim.run).toMatchObject({ entries: 1, status: "running" });
    });

    it("reads from the latest checkpoint, unless it is given a position", async () => {
      const claim = await begin("job");
      await claim.append("two", { checkpoint: "up to two" });
      expect(await other.read("job")).toMatchObject({ checkpoint: "up to two", entries: [] });
      await claim.append("three", { checkpoint: "up to three" });
      await claim.append("four", {});
      expect(await other.read("job")).toMatchObject({ checkpoint: "up to three", entries: ["four"] });
      expect(await other.read("job", 1)).toMatchObject({
        checkpoint: undefined,
        entries: ["two", "three", "four"],
      });
    });

    it("gives back any text, as an entry, checkpoint, message, key or flow", async () => {
      for (const [index, text] of ODD_TEXTS.entries()) {
        const id = `job ${index}`;
        await (
          await store.claim(id)
        ).append(text, { ...stateOf({ flow: text }), checkpoint: text, release: true });
        await store.send("job 0", text, text);
      }
      for (const [index, text] of ODD_TEXTS.entries()) {
        const id = `job ${index}`;
        expect(await other.read(id)).toMatchObject({ run: { flow: text }, checkpoint: text });
        expect(await logOf(id)).toEqual([text]);
        expect(await listed({ flow: text })).toEqual([id]);
        expect(await other.due(text, now, 10)).toEqual([id]);
      }
      expect(await other.due(undefined, now, 10)).toEqual([]);
      expect(await other.inbox("job 0", 0)).toEqual(ODD_TEXTS);
    });

    it("takes large entries", async () => {
      const entry = "é".repeat(3_000_000);
      await Promise.all(["a", "b"].map((id) => put(store, id, {}, entry)));
      expect((await logOf("b"))?.[0] === entry).toBe(true);
    });

    it("keeps runs apart, whatever their ids", async () => {
      const ids = ["a", "A", "a ", "a:1", "a*", "%", "1", "01", "{a}", "../a", "' OR 1=1", "__proto__", "🐝"];
      ids.push('"\\', "NULL", "\ud800", "\ud801", "\ufffd", "漢".repeat(512));
      for (const id of ids) await put(store, id, {}, `of ${id}`);
      expect(await store.delete("a*")).toBe(true);
      const left = ids.filter((id) => id !== "a*");
      for (const id of left) expect(await logOf(id)).toEqual([`of ${id}`]);
      expect(await listed()).toEqual(left);
      expect(await listed({ ids })).toEqual(left);
      expect((await other.due("orders", now, 100)).sort()).toEqual(left.sort());
    });

    it("lists the runs that meet every condition, oldest first", async () => {
      const statuses = ["paused", "completed", "running", "failed"] as const;
      const runs = range(12).map((index) => ({
        id: `job ${(index * 5) % 12}`,
        status: statuses[index % 4] ?? "paused",
        flow: ["orders", "mail", undefined][index % 3],
        updatedAt: 2000 + ((index * 7) % 12),
      }));
      for (const { id } of runs) await put(store, id);
      for (const { id, status, flow, updatedAt } of runs) {
        now = updatedAt;
        await put(store, id, { status, flow });
      }
      const choices: RunQuery[][] = [
        [{ ids: ["job 3", "job 0", "job 3", "job 10", "job 1", "none"] }, { ids: [] }],
        [{ status: ["completed", "paused", "paused"] }, { status: [] }],
        [{ flow: "orders" }],
        [{ after: runs[2]?.id }],
        [{ updatedBefore: 2007 }],
        [{ limit: 2 }, { limit: 0 }],
      ];
      const queries = choices.reduce(
        (all, more) => all.flatMap((query) => [query, ...more.map((one) => ({ ...query, ...one }))]),
        [{}],
      );
      for (const query of queries) {
        const expected = runs
          .slice(query.after ? 3 : 0)
          .filter(
            (run) => (query.ids?.includes(run.id) ?? true) && (query.status?.includes(run.status) ?? true),
          )
          .filter(
            (run) =>
              (!query.flow || run.flow === query.flow) && run.updatedAt < (query.updatedBefore ?? Infinity),
          );
        expect([query, await listed(query)]).toEqual([
          query,
          expected.slice(0, query.limit).map(({ id }) => id),
        ]);
      }
      expect(await listed({ limit: Infinity })).toHaveLength(12);
      await expect(other.list({ after: "none" })).rejects.toThrow(/no run "none"/);
    });

    it("counts every entry as a change", async () => {
      const claim = await begin("job");
      now = 3000;
      await claim.append("two", {});
      expect(await listed({ updatedBefore: 3000 })).toEqual([]);
      expect(await listed({ updatedBefore: 3001 })).toEqual(["job"]);
    });

    it("pages through many runs that were written at once", async () => {
      const ids = range(1100).map(String);
      await Promise.all(ids.map((id) => put(store, id, { status: "paused", wakeAt: 5000 - Number(id) })));
      const paged: string[] = [];
      for (
        let page;
        (page = await listed({ after: paged.at(-1), updatedBefore: 2000, limit: 400 })).length > 0;
      )
        paged.push(...page);
      expect(paged).toEqual(await listed());
      expect(paged.sort()).toEqual([...ids].sort());
      expect(await other.due("orders", 5000, Infinity)).toEqual(ids.reverse());
    });

    it("gives the runs of a flow that can move, the longest due first", async () => {
      await put(store, "later", { status: "paused", wakeAt: 5001 });
      await put(store, "on time", { status: "paused", wakeAt: 5000 });
      await put(store, "early", { status: "paused", wakeAt: 500 });
      await put(store, "asking", { status: "paused" });
      await put(store, "elsewhere", { flow: "mail" });
      await put(store, "nameless", { flow: undefined });
      for (const status of ["failed", "completed"] as const) await put(store, status, { status, wakeAt: 1 });
      await store.send("failed", "hello");
      await put(store, "orphan");
      now = 6000;
      await put(store, "queued", { status: "queued" });
      expect(await other.due("orders", 5000, 10)).toEqual(["early", "orphan", "on time", "queued"]);
      expect(await other.due("orders", 5000, 2)).toEqual(["early", "orphan"]);
      expect(await other.due(undefined, 5000, 10)).toEqual(["nameless"]);
    });

    it("does not count a run as due while it is claimed", async () => {
      const claims = [await begin("a"), await begin("b")];
      await put(store, "timed", { status: "paused", wakeAt: 1 });
      await other.claim("timed");
      now++;
      await put(store, "free");
      for (const asker of [store, other]) expect(await asker.due("orders", now, 1)).toEqual(["free"]);
      await claims[1]?.release();
      expect(await other.due("orders", now, 5)).toEqual(["b", "free"]);
    });

    it("makes a paused run due until it has seen its messages, even one sent just before the pause", async () => {
      const claim = await begin("job");
      expect(await other.send("job", "early")).toBe("running");
      await claim.append("pause", { ...stateOf({ status: "paused", wakeAt: 9000 }), release: true });
      for (const time of [now, 9000]) expect(await other.due("orders", time, 5)).toEqual(["job"]);
      await put(store, "job", { status: "paused", messagesSeen: 1 });
      expect(await other.due("orders", now, 5)).toEqual([]);
      expect(await other.send("job", "late")).toBe("paused");
      expect(await store.due("orders", now, 5)).toEqual(["job"]);
      expect(await store.inbox("job", 1)).toEqual(["late"]);
    });

    it("stores each message once and each key once, however many are sent at a time", async () => {
      await put(store, "job");
      await put(store, "another");
      await store.send("another", "its own", "key 0");
      await Promise.all(
        range(20).flatMap((index) =>
          [store, other].flatMap((sender) => [
            sender.send("job", `keyed ${index}`, `key ${index}`),
            sender.send("job", "plain"),
          ]),
        ),
      );
      const expected = range(20).flatMap((index) => [`keyed ${index}`, "plain", "plain"]);
      expect((await other.inbox("job", 0)).sort()).toEqual(expected.sort());
      expect(await rowOf("job")).toMatchObject({ messages: 60 });
    });

    it.each(["completed", "cancelled"] as const)("leaves a %s run as it is", async (status) => {
      await put(store, "job", { status: status === "completed" ? status : "failed" });
      await store.cancel("job");
      now++;
      expect(await other.send("job", "hello")).toBe(status);
      expect(await other.cancel("job")).toBe(status);
      expect(await other.inbox("job", 0)).toEqual([]);
      expect(await rowOf("job")).toMatchObject({ status, messages: 0, updatedAt: 1000 });
    });

    it("knows the keys of a run that is over", async () => {
      const claim = await begin("job");
      await other.send("job", "hello", "first");
      await claim.append("end", { ...stateOf({ status: "completed" }), release: true });
      expect(await other.send("job", "hello", "first")).toBe("known");
      expect(await other.send("job", "hello", "second")).toBe("completed");
      expect(await other.inbox("job", 0)).toEqual(["hello"]);
    });

    it("cancels a run under its claim, for good", async () => {
      const claim = await begin("job");
      await claim.append("two", stateOf({ status: "paused", wakeAt: 1 }));
      now = 2000;
      expect(await other.cancel("job")).toBe("paused");
      await expect(claim.append("late", {})).rejects.toThrow(StoreError);
      expect(await other.due("orders", now, 5)).toEqual([]);
      const next = await store.claim("job");
      expect(next.run).toMatchObject({ status: "cancelled", wakeAt: undefined, updatedAt: 2000 });
      await claim.release();
      await expect(other.claim("job")).rejects.toThrow(RunBusyError);
      await expect(next.append("revived", stateOf())).rejects.toThrow(StoreError);
      await next.release();
      expect(await logOf("job")).toEqual(["one", "two"]);
      expect(await listed({ status: ["cancelled"] })).toEqual(["job"]);
    });

    it("lets either a cancel or a last entry win, and tells both", async () => {
      const races = range(20).map(async (index) => {
        const claim = await begin(`job ${index}`);
        const [end, was] = await Promise.all([
          claim.append("end", { ...stateOf({ status: "completed" }), release: true }).then(
            () => "stored",
            () => "refused",
          ),
          other.cancel(`job ${index}`),
        ]);
        const row = await rowOf(`job ${index}`);
        return `${end} ${was} ${row?.status} ${row?.entries}`;
      });
      for (const outcome of await Promise.all(races))
        expect(["stored completed completed 2", "refused running cancelled 1"]).toContain(outcome);
    });

    it("refuses to claim or delete a claimed run, and only that run", async () => {
      await begin("job");
      await (await store.claim("released")).release();
      for (const rival of [store, other]) {
        await expect(rival.claim("job")).rejects.toThrow(RunBusyError);
        await expect(rival.delete("job")).rejects.toThrow(RunBusyError);
      }
      expect((await other.claim("another")).run).toBeUndefined();
    });

    it("grants one of many claims that are made at once", async () => {
      const tries = await Promise.allSettled(
        range(10).map((index) => (index % 2 ? store : other).claim("job")),
      );
      const refusals = tries.filter((outcome) => outcome.status === "rejected");
      expect(refusals.map(({ reason }) => reason instanceof RunBusyError)).toEqual(range(9).map(() => true));
    });

    it.each(["by itself", "with an entry"])(
      "refuses the writes of a claim that was released %s",
      async (how) => {
        const stale = await begin("job");
        await stale.append("two", { release: how === "with an entry" });
        if (how === "by itself") await stale.release();
        await expect(stale.append("late", {})).rejects.toThrow(StoreError);
        await begin("job", "three");
        await expect(stale.append("late", stateOf({ status: "failed" }))).rejects.toThrow(StoreError);
        await stale.release();
        await expect(other.claim("job")).rejects.toThrow(RunBusyError);
        expect(await other.read("job")).toMatchObject({
          run: { status: "running" },
          entries: ["one", "two", "three"],
        });
      },
    );

    it("fails only the refused one of writes that are made at once", async () => {
      const claims = await Promise.all(["a", "b", "c"].map((id) => begin(id)));
      await other.cancel("b");
      const outcomes = await Promise.allSettled(claims.map((claim) => claim.append("two", {})));
      expect(outcomes.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled"]);
    });

    it("deletes a listed run only if it has neither gone on nor been replaced", async () => {
      const listed = async () => (await store.list({ ids: ["job"] }))[0];
      await put(store, "job");
      const first = await listed();
      await put(store, "job");
      expect(await other.delete("job", first)).toBe(false);
      expect(await other.delete("job", await listed())).toBe(true);
      now = 2000;
      await put(store, "job");
      expect([await other.delete("job", first), (await listed())?.entries]).toEqual([false, 1]);
    });

    it("keeps a run that was cancelled after it was listed", async () => {
      await put(store, "job", { status: "failed" });
      const [failed] = await store.list();
      await store.cancel("job");
      const [cancelled] = await store.list();
      expect([await store.delete("job", failed), await store.delete("job", cancelled)]).toEqual([
        false,
        true,
      ]);
    });

    it("deletes a run whole, so that its id starts afresh", async () => {
      const stale = await begin("job");
      await stale.append("two", { checkpoint: "old" });
      await store.send("job", "old", "key");
      await put(store, "later");
      await other.cancel("job");
      expect(await other.delete("job")).toBe(true);
      expect(await store.read("job")).toBeUndefined();
      expect(await store.inbox("job", 0)).toEqual([]);
      now = 2000;
      await begin("job", "new");
      await expect(stale.append("late", {})).rejects.toThrow(StoreError);
      await store.send("job", "new", "key");
      expect(await other.read("job")).toMatchObject({
        run: { createdAt: 2000, messages: 1 },
        checkpoint: undefined,
        entries: ["new"],
      });
      expect(await other.inbox("job", 0)).toEqual(["new"]);
      expect(await listed()).toEqual(["later", "job"]);
    });

    it("works while timers are faked, and a claim outlasts a leap of the clock", async () => {
      jest.restoreAllMocks();
      jest.useFakeTimers({ now: 5000, doNotFake: storage.needsNextTick ? ["nextTick"] : [] });
      const claim = await begin("job");
      jest.advanceTimersByTime(1e9);
      await expect(other.claim("job")).rejects.toThrow(RunBusyError);
      await claim.append("two", { release: true });
      expect(await rowOf("job")).toMatchObject({ createdAt: 5000, updatedAt: 1e9 + 5000 });
    });
  });
}
