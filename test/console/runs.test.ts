import { agentTool, mask } from "hookline";
import { scriptedModel } from "hookline/testing";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { startCli } from "../support/cli.ts";
import { cutOnce, restartable } from "../support/restart.ts";
import { spyTool } from "../support/tools.ts";
import { button, eventually, go, inBrowser, see } from "./browser.ts";
import { daysAgo, PEOPLE, shop } from "./demo.ts";

const stalling = (hook: string) => `
import { redact, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";
const model = scriptedModel((_, call) => call ? new Promise(() => {}) : { text: "It is hunter2.", calls: [{ name: "look", input: {} }] });
const look = tool({ description: "Looks", input: z.object({}), run: () => "seen" });
export default { agents: { main: { model, tools: { look } } }, hooks: [redact({ values: ["hunter2"] }), { name: "${hook}", beforeRun() {} }] };`;

const outputs = (page: Page) => page.locator("td.grow > div").allInnerTexts();

/** What is cut off or spills over, of the elements that hold text. */
const cut = (page: Page, selector: string) =>
  page
    .locator(selector)
    .evaluateAll((all) => all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.textContent));

inBrowser("runs, hooks and usage in the console", (open) => {
  test("after kill -9, shows the trace that was kept, says that some is lost, and has the new hooks", async () => {
    const first = await startCli({ config: stalling("old-hook") });
    const { body } = await first.run({ background: true });
    const page = await open(first.url, `#/runs/${body.id}`);
    await page.locator("[data-type='step.start']").nth(1).waitFor();
    await go(page, "Hooks");
    await see(page, "old-hook");
    await first.kill();
    await startCli({ cwd: first.cwd, config: stalling("new-hook"), args: ["--port", new URL(first.url).port] });
    await see(page, "new-hook");
    await page.goBack();
    for (const text of ["The server stopped during this run", "at least 1 in", "values[0] × 1"]) await see(page, text);
  });

  test("drops a reply that a restart cut, and says so", async () => {
    const server = await restartable({ model: cutOnce().model, tools: { look: spyTool() } });
    const { body } = await server.run({ background: true });
    const page = await open(server.url, `#/runs/${body.id}`);
    await page.locator(".text", { hasText: "Wrong" }).waitFor();
    await server.restart();
    await page.locator(".text", { hasText: "Right." }).waitFor();
    await see(page, "The run lost its server here");
    expect(await page.locator(".text.reply, details.tool").allInnerTexts()).toEqual(["Thought.", "Right."]);
    const discarded = await page.locator(".frames li", { has: page.locator(".discarded") }).allInnerTexts();
    expect(discarded.join()).toContain("Wrong");
    expect(discarded.join()).not.toMatch(/Right|Thought/);
  });

  test("shows work as finished though a hook suppressed its end, and how a hook failed", async () => {
    const { config } = shop();
    const hooks = [
      { name: "quiet", events: ["tool.result", "step.end"], onEvent: () => null },
      { name: "slow", timeoutMs: 5, afterRun: () => new Promise<void>(() => {}) },
    ];
    const server = await serve({ ...config, hooks });
    await server.stream({ agent: "support", input: "order" });
    await eventually(() => JSON.stringify(server.logs)).toContain("timed out");
    const page = await open(server.url, `#/runs/${(await server.get("/v1/runs")).data[0].id}`);
    for (const text of ["result not shown", "timed out after 5 ms"]) await see(page, text);
    expect(await page.getByLabel("Timeline").innerText()).toMatch(/Step 1\s+\d+ ms\s+not shown\s+order\s+\d+ ms/);
  });

  test("shows sub-agents, masks, and tokens that add up", async () => {
    const helper = {
      model: scriptedModel([{ text: "Found", usage: { inputTokens: 700, outputTokens: 30 } }]),
      internal: true,
      hooks: [{ name: "watch", events: ["text.delta"], onEvent() {} }],
    };
    const main = {
      tools: { ask: agentTool({ agent: "helper", description: "Asks" }) },
      hooks: [mask(), { name: "gate", match: "ask", beforeTool() {} }],
    };
    const script = [{ calls: [{ name: "ask", input: { input: "look" } }] }, "Done"];
    const server = await serveScript(script, main, { agents: { helper }, auth: PEOPLE });
    const input = Array.from({ length: 11 }, (_, i) => `ann${i}@example.com`).join(" ");
    const { body } = await server.as("ann").run({ input });
    const page = await open(server.url, `#/runs/${body.id}`, "root");
    // Each of the two model calls had all of them masked.
    const masks = page.getByRole("row", { name: "email × 22" });
    expect(await masks.locator("[data-count=rewrites]").innerText()).toBe("2");
    expect(await page.locator(".facts").innerText()).toMatch(/Model\s+scripted\s+User\s+ann.*702 in · 32 out/s);
    expect(await page.getByLabel("Timeline").locator("footer").innerText()).toContain("700 in · 30 out");
    await page.getByText("Sub-agent's run").click();
    await see(page, "Parent");

    await go(page, "Hooks");
    await eventually(() => page.getByLabel("helper").innerText()).toMatch(
      /internal.*watch\s+events\s+text.delta\s+guards\s+skipped/s,
    );
    expect(await page.getByLabel("main").innerText()).toMatch(/gate\s+match\s+ask.*ask → helper/s);
    await go(page, "Runs");
    await page.getByLabel("Agent").selectOption("helper");
    await eventually(() => outputs(page)).toEqual(["Found"]);
  });

  test("charts usage, within what each role may see", async () => {
    const server = await serveScript(
      () => ({ text: "ok", usage: { inputTokens: 1000, outputTokens: 50 } }),
      {},
      { auth: PEOPLE },
    );
    for (const key of ["ann", "ann", "sue"]) await server.as(key).run();
    const page = await open(server.url, "#/usage", "root");
    await eventually(() => page.getByLabel("By user").innerText()).toMatch(/ann\s+2,100\s+2 runs.*sue\s+1,050/s);
    await page.getByLabel("3 runs · 3,000 in · 150 out").waitFor();
    for (const by of ["agent", "model"]) expect(await page.getByLabel(`By ${by}`).innerText()).toContain("3,150");
    await page.getByRole("link", { name: "sue" }).click();
    await page.getByLabel("1 run · 1,000 in").waitFor();

    const own = await open(server.url, "#/usage", "ann");
    await own.getByLabel("2 runs · 2,000 in").waitFor();
    expect(await own.getByLabel("User").count()).toBe(0);
  });

  test("shows the chains that a sub-agent inherits, and the modes that they skip", async () => {
    const model = scriptedModel([]);
    const calls = (agent: string) => ({ ask: agentTool({ agent, description: "Asks" }) });
    const hooks = [
      { name: "gate", beforeTool() {} },
      { name: "wrap", aroundRun: (next) => next() },
      { name: "tone", onEvent() {} },
    ];
    const server = await serve({
      hooks: [{ name: "everywhere", beforeRun() {} }],
      agents: {
        main: { model, hooks, tools: calls("middle") },
        middle: { model, internal: true, hooks: [{ name: "between", afterTool() {} }], tools: calls("leaf") },
        leaf: { model, internal: true, tools: calls("middle") },
      },
    });
    const page = await open(server.url, "#/hooks");
    const leaf = await page.getByRole("region", { name: "leaf" }).innerText();
    expect(leaf).toMatch(
      /from main.*everywhere.*wrap\s+skipped\s+guards.*gate.*tone\s+guards\s+skipped.*from middle.*between/s,
    );
    expect(leaf.match(/everywhere|No hook/g)).toEqual(["everywhere"]);
  });

  test("applies a typed filter on Enter and never on leaving, filters by day, and holds a run's id to the rest", async () => {
    const server = await serveScript((_, call) => `Answer ${call}`, {}, { auth: PEOPLE });
    const earlier = await daysAgo(2, () => server.as("sue").run());
    const { body } = await server.as("ann").run();
    const page = await open(server.url, "#/hooks", "root");
    const user = page.getByLabel("User");
    await go(page, "Runs");
    await user.pressSequentially("sue");
    await page.getByRole("link", { name: body.id }).click({ delay: 50 });
    await see(page, "What the hooks did");
    await page.goBack();
    await user.pressSequentially("sue");
    await user.blur();
    await page.goBack();
    await see(page, "No hook guards");

    await go(page, "Runs");
    await user.fill("sue");
    await user.press("Enter");
    await eventually(() => outputs(page)).toEqual(["Answer 0"]);
    await page.getByLabel("Run or thread id").fill(body.id);
    await button(page, "Apply").click();
    await see(page, "the other filters leave it out");
    await page.getByText("Clear the filters").click();
    await eventually(() => outputs(page)).toHaveLength(2);
    await page.getByLabel("To (UTC)").fill(earlier);
    await eventually(() => outputs(page)).toEqual(["Answer 0"]);
    await page.goBack();
    const [year, month, day] = body.createdAt.split(/[-T]/);
    await eventually(() => outputs(page)).toHaveLength(2);
    await page.getByLabel("From (UTC)").pressSequentially(month + day + year);
    await eventually(() => outputs(page)).toEqual(["Answer 1"]);
    expect(page.url()).toContain(`from=${year}-${month}-${day}`);
    await page.setViewportSize({ width: 360, height: 700 });
    expect(await page.getByRole("row", { name: body.id }).innerText()).toMatch(/main\s+ann/);
    await go(page, "Runs");
    await page.reload();
    await page.getByLabel("Status").selectOption("failed");
    await see(page, "No run matches");
  });

  test("shows money, never as 0 when it is unknown, and every name whole on a phone", async () => {
    const tool = "look_up_the_shipping_address_of_a_customer_by_order_number";
    const [priced, unpriced] = ["4.5", "4"].map(
      (version) => `a-gateway-of-our-own/eu-west/anthropic/sonnet-${version}`,
    );
    const modelOf = (name: string, cost?: number) => ({
      ...scriptedModel(({ messages }) => ({
        ...(messages.length > 1 ? { text: "ok" } : { calls: [{ name: tool, input: {} }] }),
        usage: { inputTokens: 1000, outputTokens: 50, cost },
      })),
      name,
    });
    const tools = { [tool]: spyTool() };
    const server = await serve({
      agents: { paid: { model: modelOf(priced, 0.0021), tools }, free: { model: modelOf(unpriced), tools } },
      auth: (request) => {
        const user = request.headers.get("authorization")?.slice(7);
        return user ? { tenant: "acme", user } : null;
      },
    });
    await daysAgo(1, () => server.as("bob").run({ agent: "free" }));
    for (let i = 0; i < 8; i++) await server.as(`user${i}`).run({ agent: "free" });
    await server.as("ann").run({ agent: "free" });
    const { body } = await server.as("ann").run({ agent: "paid" });

    const page = await open(server.url, "#/usage?show=cost", "root");
    await page.setViewportSize({ width: 360, height: 700 });
    expect(await page.locator(".totals").innerText()).toMatch(/Cost\s+at least \$0.0042\s+21,000 tokens have no price/);
    const users = page.getByLabel("By user");
    expect(await users.innerText()).toMatch(/ann\s+at least \$0.0042.*bob\s+cost unknown/s);
    const pairs = await page.getByLabel("Users and models").getByRole("row", { name: "ann" }).allInnerTexts();
    expect(pairs).toEqual([
      expect.stringMatching(/sonnet-4.5.*\$0.0042/s),
      expect.stringMatching(/sonnet-4\s.*unknown/s),
    ]);
    expect(await cut(page, "main, .ranking li > *, .breakdown :is(th, td)")).toEqual([]);

    await button(page, "Previous day").press("Enter");
    await see(page, "1 run · 2,000 in · 100 out · cost unknown");
    await button(page, "Next day").press("Enter");
    expect(await page.locator(".readout").innerText()).toContain("10 runs");
    expect(await page.locator(":focus").getAttribute("aria-label")).toBe("Next day");
    await users.getByRole("button", { name: "Show more" }).press("Enter");
    await users.getByRole("listitem").nth(8).and(page.locator(":focus")).waitFor();
    await page.getByRole("textbox", { name: "User" }).fill("nobody");
    await button(page, "Apply").click();
    await see(page, "No usage by nobody in the last 30 days");

    await page.goto(`${server.url}/console#/runs/${body.id}`);
    await see(page, "Step 2");
    expect(await page.locator(".facts").innerText()).toMatch(/Cost\s+\$0.0042/);
    expect(await cut(page, "main, .facts dd, .timeline li > *, .tool summary, .tool .name")).toEqual([]);
    await go(page, "Runs");
    await page.getByRole("link", { name: /^run_/ }).last().click();
    expect(await page.locator(".facts").innerText()).toMatch(/Cost\s+unknown/);
  });

  test("finds a pasted id, returns to its place in the list, and fits a tablet", async () => {
    const server = await serveScript((_, call) => (call ? `Answer ${call}` : "line\n".repeat(2000)), {
      hooks: shop().config.agents.support!.hooks!.slice(0, 2),
    });
    const ids: string[] = [];
    for (let i = 0; i < 30; i++) ids.push((await server.run()).body.id);
    const page = await open(server.url, "#/runs");
    await page.setViewportSize({ width: 768, height: 700 });
    const link = page.getByRole("link", { name: ids[0] });
    await link.scrollIntoViewIfNeeded();
    const place = await link.boundingBox();
    expect(place!.width).toBeGreaterThan(200);
    await link.click();
    await see(page, "What the hooks did");
    expect((await page.getByLabel("Frames").boundingBox())!.y).toBeLessThan(2500);
    const spills = (all: Element[]) => all.filter((one) => one.scrollWidth > one.clientWidth).length;
    expect(await page.locator("main, .card").evaluateAll(spills)).toBe(0);
    await page.goBack();
    await link.and(page.locator(":focus")).waitFor();
    expect(await link.boundingBox()).toEqual(place);

    await page.evaluate((id) => navigator.clipboard.writeText(` "${id}"`), ids[7]);
    await page.getByLabel("Run or thread id").press("ControlOrMeta+v");
    await eventually(() => outputs(page)).toEqual(["Answer 7"]);
  });
});
