import { randomUUID } from "node:crypto";
import { crc32 } from "node:zlib";
import fc from "fast-check";
import {
  AskNode,
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  goto,
  Node,
  type Context,
  type NodeError,
} from "flow-nodes";
import { DYNAMIC, node, Workflow } from "flow-nodes/workflow";
import { range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";

// For a longer search: SEED=1 GRAPHS=2000 npm test -- spec/durable/interrupt
export const SEED = Number(process.env.SEED ?? 20270101);
export const GRAPHS = Number(process.env.GRAPHS ?? 20);

const flag = fc.boolean();
const count = fc.integer({ min: 1, max: 3 });
const oneOf = <const Value extends string>(...values: Value[]) => fc.constantFrom(...values);
const hook = oneOf("exec", "post", "prep");

const nodes = fc.record({
  kind: oneOf("node"),
  isSync: flag,
  prep: oneOf(
    "reads",
    "writes",
    "awaits",
    "writes and awaits",
    "counts and awaits",
    "locks",
    "makes a function",
  ),
  exec: oneOf("reads", "locks in turn", "locks at once", "writes", "retries", "falls back"),
  post: oneOf("none", "writes", "awaits"),
  hasFields: flag,
  /** The hook that fails once, if any. */
  flaw: fc.oneof({ weight: 3, arbitrary: oneOf("none") }, { weight: 1, arbitrary: hook }),
});
const batches = fc.record({
  kind: oneOf("batch"),
  size: fc.nat(4),
  width: count,
  items: oneOf("made", "from an inbox", "of the state", "generated", "generated slowly"),
  locks: flag,
  marks: flag,
  isFlawed: flag,
  failFast: flag,
});
/** A value that a post hands on through the state, and what the prep does after it has read that. */
const handings = fc.record({
  kind: oneOf("handing"),
  giver: oneOf("writes", "awaits"),
  taker: oneOf(
    "returns",
    "is async",
    "awaits",
    "writes",
    "writes and awaits",
    "makes a function",
    "fails once",
  ),
});
type Of<Arbitrary> = Arbitrary extends fc.Arbitrary<infer Value> ? Value : never;

/** A flow whose result does not depend on timing: its writes commute, and its data follows the edges. */
export type Block =
  | Of<typeof nodes>
  | Of<typeof batches>
  | Of<typeof handings>
  | { kind: "ask" | "workflow" }
  | { kind: "chain" | "fork" | "choice"; parts: Block[] }
  | { kind: "loop" | "flow"; body: Block; count: number }
  | { kind: "caught" | "race"; body: Block; hook: Of<typeof hook> }
  | { kind: "inner"; body: Block; count: number; hook: Of<typeof hook>; isOwn: boolean; isAtOnce: boolean }
  | Passes;
interface Passes {
  kind: "passes";
  body: Block;
  count: number;
  width: number;
  isLazy: boolean;
  failure: Failure;
  hook?: Of<typeof hook>;
}
type Failure = "none" | "stops no other" | "falls back" | "is caught at the end";

function blocksUpTo(depth: number): fc.Arbitrary<Block> {
  const leaf = fc.oneof(
    nodes,
    nodes,
    nodes,
    batches,
    batches,
    handings,
    fc.record({ kind: oneOf("ask", "ask", "workflow") }),
  );
  if (depth === 0) return leaf;
  const body = blocksUpTo(depth - 1);
  const parts = fc.array(body, { minLength: 2, maxLength: 3 });
  const few = fc.integer({ min: 1, max: 2 });
  const failure = oneOf<Failure>("none", "stops no other", "falls back", "is caught at the end");
  return fc.oneof(
    leaf,
    fc.record({ kind: oneOf("chain", "choice"), parts }),
    fc.record({ kind: oneOf("fork"), parts }),
    fc.record({ kind: oneOf("loop", "loop", "flow"), body, count: few }),
    fc.record({ kind: oneOf("caught", "race"), body, hook }),
    fc.record({ kind: oneOf("inner"), body, count: few, hook, isOwn: flag, isAtOnce: flag }),
    fc.record({ kind: oneOf("passes"), body, count, width: count, isLazy: flag, failure, hook }),
  );
}

export const blocks = blocksUpTo(3);

export interface State {
  total: number;
  /** How often each write was applied. */
  writes: Record<string, number>;
  posts: { path: string; value: number }[];
  rows: Record<string, Item[]>;
  ballast: number[];
  handed?: string;
}
type Item = { key: number; id?: string; state?: State; marks: number };
type Counts = { count?: number };

export const freshState = (ballast = 0): State => ({
  total: 0,
  writes: {},
  posts: [],
  rows: {},
  ballast: range(ballast),
});

/** All that must be the same in each run. How far a cancelled branch has come is left out. */
export function summaryOf({ total, writes, posts, rows }: State): string[] {
  const counts = Object.entries(writes);
  return [
    `uncounted ${total - counts.reduce((sum, [, times]) => sum + times, 0)}`,
    ...counts.map(([key, times]) => (times === 1 && key.includes("Racer") ? "" : `${key} x${times}`)),
    ...posts.map(({ path, value }) => (path.includes("Racer") ? "" : `${path} ${value}`)),
    ...Object.entries(rows).map(([path, items]) =>
      path.includes("Racer") ? "" : `${path} ${items.map(({ marks }) => marks).join()}`,
    ),
  ]
    .filter(Boolean)
    .sort();
}

export class Client {
  readonly salt = 7;
}

/** What lies outside a run, and outlasts its process. */
export interface World {
  /** Told of each call of a hook that is recorded by itself, and of what it was given. */
  see(hook: "prep" | "exec" | "post", path: string, given?: string): void;
  /** Throws the first time for each path. */
  hiccup(path: string): void;
  /** The list that a batch's items take themselves off. */
  inbox(path: string, first: number[]): Set<number>;
  dawdle(): Promise<void>;
  /** Execs write the state also beside other work, which breaks the rule. */
  isCareless?: boolean;
}

/** Where a block stands, which decides what it may do. */
interface Setting {
  /** Nothing else in the run, or in its pass, is in flight beside it. */
  isAlone: boolean;
  isAloneInPass: boolean;
  /** The same for an inner run that has a state of its own. */
  hasOwnState?: boolean;
  /** A failure would change the result. */
  isCaught: boolean;
  isCancelled: boolean;
  /** It is recorded as part of a hook. */
  isInPost: boolean;
}

const mix = (...values: unknown[]): number => crc32(JSON.stringify(values)) % 1000;

/** Waits for a few ticks or turns, differently for each seed, so that branches overtake each other. */
export function dawdler(seed: number): () => Promise<void> {
  return async () => {
    seed = (Math.imul(seed, 1103515245) + 12345) >>> 0;
    const ticks = (seed >>> 16) % 16;
    if (ticks > 11) return settle(ticks - 11);
    for (let tick = 0; tick < ticks; tick++) await undefined;
  };
}

type Work = (ctx: Context, ...given: unknown[]) => Promise<number>;

/** Keeps a list in a field, over two laps. */
class Counting extends Workflow<{ laps: number }> {
  private readonly values: number[] = [];
  private work?: Work;

  watch(work: Work): AsyncNode {
    this.work = work;
    return this as unknown as AsyncNode;
  }

  @node({ start: true, goto: DYNAMIC })
  async count(input: unknown, ctx: Context) {
    const value = await this.work?.(ctx, input);
    return ctx.lock(() => {
      this.values.push(value ?? 0);
      return ++this.state.laps % 2 ? goto("count", value) : goto([], mix(this.values));
    });
  }
}

export function build(root: Block, world: World): AsyncFlow {
  let made = 0;
  const name = (kind: string): string => `${kind}${made++}`;
  const bump = (state: State, key: string): void => {
    state.total++;
    state.writes[key] = (state.writes[key] ?? 0) + 1;
  };
  const note = (state: State, { path }: Context, ...values: unknown[]): void => {
    bump(state, path);
    state.posts.push({ path, value: mix(values) });
  };
  const add = (counts: Counts): void => void (counts.count = (counts.count ?? 0) + 1);
  /** Is midway for a while, and would lose a write if it did not hold the lock. */
  const slowly = <Value>(state: State, write: () => Value): Value | Promise<Value> => {
    // A careless write would be lost here in a plain run too.
    if (world.isCareless) return world.dawdle().then(write);
    const { total } = state;
    state.total = NaN;
    return world.dawdle().then(() => ((state.total = total), write()));
  };
  const locked = async (state: State, ctx: Context, key: string): Promise<number> =>
    ctx.lock(() => slowly(state, () => (bump(state, `${ctx.path} ${key}`), mix(key))), { key });
  const lockedInTurn = async (state: State, ctx: Context): Promise<number> => {
    // It goes by the state to skip what it has done.
    for (const key of ["first", "second"])
      if (!state.writes[`${ctx.path} ${key}`]) await locked(state, ctx, key);
    return ctx.lock(() => mix(ctx.path));
  };

  /** Wires a block, and returns its first and last node. */
  function wire(block: Block, setting: Setting): [AsyncNode, AsyncNode] {
    const alone = (node: AsyncNode): [AsyncNode, AsyncNode] => [node, node];
    const within = (body: Block, changes: Partial<Setting> = {}) => wire(body, { ...setting, ...changes });
    const crowded = { isAlone: false, hasOwnState: false, isAloneInPass: false };
    const see: World["see"] = (...seen) => void (setting.isInPost || world.see(...seen));
    const hiccup = (isDue: boolean, { path }: Context): void =>
      void (isDue && !setting.isCaught && world.hiccup(path));
    const work = async (ctx: Context, ...given: unknown[]): Promise<number> => {
      see("exec", ctx.path, JSON.stringify(given));
      await world.dawdle();
      return mix(ctx.path, given);
    };
    const plain = (kind: string) => asyncNode(name(kind), { exec: (_, ctx) => work(ctx, ctx.input) });
    /** Ends a pass or run, and notes what its nodes have counted. */
    const tally = () =>
      asyncNode(name("Tally"), {
        post: (state: State, _, __, ctx) => (
          note(state, ctx, ctx.local.count, ctx.params.count),
          mix(ctx.input)
        ),
      });
    const fail = ({ local, path }: Context): never => {
      if (block.kind === "passes") local.failedAt = `${local.failedAt} ${path}`;
      throw new RangeError("no");
    };
    const failing = (at: Of<typeof hook>, isDue: (ctx: Context) => boolean = () => true) =>
      asyncNode(name("Failing"), {
        prep(state: State, ctx) {
          if (at !== "prep" || !isDue(ctx)) return undefined;
          bump(state, ctx.path);
          return mix(ctx.path) % 2 ? fail(ctx) : world.dawdle().then(() => fail(ctx));
        },
        exec: (_, ctx) => world.dawdle().then(() => at === "exec" && isDue(ctx) && fail(ctx)),
        post: (state: State, _, __, ctx) =>
          slowly(state, () => at === "post" && isDue(ctx) && (note(state, ctx), fail(ctx))),
      });
    const handler = () =>
      asyncNode(name("Handler"), {
        exec(_, ctx) {
          const { path, cause, failed } = ctx.input as NodeError;
          return work(ctx, path, cause instanceof RangeError, [...(failed?.keys() ?? [])]);
        },
      });

    function single({ isSync, hasFields, flaw, ...does }: Of<typeof nodes>): AsyncNode {
      type Prepared = { id: string; state: State; client: Client; laps?: number[]; call?: () => number };
      type Fields = { laps?: number[]; results?: number[] };
      // A node that is repeated whole may use ctx.lock in its exec only if it runs alone.
      const isWhole =
        does.prep === "makes a function" && (setting.isAlone || !/locks|falls back/.test(does.exec));
      const countUp = (ctx: Context): void => void (setting.isCancelled || (add(ctx.local), add(ctx.params)));
      function prep(this: Fields, state: State, ctx: Context): Prepared | Promise<Prepared> {
        if (!isWhole) see("prep", ctx.path);
        if (hasFields) (this.laps ??= []).push(this.laps.length);
        if (does.prep.startsWith("writes")) bump(state, `${ctx.path} prep`);
        if (/writes|counts/.test(does.prep)) countUp(ctx);
        const prepared = { id: randomUUID(), state, client: ctx.params.client as Client, laps: this.laps };
        const end = (): Prepared => (hiccup(flaw === "prep", ctx), prepared);
        const before = state.writes[`${ctx.path} first`] ?? 0;
        if (isWhole) return { ...end(), call: () => before };
        if (does.prep.endsWith("awaits") && !isSync) return world.dawdle().then(end);
        return does.prep === "locks" && !isSync ? locked(state, ctx, "prep").then(end) : end();
      }
      function begin({ id, laps }: Prepared, ctx: Context): void {
        if (!isWhole) see("exec", ctx.path, JSON.stringify([id, ctx.input, laps]));
        if (does.exec === "falls back" || (does.exec === "retries" && ctx.attempt === 1))
          throw new RangeError("no");
      }
      function end(this: Fields, { id, state, client, laps, call }: Prepared, ctx: Context, more?: unknown) {
        const value = mix(ctx.path, ctx.input, laps, client.salt, call?.(), more);
        if (hasFields) (this.results ??= []).push(value);
        if (does.exec === "writes" && (setting.isAlone || setting.hasOwnState || world.isCareless))
          bump(state, `${ctx.path} exec`);
        if (does.exec === "writes" && (setting.isAloneInPass || (world.isCareless && !setting.isCancelled)))
          add(ctx.local);
        hiccup(flaw === "exec" && does.exec !== "retries", ctx);
        return { value, ...(does.post !== "none" && { id, laps }) };
      }
      function post(this: Fields, state: State, prepared: Prepared, result: Partial<Prepared>, ctx: Context) {
        see("post", ctx.path);
        const isSame = [prepared.state === state, result.id === prepared.id, result.laps === this.laps];
        delete result.id;
        const write = (): void => {
          note(state, ctx, result, isSame, this.laps, this.results);
          countUp(ctx);
          hiccup(flaw === "post", ctx);
        };
        return does.post === "awaits" && !isSync ? slowly(state, write) : write();
      }
      function execSync(this: Fields, prepared: Prepared, ctx: Context) {
        const { state } = prepared;
        begin(prepared, ctx);
        if (does.exec.startsWith("locks")) void ctx.lock(() => bump(state, `${ctx.path} lock`));
        return end.call(this, prepared, ctx);
      }
      async function execAsync(this: Fields, prepared: Prepared, ctx: Context) {
        const { state } = prepared;
        begin(prepared, ctx);
        const more =
          does.exec === "locks at once"
            ? await Promise.all(["a", "b"].map((key) => world.dawdle().then(() => locked(state, ctx, key))))
            : does.exec === "locks in turn" && (await lockedInTurn(state, ctx));
        await world.dawdle();
        return end.call(this, prepared, ctx, more);
      }
      function execFallback(this: Fields, prepared: Prepared, error: unknown, ctx: Context) {
        const more = error instanceof RangeError;
        if (isSync) return end.call(this, prepared, ctx, more);
        return locked(prepared.state, ctx, "fallback").then(() => end.call(this, prepared, ctx, more));
      }
      return make<AsyncNode>(
        isSync ? (Node as never) : AsyncNode,
        name(isWhole ? "Whole" : "Node"),
        {
          prep,
          exec: isSync ? execSync : execAsync,
          ...(does.exec === "falls back" && { execFallback }),
          ...(does.post !== "none" && { post }),
        },
        { maxAttempts: does.exec === "retries" ? 2 : 1 },
      );
    }

    function batch({ size, width, items, locks, marks, isFlawed, failFast }: Of<typeof batches>): AsyncNode {
      const isLazy = items.startsWith("generated");
      const inboxOf = (path: string) => world.inbox(path.replace(/\[\d+]$/, ""), range(size));
      async function* slowSource(list: Item[]): AsyncIterable<Item> {
        for (const item of list) yield world.dawdle().then(() => item);
      }
      return make<AsyncNode>(
        width > 1 ? AsyncParallelBatchNode : AsyncBatchNode,
        name("Batch"),
        {
          prep(state: State, ctx) {
            // Some items are equal.
            const keys =
              items === "from an inbox" && !setting.isInPost ? [...inboxOf(ctx.path)] : range(size);
            const list = keys.map((key): Item => ({ key: key % 3, marks: 0, ...(locks && { state }) }));
            if (isLazy) return items === "generated" ? list.values() : slowSource(list);
            see("prep", ctx.path);
            this.sum = 0;
            for (const item of list) item.id = randomUUID();
            return items === "of the state" ? (state.rows[ctx.path] = list) : list;
          },
          async exec(item: Item, ctx) {
            see("exec", ctx.path, JSON.stringify([item.id, item.key]));
            inboxOf(ctx.path).delete(ctx.index as number);
            const more = item.state && (await lockedInTurn(item.state, ctx));
            await world.dawdle();
            if (marks) item.marks++;
            if (width === 1) this.sum = ((this.sum as number | undefined) ?? 0) + item.key;
            await world.dawdle();
            hiccup(isFlawed && ctx.index === 1, ctx);
            return { item, value: mix(ctx.path, item.key, more) };
          },
          post(state: State, list: Item[], results: { item: Item; value: number }[], ctx) {
            see("post", ctx.path);
            const found = results.map(({ item, value }, at) => [
              value,
              item.marks,
              isLazy || item === list[at],
            ]);
            note(state, ctx, found, this.sum);
            return goto("default", mix(found));
          },
        },
        { failFast, ...(width > 1 && { concurrency: width }) },
      );
    }

    switch (block.kind) {
      case "node":
        return alone(single(block));
      case "batch":
        return alone(batch(block));
      case "handing": {
        const giver = asyncNode(name("Giver"), {
          exec: (_, ctx) => work(ctx, ctx.input),
          post(state: State, _, __, { path }) {
            const give = (): void => void (state.handed = path);
            return block.giver === "awaits" ? slowly(state, give) : give();
          },
        });
        const taker = asyncNode(name("Taker"), {
          prep(state: State, ctx) {
            const { taker: does } = block;
            const prepared = { handed: state.handed, ...(does === "makes a function" && { call: () => 1 }) };
            hiccup(does === "fails once", ctx);
            if (does.startsWith("writes")) bump(state, `${ctx.path} prep`);
            if (does.endsWith("awaits")) return world.dawdle().then(() => prepared);
            return does === "is async" ? Promise.resolve(prepared) : prepared;
          },
          exec: ({ handed }: State) => world.dawdle().then(() => mix(handed)),
          post: (state: State, _, result, ctx) => note(state, ctx, result),
        });
        return [giver, giver.next(taker)];
      }
      case "workflow":
        return alone(new Counting({ name: name("Workflow"), state: { laps: 0 } }).watch(work));
      case "ask":
        if (setting.isInPost) return alone(plain("Unasked"));
        return alone(
          make<AsyncNode>(AskNode, name("Ask"), {
            prep: (_, ctx) => (see("prep", ctx.path), { about: ctx.input }),
            post: (state: State, question, answer, ctx) => note(state, ctx, question, answer),
          }),
        );
      case "chain":
        return block.parts
          .map((part) => within(part))
          .reduce(([first, last], [next, end]) => (last.next(next), [first, end]));
      case "fork": {
        const [split, join] = [plain("Split"), plain("Join")];
        const branches = block.parts.map((part) => within(part, crowded));
        split.next(branches.map(([first]) => first));
        for (const [, last] of branches) last.next(join);
        return [split, join];
      }
      case "choice": {
        const choose = asyncNode(name("Choose"), {
          post: (_, __, ___, ctx) => goto(`to ${mix(ctx.path) % block.parts.length}`, ctx.input),
        });
        const join = plain("Meet");
        block.parts.forEach((part, index) => {
          const [first, last] = within(part);
          choose.on(`to ${index}`).to(first);
          last.next(join);
        });
        return [choose, join];
      }
      case "loop": {
        const [head, [first, last], exit] = [plain("Head"), within(block.body), plain("Exit")];
        const check = asyncNode(name("Check"), {
          post(_, __, ___, ctx) {
            this.lap = (((this.lap as number | undefined) ?? 0) + 1) % (block.count + 1);
            return goto(this.lap === 0 ? "leave" : "again", ctx.input);
          },
        });
        head.next(first);
        last.next(check);
        check.on("again").to(head);
        check.on("leave").to(exit);
        return [head, exit];
      }
      case "flow": {
        const hooks = {
          prep(this: { laps?: number[] }, _: State, ctx: Context) {
            see("prep", ctx.path);
            return (this.laps ??= []).push(0);
          },
          post: (state: State, laps: number, result: unknown, ctx: Context) => note(state, ctx, laps, result),
        };
        const options = { name: name("Flow"), maxParallel: block.count };
        const [first] = within(block.body);
        return alone(makeFlow<AsyncFlow>(AsyncFlow, first, block.count > 1 ? hooks : {}, options));
      }
      case "caught":
      case "race": {
        const isRace = block.kind === "race";
        const changes = { isCaught: true, ...(isRace && { ...crowded, isCancelled: true }) };
        const [start, [first, last], end] = [plain("Try"), within(block.body, changes), plain("Caught")];
        if (isRace) start.next([new AsyncFlow(first, { name: name("Racer") }), failing(block.hook)]);
        else {
          start.next(first);
          last.next(failing(block.hook));
        }
        const guarded = new AsyncFlow(start, { name: name("Guarded") });
        guarded.onError().to(handler()).next(end);
        return [guarded, end];
      }
      case "inner": {
        const { count, isOwn, isAtOnce, hook } = block;
        const [first, last] = within(block.body, {
          isAlone: setting.isAlone && !(isAtOnce && count > 1),
          isAloneInPass: true,
          hasOwnState: isOwn,
          isInPost: setting.isInPost || hook === "post",
        });
        last.next(tally());
        const inner = new AsyncFlow(first, { name: name("Inner") });
        const start = async (fields: Counts, shared: State, ctx: Context): Promise<number> => {
          const one = async (turn: number): Promise<unknown> => {
            const state = isOwn ? freshState() : shared;
            const options = { parent: ctx, params: { client: ctx.params.client }, onAsk: answerTo };
            const identity = turn === 0 ? { input: [ctx.input] } : { key: "second" };
            const going = inner.run(state, { ...options, ...identity });
            if (isOwn && hook === "exec" && world.isCareless) {
              going.catch(() => undefined);
              await world.dawdle();
              bump(shared, `${ctx.path} meanwhile ${turn}`);
            }
            const output = await going;
            if (isOwn) bump(state, "afterwards");
            add(fields);
            return [output, isOwn && summaryOf(state)];
          };
          const results = [];
          if (isAtOnce) results.push(...(await Promise.all(range(count).map(one))));
          while (results.length < count) results.push(await one(results.length));
          return mix(results);
        };
        return alone(
          asyncNode(name("Caller"), {
            prep(this: Counts, state: State, ctx) {
              return hook === "prep" ? start(this, state, ctx) : state;
            },
            exec(this: Counts, given: State, ctx) {
              return hook === "exec" ? start(this, given, ctx) : hook === "prep" && given;
            },
            post(this: Counts, state: State, _, result, ctx) {
              const end = (value: unknown): void => note(state, ctx, value, this.count);
              return hook === "post" ? start(this, state, ctx).then(end) : end(result);
            },
          }),
        );
      }
      case "passes": {
        const { count, width, isLazy, failure, hook = "exec" } = block;
        const fails = failure === "falls back" || failure === "is caught at the end";
        const [first, last] = within(block.body, {
          isAlone: setting.isAlone && width === 1,
          hasOwnState: setting.hasOwnState && width === 1,
          isAloneInPass: true,
          isCaught: setting.isCaught || fails,
        });
        const entry = name("Entry");
        const start = asyncNode(entry, { exec: (_, ctx) => work(ctx, ctx.params[entry]) });
        start.next(first);
        last.next(failing(hook, ({ index = 0 }) => fails && index % 2 === 0)).next(tally());
        async function execFallback(params: Record<string, unknown>, error: unknown, ctx: Context) {
          const { path } = error as NodeError;
          await world.dawdle();
          return mix(params[entry], path, ctx.local.failedAt, count > 1 && (await ctx.lock(() => mix(path))));
        }
        const passes = makeFlow<AsyncFlow>(
          width > 1 ? AsyncParallelBatchFlow : AsyncBatchFlow,
          start,
          {
            prep() {
              const list = range(count).map((index) => ({ [entry]: index % 2, count: 0 }));
              return isLazy ? list.values() : list;
            },
            post: (state: State, _, results, ctx) => note(state, ctx, results),
            ...(failure === "falls back" && { execFallback }),
          },
          {
            name: name("Passes"),
            failFast: failure === "none" || failure === "falls back",
            ...(width > 1 && { concurrency: width }),
          },
        );
        if (failure !== "is caught at the end") return alone(passes);
        return [passes, passes.onError().to(handler())];
      }
    }
  }

  const setting = {
    isAlone: true,
    isAloneInPass: true,
    isCaught: false,
    isCancelled: false,
    isInPost: false,
  };
  const [first, last] = wire(root, setting);
  last.next(
    asyncNode("End", {
      post: (state: State, _, __, ctx) => (
        note(state, ctx, ctx.local.count, ctx.params.count),
        mix(ctx.input)
      ),
    }),
  );
  return new AsyncFlow(first, { name: "Main" });
}

/** Any of the things that an answer may be. */
export const answerTo = (question: unknown): unknown =>
  [false, 0, { said: mix(question) }][mix(question) % 3];
