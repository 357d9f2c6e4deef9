import { expect, onTestFinished, test, vi } from "vitest";
import { postgresStore } from "../../src/postgres.ts";
import { querySql, skipPostgres, startPostgres } from "../support/postgres.ts";
import { ADMIN } from "./fixtures.ts";
import { addAnn, fill, OPERATIONS, summarise } from "./postgres-fill.ts";

vi.stubEnv("HOOKLINE_SECRET", crypto.randomUUID());

test.skipIf(skipPostgres)(
  "reads about as many pages with 31,000 runs, and on turn 10,000, as with 1,000 and on turn 100",
  async () => {
    const server = await startPostgres();
    onTestFinished(server.close);
    const url = await server.freshDatabase();
    const settings = [
      "session_preload_libraries = auto_explain",
      "auto_explain.log_min_duration = 0",
      "auto_explain.log_analyze = on",
      "auto_explain.log_buffers = on",
      "auto_explain.log_timing = off",
    ];
    await querySql(
      url,
      settings.map((setting) => `ALTER DATABASE ${new URL(url).pathname.slice(1)} SET ${setting}`).join(";"),
    );
    const store = postgresStore(url, { poolSize: 1 });
    await store.open(() => {});
    onTestFinished(() => store.close());

    /** The plans that the server ran for each operation, and how many pages they read. */
    async function measure(threadId: string) {
      const costs = new Map<string, { pages: number; plans: string }>();
      for (const [name, operation] of Object.entries(OPERATIONS)) {
        await operation(store, threadId);
        const before = server.log().length;
        await operation(store, threadId);
        const plans = server
          .log()
          .slice(before)
          .split("plan:")
          .slice(1)
          .filter((plan) => !plan.includes("ON CONFLICT (id) DO UPDATE SET renewed_at"));
        const reads = plans.map((plan) => /Buffers: shared(?: hit=(\d+))?(?: read=(\d+))?/.exec(plan) ?? []);
        const pages = reads.reduce((sum, [, hit = 0, read = 0]) => sum + Number(hit) + Number(read), 0);
        costs.set(name, { pages, plans: plans.join("") });
      }
      return costs;
    }

    await addAnn(store);
    await fill(url, 1000, 100, 100, "short");
    await fill(url, 2000, 900, 2);
    await summarise(store, "short");
    const small = await measure("short");

    await fill(url, 10_000, 10_000, 10_000, "long");
    await fill(url, 20_000, 20_000, 2);
    await summarise(store, "long");
    // First with the plans that were made for empty tables, then with those for the statistics of full ones.
    for (const statement of ["SELECT", "ANALYZE"]) {
      await querySql(url, statement);
      for (const [name, { pages, plans }] of await measure("long")) {
        const before = small.get(name)!.pages;
        expect(before).toBeGreaterThan(0);
        // Each index is a level deeper.
        expect.soft(pages, `${name}, after ${statement}:\n${plans}`).toBeLessThanOrEqual(2 * before + 10);
        expect.soft(plans, name).not.toMatch(/Rows Removed by .*Filter: \d{3}|rows=\d{3,} loops|loops=\d{3}/);
      }
    }

    // A run an hour. A day in the middle has 10,000 runs before it and 20,000 after, and reads neither.
    await querySql(url, "UPDATE hookline_runs SET began_at = seq * 3600000");
    const day = new Date(20_000 * 3_600_000).toISOString().slice(0, 10);
    await querySql(url, "VACUUM ANALYZE hookline_runs");
    const before = server.log().length;
    expect((await store.runs(ADMIN, { limit: 100, from: day, to: day })).data).toHaveLength(24);
    const plans = server.log().slice(before);
    const pages = Array.from(plans.matchAll(/Buffers: shared hit=(\d+)/g), ([, hit]) => Number(hit));
    expect(pages).not.toEqual([]);
    expect(Math.max(...pages)).toBeLessThan(2500);
  },
);
