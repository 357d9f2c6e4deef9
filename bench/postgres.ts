// npx bun bench/postgres.ts [runs]
// What a large Postgres store costs to read, to delete from and to upgrade.
import { postgresStore } from "../src/postgres.ts";
import { FORMAT_1 } from "../src/store/postgres/schema.ts";
import { ADMIN, eraseAll, message, newRun, pruneAll, withStatus } from "../test/store/fixtures.ts";
import { addAnn, fill, OPERATIONS, summarise } from "../test/store/postgres-fill.ts";
import { querySql, startPostgres } from "../test/support/postgres.ts";

const runs = Number(process.argv[2] ?? 1_000_000);
process.env.HOOKLINE_SECRET = crypto.randomUUID();

async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

async function report(name: string, work: () => Promise<unknown>): Promise<void> {
  console.log(`${name}: ${((await timed(work)) / 1000).toFixed(1)} s`);
}

async function filled(url: string, runs: number, turns: number) {
  const store = postgresStore(url);
  await store.open(() => {});
  await addAnn(store);
  await fill(url, 1000, turns, turns, "long");
  await fill(url, 20_000, runs - turns, 4);
  await querySql(url, "ANALYZE");
  await summarise(store, "long");
  return store;
}

async function reads(small: string, large: string): Promise<void> {
  const stores = [await filled(small, 1000, 100), await filled(large, runs, 10_000)] as const;
  console.log(`| median ms | 1,000 runs | ${runs} runs |\n|---|---|---|`);
  for (const [name, operation] of Object.entries(OPERATIONS)) {
    const times: number[][] = [[], []];
    for (let round = 0; round < 31; round++) {
      for (const [i, store] of stores.entries()) times[i]!.push(await timed(() => operation(store, "long")));
    }
    console.log(`| ${name} | ${times.map((all) => all.sort((a, b) => a - b)[15]!.toFixed(2)).join(" | ")} |`);
  }
  await report("deleting a thread of 10,000 runs", () => stores[1].deleteThread(ADMIN, "long"));
  await querySql(
    large,
    `UPDATE hookline_threads SET owner_key = 'many' WHERE seq IN (
      SELECT seq FROM hookline_threads WHERE owner_key LIKE 'user%' ORDER BY seq LIMIT 10000)`,
  );
  await report("erasing a user with 10,000 threads of 4 runs", () => eraseAll(stores[1], "many"));
  for (const store of stores) await store.close();
}

async function retention(url: string): Promise<void> {
  const store = postgresStore(url);
  await store.open(() => {});
  await fill(url, 1000, 200 * 50, 50);
  await querySql(
    url,
    "INSERT INTO hookline_frames SELECT seq, n, n, '{}' FROM hookline_runs, generate_series(1, 200) AS n",
  );
  await report("retention of 200 threads of 50 runs of 200 commits", () => pruneAll(store, Date.now() + 1));
  await store.close();
}

async function upgrade(url: string): Promise<void> {
  const record = withStatus(newRun({ output: "word ".repeat(100) }), "completed");
  await querySql(
    url,
    `${FORMAT_1} CREATE TABLE hookline_migrations AS SELECT 1 AS version;
    INSERT INTO hookline_threads SELECT n, 'acme', n, NULL, n + 3, 0, 0 FROM generate_series(0, ${runs - 1}, 4) AS n;
    INSERT INTO hookline_runs SELECT n, n, n - n % 4, 'acme', 'support', 'completed', NULL, 1, '', false, 0, NULL,
      '${JSON.stringify(record)}' FROM generate_series(0, ${runs - 1}) AS n;
    INSERT INTO hookline_items (run, hidden, item)
    SELECT seq, false, '${JSON.stringify(message(record, "hello").item)}' FROM hookline_runs`,
  );
  const store = postgresStore(url);
  await report(`upgrading ${runs} runs from format 1`, () => store.open(() => {}));
  await store.close();
}

const server = await startPostgres();
try {
  await upgrade(await server.freshDatabase());
  await reads(await server.freshDatabase(), await server.freshDatabase());
  await retention(await server.freshDatabase());
} finally {
  await server.close();
}
