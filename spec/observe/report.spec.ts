import { createRequire } from "node:module";
import { afterEach, describe, expect, it } from "@jest/globals";
import {
  AskNode,
  AsyncFlow,
  AsyncParallelBatchFlow,
  AsyncParallelBatchNode,
  type AsyncNode,
  type Context,
} from "flow-nodes";
import { dag } from "flow-nodes/dag";
import { AgentNode, defineAgent, defineTool, runAgent } from "flow-nodes/llm";
import { createTrace, type ReportOptions, type TraceOptions } from "flow-nodes/observe";
import type { Page } from "playwright-core";
import { failureOf, forever, raise, range, spin } from "../support/async.js";
import { asyncNode, make, makeFlow } from "../support/nodes.js";
import {
  AWKWARD_NAMES,
  caughtFlow,
  describeInChromium,
  failingBatch,
  meteredModel,
  rowsIn,
} from "./support.js";

async function reportOf(
  flow: AsyncFlow,
  options?: ReportOptions,
  traceOptions?: TraceOptions,
): Promise<string> {
  const trace = createTrace(traceOptions);
  await flow
    .run(
      { key: "SECRET state" },
      { onEvent: trace.record, params: { key: "SECRET param" }, onAsk: () => "yes" },
    )
    .catch(() => undefined);
  return trace.report({ flow, ...options });
}

function troubled(): AsyncFlow {
  const ask = asyncNode("Ask", {
    exec: (_, parent) => meteredModel().chat({ prompt: "hi", parent }),
    post: () => "go",
  });
  const exec = (item: number, { attempt }: { attempt: number }) =>
    item === 0 || attempt > 1 || raise(new Error("busy"));
  const each = make(AsyncParallelBatchNode, "Each", { prep: () => [0, 1], exec }, { maxAttempts: 2 });
  const bad = asyncNode("Bad", { exec: () => raise(new TypeError("boom")) });
  ask.on("stop").to(asyncNode("Unused"));
  ask
    .on("go")
    .to(each)
    .next([asyncNode("Slow", { exec: forever }), new AsyncFlow(bad, { name: "Inner" })]);
  return makeFlow(AsyncFlow, ask);
}

function hugeBatch(count: number, name = "Each"): AsyncFlow {
  const hooks = {
    prep: () => range(count),
    exec: (item: number) => item !== count - 2 || raise(new Error("late")),
    execFallback: () => 0,
  };
  const each = make(AsyncParallelBatchNode, name, hooks);
  each.next(asyncNode("After"));
  return makeFlow(AsyncFlow, each);
}

describe("a report", () => {
  const secretive = makeFlow(
    AsyncFlow,
    asyncNode(
      "Ask",
      {
        async exec(_, ctx) {
          ctx.emit({ note: "SECRET emitted" });
          await meteredModel().chat({ prompt: "SECRET prompt", parent: ctx });
          throw ctx.attempt === 1
            ? { body: "SECRET thrown" }
            : Object.assign(new Error("no"), { body: "SECRET field" });
        },
        execFallback: () => "SECRET fallback",
        post: () => "SECRET result",
      },
      { maxAttempts: 2 },
    ),
  );

  it("holds no state, params, prompts, results or payloads", async () => {
    expect(await reportOf(secretive)).not.toContain("SECRET");
  });

  it("holds payloads and state when asked", async () => {
    const html = await reportOf(
      secretive,
      {
        state: new (class {
          key = "SECRET given";
        })(),
      },
      { payloads: true },
    );
    expect([...new Set(html.match(/SECRET \w+/g))].sort()).toEqual([
      "SECRET emitted",
      "SECRET fallback",
      "SECRET given",
      "SECRET param",
      "SECRET result",
    ]);
  });

  it("names an instance of a class without its fields, and survives values that are huge or cannot be read", async () => {
    class Client {
      apiKey = "SECRET key";
    }
    const ring: Record<string, unknown> = { client: new Client(), rows: range(1e6), text: "x".repeat(1e6) };
    const hostile = {
      get value() {
        return raise(new Error("locked"));
      },
    };
    const node = asyncNode("Work", { prep: () => Object.assign(ring, { ring }), exec: () => hostile });
    const html = await reportOf(makeFlow(AsyncFlow, node), {}, { payloads: true });
    for (const part of ["[Client]", "… 999900 more", "It cannot be read: locked", "badge succeeded"])
      expect(html).toContain(part);
    expect(html).not.toContain("SECRET key");
    expect(html.length).toBeLessThan(60_000);
  });

  describe("of tool calls", () => {
    const execute = ({ city }: { city: string }) =>
      city === "Oslo" ? { rain: "SECRET" } : raise(new Error("no"));
    const tools = [defineTool({ name: "look", execute })];
    const toolRows = async (node: AsyncNode, payloads: boolean) => {
      const rows = rowsIn(await reportOf(makeFlow(AsyncFlow, node), {}, { payloads }));
      return rows.filter(({ note }) => note === "tool").map((row) => Reflect.get(row, "payloads") as unknown);
    };
    const asking = (...cities: string[]) => {
      const toolCalls = cities.map((city) => ({ name: "look", input: { city } }));
      const node = new AgentNode({
        model: ({ messages }) => (messages.length > 1 ? "Dry." : { toolCalls }),
        tools,
      });
      return Object.assign(node, { prep: () => "Is it dry?" });
    };
    const oslo = { Input: "{ city: 'Oslo' }", Output: "{ rain: 'SECRET' }" };

    it("shows each one's input and output, and a failed one's input", async () => {
      const rows = await toolRows(asking("Oslo", "Rome"), true);
      expect(new Set(rows)).toEqual(new Set([oslo, { Input: "{ city: 'Rome' }" }]));
    });

    it("shows those of a direct call, by an agent that has only the hook's signal", async () => {
      const agent = defineAgent({
        name: "direct",
        tools,
        execute: (ctx) => ctx.tools.look({ city: "Oslo" }),
      });
      const node = asyncNode("Run", { exec: (_, { signal }) => runAgent(agent, "", { signal }) });
      expect(await toolRows(node, true)).toEqual([oslo]);
    });

    it("cuts them, and holds them only when asked", async () => {
      const [{ Input }] = (await toolRows(asking("x".repeat(50_000)), true)) as [{ Input: string }];
      expect([Input.slice(0, 30).includes("xxx"), Input.length <= 20_000]).toEqual([true, true]);
      expect(await toolRows(asking("Oslo"), false)).toEqual([{}]);
    });
  });

  it("shows the fields that follow long strings", async () => {
    const exec = () => ({ page: "x".repeat(50_000), lines: "a\n".repeat(50_000), verdict: "the last field" });
    const html = await reportOf(makeFlow(AsyncFlow, asyncNode("Work", { exec })), {}, { payloads: true });
    expect(html).toContain("the last field");
    expect(html).toContain("x".repeat(1000));
  });

  it("lists the keys of a large object once, and shows its values as they are", async () => {
    let listings = 0;
    const table = new Proxy(Object.fromEntries(range(2000).map((key) => [`k${key}`, "old"])), {
      ownKeys: (target) => (listings++, Reflect.ownKeys(target)),
    });
    const exec = (item: number) => Object.assign(table, { k0: `item ${item}` });
    const each = make(AsyncParallelBatchNode, "Each", { prep: () => range(20), exec });
    const html = await reportOf(makeFlow(AsyncFlow, each), {}, { payloads: true });
    expect(listings).toBe(1);
    for (const part of ["item 7", "… more"]) expect(html).toContain(part);
  });

  it("does not start a lazy result twice to see its value", async () => {
    let starts = 0;
    const query = { then: (resolve: (rows: string) => void) => resolve(`rows ${++starts}`) };
    const html = await reportOf(
      makeFlow(AsyncFlow, asyncNode("Query", { exec: () => query })),
      {},
      { payloads: true },
    );
    expect([starts, html.includes("rows 1")]).toEqual([1, true]);
  });

  it("leaves out a graph that is too large, lists the nodes that matter most, and says so", async () => {
    const start = asyncNode("Start");
    start.next([
      ...range(500).map((number) => asyncNode(`N${number}`)),
      asyncNode("Bad", { exec: () => raise("no") }),
    ]);
    const html = await reportOf(makeFlow(AsyncFlow, start));
    expect(html).toContain("The graph is not drawn");
    expect(html).toContain("200 of 502 nodes");
    expect(html).toContain("<tbody><tr><td>Bad</td>");
    expect(html.match(/<tr>/g)).toHaveLength(202);
  });

  it("shows the error of exec beside that of a fallback that throws", async () => {
    const hooks = { exec: () => raise(new Error("first")), execFallback: () => raise(new Error("second")) };
    expect(rowsIn(await reportOf(makeFlow(AsyncFlow, asyncNode("A", hooks)))).slice(1)).toMatchObject([
      { label: "A", error: { summary: "Error: second" }, facts: { "Failed in": "fallback" } },
      { label: "attempt 1", error: { summary: "Error: first" } },
    ]);
  });

  it("blames post, and not the attempt before it", async () => {
    const hooks = {
      exec: (_: unknown, { attempt }: Context) => attempt > 1 || raise(new Error("busy")),
      post: () => raise(new Error("bad")),
    };
    const flow = makeFlow(AsyncFlow, asyncNode("A", hooks, { maxAttempts: 2 }));
    expect(rowsIn(await reportOf(flow)).slice(1)).toMatchObject([
      { status: "failed", facts: { "Failed in": "post" } },
      { status: "failed" },
      { status: "succeeded" },
    ]);
  });

  it("draws the edges of two inner flows of one name", async () => {
    const inner = (last: string) => {
      const first = asyncNode("First");
      first.next(asyncNode(last));
      return new AsyncFlow(first, { name: "Inner" });
    };
    const exec = (_: unknown, parent: Context) =>
      Promise.all(["X", "Y"].map((last) => inner(last).run({}, { parent })));
    const html = await reportOf(makeFlow(AsyncFlow, asyncNode("A", { exec })));
    expect(html.match(/class="link +taken"/g)).toHaveLength(2);
  });

  it("does not draw the edge from a DAG's failed step as taken", async () => {
    const steps = dag([
      { id: "a", run: () => raise(new Error("red")) },
      { id: "b", dependsOn: ["a"], run: () => 1 },
    ]);
    expect((await reportOf(steps as never)).match(/class="link +\w+"/g)).toEqual([
      expect.stringContaining("untaken"),
    ]);
  });

  it("counts how many of a node's runs failed or were cancelled", async () => {
    const exec = (_: unknown, { index }: Context) => index === 0 || (index === 1 ? forever() : raise("no"));
    const inner = new AsyncFlow(asyncNode("Work", { exec }), { name: "Inner" });
    const passes = (count: number) =>
      makeFlow(AsyncParallelBatchFlow, inner, { prep: () => range(count).map(() => ({})) });
    expect((await reportOf(passes(3))).match(/3× · 1 failed/g)).toHaveLength(2);
    const trace = createTrace();
    await failureOf(passes(2).run({}, { onEvent: trace.record, timeoutMs: 50 }));
    expect(trace.report().match(/2× · 1 cancelled/g)).toHaveLength(2);
  });

  it("takes a node that is still running for the slowest, if it is", async () => {
    const trace = createTrace();
    const first = asyncNode("First");
    first.next(asyncNode("Hangs", { exec: () => (spin(50), trace.report()) }));
    expect(await makeFlow(AsyncFlow, first).run({}, { onEvent: trace.record })).toContain(
      "Slowest node</span> Hangs",
    );
  });

  it("is of the run that is asked for", async () => {
    const trace = createTrace();
    for (const name of ["First", "Second"]) await asyncNode(name).run({}, { onEvent: trace.record });
    expect(trace.report()).toContain("<h1>Second</h1>");
    expect(trace.report({ runId: trace.runs()[0]?.runId })).not.toContain("Second");
  });
});

describeInChromium("a report in a browser", (browser) => {
  let page: Page;
  let incidents: string[];

  async function open(html: string, width = 1280, colorScheme: "light" | "dark" = "light"): Promise<void> {
    page = await browser().newPage({ viewport: { width, height: 844 }, colorScheme, offline: true });
    incidents = [];
    page.on("pageerror", (error) => incidents.push(error.message));
    page.on("console", (message) => incidents.push(message.text()));
    page.on("request", (request) => incidents.push(request.url()));
    page.on("dialog", (dialog) => void dialog.dismiss().then(() => incidents.push("dialog")));
    await page.setContent(html);
    await page.locator("#details h2").waitFor();
  }
  const texts = (selector: string) => page.locator(selector).allTextContents();
  const details = () => page.locator("#details").innerText();
  const row = (label: string) =>
    page
      .locator(".row")
      .filter({ has: page.locator(".label", { hasText: new RegExp(`^${label.replace("[", "\\[")}$`) }) });

  afterEach(async () => {
    await page.close();
    expect(incidents).toEqual([]);
  });

  it("marks the path taken and how each node ended", async () => {
    await open(await reportOf(troubled()));
    expect(await texts(".node.succeeded > title")).toEqual(["Ask", "Each"]);
    expect(await texts(".node.failed > title")).toEqual(["Inner", "Bad"]);
    expect(await texts(".node.cancelled > title")).toEqual(["Slow"]);
    expect(await texts(".node.unvisited > title")).toEqual(["Unused"]);
    expect(await texts(".link.taken")).toEqual(["go", "", ""]);
    expect(await texts(".link.untaken")).toEqual(["stop"]);
  });

  it("marks the edge to the end that was taken", async () => {
    const last = asyncNode("Last", { post: () => "done" });
    for (const action of ["done", "stop"]) last.on(action).end();
    await open(await reportOf(makeFlow(AsyncFlow, last)));
    expect([await texts(".link.taken"), await texts(".link.untaken")]).toEqual([["done"], ["stop"]]);
  });

  it("draws the path taken from the events alone", async () => {
    await open(await reportOf(troubled(), { flow: undefined }));
    expect(await texts(".node > title")).toEqual(["Ask", "Each", "Slow", "Inner", "Bad"]);
    expect(await texts(".link")).toEqual(["go", "", ""]);
  });

  it("opens at the failure, and shows attempts, errors and model calls on click", async () => {
    await open(await reportOf(troubled()));
    expect(await texts(".label")).toEqual(
      "Main,Ask,small-1,Each,Each[0],Each[1],attempt 1,attempt 2,Slow,Inner,Bad".split(","),
    );
    expect(await details()).toMatch(/TypeError: boom.*Main \/ Inner \/ Bad/s);
    await row("attempt 1").click();
    expect(await details()).toMatch(/Error: busy.*retry after 0 ms/s);
    await row("small-1").click();
    expect(await details()).toMatch(/openai.*Tokens in\s+7\s+Tokens out\s+3/s);
    await page.locator("#graph .cancelled").click();
    expect(await texts('[aria-selected="true"] .label')).toEqual(["Slow"]);
  });

  it("filters, searches, folds, zooms and follows the arrow keys", async () => {
    await open(await reportOf(troubled()));
    await page.selectOption("#filter", "calls");
    expect(await texts(".label")).toEqual(["Main", "Ask", "small-1"]);
    await page.selectOption("#filter", "all");
    await page.fill("#search", "BUSY");
    expect(await texts(".label")).toEqual(["Main", "Each", "Each[1]", "attempt 1"]);
    await page.fill("#search", "");
    await row("Each").locator(".fold").click();
    expect(await texts(".label")).not.toContain("Each[0]");
    await page.click("#zoom");
    expect(await row("Each").locator(".bar").getAttribute("style")).toMatch(/left: 0%; width: 100%/);
    await page.focus("#timeline");
    for (const key of ["ArrowRight", "ArrowDown"]) await page.keyboard.press(key);
    expect(await texts("#details h2")).toEqual(["Each[0]"]);
    for (const [key, label] of Object.entries({
      ArrowLeft: "Each",
      End: "Bad",
      Home: "Main",
      PageDown: "Bad",
    })) {
      await page.keyboard.press(key);
      expect(await texts("#details h2")).toEqual([label]);
    }
    await page.locator(".node", { hasText: "Slow" }).press("Space");
    expect(await texts("#details h2")).toEqual(["Slow"]);
  });

  it("keeps names, actions, errors, titles and state as text", async () => {
    const text = AWKWARD_NAMES.join(" ");
    const hub = asyncNode("hub", { post: () => "<i>go</i>" });
    const hooks = { exec: () => raise(new Error(text)), execFallback: () => 0 };
    hub.on("<i>go</i>").to(AWKWARD_NAMES.map((name) => asyncNode(name, hooks)));
    await open(await reportOf(makeFlow(AsyncFlow, hub), { title: `</title>${text}`, state: text }));
    expect(await texts(".node > title")).toEqual(["hub", ...AWKWARD_NAMES]);
    expect(await texts("td:first-child")).toEqual(["hub", ...AWKWARD_NAMES, "total"]);
    expect(await texts("h1, .error, #state pre")).toEqual([`</title>${text}`, `Error: ${text}`, text]);
    await page.fill("#search", "no such thing");
    expect(await page.locator("img, b, i, a, script").count()).toBe(2);
  });

  it("makes elements only for the rows in view, of 10,000", async () => {
    await open(await reportOf(hugeBatch(10_000)));
    expect(await texts("#details h2")).toEqual(["Each[9998]"]);
    expect(await texts(".label")).toEqual(["Main", "Each", "Each[9998]", "After"]);
    await row("Each").locator(".fold").click();
    expect(await page.locator("*").count()).toBeLessThan(500);
    await page.evaluate("document.getElementById('timeline').scrollTop = 5002 * 24");
    await row("Each[5000]").waitFor();
    expect(await texts(".notice")).toEqual([]);
  });

  it("keeps a late failure and later nodes when it is full, and says what is left out", async () => {
    await open(await reportOf(hugeBatch(1000), {}, { maxSpans: 5 }));
    expect(await details()).toMatch(/Each\[998\].*Error: late/s);
    await row("Each").locator(".fold").click();
    // The slowest item is kept too, whichever it was.
    const labels = await texts(".label");
    expect(labels).toEqual(
      expect.arrayContaining([...[...range(15), 998].map((index) => `Each[${index}]`), "After"]),
    );
    expect(await texts(".notice")).toEqual([
      expect.stringContaining(`${1003 - labels.length} spans are left out`),
    ]);
  });

  it("shows error edges, what they cancelled, and the failed items of a batch that went on", async () => {
    await open(await reportOf(caughtFlow()));
    expect(await texts(".node.recovered > title, .node.cancelled > title, .node.failed > title")).toEqual([
      "Try",
      "Slow",
      "Bad",
    ]);
    expect(await texts(".link.on-error.taken, header .badge")).toEqual([
      "succeeded after 1 failure",
      "error",
    ]);
    await page.close();
    await open(await reportOf(failingBatch()));
    expect((await texts(".caption"))[0]).toMatch(/^5 items · 2 failed · /);
    expect(await texts(".row:has(small.failed) .label")).toEqual(["Each[1]", "Each[3]"]);
  });

  it("gives the item that stops a batch its times, attempts and causes", async () => {
    const refused = Object.assign(new AggregateError([new Error("connect")]), { code: "ECONNREFUSED" });
    const exec = (item: number) =>
      item !== 6 || (spin(20), raise(new TypeError("fetch failed", { cause: refused })));
    const each = make(
      AsyncParallelBatchNode,
      "Each",
      { prep: () => range(40), exec },
      { maxAttempts: 2, concurrency: 1 },
    );
    await open(await reportOf(makeFlow(AsyncFlow, each)));
    expect(await texts(".error")).toEqual([
      "TypeError: fetch failed\ncaused by AggregateError: connect (ECONNREFUSED)",
    ]);
    expect(await details()).toMatch(/Attempts\s+2/);
    expect((await texts(".caption"))[0]).toMatch(/^7 of 40 items · 1 failed · /);
    expect(await row("attempt 1").locator(".time").innerText()).toMatch(
      /^([2-9]\d|\d{3})[\d.]* ms|^[\d.]+ s/,
    );
  });

  it("shows what went in and what came out, as it was then and as text", async () => {
    const ask = make(AskNode, "Approve", { prep: () => "<b>Ship?</b>" });
    const exec = (item: { n: number }) => ({ twice: 2 * item.n++ });
    const each = make(AsyncParallelBatchNode, "Each", { prep: () => [{ n: 21 }], exec });
    ask.next(makeFlow(AsyncParallelBatchFlow, each, { prep: () => [{ file: "a" }] }, { name: "Files" }));
    await open(await reportOf(makeFlow(AsyncFlow, ask), {}, { payloads: true }));
    const shown = async (label: string) => (await row(label).click(), texts("#details h3, .payload"));
    expect(await shown("Approve")).toEqual(["Prepared", "<b>Ship?</b>", "Answer", "yes"]);
    expect(await shown("Files[0]")).toEqual(["Item", "{ file: 'a' }"]);
    expect(await shown("Each[0]")).toEqual(["Item", "{ n: 21 }", "Result", "{ twice: 42 }"]);
    expect(await texts(".cut")).toEqual(["Values are cut at 20,000 characters."]);
  });

  it("joins a streamed reply into one row, and lets no emits crowd out attempts", async () => {
    const talk = asyncNode(
      "Talk",
      {
        exec(_, { emit, attempt }) {
          for (const n of range(250)) emit(attempt === 1 ? { type: "text", text: `${n % 10}` } : { n });
          if (attempt < 3) throw new Error("cut");
        },
      },
      { maxAttempts: 3 },
    );
    await open(await reportOf(makeFlow(AsyncFlow, talk), {}, { payloads: true }));
    await page.fill("#search", "attempt");
    expect(await texts(".label")).toEqual(["Main", "Talk", "attempt 1", "attempt 2", "attempt 3"]);
    await row("Talk").click();
    expect(await details()).toContain("301 emits: 200 of each are kept");
    expect(await texts(".notice")).toEqual([]);
    await page.fill("#search", "text");
    await row("text").click();
    expect(await texts(".payload")).toEqual(["0123456789".repeat(25)]);
  });

  it("shows a reply as one row though a retry finished it, and names other emits by their type", async () => {
    let requests = 0;
    async function* reply() {
      yield "It is ";
      if (requests === 2) throw new Error("cut");
      yield "dry.";
    }
    const model = () => (++requests === 1 ? { toolCalls: [{ name: "look", input: {} }] } : reply());
    const agent = Object.assign(new AgentNode({ model, maxAttempts: 2 }), { prep: () => "Is it dry?" });
    await open(await reportOf(makeFlow(AsyncFlow, agent), {}, { payloads: true }));
    await page.fill("#search", "tool-");
    expect(await texts(".row:has(.emit) .label")).toEqual(["tool-call look", "tool-result look"]);
    await page.fill("#search", "text");
    await row("text").click();
    expect(await texts(".payload")).toEqual(["It is dry."]);
  });

  it("starts a text of plain strings again with each attempt", async () => {
    const exec = (_: unknown, { emit, attempt }: Context) => {
      for (const piece of ["a", "b"]) emit(piece);
      if (attempt === 1) throw new Error("cut");
    };
    const talk = asyncNode("Talk", { exec }, { maxAttempts: 2 });
    await open(await reportOf(makeFlow(AsyncFlow, talk), {}, { payloads: true }));
    expect(await texts(".note.emit")).toEqual(["2 pieces", "2 pieces"]);
  });

  it("keeps the selection in view when a search is cleared", async () => {
    await open(await reportOf(hugeBatch(1000)));
    await row("Each").locator(".fold").click();
    await page.fill("#search", "[700]");
    await row("Each[700]").click();
    await page.fill("#search", "");
    expect(await texts('[aria-selected="true"] .label')).toEqual(["Each[700]"]);
  });

  it("sorts the table, and goes to the slowest node and item", async () => {
    const start = asyncNode("Start");
    const each = make(
      AsyncParallelBatchNode,
      "Each",
      { prep: () => range(100), exec: (n: number) => n === 77 && spin(300) },
      { concurrency: 1 },
    );
    start.next(each).next(asyncNode("After"));
    await open(await reportOf(makeFlow(AsyncFlow, start), {}, { maxSpans: 1 }));
    await page.getByRole("button", { name: "Slowest item" }).click();
    expect(await texts("#details h2")).toEqual(["Each[77]"]);
    await page.getByRole("button", { name: "Slowest node" }).click();
    expect(await texts("#details h2")).toEqual(["Each"]);
    const sorted = async (name: string) => (
      await page.getByRole("button", { name, exact: true }).click(),
      texts("td:first-child")
    );
    expect((await sorted("time"))[0]).toBe("Each");
    expect((await sorted("time")).slice(2)).toEqual(["Each", "total"]);
    expect(await sorted("node")).toEqual(["After", "Each", "Start", "total"]);
  });

  it("fits a phone: an item's number, the axis and the details can be read", async () => {
    await open(await reportOf(hugeBatch(5000, "EmbedChunksOfAllDocuments")), 390);
    const boxOf = async (selector: string) => {
      const { x, y, width, height } =
        (await page.locator(selector).boundingBox()) ?? raise(new Error(`${selector} is hidden`));
      return { left: x, right: x + width, bottom: y + height };
    };
    const selected = '[aria-selected="true"]';
    expect(await texts(`${selected} .label :last-child`)).toEqual(["[4998]"]);
    expect((await boxOf(`${selected} .label :last-child`)).right).toBeLessThan(
      (await boxOf(`${selected} .track`)).left,
    );
    expect((await boxOf("#details .error")).bottom).toBeLessThan(844);
    const clipped =
      "[document.documentElement, ...document.querySelectorAll('#axis span')].filter((each) => each.scrollWidth > each.clientWidth).length";
    expect(await page.evaluate(clipped)).toBe(0);
  });

  it("hides a note that has no room for its ellipsis, since a cut number would be untrue", async () => {
    await open(await reportOf(hugeBatch(20, "Embed".repeat(20))));
    expect(await page.getByText("20 items", { exact: true }).isHidden()).toBe(true);
  });

  it("keeps the part of a name that differs, on a phone", async () => {
    const start = asyncNode("Start");
    const names = ["eu", "us"].map((place) => `extract_all_customers_from_${place}_warehouse_tables`);
    start.next(names.map((name) => asyncNode(name)));
    await open(await reportOf(makeFlow(AsyncFlow, start)), 390);
    // What is left of each part of a label, at about 8 px a character.
    const shown = await page.evaluate<
      string[]
    >(`[...document.querySelectorAll(".label")].map(({ children }) =>
      [...children].map((part) => part.textContent.slice(0, part.clientWidth / 8)).join("…"))`);
    expect(shown.slice(2)).toEqual([expect.stringMatching(/^ex.*eu_/), expect.stringMatching(/^ex.*us_/)]);
  });

  it("keeps the selected row and its details in view on a phone", async () => {
    const exec = (item: number) => item < 59 || raise(new Error("long\n".repeat(50)));
    const each = make(AsyncParallelBatchNode, "Each", { prep: () => range(60), exec });
    const start = asyncNode("Start");
    start.next(range(8).map((number) => asyncNode(`N${number}`))).next(each);
    await open(await reportOf(makeFlow(AsyncFlow, start), {}, { payloads: true }), 390);
    const seen = () =>
      page.evaluate(`{
        const { x, top, bottom } = document.querySelector('[aria-selected="true"]').getBoundingClientRect();
        const labels = [top + 2, bottom - 2].map((y) => document.elementFromPoint(x + 50, y)?.closest(".row")?.querySelector(".label"));
        const title = document.querySelector("#details h2");
        title.getBoundingClientRect().bottom < innerHeight && labels.every((label) => label?.textContent === title.textContent) && title.textContent;
      }`);
    expect(await seen()).toBe("Each[59]");
    await page.focus("#timeline");
    for (const key of ["ArrowUp", "ArrowRight"]) await page.keyboard.press(key);
    await page.evaluate("scrollTo(0, 0)");
    for (const index of range(60)) {
      await page.keyboard.press("ArrowDown");
      expect(await seen()).toBe(`Each[${index}]`);
    }
    await page.locator("#graph .node", { hasText: "Start" }).click();
    expect(await seen()).toBe("Start");
    await page.getByRole("button", { name: "Slowest item" }).click();
    expect(await seen()).toMatch(/^Each\[/);
  });

  it.each(["light", "dark"] as const)(
    "passes axe's checks, contrast among them, in the %s scheme",
    async (scheme) => {
      const flow = caughtFlow();
      flow.next(troubled());
      await open(await reportOf(new AsyncFlow(flow), {}, { payloads: true }), 1280, scheme);
      await page.addScriptTag({ path: createRequire(import.meta.url).resolve("axe-core/axe.min.js") });
      const { violations, passes } = await page.evaluate<{ violations: unknown[]; passes: { id: string }[] }>(
        "axe.run()",
      );
      expect(violations).toEqual([]);
      expect(passes.map(({ id }) => id)).toContain("color-contrast");
    },
    60_000,
  );

  it("shows a run that is still going", async () => {
    const trace = createTrace();
    const controller = new AbortController();
    const run = makeFlow(AsyncFlow, asyncNode("Wait", { exec: forever })).run(
      {},
      { onEvent: trace.record, signal: controller.signal },
    );
    await open(trace.report());
    controller.abort();
    await failureOf(run);
    expect(await texts("header .badge, .node.running > title, .label")).toEqual([
      "running",
      "Wait",
      "Main",
      "Wait",
    ]);
  });
});
