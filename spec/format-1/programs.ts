// Programs that run in release 0.1 and today. Stored logs depend on them, so they must not change.
import * as core from "flow-nodes";
import {
  AskNode,
  AsyncBatchFlow,
  AsyncBatchNode,
  AsyncFlow,
  AsyncNode,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  BatchFlow,
  Flow,
  goto,
  Node,
  type Context,
  type Wirable,
} from "flow-nodes";
import { dag } from "flow-nodes/dag";
import { fork, merge, pipe, repeat, step } from "flow-nodes/pipeline";
import { DYNAMIC, node, Workflow } from "flow-nodes/workflow";
import { range, settle } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";

/** Is told of each call of an `exec`, and of each `post`. */
export type Watcher = (path: string, hook?: "exec") => void;

/** Release 0.1 has no keys. */
export const keyed = (key: string | number): { key?: string } =>
  "share" in core ? { key: String(key) } : {};

export const answerTo = (question: unknown): unknown =>
  [false, 0, { said: question }][JSON.stringify(question).length % 3];

interface Doc {
  n: number;
  isDone?: boolean;
}

export interface State {
  docs: Doc[];
  total: number;
  notes: unknown[];
}

export const params = { user: "u1", client: { send: (text: unknown) => text } };
export const freshState = (): State => ({ docs: range(4).map((n) => ({ n })), total: 0, notes: [] });

const ask = (name: string): AsyncNode =>
  make<AsyncNode>(AskNode, name, {
    prep: (_, { input, params }) => ({ about: input, n: params.n }),
    post: (s: State, question, answer) => void s.notes.push([name, question, answer]),
  });

function counter(watch: Watcher) {
  return class Counter extends Workflow<{ count: number; seen: unknown[] }> {
    constructor() {
      super({ name: "Counter", state: { count: 0, seen: [] } });
    }

    @node({ start: true, goto: DYNAMIC })
    count(input: unknown, ctx: Context) {
      watch(ctx.path, "exec");
      this.state.seen.push(input);
      return goto(++this.state.count < 3 ? "count" : "report", this.state.count);
    }

    @node()
    report(input: unknown, ctx: Context) {
      watch(ctx.path, "exec");
      this.state.seen.push(`report ${String(input)}`);
    }
  };
}

function steps(watch: Watcher, isBroken = (): boolean => false) {
  const run = (input: unknown, ctx: Context) => (
    watch(ctx.path, "exec"),
    settle(2).then(() => [ctx.path, input])
  );
  return dag(
    [
      { id: "a", run, input: 1 },
      {
        id: "b",
        run: (_: unknown, ctx: Context) => (isBroken() ? Promise.reject(new RangeError("no")) : run(2, ctx)),
      },
      { id: "c", run, dependsOn: ["a", "b"], input: ({ outputs }) => [outputs.a, outputs.b] },
      { id: "d", run, dependsOn: ["a"], input: ({ outputs }) => outputs.a },
      { id: "e", run, dependsOn: ["c"], input: ({ outputs }) => outputs.a },
    ],
    { name: "Steps" },
  );
}

function pipeline(watch: Watcher) {
  const say = (name: string) =>
    step(
      (s, ctx) => (watch(ctx.path, "exec"), s.addMemory("user", name).update({ output: s.output + name })),
      { name },
    );
  const stop = step((s) => s.update({ done: s.output.endsWith("xx") }), { name: "stop" });
  return pipe(
    say("a"),
    fork(say("b"), pipe(say("c"), say("d"))),
    merge(),
    repeat(
      pipe(
        say("x"),
        stop,
        step((s) => s, { name: "idle" }),
      ),
    ),
    say("z"),
  );
}

/** Each node sends to some of five, so that laps overlap and timing decides what meets at a join. */
export function tangle(targets: number[][], watch: Watcher, seed: number): AsyncFlow {
  const nodes = targets.map((own, index) =>
    asyncNode(`N${index}`, {
      exec: (_, { path }) => (
        watch(path, "exec"),
        settle((seed + index * 7 + path.length) % 3).then(() => path)
      ),
      post(s: { onTheWay?: Record<string, number> }, _prepared, _result, { inputs, path }) {
        const count = (key: string, change: number): void => {
          const all = (s.onTheWay ??= {});
          if ((all[key] = (all[key] ?? 0) + change) === 0) Reflect.deleteProperty(all, key);
        };
        watch(path);
        for (const from of Object.values(inputs)) count(`${String(from)} to N${index}`, -1);
        if (Number(path.split("@")[1]) > 3) return "stop";
        for (const target of own) count(`${path} to N${target}`, 1);
        return "go";
      },
    }),
  );
  const reached = new Set([0]);
  for (const index of reached) {
    nodes[index]
      ?.on("go")
      .to((targets[index] ?? []).map((target) => (reached.add(target), nodes[target] as AsyncNode)));
    nodes[index]?.on("stop").end();
  }
  return new AsyncFlow(nodes[0] as AsyncNode, seed % 3 === 0 ? { maxParallel: 2 } : {});
}

/** A batch over a list outside the run. */
export function inbox(items: () => unknown[], watch: Watcher, { readsItems = false } = {}): AsyncNode {
  return make<AsyncNode>(AsyncBatchNode, "Inbox", {
    prep: items,
    exec: (item, ctx) => (watch(ctx.path, "exec"), JSON.stringify(item)),
    post: (s: State, all: unknown[], results) => void s.notes.push(results, readsItems ? all[0] : all.length),
  });
}

/** The nodes of an order, for the caller to wire. */
export function orderNodes(watch: Watcher) {
  const work = (name: string) => asyncNode(name, { exec: (_, ctx) => (watch(ctx.path, "exec"), name) });
  return {
    work,
    take: work("Take"),
    price: work("Price"),
    stock: work("Stock"),
    approve: ask("Approve"),
    ship: work("Ship"),
  };
}

/** Each gives a flow, and what it is started with unless that is `freshState()`. `isUp` is false once, at first. */
export const programs: Record<string, (watch: Watcher, isUp: () => boolean) => [Wirable, unknown?]> = {
  workflow: (watch) => [new (counter(watch))(), { count: 1 }],
  dag: (watch) => [steps(watch), "in"],
  "failed DAG": (watch, isUp) => [steps(watch, () => !isUp()), "in"],
  pipeline: (watch) => [pipeline(watch), "in"],

  "inbox of texts": (watch) => [inbox(() => ["a", "b", "c"], watch)],
  "inbox of objects": (watch) => [
    inbox(() => [{ id: "a" }, { id: "b" }, { id: "c" }].map((mail) => ({ ...mail, to: "someone" })), watch),
  ],

  order(watch) {
    const { take, price, stock, approve, ship } = orderNodes(watch);
    take.next([price, stock]);
    price.next(approve).next(ship);
    stock.next(ship);
    return [new AsyncFlow(take, { name: "Order" })];
  },

  chat() {
    const turn = make<AsyncNode>(AskNode, "Turn", {
      prep() {
        return `turn ${(this.turns as number | undefined) ?? 0}`;
      },
      post(s: State, question, answer) {
        if (answer === "bad") throw new Error("That is no answer.");
        s.notes.push([question, answer]);
        return (this.turns = ((this.turns as number | undefined) ?? 0) + 1) < 6 ? "again" : "done";
      },
    });
    turn.on("again").to(turn);
    turn.on("done").end();
    return [new AsyncFlow(turn, { name: "Chat" })];
  },

  "front ends in a loop"(watch) {
    const [workflow, graph, line] = [new (counter(watch))(), steps(watch), pipeline(watch)];
    const keep = (name: string, part: (input: never) => unknown) =>
      asyncNode(name, {
        exec: () => "text",
        post: (s: State, _p, _r, ctx) => void s.notes.push(part(ctx.input as never)),
      });
    const head = asyncNode("Head");
    const again = asyncNode("Again", { post: (s: State) => (++s.total < 2 ? "again" : "done") });
    const chain = [
      head,
      workflow,
      keep("State", (state) => state),
      graph,
      keep("Outputs", ({ outputs }) => outputs),
      line,
      keep("Text", ({ output }) => output),
      again,
    ] as AsyncNode[];
    chain.reduce((last, next) => (last.next(next), next));
    again.on("again").to(head);
    again.on("done").to(ask("Approve"));
    return [new AsyncFlow(head, { name: "Main" })];
  },

  "passes that take themselves off the list"(watch) {
    const work = asyncNode("Work", {
      prep: (_, { params }) => ({ n: params.n, client: params.client }),
      exec: ({ n, client }: { n: number } & typeof params, ctx) => (
        watch(ctx.path, "exec"),
        client.send(n * 10)
      ),
      post(s: State, { n }: Doc, result: number, ctx) {
        watch(ctx.path);
        (s.docs[n] as Doc).isDone = true;
        s.total += ctx.params.price = result;
      },
    });
    const bill = asyncNode("Bill", { exec: (_, { params }) => [params.user, params.price] });
    work.next(ask("Approve")).next(bill);
    const hooks = {
      prep(s: State) {
        s.total = 0;
        return s.docs.filter(({ isDone }) => !isDone).map(({ n }) => ({ n }));
      },
      post: (s: State, items: unknown, results: unknown) => void s.notes.push(["all", items, results]),
    };
    return [makeFlow<AsyncFlow>(AsyncParallelBatchFlow, work, hooks, { concurrency: 2 })];
  },

  "items of the state, and one that fails"(watch, isUp) {
    const hooks = {
      prep: (s: State) => s.docs.filter(({ isDone }) => !isDone),
      async exec(doc: Doc, ctx: Context) {
        watch(ctx.path, "exec");
        await settle(4 - doc.n);
        if (doc.n === 2 && !isUp()) throw new TypeError("down");
        doc.isDone = true;
        return { doc };
      },
      post: (s: State, docs: Doc[], results: { doc: Doc }[]) =>
        void s.notes.push(docs.map((doc, index) => [doc === s.docs[index], doc === results[index]?.doc])),
    };
    return [make<AsyncNode>(AsyncParallelBatchNode, "Docs", hooks, { concurrency: 2 })];
  },

  "a result that holds a part of the prepared value"(watch) {
    const pick = asyncNode("Pick", {
      prep: () => ({ options: [{ a: new Date(1) }, { a: new Map([[1, Uint8Array.of(2)]]) }] }),
      exec: ({ options }: { options: object[] }, ctx) => (watch(ctx.path, "exec"), { best: options[1] }),
      post: (s: State, { options }: { options: object[] }, { best }: { best: object }) =>
        void s.notes.push(options.indexOf(best)),
    });
    const mark = make<AsyncNode>(AsyncBatchNode, "Mark", {
      prep: () => ["x", "y", "x"].map((text) => ({ text })),
      exec: (item: { text: string }, ctx) => (watch(ctx.path, "exec"), (item.text += "!"), [item]),
      post: (s: State, items: object[], results: object[][]) =>
        void s.notes.push([items, results.map(([item = {}]) => items.indexOf(item))]),
    });
    pick.next(mark);
    return [new AsyncFlow(pick, { name: "Main" })];
  },

  "a lazy source of passes"(watch) {
    const work = asyncNode("Work", {
      exec: ({ n }: Doc, ctx) => (watch(ctx.path, "exec"), n),
      post: (s: State, _, n: number) => void (s.total += n),
    });
    work.next(ask("Approve"));
    const hooks = {
      async *prep(s: State) {
        for (const { n } of s.docs) yield await Promise.resolve({ n });
      },
    };
    return [makeFlow<AsyncFlow>(AsyncBatchFlow, work, hooks)];
  },

  "inner runs that ask, in a second attempt"(watch) {
    const first = asyncNode("Count", {
      exec: (_, ctx) => (watch(ctx.path, "exec"), ctx.input),
      post: (s: State) => void s.total++,
    });
    first.next(ask("Approve"));
    const inner = new AsyncFlow(first, { name: "Inner" });
    const hooks = {
      prep: (s: State) => s,
      async exec(s: State, ctx: Context) {
        if (s.total === 0 && ctx.attempt === 1) throw new Error("again");
        const locked = await ctx.lock(() => (s.total += 100));
        return [locked, await Promise.all(["a", "b"].map((input) => inner.run(s, { parent: ctx, input })))];
      },
    };
    return [asyncNode("Caller", hooks, { maxAttempts: 2 })];
  },

  "a workflow with a schema that replaces its state"(watch) {
    const validate = (value: unknown) => ({ value: { limit: 2, ...(value as object) } });
    class Split extends Workflow<{ parts: string[] }> {
      constructor() {
        super({
          name: "Split",
          state: { parts: [] },
          schema: { "~standard": { version: 1, vendor: "spec", validate } } as never,
        });
      }
      @node({ start: true, goto: ["left", "right"] })
      begin(_: unknown, ctx: Context) {
        watch(ctx.path, "exec");
        this.state = { ...this.state, parts: ["begun"] };
      }
      @node({ goto: "join" })
      async left(_: unknown, ctx: Context) {
        watch(ctx.path, "exec");
        await ctx.lock(() => this.state.parts.push("side"));
        await settle(3);
        return "L";
      }
      @node({ goto: "join" })
      async right(_: unknown, ctx: Context) {
        watch(ctx.path, "exec");
        await ctx.lock(() => this.state.parts.push("side"));
        return "R";
      }
      @node()
      join(inputs: object) {
        this.state.parts.push(Object.values(inputs).join());
      }
    }
    return [new Split(), "in"];
  },

  "synchronous classes, own params and odd names"(watch) {
    const count = make<Node>(Node, "a/b@[%#", {
      exec: (_, ctx) => (watch(ctx.path, "exec"), ctx.params.step),
      post(s: State, _, step: number, { params }) {
        s.notes.push((params.sum = ((params.sum as number | undefined) ?? 0) + step));
        return (params.sum as number) < 6 ? "again" : "done";
      },
    });
    count.setParams({ step: 3 });
    count.on("again").to(count);
    count.on("done").end();
    const passes = makeFlow<Flow>(
      BatchFlow,
      count,
      { prep: () => new Set([{ n: 1 }, { n: 2 }]) },
      { name: "Passes" },
    );
    const pairs = make<AsyncNode>(AsyncBatchNode, "Pairs", {
      prep(s: State) {
        this.first = s.docs[0];
        return new Map(s.docs.slice(0, 2).map((doc) => [doc.n, doc]));
      },
      exec: ([n]: [number], ctx) => (watch(ctx.path, "exec"), (ctx.params.last = n)),
      post(s: State, _, results, { params }) {
        s.notes.push([results, params.last, this.first === s.docs[0]]);
      },
    });
    (passes as unknown as AsyncNode).next(pairs).next(ask("Who, then?"));
    return [new AsyncFlow(passes as never, { name: "Main" })];
  },

  "posts that change their batch's list, rows from the input, and a param for a node with its own"(watch) {
    const login = asyncNode("Login", {
      exec(_, ctx) {
        watch(ctx.path, "exec");
        ctx.params.account = "acme";
        return [{ n: 1 }, { n: 2 }];
      },
    });
    const score = make<AsyncNode>(AsyncBatchNode, "Score", {
      prep: (_, ctx) => ctx.input,
      exec: (row: Doc, ctx) => void (watch(ctx.path, "exec"), (row.isDone = true)),
      post: (s: State, rows, _, { params }) => void s.notes.push([rows, params.account, params.channel]),
    });
    const count = make<AsyncNode>(AsyncBatchNode, "Count", {
      prep: (s: State) => new Set(s.docs),
      exec: (_, ctx) => void watch(ctx.path, "exec"),
      post: (s: State, docs: Set<Doc>) => void (s.total = docs.size),
    });
    const each = makeFlow<AsyncFlow>(AsyncBatchFlow, ask("Keep"), {
      prep: (s: State) => s.docs,
      post: (s: State, docs: Doc[]) => void s.notes.push(docs.splice(1)),
    });
    login
      .next(score.setParams({ channel: "mail" }))
      .next(count)
      .next(each);
    return [new AsyncFlow(login, { name: "Main" })];
  },

  "a prep that locks and starts a run, and a fallback that locks"(watch) {
    const count = (name: string) =>
      asyncNode(name, {
        exec: (_, ctx) => (watch(ctx.path, "exec"), name),
        post: (s: State) => void s.total++,
      });
    const first = count("First");
    first.next(count("Second"));
    const inner = new AsyncFlow(first, { name: "Inner" });
    const fails = asyncNode("Fails", {
      prep: (s: State) => s,
      exec: () => Promise.reject(new Error("down")),
      async execFallback(s: State, _, ctx) {
        await ctx.lock(() => (s.total += 10));
        return inner.run(s, { parent: ctx });
      },
    });
    fails.next(ask("Approve"));
    const hooks = {
      async prep(s: State, ctx: Context) {
        return [await ctx.lock(() => (s.total += 100)), await inner.run(s, { parent: ctx })];
      },
      post: (s: State, prepared: unknown) => void s.notes.push(prepared),
    };
    return [makeFlow<AsyncFlow>(AsyncFlow, fails, hooks)];
  },

  "a live field in the items and in the prepared value"(watch) {
    class Client {
      calls = 0;
      send(n: number) {
        return (this.calls++, n);
      }
    }
    class Send extends AsyncBatchNode<State> {
      client = new Client();
      sent = 0;
      prep(s: State) {
        return s.docs.map(({ n }) => ({ n, client: this.client }));
      }
      exec({ n, client }: { n: number; client: Client }, ctx: Context) {
        watch(ctx.path, "exec");
        this.sent++;
        return client.send(n);
      }
      post(s: State, _: unknown, results: unknown) {
        s.notes.push([results, this.sent]);
      }
    }
    class Last extends AsyncNode<State> {
      client = new Client();
      tries = 0;
      prep() {
        this.tries++;
        return { client: this.client };
      }
      exec({ client }: { client: Client }, ctx: Context) {
        watch(ctx.path, "exec");
        return client.send(7);
      }
      post(s: State, _: unknown, result: unknown) {
        s.notes.push([result, this.tries]);
      }
    }
    const send = new Send();
    send.next(new Last());
    return [new AsyncFlow(send, { name: "Main" })];
  },

  "a join in a loop"(watch) {
    const work = (name: string, turns: number) =>
      asyncNode(name, {
        exec: (_, ctx) => (watch(ctx.path, "exec"), settle(turns).then(() => ctx.path)),
        post: (s: State, _p, _r, ctx) => void s.notes.push([ctx.path, Object.keys(ctx.inputs)]),
      });
    const head = asyncNode("Head", {
      post() {
        return (this.laps = ((this.laps as number | undefined) ?? 0) + 1) > 3 ? "done" : "go";
      },
    });
    const [quick, slow, join] = [work("Quick", 0), work("Slow", 5), work("Join", 1)];
    head.on("go").to([quick, slow]).next(join).next(head);
    head.on("done").end();
    return [new AsyncFlow(head, { name: "Main" })];
  },
};
