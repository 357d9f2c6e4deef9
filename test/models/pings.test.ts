import { createAnthropic } from "ai-sdk-anthropic4";
import { anthropic, fallback, fromAiSdk, type Model, openaiCompatible } from "hookline";
import { scriptedModel } from "hookline/testing";
import { expect, test, vi } from "vitest";
import { serve as serveApp } from "../support/app.ts";
import type { Step } from "../support/upstream.ts";
import { anthropicMessage, block, serve } from "./support.ts";

const COMMENT: Step = { raw: ": keep-alive\n\n" };
const PING: Step = { frames: [{ type: "ping" }] };
const repeated = (step: Step, count: number): Step[] =>
  Array.from({ length: count }, () => [step, { stall: 10 }]).flat();
const FOR_EVER = 10_000;
const STALLED = { error: { code: "model_error", message: expect.stringContaining("modelStallMs") } };

const compatible = (baseUrl: string) => openaiCompatible({ baseUrl, model: "m" });
const begun = { frames: anthropicMessage("end_turn", block.text("a")).slice(0, 3) };

async function outcome(model: Model, limits: object) {
  const { run } = await serveApp({ agents: { main: { model } }, limits });
  return (await run()).body;
}

test.each<[string, (baseUrl: string) => Model, Step[]]>([
  ["comments", compatible, repeated(COMMENT, FOR_EVER)],
  ["pings after some output", (baseUrl) => anthropic({ baseUrl, model: "m" }), [begun, ...repeated(PING, FOR_EVER)]],
  [
    "pings to an AI SDK package, under fallback",
    (baseURL) => fallback([fromAiSdk(createAnthropic({ baseURL, apiKey: "k" })("claude-sonnet-5"))]),
    [begun, ...repeated(PING, FOR_EVER)],
  ],
])("a provider that sends only %s is given up, and its connection closed", async (_, create, steps) => {
  const { baseUrl, stats } = await serve([steps]);
  expect(await outcome(create(baseUrl), { modelStallMs: 200 })).toMatchObject(STALLED);
  await vi.waitFor(() => expect(stats.active).toBe(0), 20_000);
});

test("the default is six times modelIdleMs, and an empty batch is no more than a ping", async () => {
  const model: Model = {
    name: "m",
    async *stream() {
      for (;;) yield await Bun.sleep(1).then(() => []);
    },
  };
  const now = Date.now();
  let reads = 0;
  // With a clock that the model's own pace moves, no hold-up of this process can pass for silence.
  const clock = vi.spyOn(Date, "now").mockImplementation(() => now + reads++);
  const { error } = await outcome(model, { modelIdleMs: 50 }).finally(() => clock.mockRestore());
  expect(error.message).toContain("modelStallMs (300 ms)");
});

test("output starts the time again", async () => {
  const { baseUrl } = await serve([repeated("a", 150).flatMap((step) => [step, COMMENT])]);
  expect((await outcome(compatible(baseUrl), { modelStallMs: 1200 })).output).toBe("a".repeat(150));
});

test("fallback goes on to the next model, which has the whole time again", async () => {
  const { baseUrl } = await serve([repeated(COMMENT, FOR_EVER)]);
  const model = fallback([fallback([compatible(baseUrl)]), compatible(baseUrl), scriptedModel(["ok"])]);
  expect(await outcome(model, { modelStallMs: 300 })).toMatchObject({ output: "ok", model: "scripted" });
});
