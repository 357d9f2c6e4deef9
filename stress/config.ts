// The startup module of the servers under stress.

import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { defineConfig, type Model, openaiCompatible, redact, tool } from "hookline";
import { postgresStore } from "hookline/postgres";
import { scriptedModel } from "hookline/testing";
import * as z from "zod";
import type { Settings } from "./cluster.ts";
import { HARMLESS, type LedgerEntry, type Plan, SECRET } from "./plan.ts";

const { postgres, resume, provider, leaseMs = 1500, batchMs = 5 }: Settings = JSON.parse(process.env.STRESS ?? "{}");

/** The ledger outlives any kill, and has the entries of all instances in the order in which they were made. */
const note = (entry: LedgerEntry) => appendFileSync("ledger", `${JSON.stringify(entry)}\n`);

const words = (count: number) => Array.from({ length: count }, (_, i) => `word${i} `);

const model: Model = {
  name: "planned",
  async *stream(request) {
    const start = request.messages.findLastIndex(({ role }) => role === "user");
    const [question, ...replies] = request.messages.slice(start);
    const [, plan, run = ""] =
      /^plan (\[.*])(?: for (\S+) with .*)?$/.exec(question?.role === "user" ? question.content : "") ?? [];
    if (!plan) return yield* scriptedModel([request.output ? '"Fine."' : "Fine."]).stream(request);
    const step = replies.filter(({ role }) => role === "assistant").length;
    note({ run, step });
    const calls = (JSON.parse(plan) as Plan)[step]?.map(({ name, input }) => ({
      name,
      input: { ...input, run, step, with: SECRET },
    }));
    const text = [...words(4), SECRET.slice(0, 20), `${SECRET.slice(20)} ${HARMLESS}`];
    for await (const batch of scriptedModel([{ reasoning: words(2), text, calls }]).stream(request)) {
      await sleep(batchMs);
      yield batch;
    }
  },
};

/** It takes long enough for kills to land inside it. */
const recorded = tool({
  description: "Leaves an entry in the ledger",
  input: z.object({ key: z.string(), run: z.string(), step: z.number() }),
  async run(input, { callId }) {
    note({ ...input, callId });
    await sleep(4 * batchMs);
    return { key: input.key, found: `${SECRET} ${HARMLESS}` };
  },
});

function queueAt(baseUrl: string) {
  const model = openaiCompatible({ baseUrl, model: "mock", maxConcurrent: 8 });
  return { jobs: { model, resume: true }, plain: { model } };
}

export default defineConfig({
  agents: {
    support: {
      model,
      models: { fast: model },
      accepts: ["instructions", "settings", "model", "tools", "output", "files", "thread"],
      tools: { look: { ...recorded, idempotent: true }, send: recorded, pay: recorded },
      resume,
    },
    ...(provider && queueAt(provider)),
  },
  hooks: [redact(), { name: "ask", match: "pay", beforeTool: () => ({ ask: "It costs money." }) }],
  store: postgres ? postgresStore(postgres, { leaseMs }) : undefined,
  limits: { bodyBytes: 200_000, fileBodyBytes: 200_000 },
  auth(request) {
    const key = request.headers.get("authorization");
    if (key === "Bearer canary") throw new Error("a 500 on purpose, to show that one would be counted");
    return key === "Bearer stress" ? "stress" : null;
  },
});
