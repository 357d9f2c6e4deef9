// `REPLAY_CASES=500 SEED=7` draws more cases, and `CASE=42` plays one alone.

import { expect, test } from "vitest";
import { serve } from "../../support/app.ts";
import { drawModule, drawTraffic } from "./drawn.ts";
import { replayed } from "./replayed.ts";

const { SEED = "1", CASE, REPLAY_CASES = "12" } = process.env;
const ADMIN = { key: "root" };

/** It comes first, so it sees each call that reaches the gate, and the amount that is stored is all that it reads. */
const newRule = {
  name: "new",
  enforce: false,
  match: "pay",
  beforeTool: ({ originalInput }) => (originalInput.amount % 2 ? { block: "Odd." } : undefined),
};

test("under the same module a replay reports nothing, and with one more rule only that", {
  timeout: 900_000,
}, async () => {
  const faults: string[] = [];
  const totals = { runs: 0, skipped: 0, due: 0, found: 0 };
  for (const number of CASE ? [Number(CASE)] : Array(Number(REPLAY_CASES)).keys()) {
    const { make, isGateway, facts } = drawModule(Number(SEED), number);
    const fault = (what: string) => faults.push(`SEED=${SEED} CASE=${number} ${what}\n  ${facts}`);
    const server = await serve(make());
    await drawTraffic(server, Number(SEED), number, isGateway);
    const root = server.as("root");

    for (const { runId, changes, skipped } of await replayed(server.url, make(), ADMIN)) {
      totals.runs++;
      if (skipped) totals.skipped++;
      if (changes.length > 0 || skipped === "failed")
        fault(`${skipped ?? changes} in ${JSON.stringify(await root.get(`/v1/runs/${runId}`))}`);
    }

    const module = make();
    for (const { runId, changes } of await replayed(
      server.url,
      { ...module, hooks: [newRule, ...module.hooks] },
      ADMIN,
    )) {
      const { items, approvals } = await root.get(`/v1/runs/${runId}`);
      const calls = [...items.filter(({ type }) => type === "tool_call"), ...approvals];
      const odd = new Set(
        calls.flatMap(({ callId, name, input }) => (name === "pay" && input.amount % 2 ? callId : [])),
      );
      if (changes.some((change) => change !== "+new block") || changes.length > odd.size)
        fault(`with a new rule: ${changes}`);
      totals.due += odd.size;
      totals.found += changes.length;
    }
    await server.close();
  }

  expect(faults.slice(0, 10).join("\n\n")).toBe("");
  if (CASE) return;
  if (process.env.REPLAY_CASES) console.log(totals);
  // Skipping a run, or doubting a verdict, would be an easy way to pass.
  expect(totals.skipped / totals.runs).toBeLessThan(0.1);
  expect(totals.found / totals.due).toBeGreaterThan(0.9);
});
