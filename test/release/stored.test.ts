import { copyFileSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { postgresStore } from "hookline/postgres";
import { sqliteStore } from "hookline/sqlite";
import { afterEach, describe, expect, test, vi } from "vitest";
import { scratch, serve } from "../support/app.ts";
import { querySql, skipPostgres } from "../support/postgres.ts";
import { sharedPostgres } from "../support/shared.ts";
import { releaseModule, SECRET } from "./module.ts";

const releases = readdirSync(import.meta.dirname).filter((name) => /^\d/.test(name));

afterEach(() => vi.unstubAllEnvs());

describe.each(releases)("what release %s stored", (release) => {
  const file = (name: string) => join(import.meta.dirname, release, name);

  async function expectWhole(store, secret = SECRET) {
    vi.stubEnv("HOOKLINE_SECRET", secret);
    const server = await serve(releaseModule(store));
    const then = JSON.parse(readFileSync(file(`${store.kind}.json`), "utf8"));
    expect((await server.get("/v1/runs")).data.map(({ status }) => status)).toEqual(["paused", "failed", "completed"]);
    for (const [input, { run, trace, raw }] of Object.entries(then)) {
      expect(await server.get(`/v1/runs/${run.id}`)).toMatchObject(run);
      expect(await server.get(`/v1/runs/${run.id}/trace`)).toMatchObject(trace);
      const repeat = await server.stream(
        { input, threadId: input, metadata: { who: "ops" } },
        { "idempotency-key": input },
      );
      expect(repeat.raw).toBe(raw);
    }

    // From 0.2.0 on, one more waits in the shop's tenant, and from 0.3.0 on three in the office's.
    const waiting = `hookline_approvals_waiting ${{ "0.1.0": 1, "0.2.0": 2 }[release] ?? 5}\n`;
    expect(await (await server.request("GET", "/metrics")).text()).toContain(waiting);
    const { id, approvals } = then.pay.run;
    const { body } = await server.decide(id, approvals[0].approvalId);
    expect(body).toMatchObject({ status: "completed", output: "Sent 5 to HUNTER2 for ops, asked 2." });
    await server.run({ threadId: "hello" });
    expect((await server.get("/v1/threads/hello/items")).data).toHaveLength(6);
  }

  test("in SQLite opens whole, and its paused run can be approved", async () => {
    const path = join(scratch(), "db");
    copyFileSync(file("sqlite.db"), path);
    await expectWhole(sqliteStore(path));
  });

  test("and under a new secret, with its own as the previous one", async () => {
    const path = join(scratch(), "db");
    copyFileSync(file("sqlite.db"), path);
    vi.stubEnv("HOOKLINE_SECRET_PREVIOUS", SECRET);
    await expectWhole(sqliteStore(path), "a new secret");
  });

  test.skipIf(skipPostgres)("in Postgres does too", async () => {
    const url = await sharedPostgres.freshDatabase();
    await querySql(url, readFileSync(file("postgres.sql"), "utf8"));
    await expectWhole(postgresStore(url));
  });
});
