import * as anthropic3 from "@ai-sdk/anthropic";
import * as google3 from "@ai-sdk/google";
import * as anthropic4 from "ai-sdk-anthropic4";
import * as google4 from "ai-sdk-google4";
import { createOpenAI } from "ai-sdk-openai4";
import { fromAiSdk, type ModelRequest } from "hookline";
import { describe, expect, test } from "vitest";
import type { Recorded } from "../support/upstream.ts";
import { refusal } from "./strict.ts";
import { anthropicMessage, block, collect, serve, TOOL } from "./support.ts";

function faultIn({ path, body }: Recorded): string | undefined {
  const { thinkingLevel, thinkingBudget } = body.generationConfig?.thinkingConfig ?? {};
  if (thinkingLevel && path.includes("gemini-2.5")) return "Thinking level is not supported for this model.";
  if (thinkingLevel && thinkingBudget !== undefined) return "You can only set one of thinking budget and level.";
  if (thinkingBudget === 0 && path.includes("-pro")) return "This model only works in thinking mode.";
  if (body.output_config?.effort && body.model.includes("haiku-4")) return "This model does not support effort.";
  if (body.thinking?.type === "enabled" && /any|tool/.test(body.tool_choice?.type))
    return "Thinking may not be enabled when tool_choice forces tool use.";
  return body.thinking?.budget_tokens >= body.max_tokens ? "max_tokens must be greater than the budget." : undefined;
}

type Provider = (settings: { baseURL: string; apiKey: string }) => (id: string) => Parameters<typeof fromAiSdk>[0];

/** The body of a request that the provider took. */
async function sent(provider: Provider, id: string, reasoningEffort: string, more: Partial<ModelRequest> = {}) {
  const { baseUrl, requests } = await serve((request) => {
    const fault = faultIn(request);
    if (fault) return refusal(fault);
    if (id.startsWith("gpt")) return ["ok"];
    const candidates = [{ content: { role: "model", parts: [{ text: "ok" }] }, finishReason: "STOP" }];
    const frames = id.startsWith("claude") ? anthropicMessage("end_turn", block.text("ok")) : [{ candidates }];
    return [{ frames }, { end: true }];
  });
  const model = fromAiSdk(provider({ baseURL: baseUrl, apiKey: "k" })(id));
  const result = await collect(model, { ...more, settings: { ...more.settings, reasoningEffort } });
  expect(result).toMatchObject({ error: undefined, text: "ok" });
  return requests[0]!.body;
}

describe.each([
  ["v4", anthropic4.createAnthropic, google4.createGoogleGenerativeAI],
  ["v3", anthropic3.createAnthropic, google3.createGoogleGenerativeAI],
])("the reasoning effort, through a package of specification %s", (_, claude, google) => {
  const thinking = async (id: string, effort: string, thinkingConfig?: object) => {
    const settings = thinkingConfig && { providerOptions: { google: { thinkingConfig } } };
    return (await sent(google, id, effort, { settings } as never)).generationConfig.thinkingConfig;
  };

  test("is a budget for Gemini 2.5, and a level for later ones", async () => {
    const [low, high] = [await thinking("gemini-2.5-flash", "low"), await thinking("gemini-2.5-flash", "high")];
    expect(high.thinkingBudget).toBeGreaterThan(low.thinkingBudget);
    expect(await thinking("gemini-2.5-flash", "none")).toEqual({ thinkingBudget: 0 });
    expect(await thinking("gemini-2.5-pro", "none")).toEqual({ thinkingBudget: 128 });
    expect(await thinking("gemini-3-pro-preview", "max")).toEqual({ thinkingLevel: "high" });
  });

  test("replaces a level in providerOptions, and leaves a budget and the rest", async () => {
    const own = { thinkingLevel: "high", includeThoughts: true };
    expect(await thinking("gemini-3-pro-preview", "low", own)).toEqual({ ...own, thinkingLevel: "low" });
    expect(await thinking("gemini-2.5-pro", "low", { thinkingBudget: 500 })).toEqual({ thinkingBudget: 500 });
  });

  test("is a budget for Haiku 4.5, and an effort for later Claude models", async () => {
    expect((await sent(claude, "claude-haiku-4-5", "medium")).thinking).toMatchObject({ type: "enabled" });
    expect((await sent(claude, "claude-haiku-4-5", "none")).thinking?.type).not.toBe("enabled");
    expect((await sent(claude, "claude-sonnet-4-6", "minimal")).output_config).toEqual({ effort: "low" });
  });

  test.each(["claude-haiku-4-5", "claude-opus-4-5"])("does not spoil a call that %s must make", async (id) => {
    const body = await sent(claude, id, "high", { tools: [TOOL], toolChoice: "required" });
    expect(body.tool_choice).toMatchObject({ type: "any" });
  });
});

test("a package that hookline does not know gets the common option, if the effort is one of its words", async () => {
  const asked: object[] = [];
  const doStream = (options: object) => {
    asked.push(options);
    return Promise.reject(new Error("enough"));
  };
  const model = fromAiSdk({ specificationVersion: "v4", provider: "acme.chat", modelId: "m", doStream });
  for (const reasoningEffort of ["high", "deep"]) await collect(model, { settings: { reasoningEffort } });
  expect(asked).toMatchObject([{ reasoning: "high" }, { providerOptions: { acme: { reasoningEffort: "deep" } } }]);
  expect(asked[1]).not.toHaveProperty("reasoning");
});

test("the setting wins over an effort in OpenAI's providerOptions", async () => {
  const settings = { providerOptions: { openai: { reasoningEffort: "high" } } };
  expect((await sent((given) => createOpenAI(given).chat, "gpt-5.4", "low", { settings })).reasoning_effort).toBe(
    "low",
  );
});
