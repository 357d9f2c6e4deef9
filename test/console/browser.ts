import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { type BrowserContext, chromium, type Page } from "playwright-core";
import { afterAll, afterEach, beforeAll, describe, expect } from "vitest";
import { buildConsole } from "../support/shared.ts";

export const onPath = (...names: string[]) =>
  names
    .flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name)))
    .find(existsSync);

/** The headless shell comes first, since a tab costs it a third of what it costs the whole browser. */
export const CHROMIUM = onPath("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome");

/** Whether a browser's tests must be skipped, which CI does not allow. */
export function mustSkip(name: string, path: string | undefined) {
  if (path) return false;
  if (process.env.CI === "true") throw new Error(`CI must have ${name} on PATH for the console's tests`);
  console.warn(`Skipping the console's browser tests: there is no ${name} on PATH.`);
  return true;
}

export const CHROMIUM_ARGS = [
  "--disable-gpu",
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
];

export function launch() {
  return chromium.launch({ executablePath: CHROMIUM, args: CHROMIUM_ARGS });
}

/** Runs in the page. The console's polls come ten times as often, so that no test spends its time waiting for one. */
function hurry() {
  const wait = setTimeout;
  Object.assign(window, { setTimeout: (run, ms) => wait(run, ms >= 1000 && ms <= 15_000 ? ms / 10 : ms) });
}

/** Opens the console in a new tab, signed in if there is a `key`. */
type Open = (base: string, hash?: string, key?: string) => Promise<Page>;

/** A suite whose tests fail if a page throws, breaks the policy, or asks for anything outside `base`. */
export function inBrowser(name: string, suite: (open: Open) => void) {
  describe.skipIf(mustSkip("chromium", CHROMIUM))(name, { timeout: 90_000 }, () => {
    let context: BrowserContext;
    const bases = new Set<string>();
    const faults: string[] = [];

    // One profile serves every test, since making one is slow. Each server has a port, and so an origin, of its own.
    beforeAll(async () => {
      await buildConsole();
      const permissions = ["clipboard-read", "clipboard-write"];
      // With no GPU, a pulsing status costs more than all else.
      context = await (await launch()).newContext({ permissions, reducedMotion: "reduce" });
      const isOurs = (url: string) => [...bases].some((base) => url.startsWith(`${base}/`));
      context.on("weberror", (error) => faults.push(String(error.error())));
      context.on("request", (request) => isOurs(request.url()) || faults.push(request.url()));
      context.on("console", (said) => /Security Policy|Trusted/i.test(said.text()) && faults.push(said.text()));
    });
    afterEach(async () => {
      await Promise.all(context.pages().map((page) => page.close()));
      expect(faults.splice(0)).toEqual([]);
    });
    afterAll(() => context?.browser()?.close());

    suite(async (base, hash = "", key = undefined) => {
      bases.add(base);
      const page = await context.newPage();
      await page.addInitScript(hurry);
      await page.goto(`${base}/console${hash}`);
      if (key) await signIn(page, key);
      return page;
    });
  });
}

/** Another tab of the same browser, which shares its connections. It polls at the usual pace. */
export async function newTab(page: Page, url = page.url()) {
  const tab = await page.context().newPage();
  await tab.goto(url);
  return tab;
}

export const eventually = <T>(read: () => T) => expect.poll(read, { timeout: 30_000 });
export const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });
export const see = (page: Page, text: string | RegExp) => page.getByText(text).first().waitFor();
export const status = (page: Page, value: string) => page.locator(`[data-status=${value}]`).first().waitFor();
export const go = (page: Page, view: string) => page.getByRole("navigation").getByText(view).click();

export async function signIn(page: Page, key: string) {
  await page.getByLabel("API key").fill(key);
  await button(page, "Sign in").click();
}

export async function send(page: Page, text: string) {
  await page.getByLabel("Message").fill(text);
  await button(page, "Send").click();
}
