import { AsyncLocalStorage } from "node:async_hooks";
import { expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  rateLimit,
  ReceiveNode,
  SleepNode,
  type AsyncNode,
  type Context,
} from "flow-nodes";
import { forever, raise, range, settle, spin } from "../support/async.js";
import { asyncNode, make, makeFlow, syncNode } from "../support/nodes.js";

const request = new AsyncLocalStorage<unknown>();
let seen: [caller: unknown, context: unknown][] = [];
const look = (ctx: Context) => void seen.push([ctx.params.id, request.getStore()]);
const looking = {
  prep: (_: unknown, ctx: Context) => look(ctx),
  exec: (_: unknown, ctx: Context) => look(ctx),
  post: (_s: unknown, _p: unknown, _r: unknown, ctx: Context) => look(ctx),
};
const slowPost: typeof looking.post = async (...args) => (await settle(1), looking.post(...args));
const failing = {
  exec: (_: unknown, ctx: Context) => (look(ctx), raise("no")),
  execFallback: (_p: unknown, _e: unknown, ctx: Context) => look(ctx),
};
const items = () => range(4).map((n) => ({ n }));

/** Resumes its waiter from a context of its own, as a pool of connections does. */
const foreign = () => ({ then: (resume: () => void) => request.run("foreign", () => setImmediate(resume)) });

function fanOut(...branches: AsyncNode[]) {
  const start = syncNode("start");
  start.next(branches).next(asyncNode("join", looking));
  return start;
}

it.each<[string, () => AsyncNode]>([
  ["the lock", () => asyncNode("a", { ...looking, post: slowPost })],
  ["ctx.lock", () => asyncNode("a", { exec: (_, ctx) => ctx.lock(() => (look(ctx), settle(1))) })],
  [
    "the lock, in a synchronous node",
    () => new AsyncFlow(fanOut(asyncNode("a", { post: slowPost }), syncNode("b", looking) as never)),
  ],
  ["a limiter", () => asyncNode("a", looking, { limiter: rateLimit({ limit: 1, intervalMs: 2 }) })],
  [
    "a limiter that gives a thenable",
    () => asyncNode("a", looking, { limiter: { acquire: () => foreign() as never } }),
  ],
  [
    "a limiter of another kind",
    () => asyncNode("a", looking, { limiter: { acquire: async () => foreign() as never } }),
  ],
  ["a retry", () => asyncNode("a", failing, { maxAttempts: 3 })],
  ["a retry wait", () => asyncNode("a", failing, { maxAttempts: 3, waitMs: 1 })],
  [
    "a timeout",
    () =>
      asyncNode(
        "a",
        { ...failing, exec: (_, ctx) => (look(ctx), forever()) },
        { maxAttempts: 2, timeoutMs: 1 },
      ),
  ],
  ["a thenable", () => asyncNode("a", { ...looking, prep: foreign, post: foreign })],
  [
    "the event loop",
    () =>
      make(AsyncParallelBatchNode, "a", { prep: () => range(40), exec: (_, ctx) => (look(ctx), spin(0.5)) }),
  ],
  [
    "a slot in a batch",
    () =>
      makeFlow(
        AsyncParallelBatchFlow,
        asyncNode("a", { ...looking, post: slowPost }),
        { prep: items },
        { concurrency: 2 },
      ),
  ],
  [
    "a lazy source",
    () =>
      make(AsyncParallelBatchNode, "a", {
        ...looking,
        async *prep(_, ctx) {
          for (const item of items()) yield (await (foreign() as never), look(ctx), item);
        },
      }),
  ],
  [
    "maxParallel and a join",
    () =>
      new AsyncFlow(fanOut(...range(3).map(() => asyncNode("a", { ...looking, exec: foreign }))), {
        maxParallel: 2,
      }),
  ],
  ["an answer", () => make(AskNode, "a", {}, { timeoutMs: 60_000 })],
  ["a message", () => new ReceiveNode({ topic: "paid" })],
  ["a sleep", () => make(SleepNode, "a", { prep: () => 1 })],
  [
    "an inner run in another context",
    () =>
      asyncNode("a", {
        exec: (_, ctx) =>
          request.run("inner", () =>
            asyncNode("b", { ...looking, post: slowPost }).run({}, { parent: ctx, params: { id: "inner" } }),
          ),
      }),
  ],
  [
    "a failure that an error edge catches",
    () => {
      const inner = new AsyncFlow(
        fanOut(
          asyncNode("a", { exec: forever }),
          asyncNode("b", { exec: () => Promise.resolve(foreign()).then(raise) }),
        ),
      );
      inner.onError().to(asyncNode("handler", looking));
      return new AsyncFlow(inner);
    },
  ],
])("hooks are in their own caller's async context after waiting for %s", async (_, build) => {
  const node = build();
  node.next(asyncNode("after", looking));
  const [flow, shared] = [new AsyncFlow(node), {}];
  seen = [];
  await Promise.all(
    range(4).map((id) =>
      request.run(id, () => flow.run(shared, { params: { id }, onAsk: foreign, onReceive: foreign })),
    ),
  );
  expect(seen.length).toBeGreaterThanOrEqual(12);
  expect(seen.filter(([caller, context]) => caller !== context)).toEqual([]);
});
