const range = (length: number) => Array.from({ length }, (_, index) => index);

/** Programs that must compile. */
export const SOUND: Record<string, string> = {
  "a flow with labelled edges": `
    const validate = new Validate({ maxAttempts: 3, waitMs: 100 });
    validate.on("valid").to(new Plain()).next(new Plain());
    validate.on("invalid").end();
    validate.on("default").to(new Plain());
    new Flow(validate).run(shared);
    is<"valid" | "invalid">()(new Validate().run(shared));`,
  "routes for an action that is any, or an open-ended text": `
    class Decide extends Node { post() { return JSON.parse("{}").action; } }
    new Decide().route({ search: new Plain(), answer: END });
    class Pick extends Node { post() { return "tool:a" as \`tool:\${string}\`; } }
    new Pick().route({ "tool:a": END });`,
  "a node with only exec": `
    class Upcase extends BatchNode { exec(text: string) { return text.toUpperCase(); } }
    is<string[]>()(new Upcase().setParams(["a", "b"]).run());
    class Double extends BaseNode { exec({ n }: { n: number }) { return n * 2; } }
    is<number>()(new Double().setParams({ n: 1 }).run());`,
  "flows that name their shared type": `
    new Flow<Shared>(new Validate()).run(shared);
    new BatchFlow<Shared>(new Flow<Shared>(new Validate())).run(shared);
    is<Promise<unknown>>()(new AsyncFlow<Shared>(new Fetch()).run(shared, { timeoutMs: 1 }));
    const flows: [Flow<Shared>, AsyncFlow<Shared>] = [new Flow(new Validate()), new AsyncFlow(new Fetch())];
    flows[0].next(flows[1]);`,
  "subclassed flows": `
    class Signup extends Flow<Shared> {
      constructor() { super(new Validate(), { maxSteps: 5 }); }
      post(shared: Shared) { return shared.count > 0 ? "some" : "none"; }
    }
    new Signup().on("some").to(new Plain());
    class Each extends AsyncParallelBatchFlow<Shared> {
      async prep(shared: Shared) { return [{ email: shared.email }]; }
      async post(shared: Shared, passes: { email: string }[], results: number[]) { return results.length; }
    }
    is<Promise<number>>()(new Each(new Fetch(), { concurrency: 4 }).run(shared));
    class Files extends BatchFlow<Shared> { prep() { return [{ file: "a" }]; } }
    new AsyncBatchFlow(new Files(new Signup()));`,
  "batch nodes on any iterable": `
    class Lengths extends AsyncParallelBatchNode<Shared> {
      async *prep(shared: Shared) { yield shared.email; }
      async exec(email: string, ctx: Context) { return email.length + (ctx.index ?? 0); }
      execFallback(email: string, error: unknown) { return null; }
    }
    is<Promise<(number | null)[]>>()(new Lengths({ concurrency: 2, limiter: rateLimit({ limit: 1, intervalMs: 1 }) }).run(shared));
    class Sum extends AsyncBatchNode<Shared> {
      prep(shared: Shared) { return shared.count ? new Set([1]) : undefined; }
      exec(n: number) { return n; }
      post(shared: Shared, items: Set<number> | undefined, results: number[]) { shared.count = results.length; }
    }
    new AsyncFlow(new Sum()).run(shared);`,
  "typed params": `
    class Limit extends Node<Shared, Params> {
      exec(params: Params, ctx: Context<Params>) {
        is<string>()(this.params.file);
        return ctx.params.limit;
      }
    }
    new Limit().setParams({ limit: 1 }).run(shared, { params: { file: "a" } });
    new Flow(new Limit()).run(shared, { params: { file: "a" } });
    new Flow<Shared, Params>(new Limit()).setParams({ file: "a" });`,
  "a typed input": `
    class Join extends Node<Shared> {
      exec(_: unknown, ctx: Context<unknown, { left: number }>) { return ctx.input.left; }
    }
    new Plain().next([new Fetch(), new Plain()]).next(new Join()).next(new Plain());`,
  "lists of nodes that are built at run time": `
    const branches = [1, 2].map(() => new Fetch());
    new Plain().next(branches).next(new Plain());
    const steps: Node<Shared>[] = [new Validate(), new Plain()];
    steps.reduce((last, step) => last.next(step));
    const mixed: BaseNode<Shared>[] = [new Validate(), new Fetch(), new Flow(new Plain())];
    new Plain().on("any").to(mixed);`,
  "helpers that are generic in the shared state or the node": `
    function chain<S>(first: Node<S>, second: Node<S>) { first.next(second); first.on("x").to(second); return new Flow<S>(first); }
    function runAll<S>(flow: AsyncFlow<S>, state: S) { return flow.run(state); }
    chain(new Plain(), new Validate()).run(shared);`,
  "a node that wires or runs itself": `
    class Poll extends Node<Shared> {
      constructor() { super(); this.on("again").to(this); this.next(new Plain()); }
      post(shared: Shared) { return shared.count < 3 ? "again" : undefined; }
    }
    class Job extends AsyncFlow<Shared> { go() { return this.run(shared); } }`,
  "a node with private and protected members": `
    class Guarded extends Node<Shared> {
      private calls = 0;
      protected label = "a";
      exec() { return this.label + String(++this.calls); }
    }
    is<string>()(new Guarded().run(shared));
    new Guarded().next(new Guarded()).next([new Guarded(), new Plain()]);
    new Flow(new Guarded());`,
  "actions from goto, an async post, an enum or a plain string": `
    class Fan extends AsyncNode<Shared> { async post(shared: Shared) { return shared.count ? goto(["a", "b"], 1) : "c"; } }
    new Fan().on("a"); new Fan().on("c");
    enum Way { Left = "left", Right = "right" }
    class Turn extends Node<Shared> { post(shared: Shared) { return shared.count ? Way.Left : Way.Right; } }
    new Turn().on(Way.Left);
    class Free extends Node<Shared> { post(shared: Shared) { return shared.email; } }
    new Free().on("anything"); new Flow(new Validate()).on("valid");`,
  "a node that needs only part of the shared state, or none": `
    class Count extends Node<{ count: number }> { post(shared: { count: number }) { shared.count++; } }
    new Flow<Shared>(new Count()).run(shared);
    new Flow(new Count()).run(shared);
    new Flow(new Node()).run(shared);
    new Validate().next(new Count()).next(new Node());`,
  "inner runs, locks and questions": `
    class Outer extends AsyncNode<Shared> {
      async exec(_: unknown, ctx: Context) {
        is<number>()(await ctx.lock(async () => 1));
        return new Fetch().run(shared, { parent: ctx, signal: ctx.signal });
      }
    }
    is<Promise<number>>()(new Outer().run(shared));
    class Confirm extends AskNode<Shared> {
      prep(shared: Shared) { return "Send to " + shared.email + "?"; }
      post(shared: Shared, question: string, yes: boolean) { return yes ? "send" : "drop"; }
    }
    new Confirm().on("send");
    new AsyncFlow(new Confirm()).run(shared, { onAsk: (question: string) => question !== "" });`,
  "unknown, never any, wherever the type is not known": `
    declare const ctx: Context;
    declare const error: NodeError;
    is<unknown>()(ctx.input); is<unknown>()(ctx.inputs.a); is<unknown>()(ctx.params.a);
    is<unknown>()(new Node().params.a); is<unknown>()(new Node().run()); is<unknown>()(new Flow(new Plain()).run(shared));
    is<unknown>()(error.cause); is<unknown>()(error.completed?.get(0));
    const stream = new Fetch().stream(shared);
    is<Promise<number>>()(stream.result);
    for await (const event of stream) {
      is<FlowEvent>()(event);
      if (event.type === "emit") is<unknown>()(event.data);
      if (event.type === "item:end") is<number>()(event.done);
    }`,
  "a post that takes what exec and execFallback give, or leaves parameters unread": `
    class A extends Node<Shared> {
      prep(shared: Shared) { return shared.email; }
      exec(email: string) { return email.length; }
      execFallback() { return null; }
      post(shared: Shared, email: unknown, length: number | null) {}
    }
    class B extends Node<Shared> { exec(_: void) {} post(shared: Shared, _p: undefined, _r: undefined) {} }
    class C extends Node<Shared> { prep() {} post(shared: Shared, _p: void, _r: void) {} }
    class D extends Node<Shared> { exec() { return 1; } execFallback(): never { throw 1; } post(s: Shared, _: never, n: number) {} }
    new A().next(new B()).next(new C()).next(new D());`,
  "annotations where nothing else is known": `
    class A extends Node<Shared> {
      prep(_: Shared, ctx: Context<unknown>) { return ctx.input; }
      exec(text: string) { return JSON.parse(text); }
      post(shared: Shared, text: string, count: number) {}
    }
    declare const some: Node<Shared>;
    new A().next(new Takes<number>());
    some.next(new Takes<number>());
    new Flow(new Plain()).next(new Takes<number>());`,
  "hooks that call the default ones": `
    class A extends Node<Shared> {
      exec() { return 1; }
      post(shared: Shared, prepared: unknown, n: number, ctx: Context) { return super.post(shared, prepared, n, ctx); }
    }
    class B extends Node<Shared> { exec(): unknown { return 1; } post(): void {} }
    is<number>()(new A().run(shared));
    new B().run(shared);`,
  "an input from exec, a batch or goto": `
    new Fetch().next(new Takes<number>()).next(new Takes<number | string>());
    new Validate().on("valid").to(new Takes<boolean>());
    class Lengths extends BatchNode { exec(text: string) { return text.length; } }
    new Lengths().next(new Takes<readonly number[]>());
    class Fan extends Node<Shared> {
      exec() { return true; }
      post(shared: Shared) { return shared.count > 1 ? goto("a", 1) : shared.count ? goto("b", "text") : goto("c"); }
    }
    new Fan().route({ a: new Takes<number>(), b: new Takes<string>(), c: new Takes<boolean>() });`,
  "an input that is the part of a union that its action stands for": `
    class Parse extends Node<Shared> {
      exec(): { value: number } | { problem: string } { return { value: 1 }; }
      post(shared: Shared, _: unknown, result: object) { return "value" in result ? "ok" : "bad"; }
    }
    new Parse().route({ ok: new Takes<{ value: number }>(), bad: new Takes<{ problem: string }>() });`,
  "a join that is wired one edge at a time": `
    const join = new Takes<{ length: number; text: string }>();
    new Fetch().next(join);
    new Gives<string>().next(join);
    new Fetch().next(new Takes<Record<string, number>>());`,
  "an error edge": `
    new Fetch().onError().to(new Takes<NodeError>()).next(new Plain());
    new AsyncFlow(new Fetch()).onError().to(new Takes<Error>());
    new Plain().next([new Fetch(), new Plain()]).onError().to(new Takes<NodeError>());
    new Fetch().onError().end();`,
  "later nodes that need other parts of the state": `
    interface Tree { label: string; children: Tree[] }
    interface Sized { size: number; children: Sized[] }
    new Node<{ a: string; tree: Tree }>().next(new Node<{ a?: "x"; b: number }>()).next(new Node<{ tree: Sized }>());
    new Plain().next(new Node<Record<string, unknown>>()).next(new Node<Readonly<Partial<Shared>>>());
    let last = new Plain().next(new Node());
    last = new Node();
    last = last.next(new Node());`,
  "a flow that takes its params from its start, and has more for later nodes": `
    const flow = new Flow(new Read());
    flow.run(shared, { params: { file: "a", model: "small" } });
    flow.setParams({ model: "small" });
    declare const params: Params;
    declare const others: Shared;
    flow.setParams(params).setParams(others);
    const plain: Flow<Shared> = flow;
    const flows: AsyncFlow<Shared>[] = [new AsyncFlow(new Read()), new AsyncFlow(flow)];
    new Flow<Shared, { file: "a" | "b"; model: string }>(new Read());
    new Flow<Shared, { model: string }>(new Read());
    new Flow<Shared, Params>(new Plain());`,
  "a batch flow with params and a fallback": `
    class Each extends AsyncParallelBatchFlow<Shared, Params> {
      prep() { return [{ file: "a" }, { file: "b", limit: 1 }]; }
      execFallback(params: { file: string }, error: unknown) { return null; }
      post(shared: Shared, passes: { file: string }[], results: (string | null)[]) {}
    }
    new Each(new Read(), { failFast: false, defaults: { maxAttempts: 3, maxLoop: Infinity } }).run(shared);
    class Rows extends BatchFlow<Shared, Params> { prep() { return [{ file: "a", limit: 1, row: 7 }]; } execFallback() { return null; } }
    is<unknown[]>()(new Rows(new Read()).run(shared));`,
  "a run without state where none is needed": `
    new Node().run(); new Node<{ seen?: number }>().run(undefined, { params: {} });
    new AsyncFlow(new Node<{ seen?: number }>()).stream();`,
  routes: `
    const validate = new Validate().route({ valid: [new Plain(), new Fetch()], invalid: END });
    is<Validate>()(validate);
    class Again extends Node<Shared> { post(shared: Shared) { return shared.count ? "again" : undefined; } }
    const again = new Again();
    again.route({ again }); again.route({ again, default: new Plain() });
    enum Way { Left = "left", Right = "right" }
    class Turn extends Node<Shared> { post(shared: Shared) { return shared.count ? Way.Left : Way.Right; } }
    new Turn().route({ [Way.Left]: END, right: END });
    new Flow(validate).route({ anything: END });
    declare const table: Record<string, Plain>;
    validate.route(table);`,
  defineNode: `
    const count = defineNode({
      maxAttempts: 2,
      prep: async (shared: Shared) => shared.email,
      exec: async (email, ctx) => { is<string>()(email); return email.length + ctx.attempt; },
      execFallback: (email, error) => { is<string>()(email); is<unknown>()(error); return null; },
      post(shared, email, length) {
        is<Shared>()(shared); is<string>()(email); is<number | null>()(length);
        return length ? "some" : "none";
      },
    });
    is<Promise<"some" | "none">>()(count.run(shared));
    count.route({ some: new Takes<number>(), none: END });
    const node: AsyncNode<Shared> = count;
    new AsyncFlow(count).run(shared);
    is<Promise<number>>()(defineNode({ exec: ({ file }: Params) => file.length }).run());
    is<Promise<"done">>()(defineNode({ post: (shared: Shared) => "done" }).run(shared));
    is<Promise<unknown>>()(defineNode({}).run());
    new Fetch().next(defineNode({
      prep: (shared: Shared, ctx: Context<Params, number>) => ctx.input,
      exec(n, ctx) { is<string>()(this.params.file); return n + ctx.params.limit; },
    })).next(new Takes<number>());
    defineNode({ prep: (shared: Shared, ctx) => ctx.input, exec: (text: string) => text, post: (shared, text) => { is<string>()(text); } });`,
  waits: `
    const DAY = 86_400_000;
    class Approve extends AskNode<Shared> { prep() { return "Ship?"; } post(s: Shared, q: string, yes: boolean) { return yes ? "ship" : "drop"; } }
    class Payment extends ReceiveNode<Shared> { post(shared: Shared, _: unknown, paid: { cents: number }) { shared.count = paid.cents; } }
    class CoolOff extends SleepNode<Shared> { prep() { return 14 * DAY; } }
    class Until extends SleepNode<Shared> { async prep() { return new Date(); } }
    const approve = new Approve({ schema: schemaOf<boolean>(), timeoutMs: 2 * DAY });
    const payment = new Payment({ topic: "paid", schema: schemaOf<{ cents: number }>(), timeoutMs: 3 * DAY });
    payment.next(new CoolOff()).next(new Until()); payment.on("timeout").to(new Plain());
    approve.on("timeout").end();
    approve.route({ ship: payment, drop: END }); approve.route({ ship: payment, drop: END, timeout: END });
    is<Promise<number>>()(new ReceiveNode({ topic: "paid", schema: schemaOf<number>() }).run());`,
  "a typed ctx.local": `
    interface Local { draft: string }
    class A extends AsyncNode<Shared> {
      exec(_: unknown, ctx: Context<Params, unknown, Local>) {
        is<string>()(ctx.local.draft);
        return new Fetch().run(shared, { parent: ctx });
      }
      post(shared: Shared, _p: unknown, _r: unknown, ctx: Context) { ctx.local.anything = 1; }
    }
    new Plain().next(new A());
    defineNode({ prep: (shared: Shared, ctx: Context<Params, unknown, Local>) => 1, exec: (n, ctx) => is<string>()(ctx.local.draft) });`,
  "helpers that are generic in more ways": `
    function after<S extends Shared, P>(first: Node<S, P>) { first.next(new Plain()).next(first); first.onError().to(first); return new AsyncFlow(first); }
    function append<N extends Node<Shared>>(node: N) { return new Validate().on("valid").to(node); }
    is<Plain>()(append(new Plain()));
    function pipe<T>(from: Gives<T>, to: Takes<T>) { from.next(to); return new Flow(from).run(shared); }
    function calling<A, B>(read: (s: Shared) => A, call: (a: A) => Promise<B>, write: (s: Shared, a: A, b: B) => void) {
      defineNode({ prep: read, exec: (a: A) => call(a) });
      return defineNode({ prep: (s: Shared) => read(s), exec: (a) => call(a), post: (s, a, b) => write(s, a, b) });
    }
    function constant<S, T>(value: T, state: S) { return defineNode({ prep: (shared: S) => value, exec: (value) => [value] }).run(state); }
    class Mapper<S, T> extends AsyncBatchNode<S> { prep(): T[] { return []; } exec(item: T) { return item; } go(state: S) { return this.run(state); } }
    function wrap<N extends Node<Shared>>(node: N) { return new Flow<Shared>(node); }`,
  "hooks that only throw": `
    class A extends AsyncNode<Shared> { async exec() { throw new Error(); } execFallback() { return 1; } post(s: Shared, p: unknown, n: number) {} }
    class B extends Node<Shared> { exec() { return 1; } execFallback(_: unknown, error: unknown) { throw error; } post(s: Shared, p: unknown, n: number) {} }
    new A().next(new B()).next(new Takes<number>());`,
  "a program that says any": `
    declare const node: any;
    class A extends Node<any, any> { prep(s: any): any {} exec(p: any): any {} post(s: any, p: any, r: any): any {} }
    class Each extends BatchFlow<any> { prep(s: any) { return s.items; } }
    new Plain().next(new A()).on("x").to(new Takes<number>()).next(node);
    new Each(new A()).run(); new Flow(node).run(shared); new Node<Record<string, unknown>>().run();`,
  "a run that is overridden, or called on a union": `
    class Logged extends AsyncFlow<Shared> { run(shared: Shared): any { return super.run(shared); } }
    for (const node of [new Validate(), new Read(), new Flow(new Plain())]) node.run(shared);
    function start<S>(flow: AsyncFlow<S>, state?: S) { return flow.run(state); }`,
  "the output of each kind of flow": `
    import type { OutputOf } from "flow-nodes";
    import type { Dag, DagResult } from "flow-nodes/dag";
    import type { State, Step } from "flow-nodes/pipeline";
    import type { Workflow } from "flow-nodes/workflow";
    declare function outputOf<Flow>(): OutputOf<Flow>;
    class Counted extends AsyncFlow<Shared> { async post(shared: Shared) { return shared.count; } }
    is<number>()(outputOf<Fetch>()); is<"valid" | "invalid">()(outputOf<Validate>());
    is<number>()(outputOf<Counted>()); is<unknown>()(outputOf<Flow<Shared>>());
    is<Shared>()(outputOf<Workflow<Shared>>()); is<State>()(outputOf<Step>());
    is<DagResult<{ a: 1 }>>()(outputOf<Dag<{ a: 1 }>>());`,
  "the output of a durable run": `
    import { durable, memoryStore, type DurableRuns } from "flow-nodes/durable";
    import type { Workflow } from "flow-nodes/workflow";
    declare const workflow: Workflow<Shared>;
    const store = memoryStore();
    const run = await durable(new Fetch(), { store }).start("a", shared);
    is<number | undefined>()(run.output); is<Shared>()(run.shared);
    is<Shared | undefined>()((await durable(workflow, { store }).get("a"))?.output);
    is<DurableRuns<Shared, string>>()(durable(defineNode({ prep: (s: Shared) => s.email, exec: (email) => email }), { store }));
    is<DurableRuns<Shared>>()(durable<Shared>(new AsyncFlow(new Read()), { store }));
    const runs: DurableRuns<Shared> = durable(new Fetch(), { store });
    function keep<S>(flow: AsyncFlow<S>, state: S) { return durable(flow, { store }).start("a", state); }`,
  "an agent with hand-offs": `
    import { AgentNode, type AgentResult, type Message } from "flow-nodes/llm";
    class Support extends AgentNode<{ messages: Message[] }> {
      prep(thread: { messages: Message[] }) { return thread.messages; }
      post(thread: { messages: Message[] }, _sent: Message[], result: AgentResult) { return result.handoff; }
    }
    const support = new Support();
    support.on("billing").to(new AgentNode()).next(new Plain());
    new AsyncFlow(support).run({ messages: [] });`,
  "what a workflow, a DAG or a pipeline hands on": `
    import type { Dag, DagResult } from "flow-nodes/dag";
    import type { State, Step } from "flow-nodes/pipeline";
    import { Workflow } from "flow-nodes/workflow";
    declare const workflow: Workflow<Shared>, dag: Dag, step: Step;
    new Plain().next(workflow).next(new Takes<{ count: number }>()).next(step).next(new Takes<State>());
    dag.on("failed").to(new Takes<DagResult>());
    dag.onError().to(new Takes<NodeError>());
    class Own extends Workflow<Shared> { wire() { this.next(new Takes<Shared>()); } }`,
  "a choice between nodes": `
    const either = shared.count ? new Validate() : new Plain();
    new Plain().next(either).next(new Plain());
    new Flow(either).run(shared);`,
  "a chain of 200 nodes, each with a part of the state of its own": `
    ${range(200)
      .map(
        (n) =>
          `class N${n} extends Node<{ k${n}: number }> { exec(_: unknown, ctx: Context<unknown, number>) { return ctx.input; } }`,
      )
      .join("\n")}
    new Fetch()${range(200)
      .map((n) => `.next(new N${n}())`)
      .join("")};`,
};
