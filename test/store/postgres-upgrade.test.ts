import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import postgres from "postgres";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { postgresStore } from "../../src/postgres.ts";
import { scratch } from "../support/app.ts";
import { querySql, skipPostgres } from "../support/postgres.ts";
import { sharedPostgres } from "../support/shared.ts";
import {
  ADMIN,
  ALL,
  allFrames,
  asApprover,
  asUser,
  finished,
  line,
  message,
  newRun,
  say,
  start,
  TENANT,
  withStatus,
} from "./fixtures.ts";
import { expectMasksKept, expectStatesWork, oldRuns } from "./format2.ts";
import { eventually } from "./suite.ts";

vi.stubEnv("HOOKLINE_SECRET", crypto.randomUUID());

const ROOT = join(import.meta.dirname, "../..");
const RELEASE_1 = "4765898";
const RELEASE_2 = "920e37f";
const hasHistory = spawnSync("git", ["cat-file", "-e", RELEASE_1], { cwd: ROOT }).status === 0;
const DAY = "2026-12-25";
const tenant = "default";

async function open(url: string) {
  const store = postgresStore(url);
  await store.open(() => {});
  onTestFinished(() => store.close());
  return store;
}

/** The module of the Postgres store, as it was at a commit. */
async function storeOfRelease(commit: string) {
  const folder = scratch();
  execFileSync("tar", ["-xC", folder], {
    input: execFileSync("git", ["archive", commit, "src"], { cwd: ROOT, maxBuffer: 2 ** 26 }),
  });
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"));
  return import(join(folder, "src/store/postgres/store.ts"));
}

/** SQL for a run of format 1, in a thread of its own. */
function oldRun(
  seq: number,
  agent: string,
  inputTokens: number,
  { text = "hi", spans = [] as object[], ...fields } = {},
): string {
  const run = {
    id: `r${seq}`,
    threadId: `t${seq}`,
    parentRunId: null,
    agent,
    status: "completed",
    output: "\0 \ud83d \\u0000",
    usage: { inputTokens, outputTokens: 0 },
    approvals: [],
    error: null,
    createdAt: `${DAY}T00:00:00.000Z`,
    ...fields,
  };
  const item = { id: "i", runId: run.id, createdAt: run.createdAt, type: "message", role: "user", text };
  return `INSERT INTO hookline_threads VALUES (${seq}, '${TENANT}', 't${seq}', NULL, ${seq}, 0, 0);
    INSERT INTO hookline_runs VALUES (${seq}, 'r${seq}', ${seq}, '${TENANT}', '${agent}', '${run.status}', NULL, 1, '', false, 0, NULL,
      $j$${JSON.stringify({ run, tenant: TENANT, sealed: null, trace: { hooks: [], spans } })}$j$);
    INSERT INTO hookline_items (run, hidden, item) VALUES (${seq}, false, $j$${JSON.stringify(item)}$j$);`;
}

describe.skipIf(skipPostgres)("Postgres, from an older format", () => {
  async function released(version = "0.1.0"): Promise<string> {
    const url = await sharedPostgres.freshDatabase();
    await querySql(url, readFileSync(join(ROOT, `test/release/${version}/postgres.sql`), "utf8"));
    return url;
  }

  async function expectUpgraded(url: string) {
    const store = await open(url);
    expect((await store.threads({ tenant }, ALL)).data.map(({ title, user }) => [title, user])).toEqual([
      ["pay", null],
      ["fail", null],
      ["hello", null],
    ]);
    expect(await store.usage({ tenant }, { by: "day" })).toMatchObject([
      { key: DAY, runs: 2, inputTokens: 2, outputTokens: 2 },
    ]);
    expect(await store.spent(tenant, "ann", DAY)).toEqual({ tenant: 4, user: 0 });
    const { data } = await store.runs({ ...asApprover("boss"), tenant }, ALL);
    expect(data.map(({ status }) => status)).toEqual(["paused"]);
    // The paused run is not among the two that were counted.
    expect(await store.run({ tenant }, data[0]!.id)).toMatchObject({
      counted: false,
      sealed: expect.stringMatching(/^v1\./),
    });
    expect(await querySql(url, `SELECT FROM hookline_runs WHERE record LIKE '%"sealed":"%'`)).toEqual([]);
  }

  it("gains titles, a ledger and an approvers' list", async () => expectUpgraded(await released()));

  it("lists by date the runs that were stored while the clock was wrong", async () => {
    const url = await released();
    const runs = ["2030-01-01", DAY, DAY, "2020-01-01"].map((day, i) => {
      const [seq, id] = [2000 * (i + 1), `run_${Date.parse(day).toString(36).padStart(9, "0")}${i}`];
      return `${oldRun(seq, day, 1, { createdAt: `${day}T00:00:00.000Z` })}
        UPDATE hookline_runs SET id = '${id}' WHERE seq = ${seq};`;
    });
    await querySql(url, runs.join(""));
    const store = await open(url);
    expect((await store.runs(ADMIN, { ...ALL, from: "2030-01-01" })).data).toMatchObject([{ agent: "2030-01-01" }]);
    expect((await store.runs(ADMIN, { ...ALL, to: "2020-01-01" })).data).toMatchObject([{ agent: "2020-01-01" }]);
  });

  it("keeps thread state for a thread of format 1", async () => expectStatesWork(await open(await released())));

  it("gives each thread of format 2 the masks of its latest run that has any", async () => {
    const url = await released("0.2.0");
    const runs = `json_to_recordset($j$${JSON.stringify(oldRuns())}$j$)
      AS (seq bigint, thread text, first bigint, last bigint, record text)`;
    await querySql(
      url,
      `INSERT INTO hookline_threads SELECT seq, '${TENANT}', thread, NULL, last, 0, 0 FROM ${runs} WHERE seq = first;
      INSERT INTO hookline_runs (seq, id, thread, tenant_key, agent, status, epoch, instance, record)
      SELECT seq, 'r' || seq, first, '${TENANT}', 'support', 'completed', 1, '', record FROM ${runs};
      SELECT setval('hookline_run_seq', 10000)`,
    );
    await expectMasksKept(await open(url));
    // The release itself stored one thread with masks.
    expect(await querySql(url, "SELECT state FROM hookline_thread_states WHERE thread < 1000")).toEqual([
      { state: expect.stringMatching(/^\["[^"]+secret"\]$/) },
    ]);
  });

  it("counts each token once, and reads text that Postgres's JSON refuses", async () => {
    const url = await released();
    const step = { type: "step", usage: { inputTokens: 7, outputTokens: 0 } };
    const runs = [
      oldRun(10, "top", 111, { text: ` a\0\n\n"b" ${"😀".repeat(100)}` }),
      oldRun(11, "middle", 11, { parentRunId: "r10" }),
      oldRun(12, "bottom", 1, { parentRunId: "r11" }),
      oldRun(20, "interrupted", 5, { status: "failed", error: { code: "interrupted" } }),
      oldRun(21, "other", 3, { parentRunId: "r20" }),
      oldRun(30, "stopped", 7, { status: "cancelled", spans: [step, { type: "tool" }] }),
      oldRun(31, "other", 50, { parentRunId: "r30" }),
    ];
    await querySql(url, runs.join(""));
    const store = await open(url);
    const tokens = (await store.usage(ADMIN, { by: "agent" })).map(({ key, inputTokens }) => [key, inputTokens]);
    expect(Object.fromEntries(tokens)).toEqual({
      top: 100,
      middle: 10,
      bottom: 1,
      interrupted: 5,
      stopped: 7,
      other: 53,
    });
    expect((await store.thread(ADMIN, "t10"))?.title).toBe(`a\0 "b" ${"😀".repeat(73)}`);
  });

  it("is left as it was by a migration that is cut off before its last step", async () => {
    const url = await released();
    const sql = postgres(url, { max: 1 });
    onTestFinished(() => sql.end());
    await sql.begin(async (tx) => {
      await tx`LOCK hookline_migrations IN SHARE MODE`;
      const opening = expect(open(url)).rejects.toThrow("cannot open Postgres");
      const cutOff = `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'INSERT INTO hookline_migrations%'`;
      await eventually(async () => expect(await querySql(url, cutOff)).toHaveLength(1));
      await opening;
    });
    expect(
      await querySql(url, "SELECT tenant, writer, to_regclass('hookline_ledger') FROM hookline_runs LIMIT 1"),
    ).toMatchObject([{ to_regclass: null }]);
    await expectUpgraded(url);
  });

  it.skipIf(!hasHistory)("shuts out an instance of 0.1.0 that is still running, and adopts its runs", async () => {
    const release = await storeOfRelease(RELEASE_1);
    const url = await sharedPostgres.freshDatabase();
    const old = release.postgresStore(url, { leaseMs: 500, poolSize: 1 });
    await old.open(() => {});
    onTestFinished(() => old.close());
    const running = newRun();
    await old.create(running, null);
    await say(old, running, 1, "a");

    const store = await open(url);
    const { run } = await finished(store, "private", { user: "ann", key: "k" });
    const paused = withStatus(await start(store, { user: "ann" }), "paused");
    await store.write(paused.run.id, 1, { record: paused });
    const attempts = {
      run: () => old.run(TENANT, run.id),
      runByKey: () => old.runByKey(TENANT, "k"),
      runs: () => old.runs(TENANT, ALL),
      threads: () => old.threads(TENANT, ALL),
      threadItems: () => old.threadItems(TENANT, run.threadId, ALL),
      create: () => old.create(newRun({ threadId: run.threadId }), null),
      write: () => old.write(running.run.id, 1, { items: [message(running, "late")] }),
      claim: () => old.claim({ ...withStatus(paused, "running"), epoch: 2 }),
      deleteThread: () => old.deleteThread(TENANT, run.threadId),
      prune: () => old.prune(Date.now() + 1),
    };
    for (const [name, attempt] of Object.entries(attempts))
      await expect(attempt(), name).rejects.toThrow("does not exist");
    await eventually(() => expect(old.adopt()).rejects.toThrow("does not exist"));

    await eventually(async () =>
      expect(await store.adopt()).toMatchObject([{ run: { id: running.run.id }, epoch: 2 }]),
    );
    expect(await allFrames(store, running.run.id)).toEqual([line("a")]);
    expect((await store.runs(asUser("ann"), ALL)).data).toHaveLength(2);
    await expect(release.postgresStore(url).open(() => {})).rejects.toThrow("newer hookline");
  });

  it.skipIf(!hasHistory)("shuts out an instance of 0.2.0 that is still running, and keeps its masks", async () => {
    const release = await storeOfRelease(RELEASE_2);
    const url = await sharedPostgres.freshDatabase();
    const old = release.postgresStore(url, { leaseMs: 500, poolSize: 1 });
    await old.open(() => {});
    onTestFinished(() => old.close());
    const { run } = await finished(old, "hello", { user: "ann", key: "k" });
    const paused = withStatus(await start(old), "paused");
    await old.write(paused.run.id, 1, { record: paused });
    const running = await start(old);
    await old.write(running.run.id, 1, { record: { ...running, carry: { masks: ["a"] } } });

    const store = await open(url);
    const attempts = {
      probe: () => old.probe(),
      run: () => old.run(ADMIN, run.id),
      runByKey: () => old.runByKey(ADMIN, "k"),
      runs: () => old.runs(ADMIN, ALL),
      threads: () => old.threads(ADMIN, ALL),
      threadItems: () => old.threadItems(ADMIN, run.threadId, ALL),
      create: () => old.create(ADMIN, newRun({ threadId: run.threadId })),
      write: () => old.write(running.run.id, 1, { items: [message(running, "late")] }),
      claim: () => old.claim({ ...withStatus(paused, "running"), epoch: 2 }),
      adopt: () => old.adopt(),
      deleteThread: () => old.deleteThread(ADMIN, run.threadId),
      eraseUser: () => old.eraseUser(TENANT, "ann"),
      prune: () => old.prune(Date.now() + 1),
    };
    for (const [name, attempt] of Object.entries(attempts))
      await expect(attempt(), name).rejects.toThrow("does not exist");

    await eventually(async () =>
      expect(await store.adopt()).toMatchObject([{ run: { id: running.run.id }, epoch: 2 }]),
    );
    expect(await store.threadStates(ADMIN, running.run.threadId)).toEqual([{ hook: "", state: '["a"]' }]);
    await expect(release.postgresStore(url).open(() => {})).rejects.toThrow("newer hookline");
  });
});
