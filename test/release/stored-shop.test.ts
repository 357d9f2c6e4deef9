import { copyFileSync, existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { postgresStore } from "hookline/postgres";
import { sqliteStore } from "hookline/sqlite";
import { afterEach, describe, expect, test, vi } from "vitest";
import { scratch, serve } from "../support/app.ts";
import { querySql, skipPostgres } from "../support/postgres.ts";
import { sharedPostgres } from "../support/shared.ts";
import { SECRET } from "./module.ts";
import { shopModule } from "./shop.ts";

const releases = readdirSync(import.meta.dirname).filter((name) =>
  existsSync(join(import.meta.dirname, name, "sqlite-shop.json")),
);

afterEach(() => vi.unstubAllEnvs());

describe.each(releases)("what release %s stored of a user", (release) => {
  const file = (name: string) => join(import.meta.dirname, release, name);

  async function expectWhole(store) {
    vi.stubEnv("HOOKLINE_SECRET", SECRET);
    const config = shopModule(store);
    const server = await serve(config);
    const ann = server.as("ann");
    const { reads, fileId } = JSON.parse(readFileSync(file(`${store.kind}-shop.json`), "utf8"));
    for (const [path, then] of Object.entries(reads)) expect(await ann.get(path), path).toMatchObject(then);
    expect(await (await ann.request("GET", `/v1/files/${fileId}`)).text()).toBe("password: hunter2-hunter2");
    expect((await server.as("bob").get("/v1/threads")).data).toEqual([]);

    const [{ id, approvals, toolRequests }] = reads["/v1/runs"].data;
    await server.as("sam").decide(id, approvals[0].approvalId);
    const { body } = await ann.post(`/v1/runs/${id}/results`, {
      results: [{ callId: toolRequests[0].callId, output: "in Paris" }],
    });
    expect([body.output, body.items[1].text]).toEqual(["Infinity for ann in Paris", "Ordering."]);

    await ann.run({ threadId: "long" });
    const { model, compaction } = config.agents.shop;
    expect([model.requests.at(-1).messages[0].content, compaction.model.requests]).toEqual([
      expect.stringContaining("THE GIST"),
      [],
    ]);
  }

  test("in SQLite opens whole, and its paused run can be answered", async () => {
    const path = join(scratch(), "db");
    copyFileSync(file("sqlite.db"), path);
    await expectWhole(sqliteStore(path));
  });

  test.skipIf(skipPostgres)("in Postgres does too", async () => {
    const url = await sharedPostgres.freshDatabase();
    await querySql(url, readFileSync(file("postgres.sql"), "utf8"));
    await expectWhole(postgresStore(url));
  });
});
