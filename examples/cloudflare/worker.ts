// hookline on Cloudflare Workers. docs/guides/cloudflare.md has the commands.
import { demoModel, openaiResponses, redact } from "hookline";
import { durableApp } from "hookline/cloudflare";

const app = durableApp((env) => ({
  agents: {
    assistant: {
      model: env.MODEL ? openaiResponses({ model: env.MODEL, apiKey: env.OPENAI_API_KEY }) : demoModel(),
      instructions: "Answer briefly.",
      resume: true, // A background run goes on after a deploy.
    },
  },
  hooks: [redact()],
}));

export const Hookline = app.object;
export default { fetch: app.fetch };
