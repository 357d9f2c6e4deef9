import { describeBreaches, type Playing, playCase } from "../test/property/play.ts";
import { checkCase, PROPERTIES } from "../test/property/small/small.ts";
import { inParallel } from "../test/support/parallel.ts";
import type { TestPostgres } from "../test/support/postgres.ts";
import { failures, tally } from "./report.ts";

/** `npm test` plays those before this. */
const FIRST_CASE = 1000;

/** Plays many more cases of test/property, and counts what broke. */
export async function checkProperties(seed: number, cases: number, postgres?: TestPostgres): Promise<void> {
  process.env.HOOKLINE_SECRET = crypto.randomUUID() + crypto.randomUUID();
  const playings: Playing[] = [];
  await inParallel(8, Array(cases).keys(), async (i) =>
    playings.push(...(await playCase(seed, FIRST_CASE + i, postgres))),
  );

  const breaches = playings.flatMap(describeBreaches);
  console.log(`\n${cases} drawn configurations, played ${playings.length} times`);
  console.log(`  ${tally(playings.map(({ fault }) => fault?.kind ?? "no fault"))}`);
  console.log(`  ${String(breaches.length).padStart(5)} broke an invariant`);

  console.log(`\n${cases} cases of each small property`);
  for (const name of Object.keys(PROPERTIES)) {
    const before = breaches.length;
    for (let i = 0; i < cases; i++) breaches.push(...(await checkCase(name, seed, FIRST_CASE + i)));
    console.log(`  ${String(breaches.length - before).padStart(5)} broke "${name}"`);
  }
  failures.push(...breaches.slice(0, 10));
}
