import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { Page } from "playwright-core";
import { expect, onTestFinished, type TestContext, test } from "vitest";
import { button, CHROMIUM, launch, see, send } from "../console/browser.ts";
import { scratch } from "../support/app.ts";
import { COMMANDS, ROOT, spawnCli } from "../support/cli.ts";
import { PATIENT } from "../support/tools.ts";
import { startUpstream } from "../support/upstream.ts";

const cwd = join(ROOT, "examples/support-chat");
const isInstalled = existsSync(join(cwd, "node_modules/@ai-sdk/react"));
const INSTALL = "run: npm ci --prefix examples/support-chat";

const idle = (page: Page) => page.locator("[role=log][aria-busy=false]").waitFor();
const texts = (page: Page, selector: string) => expect.poll(() => page.locator(selector).allInnerTexts(), PATIENT);

/** Set SCREENSHOTS to a folder to look at each stage. */
async function shoot(page: Page, name: string) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`) });
}

/** Runs in the page, whose polls then come five times as often. */
function hurry() {
  const every = setInterval;
  Object.assign(window, { setInterval: (run, ms) => every(run, ms / 5) });
}

async function start(skip: TestContext["skip"], more: Record<string, string> = {}) {
  skip(!isInstalled, INSTALL);
  skip(!CHROMIUM, "Chromium is not installed");
  const env = { DATABASE: join(scratch(), "chat.db"), ...more };
  const spawn = (PORT = "0") => spawnCli([], { command: [COMMANDS.bun[0], "server.ts"], cwd, env: { ...env, PORT } });
  const server = spawn();
  const [, url] = await server.printed(/Open (\S+)\n/);
  const browser = await launch();
  onTestFinished(() => browser.close());
  const errors: Error[] = [];
  async function signIn(user: string) {
    const page = await browser.newPage({ viewport: { width: 1100, height: 720 } });
    page.on("pageerror", (error) => errors.push(error));
    await page.addInitScript(hurry);
    await page.goto(url);
    await button(page, user).click();
    await button(page, "Sign out").waitFor();
    return page;
  }
  return { server, signIn, errors, startAgain: () => spawn(new URL(url).port) };
}

test("it type-checks", ({ skip }) => {
  skip(!isInstalled, INSTALL);
  expect(execFileSync(join(ROOT, "node_modules/.bin/tsc"), ["-p", cwd], { encoding: "utf8" })).toBe("");
}, 90_000);

test("a customer and a supervisor use it on the demo model", async ({ skip }) => {
  const { server, startAgain, signIn, errors } = await start(skip);

  // The tool gets the address, and the model only its placeholder.
  const page = await signIn("customer-1");
  await page.getByRole("button", { name: "my receipt" }).click();
  await texts(page, ".call").toEqual(["receipt Sent the receipt for A-1001 (Desk lamp) to me@example.com"]);
  await server.printed(
    /got: ".*email: <EMAIL_\w+>"\nThe receipt tool got: me@example.com\nThe model got: ".* to <EMAIL_/,
  );
  await idle(page);

  // An attachment, and a reload in the middle of the answer.
  const long = `Here is my note. ${"It is long. ".repeat(15)}The end.`;
  await page
    .getByLabel("Attach")
    .setInputFiles({ name: "note.txt", mimeType: "text/plain", buffer: Buffer.from("hi") });
  await see(page, "note.txt");
  await send(page, long);
  await page.locator(".assistant").nth(1).getByText("I am").waitFor();
  await page.reload();
  await page.locator(".assistant").nth(1).getByText("real answers.").waitFor();
  await idle(page);
  await texts(page, ".assistant >> nth=1 >> p").toEqual([
    `I am a demo model, so I can only repeat things. You said: ${long}\nYou attached note.txt (text/plain).\nConfigure a real model for real answers.`,
  ]);
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "note.txt").click()]);
  expect(readFileSync(await download.path(), "utf8")).toBe("hi");

  // An edit keeps the file, and replaces what followed.
  await button(page, "Edit").nth(1).click();
  await send(page, "A short note");
  await see(page, /You said: A short note\sYou attached note.txt.*\sConfigure.*answers/);
  await page.reload();
  await texts(page, ".user p").toEqual([expect.stringContaining("my receipt"), "A short note"]);
  await shoot(page, "chat");

  // The chat goes on while a refund awaits approval, and gets its outcome after a restart.
  const firstChat = page.url();
  const supervisor = await signIn("supervisor");
  const pending = ["refund A supervisor will decide. You can go on writing."];
  await button(page, "New chat").click();
  await page.getByRole("button", { name: "a refund" }).click();
  await see(supervisor, "refund for customer-1");
  await send(page, "how long will that take?");
  await see(page, /You said: how long will that take\?\sConfigure.*answers/);
  await texts(page, ".call").toEqual(pending);
  await shoot(page, "waiting");
  await server.kill();
  await startAgain().printed(/Open /);
  await shoot(supervisor, "supervisor");
  await button(supervisor, "Approve").click();
  for (const isReloaded of [false, true]) {
    if (isReloaded) await page.reload();
    await see(page, /The refund tool returned: Refunded \$49 for A-1001\sConfigure.*answers/);
    await texts(page, ".call, .user p").toEqual([
      expect.stringContaining("a refund"),
      "how long will that take?",
      "refund Refunded $49 for A-1001",
    ]);
  }
  await shoot(page, "refunded");

  // The chat waits for a discount, so the next message withdraws that.
  await send(page, "A discount too? Order: A-1001, percent: 10");
  await see(page, "Discounts need a supervisor. Waiting");
  await see(supervisor, "discount for customer-1");
  await send(page, "No");
  await texts(supervisor, "form, [role=status]").toEqual([
    "The refund for customer-1 has been decided.",
    "The discount for customer-1 was withdrawn.",
  ]);
  await shoot(supervisor, "withdrawn");

  await texts(page, "nav a").toEqual([expect.stringContaining("a refund"), expect.stringContaining("my receipt")]);
  await page.getByRole("link", { name: "my receipt" }).click();
  await see(page, "A short note");
  await page.setViewportSize({ width: 390, height: 720 });
  await shoot(page, "phone");

  // Another customer has none of it.
  const other = await signIn("customer-2");
  await other.goto(firstChat);
  await other.reload();
  await idle(other);
  await send(other, "Let me in");
  await texts(other, "[role=alert], nav a, .assistant").toEqual(["no such thread"]);
  expect(errors).toEqual([]);
}, 120_000);

test("a reply that a provider holds open is resumed after a reload and after a kill, and Stop ends it", async ({
  skip,
}) => {
  const rest = Promise.withResolvers<void>();
  const upstream = await startUpstream([
    ["First part. ", { stall: rest.promise }, "Second part. ", { stall: Infinity }],
    ["Once more. ", "And on. ", { stall: Infinity }],
  ]);
  onTestFinished(() => upstream.close());
  const { server, startAgain, signIn, errors } = await start(skip, {
    HOOKLINE_MODEL: "mock",
    OPENAI_BASE_URL: upstream.baseUrl,
  });
  const page = await signIn("customer-1");
  await idle(page);
  await send(page, "Hello");
  await see(page, "First");
  await page.reload();
  await see(page, "First");
  rest.resolve();
  await texts(page, ".assistant p").toEqual([expect.stringMatching(/^First part. Second/)]);
  expect(upstream.stats.aborted).toBe(0);

  await server.kill();
  await see(page, "Reconnecting");
  startAgain();
  await texts(page, ".assistant p, [role=alert]").toEqual([expect.stringMatching(/^Once more/)]);

  await button(page, "Stop").click();
  await see(page, "run cancelled");
  await expect.poll(() => upstream.stats.aborted, PATIENT).toBe(2);
  expect([upstream.requests.length, errors]).toEqual([2, []]);
}, 120_000);
