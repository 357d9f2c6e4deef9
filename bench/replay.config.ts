// The startup module of bench/replay.ts.

import * as z from "zod";
import { defineConfig, type Hook, redact, tool } from "../src/index.ts";
import { scriptedModel } from "../src/testing.ts";

const LIMIT = Number(process.env.REFUND_LIMIT ?? 900);
const ANSWER = "Your refund is on its way, and should reach your account within three working days.".split(/(?<= )/);

const model = scriptedModel(({ messages }) => {
  model.requests.length = 0;
  const last = messages.at(-1);
  const amount = last?.role === "user" && /\d+$/.exec(last.content)?.[0];
  return amount ? { calls: [{ name: "refund", input: { amount: Number(amount) } }] } : ANSWER;
});

const limit: Hook = {
  name: "limit",
  beforeTool: ({ input }) => ((input as { amount: number }).amount > LIMIT ? { block: "Over the limit." } : undefined),
};

const refund = tool({ description: "Refunds", input: z.object({ amount: z.number() }), run: () => ({ ok: true }) });

export default defineConfig({
  agents: { support: { model, tools: { refund } } },
  hooks: [redact(), limit],
  log: { level: process.argv.includes("serve") ? "info" : "warn" },
});
