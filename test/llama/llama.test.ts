import { anthropic, type Model, openaiCompatible, openaiResponses, tool } from "hookline";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import * as z from "zod";
import { collect } from "../models/support.ts";
import { serve } from "../support/app.ts";
import { CALL_A_TOOL, type Llama, skipLlama, startLlama, WINDOW } from "../support/llama.ts";

const settings = { maxOutputTokens: 16, temperature: 0 };
const light = tool({
  description: "Sets the light",
  input: z.object({ to: z.enum(["on", "off"]) }),
  run: ({ to }) => `now ${to} 🎉`.slice(0, -1),
});
/** The end of text is forbidden, so that every answer has some. */
const TALK = {
  logit_bias: [
    [2, false],
    [260, false],
  ],
};

describe.skipIf(skipLlama)("llama.cpp", () => {
  let qwen: Llama;
  let gemma: Llama;
  beforeAll(async () => {
    qwen = await startLlama("qwen2.5-instruct");
    gemma = await startLlama("gemma-it");
  });
  afterAll(() => Promise.all([qwen?.close(), gemma?.close()]));

  describe.each([
    ["chat completions", openaiCompatible],
    ["Responses", openaiResponses],
    ["Messages", anthropic],
  ])("over %s", (_, create) => {
    const at = ({ baseUrl }: Llama, body: Record<string, unknown> = TALK) => create({ baseUrl, model: "tiny", body });

    test("a thread of two turns gives text and usage", async () => {
      const { stream, run, get } = await serve({
        agents: { main: { model: at(qwen), instructions: "Be brief.", settings } },
      });
      const first = await stream({ threadId: "t" });
      expect(first).toMatchObject({ text: expect.stringMatching(/./), terminal: { status: "completed" } });
      const { usage } = await get(`/v1/runs/${first.terminal.runId}`);
      const { body } = await run({ threadId: "t" });
      expect(body).toMatchObject({ status: "completed", model: "tiny" });
      expect(body.usage.inputTokens).toBeGreaterThan(usage.inputTokens);
      expect(body.usage.outputTokens).toBeGreaterThan(0);
    });

    test("a request past the window is an overflow", async () => {
      const { error } = await collect(at(qwen), { messages: [{ role: "user", content: "x".repeat(WINDOW * 2) }] });
      expect(error?.kind, error?.message).toBe("overflow");
    });

    test("an image is rejected by a model that cannot see", async () => {
      const files = [{ mediaType: "image/png", data: "AAAA" }];
      const { error } = await collect(at(qwen), { messages: [{ role: "user", content: "Look", files }] });
      expect(error?.kind, error?.message).toBe("rejected");
    });

    test("the Gemma template takes a thread whose last run failed", async () => {
      const real = at(gemma);
      let calls = 0;
      const model: Model = {
        name: "flaky",
        stream(request) {
          if (calls++ === 0) throw new Error("down");
          return real.stream(request);
        },
      };
      const { stream } = await serve({ agents: { main: { model, instructions: "Be brief.", settings } } });
      expect((await stream({ threadId: "t" })).terminal.type).toBe("error");
      expect((await stream({ threadId: "t" })).terminal).toMatchObject({ status: "completed" });
    });

    test.each(["qwen", "gemma"])(
      "the %s template takes calls and results, and the user straight after",
      async (name) => {
        const { error, finish } = await collect(at(name === "qwen" ? qwen : gemma), {
          settings,
          messages: [
            { role: "user", content: "Lights" },
            { role: "assistant", content: "", toolCalls: [{ callId: "c", name: "light", input: { to: "\ud83c" } }] },
            { role: "tool", callId: "c", name: "light", status: "ok", output: "done \ud83c" },
            { role: "user", content: "Thanks" },
          ],
        });
        expect([error?.message, finish?.type]).toEqual([undefined, "finish"]);
      },
    );
  });

  test("a tool loop runs, and the thread goes on after maxSteps", async () => {
    const model = openaiCompatible({ baseUrl: qwen.baseUrl, model: "tiny", body: CALL_A_TOOL });
    const agent = {
      model,
      tools: { light },
      maxSteps: 2,
      settings: { maxOutputTokens: 200, parallelToolCalls: false },
    };
    const { stream } = await serve({ agents: { main: agent } });
    for (const input of ["Lights", "Again"]) {
      const { frames } = await stream({ input, threadId: "t" });
      const results = frames.filter((frame) => frame.type === "tool.result");
      expect(results[0], JSON.stringify(frames.at(-1))).toMatchObject({
        status: "ok",
        output: expect.stringMatching(/^now (on|off)/),
      });
      expect(frames.filter((frame) => frame.type === "tool.call")).toHaveLength(2);
    }
  });

  test("typed output whose root is a list comes back as a list", async () => {
    const schema = z
      .array(z.enum(["on", "off"]))
      .min(1)
      .max(2);
    const output = { schema: z.toJSONSchema(schema) as never };
    const model = openaiCompatible({ baseUrl: qwen.baseUrl, model: "tiny" });
    const { text } = await collect(model, { output, settings: { maxOutputTokens: 500 } });
    expect(schema.safeParse(JSON.parse(text)).success).toBe(true);
  });

  test.each([
    ["below", 2000],
    ["above", 20_000],
  ])(
    "a thread grows to five times the window, with maxTokens %s it",
    async (_, maxTokens) => {
      // This model never stops by itself. `n_predict` ends a summary, whose own limit would win over a `max_tokens` here.
      const model = openaiCompatible({ baseUrl: qwen.baseUrl, model: "tiny", body: { ...TALK, n_predict: 16 } });
      const { run } = await serve({ agents: { main: { model, settings, compaction: { maxTokens } } } });
      for (let said = 0; said < WINDOW * 5; said += 1200) {
        const { body } = await run({ input: `${said} `.padEnd(1200, "lorem ipsum "), threadId: "t" });
        expect(body, JSON.stringify(body)).toMatchObject({ status: "completed" });
      }
    },
    120_000,
  );
});
