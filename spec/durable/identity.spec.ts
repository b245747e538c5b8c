import { describe, expect, it } from "@jest/globals";
import { AsyncBatchNode, AsyncFlow, AsyncNode, AsyncParallelBatchNode, type Wirable } from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { gate, settle } from "../support/async.js";
import { asyncNode, make } from "../support/nodes.js";
import { afterEveryCut } from "./interrupt.js";

type Row = { id: number; tags: string[] };

const makeRows = (): Row[] => [1, 2, 3].map((id) => ({ id, tags: [] }));

async function expectAfterEveryCut(makeFlow: () => Wirable, expected: unknown): Promise<void> {
  for (const { output } of await afterEveryCut(makeFlow, () => ({}))) expect(output).toEqual(expected);
}

describe("a reused result that holds what prep made", () => {
  it("is found among the items", () =>
    expectAfterEveryCut(
      () =>
        make<AsyncNode>(AsyncBatchNode, "Filter", {
          prep: makeRows,
          exec: (row: Row) => (row.id === 2 ? null : row),
          post: (_, rows, kept) => (rows as Row[]).map((row) => (kept as unknown[]).includes(row)),
        }),
      [true, false, true],
    ));

  it("is found deep in a node's prepared value, with what is inside it", () =>
    expectAfterEveryCut(
      () =>
        asyncNode("Pick", {
          prep: () => new Map([["rows", makeRows()]]),
          exec: (tables: Map<string, Row[]>) => {
            const best = tables.get("rows")?.[1];
            return { best, tags: best?.tags };
          },
          post(_, tables, result) {
            const { best, tags } = result as { best: Row; tags: string[] };
            tags.push("best");
            const rows = (tables as Map<string, Row[]>).get("rows");
            return [rows?.indexOf(best), rows?.[1]];
          },
        }),
      [1, { id: 2, tags: ["best"] }],
    ));

  it("is found in a field that holds the items", () =>
    expectAfterEveryCut(
      () =>
        make<AsyncNode>(AsyncBatchNode, "Rank", {
          prep() {
            return (this.rows = makeRows());
          },
          exec: (row: Row) => ({ row }),
          post(_, __, results) {
            for (const { row } of results as { row: Row }[]) row.id *= 10;
            return this.rows;
          },
        }),
      [10, 20, 30].map((id) => ({ id, tags: [] })),
    ));

  it("is the item still if exec has changed that", () =>
    expectAfterEveryCut(
      () =>
        make<AsyncNode>(AsyncBatchNode, "Tag", {
          prep: makeRows,
          exec: (row: Row) => (row.tags.push("exec"), row),
          post(_, rows, results) {
            for (const row of results as Row[]) row.id *= 10;
            return rows;
          },
        }),
      [10, 20, 30].map((id) => ({ id, tags: ["exec"] })),
    ));
});

describe("post sees, after any interruption, what exec did to", () => {
  it("params", () =>
    expectAfterEveryCut(
      () =>
        asyncNode("Note", {
          prep: () => 1,
          exec: (_, ctx) => void (ctx.params.note = 5),
          post: (_, __, ___, ctx) => [ctx.params.note],
        }),
      [5],
    ));

  it("the input", () =>
    expectAfterEveryCut(() => {
      const first = asyncNode("First", { exec: () => [] });
      first.next(
        asyncNode("Add", {
          exec: (_, ctx) => (ctx.input as number[]).push(5),
          post: (_, __, ___, ctx) => ctx.input,
        }),
      );
      return new AsyncFlow(first);
    }, [5]));
});

describe("what the items of a batch did comes back after any interruption, in", () => {
  const noting = (Base: unknown, hooks: Parameters<typeof make>[2]) =>
    make<AsyncNode>(Base as typeof AsyncBatchNode, "Note", { prep: () => [1, 2, 3, 4], ...hooks });

  it.each([AsyncBatchNode, AsyncParallelBatchNode])("the params of an %p", (Base) =>
    expectAfterEveryCut(
      () =>
        noting(Base, {
          exec(item: number, ctx) {
            const write = () => item % 2 === 0 && (ctx.params.even as number[]).push(item);
            return Base === AsyncBatchNode ? write() : ctx.lock(write);
          },
          post: (_, __, ___, ctx) => ctx.params.even,
        }).setParams({ even: [] }),
      [2, 4],
    ),
  );

  it("the params that a later node reads, also from a fallback", () =>
    expectAfterEveryCut(() => {
      const batch = noting(AsyncBatchNode, {
        exec: (item: number) => (item === 2 ? Promise.reject(new Error("no")) : item),
        execFallback: (item, _error, ctx) => (ctx.params.failed = item),
      });
      batch.next(asyncNode("Read", { exec: (_, ctx) => [ctx.params.failed] }));
      return new AsyncFlow(batch);
    }, [2]));

  it("large params", () =>
    expectAfterEveryCut(
      () =>
        noting(AsyncBatchNode, {
          exec: (item: number, ctx) => ((ctx.params.slots as number[])[item] = item),
          post: (_, __, ___, ctx) => (ctx.params.slots as number[]).slice(0, 6),
        }).setParams({ slots: new Array(20_000).fill(0) }),
      [0, 1, 2, 3, 4, 0],
    ));

  it("the input", () =>
    expectAfterEveryCut(() => {
      const first = asyncNode("First", { exec: () => [] });
      first.next(
        noting(AsyncBatchNode, {
          exec: (item, ctx) => (ctx.input as unknown[]).push(item),
          post: (_, __, ___, ctx) => ctx.input,
        }),
      );
      return new AsyncFlow(first);
    }, [1, 2, 3, 4]));
});

it("does not repeat items that come from params and change only themselves", async () => {
  const ran: number[] = [];
  const tag = make<AsyncNode>(AsyncBatchNode, "Tag", {
    prep: (_, ctx) => ctx.params.rows,
    exec(row: Row, ctx) {
      if (ran.push(row.id) === 3) throw new Error("down");
      row.tags.push(ctx.params.tag as string);
    },
    post: (_, __, ___, ctx) => ctx.params.rows,
  }).setParams({ rows: makeRows(), tag: "seen" });
  const runs = durable(tag, { store: memoryStore() });
  await expect(runs.start("job", {})).rejects.toThrow("down");
  expect((await runs.start("job")).output).toEqual([1, 2, 3].map((id) => ({ id, tags: ["seen"] })));
  expect(ran).toEqual([1, 2, 3, 3]);
});

it("brings back what one exec did to both its prepared value and params", () =>
  expectAfterEveryCut(
    () =>
      asyncNode("Both", {
        prep: () => [],
        exec: (list: number[], ctx) => list.push((ctx.params.note = 5)),
        post: (_, list, __, ctx) => [list, ctx.params.note],
      }),
    [[5], 5],
  ));

it("brings back what exec did to a part of params that prep handed it in a wrapper", () =>
  expectAfterEveryCut(
    () =>
      asyncNode("Wrapped", {
        prep: (_, ctx) => ({ notes: ctx.params.notes }),
        exec: ({ notes }: { notes: number[] }) => notes.push(5),
        post: (_, __, ___, ctx) => ctx.params.notes,
      }).setParams({ notes: [] }),
    [5],
  ));

it("does not repeat items that fill a cache in params, nor undo another branch's later param", async () => {
  const ran: number[] = [];
  const [noted, changed] = [gate(), gate()];
  const start = asyncNode("Start");
  start.next([
    make<AsyncNode>(AsyncBatchNode, "Fill", {
      prep: () => [1, 2],
      async exec(item: number, { params, lock }) {
        if (ran.push(item) === 2) {
          noted.open();
          await changed.opened.then(() => settle());
          throw new Error("down");
        }
        await lock(() => {
          (params.cache as Set<number>).add(item);
          params.turn ??= "item";
        });
      },
      post: (_, __, ___, { params }) => [params.cache, params.turn],
    }),
    asyncNode("Other", {
      exec: () => noted.opened,
      post: (_, __, ___, { params }) => ((params.turn = "other"), changed.open()),
    }),
  ]);
  const runs = durable(new AsyncFlow(start).setParams({ cache: new Set() }), { store: memoryStore() });
  await expect(runs.start("job", {})).rejects.toThrow("down");
  expect((await runs.start("job")).output).toMatchObject({ Fill: [new Set([1, 2]), "other"] });
  expect(ran).toEqual([1, 2, 2]);
});

describe("a node's fields come back after any interruption", () => {
  const KEY = Symbol();
  type Fields = Record<string | symbol, number[]> & { deep: Record<string | symbol, number[]> };

  it.each<[string, (fields: Fields) => unknown, (fields: Fields) => unknown]>([
    ["where one has become another that was equal", (f) => (f.a = f.b ?? []), (f) => f.a === f.b],
    ["where a part of one has", (f) => (f.deep.a = f.deep.b ?? []), (f) => f.deep.a === f.deep.b],
    ["where one holds a part of another", (f) => (f.deep.new = []), (f) => f.part === f.deep.a],
    [
      "with their keys in order",
      (f) => (delete f.deep.a, (f.deep.a = [])),
      (f) => Object.keys(f.deep)[0] === "b",
    ],
    ["under a symbol", (f) => (f[KEY] = [1]), (f) => f[KEY]?.length === 1],
    ["under a symbol further in", (f) => (f.deep[KEY] = [1]), (f) => f.deep[KEY]?.length === 1],
    ["where one is hidden", (f) => f.hidden?.push(1), (f) => f.hidden?.length === 1],
  ])("%s", (_, change, holds) =>
    expectAfterEveryCut(() => {
      const deep = { a: [], b: [] };
      const node = asyncNode("Holder", {
        prep() {
          change(this as never);
        },
        exec: () => settle(1),
        post() {
          return holds(this as never);
        },
      });
      return Object.defineProperty(Object.assign(node, { a: [], b: [], deep, part: deep.a }), "hidden", {
        value: [],
      });
    }, true),
  );
});

it("gives post the items that exec has changed, where they are the params", () =>
  expectAfterEveryCut(
    () =>
      make<AsyncNode>(AsyncBatchNode, "Mark", {
        exec: (row: Row) => row.tags.push("seen"),
        post: (_, rows: Row[]) => rows.map(({ tags }) => tags.join()),
      }).setParams(makeRows() as never),
    ["seen", "seen", "seen"],
  ));

it("gives post one result for each item, though the list has grown since", () =>
  expectAfterEveryCut(
    () =>
      make<AsyncNode>(AsyncBatchNode, "Grow", {
        prep: (shared: { queue?: number[] }, { local }) => (local.queue = shared.queue = [1, 2]),
        exec: (item: number, { local }) => ((local.queue as number[]).push(0), item),
      }),
    [1, 2],
  ));

it("gives post the number of the attempt that gave the result", () =>
  expectAfterEveryCut(
    () =>
      asyncNode(
        "Twice",
        {
          exec: (_, { attempt }) => (attempt === 1 ? Promise.reject(new Error("busy")) : undefined),
          post: (_s, _p, _r, ctx) => settle(1).then(() => ctx.attempt),
        },
        { maxAttempts: 2 },
      ),
    2,
  ));
