// Playwright drives only its own build of Firefox, so the stock one is driven by Puppeteer. Without Firefox, as in CI,
// the same paths are taken in Chromium.
import { jwtAuth } from "hookline/jwt";
import { postgresStore } from "hookline/postgres";
import { scriptedModel } from "hookline/testing";
import { SignJWT } from "jose";
import { launch } from "puppeteer-core";
import { expect, onTestFinished, test, vi } from "vitest";
import { serveScript } from "../support/app.ts";
import { skipPostgres } from "../support/postgres.ts";
import { buildConsole, sharedPostgres } from "../support/shared.ts";
import { CHROMIUM, CHROMIUM_ARGS, eventually, mustSkip, onPath } from "./browser.ts";
import { pacedModel, till } from "./demo.ts";

const FIREFOX = onPath("firefox-esr", "firefox");

/** With no DNS and no proxy it can reach nothing in the background. The rest saves processes and painting. */
const extraPrefsFirefox = {
  "network.dns.disabled": true,
  "network.proxy.type": 0,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "dom.ipc.processPrelaunch.enabled": false,
  "ui.prefersReducedMotion": 1,
};

const firefox = { browser: "firefox", executablePath: FIREFOX, extraPrefsFirefox, timeout: 90_000 } as const;
// Chromium does not start as root with its sandbox on.
const asRoot = process.getuid?.() === 0 ? ["--no-sandbox"] : [];
const chromium = { executablePath: CHROMIUM, headless: "shell", args: [...CHROMIUM_ARGS, ...asRoot] } as const;

const secret = "a secret that is only for these tests";

const tokenFor = (sub: string) =>
  new SignJWT({ sub, iss: "tests", aud: "console" })
    .setProtectedHeader({ alg: "HS256" })
    .setExpirationTime("1h")
    .sign(new TextEncoder().encode(secret));

test.skipIf(mustSkip("chromium", FIREFOX ?? CHROMIUM) || skipPostgres)(
  `in ${FIREFOX ? "Firefox" : "Chromium"} and on Postgres, signs in by JWT, approves, streams Markdown, opens the run and signs out`,
  { timeout: 120_000 },
  async () => {
    vi.stubEnv("HOOKLINE_SECRET", secret);
    const { agents, paid } = till({ by: "user" });
    const paced = pacedModel();
    const paying = scriptedModel([{ calls: [{ name: "pay", input: { amount: 5 } }] }]);
    const model = { name: "both", stream: (request) => (paid.length ? paced.model : paying).stream(request) };
    const store = postgresStore(await sharedPostgres.migratedDatabase());
    const auth = jwtAuth({ secret, issuer: "tests", audience: "console" });
    const { url } = await serveScript([], { ...agents.main, model }, { store, auth });

    await buildConsole();
    const browser = await launch(FIREFOX ? firefox : chromium);
    onTestFinished(() => browser.close());
    const page = (await browser.pages())[0]!;
    const faults: unknown[] = [];
    page.on("pageerror", (error) => faults.push(error));
    const shown = (selector: string) => page.$$eval(selector, (all) => all.map((one) => one.textContent).join("|"));
    const see = (selector: string, text: string) => eventually(() => shown(selector)).toContain(text);
    const click = (selector: string) => page.waitForSelector(selector).then((found) => found!.click());
    async function enter(selector: string, text: string) {
      await click(selector);
      await page.$eval(selector, (_, text) => document.execCommand("insertText", false, text), text);
      await page.keyboard.press("Enter");
    }

    await page.goto(`${url}/console#/chat/anns`);
    await enter("[type=password]", await tokenFor("ann"));
    await enter("[aria-label=Message]", "pay");
    await click(".approval button.primary");
    paced.say("**Paid.**\n\n| Amount |\n|---|\n| 5");
    await see(".markdown :is(strong, th, td)", "Paid.|Amount|5");
    paced.say(" |\n\n```\nreceipt\n```", true);
    await see(".markdown pre", "receipt");
    await see(".turn > footer", "completed");
    await click(".turn > footer > a");
    await see("[aria-label=Decisions]", "Approved by ann");
    await see(".trace", "beforeTool");

    await click(".sidebar > footer > button");
    await enter("[type=password]", await tokenFor("bob"));
    await see(".empty", "Talk to main");
    const bobs = await page.evaluate(() => location.hash);
    await page.evaluate(() => history.back());
    await eventually(() => page.evaluate(() => location.hash)).not.toBe(bobs);
    expect(await page.evaluate(() => location.hash)).not.toContain("anns");
    expect([paid, faults]).toEqual([[5], []]);
  },
);
