import { agentTool, mask } from "hookline";
import { scriptedModel } from "hookline/testing";
import { expect, test } from "vitest";
import { serve, serveScript } from "../support/app.ts";
import { startCli } from "../support/cli.ts";
import { cutOnce, restartable } from "../support/restart.ts";
import { spyTool } from "../support/tools.ts";
import { eventually, go, inBrowser, see } from "./browser.ts";
import { PEOPLE, shop } from "./demo.ts";

const stalling = (hook: string) => `
import { redact, tool } from "hookline";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";
const model = scriptedModel((_, call) => call ? new Promise(() => {}) : { text: "It is hunter2.", calls: [{ name: "look", input: {} }] });
const look = tool({ description: "Looks", input: z.object({}), run: () => "seen" });
export default { agents: { main: { model, tools: { look } } }, hooks: [redact({ values: ["hunter2"] }), { name: "${hook}", beforeRun() {} }] };`;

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
    const { body } = await server.as("ann").run({ input: "I am ann@example.com" });
    const page = await open(server.url, `#/runs/${body.id}`, "root");
    await see(page, /email × \d/);
    expect(await page.locator(".facts").innerText()).toMatch(/Model\s+scripted\s+User\s+ann.*702 in · 32 out/s);
    expect(await page.getByLabel("Timeline").locator("footer").innerText()).toContain("700 in · 30 out");
    await page.getByText("Child run").click();
    await see(page, "Parent");

    await go(page, "Hooks");
    await eventually(() => page.getByLabel("helper").innerText()).toMatch(
      /internal.*watch\s+events\s+text.delta\s+guards\s+skipped/s,
    );
    expect(await page.getByLabel("main").innerText()).toMatch(/gate\s+match\s+ask.*ask → helper/s);
    await go(page, "Runs");
    await page.getByLabel("Agent").selectOption("helper");
    await eventually(() => page.locator("td.grow > div").allInnerTexts()).toEqual(["Found"]);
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
    await eventually(() => page.locator("td.grow > div").allInnerTexts()).toEqual(["Answer 7"]);
  });
});
