// The startup module of the servers under load. Each agent is one way to use too much of something.

import { heapStats } from "bun:jsc";
import { setTimeout as sleep } from "node:timers/promises";
import { agentTool, defineConfig, type Model, tool } from "hookline";
import { postgresStore } from "hookline/postgres";
import { type ScriptStep, scriptedModel } from "hookline/testing";
import * as z from "zod";

const MB = 1_000_000;
const calls = { now: 0, most: 0 };

/** Answers by the number in its question, and by whether its calls have results. It keeps no request. */
function replying(reply: (count: number, hasResults: boolean) => ScriptStep | Promise<ScriptStep>): Model {
  return {
    name: "load",
    stream(request) {
      const question = request.messages.findLast(({ role }) => role === "user");
      const count = Number.parseInt(question?.role === "user" ? question.content : "", 10);
      return scriptedModel(() => reply(count, request.messages.at(-1)?.role === "tool")).stream(request);
    },
  };
}

async function counted(): Promise<string> {
  calls.most = Math.max(calls.most, ++calls.now);
  await sleep(100);
  calls.now--;
  return "Done.";
}

const calling = (name: string, count: number) => ({ calls: Array(count).fill({ name, input: { input: "go" } }) });
const giving = (run: () => unknown) => tool({ description: "For load", input: z.object({}), run });

function gauge(): string {
  Bun.gc(true);
  const heldMb = Math.round(heapStats().heapSize / 2 ** 20);
  return JSON.stringify({ heldMb, mostCalls: calls.most });
}

const endless: Model = {
  name: "endless",
  async *stream() {
    for (;;) yield [{ type: "text", text: "x".repeat(50_000) }];
  },
};

const { STRESS_POSTGRES, STRESS_LIMITS = "{}" } = process.env;

export default defineConfig({
  agents: {
    gauge: { model: replying(gauge) },
    endless: { model: endless },
    long: { model: replying((count) => "x".repeat(count * MB)) },
    dump: {
      model: replying((count, hasResults) => (hasResults ? "Done." : calling("dump", count))),
      tools: { dump: giving(() => "x".repeat(MB)) },
    },
    pay: {
      model: replying((_, hasResults) => (hasResults ? counted() : calling("pay", 1))),
      tools: { pay: giving(() => "Paid.") },
      // What a hook keeps is sealed at a pause.
      hooks: [
        {
          name: "ask",
          beforeTool(_, { state, metadata }) {
            state.context = "x".repeat(Number(metadata.mb ?? 0) * MB);
            return { ask: "It costs money." };
          },
        },
      ],
    },
    fan: {
      model: replying((count, hasResults) => (hasResults ? "Done." : calling("leaf", count))),
      tools: { leaf: agentTool({ agent: "leaf", description: "Helps" }) },
    },
    leaf: { model: replying(counted), internal: true },
    hung: {
      model: replying(() => "Done."),
      hooks: [{ name: "hung", timeoutMs: 3_600_000, afterRun: () => new Promise(() => console.log("afterRun hangs")) }],
    },
  },
  store: STRESS_POSTGRES ? postgresStore(STRESS_POSTGRES) : undefined,
  limits: JSON.parse(STRESS_LIMITS),
  auth: () => ({ tenant: "load", user: "ann", role: "admin" }),
});
