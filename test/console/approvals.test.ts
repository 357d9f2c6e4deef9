import { createClient } from "hookline/client";
import type { Page } from "playwright-core";
import { expect, onTestFinished, test } from "vitest";
import { serve } from "../support/app.ts";
import { serveShop } from "../support/shop.ts";
import { button, eventually, go, inBrowser, newTab, see, send, status } from "./browser.ts";
import { AWS_KEY, PEOPLE, shop, till } from "./demo.ts";

const card = (page: Page, amount: number) =>
  page.getByLabel("Approval for pay").filter({ hasText: `"amount": ${amount}` });
const choice = (page: Page, amount: number, name: string) => card(page, amount).getByRole("button", { name });

async function clickInPlace(page: Page) {
  await page.mouse.down();
  await page.mouse.up();
}

async function start(options?: Parameters<typeof till>[0], auth?: typeof PEOPLE) {
  const { agents, ...rest } = till(options);
  const { url } = await serve({ agents, auth });
  onTestFinished(() => rest.release());
  return { ...rest, url, as: (apiKey?: string) => createClient({ baseUrl: url, apiKey }) };
}

inBrowser("approvals in the console", (open) => {
  test.each([1280, 360])("a double click decides one call, and no card moves, at %i px", async (width) => {
    const { url, as } = await start();
    const run = await as().run({ input: "1 2" });
    const page = await open(url, "#/approvals");
    await page.setViewportSize({ width, height: 900 });
    await card(page, 1).getByLabel("Reason for denying").fill("far too much ".repeat(30));
    const place = await card(page, 2).boundingBox();
    await choice(page, 1, "Deny").dblclick();
    await card(page, 1).getByText("Denied").waitFor();
    await clickInPlace(page);
    expect(await card(page, 2).boundingBox()).toEqual(place);
    expect((await as().getRun(run.id)).approvals).toMatchObject([{ input: { amount: 2 } }]);
  });

  test("a chat shows a joined message in its place, and a call that did not wait with its edited outcome", async () => {
    const { url, hold, join } = await serveShop();
    const { reached, release } = hold();
    await Promise.all([join("t", "refund"), reached]);
    await join("t", "more");
    release();
    const page = await open(url, "#/approvals");
    await see(page, "The conversation did not wait for this call");
    await page.goto(`${url}/console#/chat/t`);
    await see(page, "Re: more");
    await button(page, "Edit arguments").click();
    await page.getByRole("textbox", { name: "Arguments" }).fill('{"amount":2}');
    await button(page, "Approve as edited").click();
    await eventually(() => page.locator(".text.user, .tool summary").allTextContents()).toEqual([
      "refund",
      expect.stringContaining('{"amount":5}sent for approval'),
      "more",
      expect.stringContaining('{"amount":2}ok'),
    ]);
  });

  test("a resting pointer approves nothing once its call is gone", async () => {
    const { url, as, paid } = await start();
    const first = await as().run({ input: "1" });
    await as().run({ input: "2" });
    const page = await open(url, "#/approvals");
    await choice(page, 1, "Approve").hover();
    await as().cancel(first.id);
    await card(page, 1).getByText("cancelled").waitFor();
    await clickInPlace(page);
    expect(await card(page, 1).getByRole("status").innerText()).toContain("Nobody decided it");
    await choice(page, 2, "Deny").click();
    await see(page, "Nothing is waiting");
    expect(paid).toEqual([]);
  });

  test("refuses a click on a card that moved under the pointer", async () => {
    const { url, as, paid } = await start();
    await as().run({ input: "1 2" });
    const page = await open(url, "#/approvals");
    await choice(page, 2, "Approve").hover();
    const [upper, lower] = await Promise.all([1, 2].map((amount) => card(page, amount).boundingBox()));
    await card(page, 1).evaluate((one, by) => one.style.setProperty("margin-top", `${by}px`), lower!.y - upper!.y);
    await clickInPlace(page);
    await card(page, 1).getByText("moved under the pointer").waitFor();
    await choice(page, 2, "Approve").click();
    await choice(page, 1, "Deny").click();
    await eventually(() => paid).toEqual([2]);
  });

  test.each([
    ["root", /Your denial came too late and did not count\. Approved by watcher.*Run completed/s],
    ["sue", /Your denial came too late and did not count\. Someone else decided first/],
  ])("tells %s that someone else decided first", async (key, said) => {
    const auth = { apiKeys: { ...PEOPLE.apiKeys, watcher: { ...PEOPLE.apiKeys.watcher, canApprove: true } } };
    const { url, as } = await start({}, auth);
    const run = await as("ann").run({ input: "1" });
    const page = await open(url, "#/approvals", key);
    await page.route(/approvals\//, async (route) => {
      await as("watcher").decide(run.id, run.approvals[0]!.approvalId, { decision: "approve" });
      await route.continue().catch(() => {});
    });
    await choice(page, 1, "Deny").click();
    await eventually(() => card(page, 1).getByRole("status").innerText()).toMatch(said);
  });

  test("edits the arguments: it says what is wrong, loses nothing typed, and keeps a redacted value", async () => {
    const { config, refunds } = shop();
    const server = await serve(config);
    await server.run({ agent: "support", input: `refund ${AWS_KEY}` });
    const page = await open(server.url, "#/approvals");
    await button(page, "Edit arguments").click();
    const box = page.getByRole("textbox", { name: "Arguments" });
    const shown = await box.and(page.locator(":focus")).inputValue();
    for (const [from, to, said] of [
      ["59", "5,,", /not valid JSON.*line 3/],
      ["59", "12345678901234567891", /too large to send exactly/],
      ["59", '"five"', /still waits\. amount: .*expected number/],
      ["[REDACTED]", "[REDACTED]!", /still waits\. note: /],
    ] as const) {
      await box.fill(shown.replace(from, to));
      await button(page, "Approve as edited").click();
      await page.getByRole("alert").getByText(said).waitFor();
      expect(await page.locator(":focus").inputValue()).toContain(to);
    }

    const typed = shown.replace("59", "12");
    await box.fill(typed);
    await server.run({ agent: "support", input: "refund another" });
    await see(page, "refund another");
    expect(await page.locator(":focus").inputValue()).toBe(typed);
    await page.getByText("Inspect run").first().click();
    await see(page, "What the hooks did");
    await button(page, "Approve as edited").click();
    await see(page, "Approved with edited input");
    await eventually(() => refunds).toEqual([{ order: "1042", amount: 12, note: `refund ${AWS_KEY}` }]);
    expect(await page.getByText("not applied").count()).toBe(0);
  });

  test("remembers an approval, and says so if another's came before an edit", async () => {
    const { url, run, ran, decide } = await serveShop();
    await run({ threadId: "t", input: "pay" });
    const page = await open(url, "#/approvals");
    const remember = page.getByLabel(/Remember this approval for payments.*in this conversation/);
    await remember.check();
    await button(page, "Approve").click();
    await status(page, "completed");
    expect((await run({ threadId: "t", input: "pay" })).body.status).toBe("completed");

    await run({ threadId: "other", input: "pay" });
    await button(page, "Edit arguments").click();
    await page.getByRole("textbox", { name: "Arguments" }).fill('{"amount":1}');
    await remember.last().check();
    await page.route(/approvals\//, (route) => decide().then(() => route.continue()));
    await button(page, "Approve as edited").click();
    for (const text of ["Your approval came too late", "Your edit was not applied"]) await see(page, text);
    expect([await remember.first().isChecked(), await remember.last().isChecked()]).toEqual([true, false]);
    expect(ran).toEqual(["pay 5", "pay 5", "pay 5"]);
  });

  test("offers buttons only to those who may decide, and keeps the focus", async () => {
    const { url, as } = await start({}, PEOPLE);
    await as("ann").run({ input: "1" });
    await as("sue").run({ input: "2" });
    for (const [key, amount] of Object.entries({ watcher: 1, ann: 1, sue: 2 })) {
      const page = await open(url, "#/approvals", key);
      await card(page, amount).getByText("You may not decide").waitFor();
      expect(await button(page, "Approve").count()).toBe(key === "sue" ? 1 : 0);
      if (key !== "sue") continue;
      await button(page, "Approve").press("Enter");
      await eventually(() => page.locator(":focus").innerText()).toMatch(/Approved by sue.*completed/s);
      await card(page, 1).getByText("Inspect run").click();
      await page.getByLabel("Decisions").getByText("by sue").waitFor();
      expect(await page.getByText("Open in chat").count()).toBe(0);
    }
  });

  test("lets a user confirm their own call, and shows the tool running and then its decision", async () => {
    const { url, release } = await start({ slow: true, by: "user" }, PEOPLE);
    const page = await open(url, "", "ann");
    await send(page, "1");
    await button(page, "Approve").click();
    await page.locator(".turn > footer [data-status=running]").waitFor();
    expect(await page.locator("[data-status=paused], [data-status=waiting]").count()).toBe(0);
    release();
    await see(page, "Settled.");
    await page.reload();
    await see(page, "Approved by ann");
    await page.getByText("Inspect run").click();
    await see(page, /after waiting [\d.]+ m?s/);
  });

  test("shows every invisible character", async () => {
    const server = await serve(shop().config);
    await server.run({ agent: "support", input: "refund\ufe0f\u034f\u{e0101}\u3164" });
    await see(await open(server.url, "#/approvals"), String.raw`refund\ufe0f\u034f\udb40\udd01\u3164`);
  });

  test("keeps working with seven tabs that wait, and then seven slow tools", { timeout: 180_000 }, async () => {
    const { url, as, paid, release } = await start({ slow: true });
    const amounts = [1, 2, 3, 4, 5, 6, 7];
    const page = await open(url, "#/approvals");
    const tabs: Page[] = [];
    for (const amount of amounts) {
      await as().run({ input: `${amount}`, threadId: `t${amount}`, background: true });
      tabs.push(await newTab(page, `${url}/console#/chat/t${amount}`));
      await see(tabs.at(-1)!, "needs approval");
    }
    // Each scroll brings the next card under a pointer that has not moved.
    for (const amount of amounts) {
      await choice(page, amount, "Approve").evaluate((one) => one.scrollIntoView({ block: "center" }));
      await choice(page, amount, "Approve").click();
    }
    await eventually(() => paid).toEqual(amounts);
    for (const tab of tabs) await status(tab, "running");
    await go(page, "Hooks");
    await see(page, "beforeTool");
    release();
    for (const tab of tabs) await see(tab, "Settled.");
  });
});
