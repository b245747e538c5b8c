import { AsyncResource } from "node:async_hooks";
import { execFileSync } from "node:child_process";
import { EventEmitter } from "node:events";
import { describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  type AsyncNode,
  type Context,
  type Wirable,
} from "flow-nodes";
import { durable, memoryStore } from "flow-nodes/durable";
import { gate, range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow, type Hooks } from "../support/nodes.js";
import { expectAsPlain } from "./interrupt.js";

type Row = { marks: number; tags?: string[] };
type Shared = { n: number; stray: number; rows: Row[]; added?: number[]; ballast?: number[] };

const fresh = (): Shared => ({ n: 0, stray: 0, rows: range(2).map(() => ({ marks: 0 })) });
const whole = (s: Shared): Shared => s;

function fork(...branches: Wirable[]): AsyncFlow {
  const start = asyncNode("Start");
  start.next(branches as AsyncNode[]);
  return new AsyncFlow(start);
}

async function expectRefusal(flow: Wirable, path: string, state = fresh()): Promise<void> {
  const runs = durable<Shared>(flow, { store: memoryStore() });
  await expect(runs.start("job", state)).rejects.toThrow(`${path} was changed outside post and ctx.lock`);
  expect((await runs.get("job"))?.shared).toMatchObject({ stray: 0, rows: fresh().rows });
}

describe.each<[string, (section: (s: Shared) => Promise<void>) => Hooks]>([
  ["post", (section) => ({ exec: () => settle(1), post: section })],
  ["locked call", (section) => ({ prep: whole, exec: (s: Shared, ctx) => ctx.lock(() => section(s)) })],
])("while another branch's %s awaits", (_, hooksOf) => {
  /** `write` gets the state and a promise that the section is midway. The section ends after it. */
  function beside(write: (s: Shared, isMidway: Promise<unknown>) => Promise<unknown>): AsyncFlow {
    const [midway, written] = [gate(), gate()];
    const section = async (s: Shared): Promise<void> => {
      s.n++;
      s.added = [];
      midway.open();
      await written.opened;
      s.n++;
    };
    const exec = (s: Shared) =>
      write(s, midway.opened)
        .then(written.open)
        .then(() => settle(5));
    return fork(asyncNode("Section", hooksOf(section)), asyncNode("Write", { prep: whole, exec }));
  }

  it.each<[string, (s: Shared) => unknown]>([
    ["shared.stray", (s) => s.stray++],
    ["shared.added", (s) => s.added?.push(1)],
  ])("an exec's write to %s is refused", (path, write) =>
    expectRefusal(
      beside((s, isMidway) => isMidway.then(() => write(s))),
      path,
    ),
  );

  it("a write from an exec's timer is refused", () =>
    expectRefusal(
      beside((s, isMidway) => isMidway.then(() => new Promise((done) => setTimeout(() => done(s.stray++))))),
      "shared.stray",
    ));

  it("a write from a listener that something older than the run calls is refused", async () => {
    const socket = new EventEmitter();
    const timer = setInterval(() => socket.emit("data"), 1);
    const listen = (s: Shared) => new Promise((done) => socket.once("data", () => done(s.stray++)));
    await expectRefusal(
      beside((s, isMidway) => isMidway.then(() => listen(s))),
      "shared.stray",
    ).finally(() => clearInterval(timer));
  });

  it("its own writes from timers and promises are kept, and so are an item's to itself", () =>
    expectAsPlain(() => {
      const section = async (s: Shared): Promise<void> => {
        s.added = [1];
        await new Promise((done) => setTimeout(() => done(s.added?.push(2)), 1));
        await settle(4).then(() => s.n++);
      };
      const mark = make<AsyncNode>(AsyncParallelBatchNode, "Mark", {
        prep: (s: Shared) => s.rows,
        async exec(row: Row) {
          row.tags = [];
          for (const tag of "abcdefgh") await settle(1).then(() => row.tags?.push(tag));
        },
      });
      return fork(asyncNode("Section", hooksOf(section)), mark);
    }, fresh));
});

it.each([
  ["small", fresh()],
  ["so large that posts share a comparison", { ...fresh(), ballast: range(10_001) }],
])("refuses the write of an exec that a post wakes, in a state that is %s", (_, state) => {
  const posted = gate();
  const node = asyncNode("Work", {
    prep: whole,
    exec: (s: Shared, { index }) => index === 0 && posted.opened.then(() => (s.stray++, settle(5))),
    async post(s: Shared) {
      posted.open();
      await Promise.resolve(s.n++);
    },
  });
  const prep = () => range(4).map((index) => ({ index }));
  return expectRefusal(makeFlow(AsyncParallelBatchFlow, node, { prep }), "shared.stray", state);
});

describe("a write to another item that is in flight is refused", () => {
  const rows = (exec: (row: Row, other: Row, index: number) => Promise<unknown>) =>
    make<AsyncNode>(AsyncParallelBatchNode, "Each", {
      prep(s: Shared) {
        this.state = s;
        return s.rows;
      },
      exec(row: Row, { index = 0 }) {
        return exec(row, (this.state as Shared).rows[1 - index] as Row, index);
      },
    });

  it.each([
    ["the writer ends first", 0, 9],
    ["the item's own exec ends first", 9, 4],
  ])("when %s", (_, after, turns) =>
    expectRefusal(
      rows((_row, other, index) =>
        index ? settle(turns) : settle(2).then(() => (other.marks++, settle(after))),
      ),
      "shared.rows[1].marks",
    ),
  );

  it("also in a part that the item's own exec has added", () =>
    expectRefusal(
      rows(async (row, other, index) => {
        row.tags = [];
        await settle(2 + 4 * index);
        if (index === 0) other.tags?.push("stray");
      }),
      "shared.rows[1].tags",
    ));
});

describe("an item may be changed", () => {
  const each = (
    exec: (row: Row, ctx: Context) => Promise<unknown>,
    prep: Hooks["prep"] = (s: Shared) => s.rows,
  ) => make<AsyncNode>(AsyncParallelBatchNode, "Each", { prep, exec });

  it("by a queue that runs in another item's async context", () =>
    expectAsPlain(() => {
      const jobs: (() => Promise<void>)[] = [];
      const drain = async (): Promise<void> => {
        for (await settle(1); jobs.length > 0;) await jobs.shift()?.();
      };
      return each(
        (row, { index }) =>
          new Promise((done) => {
            jobs.push(() => settle(1).then(() => done(row.marks++)));
            if (index === 0 || jobs.length === 1) void drain();
          }),
      );
    }, fresh));

  it("after a call of a function that is bound to another async context", () => {
    const log = AsyncResource.bind(() => undefined);
    function prep(this: Record<string, unknown>, s: Shared) {
      this.state = s;
      return s.rows;
    }
    return expectAsPlain(
      () => each((row) => settle(1).then(() => (log(), row.marks++, settle(1))), prep),
      fresh,
    );
  });

  it("by the exec of its inner run", () =>
    expectAsPlain(
      () =>
        each((row, parent) =>
          asyncNode("Mark", { exec: () => settle(2).then(() => row.marks++) }).run({}, { parent }),
        ),
      fresh,
    ));

  it("by its hook and by that hook's locked call, under different keys", () =>
    expectAsPlain(
      () =>
        each(async (row, ctx) => {
          row.marks++;
          await ctx.lock(() => void (row.tags = [...(row.tags ?? []), "locked"]));
          await settle(2);
        }),
      fresh,
    ));

  it.each<[string, (row: Row) => unknown, RegExp]>([
    [
      "the same key",
      (row) => row.marks++,
      /marks was changed outside post and ctx.lock by Each\[.*again by a locked call/,
    ],
    [
      "an object that the hook has made",
      (row) => row.tags?.push("a"),
      /tags was made by Each\[.*in prep or in ctx.lock/,
    ],
  ])("but not by both in %s", async (_, write, message) => {
    const flow = each(async (row, ctx) => {
      Object.assign(row, { marks: 1, tags: [] });
      await ctx.lock(() => write(row));
    });
    await expect(durable(flow, { store: memoryStore() }).start("job", fresh())).rejects.toThrow(message);
  });
});

describe("a hook's own writes last", () => {
  const add = () => asyncNode("Add", { exec: () => settle(1), post: (s: Shared) => void (s.n += 10) });

  it("between inner runs on the state that it has to itself", () =>
    expectAsPlain(
      () =>
        asyncNode("Caller", {
          prep: whole,
          async exec(s: Shared, parent) {
            for (const key of "ab")
              await add()
                .run(s, { parent, key })
                .then(() => s.stray++);
          },
        }),
      fresh,
    ));

  it.each(range(4))("between inner runs on a state of its own, beside a post that awaits (%p)", (turns) =>
    expectAsPlain(() => {
      const caller = asyncNode("Caller", {
        async exec(_, parent) {
          const own = fresh();
          for (const key of "ab")
            await add()
              .run(own, { parent, key })
              .then(() => (own.n *= 2));
          return own.n;
        },
      });
      return fork(caller, asyncNode("Slow", { exec: () => settle(turns), post: () => settle(4) }));
    }, fresh),
  );

  it.each(["exec", "execFallback"])("from a failed attempt, when the next %s pauses", (hook) =>
    expectAsPlain(() => {
      async function ask(this: { errors: string[] }, parent: Context) {
        await new AskNode().run({}, { parent });
        return this.errors;
      }
      const hooks: Hooks = {
        prep() {
          this.errors = [];
        },
        exec(_, ctx) {
          if (hook === "exec" && ctx.attempt > 1) return ask.call(this as never, ctx);
          throw new Error(String((this.errors as string[]).push("too long")));
        },
        execFallback(_, _error, ctx) {
          return ask.call(this as never, ctx);
        },
      };
      return asyncNode("Try", hooks, { maxAttempts: 2 });
    }, fresh),
  );
});

it("lets a hook freeze a promise that is pending", () =>
  expectAsPlain(() => asyncNode("Freeze", { exec: () => Object.freeze(settle(1).then(() => 1)) }), fresh));

describe("parallel items may each change themselves", () => {
  const mark = (prep: Hooks["prep"]) =>
    make<AsyncNode>(AsyncParallelBatchNode, "Mark", {
      prep,
      async exec(row: Row, { index = 0 }) {
        await settle(1 + index);
        row.marks++;
        await settle(4 - index);
      },
      post: (_s, rows) => rows,
    });

  it("when they are the node's input", () =>
    expectAsPlain(() => {
      const load = asyncNode("Load", { exec: () => fresh().rows });
      load.next(mark((_, { input }) => input));
      return new AsyncFlow(load);
    }, fresh));

  it("when each also holds an inner run's own state", () =>
    expectAsPlain(() => {
      const prep = (s: Shared) => (s.rows = s.rows.map((row) => ({ ...row, s })));
      return asyncNode("Caller", { exec: (_, parent) => mark(prep).run(fresh(), { parent }) });
    }, fresh));

  it("when they are in an inner run's own state", () =>
    expectAsPlain(
      () =>
        asyncNode("Caller", { exec: (_, parent) => mark((s: Shared) => s.rows).run(fresh(), { parent }) }),
      fresh,
    ));
});

it("lets a hook catch the failure of an inner batch whose other item has changed itself, and lingers", async () => {
  const mark = make<AsyncNode>(AsyncParallelBatchNode, "Mark", {
    prep: (s: Shared) => s.rows,
    exec: (row: Row, { index }) =>
      index ? settle(2).then(() => Promise.reject(new Error("down"))) : (row.marks++, settle(20)),
  });
  const exec = (s: Shared, parent: Context) => mark.run(s, { parent }).catch(() => "caught");
  const runs = durable(asyncNode("Caller", { prep: whole, exec }), { store: memoryStore() });
  expect((await runs.start("job", fresh())).output).toBe("caught");
});

describe("a hook that goes on beside its one inner run", () => {
  type Caller = { ticks: number };
  function caller(write: (this: Caller, s: Shared, own: Shared) => unknown, isOwn: boolean) {
    return asyncNode("Caller", {
      prep(s) {
        this.ticks = 0;
        return s;
      },
      async exec(s: Shared, parent: Context) {
        const own = isOwn ? fresh() : s;
        const timer = settle(12).then(() => write.call(this as unknown as Caller, s, own));
        const first = asyncNode("First", {
          prep: whole,
          exec: () => settle(25),
          post: (t: Shared) => void t.n++,
        });
        first.next(asyncNode("Second", { exec: () => settle(2) }));
        await Promise.all([new AsyncFlow(first).run(own, { parent }), timer]);
      },
      post() {
        return this.ticks;
      },
    });
  }

  it("changes its own fields once", () =>
    expectAsPlain(
      () =>
        caller(function () {
          this.ticks++;
        }, true),
      fresh,
    ));

  it("may not change the state", () =>
    expectRefusal(
      caller((s) => s.stray++, false),
      "shared.stray",
    ));

  it("may not change the inner run's own state", () =>
    expectRefusal(
      caller((_, own) => own.stray++, true),
      "shared.stray",
    ));
});

it("leaves Node's async hooks off once no run is going", () => {
  const program = `
    import { executionAsyncId } from "node:async_hooks";
    import { defineNode } from "flow-nodes";
    import { durable, memoryStore } from "flow-nodes/durable";
    async function exec() {
      await new Promise((resolve) => setImmediate(resolve));
      const before = executionAsyncId();
      await null;
      return executionAsyncId() !== before;
    }
    const { output } = await durable(defineNode({ exec }), { store: memoryStore() }).start("job");
    console.log(output, await exec());`;
  const printed = execFileSync(process.execPath, ["--input-type=module", "-e", program]);
  expect(String(printed)).toBe("true false\n");
});
