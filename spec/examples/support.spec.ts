import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { expect, it } from "@jest/globals";
import type { Page } from "playwright-core";
import {
  afterThisTest,
  call,
  delta,
  fails,
  FINISH,
  serve,
  streams,
  streamsText,
  type Wire,
} from "../llm/support.js";
import { describeInChromium } from "../observe/support.js";
import { gate } from "../support/async.js";
import { folderWith } from "../support/folders.js";
import { startProgram } from "../support/process.js";

async function start(LLM_URL?: string, port = "0", file = join(folderWith({}), "support.db")) {
  const { child, exit, printed } = startProgram("examples/support/server.ts", [port, file], { LLM_URL });
  const kill = () => (child.kill("SIGKILL"), exit);
  afterThisTest(kill);
  let output = "";
  child.stdout.on("data", (text: string) => (output += text));
  await printed("/\n");
  const url = new URL(output.split("Open ")[1] ?? "");
  const payments = () => output.match(/Paying \d+/g) ?? [];
  return { url, payments, restart: () => kill().then(() => start(LLM_URL, url.port, file)) };
}

it("the support service refuses another site, a wrong message and a wrong route", async () => {
  const { url } = await start();
  const post = async (path: string, body: unknown, headers = {}) =>
    (await fetch(`${url}t/${path}`, { method: "POST", body: JSON.stringify(body), headers })).status;
  const pdf = { type: "file", mediaType: "application/pdf", url: "data:application/pdf;base64,AQID" };
  expect([
    await post("turns/1", [{ type: "text", text: "Hi" }], { origin: "https://example.com" }),
    await post("turns/1", []),
    await post("turns/1", [pdf]),
    await post("questions/1", true),
    await post("nothing", {}),
  ]).toEqual([403, 400, 400, 400, 404]);
});

it("the support service does not send a file again that the model has refused", async () => {
  const { host, seen } = await serve(fails(400), streamsText("Back."));
  const { url } = await start(`llm+openai://${host}/m`);
  const png = { type: "file", mediaType: "image/png", url: "data:image/png;base64,AQID" };
  for (const [turn, parts] of [
    [{ type: "text", text: "One" }, png],
    [{ type: "text", text: "Two" }],
  ].entries())
    await (await fetch(`${url}t/turns/${turn}`, { method: "POST", body: JSON.stringify(parts) })).text();
  while (seen.length < 2) await sleep(10);
  expect(seen.map(({ body }) => JSON.stringify(body).includes("AQID"))).toEqual([true, false]);
});

it("the support service shows the model a refund that was paid in a turn that failed", async () => {
  const tool_calls = [{ index: 0, ...call("refund", '{"order":"7","amount":20}') }];
  const { host, seen } = await serve(
    streams([delta({ tool_calls }), FINISH]),
    fails(401),
    streamsText("Paid."),
  );
  const { url, payments } = await start(`llm+openai://${host}/m`);
  for (const [turn, text] of ["Refund 20", "Again"].entries())
    await (
      await fetch(`${url}t/turns/${turn}`, { method: "POST", body: JSON.stringify([{ type: "text", text }]) })
    ).text();
  while (seen.length < 3) await sleep(10);
  expect(seen[2]?.body.messages.slice(3).map(({ content }: Wire) => content)).toEqual([
    "Refunded 20 for order 7.",
    "Sorry, that went wrong.",
    "Again",
  ]);
  expect(payments()).toEqual(["Paying 20"]);
});

describeInChromium("the support page", (browser) => {
  async function open(url: URL): Promise<Page> {
    const page = await browser().newPage();
    afterThisTest(() => page.close());
    await page.goto(url.href);
    return page;
  }
  async function say(page: Page, text: string): Promise<void> {
    await page.getByLabel("Message").fill(text);
    await page.getByRole("button", { name: "Send" }).click();
    await page.locator(".user, .waiting").getByText(text).first().waitFor();
  }
  const settled = (page: Page, text: string) => page.locator("#said").getByText(text).waitFor();
  const linesOf = (page: Page) => page.locator("main p").allTextContents();

  it("says that it is scripted, runs a tool, takes an image and hands off", async () => {
    const page = await open((await start()).url);
    await page.getByText("a scripted model answers").waitFor();
    await say(page, "<b>Where</b> is order 7?");
    await page
      .getByLabel("Image")
      .setInputFiles({ name: "a.png", mimeType: "image/png", buffer: Buffer.of(1) });
    await say(page, "Look");
    await say(page, "An invoice, please");
    await settled(page, "on its way");
    expect(await linesOf(page)).toEqual([
      ...["<b>Where</b> is order 7?", "lookup", "Our system says: Order 7 has shipped."],
      ...["Look [image]", "I got your file: image/png."],
      ...["An invoice, please", "billing", "Billing here. Your invoice is on its way."],
    ]);
  });

  it("pays once on an approval after a restart, and then takes the message that waited", async () => {
    const first = await start();
    const page = await open(first.url);
    await say(page, "Refund 120 for order 7");
    await page.getByText('Allow refund {"order":"7","amount":120}?').waitFor();
    await say(page, "Refund 500 for order 8");
    const second = await first.restart();
    await page.reload();
    await page.getByText("order 8 (waits its turn)").waitFor();
    await page.getByRole("button", { name: "Approve" }).click();
    await page.getByText('"amount":500').getByRole("button", { name: "Refuse" }).click();
    await settled(page, "not approved");
    expect(await linesOf(page)).toEqual([
      ...["Refund 120 for order 7", "refund", "Our system says: Refunded 120 for order 7."],
      ...["Refund 500 for order 8", "refund", "Our system says: The call was not approved, and has not run."],
    ]);
    expect([first.payments(), second.payments()]).toEqual([[], ["Paying 120"]]);
  });

  it("picks the stream up after a reload and after a kill, and shows its text once", async () => {
    const more = gate();
    const { host, seen } = await serve(streams([delta({ content: "So far" })], "stall"), async (response) => {
      streams([delta({ content: "So far, so" })], "stall")(response);
      await more.opened;
      response.end(
        [delta({ content: " good." }), FINISH].map((event) => `data: ${JSON.stringify(event)}\n\n`).join(""),
      );
    });
    const server = await start(`llm+openai://${host}/m`);
    const page = await open(server.url);
    await say(page, "Hi");
    await page.getByText("So far").waitFor();
    await page.reload();
    await page.getByText("So far").waitFor();
    expect(seen).toHaveLength(1);
    await server.restart();
    await page.getByText("So far, so").waitFor();
    expect(await linesOf(page)).toEqual(["Hi", "So far, so"]);
    more.open();
    await settled(page, "good.");
    expect([await linesOf(page), seen.length]).toEqual([["Hi", "So far, so good."], 2]);
  });

  it("goes on after the model has failed", async () => {
    const { host } = await serve(fails(401), streamsText("Back."));
    const page = await open((await start(`llm+openai://${host}/m`)).url);
    await say(page, "One");
    await say(page, "Two");
    await settled(page, "Back.");
    expect(await linesOf(page)).toEqual(["One", "Sorry, that went wrong.", "Two", "Back."]);
  });
});
