import { spawnSync } from "node:child_process";
import {
  copyFileSync,
  existsSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { fileURLToPath } from "node:url";
import { afterAll, beforeEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { ConfigError } from "../../src/schema/errors.ts";
import { sqliteStore } from "../../src/sqlite.ts";
import { StoreError } from "../../src/store/store.ts";
import {
  ADMIN,
  ALL,
  allFrames,
  blobOf,
  changed,
  end,
  eraseAll,
  finished,
  itemsOf,
  line,
  message,
  newRun,
  pruneAll,
  say,
  spend,
  start,
  withStatus,
  write,
} from "./fixtures.ts";
import { eventually, storeSuite } from "./suite.ts";
import { times } from "./suite-large.ts";
import { startWriter } from "./writer.ts";

const root = mkdtempSync(join(tmpdir(), "hookline-sqlite-"));
let folder: string;
let path: string;
beforeEach(() => {
  vi.stubEnv("HOOKLINE_SECRET", "");
  folder = mkdtempSync(join(root, "test-"));
  path = join(folder, "runs.db");
});
afterAll(() => rmSync(root, { recursive: true }));

async function open(at = path) {
  const store = sqliteStore(at);
  await store.open(() => {});
  onTestFinished(() => store.close());
  return store;
}

function execSql(sql: string): void {
  const db = new DatabaseSync(path);
  db.exec(sql);
  db.close();
}

const contents = () =>
  readdirSync(folder)
    .map((name) => `${name}:${readFileSync(join(folder, name), "latin1")}`)
    .join();

describe("as a store", () => storeSuite(() => sqliteStore(path)));

it("works in memory", async () => {
  const store = await open(":memory:");
  const { run } = await finished(store, "a");
  expect(await allFrames(store, run.id)).toEqual([line("a")]);
  expect(await store.deleteThread(ADMIN, run.threadId)).toEqual({ outcome: "deleted" });
});

it("makes its folders, and keeps its files private", async () => {
  const store = await open(join(folder, "a/b/runs.db"));
  await finished(store, "a");
  const modes = readdirSync(join(folder, "a/b")).map((name) => statSync(join(folder, "a/b", name)).mode & 0o777);
  expect(modes.length).toBeGreaterThanOrEqual(5);
  expect(new Set(modes)).toEqual(new Set([0o600]));
  expect(readFileSync(join(folder, "a/b/runs.db.key"), "utf8").trim()).toBe(await store.secret());
});

it("prefers HOOKLINE_SECRET to a key file", async () => {
  vi.stubEnv("HOOKLINE_SECRET", folder);
  expect(await (await open()).secret()).toBe(folder);
  expect(existsSync(`${path}.key`)).toBe(false);
});

it.each([
  ["not a hookline database", () => execSql("CREATE TABLE t (a)")],
  ["not a hookline database", () => execSql("PRAGMA journal_mode = WAL; CREATE TABLE t (a)")],
  ["not a database", () => writeFileSync(path, "some notes\n".repeat(50))],
  [
    "newer hookline",
    () =>
      open()
        .then((store) => store.close())
        .then(() => execSql("PRAGMA user_version = 99")),
  ],
])("refuses a file untouched: %s", async (reason, prepare) => {
  await prepare();
  const before = contents();
  await expect(open()).rejects.toMatchObject({ name: "ConfigError", message: expect.stringContaining(reason) });
  expect(contents() === before).toBe(true);
});

it("refuses a second server, also through a symlink, and lets a backup read", async () => {
  const store = await open();
  const record = await start(store);
  symlinkSync(path, join(folder, "link.db"));
  await expect(open()).rejects.toThrow("in use by another hookline server");
  await expect(open(join(folder, "link.db"))).rejects.toThrow(ConfigError);
  expect(await say(store, record, 1, "a")).toBe(true);

  execSql(`VACUUM INTO '${join(folder, "backup.db")}'`);
  expect(await allFrames(await open(join(folder, "backup.db")), record.run.id)).toEqual([line("a")]);
});

it.each(["bun", "deno"] as const)("loses nothing, and frees the file, when killed on %s", async (runtime) => {
  const writer = await startWriter(runtime, path, 1000);
  await expect(open()).rejects.toThrow("in use");
  await writer.kill();
  const store = await open();
  const adopted = await store.adopt();
  expect(adopted).toHaveLength(3);
  for (const record of adopted) await writer.expectNoLoss(store, record);
});

it.each([["bun"], ["deno", "run", "-A"]])("makes checkpoints on another thread on %s", (runtime, ...args) => {
  const local = (name: string) => fileURLToPath(new URL(name, import.meta.url));
  const command = [...args, local("checkpoint-process.ts"), path];
  const result = spawnSync(local(`../../node_modules/.bin/${runtime}`), command, { encoding: "utf8", timeout: 25_000 });
  expect(result).toMatchObject({ status: 0, stdout: "0\n", stderr: "" });
});

it("trims the journal by slices, and a crash then loses no frame of a busy or a quiet run", async () => {
  const store = await open();
  const [quiet, ...busy] = await Promise.all(Array.from({ length: 101 }, () => start(store)));
  const texts = Array.from({ length: 100 }, (_, i) => `${i}`.padEnd(1000));
  // A run's first batch does not go to the journal.
  await say(store, quiet!, 1, "first");
  await say(store, quiet!, 2, "early");
  for (const [i, text] of texts.entries()) await Promise.all(busy.map((record) => say(store, record, i + 1, text)));
  await say(store, quiet!, 3, "late");

  const db = new DatabaseSync(path);
  expect(Number(db.prepare("SELECT sum(length(entries)) AS n FROM journal").get()!.n) / 2 ** 20).toBeCloseTo(4, 0);
  db.close();
  execSql(`VACUUM INTO '${join(folder, "crashed.db")}'`);
  for (const reader of [store, await open(join(folder, "crashed.db"))]) {
    expect(await allFrames(reader, quiet!.run.id)).toEqual(["first", "early", "late"].map(line));
    for (const { run } of busy) expect(await allFrames(reader, run.id)).toEqual(texts.map(line));
  }
});

it("erases a run that only an older slice of the journal mentions", async () => {
  const store = await open();
  const { run } = await finished(store, "ERASED");
  const later = await Promise.all(Array.from({ length: 100 }, () => start(store)));
  for (const id of [1, 2, 3]) await Promise.all(later.map((record) => say(store, record, id, "x".repeat(1000))));
  await store.deleteThread(ADMIN, run.threadId);
  expect(contents().includes("ERASED")).toBe(false);
});

it("waits out a lock without blocking, and fails if it stays", async () => {
  const store = await open();
  const record = await start(store);
  const other = new DatabaseSync(path);
  await store.probe();
  other.exec("BEGIN IMMEDIATE");
  const failing = [say(store, record, 1, "lost"), store.probe()];
  await Promise.all(failing.map((attempt) => expect(attempt).rejects.toThrow(StoreError)));
  const waiting = say(store, record, 1, "a");
  expect(await allFrames(store, record.run.id)).toEqual([]);
  setTimeout(() => other.close(), 30);
  expect(await waiting).toBe(true);
  expect(await allFrames(store, record.run.id)).toEqual([line("a")]);
});

it("fails only the write at fault in a group, and all of that one", async () => {
  const store = await open();
  const [good, bad] = [await start(store), await start(store)];
  execSql("CREATE TRIGGER refuse BEFORE INSERT ON items BEGIN SELECT raise(ROLLBACK, 'refused'); END");
  const change = { frames: { first: 1, lines: [line("lost")] }, items: [message(bad, "lost")] };
  const results = await Promise.allSettled([say(store, good, 1, "a"), write(store, bad, change)]);
  expect(results).toMatchObject([{ value: true }, { reason: expect.any(StoreError) }]);
  await say(store, bad, 1, "b");
  expect([await allFrames(store, good.run.id), await allFrames(store, bad.run.id)]).toEqual([[line("a")], [line("b")]]);
});

/** Gives a count of the statements that match a pattern, of those that this thread prepares from now on. */
function watchStatements() {
  const prepare = vi.spyOn(DatabaseSync.prototype, "prepare");
  onTestFinished(() => prepare.mockRestore());
  return (pattern: RegExp) => prepare.mock.calls.filter(([sql]) => pattern.test(sql)).length;
}

it("commits a huge value on another thread, and fails that run alone if it is refused", async () => {
  const store = await open();
  const [good, bad] = [await start(store), await start(store)];
  const blobs = [blobOf("x".repeat(5 * 2 ** 20))];
  const preparedHere = watchStatements();
  expect(await write(store, good, { blobs })).toBe(true);
  expect(preparedHere(/INSERT INTO blobs/)).toBe(0);
  await write(store, good, { blobs: [blobOf("small")] });
  expect(preparedHere(/INSERT INTO blobs/)).toBe(1);

  execSql(
    "CREATE TRIGGER refuse BEFORE INSERT ON frames WHEN length(new.lines) > 999 BEGIN SELECT raise(ABORT, 'no'); END",
  );
  const results = await Promise.allSettled([say(store, bad, 1, "x".repeat(5 * 2 ** 20)), say(store, good, 1, "a")]);
  expect(results).toMatchObject([{ reason: expect.any(StoreError) }, { value: true }]);
  expect(await say(store, bad, 1, "b")).toBe(true);
});

it("drops a huge seal on another thread, without reading it", async () => {
  const store = await open();
  const record = await start(store);
  await write(store, record, { record: withStatus(record, "paused", { sealed: "x".repeat(5 * 2 ** 20) }) });
  const preparedHere = watchStatements();
  const resumed = { ...record, epoch: record.epoch + 1 };
  expect(await Promise.all([store.claim(resumed), store.claim(resumed)])).toEqual([true, false]);
  const counts = () => [/DELETE FROM sealed_states/, /AS sealed/].map(preparedHere);
  expect(counts()).toEqual([0, 0]);
  expect(await store.run(ADMIN, record.run.id)).toMatchObject({ sealed: null, run: { status: "running" } });

  await write(store, resumed, { record: withStatus(resumed, "paused", { sealed: "small" }) });
  await store.claim({ ...resumed, epoch: resumed.epoch + 1 });
  expect(counts()).toEqual([1, 1]);
});

it("rewinds far back on another thread, and not at all if the new input is refused", async () => {
  const store = await open();
  const fields = { threadId: "t", output: "x".repeat(2 ** 20) };
  const { run } = await changed(store, {}, fields);
  for (let i = 0; i < 5; i++) await changed(store, {}, fields);
  const edit = await start(store, { threadId: "t", replaces: run.id });
  execSql("CREATE TRIGGER refuse BEFORE INSERT ON items BEGIN SELECT raise(ABORT, 'no'); END");
  const preparedHere = watchStatements();
  await expect(write(store, edit, { rewind: run.id, items: [message(edit, "new")] })).rejects.toThrow(StoreError);
  expect((await store.runs(ADMIN, ALL)).data.filter(({ replacedBy }) => replacedBy)).toEqual([]);
  expect(preparedHere(/SET replaced_by/)).toBe(0);

  const small = await changed(store, {}, { threadId: "short" });
  await changed(store, { rewind: small.run.id }, { threadId: "short", replaces: small.run.id });
  expect(preparedHere(/SET replaced_by/)).toBe(1);
});

it("spreads writes that come together over commits of bounded size", async () => {
  const store = await open();
  const records = await Promise.all(times(30, () => start(store)));
  let written = 0;
  const writes = records.map((record) => say(store, record, 1, "x".repeat(200_000)).then(() => written++));
  await writes[0];
  // The whole of the first commit has been heard of by now, and the next waits for another turn.
  expect(written).toBeLessThan(15);
  await Promise.all(writes);
});

it("deletes one large run in slices, and what is left can be read", async () => {
  const store = await open();
  const lines = times(100, () => line("x".repeat(200_000)));
  const items = times(2500, () => message(newRun(), "x"));
  const { run } = await changed(store, { items, frames: { first: 1, lines } });
  expect(await store.prune(Date.now() + 1)).toMatchObject({ more: true });
  expect(await itemsOf(store, run.id)).toHaveLength(500);
  await store.prune(Date.now() + 1);
  const left = await store.frames(run.id, 0);
  expect(left.first).toBeGreaterThan(1);
  expect(await allFrames(store, run.id, left.first - 1)).toHaveLength(101 - left.first);
  await pruneAll(store, Date.now() + 1);
  expect(await store.run(ADMIN, run.id)).toBeNull();
});

const hasPrlimit = !spawnSync("prlimit", ["--version"]).error;

it.skipIf(!hasPrlimit)("fails while it cannot grow, and goes on when it can (needs prlimit)", () => {
  const script = fileURLToPath(new URL("full-disk-process.ts", import.meta.url));
  const { stdout } = spawnSync(process.execPath, [script, path], { encoding: "utf8" });
  expect(JSON.parse(stdout)).toEqual({ error: "StoreError", lines: [line("a"), line("b")], items: [] });
});

/** Runs a command with a 64 MB disk of its own at `folder`, which no other process sees. */
const onSmallDisk = (folder: string, ...command: string[]) =>
  spawnSync("unshare", ["-rm", "sh", "-c", 'mount -t tmpfs -o size=64m none "$0" && exec "$@"', folder, ...command], {
    encoding: "utf8",
    timeout: 60_000,
  });

const hasSmallDisk = onSmallDisk(root, "true").status === 0;

it.skipIf(!hasSmallDisk)("frees room on a full disk, time after time (needs unshare)", { timeout: 70_000 }, () => {
  const script = fileURLToPath(new URL("small-disk-process.ts", import.meta.url));
  const { stdout, stderr, status } = onSmallDisk(folder, process.execPath, script, folder);
  expect(status, stderr).toBe(0);
  expect(JSON.parse(stdout.trim().split("\n").at(-1)!)).toEqual({
    readyWhenFull: false,
    endedForErasure: true,
    deleted: "deleted",
    refilled: true,
    erased: "deleted",
    pruned: true,
    readyAfter: true,
    writesAfterRetention: true,
  });
});

it("prunes one huge thread in slices", async () => {
  const store = await open();
  for (let i = 0; i < 10; i++) {
    const record = await start(store, { threadId: "t" });
    await write(store, record, {
      items: Array(500).fill(message(record, "x")),
      record: withStatus(record, "completed"),
    });
  }
  expect(await store.prune(Date.now() + 1)).toEqual({ more: true, paused: [] });
  expect((await store.runs(ADMIN, ALL)).data).toHaveLength(6);
  await pruneAll(store, Date.now() + 1);
  expect(await store.thread(ADMIN, "t")).toBeNull();
});

it("holds back a run on a thread until the last slice of its deletion", async () => {
  const store = await open();
  for (let i = 0; i < 10; i++)
    await changed(store, { items: Array(1000).fill(message(newRun(), "x")) }, { threadId: "t" });
  const both = await Promise.all([store.deleteThread(ADMIN, "t"), store.create(ADMIN, newRun({ threadId: "t" }))]);
  expect(both).toMatchObject([{ outcome: "deleted" }, { outcome: "created", history: { items: [] } }]);
  expect((await store.runs(ADMIN, ALL)).data).toHaveLength(1);
});

it("takes the states of a running run while its thread's deletion is being refused", async () => {
  const store = await open();
  const record = await start(store, { threadId: "t" });
  // The deletion then waits for a checkpoint before it answers.
  for (let id = 1; id <= 25; id++) await say(store, record, id, "x".repeat(200_000));
  const states = [{ hook: "mask", state: "kept" }];
  const both = await Promise.all([store.deleteThread(ADMIN, "t"), store.saveThreadStates(record.run.id, 1, states)]);
  expect(both).toEqual([{ outcome: "busy", runId: record.run.id }, true]);
});

it("keeps a thread's states until its last run is deleted, and takes none meanwhile", async () => {
  const store = await open();
  const states = [{ hook: "mask", state: "ERASED" }];
  const change = { items: Array(1000).fill(message(newRun(), "x")) };
  for (let i = 0; i < 9; i++) await changed(store, change, { threadId: "t" });
  const { run } = await changed(store, change, { threadId: "t" });
  await store.saveThreadStates(run.id, 1, states);
  expect(await store.prune(Date.now() + 1)).toMatchObject({ more: true });
  expect(await store.threadStates(ADMIN, "t")).toEqual(states);
  const both = await Promise.all([store.deleteThread(ADMIN, "t"), store.saveThreadStates(run.id, 1, states)]);
  expect(both).toEqual([{ outcome: "deleted" }, false]);
  expect(contents().includes("ERASED")).toBe(false);
});

it("keeps one copy of a state that changes 200 times", async () => {
  const store = await open();
  const { run } = await start(store);
  for (let i = 0; i < 200; i++)
    await store.saveThreadStates(run.id, 1, [{ hook: "mask", state: `${i}`.repeat(20_000) }]);
  await store.close();
  expect(statSync(path).size).toBeLessThan(400_000);
});

it("keeps a blob once for each owner, and leaves no byte of an erased user", async () => {
  const store = await open();
  const user = "ERASED";
  const summary = { text: user, runId: "", itemId: "" };
  const change = { blobs: [blobOf(user.repeat(2000))], title: user, summary, spends: [spend({ user })] };
  for (let i = 0; i < 3; i++) await changed(store, change, { user });
  const { run } = await changed(store, { blobs: change.blobs }, { user: "bob" });
  const db = new DatabaseSync(path);
  const count = (table: string) => db.prepare(`SELECT count(*) AS n FROM ${table}`).get()!.n;
  expect(count("blobs")).toBe(2);

  await store.deleteThread(ADMIN, run.threadId);
  await eraseAll(store, user);
  expect([count("blobs"), count("erased_usage")]).toEqual([0, 1]);
  await store.expired(Date.now() + 86_400_000, 1);
  expect(count("erased_usage")).toBe(0);
  db.close();
  expect(contents().includes(user)).toBe(false);
});

it.each([renameSync, copyFileSync])("fails while its file is gone, and goes on when it is back", async (restore) => {
  const store = await open();
  const record = await start(store);
  await say(store, record, 1, "a");
  renameSync(path, `${path}.away`);
  await expect(end(store, record)).rejects.toThrow("deleted or replaced");
  await expect(store.runs(ADMIN, ALL)).rejects.toThrow(StoreError);
  await expect(store.probe()).rejects.toThrow(StoreError);
  restore(`${path}.away`, path);
  expect(await say(store, record, 2, "b")).toBe(true);
  expect(await allFrames(store, record.run.id)).toEqual([line("a"), line("b")]);
  expect(await store.adopt()).toEqual([]);
});

it.each(["delete", "prune"])("leaves no byte of a thread after a %s", async (how) => {
  const store = await open();
  const records = await Promise.all(Array.from({ length: 200 }, () => start(store)));
  const mark = (i: number) => (i % 2 ? "KEPT" : "ERASED").repeat(1 + ((i * 37) % 300));
  for (let id = 1; id <= 8; id++) {
    const change = (i: number) => ({
      frames: { first: id, lines: [line(mark(i))] },
      items: [message(records[i]!, mark(i))],
    });
    await Promise.all(records.map((record, i) => write(store, record, change(i))));
  }
  for (const [i, record] of records.entries()) {
    if (i % 2) continue;
    await write(store, record, { record: withStatus(record, "paused", { sealed: mark(i) }) });
    await store.claim(withStatus(record, "cancelled", { epoch: 2 }));
  }
  expect(contents().includes("ERASED")).toBe(true);
  if (how === "prune") await pruneAll(store, Date.now() + 1);
  else for (const { run } of records) await store.deleteThread(ADMIN, run.threadId);
  expect([contents().includes("ERASED"), contents().includes("KEPT")]).toEqual([false, true]);
});

it("finishes erasing once an outside reader has let go", async () => {
  const store = await open();
  const { run } = await finished(store, "ERASED");
  const reader = new DatabaseSync(path);
  reader.exec("BEGIN; SELECT count(*) FROM runs");
  expect(await store.deleteThread(ADMIN, run.threadId)).toEqual({ outcome: "deleted" });
  reader.close();
  await eventually(() => expect(contents().includes("ERASED")).toBe(false));
});
