import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { Hono } from "hono";
import { createApp } from "hookline";
import type { Page } from "playwright-core";
import { expect, onTestFinished, test } from "vitest";
import { heldModel } from "../client/support.ts";
import { serve, serveScript } from "../support/app.ts";
import { button, eventually, go, inBrowser, see, send, signIn, status } from "./browser.ts";
import { AWS_KEY, MARKUP, PEOPLE, shop } from "./demo.ts";

inBrowser("the console", (open) => {
  const cells = (page: Page, row: string) =>
    page.getByRole("row", { name: row }).locator("[data-count]").allInnerTexts();

  test("chats with tools and a redacted key, and shows what the hooks did, under a prefix", async () => {
    const { app, close } = await createApp({ ...shop().config, log: { level: "silent" } });
    const server = Bun.serve({ hostname: "127.0.0.1", port: 0, fetch: new Hono().route("/my/ai", app).fetch });
    onTestFinished(() => close().then(() => server.stop(true)));
    const page = await open(`http://127.0.0.1:${server.port}/my/ai`);

    await send(page, `my order has ${AWS_KEY}`);
    await status(page, "completed");
    for (const text of ["my order has [REDACTED]", "I need the order", "export_log", "key [REDACTED] has expired"]) {
      await see(page, text);
    }
    expect(await page.content()).not.toContain(AWS_KEY);

    await page.getByText("Inspect run").click();
    await page.waitForURL(/#\/runs\/run_/);
    await page.reload();
    await see(page, "aws-access-key × 3");
    expect(await cells(page, "hide-context")).toEqual(["2", "0", "2", "0", "0"]);
    const timeline = await page.getByLabel("Timeline").innerText();
    expect(timeline).toMatch(/Step 1\s+[\d.]+ m?s\s+\d+ in · \d+ out\s+order.*export_log.*Step 2/s);
    await page.getByLabel("Type").selectOption("tool.result");
    await see(page, "1–2 of 2");

    await go(page, "Hooks");
    expect(await page.getByRole("row", { name: "tone" }).innerText()).toMatch(/guards\s+skipped/);
  });

  test("shows a refusal, and a hook's failure in the chat, the list and the run", async () => {
    const server = await serve(shop().config);
    await server.run({ agent: "batch" });
    const page = await open(server.url);
    await send(page, "spam");
    await see(page, "No spam, please");
    await eventually(() => page.getByLabel("Message").inputValue()).toBe("spam");

    await send(page, "it goes boom");
    await see(page, "run event hook error in hook tone");
    await go(page, "Runs");
    await see(page, "You said: hi");
    await page.getByLabel("Status").selectOption("failed");
    await page.getByText("You said: hi").waitFor({ state: "detached" });
    await page.getByRole("link", { name: /^run_/ }).click();
    await see(page, "run event hook error in hook tone");
    await page.locator("[data-type=error]").waitFor();
    await page.getByRole("row", { name: "tone" }).waitFor();
    expect((await cells(page, "tone")).at(-1)).toBe("1");
  });

  test("approves in the chat, and denies from the list with a reason", async () => {
    const { config, refunds } = shop();
    const server = await serve(config);
    const page = await open(server.url);
    await send(page, "refund \u202eit");
    await see(page, '"note": "refund \\u202eit"');
    expect([refunds, await page.getByText("A hook altered").count()]).toEqual([[], 0]);
    await button(page, "Approve").click();
    await see(page, "The refund ended as ok");
    await status(page, "completed");
    // Until the next poll the list of approvals may still have this one, and would then keep its card.
    await page.locator("nav .count").waitFor({ state: "detached" });

    const { body } = await server.run({ agent: "support", input: `refund ${AWS_KEY}` });
    await go(page, "Approvals");
    await see(page, "A refund over 50 needs a person.");
    await see(page, "A hook altered");
    await page.getByLabel("Reason for denying").fill("too much");
    await button(page, "Deny").click();
    await see(page, "Nothing is waiting");
    await page.goto(`${server.url}/console#/runs/${body.id}`);
    await see(page, /ended as denied.*too much/);
    await see(page, "A blocking run has no frames");
    expect(refunds).toHaveLength(1);
  });

  test.each(["stream", "blocking"])("carries on a %s run after a reload", async (mode) => {
    const { model, release } = heldModel();
    const server = await serve({ agents: { main: { model } } });
    const page = await open(server.url);
    await page.getByLabel("Mode").selectOption(mode);
    await send(page, "go on");
    await expect.poll(() => server.get("/v1/runs"), { timeout: 30_000 }).toMatchObject({ data: [{ mode }] });
    await page.reload();
    await button(page, "Stop").waitFor();
    if (mode === "stream") await see(page, "before");
    release();
    await status(page, "completed");
    await see(page, "before after");
    expect(await page.locator(".text").allInnerTexts()).toEqual(["go on", "before after"]);
  });

  test("stops a run", async () => {
    const page = await open((await serve({ agents: { main: { model: heldModel().model } } })).url);
    await send(page, "go on");
    await see(page, "before");
    await button(page, "Stop").click();
    await status(page, "cancelled");
  });

  test("signs in and chats by keyboard, keeps the key out of URLs, and copies a curl that works", async () => {
    const key = crypto.randomUUID();
    const server = await serve({ ...shop().config, auth: { apiKeys: { [key]: "acme" } } });
    const page = await open(server.url);
    const urls: string[] = [];
    page.on("request", (request) => urls.push(request.url()));
    const type = async (label: string, text: string) => {
      await page.getByLabel(label).and(page.locator(":focus")).waitFor();
      await page.keyboard.insertText(text);
      await page.keyboard.press("Enter");
    };
    await type("API key", "wrong");
    await see(page, "did not accept");
    await type("API key", key);
    await page.getByLabel("Message").waitFor();
    await page.reload();
    await type("Message", "it's $HOME");
    await status(page, "completed");

    await button(page, "Copy as curl").press("Enter");
    await see(page, "Copied");
    const command = await page.evaluate(() => navigator.clipboard.readText());
    const env = { PATH: process.env.PATH, HOOKLINE_KEY: key };
    expect((await promisify(execFile)("sh", ["-c", command], { env })).stdout).toContain("You said: it's $HOME");
    expect([...urls, page.url(), command].join()).not.toContain(key);

    await button(page, "Sign out").click();
    await page.getByLabel("API key").waitFor();
    expect(await page.evaluate(() => sessionStorage.length + localStorage.length)).toBe(0);
  });

  test("passes nothing to the next person, whether a key is given up or revoked, or a cookie changes", async () => {
    const keys = new Map(Object.entries(PEOPLE.apiKeys));
    let cookie = "";
    const auth = ({ headers }: Request) => keys.get(headers.get("authorization")?.slice(7) ?? cookie) ?? null;
    const { url } = await serveScript(() => "ok", {}, { auth });
    const page = await open(url, "#/chat/first", "ann");
    const box = page.getByLabel("Message");
    const stored = () => page.evaluate(() => JSON.stringify(sessionStorage));

    async function leaveTraces(thread: string) {
      await page.goto(`${url}/console#/chat/${thread}`);
      await box.fill("a private draft");
      await go(page, "Runs");
      await see(page, "No runs yet");
      await go(page, "Chat");
      await box.waitFor();
    }
    async function expectNone(user: string) {
      await page.locator(".who").getByText(user, { exact: true }).waitFor();
      expect([await box.inputValue(), page.url() + (await stored())]).toEqual([
        "",
        expect.not.stringContaining("private"),
      ]);
      await page.evaluate(() => history.go(-2));
      await eventually(() => page.evaluate(() => navigation.canGoForward && location.hash)).toMatch(/^#\/chat\/chat_/);
      expect(await box.inputValue()).toBe("");
    }

    await leaveTraces("private1");
    await button(page, "Sign out").click();
    await signIn(page, "root");
    await expectNone("root");

    await leaveTraces("private2");
    keys.set("renewed", keys.get("root")!).delete("root");
    await see(page, "did not accept");
    expect(await stored()).toBe("{}");
    await signIn(page, "renewed");
    expect(await box.inputValue()).toBe("a private draft");
    keys.delete("renewed");
    await signIn(page, "sue");
    await expectNone("sue");

    await button(page, "Sign out").click();
    cookie = "ann";
    await page.reload();
    await leaveTraces("private3");
    cookie = "watcher";
    await expectNone("watcher");
  });

  test("keeps markup as text, every view within a phone's width, and controls large enough to touch", async () => {
    const page = await open((await serve(shop().config)).url);
    await page.setViewportSize({ width: 360, height: 700 });
    const check = async (text: string) => {
      await see(page, text);
      expect(await page.locator("body :is(img, script, b)").count()).toBe(0);
      expect(await page.title()).toMatch(/hookline$/);
      const wide = (all: Element[]) => all.filter((one) => one.scrollWidth > one.clientWidth).length;
      expect(await page.locator("html, main, .scroller").evaluateAll(wide)).toBe(0);
      const small = (all: Element[]) =>
        all.filter((one) => one.getBoundingClientRect().height < 44).map((one) => one.outerHTML);
      const controls = page.locator(
        ":is(button, .button, select, input, summary, nav a, footer > a, .facts a, .entries a, .ranking a):visible",
      );
      expect(await controls.evaluateAll(small)).toEqual([]);
    };
    await send(page, MARKUP);
    await check(`You said: ${MARKUP}`);
    await send(page, `refund ${MARKUP}`);
    await check("needs approval");
    await page.getByText("Inspect run").first().click();
    await check("What the hooks did");
    for (const [view, text] of Object.entries({
      Runs: MARKUP,
      Approvals: "<b>bold</b>",
      Audit: "By UTC day",
      Usage: "By model",
      Hooks: "refund-policy",
    })) {
      await go(page, view);
      await check(text);
    }
  });

  test("shows 20,000 deltas whole, in a page that stays small", async () => {
    const deltas = Array.from({ length: 20_000 }, (_, i) => `${i}${i % 500 ? " " : "\n"}`);
    const page = await open((await serveScript([deltas])).url);
    await send(page, "count");
    await see(page, "19999");
    expect(await page.locator(".reply").textContent()).toBe(deltas.join(""));
    await page.getByText("Inspect run").click();
    await see(page, /of 20,007/);
    await button(page, "Last").click();
    await page.locator("[data-type=done]").waitFor();
    expect(await page.locator(":focus").innerText()).toBe("Last");
    expect(await page.locator("*").count()).toBeLessThan(1000);
  });

  test("has empty, loading and error states", async () => {
    const page = await open((await serveScript([])).url, "#/runs/run_none");
    await see(page, "no such run");
    const answer = Promise.withResolvers<void>();
    await page.route(/limit=50/, (route) => answer.promise.then(() => route.abort()));
    await go(page, "Runs");
    await see(page, "Loading…");
    answer.resolve();
    await see(page, "no answer from");
    await page.unrouteAll();
    await see(page, "No runs yet");
  });
});
