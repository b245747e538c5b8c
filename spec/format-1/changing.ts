// Programs whose hooks do something else when they are called again. Stored logs depend on them, so they must not change.
import { randomUUID } from "node:crypto";
import { AsyncBatchFlow, AsyncBatchNode, AsyncFlow, type AsyncNode, type Context } from "flow-nodes";
import { raise, settle } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import { keyed, type programs, type State, type Watcher } from "./programs.js";

interface Request {
  n: number;
  id: string;
}

const requests = (s: State): Request[] => s.docs.map(({ n }) => ({ n, id: randomUUID() }));

export function payments(watch: Watcher, read: (items: Request[]) => unknown, prep = requests): AsyncNode {
  return make<AsyncNode>(AsyncBatchNode, "Pay", {
    prep,
    exec: (item: Request, ctx) => (watch(ctx.path, "exec"), { item }),
    post: (s: State, items: Request[], results: unknown) => void s.notes.push(read(items), results),
  });
}

/** Release 0.1 stored a locked call only with another branch's step. */
function besideSteps(hooks: Parameters<typeof asyncNode>[1]): AsyncFlow {
  const [split, tick] = [asyncNode("Split"), asyncNode("Tick", { exec: () => settle(1) })];
  split.next([asyncNode("Work", hooks), tick]);
  tick.next(asyncNode("Tock", { exec: () => settle(4) }));
  return new AsyncFlow(split, { name: "Main" });
}

export function pages(skipsDone: boolean): AsyncFlow {
  return besideSteps({
    prep: (s: State) => s,
    async exec(s: State, ctx: Context) {
      for (const page of ["a", "b", "c"]) {
        if (skipsDone && s.notes.includes(page)) continue;
        await ctx.lock(() => s.notes.push(page), keyed(page));
        await settle(20);
      }
    },
  });
}

function onePage(): AsyncFlow {
  return besideSteps({
    prep: (s: State) => s,
    async exec(s: State, ctx: Context) {
      await ctx.lock(() => s.notes.push("a"));
      await settle(20);
    },
  });
}

export function timed(now: () => number): AsyncFlow {
  const hooks = { prep: now, post: (s: State, time: number) => void s.notes.push(time) };
  return makeFlow<AsyncFlow>(AsyncFlow, asyncNode("Work"), hooks);
}

/** An inner flow that counts its start, and then its end. */
function twoSteps(watch: Watcher, check = (): unknown => undefined): AsyncFlow {
  const begin = asyncNode("Begin", { post: (s: State) => void s.total++ });
  begin.next(
    asyncNode("End", {
      exec: (_, ctx) => (check(), watch(ctx.path, "exec")),
      post: (s: State, _p, _r, ctx) => void s.notes.push(ctx.path),
    }),
  );
  return new AsyncFlow(begin, { name: "Inner" });
}

export function equalRuns(watch: Watcher, { skips = true, hasKeys = true } = {}): AsyncNode {
  const inner = twoSteps(watch);
  const exec = async (s: State, ctx: Context) => {
    for (let n = skips ? s.notes.length : 0; n < 3; n++)
      await inner.run(s, { parent: ctx, input: "equal", ...(hasKeys && keyed(n)) });
  };
  return asyncNode("Caller", { prep: (s) => s, exec });
}

export const changing: typeof programs = {
  "ids in items": (watch) => [payments(watch, (items) => items.map(({ n }) => n))],

  "ids in passes"(watch, isUp) {
    const pay = asyncNode("Pay", {
      exec(_, { path, params }) {
        if (params.n === 2 && !isUp()) throw new Error("down");
        watch(path, "exec");
      },
      post: (s: State, _p, _r, { params }) => void s.notes.push(params.n),
    });
    pay.next(asyncNode("Mail"));
    return [makeFlow<AsyncFlow>(AsyncBatchFlow, pay, { prep: requests })];
  },

  "an id in a prepared value": (watch) => [
    asyncNode("Pay", {
      prep: () => randomUUID(),
      exec: (id, ctx) => (watch(ctx.path, "exec"), id),
      post: (s: State, id, result) => void s.notes.push(id === result),
    }),
  ],

  "a time as the prepared value": (watch) => [
    asyncNode("Pay", {
      prep: () => Date.now(),
      exec: (time, ctx) => (watch(ctx.path, "exec"), time),
      post: (s: State, time, result) => void s.notes.push(time === result),
    }),
  ],

  "ids in inner runs"(watch) {
    const inner = asyncNode("Inner", {
      exec: (_, ctx) => watch(ctx.path, "exec"),
      post: (s: State) => void s.total++,
    });
    const exec = async (s: State, ctx: Context) => {
      for (const n of [0, 1]) await inner.run(s, { parent: ctx, input: [n, randomUUID()] });
    };
    return [asyncNode("Caller", { prep: (s) => s, exec })];
  },

  "equal inner runs for what is left"(watch) {
    const inner = asyncNode("Inner", {
      exec: (_, ctx) => watch(ctx.path, "exec"),
      post: (s: State) => void s.total++,
    });
    const exec = async (s: State, ctx: Context) => {
      for (let n = s.total; n < 3; n++) await inner.run(s, { parent: ctx, ...keyed(n) });
    };
    return [asyncNode("Caller", { prep: (s) => s, exec })];
  },

  "equal inner runs with an input": (watch) => [equalRuns(watch)],

  "inner runs for what has not begun, in a second attempt"(watch) {
    const inner = twoSteps(watch);
    const exec = async (s: State, ctx: Context) => {
      if (s.total === 0 && ctx.attempt === 1) throw new Error("again");
      const inputs = s.total === 0 ? ["a", "b"] : ["b"];
      await Promise.all(inputs.map((input) => inner.run(s, { parent: ctx, input })));
    };
    return [asyncNode("Caller", { prep: (s) => s, exec }, { maxAttempts: 2 })];
  },

  "an inner run for what has not begun, in a prep"(watch) {
    const inner = twoSteps(watch);
    const prep = async (s: State, ctx: Context) => s.total === 0 && inner.run(s, { parent: ctx });
    return [makeFlow<AsyncFlow>(AsyncFlow, asyncNode("Work"), { prep })];
  },

  "an inner run that fails midway, and a second attempt"(watch, isUp) {
    let isFirst = !isUp();
    const inner = twoSteps(watch, () => isFirst && ((isFirst = false), raise(new Error("down"))));
    const exec = async (s: State, ctx: Context) => {
      await ctx.lock(() => s.docs.length);
      for (const input of ["a", "b"]) await inner.run(s, { parent: ctx, input });
    };
    return [asyncNode("Caller", { prep: (s) => s, exec }, { maxAttempts: 2 })];
  },

  "one lock": () => [onePage()],

  "a flow's prep that reads the clock": () => [timed(() => 1)],

  "locks in a loop": () => [pages(true)],

  "one lock or the other": () => [
    besideSteps({
      prep: (s: State) => s,
      async exec(s: State, ctx: Context) {
        if (s.total === 0) await ctx.lock(() => (s.total = 1));
        await settle(20);
        await ctx.lock(() => s.notes.push("closed"));
      },
    }),
  ],
};
