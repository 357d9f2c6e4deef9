import { defineConfig, demoModel, openaiCompatible, redact, tool } from "hookline";
import * as z from "zod";

const { HOOKLINE_MODEL: model, OPENAI_BASE_URL: baseUrl, OPENAI_API_KEY: apiKey } = process.env;

export default defineConfig({
  agents: {
    assistant: {
      model: model && (baseUrl || apiKey) ? openaiCompatible({ model, baseUrl, apiKey }) : demoModel(),
      instructions: "Answer briefly.",
      tools: { clock: tool({ description: "The time now", input: z.object({}), run: () => new Date().toISOString() }) },
    },
  },
  hooks: [redact()], // Add your own here. This one removes keys and tokens, however the stream cuts them.
  log: { messages: true },
});
