import { expect, onTestFinished, test } from "vitest";
import type { RunQuery } from "../../src/schema/requests.ts";
import { type RunTimes, rangeOf } from "../../src/store/pages.ts";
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
    /** The runs from `first` until before `last`, by comparing their times as text. */
    const between = (first: string, last: string, user?: string) =>
      records.flatMap(({ run }) =>
        run.createdAt >= first && run.createdAt < last && run.user === (user ?? run.user) ? run.id : [],
      );

    for (const day of ["2026-03-01", "2026-03-07", "2026-03-12"]) {
      expect(await listed({ from: day, to: day })).toEqual(between(day, `${day}T24`));
    }
    expect(await listed({ to: "2026-03-02" }, asUser("bob"))).toEqual(between("", "2026-03-03", "bob"));
    expect(await listed({ from: "2026-03-12", user: "ann" })).toEqual(between("2026-03-12", "2027", "ann"));
    expect(await listed({ from: "2026-03-01T03:00:00+02:00", to: "2026-03-01T01:00:00Z" })).toEqual([
      records[2]?.run.id,
    ]);
    expect(await listed({ from: "2026-04-01" })).toEqual([]);
    const { id, threadId } = records[100]!.run;
    expect([await listed({ threadId, to: "2026-03-03" }), await listed({ threadId, to: "2026-03-02" })]).toEqual([
      [id],
      [],
    ]);

    const behind = newRun({ createdAt: "2026-02-01T00:00:00.000Z" });
    await store.create(ADMIN, behind, { newThread: true });
    expect(await listed({ to: "2026-02-01" })).toEqual([behind.run.id]);
  });
});

test("misses no run, wherever the clock stepped back and though runs were deleted", async () => {
  const all = Array.from({ length: 300 }, (_, i) => ({
    seq: 100 * (i + 1),
    at: START + HOUR * (i + (i % 97 === 20 ? 200 : 0) - (i > 150 ? 60 : 0) - (i === 280 ? 210 : 0)),
  }));
  const steps = all.slice(1).flatMap(({ seq, at }, i) => (all[i]!.at > at ? { seq, from: all[i]!.at, to: at } : []));
  const runs = all.filter((_, i) => i < 151 || i > 200);
  const times: RunTimes = {
    upTo: async (most) => runs.findLast(({ seq }) => seq <= most),
    steps: async (from, to) => ({
      first: steps.find((step) => step.from > from)?.seq ?? null,
      last: steps.findLast((step) => step.to <= to)?.seq ?? null,
    }),
  };
  for (const { seq, at } of runs) {
    const instant = new Date(at).toISOString();
    const { after, before } = await rangeOf({ ...ALL, from: instant, to: instant }, times);
    expect([after < seq, seq < before], instant).toEqual([true, true]);
  }
});

test("finds a day among a billion runs in a few dozen reads", async () => {
  let reads = 0;
  async function upTo(most: number) {
    reads++;
    const seq = Math.min(most, 1e9);
    return { seq, at: START + seq * 1000 };
  }
  const query = { ...ALL, from: "2026-03-05", to: "2026-03-05" };
  const { after, before } = await rangeOf(query, { upTo, steps: async () => undefined });
  expect(reads).toBeLessThan(50);
  expect([after < 4 * 86_400, before > 5 * 86_400, before - after < 88_000]).toEqual([true, true, true]);
});

test("GET /v1/runs takes from and to, and refuses what is no day", async () => {
  const server = await serveScript(["Hi."]);
  const { id, createdAt } = (await server.run()).body;
  const day = createdAt.slice(0, 10);
  expect((await server.get(`/v1/runs?from=${day}&to=${day}`)).data).toMatchObject([{ id }]);
  expect((await server.get("/v1/runs?to=2020-01-01")).data).toEqual([]);
  expect((await server.get("/v1/runs?from=2026-01-31T09:00:00")).error.message).toContain("from: Must be a UTC day");
});
