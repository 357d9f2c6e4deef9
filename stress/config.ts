// The startup module of the servers under stress.

import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { defineConfig, type Model, redact, tool } from "hookline";
import { postgresStore } from "hookline/postgres";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";

/** A run's input is `plan ` and then this as JSON: for each step before the answer, the calls to make. */
export type Plan = { name: "look" | "pay"; input: { key: string } }[][];

const words = (count: number) => Array.from({ length: count }, (_, i) => `word${i} `);

const model: Model = {
  name: "planned",
  async *stream(request) {
    const start = request.messages.findLastIndex(({ role }) => role === "user");
    const [question, ...replies] = request.messages.slice(start);
    const text = question?.role === "user" ? question.content : "";
    if (!/^plan \[.*]$/.test(text)) return yield* scriptedModel([request.output ? '"Fine."' : "Fine."]).stream(request);
    const plan: Plan = JSON.parse(text.slice("plan ".length));
    const calls = plan[replies.filter(({ role }) => role === "assistant").length];
    for await (const batch of scriptedModel([{ reasoning: words(2), text: words(6), calls }]).stream(request)) {
      await sleep(5);
      yield batch;
    }
  },
};

/** Its line in the ledger outlives any kill, and it takes long enough for kills to land inside it. */
const recorded = tool({
  description: "Leaves a line in the ledger",
  input: z.object({ key: z.string() }),
  async run({ key }) {
    appendFileSync("ledger", `${key}\n`);
    await sleep(20);
    return { key };
  },
});

const { STRESS_POSTGRES } = process.env;

export default defineConfig({
  agents: {
    support: {
      model,
      models: { fast: model },
      accepts: ["instructions", "settings", "model", "tools", "output", "files", "thread"],
      tools: { look: recorded, pay: recorded },
    },
  },
  hooks: [redact(), { name: "ask", match: "pay", beforeTool: () => ({ ask: "It costs money." }) }],
  store: STRESS_POSTGRES ? postgresStore(STRESS_POSTGRES, { leaseMs: 1500 }) : undefined,
  limits: { bodyBytes: 200_000, fileBodyBytes: 200_000 },
  auth(request) {
    const key = request.headers.get("authorization");
    if (key === "Bearer canary") throw new Error("a 500 on purpose, to show that one would be counted");
    return key === "Bearer stress" ? "stress" : null;
  },
});
