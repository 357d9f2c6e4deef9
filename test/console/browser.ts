import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium, type Page } from "playwright-core";

export const CHROMIUM = ["chromium", "chromium-browser", "google-chrome"]
  .flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name)))
  .find(existsSync);

/** So that the tests see the console's source as it is now, not as it was at `npm ci`. */
export function buildConsole() {
  execFileSync(process.execPath, ["scripts/build-console.ts"]);
}

export function launch() {
  const args = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
  return chromium.launch({ executablePath: CHROMIUM, args });
}

export const button = (page: Page, name: string) => page.getByRole("button", { name, exact: true });
export const see = (page: Page, text: string | RegExp) => page.getByText(text).first().waitFor();
export const status = (page: Page, value: string) => page.locator(`[data-status=${value}]`).first().waitFor();
export const go = (page: Page, view: string) => page.getByRole("navigation").getByText(view).click();

export async function send(page: Page, text: string) {
  await page.getByLabel("Message").fill(text);
  await button(page, "Send").click();
}
