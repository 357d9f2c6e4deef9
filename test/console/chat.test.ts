import { readFile } from "node:fs/promises";
import { tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import type { Page } from "playwright-core";
import { expect, test, vi } from "vitest";
import * as z from "zod";
import { heldModel } from "../client/support.ts";
import { serve, serveScript } from "../support/app.ts";
import { cutOnce, restartable } from "../support/restart.ts";
import { spyTool } from "../support/tools.ts";
import { button, eventually, go, inBrowser, see, send, status } from "./browser.ts";
import { MARKUP, PEOPLE, pacedModel, till } from "./demo.ts";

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
    await button(page, "Rename").and(page.locator(":focus")).waitFor();
    await page.setViewportSize({ width: 360, height: 700 });
    await button(page, "Show the list of chats").click();
    await page.getByLabel("Chats", { exact: true }).getByText("An older one").click();
    await see(page, "Answer 1");
    await button(page, "Delete").click();
    await button(page, "Delete for good").click();
    await eventually(() => page.locator(".threads a > :first-child").allTextContents()).toEqual(["Renamed"]);
  });

  test("moves the focus to the first new conversation after Show more", async () => {
    const server = await serveScript(numbered);
    for (let i = 0; i < 52; i++) await server.run();
    const page = await open(server.url);
    await button(page, "Show more").press("Enter");
    await page.locator(".threads a").nth(51).waitFor();
    await page.locator(".threads a").nth(50).and(page.locator(":focus")).waitFor();
  });

  test("takes no confirmation that appears under the pointer", async () => {
    const server = await serveScript(numbered);
    await server.run({ input: "Please summarise the quarterly report for me now", threadId: "t" });
    const page = await open(server.url, "#/chat/t");
    const icon = (await button(page, "Delete").boundingBox())!;
    await button(page, "Delete").dblclick();
    const confirm = (await button(page, "Delete for good").boundingBox())!;
    expect(confirm.y).toBeGreaterThan(icon.y + icon.height);

    // Wherever a layout puts it, it is refused.
    const shift = `${icon.x - confirm.x}px ${icon.y - confirm.y}px`;
    await page.locator(".question").evaluate((form, by) => form.style.setProperty("translate", by), shift);
    await page.mouse.dblclick(icon.x + icon.width / 2, icon.y + icon.height / 2);
    await see(page, "appeared under the pointer");
    expect((await server.get("/v1/threads")).data).toHaveLength(1);
  });

  test("renders Markdown as it streams, with no HTML, remote image or unsafe link", async () => {
    const { model, say } = pacedModel();
    const page = await open((await serveScript([], { model })).url);
    const html = () => page.locator(".markdown").innerHTML();
    await send(page, "go");
    say("# Plan\n\n1. **one** &amp; snake_case_name\n\n2");
    await page.locator(".markdown li strong").waitFor();
    say(". [two][far]\n\n| a | b |\n|---|--:|\n| `x\\|y` | 1 |\n\n```sh run.sh\necho <b> &amp;");
    await page.locator(".markdown pre").waitFor();
    expect(await page.locator(".markdown :is(ol > li, td)").allInnerTexts()).toEqual([
      "one & snake_case_name",
      "[two][far]",
      "x|y",
      "1",
    ]);
    const unsafe = "[a](javascript:alert(1)) [b](&#106;avascript:x) [c](/v1/me) ![d](data:image/png,x)";
    say(`\n\`\`\`\n\n${unsafe} ![chart](https://pics.example/c.png)\n\n${MARKUP}\n\n[far]: mailto:a@b.example\n`, true);
    await page.getByRole("link", { name: "two" }).waitFor();
    for (const text of [unsafe, MARKUP, "Image: chart", "sh run.sh"]) await see(page, text);
    const links = await page.locator(".markdown a").evaluateAll((all) => all.map((a) => a.getAttribute("href")));
    expect(links).toEqual(["mailto:a@b.example", "https://pics.example/c.png"]);

    const streamed = await html();
    await button(page, "Copy").click();
    await button(page, "Copied").waitFor();
    expect(await page.evaluate(() => navigator.clipboard.readText())).toBe("echo <b> &amp;");
    await status(page, "completed");
    await page.reload();
    expect(await html()).toBe(streamed);
  });

  test("shows Markdown as text if it is too costly to read, or would lose words", async () => {
    const wide = `${"|a".repeat(2000)}\n${"|-".repeat(2000)}\n${"b\n".repeat(500)}end`;
    const texts = [
      `${"> ".repeat(5000)}deep`,
      `${"- ".repeat(5000)}deep`,
      wide,
      "[REDACTED]: expired",
      "| a | b |\n|---|---|\n| `x|y` | last |",
    ];
    const server = await serveScript(texts);
    for (const _ of texts) await server.run({ threadId: "t" });
    const page = await open(server.url, "#/chat/t");
    await eventually(() => page.locator(".markdown").allTextContents()).toEqual(texts);
  });

  test("previews an image, names a turn's author and model, and words a refusal", async () => {
    const config = { auth: PEOPLE, limits: { bodyBytes: 20_000, fileBodyBytes: 50_000 } };
    const page = await open((await serveScript(numbered, { accepts: ["files"] }, config)).url, "", "ann");
    const attach = (name: string, mimeType: string, buffer: Buffer) =>
      page.locator("[type=file]").setInputFiles({ name, mimeType, buffer });
    for (const [size, why] of [
      [10, 'The file "a.zip" was refused. A file must be an image, a PDF or text'],
      [60_000, "That is too large to send. The limit is 50 kB"],
    ] as const) {
      await attach("a.zip", "application/zip", Buffer.alloc(size));
      await send(page, "look");
      await see(page, why);
      await button(page, "Remove a.zip").click();
    }

    const png = await page.evaluate(() => {
      const canvas = Object.assign(document.createElement("canvas"), { width: 2, height: 2 });
      Object.assign(canvas.getContext("2d")!, { fillStyle: "#f00" }).fillRect(0, 0, 2, 2);
      return canvas.toDataURL().split(",")[1]!;
    });
    const pixel = (within: string) =>
      page
        .locator(`${within} canvas[aria-label="red.png"]`)
        .evaluate((canvas: HTMLCanvasElement) => canvas.getContext("2d")!.getImageData(0, 0, 1, 1).data.join());
    await attach("red.png", "image/png", Buffer.from(png, "base64"));
    await eventually(() => pixel(".composer")).toBe("255,0,0,255");
    await send(page, "look");
    await status(page, "completed");
    await eventually(() => pixel(".message")).toBe("255,0,0,255");
    expect(await page.locator(".author, .answerer").allInnerTexts()).toEqual(["ann", "main · scripted"]);

    await button(page, "Rename").click();
    await page.getByLabel("Title").fill(" ");
    await page.keyboard.press("Enter");
    await see(page, "The title cannot be empty.");
  });

  test("adds a message to a run that is going, and scrolls to it", async () => {
    const held = heldModel("A long story.\n".repeat(60));
    const later = scriptedModel(() => "Noted.");
    let calls = 0;
    const model = { name: "two", stream: (request) => (calls++ ? later : held.model).stream(request) };
    const server = await serveScript([], { model });
    const page = await open(server.url);
    await send(page, "tell");
    await see(page, "A long story.");
    await page.locator(".scroller").evaluate((scroller) => scroller.scrollTo(0, -9999));
    await send(page, "shorter");
    await status(page, "queued");
    expect(await page.locator(".scroller").evaluate((scroller) => scroller.scrollTop)).toBe(0);
    await page.reload();
    await status(page, "queued");
    held.release();
    await status(page, "completed");
    await eventually(() => said(page)).toEqual(["tell", expect.stringContaining("after"), "shorter", "Noted."]);
    expect((await server.get("/v1/runs")).data).toHaveLength(1);

    await button(page, "Regenerate").click();
    await eventually(() => said(page)).toEqual(["tell", "shorter", "Noted."]);
  });

  test("answers a client's tools by hand", async () => {
    const ask = tool({ description: "Asks", input: z.object({ what: z.string() }) });
    const calls = ["where", "which", "when"].map((what) => ({ calls: [{ name: "ask", input: { what } }] }));
    const { url, model } = await serveScript([...calls, "Thanks."], { tools: { ask } });
    const page = await open(url);
    // In a thread that scrolls, each card takes the place of the last. Typing in it shows that it was read.
    await send(page, "A long story.\n".repeat(60));
    for (const [what, result, action] of [
      ["where", '{ "city": "Oslo" }', "Send result"],
      ["which", "12345678901234567891", "Send result"],
      ["when", "No clock", "Send as an error"],
    ]) {
      const card = page.getByLabel("Result for ask").filter({ hasText: what });
      await card.getByRole("textbox").fill(result!);
      await card.getByRole("button", { name: action }).click();
      await card.waitFor({ state: "detached" });
    }
    await see(page, "Thanks.");
    expect(model.requests[3]!.messages.filter(({ role }) => role === "tool")).toMatchObject([
      { status: "ok", output: { city: "Oslo" } },
      { status: "ok", output: "12345678901234567891" },
      { status: "error", output: "No clock" },
    ]);
  });

  test("shows a resumed run without the text that it discarded", async () => {
    const { url, restart } = await restartable({ model: cutOnce().model, tools: { look: spyTool() } });
    const page = await open(url);
    await send(page, "go");
    await see(page, "Wrong");
    await restart();
    await see(page, "What it had begun to say was discarded");
    await eventually(() => said(page)).toEqual(["go", "Thought.", "Right."]);
  });

  test("answers with a turn's own agent and model", async () => {
    const named = (name: string) => ({ ...scriptedModel(() => `I am ${name}`), name });
    const main = { model: named("usual"), accepts: ["model"], models: { fast: named("mini"), big: named("large") } };
    const server = await serve({ agents: { main, other: { model: named("other") } } });
    await server.run({ agent: "other", input: "one", threadId: "t" });
    await server.run({ agent: "main", model: "big", input: "two", threadId: "t" });
    const page = await open(server.url, "#/chat/t");
    expect(await page.getByLabel("Model").inputValue()).toBe("big");
    await page.getByLabel("Model").selectOption("fast");
    await send(page, "three");
    await see(page, "I am mini");
    await page.reload();
    expect(await page.getByLabel("Model").inputValue()).toBe("fast");

    await page.getByLabel("Model").selectOption("big");
    for (const [turn, answers] of [
      [2, ["one", "I am other", "two", "I am large", "again", "I am mini"]],
      [0, ["again", "I am other"]],
    ] as const) {
      await button(page, "Edit").nth(turn).click();
      await page.getByLabel("Edited text").fill("again");
      await page.keyboard.press("Enter");
      await eventually(() => said(page)).toEqual(answers);
    }
    expect(await page.getByLabel("Message").inputValue()).toBe("");
  });

  test("keeps a half-typed edit, even if another client replaces its turn", async () => {
    const server = await serveScript(numbered);
    const { body } = await server.run({ input: "one", threadId: "t" });
    const page = await open(server.url, "#/chat/t");
    await button(page, "Edit").click();
    await page.getByLabel("Edited text").fill("half an ed");
    await server.run({ input: "theirs", replace: body.id });
    await see(page, "The turn that you were editing is gone");
    expect(await page.getByLabel("Message").inputValue()).toBe("half an ed");
  });

  test("keeps the thread and the edit when beforeRun blocks it", async () => {
    const beforeRun = ({ input }) => (input[0].content === "rude" ? { block: "Mind your manners" } : undefined);
    const server = await serveScript(numbered, { hooks: [{ name: "polite", beforeRun }] });
    for (const input of ["one", "two"]) await server.run({ input, threadId: "t" });
    const page = await open(server.url, "#/chat/t");
    await button(page, "Edit").first().click();
    await page.getByLabel("Edited text").fill("rude");
    await page.keyboard.press("Enter");
    await see(page, "Mind your manners");
    expect(await said(page)).toEqual(["Answer 1", "two", "Answer 2", "rude", "Mind your manners"]);
    await see(page, "Nothing was replaced. Your edit is still open above.");
    expect(await page.getByLabel("Edited text").inputValue()).toBe("rude");
    await page.getByLabel("Edited text").fill("kind");
    await page.keyboard.press("Enter");
    await eventually(() => said(page)).toEqual(["kind", "Answer 3"]);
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

  test("shows a message that a slow beforeInbound holds as sending, from any view, and stops it", async () => {
    const held = Promise.withResolvers<void>();
    const beforeInbound = vi.fn(() => held.promise);
    const server = await serveScript(numbered, { hooks: [{ name: "slow", beforeInbound }] });
    const page = await open(server.url);
    await send(page, "never mind");
    await eventually(() => beforeInbound.mock.calls).toHaveLength(1);
    await go(page, "Runs");
    await see(page, "No runs yet");
    await go(page, "Chat");
    expect([await page.getByLabel("Message").inputValue(), await said(page)]).toEqual(["", ["never mind"]]);
    await status(page, "sending");
    await Promise.all([page.waitForResponse(/limit=1\b/), button(page, "Stop").click()]);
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
    for (let i = 0; i < 2; i++) await page.waitForEvent("requestfailed", (request) => /threads\?/.test(request.url()));
    expect(await page.getByRole("alert").allInnerTexts()).toEqual([expect.stringContaining("may be down")]);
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
    // Neither a turn of the wheel that scrolls nothing, nor a pixel of the browser's own, lifts the guard.
    await page.mouse.wheel(0, 100);
    await page.locator(".scroller").evaluate((scroller) => scroller.scrollBy(0, -2));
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
