import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "@jest/globals";
import { AskNode, AsyncFlow, AsyncNode, defineNode, type Context } from "flow-nodes";
import { dag } from "flow-nodes/dag";
import { durable, memoryStore, type Store } from "flow-nodes/durable";
import {
  AgentNode,
  conversationOf,
  defineAgent,
  defineTool,
  fromModel,
  ModelError,
  runAgent,
  toolResult,
} from "flow-nodes/llm";
import type { AgentResult, Message, Model, Tool } from "flow-nodes/llm";
import { z } from "zod";
import { afterEveryCut } from "../durable/interrupt.js";
import { forever, gate } from "../support/async.js";
import { make } from "../support/nodes.js";
import { calling, failing, resultsIn, scripted, till } from "./scripted.js";
import { collect, delta, FINISH, says, serve, streams, type Wire } from "./support.js";

const prompt = "Go";
interface State {
  result?: Wire;
}

class Support extends AgentNode<State> {
  override prep() {
    return prompt;
  }
  override post(state: State, _sent: unknown, result: AgentResult) {
    state.result = result;
  }
}

function flowThat(work: (ctx: Context) => Promise<unknown>, options = {}) {
  class Main extends AsyncNode<State> {
    override exec(_prepared: unknown, ctx: Context) {
      return work(ctx);
    }
    override post(state: State, _prepared: unknown, result: unknown) {
      state.result = result;
    }
  }
  return new AsyncFlow<State>(new Main(options));
}

/** A store that takes no write from the nth on, as if its process had died there. */
function dying(store: Store, nth: number) {
  const life = { writes: 0, isDead: false };
  const bound = <Target extends object>(target: Target, changes: Partial<Target>): Target =>
    new Proxy(target, {
      get(_target, key) {
        const value = Reflect.get(changes, key) ?? Reflect.get(target, key);
        return typeof value === "function" ? value.bind(target) : value;
      },
    });
  async function claim(id: string) {
    const real = await store.claim(id);
    const append: typeof real.append = (...args) => {
      life.isDead = ++life.writes >= nth;
      return life.isDead ? Promise.reject(new Error("Killed.")) : real.append(...args);
    };
    return bound(real, { append });
  }
  return { life, store: bound(store, { claim }) };
}

/** Takes a run to its end, and approves all that it asks. */
async function finish(flow: Wire, store: Store, id = "r") {
  const runs = durable<State>(flow, { store });
  let run = await runs.start(id, {});
  while (run.status === "paused") run = await runs.answer(id, run.questions[0]?.id ?? "", true);
  return run.shared.result;
}

type Maker = (model: Model, tools: Tool[]) => unknown;
const inTool = (work: (signal: AbortSignal) => Promise<unknown>) =>
  new Support({
    model: scripted(calling(["clerk"]), (_n, messages) => messages.at(-1)?.content ?? "").model,
    tools: [defineTool({ name: "clerk", execute: (_input, { signal }) => work(signal) })],
  });
const clerk = (model: Model, tools: Tool[]) =>
  defineAgent({ name: "clerk", model, tools, execute: ({ ai }) => ai.run({ prompt }) });
const MAKERS: Record<string, Maker> = {
  "an AgentNode": (model, tools) => new Support({ model, tools }),
  "model.run": (model, tools) => flowThat((parent) => model.run({ prompt, tools, parent })),
  "model.stream": (model, tools) =>
    flowThat(async (parent) => ({ text: (await collect(model.stream({ prompt, tools, parent }))).join("") })),
  "a DAG's agent": (model, tools) => {
    class Keep extends AsyncNode<State> {
      override post(state: State, _prepared: unknown, _result: unknown, ctx: Context<unknown, Wire>) {
        state.result = ctx.input.outputs.a;
      }
    }
    const steps = dag([{ id: "a", run: clerk(model, tools) }]);
    steps.next(new Keep());
    return new AsyncFlow(steps);
  },
  "an agent in a tool": (model, tools) =>
    inTool(async (signal) => (await runAgent(clerk(model, tools), "", { signal })).output?.text),
};

describe("killed at each write in turn", () => {
  it.each(Object.keys(MAKERS))("%s repeats only what was in flight, under the same keys", async (name) => {
    let kills = 0;
    for (let isDead = true; isDead;) {
      const { refund, paid } = till();
      // Each request words its amounts anew. Those above 100 are asked about.
      const pay =
        (...bases: number[]) =>
        (n: number) =>
          calling(...bases.map((base): [string, unknown] => ["refund", { amount: base + n }]));
      const { model, requests } = scripted(pay(10, 200), pay(300), pay(40), (_n, messages) =>
        resultsIn(messages).join(" "),
      );
      const make = () => MAKERS[name]?.(model, [refund]);
      const store = memoryStore();
      const doomed = dying(store, ++kills);
      const outcome = await finish(make(), doomed.store).catch((error: unknown) => {
        if (!doomed.life.isDead) throw error;
      });
      isDead = doomed.life.isDead;
      const { text } = outcome ?? (await finish(make(), store));

      const byKey = new Map(paid.map(({ key, amount }) => [key, amount]));
      expect(paid.filter(({ key, amount }) => byKey.get(key) !== amount)).toEqual([]);
      expect([...byKey.values()].map((amount) => `{"paid":${amount}}`).join(" ")).toBe(text);
      expect(byKey.size).toBe(4);
      expect(requests.length + paid.length).toBeLessThanOrEqual(isDead ? 9 : 8);
    }
    expect(kills).toBeGreaterThan(8);
  });
});

describe("the usage of a sub-flow that a tool runs", () => {
  async function setUp() {
    const usage = { prompt_tokens: 10, completion_tokens: 2 };
    const { model, seen } = await serve(streams([delta({ content: "Leaf" }), { ...FINISH, usage }]));
    const asks = defineNode({
      exec: (_, parent) => model.chat({ prompt, parent, onChunk: () => undefined }),
    });
    const agent = new Support({ model });
    asks.next(agent).next(new AskNode()).next(new Support({ model }));
    const flow = new AsyncFlow(asks);
    const inner = defineTool({ name: "inner", execute: (_input, { parent }) => flow.run({}, { parent }) });
    const middle = scripted(calling(["inner"])).model;
    const outer = defineTool({
      name: "outer",
      execute: async (_input, { parent }) => (await middle.run({ prompt, tools: [inner], parent })).usage,
    });
    const make = () => new Support({ model: scripted(calling(["outer"])).model, tools: [outer] });
    return { make, seen };
  }

  it("counts what was used before a pause, at each depth", async () => {
    const { usage, messages } = await finish((await setUp()).make(), memoryStore());
    expect(usage).toEqual({ inputTokens: 30, outputTokens: 6, totalTokens: 36 });
    expect(resultsIn(messages)).toEqual([JSON.stringify(usage)]);
  });

  it("counts each recorded reply after a kill at any write, and none that was not asked for", async () => {
    let kills = 0;
    for (let isDead = true; isDead;) {
      const [{ make, seen }, store] = [await setUp(), memoryStore()];
      const doomed = dying(store, ++kills);
      const outcome = await finish(make(), doomed.store).catch((error: unknown) => {
        if (!doomed.life.isDead) throw error;
      });
      isDead = doomed.life.isDead;
      const { usage } = outcome ?? (await finish(make(), store));
      expect(usage.inputTokens).toBeGreaterThanOrEqual(30);
      expect(usage.inputTokens).toBeLessThanOrEqual(10 * seen.length);
    }
    expect(kills).toBeGreaterThan(8);
  });

  it("counts what was used before a retry and a pause", async () => {
    const { model } = await serve(says("Leaf"));
    const question = new AskNode();
    let calls = 0;
    const tool = defineTool({
      name: "tool",
      async execute(_input, { parent, signal }) {
        if (calls++ > 0) return question.run({}, { parent });
        await model.chat({ prompt, parent });
        return sleep(60_000, undefined, { signal });
      },
    });
    const options = { tools: [tool], maxAttempts: 2, timeoutMs: 1000 };
    const agent = new Support({ model: scripted(calling(["tool"])).model, ...options });
    expect((await finish(agent, memoryStore())).usage.inputTokens).toBe(10);
  });
});

describe("killed at each write of a retried node", () => {
  it("an agent still pays each refund under one key", async () => {
    for (let nth = 1, isDead = true; isDead; nth++) {
      const { refund, paid } = till();
      const { model } = scripted((n) => calling(["refund", { amount: n }]), failing(1));
      const node = new Support({ model, tools: [refund], maxAttempts: 2 });
      const store = memoryStore();
      const doomed = dying(store, nth);
      await finish(node, doomed.store).catch(() => undefined);
      isDead = doomed.life.isDead;
      const { messages } = await finish(node, store);
      expect([new Set(paid.map(({ key }) => key)).size, messages.length]).toEqual([1, 4]);
    }
  });
});

it.each([
  ["a failed request", failing(Infinity), {}],
  ["a timeout", forever, { timeoutMs: 40 }],
])(
  "killed at each write before and after %s, an error edge gets the calls that ran",
  async (_name, end, options) => {
    for (let nth = 1, isDead = true; isDead; nth++) {
      const { refund, paid } = till();
      const agent = new Support({
        model: scripted(calling(["refund", { amount: 5 }]), end).model,
        tools: [refund],
        ...options,
      });
      const post = (state: State, _prepared: unknown, _result: unknown, { input }: Context) =>
        void (state.result = conversationOf(input));
      agent.onError().to(defineNode({ post }));
      const [flow, store] = [new AsyncFlow(agent), memoryStore()];
      const doomed = dying(store, nth);
      await finish(flow, doomed.store).catch(() => undefined);
      isDead = doomed.life.isDead;
      const results = resultsIn(await finish(flow, store));
      expect(results.length).toBeGreaterThanOrEqual(new Set(paid.map(({ key }) => key)).size);
    }
  },
);

describe.each(["plain", "durable"])("a %s retry of a hook whose other loop is still running", (kind) => {
  it("takes that loop over, and repeats only the call in flight", async () => {
    const calls: { key: string; signal: AbortSignal }[] = [];
    const slow = defineTool({
      name: "slow",
      execute: (_input, { idempotencyKey: key, signal }) => (calls.push({ key, signal }), sleep(60, "slept")),
    });
    const working = scripted(calling(["slow"]));
    const down = failing(1);
    const flaky = scripted(async () => {
      while (calls.length === 0) await sleep(1);
      return down();
    });
    const both = (parent: Context) =>
      Promise.all([
        working.model.run({ prompt, tools: [slow], parent }),
        flaky.model.run({ prompt: "Other", parent }),
      ]);
    const flow = flowThat(both, { maxAttempts: 2 });
    const state: State = {};
    if (kind === "plain") await flow.run(state);
    else state.result = await finish(flow, memoryStore());

    expect([resultsIn(state.result[0].messages), working.requests.length]).toEqual([["slept"], 2]);
    expect(calls.map(({ key }) => key)).toEqual([calls[0]?.key, calls[0]?.key]);
    expect(calls[0]?.signal.aborted).toBe(true);
  });
});

it("a stream gives its text after an abort at any moment past the reply", async () => {
  for (let ticks = 0; ticks < 60; ticks++) {
    const stop = new AbortController();
    async function abortSoon() {
      for (let tick = 0; tick < ticks; tick++) await Promise.resolve();
      stop.abort();
    }
    const model = fromModel(() => (void abortSoon(), "Hello"));
    const flow = flowThat(async (parent) => (await collect(model.stream({ prompt, parent }))).join(""));
    const runs = durable<State>(flow, { store: memoryStore() });
    const { shared } = await runs.start("r", {}, { signal: stop.signal }).catch(() => runs.start("r"));
    expect([ticks, shared.result]).toEqual([ticks, "Hello"]);
  }
});

describe("a durable agent", () => {
  const refunds = (...amounts: number[]) =>
    calling(...amounts.map((amount): [string, unknown] => ["refund", { amount }]));

  it("asks for each gated call at once, refuses a wrong answer, and gives two runs their own keys", async () => {
    const { refund, paid, amounts } = till();
    const { model, requests } = scripted(refunds(200, 5, 300));
    const runs = durable(new Support({ model, tools: [refund] }), { store: memoryStore() });
    const { questions } = await runs.start("r", {});
    expect(questions.map(({ question }) => question)).toEqual(
      [200, 300].map((amount) => ({ tool: "refund", input: { amount } })),
    );
    const [first = "", second = ""] = questions.map(({ id }) => id);
    await expect(runs.answer("r", first, "yes")).rejects.toThrow(/An approval is/);
    expect((await runs.answer("r", second, true)).status).toBe("paused");
    expect(amounts()).toEqual([5, 300]);
    const { shared } = await runs.answer("r", first, { approved: false, reason: "No." });
    expect([resultsIn(shared.result.messages)[0], requests.length]).toEqual([
      expect.stringMatching(/No\.$/),
      2,
    ]);
    await runs.start("other", {});
    expect(new Set(paid.map(({ key }) => key)).size).toBe(3);
  });

  it("goes on from the failed request, on a retry and on the next start", async () => {
    const { refund, amounts } = till();
    const { model, requests } = scripted((n) => refunds(n), failing(3));
    const runs = durable(new Support({ model, tools: [refund], maxAttempts: 2 }), { store: memoryStore() });
    await expect(runs.start("r", {})).rejects.toThrow(/Down/);
    expect((await runs.start("r")).shared.result).toMatchObject({ text: "Done.", steps: 2 });
    expect([amounts(), requests.length]).toEqual([[1], 5]);
  });

  it("repeats an agent's own calls under their keys, on resuming and on a retry", async () => {
    const { refund, paid } = till();
    const { model } = scripted(refunds(200), failing(1));
    const agent = defineAgent({
      name: "clerk",
      model,
      tools: [refund],
      async execute({ ai, tools }) {
        for (const amount of [1, 1, 2]) await tools.refund?.({ amount });
        return ai.run({ prompt });
      },
    });
    const runs = durable(dag([{ id: "a", run: agent, maxAttempts: 2 }]), { store: memoryStore() });
    const { questions } = await runs.start("r", {});
    expect((await runs.answer("r", questions[0]?.id ?? "", true)).status).toBe("completed");
    const keys = paid.filter(({ amount }) => amount < 200).map(({ key }) => key);
    const first = keys.slice(0, 3);
    expect([new Set(first).size, keys]).toEqual([3, [...first, ...first, ...first]]);
  });

  it("gives each fork its own key for a call that was pending, and keeps it when the call is repeated", async () => {
    const keys: string[] = [];
    const stop = new AbortController();
    const pay = defineTool({
      name: "pay",
      needsApproval: true,
      execute: (_input, { idempotencyKey }) => keys.push(idempotencyKey) === 1 && stop.abort(),
    });
    const node = new Support({ model: scripted(calling(["pay"])).model, tools: [pay] });
    const store = memoryStore();
    const runs = durable(node, { store });
    const { questions } = await runs.start("r", {});
    await runs.fork("r", "fork");
    await runs.fork("fork", "second");
    await expect(runs.answer("fork", questions[0]?.id ?? "", true, { signal: stop.signal })).rejects.toThrow(
      /abort/,
    );
    for (const id of ["fork", "second", "r"]) await finish(node, store, id);
    expect([keys.length, new Set(keys).size, keys[1]]).toEqual([4, 3, keys[0]]);
  });

  it("asks anew when a node is retried after its loop has ended", async () => {
    const { model } = scripted((n) => `Reply ${n}`);
    const work = async (parent: Context) => {
      const { text } = await model.run({ prompt, parent });
      return parent.attempt === 1 ? Promise.reject(new Error("Not good enough.")) : text;
    };
    expect(await finish(flowThat(work, { maxAttempts: 2 }), memoryStore())).toBe("Reply 2");
  });

  it("asks only for the last reply again if that loop has called tools, wherever it is killed", async () => {
    for (let nth = 1, isDead = true; isDead; nth++) {
      const { refund, paid } = till();
      const { model } = scripted(refunds(5), (n) => `Reply ${n}`);
      const work = async (parent: Context) => {
        const { messages, steps } = await model.run({ prompt, tools: [refund], parent });
        return parent.attempt === 1 ? Promise.reject(new Error("No.")) : [messages.length, steps];
      };
      const [flow, store] = [flowThat(work, { maxAttempts: 2 }), memoryStore()];
      const first = dying(store, nth);
      await finish(flow, first.store).catch(() => undefined);
      expect([await finish(flow, store), new Set(paid.map(({ key }) => key)).size]).toEqual([[4, 2], 1]);
      ({ isDead } = first.life);
    }
  });

  it("starts an ended loop anew if its key is the same and its messages are not", async () => {
    const { model } = scripted(refunds(5), (_n, messages) => `Read ${messages[0]?.content}`);
    const work = async (parent: Context) => {
      const draft = `draft ${parent.attempt}`;
      const { text } = await model.run({ prompt: draft, tools: [till().refund], parent, key: "review" });
      return parent.attempt === 1 ? Promise.reject(new Error("No.")) : text;
    };
    expect(await finish(flowThat(work, { maxAttempts: 2 }), memoryStore())).toBe("Read draft 2");
  });

  it("asks again for a hand-off that the node has rejected, and keeps the tools before it", async () => {
    const { refund, amounts } = till();
    const { model } = scripted(refunds(5), (n) => calling([n === 2 ? "billing" : "sales"]));
    class Picky extends Support {
      override async exec(sent: string, ctx: Context) {
        const result = await super.exec(sent, ctx);
        return result.handoff === "billing" ? Promise.reject(new Error("No.")) : result;
      }
    }
    const agent = new Picky({ model, tools: [refund], handoffs: { billing: "", sales: "" }, maxAttempts: 2 });
    expect([(await finish(agent, memoryStore())).handoff, amounts()]).toEqual(["sales", [5]]);
  });

  it.each(["request", "tool call"])("stops an agent for a drain after the %s in flight", async (when) => {
    const stop = new AbortController();
    const log: string[] = [];
    const note = (what: string) => (log.push(what), what === when && stop.abort("drained"));
    const tools = [defineTool({ name: "look", execute: () => note("tool call") })];
    const { model } = scripted(
      () => (note("request"), calling(["look"])),
      () => (note("last request"), "Done."),
    );
    const runs = durable<State>(new AsyncFlow(new Support({ model, tools })), { store: memoryStore() });
    await expect(runs.start("r", {}, { drain: stop.signal })).rejects.toBe("drained");
    expect([log.at(-1), (await runs.get("r"))?.status]).toEqual([when, "paused"]);
    expect((await runs.start("r")).shared.result.text).toBe("Done.");
    expect(log).toEqual(["request", "tool call", "last request"]);
  });

  it("takes approvals in one reply after another", async () => {
    const { refund, amounts } = till();
    const { model } = scripted(refunds(201), refunds(202), refunds(203, 204), refunds(205));
    await finish(new Support({ model, tools: [refund] }), memoryStore());
    expect(amounts()).toEqual([201, 202, 203, 204, 205]);
  });

  it("keeps the messages that it began with, when another branch adds one during a pause", async () => {
    type Thread = State & { messages: Message[] };
    class Chat extends AgentNode<Thread> {
      override prep = (thread: Thread) => thread.messages;
      override post = (thread: Thread, _sent: unknown, result: AgentResult) => void (thread.result = result);
    }
    class Add extends AskNode<Thread> {
      override post = (thread: Thread) => void thread.messages.unshift({ role: "user", content: "Late" });
    }
    const { model, requests } = scripted(refunds(200));
    const start = new AsyncNode();
    start.next([new Add(), new Chat({ model, tools: [till().refund] })]);
    const runs = durable<Thread>(new AsyncFlow(start), { store: memoryStore() });
    const { questions } = await runs.start("r", { messages: [{ role: "user", content: prompt }] });
    for (const { id } of questions) await runs.answer("r", id, true);
    const { messages, result } = (await runs.get("r"))?.shared as Thread;
    expect(messages.map(({ content }) => content)).toEqual(["Late", prompt]);
    expect(result.messages.map(({ content }: Message) => content)).toEqual([
      prompt,
      "",
      '{"paid":200}',
      "Done.",
    ]);
    expect(requests).toHaveLength(2);
  });

  it("stores files and a checked output, and gives execFallback a model's own error", async () => {
    const files = [{ mediaType: "image/png", data: Uint8Array.of(1, 2) }];
    const look = defineTool({ name: "look", execute: () => toolResult({ files }) });
    const { model } = scripted(calling(["look"]), refunds(200), '{"on":"2030-01-05"}');
    const output = z.object({ on: z.coerce.date() });
    const result = await finish(new Support({ model, tools: [look, till().refund], output }), memoryStore());
    expect([...((result.messages[2] as Message & { files: typeof files }).files[0]?.data ?? [])]).toEqual([
      1, 2,
    ]);
    expect(result.output.on.getUTCDate()).toBe(5);

    class Careful extends Support {
      override execFallback(_sent: unknown, error: unknown) {
        return { error };
      }
    }
    const store = memoryStore();
    const node = new Careful({
      model: fromModel(() => Promise.reject(new ModelError("Busy.", 429)), { maxAttempts: 1 }),
    });
    await finish(node, store);
    expect((await durable(node, { store }).get("r"))?.shared.result.error).toBeInstanceOf(ModelError);
  });

  it("tells two loops of one hook apart by their messages or key", async () => {
    const { refund, amounts } = till();
    const { model } = scripted((n) => refunds(200 + n));
    const both = (...given: object[]) =>
      flowThat((parent) =>
        Promise.all(given.map((own) => model.run({ prompt, tools: [refund], parent, ...own }))),
      );
    await finish(both({}, { prompt: "Other" }, { key: "third" }), memoryStore());
    expect(amounts().sort()).toEqual([201, 202, 203]);
    await expect(finish(both({}, {}), memoryStore())).rejects.toThrow(/key/);
  });

  describe("whose tool runs an AskNode", () => {
    class Confirm extends AskNode {
      override prep(_shared: unknown, ctx: Context) {
        return ctx.input;
      }
    }
    function program(parentOfAsk: "tool" | "hook", tie: (ctx: Context) => object) {
      const { refund, amounts } = till();
      const { model, requests } = scripted((n) => calling(["refund", { amount: n }], ["wipe", { n }]));
      const wiped: unknown[] = [];
      const flow = flowThat((ctx) => {
        const wipe = defineTool({
          name: "wipe",
          execute: async (input, { parent }) =>
            (await new Confirm().run({}, { parent: parentOfAsk === "tool" ? parent : ctx, input })) &&
            wiped.push(input),
        });
        const slow: Tool = {
          ...refund,
          execute: (input) => refund.execute(input).then((paid) => sleep(50, paid)),
        };
        return model.run({ prompt, tools: [slow, wipe], ...tie(ctx) });
      });
      return { flow, seen: () => [amounts(), wiped, requests.length] };
    }

    it.each(["tool", "hook"] as const)(
      "under the %s pauses, and runs each call once",
      async (parentOfAsk) => {
        const { flow, seen } = program(parentOfAsk, (parent) => ({ parent }));
        await finish(flow, memoryStore());
        expect(seen()).toEqual([[1], [{ n: 1 }], 2]);
      },
    );

    it("under the hook, after an await and as the reply's only call, pauses too", async () => {
      const flow = flowThat((parent) => {
        const execute = () => sleep(5).then(() => new Confirm().run({}, { parent }));
        const tools = [defineTool({ name: "wipe", execute })];
        return scripted(calling(["wipe"])).model.run({ prompt, tools, parent });
      });
      expect(resultsIn((await finish(flow, memoryStore())).messages)).toEqual(["true"]);
    });

    it.each([() => ({}), ({ signal }: Context) => ({ signal })])(
      "fails if the loop is not recorded (%#)",
      async (tie) => {
        await expect(finish(program("hook", tie).flow, memoryStore())).rejects.toThrow(
          /not recorded.*parent: ctx/,
        );
      },
    );
  });
});

it("takes messages that are instances of a class in a recorded loop", async () => {
  class Row {
    role = "user" as const;
    content = "Hi";
  }
  const model = fromModel(() => "Hello");
  const chat = defineNode({ exec: (_, parent) => model.run({ messages: [new Row()], parent }) });
  const { output } = await durable(chat, { store: memoryStore() }).start("job");
  expect(output).toMatchObject({ messages: [{ role: "user", content: "Hi" }, { content: "Hello" }] });
});

it("keeps a long chat with an agent in memory, and stores only each turn's own messages", async () => {
  type Thread = { messages: Message[] };
  const listen = make<AskNode>(AskNode, "Listen", {
    post: ({ messages }: Thread, _, content) =>
      void messages.push({ role: "user", content: content as string }),
  });
  const agent = Object.assign(new AgentNode({ model: ({ messages }) => `Reply ${messages.length}` }), {
    prep: ({ messages }: Thread) => messages,
    post: (thread: Thread, _: unknown, { messages }: AgentResult) => void (thread.messages = messages),
  });
  listen.next(agent).next(listen);
  const store = memoryStore();
  let reads = 0;
  const read: Store["read"] = (...args) => (reads++, store.read(...args));
  const runs = durable<Thread>(new AsyncFlow(listen), { store: { ...store, read } });
  const messages = Array.from({ length: 2000 }, (_, n): Message => ({ role: "user", content: `${n}` }));
  const sizeOf = async () => (await store.read("chat", 0))?.entries.join("").length ?? NaN;
  let run = await runs.start("chat", { messages });
  const before = await sizeOf();
  for (let turn = 0; turn < 10; turn++) run = await runs.answer("chat", run.questions[0]?.id as string, "Hi");
  expect([reads, (await runs.get("chat"))?.shared.messages.at(-1)?.content]).toEqual([1, "Reply 2019"]);
  expect(((await sizeOf()) - before) / 10).toBeLessThan(6000);
});

describe.each(["a field", "the state"])("text that a hook collects in %s", (where) => {
  const model = fromModel(({ messages }) =>
    messages.length > 1 ? "Done." : { text: "Let me see. ", toolCalls: [{ name: "refund" }] },
  );
  const tools = [defineTool({ name: "refund", needsApproval: true, execute: () => "paid" })];

  it.each(["onChunk", "stream"])(
    "has each reply once after any interruption, though %s replays",
    async (how) => {
      class Reply extends AsyncNode<{ text: string }> {
        text = "";
        override prep(shared: { text: string }) {
          return shared;
        }
        override async exec(shared: { text: string }, parent: Context) {
          const holder = where === "a field" ? this : shared;
          const onChunk = (chunk: string) => (holder.text += chunk);
          if (how === "onChunk") await model.run({ prompt, tools, parent, onChunk });
          else for await (const chunk of model.stream({ prompt, tools, parent })) onChunk(chunk);
          return holder.text;
        }
      }
      const ends = await afterEveryCut(
        () => new Reply(),
        () => ({ text: "" }),
      );
      expect(new Set(ends.map(({ output }) => output))).toEqual(new Set(["Let me see. Done."]));
    },
  );
});

describe("a hook that runs alone", () => {
  const writing = (exec: (log: string[], parent: Context) => Promise<unknown>) =>
    durable<string[]>(defineNode({ prep: (log: string[]) => log, exec }), { store: memoryStore() }).start(
      "job",
      [],
    );

  it("may write the state when it has left a stream early", async () => {
    const model = fromModel(async function* () {
      yield "One";
      await forever();
    });
    const { shared } = await writing(async (log, parent) => {
      for await (const chunk of model.stream({ prompt, parent })) if (log.push(chunk)) break;
      log.push("left");
    });
    expect(shared).toEqual(["One", "left"]);
  });

  it("is not taken for the writer of what a tool does in that hook's queue", async () => {
    const model = fromModel(({ messages }) =>
      messages.length > 1 ? "Done." : { toolCalls: [{ name: "pay" }] },
    );
    const run = writing((log, parent) => {
      const queue = gate<() => void>();
      const done = queue.opened.then((job) => job());
      const execute = () => (queue.open(() => log.push("receipt")), done.then(() => "paid"));
      return model.run({ prompt, parent, tools: [defineTool({ name: "pay", execute })] });
    });
    await expect(run).rejects.toThrow("was changed outside post and ctx.lock");
  });
});

describe("a repeated hook whose streamed loop had not come to its end", () => {
  const model = fromModel(async function* ({ messages }) {
    yield* ["One ", "two ", "three"];
    if (messages[0]?.content === "fail") throw new Error("down");
  });
  type Read = (add: (piece: string) => boolean, parent: Context) => Promise<unknown>;
  const reads: [string, Read, string][] = [
    [
      "was left early",
      async (add, parent) => {
        for await (const piece of model.stream({ prompt, parent })) if (add(piece)) break;
      },
      "One two ",
    ],
    [
      "was aborted",
      (add, parent) => {
        const stop = new AbortController();
        const onChunk = (piece: string) => add(piece) && stop.abort(new Error("enough"));
        return model.run({ prompt, parent, onChunk, signal: stop.signal });
      },
      "One two (enough)",
    ],
    [
      "was ended by its reader's error",
      (add, parent) =>
        model.run({ prompt, parent, onChunk: (piece) => add(piece) && Promise.reject(new Error("bad")) }),
      "One two (bad)",
    ],
    ["failed", (add, parent) => model.run({ prompt: "fail", parent, onChunk: add }), "One two three(down)"],
  ];

  it.each(reads)("has the same text after any interruption, if the loop %s", async (_how, read, expected) => {
    const ends = await afterEveryCut(
      () =>
        defineNode({
          async exec(_params, parent) {
            let text = "";
            const add = (piece: string) => (text += piece).endsWith("two ");
            await read(add, parent).catch((error: Error) => (text += `(${error.message})`));
            await new AskNode().run({}, { parent, input: text });
            return text;
          },
        }),
      () => ({}),
    );
    expect(new Set(ends.map(({ output }) => output))).toEqual(new Set([expected]));
  });
});
