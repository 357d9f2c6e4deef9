import { expect, onTestFinished, test } from "vitest";
import type { RunQuery } from "../../src/schema/requests.ts";
import { rangeOf } from "../../src/store/pages.ts";
import { serveScript } from "../support/app.ts";
import { onEveryStore } from "../support/stores.ts";
import { ADMIN, ALL, asUser, newRun } from "./fixtures.ts";

const START = Date.parse("2026-03-01T00:00:00Z");
const HOUR = 3_600_000;

onEveryStore((database) => {
  test("lists the runs of some days, though they were not stored quite in order", async () => {
    const store = (await database()).open();
    await store.open(() => {});
    onTestFinished(() => store.close());
    // Every hour, a run begins on the hour, and another that began just before it is stored after it.
    const records = Array.from({ length: 600 }, (_, i) =>
      newRun({ user: i % 3 ? "ann" : "bob", createdAt: new Date(START + (i >> 1) * HOUR - (i % 2)).toISOString() }),
    );
    for (const record of records) await store.create(ADMIN, record, { newThread: true });

    async function listed(query: Partial<RunQuery>, scope = ADMIN) {
      const ids: string[] = [];
      for (let cursor: string | null | undefined; cursor !== null; ) {
        const page = await store.runs(scope, { limit: 40, ...query, cursor });
        ids.push(...page.data.map(({ id }) => id));
        cursor = page.nextCursor;
      }
      return ids.reverse();
    }
    const between = (first: string, last: string, user?: string) =>
      records.flatMap(({ run }) =>
        run.createdAt >= first && run.createdAt < last && run.user === (user ?? run.user) ? run.id : [],
      );

    for (const day of ["2026-03-01", "2026-03-07", "2026-03-12"]) {
      expect(await listed({ from: day, to: day })).toEqual(between(day, `${day}U`));
    }
    expect(await listed({ to: "2026-03-02" }, asUser("bob"))).toEqual(between("", "2026-03-03", "bob"));
    expect(await listed({ from: "2026-03-12", user: "ann" })).toEqual(between("2026-03-12", "3", "ann"));
    expect(await listed({ from: "2026-03-01T03:00:00+02:00", to: "2026-03-01T01:00:00Z" })).toEqual([
      records[2]?.run.id,
    ]);
    expect(await listed({ from: "2026-04-01" })).toEqual([]);
    const { id, threadId } = records[100]!.run;
    expect([await listed({ threadId, to: "2026-03-03" }), await listed({ threadId, to: "2026-03-02" })]).toEqual([
      [id],
      [],
    ]);
  });
});

test("finds a day among a billion runs in a few dozen reads", async () => {
  let reads = 0;
  const { after, before } = await rangeOf({ ...ALL, from: "2026-03-05", to: "2026-03-05" }, async (most) => {
    reads++;
    const seq = Math.min(most, 1e9);
    return { seq, at: START + seq * 1000 };
  });
  expect(reads).toBeLessThan(50);
  expect([after < 4 * 86_400, before > 5 * 86_400, before - after < 88_000]).toEqual([true, true, true]);
});

test("GET /v1/runs takes from and to, and refuses what is no day", async () => {
  const server = await serveScript(["Hi."]);
  const { id, createdAt } = (await server.run()).body;
  const day = createdAt.slice(0, 10);
  expect((await server.get(`/v1/runs?from=${day}&to=${day}`)).data).toMatchObject([{ id }]);
  expect((await server.get("/v1/runs?to=2020-01-01")).data).toEqual([]);
  expect((await server.get("/v1/runs?from=Tuesday")).error.message).toContain("from: Invalid ISO date");
});
