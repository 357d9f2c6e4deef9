import { anthropic, defineConfig, demoModel, openaiCompatible, openaiResponses, redact, tool } from "hookline";
import * as z from "zod";

/** The model that HOOKLINE_MODEL names, at the provider whose key or URL is set. */
function chooseModel(
  { HOOKLINE_MODEL: model, OPENAI_BASE_URL: baseUrl, OPENAI_API_KEY: apiKey, ...env } = process.env,
) {
  if (model && env.ANTHROPIC_API_KEY && (model.startsWith("claude") || !(baseUrl || apiKey))) {
    const url = env.ANTHROPIC_BASE_URL; // Anthropic's own tools take it without /v1.
    return anthropic({ model, apiKey: env.ANTHROPIC_API_KEY, baseUrl: url?.replace(/(?<=.)(\/v1)?\/*$/, "/v1") });
  }
  if (!model || !(baseUrl || apiKey)) return demoModel();
  const atOpenai = !baseUrl || /\.openai\.(azure\.)?com\b/.test(baseUrl);
  return (atOpenai ? openaiResponses : openaiCompatible)({ model, baseUrl, apiKey });
}

export default defineConfig({
  agents: {
    assistant: {
      model: chooseModel(),
      instructions: "Answer briefly.",
      tools: { clock: tool({ description: "The time now", input: z.object({}), run: () => new Date().toISOString() }) },
      resume: true, // A run in the background, or one whose client reconnects, goes on after a restart.
      compaction: { maxTokens: 24_000 }, // Older turns are summarised past this. Keep it below the model's window.
    },
  },
  hooks: [redact()], // Add your own here. This one removes keys and tokens, however the stream cuts them.
  log: { messages: true },
});
