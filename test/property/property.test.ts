// Draws configurations and faults, and checks the invariants of each. `SEED=7 CASE=42` plays one case alone.

import { beforeAll, expect, test, vi } from "vitest";
import { inParallel } from "../support/parallel.ts";
import { skipPostgres } from "../support/postgres.ts";
import { sharedPostgres } from "../support/shared.ts";
import { describeBreaches, type Playing, playCase } from "./play.ts";
import { SITUATIONS } from "./situations.ts";
import { checkCase, PROPERTIES } from "./small/small.ts";

const CASES = 60;
/** With seed 1, this is killed in the tool of a call that did not wait. The first cases resume one only if a race lets them. */
const DEFERRED_AND_KILLED = 206;
const SMALL_CASES = 60;
const { SEED = "1", CASE } = process.env;

const postgres = skipPostgres ? undefined : sharedPostgres;
beforeAll(() => {
  vi.stubEnv("HOOKLINE_SECRET", "a secret that is only for these tests");
});

test("the invariants hold in every configuration, whatever goes wrong and when", { timeout: 300_000 }, async () => {
  const playings: Playing[] = [];
  const numbers = CASE ? [Number(CASE)] : [...Array(CASES).keys(), DEFERRED_AND_KILLED];
  await inParallel(8, numbers, async (number) => playings.push(...(await playCase(Number(SEED), number, postgres))));

  expect(playings.flatMap(describeBreaches).slice(0, 10).join("\n\n")).toBe("");
  // Of each case's five playings, four have a fault. If those stopped striking, this test would check little.
  if (!CASE) expect(playings.filter(({ fault }) => fault).length).toBeGreaterThan(CASES * 3.5);
  // Another seed need not come to every situation in so few cases.
  const reached = new Set(playings.flatMap(({ reached }) => reached));
  if (!CASE && SEED === "1") expect(Object.keys(SITUATIONS).filter((name) => !reached.has(name))).toEqual([]);
});

for (const name of Object.keys(PROPERTIES)) {
  test(name, { timeout: 120_000 }, async () => {
    const failures: string[] = [];
    for (const number of CASE ? [Number(CASE)] : Array(SMALL_CASES).keys())
      failures.push(...(await checkCase(name, Number(SEED), number)));
    expect(failures.slice(0, 3).join("\n\n")).toBe("");
  });
}
