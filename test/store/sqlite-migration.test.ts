import { spawn } from "node:child_process";
import { once } from "node:events";
import { copyFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { fileURLToPath } from "node:url";
import { beforeEach, expect, it, onTestFinished, vi } from "vitest";
import { sqliteStore } from "../../src/sqlite.ts";
import { releaseModule, SECRET } from "../release/module.ts";
import { scratch, serve } from "../support/app.ts";
import { ALL, TENANT } from "./fixtures.ts";
import { copyRelease, moreRuns } from "./format1.ts";
import { expectMasksKept, expectStatesWork, oldRuns } from "./format2.ts";

const DEFAULT = { tenant: "default" };
let path: string;
beforeEach(() => {
  vi.stubEnv("HOOKLINE_SECRET", SECRET);
  path = join(scratch(), "db");
});

async function open() {
  const store = sqliteStore(path);
  await store.open(() => {});
  onTestFinished(() => store.close());
  return store;
}

function value(sql: string): unknown {
  const db = new DatabaseSync(path);
  const row = db.prepare(sql).get();
  db.close();
  return Object.values(row!)[0];
}

it("gives the release's threads titles and no owner, and shows its paused run to approvers", async () => {
  copyRelease(path);
  const store = await open();
  const { data } = await store.threads(DEFAULT, ALL);
  expect(data).toMatchObject(["pay", "fail", "hello"].map((id) => ({ id, title: id, user: null })));
  expect((await store.runs({ ...DEFAULT, user: "ann", role: "user" }, ALL)).data).toEqual([]);

  const waiting = (await store.runs({ ...DEFAULT, user: "sue", role: "approver" }, ALL)).data;
  expect(waiting).toMatchObject([{ threadId: "pay", user: null, model: null, decisions: [], toolRequests: [] }]);
  const record = await store.run(DEFAULT, waiting[0]!.id);
  expect(record).toMatchObject({ owner: null, counted: false, carry: {}, sealed: expect.stringMatching(/^v1\./) });
  expect(value(`SELECT count(*) FROM runs WHERE record LIKE '%"sealed":"%'`)).toBe(0);
});

it("counts each token of sub-agents once", async () => {
  const set = (seq: number, parent: string, tokens: number) =>
    `UPDATE runs SET agent = 'a${seq}', record = json_set(record, '$.run.agent', 'a${seq}', '$.run.parentRunId', ${parent},
      '$.run.usage.inputTokens', ${tokens}) WHERE seq = ${seq};`;
  const family = [
    set(100, "NULL", 1111),
    set(101, "'run_100'", 110),
    set(102, "'run_101'", 10),
    set(103, "'run_100'", 1),
  ];
  copyRelease(path, moreRuns(4) + family.join(""));
  const rows = await (await open()).usage(DEFAULT, { by: "agent" });
  expect(rows.map(({ inputTokens }) => inputTokens)).toEqual([1000, 100, 10, 1, 2]);
});

it("counts a run that was paused under format 1 once, when it has been approved", async () => {
  copyRelease(path);
  const store = sqliteStore(path);
  const server = await serve(releaseModule(store));
  const [paused] = (await server.get("/v1/runs?status=paused")).data;
  await server.decide(paused.id, paused.approvals[0].approvalId);
  const runs = (await store.runs(DEFAULT, ALL)).data;
  const inputTokens = runs.reduce((sum, { usage }) => sum + usage.inputTokens, 0);
  expect(inputTokens).toBe(3);
  expect(await store.usage(DEFAULT, { by: "agent" })).toMatchObject([{ key: "main", runs: 3, inputTokens }]);
});

it("opens a file in which one row is damaged", async () => {
  copyRelease(path, "UPDATE runs SET record = '{' WHERE seq = 2");
  expect(await (await open()).usage(DEFAULT, { by: "agent" })).toMatchObject([{ runs: 1, inputTokens: 2 }]);
});

it("leaves format 1 whole when it is killed midway, and then starts again", async () => {
  copyRelease(path, moreRuns(15_000));
  const script = fileURLToPath(new URL("migration-process.ts", import.meta.url));
  const [, signal] = await once(spawn(process.execPath, [script, path, "28000"], { stdio: "inherit" }), "close");
  expect(signal).toBe("SIGKILL");
  expect(statSync(`${path}-wal`).size).toBeGreaterThan(1_000_000);
  expect([value("PRAGMA user_version"), value("PRAGMA integrity_check")]).toEqual([1, "ok"]);

  const store = await open();
  expect(await store.usage(DEFAULT, { by: "agent" })).toMatchObject([{ runs: 15_002, inputTokens: 15_002 }]);
  expect(value("SELECT count(title) FROM runs")).toBe(15_003);
});

it("lists by date the runs that were stored while the clock was wrong", async () => {
  const set = (seq: number, day: string) => `UPDATE runs SET created_at = ${Date.parse(day)} WHERE id = 'run_${seq}';`;
  const spread = "UPDATE runs SET seq = 2000 * (seq - 99) WHERE seq >= 100;";
  copyRelease(path, moreRuns(4) + spread + set(100, "2030-01-01") + set(103, "2020-01-01"));
  const store = await open();
  expect((await store.runs(DEFAULT, { ...ALL, from: "2030-01-01" })).data).toMatchObject([{ id: "run_100" }]);
  expect((await store.runs(DEFAULT, { ...ALL, to: "2020-01-01" })).data).toMatchObject([{ id: "run_103" }]);
});

it("keeps thread state for a thread of format 1", async () => {
  copyRelease(path);
  await expectStatesWork(await open());
});

it("gives each thread of format 2 the masks of its latest run that has any", async () => {
  copyFileSync(new URL("../release/0.2.0/sqlite.db", import.meta.url), path);
  const db = new DatabaseSync(path);
  const insert = db.prepare(
    `INSERT INTO runs (seq, id, tenant, thread, latest, agent, status, created_at, record)
    VALUES (?, ?, ?, ?, ?, 'support', 'completed', 0, ?)`,
  );
  db.exec("BEGIN");
  for (const { seq, thread, last, record } of oldRuns())
    insert.run(seq, `r${seq}`, TENANT, thread, Number(seq === last), record);
  db.exec("COMMIT");
  db.close();
  await expectMasksKept(await open());
  // The release itself stored one thread with masks.
  expect(value(`SELECT state FROM thread_states WHERE state LIKE '%secret%'`)).toMatch(/^\["[^"]+secret"\]$/);
});
