import { readFile } from "node:fs/promises";
import { scriptedModel } from "hookline/testing";
import type { Page } from "playwright-core";
import { expect, test, vi } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { button, eventually, go, inBrowser, see, send, status } from "./browser.ts";
import { till } from "./demo.ts";

const said = (page: Page) => page.getByRole("log").locator(".text:visible").allInnerTexts();
const numbered = (_: unknown, call: number) => `Answer ${call + 1}`;

inBrowser("the console's chat", (open) => {
  test("lists, renames and deletes conversations, and a second tab keeps up", async () => {
    const server = await serveScript(numbered);
    await server.run({ input: "An older one" });
    const page = await open(server.url);
    await button(page, "Send").waitFor();
    const tab = await open(server.url, new URL(page.url()).hash);
    await see(tab, "Talk to main");
    await send(page, "First words");
    await eventually(() => said(tab)).toEqual(["First words", "Answer 2"]);

    await button(page, "Rename").click();
    await page.getByLabel("Title").fill("Renamed");
    await page.keyboard.press("Enter");
    await tab.getByRole("heading", { name: "Renamed" }).waitFor();
    await page.setViewportSize({ width: 360, height: 700 });
    await button(page, "Show the list of chats").click();
    await page.getByLabel("Chats", { exact: true }).getByText("An older one").click();
    await see(page, "Answer 1");
    await button(page, "Delete").click();
    await button(page, "Delete for good").click();
    await eventually(() => page.locator(".threads a > :first-child").allTextContents()).toEqual(["Renamed"]);
  });

  test("attaches a file, and keeps it through an edit and a regeneration", async () => {
    const { url, model } = await serveScript(numbered, { accepts: ["files"] });
    const page = await open(url);
    const file = { name: "notes.txt", mimeType: "text/plain", buffer: Buffer.from("the notes") };
    await page.locator("[type=file]").setInputFiles(file);
    await send(page, "one");
    await status(page, "completed");
    await send(page, "two");
    await see(page, "Answer 2");

    await button(page, "Edit").first().click();
    await page.getByLabel("Edited text").fill("uno");
    await button(page, "Save").click();
    await eventually(() => said(page)).toEqual(["uno", "Answer 3"]);
    await button(page, "Regenerate").click();
    await eventually(() => said(page)).toEqual(["uno", "Answer 4"]);
    expect(model.requests[3]!.messages).toEqual(model.requests[2]!.messages);
    expect(model.requests[3]!.messages).toHaveLength(1);

    await page.reload();
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByTitle("Download").click()]);
    expect([download.suggestedFilename(), await readFile(await download.path(), "utf8")]).toEqual([
      "notes.txt",
      "the notes",
    ]);
    expect(await said(page)).toEqual(["uno", "Answer 4"]);
  });

  test("asks the model that was picked for typed output, and shows the object", async () => {
    const model = scriptedModel(['{"city":"Oslo"}']);
    const { url } = await serveScript([], { accepts: ["output", "model"], models: { fast: model } });
    const page = await open(url);
    await page.getByLabel("Model").selectOption("fast");
    await button(page, "Ask for typed output").click();
    await page.getByLabel("JSON Schema").fill("{ oops");
    await send(page, "where");
    await see(page, "not a JSON object");
    await page.getByLabel("JSON Schema").fill('{ "type": "object", "required": ["city"] }');
    await button(page, "Send").click();
    await see(page, '"city": "Oslo"');
    expect(JSON.stringify(model.requests[0]!.output)).toContain('"required":["city"]');
  });

  test("takes a typed name for a model, if the agent has a pattern", async () => {
    const models = { "gpt-*": (name: string) => scriptedModel([`I am ${name}`]) };
    const page = await open((await serveScript([], { accepts: ["model"], models })).url);
    await page.getByLabel("Model").fill("gpt-9");
    await send(page, "who");
    await see(page, "I am gpt-9");
  });

  test("stops a message that a slow beforeInbound holds", async () => {
    const held = Promise.withResolvers<void>();
    const beforeInbound = vi.fn(() => held.promise);
    const server = await serveScript(numbered, { hooks: [{ name: "slow", beforeInbound }] });
    const page = await open(server.url);
    await send(page, "never mind");
    await eventually(() => beforeInbound.mock.calls).toHaveLength(1);
    await Promise.all([page.waitForResponse(/limit=1/), button(page, "Stop").click()]);
    await eventually(() => page.getByLabel("Message").inputValue()).toBe("never mind");
    held.resolve();
    await send(page, "this one");
    await eventually(() => said(page)).toEqual(["this one", "Answer 1"]);
  });

  test("runs a message once when its answer is lost and it is sent again, after a reload too", async () => {
    const { url, model } = await serveScript(numbered);
    const page = await open(url);
    await page.route(/v1\/runs$/, (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await send(page, "once");
    await see(page, "safe to send again");
    await page.reload();
    await status(page, "completed");
    await Promise.all([page.waitForResponse(/v1\/runs$/), button(page, "Send").click()]);
    await eventually(() => said(page)).toEqual(["once", "Answer 1"]);
    expect(model.requests).toHaveLength(1);
  });

  test("keeps a draft, and copies the last message after a reload", async () => {
    const page = await open((await serveScript(numbered)).url);
    await send(page, "the last one");
    await status(page, "completed");
    await page.reload();
    await button(page, "Copy as curl").click();
    await see(page, '"input":"the last one"');
    await page.getByLabel("Message").fill("half a thou");
    await go(page, "Runs");
    await go(page, "Chat");
    expect(await page.getByLabel("Message").inputValue()).toBe("half a thou");
  });

  test("says that it does not know during an outage, and catches up after it", async () => {
    const page = await open((await serve({ agents: till().agents })).url);
    await send(page, "1");
    await status(page, "paused");
    await page.route(/v1/, (route) => route.abort());
    await status(page, "unknown");
    await button(page, "Stop").click();
    await see(page, "Stop did not get through");
    await page.unrouteAll();
    await button(page, "Stop").click();
    await page.locator(".turn > footer [data-status=cancelled]").waitFor();
    await eventually(() => page.getByRole("alert").count()).toBe(0);
  });

  test.each([0, 3])("refuses a click on a call that took an approved one's place, %i px away", async (wander) => {
    const { agents, paid } = till();
    const pay = (amount: number) => ({ calls: [{ name: "pay", input: { amount } }] });
    const { url } = await serveScript([], { ...agents.main, model: scriptedModel([pay(5), pay(9000), "Paid."]) });
    const page = await open(url);
    await send(page, "A long story.\n".repeat(60));
    await button(page, "Approve").click({ position: { x: 20, y: 10 } });
    await see(page, '"amount": 9000');
    const { x, y } = (await button(page, "Approve").boundingBox())!;
    await page.mouse.click(x + 20 + wander, y + 10);
    await see(page, "moved under the pointer");
    expect(paid).toEqual([5]);
    await button(page, "Approve").click();
    await eventually(() => paid).toEqual([5, 9000]);
  });

  test("says why an answer is not whole, or was blocked, after a reload too", async () => {
    const script = [
      { text: "Half", finishReason: "length" },
      { text: "Half", finishReason: "content_filter" },
      { calls: [{ name: "none" }] },
    ] as const;
    const beforeRun = ({ input }) => (input[0].content === "rude" ? { block: "Mind your manners" } : undefined);
    const server = await serveScript(script, { maxSteps: 1, hooks: [{ name: "polite", beforeRun }] });
    for (const input of ["a", "b", "c", "rude"]) await server.run({ input, threadId: "t" });
    const page = await open(server.url, "#/chat/t");
    const statuses = ["max_tokens", "content_filter", "max_steps", "blocked"];
    for (const text of ["limit on output tokens", "Mind your manners"]) await see(page, text);
    expect(await page.locator("footer > .status").allInnerTexts()).toEqual(statuses);
    await go(page, "Runs");
    await eventually(() => page.locator("td > .status").allInnerTexts()).toEqual(statuses.toReversed());
  });
});
