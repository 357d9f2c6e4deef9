import { readFileSync } from "node:fs";
import { type Hook, redact } from "hookline";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { serveScript } from "../support/app.ts";
import { spyTool } from "../support/tools.ts";
import { button, eventually, go, inBrowser, see, signIn } from "./browser.ts";
import { AWS_KEY, daysAgo, MARKUP, PEOPLE } from "./demo.ts";

const hooks: Hook[] = [
  redact(),
  {
    name: "door",
    beforeInbound: ({ input }) => (`${input}`.startsWith("no:") ? { block: input.slice(3) } : undefined),
  },
  {
    name: "strict",
    enforce: false,
    beforeRun: ({ input }) => (input.at(-1).content === "risky" ? { block: "Too risky" } : undefined),
  },
  { name: "wall", beforeTool: () => ({ block: "Not now" }) },
];

/** A message that is a number makes that many calls, and any other is repeated. */
function start() {
  const script = ({ messages }) => {
    const { content = "done" } = messages.at(-1);
    return Number(content) ? { calls: Array(Number(content)).fill({ name: "look", input: {} }) } : content;
  };
  return serveScript(script, { hooks, tools: { look: spyTool() } }, { auth: PEOPLE });
}

const rows = (page: Page) => page.locator(".entries > li");
const readout = (page: Page) =>
  page
    .locator(".readout p")
    .innerText()
    .then((text) => text.replace(/\s/g, " "));

async function download(page: Page) {
  const [file] = await Promise.all([page.waitForEvent("download"), button(page, "Download CSV").click()]);
  expect(file.suggestedFilename()).toMatch(/^audit-[\d-]+\.csv$/);
  return readFileSync(await file.path(), "utf8");
}

inBrowser("the audit log in the console", (open) => {
  test("charts, filters and links the entries, and shows what was not enforced, to admins alone", async () => {
    const server = await start();
    const earlier = await daysAgo(1, () => server.as("sue").run({ input: `no:${MARKUP}` }));
    for (let i = 0; i < 65; i++) await server.as("ann").run({ input: "no:Spam" });
    await server.as("sue").run({ input: AWS_KEY });
    const { body } = await server.as("sue").run({ input: "risky" });

    const page = await open(server.url, "#/audit", "ann");
    await see(page, "Only an admin");
    expect(await page.getByRole("navigation").innerText()).not.toContain("Audit");
    await button(page, "Sign out").click();
    await signIn(page, "root");
    await go(page, "Audit");
    // Past a user's quota, one entry stands for five refusals.
    await rows(page).getByText("block × 5").waitFor();
    expect(await readout(page)).toMatch(/block × 65 · would block × 1 · rewrite × 1$/);
    expect(await page.getByRole("note").count()).toBe(0);
    await page.getByRole("button", { name: "Show more" }).press("Enter");
    await rows(page).nth(50).and(page.locator(":focus")).waitFor();
    expect(await rows(page).last().innerText()).toContain(MARKUP);

    await page.getByLabel("Hooks that are not enforced").getByRole("link", { name: "strict" }).click();
    await page.waitForURL(/#\/audit\?hook=strict&enforced=false$/);
    await page.reload();
    await eventually(() => rows(page).allInnerTexts()).toEqual([
      expect.stringMatching(/would block\s+strict\s+beforeRun\s+Too risky\s+main · sue/),
    ]);
    await page.getByText("Inspect run").click();
    await see(page, body.id);
    await page.getByRole("row", { name: "strict not enforced" }).waitFor();
    await go(page, "Hooks");
    expect(await page.getByRole("row", { name: "strict" }).innerText()).toMatch(/not enforced\s+watches\s+watches/);

    await go(page, "Audit");
    await page.getByLabel("To (UTC)").fill(earlier);
    await eventually(() => rows(page).count()).toBe(1);
    await page.getByLabel("Action").selectOption("deny");
    await see(page, "No entry matches");
  });

  test("says how much it has read, and downloads all that matches, with text that stays text", async () => {
    const server = await start();
    const formulas = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1"];
    for (const text of [...formulas, 'Zoë said "no",\r\nthen 你好'])
      await server.as("ann").run({ input: `no:${text}` });
    await server.as("sue").run({ input: "no:Left out" });
    await server.as("ann").run({ input: "1000" });

    const page = await open(server.url, "#/audit?user=ann", "root");
    await see(page, "counts only the newest 1,000 entries");
    expect([await readout(page), await page.locator(".columns > li").count()]).toEqual([
      expect.stringContaining("at least block × 1,000"),
      1,
    ]);

    const csv = await download(page);
    expect(csv).toMatch(/^\ufeff"id","at","action",.*"rules"\r\n"audit_/);
    expect(csv.match(/\r\n"audit_/g)).toHaveLength(1009);
    for (const formula of formulas) expect(csv).toContain(`,"'${formula}",`);
    expect(csv).toContain(',"Zoë said ""no"",\r\nthen 你好",');
    expect(csv).not.toContain("Left out");

    await button(page, "Read older entries").click();
    await see(page, "1,009 entries");
    await page.getByLabel(/: block\s×\s1,009$/).waitFor();

    let saved = 0;
    page.on("download", () => saved++);
    await page.route(/audit.*cursor/, (route) => route.abort());
    await button(page, "Download CSV").click();
    await page.getByRole("alert").getByText("no answer").waitFor();
    expect(saved).toBe(0);
  });
});
